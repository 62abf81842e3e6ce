"""Each sample's nearest rows: screened in float32 tiles on the device, and settled in float64.

The device only rules out rows that are too far even allowing for its rounding. So the answer is
that of an exact search, ties included, on any device.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxbound.runtime.host import chunks
from jaxbound.runtime.progress import Progress, silent
from jaxbound.tables.mixed import Points

TIE = 1e-9  # squared distances this close, relatively, are equal: ranks are rounded in float64
NEAR_RATIO = 1 / 3  # of a near copy's two least distances, as in Yoon et al. (2023)
_NARROW, _SMALLEST_TILE = 256, 256
_SAMPLES_A_TILE, _ROWS_A_TILE, _VALUES_A_TILE = 256, 4096, 2**25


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
    """Each sample's least rounded squared distance to each bundle of rows.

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
    """The nearest of ``rows``, which are distinct, to each sample.

    >>> rows, samples = np.array([0.0, 2.0, 7.0]), np.array([1.0, 6.0])
    >>> found = nearest_rows(Points.of(samples), Points.of(rows))
    >>> found.sample.tolist(), found.row.tolist(), found.second.tolist()
    ([0, 0, 1], [0, 1, 2], [1.0, 4.0])
    """
    count, width = samples.coordinates.shape
    centre, scale = _frame(samples, rows)
    terms = width + rows.codes.shape[1]
    bundle = _bundle(width, rows.codes.shape[1])
    most = max(1, _VALUES_A_TILE // max(width, 1) // bundle) * bundle
    size = min(_ROWS_A_TILE, most, _padded(len(rows.codes)))
    tiles = [tile for _, tile in _tiles(rows, size, centre, scale)]
    places = np.arange(size * len(tiles)).reshape(len(tiles), bundle, -1)
    members = places.transpose(0, 2, 1).reshape(-1, bundle)
    weight = np.float32(scale**-2 if rows.codes.size else 0)
    step, parts = min(_SAMPLES_A_TILE, most), []
    for start, block in _tiles(samples, step, centre, scale):
        own, kept = samples.take(slice(start, start + step)), _Candidates.none()
        used = slice(len(own.codes))
        minima = np.hstack([bundle_minima(block, tile, weight, bundle) for tile in tiles])
        possible = np.flatnonzero(_within_reach(minima[used], np.asarray(block.norms)[used], terms))
        for part in chunks(len(possible), bundle):
            sample, number = np.divmod(possible[part], len(members))
            sample, row = sample.repeat(bundle), members[number].ravel()
            real = row < len(rows.codes)
            kept = kept.extended(sample[real], row[real], own, rows, scale)
        parts.append(kept.neighbours(start, len(own.codes), scale))
        progress("Nearest rows", min(start + step, count), count)
    return Neighbours(*map(np.concatenate, zip(*parts, strict=True)))


def _bundle(coordinates: int, codes: int) -> int:
    """Large bundles spare the host a pass over all pairs, and cost float64 work and compilation."""
    return 8 if coordinates + 8 * codes <= _NARROW else 2


def _padded(count: int) -> int:
    """A power of two, so that few shapes are compiled."""
    return max(_SMALLEST_TILE, 1 << (count - 1).bit_length())


def _frame(samples: Points, rows: Points) -> tuple[np.ndarray, float]:
    """A centre, and a power of two that brings every coordinate within float32's range."""
    sides = samples.coordinates, rows.coordinates
    ends = [float(end) for side in sides if side.size for end in (side.min(), side.max())]
    largest = max([*map(abs, ends), 1.0 if rows.codes.size else 0.0])
    scale = float(np.ldexp(0.5, np.frexp(largest)[1]))
    pool = rows.coordinates
    total = sum((pool[c] / scale).sum(axis=0) for c in chunks(len(pool), max(pool.shape[1], 1)))
    return np.asarray(total, np.float64) / len(pool), scale


def _tiles(
    points: Points, size: int, centre: np.ndarray, scale: float
) -> Iterator[tuple[int, DevicePoints]]:
    for start in range(0, len(points.codes), size):
        coordinates, codes = points.take(slice(start, start + size))
        centred = (coordinates.astype(np.float64) / scale - centre).astype(np.float32)
        norms = np.einsum("ij,ij->i", centred, centred, dtype=np.float64).astype(np.float32)
        padding = (0, size - len(codes))
        centred, codes = (np.pad(part.T, [(0, 0), padding]) for part in (centred, codes))
        norms = np.pad(norms, padding, constant_values=np.inf)
        yield start, jax.device_put(DevicePoints(centred, codes, norms))


class _Candidates(NamedTuple):
    """Pairs with their exact squared distances, by sample and then by distance."""

    sample: np.ndarray
    row: np.ndarray
    squared: np.ndarray

    @classmethod
    def none(cls) -> "_Candidates":
        return cls(np.zeros(0, int), np.zeros(0, int), np.zeros(0))

    def extended(
        self, sample: np.ndarray, row: np.ndarray, samples: Points, rows: Points, scale: float
    ) -> "_Candidates":
        """With more pairs, of which each sample keeps its nearest two and all that tie."""
        squared = np.empty(len(row))
        for part in chunks(len(row), sum(array.shape[1] for array in rows)):
            squared[part] = _squared(samples.take(sample[part]), rows.take(row[part]), scale)
        sample, row, squared = map(np.concatenate, zip(self, (sample, row, squared), strict=True))
        order = np.lexsort((squared, sample))
        sample, row, squared = sample[order], row[order], squared[order]
        first = np.searchsorted(sample, sample)
        kept = (np.arange(len(row)) - first < 2) | (squared <= squared[first] * (1 + TIE))
        return _Candidates(sample[kept], row[kept], squared[kept])

    def neighbours(self, start: int, count: int, scale: float) -> Neighbours:
        first = np.searchsorted(self.sample, np.arange(count))
        has_second = np.bincount(self.sample) > 1
        second = np.where(has_second, self.squared[first + has_second], np.inf)
        tied = self.squared <= self.squared[first][self.sample] * (1 + TIE)
        distances = (scale * np.sqrt(squared) for squared in (self.squared[first], second))
        return Neighbours(start + self.sample[tied], self.row[tied], *distances)


def _squared(first: Points, second: Points, scale: float) -> np.ndarray:
    """By differences, in units of ``scale``."""
    a, b = (points.coordinates.astype(np.float64) / scale for points in (first, second))
    a -= b
    unequal = np.count_nonzero(first.codes != second.codes, axis=1)
    return np.einsum("ij,ij->i", a, a) + unequal / scale / scale
