"""The pandas type of a column: noted when an encoding is fitted, and restored to its samples."""

import dataclasses
import datetime
import decimal
import re
import uuid
import zoneinfo
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxbound.runtime.checks import optional_module
from jaxbound.tables.cells import Cells, ColumnType
from jaxbound.tables.codes import whole_numbers
from jaxbound.tables.dates import SECOND, ZONE, read_dates
from jaxbound.tables.numerals import number_text

_HOUR, _DAY = 3600, 86400

Zone = str | float  # a name, or seconds east of UTC

_SERIALS: dict[str | None, Callable[[int], object]] = {
    "text": str,
    "uuid": lambda number: uuid.UUID(int=number),
    "bytes": lambda number: str(number).encode(),
    "decimal": decimal.Decimal,
}


def _text(cell: object) -> list[str]:
    return [str(cell)]


def _timestamp(text: str, zone: str | None) -> pd.Timestamp:
    return pd.Timestamp(text).tz_convert(zone) if zone else pd.Timestamp(text)


# Each type, how its cells come apart, and how they are built again. Subclasses come first.
_FORMS: dict[str, tuple[Any, Callable[[Any], Any], Callable[..., object]]] = {
    "float": (float, _text, float),
    "complex": (complex, _text, complex),
    "decimal": (decimal.Decimal, _text, decimal.Decimal),
    "uuid": (uuid.UUID, _text, uuid.UUID),
    "instant": (datetime.datetime, lambda t: (str(t), getattr(t.tzinfo, "key", None)), _timestamp),
    "day": (datetime.date, _text, datetime.date.fromisoformat),
    "time": (datetime.time, _text, datetime.time.fromisoformat),
    "duration": (datetime.timedelta, lambda cell: _text(pd.Timedelta(cell)), pd.Timedelta),
    "period": (pd.Period, lambda cell: (str(cell), cell.freqstr), pd.Period),
    "interval": (pd.Interval, lambda cell: (cell.left, cell.right, cell.closed), pd.Interval),
    "bytes": (bytes, lambda cell: [cell.hex()], bytes.fromhex),
    "list": (list, list, lambda *items: list(items)),
    "tuple": (tuple, list, lambda *items: items),
    "array": (np.ndarray, list, lambda *items: np.array(items)),
    "dict": (dict, dict.items, lambda *items: dict(items)),
}


def tag_of(cell: object) -> str | None:
    """Name a value's type. ``None`` stands for integers, and for any type that is not known."""
    if isinstance(cell, str):
        return "text"
    return next((tag for tag, (kind, _, _) in _FORMS.items() if isinstance(cell, kind)), None)


def stored_cell(cell: object) -> Any:
    """Return a value as JSON can hold it. One of an unknown type becomes its text.

    >>> stored_cell([1.5, b"a"]), restored_cell(stored_cell([1.5, b"a"]))
    (('list', 1.5, ('bytes', '61')), [1.5, b'a'])
    """
    if isinstance(cell, np.datetime64 | np.timedelta64):
        cell = pd.Series([cell]).iloc[0]
    elif isinstance(cell, np.generic):
        cell = float(cell) if isinstance(cell, np.floating) else cell.item()
    if cell is None or cell is pd.NA or cell is pd.NaT:
        return None
    if isinstance(cell, str | int) or (isinstance(cell, float) and np.isfinite(cell)):
        return cell
    if (tag := tag_of(cell)) is None:
        return str(cell)
    _, parts, _ = _FORMS[tag]
    return (tag, *map(stored_cell, parts(cell)))


def restored_cell(stored: Any) -> object:
    """Return the value that :func:`stored_cell` was given."""
    if not isinstance(stored, tuple):
        return stored
    _, _, build = _FORMS[stored[0]]
    return build(*map(restored_cell, stored[1:]))


