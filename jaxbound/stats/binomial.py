"""An exact bound on the gap between two shares of rows. docs/proofs/checks.md has its proof."""

import math

import numpy as np
import scipy.special

_STEPS = 64


def binomial_gap(k: int, n: int, j: int, m: int, delta: float) -> float:
    """Bound one law's share of an event, less another's, from below with probability 1 − δ.

    The event is fixed beforehand, and seen in ``k`` of ``n`` rows of the first law and in ``j``
    of ``m`` rows of the second. The result may be negative.

    >>> round(binomial_gap(25, 5000, 0, 5000, 1e-5), 10)
    0.0009558795
    """
    # The product of two p-values is below c with probability c(1 − log c) at most.
    log_c = 1 + scipy.special.lambertw(-delta / math.e, -1).real
    levels = np.exp(log_c * np.arange(1, _STEPS + 1) / _STEPS)
    first = scipy.special.betaincinv(k, n - k + 1, levels) if k else 0 * levels
    second = scipy.special.betainccinv(j + 1, m - j, levels[::-1]) if j < m else 1.0
    return float(np.min(first - second))


def proved_gap(k: int, n: int, j: int, m: int, delta: float) -> float:
    """Return :func:`binomial_gap` where it is positive, and otherwise 0."""
    return max(0.0, binomial_gap(k, n, j, m, delta)) if k * m > j * n else 0.0
