"""Bounds on the distance between n independent rows and their own law.

They hold for every witness at once, so the witness may depend on the rows. docs/proofs/seen.md has
the proofs.
"""

import math

from jaxbound.stats.deviation import std_upper_bound

_MOMENT_PART = 0.1  # of δ, for the trace and for the top eigenvalue


def kernel_radius(n: int, spread: float, trace: float, variance: float, delta: float) -> float:
    """Bound a kernel distance between n rows and their law, with probability 1 − δ.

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
    log_term = -math.log((1 - 2 * _MOMENT_PART) * delta)
    mean = std_upper_bound(trace, n, math.sqrt(2) * spread, _MOMENT_PART * delta) / math.sqrt(n)
    std = std_upper_bound(variance, n, spread, _MOMENT_PART * delta)
    tail = math.sqrt(2 * log_term * (std**2 + 2 * spread * mean) / n) + spread * log_term / (3 * n)
    return min(spread, mean + tail)


def transport_radius(n: int, diameter: float, halves_cost: float | None, delta: float) -> float:
    """Bound W1 between n rows and their law, with probability 1 − δ.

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