@dataclasses.dataclass(frozen=True)
class Calendar:
    """Counts seconds on the clocks of ``zone``, or months if the dates are their first or last."""

    zone: Zone | None
    months: str | None  # "first" or "last"

    @classmethod
    def fit(cls, nanoseconds: np.ndarray, zone: Zone | None) -> "Calendar | None":
        """Choose a calendar for some instants, unless elapsed time serves as well."""
        distinct = np.unique(nanoseconds)
        if len(distinct) < 2 or np.any(distinct % SECOND):
            return None
        for calendar in (cls(zone, "first"), cls(zone, "last"), cls(zone, None)):
            counts = calendar.counts(distinct)
            # Summer time moves the hours' grid onto itself, and any coarser one off it.
            coarse = isinstance(zone, str) and np.gcd.reduce(np.diff(counts)) > _HOUR
            if (calendar.months or coarse) and np.array_equal(calendar.instants(counts), distinct):
                return calendar
        return None

    def counts(self, nanoseconds: np.ndarray) -> np.ndarray:
        times = (nanoseconds // SECOND).astype(np.int64).astype("datetime64[s]")
        if self.zone is not None:
            times = in_zone(pd.Series(times), self.zone).dt.tz_localize(None).to_numpy()
        return times.astype("datetime64[M]" if self.months else "datetime64[s]").astype(np.int64)

    def instants(self, counts: np.ndarray) -> np.ndarray:
        """Return nanoseconds from 1970. A time that the clocks skip becomes the next one."""
        last = self.months == "last"
        times = (counts + last).astype("datetime64[M]" if self.months else "datetime64[s]")
        column = pd.Series(times.astype("datetime64[s]") - np.timedelta64(_DAY if last else 0, "s"))
        if self.zone is not None:
            summer = np.ones(len(column), bool)  # for a time that the clocks show twice
            column = column.dt.tz_localize(_tzinfo(self.zone), summer, "shift_forward")
        return whole_numbers([second * SECOND for second in column.array.asi8.tolist()])


def in_zone(utc: pd.Series, zone: Zone) -> pd.Series:
    return utc.dt.tz_localize("UTC").dt.tz_convert(_tzinfo(zone))


def _tzinfo(zone: Zone) -> str | datetime.tzinfo:
    return zone if isinstance(zone, str) else datetime.timezone(datetime.timedelta(seconds=zone))


def zone_of(cells: Cells, decided: ColumnType) -> Zone | None:
    """Find the dates' own zone, or else one that has all their offsets, or else UTC."""
    probe = cells.or_probe()
    own = getattr(cells.dtype, "tz", None)
    dates = decided.dates(probe) if own or decided.holds == "date" else None
    if dates is None or not dates.zoned.any():
        return None
    own = own or getattr(probe.distinct[dates.zoned].iloc[0], "tzinfo", None)
    if name := getattr(own, "key", None) or getattr(own, "zone", None):
        return name
    if isinstance(own, datetime.timezone) and cells.dtype.kind == "M":
        return own.utcoffset(None).total_seconds() or "UTC"
    bare = probe.text.str.replace(f" ?{ZONE}", "", regex=True).where(dates.zoned, "")
    offsets = (read_dates(bare, decided.order or dates.order).instants - dates.instants).real
    known = ~np.isnan(offsets)
    if len(fixed := np.unique(offsets[known])) < 2:
        return float(fixed[0]) if fixed.any() else "UTC"
    return zone_with(dates.instants.real[known].astype(np.int64), offsets[known])


def zone_with(seconds: np.ndarray, offsets: np.ndarray) -> str:
    """Find a zone with these offsets. Those like CET come first, since they name no place."""
    times = pd.to_datetime(seconds, unit="s", utc=True).to_pydatetime()
    wanted = [datetime.timedelta(seconds=offset) for offset in offsets]
    for name in sorted(zoneinfo.available_timezones(), key=lambda name: (not name.isupper(), name)):
        zone, pairs = zoneinfo.ZoneInfo(name), zip(times, wanted, strict=True)
        if all(time.astimezone(zone).utcoffset() == offset for time, offset in pairs):
            return name
    return "UTC"


@dataclasses.dataclass(frozen=True)
class Dtype:
    """A pandas dtype in JSON values. Checkpoints hold these fields, so a new one needs a default.

    Attributes:
        name: the dtype's, or ``None`` for the cells of a text file.
        element: the type of the cells themselves, as ``tag_of`` names it.
        zone: the time zone of dates.
        categories: those of a Categorical. ``name`` is then their dtype.
        ordered: whether the categories are.
        detail: the decimal places of Decimal cells, or the frequency of periods.
        arrow: an ArrowDtype's type, in Arrow's own serialisation, as hex.
        fill: the one value that a sparse column leaves out. ``name`` is then its dense dtype.
    """

    name: str | None
    element: str | None = None
    zone: Zone | None = None
    categories: tuple[Any, ...] | None = None
    ordered: bool = False
    detail: int | str | None = None
    arrow: str | None = None
    fill: tuple[Any] | None = None

    @classmethod
    def of(cls, cells: Cells, zone: Zone | None = None) -> "Dtype":
        if cells.table.from_text:
            return cls(None, zone=zone)
        dtype, present = cells.table.cells.dtypes.iloc[0], cells.distinct.dropna()
        element = tag_of(present.iloc[0]) if len(present) else None
        fields: dict[str, Any] = {}
        if element == "period":
            fields["detail"] = present.iloc[0].freqstr
        elif element == "decimal":
            powers = (c.as_tuple().exponent for c in present if isinstance(c, decimal.Decimal))
            fields["detail"] = max([0, *(-power for power in powers if isinstance(power, int))])
        if isinstance(dtype, pd.CategoricalDtype):
            categories = tuple(map(stored_cell, dtype.categories))
            fields |= {"categories": categories, "ordered": bool(dtype.ordered)}
            dtype = dtype.categories.dtype
        if isinstance(dtype, pd.SparseDtype):
            fields["fill"], dtype = (stored_cell(dtype.fill_value),), dtype.subtype
        if isinstance(dtype, pd.ArrowDtype):
            schema = optional_module("pyarrow", "parquet").schema([("", dtype.pyarrow_dtype)])
            fields["arrow"] = schema.serialize().to_pybytes().hex()
        if isinstance(dtype, pd.DatetimeTZDtype):
            dtype = f"datetime64[{dtype.unit}]"
        name = f"string[{dtype.storage}]" if str(dtype) == "string" else str(dtype)
        return cls(name, element, zone, **fields)

    def restore(self, column: pd.Series) -> pd.Series:
        """Give plain numbers, times or texts the type that the training cells had."""
        if self.name is None:
            return column
        kind = column.dtype.kind
        if kind == "M" and self.element == "day":
            column = column.dt.date
        elif kind == "M" and self.element == "period":
            column = column.dt.to_period(self.detail)
        elif kind == "m" and self.element == "time":
            column = (pd.Timestamp(0) + column).dt.time
        elif self.element == "decimal":
            column = each_cell(column, self._decimal)
        elif self.element == "text":
            column = each_cell(column, str)
        return self._cast(column)

    def _decimal(self, number: float) -> decimal.Decimal:
        exact = decimal.Decimal(number_text(number) if isinstance(number, float) else number)
        return decimal.Decimal(f"{exact:.{self.detail}f}")

    def cells(self, stored: Sequence[Any], decided: ColumnType) -> pd.Series:
        """Return one row for each category."""
        column = pd.Series(list(map(restored_cell, stored)), dtype=object)
        if self.name is None and decided.kind == "boolean" and set(stored) <= {True, False, None}:
            return column.astype("boolean" if None in stored else bool)
        return column.infer_objects() if self.name is None else self._cast(column)

    def placeholders(self, serial: np.ndarray, numbered: bool) -> pd.Series:
        """Return serial numbers in place of identifiers, or else empty cells."""
        if not numbered or self.element not in (None, "float", *_SERIALS):
            column = pd.Series(np.full(len(serial), None))
        elif self.element in _SERIALS:
            column = each_cell(pd.Series(serial), _SERIALS[self.element])
        else:
            column = pd.Series(serial)
        try:
            cast = column if self.name is None else self._cast(column)
        except (ValueError, TypeError, NotImplementedError):
            return column
        wrapped = column.dtype.kind == "i" and not np.array_equal(cast, column)
        return column if wrapped else cast  # a narrow type might not hold them all

    def _cast(self, column: pd.Series) -> pd.Series:
        if self.fill is not None:
            dense = self._dense(column)
            return dense.astype(pd.SparseDtype(dense.dtype, restored_cell(self.fill[0])))
        if self.categories is None:
            return self._dense(column)
        known = self._dense(pd.Series(list(map(restored_cell, self.categories)), dtype=object))
        present = self._dense(column.dropna())
        if not present.isin(known).all():  # it was stated to hold numbers or dates
            return column
        dtype = pd.CategoricalDtype(pd.Index(known, tupleize_cols=False), self.ordered)
        return present.astype(dtype).reindex(column.index)

    def _dense(self, column: pd.Series) -> pd.Series:
        if self.arrow is not None:
            return _in_arrow(column, self.arrow)
        if self.name == "object":
            return column.astype(object).where(column.notna(), None)
        if self.zone is not None and re.fullmatch(r"datetime64\[\w+\]", str(self.name)):
            utc = pd.to_datetime(column, format="ISO8601", utc=True).dt.tz_localize(None)
            return in_zone(utc.astype(self.name), self.zone)
        return column.astype(self.name)


def each_cell(column: pd.Series, convert: Callable[[Any], object]) -> pd.Series:
    """Convert each distinct value once, to a column of objects with ``None`` where missing."""
    index, distinct = column.factorize()
    converted = pd.Series([*map(convert, distinct.tolist()), None], dtype=object)
    return converted.iloc[index].reset_index(drop=True)


def _in_arrow(column: pd.Series, serialised: str) -> pd.Series:
    pyarrow = optional_module("pyarrow", "parquet")
    wanted = pyarrow.ipc.read_schema(pyarrow.py_buffer(bytes.fromhex(serialised))).field(0).type
    # Older releases of pyarrow make no float16 from a Python float, and no UUID from a UUID.
    if column.dtype == object and wanted != pyarrow.float16():
        cells = column.where(column.notna(), None).tolist()
        plain = [cell.bytes if isinstance(cell, uuid.UUID) else cell for cell in cells]
        array = pyarrow.array(plain, wanted)
    else:
        array = pyarrow.array(column, from_pandas=True).cast(wanted)
    return pd.Series(pd.arrays.ArrowExtensionArray(array), column.index)
