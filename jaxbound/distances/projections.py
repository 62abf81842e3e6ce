"""Certificates on one-dimensional projections: along random directions, or column by column."""

import math

import jax
import numpy as np

from jaxbound.data.domain import Domain
from jaxbound.runtime.checks import check_count, check_size
from jaxbound.runtime.host import chunks
from jaxbound.stats.budget import Budget
from jaxbound.stats.deviation import deviation, projection_excess, variances
from jaxbound.stats.interval import Interval, Real, namespace, summing_error
from jaxbound.transport.plan import monotone_plan

MAX_DIRECTIONS = 10**4
_TRACED_VALUES = 2**22  # that are sorted at once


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
    cost = (moves * xp.asarray(plan.mass[None] / (n * m), x.dtype)).sum(axis=1)
    return xp.stack([cost, *(variances(((z - z[:, :1]) / units[:, None]).T) for z in (x, y))])


def _bounds(
    n: int, m: int, found: Real, spread: float, width: float, deltas: list, rounding: float = 0.0
) -> Interval:
    xp, (estimate, variance_x, variance_y) = namespace(found), found
    upper = estimate + deviation(n, m, spread, variance_x, variance_y, deltas[1])
    lower = estimate - projection_excess(n, m, spread, width, deltas[0]) - rounding * upper
    return Interval(xp.maximum(0.0, lower), estimate, xp.minimum(width, (1 + rounding) * upper))
