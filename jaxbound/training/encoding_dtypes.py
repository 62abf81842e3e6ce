"""The pandas type of a column: noted when an encoding is fitted, and restored to its samples."""

import dataclasses
import datetime
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxbound.tables.cells import Cells, ColumnType

if TYPE_CHECKING:
    import pandas as pd

_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_INT64 = np.iinfo(np.int64)


@dataclasses.dataclass(frozen=True)
class Dtype:
    """A pandas dtype in JSON values. ``name`` is None for the cells of a text file."""

    name: str | None
    element: str | None = None  # in a column of objects: "text" or "day", if it is those
    zone: str | float | None = None  # a name, or seconds east of UTC
    categories: tuple[Any, ...] | None = None  # of a Categorical; `name` is then their dtype
    ordered: bool = False

    @classmethod
    def of(cls, cells: Cells) -> "Dtype":
        import pandas as pd

        dtype, present = cells.dtype, cells.distinct.dropna()
        if cells.table.from_text:
            return cls(None)
        if isinstance(dtype, pd.CategoricalDtype):
            inner = dtype.categories.dtype
            name = str(inner) if inner.kind in "biufM" else "str"
            return cls(
                name, None, None, tuple(map(json_cell, dtype.categories)), bool(dtype.ordered)
            )
        first = present.iloc[0] if len(present) else None
        if isinstance(first, datetime.datetime) and first.tzinfo:
            known = getattr(first.tzinfo, "key", None) or getattr(first.tzinfo, "zone", None)
            offsets = {cell.utcoffset() for cell in present if isinstance(cell, datetime.datetime)}
            fixed = offsets.pop() if len(offsets) == 1 else None
            zone = known or (fixed.total_seconds() if fixed else "UTC")
            unit = f"datetime64[{dtype.unit}]" if isinstance(dtype, pd.DatetimeTZDtype) else dtype
            return cls(str(unit), None, zone)
        element = {str: "text", datetime.date: "day"}.get(type(first))
        return cls("string[pyarrow]" if "string[" in str(dtype) else str(dtype), element)

    def numbers(self, values: np.ndarray, missing: np.ndarray) -> "pd.Series":
        import pandas as pd

        if values.dtype.kind == "f":
            return self._cast(pd.Series(values).mask(missing))
        if values.dtype == object and np.all((values >= _INT64.min) & (values <= _INT64.max)):
            values = values.astype(np.int64)
        nullable = "Int64" if values.dtype != object and missing.any() else values.dtype
        return self._cast(pd.Series(values, dtype=nullable).mask(missing))

    def dates(
        self, nanoseconds: np.ndarray, missing: np.ndarray, zoned: bool, grid: int
    ) -> "pd.Series":
        """``grid`` divides every instant that the column can take."""
        import pandas as pd

        unit = next(unit for unit, size in _NANOSECONDS.items() if grid % size == 0)
        ticks = (nanoseconds // _NANOSECONDS[unit]).astype(np.int64)
        column = pd.Series(ticks.view(f"datetime64[{unit}]")).mask(missing)
        if self.name and self.name.startswith("datetime64") and self.categories is None:
            return self._zoned(column.astype(self.name), zoned)
        column = self._zoned(column, zoned)
        return self._cast(column.dt.date.mask(missing, None) if self.element == "day" else column)

    def cells(self, cells: tuple[Any, ...], decided: ColumnType) -> "pd.Series":
        """One row for each category."""
        import pandas as pd

        column = pd.Series(cells, dtype=object)
        if self.name is None and decided.kind == "boolean" and set(cells) <= {True, False, None}:
            return column.astype("boolean" if None in cells else bool)
        if self.name is None:
            return column.infer_objects()
        if self.element == "day" or (self.zone is not None and decided.holds == "date"):
            dates = pd.to_datetime(column, format="ISO8601", utc=True).dt.tz_localize(None)
            if self.element == "day":
                return self._cast(dates.dt.date.mask(dates.isna(), None))
            return self._zoned(dates if self.name == "object" else dates.astype(self.name), True)
        return self._cast(column)

    def placeholders(self, serial: np.ndarray, numbered: bool) -> "pd.Series":
        """Serial numbers in place of identifiers, or else empty cells."""
        import pandas as pd

        column = pd.Series(serial if numbered else np.full(len(serial), None))
        if self.element == "text" or self.name == "object":
            return self._cast(column)
        return column  # a narrow type might not hold them all

    def _zoned(self, column: "pd.Series", zoned: bool) -> "pd.Series":
        if not zoned:
            return column
        zone: Any = self.zone or "UTC"
        if not isinstance(zone, str):
            zone = datetime.timezone(datetime.timedelta(seconds=zone))
        return column.dt.tz_localize("UTC").dt.tz_convert(zone)

    def _cast(self, column: "pd.Series") -> "pd.Series":
        import pandas as pd

        if self.name is None:
            return column
        if self.categories is not None:
            known = pd.Index(self.categories, dtype=self.name)
            present = column.dropna().astype(self.name)
            if not present.isin(known).all():  # it was stated to hold numbers or dates
                return column
            return present.astype(pd.CategoricalDtype(known, self.ordered)).reindex(column.index)
        if self.element == "text":
            column = column.astype(object).map(str).mask(column.isna(), None)
        return column.astype(self.name)


def json_cell(cell: Any) -> Any:
    """A category's value as JSON can hold it. pandas reads the text of the rest back."""
    cell = cell.item() if isinstance(cell, np.number | np.bool_) else cell
    plain = isinstance(cell, str | int) or (isinstance(cell, float) and np.isfinite(cell))
    return cell if plain else str(cell)
