"""An exact test of equal distributions. docs/proofs/exact-test.md has its proof.

It runs in NumPy, since its sizes change from call to call, and XLA would compile each of them.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import chex
import numpy as np
from scipy.sparse import csr_array

from jaxbound.distances.kernel_sums import Gap
from jaxbound.runtime.devices import on_host
from jaxbound.runtime.host import Item, Output, chunks, core_count, serial_blas, thread_map
from jaxbound.stats.shares import ks_distance, ks_p_value

Statistic = Callable[[np.ndarray], np.ndarray]  # one value for each row of weights

_HITS = 10  # about this many permutations must reach the statistic for the test to give up
_FIRST_BATCH, _LARGEST_BATCH = 32, 2048
SMALLEST_LEVEL = 1e-5  # which takes millions of permutations
_MOST_ROWS, _MOST_COLUMNS, _NEIGHBOURS = 2000, 256, 5
_GRAM_WORK, _PERMUTATION_WORK = 2**32, 2**36  # pooled rows², times the columns or the permutations
_FEWEST_FOLDED, _FLOAT64_UP_TO = 1024, 128  # columns
_STRIP, _CENTRE_ROWS, _IN_CACHE = 256, 15, 8
_NEAR_TIE = 1e-5  # of the statistic's mean over the permutations
_LAST_BIT = 2.0**-23  # of float32
_MOST_ROUNDINGS = 3  # of one number; more values than this that close together are real detail


class ExactTest(NamedTuple):
    """A test of equal distributions. ``rejects`` proves a difference, of any size.

    Attributes:
        test: the part that gave the p-value: ``"columns"``, ``"neighbours"`` or ``"kernel"``.
        column: for the first of these, the position of the column that differs most.
    """

    p_value: float
    rejects: bool
    test: str
    column: int | None = None


def sequential_p_value(reached: Callable[[int], np.ndarray], delta: float) -> float:
    """Draw permutations until the test at level ``delta`` is decided, and return its p-value.

    For equal distributions, it is at most any t with probability at most t. They also stop early:
    the mean number of draws grows only like log(1/δ).

    Args:
        reached: draws this many new permutations, and says which reach the observed statistic.
        delta: the level.

    >>> sequential_p_value(lambda count: np.zeros(count, bool), 0.025) == 1 / 401
    True
    >>> sequential_p_value(lambda count: np.ones(count, bool), 0.025)
    1.0
    """
    most = math.ceil(_HITS / delta)
    enough = math.floor((most + 1) * delta)
    drawn = hits = 0
    while drawn < most:
        batch = min(max(drawn, _FIRST_BATCH), _LARGEST_BATCH, most - drawn)
        places = np.flatnonzero(reached(batch))
        if hits + len(places) >= enough:
            return (1 + enough) / (2 + drawn + int(places[enough - hits - 1]))
        drawn, hits = drawn + batch, hits + len(places)
    return (1 + hits) / (1 + most)


@serial_blas()
def equality_test(
    x: chex.Array,
    y: chex.Array,
    gap: Gap,
    unit: float,
    delta: float,
    generator: np.random.Generator,
) -> ExactTest | None:
    """Test whether two samples have one distribution: by columns, by neighbours and by a kernel.

    Args:
        x, y: flat rows, all independent.
        gap: the kernel, for squared distances in units of ``unit``².
        unit: a length that is fixed without the rows.
        delta: the chance of rejecting equal distributions, at most.
        generator: draws the subsets and the permutations.

    Returns:
        The test's outcome, or ``None`` if ``delta`` is below ``SMALLEST_LEVEL``.
    """
    if delta < SMALLEST_LEVEL:
        return None
    most = min(_MOST_ROWS, math.isqrt(_PERMUTATION_WORK // math.ceil(_HITS / delta)) // 2)
    pool, found = _Pool(on_host(x), on_host(y), most, generator), []
    for p_value, test, column in _tests(pool, gap, unit, delta):
        found.append(ExactTest(min(1.0, p_value), p_value <= delta, test, column))
        if found[-1].rejects:  # the others could only lower the p-value, so it stays valid
            break
    return min(found, key=lambda outcome: outcome.p_value)


class _Pool:
    """Subsets of both samples, shuffled together.

    Whatever is computed from these rows alone is blind to their sides, and so are its rounding and
    its ties. Only ``in_x`` and ``weights`` know the sides.
    """

    def __init__(
        self, x: np.ndarray, y: np.ndarray, most: int, generator: np.random.Generator
    ) -> None:
        n, m = min(len(x), most), min(len(y), most)
        self.in_x, self.width = generator.permutation(n + m) < n, x.shape[1]
        self.weights = np.where(self.in_x, float(m), -float(n))  # whole, so that ties are exact
        self._x, self._y, self._generator = x, y, generator
        self._i, self._j = (generator.choice(len(z), k, replace=False) for z, k in ((x, n), (y, m)))
        self._signs = generator.choice([-1.0, 1.0], (self.width, 1))

    def columns(self, part: slice, join: bool) -> tuple[np.ndarray, int]:
        """Return some columns, one a row, and the most distinct values that were joined in one."""
        from_x, from_y = self._x[self._i, part], self._y[self._j, part]
        rows = np.empty((len(self.in_x), from_x.shape[1]))
        rows[self.in_x], rows[~self.in_x] = from_x, from_y
        columns, rounded = rows.T.copy(), "f" in (from_x.dtype.kind, from_y.dtype.kind)
        return columns, _join_roundings(columns) if join and rounded else 1

    def squared_distances(self, unit: float, join: bool) -> tuple[list[np.ndarray], int]:
        """Return strips of their upper triangle, and the most distinct values joined in one."""
        count, most_joined = len(self.in_x), 1
        width = min(self.width, max(_GRAM_WORK // count**2, _FEWEST_FOLDED))
        folded = np.zeros((width, count), np.float64 if width <= _FLOAT64_UP_TO else np.float32)

        @np.errstate(all="ignore")
        def centred(part: slice) -> tuple[np.ndarray, np.ndarray, int]:
            columns, joined = self.columns(part, join)
            columns -= np.median(columns[:, :_CENTRE_ROWS], axis=1, keepdims=True)
            columns *= self._signs[part] / unit
            return np.arange(*part.indices(self.width)), columns.astype(folded.dtype), joined

        @np.errstate(all="ignore")
        def strip(start: int) -> np.ndarray:
            own = slice(start, start + _STRIP)
            squared = folded[:, own].T @ folded[:, start:]
            squared *= -2
            squared += norms[start:]
            squared += norms[own, None]
            squared[squared <= noise * norms[own, None]] = 0  # so that equal rows tie
            return squared

        with np.errstate(all="ignore"):
            # Adding up columns of random signs keeps the distances on average.
            for places, columns, joined in _each(centred, [*chunks(self.width, _IN_CACHE * count)]):
                folded[places % width] += columns
                most_joined = max(most_joined, joined)
            norms = np.einsum("ij,ij->j", folded, folded)
        noise = 8 * math.sqrt(width + 16) * np.finfo(folded.dtype).eps
        return [*_each(strip, range(0, count, _STRIP))], most_joined

    def p_value(self, statistic: Statistic, near_tie: float, delta: float) -> float:
        """Return the p-value of a statistic of the weights, from random permutations of them."""
        threshold = statistic(self.weights[None])[0] - near_tie

        def reached(count: int) -> np.ndarray:
            shuffled = self._generator.permuted(np.tile(self.weights, (count, 1)), axis=1)
            return ~(statistic(shuffled) < threshold)  # so NaN counts against rejecting

        return sequential_p_value(reached, delta)


def _tests(
    pool: _Pool, gap: Gap, unit: float, delta: float
) -> Iterator[tuple[float, str, int | None]]:
    """Yield each test's p-value over its fraction of the level, the cheapest test first."""
    fraction = 1 / 2
    if pool.width <= _MOST_COLUMNS:
        fraction, (columns, _) = 1 / 4, pool.columns(slice(None), join=True)
        x, y = columns[:, pool.in_x], columns[:, ~pool.in_x]
        worst = int(np.argmax([*map(ks_distance, x, y)]))  # all have one size, so its p is least
        yield ks_p_value(x[worst], y[worst]) * pool.width / fraction, "columns", worst
    strips, most_joined = pool.squared_distances(unit, join=True)
    p_value = pool.p_value(_neighbour_statistic(strips), 0.0, fraction * delta)
    yield p_value / fraction, "neighbours", None
    if most_joined > _MOST_ROUNDINGS:
        strips, _ = pool.squared_distances(unit, join=False)
    yield 2 * pool.p_value(*_kernel_statistic(strips, gap, pool.weights), delta / 2), "kernel", None


