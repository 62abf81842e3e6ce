"""Where the table is in a text file or a sheet, and its cells as a RawTable.

Only lines above the table are ever passed over, and a note says which.
"""

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import median_low
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from jaxbound.data.rows import Columns, default_labels
from jaxbound.io.reading import Reading
from jaxbound.runtime.checks import check_size
from jaxbound.tables.numerals import Marks, decimal_marks, is_missing_mark, is_number
from jaxbound.tables.raw_table import RawTable

ROWS_TO_INSPECT = 64
_ROWS_TO_COMPARE = 12
_YEARS = range(1900, 2101)
_REMARK = re.compile("```|# .*: ")  # a title even above one column, unlike numpy's "# name"

# What a first line looks like. "odd" and "none" are rows, of which the former is unlike the others.
HeaderEvidence = Literal["names", "likely", "unsure", "odd", "none"]

_TOO_LONG = (
    "if the table starts below a title, skip its lines with skip_rows=; a cell that holds the "
    "separator, or a decimal comma, needs quotes"
)
_TOO_SHORT = "it is cut off, or is no row of the table; complete or remove it"
_TOTAL = re.compile(r"\s*((grand |sub)?totals?|sum|summe|gesamt|totale|totaal)\W*", re.IGNORECASE)


class TextRow(NamedTuple):
    """A row of a text file or a sheet, with every cell as text."""

    line: int  # counted from 1
    cells: list[str]
    lines: tuple[str, ...] = ("",)  # as written; several if a quoted cell spans them

    @property
    def last_line(self) -> int:
        return self.line + len(self.lines) - 1

    @property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]

    @property
    def extent(self) -> int:
        """How many cells it has, up to the last that holds anything."""
        return next((n for n in range(len(self.cells), 0, -1) if self.cells[n - 1].strip()), 0)


class TableHead(NamedTuple):
    """How a table starts."""

    separator: str  # "" in a sheet
    title: Sequence[TextRow]
    first: TextRow  # the header, or the first row if there is none
    body: Sequence[TextRow]  # the first few rows
    lines_above: int  # how many lines stand above the rows
    width: int
    labels: Columns  # as written; "" for a column without a name
    numeric: list[int]  # the columns that open with numbers
    notes: tuple[str, ...]
    evidence: HeaderEvidence
    positions: Sequence[int] = ()  # of the wanted columns, once select_columns has found them
    names: Columns = None  # theirs

    @property
    def fields(self) -> int:
        """The cells on a line, with the empty ones that trailing separators add."""
        return max([self.width, *(len(row.cells) for row in self.body)])

    @property
    def unit(self) -> str:
        return "line" if self.separator else "row"


def top_rows(rows: Iterable[TextRow]) -> list[TextRow]:
    return list(itertools.islice((row for row in rows if row.extent), ROWS_TO_INSPECT))


def is_name(cell: str) -> bool:
    """Tell whether a cell is a word: no number in any notation, nor a mark for a missing one."""
    start = next((char for char in cell if char.isalnum()), "a")
    plain = start.isalpha() and not is_missing_mark(cell) and not is_number(cell)
    return plain or cell.lstrip().startswith("'")


def is_word(cell: str) -> bool:
    return not is_number(cell) and not is_missing_mark(cell)


def _column(rows: Sequence[TextRow], position: int) -> list[str]:
    return [row.cells[position].strip() for row in rows if position < len(row.cells)]


def numeric_columns(rows: Sequence[TextRow]) -> list[int]:
    """List the columns that open with at least as many numbers as words."""
    rows = rows[:_ROWS_TO_COMPARE]
    columns = (_column(rows, p) for p in range(max((row.extent for row in rows), default=0)))
    counts = ((sum(map(is_number, cells)), sum(map(is_word, cells))) for cells in columns)
    return [p for p, (numbers, words) in enumerate(counts) if numbers >= max(1, words)]


def _words_over_numbers(first: TextRow, below: Sequence[TextRow]) -> int:
    cells = (first.cells[p].strip() for p in numeric_columns(below) if p < len(first.cells))
    return sum(is_name(c) or (is_word(c) and any(map(str.isalpha, c))) for c in cells)


