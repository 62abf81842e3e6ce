"""How far each column and pair is off, in fractions of rows. See docs/proofs/report.md.

That is the largest gap between the two distributions over a family of events: thresholds and
"missing" for numbers and dates, and all sets of categories or of a cross table's cells.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from jaxbound.distances.distance import fit_and_test
from jaxbound.stats import shares as bounds
from jaxbound.stats.budget import Budget
from jaxbound.stats.shares import cell_radius, lower_end, threshold_radius, upper_end
from jaxbound.tables.mixed import MISSING, Mixed, commonest, is_missing, is_ordered, positions

_FIXED_SHARE = 0.002  # of the fitted rows: a category this common is an event of its own
_TESTED_ROWS = 2000  # a side, in the exact test
_SEEN_VALUES = 62  # with "other" and "missing", as many cells as a pair has

_BINS = 6
OTHER, ABSENT, _CELLS = _BINS, _BINS + 1, _BINS + 2


class ValueSet(NamedTuple):
    """A set of one column's values."""

    relation: Literal["missing", "at most", "above", "among", "not among"]
    threshold: float = math.nan
    codes: np.ndarray = np.zeros(0, int)

    def holds(self, column: np.ndarray) -> np.ndarray:
        match self.relation:
            case "missing":
                return is_missing(column)
            case "at most":
                return column <= self.threshold
            case "above":
                return column > self.threshold
            case "among" if len(self.codes) == 1:
                return column == self.codes[0]
        return np.isin(column, self.codes, invert=self.relation == "not among")


class Gap(NamedTuple):
    """An event, its fractions of both sides, and the least that the true ones differ by."""

    event: ValueSet
    data_share: float
    samples_share: float
    lower: float


class ColumnShares(NamedTuple):
    """``chosen`` and ``fixed`` hold the gaps that are proved, the largest first."""

    lower: float
    upper: float
    estimate: float
    chosen: list[Gap]
    fixed: list[Gap]
    p_value: float | None = None
    test_rejects: bool = False
    merged: float = 0.0


class SeenDeltas(NamedTuple):
    """One column's or pair's δ: for the data's sampling error, and the samples' in each bound."""

    radius: float
    lower: float
    upper: float

    @classmethod
    def of(cls, budget: Budget, members: int) -> "SeenDeltas":
        for_data, for_samples = budget.split(["data", "samples"])
        ends = for_samples.split(["lower", "upper"])
        return cls(*(part.spend(members) for part in (for_data, *ends)))


class Quarters(NamedTuple):
    """Masks of the rows that choose an event. The other rows count it."""

    data: np.ndarray
    samples: np.ndarray


