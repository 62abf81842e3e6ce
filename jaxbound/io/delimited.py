"""CSV and TSV. A file reads to the numbers that it holds, or to a message that names the line."""

import array
import csv
import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from jaxbound.data.names import Columns
from jaxbound.data.rows import Table
from jaxbound.io.columns import SELECT_HINT, select
from jaxbound.runtime.limits import check_size

Record = tuple[int, list[str]]  # a line number and its cells

_LINES_TO_INSPECT = 20
_MISSING = re.compile(r"n/?a|nan|null|none|nil|inf(inity)?|#(n/a|\w+[!?]|div/0!)", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"\s*[-+]?[\d.]*,\d+(e[-+]?\d+)?\s*", re.IGNORECASE)
_DECORATED_NUMBER = re.compile(r"\W*\d[\W\d]*")
_TITLE_HINT = "if the table starts below a title, skip its lines with --skip-rows"
_COMMA_HINT = "if the file has decimal commas, use --decimal ,"


def read_delimited(
    path: Path, columns: Sequence[str] | None, skip_rows: int, decimal: str, header: bool | None
) -> Table:
    """``skip_rows`` applies only to a file that cannot be read from its first line.

    One command line serves several files, and a clean one must not lose rows to another's title.
    """
    try:
        table = _read(path, columns, 0, decimal, header)
    except ValueError:
        if not skip_rows:
            raise
        return _read(path, columns, skip_rows, decimal, header)
    unused = ("read from its first line, since it has no title to skip",) if skip_rows else ()
    return Table(table.values, table.columns, unused)


def _lines(path: Path, skip_rows: int) -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield from itertools.islice(file, skip_rows, None)
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not UTF-8 text ({error.reason}); save it as UTF-8") from None


def _dialect(lines: list[str], decimal: str) -> tuple[str, str]:
    """The separator, and the decimal mark that is in force."""
    # A quoted cell leaves a stand-in, or the tabs around it would look like padding.
    bare = [re.sub(r'"[^"]*"', "_", line) for line in lines]
    for separator in ";\t":
        # Between values on the last line: not in a title or a name, and not as mere padding.
        if re.search(rf"^[^,]*{separator}|{separator}\s*[^,\s]", bare[-1].strip()) and (
            sum(separator in line for line in bare) * 2 >= len(bare) or "," not in bare[-1]
        ):
            return separator, decimal
    if all(line.rstrip().endswith(";") for line in bare):
        return ";", decimal
    if decimal == "." or "," not in bare[-1]:
        return ",", decimal if any("," in line for line in lines) else "."
    # Bare commas, and decimal commas were announced: one column, or another file's convention.
    one_column = all(re.fullmatch(r"[^,.]*", s) or _DECIMAL_COMMA.fullmatch(s) for s in bare)
    if one_column:
        return ";", decimal
    return ",", "." if "." in "".join(bare[1:] or bare) else decimal


def _records(lines: Iterator[str], separator: str, skip_rows: int) -> Iterator[Record]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                yield skip_rows + reader.line_num, cells
    except csv.Error as error:
        raise ValueError(f"line {skip_rows + reader.line_num}: {error}") from None


def _is_name(cell: str) -> bool:
    """Whether a cell is a word, and not a number in any notation or a mark for a missing one."""
    cell = cell.strip()
    start = next((char for char in cell if char.isalnum()), "a")
    return cell.startswith("'") or (start.isalpha() and not _MISSING.fullmatch(cell.lstrip("+-")))


def _is_header(first: Record, second: Record | None) -> bool:
    line, cells = first
    counts = [cell.strip() for cell in cells] == [str(index) for index in range(len(cells))]
    if counts and second and all("." in cell or "," in cell for cell in second[1]):
        raise ValueError(
            f"line {line} counts 0, 1, ..., and could be pandas' column names or a row of data; "
            "say which with --header yes or --header no"
        )
    return all(map(_is_name, cells))


def _name(cell: str) -> str:
    # An apostrophe marks text, as in spreadsheets; numpy.savetxt starts its header with "# ".
    return cell.strip().removeprefix("# ").removeprefix("'")


