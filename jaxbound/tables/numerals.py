"""Columns of text, and their numbers however written: 1234.5, 1.234,5, 1 234,5, −7, $5 or n/a.

A column has one decimal mark, and the other mark can only group thousands. Most columns show which
is which. Only those like 7,399 throughout do not, and they are never guessed at in silence.
"""

import decimal as exact
import numbers
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxbound.data.rows import LARGEST_EXACT

if TYPE_CHECKING:
    import pandas as pd

SPACE = r"[ \t\n\r\f\v]"
_USUAL_GAPS = ["", "NA", "N/A", "null", "NULL", "?"]
_TOP_CELLS, _PROBED_CELLS = 32, 1000
_NUMERIC = numbers.Real | exact.Decimal | np.bool_
_OTHER = {".": ",", ",": "."}
_SPELLINGS = str.maketrans("−–－＋．\u00a0\u202f\u2009’０１２３４５６７８９", "---+.   '0123456789")
_MISSING = re.compile(r"|\?|[-+]?nan|n/?a|<na>|nat|null|none|nil|\\n|#n/a|#div/0!|#[a-z]+[!?]")
_EITHER_WAY = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_CURRENCY = (
    r"[A-Z]{0,2}[$¢-¥\u20a0-\u20c0฿円元]|kr\.?|zł|Kč"
    r"|USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|HKD|INR|BRL|MXN|ZAR|SEK|NOK|DKK|PLN|CZK"
)
_AMOUNT = re.compile(
    rf"[-+−(]?(?:({_CURRENCY})\s*[-−(]?[\d.,][\d.,'’\s]*|[\d.,][\d.,'’\s]*({_CURRENCY}|%))\)?"
)
_BRACKETED, _NEGATIVE = r"^\(\s*(.*?)\s*\)$", r"-\1"  # as accountants write a loss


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
    rounded: np.ndarray  # what float64 left out of each integer: 0, except past 2^53
    doubt: str | None = None  # both readings, if the cells could mean two things


def is_text(cells: "pd.Series") -> bool:
    """Say whether every cell that is not null is a string."""
    import pandas as pd

    return cells.dtype.kind == "O" and pd.api.types.infer_dtype(cells) == "string"


def matches(texts: "pd.Series", pattern: str) -> np.ndarray:
    """Say which texts match a pattern whole.

    Python and Arrow must read the pattern alike, so write ``SPACE`` and [0-9] for \\s and \\d.
    """
    return texts.str.fullmatch(f"(?:{pattern})", na=False).to_numpy(bool, copy=True)


def stripped(texts: "pd.Series", beyond_ascii: Callable[[str], str]) -> "pd.Series":
    """Strip the texts, and apply a function to those that are not ASCII. A null becomes ""."""
    texts = texts.where(texts.notna(), "").str.strip().reset_index(drop=True)
    odd = ~matches(texts, r"[\x00-\x7f]*")
    if odd.any():
        texts.iloc[np.flatnonzero(odd)] = list(map(beyond_ascii, texts[odd].tolist()))
    return texts


def arrow_cast(texts: "pd.Series", kind: str) -> np.ndarray | None:
    """Parse a tidy column in one pass of Arrow's own parser, which is exact and far the fastest.

    ``kind`` is ``"number"``, or for ISO 8601, ``"date"`` or ``"zoned date"``. The answer is
    ``None`` if Arrow does not hold the texts, or if any of them is written another way.
    """
    if getattr(texts.dtype, "storage", None) != "pyarrow":
        return None
    import pyarrow

    zone = "UTC" if kind == "zoned date" else None
    wanted = pyarrow.float64() if kind == "number" else pyarrow.timestamp("ns", zone)
    gaps = texts.isin(_USUAL_GAPS)
    cells = pyarrow.array(texts.mask(gaps) if gaps.any() else texts)
    try:
        cells[:100].cast(wanted)  # Arrow would go through all the cells before it gave up
        return np.asarray(cells.cast(wanted))
    except pyarrow.ArrowInvalid:
        return None