def _evidence(first: TextRow, below: Sequence[TextRow]) -> HeaderEvidence:
    """Judge how far a line looks like the names of the columns below it."""
    cells, numeric = [cell.strip() for cell in first.cells], numeric_columns(below)
    shared = [position for position in numeric if position < len(cells)]
    words = _words_over_numbers(first, below)
    numbers = sum(map(is_number, first.filled))
    if words and (not numbers or words > max(1, numbers)):
        return "names"
    if all(map(is_name, first.filled)):
        recurs = any(cell and cell in _column(below, p) for p, cell in enumerate(cells))
        return "unsure" if recurs else "likely"
    if not cells[0] and first.filled == list(default_labels(len(cells) - 1)) and len(cells) > 2:
        return "names"  # pandas' defaults, beside its index
    if not numbers:
        return "likely" if 2 * sum(map(is_name, first.filled)) > len(cells) > 2 else "none"
    if _labels_columns(first, below):
        return "unsure"
    unlike = words or all(_stands_out(cells[p], _column(below, p)) for p in shared)
    return "odd" if unlike else "none"


def _stands_out(cell: str, column: Sequence[str]) -> bool:
    """Tell whether a number is written unlike those below it, in its marks or its length."""
    forms = [re.sub("[0-9]", "0", text.lstrip("+-")) for text in (cell, *column)]
    return forms[0] not in forms[1:]


def _labels_columns(first: TextRow, below: Sequence[TextRow]) -> bool:
    """Tell whether a line's numbers run 0, 1, ..., or through years or wavelengths, like names."""
    places = {p: cell.strip() for p, cell in enumerate(first.cells) if is_number(cell)}
    labels, columns = _floats(places.values()), [_column(below, p) for p in places]
    whole = all(re.fullmatch("[0-9]{1,9}", cell) for cell in places.values())
    if not below or len(labels) < len(places):
        return False
    if whole and labels.tolist() == list(range(first.extent)):
        return True
    values, steps = list(map(_floats, columns)), np.diff(labels)
    years = np.isin(labels, _YEARS).all() and not np.isin(np.concatenate(values), _YEARS).any()
    fractions = whole and all(re.search("[.,]", "".join(column)) for column in columns)
    counts = whole and len(labels) > 1 and (np.diff(np.sort(labels)) == 1).all()
    if counts and (years or (fractions and (min(labels) == 0 or len(labels) > 2))):
        return True
    if len(below) < 3 or not ((steps > 0).all() or (steps < 0).all()):
        return False
    far = all(
        len(column) and abs(label - column[0]) > 10 * np.ptp(column) > 0
        for label, column in zip(labels, values, strict=True)
    )
    even = fractions and len(labels) > 2 and len(set(steps)) == 1
    return bool(far or years or even if len(labels) > 1 else far and years)


def _floats(cells: Iterable[str]) -> np.ndarray:
    """Read the plain numbers among these cells, roughly: a comma counts as a decimal mark."""
    plain = (cell for cell in cells if re.fullmatch(r"-?\d{1,99}([.,]\d*)?([eE][-+]?\d\d?)?", cell))
    return np.array([float(cell.replace(",", ".")) for cell in plain])


