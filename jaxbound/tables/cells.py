"""One column of one table, read as numbers, dates or categories. Each distinct cell is read once.

Ordered values are complex, because float64 alone holds neither every int64 nor a date's
nanoseconds: the real part is the float, and the imaginary part is what it leaves out. NumPy sorts
complex numbers by their real parts first, so order and ties are exact.
"""

import dataclasses
import re
import unicodedata
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from jaxbound.tables.dates import Dates, date_text, read_dates
from jaxbound.tables.numerals import LARGEST_EXACT, Numbers
from jaxbound.tables.raw_table import RawTable

if TYPE_CHECKING:
    import pandas as pd

BOOLEANS = ("false", "true")
_TRUTHS = {
    **dict.fromkeys(("false", "f", "no", "n", "0"), "false"),
    **dict.fromkeys(("true", "t", "yes", "y", "1"), "true"),
}
_SPREADSHEET_ERROR = r"(?i)#[a-z/0_]+[!?]"
_CODE = r"0\d+"


@dataclasses.dataclass(frozen=True)
class ColumnType:
    """What was decided about a column."""

    name: str
    kind: str  # number, integer, date, boolean or category
    holds: str  # what the cells are read as: number, date, boolean or text
    stated: bool = False  # by the user, and not inferred
    order: str | None = None  # day-first or month-first
    zoned: bool = False
    labels: tuple[str, ...] = ()  # the fitted rows' categories, commonest first

    @property
    def ordered(self) -> bool:
        return self.kind in ("number", "integer", "date")


class Cells:
    """A column's distinct cells in order of appearance. Every mask is over those cells."""

    def __init__(self, table: RawTable, column: str) -> None:
        self.table = table.select([column])
        self.name = self.table.columns[0]
        cells = self.table.cells.iloc[:, 0]
        self.dtype = cells.dtype
        try:
            self.index = cells.factorize(use_na_sentinel=False)[0]
        except (TypeError, NotImplementedError):  # lists and the like can only be text
            self.index = cells.map(repr).factorize()[0]
        self.counts = np.bincount(self.index)
        first_rows = np.diff(np.maximum.accumulate(self.index), prepend=-1) > 0
        self._distinct = self.table.take(np.flatnonzero(first_rows))

    @classmethod
    def of(cls, table: RawTable, column: str) -> "Cells":
        """Read a column, or return what was read of it before."""
        if column not in table.parsed:
            table.parsed[column] = cls(table, column)
        return table.parsed[column]

    @cached_property
    def distinct(self) -> "pd.Series":
        cells = self._distinct.cells.iloc[:, 0]
        return cells.astype(object) if self.dtype == "category" else cells

    @cached_property
    def text(self) -> "pd.Series":
        """Each cell as one spelling of itself, and "" if it is empty."""
        import pandas as pd

        if self.dtype.kind == "f":
            return pd.Series([number_text(value) for value in self.values], dtype=object)
        return pd.Series(_texts(self.distinct), dtype=object)

    def matching(self, pattern: str, among: np.ndarray) -> np.ndarray:
        """Which of some cells are text of this pattern. Trying them all could take minutes."""
        found = np.zeros(len(among), bool)
        if self.dtype.kind not in "biufM":
            found[among] = list(map(bool, map(re.compile(pattern).fullmatch, self.texts(among))))
        return found

    def texts(self, among: np.ndarray) -> list[str]:
        return _texts(self.distinct[among])

    @cached_property
    def numbers(self) -> Numbers:
        if self.dtype.kind == "M":  # no need to try each date
            missing = self.distinct.isna().to_numpy()
            return Numbers(np.full(len(missing), np.nan), missing, ~missing, missing & False)
        return self._distinct.numbers(0)

    @cached_property
    def errors(self) -> np.ndarray:
        return self.matching(_SPREADSHEET_ERROR, self.numbers.missing | self.numbers.unread)

    @cached_property
    def codes(self) -> np.ndarray:
        """Digits such as 007, which a number would not spell."""
        return self.matching(_CODE, np.modf(self.numbers.values)[0] == 0)

    @cached_property
    def booleans(self) -> np.ndarray:
        if self.dtype.kind == "b":
            return ~self.missing
        return self.matching("true|false", self.numbers.unread | np.isin(self.values, (0, 1)))

    @property
    def missing(self) -> np.ndarray:
        """Blank, or NA in some spelling. Among categories, only a blank is missing."""
        return self.numbers.missing & ~self.errors

    @cached_property
    def values(self) -> np.ndarray:
        """Exact numbers, NaN where the cell is none."""
        values = self.numbers.values
        if self.dtype.kind == "f" and self.dtype.itemsize == 4:
            values = _as_printed(values)
        exact, rounded = values.astype(complex), self.numbers.rounded
        exact.imag[rounded] = list(map(_remainder, self.distinct[rounded], values[rounded]))
        return exact

    def dates(self, order: str | None) -> Dates:
        return read_dates(self.distinct, order)

    def count(self, mask: np.ndarray) -> int:
        return int(self.counts[mask].sum())

    def ordered_values(self, decided: ColumnType) -> np.ndarray:
        """Each distinct cell as a number or an instant. A stray cell is an error."""
        return self._instants(decided) if decided.holds == "date" else self._numbers(decided)

    def _numbers(self, decided: ColumnType) -> np.ndarray:
        if not (self.booleans | self.missing).all():
            unread = self.numbers.unread | self.errors | self.booleans
            self.refuse(unread, "is not a number", _repair_or_restate(decided))
        elif self.dtype.kind != "b":
            return np.where(self.missing, np.nan, self.text == "true").astype(complex)
        if self.numbers.doubt:
            raise ValueError(self.numbers.doubt)
        if not decided.stated:
            either = f"say {option(decided.name, 'category')}, or say 'number' to drop the zeros"
            self.refuse(self.codes, "is a code with leading zeros, among numbers", either)
        elif decided.kind == "integer":
            fraction = np.modf(self.values.real)[0]
            self.refuse(
                np.abs(fraction) > 0, "is not whole", f"say {option(decided.name, 'number')}"
            )
        return self.values

    def _instants(self, decided: ColumnType) -> np.ndarray:
        dates = self.dates(decided.order)
        absent = np.isnan(dates.instants)
        if absent.any():
            fault = f"is not a {decided.order + ' ' if decided.order else ''}date"
            fix = f"write dates like 2024-01-31 or 2024-01-31 14:30; {_repair_or_restate(decided)}"
            self.refuse(absent & ~self.missing, fault, fix)
        self.refuse(
            dates.doubtful,
            "could be day-first or month-first, and no cell of the column settles it",
            f"say {option(decided.name, 'day-first')}, or 'month-first'",
        )
        self.refuse(
            ~absent & (dates.zoned != decided.zoned),
            "has no time zone, and other dates of this column have one"
            if decided.zoned
            else "has a time zone, and other dates of this column have none",
            "give all of them a zone in every table, or none",
        )
        return dates.instants

    def labels(self, decided: ColumnType) -> np.ndarray:
        """Each distinct cell's category, spelled alike in every format, and "" if missing."""
        labels = self.text.to_numpy(object, copy=True)
        if decided.holds == "text":
            return labels
        if decided.holds == "date":
            dates = self.dates(decided.order)
            read = ~np.isnan(dates.instants) & ~dates.doubtful
            labels[read] = list(map(date_text, dates.instants[read], dates.zoned[read]))
        else:
            read = ~np.isnan(self.values) & ~self.codes
            labels[read] = list(map(number_text, self.values[read]))
        if decided.holds == "boolean":
            labels[:] = [_TRUTHS.get(label.lower(), label) for label in labels]
        labels[self.missing] = ""
        return labels

    def checked_labels(self, decided: ColumnType) -> np.ndarray:
        """The labels. A value that the fitted rows lack is one more category."""
        labels = self.labels(decided)
        if decided.holds == "number" and self.numbers.doubt:
            raise ValueError(self.numbers.doubt)
        if decided.kind == "boolean":
            stray = ~np.isin(labels, ["", *BOOLEANS]) if decided.stated else self.errors
            self.refuse(stray, "is neither true nor false", _repair_or_restate(decided))
        return labels

    def refuse(self, bad: np.ndarray, fault: str, fix: str) -> None:
        """Raise an error that names the first of these cells and its line, if there is one."""
        if bad.any():
            first, others = int(np.argmax(bad)), self.count(bad) - 1
            cell = str(self.distinct.iloc[first])
            shown = repr(cell if len(cell) <= 60 else f"{cell[:59]}…")
            more = f" (and {others:,} more)" if others else ""
            place = self._distinct.place(first, 0)
            raise ValueError(f"{self.table.name}: {place}: {shown} {fault}{more}; {fix}")


