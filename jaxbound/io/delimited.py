"""CSV and TSV. A file reads to the cells that it holds, or to a message that names the line."""

import io
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxbound.io.dialect import check_quotes, find_table, read_lines, records
from jaxbound.io.grid import choose_columns, grid_table, refuse_totals, with_empty_rows
from jaxbound.io.input_files import InputFile
from jaxbound.io.layout import Layout, check_fields
from jaxbound.io.reading import Reading
from jaxbound.runtime.limits import check_size
from jaxbound.tables.raw_table import RawTable

if TYPE_CHECKING:
    import pandas as pd

_FORMULA_SIGNS = r"[=+\-@\t\r]"
FORMULA = f"'*{_FORMULA_SIGNS}"  # text that starts so is written after an apostrophe


def first_line(file: InputFile, reading: Reading) -> Layout:
    """How a file opens, without reading its rows, unless it cannot be cut: UTF-16 is so."""
    try:
        return find_table(read_lines(file, reading, only_top=True)[0], reading)[1]
    except ValueError:
        return find_table(read_lines(file, reading)[0], reading)[1]


def read_delimited(file: InputFile, reading: Reading) -> RawTable:
    """Every cell as text."""
    lines, encoding = read_lines(file, reading)
    separator, layout = find_table(lines, reading)
    choice = choose_columns(layout, reading)
    if encoding == "cp1252":  # any other code page would have passed for it
        choice = choice._replace(notes=(*choice.notes, "it is not UTF-8: read as Windows-1252"))
    kept, numbers, empty = _rows(lines, separator, layout, max(choice.positions) + 1)
    if not kept:
        held = f"{len(empty):,} empty rows" if empty else "no rows"
        raise ValueError(f"it has a header on line {layout.first.line}, and {held}")
    check_size("the table", (len(kept), len(choice.positions)))
    cells = _cells(kept, separator, layout.width)
    between_commas = separator == "," and layout.width > 1
    table = grid_table(cells, np.array(numbers), "line", choice, reading, between_commas)
    refuse_totals(table, cells.iloc[-1])
    return with_empty_rows(table, empty, reading)


def _cells(rows: Sequence[str], separator: str, width: int) -> "pd.DataFrame":
    import pandas as pd

    content = "\n".join([separator.join("_" * width), *rows, ""]).encode()
    cells = pd.read_csv(
        io.BytesIO(content),
        sep=separator,
        usecols=range(width),  # beyond them, every cell is known to be empty
        index_col=False,
        dtype=str,
        na_filter=False,
        skipinitialspace=True,
        skip_blank_lines=False,
    )
    if not re.search(f"'{_FORMULA_SIGNS}".encode(), content):
        return cells
    return cells.apply(lambda column: column.str.replace(f"^'({FORMULA})", r"\1", regex=True))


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
            if text.strip() == "```" and not "".join(lines[line:]).strip():
                break  # copied from Markdown with its fences, of which the first was a title
            check_fields(record, layout, needed)
        kept.append(text.rstrip("\r\n"))
        numbers.append(line)
    return kept, numbers, empty
