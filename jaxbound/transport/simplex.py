"""Exact transport between two small weighted clouds, by POT's network simplex."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array

from jaxbound.transport import pot
from jaxbound.transport.geometry import cached_chunks, column_order, distances
from jaxbound.transport.plan import Cloud, Plan

UNLIMITED = 2**62
_OPTIMAL = 1
_DWARFED = 1e4  # the largest cost over the plan's mean one, from which the tolerances matter


class Solution(NamedTuple):
    """A plan, whether it is optimal, and potentials with ``u_i + v_j`` = cost on its edges."""

    plan: Plan
    finished: bool
    u: np.ndarray
    v: np.ndarray


def network_simplex(
    costs: np.ndarray | coo_array, sources: Cloud, targets: Cloud, max_iterations: int
) -> Solution:
    """Find the best plan on the edges that ``costs`` holds. It names positions in the clouds."""
    unit = float(costs.max()) or 1.0  # the solver's tolerances are absolute
    whole = 2.0 ** int(sources.mass.sum()).bit_length()  # a power of two keeps the masses exact
    a, b = sources.mass / whole, targets.mass / whole
    flow, log = pot.emd(a, b, costs / unit, max_iterations)
    if isinstance(flow, np.ndarray):
        rows, columns = np.divmod(np.flatnonzero(flow.ravel() > 0), len(b))
        moved = flow[rows, columns]
    else:
        rows, columns, moved = flow.row, flow.col, flow.data
    mass = np.rint(moved * whole).astype(np.int64)
    finished = (
        log["result_code"] == _OPTIMAL
        and np.array_equal(np.bincount(rows, mass, len(a)), sources.mass)
        and np.array_equal(np.bincount(columns, mass, len(b)), targets.mass)
    )
    plan = Plan(rows, columns, mass).take(mass > 0)
    return Solution(plan, finished, unit * log["u"], unit * log["v"])


def _reduced(costs: np.ndarray) -> np.ndarray:
    """Shift the costs to keep their optimal plans and lose the hubs, which slow the simplex."""
    reduced = costs - costs.mean(axis=0)
    reduced -= reduced.min(axis=1, keepdims=True)
    reduced -= reduced.min(axis=0)
    return reduced


def solve(
    costs: np.ndarray, sources: Cloud, targets: Cloud, max_iterations: int
) -> tuple[Plan, bool]:
    """Find a plan between two clouds of equal mass, and say whether it is optimal."""
    if min(costs.shape) == 1:
        mass = sources.mass if len(targets.mass) == 1 else targets.mass
        return Plan(*np.broadcast_arrays(sources.rows, targets.rows, mass)), True
    while True:
        plan, finished, _, _ = network_simplex(_reduced(costs), sources, targets, max_iterations)
        # A far outlier drowns the other costs in the solver's tolerance. Masses are whole, so
        # an optimal plan has no edge that costs more than all of this one: cap those, and repeat.
        total = float(costs[plan.source, plan.target] @ plan.mass)
        cap = 2 * total / np.gcd.reduce(np.r_[sources.mass, targets.mass])
        if not finished or total == 0 or costs.max() <= max(2 * cap, _DWARFED * total / plan.total):
            return plan.between(sources, targets), finished
        costs = np.minimum(costs, cap)


def _reach(rows: np.ndarray, origin: np.ndarray) -> float:
    return float(np.maximum(rows.max(axis=0) - origin, origin - rows.min(axis=0)).max())


def duals(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find optimal potentials of two samples, with ``u_i + v_j ≈ ‖x_i − y_j‖`` on the plan."""
    # Duals are not unique. Snapping to a grid that moves with the data makes the solver pick the
    # same ones after a change of origin, of units or of the columns' order.
    cell = 2.0**-26 * (max(_reach(x, x[0]), _reach(y, x[0])) or 1.0)
    n, m, order = len(x), len(y), column_order(x, y)

    def snapped(rows: np.ndarray) -> np.ndarray:
        grid = np.empty(rows.shape, np.int32)
        for part in cached_chunks(rows):
            grid[part] = np.rint((rows[part] - x[0]) / cell).take(order, axis=1, mode="clip")
        return grid

    clouds = Cloud(np.arange(n), np.full(n, m)), Cloud(np.arange(m), np.full(m, n))
    _, _, u, v = network_simplex(distances(snapped(x), snapped(y)), *clouds, UNLIMITED)
    return cell * (u - u.mean()), cell * (v + u.mean())
