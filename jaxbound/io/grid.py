"""The cells of a text file or a sheet as a RawTable: names, chosen columns and decimal marks."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxbound.io.layout import TableHead
from jaxbound.io.reading import Reading
from jaxbound.runtime.limits import check_size
from jaxbound.tables.names import Columns, default_labels
from jaxbound.tables.numerals import Marks, decimal_marks
from jaxbound.tables.raw_table import RawTable

if TYPE_CHECKING:
    import pandas as pd

_TOTAL = re.compile(r"\s*((grand |sub)?totals?|sum|summe|gesamt|totale|totaal)\W*", re.IGNORECASE)


class ColumnSelection(NamedTuple):
    positions: list[int]
    names: Columns
    notes: tuple[str, ...]  # the head's, and those on its names


def select_columns(head: TableHead, reading: Reading) -> ColumnSelection:
    """Find the wanted columns. A first one without a name is a row index, unless asked for."""
    labels, notes = None if head.labels == default_labels(head.width) else head.labels, head.notes
    if labels is None:
        return ColumnSelection(reading.select(None, head.width), None, notes)
    nameless = {p: f"Unnamed: {p}" for p, label in enumerate(labels) if not label}  # as in pandas
    labels = tuple(nameless.get(p, label) for p, label in enumerate(labels))
    positions = reading.select(labels, head.width)
    if reading.columns is None and 0 in nameless:
        notes += ("its first column has no name, like a row index, and was left out",)
        positions = positions[1:]
    if not positions:
        raise ValueError("its only column has no name; name it")
    names = tuple(labels[position] for position in positions)
    if called := [nameless[position] for position in positions if position in nameless]:
        notes += (f"its columns without a name are called {', '.join(map(repr, called))}",)
    return ColumnSelection(positions, None if names == default_labels(len(names)) else names, notes)


def is_total(cells: Iterable[object]) -> bool:
    return any(isinstance(cell, str) and _TOTAL.fullmatch(cell) for cell in cells)


def grid_table(
    cells: "pd.DataFrame",
    lines: np.ndarray,
    empty: Sequence[int],
    head: TableHead,
    chosen: ColumnSelection,
    reading: Reading,
) -> RawTable:
    """Make a table of ``cells``: every column of the rows on ``lines``, beside ``empty`` ones."""
    if not len(cells):
        held = f"{len(empty):,} empty rows" if empty else "no rows"
        raise ValueError(f"it has a header on {head.unit} {head.first.line}, and {held}")
    check_size("the table", (len(cells), len(chosen.positions)))
    labels = chosen.names or default_labels(len(chosen.positions))
    wanted = cells.iloc[:, chosen.positions].set_axis(list(labels), axis=1)
    said = Marks(reading.decimal, reading.thousands, head.separator == "," and head.width > 1)
    marks, grouped = decimal_marks([column for _, column in wanted.items()], said)
    notes = chosen.notes + tuple(
        f"in column {labels[position]!r}, {cell} was read as {re.sub('[.,]', '', cell)}; if that "
        "mark is a decimal one, say --thousands none"
        for position, cell in grouped.items()
        if not reading.thousands
    )
    named, from_text = bool(chosen.names), bool(head.separator)
    table = RawTable(wanted, "the file", named, from_text, lines, head.unit, marks, notes)
    if len(table) > 2 and is_total(cells.iloc[-1]):
        _refuse_totals(table)
    return _with_empty_rows(table, empty, reading) if empty else table


def _refuse_totals(table: RawTable) -> None:
    """A row of sums would be certified as one more row, far from all the others."""
    for position in range(table.shape[1]):
        *rest, last = table.numbers(position).values
        if last and np.isclose(last, np.nansum(np.nan_to_num(rest, posinf=0, neginf=0)), 1e-3, 0):
            raise ValueError(
                f"{table.place(len(table) - 1, 0)}: this row holds the totals of those above, and "
                "is not data; remove it"
            )


def _with_empty_rows(table: RawTable, empty: Sequence[int], reading: Reading) -> RawTable:
    """Spreadsheets leave such rows behind, but pandas writes a row of NaN in just the same way."""
    count = f"{len(empty):,} of its {len(empty) + len(table):,} rows"
    skipped = f"{count} are empty, and were skipped; the first is {table.unit} {empty[0]}"
    if reading.allow_empty_rows:
        return dataclasses.replace(table, notes=(*table.notes, skipped))
    warning = (
        f"{skipped}. If they stand for missing or failed rows, the result is about the others "
        "alone. If they mean nothing, say --allow-empty-rows (allow_empty_rows=True)."
    )
    return dataclasses.replace(table, warnings=(warning,))
