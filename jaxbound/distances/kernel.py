"""The energy and Gaussian kernel distances. docs/proofs/kernel.md has the proofs.

The target is K = ‖E φ(x) − E φ(y)‖ for a kernel's feature map φ. It is 0 only for equal
distributions, and it does not bound W1. The interval's width shrinks as 1/√n in any dimension.
"""

import abc
import functools
import math
from collections.abc import Sequence
from typing import Any, ClassVar, cast

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxbound.data.space import Extent
from jaxbound.distances.distance import (
    Baselines,
    Distance,
    Measurement,
    Score,
    sampling_error,
    score,
    seen_budgets,
)
from jaxbound.distances.estimates import SquaredEstimate
from jaxbound.distances.kernel_sums import (
    FIT,
    ROUNDING,
    TEST,
    CrossSums,
    Gap,
    KernelSummation,
    OwnSums,
    Rounding,
    SampleSums,
    check_length,
    contrasts,
    gaussian_gap,
    median_bandwidth,
    squared_distance,
)
from jaxbound.distances.paired import paired_margins, ranked_margins
from jaxbound.distances.tiles import resident
from jaxbound.runtime.devices import under_trace
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.streams import Seed, host_generator, keys_at, stream
from jaxbound.stats.budget import Budget
from jaxbound.stats.deviation import kernel_radius
from jaxbound.stats.interval import Interval, Real, namespace, root

_NO_ROUNDING = Rounding()
_KEYS_A_CALL = 4096  # one size, so that all counts of rows share a compilation


