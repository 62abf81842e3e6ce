"""A report's columns and pairs: their certificates, with events spelled as in the tables."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxbound.reports.inputs import Inputs
from jaxbound.reports.parts import (
    Clause,
    ColumnResult,
    Columns,
    CrossTable,
    Distribution,
    Event,
    PairResult,
    Pairs,
)
from jaxbound.reports.rows import ReportRows
from jaxbound.reports.shares import (
    ABSENT,
    OTHER,
    Binning,
    ColumnShares,
    Gap,
    PairShares,
    ValueSet,
    certify_pairs,
    certify_seen_pairs,
    certify_seen_shares,
    certify_shares,
    first_quarters,
)
from jaxbound.stats.budget import Budget
from jaxbound.tables.mixed import MISSING, Mixed, commonest, is_missing, is_ordered, positions
from jaxbound.tables.typed import Column

_BARS, _MOST_UNSEEN, _ROWS_FOR_EDGES = 20, 100, 20_000
_CROSS_TABLES, _OFFENDERS = 4, 8


class FittedColumn(NamedTuple):
    """A column's spelling, its fitted rows, and for categories the codes that real rows have."""

    column: Column
    fitted: np.ndarray
    known: np.ndarray | None


def fitted_columns(inputs: Inputs, rows: ReportRows) -> list[FittedColumn]:
    found = []
    for i, column in enumerate(inputs.columns):
        real = (side.rows[i] for side in rows.real)
        known = None if column.ordered else np.unique(np.concatenate([[MISSING], *real]))
        found.append(FittedColumn(column, rows.fitted.rows[i], known))
    return found


class ShareResults(NamedTuple):
    """A table's columns and pairs, as a report holds them.

    ``offenders`` has, by the names of a faulty column or pair, the places of some samples in an
    event that the samples have too often.
    """

    columns: Columns
    worst_column_upper: float | None = None
    pairs: Pairs = Pairs([])
    worst_pair_upper: float | None = None
    cross_tables: tuple[CrossTable, ...] = ()
    offenders: Mapping[tuple[str, ...], np.ndarray] = {}


class ShareParts:
    """The columns and pairs of the data against one set of samples."""

    def __init__(
        self,
        columns: Sequence[FittedColumn],
        data: Mixed,
        samples: Mixed,
        seen: bool,
        generator: np.random.Generator,
    ) -> None:
        self._columns, self._x, self._y = columns, data, samples
        self._seen, self._generator = seen, generator
        self._names = [own.column.name for own in columns]
        self._quarters = first_quarters(len(data[0]), len(samples[0]), generator)
        self._offenders: dict[tuple[str, ...], np.ndarray] = {}

    def certify(self, for_columns: Budget, for_pairs: Budget | None = None) -> ShareResults:
        """Bound each column, and each pair if there is a budget for pairs."""
        columns, worst = self._all_columns(for_columns)
        if for_pairs is None:
            return ShareResults(columns, worst, offenders=self._offenders)
        return ShareResults(columns, worst, *self._all_pairs(for_pairs, columns), self._offenders)

    def _all_columns(self, budget: Budget) -> tuple[Columns, float]:
        rows = self._x, self._y, [own.fitted for own in self._columns]
        if self._seen:
            found, worst = certify_seen_shares(*rows, self._quarters, budget)
        else:
            found, worst = certify_shares(
                *rows, self._names, self._quarters, budget, self._generator
            )
        found = [own._replace(upper=min(own.upper, worst)) for own in found]
        results = map(self._column, self._columns, found, self._x, self._y)
        return Columns(zip(self._names, results, strict=True)), worst

    def _column(
        self, own: FittedColumn, found: ColumnShares, x: np.ndarray, y: np.ndarray
    ) -> ColumnResult:
        column, gaps = own.column, _in_reading_order(found)
        new = y[:0] if own.known is None else y[~np.isin(y, own.known)]
        if gaps and gaps[0].samples_share > gaps[0].data_share:
            self._offenders[column.name,] = np.flatnonzero(gaps[0].event.holds(y))[:_OFFENDERS]
        return ColumnResult(
            column.name,
            column.kind,
            min(found.lower, found.upper),
            found.upper,
            found.estimate,
            tuple(Event((_clause(column, event, x, y),), *shares) for event, *shares in gaps),
            _distribution(column, x, y),
            tuple(map(column.show, commonest(new, _MOST_UNSEEN))),
            found.p_value,
            found.test_rejects,
            found.merged,
        )

    def _all_pairs(
        self, budget: Budget, columns: Columns
    ) -> tuple[Pairs, float, tuple[CrossTable, ...]]:
        bins = [Binning.fit(own.fitted) for own in self._columns]
        clauses = [_cell_clauses(o.column, b) for o, b in zip(self._columns, bins, strict=True)]
        certify = certify_seen_pairs if self._seen else certify_pairs
        found, worst = certify(self._x, self._y, bins, self._quarters, budget)
        found = [pair._replace(upper=min(pair.upper, worst)) for pair in found]
        own = [*columns.values()]
        results = [_pair(pair, clauses, [own[i] for i in pair.columns]) for pair in found]
        shown = sorted(
            zip(results, found, strict=True),
            key=lambda both: (not both[0].listed, -both[0].lower, -both[0].estimate),
        )[:_CROSS_TABLES]
        for result, pair in shown:
            if result.listed:
                cell = np.unravel_index(np.argmax(pair.samples - pair.data), pair.data.shape)
                a, b = (
                    bins[i].of(self._y[i]) == at for i, at in zip(pair.columns, cell, strict=True)
                )
                self._offenders[result.names] = np.flatnonzero(a & b)[:_OFFENDERS]
        return Pairs(results), worst, tuple(_cross_table(r.names, p, clauses) for r, p in shown)


