"""The sums over pairs of rows from which both bounds of a kernel certificate follow.

A kernel enters as its *gap* ρ(x, y) = ½‖φ(x) − φ(y)‖², a function of the squared distance that is 0
for equal rows. It differs from −k by a constant, which no statistic here depends on.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import scipy.spatial.distance

from jaxbound.distances.tiles import (
    Block,
    Reduce,
    RowGroups,
    as_columns,
    copies,
    float_block,
    integer_block,
    is_exact,
    local_devices,
    lost_below,
    matmul_error,
    reduced_tile,
    resident,
    rows_at,
    tiles,
    working_on,
)
from jaxbound.runtime.checks import real_number
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.host import chunks
from jaxbound.stats.interval import ROUNDOFF, Real, mean, namespace, root, summing_error, total

_FITTING_ROWS = 512
_SMALLEST, _LARGEST = 1e-300, 1e300

Gap = Callable[[chex.Array], chex.Array]  # in NumPy or JAX, like its argument
Side = tuple[np.ndarray, np.ndarray]  # each row's half, and its sums so far
FIT, TEST = 0, 1  # the half of a side that builds the witness, and the half that scores it
# Of the size of the terms that cancel. A larger norm or variance only widens an interval.
ROUNDING = 2.0**-21


def check_length(name: str, length: object) -> float:
    """Return a bandwidth or a diameter as a float, or raise a ``ValueError`` if it is none."""
    value = real_number(name, length)
    if isinstance(length, bool) or not _SMALLEST <= value <= _LARGEST:
        raise ValueError(
            f"{name} must be positive and finite (from {_SMALLEST:g} to {_LARGEST:g}), got {length}"
        )
    return value


def bandwidth_rows(count: int) -> np.ndarray:
    """Pick the rows that a default bandwidth comes from: at random, because files come sorted."""
    return np.random.default_rng(0).choice(count, min(count, _FITTING_ROWS), replace=False)


def median_bandwidth(rows: chex.Array) -> float:
    """Return half the median of the positive distances among up to 512 of the rows."""
    few = rows_at(rows, bandwidth_rows(len(rows)))
    unit = math.ldexp(1, math.frexp(np.abs(few).max(initial=0))[1] - 1)  # or squares may overflow
    distances = scipy.spatial.distance.pdist(few / unit)
    if not np.any(distances > 0):
        raise ValueError(
            f"no bandwidth can be fitted on {len(few)} rows, as no two of them differ; give "
            "bandwidth=, or separate training rows to fit it on"
        )
    return unit * float(np.median(distances[distances > 0])) / 2


def extent(*sides: Real) -> Real:
    """Return the widest range of a column of these rows, or 1 if that is 0: a unit for a pass."""
    xp = namespace(*sides)
    ends = xp.asarray([end(axis=0) for rows in sides for end in (rows.min, rows.max)], float)
    widest = xp.ptp(ends, axis=0).max()
    return xp.where(widest == 0, 1, widest)


def gaussian_gap(squared: chex.Array) -> chex.Array:
    """Compute 1 − k, for a squared distance in units of the bandwidth."""
    return -namespace(squared).expm1(squared / -2)


class Rounding(NamedTuple):
    """How far a pass in float32 can be off. Nothing is allowed for where sums are in float64."""

    gap: float = 0.0  # any one gap, relative to its size
    mean_gap: Real = 0.0  # the mean gap between any two halves
    sum: float = 0.0  # a row's sum of gaps and then a sum over the rows, relative to the terms


@dataclasses.dataclass(frozen=True)
class OwnSums:
    """One side with itself.

    Attributes:
        halves: ``FIT`` or ``TEST`` for each row.
        rows: for each row, the sum of its gaps to each half, of shape ``(n, 2)``.
        squares: the sum of the squared gaps over all ordered pairs.
    """

    halves: np.ndarray
    rows: Real
    squares: Real

    def __len__(self) -> int:
        return len(self.halves)

    @property
    def mean(self) -> float:
        """The mean gap over all ordered pairs, the diagonal included."""
        return float(self.rows.sum()) / len(self) ** 2

    @property
    def trace(self) -> float:
        """The trace of the features' sample covariance: the mean gap of distinct rows."""
        return self.mean * len(self) / max(len(self) - 1, 1)

    def variance(self, rounding: Rounding) -> Real:
        """Bound the sample variance of every unit witness: ‖G‖_F / (n − 1), G doubly centred."""
        n, totals = len(self), self.rows.sum(axis=1)
        centred = self.squares - 2 * mean(totals * totals) + mean(totals) ** 2
        lost = (ROUNDING + 10 * rounding.sum) * self.squares
        norm = root(namespace(totals).maximum(centred, 0) + lost)
        return (norm + rounding.gap * root(self.squares)) / max(n - 1, 1)


