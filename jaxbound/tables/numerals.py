"""Cells as numbers, however people write them: 1234.5, 1.234,5, 1 234,5, −7 or n/a.

A column has one decimal mark, and the other mark can only group thousands. Most columns show which
is which. Only those like 7,399 throughout do not, and they are never guessed at in silence.
"""

import decimal as exact
import numbers
import re
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

LARGEST_EXACT = 2**53  # float64 holds every integer up to here
_CELLS_TO_INSPECT = 32
_WORD = "word"
_OTHER = {".": ",", ",": "."}
_SPELLINGS = str.maketrans("−–－＋．\u00a0\u202f\u2009’０１２３４５６７８９", "---+.   '0123456789")
_MISSING = re.compile(r"|\?|[-+]?nan|n/?a|<na>|nat|null|none|nil|\\n|#n/a|#div/0!|#[a-z]+[!?]")
_EITHER_WAY = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")


def _grammar(decimal: str) -> str:
    point, group = re.escape(decimal), re.escape(_OTHER[decimal])
    grouped = "|".join(f"[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{3}})+" for mark in (group, " ", "'"))
    lakhs = "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if decimal == "." else ""
    plain = f"(?:[0-9]+(?:{point}[0-9]*)?|{point}[0-9]+)(?:e[-+]?[0-9]+)?"
    return f"[-+]?(?:{plain}|(?:{grouped}{lakhs})(?:{point}[0-9]*)?|inf|infinity)"


_NUMBER = {mark: re.compile(_grammar(mark)) for mark in _OTHER}
_ANY_NUMBER = re.compile("|".join(map(_grammar, _OTHER)))


class Numbers(NamedTuple):
    """A column as numbers. ``values`` is NaN wherever a cell is ``missing`` or ``unread``."""

    values: np.ndarray
    missing: np.ndarray
    unread: np.ndarray  # neither a number nor a mark for a missing one
    rounded: np.ndarray  # integers that float64 cannot hold
    doubt: str | None = None  # both readings, if the cells could mean two things


def _tidy(cell: str) -> str:
    return (cell if cell.isascii() else cell.translate(_SPELLINGS)).strip().lower()


def is_number(cell: str, decimal: str | None = None) -> bool:
    """Whether a cell is a number under this decimal mark, or under either."""
    return bool((_NUMBER[decimal] if decimal else _ANY_NUMBER).fullmatch(_tidy(cell)))


def is_missing_mark(cell: str) -> bool:
    """Whether a cell is blank, NA in some spelling, or a spreadsheet's error."""
    return bool(_MISSING.fullmatch(_tidy(cell)))


def _texts(cells: "pd.Series") -> list[str]:
    fewer = cells if cells.dtype == object else cells.unique()  # objects may not be hashable
    return list(map(_tidy, dict.fromkeys(c for c in fewer.tolist() if isinstance(c, str))))


def _matches(pattern: re.Pattern[str], texts: Sequence[str]) -> np.ndarray:
    return np.fromiter(map(bool, map(pattern.fullmatch, texts)), bool, len(texts))


def _evidence(texts: Sequence[str]) -> tuple[str | None, str | None]:
    """The decimal mark that these cells prove, and one that could be read either way."""
    point, comma = (_matches(_NUMBER[mark], texts) for mark in ".,")
    points, commas = np.sum(point & ~comma), np.sum(comma & ~point)
    proved = None if not points + commas else "." if points >= commas else ","
    either = [text for text in texts if _EITHER_WAY.fullmatch(text)]
    return proved, max(either, key=lambda text: "," in text, default=None)


class Marks(NamedTuple):
    """What the user said of a file's numbers, and whether commas separate its cells."""

    decimal: str | None = None
    thousands: str | None = None  # "none" if nothing groups them
    between_commas: bool = False

    def _settle(self, mark: str, shown: set[str]) -> str | None:
        """The decimal mark of a column like 7?399, in a file whose others prove ``shown``."""
        if self.thousands:
            return _OTHER.get(self.thousands, mark)
        if self.between_commas and mark == ".":
            # Such a file seldom has decimal commas; the option may be meant for another file.
            return "." if shown == {"."} or not (shown or self.decimal == ",") else None
        if self.decimal:
            return self.decimal if self.decimal in (shown or {self.decimal}) else None
        if len(shown) == 1:
            return next(iter(shown))
        return "." if mark == "." and not shown else None


