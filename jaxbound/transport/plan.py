"""Sparse transport plans: exact ones from POT, and the check of any plan's cost."""

import functools
import importlib
import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from importlib.machinery import ModuleSpec
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array

from jaxbound.data.rows import row_keys
from jaxbound.runtime.host import lengths
from jaxbound.transport.geometry import cached_chunks, column_order, distances, pair_distances

_ALIAS = "_jaxbound_pot"
_SWITCHES = [f"POT_BACKEND_DISABLE_{name}" for name in ("PYTORCH", "JAX", "CUPY", "TENSORFLOW")]
_LOADING = threading.Lock()

UNLIMITED = 2**62
_OPTIMAL = 1
_DWARFED = 1e4  # the largest cost over the plan's mean one, from which the tolerances matter


class Cloud(NamedTuple):
    """Some rows of a sample, with whole-number masses, which add up without rounding."""

    rows: np.ndarray
    mass: np.ndarray

    @classmethod
    def merged(cls, rows: np.ndarray, mass: np.ndarray) -> "Cloud":
        """List each of these rows once, in order, with all of its mass."""
        unique, inverse = np.unique(rows, return_inverse=True)
        return cls(unique, np.bincount(inverse, mass).astype(np.int64))


class Plan(NamedTuple):
    """Move ``mass[k]`` from ``x[source[k]]`` to ``y[target[k]]``."""

    source: np.ndarray
    target: np.ndarray
    mass: np.ndarray

    @property
    def total(self) -> int:
        return int(self.mass.sum())

    def take(self, edges: np.ndarray) -> "Plan":
        return Plan(*(column[edges] for column in self))

    def between(self, sources: Cloud, targets: Cloud) -> "Plan":
        """Turn positions in these clouds into rows of the samples."""
        return Plan(sources.rows[self.source], targets.rows[self.target], self.mass)

    def cost(self, x: np.ndarray, y: np.ndarray) -> float:
        return float(self.mass @ pair_distances(x, self.source, y, self.target))

    def gradients(self, x: np.ndarray, y: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the gradients of the mean cost for x and for y. Equal rows share theirs equally."""
        offsets = x[self.source] - y[self.target]
        apart = lengths(offsets)
        pulls = offsets * (self.mass / self.total / np.where(apart > 0, apart, np.inf))[:, None]
        for rows, ends, sign in ((x, self.source, 1), (y, self.target, -1)):
            _, group, counts = np.unique(row_keys(rows), return_inverse=True, return_counts=True)
            totals = np.zeros((len(counts), rows.shape[1]))
            np.add.at(totals, group[ends], pulls)
            yield (sign * totals / counts[:, None])[group]


def join(plans: Iterable[Plan]) -> Plan:
    return Plan(*map(np.concatenate, zip(*plans, strict=True)))


def checked_cost(
    plan: Plan,
    x: np.ndarray,
    y: np.ndarray,
    diameter: float,
    weights: tuple[np.ndarray, np.ndarray] | None = None,
) -> float:
    """Bound the exact transport cost between two samples from above, by any plan P ≥ 0:

        c = ⟨P, C⟩ + (Δ/2)·(‖P1 − a‖₁ + ‖Pᵀ1 − b‖₁)

    The weights a and b are uniform unless given. Mass that the plan misses or invents is charged
    for, so validity never rests on a solver.

    >>> x, y = np.array([[0.0]]), np.array([[1.0]])
    >>> checked_cost(Plan(np.array([0]), np.array([0]), np.array([0.5])), x, y, diameter=2.0)
    1.5
    """
    if not np.all((plan.mass >= 0) & np.isfinite(plan.mass)):
        raise ValueError("a transport plan must have finite, non-negative masses")
    x_weights, y_weights = weights or (1 / len(x), 1 / len(y))
    misplaced = np.abs(np.bincount(plan.source, plan.mass, len(x)) - x_weights).sum()
    misplaced += np.abs(np.bincount(plan.target, plan.mass, len(y)) - y_weights).sum()
    return float(plan.cost(x, y) + diameter / 2 * misplaced)


def monotone_plan(x_mass: np.ndarray, y_mass: np.ndarray) -> Plan:
    """Match two lists of whole masses in order: on a sorted line, the optimal plan."""
    x_ends, y_ends = np.cumsum(x_mass), np.cumsum(y_mass)
    ends = np.union1d(x_ends, y_ends)
    return Plan(x_ends.searchsorted(ends), y_ends.searchsorted(ends), np.diff(ends, prepend=0))


def in_order(sources: Cloud, targets: Cloud) -> Plan:
    """Match two clouds in the order that they are listed."""
    return monotone_plan(sources.mass, targets.mass).between(sources, targets)


def cancel(
    x_rows: np.ndarray, x_mass: np.ndarray, y_rows: np.ndarray, y_mass: np.ndarray
) -> tuple[Plan, Cloud, Cloud]:
    """Match the mass that rows at the same places share. Return that plan, and what is left.

    Under a metric, mass that both samples hold at one point is best left there.
    """
    common = np.minimum(x_mass, y_mass)
    sources, targets = (
        Cloud(rows[mass > common], (mass - common)[mass > common])
        for rows, mass in ((x_rows, x_mass), (y_rows, y_mass))
    )
    return Plan(x_rows, y_rows, common).take(common > 0), sources, targets


def emd(
    a: np.ndarray, b: np.ndarray, costs: np.ndarray | coo_array, max_iterations: int
) -> tuple[np.ndarray | coo_array, dict[str, Any]]:
    """Call ``ot.emd``. Return the plan, and the log with its duals and its result code."""
    with _LOADING:
        solve = _load_emd()
    return solve(
        a, b, costs, numItermax=max_iterations, log=True, center_dual=False, check_marginals=False
    )


@functools.cache
def _load_emd() -> Callable[..., Any]:
    """Load POT's network simplex without the rest of POT.

    ``import ot`` imports PyTorch, TensorFlow and scikit-learn, and fails on the version of a
    nightly JAX. Its switches for that are read once, so setting them would cripple POT for the
    caller. A private copy of one subpackage leaves a later ``import ot`` whole.
    """
    found = None if "ot" in sys.modules else importlib.util.find_spec("ot")
    if found is None:
        return importlib.import_module("ot").emd
    package = ModuleSpec(_ALIAS, None, is_package=True)
    package.submodule_search_locations = found.submodule_search_locations
    sys.modules[_ALIAS] = importlib.util.module_from_spec(package)
    unset = [name for name in _SWITCHES if name not in os.environ]
    os.environ.update(dict.fromkeys(unset, "1"))
    try:
        return importlib.import_module(f"{_ALIAS}.lp").emd
    finally:
        for name in unset:
            del os.environ[name]
        sys.modules.pop("ot.lp.emd_wrap", None)  # Cython enters it under its built-in name too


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
    flow, log = emd(a, b, costs / unit, max_iterations)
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
