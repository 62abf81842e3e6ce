"""Rows as a pandas frame for rules, with the same types whatever format they came in."""

from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from jaxbound.assess.report.checks.typed_rows import TypedRows
from jaxbound.tables.cells import BOOLEANS
from jaxbound.tables.column_type import TIMES
from jaxbound.tables.names import name_key

if TYPE_CHECKING:
    import pandas as pd

_PLAIN_NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?"
_ENOUGH = 1000


class FrameReader:
    """Numbers are floats, dates are datetimes, and categories are strings, or booleans or floats
    if all the fitted ones are."""

    def __init__(self, fitted: TypedRows) -> None:
        self._fitted = fitted.take(np.arange(min(len(fitted), _ENOUGH)))
        self._positions = {column.name: i for i, column in enumerate(fitted.columns)}

    @property
    def names(self) -> list[str]:
        """Every column that a rule may use, in the real rows' order."""
        places = {name_key(name): i for i, name in enumerate(self._fitted.subset.given.columns)}
        names = *self._positions, *self._fitted.set_aside
        return sorted(names, key=lambda name: places.get(name_key(name), 0))

    def frame(self, rows: TypedRows, names: Collection[str]) -> "pd.DataFrame":
        """Return these columns, as far as the rows have them."""
        import pandas as pd

        present = [name for name in names if name in self._positions or rows.has(name)]
        return pd.DataFrame({name: self._column(rows, name) for name in present})

    def _column(self, rows: TypedRows, name: str) -> "pd.Series":
        import pandas as pd

        i = self._positions.get(name)
        if i is not None and rows.columns[i].ordered:
            return self._ordered(rows, i)
        text, fitted = self._text(rows, name), self._text(self._fitted, name).dropna()
        if len(fitted) and fitted.isin(BOOLEANS).all():
            return (text == "true").astype("boolean").where(text.isin(BOOLEANS))
        if len(fitted) and fitted.str.fullmatch(_PLAIN_NUMBER).all():
            return pd.to_numeric(text, errors="coerce").astype("Float64").astype(float)
        return text

    def _text(self, rows: TypedRows, name: str) -> "pd.Series":
        import pandas as pd

        i = self._positions.get(name)
        cells = rows.text(name) if i is None else rows.labels(i)
        return pd.Series(cells, dtype="string").mask(cells == "")

    def _ordered(self, rows: TypedRows, i: int) -> "pd.Series":
        import pandas as pd

        column, exact = rows.columns[i], rows.exact(i)
        if column.kind not in TIMES:
            return pd.Series(exact.real)
        seconds = np.nan_to_num(exact.real)
        whole = np.floor(seconds)
        rest = np.round((seconds - whole) * 1e6 + np.nan_to_num(exact.imag) / 1000)
        ticks = (whole.astype(np.int64) * 10**6 + rest.astype(np.int64)).astype("timedelta64[us]")
        ticks[np.isnan(exact)] = np.timedelta64("NaT", "us")
        if column.kind == "duration":
            return pd.Series(ticks)
        dates = pd.Series(np.datetime64(0, "us") + ticks)
        if not column.zoned:
            return dates
        given = self._fitted.subset.given.select([column.name]).cells.dtypes.iloc[0]
        return dates.dt.tz_localize("UTC").dt.tz_convert(getattr(given, "tz", "UTC"))
