"""Samples have the dtype, the grid and the spelling of the rows that the encoding was fitted on."""

import json
import re
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from jaxbound.tables.encoding import Encoding, fit_encoding
from jaxbound.tables.raw_table import as_raw_table
from tests.tables.made import every_type, text


def saved(table, **options):
    record = json.dumps(fit_encoding(table, **options).to_dict(), allow_nan=False)
    return Encoding.from_dict(json.loads(record))


def again(table, **options):
    """The rows through the codec, once each value is common enough to be kept."""
    raw = as_raw_table("data", table)
    encoding = saved(raw.take(np.tile(np.arange(len(raw)), 5)), **options)
    return encoding.decode(encoding.encode(table, np.random.default_rng(0))).a


def fresh(table):
    """What a perfect model's noise decodes to."""
    encoding = saved(table)
    return encoding.decode(np.random.default_rng(0).normal(size=(60, encoding.domain.size))).a


def again_and_fresh(table):
    return again(table), fresh(table)


@pytest.mark.slow
@pytest.mark.parametrize("types", [{}, {"a": "category"}])
def test_every_type_comes_back(types):
    for name, _, frame in every_type():
        given = as_raw_table("data", frame).cells.a
        back = again(frame, types=types)
        if given.dtype == "category" and not types:
            given = given.cat.remove_unused_categories()
        assert back.dtype == given.dtype, name
        assert back.isna().tolist() == given.isna().tolist(), name
        for new, old in zip(back.tolist()[:2], given.tolist()[:2], strict=True):
            assert pd.isna(old) is True or np.array_equal([new], [old]), name


def draws(name, high):
    return np.random.default_rng(list(name.encode())).integers(high, size=30)


def moments(name, freq, start="2001-03-04", zone=None, periods=5000):
    return pd.Series(
        pd.date_range(start, periods=periods, freq=freq, tz=zone)[draws(name, periods)]
    )


DATES = [
    *("%d %b %Y", "%d/%m/%y", "%m/%d/%Y", "%d.%m.%Y %H:%M", "%B %d, %Y", "%Y-%m-%dT%H:%M:%SZ"),
    *("%Y-%m", "%b %Y", "%m/%d/%Y %I:%M %p", "%Y-%m-%dT%H:%M:%S.%f", "%a, %d %b %Y %H:%M:%S GMT"),
]


@pytest.mark.parametrize("layout", DATES)
def test_dates_keep_their_spelling(layout):
    cells = moments(layout, "1447min").dt.strftime(layout)
    for table in (cells.to_frame("a"), text(a=cells)):
        again, fresh = again_and_fresh(table)
        assert again.tolist() == cells.tolist()
        assert pd.to_datetime(fresh, format=layout).dt.strftime(layout).tolist() == fresh.tolist()
        assert not fresh.isin(cells).all()


def swapped(cell):
    return cell.translate(str.maketrans(".,", ",."))


def clock(seconds):
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


SPELLED = {
    r"\$\d\d?,\d{3}\.(00|25|50|75)": lambda n: f"${1000 + n / 4:,.2f}",
    r"\$\d+\.\d0|\(\$\d+\.\d0\)": lambda n: f"${n / 10:.2f}" if n % 2 else f"(${n / 10:.2f})",
    r"\d\d?\.\d{3},\d\d €": lambda n: swapped(f"{1000 + n / 100:,.2f}") + " €",
    r"\d+(\.\d)?%": lambda n: f"{n / 10:g}%",
    r"\+47\d{5}": lambda n: f"+47{n:05}",
    r"\d\d:\d\d:\d\d": lambda n: clock(10 * n),
    r"\d\d:\d\d": lambda n: clock(n % 1440 * 60)[:5],
    r"PT\d+S": lambda n: f"PT{n}S",
    r"\d+ min": lambda n: f"{n} min",
    r"\d{4}Q[1-4]": lambda n: f"{1900 + n % 200}Q{n % 4 + 1}",
    r"[1-9]\d?/[1-9]\d?/\d{4}": lambda n: f"{n % 28 + 1}/{n % 11 + 1}/{2000 + n % 23}",
    r"\d\d-[A-Z]{3}-\d\d": lambda n: f"{n % 28 + 1:02}-{['JUL', 'AUG'][n % 2]}-{n % 23:02}",
}


@pytest.mark.parametrize("pattern", SPELLED)
def test_numbers_and_times_keep_their_spelling_and_grid(pattern):
    cells = pd.Series(map(SPELLED[pattern], draws(pattern, 30_000).tolist()))
    for table in (cells.to_frame("a"), text(a=cells)):
        again, fresh = again_and_fresh(table)
        assert again.tolist() == cells.tolist()
        assert all(re.fullmatch(pattern, cell) for cell in fresh) and not fresh.isin(cells).all()


