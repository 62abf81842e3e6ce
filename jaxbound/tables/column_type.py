"""What was decided about a column, and how any table's cells are read under that decision."""

import dataclasses
from collections.abc import Callable

import numpy as np

from jaxbound.tables.cells import BOOLEANS, Cells
from jaxbound.tables.dates import Dates, between_days, date_text
from jaxbound.tables.durations import duration_text
from jaxbound.tables.numerals import number_text

TIMES = ("date", "duration")
_TRUTHS = {
    **dict.fromkeys(("false", "f", "no", "n", "0"), "false"),
    **dict.fromkeys(("true", "t", "yes", "y", "1"), "true"),
}
_IDLE_ZEROS = r"^(-?(?:0|[1-9][0-9]*))(?:\.0*|(\.[0-9]*[1-9])0+)$"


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
        if self.holds == "duration":
            example = "write durations like 01:30:00 or 2 days 01:30:00"
            return self._checked(cells, cells.durations, "duration", example)
        return self._instants(cells) if self.holds == "date" else self._numbers(cells)

    def categories(self, cells: Cells) -> np.ndarray:
        """Spell each distinct cell's category alike in every format, and as "" if it is missing."""
        if self.holds == "mixed":
            return cells.text.str.replace(_IDLE_ZEROS, r"\1\2", regex=True).to_numpy(object)
        labels = cells.text.to_numpy(object, copy=True)
        if self.holds == "text":
            return labels
        if self.holds == "date":
            dates = self.dates(cells)
            read = ~np.isnan(dates.instants) & ~dates.doubtful
            labels[read] = list(map(date_text, dates.instants[read], dates.zoned[read]))
        elif self.holds == "duration":
            _respell(labels, cells.durations, duration_text)
        else:
            _respell(labels, np.where(cells.codes, np.nan, cells.values), number_text)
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
        dates = cells.dates(self.order)
        return cells.dates(self.usual_order) if dates.doubtful.any() else dates

    def option(self, kind: str) -> str:
        """Say how to state another type, in Python and on the command line."""
        return f"types={ {self.name: kind}!r} (--types {f'{self.name}={kind}'!r})"

    @property
    def _repair(self) -> str:
        return (
            "repair or empty the cell, name it with --missing if it marks a missing value, or say "
            f"{self.option('category')}"
        )

    def _numbers(self, cells: Cells) -> np.ndarray:
        numbers = cells.numbers
        if self.unit and numbers.unread.any():
            numbers = cells.amounts(self.unit, self.usual_mark)
        if not (cells.booleans | cells.missing).all():
            fault = f"is not an amount in {self.unit}" if self.unit else "is not a number"
            cells.refuse(numbers.unread | cells.errors | cells.booleans, fault, self._repair)
        elif cells.dtype.kind != "b":
            return np.where(cells.missing, np.nan, cells.text == "true").astype(complex)
        if numbers.doubt:
            raise ValueError(numbers.doubt)
        values = cells.exact(numbers) if self.unit else cells.values
        if not self.stated:
            either = f"say {self.option('category')}, or say 'number' to drop the zeros"
            cells.refuse(cells.codes, "is a code with leading zeros, among numbers", either)
        elif self.kind == "integer":
            fraction = np.modf(values.real)[0]
            cells.refuse(np.abs(fraction) > 0, "is not whole", f"say {self.option('number')}")
        return values

    def _instants(self, cells: Cells) -> np.ndarray:
        dates = self.dates(cells)
        instants = dates.instants
        if self.compact and np.isnan(instants).any():  # a generator may have taken them for numbers
            instants = np.where(np.isnan(instants), between_days(cells.numbers.values), instants)
        what = f"{self.order} date" if self.order else "date"
        self._checked(cells, instants, what, "write dates like 2024-01-31 or 2024-01-31 14:30")
        cells.refuse(
            dates.doubtful,
            "could be day-first or month-first, and no cell of the column settles it",
            f"say {self.option('day-first')}, or 'month-first'",
        )
        cells.refuse(
            ~np.isnan(instants) & (dates.zoned != self.zoned),
            "has no time zone, and other dates of this column have one"
            if self.zoned
            else "has a time zone, and other dates of this column have none",
            "give all of them a zone in every table, or none",
        )
        return instants

    def _checked(self, cells: Cells, times: np.ndarray, what: str, example: str) -> np.ndarray:
        if (absent := np.isnan(times)).any():
            rest = cells.subset(absent)
            stray = absent.copy()
            stray[absent] = ~rest.missing[rest.index]
            cells.refuse(stray, f"is not a {what}", f"{example}; {self._repair}")
        return times


def _respell(labels: np.ndarray, values: np.ndarray, spell: Callable[[complex], str]) -> None:
    read = ~np.isnan(values)
    labels[read] = list(map(spell, values[read]))
