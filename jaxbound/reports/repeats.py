"""Rows that equal or nearly copy real ones: the checks that count them, and safe examples."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxbound.data.duplicates import first_equal_rows
from jaxbound.data.rows import name_key
from jaxbound.reports.rare_values import public
from jaxbound.tables.criteria import Criterion, Fitting, Tally
from jaxbound.tables.mixed import Points, as_points, comparable_rows, nearest_rows
from jaxbound.tables.schema import Schema, infer_schema
from jaxbound.tables.typed import Subset

_POOLED = 3  # the most real rows that are searched, in units of max_rows
SHOWN = 3
_CONSIDERED, _MOST_CELLS, _LONGEST = 12, 8, 60
_REAL_VALUES_AT_ONCE = 2**22


def repeats(fitting: Fitting) -> Iterator[Criterion]:
    """Count rows that equal a fitted row, that nearly copy one, or that have its identifier."""
    rows = fitting.rows
    names = tuple(column.name for column in rows.columns)
    event = f"equal one of the {len(rows):,} {fitting.title}"
    if rows.set_aside:
        event += " in all the compared columns"
    originals = _Originals(rows, _flat(rows))
    yield Criterion(names, event, functools.partial(_equal, originals), "exact")
    yield from near_copies(fitting, range(len(names)), "near")
    for name in rows.set_aside:
        event = f"have the {name} of one of the {len(rows):,} {fitting.title}"
        known = frozenset(rows.text(name)) - {""}
        yield Criterion((name,), event, functools.partial(_taken, name, known), "identifier")


def near_copies(fitting: Fitting, columns: Sequence[int], variant: str) -> Iterator[Criterion]:
    """Count rows less than a third as far from one fitted row as from the next distinct one."""
    independent = fitting.rows.one_a_group
    pool = independent.at_most(_POOLED * fitting.max_rows, fitting.generator)
    search = NearRows(pool, columns)
    # In sorted files, subsets from one stream would hold the same ranks on every side.
    counting = np.random.default_rng([fitting.seed, 1])

    def test(rows: Subset) -> Tally:
        return search.tally(rows.at_most(fitting.max_rows, counting))

    if len(search.originals.rows) > 1:
        searched = f"the {len(pool):,}" if len(pool) == len(fitting.rows) else f"{len(pool):,}"
        event = f"equal or nearly copy one of {searched} {fitting.title}"
        yield Criterion(tuple(pool.columns[i].name for i in columns), event, test, variant)


def columns_typed_alike(held_out: Subset, schema: Schema) -> list[int] | None:
    """Choose the columns in which to compare with these rows, by looking at no others.

    Returns ``None`` if the report, whose types come from the training rows, reads one of them
    differently: the event would then depend on the rows on which it is counted.
    """
    stated = {own.name: own.order or own.kind for own in schema.columns if own.stated}
    table = held_out.given.take(held_out.origin)
    try:
        own = infer_schema(table, types=stated, exclude=schema.exclude).columns
    except ValueError:  # they alone would set every column aside
        return None
    # Whether distinct integers are taken for identifiers depends on how many rows there are.
    plain = [c for c in own if c.kind != "integer" or not table.cells[c.name].is_unique] or [*own]
    plain = [column for column in plain if column.ordered or column.labels] or plain  # not empty
    readings = {name_key(column.name): (column.ordered, column.holds) for column in schema.columns}
    if any(readings.get(name_key(c.name)) != (c.ordered, c.holds) for c in plain):
        return None
    keys = {name_key(column.name) for column in plain}
    return [i for i, column in enumerate(held_out.columns) if name_key(column.name) in keys]


def _taken(name: str, known: frozenset[str], rows: Subset) -> Tally:
    text = rows.text(name)
    taken = np.fromiter(map(known.__contains__, text), bool, len(rows))
    given = set(text)
    counts_up = any(given == {*map(str, range(i, i + len(given)))} for i in (0, 1))
    return Tally(rows.origin[taken], len(rows), numbered=counts_up and len(given) > 1)


class _Originals:
    """The distinct rows of a pool, and how often each occurs."""

    def __init__(self, pool: Subset, flat: np.ndarray) -> None:
        self.pool = pool
        self.rows, self.counts = np.unique(first_equal_rows(flat, flat[:0]), return_counts=True)

    def tally(self, rows: Subset, hits: np.ndarray, originals: np.ndarray) -> Tally:
        """A model that lacks variety repeats common rows, or a few. Copying spreads over all."""
        repeated = np.bincount(originals, minlength=len(self.rows))
        fair = 2 + 3 * len(rows) * self.counts // len(self.pool)
        spread = np.minimum(repeated, fair)[self.counts <= np.median(self.counts)].sum()
        positions = self.pool.origin[self.rows[originals]]
        return Tally(rows.origin[hits], len(rows), positions, int(spread))


def _flat(rows: Subset) -> np.ndarray:
    if not rows.columns:
        return np.asarray(rows.rows)
    return comparable_rows([rows.values(i) for i in range(len(rows.columns))])


def _equal(known: _Originals, rows: Subset) -> Tally:
    first = first_equal_rows(_flat(known.pool), _flat(rows))[len(known.pool) :]
    hits = np.flatnonzero(first < len(known.pool))
    return known.tally(rows, hits, np.searchsorted(known.rows, first[hits]))


class NearRows:
    """A search for near copies of a pool's rows. A table's numbers are ranked among the pool's."""

    def __init__(self, pool: Subset, columns: Sequence[int]) -> None:
        self._pool, self._columns = pool, columns
        (points,) = self._points(pool)
        flat = np.concatenate(points, axis=1) if columns else points.coordinates
        self.originals = _Originals(pool, flat)

    def _points(self, *sides: Subset) -> list[Points]:
        if not self._columns:
            return [Points.of(np.asarray(side.rows)) for side in sides]
        fitted, *tables = ([s.values(i) for i in self._columns] for s in (self._pool, *sides))
        return as_points(tables, fitted)

    def tally(self, rows: Subset) -> Tally:
        """Find the rows that equal or nearly copy one of the pool's."""
        points, pool = self._points(rows, self._pool)
        found = nearest_rows(points, pool.take(self.originals.rows))
        return self.originals.tally(rows, *found.copies())


