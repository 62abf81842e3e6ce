"""Euclidean distances between rows, at three prices, and an order for the columns."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np
from scipy.spatial.distance import cdist

from jaxbound.runtime.chunks import chunks

_DIFFERENCES_UP_TO = 32  # dimensions; above, a matrix product is the faster way to distances
_CANCELLED = 1e-5  # a squared distance this far below the squared norms has lost too many digits
_FLOAT32_RESOLVES = 0.03  # of the rows' radius
_PROBES, _HEAD = 32, 16
_IN_CACHE = 32  # times smaller than a chunk


def cached_chunks(rows: np.ndarray) -> Iterator[slice]:
    """Slices so small that their temporary arrays stay in the CPU's cache."""
    return chunks(len(rows), _IN_CACHE * rows.shape[1])


def shrunk(rows: np.ndarray, center: np.ndarray, unit: float, dtype: type) -> np.ndarray:
    """``(rows − center) / unit``, rounded to ``dtype`` only at the end."""
    found: np.ndarray = np.empty(rows.shape, dtype)
    for part in cached_chunks(rows):
        np.multiply(rows[part] - center, 1 / unit, out=found[part], casting="same_kind")
    return found


def pair_distances(x: np.ndarray, i: np.ndarray, y: np.ndarray, j: np.ndarray) -> np.ndarray:
    """``‖x[i] − y[j]‖`` from float64 differences. Costs and witnesses are made of these alone."""
    found = np.empty(len(i))
    for part in chunks(len(i), _IN_CACHE * x.shape[1]):
        differences = x.take(i[part], axis=0)
        differences -= y.take(j[part], axis=0)
        found[part] = np.vecdot(differences, differences)
    return np.sqrt(found)


def distances(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """All distances, each good to at least eight digits wherever the rows lie."""
    if x.shape[1] <= _DIFFERENCES_UP_TO:
        return cdist(x, y)
    norms_x, norms_y, products = np.zeros(len(x)), np.zeros(len(y)), np.zeros((len(x), len(y)))
    for columns in chunks(x.shape[1], min(max(len(x), len(y)), 1024)):
        a, b = x[:, columns] - x[0, columns], y[:, columns] - x[0, columns]
        norms_x += np.vecdot(a, a)
        norms_y += np.vecdot(b, b)
        products += a @ b.T
    norms = norms_x[:, None] + norms_y
    squared = norms - 2 * products
    i, j = np.nonzero(squared < _CANCELLED * norms)
    found = np.sqrt(np.abs(squared, out=squared), out=squared)
    found[i, j] = pair_distances(x, i, y, j)
    return found


def rough_distances(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """All distances in float32, in an arbitrary unit: good enough to choose edges by."""
    center = x.mean(axis=0)
    radius = max(cdist(center[None], rows).max() for rows in (x, y)) or 1.0
    nearest = np.median(distances(x[:: 1 + len(x) // _PROBES], y).min(axis=1))
    dtype = np.float32 if nearest > _FLOAT32_RESOLVES * radius else np.float64
    x, y = shrunk(x, center, radius, dtype), shrunk(y, center, radius, dtype)
    # With two more columns, the product alone gives the squared distances.
    x = np.column_stack([-2 * x, np.vecdot(x, x), np.ones(len(x), dtype)])
    y = np.column_stack([y, np.ones(len(y), dtype), np.vecdot(y, y)])
    found = np.empty((len(x), len(y)), np.float32)
    for part in chunks(len(x), 1 + len(y) // 2):
        np.sqrt(np.abs(x[part] @ y.T, dtype=np.float32), out=found[part])
    return found


def column_order(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The columns, sorted by their values from the first row down.

    Random axes and the breaking of ties depend on the order of the columns. In this one, they
    depend only on what the columns hold.

    >>> column_order(np.array([[5, 5, 1], [9, 7, 8]]), np.zeros((1, 3))).tolist()
    [2, 1, 0]
    """

    def compare(i: int, j: int) -> int:
        for rows in (x, y):
            first = (rows[:, i] != rows[:, j]).argmax()
            if rows[first, i] != rows[first, j]:
                return -1 if rows[first, i] < rows[first, j] else 1
        return 0

    order = np.lexsort(x[:_HEAD][::-1])
    head = x[:_HEAD, order]
    ends = np.r_[0, 1 + np.flatnonzero((head[:, 1:] != head[:, :-1]).any(axis=0)), len(order)]
    for tie in np.flatnonzero(np.diff(ends) > 1):
        run = slice(ends[tie], ends[tie + 1])
        order[run] = sorted(order[run], key=functools.cmp_to_key(compare))
    return order


@dataclasses.dataclass(frozen=True)
class Points:
    """A sample with its columns in another order. Only the rows that are asked for get copied."""

    rows: np.ndarray
    order: np.ndarray

    @property
    def dimension(self) -> int:
        return len(self.order)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: np.ndarray | slice) -> np.ndarray:
        return self.rows[index].take(self.order, axis=1)

    def along(self, axes: np.ndarray) -> np.ndarray:
        """The coordinates of every row along these axes."""
        return np.concatenate([self[part] @ axes for part in chunks(*self.rows.shape)])
