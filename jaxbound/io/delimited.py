"""CSV and TSV. pandas parses them. Only an irregular file has its lines scanned, for faults."""

import codecs
import contextlib
import csv
import io
import itertools
import math
import re
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from charset_normalizer import from_bytes

from jaxbound.data.rows import LARGEST_EXACT, Table, default_labels
from jaxbound.io import layout
from jaxbound.io.layout import TableHead, TextRow
from jaxbound.io.reading import TEXT_SUFFIXES, InputFile, Reading, open_input
from jaxbound.runtime.checks import MAX_ROWS, check_size
from jaxbound.tables.dates import read_dates
from jaxbound.tables.numerals import is_missing_mark, is_number
from jaxbound.tables.raw_table import RawTable

_SEPARATORS = "\t;|,"  # in order of preference: commas also occur inside numbers
_NO_CONTENT = f'{_SEPARATORS} "\r\n'
_ANNOUNCED = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)
_SIGNS_OF_SEPARATOR = re.compile(f'[{_SEPARATORS}"]')
_ONE_COLUMN = (
    "it was read as one column of several words; if spaces separate columns, put a line 'sep= ', "
    "with that space, above it"
)
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "cp1251", "cp932"]  # the last two are refused
_GARBLED = 0.2  # charset-normalizer's own limit on the chaos of a text
_OTHER_PAGES = "another code page, such as Shift-JIS or Windows-1251"
_FORMULA_SIGNS = r"[=+\-@\t\r]"
FORMULA = f"'*{_FORMULA_SIGNS}"  # text that starts so is written after an apostrophe


def as_utf8(content: bytes) -> tuple[bytes, str]:
    """Return text in UTF-8, as the same object if nothing changed, and its former encoding."""
    # Judge one chunk, and keep every valid reading: a table is not prose, so UTF-8 may look odd.
    valid = from_bytes(content, 1, 2**13, math.inf, _ENCODINGS, preemptive_behaviour=False)
    chaos = {name: match.chaos for match in valid for name in match.could_be_from_charset}
    encoding = next((name for name in _ENCODINGS[:4] if name in chaos), "")
    rivals = [m.chaos for m in valid if m.encoding == "cp1251" or m.multi_byte_usage]
    foreign = encoding == "cp1252" and min(rivals, default=1) < min(chaos[encoding], _GARBLED)
    content = content if encoding in ("utf_8", "") else content.decode(encoding).encode()
    if not encoding or foreign or b"\0" in content[:4]:
        raise ValueError(f"its encoding seems to be {_OTHER_PAGES}; save it as UTF-8")
    if b"\r" in content:  # as Python's csv module can leave them on Windows
        content = content.replace(b"\r\r\n", b"\r\n")
    if content[-64:].rstrip().endswith(b"\n```"):  # from Markdown; the other fence is a title
        content = content.rstrip().removesuffix(b"```")
    return content, encoding


def _lines_of(content: bytes, skipped: int = 0) -> Iterator[str]:
    lines = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", newline="")
    return itertools.islice(lines, skipped, None)


def _text_rows(content: bytes, separator: str, skipped: int) -> Iterator[TextRow]:
    """Split the lines below line ``skipped``. A quote that never closes spans a last, empty one."""
    taken: list[str] = []

    def recorded() -> Iterator[str]:
        for text in itertools.chain(_lines_of(content, skipped), [""]):
            taken.append(text)
            yield text.replace("\t", " ") if separator == " " else text

    line = skipped + 1
    try:
        for cells in csv.reader(recorded(), delimiter=separator, skipinitialspace=True):
            if taken[0]:
                yield TextRow(line, cells, tuple(taken))
            line += len(taken)
            taken.clear()
    except csv.Error as error:
        raise ValueError(f"line {line}: a quote is never closed, or the {error}") from None