def safe_to_show(
    offered: Mapping[Any, np.ndarray], samples: Subset, real: Sequence[Subset]
) -> dict[Any, np.ndarray]:
    """Choose a few of each group of samples, by their positions as given.

    The real rows are searched in parts, which errs on the safe side: the row that a sample copies
    has fewer rivals within its own part.
    """
    offered = {name: positions[:_CONSIDERED] for name, positions in offered.items()}
    positions, copies = np.concatenate([[], *offered.values()]), np.zeros(0, int)
    asked = samples.take(np.flatnonzero(np.isin(samples.origin, positions)))
    for rows in real if len(asked) else ():
        parts = 1 + len(rows) * len(rows.columns) // _REAL_VALUES_AT_ONCE
        for part in np.array_split(np.arange(len(rows)), parts):
            search = NearRows(rows.take(part), range(len(rows.columns)))
            copies = np.append(copies, search.tally(asked).hits)
    return {name: np.setdiff1d(own, copies)[:SHOWN] for name, own in offered.items()}


def example(
    samples: Subset,
    position: int,
    names: Sequence[str],
    reveal: bool = False,
    disguise: Callable[[str], str] | None = None,
) -> str:
    """Spell some columns of the sample at this position. Only ``reveal`` shows what is private."""
    row, cells = samples.take(np.flatnonzero(samples.origin == position)[:1]), []
    for name in names[:_MOST_CELLS]:
        if name not in row.set_aside:
            column = row.column(name)
            value = column.show(column.values[0])
            cell = f"= {value if reveal else public(value)}"
        elif reveal or not row.text(name)[0]:
            cell = f"= {row.text(name)[0] or 'missing'}"
        else:
            cell = f"like {disguise(row.text(name)[0])!r}" if disguise else "withheld"
        cells.append(f"{name} {cell if len(cell) <= _LONGEST else f'{cell[:_LONGEST]}…'}")
    cells += ["…"] * bool(names[_MOST_CELLS:])
    return f"sample {position}: {', '.join(cells)}" if cells else f"sample {position}"