def probe_rows(count: int, size: int) -> np.ndarray:
    """Pick up to ``size`` positions, the same ones every time, and with no period."""
    if count <= size:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, size, replace=False))


def _tidy(cell: str) -> str:
    return (cell if cell.isascii() else cell.translate(_SPELLINGS)).strip().lower()


def is_number(cell: str, decimal: str | None = None) -> bool:
    """Say whether a cell is a number under this decimal mark, or under either."""
    return bool((_NUMBER[decimal] if decimal else _ANY_NUMBER).fullmatch(_tidy(cell)))


def is_missing_mark(cell: str) -> bool:
    """Say whether a cell is blank, ?, NA in some spelling, or a spreadsheet's error."""
    return bool(_MISSING.fullmatch(_tidy(cell)))


def unit_of(cell: str) -> str | None:
    """Return the currency or per cent sign of an amount.

    >>> unit_of("-$1,000.00"), unit_of("12,5 %"), unit_of("12"), unit_of("Room 12")
    ('$', '%', None, None)
    """
    found = _AMOUNT.fullmatch(cell.strip())
    return (found[1] or found[2]) if found else None


def number_text(value: complex) -> str:
    """Write a number as briefly as possible, and NaN as "".

    >>> number_text(3.0), number_text(0.1), number_text(2.0**53 + 1j)
    ('3', '0.1', '9007199254740993')
    """
    number = float(value.real)
    if number.is_integer() and (value.imag or abs(number) <= LARGEST_EXACT * 2**11):
        return str(int(number) + int(value.imag))
    return "" if np.isnan(number) else repr(number)


class Marks(NamedTuple):
    """What the user said of a file's numbers, and whether commas separate its cells."""

    decimal: str | None = None
    thousands: str | None = None  # "none" if nothing groups them
    between_commas: bool = False

    def _settle(self, mark: str, shown: set[str]) -> str | None:
        """Choose the decimal mark of a column like 7?399, given those of the other columns."""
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
    """Find each column's decimal mark (None if in doubt), and a cell of those read as thousands."""
    decimals, undecided, shown = list[str | None](), {}, set()
    for position, cells in enumerate(columns):
        top = _strings(cells.iloc[:_TOP_CELLS]) if cells.dtype.kind == "O" else []
        proved, either = _evidence(top)
        if not proved and len(cells) > _TOP_CELLS and cells.dtype.kind == "O":
            proved, either = _evidence(_marked_strings(cells))
        decimals.append(proved or ".")
        if either and not proved:
            undecided[position] = either
        elif proved and 2 * sum(is_number(t) or is_missing_mark(t) for t in top) > len(top):
            shown.add(proved)
    for position, cell in undecided.items():
        decimals[position] = marks._settle(cell[-4], shown)
    return tuple(decimals), {i: c for i, c in undecided.items() if decimals[i] == _OTHER[c[-4]]}


def _strings(cells: "pd.Series") -> list[str]:
    return list(dict.fromkeys(cell for cell in cells.tolist() if isinstance(cell, str)))


def _marked_strings(cells: "pd.Series") -> list[str]:
    """Return the cells that could show a decimal mark. A column of words is not searched."""
    probe = _strings(cells.iloc[probe_rows(len(cells), _PROBED_CELLS)])
    filled = [text for text in probe if not is_missing_mark(text)]
    if filled and not any(is_number(text) or unit_of(text) for text in filled):
        return []
    if is_text(cells):
        cells = cells[cells.str.contains("[.,]", na=False)].drop_duplicates()
    return _strings(cells)


def _evidence(cells: Sequence[str]) -> tuple[str | None, str | None]:
    """Return the decimal mark that these cells prove, and a cell that could be read either way."""
    texts = [_digits_of(cell) for cell in cells if "." in cell or "," in cell]
    votes = [bool(_NUMBER["."].fullmatch(t)) - bool(_NUMBER[","].fullmatch(t)) for t in texts]
    proved = None if not any(votes) else "." if sum(votes) >= 0 else ","
    either = [text for text in texts if _EITHER_WAY.fullmatch(text)]
    return proved, max(either, key=lambda text: "," in text, default=None)


