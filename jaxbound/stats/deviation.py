"""The one deviation bound behind every certificate. docs/proofs/deviation.md has its proof."""

import math

import numpy as np

_VARIANCE_SHARE = 0.1  # of δ, for each of the two variances


def std_upper_bound(variance: float, n: int, spread: float, delta: float) -> float:
    """Bound the standard deviation of a variable of range ``spread``, with probability 1 − δ.

    ``variance`` is the unbiased estimate from ``n`` independent draws.
    """
    if n < 2:
        return spread / 2
    slack = spread * math.sqrt(-math.log(delta) / (4 * (n // 2)))
    return min(spread / 2, slack + math.sqrt(slack**2 + variance))


def deviation(
    n: int, m: int, spread: float, variance_x: float, variance_y: float, delta: float
) -> float:
    """Bound how far a difference of two means falls below the true one, with probability 1 − δ.

    The function is fixed before the samples are drawn, and its range is at most ``spread``. This
    is the smaller of Hoeffding's and Bernstein's thresholds.

    >>> round(deviation(5000, 5000, 8**0.5, 2 / 3, 2 / 3, 0.025), 6)
    0.050452
    """
    log_term = -math.log((1 - 2 * _VARIANCE_SHARE) * delta)
    std_x = std_upper_bound(variance_x, n, spread, _VARIANCE_SHARE * delta)
    std_y = std_upper_bound(variance_y, m, spread, _VARIANCE_SHARE * delta)
    hoeffding = spread * math.sqrt(log_term * (1 / n + 1 / m) / 2)
    bernstein = math.sqrt(2 * log_term * (std_x**2 / n + std_y**2 / m))
    return min(hoeffding, bernstein + spread * log_term / (3 * min(n, m)))


def mean_deviation(m: int, spread: float, variance: float, delta: float) -> float:
    """Bound how far one sample mean falls on one side of the true mean, with probability 1 − δ.

    This is :func:`deviation` where only one of the two samples is random.
    """
    log_term = -math.log((1 - 2 * _VARIANCE_SHARE) * delta)
    std = std_upper_bound(variance, m, spread, _VARIANCE_SHARE * delta)
    hoeffding = spread * math.sqrt(log_term / (2 * m))
    return min(hoeffding, std * math.sqrt(2 * log_term / m) + spread * log_term / (3 * m))


def projection_excess(n: int, m: int, spread: float, width: float, delta: float) -> float:
    """Bound how far an empirical W1 on lines exceeds the true one, with probability 1 − δ.

    This is the estimate's bias on lines of mean length ``width``, plus McDiarmid's bound where one
    row moves the estimate by ``spread`` over the sample's size.
    """
    return math.sqrt(1 / n + 1 / m) * (width / 2 + spread * math.sqrt(-math.log(delta) / 2))


def variances(values: np.ndarray) -> np.ndarray:
    """Compute unbiased variances along the first axis. For one row they are 0, and go unused."""
    return values.var(axis=0, ddof=1 if len(values) > 1 else 0)
