"""Distances between rows, exact transport plans from POT, and the check of any plan's cost."""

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
from scipy.spatial.distance import cdist

from jaxbound.data.rows import row_keys
from jaxbound.runtime.host import chunks, core_count, lengths, thread_map

_ALIAS = "_jaxbound_pot"
_SWITCHES = [f"POT_BACKEND_DISABLE_{name}" for name in ("PYTORCH", "JAX", "CUPY", "TENSORFLOW")]
_LOADING = threading.Lock()

UNLIMITED = 2**62
_OPTIMAL = 1
_DWARFED = 1e4  # the largest cost over the plan's mean one, from which the tolerances matter
_DIFFERENCES_UP_TO = 32  # dimensions; above, a matrix product is the faster way to distances
_CANCELLED = 1e-5  # a squared distance this far below the squared norms has lost too many digits
_CANCELLED_IN_FLOAT32 = 0.02
_WIDE = 4096  # dimensions
_ORDINARY = 1e10  # units from its inverse up to it leave room in float32
_FLOAT32_RESOLVES = 0.03  # of the rows' radius
_PROBES, _HEAD, _MOST_TILES = 32, 16, 8
_PRODUCTS_IN_FLIGHT = 2**23
_IN_CACHE = 32  # times smaller than a chunk
COMPACT_UP_TO = 4  # dimensions in which a chunk of rows can be small in every direction


def cached_chunks(rows: np.ndarray) -> Iterator[slice]:
    """Cut slices so small that their temporary arrays stay in the CPU's cache."""
    return chunks(len(rows), _IN_CACHE * rows.shape[1])


def shrunk(rows: np.ndarray, center: np.ndarray, unit: float, dtype: type) -> np.ndarray:
    """Compute ``(rows − center) / unit``. The difference is taken in float64, and then rounded."""
    if not 1 / _ORDINARY < unit < _ORDINARY:
        return ((rows - center) / unit).astype(dtype)
    found: np.ndarray = np.empty(rows.shape, dtype)
    for part in cached_chunks(rows):
        np.subtract(rows[part], center, out=found[part], casting="same_kind")
        found[part] *= 1 / unit
    return found


def pair_distances(x: np.ndarray, i: np.ndarray, y: np.ndarray, j: np.ndarray) -> np.ndarray:
    """Compute ``‖x[i] − y[j]‖`` from float64 differences, as costs and witnesses need it."""
    if x.shape[1] > _WIDE:  # a row at a time, since gathering such rows costs more than Python
        differences = (np.subtract(x[a], y[b], dtype=np.float64) for a, b in zip(i, j, strict=True))
        return np.sqrt([row @ row for row in differences])
    found = np.empty(len(i))
    for part in chunks(len(i), _IN_CACHE * x.shape[1]):
        ends = x.take(i[part], axis=0), y.take(j[part], axis=0)
        found[part] = lengths(np.subtract(*ends, dtype=np.float64))
    return found


