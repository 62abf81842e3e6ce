"""Yardsticks for "is it small?". They are estimates from the data alone, never guarantees."""

import dataclasses

import numpy as np
import scipy.optimize

from jaxbound.certificates.distance import Baselines
from jaxbound.runtime.chunks import chunks, lengths
from jaxbound.runtime.progress import Progress
from jaxbound.transport.solver import Solver, transport_cost


def best_constant_cost(x: np.ndarray) -> float:
    """The least mean distance from the rows to one point."""
    mean = x.mean(axis=0)

    def cost_at(point: np.ndarray) -> tuple[float, np.ndarray]:
        cost, gradient = 0.0, np.zeros_like(point)
        for part in chunks(*x.shape):
            offsets = point - x[part]
            distances = lengths(offsets)
            cost += distances.sum()
            gradient += (1 / np.where(distances > 0, distances, np.inf)) @ offsets
        return cost / len(x), gradient / len(x)

    unit = cost_at(mean)[0]
    if unit == 0:
        return 0.0

    def objective(step: np.ndarray) -> tuple[float, np.ndarray]:
        cost, gradient = cost_at(mean + unit * step)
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
    first, second = np.split(generator.permutation(len(x)), [len(x) // 2])
    real_vs_real = None
    if len(first):
        solver = dataclasses.replace(solver, passes=solver.passes_for(*x.shape))
        real_vs_real, _ = transport_cost(
            x[first], x[second], diameter, generator, solver, progress=progress, label="Baseline"
        )
    return Baselines(real_vs_real, (len(first), len(second)), best_constant_cost(x))