def first_quarters(n: int, m: int, generator: np.random.Generator) -> Quarters:
    masks = np.zeros(n, bool), np.zeros(m, bool)
    for mask in masks:
        mask[fit_and_test(len(mask), len(mask) // 4, generator)[0]] = True
    return Quarters(*masks)


def certify_shares(
    data: Mixed,
    samples: Mixed,
    fitted: Mixed,
    names: Sequence[str],
    quarters: Quarters,
    budget: Budget,
    generator: np.random.Generator,
) -> tuple[list[ColumnShares], float]:
    """Bound each column at both ends, and the worst of them from above.

    ``fitted`` are rows that are in neither sample.
    """
    sizes = len(quarters.data), len(quarters.samples)
    for_lower, for_upper = budget.split(["lower", "upper"])
    for_chosen, for_fixed = for_lower.split(["chosen events", "fixed events"])
    for_each, for_worst = for_upper.split(["each", "the worst"])
    upper_delta, chosen_delta = for_each.spend(len(names)), for_chosen.spend(len(names))
    tested = [generator.choice(size, min(size, _TESTED_ROWS), replace=False) for size in sizes]
    found = []
    for x, y, known, part in zip(data, samples, fitted, for_fixed.split(names), strict=True):
        fixed = _proved(_fixed_gaps(x, y, known, part))
        chosen = _proved(_chosen_gap(x, y, quarters, chosen_delta))
        estimate = abs(largest_gap(x, y)[1])
        lower = max((gap.lower for gap in fixed + chosen), default=0.0)
        upper, p_value = upper_end(estimate, *sizes, upper_delta), None
        if is_ordered(x) and not lower:
            # If the distributions are equal the upper bound cannot fail, so the test reuses its δ.
            p_value = bounds.ks_p_value(x[tested[0]], y[tested[1]])
        rejects = p_value is not None and p_value <= upper_delta
        found.append(ColumnShares(lower, upper, estimate, chosen, fixed, p_value, rejects))
    return found, worst_upper_end(found, sizes, for_worst)


def worst_upper_end(
    members: "Sequence[ColumnShares | PairShares]", sizes: tuple[int, int], budget: Budget
) -> float:
    """Bound the worst member. All their events are one family, so δ is not divided among them."""
    together = upper_end(max(member.estimate for member in members), *sizes, budget.spend())
    return min(together, max(member.upper for member in members))


def certify_seen_shares(
    data: Mixed, samples: Mixed, fitted: Mixed, quarters: Quarters, budget: Budget
) -> tuple[list[ColumnShares], float]:
    """Do as :func:`certify_shares`, where the samples may depend on the data in any way."""
    deltas = SeenDeltas.of(budget, len(data))
    columns = zip(data, samples, fitted, strict=True)
    found = [_seen_column(*column, quarters.samples, deltas) for column in columns]
    return found, max(column.upper for column in found)


def _seen_column(
    x: np.ndarray, y: np.ndarray, fitted: np.ndarray, quarter: np.ndarray, deltas: SeenDeltas
) -> ColumnShares:
    cells_x, cells_y, kept = x, y, None
    if is_ordered(x):
        radius = threshold_radius(len(x), deltas.radius)
    else:
        kept = commonest(fitted, _SEEN_VALUES)
        cells_x, cells_y = positions(x, kept), positions(y, kept)
        radius = cell_radius(len(x), len(kept) + 2, deltas.radius)
    estimate, chosen = abs(largest_gap(cells_x, cells_y)[1]), []
    if quarter.any():
        event, gap = largest_gap(cells_x, cells_y[quarter])
        event = event if kept is None else _values_in(event.codes, kept)
        share, on_y = float(event.holds(x).mean()), event.holds(y)
        counts = int(on_y[~quarter].sum()), int((~quarter).sum())
        lower = bounds.seen_lower_end(share, *counts, np.sign(gap), radius, deltas.lower)
        chosen = _proved([Gap(event, share, float(on_y.mean()), lower)])
    upper = bounds.seen_upper_end(estimate, len(y), radius, deltas.upper)
    merged = 0.0 if kept is None else float(np.mean(cells_x == len(kept)))
    lower = chosen[0].lower if chosen else 0.0
    return ColumnShares(lower, upper, estimate, chosen, [], merged=merged)


def _values_in(cells: np.ndarray, kept: np.ndarray) -> ValueSet:
    """Return the values in some cells, which are numbered as ``positions`` does."""
    codes = np.append(kept, MISSING)
    inside = np.isin([*range(len(kept)), len(kept) + 1], cells)
    if len(kept) in cells:
        return ValueSet("not among", codes=codes[~inside])
    return ValueSet("among", codes=codes[inside])


def largest_gap(x: np.ndarray, y: np.ndarray) -> tuple[ValueSet, float]:
    """Return the event that differs most, and its fraction of the data less that of the samples.

    >>> event, gap = largest_gap(np.array([1.0, 2, 3, 4]), np.array([3.0, 4, 5, 6]))
    >>> event.relation, event.threshold, gap
    ('at most', 2.0, 0.5)
    """
    return _largest_threshold(x, y) if is_ordered(x) else _largest_set(x, y)


def _largest_threshold(x: np.ndarray, y: np.ndarray) -> tuple[ValueSet, float]:
    # Gaps are whole multiples of 1/(nm), so that ties are exact and the simplest event wins them.
    n, m = len(x), len(y)
    x, y = (np.sort(side[~np.isnan(side)]) for side in (x, y))
    present = len(x) * m - len(y) * n
    best, gap = ValueSet("missing"), -present
    for side in (x, y):
        if len(side):
            steps = side[np.append(side[1:] != side[:-1], True)]
            below = np.searchsorted(x, steps, "right") * m - np.searchsorted(y, steps, "right") * n
            for event, gaps in ((ValueSet("at most"), below), (ValueSet("above"), present - below)):
                at = np.argmax(abs(gaps))
                if abs(gaps[at]) > abs(gap):
                    best, gap = event._replace(threshold=float(steps[at])), int(gaps[at])
    return best, gap / (n * m)


def _largest_set(x: np.ndarray, y: np.ndarray) -> tuple[ValueSet, float]:
    size = max(x.max(), y.max()) - MISSING + 1
    in_x, in_y = (np.bincount(side - MISSING, minlength=size) for side in (x, y))
    gaps = in_x * len(y) - in_y * len(x)
    # Both sides have the same gap, and the one with fewer values is the easier to read.
    chosen = min(gaps > 0, gaps < 0, key=np.count_nonzero)
    event = ValueSet("among", codes=np.flatnonzero(chosen) + MISSING)
    return event, int(gaps[chosen].sum()) / (len(x) * len(y))


def _fixed_gaps(x: np.ndarray, y: np.ndarray, fitted: np.ndarray, budget: Budget) -> list[Gap]:
    """Bound the small events, which a quarter of the rows would seldom choose."""
    events = [ValueSet("missing")]
    if not is_ordered(fitted):
        known = commonest(fitted)
        counts = np.bincount(fitted - MISSING)[known - MISSING]
        frequent = known[counts >= _FIXED_SHARE * len(fitted)]
        events += [ValueSet("among", codes=code) for code in frequent[:, None]]
        events.append(ValueSet("not among", codes=np.append(known, MISSING)))
    delta, gaps = budget.spend(2 * len(events)), []  # a gap may have either sign
    for event in events:
        hits = int(np.count_nonzero(event.holds(x))), int(np.count_nonzero(event.holds(y)))
        p, q = hits[0] / len(x), hits[1] / len(y)
        gaps.append(Gap(event, p, q, lower_end(hits, (len(x), len(y)), p - q, delta)))
    return gaps


def _chosen_gap(x: np.ndarray, y: np.ndarray, quarters: Quarters, delta: float) -> list[Gap]:
    if not (quarters.data.any() and quarters.samples.any()):
        return []
    event, gap = largest_gap(x[quarters.data], y[quarters.samples])
    on_x, on_y = event.holds(x), event.holds(y)
    rest_x, rest_y = on_x[~quarters.data], on_y[~quarters.samples]
    hits = int(rest_x.sum()), int(rest_y.sum())
    lower = lower_end(hits, (len(rest_x), len(rest_y)), np.sign(gap), delta)
    return [Gap(event, float(on_x.mean()), float(on_y.mean()), lower)]


def _proved(gaps: list[Gap]) -> list[Gap]:
    return sorted((gap for gap in gaps if gap.lower > 0), key=lambda gap: -gap.lower)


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
    """One pair's interval, and its cross table as fractions of the data and of the samples."""

    columns: tuple[int, int]
    lower: float
    upper: float
    estimate: float
    data: np.ndarray
    samples: np.ndarray
    cell: int | None = None  # the flat position of a cell that is proved to differ


class _Counts(NamedTuple):
    """A pair's flat cross tables, in the first quarter of each sample and in the rest."""

    rest_x: np.ndarray
    first_x: np.ndarray
    rest_y: np.ndarray
    first_y: np.ndarray


def certify_pairs(
    data: Mixed, samples: Mixed, cells: list[Binning], quarters: Quarters, budget: Budget
) -> tuple[list[PairShares], float]:
    """Bound each pair at both ends, and the worst of them from above.

    ``cells`` were fitted on rows that are in neither sample.
    """
    sizes, count = (len(quarters.data), len(quarters.samples)), math.comb(len(cells), 2)
    for_lower, for_upper = budget.split(["lower", "upper"])
    for_each, for_worst = for_upper.split(["each", "the worst"])
    chosen_delta, cells_delta = (p.spend(count) for p in for_lower.split(["chosen", "cells"]))
    upper_delta = for_each.spend(count)
    first = int(quarters.data.sum()), int(quarters.samples.sum())
    rest, found = (sizes[0] - first[0], sizes[1] - first[1]), []
    for pair, counts in _cross_tables(data, samples, cells, quarters):
        event = counts.first_x * first[1] > counts.first_y * first[0]
        hits = int(counts.rest_x @ event), int(counts.rest_y @ event)
        upper = upper_end(pair.estimate, *sizes, upper_delta)
        pair = pair._replace(lower=lower_end(hits, rest, 1, chosen_delta), upper=upper)
        possible = math.prod(len(cells[i].marks) + 2 for i in pair.columns)
        cell, lower = _worst_cell(counts, sizes, cells_delta / (2 * possible))
        found.append(pair._replace(lower=max(lower, pair.lower), cell=cell if lower else None))
    return found, worst_upper_end(found, sizes, for_worst)


def _worst_cell(counts: _Counts, sizes: tuple[int, int], delta: float) -> tuple[int, float]:
    """Bound the gap in the least likely cell. Every cell is a fixed event, in either direction."""
    x, y = counts.first_x + counts.rest_x, counts.first_y + counts.rest_y
    gaps = x / sizes[0] - y / sizes[1]
    cell = int(np.argmax(gaps**2 / np.maximum(x + y, 1)))
    return cell, lower_end((int(x[cell]), int(y[cell])), sizes, gaps[cell], delta)


def certify_seen_pairs(
    data: Mixed, samples: Mixed, cells: list[Binning], quarters: Quarters, budget: Budget
) -> tuple[list[PairShares], float]:
    """Do as :func:`certify_pairs`, where the samples may depend on the data in any way."""
    n, m, first = len(quarters.data), len(quarters.samples), int(quarters.samples.sum())
    deltas, found = SeenDeltas.of(budget, math.comb(len(cells), 2)), []
    for pair, counts in _cross_tables(data, samples, cells, quarters):
        possible = math.prod(len(cells[i].marks) + 2 for i in pair.columns)
        radius = cell_radius(n, possible, deltas.radius)
        event = pair.data.ravel() * first > counts.first_y
        share, hits = float(pair.data.ravel() @ event), int(counts.rest_y @ event)
        lower = bounds.seen_lower_end(share, hits, m - first, 1, radius, deltas.lower)
        upper = bounds.seen_upper_end(pair.estimate, m, radius, deltas.upper)
        found.append(pair._replace(lower=lower, upper=upper))
    return found, max(pair.upper for pair in found)


def _cross_tables(
    data: Mixed, samples: Mixed, cells: list[Binning], quarters: Quarters
) -> Iterator[tuple[PairShares, _Counts]]:
    """Yield each pair's tables and estimate, with the trivial interval, and its counts."""
    coded = [cut.of(np.append(x, y)) for cut, x, y in zip(cells, data, samples, strict=True)]
    part = np.concatenate([quarters.data, quarters.samples + np.uint8(2)]) * np.uint8(_CELLS**2)
    for a, b in itertools.combinations(range(len(cells)), 2):
        # One byte holds a row's sample, whether it is in the first quarter, and its two cells.
        flat = np.bincount(part + coded[a] * np.uint8(_CELLS) + coded[b], minlength=256)
        counts = _Counts(*flat.reshape(4, -1))
        x, y = counts.first_x + counts.rest_x, counts.first_y + counts.rest_y
        p, q = ((side / side.sum()).reshape(_CELLS, _CELLS) for side in (x, y))
        yield PairShares((a, b), 0.0, 1.0, float(abs(p - q).sum() / 2), p, q), counts
