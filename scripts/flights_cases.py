"""What a report says of flights that are real, or spoiled in known ways."""

import argparse
from collections.abc import Iterator

import numpy as np
import pandas as pd

import jaxbound as jb
from jaxbound.cli.main import prepare_process
from scripts.flights import split

CARRIER, COPIED, NOISE = "WN", 0.2, 0.01  # WN has 3.6% of the flights; noise is in deviations
HEADINGS = "samples", "columns accused", "pair, lower", "upper", "detection", "copying", "first"


def with_copies(
    other: pd.DataFrame, training: pd.DataFrame, noise: float, seed: int
) -> pd.DataFrame:
    copies, generator = (
        training.sample(int(COPIED * len(other)), random_state=seed),
        np.random.default_rng(seed),
    )
    for name, column in copies.select_dtypes("number").items():
        copies[name] = column + noise * column.std() * generator.normal(size=len(column))
    return pd.concat([copies, other[len(copies) :]], ignore_index=True)


def cases(seed: int, rows: int) -> Iterator[tuple[str, "jb.Report"]]:
    """Each case has a report, and a δ of 0.05, to itself."""
    from jaxbound.reports.rows import gaussian_copula, shuffled_columns

    training, data, other = split(seed, rows)
    more = split(seed, 2 * rows)[2]  # so that a full sample is left after some are dropped
    generator = np.random.default_rng(seed)
    # Each cell as its place among the column's values, which is all that the generators look at.
    coded = [pd.factorize(column, sort=True) for _, column in training.items()]
    columns = [
        codes if values.dtype.kind == "O" else np.where(codes < 0, np.nan, codes)
        for codes, values in coded
    ]

    def generated(generate: object) -> pd.DataFrame:
        drawn = generate(columns, rows, generator)
        cells = (
            pd.Series(values).reindex(codes).array
            for codes, (_, values) in zip(drawn, coded, strict=True)
        )
        return pd.DataFrame(dict(zip(training, cells, strict=True)))

    for name, samples in {
        "other real rows": other,
        "each column shuffled": generated(shuffled_columns),
        "a Gaussian copula": generated(gaussian_copula),
        "rows with missing values dropped": more.dropna()[:rows],
        f"carrier {CARRIER} dropped": more[more.carrier != CARRIER][:rows],
        "a fifth copied": with_copies(other, training, 0, seed),
        "a fifth copied, with noise": with_copies(other, training, NOISE, seed),
    }.items():
        yield name, jb.report(data, samples, training=training, key=seed)


def row(name: str, report: "jb.Report") -> list[str]:
    copying = report.copying
    alarm = "copies" if copying.copied else "leans" if copying.leaning else "none"
    return [
        name,
        str(sum(column.lower > 0 for column in report.columns.values())),
        f"{max(pair.lower for pair in report.pairs.values()):.3f}",
        f"{report.worst_share[1]:.3f}",
        f"{report.detection.lower:.3f}",
        f"{alarm}: {copying.share:.3f} against {copying.limit:.3f}",
        report.findings[0] if report.findings else "",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rows", type=int, default=5000, help="a side (default: 5000)")
    prepare_process()
    arguments = parser.parse_args()
    print(f"| {' | '.join(HEADINGS)} |\n{'| --- ' * len(HEADINGS)}|")
    for case in cases(arguments.seed, arguments.rows):
        print(f"| {' | '.join(row(*case))} |", flush=True)


if __name__ == "__main__":
    main()
