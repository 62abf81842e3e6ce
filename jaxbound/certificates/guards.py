"""Signs that an interval would mislead. docs/proofs/guards.md says why they cost no δ."""

import functools

import chex
import numpy as np
from scipy.spatial.distance import cdist

from jaxbound.data.duplicates import first_equal_rows
from jaxbound.data.space import ColumnWeights
from jaxbound.runtime.streams import Seed, host_generator
from jaxbound.stats.shares import ks_p_value, proved_gap
from jaxbound.tables.mixed import Points, nearest_rows

ROWS_EXAMINED, _COLUMN_ROWS = 1024, 2000  # a side
_LEVEL = 0.01
_FEWEST_COPIED = 20  # distinct rows; a model that collapsed on a few has memorised nothing
_MOST_VALUES, _MOST_ORIGINALS = 2**24, 2**17
_MOST_COLUMNS = 256  # wider rows are pixels or embeddings, which have one unit
_FAR_OFF, _VISIBLE = 0.5, 0.25  # of a column's own standard deviation, and of the whole row's
_NEIGHBOURING_PAIRS = 64


class CopyGuard:
    """Tells whether samples nearly copy one half of the data more often than the other half do."""

    def __init__(self, rows: chex.Array, key: Seed) -> None:
        self._rows, self._key = rows, key
        shuffled = host_generator(key, "halves for near copies").permutation(len(rows))
        half, self._others = np.split(shuffled, [len(shuffled) // 2])
        affordable = min(_MOST_ORIGINALS, _MOST_VALUES // rows.shape[1])
        # Fewer originals are cheaper to search, but enough of the copies must still fall on them.
        self._half = half[: max(affordable, len(half) // 8)]

    def fires(self, samples: chex.Array) -> bool:
        """Say whether these flat samples look like memorised rows."""
        if len(self._half) < 2:
            return False
        picked = host_generator(self._key, "samples for near copies").permutation(len(samples))
        copied, count = self._copied(samples, picked)
        if len(np.unique(copied)) < min(_FEWEST_COPIED, len(self._half) / 4):
            return False
        by_chance, out_of = self._by_chance
        return proved_gap(len(copied), count, len(by_chance), out_of, _LEVEL) > 0

    @functools.cached_property
    def _by_chance(self) -> tuple[np.ndarray, int]:
        return self._copied(self._rows, self._others)

    @functools.cached_property
    def _distinct(self) -> np.ndarray:
        half = self._rows[self._half]
        return self._half[np.unique(first_equal_rows(half, half[:1]))]

    def _copied(self, rows: chex.Array, positions: np.ndarray) -> tuple[np.ndarray, int]:
        """Return the original of each near copy among some rows, and how many were examined."""
        some, originals = rows[positions[:ROWS_EXAMINED]], self._rows[self._distinct]
        found = nearest_rows(Points.of(np.asarray(some)), Points.of(np.asarray(originals)))
        return found.copies()[1], len(some)


def far_columns(x: chex.Array, y: chex.Array, weights: ColumnWeights | None) -> tuple[str, ...]:
    """Name the columns that are far off on their own scale, by too little to move the distance."""
    if weights is None or x.shape[1] > _MOST_COLUMNS or not (small := weights.small):
        return ()
    generator = np.random.default_rng(0)  # files come sorted
    x, y = (np.asarray(r[generator.permutation(len(r))[:_COLUMN_ROWS]], float) for r in (x, y))
    levels = (np.arange(_COLUMN_ROWS) + 0.5) / _COLUMN_ROWS
    ours, theirs = (np.quantile(r[:, small], levels, axis=0, method="inverted_cdf") for r in (x, y))
    moves, spreads = np.abs(ours - theirs).mean(axis=0), x.std(axis=0)
    # A constant column has no spread to go by, so its own size stands in.
    own = np.where(np.ptp(ours, axis=0) > 0, spreads[small], np.abs(ours[0]).clip(1))
    unseen = (moves > _FAR_OFF * own) & (moves < _VISIBLE * np.linalg.norm(spreads))
    suspects = np.array(small)[unseen]
    return tuple(
        weights.names[j] for j in suspects if ks_p_value(x[:, j], y[:, j]) <= _LEVEL / len(small)
    )


def share_noise(x: chex.Array, y: chex.Array) -> bool:
    """Say whether row i of one side is mostly nearer to row i of the other than to those around it.

    Sorted files are no nearer at i than just beside it, so they do not count.
    """
    if len(x) != len(y) or len(x) < _NEIGHBOURING_PAIRS:
        return False
    start = (len(x) - _NEIGHBOURING_PAIRS) // 2
    gaps = cdist(*(np.asarray(rows[start : start + _NEIGHBOURING_PAIRS]) for rows in (x, y)))
    return bool(np.mean(gaps.diagonal() < np.sort(gaps)[:, 1]) > 0.5)
