"""Dates, periods, durations and times of day in any common spelling. pandas does the parsing."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxbound.tables.numerals import arrow_cast, matches

ORDERS = {"day-first": "%d %m", "month-first": "%m %d"}
SECOND = 10**9
NANOSECONDS = {"s": SECOND, "ms": 10**6, "us": 10**3, "ns": 1}
COMPACT = r"(?:19|20)[0-9]{6}(?:T?[0-9]{6})?"
ZONE = r"(?:Z|UTC|GMT|[+-][0-9][0-9](?::?[0-9][0-9])?)$"

_YEAR = "(?:1[7-9]|2[01])[0-9][0-9]"
_MONTH = rf"{_YEAR}[-/][0-9][0-9]|[0-9][0-9]/{_YEAR}|[A-Za-z]{{3,9}}[- ]{_YEAR}"
_QUARTER = rf"{_YEAR}[- ]?Q[1-4]|Q[1-4][- ]{_YEAR}"
_WEEK = rf"{_YEAR}-W[0-9][0-9]"
_ISO_DAY = r"[0-9]{4}-[0-9][0-9]-[0-9][0-9]"
_SPAN = f"{_ISO_DAY}/{_ISO_DAY}"
# Codes, seasons and version numbers can look like these.
VAGUE = rf"{_MONTH}|{_QUARTER}|{_WEEK}|{_SPAN}|{COMPACT}|[0-9]{{1,2}}(?:[-.][0-9]{{1,2}}){{2}}"
_IN_DIGITS = r"[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4}"
_DAY, _NAME = "[0-9]{1,2}(?:st|nd|rd|th)?", r"[A-Za-z]{3,9}\.?"
_IN_WORDS = f"(?:{_NAME},? )?(?:{_DAY}[-/. ]*{_NAME}[-/, ]*|{_NAME}[-/ ]{_DAY}[-/, ]+)[0-9]{{2,4}}"
_BEFORE_CLOCK, _CLOCK = ",?[T ] *", r"[0-9]{1,2}:[0-9][0-9].*"
_WEEKDAY = r"(?i)^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? "
_NAMED_MONTH = ("%d %b", "%d %B", "%b %d", "%B %d")

_COUNT = r"[0-9]+(?:\.[0-9]+)?"
_HOURS = r"[0-9]{1,6}:[0-5][0-9]"
_CLOCK_DURATION = rf"-?(?:[0-9]+ days?,? \+?)?{_HOURS}:[0-5][0-9](?:\.[0-9]{{1,9}})?"
# A bare m, s or d is as often metres, a decade or a dimension.
_UNIT = "days?|hours?|hr|h|minutes?|min|seconds?|sec|ms"
_WORDS = rf"-?{_COUNT} ?(?:{_UNIT})(?: [0-9]+ ?(?:{_UNIT}|m|s))*"
_ISO = rf"-?P(?:[0-9]+D|(?:[0-9]+D)?T(?:{_COUNT}[HMS])+)"
_ISO_IN_WORDS = {"P": "", "T": "", "D": "days ", "H": "h ", "M": "min ", "S": "s"}


@dataclasses.dataclass
class Dates:
    """An instant is ``seconds + 1j * nanoseconds`` from 1970, in UTC where it has a zone."""

    instants: np.ndarray  # NaN where the cell is not a date
    zoned: np.ndarray
    doubtful: np.ndarray  # day-first and month-first both fit the column, and differ here
    short_year: np.ndarray  # written without its century
    order: str | None = None  # day-first or month-first, if some cell settles it

    @classmethod
    def of(cls, instants: np.ndarray, zoned: bool = False) -> "Dates":
        count = len(instants)
        return cls(instants, np.full(count, zoned), np.zeros(count, bool), np.zeros(count, bool))


def stored_dates(cells: pd.Series) -> Dates | None:
    """Read a column that needs no search for its spelling. A period is read as its start."""
    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.dt.to_timestamp()
    if cells.dtype.kind == "M":
        return Dates.of(exact_seconds(cells), cells.dt.tz is not None)
    for kind in ("date", "zoned date"):
        if (cast := arrow_cast(cells, kind)) is not None:
            return Dates.of(exact_seconds(pd.Series(cast)), kind == "zoned date")
    return None


def read_dates(texts: pd.Series, order: str | None = None) -> Dates:
    """Read texts as instants. ``order`` says how to read 01/02/2024."""
    texts = texts.str.strip().str.replace(r" ?(?:UTC|GMT)$", "Z", regex=True)
    dates = Dates.of(_periods(texts))
    dates.zoned = matches(texts, rf".*:[0-9][0-9].*{ZONE}")
    iso = matches(texts, rf"{_ISO_DAY}(?:[T ][0-9][0-9]:[0-9][0-9].*)?")
    dates.instants[iso] = _parse(texts[iso], ["ISO8601"])
    rest = np.isnan(dates.instants)
    rest[rest] = matches(texts[rest], f"(?:{_IN_DIGITS}|{_IN_WORDS})(?:{_BEFORE_CLOCK}{_CLOCK})?")
    if rest.any():
        parts = texts[rest].str.extract(f"^(?P<day>.*?)(?:{_BEFORE_CLOCK}(?P<clock>{_CLOCK}))?$")
        days, dates.doubtful[rest], dates.order = _days(parts["day"], order)
        clocks = parts["clock"].mask(parts["clock"].isna() | (parts["clock"] == ""), "0:00")
        dates.instants[rest] = days + read_clocks(clocks)
        dates.short_year[rest] = ~matches(parts["day"], ".*[0-9]{4}.*")
    return dates


def read_clocks(texts: pd.Series) -> np.ndarray:
    """Read times of day as the time since midnight."""
    twelve_hours = matches(texts, "(?:0?[1-9]|1[0-2]):.*[AaPp][Mm].*")
    bare = texts.str.replace(" ?[AaPp][Mm]", "", regex=True).str.replace("^12", "0", regex=True)
    seconds = _parse("1970-01-01 " + texts.mask(twelve_hours, bare), ["ISO8601"])
    return seconds + 12 * 3600 * (twelve_hours & matches(texts, ".*[Pp][Mm].*"))


def read_offsets(texts: pd.Series) -> np.ndarray:
    """Return the seconds by which each zoned date's clock is ahead of UTC."""
    zones = texts.str.extract(f"({ZONE})")[0].fillna("Z").str.replace("UTC|GMT", "Z", regex=True)
    return -_parse("1970-01-01T00:00" + zones, ["ISO8601"]).real


