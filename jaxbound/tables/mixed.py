"""Rows of numbers and categories as points, which need no bounds, and their nearest neighbours.

A column is one array. Floats are ordered, with NaN for a missing value. Integers are codes of
categories, with −1 for a missing value.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxbound.runtime.host import chunks, core_count, thread_map
from jaxbound.runtime.progress import Progress, silent

MISSING = -1
TIE = 1e-9  # squared distances this close, relatively, are equal: ranks are rounded in float64
NEAR_RATIO = 1 / 3  # of a near copy's two least distances, as in Yoon et al. (2023)
_ABSENT = -np.finfo(float).max / math.pi  # stands for NaN, which would equal nothing
_FLAG = math.sqrt(0.75)  # with a rank of ½, a missing value is at most 1 from any other
_MOST_SLOTS, _FEWEST_SLOTS, _SLOTS_IN_ALL = 128, 8, 2048
_NARROW, _SMALLEST_TILE = 256, 256
_SAMPLES_A_TILE, _ROWS_A_TILE, _VALUES_A_TILE = 256, 4096, 2**25

Mixed = Sequence[np.ndarray]


class Points(NamedTuple):
    """Rows whose squared distance is that of their coordinates, plus 1 for each unequal code."""

    coordinates: np.ndarray  # (rows, any number), of any real type
    codes: np.ndarray  # (rows, any number), int32

    @classmethod
    def of(cls, rows: np.ndarray) -> "Points":
        return cls(rows.reshape(len(rows), -1), np.zeros((len(rows), 0), np.int32))

    def take(self, index: np.ndarray | slice) -> "Points":
        return Points(self.coordinates[index], self.codes[index])


def is_ordered(column: np.ndarray) -> bool:
    return column.dtype.kind == "f"


def is_missing(column: np.ndarray) -> np.ndarray:
    return np.isnan(column) if is_ordered(column) else column == MISSING


def comparable_rows(columns: Mixed) -> np.ndarray:
    """Stack the columns as float rows that are equal wherever their cells are, missing ones too."""
    rows = np.stack(columns, axis=1, dtype=float)
    rows[np.isnan(rows)] = _ABSENT
    return rows


def commonest(codes: np.ndarray, count: int | None = None) -> np.ndarray:
    """Return the commonest categories. Ties go to the first to appear, whatever their labels.

    >>> commonest(np.array([7, 2, -1, -1, -1, 5, 5]), 2).tolist()
    [5, 7]
    """
    values, first, counts = np.unique(codes[codes != MISSING], True, return_counts=True)
    return values[np.lexsort((first, -counts))[:count]]


def positions(codes: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Find each code's place in ``kept``: ``len(kept)`` for another, and 1 more if missing."""
    lookup = np.full(max(codes.max(initial=0), kept.max(initial=0)) + 2, len(kept), np.int32)
    lookup[kept], lookup[MISSING] = np.arange(len(kept)), len(kept) + 1
    return lookup[codes]


