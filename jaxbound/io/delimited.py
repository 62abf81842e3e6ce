"""CSV and TSV. A file reads to the cells that it holds, or to a message that names the line."""

import dataclasses
import io
import itertools
import re
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jaxbound.data.numerals import LARGEST_EXACT
from jaxbound.data.raw_table import RawTable
from jaxbound.data.rows import Table
from jaxbound.io.dialect import check_quotes, decode, find_table, records
from jaxbound.io.grid import choose_columns, grid_table, is_total, refuse_totals, with_empty_rows
from jaxbound.io.input_files import InputFile
from jaxbound.io.layout import RECORDS_TO_INSPECT, Layout, check_fields
from jaxbound.io.reading import Reading
from jaxbound.runtime.limits import check_size

if TYPE_CHECKING:
    import pandas as pd

FORMULA = r"'*[=+\-@\t\r]"  # text that starts so is written after an apostrophe


def _read_lines(file: InputFile, limit: int | None = None) -> tuple[list[str], str]:
    with file.open() as stream:
        return decode(stream.read() if limit is None else b"".join(itertools.islice(stream, limit)))


def first_line(file: InputFile, reading: Reading) -> Layout:
    """How a file opens, without reading its rows. UTF-16 cannot be cut between lines."""
    try:
        lines = _read_lines(file, reading.skip_rows + 2 * RECORDS_TO_INSPECT)[0]
        return find_table(lines, reading)[1]
    except ValueError:
        return find_table(_read_lines(file)[0], reading)[1]


def read_delimited(file: InputFile, reading: Reading) -> RawTable:
    """Every cell as text."""
    lines, encoding = _read_lines(file)
    table = _text_table(lines, reading)[0]
    if encoding == "cp1252":  # any other code page would have passed for it
        notes = (*table.notes, "it is not UTF-8, and was read as Windows-1252")
        return dataclasses.replace(table, notes=notes)
    return table


def _text_table(lines: list[str], reading: Reading) -> tuple[RawTable, str, Layout, list[int]]:
    import pandas as pd

    separator, layout = find_table(lines, reading)
    choice = choose_columns(layout, reading)
    kept, numbers, empty = _rows(lines, separator, layout, max(choice.positions) + 1)
    if not kept:
        held = f"{len(empty):,} empty rows" if empty else "no rows"
        raise ValueError(f"it has a header on line {layout.first.line}, and {held}")
    check_size("the table", (len(kept), len(choice.positions)))
    # A first row of the full width keeps pandas from taking a longer one for an index.
    content = "\n".join([separator.join("_" * layout.width), *kept, ""]).encode()
    del kept
    cells = pd.read_csv(
        io.BytesIO(content),
        sep=separator,
        usecols=range(layout.width),
        index_col=False,
        dtype=str,
        na_filter=False,
        skipinitialspace=True,
        skip_blank_lines=False,
    )
    if re.search(b"'[=+\\-@\t\r]", content):
        cells = cells.apply(lambda column: column.str.replace(f"^'({FORMULA})", r"\1", regex=True))
    between_commas = separator == "," and layout.width > 1
    table = grid_table(cells, np.array(numbers), "line", choice, reading, between_commas)
    refuse_totals(table, cells.iloc[-1])
    return with_empty_rows(table, empty, reading), separator, layout, choice.positions


def _rows(
    lines: Sequence[str], separator: str, layout: Layout, needed: int
) -> tuple[list[str], list[int], list[int]]:
    """The text of each row and its line, and the lines of the empty rows.

    pandas tells no line numbers, pads short rows, and lets a stray quote pass.
    """
    kept, numbers, empty = [], [], []
    for record in records(lines, separator, layout.rows_after):
        line, cells, last = record
        text = lines[line - 1]
        if last > line:
            check_quotes(record, lines, separator, layout)
            text = "".join(lines[line - 1 : last])
        if not (cells and (cells[0].strip() or "".join(cells).strip())):
            # In one column, a blank line is how polars writes a null; but editors add a last one.
            blank = not text.strip(" \r\n") and (layout.width > 1 or line == len(lines))
            empty += [line] if not blank and (len(cells) > 1 or layout.width == 1) else []
            continue
        if len(cells) != layout.width:
            check_fields(record, layout, needed)
        kept.append(text.rstrip("\r\n"))
        numbers.append(line)
    return kept, numbers, empty


def read_plain_numbers(file: InputFile, reading: Reading) -> Table | None:
    """At pandas' own speed, what :func:`read_delimited` would give; None if anything is amiss."""
    try:
        lines, encoding = _read_lines(file, reading.skip_rows + 2 * RECORDS_TO_INSPECT)
        top, separator, layout, positions = _text_table(lines, reading)
        decimal = "," if "," in (top.marks or ()) else "."
        unusual = reading.thousands or reading.decimal not in (None, decimal)
        if unusual or encoding != "utf_8" or None in (top.marks or ()):
            return None
        expected = np.stack([top.numbers(p).values for p in range(len(positions))], axis=1)
        if not np.isfinite(expected).all():
            return None
        cells = _parse(file, separator, decimal, layout, positions)
    except (ValueError, OverflowError):
        return None
    values = _plain_values(cells, positions, layout.width)
    if values is None or not np.array_equal(values[: len(expected)], expected):
        return None
    return Table(values, top.columns if top.named else None, top.notes)


def _parse(
    file: InputFile, separator: str, decimal: str, layout: Layout, chosen: list[int]
) -> "pd.DataFrame":
    import pandas as pd

    # From pandas 3.1, every float is read exactly, and the option is deprecated.
    exact = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        return pd.read_csv(
            file.content if isinstance(file.content, Path) else file.open(),
            sep=separator,
            decimal=decimal,
            header=None,
            names=range(layout.width + 1),  # the spare one shows a row that is too long
            dtype=dict.fromkeys(set(range(layout.width)) - set(chosen), object) or None,
            skiprows=layout.rows_after,
            keep_default_na=False,
            na_values=[""],
            skipinitialspace=True,
            skip_blank_lines=layout.width > 1,
            **({} if exact else {"float_precision": "round_trip"}),
        )


def _plain_values(cells: "pd.DataFrame", chosen: list[int], width: int) -> np.ndarray | None:
    import pandas as pd

    if not isinstance(cells.index, pd.RangeIndex) or cells[width].notna().any():
        return None
    others = [cells[position] for position in set(range(width)) - set(chosen)]
    if any(_spans_lines(column.dropna()) or is_total(column.iloc[-1:]) for column in others):
        return None
    check_size("the table", (len(cells), len(chosen)))
    values = np.empty((len(cells), len(chosen)), order="F")
    for index, position in enumerate(chosen):
        column = cells[position].to_numpy()
        if column.dtype.kind not in "if" or not max(-column.min(), column.max()) < LARGEST_EXACT:
            return None
        values[:, index] = column
    return values


def _spans_lines(cells: Iterable[str]) -> bool:
    joined = "".join(cells)
    return "\n" in joined or "\r" in joined
