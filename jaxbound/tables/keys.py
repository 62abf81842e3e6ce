"""Columns that show the groups of a table's rows."""

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence

import pandas as pd

from jaxbound.data.rows import excluded_names, name_key
from jaxbound.tables import identifiers as ids
from jaxbound.tables.cells import Cells
from jaxbound.tables.numerals import probe_rows
from jaxbound.tables.raw_table import RawTable
from jaxbound.tables.schema import infer_schema
from jaxbound.tables.typed import type_tables

_REPEATS = 0.01  # fewer repeats of an identifier are slips, or namesakes
_PROBED = 4000
_WIDEST = 100  # among more columns, such as pixels, only those named like a key are read


def _candidates(table: RawTable, skipped: Collection[str]) -> Iterator[str]:
    keys, narrow = {name_key(str(name)) for name in skipped}, len(table.columns) <= _WIDEST
    for name in table.columns:
        named = narrow or ids.is_called(name, ids.PERSON, ids.PERSONAL, ids.RECORD)
        if named and name_key(name) not in keys:
            yield name


def repeating_identifier(table: RawTable, public: Collection[str]) -> str | None:
    """Choose among the identifiers that repeat: a person's own if there is one."""
    found = {}
    for name in _candidates(table, public):
        with contextlib.suppress(ValueError, TypeError):  # refused later, where it is used
            probe = Cells(table.select([name]).take(probe_rows(len(table), _PROBED)), name)
            known = ids.identifies(probe) and not ids.is_called(name, ids.PART_OF_NAME)
            if not known or table.plain(name).is_unique:
                continue
            cells = Cells(table, name)
            values = cells.text[~cells.missing]
            groups, rows = values.nunique(), cells.count(~cells.missing)
            if ids.FEW <= groups < rows - max(1, _REPEATS * rows):
                personal = ids.is_called(name, ids.PERSONAL)
                # Large groups hold small ones whole, but a name or an address may be shared.
                rank = 0 if ids.is_called(name, ids.PERSON) else 1 if personal else 2
                found[name] = rank, -groups if rank == 1 else groups
    return min(found, key=found.__getitem__, default=None)


def own_values(
    table: RawTable,
    others: Sequence[RawTable],
    types: Mapping[str, str] | None,
    exclude: Collection[str],
) -> str | None:
    """Find the column, with the largest groups, whose values repeat and are in no other table."""
    found = {}
    for name in _candidates(table, excluded_names(exclude)):
        rest = [other for other in others if other.has(name)]
        with contextlib.suppress(ValueError, TypeError):
            column = table.plain(name)
            known = column.head(100).dropna()
            if any(o.plain(name).isin(known[known != ""]).any() for o in rest):
                continue
            if not rest or 1.5 * column.nunique() > column.count():
                continue
            tables = [each.select([name]) for each in (table, *rest)]
            stated = {name: types[name]} if types and name in types else None
            schema = infer_schema(tables[0], types=stated)
            columns = (rows.column(name) for rows in type_tables(schema, tables))
            # To nine decimals, since a rounding error makes no new value.
            ours, *theirs = (pd.Series(c.values[~c.missing].round(9)) for c in columns)
            # Ages are no key merely because a generator gives them decimals.
            numeric = schema.columns[0].holds == "number"
            alike = any(len(v) > (1.1 * v.nunique() if numeric else 0) for v in theirs)
            if alike and ours.nunique() >= ids.MANY and not any(v.isin(ours).any() for v in theirs):
                found[name] = ours.nunique()
    return min(found, key=found.__getitem__, default=None)
