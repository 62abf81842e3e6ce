"""A text file's lines and separator, and its records with the lines that they stand on."""

import csv
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from jaxbound.io.input_files import InputFile
from jaxbound.io.layout import RECORDS_TO_INSPECT, Layout, Record, find_layout, top_records
from jaxbound.io.reading import Reading
from jaxbound.tables.numerals import is_missing_mark, is_number

# Those that spreadsheets save in, judged by validity alone. A table is not prose: by its looks,
# UTF-8's minus sign passes for Windows-1252, and a few accents for any code page.
_DECODING: dict[str, Any] = {
    "cp_isolation": ["utf_8", "utf_16", "utf_32", "cp1252"],
    "steps": 1,
    "chunk_size": 1,
    "threshold": math.inf,
}
_SEPARATORS = "\t;|,"  # in order of preference: commas also occur inside numbers
_NO_CONTENT = f'{_SEPARATORS} "\r\n'
_LINE = re.compile(r"[^\r\n]*(?:\r{0,2}\n|\r)|[^\r\n]+")
_ANNOUNCED = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)
_SIGNS_OF_SEPARATOR = re.compile(f'[{_SEPARATORS}"]')


def read_lines(file: InputFile, reading: Reading, only_top: bool = False) -> tuple[list[str], str]:
    """The lines, each with its ending, and the encoding that they were in."""
    import charset_normalizer

    count = reading.skip_rows + 2 * RECORDS_TO_INSPECT
    with file.open() as stream:
        content = b"".join(itertools.islice(stream, count)) if only_top else stream.read()
    best = charset_normalizer.from_bytes(content, **_DECODING).best()
    if best is None or "\0" in str(best)[:4]:
        raise ValueError("it is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    return _LINE.findall(str(best).removeprefix("\ufeff")), best.encoding


def records(lines: Sequence[str], separator: str, skipped: int) -> Iterator[Record]:
    """The records below line ``skipped``. One whose quote never closes ends past the last line."""
    padded = (lines[n] if n < len(lines) else "\n" for n in range(skipped, len(lines) + 1))
    reader, last = csv.reader(padded, delimiter=separator, skipinitialspace=True), skipped
    try:
        for cells in reader:
            line, last = last + 1, skipped + reader.line_num
            if line <= len(lines):
                yield Record(line, cells, last)
    except csv.Error as error:
        raise ValueError(f"line {last + 1}: a quote is never closed, or the {error}") from None


def check_quotes(record: Record, lines: Sequence[str], separator: str, layout: Layout) -> None:
    """A stray quote makes one cell of all the rows up to the next, or to the end of the file."""
    opens = f"line {record.line} opens a quote that"
    fix = "close it, or double it inside a quoted cell"
    if record.last_line > len(lines):
        raise ValueError(f"{opens} is never closed; {fix}")
    spanned = lines[record.line - 1 : record.last_line]
    try:
        list(csv.reader(spanned, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        swallows = True
    else:
        split = (line.split(separator) for line in spanned)
        like_rows = sum(
            len(row) == len(record.cells) and _has_numbers(row, layout) for row in split
        )
        swallows = 2 * like_rows > len(spanned)
    if swallows:
        raise ValueError(f"{opens} swallows the rows down to line {record.last_line}; {fix}")


def _has_numbers(cells: list[str], layout: Layout) -> bool:
    """Whether a line has numbers where the table's rows have them."""
    found = [
        cells[position].strip('"\r\n ') for position in layout.numeric if position < len(cells)
    ]
    return any(map(is_number, found)) and all(is_number(c) or is_missing_mark(c) for c in found)


def _fit(rows: Sequence[Record]) -> tuple[bool, float] | None:
    """How well a separator explains these lines: in equal numbers of cells, with nothing left."""
    counts = Counter(len(row.cells) for row in rows[len(rows) // 3 :])
    width = max(counts, key=lambda width: (counts[width], width), default=1)
    if width == 1:
        return None
    regular = [row for row in rows if len(row.cells) == width]
    cells = [cell.strip() for row in regular[-8:] for cell in row.cells]
    whole = sum(not _SIGNS_OF_SEPARATOR.search(cell) or is_number(cell) for cell in cells)
    return len(regular) == len(rows), len(regular) / len(rows) + whole / len(cells)


def _separator(lines: Sequence[str], skipped: int, reading: Reading) -> str:
    filled = (line for line in itertools.islice(lines, skipped, None) if line.strip(_NO_CONTENT))
    opening = list(itertools.islice(filled, RECORDS_TO_INSPECT))
    fits: dict[str, Any] = {}
    for separator in _SEPARATORS:
        if any(separator in line for line in opening):
            try:
                fit = _fit(top_records(records(lines, separator, skipped)))
            except ValueError:  # under this separator, a quote runs on
                continue
            fits |= {separator: fit} if fit else {}
    best = max(fits, key=fits.__getitem__, default=",")
    if best == "," and _is_one_column(opening, reading):
        return ";"
    last = opening[-1].split() if opening else []
    spaced = len(last) > 1 and all(map(is_number, last)) and not is_number(" ".join(last))
    return " " if spaced and not fits else best


def _is_one_column(lines: Sequence[str], reading: Reading) -> bool:
    """Whether the commas in lines like 7,5 are inside single numbers."""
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
        f"one number (say --decimal , or --thousands ,) or two columns (say --skip-rows {start})"
    )


def find_table(lines: Sequence[str], reading: Reading) -> tuple[str, Layout]:
    """The separator and the layout."""
    announced = _ANNOUNCED.fullmatch(lines[0]) if lines else None
    attempts = []

    def top(skipped: int) -> list[Record]:
        skipped = max(skipped, bool(announced))
        separator = announced[1] if announced else _separator(lines, skipped, reading)
        opening = top_records(records(lines, separator, skipped))
        for record in opening if separator == " " else ():
            if record.cells[0] == "#":  # numpy.savetxt's header
                record.cells.pop(0)
        attempts.append((separator, opening))
        return opening

    layout = find_layout(top, reading)
    if announced:
        reading.fitted.add("skip_rows")
        layout = layout._replace(rows_after=max(layout.rows_after, 1))
    separator, opening = attempts[-1]
    for record in opening:
        if record.line <= layout.first.line and record.last_line > record.line:
            check_quotes(record, lines, separator, layout)
    return separator, layout
