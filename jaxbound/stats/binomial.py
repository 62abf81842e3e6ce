"""An exact bound on the gap between two shares of rows. docs/proofs/checks.md has its proof."""

import functools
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
    return float(np.min(_gaps(k, n, j, m, delta, np.arange(1, _STEPS + 1))))


def proved_gap(k: int, n: int, j: int, m: int, delta: float) -> float:
    """Return :func:`binomial_gap` where it is positive, and otherwise 0."""
    # The bound is the least of its steps, so one step rules out most events cheaply.
    if k * m <= j * n or _gaps(k, n, j, m, delta, np.asarray(_STEPS // 2)) <= 0:
        return 0.0
    return max(0.0, binomial_gap(k, n, j, m, delta))


def _gaps(k: int, n: int, j: int, m: int, delta: float, steps: np.ndarray) -> np.ndarray:
    """The first law's lower end less the second's upper end, at each way to divide the level."""
    log_step = _log_threshold(delta) / _STEPS
    levels, others = np.exp(log_step * steps), np.exp(log_step * (_STEPS + 1 - steps))
    first = scipy.special.betaincinv(k, n - k + 1, levels) if k else 0 * levels
    return first - (scipy.special.betainccinv(j + 1, m - j, others) if j < m else 1.0)


@functools.lru_cache
def _log_threshold(delta: float) -> float:
    """log c: the product of two p-values is below c with probability c(1 − log c) = δ at most."""
    return 1 + float(scipy.special.lambertw(-delta / math.e, -1).real)