def _parser(decimal: str) -> Callable[[str], float]:
    if decimal == ".":
        return float
    # A point may then group thousands, so it is refused rather than guessed at.
    swap = str.maketrans({",": ".", ".": "?"})
    return lambda cell: float(cell.translate(swap))


def _read(
    path: Path, columns: Sequence[str] | None, skip_rows: int, decimal: str, header: bool | None
) -> Table:
    filled = (line for line in _lines(path, skip_rows) if line.strip(' \t\r\n,;"'))
    opening = list(itertools.islice(filled, _LINES_TO_INSPECT))
    if not opening:
        raise ValueError("it is empty: it has no rows")
    separator, decimal = _dialect(opening, decimal)
    records = _records(_lines(path, skip_rows), separator, skip_rows)
    top = list(itertools.islice(records, 2))
    first_line, width = top[0][0], len(top[0][1])
    names: Columns = None
    if _is_header(top[0], top[1] if top[1:] else None) if header is None else header:
        names = tuple(map(_name, top.pop(0)[1]))
        if names == tuple(map(str, range(width))):
            names = None
    if top and len(top[0][1]) > width:
        raise _ragged(top[0], first_line, width)
    positions = select(names, width, columns)
    if names and "" in (chosen := [names[position] for position in positions]):
        raise ValueError(
            f"column {positions[chosen.index('')] + 1} has no name, like a row index; {SELECT_HINT}"
        )

    values, parse, rows = array.array("d"), _parser(decimal), 0
    for rows, record in enumerate(itertools.chain(top, records), 1):
        cells = record[1]
        if len(cells) > width:
            raise _ragged(record, first_line, width)
        try:
            row = [parse(cells[position]) for position in positions]
        except (ValueError, IndexError):
            row = [math.nan]
        if not all(map(math.isfinite, row)):
            raise _bad_cell(record, positions, names, decimal, near_top=rows <= 2)
        values.extend(row)
        if rows % 1024 == 1:
            check_size("the table", (rows, len(positions)))
    if not rows:
        raise ValueError(f"it has a header on line {first_line}, and no rows")
    kept = names and tuple(names[position] for position in positions)
    return Table(np.frombuffer(values).reshape(rows, len(positions)), kept)


def _ragged(record: Record, first_line: int, width: int) -> ValueError:
    return ValueError(
        f"line {record[0]} has {len(record[1])} fields, but line {first_line} has {width}; "
        f"{_TITLE_HINT}; {_COMMA_HINT}"
    )


def _bad_cell(
    record: Record, positions: list[int], names: Columns, decimal: str, near_top: bool
) -> ValueError:
    def is_number(cell: str) -> bool:
        try:
            return math.isfinite(_parser(decimal)(cell))
        except ValueError:
            return False

    line, cells = record[0], dict(enumerate(record[1]))
    position = next(p for p in positions if not is_number(cells.get(p, "")))
    cell = cells.get(position, "").strip()
    place = f"line {line}, column {repr(names[position]) if names else position + 1}"
    if not cell or _MISSING.fullmatch(cell.lstrip("+-")):
        fix = "fill it, remove the row, or leave the column out with --columns"
        return ValueError(f"{place}: the value {cell!r} is missing or not finite; {fix}")
    if decimal == "." and _DECIMAL_COMMA.fullmatch(cell):
        hint = _COMMA_HINT
    elif decimal == "," and "." in cell:
        hint = "with --decimal , a point is not read, since it could group thousands"
    elif near_top:
        hint = f"{SELECT_HINT}; {_TITLE_HINT}; if the first line holds names, use --header yes"
    else:
        hint = f"correct or remove the row, or {SELECT_HINT}"
    fault = "a plain number like -1234.5" if _DECORATED_NUMBER.fullmatch(cell) else "a number"
    return ValueError(f"{place}: {cell[:40]!r} is not {fault}; {hint}")


def write_delimited(path: Path, table: Table, separator: str) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=separator, lineterminator="\n")
        if table.columns:
            writer.writerow(map(_as_text, table.columns))
        writer.writerows(row.astype(np.float64).tolist() for row in table.values)


def _as_text(name: str) -> str:
    """A name that neither a spreadsheet nor our reader takes for a formula or a number."""
    return name if name[:1].isalpha() and _is_name(name) else f"'{name}"
