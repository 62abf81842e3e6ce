"""The cells of a text file or a sheet as a RawTable: names, chosen columns and decimal marks."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxbound.io.layout import Layout
from jaxbound.io.reading import Reading
from jaxbound.tables.names import Columns, default_labels
from jaxbound.tables.numerals import Marks, decimal_marks
from jaxbound.tables.raw_table import RawTable

if TYPE_CHECKING:
    import pandas as pd

_TOTAL = re.compile(r"\s*((grand |sub)?totals?|sum|summe|gesamt|totale|totaal)\W*", re.IGNORECASE)


class Choice(NamedTuple):
    positions: list[int]
    names: Columns
    notes: tuple[str, ...]


def choose_columns(layout: Layout, reading: Reading) -> Choice:
    labels, notes = layout.labels, layout.notes
    if labels == default_labels(layout.width):
        labels = None
    positions = reading.select(labels, layout.width)
    if labels is None:
        return Choice(positions, None, notes)
    if reading.columns is None and not labels[0]:
        notes += ("column 1 has no name, like a row index, and was left out",)
        positions = positions[1:]
    names = tuple(labels[position] for position in positions)
    if "" in names or not names:
        column = positions[names.index("")] + 1 if names else 1
        raise ValueError(f"column {column} has no name; name it, or choose others with --columns")
    return Choice(positions, None if names == default_labels(len(names)) else names, notes)


def is_total(cells: Iterable[object]) -> bool:
    return any(isinstance(cell, str) and _TOTAL.fullmatch(cell) for cell in cells)


def grid_table(
    cells: "pd.DataFrame",
    lines: np.ndarray,
    unit: str,
    choice: Choice,
    reading: Reading,
    between_commas: bool = False,
) -> RawTable:
    """``cells`` has every column of the file, and ``lines`` each row's number in it."""
    labels = choice.names or default_labels(len(choice.positions))
    chosen = cells.iloc[:, choice.positions].set_axis(list(labels), axis=1)
    said = Marks(reading.decimal, reading.thousands, between_commas)
    marks, grouped = decimal_marks([column for _, column in chosen.items()], said)
    notes = choice.notes + tuple(
        f"in column {labels[position] if choice.names else position + 1!r}, {cell} was read as "
        f"{re.sub('[.,]', '', cell)}; if that mark is a decimal one, say --thousands none"
        for position, cell in grouped.items()
        if not reading.thousands
    )
    named, from_text = bool(choice.names), unit == "line"
    return RawTable(chosen, "the file", named, from_text, lines, unit, marks, notes)


def refuse_totals(table: RawTable, last_row: Iterable[object]) -> None:
    """A row of sums would be certified as one more row, far from all the others."""
    if len(table) < 3 or not is_total(last_row):
        return
    for position in range(table.shape[1]):
        *rest, last = table.numbers(position).values
        if last and np.isclose(last, np.nansum(np.nan_to_num(rest, posinf=0, neginf=0)), 1e-3, 0):
            raise ValueError(
                f"{table.place(len(table) - 1, 0)}: this row holds the totals of those above, and "
                "is not data; remove it"
            )


def with_empty_rows(table: RawTable, empty: Sequence[int], reading: Reading) -> RawTable:
    """Spreadsheets leave such rows behind, but pandas writes a row of NaN in just the same way."""
    if not empty:
        return table
    count = f"{len(empty):,} of its {len(empty) + len(table):,} rows"
    skipped = f"{count} are empty, and were skipped; the first is {table.unit} {empty[0]}"
    if reading.allow_empty_rows:
        return dataclasses.replace(table, notes=(*table.notes, skipped))
    warning = (
        f"{skipped}. If they stand for missing or failed rows, the result is about the others "
        "alone. If they mean nothing, say --allow-empty-rows (allow_empty_rows=True)."
    )
    return dataclasses.replace(table, warnings=(warning,))
