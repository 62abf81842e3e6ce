"""Certificates on one-dimensional projections: along random directions, or column by column."""

import math
from typing import NamedTuple

import numpy as np

from jaxbound.data.domain import Domain
from jaxbound.runtime.checks import check_count, check_size
from jaxbound.runtime.host import chunks
from jaxbound.stats.budget import Budget
from jaxbound.stats.deviation import deviation, projection_excess, variances
from jaxbound.transport.plan import monotone_plan

MAX_DIRECTIONS = 10**4


class Ends(NamedTuple):
    """An interval and its estimate: scalars, or one entry a column."""

    lower: np.ndarray
    upper: np.ndarray
    estimate: np.ndarray


def check_directions(count: int, domain: Domain) -> None:
    """Refuse a number of directions that is no count, or too large to hold."""
    check_count("num_directions", count, MAX_DIRECTIONS)
    check_size("the directions", (count, domain.size))


def sliced_ends(
    x: np.ndarray,
    y: np.ndarray,
    domain: Domain,
    count: int,
    generator: np.random.Generator,
    budget: Budget,
) -> Ends:
    """Bound the mean W1 of flat rows along ``count`` random directions."""
    directions = generator.standard_normal((count, domain.size))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    spread = domain.diameter * float(np.linalg.norm(directions, 2)) / math.sqrt(count)
    # Projections of points far from 0 would lose their digits.
    x, y = x - np.ravel(domain.center), y - np.ravel(domain.center)
    statistics = _line_statistics(x, y, directions).mean(axis=1)
    width, deltas = float(domain.widths(directions).mean()), _deltas(budget, 1)
    lower, upper = _ends(len(x), len(y), statistics, spread, width, deltas)
    return Ends(lower, upper, statistics[0])


def column_ends(x: np.ndarray, y: np.ndarray, domain: Domain, budget: Budget) -> Ends:
    """Bound the W1 of each column of flat rows, in the domain's shape."""
    statistics, deltas = _line_statistics(x, y, None), _deltas(budget, domain.size)
    columns = zip(statistics.T, 2 * np.ravel(domain.half_widths), strict=True)
    ends = [_ends(len(x), len(y), column, width, width, deltas) for column, width in columns]
    lower, upper = np.transpose(ends).reshape(2, *domain.shape)
    return Ends(lower, upper, statistics[0].reshape(domain.shape))


def _deltas(budget: Budget, count: int) -> list[float]:
    return [side.spend(count) for side in budget.split(["lower", "upper"])]


def _line_statistics(x: np.ndarray, y: np.ndarray, directions: np.ndarray | None) -> np.ndarray:
    """Compute the empirical W1 and the two variances, for each direction or each column."""
    n, m = len(x), len(y)
    plan, parts = monotone_plan(np.full(n, m), np.full(m, n)), []
    for lines in chunks(x.shape[1] if directions is None else len(directions), (n + m) // 8 + 1):
        along_x, along_y = (
            np.sort(
                np.asarray(rows[:, lines].T, np.float64)
                if directions is None
                else directions[lines] @ rows.T
            )
            for rows in (x, y)
        )
        moves = np.abs(along_x[:, plan.source] - along_y[:, plan.target])
        parts.append([moves @ (plan.mass / (n * m)), variances(along_x.T), variances(along_y.T)])
    return np.concatenate(parts, axis=1)


def _ends(
    n: int, m: int, statistics: np.ndarray, spread: float, width: float, deltas: list[float]
) -> np.ndarray:
    (estimate, variance_x, variance_y), (lower_delta, upper_delta) = statistics, deltas
    upper = estimate + deviation(n, m, spread, variance_x, variance_y, upper_delta)
    slack = projection_excess(n, m, spread, width, lower_delta)
    return np.array([max(0.0, estimate - slack), min(width, upper)])
