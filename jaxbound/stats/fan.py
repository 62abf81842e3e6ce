"""A bound on a mean from its own observed squares. docs/proofs/paired.md has its proof."""

import math

import numpy as np

_STEPS = 1 / (1 + np.geomspace(1e-6, 1e6, 1000))  # values of λ, dense near both 0 and 1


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
