"""The energy and Gaussian kernel distances. docs/proofs/kernel.md and paired.md have the proofs.

The target is K = ‖E φ(x) − E φ(y)‖ for a kernel's feature map φ. It is 0 only for equal
distributions, and it does not bound W1. The interval's width shrinks as 1/√n in any dimension.
"""

import functools
import math
from collections.abc import Callable, Sequence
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
    SquaredEstimate,
    fit_and_test,
    sampling_error,
    score,
)
from jaxbound.distances.kernel_sums import (
    FIT,
    ROUNDING,
    TEST,
    Gap,
    KernelSummation,
    OwnSums,
    Rounding,
    Sums,
    check_length,
    gaussian_gap,
    median_bandwidth,
)
from jaxbound.distances.tiles import Reduce, RowGroups, resident, tiles
from jaxbound.runtime.devices import on_host, under_trace
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.streams import Seed, host_generator, keys_at, stream
from jaxbound.stats.budget import Budget
from jaxbound.stats.deviation import fan_deviation, kernel_radius
from jaxbound.stats.interval import Interval, Real, mean, namespace, root

_NO_ROUNDING = Rounding()
_KEYS_A_CALL = 4096  # one size, so that all counts of rows share a compilation
_ALL_PAIRS = 10  # models
_SPREAD = math.sqrt(2)  # the farthest that two features lie apart, in the units of a pass
_PILOT_PAIRS = 512


