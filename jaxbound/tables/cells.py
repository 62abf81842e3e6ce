"""One column's cells read as numbers, times or categories, under the type decided for it.

Ordered values are complex, because float64 alone holds neither every int64 nor a date's
nanoseconds: the real part is the float, and the imaginary part is what it leaves out. NumPy sorts
complex numbers by their real parts first, so order and ties are exact.
"""

import dataclasses
import unicodedata
from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
import pandas as pd

from jaxbound.runtime.host import core_count, thread_map
from jaxbound.tables import dates, numerals
from jaxbound.tables.dates import Dates, date_text, duration_text, read_dates, stored_dates
from jaxbound.tables.numerals import SPACE, Numbers, arrow_cast, is_text, matches, number_text
from jaxbound.tables.raw_table import RawTable

BOOLEANS = ("false", "true")
TIMES = ("date", "duration")
_TRUTH = "(?i:true|false)"
_SPREADSHEET_ERROR = "#[A-Za-z/0_]+[!?]"
_CODE = "0[0-9]+"
_LONG, _PROBED = 50_000, 4000
_composed = partial(unicodedata.normalize, "NFC")
_TRUTHS = {
    **dict.fromkeys(("false", "f", "no", "n", "0"), "false"),
    **dict.fromkeys(("true", "t", "yes", "y", "1"), "true"),
}
_IDLE_ZEROS = r"^(-?(?:0|[1-9][0-9]*))(?:\.0*|(\.[0-9]*[1-9])0+)$"