def _check_quotes(row: TextRow, head: TableHead) -> None:
    """Refuse a stray quote, which makes one cell of all the rows up to the next one."""
    if len(row.lines) == 1:
        return
    opens = f"line {row.line} opens a quote that"
    fix = "close it, or double it inside a quoted cell"
    if not row.lines[-1]:
        raise ValueError(f"{opens} is never closed; {fix}")
    with contextlib.suppress(csv.Error):
        list(csv.reader(row.lines, delimiter=head.separator, skipinitialspace=True, strict=True))
        split = ([c.strip('"\r\n ') for c in line.split(head.separator)] for line in row.lines)
        whole = (cells for cells in split if len(cells) == len(row.cells))
        found = ([cells[p] for p in head.numeric if p < len(cells)] for cells in whole)
        like_rows = sum(any(map(is_number, c)) and not any(map(layout.is_word, c)) for c in found)
        if 2 * like_rows <= len(row.lines):
            return
    raise ValueError(f"{opens} swallows the rows down to line {row.last_line}; {fix}")


def _top(content: bytes, separator: str, skipped: int) -> list[TextRow]:
    rows = layout.top_rows(_text_rows(content, separator, skipped))
    for row in rows:
        if separator == " " and row.cells[0] == "#":  # numpy.savetxt's header
            row.cells.pop(0)
    return rows