class KernelDistance(Distance):
    """The distance between two distributions' mean features, from one pass over the pairs of rows.

    A subclass sets ``_kernel``, and ``_size``, by which the results of a pass are multiplied.
    """

    ranks_pairs = True
    _size: float  # the root of the most that ½‖φ(x) − φ(y)‖² can be, which is 1 in a pass

    @property
    def largest(self) -> float:
        return self._size * _SPREAD

    @functools.cached_property
    def _rows(self) -> chex.Array:
        return resident(self.data, self.execution)

    @functools.cached_property
    def _own(self) -> OwnSums:
        halves = self._halves("data", None, len(self.data))
        return self._kernel.within(self._rows, halves, "Pairs of data")

    def _halves(self, side: str, earlier: OwnSums | None, count: int) -> np.ndarray:
        """Draw halves for the rows after ``earlier``'s, so that ⌊count/2⌋ of all the rows fit."""
        known = earlier.halves if earlier else np.zeros(0, int)
        new = np.full(count - len(known), TEST)
        new[shuffled(self.key, side, len(known), count)[: count // 2 - len(known) // 2]] = FIT
        return np.concatenate([known, new])

    def _radius(self, delta: float) -> float:
        x, variance = self._own, self._own.variance(_NO_ROUNDING)
        return self._size * kernel_radius(len(x), _SPREAD, x.trace, variance, delta)

    def _measure(
        self, samples: chex.Array, budgets: list[Budget], radius: Real, earlier: Measurement | None
    ) -> Measurement:
        x, size, samples = self._own, self._size, resident(samples, self.execution)
        _, known, known_cross = earlier.sums if earlier else (None, None, None)
        halves = self._halves("samples", known, len(samples))
        y = self._kernel.within(samples, halves, "Pairs of samples", known)
        sums = Sums(x, y, self._kernel.against(self._rows, x, samples, y, known_cross))
        bounds, variances, found = kernel_bounds(sums, size, [b.spend() for b in budgets], radius)
        factor = size * _inverse_norm(sums.squared_distance(), sums.cross.mean)
        on_data, on_samples = sums.contrasts(unbiased=True)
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
        def between(a: int, b: int) -> tuple[float, float]:
            return self._margins((samples[a], samples[b]), (measured[a], measured[b]), delta)

        return ranked_margins([own.estimate for own in measured], between)

    def _margins(
        self, samples: Sequence[chex.Array], measured: Sequence[Measurement], delta: float
    ) -> tuple[float, float]:
        """Bound K_B − K_A and K_A − K_B from below, with probability 1 − δ each, or return 0.

        The witness follows the mean difference û of the pairs' features, in the units of a pass.
        """
        count, (a, b) = len(samples[0]), (own.sums.cross for own in measured)
        generator = host_generator(self.key, f"parts of {count} pairs")
        fitting, testing = fit_and_test(count, 3 * count // 4, generator)
        if not len(fitting):
            return 0.0, 0.0
        # As the rows a₀, b₀, a₁, b₁, …, so that no tile splits a pair.
        both = np.stack([on_host(rows) for rows in samples], axis=1).reshape(2 * count, -1)
        rows, sweep = resident(both, self.execution), functools.partial(_pair_pass, self._kernel)
        fitted, tested, few = (
            RowGroups(rows, [(2 * pairs[:, None] + (0, 1)).ravel()])
            for pairs in (fitting, testing, testing[:_PILOT_PAIRS])
        )
        # The data's sums over all pairs are known, and the tested pairs are the fewer to take away.
        on_data = b.data.sum(axis=1) - a.data.sum(axis=1)
        on_data -= sweep(RowGroups.whole(self._rows), tested, "Data against pairs")[0]
        on_pairs = sweep(tested, fitted, "Tested pairs")[0].reshape(-1, 2).mean(axis=1)[testing]
        _, square, spread = sweep(fitted, None, "Fitted pairs")
        _, _, pilot = sweep(few, None, "Pilot pairs")

        # For close pairs, each of these is a small difference of four gaps of about the usual size.
        rounding = 4 * ROUNDING * (a.mean + b.mean)
        norm, size = math.sqrt(max(0.0, square) + rounding), self._size
        error = fan_deviation(len(fitting), (spread + rounding) / 2, pilot / 2, delta / 2)
        radius = None if measured[0].radius is None else norm * measured[0].radius / size
        values = on_data / len(fitting), on_pairs / len(fitting)
        found = score(*values, _SPREAD * norm, delta / 2, radius)
        upper_sum = sum(own.upper for own in measured) / size

        def margin(gap: float) -> float:
            proved = 2 * (found._replace(gap=gap).lower - rounding) / upper_sum
            return size * max(0.0, proved - _SPREAD * error)

        return margin(found.gap), margin(-found.gap)

    def squared_estimate(self, measured: Measurement) -> SquaredEstimate:
        return SquaredEstimate.of(measured.sums, self._size**2)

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
    sums: Sums,
    size: float,
    deltas: Sequence[Real],
    radius: float | None = None,
    rounding: Rounding = _NO_ROUNDING,
) -> tuple[Interval, tuple[Real, Real], Score | None]:
    """Return the interval from the sums of a pass, the variances in it, and the witness's score.

    Distances are multiplied by ``size``. ``deltas`` are those of the lower and the upper bound.
    """
    (x, y, cross), square, largest = sums, sums.squared_distance(), size * _SPREAD
    xp = namespace(square)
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
    square = mean(on_data[x_fits]) - mean(on_samples[y_fits])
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


def ranked_margins(
    estimates: Sequence[float], margins_of: Callable[[int, int], tuple[float, float]]
) -> dict[tuple[int, int], float]:
    """Return the positive margins of model a over model b, from a linear number of comparisons.

    In the order of the estimates, the ten best meet each other, and every other model meets the
    best and the one before it. All pairs have paid their δ, so the choice may depend on the rows.
    """
    order, count = np.argsort(estimates, kind="stable").tolist(), len(estimates)
    found = np.zeros((count, count))
    for far in range(1, count):
        for near in range(far) if far < _ALL_PAIRS else (0, far - 1):
            found[near, far], found[far, near] = margins_of(order[near], order[far])
    for middle in range(count):  # margins add up along a chain
        into, onward = found[:middle, middle, None], found[middle, middle + 1 :]
        across = found[:middle, middle + 1 :]
        np.maximum(across, (into + onward) * ((into > 0) & (onward > 0)), out=across)
    return {(order[a], order[b]): float(found[a, b]) for a, b in np.argwhere(found > 0)}


def _pair_pass(
    summation: KernelSummation, rows: RowGroups, pairs: RowGroups | None, label: str
) -> tuple[np.ndarray, float, float]:
    """Sum ⟨φ(z), φ(a_j) − φ(b_j)⟩ over the pairs, for each selected row z; 0 for the others.

    For ``pairs=None`` the rows are pairs themselves. What counts then is the mean and the root
    mean square of the Gram matrix of their differences, which come next.
    """
    sums, totals, reduce = np.zeros(len(rows.values)), np.zeros(2), _pair_sums(summation.gap)
    passed = tiles(reduce, rows, pairs, summation.unit, summation.execution, label)
    for i, j, (by_row, *of_gram) in passed:
        sums[i] += by_row[: len(i)]
        totals += np.multiply(of_gram, 1 if i is j else 2)
    count = len(rows.groups[0]) / 2
    return sums, float(totals[0]) / count**2, math.sqrt(totals[1]) / count


@functools.cache
def _pair_sums(gap: Gap) -> Reduce:
    """Reduce a tile whose columns are pairs: by row, and as a Gram matrix if its rows are too."""

    def reduce(squared: jax.Array, real: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        gaps = jnp.where(real, gap(squared), 0).astype(float)
        products = gaps[:, 1::2] - gaps[:, ::2]
        gram = products[::2] - products[1::2]
        return products.sum(axis=1), gram.sum(), jnp.square(gram).sum()

    return reduce