def _fields(texts: pd.Series) -> pd.Series:
    """Put one space between a date's day, month and year, whatever stood there."""
    texts = texts.str.replace(_WEEKDAY, "", regex=True)
    texts = texts.str.replace("Sept([^e])", r"Sep\1", regex=True)
    texts = texts.str.replace("([0-9])(?:st|nd|rd|th)", r"\1", regex=True)
    return texts.str.findall("[0-9]+|[A-Za-z]+").str.join(" ")


def _days(texts: pd.Series, order: str | None) -> tuple[np.ndarray, np.ndarray, str | None]:
    """Read days in the one order that reads more of the column, and mark those left in doubt."""
    index, distinct = pd.factorize(texts)
    fields, names = _fields(pd.Series(distinct)), [order] if order else list(ORDERS)

    def read(orders: Sequence[str]) -> np.ndarray:
        return _parse(fields, [f"{day} {year}" for year in ("%Y", "%y") for day in orders])

    plain = _parse(fields, ["%Y %m %d"])
    plain = np.where(np.isnan(plain), read(_NAMED_MONTH), plain)
    readings = [np.where(np.isnan(plain), read([ORDERS[name]]), plain)[index] for name in names]
    first, second = readings[0], readings[-1]
    margin = np.isnan(second).sum() - np.isnan(first).sum()
    doubtful = (margin == 0) & (np.abs(first - second) > 0)
    return (first if margin >= 0 else second), doubtful, names[int(margin < 0)] if margin else None


