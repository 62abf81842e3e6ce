"""Deviation bounds on means and distances. docs/proofs/deviation.md has the main proof.

A *radius* bounds the distance between n independent rows and their own distribution. It holds for
every witness at once, so the witness may depend on the rows. docs/proofs/seen.md has those proofs.
"""

import math

import numpy as np

from jaxbound.stats.interval import Real, mean, namespace, total

_VARIANCE_SHARE = 0.1  # of δ, for each of the two variances that a bound estimates
_STEPS = 1 / (1 + np.geomspace(1e-6, 1e6, 1000))  # values of λ, dense near both 0 and 1


def std_upper_bound(variance: Real, n: int, spread: Real, delta: Real) -> Real:
    """Bound the standard deviation of a variable of range ``spread``, with probability 1 − δ.

    ``variance`` is the unbiased estimate from ``n`` independent draws.
    """
    if n < 2:
        return spread / 2
    xp = namespace(variance, spread, delta)
    slack = spread * xp.sqrt(-xp.log(delta) / (4 * (n // 2)))
    return xp.minimum(spread / 2, slack + xp.sqrt(slack**2 + variance))


def deviation(
    n: int, m: int, spread: Real, variance_x: Real, variance_y: Real, delta: Real
) -> Real:
    """Bound how far a difference of two means falls below the true one, with probability 1 − δ.

    The function is fixed before the samples are drawn, and its range is at most ``spread``. This
    is the smaller of Hoeffding's and Bernstein's thresholds.

    >>> round(float(deviation(5000, 5000, 8**0.5, 2 / 3, 2 / 3, 0.025)), 6)
    0.050452
    """
    xp = namespace(spread, variance_x, variance_y, delta)
    log_term = -xp.log((1 - 2 * _VARIANCE_SHARE) * delta)
    std_x = std_upper_bound(variance_x, n, spread, _VARIANCE_SHARE * delta)
    std_y = std_upper_bound(variance_y, m, spread, _VARIANCE_SHARE * delta)
    hoeffding = spread * xp.sqrt(log_term * (1 / n + 1 / m) / 2)
    bernstein = xp.sqrt(2 * log_term * (std_x**2 / n + std_y**2 / m))
    return xp.minimum(hoeffding, bernstein + spread * log_term / (3 * min(n, m)))


def mean_deviation(m: int, spread: float, variance: float, delta: float) -> float:
    """Bound how far one sample mean falls on one side of the true mean, with probability 1 − δ.

    This is :func:`deviation` where only one of the two samples is random.
    """
    log_term = -math.log((1 - 2 * _VARIANCE_SHARE) * delta)
    std = float(std_upper_bound(variance, m, spread, _VARIANCE_SHARE * delta))
    hoeffding = spread * math.sqrt(log_term / (2 * m))
    return min(hoeffding, std * math.sqrt(2 * log_term / m) + spread * log_term / (3 * m))


def projection_excess(n: int, m: int, spread: float, width: float, delta: Real) -> Real:
    """Bound how far an empirical W1 on lines exceeds the true one, with probability 1 − δ.

    This is the estimate's bias on lines of mean length ``width``, plus McDiarmid's bound where one
    row moves the estimate by ``spread`` over the sample's size.
    """
    xp = namespace(delta)
    return math.sqrt(1 / n + 1 / m) * (width / 2 + spread * xp.sqrt(-xp.log(delta) / 2))


def variances(values: Real) -> Real:
    """Compute unbiased variances along the first axis. For one row they are 0, and go unused."""
    return total((values - mean(values)[None]) ** 2) / max(len(values) - 1, 1)


def kernel_radius(n: int, spread: float, trace: float, variance: float, delta: float) -> float:
    """Bound a kernel distance between n rows and their distribution, with probability 1 − δ.

    This is Bousquet's inequality, with its mean and variance bounded from the rows.

    Args:
        n: the number of rows.
        spread: a bound on the distance between any two rows' features.
        trace: of the features' unbiased sample covariance.
        variance: at least the top eigenvalue of that covariance.
        delta: the chance of failure.

    >>> round(kernel_radius(5000, 56**0.5, 11, 1.5, 0.025), 10)
    0.1186148356
    """
    log_term = -math.log((1 - 2 * _VARIANCE_SHARE) * delta)
    bias = std_upper_bound(trace, n, math.sqrt(2) * spread, _VARIANCE_SHARE * delta) / math.sqrt(n)
    std = std_upper_bound(variance, n, spread, _VARIANCE_SHARE * delta)
    tail = math.sqrt(2 * log_term * (std**2 + 2 * spread * bias) / n) + spread * log_term / (3 * n)
    return float(min(spread, bias + tail))


def transport_radius(n: int, diameter: float, halves_cost: float | None, delta: float) -> float:
    """Bound W1 between n rows and their distribution, with probability 1 − δ.

    This is McDiarmid's inequality, for that distance less the one between two halves.

    Args:
        n: the number of rows.
        diameter: of their domain.
        halves_cost: at least W1 between two random halves of the rows; ``None`` for one row.
        delta: the chance of failure.

    >>> round(transport_radius(900, 1.0, 0.05, math.exp(-2)), 6)
    0.15
    """
    if halves_cost is None:
        return diameter
    influence = diameter * (1 / n + 1 / (n // 2))
    return min(diameter, halves_cost + influence * math.sqrt(-n * math.log(delta) / 2))


def fan_deviation(m: int, mean_square: float, pilot: float, delta: float) -> float:
    """Bound how far a mean of m draws in [−1, 1] exceeds the true one, with probability 1 − δ.

    It follows from exp(λξ − ψ(λ)ξ²) ≤ 1 + λξ, with ψ(λ) = −log(1 − λ) − λ (Fan, Grama and Liu).

    Args:
        m: the number of independent draws.
        mean_square: at least the mean of their squares. It may depend on them.
        pilot: a guess at that mean, which chooses λ. It must not depend on the draws.
        delta: the chance of failure.

    >>> round(fan_deviation(3000, 0.01, 0.01, 0.01), 4)
    0.0066
    """
    psi, log_term = -np.log1p(-_STEPS) - _STEPS, -math.log(delta) / m
    best = np.argmin((pilot * psi + log_term) / _STEPS)
    return float((mean_square * psi[best] + log_term) / _STEPS[best])
