"""Reports on tables: beside SDMetrics on the same questions, and the largest jobs."""

import functools
import json
import sys
import time
import warnings
from collections.abc import Iterator
from typing import Any

import pandas as pd

import jaxbound as jb
from benchmarks.scale import peak_resident_bytes
from benchmarks.timing import OURS, Effort, Report, child_python, installed, lead, race
from scripts.flights import NUM_ROWS, flights, split

_REPORTS, _NEW_ROWS, _OVERFITTING = "quality and diagnostic", "new rows", "overfitting"


def _column_distances(
    training: pd.DataFrame, data: pd.DataFrame, samples: pd.DataFrame
) -> dict[str, float]:
    columns = jb.report(data, samples, training=training).columns
    return {name: column.estimate for name, column in columns.items()}


class _SDMetrics:
    """What a user of SDMetrics runs to learn what a report says, with its default settings."""

    def __init__(self, training: pd.DataFrame, data: pd.DataFrame, samples: pd.DataFrame) -> None:
        self.training, self.data, self.samples = training, data, samples
        kinds = {"O": "categorical", "M": "datetime"}
        self.metadata = {
            "columns": {
                name: {"sdtype": kinds.get(data[name].dtype.kind, "numerical")} for name in data
            }
        }
        self.seconds: dict[str, float] = {}  # of each part, in the last run

    def reports(self) -> dict[str, float]:
        from sdmetrics.reports.single_table import DiagnosticReport, QualityReport

        quality = QualityReport()
        for report in (quality, DiagnosticReport()):
            report.generate(self.data, self.samples, self.metadata, verbose=False)
        shapes = quality.get_details("Column Shapes")
        return dict(zip(shapes["Column"], 1 - shapes["Score"], strict=True))

    def new_rows(self) -> float:
        from sdmetrics.single_table import NewRowSynthesis

        return NewRowSynthesis.compute(self.training, self.samples, self.metadata)

    def overfitting(self) -> float:
        from sdmetrics.single_table import DCROverfittingProtection

        return DCROverfittingProtection.compute(
            self.training, self.samples, self.data, self.metadata, table_name=None
        )

    def __call__(self) -> dict[str, float]:
        parts = {_REPORTS: self.reports, _NEW_ROWS: self.new_rows, _OVERFITTING: self.overfitting}
        answers: dict[str, Any] = {}
        for name, part in parts.items():
            start = time.perf_counter()
            with warnings.catch_warnings(action="ignore"):
                answers[name] = part()
            self.seconds[name] = time.perf_counter() - start
        return answers[_REPORTS]


def _beside_sdmetrics(effort: Effort) -> Report:
    _, data, samples = frames = split(0, NUM_ROWS // effort.shrink)
    contestants = {OURS: functools.partial(_column_distances, *frames)}
    peer = _SDMetrics(*frames)
    if installed("sdmetrics"):
        contestants["SDMetrics"] = peer
    timings = race(contestants, effort.repeats)
    # SDMetrics drops missing values, so only complete columns have the same target.
    complete = [name for name in data if data[name].notna().all() and samples[name].notna().all()]
    answers = [timing.answer for timing in timings.values()]
    agree = all(abs(answers[0][name] - answers[-1][name]) < 1e-6 for name in complete)
    title = f"The whole report: {data.shape[1]} columns of flights, {len(data):,} rows a side"
    rows = {name: timing.row() for name, timing in timings.items()}
    parts = {f"SDMetrics, {name}, s": seconds for name, seconds in peer.seconds.items()}
    return Report(title, rows, lead(timings, "SDMetrics") | parts, agree)


def _growth(effort: Effort) -> Report:
    sizes = [count // effort.shrink for count in (10_000, 100_000)]
    work = {f"{n:,} rows a side": functools.partial(_column_distances, *split(0, n)) for n in sizes}
    timings = race(work, effort.repeats)
    few, many = (timing.seconds for timing in timings.values())
    rows = {name: timing.row() for name, timing in timings.items()}
    return Report("Reports: growth", rows, {"time for ten times the rows": many / few})


def _long(shrink: int) -> list[pd.DataFrame]:
    """Independent draws from the flights, since there are fewer of them than this needs."""
    return [flights().sample(10**6 // shrink, replace=True, random_state=seed) for seed in range(3)]


def _wide(shrink: int) -> list[pd.DataFrame]:
    """Several flights side by side in each row."""
    width = max(2, 200 // shrink)
    splits = [split(seed) for seed in range(-(-width // flights().shape[1]))]
    return [
        pd.concat([part.add_suffix(f" {i}") for i, part in enumerate(parts)], axis=1).iloc[
            :, :width
        ]
        for parts in zip(*splits, strict=True)
    ]


LARGEST = {"long": _long, "wide": _wide}


def _largest(effort: Effort) -> Report:
    rows = {}
    for job in LARGEST:
        rows |= json.loads(child_python("-m", "benchmarks.tables", job, str(effort.shrink)))
    return Report("Whole reports with training rows, cold, each in its own process", rows)


def tables(effort: Effort) -> Iterator[Report]:
    yield from (section(effort) for section in (_beside_sdmetrics, _growth, _largest))


if __name__ == "__main__":
    training, data, samples = LARGEST[sys.argv[1]](int(sys.argv[2]))
    start = time.perf_counter()
    found = jb.report(data, samples, training=training)
    row = {"s": time.perf_counter() - start, "peak GB": peak_resident_bytes() / 1e9}
    row |= {"upper end": found.worst_share[1], "findings": len(found.findings)}
    print(json.dumps({f"{len(data):,} rows a side, {data.shape[1]} columns": row}))
