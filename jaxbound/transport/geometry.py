"""Euclidean distances between rows, and the c-transform of a potential.

Its value always comes from float64 differences. Cheaper arithmetic only rules out anchors a_j that
provably cannot give the minimum.
"""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np
from scipy.spatial.distance import cdist

from jaxbound.runtime.host import chunks, core_count, lengths, thread_map

_DIFFERENCES_UP_TO = 32  # dimensions; above, a matrix product is the faster way to distances
_CANCELLED = 1e-5  # a squared distance this far below the squared norms has lost too many digits
_CANCELLED_IN_FLOAT32 = 0.02
_WIDE = 4096  # dimensions
_ORDINARY = 1e10  # units from its inverse up to it leave room in float32
_FLOAT32_RESOLVES = 0.03  # of the rows' radius
_PROBES, _HEAD, _MOST_TILES = 32, 16, 8
_PRODUCTS_IN_FLIGHT = 2**23
_IN_CACHE = 32  # times smaller than a chunk

COMPACT_UP_TO = 4  # dimensions in which a chunk of rows can be small in every direction
_ROUNDOFF = 2.0**-24  # of float32
_RUN = 1024  # columns in one product; short sums have a tighter bound on their rounding
_TOO_FAR = 1e30


def cached_chunks(rows: np.ndarray) -> Iterator[slice]:
    """Cut slices so small that their temporary arrays stay in the CPU's cache."""
    return chunks(len(rows), _IN_CACHE * rows.shape[1])


def shrunk(rows: np.ndarray, center: np.ndarray, unit: float, dtype: type) -> np.ndarray:
    """Compute ``(rows − center) / unit``. The difference is taken in float64, and then rounded."""
    if not 1 / _ORDINARY < unit < _ORDINARY:
        return ((rows - center) / unit).astype(dtype)
    found: np.ndarray = np.empty(rows.shape, dtype)
    for part in cached_chunks(rows):
        np.subtract(rows[part], center, out=found[part], casting="same_kind")
        found[part] *= 1 / unit
    return found


def pair_distances(x: np.ndarray, i: np.ndarray, y: np.ndarray, j: np.ndarray) -> np.ndarray:
    """Compute ``‖x[i] − y[j]‖`` from float64 differences, as costs and witnesses need it."""
    if x.shape[1] > _WIDE:  # a row at a time, since gathering such rows costs more than Python
        differences = (np.subtract(x[a], y[b], dtype=np.float64) for a, b in zip(i, j, strict=True))
        return np.sqrt([row @ row for row in differences])
    found = np.empty(len(i))
    for part in chunks(len(i), _IN_CACHE * x.shape[1]):
        ends = x.take(i[part], axis=0), y.take(j[part], axis=0)
        found[part] = lengths(np.subtract(*ends, dtype=np.float64))
    return found