def option(name: str, kind: str) -> str:
    """How to state a column's type, in Python and on the command line."""
    return f"types={ {name: kind}!r} (--types {f'{name}={kind}'!r})"


def _repair_or_restate(decided: ColumnType) -> str:
    return f"repair or empty the cell, or say {option(decided.name, 'category')}"


def number_text(value: complex) -> str:
    """A number as briefly as it can be written, and "" for NaN.

    >>> number_text(3.0), number_text(0.1), number_text(2.0**53 + 1j)
    ('3', '0.1', '9007199254740993')
    """
    number = float(value.real)
    if number.is_integer() and (value.imag or abs(number) <= LARGEST_EXACT * 2**11):
        return str(int(number) + int(value.imag))
    return "" if np.isnan(number) else repr(number)


def _texts(cells: "pd.Series") -> list[str]:
    return list(map(_cell_text, cells.astype(object).where(cells.notna(), "")))


def _cell_text(cell: object) -> str:
    if isinstance(cell, float):
        return number_text(cell)
    text = unicodedata.normalize("NFC", str(cell).strip())
    return text.lower() if text.lower() in BOOLEANS else text


def _remainder(cell: object, value: float) -> int:
    """What rounding a whole number to ``value`` left out."""
    whole = int(re.sub(r"\D", "", str(cell)))
    while whole > 2 * abs(value):  # zeros after the decimal mark
        whole //= 10
    return (whole if value > 0 else -whole) - int(value)


def _as_printed(values: np.ndarray) -> np.ndarray:
    """float32's 0.1 as float64's 0.1, which is what a CSV of it holds, so that the two tie."""
    printed, single = values.copy(), values.astype(np.float32)
    with np.errstate(all="ignore"):
        magnitude = np.floor(np.log10(np.abs(values)))
        for digits in (9, 8, 7, 6):  # the fewest that give the float32 back
            up, down = (10.0 ** np.maximum(sign * (digits - 1 - magnitude), 0) for sign in (1, -1))
            short = np.round(values * up / down) * down / up
            np.copyto(printed, short, where=short.astype(np.float32) == single)
    return printed
