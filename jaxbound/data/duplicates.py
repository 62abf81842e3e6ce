"""Identical rows: merged before transport, and counted for the warning about copies."""

import math
from typing import NamedTuple

import numpy as np

from jaxbound.runtime.chunks import chunks

_NOTABLE_SHARE = 0.01


class DistinctRows(NamedTuple):
    """For each distinct row, how often each sample holds it and, if it does, where first."""

    x_count: np.ndarray
    y_count: np.ndarray
    x_index: np.ndarray
    y_index: np.ndarray

    @property
    def shared(self) -> int:
        """How many rows of y equal a row of x."""
        return int(self.y_count[self.x_count > 0].sum())

    @property
    def same_rows(self) -> bool:
        return np.array_equal(self.x_count, self.y_count)

    @property
    def notably_shared(self) -> bool:
        """Whether y repeats more of x than an independent sample of the same law would.

        Discrete data repeat by nature: a fresh row equals some row of x about as often as a row
        of x equals another (Good and Turing).
        """
        n, m = self.x_count.sum(), self.y_count.sum()
        expected = m * self.x_count[self.x_count > 1].sum() / n
        margin = max(_NOTABLE_SHARE * min(n, m), 4 * math.sqrt(expected * (1 + m / n)), 1)
        return self.same_rows or bool(self.shared - expected >= margin)


def _hashes(rows: np.ndarray) -> np.ndarray:
    odd = np.random.default_rng(0).integers(2**64, size=(2, rows.shape[1]), dtype=np.uint64) | 1
    parts = []
    for part in chunks(*rows.shape):
        bits = (rows[part] + 0.0).view(np.uint64)  # + 0.0 turns −0.0 into 0.0
        bits = (bits ^ (bits >> 32)) * odd[0]
        parts.append((bits ^ (bits >> 32)) @ odd[1])
    return np.concatenate(parts)


def distinct_rows(x: np.ndarray, y: np.ndarray) -> DistinctRows:
    """Group the rows of two float64 samples, in their order of first appearance."""
    n, positions = len(x), np.arange(len(x) + len(y))
    hashes = np.concatenate([_hashes(x), _hashes(y)])
    _, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    leader = first[inverse]

    def rows_at(index: np.ndarray) -> np.ndarray:
        return np.where((index < n)[:, None], x[index.clip(max=n - 1)], y[(index - n).clip(min=0)])

    followers = np.flatnonzero(leader != positions)
    for part in chunks(len(followers), x.shape[1]):  # a collision must never merge unequal rows
        index = followers[part]
        collided = index[(rows_at(index) != rows_at(leader[index])).any(axis=1)]
        leader[collided] = collided
    leads = leader == positions
    group, size = (np.cumsum(leads) - 1)[leader], int(leads.sum())
    y_index = np.full(size, len(y))
    np.minimum.at(y_index, group[n:], positions[: len(y)])
    counts = (np.bincount(part, minlength=size) for part in (group[:n], group[n:]))
    return DistinctRows(*counts, positions[leads], y_index)  # type: ignore[call-arg]