class Cells:
    """A column's distinct cells in order of appearance. Every mask is over those cells.

    Repeats are merged to save time, so in a long column that has hardly any, they are left.

    Attributes:
        index: each row's place among the distinct cells.
        counts: the number of rows of each distinct cell.
        dtype: the column's plain dtype; ``table.cells`` has the one that it came in.
    """

    def __init__(self, table: RawTable, column: str) -> None:
        self.table = table.select([column])
        self.name = self.table.columns[0]
        cells = self.table.plain(0)
        self._plain = dataclasses.replace(self.table, cells=cells.to_frame(self.name))
        self.dtype = cells.dtype
        if len(cells) > _LONG and self._repeats_little():
            self.index, self._distinct = np.arange(len(cells)), self._plain
        else:
            try:
                self.index = cells.factorize(use_na_sentinel=False)[0]
            except TypeError:  # lists and the like can only be text
                self.index = _texts(cells).factorize()[0]
            first_rows = np.diff(np.maximum.accumulate(self.index), prepend=-1) > 0
            self._distinct = self._plain.take(np.flatnonzero(first_rows))
        self.counts: np.ndarray = np.bincount(self.index)
        self._amounts: dict[tuple[str | None, str | None], Numbers] = {}
        self._dates: dict[str | None, Dates] = {}

    def _repeats_little(self) -> bool:
        """Tell whether merging would cost more than it saves. Plain numbers parse fast."""
        variety = len(self.probe.counts) / _PROBED
        return variety > (0.99 if arrow_cast(self.probe.distinct, "number") is None else 0.5)

    @classmethod
    def of(cls, table: RawTable, column: str) -> "Cells":
        """Read a column, or return what was read of it before."""
        if column not in table.parsed:
            table.parsed[column] = cls(table, column)
        return table.parsed[column]

    @cached_property
    def probe(self) -> "Cells":
        """A few thousand of the rows, which are enough to tell what the column holds."""
        return Cells(self._plain.take(numerals.probe_rows(len(self._plain), _PROBED)), self.name)

    def or_probe(self) -> "Cells":
        """Return the probe, or these cells themselves if they are as few."""
        return self if len(self.counts) <= _PROBED else self.probe

    @cached_property
    def distinct(self) -> pd.Series:
        cells = self._distinct.cells.iloc[:, 0]
        return cells.astype(object) if self.dtype == "category" else cells

    @cached_property
    def text(self) -> pd.Series:
        """Each cell as one spelling of itself, and "" if it is empty."""
        if self.dtype.kind == "f":
            return pd.Series([number_text(value) for value in self.values], dtype=object)
        return _texts(self.distinct)

    @cached_property
    def value_index(self) -> np.ndarray:
        """A number for each row's value, even where repeats were left; −1 where it is missing."""
        numbers = (self.distinct if self.dtype.kind in "iuf" else self.text).factorize()[0]
        return np.where(self.missing, -1, numbers)[self.index]

    def texts(self, among: np.ndarray) -> list[str]:
        return _texts(self.distinct[among]).tolist() if among.any() else []

    def matching(self, pattern: str, among: np.ndarray) -> np.ndarray:
        """Say which of some cells are text of this pattern."""
        found = np.zeros(len(among), bool)
        if self.dtype.kind not in "biufmM" and among.any():
            cells = self.distinct if among.all() else self.distinct[among]
            texts = cells if is_text(cells) else _texts(cells)
            found[among] = matches(texts, f"{SPACE}*(?:{pattern}){SPACE}*")
        return found

    @property
    def numbers(self) -> Numbers:
        return self.amounts(None)

    def amounts(self, unit: str | None, usual_mark: str | None = None) -> Numbers:
        """Read the cells as numbers, which may carry this currency or per cent sign."""
        if self.dtype.kind in "mM":  # no need to try each of them
            missing = self.distinct.isna().to_numpy()
            return Numbers(np.full(len(missing), np.nan), missing, ~missing, np.zeros(len(missing)))
        if (unit, usual_mark) not in self._amounts:
            self._amounts[unit, usual_mark] = self._distinct.numbers(0, unit, usual_mark)
        return self._amounts[unit, usual_mark]

    @cached_property
    def values(self) -> np.ndarray:
        """The cells' numbers, with nothing rounded away."""
        single, values = self.dtype.kind == "f" and self.dtype.itemsize == 4, self.numbers.values
        return (_as_printed(values) if single else values) + 1j * self.numbers.rounded

    @cached_property
    def errors(self) -> np.ndarray:
        return self.matching(_SPREADSHEET_ERROR, self.numbers.missing | self.numbers.unread)

    @cached_property
    def codes(self) -> np.ndarray:
        """Digits such as 007, which a number would not spell."""
        return self.matching(_CODE, self.numbers.values == np.floor(self.numbers.values))

    @cached_property
    def booleans(self) -> np.ndarray:
        if self.dtype.kind == "b":
            return ~self.missing
        values = self.numbers.values
        return self.matching(_TRUTH, self.numbers.unread | (values == 0) | (values == 1))

    @cached_property
    def missing(self) -> np.ndarray:
        """Blank, or NA in some spelling. Among categories, only a blank is missing."""
        return self.numbers.missing & ~self.errors

    def dates(self, order: str | None) -> Dates:
        if order not in self._dates:
            self._dates[order] = stored_dates(self.distinct) or read_dates(self.text, order)
        return self._dates[order]

    @cached_property
    def durations(self) -> np.ndarray:
        stored = self.dtype.kind == "m"
        return dates.exact_seconds(self.distinct) if stored else dates.read_durations(self.text)

    def missing_among(self, among: np.ndarray) -> np.ndarray:
        """Say which of some cells are missing, without reading the others as numbers."""
        found = among.copy()
        if among.any():
            few = Cells(self._distinct.take(np.flatnonzero(among)), self.name)
            found[among] = few.missing[few.index]
        return found

    def count(self, mask: np.ndarray) -> int:
        return int(self.counts[mask].sum())

    def place(self, mask: np.ndarray) -> str:
        """Say which line or row has the first of these cells."""
        return self._distinct.place(int(np.argmax(mask)))

    def refuse(self, bad: np.ndarray, fault: str, fix: str) -> None:
        """Raise an error that names the first of these cells and its line, if there is one."""
        if bad.any():
            first, others = int(np.argmax(bad)), self.count(bad) - 1
            cell = str(self.distinct.iloc[first])
            shown = repr(cell if len(cell) <= 60 else f"{cell[:59]}…")
            more = f" (and {others:,} more)" if others else ""
            place = self._distinct.place(first, 0)
            raise ValueError(f"{self.table.name}: {place}: {shown} {fault}{more}; {fix}")