@pytest.mark.parametrize("zone", [None, "Europe/Oslo", "America/New_York"])
@pytest.mark.parametrize("freq", ["D", "W", "MS", "ME", "QS"])
def test_dates_keep_their_grid_on_local_clocks(freq, zone):
    cells = moments(freq, freq, "1980", zone, 200)
    grid = pd.date_range("1980", periods=200, freq=freq, tz=zone)
    again, fresh = again_and_fresh(cells.to_frame("a"))
    pd.testing.assert_series_equal(again, cells, check_names=False)
    assert fresh.isin(grid).all() and not fresh.isin(cells).all()
    _, from_text = again_and_fresh(text(a=cells.astype(str)))
    assert from_text.astype(str).isin(grid.astype(str)).all()


def test_compact_dates_stay_integers_and_real_days():
    cells = moments("compact", "D").dt.strftime("%Y%m%d")
    for table in (cells.astype("int32").to_frame("a"), text(a=cells)):
        again, fresh = again_and_fresh(table)
        assert again.tolist() == cells.astype(int).tolist()
        assert pd.to_datetime(fresh.astype(str), format="%Y%m%d", errors="coerce").notna().all()


def test_decimals_keep_their_type_and_places():
    cells = [Decimal(int(n)).scaleb(-2) for n in draws("decimals", 10**6)]
    for dtype in (object, pd.ArrowDtype(pa.decimal128(8, 2))):
        _, fresh = again_and_fresh(pd.Series(cells, dtype=dtype).to_frame("a"))
        assert fresh.dtype == dtype and {cell.as_tuple().exponent for cell in fresh} == {-2}


def test_identifiers_keep_their_type():
    frame = pd.DataFrame(
        {
            "row": np.arange(60, dtype="int8"),
            "key": [uuid.UUID(int=n + 99) for n in range(60)],
            "vector": pd.Series([[n] for n in range(60)], dtype=pd.ArrowDtype(pa.list_(pa.int8()))),
            "x": 1,
        }
    )
    encoding = saved(frame)
    few, many = (encoding.decode(np.zeros((count, 1))) for count in (3, 300))
    assert few.dtypes.equals(frame.dtypes) and few.key[2] == uuid.UUID(int=2)
    assert few.vector.isna().all() and many.row.tolist() == list(range(300))


def test_mixed_spellings_get_a_note_and_lose_nothing():
    cells = ["31 Jul 2020"] * 3 + [f"{day} Aug 2020" for day in range(1, 9)] + ["2020-09-01 10:30"]
    encoding = fit_encoding(pd.DataFrame({"a": cells}))
    assert "'a' will be spelled in one way" in encoding.notes[0]
    assert pd.to_datetime(again(pd.DataFrame({"a": cells})), format="mixed").equals(
        pd.Series(pd.to_datetime(cells, format="mixed"))
    )


@pytest.mark.parametrize(
    ("usual", "rare"),
    [("", " 10:30:07"), ("", " 10:30"), (" 08:15", " 10:30:07"), (" 08:15", " 10:30:07.25")],
)
def test_one_rare_time_among_many_days_is_kept(usual, rare):
    cells = [*pd.date_range("2001", periods=1300).strftime(f"%d %b %Y{usual}")]
    cells[1234] = f"5 May 2004{rare}"
    assert again(pd.DataFrame({"a": cells}))[1234] == f"05 May 2004{rare}"


def test_a_type_that_samples_could_not_have_is_refused_before_training():
    cells = pd.Series(
        [Decimal("9" * 20), Decimal("0.5")] * 5, dtype=pd.ArrowDtype(pa.decimal128(21, 1))
    )
    with pytest.raises(ValueError, match="column 'a' cannot be given its type"):
        fit_encoding(cells.to_frame("a"))


@pytest.mark.parametrize("ends", [1, 30])
@pytest.mark.parametrize("layout", ["%Y-%m-%d", "%m/%d/%Y"])
def test_the_last_day_of_9999_is_a_date_and_nothing_lies_before_it(layout, ends):
    days = pd.date_range("2020", periods=100, freq="3D").strftime(layout)
    last = layout.replace("%Y", "9999").replace("%m", "12").replace("%d", "31")
    encoding = saved(text(a=[*days, *[last] * ends]))
    drawn = encoding.decode(np.linspace(-3, 3, 2000)[:, None]).a.astype(str)
    years = set(drawn.str.extract(r"(\d{4})")[0])
    assert years == ({"2020", "9999"} if ends > 1 else {"2020"})