@dataclasses.dataclass(frozen=True)
class CrossSums:
    """The data with the samples.

    Attributes:
        data, samples: for each row, the sum of its gaps to each half of the other side.
        squares: the sum of the squared gaps.
    """

    data: Real
    samples: Real
    squares: Real

    @property
    def mean(self) -> float:
        """The mean gap between a data row and a sample."""
        return float(self.data.sum()) / (len(self.data) * len(self.samples))


class Sums(NamedTuple):
    """All the sums of a pass: of the data, of the samples, and between them."""

    x: OwnSums
    y: OwnSums
    cross: CrossSums

    def contrasts(self, unbiased: bool) -> tuple[Real, Real]:
        """Return each row's mean gap to the samples, less that to the data: on x, and on y.

        This is the witness of all rows, times K. ``unbiased`` leaves each row out of its own mean.
        """
        (x, y, cross), n, m = self, len(self.x), len(self.y)
        on_data = cross.data.sum(axis=1) / m - x.rows.sum(axis=1) / max(n - unbiased, 1)
        return on_data, y.rows.sum(axis=1) / max(m - unbiased, 1) - cross.samples.sum(axis=1) / n

    def squared_distance(self, unbiased: bool = False) -> Real:
        """Return K² between the two empirical distributions, or its unbiased estimate."""
        on_data, on_samples = self.contrasts(unbiased)  # which cancel before the long sums
        return mean(on_data) - mean(on_samples)


