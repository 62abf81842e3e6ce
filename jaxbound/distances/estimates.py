"""Unbiased estimates of squared kernel distances, and the standard error of their differences.

They rank models where no order is proved, and carry no guarantee. docs/proofs/paired.md has more.
"""

import math
from typing import NamedTuple

import numpy as np

from jaxbound.distances.kernel_sums import OwnSums, SampleSums, squared_distance

_FEWEST_SAMPLES = 4


class Estimate(NamedTuple):
    """A figure with its standard error. It carries no guarantee."""

    value: float
    standard_error: float


class SquaredEstimate(NamedTuple):
    """One model's unbiased K², and what the standard error of a difference needs.

    Attributes:
        value: the estimate, which may be negative. It is infinite if the distances overflowed.
        by_data, by_sample: a term for each row, whose squares add up to the jackknife's variance.
            Both are empty for one data row or fewer than four samples.
        by_pairs: the variance that pairs of rows add.
    """

    value: float
    by_data: np.ndarray
    by_sample: np.ndarray
    by_pairs: float

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, x: OwnSums, sums: SampleSums, unit: float) -> "SquaredEstimate":
        """Estimate from the sums of a pass, whose gaps are in units of ``unit``."""
        y, cross = sums
        n, m, value = len(x), len(y), unit * float(squared_distance(x, y, cross, unbiased=True))
        if n < 2 or m < _FEWEST_SAMPLES or not math.isfinite(value):
            return cls(value if math.isfinite(value) else math.inf, np.zeros(0), np.zeros(0), 0.0)
        own, down, across = (rows.sum(axis=1) for rows in (y.rows, cross.data, cross.samples))
        within = y.squares - 2 * own @ own / (m - 2) + own.sum() ** 2 / ((m - 1) * (m - 2))
        between = cross.squares - down @ down / m - across @ across / n + down.sum() ** 2 / (n * m)
        within, between = within / (m * (m - 3)), between / ((n - 1) * (m - 1))
        by_pairs = max(0.0, float(2 * within / (m * (m - 1)) + 4 * between / (n * m)))
        by_data, by_sample = (
            2 * unit * (terms - terms.mean()) / math.sqrt(len(terms) * (len(terms) - 1))
            for terms in (down / m, across / n - own / (m - 2))
        )
        return cls(value, by_data, by_sample, unit * unit * by_pairs)

    def minus(self, other: "SquaredEstimate", paired: bool = False) -> Estimate | None:
        """Estimate K² less another model's against the same data, or ``None`` for too few rows.

        ``paired`` says that sample i of one model may depend on sample i of the other.
        """
        a, b = self.by_sample, other.by_sample
        if not (len(a) and len(b)):
            return None
        # Each data row is left out of both distances at once, so the noise that they share cancels.
        variance = np.square(self.by_data - other.by_data).sum() + a @ a + b @ b
        if paired:
            variance = max(variance - 2 * a[: len(b)] @ b[: len(a)], 0.0)
        else:
            # The jackknife counts this part twice, and it is all there is for two perfect models.
            twice = self.by_pairs + other.by_pairs
            variance = max(variance - twice, twice)
        return Estimate(self.value - other.value, math.sqrt(variance))
