"""The difference of two models' squared kernel distances, as an estimate with no guarantee."""

import math

import numpy as np

from jaxbound.distances.distance import Estimate
from jaxbound.distances.kernel.sums import SampleSums
from jaxbound.stats.deviation import variances

_FEWEST_SAMPLES = 4


def squared_difference(first: SampleSums, second: SampleSums, paired: bool) -> Estimate | None:
    """Estimate K_A² − K_B² without bias, in the units of the pass.

    The standard error is the jackknife's, which leaves each data row out of both distances at once.

    Args:
        first, second: the sums of A and of B, against the same data.
        paired: whether sample i of A may depend on sample i of B.

    Returns:
        The estimate, or ``None`` for one data row or fewer than four samples.
    """
    sizes = len(first.own), len(second.own)
    if len(first.cross.data) < 2 or min(sizes) < _FEWEST_SAMPLES:
        return None
    by_data = _data_terms(first) - _data_terms(second)
    a, b = (np.pad(_influences(s), (0, max(sizes) - len(s.own))) for s in (first, second))
    variance = float(variances(by_data)) / len(by_data)
    if paired:
        variance += (a - b) @ (a - b)
    else:
        # The jackknife counts this part twice, and it is all there is for two perfect models.
        twice = _second_order_variance(first) + _second_order_variance(second)
        variance = max(variance + a @ a + b @ b - twice, twice)
    return Estimate(_unbiased(first) - _unbiased(second), math.sqrt(variance))


def _unbiased(sums: SampleSums) -> float:
    """Estimate K² plus the data's own mean gap, which is the same for every model."""
    m = len(sums.own)
    return 2 * sums.cross.mean - sums.own.mean * m / (m - 1)


def _data_terms(sums: SampleSums) -> np.ndarray:
    return 2 * sums.cross.data.sum(axis=1) / len(sums.own)


def _influences(sums: SampleSums) -> np.ndarray:
    """Return one term for each sample, whose squares add up to the jackknife's variance."""
    n, m = len(sums.cross.data), len(sums.own)
    terms = 2 * (sums.cross.samples.sum(axis=1) / n - sums.own.rows.sum(axis=1) / (m - 2))
    return (terms - terms.mean()) / math.sqrt(m * (m - 1))


def _second_order_variance(sums: SampleSums) -> float:
    """Estimate the variance that pairs of rows add, from the centred kernel's mean squares."""
    n, m = len(sums.cross.data), len(sums.own)
    own, down, across = (
        s.sum(axis=1) for s in (sums.own.rows, sums.cross.data, sums.cross.samples)
    )
    within = sums.own.squares - 2 * own @ own / (m - 2) + own.sum() ** 2 / ((m - 1) * (m - 2))
    between = sums.cross.squares - down @ down / m - across @ across / n + down.sum() ** 2 / (n * m)
    within, between = within / (m * (m - 3)), between / ((n - 1) * (m - 1))
    return max(0.0, float(2 * within / (m * (m - 1)) + 4 * between / (n * m)))