def _periods(texts: pd.Series) -> np.ndarray:
    """Read months, quarters, weeks and compact dates, each as its first instant."""

    def quarters(found: pd.Series) -> np.ndarray:
        usual = found.str.replace(r"^(Q.).(.*)", r"\2\1", regex=True).str.replace(" ", "")
        return exact_seconds(pd.Series(pd.PeriodIndex(usual, freq="Q").to_timestamp()))

    def compact(found: pd.Series) -> np.ndarray:
        digits = found.str.replace("T", "").str.ljust(14, "0")
        return _parse(digits.str.replace(r"^(....)(..)", r"\1 \2 ", regex=True), ["%Y %m %d%H%M%S"])

    readers = {
        _MONTH: lambda found: _parse(_fields(found), ["%Y %m", "%m %Y", "%b %Y", "%B %Y"]),
        _QUARTER: quarters,
        _WEEK: lambda found: _parse(found + "-1", ["%G-W%V-%u"]),
        _SPAN: lambda found: _parse(found.str[:10], ["%Y-%m-%d"]),
        COMPACT: compact,
    }
    instants = np.full(len(texts), np.nan, complex)
    if matches(texts, VAGUE).any():
        for pattern, reader in readers.items():
            if (found := matches(texts, pattern)).any():
                instants[found] = reader(texts[found])
    return instants


def between_days(numbers: np.ndarray) -> np.ndarray:
    """Place numbers like 20240145, which are no dates, in their order among those that are.

    Each falls within the last day whose number is below it. NaN stands for one out of all range.
    """
    days = pd.date_range("1800", "2200", unit="s")
    written = (days.year * 10**4 + days.month * 100 + days.day).to_numpy()
    inside = (numbers >= written[0]) & (numbers <= written[-1])
    last = np.searchsorted(written, numbers, side="right") - 1
    fraction, whole = np.modf(np.where(inside, numbers - written[last], 0))
    return np.where(inside, days.asi8[last] + whole + 1j * np.floor(fraction * 1e9), np.nan)


def _parse(texts: pd.Series, formats: Sequence[str]) -> np.ndarray:
    """Read each cell by the first format that fits it."""
    index, distinct = pd.factorize(texts)
    instants = np.full(len(distinct), np.nan, complex)
    for spelling in formats:
        left = np.isnan(instants) & (distinct != "")
        if not left.any():
            break
        parsed = pd.to_datetime(distinct[left], format=spelling, errors="coerce", utc=True)
        instants[left] = exact_seconds(pd.Series(parsed))
    return instants[index]


def exact_seconds(times: pd.Series) -> np.ndarray:
    """Return dates or durations as ``seconds + 1j * nanoseconds``, and NaN where missing."""
    tick = NANOSECONDS[times.dt.unit]
    seconds, rest = np.divmod(times.array.asi8, SECOND // tick)
    return np.where(times.isna(), np.nan, seconds + 1j * (rest * tick))


def date_text(instant: complex, zoned: bool) -> str:
    """Write an instant as briefly as possible.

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


def read_durations(texts: pd.Series) -> np.ndarray:
    """Read stripped texts such as 00:01:07, 14:30, 2:30 PM, 3 days, 1h 30m or PT67S.

    A time of day is the time since midnight. NaN stands for any other text.
    """
    seconds = np.full(len(texts), np.nan, complex)
    in_pandas_words = {
        f"{_CLOCK_DURATION}|{_WORDS}": lambda found: found,
        f"-?{_HOURS}": lambda found: found + ":00",
        _ISO: lambda found: found.str.translate(str.maketrans(_ISO_IN_WORDS)),
    }
    for pattern, reword in in_pandas_words.items():
        if (found := matches(texts, pattern)).any():
            seconds[found] = exact_seconds(pd.to_timedelta(reword(texts[found]), errors="coerce"))
    if (found := matches(texts, rf"{_HOURS}(?::[0-5][0-9])? ?[AaPp][Mm]")).any():
        seconds[found] = read_clocks(texts[found])
    return seconds


def duration_text(length: complex) -> str:
    """Write a duration as a clock does, after its whole days.

    >>> duration_text(67), duration_text(-1 + 5e8j), duration_text(2 * 86400)
    ('00:01:07', '-00:00:00.5', '2 days')
    """
    nanoseconds = int(length.real) * 10**9 + int(length.imag)
    seconds, fraction = divmod(abs(nanoseconds), 10**9)
    days, seconds = divmod(seconds, 86400)
    parts = [f"{days} day" if days == 1 else f"{days} days"] if days else []
    if seconds or fraction or not days:
        clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
        parts.append(f"{clock}.{fraction:09}".rstrip("0") if fraction else clock)
    return ("-" if nanoseconds < 0 else "") + " ".join(parts)
