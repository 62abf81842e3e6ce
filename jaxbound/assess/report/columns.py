"""A report's columns and pairs: their certificates, with events spelled as in the tables."""

import itertools
from collections.abc import Sequence

import numpy as np

from jaxbound.assess.report.column_shares import (
    ColumnShares,
    Gap,
    Quarters,
    ValueSet,
    certify_shares,
)
from jaxbound.assess.report.pair_shares import ABSENT, OTHER, Cells, certify_pairs
from jaxbound.assess.report.parts import (
    Clause,
    ColumnResult,
    Columns,
    Distribution,
    Event,
    PairResult,
    Pairs,
)
from jaxbound.runtime.progress import Progress
from jaxbound.stats.budget import Budget
from jaxbound.tables.mixed import MISSING, Mixed, commonest, is_missing, is_ordered, positions
from jaxbound.tables.typed import Column

_BARS, _MOST_UNSEEN, _ROWS_FOR_EDGES = 20, 100, 20_000


class ShareParts:
    """The columns and pairs of one table. ``fitted`` are rows that are never certified.

    ``known`` holds, for each column of categories, the codes that real rows have.
    """

    def __init__(
        self, columns: Sequence[Column], fitted: Mixed, known: Sequence[np.ndarray | None]
    ) -> None:
        self.columns, self.fitted, self.known = columns, fitted, known
        self.names = [column.name for column in columns]

    def certify_columns(
        self, x: Mixed, y: Mixed, quarters: Quarters, budget: Budget, progress: Progress
    ) -> Columns:
        results = Columns()
        for i, found in enumerate(certify_shares(x, y, self.fitted, self.names, quarters, budget)):
            column, known = self.columns[i], self.known[i]
            new = y[i][:0] if known is None else y[i][~np.isin(y[i], known)]
            results[column.name] = ColumnResult(
                column.name,
                column.kind,
                min(found.lower, found.upper),
                found.upper,
                found.estimate,
                tuple(_event(column, gap, x[i], y[i]) for gap in _in_reading_order(found)),
                _distribution(column, x[i], y[i]),
                tuple(map(column.show, commonest(new, _MOST_UNSEEN))),
            )
            progress("Columns", i + 1, len(self.names))
        return results

    def certify_pairs(
        self,
        x: Mixed,
        y: Mixed,
        quarters: Quarters,
        budget: Budget,
        columns: Columns,
        progress: Progress,
    ) -> Pairs:
        cells = [Cells.fit(column) for column in self.fitted]
        clauses = [_cell_clauses(*pair) for pair in zip(self.columns, cells, strict=True)]
        own, results = [columns[name].lower for name in self.names], []
        for found in certify_pairs(x, y, cells, quarters, budget):
            (a, b), lower = found.columns, min(found.lower, found.upper)
            # Two faulty columns can put a pair off by the sum of their cells' faults.
            explained = sum(m for m, i in zip(found.margins, (a, b), strict=True) if own[i] > 0)
            example = None
            if found.estimate:
                cell = clauses[a][found.cell[0]], clauses[b][found.cell[1]]
                example = Event(cell, *found.cell_shares, 0.0)
            ends, listed = (lower, found.upper), lower > max(explained, own[a], own[b])
            names = self.names[a], self.names[b]
            results.append(PairResult(names, *ends, found.estimate, example, listed))
            if b == len(cells) - 1:
                progress("Pairs", len(results), len(cells) * b // 2)
        return Pairs(results)


def _in_reading_order(found: ColumnShares) -> list[Gap]:
    """One value, or "missing", says more than a threshold or a set that is off by little more."""
    if found.fixed and found.fixed[0].lower >= found.lower / 2:
        return found.fixed
    return found.chosen + found.fixed


def _event(column: Column, gap: Gap, x: np.ndarray, y: np.ndarray) -> Event:
    shares_ = float(gap.data_share), float(gap.samples_share)
    return Event((_clause(column, gap.event, x, y),), *shares_, gap.lower)


def _clause(column: Column, event: ValueSet, x: np.ndarray, y: np.ndarray) -> Clause:
    if event.relation in ("at most", "above"):
        return Clause(column.name, event.relation, (column.show(event.threshold),))
    if event.relation == "not among":  # the gap is proved for all such values, not for those seen
        known = event.codes[event.codes != MISSING]
        return Clause(column.name, "not among", tuple(map(column.show, known)))
    held = np.concatenate([side[event.holds(side)] for side in (x, y)])
    if is_missing(held).all():
        return Clause(column.name, "missing")
    values = tuple(map(column.show, commonest(held)))
    return Clause(column.name, "among", values, bool((held == MISSING).any()))


def _bin_clauses(column: Column, edges: np.ndarray) -> list[Clause]:
    shown = [column.show(edge) for edge in edges]
    if not shown:
        return [Clause(column.name, "present")]
    return [
        Clause(column.name, "at most", (shown[0],)),
        *(Clause(column.name, "between", pair) for pair in itertools.pairwise(shown)),
        Clause(column.name, "above", (shown[-1],)),
    ]


def _cell_clauses(column: Column, cells: Cells) -> dict[int, Clause]:
    missing = {ABSENT: Clause(column.name, "missing")}
    if column.ordered:
        return dict(enumerate(_bin_clauses(column, cells.marks))) | missing
    values = tuple(map(column.show, cells.marks))
    single = {cell: Clause(column.name, "among", (value,)) for cell, value in enumerate(values)}
    return single | {OTHER: Clause(column.name, "not among", values)} | missing


def _distribution(column: Column, x: np.ndarray, y: np.ndarray) -> Distribution:
    # Some rows from all over place the bars, and all the rows fill them.
    some = np.concatenate([side[:: -(-len(side) // _ROWS_FOR_EDGES)] for side in (x, y)])
    if is_ordered(x):
        labels, bars = _ordered_bars(column, some, x, y)
    else:
        kept = commonest(some, _BARS)
        labels, bars = [*map(column.show, kept), "any other"], [positions(s, kept) for s in (x, y)]
    heights = [np.bincount(side, minlength=len(labels) + 1) / len(side) for side in bars]
    shown = heights[0] + heights[1] > 0
    shown[: len(labels)] |= is_ordered(x)  # an empty bin is part of the shape
    names = tuple(itertools.compress([*labels, "missing"], shown))
    return Distribution(names, *(tuple(side[shown].tolist()) for side in heights))


def _ordered_bars(
    column: Column, some: np.ndarray, x: np.ndarray, y: np.ndarray
) -> tuple[list[str], list[np.ndarray]]:
    """A bar for each value if there are few; otherwise bins of about equal width."""
    some = np.sort(some[~np.isnan(some)])
    values = np.unique(some)
    if len(values) <= _BARS and all((np.isin(s, values) | np.isnan(s)).all() for s in (x, y)):
        edges, labels = values[:-1], [*map(column.show, values)]
    else:
        edges = finite = some[np.isfinite(some)]
        if len(finite):
            low, high = finite[len(finite) // 100], finite[-1 - len(finite) // 100]
            weights = np.arange(1, _BARS) / _BARS
            grid = np.clip((1 - weights) * low + weights * high, low, high)
            edges = np.unique(finite[np.searchsorted(finite, grid, "right") - 1])
        labels = [clause.label for clause in _bin_clauses(column, edges)]
    bars = [np.where(np.isnan(s), len(labels), np.searchsorted(edges, s)) for s in (x, y)]
    return labels, bars
