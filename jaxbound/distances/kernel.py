"""The energy and Gaussian kernel distances. docs/proofs/kernel.md has the proofs.

The target is K = ‖E φ(x) − E φ(y)‖ for a kernel's feature map φ. It is 0 only for equal
distributions, and it does not bound W1. The interval's width shrinks as 1/√n in any dimension.
"""

from __future__ import annotations

import abc
import functools
import math
from collections.abc import Sequence
from typing import Any, ClassVar, cast

import chex
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxbound.data.rows import AnyData, as_table
from jaxbound.data.space import Extent
from jaxbound.distances.distance import (
    Baselines,
    Distance,
    Measurement,
    Score,
    fit_and_test,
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
    SampleSums,
    bandwidth_rows,
    check_bandwidth,
    gaussian_gap,
    median_bandwidth,
)
from jaxbound.distances.paired import paired_margins, ranked_margins
from jaxbound.distances.tiles import as_columns, float_block, reduced_tile
from jaxbound.runtime.checks import check_choice, is_tracer
from jaxbound.runtime.devices import replicated, under_trace
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.streams import Seed, host_generator
from jaxbound.stats.budget import Budget
from jaxbound.stats.deviation import kernel_radius
from jaxbound.stats.interval import root

_GAPS = {"energy": root, "gaussian": gaussian_gap}
_PAIRS_A_STRIP = 2**22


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
        self._summation = KernelSummation(type(self).gap, unit, execution)

    @property
    @abc.abstractmethod
    def _largest_gap(self) -> float:
        """The most that ½‖φ(x) − φ(y)‖² can be, which is 1 in the units of the pass."""

    @property
    def _kernel(self) -> KernelSummation:
        return self._summation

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
        """Draw halves for the rows after ``known``, so that ⌊count/2⌋ of all the rows fit."""
        generator = host_generator(self.key, f"kernel halves of the {side} from {len(known)}")
        new = np.full(count - len(known), TEST)
        new[fit_and_test(len(new), count // 2 - len(known) // 2, generator)[0]] = FIT
        return np.concatenate([known, new])

    def _sums(self, samples: chex.Array, earlier: Measurement | None) -> SampleSums:
        data = self.data, self._own.halves
        known, known_cross = _sums_of(earlier) if earlier else (OwnSums.empty(), None)
        halves = self._halves("samples", known.halves, len(samples))
        own = self._summation.own(samples, halves, known, "Pairs of samples")
        return SampleSums(own, self._summation.cross(data, (samples, halves), known_cross))

    def measure(
        self, samples: chex.Array, budget: Budget, earlier: Measurement | None = None
    ) -> Measurement:
        for_lower, for_upper = budget.split(["lower", "upper"])
        return self._measure(self._sums(samples, earlier), for_lower, for_upper, None)

    def measure_seen(
        self, samples: chex.Array, budget: Budget, earlier: Measurement | None = None
    ) -> Measurement:
        for_data, for_lower, for_upper = seen_budgets(budget)
        x = self._own
        radius = kernel_radius(len(x), math.sqrt(2), x.trace, x.variance, for_data.spend())
        sums = self._sums(samples, earlier)
        return self._measure(sums, for_lower, for_upper, self._size * radius)

    def _measure(
        self, sums: SampleSums, for_lower: Budget, for_upper: Budget, radius: float | None
    ) -> Measurement:
        x, (y, cross), size = self._own, sums, self._size
        estimate = size * _norm(x.mean, y.mean, cross.mean)
        variances = size**2 * x.variance, size**2 * y.variance
        sizes = len(x), len(y)
        margin = sampling_error(sizes, self.largest, variances, for_upper.spend(), radius)
        found = self._score(y, cross, for_lower.spend(), radius)
        on_data, on_samples = _witness_on_all(x, y, cross)
        return Measurement(
            lower=0.0 if found is None else max(0.0, found.lower),
            upper=min(self.largest, estimate + margin),
            estimate=estimate,
            variances=variances,
            witness=None if found is None else "kernel mean",
            score=found,
            method="all pairs",
            witness_values=(size * on_data, size * on_samples),
            sums=sums,
            radius=radius,
        )

    def _score(
        self, y: OwnSums, cross: CrossSums, delta: float, radius: float | None
    ) -> Score | None:
        """Score the unit witness of the fitting halves on the other halves.

        With a radius, all the data both fit it and score it.
        """
        x, halves = self._own, [FIT] if radius is None else [FIT, TEST]
        x_fits, y_fits = np.isin(x.halves, halves), y.halves == FIT
        n, m = np.count_nonzero(x_fits), np.count_nonzero(y_fits)
        if not (n and m):
            return None
        x_to_x, x_to_y = x.rows[:, halves].sum(axis=1) / n, cross.data[:, FIT] / m
        y_to_x, y_to_y = cross.samples[:, halves].sum(axis=1) / n, y.rows[:, FIT] / m
        means = x_to_x[x_fits].mean(), y_to_y[y_fits].mean(), x_to_y[x_fits].mean()
        factor = self._size * _inverse_norm(*means)
        on_data = (x_to_y - x_to_x)[~x_fits if radius is None else x_fits]
        on_samples = (y_to_y - y_to_x)[~y_fits]
        return score(factor * on_data, factor * on_samples, self.largest, delta, radius)

    def margins(
        self, samples: Sequence[chex.Array], measured: Sequence[Measurement], delta: float
    ) -> dict[tuple[int, int], float]:
        size, radius = self._size, measured[0].radius

        def between(*pair: int) -> tuple[float, float]:
            return paired_margins(
                self._summation,
                self.data,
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
        to_mean = self._summation.mean_gap_to_mean(self.data)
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
        return self._summation.unit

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
    """Compute the estimate alone, in the units of the pass."""
    sides = [(rows, np.full(len(rows), FIT)) for rows in (x, y)]
    own_x, own_y = (summation.own(*side, OwnSums.empty(), "Pairs") for side in sides)
    return _norm(own_x.mean, own_y.mean, summation.cross(sides[0], sides[1]).mean)


def _sums_of(measured: Measurement) -> SampleSums:
    return cast(SampleSums, measured.sums)


def _norm(within_x: float, within_y: float, between: float) -> float:
    """Compute the distance between two empirical distributions, from their mean gaps."""
    return math.sqrt(max(0.0, 2 * between - within_x - within_y))


def _inverse_norm(within_x: float, within_y: float, between: float) -> float:
    """Return the factor that gives a witness a norm of at most 1, whatever the rounding."""
    rounding = ROUNDING * (2 * between + within_x + within_y)
    norm = math.sqrt(_norm(within_x, within_y, between) ** 2 + rounding)
    return 1 / norm if norm else 0.0


def _witness_on_all(x: OwnSums, y: OwnSums, cross: CrossSums) -> tuple[np.ndarray, np.ndarray]:
    """Evaluate the witness of all the rows, to rank them. Each is left out of its own value."""
    n, m, factor = len(x), len(y), _inverse_norm(x.mean, y.mean, cross.mean)
    on_data = cross.data.sum(axis=1) / m - x.rows.sum(axis=1) / max(n - 1, 1)
    on_samples = y.rows.sum(axis=1) / max(m - 1, 1) - cross.samples.sum(axis=1) / n
    return factor * on_data, factor * on_samples


def kernel_distance(
    x: ArrayLike, y: ArrayLike, distance: str = "energy", bandwidth: ArrayLike | None = None
) -> jax.Array:
    """Compute the kernel distance between two empirical distributions. It has no guarantee.

    For ``"energy"``, K² = 2 E‖x − y‖ − E‖x − x′‖ − E‖y − y′‖ over all pairs of rows: K is scipy's
    ``energy_distance`` and the root of dcor's (Székely and Rizzo, 2013). For ``"gaussian"`` it is
    the maximum mean discrepancy of exp(−‖x − y‖² / 2h²) (Gretton et al., 2012). It is a
    certificate's ``estimate``, and works under ``jit``, ``vmap`` and ``grad``. Where a distance is
    0, its slope is taken as 0. Under a transformation, a bad value gives NaN in place of an error.

    Args:
        x, y: rows of one shape, in any numbers.
        distance: ``"energy"`` or ``"gaussian"``.
        bandwidth: h. By default half the median distance among up to 512 rows of ``x``, through
            which no gradient flows.

    Returns:
        K, as a scalar array.

    Raises:
        ValueError: if the rows are empty, not finite or of two shapes, or an option is wrong.

    >>> round(float(kernel_distance([0.0, 1.0], [0.0, 3.0])), 4)
    1.0
    >>> x = jnp.array([[0.0, 0.0], [1.0, 1.0]])
    >>> jax.grad(lambda y: kernel_distance(x, y))(x).tolist()
    [[0.0, 0.0], [0.0, 0.0]]
    """
    check_choice("distance", distance, _GAPS)
    if bandwidth is not None and distance != "gaussian":
        raise ValueError(f'bandwidth belongs to distance="gaussian", and not to {distance!r}')
    if bandwidth is not None and not is_tracer(bandwidth):
        bandwidth = check_bandwidth(bandwidth)
    if not under_trace():
        return _eager(x, y, distance, bandwidth)
    if shape := getattr(bandwidth, "shape", ()):
        raise ValueError(f"bandwidth must be one number, got an array of shape {shape}")
    return _traced(
        *_flat(*replicated((_traceable("x", x), _traceable("y", y)))), distance, bandwidth
    )


def _traceable(name: str, rows: AnyData) -> chex.Array:
    if not is_tracer(rows):
        with jax.ensure_compile_time_eval():
            return as_table(name, rows).values
    rows = jnp.asarray(rows)
    if rows.ndim == 0 or rows.size == 0 or jnp.iscomplexobj(rows):
        raise ValueError(f"{name} must hold at least one row of real numbers, got {rows.aval}")
    return rows


def _flat(x: chex.Array, y: chex.Array) -> tuple[chex.Array, chex.Array]:
    if [size for size in x.shape[1:] if size > 1] != [size for size in y.shape[1:] if size > 1]:
        raise ValueError(f"x and y must have rows of one shape, got {x.shape} and {y.shape}")
    return x.reshape(len(x), -1), y.reshape(len(y), -1)


def _eager(x: AnyData, y: AnyData, distance: str, bandwidth: ArrayLike | None) -> jax.Array:
    """Run the certificate's own pass: on every core or device, with float64 rows kept whole."""
    first = as_table("x", x)
    x, y = _flat(first.values, as_table("y", y).matched(first).values)
    if distance == "gaussian":
        unit, size = median_bandwidth(x) if bandwidth is None else check_bandwidth(bandwidth), 1.0
    else:
        ends = [np.asarray(end(axis=0), np.float64) for v in (x, y) for end in (v.min, v.max)]
        unit = max(float(np.ptp(ends, axis=0).max()), 1e-300)
        size = math.sqrt(unit)
    return jnp.asarray(
        size * empirical_distance(KernelSummation(_GAPS[distance], unit, Execution()), x, y)
    )


@functools.partial(jax.jit, static_argnames="distance")
def _traced(x: jax.Array, y: jax.Array, distance: str, bandwidth: chex.Numeric | None) -> jax.Array:
    dtype = jnp.float64 if jnp.float64 in (x.dtype, y.dtype) else jnp.float32
    x, y = x.astype(dtype), y.astype(dtype)
    rows = jnp.concatenate([x, y])
    fixed = jax.lax.stop_gradient(rows)  # the result depends on neither the centre nor the unit
    centre = fixed[0] + (fixed - fixed[:1]).mean(axis=0)
    reach = jnp.abs(fixed - centre[None]).max()
    unit = jnp.where(reach == 0, 1, reach)
    size = jnp.sqrt(unit)
    if distance == "gaussian":
        if bandwidth is None:
            bandwidth = unit * _median_distance(fixed[bandwidth_rows(len(x))], centre, 1 / unit) / 2
        unit, size = jnp.where(bandwidth > 0, bandwidth, jnp.nan).astype(dtype), jnp.ones_like(size)
    signs = jnp.concatenate(
        [jnp.full(len(x), 1 / len(x), dtype), jnp.full(len(y), -1 / len(y), dtype)]
    )
    square = -_weighted_gaps(_GAPS[distance], rows, signs, centre, 1 / unit)
    return jnp.where(jnp.isfinite(reach) & jnp.isfinite(unit), size * root(square), jnp.nan)


def _median_distance(rows: jax.Array, centre: jax.Array, scale: jax.Array) -> jax.Array:
    block, pairs = float_block(rows, centre, scale, rows.dtype), np.tri(len(rows), k=-1, dtype=bool)
    squared = reduced_tile(
        lambda tile, _: tile, block, as_columns(block), scale, jnp.asarray(pairs)
    )
    return jnp.nanmedian(jnp.where(pairs & (squared > 0), jnp.sqrt(squared), jnp.nan))


def _weighted_gaps(
    gap: Gap, rows: jax.Array, weights: jax.Array, centre: jax.Array, scale: jax.Array
) -> jax.Array:
    """Sum w_i w_j ρ(z_i, z_j), in strips of rows. Each row's own sum has cancelled already."""
    count = len(rows)
    strips = -(-count // max(_PAIRS_A_STRIP // count, 1))
    height = -(-count // strips)
    columns = as_columns(float_block(rows, centre, scale, rows.dtype))

    @jax.checkpoint  # a gradient then keeps one strip at a time
    def strip(position: jax.Array) -> jax.Array:
        index, real = jnp.minimum(position, count - 1), position < count
        block = float_block(rows[index], centre, scale, rows.dtype)
        pairs = jnp.broadcast_to(real[:, None], (height, count))
        gaps = reduced_tile(lambda tile, _: gap(tile), block, columns, scale, pairs)
        return jnp.where(real, weights[index] * (gaps * weights[None, :]).sum(axis=1), 0)

    return jax.lax.map(strip, jnp.arange(strips * height).reshape(strips, height)).sum()
