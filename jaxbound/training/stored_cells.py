"""A category's value in JSON, and back. What JSON has no type for becomes ``(tag, *parts)``."""

import datetime
import decimal
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd


class _Form(NamedTuple):
    type: Any
    parts: Callable[[Any], Any]
    build: Callable[..., object]


def _interval(cell: pd.Interval) -> tuple[object, ...]:
    return cell.left, cell.right, cell.closed


def _as_text(kind: Any, build: Callable[[str], object]) -> _Form:
    return _Form(kind, lambda cell: [str(cell)], build)


def _instant(cell: datetime.datetime) -> tuple[object, ...]:
    return str(cell), getattr(cell.tzinfo, "key", None)


def _timestamp(text: str, zone: str | None) -> pd.Timestamp:
    return pd.Timestamp(text).tz_convert(zone) if zone else pd.Timestamp(text)


# A subclass comes before its base.
_FORMS = {
    "float": _as_text(float, float),
    "complex": _as_text(complex, complex),
    "decimal": _as_text(decimal.Decimal, decimal.Decimal),
    "uuid": _as_text(uuid.UUID, uuid.UUID),
    "instant": _Form(datetime.datetime, _instant, _timestamp),
    "day": _as_text(datetime.date, datetime.date.fromisoformat),
    "time": _as_text(datetime.time, datetime.time.fromisoformat),
    "duration": _Form(datetime.timedelta, lambda cell: [str(pd.Timedelta(cell))], pd.Timedelta),
    "period": _Form(pd.Period, lambda cell: (str(cell), cell.freqstr), pd.Period),
    "interval": _Form(pd.Interval, _interval, pd.Interval),
    "bytes": _Form(bytes, lambda cell: [cell.hex()], bytes.fromhex),
    "list": _Form(list, list, lambda *items: list(items)),
    "tuple": _Form(tuple, list, lambda *items: items),
    "array": _Form(np.ndarray, list, lambda *items: np.array(items)),
    "dict": _Form(dict, dict.items, lambda *items: dict(items)),
}


def tag_of(cell: object) -> str | None:
    """Name a value's type. ``None`` stands for integers, and for any type that is not known."""
    if isinstance(cell, str):
        return "text"
    return next((tag for tag, form in _FORMS.items() if isinstance(cell, form.type)), None)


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
    return (tag, *map(stored_cell, _FORMS[tag].parts(cell)))


def restored_cell(stored: Any) -> object:
    """Return the value that :func:`stored_cell` was given."""
    if not isinstance(stored, tuple):
        return stored
    return _FORMS[stored[0]].build(*map(restored_cell, stored[1:]))
