"""Exact transport between two small weighted clouds, by POT's network simplex."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.spatial.distance import cdist

from jaxbound.runtime.chunks import lengths
from jaxbound.transport.plan import Plan

_OPTIMAL = 1
_DIFFERENCES_UP_TO = 32  # dimensions; above, a matrix product is the faster way to distances
UNLIMITED = 2**62


class Cloud(NamedTuple):
    """Some rows of a sample, with whole-number masses, which add up without rounding."""

    rows: np.ndarray
    mass: np.ndarray


def rough_distances(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Distances good enough to find a plan with. Costs and witnesses never use them."""
    if x.shape[1] <= _DIFFERENCES_UP_TO:
        return cdist(x, y)
    x, y = x - x[0], y - x[0]
    squared = (x * x).sum(axis=1)[:, None] + (y * y).sum(axis=1) - 2 * (x @ y.T)
    return np.sqrt(squared.clip(min=0))


def _simplex(a: np.ndarray, b: np.ndarray, costs: Any, max_iterations: int) -> tuple[Any, dict]:
    import ot  # slow to import, since it loads every array library that is installed

    unit = float(costs.max()) or 1.0  # the solver's tolerances are absolute
    options = {"log": True, "center_dual": False, "check_marginals": False}
    flow, log = ot.emd(a, b, costs / unit, numItermax=max_iterations, **options)
    return flow, log | {"u": unit * log["u"], "v": unit * log["v"]}


def solve(
    x: np.ndarray, y: np.ndarray, sources: Cloud, targets: Cloud, max_iterations: int
) -> tuple[Plan, bool]:
    """A plan between two clouds of equal mass, and whether the solver finished."""
    if min(len(sources.mass), len(targets.mass)) == 1:
        mass = sources.mass if len(targets.mass) == 1 else targets.mass
        return Plan(*np.broadcast_arrays(sources.rows, targets.rows, mass)), True
    unit = _mass_unit(sources)
    costs = rough_distances(x[sources.rows], y[targets.rows])
    flow, log = _simplex(sources.mass / unit, targets.mass / unit, costs, max_iterations)
    rows, columns = np.divmod(np.flatnonzero(flow.ravel() >= 0.5 / unit), flow.shape[1])
    mass = np.rint(flow[rows, columns] * unit).astype(np.int64)
    return Plan(sources.rows[rows], targets.rows[columns], mass), log["result_code"] == _OPTIMAL


def solve_on_edges(
    x: np.ndarray,
    y: np.ndarray,
    sources: Cloud,
    targets: Cloud,
    edges: tuple[np.ndarray, np.ndarray],
    max_iterations: int,
) -> tuple[Plan, bool]:
    """Like :func:`solve`, but only on these pairs of positions in the clouds."""
    shape, unit = (len(sources.mass), len(targets.mass)), _mass_unit(sources)
    rows, columns = np.divmod(np.unique(edges[0] * shape[1] + edges[1]), shape[1])
    distances = lengths(x[sources.rows[rows]] - y[targets.rows[columns]])
    costs = coo_array((distances, (rows, columns)), shape)
    flow, log = _simplex(sources.mass / unit, targets.mass / unit, costs, max_iterations)
    mass = np.rint(flow.data * unit).astype(np.int64)
    plan = Plan(sources.rows[flow.row], targets.rows[flow.col], mass)
    return plan.take(mass > 0), log["result_code"] == _OPTIMAL


def _mass_unit(cloud: Cloud) -> float:
    return 2.0 ** int(cloud.mass.sum()).bit_length()  # a power of two keeps the masses exact


def duals(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Potentials (u, v) for two uniform samples, with ``u_i + v_j ≈ ‖x_i − y_j‖`` on the plan."""
    # Duals are not unique. Snapping to a grid that moves with the data makes the solver pick the
    # same ones after a change of origin or of units.
    cell = 2.0**-26 * (max(np.abs(x - x[0]).max(), np.abs(y - x[0]).max()) or 1.0)
    costs = rough_distances(np.rint((x - x[0]) / cell), np.rint((y - x[0]) / cell))
    unit = 2.0 ** (len(x) * len(y)).bit_length()
    a, b = np.full(len(x), len(y) / unit), np.full(len(y), len(x) / unit)
    _, log = _simplex(a, b, costs, UNLIMITED)
    offset = log["u"].mean()
    return cell * (log["u"] - offset), cell * (log["v"] + offset)
