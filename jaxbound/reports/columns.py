"""A report's columns and pairs: their certificates, with events spelled as in the tables."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxbound.reports import shares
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
from jaxbound.reports.shares import ABSENT, OTHER, Binning, ColumnShares, PairShares, ValueSet
from jaxbound.stats.budget import Budget
from jaxbound.tables.mixed import MISSING, commonest, is_missing, is_ordered, positions
from jaxbound.tables.typed import Column, Subset

_BARS, _MOST_UNSEEN, _ROWS_FOR_EDGES = 20, 100, 20_000
_CROSS_TABLES, _OFFENDERS = 4, 8


class ShareResults(NamedTuple):
    """A table's columns and pairs, as a report holds them.

    ``offenders`` has, by the names of a faulty column or pair, the places of some samples in an
    event that the samples have too often.
    """

    columns: Columns
    worst_column_upper: float | None = None
    offenders: Mapping[tuple[str, ...], np.ndarray] = {}
    pairs: Pairs = Pairs([])
    worst_pair_upper: float | None = None
    cross_tables: tuple[CrossTable, ...] = ()


def compare_columns(
    rows: ReportRows,
    kept: Sequence[int],
    sides: tuple[Subset, Subset],
    generator: np.random.Generator,
    for_columns: Budget,
    for_pairs: Budget | None = None,
) -> ShareResults:
    """Bound these columns of the data against the samples, and their pairs if given a budget."""
    x, y, fitted = ([side.rows[i] for i in kept] for side in (*sides, rows.fitted))
    spelled, seen = [rows.data.columns[i] for i in kept], rows.design.seen
    quarters = shares.first_quarters(len(x[0]), len(y[0]), generator)
    if seen:
        found, worst = shares.certify_seen_shares(x, y, fitted, quarters, for_columns)
    else:
        names = [column.name for column in spelled]
        found, worst = shares.certify_shares(x, y, fitted, names, quarters, for_columns, generator)
    columns, offenders = Columns(), dict[tuple[str, ...], np.ndarray]()
    for i, column, own, *values in zip(kept, spelled, found, x, y, strict=True):
        real = [side.rows[i] for side in rows.real]
        own = own._replace(upper=min(own.upper, worst))
        columns[column.name], offenders[column.name,] = _column(column, own, real, *values)
    if for_pairs is None:
        return ShareResults(columns, worst, offenders)

    bins, members = [*map(Binning.fit, fitted)], [*columns.values()]
    clauses = [*map(_cell_clauses, spelled, bins)]
    certify = shares.certify_seen_pairs if seen else shares.certify_pairs
    counted, worst_pair = certify(x, y, bins, quarters, for_pairs)
    pairs = [(_pair(own, worst_pair, clauses, members), own) for own in counted]
    shown = sorted(pairs, key=lambda both: (not both[0].listed, -both[0].lower, -both[0].estimate))
    tables = []
    for result, pair in shown[:_CROSS_TABLES]:
        tables.append(_cross_table(result.names, pair, clauses))
        if result.listed:
            cell = np.unravel_index(np.argmax(pair.samples - pair.data), pair.data.shape)
            a, b = (bins[i].of(y[i]) == at for i, at in zip(pair.columns, cell, strict=True))
            offenders[result.names] = np.flatnonzero(a & b)[:_OFFENDERS]
    results = Pairs([result for result, _ in pairs])
    return ShareResults(columns, worst, offenders, results, worst_pair, tuple(tables))


def _column(
    column: Column, found: ColumnShares, real: list[np.ndarray], x: np.ndarray, y: np.ndarray
) -> tuple[ColumnResult, np.ndarray]:
    """Return a column's result, and the places of some samples that show its fault."""
    # One value, or "missing", comes before a threshold or a set that is off by little more.
    is_plain = found.fixed and found.fixed[0].lower >= found.lower / 2
    gaps, offenders = found.fixed if is_plain else found.chosen + found.fixed, np.zeros(0, int)
    if gaps and gaps[0].samples_share > gaps[0].data_share:
        offenders = np.flatnonzero(gaps[0].event.holds(y))[:_OFFENDERS]
    new = y[:0] if column.ordered else y[~np.isin(y, np.concatenate(real))]
    events = tuple(Event((_clause(column, event, x, y),), *counts) for event, *counts in gaps)
    ends = min(found.lower, found.upper), found.upper, found.estimate
    unseen = tuple(map(column.show, commonest(new[new != MISSING], _MOST_UNSEEN)))
    shown, test = _distribution(column, x, y), (found.p_value, found.test_rejects)
    result = ColumnResult(
        column.name, column.kind, *ends, events, shown, unseen, *test, found.merged
    )
    return result, offenders


def _pair(
    found: PairShares, worst: float, clauses: list[dict[int, Clause]], members: list[ColumnResult]
) -> PairResult:
    (a, b), upper = found.columns, min(found.upper, worst)
    own, lower = (members[a], members[b]), min(found.lower, upper)
    example, listed = None, False
    if found.estimate:
        largest = int(abs(found.data - found.samples).argmax())
        i, j = divmod(largest if found.cell is None else found.cell, len(found.data))
        counts = float(found.data[i, j]), float(found.samples[i, j])
        example = Event((clauses[a][i], clauses[b][j]), *counts, 0.0)
    if lower:
        # Two faulty columns can put a pair off by the sum of their cells' total variations.
        margins = (float(abs((found.data - found.samples).sum(axis)).sum() / 2) for axis in (1, 0))
        explained = sum(m for m, column in zip(margins, own, strict=True) if column.lower)
        listed = lower > max(explained, own[0].lower, own[1].lower)
    return PairResult((own[0].name, own[1].name), lower, upper, found.estimate, example, listed)


def _cross_table(
    names: tuple[str, str], found: PairShares, clauses: Sequence[dict[int, Clause]]
) -> CrossTable:
    used = [np.flatnonzero((found.data + found.samples).sum(axis)) for axis in (1, 0)]
    rows, columns = (
        tuple(clauses[i][cell].label for cell in cells.tolist())
        for i, cells in zip(found.columns, used, strict=True)
    )
    sides = (side[np.ix_(*used)].tolist() for side in (found.data, found.samples))
    return CrossTable(names, rows, columns, *(tuple(map(tuple, side)) for side in sides))


def _clause(column: Column, event: ValueSet, x: np.ndarray, y: np.ndarray) -> Clause:
    if event.relation in ("at most", "above"):
        return Clause(column.name, event.relation, (column.show(event.threshold),))
    if event.relation == "not among":  # the gap is proved for all such values, not for those seen
        known = tuple(map(column.show, event.codes[event.codes != MISSING]))
        return Clause(column.name, "not among", known, MISSING not in event.codes)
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
