"""One typed table gives one report, whichever library saved it and in whichever format."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import jaxbound as jb


def typed_frame(rng, count, shift):
    """Columns of every type, each with gaps. Excel keeps 15 digits, and times to a millisecond."""
    start, scale = np.datetime64("2023-11-05", "us"), 10.0 ** rng.integers(-2, 4)
    seconds = rng.integers(0, 3 * 86_400, (2, count)).astype("m8[s]").astype("m8[us]")
    frame = pd.DataFrame(
        {
            "price": (scale * rng.normal(shift, 1, count)).round(6),
            "count": pd.array(rng.poisson(3 + shift, count) - 2, "Int64"),
            "city": pd.Categorical(rng.choice(["NA", "Zürich", 'a, "b"', "None"], count)),
            "code": pd.Categorical(rng.choice(["007", "010", "7"], count)),
            "paid": pd.array(rng.random(count) < 0.3 + shift / 4, "boolean"),
            "day": start + rng.integers(0, 90, count).astype("m8[D]"),
            "seen": start + seconds[0],
            "took": seconds[1] * (1 + shift),
        }
    )
    return frame.mask(rng.random(frame.shape) < 0.08)


def polars_csv(frame, path):
    """polars writes a duration to CSV only as text."""
    pl.from_pandas(frame).with_columns(pl.col(pl.Duration).dt.to_string()).write_csv(path)


def pandas_excel(frame, path):
    """pandas saves a duration as a bare number of days, so its cells need a format to say so."""
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        frame.to_excel(book, index=False)
        for cell in book.sheets["Sheet1"]["H"]:
            cell.number_format = "[h]:mm:ss"


def polars_excel(frame, path):
    pl.from_pandas(frame).write_excel(path, column_formats={"took": "[h]:mm:ss"})


SAVERS = {
    "pandas.csv": lambda frame, path: frame.to_csv(path, index=False),
    "pandas.parquet": pd.DataFrame.to_parquet,
    "pandas.xlsx": pandas_excel,
    "polars.csv": polars_csv,
    "polars.parquet": lambda frame, path: pl.from_pandas(frame).write_parquet(path),
    "polars.xlsx": polars_excel,
}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_every_library_and_format_gives_the_report_of_the_frames(tmp_path, seed):
    rng = np.random.default_rng(seed)
    data, samples = typed_frame(rng, 300, shift=0), typed_frame(rng, 300, shift=1)
    expected = jb.report(data, samples).to_dict()
    for name, save in SAVERS.items():
        paths = [tmp_path / f"{role}-{name}" for role in ("data", "samples")]
        for frame, path in zip((data, samples), paths, strict=True):
            save(frame, path)
        found = jb.report(*map(jb.read_table, paths)).to_dict()
        assert found | {"notes": None} == expected | {"notes": None}, name
