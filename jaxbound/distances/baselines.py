"""Yardsticks for "is it small?". They are estimates from the data alone, never guarantees."""

import dataclasses
import math

import numpy as np
import scipy.optimize

from jaxbound.distances.distance import Baselines
from jaxbound.runtime.chunks import lengths
from jaxbound.runtime.progress import Progress
from jaxbound.transport.blas import serial_blas
from jaxbound.transport.geometry import cached_chunks
from jaxbound.transport.solver import Solver, transport_cost

_SHRINK, _MOST_ROWS, _REPEATS = 8, 256, 8


@serial_blas()
def best_constant_cost(x: np.ndarray) -> float:
    """Find the least mean distance from the rows to one point."""
    mean = x.mean(axis=0)

    def cost_at(point: np.ndarray) -> tuple[float, np.ndarray]:
        cost, gradient = 0.0, np.zeros_like(point)
        for part in cached_chunks(x):
            offsets = point - x[part]
            distances = lengths(offsets)
            cost += distances.sum()
            gradient += (1 / np.where(distances > 0, distances, np.inf)) @ offsets
        return cost / len(x), gradient / len(x)

    unit, slope = cost_at(mean)
    if unit == 0:
        return 0.0

    def objective(step: np.ndarray) -> tuple[float, np.ndarray]:
        cost, gradient = cost_at(mean + unit * step) if step.any() else (unit, slope)
        return cost / unit, gradient

    options = {"maxiter": 100, "maxcor": 5}
    found = scipy.optimize.minimize(
        objective, 0 * mean, jac=True, method="L-BFGS-B", options=options
    )
    return float(unit * min(found.fun, 1.0))


def baselines_of(
    x: np.ndarray,
    diameter: float,
    generator: np.random.Generator,
    solver: Solver,
    progress: Progress | None,
) -> Baselines:
    """Score two random halves of the rows against each other, and the best constant."""
    first, second = np.split(generator.permutation(len(x)), [len(x) // 2])
    real_vs_real = None
    if len(first):
        solver = dataclasses.replace(solver, passes=solver.passes_for(*x.shape))
        real_vs_real, _ = transport_cost(
            x[first], x[second], diameter, generator, solver, progress=progress, label="Baseline"
        )
    return Baselines(real_vs_real, (len(first), len(second)), best_constant_cost(x))


def shrinking_rate(
    x: np.ndarray, halves: Baselines, diameter: float, generator: np.random.Generator
) -> float:
    """Estimate the r for which the cost between n real rows a side falls like n^(−r).

    It is 1/D if the rows fill their D ≥ 2 dimensions, and up to ½ if they lie near a surface or in
    clusters. So it is measured: from the halves' cost and that of much smaller parts.
    """
    half = halves.half_sizes[0]
    size = min(half // _SHRINK, _MOST_ROWS)
    if x.shape[1] <= 2 or size < 4 or not halves.real_vs_real:
        return 1 / max(2, x.shape[1])
    parts = generator.choice(len(x), (_REPEATS, 2, size), replace=False)
    costs = [transport_cost(x[i], x[j], diameter, generator, Solver())[0] for i, j in parts]
    growth = max(1.0, float(np.mean(costs)) / halves.real_vs_real)
    return min(0.5, math.log(growth) / math.log(half / size))
