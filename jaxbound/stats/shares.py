"""Bounds on the largest gap between two laws over a family of events.

Each holds with probability 1 − δ. docs/proofs/report.md has the proofs.
"""

import math

import numpy as np

from jaxbound.stats.binomial import proved_gap
from jaxbound.stats.deviation import mean_deviation

_NEVER_SIGNIFICANT = 0.5  # a scaled Kolmogorov–Smirnov statistic this small has p above 0.9


def upper_end(estimate: float, n: int, m: int, delta: float) -> float:
    """Bound the largest gap from above, by Hoeffding's inequality for the event that attains it."""
    return min(1.0, estimate + math.sqrt(-math.log(delta) * (1 / n + 1 / m) / 2))


def lower_end(hits: tuple[int, int], sizes: tuple[int, int], sign: float, delta: float) -> float:
    """Bound the gap in the direction ``sign`` from below, for an event fixed without these rows."""
    first, second = (0, 1) if sign > 0 else (1, 0)
    return proved_gap(hits[first], sizes[first], hits[second], sizes[second], delta)


def threshold_radius(n: int, delta: float) -> float:
    """Bound the gap between n rows and their law, over all thresholds and "missing" at once.

    This is the Dvoretzky–Kiefer–Wolfowitz inequality, with missing values at either end.
    """
    return math.sqrt(math.log(4 / delta) / (2 * n))


def cell_radius(n: int, cells: int, delta: float) -> float:
    """Bound the total variation between n rows and their law, by McDiarmid's inequality."""
    return math.sqrt((cells - 1) / n) / 2 + math.sqrt(-math.log(delta) / (2 * n))


def seen_upper_end(estimate: float, m: int, radius: float, delta: float) -> float:
    """Bound the largest gap from above, where the data are within ``radius`` of their law."""
    return min(1.0, estimate + math.sqrt(-math.log(delta) / (2 * m)) + radius)


def seen_lower_end(
    data_share: float, hits: int, m: int, sign: float, radius: float, delta: float
) -> float:
    """Bound a gap from below, for an event that the data may have chosen, and these samples not."""
    share = hits / m
    error = mean_deviation(m, 1.0, share * (1 - share) * m / max(m - 1, 1), delta)
    return max(0.0, float(sign * (data_share - share) - error - radius))


def ks_p_value(x: np.ndarray, y: np.ndarray) -> float:
    """Test for equal laws by the exact Kolmogorov–Smirnov test. Ties only make it safer.

    Missing values count as +∞. SciPy's test is exact up to 10,000 rows a side.

    >>> round(ks_p_value(np.arange(4.0), np.full(4, np.nan)), 4)  # 2 of the 70 orders
    0.0286
    """
    import scipy.stats

    x, y = (np.sort(np.where(np.isnan(side), np.inf, side)) for side in (x, y))
    pooled = np.concatenate([x, y])
    gaps = x.searchsorted(pooled, "right") / len(x) - y.searchsorted(pooled, "right") / len(y)
    if abs(gaps).max() < _NEVER_SIGNIFICANT * math.sqrt(1 / len(x) + 1 / len(y)):
        return 1.0  # SciPy's sum can round above 1 there, and it then turns to an approximation
    return float(scipy.stats.ks_2samp(x, y, method="exact").pvalue)