@np.errstate(over="ignore")
def _join_roundings(columns: np.ndarray) -> int:
    """Give values that differ in float32's last bit the least of them. Return the most joined."""
    ordered, most = np.sort(columns), 1
    steps, limits = np.diff(ordered), _LAST_BIT * np.abs(ordered[:, [0, -1]]).max(axis=1)
    for j in np.flatnonzero(((steps > 0) & (steps <= limits[:, None])).any(axis=1)):
        values = ordered[j, np.append(True, steps[j] > 0)]
        places, apart = np.arange(len(values)), np.append(True, np.diff(values) > limits[j])
        first = np.maximum.accumulate(places * apart)
        moved = np.isin(columns[j], values[~apart])
        columns[j, moved] = values[first[values.searchsorted(columns[j, moved])]]
        most = max(most, 1 + int((places - first).max()))
    return most


def _neighbour_statistic(strips: list[np.ndarray]) -> Statistic:
    """Return wᵀAw, where A joins each row to its nearest others. Earlier rows win ties."""
    count = strips[0].shape[1]

    def nearest(number: int) -> np.ndarray:
        own = np.arange(len(strips[number]))
        above = (strips[k][:, (number - k) * _STRIP :][:, : len(own)].T for k in range(number))
        squared = np.ascontiguousarray(np.hstack([*above, strips[number]]))
        found = [number * _STRIP + own]
        for _ in range(min(_NEIGHBOURS, count - 1)):
            squared[own, found[-1]] = np.inf
            found.append(squared.argmin(axis=1))
        return np.stack(found[1:], axis=1)

    ends = np.concatenate([*_each(nearest, range(len(strips)))])
    starts = np.arange(count + 1) * ends.shape[1]
    graph = csr_array((np.ones(ends.size), ends.ravel(), starts), (count, count))
    return lambda weights: np.einsum("ij,ji->i", weights, graph @ weights.T)


def _kernel_statistic(
    strips: list[np.ndarray], gap: Gap, weights: np.ndarray
) -> tuple[Statistic, float]:
    """Return wᵀGw, and the shortfall that still counts as a tie. The strips are used up."""

    @np.errstate(all="ignore")
    def to_gaps(number: int) -> float:
        strips[number] = np.asarray(gap(strips[number]), np.float64)
        strips[number][:, :_STRIP] /= 2  # the diagonal block has no mirror image
        return float(strips[number].sum())

    def statistic(weights: np.ndarray) -> np.ndarray:
        @np.errstate(all="ignore")
        def part(number: int) -> np.ndarray:
            later = weights[:, number * _STRIP :]
            return np.vecdot(later[:, :_STRIP], later @ strips[number].T)

        return -2 * np.sum([*_each(part, range(len(strips)))], axis=0)

    # The statistic's mean over all permutations is the mean gap times the sum of squared weights.
    mean_gap = 2 * sum(_each(to_gaps, range(len(strips)))) / len(weights) ** 2
    return statistic, _NEAR_TIE * mean_gap * float(weights @ weights)


def _each(function: Callable[[Item], Output], items: Sequence[Item]) -> Iterator[Output]:
    return thread_map(function, items, min(core_count(), len(items)))