class KernelDistance(Distance):
    """The distance between two distributions' mean features, from one pass over the pairs of rows.

    Inside, distances are in units of ``unit``, and results are multiplied by ``_size`` at the end.
    """

    gap: ClassVar[Gap]
    ranks_pairs = True

    def __init__(
        self, data: chex.Array, domain: Extent | None, key: Seed, execution: Execution, unit: float
    ) -> None:
        super().__init__(data, domain, key, execution)
        self._kernel = KernelSummation(type(self).gap, unit, execution)

    @property
    @abc.abstractmethod
    def _largest_gap(self) -> float:
        """The most that ½‖φ(x) − φ(y)‖² can be, which is 1 in the units of the pass."""

    @property
    def _size(self) -> float:
        return math.sqrt(self._largest_gap)

    @property
    def largest(self) -> float:
        return self._size * math.sqrt(2)

    @functools.cached_property
    def _rows(self) -> chex.Array:
        return resident(self.data, self.execution)

    @functools.cached_property
    def _own(self) -> OwnSums:
        halves = self._halves("data", np.zeros(0, int), len(self.data))
        return self._kernel.own(self._rows, halves, OwnSums.empty(), "Pairs of data")

    def _halves(self, side: str, known: np.ndarray, count: int) -> np.ndarray:
        """Draw halves for the rows after ``known``, so that ⌊count/2⌋ of all the rows fit."""
        new = np.full(count - len(known), TEST)
        new[shuffled(self.key, side, len(known), count)[: count // 2 - len(known) // 2]] = FIT
        return np.concatenate([known, new])

    def _sums(self, samples: chex.Array, earlier: Measurement | None) -> SampleSums:
        data, samples = (self._rows, self._own.halves), resident(samples, self.execution)
        known, known_cross = _sums_of(earlier) if earlier else (OwnSums.empty(), None)
        halves = self._halves("samples", known.halves, len(samples))
        own = self._kernel.own(samples, halves, known, "Pairs of samples")
        return SampleSums(own, self._kernel.cross(data, (samples, halves), known_cross))

    def measure(
        self, samples: chex.Array, budget: Budget, earlier: Measurement | None = None
    ) -> Measurement:
        for_lower, for_upper = budget.split(["lower", "upper"])
        return self._measure(self._sums(samples, earlier), for_lower, for_upper, None)

    def measure_seen(
        self, samples: chex.Array, budget: Budget, earlier: Measurement | None = None
    ) -> Measurement:
        for_data, for_lower, for_upper = seen_budgets(budget)
        x, variance = self._own, self._own.variance(_NO_ROUNDING)
        radius = kernel_radius(len(x), math.sqrt(2), x.trace, variance, for_data.spend())
        sums = self._sums(samples, earlier)
        return self._measure(sums, for_lower, for_upper, self._size * radius)

    def _measure(
        self, sums: SampleSums, for_lower: Budget, for_upper: Budget, radius: float | None
    ) -> Measurement:
        x, size, deltas = self._own, self._size, (for_lower.spend(), for_upper.spend())
        bounds, variances, found = kernel_bounds(x, *sums, size, deltas, radius)
        factor = size * _inverse_norm(squared_distance(x, *sums), sums.cross.mean)
        on_data, on_samples = contrasts(x, *sums, unbiased=True)
        return Measurement(
            lower=float(bounds.lower),
            upper=float(bounds.upper),
            estimate=float(bounds.estimate),
            variances=variances,
            witness=None if found is None else "kernel mean",
            score=found,
            method="all pairs",
            witness_values=(factor * on_data, factor * on_samples),
            sums=sums,
            radius=radius,
        )

    def margins(
        self, samples: Sequence[chex.Array], measured: Sequence[Measurement], delta: float
    ) -> dict[tuple[int, int], float]:
        size, radius = self._size, measured[0].radius

        def between(*pair: int) -> tuple[float, float]:
            return paired_margins(
                self._kernel,
                self._rows,
                [samples[model] for model in pair],
                cross=[_sums_of(measured[model]).cross for model in pair],
                upper_sum=sum(measured[model].upper for model in pair) / size,
                radius=None if radius is None else radius / size,
                delta=delta,
                generator=host_generator(self.key, f"parts of {len(samples[0])} pairs"),
            )

        found = ranked_margins([own.estimate for own in measured], between)
        return {pair: size * margin for pair, margin in found.items()}

    def squared_estimate(self, measured: Measurement) -> SquaredEstimate:
        return SquaredEstimate.of(self._own, *_sums_of(measured), self._largest_gap)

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
        """Compute the mean gap to the mean row or to the most central one, whichever is less."""
        to_mean = self._kernel.mean_gap_to_mean(self._rows)
        return min(to_mean, float(self._own.rows.sum(axis=1).min()) / len(self._own))

    def noise_floor(self, n: int, m: int) -> float:
        # For equal distributions, E K̂² = E ρ · (1/n + 1/m).
        return self._size * math.sqrt(self._own.trace * (1 / n + 1 / m))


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
        return self._kernel.unit

    def energy_estimate(self, samples: chex.Array, measured: Measurement) -> SquaredEstimate:
        return self.squared_estimate(measured)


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
        self.bandwidth = check_length("bandwidth", bandwidth)
        super().__init__(data, domain, key, execution, self.bandwidth)

    @property
    def _largest_gap(self) -> float:
        return 1.0

    @classmethod
    def needs_fit(cls, bandwidth: float | None = None, **options: Any) -> bool:
        if bandwidth is not None:
            check_length("bandwidth", bandwidth)
        return bandwidth is None

    @classmethod
    def fit(
        cls, rows: chex.Array, bandwidth: float | None = None, **options: Any
    ) -> dict[str, Any]:
        return {"bandwidth": median_bandwidth(rows) if bandwidth is None else bandwidth}


def shuffled(key: Seed, side: str, start: int, stop: int) -> Any:
    """Return a random order of a side's rows from ``start`` on: the same one traced as eagerly."""
    noise, count = stream(key, f"kernel halves of the {side} from {start}"), stop - start
    xp, step = (jnp, max(count, 1)) if under_trace() else (np, _KEYS_A_CALL)
    parts = (keys_at(noise, xp.arange(at, at + step)) for at in range(0, max(count, 1), step))
    words = xp.concatenate([xp.asarray(jax.random.key_data(keys)) for keys in parts])
    return xp.lexsort(words[:count].T)


def kernel_bounds(
    x: OwnSums,
    y: OwnSums,
    cross: CrossSums,
    size: float,
    deltas: tuple[Real, Real],
    radius: float | None = None,
    rounding: Rounding = _NO_ROUNDING,
) -> tuple[Interval, tuple[Real, Real], Score | None]:
    """Return the interval from the sums of a pass, the variances in it, and the witness's score.

    Distances are multiplied by ``size``. ``deltas`` are those of the lower and the upper bound.
    """
    xp, square, largest = namespace(x.rows), squared_distance(x, y, cross), size * math.sqrt(2)
    variances = size**2 * x.variance(rounding), size**2 * y.variance(rounding)
    margin = sampling_error((len(x), len(y)), largest, variances, deltas[1], radius)
    upper = xp.minimum(largest, size * root(square + 4 * rounding.mean_gap) + margin)
    found = _score(x, y, cross, size, deltas[0], radius, rounding)
    slack = 4 * size * rounding.sum  # for the last sums over the rows
    lower = xp.zeros_like(upper) if found is None else xp.maximum(0.0, found.lower - slack)
    return Interval(lower, size * root(square), upper + slack), variances, found


def _score(
    x: OwnSums,
    y: OwnSums,
    cross: CrossSums,
    size: float,
    delta: Real,
    radius: float | None,
    rounding: Rounding,
) -> Score | None:
    """Score the unit witness of the fitting halves on the other halves.

    With a radius, all the data both fit it and score it.
    """
    halves = slice(FIT + 1 if radius is None else None)
    x_fits, y_fits = (x.halves == FIT) | (radius is not None), y.halves == FIT
    n, m = int(x_fits.sum()), int(y_fits.sum())
    if not (n and m):
        return None
    to_samples = cross.data[:, FIT] / m
    on_data = to_samples - x.rows[:, halves].sum(axis=1) / n
    on_samples = y.rows[:, FIT] / m - cross.samples[:, halves].sum(axis=1) / n
    square = on_data[x_fits].mean() - on_samples[y_fits].mean()
    factor = size * _inverse_norm(square, to_samples[x_fits].mean(), rounding)
    on_data, on_samples = on_data[~x_fits if radius is None else x_fits], on_samples[~y_fits]
    found = score(factor * on_data, factor * on_samples, size * math.sqrt(2), delta, radius)
    noise = 3 * factor * root(rounding.gap * rounding.mean_gap)  # in the witness's values
    first, second = ((root(variance) + noise) ** 2 for variance in found.variances)
    return found._replace(gap=found.gap - 4 * factor * rounding.mean_gap, variances=(first, second))


def _inverse_norm(square: Real, between: Real, rounding: Rounding = _NO_ROUNDING) -> Real:
    """Return the factor that gives a witness a norm of at most 1, whatever the rounding."""
    xp = namespace(square)
    lost = ROUNDING * (4 * between - square) + 4 * rounding.mean_gap
    norm = root(xp.maximum(square, 0) + lost) + 4 * rounding.sum
    return 1 / xp.where(norm == 0, math.inf, norm)


def _sums_of(measured: Measurement) -> SampleSums:
    return cast(SampleSums, measured.sums)


def _norm(within_x: float, within_y: float, between: float) -> float:
    """Compute the distance between two empirical distributions, from their mean gaps."""
    return math.sqrt(max(0.0, 2 * between - within_x - within_y))
