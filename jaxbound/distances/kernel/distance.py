"""Two-sided certificates on kernel distances. docs/proofs/kernel.md has the proofs.

The target is K = ‖E φ(x) − E φ(y)‖ for a kernel's feature map φ. It is 0 only for equal laws, and
it does not bound W1. The interval's width shrinks as 1/√n in any dimension.
"""

import abc
import functools
import math
from typing import Any, ClassVar, NamedTuple

import chex
import numpy as np

from jaxbound.data.pairing import Extent
from jaxbound.distances.distance import Baselines, Distance, Measurement
from jaxbound.distances.kernel.bandwidth import check_bandwidth, median_bandwidth
from jaxbound.distances.kernel.sums import (
    FIT,
    TEST,
    CrossSums,
    Gap,
    KernelSummation,
    OwnSums,
    gaussian_gap,
    root,
)
from jaxbound.distances.witness import Score, fit_and_test, score
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.streams import Seed, host_generator
from jaxbound.stats.budget import Budget
from jaxbound.stats.deviation import deviation

# Of the size of the terms that cancel. A larger norm or variance only widens the interval.
_ROUNDING = 2.0**-21


class _Sums(NamedTuple):
    own: OwnSums
    cross: CrossSums


class KernelDistance(Distance):
    """The distance between two laws' mean features, from one pass over the pairs of rows.

    Inside, distances are in units of ``unit``, and results are multiplied by ``_size`` at the end.
    """

    gap: ClassVar[Gap]

    def __init__(
        self, data: chex.Array, domain: Extent | None, key: Seed, execution: Execution, unit: float
    ) -> None:
        super().__init__(data, domain, key, execution)
        self._summation = KernelSummation(type(self).gap, unit, execution)

    @property
    @abc.abstractmethod
    def _largest_gap(self) -> float:
        """The most that ½‖φ(x) − φ(y)‖² can be, which is 1 in the units of the pass."""

    @property
    def _size(self) -> float:
        return math.sqrt(self._largest_gap)

    @property
    def largest(self) -> float:
        return math.sqrt(2 * self._largest_gap)

    @functools.cached_property
    def _own(self) -> OwnSums:
        halves = self._halves("data", np.zeros(0, int), len(self.data))
        return self._summation.own(self.data, halves, OwnSums.empty(), "Pairs of data")

    def _halves(self, side: str, known: np.ndarray, count: int) -> np.ndarray:
        """Halves for the rows after ``known``, drawn so that ⌊count/2⌋ of all the rows fit."""
        generator = host_generator(self.key, f"kernel halves of the {side} from {len(known)}")
        new = np.full(count - len(known), TEST)
        new[fit_and_test(len(new), count // 2 - len(known) // 2, generator)[0]] = FIT
        return np.concatenate([known, new])

    def _sums(self, samples: chex.Array, earlier: _Sums | None) -> _Sums:
        data = self.data, self._own.halves
        known, known_cross = earlier or (OwnSums.empty(), None)
        halves = self._halves("samples", known.halves, len(samples))
        own = self._summation.own(samples, halves, known, "Pairs of samples")
        return _Sums(own, self._summation.cross(data, (samples, halves), known_cross))

    def measure(
        self, samples: chex.Array, budget: Budget, earlier: Measurement | None = None
    ) -> Measurement:
        for_lower, for_upper = budget.split(["lower", "upper"])
        sums = self._sums(samples, earlier.sums if earlier else None)
        x, (y, cross), size = self._own, sums, self._size
        estimate = size * _norm(*_means(x, y, cross))
        variances = size**2 * _variance_bound(x), size**2 * _variance_bound(y)
        upper = estimate + deviation(len(x), len(y), self.largest, *variances, for_upper.spend())
        found = self._score(y, cross, for_lower.spend())
        on_data, on_samples = _witness_on_all(x, y, cross)
        return Measurement(
            lower=0.0 if found is None else max(0.0, found.lower),
            upper=min(self.largest, upper),
            estimate=estimate,
            variances=variances,
            witness=None if found is None else "kernel mean",
            score=found,
            method="all pairs",
            witness_values=(size * on_data, size * on_samples),
            sums=sums,
        )

    def _score(self, y: OwnSums, cross: CrossSums, delta: float) -> Score | None:
        """The unit witness of the fitting halves, on the other halves."""
        x = self._own
        x_fits, y_fits = x.halves == FIT, y.halves == FIT
        n, m = np.count_nonzero(x_fits), np.count_nonzero(y_fits)
        if not (n and m):
            return None
        x_to_x, x_to_y = x.rows[:, FIT] / n, cross.data[:, FIT] / m
        y_to_x, y_to_y = cross.samples[:, FIT] / n, y.rows[:, FIT] / m
        means = x_to_x[x_fits].mean(), y_to_y[y_fits].mean(), x_to_y[x_fits].mean()
        factor = self._size * _inverse_norm(*means)
        on_data, on_samples = (x_to_y - x_to_x)[~x_fits], (y_to_y - y_to_x)[~y_fits]
        return score(factor * on_data, factor * on_samples, self.largest, delta)

    def baselines(self) -> Baselines:
        return self._baselines

    @functools.cached_property
    def _baselines(self) -> Baselines:
        x = self._own
        fits = x.halves == FIT
        n, m = int(fits.sum()), int((~fits).sum())
        real_vs_real = None
        if n:
            first, second = x.rows[fits].mean(axis=0) / (n, m), x.rows[~fits].mean(axis=0) / (n, m)
            real_vs_real = self._size * _norm(first[FIT], second[TEST], first[TEST])
        return Baselines(real_vs_real, (n, m), self._size * _norm(x.mean, 0, self._least_gap()))

    def _least_gap(self) -> float:
        """The mean gap to the better of two points: the mean row, and the most central row."""
        to_mean = self._summation.mean_gap_to_mean(self.data)
        return min(to_mean, float(self._own.rows.sum(axis=1).min()) / len(self._own))

    def noise_floor(self, n: int, m: int) -> float:
        count = len(self._own)  # for equal laws, E K̂² = E ρ · (1/n + 1/m)
        return self._size * math.sqrt(self._own.mean * count / max(count - 1, 1) * (1 / n + 1 / m))


class Energy(KernelDistance):
    """K² = 2 E‖x − y‖ − E‖x − x′‖ − E‖y − y′‖: scipy's energy distance, and the root of dcor's."""

    title = "the energy distance"
    basis = (
        "the energy distance as a distance between kernel means (Sejdinovic et al., 2013), with "
        "Hoeffding's and Bernstein's inequalities"
    )
    gap = root

    def __init__(self, data: chex.Array, domain: Extent, key: Seed, execution: Execution) -> None:
        super().__init__(data, domain, key, execution, domain.diameter)

    @property
    def _largest_gap(self) -> float:
        return self._summation.unit


class Gaussian(KernelDistance):
    """The maximum mean discrepancy of k = exp(−‖x − y‖² / 2h²), for a bandwidth h."""

    title = "the Gaussian kernel distance"
    basis = (
        "the maximum mean discrepancy (Gretton et al., 2012), with Hoeffding's and Bernstein's "
        "inequalities"
    )
    options = ("bandwidth",)
    needs_domain = False
    gap = gaussian_gap

    def __init__(
        self,
        data: chex.Array,
        domain: Extent | None,
        key: Seed,
        execution: Execution,
        bandwidth: float,
    ) -> None:
        self.bandwidth = check_bandwidth(bandwidth)
        super().__init__(data, domain, key, execution, self.bandwidth)

    @property
    def _largest_gap(self) -> float:
        return 1.0

    @classmethod
    def needs_fit(cls, bandwidth: float | None = None, **options: Any) -> bool:
        if bandwidth is not None:
            check_bandwidth(bandwidth)
        return bandwidth is None

    @classmethod
    def fit(
        cls, rows: chex.Array, bandwidth: float | None = None, **options: Any
    ) -> dict[str, Any]:
        return {"bandwidth": median_bandwidth(rows) if bandwidth is None else bandwidth}


def empirical_distance(summation: KernelSummation, x: chex.Array, y: chex.Array) -> float:
    """The estimate alone, in the units of the pass."""
    sides = [(rows, np.full(len(rows), FIT)) for rows in (x, y)]
    own_x, own_y = (summation.own(*side, OwnSums.empty(), "Pairs") for side in sides)
    return _norm(*_means(own_x, own_y, summation.cross(sides[0], sides[1])))


def _means(x: OwnSums, y: OwnSums, cross: CrossSums) -> tuple[float, float, float]:
    return x.mean, y.mean, float(cross.data.sum()) / (len(x) * len(y))


def _norm(within_x: float, within_y: float, between: float) -> float:
    """The distance between two empirical laws, from their mean gaps."""
    return math.sqrt(max(0.0, 2 * between - within_x - within_y))


def _inverse_norm(within_x: float, within_y: float, between: float) -> float:
    """What scales a witness to a norm of at most 1, whatever the rounding; 0 for no witness."""
    rounding = _ROUNDING * (2 * between + within_x + within_y)
    norm = math.sqrt(_norm(within_x, within_y, between) ** 2 + rounding)
    return 1 / norm if norm else 0.0


def _variance_bound(side: OwnSums) -> float:
    """At least the sample variance of every unit witness: ‖G‖_F / (n − 1), G doubly centred."""
    n, totals = len(side), side.rows.sum(axis=1)
    centred = side.squares - 2 * (totals @ totals) / n + (totals.sum() / n) ** 2
    return math.sqrt(max(0.0, centred) + _ROUNDING * side.squares) / max(n - 1, 1)


def _witness_on_all(x: OwnSums, y: OwnSums, cross: CrossSums) -> tuple[np.ndarray, np.ndarray]:
    """The witness of all the rows, to rank them by. Each row is left out of its own value."""
    n, m, factor = len(x), len(y), _inverse_norm(*_means(x, y, cross))
    on_data = cross.data.sum(axis=1) / m - x.rows.sum(axis=1) / max(n - 1, 1)
    on_samples = y.rows.sum(axis=1) / max(m - 1, 1) - cross.samples.sum(axis=1) / n
    return factor * on_data, factor * on_samples