def _squares(x: np.ndarray, y: np.ndarray, dtype: type) -> tuple[np.ndarray, np.ndarray, float]:
    """Return squared distances by matrix products, the squared norms in them, and their unit."""
    unit = (float(cdist(x[:1], y[:1])[0, 0]) or 1.0) if dtype is np.float32 else 1.0

    def sums_over(columns: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        with np.errstate(all="ignore"):  # what overflows is recomputed
            a, b = (shrunk(rows[:, columns], x[0, columns], unit, dtype) for rows in (x, y))
            return np.vecdot(a, a)[:, None], np.vecdot(b, b), a @ b.T

    parts = list(chunks(x.shape[1], min(max(len(x), len(y)), 1024)))
    threads = min(core_count(), len(parts), 1 + _PRODUCTS_IN_FLIGHT // (len(x) * len(y)))
    norms_x, norms_y, products = np.zeros((len(x), 1)), np.zeros(len(y)), np.zeros((len(x), len(y)))
    with np.errstate(invalid="ignore"):
        for sums in thread_map(sums_over, parts, threads):
            for total, part in zip((norms_x, norms_y, products), sums, strict=True):
                total += part
        norms = norms_x + norms_y
        return norms - 2 * products, norms, unit


def distances(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Compute all distances, each good to about eight digits or more wherever the rows lie."""
    if x.shape[1] <= _DIFFERENCES_UP_TO:
        return cdist(x, y)
    squared, norms, _ = _squares(x, y, np.float64)
    i, j = np.nonzero(squared < _CANCELLED * norms)
    found = np.sqrt(np.abs(squared, out=squared), out=squared)
    found[i, j] = pair_distances(x, i, y, j)
    return found


def plan_costs(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Compute all distances to six digits or more, so that only near ties can change a plan."""
    if x.shape[1] > _WIDE:
        squared, norms, unit = _squares(x, y, np.float32)
        if np.all((squared > _CANCELLED_IN_FLOAT32 * norms + 1e-20) & np.isfinite(norms)):
            return unit * np.sqrt(squared)
    return distances(x, y)


def rough_distances(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Compute all distances in float32, in an arbitrary unit: good enough to choose edges by."""
    center = x.mean(axis=0)
    radius = max(cdist(center[None], rows).max() for rows in (x, y)) or 1.0
    nearest = np.median(distances(x[:: 1 + len(x) // _PROBES], y).min(axis=1))
    dtype = np.float32 if nearest > _FLOAT32_RESOLVES * radius else np.float64
    x, y = shrunk(x, center, radius, dtype), shrunk(y, center, radius, dtype)
    x_halves, y_halves = np.vecdot(x, x)[:, None] / 2, np.vecdot(y, y) / 2
    found = np.empty((len(x), len(y)), np.float32)

    def fill(part: slice) -> None:
        products = x[part] @ y.T
        for rows in cached_chunks(products):
            halves = x_halves[part][rows] + y_halves - products[rows]
            np.sqrt(np.abs(halves, dtype=np.float32), out=found[part][rows])

    list(thread_map(fill, chunks(len(x), 1 + len(y) // 4), min(core_count(), _MOST_TILES)))
    return found


def column_order(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Sort the columns by their values from the first row down.

    Random axes and the breaking of ties depend on the order of the columns. In this one, they
    depend only on what the columns hold.

    >>> column_order(np.array([[5, 5, 1], [9, 7, 8]]), np.zeros((1, 3))).tolist()
    [2, 1, 0]
    """

    def compare(i: int, j: int) -> int:
        for rows in (x, y):
            first = (rows[:, i] != rows[:, j]).argmax()
            if rows[first, i] != rows[first, j]:
                return -1 if rows[first, i] < rows[first, j] else 1
        return 0

    order = np.lexsort(x[:_HEAD][::-1])
    head = x[:_HEAD, order]
    ends = np.r_[0, 1 + np.flatnonzero((head[:, 1:] != head[:, :-1]).any(axis=0)), len(order)]
    for tie in np.flatnonzero(np.diff(ends) > 1):
        run = slice(ends[tie], ends[tie + 1])
        order[run] = sorted(order[run], key=functools.cmp_to_key(compare))
    return order


def envelope(anchors: np.ndarray, potentials: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Return ``min_j (‖z − a_j‖ − v_j)`` for each row z, which is 1-Lipschitz for any v."""
    if z.shape[1] <= COMPACT_UP_TO:  # only terms within these rows' diameter of the least count
        center = z.mean(axis=0, keepdims=True)
        terms = cdist(center, anchors)[0] - potentials
        near = terms <= terms.min() + 2 * lengths(z - center).max()
        anchors, potentials = anchors[near], potentials[near]
    terms = distances(anchors, z)
    terms -= potentials[:, None]
    return terms.min(axis=0)


class Cloud(NamedTuple):
    """Some rows of a sample, with whole-number masses, which add up without rounding."""

    rows: np.ndarray
    mass: np.ndarray


class Plan(NamedTuple):
    """Move ``mass[k]`` from ``x[source[k]]`` to ``y[target[k]]``."""

    source: np.ndarray
    target: np.ndarray
    mass: np.ndarray

    def take(self, edges: np.ndarray) -> "Plan":
        return Plan(*(column[edges] for column in self))

    def clouds(self) -> tuple[Cloud, Cloud]:
        """Return the sources and the targets: each row once, in order, with all of its mass."""
        ends = (np.unique(rows, return_inverse=True) for rows in (self.source, self.target))
        a, b = (Cloud(rows, np.bincount(at, self.mass).astype(np.int64)) for rows, at in ends)
        return a, b

    def between(self, sources: Cloud, targets: Cloud) -> "Plan":
        """Turn positions in these clouds into rows of the samples."""
        return Plan(sources.rows[self.source], targets.rows[self.target], self.mass)

    def cost(self, x: np.ndarray, y: np.ndarray) -> float:
        return float(self.mass @ pair_distances(x, self.source, y, self.target))

    def gradients(self, x: np.ndarray, y: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the gradients of the mean cost for x and for y. Equal rows share theirs equally."""
        offsets = x[self.source] - y[self.target]
        apart, mass = lengths(offsets), self.mass / self.mass.sum()
        pulls = offsets * (mass / np.where(apart > 0, apart, np.inf))[:, None]
        for rows, ends, sign in ((x, self.source, 1), (y, self.target, -1)):
            _, group, counts = np.unique(row_keys(rows), return_inverse=True, return_counts=True)
            totals = np.zeros((len(counts), rows.shape[1]))
            np.add.at(totals, group[ends], pulls)
            yield (sign * totals / counts[:, None])[group]


def join(plans: Iterable[Plan]) -> Plan:
    return Plan(*map(np.concatenate, zip(*plans, strict=True)))


def checked_cost(
    plan: Plan, x: np.ndarray, y: np.ndarray, diameter: float, a: np.ndarray, b: np.ndarray
) -> float:
    """Bound the exact transport cost between two samples from above, by any plan P ≥ 0:

        c = ⟨P, C⟩ + (Δ/2)·(‖P1 − a‖₁ + ‖Pᵀ1 − b‖₁)

    Here a and b are the rows' weights. Mass that the plan misses or invents is charged
    for, so validity never rests on a solver.

    >>> x, y, one = np.array([[0.0]]), np.array([[1.0]]), np.ones(1)
    >>> checked_cost(Plan(np.array([0]), np.array([0]), one / 2), x, y, diameter=2.0, a=one, b=one)
    1.5
    """
    if not np.all((plan.mass >= 0) & np.isfinite(plan.mass)):
        raise ValueError("a transport plan must have finite, non-negative masses")
    misplaced = np.abs(np.bincount(plan.source, plan.mass, len(x)) - a).sum()
    misplaced += np.abs(np.bincount(plan.target, plan.mass, len(y)) - b).sum()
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
    with _LOADING:
        emd = _load_emd()
    options = {"log": True, "center_dual": False, "check_marginals": False}
    flow, log = emd(a, b, costs / unit, numItermax=max_iterations, **options)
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


def solve(
    costs: np.ndarray, sources: Cloud, targets: Cloud, max_iterations: int
) -> tuple[Plan, bool]:
    """Find a plan between two clouds of equal mass, and say whether it is optimal."""
    if min(costs.shape) == 1:
        mass = sources.mass if len(targets.mass) == 1 else targets.mass
        return Plan(*np.broadcast_arrays(sources.rows, targets.rows, mass)), True
    while True:
        # These shifts keep the optimal plans and lose the hubs, which slow the simplex.
        reduced = costs - costs.mean(axis=0)
        reduced -= reduced.min(axis=1, keepdims=True)
        reduced -= reduced.min(axis=0)
        plan, finished, _, _ = network_simplex(reduced, sources, targets, max_iterations)
        # A far outlier drowns the other costs in the solver's tolerance. Masses are whole, so
        # an optimal plan has no edge that costs more than all of this one: cap those, and repeat.
        total = float(costs[plan.source, plan.target] @ plan.mass)
        cap = 2 * total / np.gcd.reduce(np.r_[sources.mass, targets.mass])
        dwarfing = _DWARFED * total / sources.mass.sum()
        if not finished or total == 0 or costs.max() <= max(2 * cap, dwarfing):
            return plan.between(sources, targets), finished
        costs = np.minimum(costs, cap)


def duals(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find optimal potentials of two samples, with ``u_i + v_j ≈ ‖x_i − y_j‖`` on the plan."""
    # Duals are not unique. Snapping to a grid that moves with the data makes the solver pick the
    # same ones after a change of origin, of units or of the columns' order.
    ends = np.array([end(axis=0) for rows in (x, y) for end in (rows.min, rows.max)])
    cell = 2.0**-26 * (float(np.abs(ends - x[0]).max()) or 1.0)
    n, m, order = len(x), len(y), column_order(x, y)

    def snapped(rows: np.ndarray) -> np.ndarray:
        grid = np.empty(rows.shape, np.int32)
        for part in cached_chunks(rows):
            grid[part] = np.rint((rows[part] - x[0]) / cell).take(order, axis=1, mode="clip")
        return grid

    clouds = Cloud(np.arange(n), np.full(n, m)), Cloud(np.arange(m), np.full(m, n))
    _, _, u, v = network_simplex(distances(snapped(x), snapped(y)), *clouds, UNLIMITED)
    return cell * (u - u.mean()), cell * (v + u.mean())