@dataclasses.dataclass(frozen=True)
class KernelSummation:
    """Adds up one kernel's gaps. Sums that are already known for some first rows are kept."""

    gap: Gap
    unit: float
    execution: Execution

    def within(
        self, values: chex.Array, halves: np.ndarray, label: str, known: OwnSums | None = None
    ) -> OwnSums:
        """Sum the gaps within one side."""
        known = known or OwnSums(halves[:0], np.zeros((0, 2)), 0.0)
        rows = _grown(known.rows, len(halves))
        sides, new = [(halves, rows)] * 2, _by_half(values, halves, len(known), len(halves))
        squares = known.squares + self._add(new, None, sides, label)
        if len(known):
            squares += self._add(_by_half(values, halves, 0, len(known)), new, sides, label)
        return OwnSums(halves, rows, squares)

    def against(
        self,
        data: chex.Array,
        x: OwnSums,
        samples: chex.Array,
        y: OwnSums,
        known: CrossSums | None = None,
    ) -> CrossSums:
        """Sum the gaps between the data and the samples, whose own sums are ``x`` and ``y``."""
        known = known or CrossSums(np.zeros((len(x), 2)), np.zeros((0, 2)), 0.0)
        of_data, of_samples = known.data.copy(), _grown(known.samples, len(y))
        left = _by_half(data, x.halves, 0, len(x))
        right = _by_half(samples, y.halves, len(known.samples), len(y))
        sides = (x.halves, of_data), (y.halves, of_samples)
        squares = self._add(left, right, sides, "Data against samples") / 2
        return CrossSums(of_data, of_samples, known.squares + squares)

    def all_pairs(self, data: chex.Array, samples: chex.Array, x: OwnSums | None = None) -> Sums:
        """Sum the gaps of two sides that need no halves. ``x`` is the data's own sums, if known."""
        samples = resident(samples, self.execution)
        x = x or self.within(data, np.full(len(data), FIT), "Pairs")
        y = self.within(samples, np.full(len(samples), FIT), "Pairs")
        return Sums(x, y, self.against(data, x, samples, y))

    def mean_gap_to_mean(self, values: chex.Array) -> float:
        """Compute the mean gap between the rows and their mean row."""
        device = local_devices(self.execution)[0]
        values, parts = copies(values, [device])[device], list(chunks(*values.shape))
        with working_on(device), np.errstate(over="ignore"):  # an infinite distance has a gap too
            means = ((values[part].astype(float) / len(values)).sum(axis=0) for part in parts)
            middle = sum(means, next(means))[None]
            offsets = ((values[part].astype(float) - middle) / self.unit for part in parts)
            squared = np.concatenate([jax.device_get((o * o).sum(axis=1)) for o in offsets])
            return float(self.gap(squared).mean())

    def _add(
        self, left: RowGroups, right: RowGroups | None, sides: Sequence[Side], label: str
    ) -> float:
        """Add each tile to both sides' sums. Returns the squared gaps, each pair in both orders."""
        (left_halves, left_sums), (right_halves, right_sums) = sides
        of_squares, reduce = 0.0, tile_sums(self.gap)
        for i, j, found in tiles(reduce, left, right, self.unit, self.execution, label):
            by_row, by_column, squares = found
            left_sums[i, right_halves[j[0]]] += by_row[: len(i)]
            if i is not j:
                right_sums[j, left_halves[i[0]]] += by_column[: len(j)]
            of_squares += float(squares.sum()) * (1 if i is j else 2)
        return of_squares


