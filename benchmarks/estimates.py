"""The two Monte Carlo estimates, against the plain estimator that draws every coordinate."""

import functools
from collections.abc import Iterator

import numpy as np

import jaxbound as jb
from benchmarks.timing import OURS, Effort, Report, installed, lead, race

MEAN_SCALE = VARIANCE = 0.5


def numpy_estimate(
    rows: np.ndarray | None, mean_scale: float, variance: float, shape: tuple[int, int]
) -> float:
    generator = np.random.default_rng(0)
    gaps = generator.standard_normal(shape, np.float32)
    gaps *= variance**0.5
    gaps -= generator.standard_normal(shape, np.float32)
    if rows is not None:
        gaps += (mean_scale * rows).take(generator.integers(len(rows), size=shape[0]), axis=0)
    return float(np.sqrt(np.einsum("ij,ij->i", gaps, gaps)).mean())


def _race(rows: np.ndarray | None, dimension: int, effort: Effort) -> Report:
    count = 10**6 // effort.shrink
    if rows is None:
        name, law = "E‖ε − ε′‖", (None, 0.0, 1.0, (count, dimension))
        ours = functools.partial(jb.expected_noise_distance, dimension)
    else:
        name, law = "E‖x_T − y_T‖", (rows, MEAN_SCALE, VARIANCE, (count, dimension))
        ours = functools.partial(jb.expected_initial_distance, rows, MEAN_SCALE, VARIANCE)
    contestants = {
        OURS: lambda: ours("monte_carlo", num_samples=count),
        "NumPy": lambda: numpy_estimate(*law),
    }
    if installed("torch") and installed("diffusers"):
        from benchmarks import torch_peers

        contestants["PyTorch"] = torch_peers.plain_estimate(*law)
    timings = race(contestants, 3 * effort.repeats)
    exact, error = float(ours("exact")), float(timings[OURS].answer.standard_error)
    scores = {peer: (float(timing.answer) - exact) / error for peer, timing in timings.items()}
    table = {peer: timings[peer].row() | {"standard errors off": z} for peer, z in scores.items()}
    agree = max(map(abs, scores.values())) < 4
    title = f"{name}: {count:,} samples, D = {dimension}"
    return Report(title, table, lead(timings, "NumPy", "PyTorch"), agree)


def estimates(effort: Effort) -> Iterator[Report]:
    for dimension in (2, 64):
        rows = np.random.default_rng(1).uniform(-1, 1, (5000, dimension)).astype(np.float32)
        yield _race(None, dimension, effort)
        yield _race(rows, dimension, effort)
