"""How far each pair of columns is off: the total variation of its cross table."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxbound.assess.report.column_shares import Quarters
from jaxbound.stats.budget import Budget
from jaxbound.stats.shares import lower_end, upper_end
from jaxbound.tables.mixed import Mixed, commonest, is_ordered, positions

_BINS = 6
OTHER, ABSENT, _CELLS = _BINS, _BINS + 1, _BINS + 2


class Cells(NamedTuple):
    """A column cut into at most 6 bins or commonest values, "other" and "missing".

    ``marks`` are the bins' upper edges, all but the last, or the values' codes.
    """

    marks: np.ndarray

    @classmethod
    def fit(cls, fitted: np.ndarray) -> "Cells":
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
    """One pair's interval, and the cell of its cross table that differs most.

    ``margins`` are the total variations of the two columns' own cells.
    """

    columns: tuple[int, int]
    lower: float
    upper: float
    estimate: float
    margins: tuple[float, float]
    cell: tuple[int, int]
    cell_shares: tuple[float, float]


def certify_pairs(
    data: Mixed, samples: Mixed, cells: list[Cells], quarters: Quarters, budget: Budget
) -> Iterator[PairShares]:
    """An interval for each pair. ``cells`` were fitted on rows that are in neither sample."""
    n, m = len(quarters.data), len(quarters.samples)
    count = len(cells) * (len(cells) - 1) // 2
    lower_delta, upper_delta = (part.spend(count) for part in budget.split(["lower", "upper"]))
    coded = [
        np.concatenate([cut.of(x), cut.of(y)])
        for cut, x, y in zip(cells, data, samples, strict=True)
    ]
    margins = [_total_variation(column[:n], column[n:]) for column in coded]
    part = np.concatenate([quarters.data, quarters.samples + np.uint8(2)]) * np.uint8(_CELLS**2)
    first = int(quarters.data.sum()), int(quarters.samples.sum())
    for a, b in itertools.combinations(range(len(cells)), 2):
        # One byte holds a row's sample, whether it is in the first quarter, and its two cells.
        counts = np.bincount(part + coded[a] * np.uint8(_CELLS) + coded[b], minlength=256)
        rest_x, first_x, rest_y, first_y = counts.reshape(4, -1)
        event = first_x * first[1] > first_y * first[0]
        hits = int(rest_x @ event), int(rest_y @ event)
        lower = lower_end(hits, (n - first[0], m - first[1]), 1, lower_delta)
        p, q = (first_x + rest_x) / n, (first_y + rest_y) / m
        gaps = abs(p - q)
        estimate, worst = float(gaps.sum() / 2), int(gaps.argmax())
        yield PairShares(
            (a, b),
            lower,
            upper_end(estimate, n, m, upper_delta),
            estimate,
            (margins[a], margins[b]),
            divmod(worst, _CELLS),
            (float(p[worst]), float(q[worst])),
        )


def _total_variation(x: np.ndarray, y: np.ndarray) -> float:
    p, q = (np.bincount(side, minlength=_CELLS) / len(side) for side in (x, y))
    return float(abs(p - q).sum() / 2)
