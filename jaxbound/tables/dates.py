"""Dates in any common spelling, as exact instants. pandas does the parsing."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

_ISO = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d.*)?"
_DAY_AND_CLOCK = (
    r"^(?P<day>(?:\d{1,4}|[A-Za-z]{3,9})[-/. ](?:\d{1,2}|[A-Za-z]{3,9}),?[-/. ]\d{1,4})"
    r"(?:,?[T ]\s*(?P<clock>\d{1,2}:\d\d.*))?$"
)
_ZONE = r":\d\d.*(?:Z|[+-]\d\d(?::?\d\d)?)$"
_PLAIN_DAYS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y"),
)
ORDERS = {
    "day-first": ("%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y", "%d/%m/%y"),
    "month-first": ("%m/%d/%Y", "%m.%d.%Y", "%m-%d-%Y", "%m/%d/%y"),
}
_CLOCKS = [
    clock + zone
    for clock in ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p")
    for zone in ("", "%z", " %z")
]
_STRPTIME_DAY = np.datetime64("1900-01-01", "s").astype(np.int64)  # where a bare clock falls
_TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


@dataclasses.dataclass(frozen=True)
class Dates:
    """An instant is ``seconds + 1j * nanoseconds`` from 1970, in UTC where it has a zone."""

    instants: np.ndarray  # NaN where the cell is not a date
    zoned: np.ndarray
    doubtful: np.ndarray  # day-first and month-first both fit the column, and differ here


def read_dates(cells: "pd.Series", order: str | None = None) -> Dates:
    """The instants of a column's distinct cells. ``order`` says how to read 01/02/2024."""
    import pandas as pd

    nowhere = np.zeros(len(cells), bool)
    if isinstance(cells.array, pd.arrays.DatetimeArray):
        return Dates(_instants(cells), nowhere | (cells.dt.tz is not None), nowhere)
    text = cells.astype(str).fillna("").str.strip().str.replace(r" ?(?:UTC|GMT)$", "Z", regex=True)
    instants, doubtful = np.full(len(text), np.nan, complex), nowhere.copy()
    iso = text.str.fullmatch(_ISO).to_numpy(bool)
    instants[iso] = _parse(text[iso], ["ISO8601"])
    rest = np.isnan(instants)
    if rest.any():
        parts = text[rest].str.extract(_DAY_AND_CLOCK)
        days, doubtful[rest] = _days(parts["day"].fillna(""), order)
        instants[rest] = days + _parse(parts["clock"].fillna("0:00"), _CLOCKS) - _STRPTIME_DAY
    return Dates(instants, text.str.contains(_ZONE).to_numpy(bool), doubtful)


def _days(text: "pd.Series", order: str | None) -> tuple[np.ndarray, np.ndarray]:
    """One order serves the whole column: the one that reads more of it."""
    orders = [ORDERS[order]] if order else ORDERS.values()
    readings = [_parse(text, (*_PLAIN_DAYS, *formats)) for formats in orders]
    first, second = readings[0], readings[-1]
    lead = np.isnan(second).sum() - np.isnan(first).sum()
    return (first if lead >= 0 else second), (lead == 0) & (np.abs(first - second) > 0)


def _parse(text: "pd.Series", formats: Sequence[str]) -> np.ndarray:
    """Each cell by the first format that fits it."""
    import pandas as pd

    index, distinct = pd.factorize(text)
    instants = np.full(len(distinct), np.nan, complex)
    for spelling in formats:
        left = np.isnan(instants) & (distinct != "")
        if left.any():
            parsed = pd.to_datetime(distinct[left], format=spelling, errors="coerce", utc=True)
            instants[left] = _instants(pd.Series(parsed))
    return instants[index]


def _instants(dates: "pd.Series") -> np.ndarray:
    ticks = _TICKS[dates.dt.unit]
    seconds, rest = np.divmod(dates.array.asi8, ticks)
    return np.where(dates.isna(), np.nan, seconds + 1j * (rest * (10**9 // ticks)))


def date_text(instant: complex, zoned: bool) -> str:
    """An instant as briefly as it can be written.

    >>> date_text(86400, False), date_text(90 + 5e8j, True)
    ('1970-01-02', '1970-01-01 00:01:30.5 UTC')
    """
    day, clock = str(np.datetime64(int(instant.real), "s")).split("T")
    if instant.imag:
        clock += f".{int(instant.imag):09}".rstrip("0")
    elif clock == "00:00:00" and not zoned:
        return day
    else:
        clock = clock.removesuffix(":00")
    return f"{day} {clock}" + (" UTC" if zoned else "")