def _title_length(rows: Sequence[TextRow]) -> int:
    """Count how many of these non-empty lines stand above the table."""
    width = max(row.extent for row in rows[len(rows) // 2 :])
    for index, row in enumerate(rows[:-1]):
        count, wordy = len(row.filled), not any(map(is_number, row.filled))
        apart = rows[index + 1].line > row.last_line + 1
        narrow = 2 * count <= width or (wordy and (count < width or apart))
        like_title = narrow or _is_comment(row) or _REMARK.match(row.cells[0])
        if not like_title or is_number(row.filled[0]):
            break
    else:
        return 0
    for start in range(index, 0, -1):
        if _opens_table(rows[:start], rows[start], rows[start + 1 :], width):
            return start
    return 0


def _is_comment(row: TextRow) -> bool:
    return row.cells[0].startswith("#") and not is_missing_mark(row.cells[0])


def _opens_table(
    title: Sequence[TextRow], first: TextRow, below: Sequence[TextRow], width: int
) -> bool:
    evidence = _evidence(first, below)
    if evidence == "names":
        return 2 * len(first.filled) >= width
    if width == 1:
        return evidence == "likely" and all(_REMARK.match(row.cells[0]) for row in title)
    if any(len(row.filled) > 1 or not row.cells[0].strip() for row in title):
        return False
    if evidence == "likely":  # nothing but text, where a short line could be a row as well
        apart = first.line > title[-1].last_line + 1 or _is_comment(title[-1])
        named = len(first.filled) + (not first.cells[0])  # a row index has no name
        return named == width and (apart or len(title[-1].cells) >= width > 2)
    return all(len(row.cells) == 1 for row in title) and bool(numeric_columns(below))


def head_of(rows: Sequence[TextRow], skipped: int, reading: Reading, separator: str) -> TableHead:
    """Tell title, names and body apart in the first non-empty rows below line ``skipped``."""
    if not rows:
        raise ValueError("it is empty: it has no rows" + f" below line {skipped}" * bool(skipped))
    start = _title_length(rows)
    title, first, body = rows[:start], rows[start], rows[start + 1 :]
    above = title[-1].last_line if title else skipped
    marks = reading.missing or ()
    unmarked = first._replace(cells=["NA" if c.strip() in marks else c for c in first.cells])
    evidence = _evidence(unmarked, body)
    if reading.header is None and evidence == "unsure":
        raise ValueError(
            f"line {first.line} ({', '.join(first.filled[:4])[:60]}) could be the names of the "
            "columns (header=True) or a row of data (header=False)"
        )
    shown = f": {' '.join(title[0].filled)[:40]!r}" if title else ""
    remark = f"its table starts below line {above}, and the title was skipped{shown}"
    notes: tuple[str, ...] = (remark,) if above else ()
    if evidence in ("names", "likely") if reading.header is None else reading.header:
        above, width = first.last_line, first.extent
        if body and (reading.header or evidence == "names"):  # its last names may be empty
            width = max(width, min(len(first.cells), median_low(row.extent for row in body)))
        # An apostrophe marks text, as in spreadsheets; numpy.savetxt starts its header with "# ".
        labels = tuple(c.strip().removeprefix("# ").removeprefix("'") for c in first.cells[:width])
    else:
        body, labels = rows[start:], None
        width = min(len(first.cells), max(row.extent for row in body))
        if reading.header is None and evidence == "odd" and _words_over_numbers(unmarked, body[1:]):
            notes += (f"line {first.line} was read as a row; if it holds names, say header=True",)
    numeric = numeric_columns(body)
    return TableHead(separator, title, first, body, above, width, labels, numeric, notes, evidence)


def _opens_cleanly(head: TableHead, lines: int) -> bool:
    """Tell whether the first rows are whole, with no word among their numbers."""
    rows = head.body[: lines + 1]
    padded_title = head.labels is not None and head.width > head.first.extent
    whole = all(row.extent <= head.width <= len(row.cells) for row in rows)
    words = any(is_word(cell) for p in head.numeric for cell in _column(rows, p))
    return bool(rows) and whole and not (words or padded_title)


def find_head(head_below: Callable[[int], TableHead], reading: Reading) -> TableHead:
    """Choose between the table from the first line and that below ``skip_rows`` lines.

    ``skip_rows`` applies only to a file that cannot be read from its first line: one command serves
    several files, and a clean one must not lose rows to another's title.
    """
    reading.fitted |= {"header", "decimal", "thousands", "allow_empty_rows"}
    try:
        head = head_below(0)
        if not reading.skip_rows or _opens_cleanly(head, reading.skip_rows):
            reading.fitted |= {"skip_rows"} if head.notes else set()
            return head
    except ValueError:
        if not reading.skip_rows:
            raise
    reading.fitted.add("skip_rows")
    return head_below(reading.skip_rows)


def files_with_header(heads: Mapping[str, TableHead], said: bool) -> set[str]:
    """Choose which files of one command have names, given ``header``. It may be meant for just one.

    "No" leaves a file its evident names. "Yes" leaves a file its first row, if that looks like the
    rows below it and another file explains the option.
    """
    evident = {name for name, head in heads.items() if head.evidence == "names"}
    if not said:
        return evident if len(evident) < len(heads) else set()
    firsts = {name: sorted(head.first.filled) for name, head in heads.items()}
    in_need = {
        name
        for name, head in heads.items()
        if head.evidence in ("unsure", "odd") or list(firsts.values()).count(firsts[name]) > 1
    } - evident
    likely = {name for name, head in heads.items() if head.evidence == "likely"}
    return evident | likely | in_need if in_need else set(heads)


def check_fields(row: TextRow, head: TableHead, needed: int = 0) -> None:
    """Refuse a row with cells past the table's last column, or without the first ``needed``."""
    long = len(row.cells) > head.width and row.extent > head.width
    if long or len(row.cells) < needed:
        raise ValueError(
            f"{head.unit} {row.line} has {row.extent if long else len(row.cells)} fields, but "
            f"{head.unit} {head.first.line} has {head.width}; {_TOO_LONG if long else _TOO_SHORT}"
        )


def select_columns(head: TableHead, reading: Reading) -> TableHead:
    """Find the wanted columns. A first one without a name is a row index, unless asked for."""
    labels, notes = None if head.labels == default_labels(head.width) else head.labels, head.notes
    if labels is None:
        return head._replace(positions=reading.select(None, head.width))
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
    unnamed = names == default_labels(len(names))
    return head._replace(positions=positions, names=None if unnamed else names, notes=notes)


def is_total(cells: Iterable[object]) -> bool:
    return any(isinstance(cell, str) and _TOTAL.fullmatch(cell) for cell in cells)


def grid_table(
    cells: pd.DataFrame, lines: np.ndarray, empty: Sequence[int], head: TableHead, reading: Reading
) -> RawTable:
    """Make a table of ``cells``: every column of the rows on ``lines``, beside ``empty`` ones."""
    if not len(cells):
        held = f"{len(empty):,} empty rows" if empty else "no rows"
        raise ValueError(f"it has a header on {head.unit} {head.first.line}, and {held}")
    check_size("the table", (len(cells), len(head.positions)))
    labels = head.names or default_labels(len(head.positions))
    wanted = cells.iloc[:, list(head.positions)].set_axis(list(labels), axis=1)
    said = Marks(reading.decimal, reading.thousands, head.separator == "," and head.width > 1)
    marks, grouped = decimal_marks([column for _, column in wanted.items()], said)
    notes = head.notes + tuple(
        f"in column {labels[position]!r}, {cell} was read as {re.sub('[.,]', '', cell)}; if that "
        'mark is a decimal one, say thousands="none"'
        for position, cell in grouped.items()
        if not reading.thousands
    )
    named, from_text = bool(head.names), bool(head.separator)
    table = RawTable(wanted, "the file", named, from_text, lines, head.unit, marks, notes)
    if len(table) > 2 and is_total(cells.iloc[-1]):
        _refuse_totals(table)
    if not empty:
        return table
    # Spreadsheets leave empty rows behind, but they may also be rows of NaN.
    count = f"{len(empty):,} of its {len(empty) + len(table):,} rows"
    skipped = f"{count} are empty, and were skipped; the first is {table.unit} {empty[0]}"
    if reading.allow_empty_rows:
        return dataclasses.replace(table, notes=(*notes, skipped))
    warning = (
        f"{skipped}. If they stand for missing or failed rows, the result is about the others "
        "alone. If they mean nothing, say allow_empty_rows=True."
    )
    return dataclasses.replace(table, warnings=(warning,))


def _refuse_totals(table: RawTable) -> None:
    """Refuse a last row of sums, which would be certified as a row far from all the others."""
    for position in range(table.shape[1]):
        *rest, last = table.numbers(position).values
        if last and np.isclose(last, np.nansum(np.nan_to_num(rest, posinf=0, neginf=0)), 1e-3, 0):
            place = table.place(len(table) - 1, 0)
            raise ValueError(f"{place}: this row holds the totals of those above; remove it")
