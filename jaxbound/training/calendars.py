"""Dates as whole numbers on whose grid they lie: local days and months are of unequal length."""

import dataclasses
import datetime
import zoneinfo

import numpy as np
import pandas as pd

from jaxbound.tables.cells import Cells
from jaxbound.tables.column_type import ColumnType
from jaxbound.tables.dates import ZONE, read_dates
from jaxbound.training.encoding_codes import whole_numbers

_SECOND, _HOUR, _DAY = 10**9, 3600, 86400

Zone = str | float  # a name, or seconds east of UTC


@dataclasses.dataclass(frozen=True)
class Calendar:
    """Counts seconds on the clocks of ``zone``, or months if the dates are their first or last."""

    zone: Zone | None
    months: str | None  # "first" or "last"

    @classmethod
    def fit(cls, nanoseconds: np.ndarray, zone: Zone | None) -> "Calendar | None":
        """Choose a calendar for some instants, unless elapsed time serves as well."""
        distinct = np.unique(nanoseconds)
        if len(distinct) < 2 or np.any(distinct % _SECOND):
            return None
        for calendar in (cls(zone, "first"), cls(zone, "last"), cls(zone, None)):
            counts = calendar.counts(distinct)
            # Summer time moves the hours' grid onto itself, and any coarser one off it.
            coarse = isinstance(zone, str) and np.gcd.reduce(np.diff(counts)) > _HOUR
            if (calendar.months or coarse) and np.array_equal(calendar.instants(counts), distinct):
                return calendar
        return None

    def counts(self, nanoseconds: np.ndarray) -> np.ndarray:
        times = (nanoseconds // _SECOND).astype(np.int64).astype("datetime64[s]")
        if self.zone is not None:
            times = in_zone(pd.Series(times), self.zone).dt.tz_localize(None).to_numpy()
        return times.astype("datetime64[M]" if self.months else "datetime64[s]").astype(np.int64)

    def instants(self, counts: np.ndarray) -> np.ndarray:
        """Return nanoseconds from 1970. A time that the clocks skip becomes the next one."""
        last = self.months == "last"
        times = (counts + last).astype("datetime64[M]" if self.months else "datetime64[s]")
        column = pd.Series(times.astype("datetime64[s]") - np.timedelta64(_DAY if last else 0, "s"))
        if self.zone is not None:
            column = column.dt.tz_localize(
                _tzinfo(self.zone), np.ones(len(column), bool), "shift_forward"
            )
        return whole_numbers([second * _SECOND for second in column.array.asi8.tolist()])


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
    return _zone_with(dates.instants.real[known].astype(np.int64), offsets[known])


def _zone_with(seconds: np.ndarray, offsets: np.ndarray) -> str:
    """Zones such as CET and EST5EDT come first, since they name no place that may be wrong."""
    times = pd.to_datetime(seconds, unit="s", utc=True).to_pydatetime()
    wanted = [datetime.timedelta(seconds=offset) for offset in offsets]
    for name in sorted(zoneinfo.available_timezones(), key=lambda name: ("/" in name, name)):
        zone, pairs = zoneinfo.ZoneInfo(name), zip(times, wanted, strict=True)
        if all(time.astimezone(zone).utcoffset() == offset for time, offset in pairs):
            return name
    return "UTC"
