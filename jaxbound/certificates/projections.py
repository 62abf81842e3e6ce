"""Certificates on one-dimensional projections: along random directions, or column by column."""

import math
from typing import Any

import numpy as np
from flax import struct

from jaxbound.certificates.result import Interval
from jaxbound.data.pairing import Pair, ordered, prepare
from jaxbound.runtime.checks import check_count, check_delta
from jaxbound.runtime.chunks import chunks
from jaxbound.runtime.limits import check_size
from jaxbound.runtime.streams import host_generator
from jaxbound.stats.deviation import deviation, variances
from jaxbound.transport.plan import monotone_plan
from jaxbound.views import text

MAX_DIRECTIONS = 10**4
_COLUMNS_SHOWN = 10


@struct.dataclass
class SlicedCertificate(Interval):
    """An interval for the mean, over the drawn directions, of the distance along each.

    That mean is at most W1, so ``upper`` does not bound W1.
    """

    num_directions: int = struct.field(pytree_node=False)

    def __repr__(self) -> str:
        return "\n".join(
            [
                f"The sliced distance is in {text.interval(self.lower, self.upper)} "
                f"{self.conditions}",
                f"  estimate {text.nearest(self.estimate)}, over {self.num_directions} random "
                "directions. The upper end does not bound W1.",
                *self.notes(),
            ]
        )


@struct.dataclass
class ColumnCertificates(Interval):
    """An interval for the distance between each column's two laws; all hold at once.

    ``lower``, ``upper`` and ``estimate`` have the domain's shape. No upper end bounds the joint W1.
    """

    columns: tuple[str, ...] | None = struct.field(pytree_node=False)

    def name(self, position: int) -> str:
        """The name or the index of a column, by its position in the flattened event."""
        if self.columns:
            return self.columns[position]
        return str([int(i) for i in np.unravel_index(position, self.domain.shape)])

    def worst(self, count: int = _COLUMNS_SHOWN) -> list[tuple[str, float, float, float]]:
        """Name, lower, upper and estimate of the columns that are most certainly far."""
        ends = [np.ravel(values) for values in (self.lower, self.upper, self.estimate)]
        order = np.lexsort((-ends[2], -ends[0]))[:count]
        return [
            (self.name(i), float(ends[0][i]), float(ends[1][i]), float(ends[2][i])) for i in order
        ]

    def __repr__(self) -> str:
        rows = [["column", "lower", "upper", "estimate"]]
        for name, lower, upper, estimate in self.worst():
            ends = [text.round_down(lower), text.round_up(upper), text.nearest(estimate)]
            rows.append([text.plain(name), *ends])
        heading = f"Each column's distance, all at once {self.conditions}"
        summary = f"{np.count_nonzero(self.lower)} of {self.domain.size:,} columns certainly differ"
        if self.domain.size > _COLUMNS_SHOWN:
            summary += f"; the worst {_COLUMNS_SHOWN} are shown"
        summary += ". No upper end here bounds the joint W1."
        return "\n".join([heading, text.table(rows), summary, *self.notes()])


def _line_statistics(pair: Pair, directions: np.ndarray | None) -> np.ndarray:
    """For each direction, or each column: the exact empirical W1, and the two variances."""
    n, m = len(pair.x), len(pair.y)
    plan, parts = monotone_plan(np.full(n, m), np.full(m, n)), []
    sides = [pair.x, pair.y]
    if directions is not None:  # projections of points far from 0 would lose their digits
        sides = [rows - np.ravel(pair.frame.domain.center) for rows in sides]
    for lines in chunks(
        pair.x.shape[1] if directions is None else len(directions), (n + m) // 8 + 1
    ):
        x, y = (
            np.sort(rows[:, lines].T if directions is None else directions[lines] @ rows.T)
            for rows in sides
        )
        distances = np.abs(x[:, plan.source] - y[:, plan.target]) @ (plan.mass / (n * m))
        parts.append([distances, variances(x.T), variances(y.T)])
    return np.concatenate(parts, axis=1)


def _ends(
    pair: Pair, statistics: np.ndarray, spread: float, width: float, delta: float
) -> tuple[float, float]:
    n, m, (estimate, variance_x, variance_y) = len(pair.x), len(pair.y), statistics
    upper = estimate + deviation(n, m, spread, variance_x, variance_y, delta / 2)
    # The estimate's bias, then McDiarmid's inequality.
    slack = math.sqrt(1 / n + 1 / m) * (width / 2 + spread * math.sqrt(math.log(2 / delta) / 2))
    return float(max(0.0, estimate - slack)), float(min(width, upper))


def certify_sliced(
    data: Any,
    samples: Any,
    domain: Any,
    delta: float,
    *,
    num_directions: int = 128,
    key: Any = None,
    clip: bool = False,
) -> SlicedCertificate:
    """With probability 1 − δ, an interval for ``mean_k W1(θ_k·x, θ_k·y)`` over random unit θ_k.

    The assumptions are those of :func:`certify_samples`. The lower end also bounds W1 from below;
    the upper end does not bound it.
    """
    delta, count = check_delta(delta), check_count("num_directions", num_directions, MAX_DIRECTIONS)
    pair = prepare(data, samples, domain, clip)
    domain = pair.frame.domain
    check_size("the directions", (count, domain.size))
    directions = host_generator(key, "directions").standard_normal((count, domain.size))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    spread = domain.diameter * float(np.linalg.norm(directions, 2)) / math.sqrt(count)
    statistics = _line_statistics(pair, directions).mean(axis=1)
    lower, upper = _ends(pair, statistics, spread, float(domain.widths(directions).mean()), delta)
    lower, crossed = ordered(lower, upper)
    return SlicedCertificate(
        float(lower),
        upper,
        float(statistics[0]),
        **pair.facts(delta, crossed),
        num_directions=count,
    )


def certify_columns(
    data: Any, samples: Any, domain: Any, delta: float, *, clip: bool = False
) -> ColumnCertificates:
    """Intervals for the W1 of each column alone, which all hold together with probability 1 − δ.

    The assumptions are those of :func:`certify_samples`. The widths grow only like
    ``√(log D / n)``, so this is the certificate that stays informative in high dimension.

    >>> import jaxbound as jb
    >>> x, y = np.random.default_rng(0).uniform(size=(2, 2000, 3))
    >>> result = certify_columns(x, y * [1, 0.5, 1], jb.Box(0, 1, shape=(3,)), 0.05)
    >>> (result.lower > 0).tolist()
    [False, True, False]
    """
    delta = check_delta(delta)
    pair = prepare(data, samples, domain, clip)
    domain, statistics = pair.frame.domain, _line_statistics(pair, None)
    columns = zip(statistics.T, 2 * np.ravel(domain.half_widths), strict=True)
    ends = [_ends(pair, column, width, width, delta / domain.size) for column, width in columns]
    lower, upper = np.transpose(ends).reshape(2, *domain.shape)
    lower, crossed = ordered(lower, upper)
    estimate = statistics[0].reshape(domain.shape)
    facts = pair.facts(delta, crossed)
    return ColumnCertificates(lower, upper, estimate, **facts, columns=pair.frame.columns)
