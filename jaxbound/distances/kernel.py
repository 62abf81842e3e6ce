"""The energy and Gaussian kernel distances. docs/proofs/kernel.md has the proofs.

The target is K = ‖E φ(x) − E φ(y)‖ for a kernel's feature map φ. It is 0 only for equal
distributions, and it does not bound W1. The interval's width shrinks as 1/√n in any dimension.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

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
)
from jaxbound.distances.estimates import SquaredEstimate
from jaxbound.distances.kernel_sums import (
    FIT,
    ROUNDING,
    TEST,
    CrossSums,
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

    A subclass sets ``_kernel``, and ``_size``, by which the results of a pass are multiplied.
    """

    ranks_pairs = True
    _size: float  # the root of the most that ½‖φ(x) − φ(y)‖² can be, which is 1 in a pass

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

    def _radius(self, delta: float) -> float:
        x, variance = self._own, self._own.variance(_NO_ROUNDING)
        return self._size * kernel_radius(len(x), math.sqrt(2), x.trace, variance, delta)

    def _measure(
        self, samples: chex.Array, budgets: list[Budget], radius: Real, earlier: Measurement | None
    ) -> Measurement:
        x, size, samples = self._own, self._size, resident(samples, self.execution)
        known, known_cross = earlier.sums if earlier else (OwnSums.empty(), None)
        halves = self._halves("samples", known.halves, len(samples))
        y = self._kernel.own(samples, halves, known, "Pairs of samples")
        cross = self._kernel.cross((self._rows, x.halves), (samples, halves), known_cross)
        deltas = [budget.spend() for budget in budgets]
        bounds, variances, found = kernel_bounds(x, y, cross, size, deltas, radius)
        factor = size * _inverse_norm(squared_distance(x, y, cross), cross.mean)
        on_data, on_samples = contrasts(x, y, cross, unbiased=True)
        return Measurement(
            lower=float(bounds.lower),
            upper=float(bounds.upper),
            estimate=float(bounds.estimate),
            variances=variances,
            witness=None if found is None else "kernel mean",
            score=found,
            method="all pairs",
            witness_values=(factor * on_data, factor * on_samples),
            sums=SampleSums(y, cross),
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
                cross=[measured[model].sums.cross for model in pair],
                upper_sum=sum(measured[model].upper for model in pair) / size,
                radius=None if radius is None else radius / size,
                delta=delta,
                generator=host_generator(self.key, f"parts of {len(samples[0])} pairs"),
            )

        found = ranked_margins([own.estimate for own in measured], between)
        return {pair: size * margin for pair, margin in found.items()}

    def squared_estimate(self, measured: Measurement) -> SquaredEstimate:
        return SquaredEstimate.of(self._own, measured.sums, self._size**2)

    def baselines(self) -> Baselines:
        x, fits = self._own, self._own.halves == FIT
        n, m = int(fits.sum()), int((~fits).sum())
        real_vs_real = None
        if n:
            first, second = x.rows[fits].mean(axis=0) / (n, m), x.rows[~fits].mean(axis=0) / (n, m)
            real_vs_real = float(self._size * root(2 * first[TEST] - first[FIT] - second[TEST]))
        # The constant is the mean row or the most central one, whichever is closer.
        least = min(self._kernel.mean_gap_to_mean(self._rows), x.rows.sum(axis=1).min() / len(x))
        return Baselines(real_vs_real, (n, m), float(self._size * root(2 * least - x.mean)))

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

    def __init__(self, data: chex.Array, domain: Extent, key: Seed, execution: Execution) -> None:
        super().__init__(data, domain, key, execution)
        self._kernel = KernelSummation(root, domain.diameter, execution)
        self._size = math.sqrt(domain.diameter)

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
    _size = 1.0

    def __init__(
        self, data: chex.Array, domain: Any, key: Seed, execution: Execution, bandwidth: float
    ) -> None:
        super().__init__(data, domain, key, execution)
        unit = check_length("bandwidth", bandwidth)
        self._kernel = KernelSummation(gaussian_gap, unit, execution)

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
    """Return a random order of a side's rows from ``start`` on, the same traced or not."""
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
    deltas: Sequence[Real],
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
    slack = 4 * size * rounding.sum  # for the last sums over the rows
    estimate, upper = size * root(square), upper + slack

    # The witness of the fitting halves is scored on the others. With a radius, all data do both.
    halves = slice(FIT + 1 if radius is None else None)
    x_fits, y_fits = (x.halves == FIT) | (radius is not None), y.halves == FIT
    n, m = int(x_fits.sum()), int(y_fits.sum())
    if not (n and m):
        return Interval(xp.zeros_like(upper), estimate, upper), variances, None
    to_samples = cross.data[:, FIT] / m
    on_data = to_samples - x.rows[:, halves].sum(axis=1) / n
    on_samples = y.rows[:, FIT] / m - cross.samples[:, halves].sum(axis=1) / n
    square = on_data[x_fits].mean() - on_samples[y_fits].mean()
    factor = size * _inverse_norm(square, to_samples[x_fits].mean(), rounding)
    on_data, on_samples = on_data[~x_fits if radius is None else x_fits], on_samples[~y_fits]
    found = score(factor * on_data, factor * on_samples, largest, deltas[0], radius)
    noise = 3 * factor * root(rounding.gap * rounding.mean_gap)  # in the witness's values
    raised = tuple((root(variance) + noise) ** 2 for variance in found.variances)
    found = found._replace(gap=found.gap - 4 * factor * rounding.mean_gap, variances=raised)
    return Interval(xp.maximum(0.0, found.lower - slack), estimate, upper), variances, found


def _inverse_norm(square: Real, between: Real, rounding: Rounding = _NO_ROUNDING) -> Real:
    """Return the factor that gives a witness a norm of at most 1, whatever the rounding."""
    xp = namespace(square)
    lost = ROUNDING * (4 * between - square) + 4 * rounding.mean_gap
    norm = root(xp.maximum(square, 0) + lost) + 4 * rounding.sum
    return 1 / xp.where(norm == 0, math.inf, norm)
