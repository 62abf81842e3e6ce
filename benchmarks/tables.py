"""Reports on tables: columns and pairs beside SDMetrics, and the largest jobs."""

import functools
import json
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

import jaxbound as jb
from benchmarks.scale import _peak_resident_bytes
from benchmarks.timing import OURS, Effort, Report, installed, lead, race
from jaxbound.assess.report.column_shares import first_quarters
from jaxbound.assess.report.columns import ShareParts
from jaxbound.assess.report.tables import TableInputs
from jaxbound.runtime.progress import silent
from jaxbound.stats.budget import Budget
from scripts.flights import NUM_ROWS, flights, split

_FITTED = 256


def columns_and_pairs(data: pd.DataFrame, samples: pd.DataFrame) -> dict[str, float]:
    """Those two parts of a report, from the frames as they come. Returns the columns' estimates.

    The first rows of ``data`` fix the types and cells, as in a report without training rows.
    """
    inputs, fitted = TableInputs(data, None, None, (), None), np.arange(_FITTED)
    inputs.decide_types(fitted)
    whole, _, (y,) = inputs.read({"samples": inputs.opened("samples", samples)})
    x = whole.take(np.arange(_FITTED, len(whole)))
    parts = ShareParts(inputs.columns, whole.take(fitted).rows, [None] * len(inputs.columns))
    rows = x.rows, y.rows, first_quarters(len(x), len(y), np.random.default_rng(0))
    for_columns, for_pairs = Budget(0.05).split(["columns", "pairs"])
    columns = parts.certify_columns(*rows, for_columns, silent)
    parts.certify_pairs(*rows, for_pairs, columns, silent)
    return {name: column.estimate for name, column in columns.items()}


def quality_report(data: pd.DataFrame, samples: pd.DataFrame) -> dict[str, float]:
    kinds = {"O": "categorical", "M": "datetime"}
    columns = {name: {"sdtype": kinds.get(data[name].dtype.kind, "numerical")} for name in data}
    with warnings.catch_warnings(action="ignore"):
        from sdmetrics.reports.single_table import QualityReport

        report = QualityReport()
        report.generate(data, samples, {"columns": columns}, verbose=False)
    shapes = report.get_details("Column Shapes")
    return dict(zip(shapes["Column"], 1 - shapes["Score"], strict=True))


def _ours(training: pd.DataFrame, data: pd.DataFrame, samples: pd.DataFrame) -> Callable[[], Any]:
    return functools.partial(columns_and_pairs, pd.concat([training[:_FITTED], data]), samples)


def _beside_sdmetrics(effort: Effort) -> Report:
    training, data, samples = split(0, NUM_ROWS // effort.shrink)
    contestants = {OURS: _ours(training, data, samples)}
    if installed("sdmetrics"):
        contestants["SDMetrics' quality report"] = functools.partial(quality_report, data, samples)
    contestants["the whole report"] = lambda: jb.report(data, samples, training=training).delta
    timings = race(contestants, effort.repeats)
    # SDMetrics drops missing values, so only complete columns have the same target.
    complete = [name for name in data if data[name].notna().all() and samples[name].notna().all()]
    answers = [t.answer for t in timings.values() if isinstance(t.answer, dict)]
    agree = all(abs(answers[0][name] - answers[-1][name]) < 1e-6 for name in complete)
    title = f"Columns and pairs: {data.shape[1]} columns of flights, {len(data):,} rows a side"
    rows = {name: timing.row() for name, timing in timings.items()}
    return Report(title, rows, lead(timings, "SDMetrics"), agree)


def _growth(effort: Effort) -> Report:
    sizes = [count // effort.shrink for count in (10_000, 100_000)]
    work = {f"{n:,} rows a side": _ours(*split(0, n)) for n in sizes}
    timings = race(work, effort.repeats)
    few, many = (timing.seconds for timing in timings.values())
    rows = {name: timing.row() for name, timing in timings.items()}
    return Report("Columns and pairs: growth", rows, {"time for ten times the rows": many / few})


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
        command = [sys.executable, "-m", "benchmarks.tables", job, str(effort.shrink)]
        rows |= json.loads(subprocess.check_output(command))
    return Report("Whole reports with training rows, cold, each in its own process", rows)


def tables(effort: Effort) -> Iterator[Report]:
    yield from (section(effort) for section in (_beside_sdmetrics, _growth, _largest))


if __name__ == "__main__":
    training, data, samples = LARGEST[sys.argv[1]](int(sys.argv[2]))
    start = time.perf_counter()
    found = jb.report(data, samples, training=training)
    row = {"s": time.perf_counter() - start, "peak GB": _peak_resident_bytes() / 1e9}
    row |= {"upper end": found.worst_share[1], "findings": len(found.findings)}
    print(json.dumps({f"{len(data):,} rows a side, {data.shape[1]} columns": row}))