def read_ahead(table: RawTable, columns: Sequence[str]) -> None:
    """Read a long table's columns on all cores, since Arrow lets other threads run."""
    if len(table) > _LONG:
        list(thread_map(lambda name: Cells.of(table, name).numbers, columns, core_count()))


def _texts(cells: pd.Series) -> pd.Series:
    if not is_text(cells):
        objects = cells.astype(object).where(cells.notna(), "")
        cells = pd.Series(list(map(_cell_text, objects)), dtype=object)
    texts = numerals.stripped(cells, _composed)
    truths = matches(texts, _TRUTH)
    return texts.mask(truths, texts.str.lower()) if truths.any() else texts


def _cell_text(cell: object) -> str:
    if isinstance(cell, float):
        return number_text(cell)
    return str(cell.tolist() if isinstance(cell, np.ndarray) else cell)


def _as_printed(values: np.ndarray) -> np.ndarray:
    """Turn float32's 0.1 into float64's 0.1, which a CSV of it holds, so that the two tie."""
    printed, single = values.copy(), values.astype(np.float32)
    with np.errstate(all="ignore"):
        magnitude = np.floor(np.log10(np.abs(values)))
        for digits in (9, 8, 7, 6):  # the fewest that give the float32 back
            up, down = (10.0 ** np.maximum(sign * (digits - 1 - magnitude), 0) for sign in (1, -1))
            short = np.round(values * up / down) * down / up
            np.copyto(printed, short, where=short.astype(np.float32) == single)
    return printed


