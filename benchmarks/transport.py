"""The transport step, against a dense exact solver and against Sinkhorn's algorithm."""

from collections.abc import Callable, Iterator

import jax
import numpy as np
import ot
from scipy.spatial.distance import cdist

import jaxbound as jb
from benchmarks.timing import OURS, Effort, Report, installed, lead, race
from jaxbound.transport.solver import transport_cost


def _sinkhorn(x: np.ndarray, y: np.ndarray) -> Callable[[], jax.Array]:
    from ott.geometry import costs, pointcloud
    from ott.solvers import linear

    @jax.jit
    def cost(x: jax.Array, y: jax.Array) -> jax.Array:
        geometry = pointcloud.PointCloud(x, y, cost_fn=costs.Euclidean(), epsilon=0.02)
        return linear.solve(geometry, threshold=0.01, max_iterations=100).primal_cost

    return lambda: cost(x, y)


def transport(effort: Effort) -> Iterator[Report]:
    n = 5000 // effort.shrink
    x, y = np.random.default_rng(0).uniform(-1, 1, (2, n, 2))
    costs = cdist(x, y)
    contestants = {
        OURS: lambda: transport_cost(x, y, 8**0.5, np.random.default_rng(1), jb.Solver())[0],
        "POT emd2": lambda: ot.emd2([], [], costs, numItermax=10**9),
    }
    if installed("ott"):
        contestants["ott-jax Sinkhorn, ε = 0.02"] = _sinkhorn(x, y)
    timings = race(contestants, effort.repeats)
    excess = {name: float(t.answer / timings["POT emd2"].answer) for name, t in timings.items()}
    rows = {name: t.row() | {"cost over exact": excess[name]} for name, t in timings.items()}
    agree = 1 - 1e-9 <= excess[OURS] <= 1.05
    yield Report(f"Transport: n = m = {n:,} on the square", rows, lead(timings, "POT"), agree)