def mid_ranks(column: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """Return the fraction of fitted values below each value. Ties count half; missing gives ½.

    >>> mid_ranks(np.array([1.0, 2.0, 9.0, np.nan]), np.array([1.0, 2.0, 2.0, 4.0])).tolist()
    [0.125, 0.5, 1.0, 0.5]
    """
    known = np.sort(fitted[~np.isnan(fitted)])
    if not len(known):
        return np.full(len(column), 0.5)
    values, inverse = np.unique(column, return_inverse=True)  # sorted searches are far faster
    ranks = np.searchsorted(known, values, "left") + np.searchsorted(known, values, "right")
    return np.where(np.isnan(values), 0.5, ranks / (2 * len(known)))[inverse]


def as_points(tables: Sequence[Mixed], fitted: Mixed) -> list[Points]:
    """Rank each table's rows among the fitted ones. A column adds at most 1 to a distance²."""
    ordered = [i for i, column in enumerate(fitted) if is_ordered(column)]
    coded = [i for i in range(len(fitted)) if i not in ordered]
    # A flag that no row raises would add nothing to any distance.
    flagged = [i for i in ordered if any(np.isnan(table[i]).any() for table in tables)]

    def points(table: Mixed) -> Points:
        ranks = thread_map(lambda i: mid_ranks(table[i], fitted[i]), ordered, core_count())
        coordinates = np.array([*ranks, *(_FLAG * np.isnan(table[i]) for i in flagged)])
        codes = np.array([table[i] for i in coded], np.int32)
        return Points(*(a.reshape(len(a), len(table[0])).T.copy() for a in (coordinates, codes)))

    return [points(table) for table in tables]


def as_vectors(table: Mixed, fitted: Mixed) -> np.ndarray:
    """Return vectors at most √(columns) apart, by a map that depends on the fitted rows alone.

    A category is a one-hot vector of length 1/√2. The rarest, and those that were not among the
    fitted rows, share one.
    """
    coded = sum(not is_ordered(column) for column in fitted)
    parts, slots = [], min(_MOST_SLOTS, max(_FEWEST_SLOTS, _SLOTS_IN_ALL // max(coded, 1)))
    for column, known in zip(table, fitted, strict=True):
        if is_ordered(column):
            part = np.stack([mid_ranks(column, known), _FLAG * np.isnan(column)], axis=1)
        else:
            kept = commonest(known, slots)
            part = (np.eye(len(kept) + 2) * math.sqrt(0.5))[positions(column, kept)]
        parts.append(part.astype(np.float32))  # which rounds √¾ and √½ down
    return np.concatenate(parts, axis=1)


class Neighbours(NamedTuple):
    """Pairs of a sample and a nearest row, several where rows tie, and each sample's distances."""

    sample: np.ndarray
    row: np.ndarray
    nearest: np.ndarray
    second: np.ndarray  # equal to the nearest under a tie; infinite if there is only one row

    def copies(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the samples that equal or nearly copy a row, and that row for each."""
        # Strictly less, since in ranks a value beyond the rows' range is at just that ratio.
        hits = np.flatnonzero(self.nearest < NEAR_RATIO * (1 - TIE) * self.second)
        return hits, self.row[np.searchsorted(self.sample, hits)]


class DevicePoints(NamedTuple):
    """Points for the device, one a column, with the squared lengths of their coordinates."""

    coordinates: chex.Array
    codes: chex.Array
    norms: chex.Array  # infinite for padding


@functools.partial(jax.jit, static_argnames="bundle")
def bundle_minima(
    samples: DevicePoints, rows: DevicePoints, weight: chex.Array, bundle: int
) -> chex.Array:
    """Return each sample's least rounded squared distance to each bundle of rows.

    Of B bundles, number b holds the rows b, b + B, b + 2B, and so on, so that the minimum is taken
    between whole slices, in the loop that adds the codes. ``weight`` is what an unequal code adds.
    """
    chex.assert_equal_shape_prefix([samples.coordinates, rows.coordinates], 1)
    chex.assert_is_divisible(len(rows.norms), bundle)
    products = jnp.matmul(samples.coordinates.T, rows.coordinates, precision="highest")
    count = len(rows.norms) // bundle

    def squared(part: slice) -> chex.Array:
        total = rows.norms[None, part] - 2 * products[:, part]
        for first, second in zip(samples.codes, rows.codes, strict=True):
            total += jnp.where(first[:, None] != second[None, part], weight, 0)
        return total

    slices = (squared(slice(start, start + count)) for start in range(0, len(rows.norms), count))
    return samples.norms[:, None] + functools.reduce(jnp.minimum, slices)


def _within_reach(minima: np.ndarray, norms: np.ndarray, terms: int) -> np.ndarray:
    """Mark the bundles that could hold one of each sample's nearest two rows."""
    each, nearest = np.arange(len(minima)), minima.argmin(axis=1)
    minima[each, nearest] = np.inf
    # Rounding moves d² by at most c(‖x‖² + ‖y‖² + codes) ≤ c(3‖x‖² + 2d²). This c is the worst case
    # for a float32 sum of so many terms, four times over for TPUs' products.
    c = 4 * (terms + 8) * float(np.finfo(np.float32).eps)
    slack = 3 * c * norms.astype(float) + 1e-30
    reach = (minima.min(axis=1) + slack) * ((1 + 2 * c) / max(1 - 2 * c, 1e-30)) + slack
    possible = minima <= np.minimum(reach, np.finfo(np.float32).max).astype(np.float32)[:, None]
    possible[each, nearest] = True
    return possible


def nearest_rows(samples: Points, rows: Points, progress: Progress = silent) -> Neighbours:
    """Find the nearest of ``rows``, which are distinct, to each sample.

    The device rules out, in float32, only rows that are too far even allowing for its rounding.
    The rest are settled in float64, so the answer is that of an exact search, ties included.

    >>> rows, samples = np.array([0.0, 2.0, 7.0]), np.array([1.0, 6.0])
    >>> found = nearest_rows(Points.of(samples), Points.of(rows))
    >>> found.sample.tolist(), found.row.tolist(), found.second.tolist()
    ([0, 0, 1], [0, 1, 2], [1.0, 4.0])
    """
    (count, width), (total, coded) = samples.coordinates.shape, rows.codes.shape
    centre, scale = _centre_and_scale(samples, rows)
    # Large bundles spare the host a pass over all pairs, and cost float64 work and compilation.
    bundle = 8 if width + 8 * coded <= _NARROW else 2
    most = max(1, _VALUES_A_TILE // max(width, 1) // bundle) * bundle
    padded = max(_SMALLEST_TILE, 1 << (total - 1).bit_length())  # so that few shapes are compiled
    size, step = min(_ROWS_A_TILE, most, padded), min(_SAMPLES_A_TILE, most)
    tiles = [*_tiles(rows, size, centre, scale)]
    places = np.arange(size * len(tiles)).reshape(len(tiles), bundle, -1)
    members = places.transpose(0, 2, 1).reshape(-1, bundle)
    weight, found = np.float32(scale**-2 if coded else 0), []
    for number, block in enumerate(_tiles(samples, step, centre, scale)):
        start, kept = number * step, list[np.ndarray]()
        minima = np.hstack([bundle_minima(block, tile, weight, bundle) for tile in tiles])
        norms = np.asarray(block.norms)[: count - start]
        possible = np.flatnonzero(_within_reach(minima[: len(norms)], norms, width + coded))
        for part in chunks(len(possible), bundle * (width + coded)):
            sample, which = np.divmod(possible[part], len(members))
            sample, row = start + sample.repeat(bundle), members[which].ravel()
            sample, row = sample[row < total], row[row < total]
            pairs = sample, row, _squared(samples.take(sample), rows.take(row), scale)
            kept = _nearest_two(*map(np.append, kept, pairs) if kept else pairs)
        found.append(kept)
        progress("Nearest rows", start + len(norms), count)
    sample, row, squared = map(np.concatenate, zip(*found, strict=True))
    first, has_second = np.searchsorted(sample, np.arange(count)), np.bincount(sample) > 1
    least = squared[first], np.where(has_second, squared[first + has_second], np.inf)
    tied = squared <= least[0][sample] * (1 + TIE)
    return Neighbours(sample[tied], row[tied], *scale * np.sqrt(least))


def _centre_and_scale(samples: Points, rows: Points) -> tuple[np.ndarray, float]:
    """Return a centre, and a power of two that brings every coordinate within float32's range."""
    sides = samples.coordinates, (pool := rows.coordinates)
    ends = [abs(float(end)) for side in sides if side.size for end in (side.min(), side.max())]
    scale = float(np.ldexp(0.5, np.frexp(max([*ends, 1.0 if rows.codes.size else 0.0]))[1]))
    total = sum((pool[c] / scale).sum(axis=0) for c in chunks(len(pool), max(pool.shape[1], 1)))
    return np.asarray(total, np.float64) / len(pool), scale


def _tiles(points: Points, size: int, centre: np.ndarray, scale: float) -> Iterator[DevicePoints]:
    for start in range(0, len(points.codes), size):
        coordinates, codes = points.take(slice(start, start + size))
        centred = (coordinates.astype(np.float64) / scale - centre).astype(np.float32)
        norms = np.einsum("ij,ij->i", centred, centred, dtype=np.float64).astype(np.float32)
        padding = (0, size - len(codes))
        centred, codes = (np.pad(part.T, [(0, 0), padding]) for part in (centred, codes))
        norms = np.pad(norms, padding, constant_values=np.inf)
        yield jax.device_put(DevicePoints(centred, codes, norms))


def _nearest_two(sample: np.ndarray, row: np.ndarray, squared: np.ndarray) -> list[np.ndarray]:
    """Sort pairs by sample and distance, and keep each sample's nearest two and all that tie."""
    order = np.lexsort((squared, sample))
    first = np.searchsorted(sample[order], sample[order])
    tied = squared[order] <= squared[order[first]] * (1 + TIE)
    kept = order[tied | (np.arange(len(row)) - first < 2)]
    return [sample[kept], row[kept], squared[kept]]


def _squared(first: Points, second: Points, scale: float) -> np.ndarray:
    """Compute squared distances by differences, in units of ``scale``."""
    a, b = (points.coordinates.astype(np.float64) / scale for points in (first, second))
    a -= b
    unequal = np.count_nonzero(first.codes != second.codes, axis=1)
    return np.einsum("ij,ij->i", a, a) + unequal / scale / scale
