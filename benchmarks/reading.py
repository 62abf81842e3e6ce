"""Reading a long CSV file, beside pandas.read_csv."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import jaxbound as jb
from benchmarks.timing import OURS, Effort, Report, race
from jaxbound.tables.schema import infer_schema
from jaxbound.tables.typed import Subset, type_tables

PEER = "pandas.read_csv"
# Each reader's memory is measured in a process of its own, after the imports that both need.
_PEAK = """
import resource, sys
import jaxbound as jb, pandas as pd, psutil
read = jb.read_data if sys.argv[1] == "jaxbound" else pd.read_csv
read(sys.argv[2])
before = psutil.Process().memory_info().rss
read(sys.argv[3])
if sys.platform == "linux":
    peak = 1024 * int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
else:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(max(peak - before, 1))
"""


def _added_bytes(reader: str, short: Path, path: Path) -> int:
    command = [sys.executable, "-c", _PEAK, reader, str(short), str(path)]
    return int(subprocess.run(command, check=True, capture_output=True, text=True).stdout)


def _compare(title: str, frame: pd.DataFrame, folder: Path, repeats: int) -> Report:
    path, short = folder / "long.csv", folder / "short.csv"
    frame.to_csv(path, index=False)
    frame[:10].to_csv(short, index=False)
    timings = race(
        {OURS: lambda: jb.read_data(path).values, PEER: lambda: pd.read_csv(path)}, repeats
    )
    added = {name: _added_bytes(name, short, path) for name in timings}
    rows = {
        name: {"median s": timing.seconds, "added MB": added[name] / 1e6}
        for name, timing in timings.items()
    }
    ratios = {
        "time, as a multiple of pandas'": timings[OURS].seconds / timings[PEER].seconds,
        "memory, as a multiple of pandas'": added[OURS] / added[PEER],
    }
    exact = np.array_equal(timings[OURS].answer, frame)
    agree = exact and np.allclose(timings[PEER].answer, frame, rtol=1e-12)
    return Report(f"Reading a CSV of {len(frame):,} rows: {title}", rows, ratios, agree)


def _mixed_frame(count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    days = np.datetime64("2020-01-01") + rng.integers(0, 1000, count)
    columns = {
        "age": rng.integers(18, 90, count),
        "pay": rng.lognormal(8, 1, count).round(2),
        "score": np.where(rng.random(count) < 0.1, np.nan, rng.normal(size=count)),
        "city": rng.choice([f"Town {n}, county {n % 7}" for n in range(200)], count),
        "job": rng.choice(["clerk", "nurse", "driver", "cook"], count),
        "day": days.astype(str),
    }
    return pd.DataFrame(columns)


def _read_and_type(path: Path) -> Subset:
    table = jb.read_table(path)
    return type_tables(infer_schema(table), [table])[0]


def _compare_mixed(frame: pd.DataFrame, folder: Path, repeats: int) -> Report:
    path = folder / "mixed.csv"
    frame.to_csv(path, index=False)
    contestants = {
        OURS: lambda: _read_and_type(path),
        "jb.read_table alone": lambda: jb.read_table(path),
        PEER: lambda: pd.read_csv(path),
    }
    timings = race(contestants, repeats)
    rows = {name: {"median s": timing.seconds} for name, timing in timings.items()}
    ratios = {"time, as a multiple of pandas'": timings[OURS].seconds / timings[PEER].seconds}
    typed = timings[OURS].answer.columns
    cities = np.array(typed["city"].labels)[typed["city"].values]
    exact = np.array_equal(typed["score"].values, frame["score"], equal_nan=True)
    title = f"Reading and typing a CSV of {len(frame):,} rows: numbers, text and dates"
    return Report(title, rows, ratios, exact and np.array_equal(cities, frame["city"]))


def reading(effort: Effort) -> Iterator[Report]:
    values = np.random.default_rng(0).normal(size=(10**6 // effort.shrink, 8))
    tables = {
        "2 columns of 17 digits": pd.DataFrame(values[:, :2], columns=list("ab")),
        "8 columns of 3 decimals": pd.DataFrame(values.round(3), columns=list("abcdefgh")),
    }
    with tempfile.TemporaryDirectory() as folder:
        for title, frame in tables.items():
            yield _compare(title, frame, Path(folder), effort.repeats)
        yield _compare_mixed(_mixed_frame(len(values)), Path(folder), effort.repeats)