def _squares(x: np.ndarray, y: np.ndarray, dtype: type) -> tuple[np.ndarray, np.ndarray, float]:
    """Return squared distances by matrix products, the squared norms in them, and their unit."""
    unit = (float(cdist(x[:1], y[:1])[0, 0]) or 1.0) if dtype is np.float32 else 1.0

    def sums_over(columns: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        with np.errstate(all="ignore"):  # what overflows is recomputed
            a, b = (shrunk(rows[:, columns], x[0, columns], unit, dtype) for rows in (x, y))
            return np.vecdot(a, a)[:, None], np.vecdot(b, b), a @ b.T

    parts = list(chunks(x.shape[1], min(max(len(x), len(y)), 1024)))
    threads = min(core_count(), len(parts), 1 + _PRODUCTS_IN_FLIGHT // (len(x) * len(y)))
    norms_x, norms_y, products = np.zeros((len(x), 1)), np.zeros(len(y)), np.zeros((len(x), len(y)))
    with np.errstate(invalid="ignore"):
        for sums in thread_map(sums_over, parts, threads):
            for total, part in zip((norms_x, norms_y, products), sums, strict=True):
                total += part
        norms = norms_x + norms_y
        return norms - 2 * products, norms, unit


def distances(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Compute all distances, each good to about eight digits or more wherever the rows lie."""
    if x.shape[1] <= _DIFFERENCES_UP_TO:
        return cdist(x, y)
    squared, norms, _ = _squares(x, y, np.float64)
    i, j = np.nonzero(squared < _CANCELLED * norms)
    found = np.sqrt(np.abs(squared, out=squared), out=squared)
    found[i, j] = pair_distances(x, i, y, j)
    return found


def plan_costs(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Compute all distances to six digits or more, so that only near ties can change a plan."""
    if x.shape[1] > _WIDE:
        squared, norms, unit = _squares(x, y, np.float32)
        if np.all((squared > _CANCELLED_IN_FLOAT32 * norms + 1e-20) & np.isfinite(norms)):
            return unit * np.sqrt(squared)
    return distances(x, y)


def rough_distances(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Compute all distances in float32, in an arbitrary unit: good enough to choose edges by."""
    center = x.mean(axis=0)
    radius = max(cdist(center[None], rows).max() for rows in (x, y)) or 1.0
    nearest = np.median(distances(x[:: 1 + len(x) // _PROBES], y).min(axis=1))
    dtype = np.float32 if nearest > _FLOAT32_RESOLVES * radius else np.float64
    x, y = shrunk(x, center, radius, dtype), shrunk(y, center, radius, dtype)
    x_halves, y_halves = np.vecdot(x, x)[:, None] / 2, np.vecdot(y, y) / 2
    found = np.empty((len(x), len(y)), np.float32)

    def fill(part: slice) -> None:
        products = x[part] @ y.T
        for rows in cached_chunks(products):
            halves = x_halves[part][rows] + y_halves - products[rows]
            np.sqrt(np.abs(halves, dtype=np.float32), out=found[part][rows])

    list(thread_map(fill, chunks(len(x), 1 + len(y) // 4), min(core_count(), _MOST_TILES)))
    return found


def column_order(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Sort the columns by their values from the first row down.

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
class ReorderedRows:
    """A sample with its columns in another order. Only the rows that are asked for get copied."""

    rows: np.ndarray
    order: np.ndarray

    @property
    def dimension(self) -> int:
        return len(self.order)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: np.ndarray | slice) -> np.ndarray:
        return self.rows[index].take(self.order, axis=1, mode="clip")  # unchecked, so faster

    def along(self, axes: np.ndarray) -> np.ndarray:
        """Project every row on these axes."""
        return np.concatenate([self[part] @ axes for part in cached_chunks(self.rows)])


class Envelope:
    """The lower envelope of the cones ``‖z − a_j‖ − v_j``."""

    def __init__(self, anchors: np.ndarray, potentials: np.ndarray) -> None:
        self._anchors, self._potentials = anchors, potentials
        self._center = anchors.mean(axis=0)
        reach = max(cdist(self._center[None], anchors).max(), np.abs(potentials).max())
        self._unit = float(reach) or 1.0
        self._runs = [slice(start, start + _RUN) for start in range(0, anchors.shape[1], _RUN)]
        self._narrow = list(self._narrowed(anchors))
        self._narrow_potentials = (potentials / self._unit).astype(np.float32)
        # A sum in which no term is rounded more than k times errs by ku/(1 − ku) at most: once in
        # the product, and once in the norms. The 16 covers the casts and the sums around them.
        growth = (min(anchors.shape[1], _RUN) + len(self._runs) + 16) * _ROUNDOFF
        self._trusted = np.float32(1 - 2 * growth / (1 - growth))
        self._norms = self._trusted * sum(np.vecdot(run, run) for run in self._narrow)

    def __call__(self, z: np.ndarray) -> np.ndarray:
        if z.shape[1] <= COMPACT_UP_TO:
            return self._by_radius(z)
        floors, every = self._floors(z), np.arange(len(z))
        likeliest = floors.argmin(axis=1)
        values = self._terms(z, every, likeliest)
        floors[every, likeliest] = np.inf
        with np.errstate(over="ignore"):
            ceilings = (values / self._unit).astype(np.float32)
        ceilings += 16 * _ROUNDOFF * (1 + np.abs(ceilings))  # the rounding of roots and potentials
        rows, anchors = np.divmod(np.flatnonzero(floors <= ceilings[:, None]), floors.shape[1])
        np.minimum.at(values, rows, self._terms(z, rows, anchors))
        return values

    def _terms(self, z: np.ndarray, rows: np.ndarray, anchors: np.ndarray) -> np.ndarray:
        return pair_distances(z, rows, self._anchors, anchors) - self._potentials[anchors]

    def _by_radius(self, z: np.ndarray) -> np.ndarray:
        """Take the minimum of the few terms that come within these rows' diameter of the least."""
        center = z.mean(axis=0, keepdims=True)
        terms = cdist(center, self._anchors)[0] - self._potentials
        near = terms <= terms.min() + 2 * lengths(z - center).max()
        return (cdist(z, self._anchors[near]) - self._potentials[near]).min(axis=1)

    def _narrowed(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        for run in self._runs:
            yield shrunk(rows[:, run], self._center[run], self._unit, np.float32)

    def _floors(self, z: np.ndarray) -> np.ndarray:
        """Bound every term from below, from float32 matrix products, in the anchors' unit."""
        norms = np.zeros(len(z), np.float32)
        floors = np.zeros((len(z), len(self._anchors)), np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            for rows, anchors in zip(self._narrowed(z), self._narrow, strict=True):
                norms += np.vecdot(rows, rows)
                floors += rows @ anchors.T
            floors *= -2
            floors += self._norms
            floors += self._trusted * norms[:, None]
        floors[norms > _TOO_FAR] = 0  # too far for float32: nothing is ruled out
        np.sqrt(np.maximum(floors, 0, out=floors), out=floors)
        floors -= self._narrow_potentials
        return floors
