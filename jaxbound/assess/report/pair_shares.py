"""How far each pair of columns is off: the total variation of its cross table."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxbound.assess.report.column_shares import Quarters, SeenDeltas, worst_upper_end
from jaxbound.stats.budget import Budget
from jaxbound.stats.shares import cell_radius, lower_end, seen_lower_end, seen_upper_end, upper_end
from jaxbound.tables.mixed import Mixed, commonest, is_ordered, positions

_BINS = 6
OTHER, ABSENT, _CELLS = _BINS, _BINS + 1, _BINS + 2


class Binning(NamedTuple):
    """A column cut into at most 6 bins or commonest values, "other" and "missing".

    ``marks`` are the bins' upper edges, all but the last, or the values' codes.
    """

    marks: np.ndarray

    @classmethod
    def fit(cls, fitted: np.ndarray) -> "Binning":
        if not is_ordered(fitted):
            return cls(commonest(fitted, _BINS))
        known = np.sort(fitted[~np.isnan(fitted)])
        if len(values := np.unique(known)) <= _BINS:  # quantiles would merge the rare ones
            return cls(values[:-1])
        return cls(np.unique(known[(np.arange(1, _BINS) * len(known) - 1) // _BINS]))

    def of(self, column: np.ndarray) -> np.ndarray:
        if not is_ordered(column):
            cells = np.array([*range(len(self.marks)), OTHER, ABSENT], np.uint8)
            return cells[positions(column, self.marks)]
        cells = np.isnan(column) * np.uint8(ABSENT)
        for edge in self.marks:
            cells += column > edge
        return cells


class PairShares(NamedTuple):
    """One pair's interval, and its cross table as shares of the data and of the samples."""

    columns: tuple[int, int]
    lower: float
    upper: float
    estimate: float
    data: np.ndarray
    samples: np.ndarray

    @property
    def margins(self) -> list[float]:
        """The total variations of the two columns' own cells."""
        return [float(abs((self.data - self.samples).sum(axis)).sum() / 2) for axis in (1, 0)]


class _Counts(NamedTuple):
    """A pair's flat cross tables, in the first quarter of each sample and in the rest."""

    rest_x: np.ndarray
    first_x: np.ndarray
    rest_y: np.ndarray
    first_y: np.ndarray

    def shares(self, columns: tuple[int, int]) -> PairShares:
        """The tables and the estimate, with the trivial interval."""
        x, y = self.first_x + self.rest_x, self.first_y + self.rest_y
        p, q = ((side / side.sum()).reshape(_CELLS, _CELLS) for side in (x, y))
        return PairShares(columns, 0.0, 1.0, float(abs(p - q).sum() / 2), p, q)


def certify_pairs(
    data: Mixed, samples: Mixed, cells: list[Binning], quarters: Quarters, budget: Budget
) -> tuple[list[PairShares], float]:
    """Bound each pair at both ends, and the worst of them from above.

    ``cells`` were fitted on rows that are in neither sample.
    """
    sizes, count = (len(quarters.data), len(quarters.samples)), math.comb(len(cells), 2)
    for_lower, for_upper = budget.split(["lower", "upper"])
    for_each, for_worst = for_upper.split(["each", "the worst"])
    lower_delta, upper_delta = for_lower.spend(count), for_each.spend(count)
    first = int(quarters.data.sum()), int(quarters.samples.sum())
    rest, found = (sizes[0] - first[0], sizes[1] - first[1]), []
    for columns, counts in _cross_tables(data, samples, cells, quarters):
        event = counts.first_x * first[1] > counts.first_y * first[0]
        hits = int(counts.rest_x @ event), int(counts.rest_y @ event)
        pair = counts.shares(columns)
        upper = upper_end(pair.estimate, *sizes, upper_delta)
        found.append(pair._replace(lower=lower_end(hits, rest, 1, lower_delta), upper=upper))
    return found, worst_upper_end(found, sizes, for_worst)


def certify_seen_pairs(
    data: Mixed, samples: Mixed, cells: list[Binning], quarters: Quarters, budget: Budget
) -> tuple[list[PairShares], float]:
    """Do as :func:`certify_pairs`, where the samples may depend on the data in any way."""
    n, m, first = len(quarters.data), len(quarters.samples), int(quarters.samples.sum())
    deltas, found = SeenDeltas.of(budget, math.comb(len(cells), 2)), []
    for columns, counts in _cross_tables(data, samples, cells, quarters):
        pair = counts.shares(columns)
        radius = cell_radius(n, math.prod(len(cells[i].marks) + 2 for i in columns), deltas.radius)
        event = pair.data.ravel() * first > counts.first_y
        share, hits = float(pair.data.ravel() @ event), int(counts.rest_y @ event)
        lower = seen_lower_end(share, hits, m - first, 1, radius, deltas.lower)
        upper = seen_upper_end(pair.estimate, m, radius, deltas.upper)
        found.append(pair._replace(lower=lower, upper=upper))
    return found, max(pair.upper for pair in found)


def _cross_tables(
    data: Mixed, samples: Mixed, cells: list[Binning], quarters: Quarters
) -> Iterator[tuple[tuple[int, int], _Counts]]:
    coded = [
        np.concatenate([cut.of(x), cut.of(y)])
        for cut, x, y in zip(cells, data, samples, strict=True)
    ]
    part = np.concatenate([quarters.data, quarters.samples + np.uint8(2)]) * np.uint8(_CELLS**2)
    for a, b in itertools.combinations(range(len(cells)), 2):
        # One byte holds a row's sample, whether it is in the first quarter, and its two cells.
        counts = np.bincount(part + coded[a] * np.uint8(_CELLS) + coded[b], minlength=256)
        yield (a, b), _Counts(*counts.reshape(4, -1))
