"""A permutation test of equal distributions. docs/proofs/exact-test.md has its proof.

It runs in NumPy, since its sizes change from call to call, and XLA would compile each of them.
"""

import math
from collections.abc import Callable

import chex
import numpy as np

from jaxbound.distances.distance import ExactTest
from jaxbound.distances.kernel_sums import Gap
from jaxbound.runtime.devices import on_host
from jaxbound.runtime.host import chunks, core_count, serial_blas, thread_map

_HITS = 10  # about this many permutations must reach the statistic for the test to give up
_FIRST_BATCH, _LARGEST_BATCH = 32, 2048
SMALLEST_LEVEL = 1e-5  # which takes a million permutations
_MOST_ROWS = 2000  # a side
_GRAM_WORK, _PERMUTATION_WORK = 2**32, 2**36  # pooled rows², times the columns or the permutations
_FEWEST_FOLDED = 1024  # columns
_FLOAT64_UP_TO = 128  # columns
_STRIP, _CENTRE_ROWS, _IN_CACHE = 256, 15, 16
_NEAR_TIE = 1e-5  # of the statistic's mean over the permutations


def permutation_count(delta: float) -> int:
    """Return how many permutations a test at level ``delta`` draws at most."""
    return math.ceil(_HITS / delta)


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
    most = permutation_count(delta)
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
def permutation_test(
    x: chex.Array,
    y: chex.Array,
    gap: Gap,
    unit: float,
    delta: float,
    generator: np.random.Generator,
) -> ExactTest | None:
    """Test whether two samples have one distribution, by a kernel distance on random subsets.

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
    pooled, signs = _pooled(on_host(x), on_host(y), subset_size(delta), unit, generator)
    gram = _UpperGram(pooled, gap)
    # The statistic's mean over all permutations is the mean gap times 1/n + 1/m.
    threshold = gram.statistics(signs[None])[0] - _NEAR_TIE * gram.mean * (signs @ signs)

    def reached(count: int) -> np.ndarray:
        shuffled = generator.permuted(np.broadcast_to(signs, (count, len(signs))), axis=1)
        return ~(gram.statistics(shuffled) < threshold)  # so NaN counts against rejecting

    p_value = sequential_p_value(reached, delta)
    return ExactTest(p_value, p_value <= delta)


def subset_size(delta: float) -> int:
    """Return the most rows a side that the test uses, which bounds its time and memory.

    >>> subset_size(0.025), subset_size(1e-3), subset_size(1e-5)
    (2000, 1310, 131)
    """
    return min(_MOST_ROWS, math.isqrt(_PERMUTATION_WORK // permutation_count(delta)) // 2)


def _pooled(
    x: np.ndarray, y: np.ndarray, most: int, unit: float, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Shuffle subsets of both samples together. Return the rows, and 1/n or −1/m for each.

    Whatever is computed from these rows alone is blind to their sides, and so is its rounding.
    """
    n, m = min(len(x), most), min(len(y), most)
    in_x, index = generator.permutation(n + m) < n, np.empty(n + m, int)
    index[in_x] = generator.choice(len(x), n, replace=False)
    index[~in_x] = generator.choice(len(y), m, replace=False)

    def rows_at(part: slice) -> np.ndarray:
        sides = zip(in_x[part], index[part], strict=True)
        return np.array([(x if first else y)[row] for first, row in sides], np.float64)

    width = min(x.shape[1], max(_GRAM_WORK // (n + m) ** 2, _FEWEST_FOLDED))
    pooled = np.empty((n + m, width), np.float64 if width <= _FLOAT64_UP_TO else np.float32)
    scales = generator.choice([-1 / unit, 1 / unit], x.shape[1])
    with np.errstate(all="ignore"):
        centre = np.median(rows_at(slice(_CENTRE_ROWS)), axis=0)
        for part in chunks(n + m, _IN_CACHE * x.shape[1]):
            rows = rows_at(part)
            rows -= centre
            rows *= scales
            pooled[part] = _folded(rows, width)
    return pooled, np.where(in_x, 1 / n, -1 / m)


def _folded(rows: np.ndarray, width: int) -> np.ndarray:
    """Add the columns up into ``width``. With random signs, that keeps distances on average."""
    for start in range(width, rows.shape[1], width):
        run = rows[:, start : start + width]
        rows[:, : run.shape[1]] += run
    return rows[:, :width]


class _UpperGram:
    """The gaps among some rows, in strips of the upper triangle. Diagonal blocks are halved."""

    def __init__(self, rows: np.ndarray, gap: Gap) -> None:
        self._starts = range(0, len(rows), _STRIP)
        self._threads = min(core_count(), len(self._starts))
        with np.errstate(all="ignore"):
            norms = np.vecdot(rows, rows)
            noise = 8 * math.sqrt(rows.shape[1] + 16) * np.finfo(rows.dtype).eps * norms

        @np.errstate(all="ignore")
        def strip(start: int) -> np.ndarray:
            own = slice(start, start + _STRIP)
            squared = rows[own] @ rows[start:].T
            squared *= -2
            squared += norms[start:]
            squared += norms[own, None]
            squared[squared <= noise[own, None]] = 0  # so that equal rows tie
            gaps = np.asarray(gap(squared), np.float64)
            gaps[:, :_STRIP] /= 2
            return gaps

        self._strips = list(thread_map(strip, self._starts, self._threads))
        self.mean = 2 * sum(float(gaps.sum()) for gaps in self._strips) / len(rows) ** 2

    def statistics(self, signs: np.ndarray) -> np.ndarray:
        """Return the squared kernel distance for each row of ``signs``."""

        @np.errstate(all="ignore")
        def part(start: int) -> np.ndarray:
            against_later = signs[:, start:] @ self._strips[start // _STRIP].T
            return np.vecdot(signs[:, start : start + _STRIP], against_later)

        return -2 * np.sum(list(thread_map(part, self._starts, self._threads)), axis=0)
