"""Identical rows: merged before transport, and counted for the warning about copies.

docs/proofs/duplicates.md proves how rarely independent samples raise that warning.
"""

import math
from typing import NamedTuple

import chex
import jax
import numpy as np
from scipy.special import gammaln, xlogy

from jaxbound.runtime.host import chunks

_CACHE_FRACTION = 16  # of a chunk, so that the temporary arrays stay in the CPU's cache

# The false alarms allowed to each of three tests. They add up to 1%.
_SAME_LEVEL, _SPREAD_LEVEL, _REPLAY_LEVEL = 0.0011, 0.0085, 0.0004
_NOTABLE_SHARE = 0.01
_FEWEST_REPLAYED = 5  # a few lone rows may just be rare atoms, such as the corners of a box
_GLANCE = 64  # columns
_TILTS = np.geomspace(1e-3, 40, 64)[:, None]


def host_view(rows: chex.Array) -> chex.Array:
    """A NumPy view of a JAX array that is in the host's memory anyway; other arrays as they are."""
    if isinstance(rows, jax.Array) and [device.platform for device in rows.devices()] == ["cpu"]:
        return np.asarray(rows)
    return rows


def row_hashes(rows: chex.Array) -> np.ndarray:
    """Hash flat rows in 64 bits. Equal rows get equal hashes, whatever their type."""
    odd = np.random.default_rng(0).integers(2**64, size=(2, rows.shape[1]), dtype=np.uint64) | 1
    hashes = np.empty(len(rows), np.uint64)
    fraction = 1 if isinstance(rows, jax.Array) else _CACHE_FRACTION
    for part in chunks(len(rows), fraction * rows.shape[1]):
        bits = (np.asarray(rows[part], np.float64) + 0.0).view(np.uint64)  # −0.0 becomes 0.0
        bits = (bits ^ (bits >> 32)) * odd[0]
        hashes[part] = (bits ^ (bits >> 32)) @ odd[1]
    return hashes


class DistinctRows(NamedTuple):
    """For each distinct row, how often each sample holds it and, if it does, where first."""

    x_count: np.ndarray
    y_count: np.ndarray
    x_index: np.ndarray
    y_index: np.ndarray
    log_orders: float  # if the samples are equal row by row, of the orders that sorting leaves open

    @property
    def shared(self) -> int:
        """How many rows of y equal a row of x."""
        return int(self.y_count[self.x_count > 0].sum())

    @property
    def same_rows(self) -> bool:
        return np.array_equal(self.x_count, self.y_count)

    @property
    def notably_shared(self) -> bool:
        """Whether y repeats more of x than an independent sample would.

        For independent samples of one distribution, of any sizes, the chance is at most 1%: given
        the pooled rows, every way to deal them between x and y is equally likely.
        """
        if self.same_rows and chance_of_same(self.x_count, self.log_orders) <= _SAME_LEVEL:
            return True
        n, m = int(self.x_count.sum()), int(self.y_count.sum())
        if self.shared < _NOTABLE_SHARE * min(n, m):
            return False
        pooled, share = self.x_count + self.y_count, n / (n + m)
        sizes, copied = pooled[pooled > 1], self.x_count[self.y_count > 0]
        # Chance repeats rows within each sample too; copying repeats them only across the two.
        in_both = 1 - share**sizes - (1 - share) ** sizes
        if _chance_of_hits(np.sum(copied > 0), in_both, int(sizes.sum()), n, m) <= _SPREAD_LEVEL:
            return True
        # Or a few rows of continuous data are each copied many times.
        lone, repeated = np.sum(copied == 1), self.x_count[self.x_count > 1].sum()
        if lone < _FEWEST_REPLAYED or repeated > _NOTABLE_SHARE * n:
            return False
        once_in_x = sizes * share * (1 - share) ** (sizes - 1)
        return _chance_of_hits(lone, once_in_x, int(sizes.sum()), n, m) <= _REPLAY_LEVEL

    @property
    def x_holds_y(self) -> bool:
        """Whether y seems to be taken from x. Tiny samples get no benefit of the doubt."""
        inside = self.x_count.max() == 1 and self.shared == self.y_count.sum()
        return bool(inside) or self.same_rows or self.notably_shared


def chance_of_same(counts: np.ndarray, log_orders: float = 0.0) -> float:
    """Bound the chance that twice these counts, dealt in two halves, give equal samples.

    With ``log_orders``, that they also come in the same one of that many orders.
    """
    return math.exp(2 * log_arrangements(counts) - log_arrangements(2 * counts) - log_orders)


