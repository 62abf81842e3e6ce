"""Bounds on fractions of rows, and on the largest gap between two distributions over events.

Each holds with probability 1 − δ. docs/proofs/checks.md and docs/proofs/report.md have the proofs.
"""

import functools
import math

import numpy as np
import scipy.special

from jaxbound.stats.deviation import mean_deviation

_STEPS = 64
_NEVER_SIGNIFICANT = 0.5  # a scaled Kolmogorov–Smirnov statistic this small has p above 0.9


def binomial_gap(k: int, n: int, j: int, m: int, delta: float) -> float:
    """Bound an event's probability under one distribution, less that under another, from below.

    The event is fixed beforehand, and seen in ``k`` of ``n`` rows of the first and in ``j``
    of ``m`` rows of the second. The result may be negative.

    >>> round(binomial_gap(25, 5000, 0, 5000, 1e-5), 10)
    0.0009558795
    """
    return float(np.min(_gaps(k, n, j, m, delta, np.arange(1, _STEPS + 1))))


def proved_gap(k: int, n: int, j: int, m: int, delta: float) -> float:
    """Return :func:`binomial_gap` where it is positive, and otherwise 0."""
    # The bound is the least of its steps, so one step rules out most events cheaply.
    if k * m <= j * n or _gaps(k, n, j, m, delta, np.asarray(_STEPS // 2)) <= 0:
        return 0.0
    return max(0.0, binomial_gap(k, n, j, m, delta))


def _gaps(k: int, n: int, j: int, m: int, delta: float, steps: np.ndarray) -> np.ndarray:
    """Return the first lower bound less the second upper bound, for each division of the level."""
    log_step = _log_threshold(delta) / _STEPS
    levels, others = np.exp(log_step * steps), np.exp(log_step * (_STEPS + 1 - steps))
    first = scipy.special.betaincinv(k, n - k + 1, levels) if k else 0 * levels
    return first - (scipy.special.betainccinv(j + 1, m - j, others) if j < m else 1.0)


@functools.lru_cache
def _log_threshold(delta: float) -> float:
    """Return log c: two p-values multiply to less than c with probability c(1 − log c) = δ."""
    return 1 + float(scipy.special.lambertw(-delta / math.e, -1).real)


def upper_end(estimate: float, n: int, m: int, delta: float) -> float:
    """Bound the largest gap from above, by Hoeffding's inequality for the event that attains it."""
    return min(1.0, estimate + math.sqrt(-math.log(delta) * (1 / n + 1 / m) / 2))


def lower_end(hits: tuple[int, int], sizes: tuple[int, int], sign: float, delta: float) -> float:
    """Bound the gap in the direction ``sign`` from below, for an event fixed without these rows."""
    first, second = (0, 1) if sign > 0 else (1, 0)
    return proved_gap(hits[first], sizes[first], hits[second], sizes[second], delta)


def threshold_radius(n: int, delta: float) -> float:
    """Bound the gap between n rows and their distribution, over all thresholds and "missing".

    This is the Dvoretzky–Kiefer–Wolfowitz inequality, with missing values at either end.
    """
    return math.sqrt(math.log(4 / delta) / (2 * n))


def cell_radius(n: int, cells: int, delta: float) -> float:
    """Bound the total variation between n rows and their distribution (McDiarmid)."""
    return math.sqrt((cells - 1) / n) / 2 + math.sqrt(-math.log(delta) / (2 * n))


def seen_upper_end(estimate: float, m: int, radius: float, delta: float) -> float:
    """Bound the largest gap from above, for data within ``radius`` of their distribution."""
    return min(1.0, estimate + math.sqrt(-math.log(delta) / (2 * m)) + radius)


def seen_lower_end(
    data_share: float, hits: int, m: int, sign: float, radius: float, delta: float
) -> float:
    """Bound a gap from below, for an event that the data may have chosen, and these samples not."""
    share = hits / m
    error = mean_deviation(m, 1.0, share * (1 - share) * m / max(m - 1, 1), delta)
    return max(0.0, float(sign * (data_share - share) - error - radius))


def ks_distance(x: np.ndarray, y: np.ndarray) -> float:
    """Return the Kolmogorov–Smirnov distance between two samples, with no missing values."""
    x, y = np.sort(x), np.sort(y)
    pooled = np.concatenate([x, y])
    gaps = x.searchsorted(pooled, "right") / len(x) - y.searchsorted(pooled, "right") / len(y)
    return float(abs(gaps).max())


def ks_p_value(x: np.ndarray, y: np.ndarray) -> float:
    """Test for equal distributions by the exact Kolmogorov–Smirnov test. Ties only make it safer.

    Missing values count as +∞. SciPy's test is exact up to 10,000 rows a side.

    >>> round(ks_p_value(np.arange(4.0), np.full(4, np.nan)), 4)  # 2 of the 70 orders
    0.0286
    """
    import scipy.stats

    x, y = (np.where(np.isnan(side), np.inf, side) for side in (x, y))
    if ks_distance(x, y) < _NEVER_SIGNIFICANT * math.sqrt(1 / len(x) + 1 / len(y)):
        return 1.0  # SciPy's sum can round above 1 there, and it then turns to an approximation
    return float(scipy.stats.ks_2samp(x, y, method="exact").pvalue)


def weight_limit(expected: float, squares: float, largest: float, delta: float) -> float:
    """Bound the total weight of a uniform subset with probability 1 − δ, by Bernstein's inequality.

    The subset is the fraction ``expected`` of the pool. The weights add up to 1, their squares
    to ``squares``, and none is above ``largest``.
    """
    log_term = -math.log(delta)
    margin = math.sqrt(2 * log_term * expected * (1 - expected) * squares)
    return float(expected + margin + log_term * largest / 3)


def held_out_needed(training: int, squares: float, largest: float, delta: float) -> int:
    """Forecast the held-out rows at which weights like these could raise an alarm.

    Past ``training``, the training rows and the samples grow too, and so the weights thin out.
    """
    count = 1
    while True:
        thinner = min(1.0, training / count)
        expected = max(0.5, training / (training + count))
        if weight_limit(expected, thinner * squares, thinner * largest, delta) < 1:
            return count
        count = math.ceil(1.1 * count)
