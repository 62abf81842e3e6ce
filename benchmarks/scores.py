"""The papers' scores beside prdc, what they add to a certificate, and their memory."""

import contextlib
import importlib
import io
import subprocess
import sys
from collections.abc import Iterator

import numpy as np

import jaxbound as jb
from benchmarks.timing import OURS, Effort, Report, installed, lead, race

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


def scores(effort: Effort) -> Iterator[Report]:
    count = 10_000 // effort.shrink
    x, y = features(count)
    ball, options = jb.Ball(0, 100, (_WIDTH,)), {"distance": "energy"}
    contestants = {OURS: lambda: jb.scores(x, y)}
    if installed("prdc"):
        contestants["prdc"] = lambda: _prdc(x, y)
    timings = race(contestants, effort.repeats)
    theirs = timings["prdc"].answer if "prdc" in timings else {}
    agree = all(abs(getattr(timings[OURS].answer, n) - v) < 1e-3 for n, v in theirs.items())
    rows = {name: timing.row() for name, timing in timings.items()}
    yield Report(f"Scores, {count:,} a side, {_WIDTH} features", rows, lead(timings, "prdc"), agree)

    # A lower end above 0 skips the exact test, and the other half of the data needs it.
    x, alike = np.split(x, 2)
    timings = race(
        {
            "the certificate alone": lambda: jb.certify_samples(
                x, alike + 1, ball, 0.05, **options
            ),
            "with scores and the exact test": lambda: jb.certify_samples(
                x, alike, ball, 0.05, scores=True, **options
            ),
        },
        effort.repeats,
    )
    alone, both = timings.values()
    rows = {name: timing.row() for name, timing in timings.items()}
    agree = alone.answer.p_value is None and both.answer.p_value is not None
    ratios = {"time with both": both.seconds / alone.seconds}
    yield Report(f"The energy certificate, {len(x):,} a side", rows, ratios, agree)


def most_scores(effort: Effort) -> Iterator[Report]:
    count = 50_000 // effort.shrink
    output = subprocess.check_output([sys.executable, "-c", _LARGEST, str(count)], text=True)
    row = dict(zip(("s", "peak GB"), map(float, output.split()), strict=True))
    yield Report(f"Scores, {count:,} a side, in a process of its own", {OURS: row})