@functools.cache
def tile_sums(gap: Gap) -> Reduce:
    """Reduce a tile to its sums by row and by column, and its squares by row."""

    def reduce(squared: jax.Array, real: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        # The widest type that the device has, since K̂² is a small difference of these sums.
        gaps = jnp.where(real, gap(squared), 0).astype(float)
        return gaps.sum(axis=1), gaps.sum(axis=0), jnp.square(gaps).sum(axis=1)

    return reduce


def _by_half(values: chex.Array, halves: np.ndarray, start: int, stop: int) -> RowGroups:
    return RowGroups(values, [start + np.flatnonzero(halves[start:stop] == h) for h in (FIT, TEST)])


def _grown(sums: np.ndarray, count: int) -> np.ndarray:
    return np.pad(sums, ((0, count - len(sums)), (0, 0)))


def traced_sums(
    gap: Gap, x: jax.Array, y: jax.Array, unit: jax.Array, valid: jax.Array, largest_tile: int
) -> tuple[Sums, Rounding]:
    """Sum the gaps of all pairs of flat rows, and bound their rounding. The first halves fit.

    Where ``valid`` is false the sums mean nothing.
    """
    n, m, dtype, exact = len(x), len(y), unit.dtype, is_exact(x, y)
    edges = np.array([0, n // 2, n, n + m // 2, n + m])  # of the four halves
    longest = int(np.diff(edges).max())
    size = math.ceil(longest / math.ceil(longest / largest_tile))
    blocks = np.array(
        [(at, edges[h + 1], h) for h in range(4) for at in range(edges[h], edges[h + 1], size)],
        np.int32,
    )
    numbers = np.transpose(np.triu_indices(len(blocks))).astype(np.int32)
    pairs = blocks[numbers]
    rows = jnp.concatenate([x, y] if exact else [x.astype(dtype), y.astype(dtype)])
    rows = jnp.pad(jnp.where(valid, rows, jnp.zeros_like(rows)), ((0, size), (0, 0)))  # NaN is slow
    few = jax.lax.stop_gradient(rows[: n + m : 1 + (n + m) // 256]).astype(dtype)
    centre, scale = few[0] + (few - few[:1]).mean(axis=0), 1 / jnp.where(valid, unit, 1)
    of_matmul = summing_error(1) if exact else matmul_error(x.shape[1])
    # A pair is kept or recomputed until its error is at most this fraction of itself.
    of_pair = of_matmul if exact else of_matmul / lost_below(x.shape[1])
    of_row = summing_error(size) + (1 + math.ceil(longest / size)) * ROUNDOFF

    def block_at(start: jax.Array) -> Block:
        part = jax.lax.dynamic_slice_in_dim(rows, start, size)
        return integer_block(part) if exact else float_block(part, centre, scale, dtype)

    # Once for all tiles, which then only centre their blocks.
    all_norms = jax.lax.map(jax.checkpoint(lambda start: block_at(start).norms), blocks[:, 0])

    @jax.checkpoint  # a gradient then keeps one tile at a time
    def add_tile(sums: jax.Array, two: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
        pair = jnp.asarray(blocks)[two]
        i, j = pair[:, :1] + jnp.arange(size, dtype=jnp.int32)[None]
        real = (i < pair[0, 1])[:, None] & (j < pair[1, 1])[None] & (i[:, None] < j[None])
        a, b = (block_at(pair[k, 0])._replace(norms=all_norms[two[k]]) for k in range(2))

        def reduce(squared: jax.Array, real: jax.Array) -> tuple[jax.Array, ...]:
            gaps = jnp.where(real, gap(squared), 0)
            norms = squared if exact else a.norms[:, None] + b.norms[None]
            least = jnp.fmax(squared - of_matmul * norms, (1 - of_pair) * squared)
            errors = jax.lax.stop_gradient(jnp.where(real, gaps - gap(least), 0))
            return *(total(values, 1) for values in (errors, gaps * gaps, gaps)), total(gaps)

        errors, squares, by_row, by_column = reduced_tile(reduce, a, as_columns(b), scale, real)
        # Padding adds 0, or falls past the end and is dropped.
        sums = sums.at[i, pair[1, 2]].add(by_row).at[j, pair[0, 2]].add(by_column)
        count = jnp.minimum(pair[:, 1] - pair[:, 0], size).astype(dtype).prod()
        count /= jnp.where(pair[0, 0] == pair[1, 0], 2.0, 1.0)  # a diagonal tile's upper triangle
        return sums, (total(squares), total(errors + of_row * by_row) / count)

    sums, (squares, errors) = jax.lax.scan(add_tile, jnp.zeros((n + m, 4), dtype), numbers)
    of_x, between, of_y = (total(squares[(pairs[:, :, 2] // 2).sum(axis=1) == k]) for k in range(3))
    halves, mean_gap = np.repeat([0, 1, 0, 1], np.diff(edges)), jax.lax.stop_gradient(errors.max())
    own = OwnSums(halves[:n], sums[:n, :2], 2 * of_x), OwnSums(halves[n:], sums[n:, 2:], 2 * of_y)
    rounding = Rounding(of_pair + of_row, mean_gap, of_row + summing_error(n + m))
    return Sums(*own, CrossSums(sums[:n, 2:], sums[n:, :2], between)), rounding


def traced_bandwidth(rows: jax.Array, unit: jax.Array) -> jax.Array:
    """Return half the median of the positive distances among up to 512 rows, or NaN."""
    rows = rows[bandwidth_rows(len(rows))]
    block = float_block(rows, rows.mean(axis=0), 1 / unit, rows.dtype)
    pairs = jnp.tri(len(rows), k=-1, dtype=bool)
    squared = reduced_tile(lambda tile, _: tile, block, as_columns(block), 1 / unit, pairs)
    return unit * jnp.nanmedian(jnp.where(pairs & (squared > 0), jnp.sqrt(squared), jnp.nan)) / 2