@dataclasses.dataclass(frozen=True)
class ColumnType:
    """A column's type. Checkpoints hold these fields, so a new one needs a default.

    Attributes:
        kind: number, integer, date, duration, boolean or category.
        holds: what the cells are read as: number, date, duration, boolean, text, or mixed, which
            is text in which 1.0 is 1.
        stated: whether the user gave the kind.
        order: day-first or month-first, if the user gave it.
        zoned: whether the dates have a time zone.
        labels: the fitted rows' categories, commonest first.
        unit: the currency or per cent sign that the numbers may carry.
        usual_mark: "," if the fitted amounts have a decimal comma, so that 1.234 € is 1234.
        usual_order: the fitted dates' order. It serves a table in which no cell settles its own.
        compact: whether the fitted dates are written like 20240131.
    """

    name: str
    kind: str
    holds: str
    stated: bool = False
    order: str | None = None
    zoned: bool = False
    labels: tuple[str, ...] = ()
    unit: str | None = None
    usual_mark: str | None = None
    usual_order: str | None = None
    compact: bool = False

    @property
    def ordered(self) -> bool:
        return self.kind in ("number", "integer", *TIMES)

    def ordered_values(self, cells: Cells) -> np.ndarray:
        """Read each distinct cell as a number, an instant or a duration. NaN is missing.

        Raises:
            ValueError: if a cell is something else.
        """
        if self.holds != "duration":
            return self._instants(cells) if self.holds == "date" else self._numbers(cells)
        self._refuse_unread(cells, cells.durations, "duration", "01:30:00 or 2 days 01:30:00")
        return cells.durations

    def categories(self, cells: Cells) -> np.ndarray:
        """Spell each distinct cell's category alike in every format, and as "" if it is missing."""
        if self.holds == "mixed":
            return cells.text.str.replace(_IDLE_ZEROS, r"\1\2", regex=True).to_numpy(object)
        labels = cells.text.to_numpy(object, copy=True)
        if self.holds == "text":
            return labels
        if self.holds == "date":
            found = self.dates(cells)
            read = ~np.isnan(found.instants) & ~found.doubtful
            labels[read] = list(map(date_text, found.instants[read], found.zoned[read]))
        else:
            lasts = self.holds == "duration"
            values = cells.durations if lasts else np.where(cells.codes, np.nan, cells.values)
            read = ~np.isnan(values)
            labels[read] = list(map(duration_text if lasts else number_text, values[read]))
        if self.holds == "boolean":
            labels[:] = [_TRUTHS.get(label.lower(), label) for label in labels]
        labels[cells.missing] = ""
        return labels

    def checked_categories(self, cells: Cells) -> np.ndarray:
        """Return the categories, or refuse a cell. One that the fitted rows lack is no error."""
        labels = self.categories(cells)
        if self.holds == "number" and cells.numbers.doubt:
            raise ValueError(cells.numbers.doubt)
        if self.kind == "boolean":
            stray = ~np.isin(labels, ["", *BOOLEANS]) if self.stated else cells.errors
            cells.refuse(stray, "is neither true nor false", self._repair)
        return labels

    def dates(self, cells: Cells) -> Dates:
        found = cells.dates(self.order)
        return cells.dates(self.usual_order) if found.doubtful.any() else found

    def option(self, kind: str) -> str:
        """Say how to state another type."""
        return f"types={ {self.name: kind}!r}"

    @property
    def _repair(self) -> str:
        return (
            "repair or empty the cell, name it in missing= if it marks a missing value, or say "
            f"{self.option('category')}"
        )

    def _numbers(self, cells: Cells) -> np.ndarray:
        numbers, values = cells.numbers, cells.values
        if self.unit and numbers.unread.any():
            numbers = cells.amounts(self.unit, self.usual_mark)
            values = numbers.values + 1j * numbers.rounded
        if not (cells.booleans | cells.missing).all():
            fault = f"is not an amount in {self.unit}" if self.unit else "is not a number"
            cells.refuse(numbers.unread | cells.errors | cells.booleans, fault, self._repair)
        elif cells.dtype.kind != "b":
            return np.where(cells.missing, np.nan, cells.text == "true").astype(complex)
        if numbers.doubt:
            raise ValueError(numbers.doubt)
        if not self.stated:
            either = f"say {self.option('category')}, or say 'number' to drop the zeros"
            cells.refuse(cells.codes, "is a code with leading zeros, among numbers", either)
        elif self.kind == "integer":
            fraction = np.modf(values.real)[0]
            cells.refuse(np.abs(fraction) > 0, "is not whole", f"say {self.option('number')}")
        return values

    def _instants(self, cells: Cells) -> np.ndarray:
        found = self.dates(cells)
        instants = found.instants
        if self.compact and np.isnan(instants).any():  # a generator may have taken them for numbers
            between = dates.between_days(cells.numbers.values)
            instants = np.where(np.isnan(instants), between, instants)
        what = f"{self.order} date" if self.order else "date"
        self._refuse_unread(cells, instants, what, "2024-01-31 or 2024-01-31 14:30")
        cells.refuse(
            found.doubtful,
            "could be day-first or month-first, and no cell of the column settles it",
            f"say {self.option('day-first')}, or 'month-first', which also makes it public",
        )
        cells.refuse(
            ~np.isnan(instants) & (found.zoned != self.zoned),
            f"has {'no' if self.zoned else 'a'} time zone, unlike other dates of this column",
            "give all of them a zone in every table, or none",
        )
        return instants

    def _refuse_unread(self, cells: Cells, times: np.ndarray, what: str, example: str) -> None:
        stray = np.isnan(times) & ~cells.missing_among(np.isnan(times))
        cells.refuse(stray, f"is not a {what}", f"write it like {example}; {self._repair}")
