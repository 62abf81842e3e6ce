"""CSV and TSV. pandas parses them. Only an irregular file has its lines scanned, for faults."""

import codecs
import contextlib
import io
import itertools
import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jaxbound.data.rows import Table
from jaxbound.io.dialect import as_utf8, check_quotes, lines_of, split_rows, text_head, top_bytes
from jaxbound.io.grid import grid_table, is_total, select_columns
from jaxbound.io.input_files import InputFile
from jaxbound.io.layout import TableHead, check_fields
from jaxbound.io.reading import Reading
from jaxbound.runtime.limits import check_size
from jaxbound.tables.numerals import LARGEST_EXACT, is_number
from jaxbound.tables.raw_table import RawTable

if TYPE_CHECKING:
    import pandas as pd

_FORMULA_SIGNS = r"[=+\-@\t\r]"
FORMULA = f"'*{_FORMULA_SIGNS}"  # text that starts so is written after an apostrophe


def read_delimited(file: InputFile, reading: Reading, numeric: bool) -> RawTable | Table:
    """Read every cell as text. If only numbers are wanted, plain ones skip that step."""
    if numeric and not (reading.thousands or reading.missing):
        with contextlib.suppress(ValueError, OverflowError):  # as text, the fault gets its line
            return _read_numbers(file, reading)
    return _read_text(file, reading)


def _parse(
    source: Path | bytes, top: bytes, head: TableHead, fields: int = 0, decimal: str | None = None
) -> "pd.DataFrame":
    """Parse the rows below the head: as numbers given a decimal mark, and otherwise as text.

    ``top`` is how the source starts. A row past the table's last column is a ParserError, but for
    empty cells up to the head's count of fields, or up to ``fields``.
    """
    import pandas as pd

    above = "".join(itertools.islice(lines_of(top), head.lines_above)).encode()
    # pandas reads a path in parallel, but it can miscount lines to skip that hold quotes.
    plain = b'"' not in above or (head.first.last_line == 1 and b' "' not in above)
    by_path = isinstance(source, Path) and plain and above.count(b"\n") == head.lines_above
    # Before 3.1, pandas rounded floats unless told not to, and let the first row of each of its
    # chunks be too long. A spare column shows such a row.
    old = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
    padded = any(f"{head.separator} " in row.lines[0] for row in head.body)
    with (
        source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as stream,
        warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning),
    ):
        stream.seek(len(above) + 3 * top.startswith(codecs.BOM_UTF8))
        cells = pd.read_csv(
            source if by_path else stream,
            skiprows=head.lines_above if by_path else 0,
            sep=r"\s+" if head.separator == " " else head.separator,
            header=None,
            names=range(max(fields, head.fields) + old),
            dtype=None if decimal else _quickest_text_dtype(),
            decimal=decimal or ".",
            na_filter=bool(decimal),
            keep_default_na=False,
            na_values=[""] if decimal else None,
            skipinitialspace=padded or not decimal,  # it slows numbers
            skip_blank_lines=bool(decimal) and head.width > 1,
            **({"float_precision": "round_trip"} if old else {}),
        )
    spare = cells.iloc[:, head.width :]
    long = (spare.notna() if decimal else spare != "").any(axis=None) and not fields
    if long or not cells.index.equals(pd.RangeIndex(len(cells))):  # a long first row gives an index
        raise pd.errors.ParserError("a row is too long")
    return cells.iloc[:, : head.width] if decimal else cells.iloc[:, : head.width].astype(str)


def _quickest_text_dtype() -> object:
    """Where pandas keeps text in Arrow, only Arrow's own type spares it an object for each cell."""
    import pandas as pd

    if getattr(pd.Series(dtype=str).dtype, "storage", None) != "pyarrow":
        return str
    import pyarrow

    return pd.ArrowDtype(pyarrow.large_string())


