"""The papers' scores beside prdc, what they add to a certificate, and their memory."""

import contextlib
import importlib
import io
from collections.abc import Iterator

import numpy as np

import jaxbound as jb
from benchmarks.timing import OURS, Effort, Report, child_python, installed, lead, race

_WIDTH = 768
_LARGEST = """
import sys, time
import jaxbound as jb
from benchmarks.scale import peak_resident_bytes
from benchmarks.scores import features
x, y = features(int(sys.argv[1]))
start = time.perf_counter()
jb.scores(x, y)
print(time.perf_counter() - start, peak_resident_bytes() / 1e9)
"""


def features(count: int) -> np.ndarray:
    """Two sets of rows near a subspace, as an encoder's are."""
    generator = np.random.default_rng(0)
    axes = generator.standard_normal((32, _WIDTH), np.float32) / 6
    rows = generator.standard_normal((2, count, _WIDTH), np.float32)
    for side, spread in zip(rows, (1.0, 1.05), strict=True):
        side *= 0.1
        side += spread * generator.standard_normal((count, 32), np.float32) @ axes
    return rows


def _prdc(x: np.ndarray, y: np.ndarray) -> dict[str, float]:
    with contextlib.redirect_stdout(io.StringIO()):
        return importlib.import_module("prdc").compute_prdc(x, y, 5)


def _beside_prdc(effort: Effort, count: int) -> Report:
    x, y = features(count)
    contestants = {OURS: lambda: jb.scores(x, y)}
    if installed("prdc"):
        contestants["prdc"] = lambda: _prdc(x, y)
    timings = race(contestants, effort.repeats)
    theirs = timings["prdc"].answer if "prdc" in timings else {}
    agree = all(abs(getattr(timings[OURS].answer, n) - v) < 1e-3 for n, v in theirs.items())
    rows = {name: timing.row() for name, timing in timings.items()}
    title = f"Scores, {count:,} a side, {_WIDTH} features"
    return Report(title, rows, lead(timings, "prdc"), agree)


def _extras(effort: Effort, count: int) -> Report:
    """The exact test runs only where the lower end is 0, so a shifted sample goes without it."""
    x, alike = np.split(features(2 * count)[0], 2)
    options = {"domain": jb.Ball(0, 100, (_WIDTH,)), "delta": 0.05, "distance": "energy"}
    shifted, models = alike + 1, {"alike": alike, "shrunk": 0.99 * alike}
    contestants = {
        "the certificate alone": lambda: jb.certify_samples(x, shifted, **options),
        "the exact test": lambda: jb.certify_samples(x, alike, **options),
        "scores and the exact test": lambda: jb.certify_samples(x, alike, scores=True, **options),
        "a second model, paired": lambda: jb.compare(x, models, paired=True, **options),
    }
    timings = race(contestants, effort.repeats)
    alone, tested, *_ = timings.values()
    rows = {name: timing.row() for name, timing in timings.items()}
    ratios = {f"time with {n}": t.seconds / alone.seconds for n, t in [*timings.items()][1:]}
    agree = alone.answer.p_value is None and tested.answer.p_value is not None
    return Report(f"The energy certificate, {count:,} a side", rows, ratios, agree)


def scores(effort: Effort) -> Iterator[Report]:
    yield _beside_prdc(effort, 10_000 // effort.shrink)
    yield _extras(effort, 5000 // effort.shrink)


def most_scores(effort: Effort) -> Iterator[Report]:
    count = 50_000 // effort.shrink
    output = child_python("-c", _LARGEST, str(count))
    row = dict(zip(("s", "peak GB"), map(float, output.split()), strict=True))
    yield Report(f"Scores, {count:,} a side, in a process of its own", {OURS: row})