def log_arrangements(counts: np.ndarray) -> float:
    """Count the distinct sequences that hold each value this often, as a logarithm."""
    return gammaln(counts.sum() + 1) - gammaln(counts + 1).sum()


def _log_unsorted_orders(values: np.ndarray) -> float:
    """Files come sorted, so only runs that no sort could have ordered count as shuffled.

    A sort by any key leaves blocks that share no value. The finest such blocks have the fewest
    orders.
    """
    places = np.arange(len(values))
    last = np.zeros(values.max() + 1, int)
    np.maximum.at(last, values, places)
    ends = np.flatnonzero(np.maximum.accumulate(last[values]) == places)
    return gammaln(np.diff(ends, prepend=-1) + 1).sum() - gammaln(np.bincount(values) + 1).sum()


def _chance_of_hits(hits: np.integer, chances: np.ndarray, rows: int, n: int, m: int) -> float:
    """A bound on the chance of this many hits, among groups that hold ``rows`` rows in all.

    ``chances`` are those of the groups if each row went to x by the toss of a coin. Chernoff's
    bound holds for tosses, and dealing exactly n rows raises a chance by a known factor at most.
    """
    values, groups = np.unique(chances, return_counts=True)
    log_tails = np.log1p(values * np.expm1(_TILTS)) @ groups - hits * _TILTS[:, 0]
    share = n / (n + m)

    def log_mode(tosses: int) -> float:
        heads = min(tosses, (tosses + 1) * n // (n + m))
        ways = gammaln(tosses + 1) - gammaln(heads + 1) - gammaln(tosses - heads + 1)
        return ways + xlogy(heads, share) + xlogy(tosses - heads, 1 - share)

    return math.exp(min(0.0, log_tails.min() + log_mode(n + m - rows) - log_mode(n + m)))


def _pooled_hashes(x: chex.Array, y: chex.Array) -> np.ndarray:
    """A few columns tell most wide rows apart, so only the others are hashed whole."""
    step = 1 + x.shape[1] // _GLANCE
    hashes = np.concatenate([row_hashes(rows[:, ::step]) for rows in (x, y)])
    if step == 1:
        return hashes
    _, inverse, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    for rows, start in ((x, 0), (y, len(x))):
        alike = np.flatnonzero(counts[inverse[start : start + len(rows)]] > 1)
        for part in chunks(len(alike), x.shape[1]):
            hashes[start + alike[part]] = row_hashes(rows[alike[part]])
    return hashes


def first_equal_rows(x: chex.Array, y: chex.Array) -> np.ndarray:
    """Return, for each row of x and then of y, the position of the first row that equals it."""
    hashes = _pooled_hashes(x, y)
    _, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    leader, n = first[inverse], len(x)
    dtype = x.dtype if x.dtype == y.dtype else np.float64

    def rows_at(index: np.ndarray) -> np.ndarray:
        rows, in_x = np.empty((len(index), x.shape[1]), dtype), index < n
        rows[in_x], rows[~in_x] = x[index[in_x]], y[index[~in_x] - n]
        return rows

    followers = np.flatnonzero(leader != np.arange(len(leader)))
    for part in chunks(len(followers), x.shape[1]):  # a collision must never merge unequal rows
        index = followers[part]
        collided = index[(rows_at(index) != rows_at(leader[index])).any(axis=1)]
        leader[collided] = collided
    return leader


def distinct_rows(x: chex.Array, y: chex.Array) -> DistinctRows:
    """Group the flat rows of two samples by value, in their order of first appearance.

    >>> found = distinct_rows(np.uint8([[1], [2], [2]]), np.float32([[2], [2.5]]))
    >>> found.x_count.tolist(), found.y_count.tolist(), found.shared
    ([1, 2, 0], [0, 1, 1], 1)
    """
    leader, n = first_equal_rows(host_view(x), host_view(y)), len(x)
    leads = leader == np.arange(len(leader))
    group, size = (np.cumsum(leads) - 1)[leader], int(leads.sum())
    y_index = np.full(size, len(y))
    np.minimum.at(y_index, group[n:], np.arange(len(y)))
    x_count, y_count = (np.bincount(part, minlength=size) for part in (group[:n], group[n:]))
    log_orders = _log_unsorted_orders(group[:n]) if np.array_equal(group[:n], group[n:]) else 0.0
    return DistinctRows(x_count, y_count, np.flatnonzero(leads), y_index, log_orders)
