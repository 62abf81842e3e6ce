"""Bounds on W1: of whole rows, along random directions, and column by column.

docs/proofs/wasserstein.md has the proofs.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import chex
import jax
import numpy as np
import scipy.optimize
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from jaxbound.data.domain import Domain
from jaxbound.data.space import Extent
from jaxbound.distances.distance import (
    Baselines,
    Distance,
    Measurement,
    Score,
    fit_and_test,
    sampling_error,
    score,
)
from jaxbound.runtime.checks import check_count, check_size
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.host import chunks, core_count, lengths, serial_blas, thread_map
from jaxbound.runtime.progress import Progress
from jaxbound.runtime.streams import Seed, host_generator
from jaxbound.stats.budget import Budget
from jaxbound.stats.deviation import deviation, projection_excess, transport_radius, variances
from jaxbound.stats.interval import Interval, Real, namespace, summing_error, total
from jaxbound.transport.plan import COMPACT_UP_TO, cached_chunks, duals, envelope, monotone_plan
from jaxbound.transport.solver import Solver, transport_cost

_SHRINK, _MOST_ROWS, _REPEATS = 8, 256, 8  # of the parts that measure the shrinking rate
STREAMS = "transport axes", "witness split"
NUM_WITNESSES = 4
_MAX_FITTING_ROWS = 1000
# Wide rows are scored in stages, and a witness that can no longer win is dropped on the way.
_STAGED_ABOVE, _FEWEST_STAGED = 256, 512  # columns, and rows a side
_STAGES = (1 / 8, 1 / 4, 1 / 2, 1.0)
_DROPPED_BEHIND = 3.5  # standard errors

_ROUNDING = 1e-12  # of the diameter, for each column: more than a witness's values can be off
# At these sizes the plan keeps one core busy, and no other part is long enough to need a
# progress bar or to hold up Ctrl-C. Above them, each part uses all cores in turn.
_SIDE_BY_SIDE = range(500, 6001)
MAX_DIRECTIONS = 10**4
_TRACED_VALUES = 2**22  # that are sorted at once


@serial_blas()
def best_constant_cost(x: np.ndarray) -> float:
    """Find the least mean distance from the rows to one point."""
    mean = x.mean(axis=0)
    unit = sum(float(lengths(x[part] - mean).sum()) for part in cached_chunks(x))
    if unit == 0:
        return 0.0

    def objective(step: np.ndarray) -> tuple[float, np.ndarray]:
        point, cost, gradient = mean + unit / len(x) * step, 0.0, np.zeros_like(step)
        for part in cached_chunks(x):
            offsets = point - x[part]
            distances = lengths(offsets)
            cost += distances.sum()
            gradient += (1 / np.where(distances > 0, distances, np.inf)) @ offsets
        return cost / unit, gradient / len(x)

    options = {"maxiter": 100, "maxcor": 5}
    found = scipy.optimize.minimize(
        objective, 0 * mean, jac=True, method="L-BFGS-B", options=options
    )
    return float(unit / len(x) * min(found.fun, 1.0))


class Witness(NamedTuple):
    """A 1-Lipschitz function, and its range on the rows that fitted it."""

    function: Callable[[np.ndarray], np.ndarray]
    low: float
    high: float

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self.function(rows)


def fit_witnesses(x: np.ndarray, y: np.ndarray) -> dict[str, Witness]:
    """Fit four exactly 1-Lipschitz functions that tend to be larger on x than on y."""
    means = np.stack([x.mean(axis=0), y.mean(axis=0)])
    direction = (means[0] - means[1]) / (np.linalg.norm(means[0] - means[1]) or 1.0)

    def along(z: np.ndarray) -> np.ndarray:
        return np.concatenate([(z[part] - means[0]) @ direction for part in cached_chunks(z)])

    # Plus or minus the distance to one of the means, whichever tells x from y best.
    to_x, to_y = cdist(means, x), cdist(means, y)
    gaps = to_x.mean(axis=1) - to_y.mean(axis=1)
    best = np.abs(gaps).argmax()
    sign = 1 if gaps[best] >= 0 else -1
    # With optimal duals, both envelopes are u on x and −v on y.
    u, v = duals(x, y)
    found = {
        "linear": (along, np.r_[along(x), along(y)]),
        "radial": (
            lambda z: sign * cdist(means[best, None], z)[0],
            sign * np.r_[to_x[best], to_y[best]],
        ),
        "distance to samples": (lambda z: envelope(y, v, z), np.r_[u, -v]),
        "distance to data": (lambda z: -envelope(x, u, z), np.r_[u, -v]),
    }
    return {name: Witness(f, float(at.min()), float(at.max())) for name, (f, at) in found.items()}


def _evaluate(witnesses: list[Witness], rows: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Evaluate and clip each witness on these rows, in some order that is the same for all."""
    if rows.shape[1] <= COMPACT_UP_TO:  # so that each chunk of rows is compact
        index = index[KDTree(rows[index], leafsize=256, balanced_tree=False).indices]

    def on_chunk(part: slice) -> list[np.ndarray]:
        chunk = rows[index[part]]
        return [f(chunk).clip(f.low, f.high) for f in witnesses]

    # A matrix product needs some hundreds of rows to run at speed, however wide they are.
    parts = list(chunks(len(index), max(rows.shape[1] // 3, 2 * _MAX_FITTING_ROWS)))
    return np.concatenate(list(thread_map(on_chunk, parts, min(core_count(), len(parts)))), axis=1)


def _contenders(scores: dict[str, Score], sizes: tuple[int, int]) -> list[str]:
    """Name the best witness so far, and those that may yet beat both it and 0 at these sizes."""

    def outlook(found: Score, errors: float) -> float:
        sides = zip(found.variances, found.sizes, sizes, strict=True)
        error = math.sqrt(sum(variance * (1 / now - 1 / later) for variance, now, later in sides))
        return found._replace(gap=found.gap + errors * error, sizes=sizes).lower

    best = max(scores, key=lambda name: outlook(scores[name], 0))
    bar = max(0.0, outlook(scores[best], -_DROPPED_BEHIND))
    return [k for k, found in scores.items() if k == best or outlook(found, _DROPPED_BEHIND) > bar]


@serial_blas()
def best_witness(
    x: np.ndarray,
    y: np.ndarray,
    delta: float,
    generator: np.random.Generator,
    radius: float | None = None,
) -> tuple[str, Score] | tuple[None, None]:
    """Find the witness with the highest lower bound. ``delta`` is that of each of the four.

    With a ``radius``, the samples may depend on the data, and every data row is scored.
    """
    if min(len(x), len(y)) < 4:
        return None, None
    (x_fit, x_test), (y_fit, y_test) = (
        fit_and_test(len(rows), min(len(rows) // 4, _MAX_FITTING_ROWS), generator)
        for rows in (x, y)
    )
    if radius is not None:
        x_test = generator.permutation(len(x))
    witnesses, sides = fit_witnesses(x[x_fit], y[y_fit]), [(x, x_test), (y, y_test)]
    sizes = len(x_test), len(y_test)
    staged = x.shape[1] > _STAGED_ABOVE and min(sizes) >= _FEWEST_STAGED
    values = {name: [np.zeros(0), np.zeros(0)] for name in witnesses}
    for start, stop in itertools.pairwise((0, *_STAGES) if staged else (0, 1)):
        for side, (rows, index) in enumerate(sides):
            part = index[int(start * len(index)) : int(stop * len(index))]
            found = _evaluate([witnesses[name] for name in values], rows, part)
            for known, new in zip(values.values(), found, strict=True):
                known[side] = np.concatenate([known[side], new])
        scores = {
            name: score(on_x, on_y, witnesses[name].high - witnesses[name].low, delta, radius)
            for name, (on_x, on_y) in values.items()
        }
        values = {name: values[name] for name in _contenders(scores, sizes)}
    return max(scores.items(), key=lambda item: item[1].lower)


@serial_blas()
def total_variance(rows: np.ndarray) -> float:
    """Sum the columns' unbiased variances, without a copy of the rows."""
    mean = rows.mean(axis=0)
    offsets = ((rows[part] - mean).ravel() for part in cached_chunks(rows))
    return sum(float(part @ part) for part in offsets) / max(1, len(rows) - 1)


def measure_w1(
    x: np.ndarray,
    y: np.ndarray,
    diameter: float,
    budgets: list[Budget],
    generators: list[np.random.Generator],
    solver: Solver,
    radius: float | None = None,
    progress: Progress | None = None,
) -> Measurement:
    """Bound W1 between float64 rows, with no call to JAX. ``generators`` are of the ``STREAMS``."""
    (axes, split), delta = generators, budgets[0].spend(NUM_WITNESSES)

    def rest() -> tuple[Any, tuple[float, float]]:
        return best_witness(x, y, delta, split, radius), (total_variance(x), total_variance(y))

    with ThreadPoolExecutor(1) as pool:
        finish = pool.submit(rest).result if max(len(x), len(y)) in _SIDE_BY_SIDE else rest
        cost, method, plan = transport_cost(x, y, diameter, axes, solver, progress)
        (name, found), spreads = finish()
    margin = sampling_error((len(x), len(y)), diameter, spreads, budgets[1].spend(), radius)
    lower = 0.0 if found is None else float(found.lower) - _ROUNDING * x.shape[1] * diameter
    lower, upper = max(0.0, lower), min(diameter, cost + float(margin))
    return Measurement(lower, upper, cost, spreads, name, found, method, None, plan, radius)


class Wasserstein(Distance):
    """W1 under the Euclidean distance: any transport plan from above, a witness from below."""

    title = "W1"
    basis = "Kantorovich duality, with Hoeffding's and Bernstein's inequalities"
    options = ("solver",)
    stays_informative = False

    def __init__(
        self,
        data: chex.Array,
        domain: Extent,
        key: Seed,
        execution: Execution,
        solver: Solver | None = None,
    ) -> None:
        super().__init__(data, domain, key, execution)
        self._x, self._diameter = np.ascontiguousarray(data, np.float64), domain.diameter
        self._solver = solver or Solver()
        # Here, since other threads lack JAX's settings.
        self._halving = host_generator(key, "halves")
        self._thinning = host_generator(key, "noise floor")

    @property
    def largest(self) -> float:
        return self._diameter

    def _radius(self, delta: float) -> float:
        return transport_radius(len(self._x), self._diameter, self._baselines.real_vs_real, delta)

    def _measure(
        self, samples: chex.Array, budgets: list[Budget], radius: Real, earlier: Measurement | None
    ) -> Measurement:
        x, y = self._x, np.ascontiguousarray(samples, np.float64)
        generators = [host_generator(self.key, purpose) for purpose in STREAMS]
        options = self._solver, radius, self.execution.progress
        with ThreadPoolExecutor(1) as pool:
            if max(len(x), len(y)) in _SIDE_BY_SIDE:
                pool.submit(lambda: self._rate)
            return measure_w1(x, y, self._diameter, budgets, generators, *options)

    def baselines(self) -> Baselines:
        return self._baselines

    @functools.cached_property
    def _baselines(self) -> Baselines:
        x, cost = self._x, None
        first, second = np.split(self._halving.permutation(len(x)), [len(x) // 2])
        if len(first):
            solver = dataclasses.replace(self._solver, passes=self._solver.passes_for(*x.shape))
            progress = self.execution.progress if len(x) >= _SIDE_BY_SIDE.stop else None
            halves = x[first], x[second], self._diameter
            cost, *_ = transport_cost(*halves, self._halving, solver, progress, "Baseline")
        return Baselines(cost, (len(first), len(second)), best_constant_cost(x))

    def noise_floor(self, n: int, m: int) -> float:
        halves = self._baselines
        fewer_rows = halves.half_sizes[1] * (1 / n + 1 / m) / 2
        return min(self._diameter, (halves.real_vs_real or 0.0) * fewer_rows**self._rate)

    @functools.cached_property
    def _rate(self) -> float:
        """The r for which the cost between n real rows a side falls like n^(−r).

        It is 1/D if the rows fill their D ≥ 2 dimensions, and up to ½ if they lie near a surface or
        in clusters. So it is measured: from the halves' cost and that of much smaller parts.
        """
        x, halves, generator = self._x, self._baselines, self._thinning
        size = min(len(x) // 2 // _SHRINK, _MOST_ROWS)
        if x.shape[1] <= 2 or size < 4 or not halves.real_vs_real:
            return 1 / max(2, x.shape[1])
        parts = generator.choice(len(x), (_REPEATS, 2, size), replace=False)
        options = self._diameter, generator, Solver()
        costs = [transport_cost(x[i], x[j], *options)[0] for i, j in parts]
        growth = max(1.0, float(np.mean(costs)) / halves.real_vs_real)
        return min(0.5, math.log(growth) / math.log(len(x) // 2 / size))


def check_directions(count: int, domain: Domain) -> None:
    """Refuse a number of directions that is no count, or too large to hold."""
    check_count("num_directions", count, MAX_DIRECTIONS)
    check_size("the directions", (count, domain.size))


def sliced_bounds(
    x: np.ndarray,
    y: np.ndarray,
    domain: Domain,
    count: int,
    generator: np.random.Generator,
    budget: Budget,
) -> Interval:
    """Bound the mean W1 of flat rows along ``count`` random directions."""
    directions = generator.standard_normal((count, domain.size))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    spread = domain.diameter * float(np.linalg.norm(directions, 2)) / math.sqrt(count)
    # Projections of points far from 0 would lose their digits.
    x, y = x - np.ravel(domain.center), y - np.ravel(domain.center)
    parts = (directions[part] for part in chunks(count, (len(x) + len(y)) // 8 + 1))
    found = [_on_lines(part @ x.T, part @ y.T, np.ones(len(part))) for part in parts]
    width, deltas = float(domain.widths(directions).mean()), bound_deltas(budget, 1)
    return _bounds(len(x), len(y), np.hstack(found).mean(axis=1), spread, width, deltas)


def column_bounds(x: Real, y: Real, widths: Real, deltas: list[Real]) -> Interval:
    """Bound the W1 of each column of flat rows: in NumPy's float64, or in JAX's arithmetic."""
    xp, n, m = namespace(x), len(x), len(y)
    units, rounding = xp.where(widths > 0, widths, 1), 0.0
    if xp is np:
        parts = chunks(x.shape[1], (n + m) // 8 + 1)
        sides = (([np.asarray(z[:, c].T, np.float64) for z in (x, y)], units[c]) for c in parts)
        found = np.hstack([_on_lines(a, b, unit) for (a, b), unit in sides])
    else:
        lines, batch = (x.T[:, None], y.T[:, None], units[:, None]), 1 + _TRACED_VALUES // (n + m)
        found = jax.lax.map(lambda line: _on_lines(*line)[:, 0], lines, batch_size=batch).T
        rounding = 2 * summing_error(n + m)
    bounds = _bounds(n, m, found, 1.0, 1.0, deltas, rounding)
    return jax.tree.map(lambda value: widths * value, bounds)


def bound_deltas(budget: Budget, count: int) -> list[float]:
    """Spend a budget on ``count`` intervals. Return the δ of each lower and each upper bound."""
    return [side.spend(count) for side in budget.split(["lower", "upper"])]


def _on_lines(x: Real, y: Real, units: Real) -> Real:
    """Return the empirical W1 and both variances, in these units. Each row holds one line."""
    xp, n, m = namespace(x), x.shape[1], y.shape[1]
    plan, x, y = monotone_plan(np.full(n, m), np.full(m, n)), xp.sort(x), xp.sort(y)
    moves = abs(x[:, plan.source] - y[:, plan.target]) / units[:, None]
    cost = total(moves * xp.asarray(plan.mass[None] / (n * m), x.dtype), axis=1)
    return xp.stack([cost, *(variances(((z - z[:, :1]) / units[:, None]).T) for z in (x, y))])


def _bounds(
    n: int, m: int, found: Real, spread: float, width: float, deltas: list, rounding: float = 0.0
) -> Interval:
    xp, (estimate, variance_x, variance_y) = namespace(found), found
    upper = estimate + deviation(n, m, spread, variance_x, variance_y, deltas[1])
    lower = estimate - projection_excess(n, m, spread, width, deltas[0]) - rounding
    return Interval(xp.maximum(0.0, lower), estimate, xp.minimum(width, upper) + rounding)
