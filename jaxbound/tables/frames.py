"""Columns of pandas, polars and Arrow, whatever their type, in a few plain pandas dtypes."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import narwhals as nw
    import pandas as pd


def plain_cells(cells: "pd.Series") -> "pd.Series":
    """Return a column as numbers, times, periods, strings, a Categorical or Python's objects."""
    import pandas as pd

    dtype = cells.dtype
    if isinstance(dtype, pd.ArrowDtype):
        import narwhals as nw
        import pyarrow

        stored = pyarrow.chunked_array(cells.array.__arrow_array__())
        return plain_cells(to_pandas(nw.from_native(stored, series_only=True)))
    if isinstance(dtype, pd.SparseDtype):
        return plain_cells(cells.sparse.to_dense())
    if isinstance(dtype, np.dtype) and dtype.kind in "iuf":
        size = min(max(dtype.itemsize, 4), 8) if dtype.kind == "f" else dtype.itemsize
        native = np.dtype(f"{dtype.kind}{size}")  # pandas cannot hash the rest
        return cells if dtype == native else cells.astype(native)
    known = pd.CategoricalDtype | pd.PeriodDtype | pd.StringDtype
    return cells if dtype.kind in "biufmM" or isinstance(dtype, known) else cells.astype(object)


def to_pandas(column: "nw.Series") -> "pd.Series":
    """Convert one column. polars' own conversion needs pyarrow, and makes integers floats."""
    import narwhals as nw
    import pandas as pd

    kind, native = column.dtype, column.to_native()
    if hasattr(getattr(native, "type", None), "to_pandas_dtype") and "pandas." in str(native.type):
        return native.to_pandas()  # periods and intervals
    if isinstance(kind, nw.Categorical | nw.Enum):
        return _categorical(column)
    if kind == nw.Boolean or (kind.is_integer() and kind not in (nw.Int128, nw.UInt128)):
        if column.null_count():
            return pd.Series(column.to_list(), dtype=str(kind).replace("Boolean", "boolean"))
    elif not (kind.is_float() or kind in (nw.String, nw.Date, nw.Datetime, nw.Duration)):
        return pd.Series(column.to_list(), dtype=object)
    cells = pd.Series(column.to_numpy())
    if isinstance(kind, nw.Datetime) and kind.time_zone and cells.dt.tz is None:
        return cells.dt.tz_localize("UTC").dt.tz_convert(kind.time_zone)
    return cells


def _categorical(column: "nw.Series") -> "pd.Series":
    import narwhals as nw
    import pandas as pd

    if isinstance(column.dtype, nw.Enum):
        return pd.Series(pd.Categorical(column.to_list(), column.dtype.categories, ordered=True))
    return pd.Series(column.to_list(), dtype="category")