def _pair(
    found: PairShares, clauses: Sequence[dict[int, Clause]], own: Sequence[ColumnResult]
) -> PairResult:
    (a, b), lower = found.columns, min(found.lower, found.upper)
    example, listed = None, False
    if found.estimate:
        largest = int(abs(found.data - found.samples).argmax())
        i, j = divmod(largest if found.cell is None else found.cell, len(found.data))
        shares = float(found.data[i, j]), float(found.samples[i, j])
        example = Event((clauses[a][i], clauses[b][j]), *shares, 0.0)
    if lower:
        # Two faulty columns can put a pair off by the sum of their cells' faults.
        explained = sum(m for m, column in zip(found.margins, own, strict=True) if column.lower)
        listed = lower > max(explained, own[0].lower, own[1].lower)
    names = own[0].name, own[1].name
    return PairResult(names, lower, found.upper, found.estimate, example, listed)


def _cross_table(
    names: tuple[str, str], found: PairShares, clauses: Sequence[dict[int, Clause]]
) -> CrossTable:
    used = [np.flatnonzero((found.data + found.samples).sum(axis)) for axis in (1, 0)]
    rows, columns = (
        tuple(clauses[i][cell].label for cell in cells.tolist())
        for i, cells in zip(found.columns, used, strict=True)
    )
    data, samples = (
        tuple(map(tuple, side[np.ix_(*used)].tolist())) for side in (found.data, found.samples)
    )
    return CrossTable(names, rows, columns, data, samples)


def _in_reading_order(found: ColumnShares) -> list[Gap]:
    """Put one value, or "missing", before a threshold or a set that is off by little more."""
    if found.fixed and found.fixed[0].lower >= found.lower / 2:
        return found.fixed
    return found.chosen + found.fixed


def _clause(column: Column, event: ValueSet, x: np.ndarray, y: np.ndarray) -> Clause:
    if event.relation in ("at most", "above"):
        return Clause(column.name, event.relation, (column.show(event.threshold),))
    if event.relation == "not among":  # the gap is proved for all such values, not for those seen
        known = event.codes[event.codes != MISSING]
        return Clause(
            column.name, "not among", tuple(map(column.show, known)), MISSING not in event.codes
        )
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


def _cell_clauses(column: Column, cells: Binning) -> dict[int, Clause]:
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
    data, samples = (tuple(side[shown].tolist()) for side in heights)
    return Distribution(names, data, samples, has_missing=bool(shown[-1]))


def _ordered_bars(
    column: Column, some: np.ndarray, x: np.ndarray, y: np.ndarray
) -> tuple[list[str], list[np.ndarray]]:
    """Make a bar for each value if there are few; otherwise bins of about equal width."""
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