def _digits_of(cell: str) -> str:
    if (unit := unit_of(cell)) is None:
        return _tidy(cell)
    digits = _tidy(cell.replace(unit, "").strip("() "))
    # Those who write $1,000 mean a thousand.
    if unit in "$£¥₹" and not cell.rstrip().endswith(unit) and digits[-4:-3] == ",":
        return f"{digits}.0"
    return digits


def parse_numbers(cells: "pd.Series", decimal: str | None, unit: str | None = None) -> Numbers:
    """Read cells of any type as float64, each text exactly as Python's ``float`` reads it.

    ``decimal`` is ``None`` if the mark is in doubt. The cells may carry the sign ``unit``.
    """
    import pandas as pd

    if cells.dtype.kind in "biuf":
        values = cells.to_numpy(np.float64, na_value=np.nan)
        rounded = _rounded(cells, values) if cells.dtype.kind in "iu" else np.zeros(len(values))
        return Numbers(values, np.isnan(values), np.zeros(len(values), bool), rounded)
    if decimal == "." and (cast := arrow_cast(cells, "number")) is not None:
        return Numbers(cast, np.isnan(cast), np.zeros(len(cast), bool), _rounded(cells, cast))
    if not is_text(cells):
        texts = [_as_text(cell, decimal or ".") for cell in cells.astype(object)]
        cells = pd.Series(texts, dtype=object).mask(cells.isna().to_numpy(), "")
    index, distinct = cells.factorize(use_na_sentinel=False)
    texts = stripped(pd.Series(distinct, dtype=cells.dtype), lambda t: t.translate(_SPELLINGS))
    if unit is not None:
        bare = texts.str.replace(unit, "", n=1, regex=False).str.strip()
        texts = bare.str.replace(_BRACKETED, _NEGATIVE, regex=True).str.replace("- ", "-")
    texts, mark, doubt = texts.str.lower(), decimal or ".", None
    readable, missing = matches(texts, _NUMBER[mark].pattern), np.zeros(len(texts), bool)
    missing[~readable] = matches(texts[~readable], _MISSING.pattern)
    plain = texts.where(readable, "nan")
    for old, new in ((_OTHER[mark], ""), (" ", ""), ("'", ""), (mark, ".")):
        plain = plain.str.replace(old, new, regex=False)
    values = plain.to_numpy(object).astype(np.float64)
    if decimal is None and (cell := _evidence(texts.tolist())[1]):
        fix = "decimal=',' or thousands='none'" if cell[-4] == "," else "thousands='none'"
        doubt = (
            f"{cell!r} could be {re.sub('[.,]', '', cell)} (say thousands={cell[-4]!r}) or "
            f"{cell.replace(',', '.')} (say {fix})"
        )
    unread, rounded = ~readable & ~missing, _rounded(plain, values)
    return Numbers(values[index], missing[index], unread[index], rounded[index], doubt)


def _as_text(cell: object, decimal: str) -> str:
    if isinstance(cell, str):
        return cell
    # NumPy counts its durations among the integers.
    if isinstance(cell, np.timedelta64) or not isinstance(cell, _NUMERIC):
        return "no number"
    if isinstance(cell, numbers.Integral | np.bool_):
        return str(int(cell))
    digits = f"{cell:f}" if isinstance(cell, exact.Decimal) else f"{float(cell):.17e}"
    return digits.replace(".", decimal)


def _rounded(plain: "pd.Series", values: np.ndarray) -> np.ndarray:
    """Return what ``values`` lack of the cells that are integers, in digits or as such."""
    rounded, large = np.zeros(len(values)), np.abs(values) >= LARGEST_EXACT
    wholes = (re.fullmatch(r"([-+]?[0-9]{1,308})(\.0*)?", str(c)) for c in plain[large].tolist())
    pairs = zip(wholes, values[large].tolist(), strict=True)
    rounded[large] = [int(whole[1]) - int(value) if whole else 0 for whole, value in pairs]
    return rounded