def _usual_width(rows: Sequence[TextRow]) -> int:
    counts = Counter(len(row.cells) for row in rows[len(rows) // 3 :])
    return max(counts, key=lambda width: (counts[width], width), default=1)


def _fit(rows: Sequence[TextRow]) -> tuple[bool, float] | None:
    """Score a separator: best are equal numbers of cells, with no other separator left in them."""
    width = _usual_width(rows)
    if width == 1:
        return None
    regular = [row for row in rows if len(row.cells) == width]
    cells = [cell.strip() for row in regular[-8:] for cell in row.cells]
    whole = sum(not _SIGNS_OF_SEPARATOR.search(cell) or is_number(cell) for cell in cells)
    return len(regular) == len(rows), len(regular) / len(rows) + whole / len(cells)


def _separator(content: bytes, skipped: int, reading: Reading, suffix: str) -> str:
    filled = (line for line in _lines_of(content, skipped) if line.strip(_NO_CONTENT))
    opening = list(itertools.islice(filled, layout.ROWS_TO_INSPECT))
    fits = {}
    for separator in filter("".join(opening).__contains__, _SEPARATORS):
        with contextlib.suppress(ValueError):  # under this separator, a quote runs on
            if fit := _fit(_top(content, separator, skipped)):
                fits[separator] = fit
    best = max(fits, key=fits.__getitem__, default=",")
    if best == "," and _is_one_column(opening, reading):
        return ";"
    last, unquoted = "".join(opening[-1:]), re.sub('"[^"]*"', "", "".join(opening))
    aligned = best == "\t" and re.search(r"\d  +-?\d", last)  # with a tab before the last column
    if fits and best in unquoted and not aligned:
        return best
    words = last.split()
    if not fits and len(words) > 1 and all(map(is_number, words)) and not is_number(last):
        return " "
    with contextlib.suppress(ValueError):
        if _is_spaced(_top(content, " ", skipped), suffix):
            return " "
    return best


def _is_spaced(rows: Sequence[TextRow], suffix: str) -> bool:
    """Tell columns between spaces from one column of several words, like 12 Main St or 5 kg."""
    rows = [row._replace(cells=row.cells[: row.extent]) for row in rows]
    width = _usual_width(rows)
    if width < 2:
        return False
    start = next(n for n, row in enumerate(rows) if len(row.cells) == width)
    table, named = rows[start:], not any(map(is_number, rows[start].cells))
    body = table[named:]
    numeric, lines = len(layout.numeric_columns(body)), [row.lines[0] for row in body]
    if all(map(is_number, lines)) or not np.isnan(read_dates(pd.Series(lines)).instants).all():
        return False
    regular = np.mean([len(row.cells) == width for row in table])
    above = rows[start - 1].lines[0] if start and not named else "#"
    if not above.startswith("#"):  # too many or too few names, which is an error worth naming
        names = len(above.split())
        likely = suffix != ".csv" or names == width - 1  # R gives its row index no name
        return bool(likely and names > 1 and numeric > 1 and regular == 1)
    if named and width > 2:
        return bool(numeric and regular > 0.5)
    return bool(regular == 1 and numeric > (suffix == ".csv"))


def _is_one_column(lines: Sequence[str], reading: Reading) -> bool:
    """Tell whether the commas in lines like 7,5 are inside single numbers."""
    start = next((n for n, line in enumerate(lines) if is_number(line)), len(lines))
    body = [line.strip() for line in lines[start:] if not is_missing_mark(line)]
    if not any("," in line for line in body) or (start and "," in lines[start - 1]):
        return False
    if reading.decimal == "," or reading.thousands == ",":
        return all(is_number(line, "." if reading.thousands == "," else ",") for line in body)
    if not start or not all(map(is_number, body)):
        return False
    if any("," not in line or re.search(",0[0-9]", line) for line in body):
        return True
    raise ValueError(
        f"{body[0]!r}, below the single word or title {lines[start - 1].strip()[:40]!r}, could be "
        f'one number (decimal="," or thousands=",") or two columns (skip_rows={start})'
    )


def text_head(content: bytes, reading: Reading, suffix: str) -> TableHead:
    """Find the separator of UTF-8 text, and where its table starts."""
    announced = _ANNOUNCED.fullmatch(next(_lines_of(content), ""))

    def head_below(skipped: int) -> TableHead:
        skipped = max(skipped, 1) if announced else skipped
        separator = announced[1] if announced else _separator(content, skipped, reading, suffix)
        return layout.head_of(_top(content, separator, skipped), skipped, reading, separator)

    head = layout.find_head(head_below, reading)
    for row in (*head.title, head.first):
        _check_quotes(row, head)
    words = {len(row.cells[0].split()) for row in head.body}
    if head.width == len(words) == 1 and 1 not in words and '"' not in head.body[0].lines[0]:
        head = head._replace(notes=(*head.notes, _ONE_COLUMN))
    return head


def read_delimited(file: InputFile, reading: Reading, numeric: bool) -> RawTable | Table:
    """Read every cell as text or, if only numbers are wanted and they are plain, as a number.

    The first rows decide which. Only a fault or an irregular row further down costs a second parse.
    """
    with file.open() as stream:
        top = b"".join(itertools.islice(stream, reading.skip_rows + 4 * layout.ROWS_TO_INSPECT))
    if file.size > MAX_ROWS:
        _check_length(file, top, reading)
    if numeric and not (reading.thousands or reading.missing):
        with contextlib.suppress(ValueError, OverflowError):  # as text, the fault gets its line
            return _read_numbers(file, top, reading)
    return _read_text(file, reading)


def _check_length(file: InputFile, top: bytes, reading: Reading) -> None:
    """Refuse a file of too many lines, before any is parsed."""
    rows, width = 0, 1
    with contextlib.suppress(ValueError):  # reading it will say what is wrong
        head = text_head(as_utf8(top)[0], reading, file.suffix)
        rows, width = -head.lines_above, len(layout.select_columns(head, reading).positions)
    with file.open() as stream:
        while block := stream.read(2**22):
            rows += block.count(b"\n")
            check_size("the start of the table", (rows, width))


def _parse(
    source: Path | bytes, top: bytes, head: TableHead, fields: int = 0, decimal: str | None = None
) -> pd.DataFrame:
    """Parse the rows below the head: as numbers given a decimal mark, and otherwise as text.

    ``top`` is how the source starts. A row past the table's last column is a ParserError, but for
    empty cells up to the head's count of fields, or up to ``fields``.
    """
    above = "".join(itertools.islice(_lines_of(top), head.lines_above)).encode()
    # pandas reads a path in parallel, but it can miscount lines to skip that hold quotes.
    plain = b'"' not in above or (head.first.last_line == 1 and b' "' not in above)
    by_path = isinstance(source, Path) and plain and above.count(b"\n") == head.lines_above
    # Before 3.1, pandas rounded floats unless told not to, and let the first row of each of its
    # chunks be too long. A spare column shows such a row.
    old = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
    padded = any(f"{head.separator} " in row.lines[0] for row in head.body)
    # Where pandas keeps text in Arrow, only Arrow's own type spares it an object for each cell.
    in_arrow = getattr(pd.Series(dtype=str).dtype, "storage", None) == "pyarrow"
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
            dtype=None if decimal else "large_string[pyarrow]" if in_arrow else str,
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


def _read_numbers(file: InputFile, top: bytes, reading: Reading) -> Table:
    """Read finite numbers in pandas' own notation. Anything else is a ValueError."""
    if as_utf8(top)[0] is not top:
        raise ValueError("not plain UTF-8")
    head = layout.select_columns(text_head(top, reading, file.suffix), reading)
    shown = [row.cells[p] for row in head.body[:8] for p in head.positions if p < len(row.cells)]
    commas = any("," in cell and is_number(cell) and not is_number(cell, ".") for cell in shown)
    decimal = "," if commas and head.separator != "," else "."
    if reading.decimal not in (None, decimal):
        raise ValueError("another decimal mark")
    for cell in shown:
        float(cell.replace(decimal, "."))  # any other notation is parsed once, as text
    cells = _parse(file.content, top, head, decimal=decimal)
    if any(_may_hide_rows(cells[p]) for p in set(cells) - set(head.positions)):
        raise ValueError("irregular rows")
    values = np.empty((len(cells), len(head.positions)), order="F")
    for index, position in enumerate(head.positions):
        values[:, index] = cells[position] if cells[position].dtype.kind in "if" else np.nan
    if not max(-values.min(), values.max()) < LARGEST_EXACT:
        raise ValueError("not plain numbers")
    return Table(values, head.names, head.notes)


def _may_hide_rows(column: pd.Series) -> bool:
    """Tell whether an unwanted column could hide rows in a quote, or label a row of totals."""
    if column.dtype.kind != "O":
        return False
    text = "\0".join(["", *map(str, column.unique())])
    return any(sign in text for sign in ("\n", "\r", '\0 "')) or layout.is_total(column.iloc[-1:])


def _read_text(file: InputFile, reading: Reading) -> RawTable:
    content, encoding = as_utf8(stored := file.read())
    head = layout.select_columns(text_head(content, reading, file.suffix), reading)
    if encoding == "cp1252":
        note = f"it was read as Windows-1252; if it is in {_OTHER_PAGES}, save it as UTF-8"
        head = head._replace(notes=(*head.notes, note))
    if head.width > 1 and content.endswith((b"\n\n", b"\n\r\n")):  # too common to be scanned for
        content = content.rstrip(b"\r\n")
    source = file.content if content is stored else content
    cells = None
    with contextlib.suppress(pd.errors.ParserError):
        cells = _parse(source, content, head)
    if cells is not None and _is_regular(cells, content, head):
        lines, empty = head.lines_above + 1 + np.arange(len(cells)), list[int]()
    else:
        lines, empty, fields, notes = _scan(content, head)
        cells = _parse(source, content, head, fields) if cells is None else cells
        cells, lines = cells[lines > 0].reset_index(drop=True), lines[lines > 0]
        head = head._replace(notes=(*head.notes, *notes))
    if b"'" in content and re.search(f"'{_FORMULA_SIGNS}".encode(), content):
        cells = cells.apply(lambda column: column.str.replace(f"^'({FORMULA})", r"\1", regex=True))
    return layout.grid_table(cells, lines, empty, head, reading)


def _is_regular(cells: pd.DataFrame, content: bytes, head: TableHead) -> bool:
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
    above = "".join(itertools.islice(_lines_of(content), head.lines_above))
    between = content.count(separator.encode()) - above.count(separator)
    for position in cells if quotes else ():
        quoted = cells[position][cells[position].str.contains(separator, regex=False)]
        between -= quoted.str.count(re.escape(separator)).sum()
    return separator != " " and between == len(cells) * (head.fields - 1)


def _scan(content: bytes, head: TableHead) -> tuple[np.ndarray, list[int], int, list[str]]:
    """Check each line, and refuse the first faulty one.

    Returns:
        The line of each of pandas' rows, or 0 if it holds nothing; the lines that stand for empty
        rows; the most cells on a line; and a note if rows leave out their last cells.
    """
    lines, empty, fields, last_blank, short = [], [], head.fields, 0, []
    for row in _text_rows(content, head.separator, head.lines_above):
        _check_quotes(row, head)
        filled, blank = any(map(str.strip, row.cells)), not row.lines[0].strip(" \r\n")
        if filled:
            layout.check_fields(row, head)
            short += [row] if len(row.cells) < head.width else []
        elif head.width == 1 or (not blank and len(row.cells) > 1):
            empty.append(row.line)  # in one column, a blank line is how polars writes a null
        lines.append(row.line if filled else 0)
        fields, last_blank = max(fields, len(row.cells)), row.line if blank else 0
    # Many short rows leave out their empty cells. A few are cut off, or are a footer.
    many = 2 * len(short) > max(len(lines), 2) or (short[4:] and short[0].line < lines[-len(short)])
    habit, needed = many and head.separator != " ", max(head.positions) + 1
    for row in short:
        layout.check_fields(row, head, min(needed, (head.width + 1) // 2) if habit else needed)
    note = f"{len(short):,} rows end early, and the cells that they leave out were read as empty"
    empty = [line for line in empty if line != last_blank]
    return np.array(lines, np.int64), empty, fields, [note] if habit else []


def own_lines(
    path: Path, reading: Reading, table: RawTable | Table, endings: Collection[str]
) -> dict[str, Callable[[np.ndarray], bytes]]:
    """Cut a text file into its rows, if they are this table's and it has one of these formats.

    Returns:
        For each ending that fits, a function that joins some rows below the file's first lines.
    """
    if path.is_dir() or reading.columns or (file := open_input(path)).suffix not in TEXT_SUFFIXES:
        return {}
    content, encoding = as_utf8(stored := file.read())
    head = layout.select_columns(text_head(content, reading, file.suffix), reading)
    usual = {",": ".csv", ";": ".csv", "\t": ".tsv"}.get(head.separator, "")
    fitting = {usual, *map(str.lower, path.suffixes[-2:])}.intersection(endings, TEXT_SUFFIXES)
    unnamed = default_labels(len(head.positions))
    if not fitting or (head.names or unnamed) != (table.columns or unnamed):
        return {}
    if encoding in ("utf_16", "utf_32"):
        encoding += "_be" if stored.startswith((b"\xfe", b"\0")) else "_le"
    text = stored.decode(encoding)
    bom = "\ufeff" * text.startswith("\ufeff")
    lines = re.findall(r"[^\r\n]*(?:\r\r\n|\r\n?|\n|\Z)", text.removeprefix(bom))
    split = _text_rows(content, head.separator, head.lines_above)
    rows = ["".join(lines[row.line - 1 : row.last_line]) for row in split if row.extent]

    def joined(taken: np.ndarray) -> bytes:
        above = "".join([bom, *lines[: head.lines_above]])
        return (above + "".join(rows[row] for row in taken)).encode(encoding)

    return dict.fromkeys(fitting, joined) if len(rows) == len(table) else {}