def decimal_marks(
    columns: Sequence["pd.Series"], marks: Marks
) -> tuple[tuple[str | None, ...], dict[int, str]]:
    """Each column's decimal mark (None if in doubt), and a cell of those taken as thousands."""
    found, shown = [], set()
    for cells in columns:
        textual = cells.dtype.kind == "O"
        top = _texts(cells.iloc[:_CELLS_TO_INSPECT]) if textual else []
        proved, either = _evidence(top)
        if textual and not proved and len(cells) > _CELLS_TO_INSPECT:
            proved, either = _evidence([t for t in _texts(cells) if "." in t or "," in t])
        found.append((proved, either))
        if proved and 2 * sum(is_number(t) or is_missing_mark(t) for t in top) > len(top):
            shown.add(proved)
    decimals, grouped = [], {}
    for position, (proved, either) in enumerate(found):
        decimal = proved or (marks._settle(either[-4], shown) if either else ".")
        decimals.append(decimal)
        if either and not proved and decimal == _OTHER[either[-4]]:
            grouped[position] = either
    return tuple(decimals), grouped


def both_readings(cell: str) -> str:
    mark, digits = cell[-4], re.sub("[.,]", "", cell)
    fix = "--decimal , or --thousands none" if mark == "," else "--thousands none"
    return (
        f"{cell!r} could be {digits} (say --thousands {mark}) or {cell.replace(',', '.')} (say "
        f"{fix}); in Python, read_data and read_table take the same options"
    )


def parse_numbers(cells: "pd.Series", decimal: str | None) -> Numbers:
    """Cells of any type as float64, each text read exactly as Python's ``float`` reads it."""
    if cells.dtype.kind in "biuf":
        values = cells.to_numpy(np.float64, na_value=np.nan)
        rounded = np.zeros(len(values), bool)
        if cells.dtype.kind in "iu":
            large = np.abs(values) >= LARGEST_EXACT
            rounded[large] = cells[large].to_numpy(object) != values[large].astype(object)
        return Numbers(values, np.isnan(values), np.zeros(len(values), bool), rounded)
    try:
        codes, distinct = cells.factorize()
    except TypeError:  # lists and the like, which are no numbers
        codes, distinct = cells.map(lambda c: c if isinstance(c, Hashable) else _WORD).factorize()
    # The added cell is the one that the code −1, for a missing value, picks.
    texts = [_as_text(cell, decimal or ".") for cell in distinct.tolist()] + [""]
    *parts, doubt = _parse_texts(texts, decimal)
    values, missing, unread, rounded = (part[codes] for part in parts)
    return Numbers(values, missing, unread, rounded, doubt)


def _as_text(cell: object, decimal: str) -> str:
    if isinstance(cell, str):
        return _tidy(cell)
    if not isinstance(cell, numbers.Real | exact.Decimal | np.bool_):
        return _WORD
    if isinstance(cell, numbers.Integral | np.bool_):
        return str(int(cell))
    digits = f"{cell:f}" if isinstance(cell, exact.Decimal) else f"{float(cell):.17e}"
    return digits.lower().replace(".", decimal)


def _parse_texts(texts: list[str], decimal: str | None) -> Numbers:
    mark = decimal or "."
    readable = _matches(_NUMBER[mark], texts)
    plain = np.array(texts, object)
    missing = np.zeros(len(texts), bool)
    missing[~readable] = _matches(_MISSING, plain[~readable].tolist())
    joined = "\n".join(plain[readable]).translate(str.maketrans(mark, ".", _OTHER[mark] + " '"))
    plain[readable] = joined.split()
    values = np.where(readable, plain, np.nan).astype(np.float64)
    rounded = np.zeros(len(texts), bool)
    for index in np.flatnonzero(np.abs(values) >= LARGEST_EXACT):
        whole = re.fullmatch(r"([-+]?[0-9]{1,308})(\.0*)?", plain[index])
        rounded[index] = bool(whole and int(whole[1]) != float(values[index]))
    either = _evidence(texts)[1] if decimal is None else None
    doubt = both_readings(either) if either else None
    return Numbers(values, missing, ~readable & ~missing, rounded, doubt)
