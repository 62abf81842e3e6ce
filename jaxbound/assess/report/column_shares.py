"""How far each column is off, as a share of rows. docs/proofs/report.md has the proof.

The target is the largest gap between the two laws over a family of events: thresholds and
"missing" for an ordered column, and all sets of values for a column of categories.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from jaxbound.distances.witness import fit_and_test
from jaxbound.stats.budget import Budget
from jaxbound.stats.shares import lower_end, upper_end
from jaxbound.tables.mixed import MISSING, Mixed, commonest, is_missing, is_ordered

_FIXED_VALUES = 32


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
    """An event, its shares of all rows, and the least that its true shares differ by."""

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
) -> Iterator[ColumnShares]:
    """An interval for each column. ``fitted`` are rows that are in neither sample."""
    for_lower, for_upper = budget.split(["lower", "upper"])
    for_chosen, for_fixed = for_lower.split(["chosen events", "fixed events"])
    upper_delta, chosen_delta = for_upper.spend(len(names)), for_chosen.spend(len(names))
    for x, y, known, part in zip(data, samples, fitted, for_fixed.split(names), strict=True):
        events = _fixed_events(known)
        fixed_delta = part.spend(2 * len(events))  # a gap may have either sign
        fixed = _proved([_fixed_gap(event, x, y, fixed_delta) for event in events])
        chosen = _proved(_chosen_gap(x, y, quarters, chosen_delta))
        estimate = abs(largest_gap(x, y)[1])
        lower = max((gap.lower for gap in fixed + chosen), default=0.0)
        upper = upper_end(estimate, len(x), len(y), upper_delta)
        yield ColumnShares(lower, upper, estimate, chosen, fixed)


def largest_gap(x: np.ndarray, y: np.ndarray) -> tuple[ValueSet, float]:
    """The event whose shares differ most, and the data's share less the samples'.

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


def _fixed_events(fitted: np.ndarray) -> list[ValueSet]:
    """Small events, which a quarter of the rows would seldom choose."""
    if is_ordered(fitted):
        return [ValueSet("missing")]
    known = commonest(fitted)
    values = [ValueSet("among", codes=code) for code in known[:_FIXED_VALUES, None]]
    return [ValueSet("missing"), *values, ValueSet("not among", codes=np.append(known, MISSING))]


def _fixed_gap(event: ValueSet, x: np.ndarray, y: np.ndarray, delta: float) -> Gap:
    hits = int(np.count_nonzero(event.holds(x))), int(np.count_nonzero(event.holds(y)))
    p, q = hits[0] / len(x), hits[1] / len(y)
    return Gap(event, p, q, lower_end(hits, (len(x), len(y)), np.sign(p - q), delta))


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