def _read_numbers(file: InputFile, reading: Reading) -> Table:
    """Read finite numbers in pandas' own notation. Anything else is a ValueError."""
    top = top_bytes(file, reading)
    if as_utf8(top)[0] is not top:
        raise ValueError("not plain UTF-8")
    head = text_head(top, reading, file.suffix)
    chosen = select_columns(head, reading)
    shown = [row.cells[p] for row in head.body[:8] for p in chosen.positions if p < len(row.cells)]
    commas = any("," in cell and is_number(cell) and not is_number(cell, ".") for cell in shown)
    decimal = "," if commas and head.separator != "," else "."
    if reading.decimal not in (None, decimal):
        raise ValueError("another decimal mark")
    cells = _parse(file.content, top, head, decimal=decimal)
    if any(_may_hide_rows(cells[p]) for p in set(cells) - set(chosen.positions)):
        raise ValueError("irregular rows")
    check_size("the table", (len(cells), len(chosen.positions)))
    values = np.empty((len(cells), len(chosen.positions)), order="F")
    for index, position in enumerate(chosen.positions):
        values[:, index] = cells[position] if cells[position].dtype.kind in "if" else np.nan
    if not max(-values.min(), values.max()) < LARGEST_EXACT:
        raise ValueError("not plain numbers")
    return Table(values, chosen.names, chosen.notes)


def _may_hide_rows(column: "pd.Series") -> bool:
    """Tell whether an unwanted column could hide rows in a quote, or label a row of totals."""
    if column.dtype.kind != "O":
        return False
    text = "\0".join(["", *map(str, column.unique())])
    return any(sign in text for sign in ("\n", "\r", '\0 "')) or is_total(column.iloc[-1:])


def _read_text(file: InputFile, reading: Reading) -> RawTable:
    import pandas as pd

    stored = file.read()
    content, encoding = as_utf8(stored)
    head = text_head(content, reading, file.suffix)
    if encoding == "cp1252":  # any other code page would have passed for it
        head = head._replace(notes=(*head.notes, "it is not UTF-8: read as Windows-1252"))
    if head.width > 1 and content.endswith((b"\n\n", b"\n\r\n")):  # too common to be scanned for
        content = content.rstrip(b"\r\n")
    chosen = select_columns(head, reading)
    source = file.content if content is stored else content
    cells = None
    with contextlib.suppress(pd.errors.ParserError):
        cells = _parse(source, content, head)
    if cells is not None and _is_regular(cells, content, head):
        lines, empty = head.lines_above + 1 + np.arange(len(cells)), list[int]()
    else:
        lines, empty, fields = _scan(content, head, needed=max(chosen.positions) + 1)
        cells = _parse(source, content, head, fields) if cells is None else cells
        cells, lines = cells[lines > 0].reset_index(drop=True), lines[lines > 0]
    if b"'" in content and re.search(f"'{_FORMULA_SIGNS}".encode(), content):
        cells = cells.apply(lambda column: column.str.replace(f"^'({FORMULA})", r"\1", regex=True))
    return grid_table(cells, lines, empty, head, chosen, reading)


def _is_regular(cells: "pd.DataFrame", content: bytes, head: TableHead) -> bool:
    """Tell whether each line is one full row. pandas pads short ones, and lets stray quotes by."""
    separator, quotes, blank = head.separator, b'"' in content, cells
    for position in cells:
        blank = blank[(blank[position] == "") | blank[position].str.isspace()]
        if blank.empty:
            break
    else:
        return False
    last_break = content.endswith(b"\n")
    if quotes and content.count(b"\n") - last_break + 1 != head.lines_above + len(cells):
        return False
    if not (cells[head.width - 1] == "").any():
        return True
    above = "".join(itertools.islice(lines_of(content), head.lines_above))
    between = content.count(separator.encode()) - above.count(separator)
    for position in cells if quotes else ():
        quoted = cells[position][cells[position].str.contains(separator, regex=False)]
        between -= quoted.str.count(re.escape(separator)).sum()
    return separator != " " and between == len(cells) * (head.fields - 1)


def _scan(content: bytes, head: TableHead, needed: int) -> tuple[np.ndarray, list[int], int]:
    """Name the first faulty line, if there is one.

    Returns:
        The line of each of pandas' rows, or 0 if it holds nothing; the lines that stand for empty
        rows; and the most cells on a line.
    """
    lines, empty, fields, last_blank = [], [], head.fields, 0
    for row in split_rows(content, head.separator, head.lines_above):
        check_quotes(row, head)
        filled, blank = any(map(str.strip, row.cells)), not row.lines[0].strip(" \r\n")
        if filled:
            check_fields(row, head, needed)
        elif head.width == 1 or (not blank and len(row.cells) > 1):
            empty.append(row.line)  # in one column, a blank line is how polars writes a null
        lines.append(row.line if filled else 0)
        fields, last_blank = max(fields, len(row.cells)), row.line if blank else 0
    return np.array(lines, np.int64), [line for line in empty if line != last_blank], fields
