"""One column of an encoding: from its cells to coordinates, and back to cells like them."""

import dataclasses
import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxbound.tables.cells import Cells
from jaxbound.tables.column_type import TIMES, ColumnType
from jaxbound.tables.dates import read_dates
from jaxbound.tables.durations import read_durations
from jaxbound.tables.strings import is_text, probe_rows
from jaxbound.training.calendars import Calendar, zone_of
from jaxbound.training.encoding_codes import LIMIT, Categories, Quantiles, whole_numbers
from jaxbound.training.encoding_dtypes import Dtype, each_cell
from jaxbound.training.spellings import Spelling, fit_spelling
from jaxbound.training.stored_cells import stored_cell

_SECOND, _SPELLED = 10**9, 100
# A text file's cells come back typed if the writers would spell them so again.
_TYPED_LAYOUTS = {"{}", "pandas", "%Y-%m-%d"} | {
    f"%Y-%m-%d %H:%M:%S{fraction}{zone}"
    for fraction in ("", ".%6f", ".%9f")
    for zone in ("", "%:z")
}


@dataclasses.dataclass(frozen=True)
class EncodedColumn:
    """A column's type, its code, and the form of its cells: dtype, spelling and calendar."""

    type: ColumnType
    dtype: Dtype
    code: Quantiles | Categories
    spelling: Spelling | None = None
    calendar: Calendar | None = None

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> "EncodedColumn":
        record = record if "spelling" in record else _from_version_2(record)
        code, spelling, calendar = record["code"], record["spelling"], record["calendar"]
        return cls(
            ColumnType(**record["type"]),
            Dtype(**record["dtype"]),
            Quantiles(**code) if "knots" in code else Categories(**code),
            Spelling(**spelling) if spelling else None,
            Calendar(**calendar) if calendar else None,
        )

    def encode(self, cells: Cells, rng: np.random.Generator) -> np.ndarray:
        unknown = ("was not in the training rows", "the model has no code for it")
        if isinstance(self.code, Categories):
            position_of = {label: position for position, label in enumerate(self.code.labels)}
            labels = self.type.checked_categories(cells)
            positions = np.array([position_of.get(label, -1) for label in labels])
            cells.refuse(positions < 0, *unknown)
            return self.code.encode(positions[cells.index], rng)
        values, missing = _ordered_values(cells, self.type)
        cells.refuse(missing & (not self.code.flagged), *unknown)
        if self.calendar is not None:
            values = self.calendar.counts(values)
        return self.code.encode(values[cells.index], missing[cells.index], rng)

    def decode(self, coordinates: np.ndarray) -> pd.Series:
        if isinstance(self.code, Categories):
            column = self.dtype.cells(self.code.cells, self.type)
            return column.iloc[self.code.decode(coordinates)].reset_index(drop=True)
        values, missing = self.code.decode(coordinates)
        grid = self.code.grid if self.type.kind in TIMES else 1
        if self.calendar is not None:
            values, grid = self.calendar.instants(values), _SECOND
        column = _plain(self.type, self.dtype, values, missing, grid)
        if self.spelling is None:
            return self.dtype.restore(column)
        texts = each_cell(column, self.spelling.write)
        if self.type.compact and self.dtype.element != "text" and "T" not in self.spelling.layout:
            digits = texts.fillna("0").to_numpy().astype(np.int64)
            return self.dtype.restore(self.dtype.numbers(digits, missing))
        return texts.infer_objects() if self.dtype.name is None else self.dtype.restore(texts)

    def words(self, cells: Cells) -> np.ndarray:
        """Return two 64-bit words for each distinct cell, which depend on its value alone."""
        if isinstance(self.code, Categories):
            texts = (label.encode(errors="replace") for label in self.type.categories(cells))
            digests = b"".join(hashlib.sha256(text).digest()[:16] for text in texts)
            return np.frombuffer(digests, "<u8").reshape(-1, 2)
        values = self.type.ordered_values(cells) + 0.0  # turns −0.0 into 0.0
        return np.where(np.isnan(values), 0.5j, values).view(np.uint64).reshape(-1, 2)


def _from_version_2(record: Mapping[str, Any]) -> dict[str, Any]:
    """Checkpoints of version 2 have no spelling or calendar, and hold dates as bare text."""
    dtype, code = record["dtype"], dict(record["code"])
    if "cells" in code and dtype["element"] == "day":
        code["cells"] = tuple(cell and ("day", cell) for cell in code["cells"])
    elif "cells" in code and dtype["zone"] is not None and record["type"]["holds"] == "date":
        zone = dtype["zone"] if isinstance(dtype["zone"], str) else None
        code["cells"] = tuple(cell and ("instant", cell, zone) for cell in code["cells"])
    return {**record, "code": code, "spelling": None, "calendar": None}


def fit_column(
    decided: ColumnType, cells: Cells, scores: np.ndarray
) -> tuple[EncodedColumn, list[str]]:
    """Fit one column, and say how its samples will differ from its cells in form.

    Args:
        decided: the column's type.
        cells: its training cells.
        scores: those of the ordered columns, which tell how alike two categories are.

    Raises:
        ValueError: if the column cannot be learnt, or samples of its type cannot be made.
    """
    decided = dataclasses.replace(decided, labels=())
    dtype = Dtype.of(cells, zone_of(cells, decided))
    if decided.ordered:
        column, notes = _fit_ordered(decided, dtype, cells)
    else:
        column, notes = EncodedColumn(decided, dtype, _categories(decided, cells, scores)), []
    try:  # now, and not when the training is done
        column.decode(
            np.repeat([[-LIMIT, -1.0], [LIMIT, -1], [0, 1]], [1, column.code.width - 1], 1)
        )
    except (ValueError, TypeError, ArithmeticError, NotImplementedError) as error:
        raise ValueError(
            f"{cells.table.name}: samples of the column {decided.name!r} cannot be given its type, "
            f"{dtype.name} ({error}); convert it, or leave it out with exclude="
        ) from None
    return column, notes


def _categories(decided: ColumnType, cells: Cells, scores: np.ndarray) -> Categories:
    labels, first, positions = np.unique(
        decided.checked_categories(cells), return_index=True, return_inverse=True
    )
    written = [stored_cell(cell) for cell in cells.distinct.iloc[first]]
    if decided.kind == "boolean" and cells.table.from_text:
        written = [{"True": True, "False": False}.get(str(cell).title(), cell) for cell in written]
    written = [cell if label else None for label, cell in zip(labels, written, strict=True)]
    rows = positions[cells.index]
    code = Categories(tuple(labels), tuple(written), tuple(np.bincount(rows).tolist()))
    return code.arranged(rows, scores)


def _fit_ordered(
    decided: ColumnType, dtype: Dtype, cells: Cells
) -> tuple[EncodedColumn, list[str]]:
    values, missing = _ordered_values(cells, decided)
    if missing.all():
        raise ValueError(
            f"{cells.table.name}: the column {decided.name!r} has no value, so it cannot be "
            f"learnt as a {decided.kind}; leave it out of types="
        )
    spelling, notes = None, list[str]()
    if is_text(cells.distinct) or decided.compact:
        tried = np.flatnonzero(~missing)[_telling(values[~missing])]
        grid = int(np.gcd.reduce(values)) if decided.kind in TIMES else 1
        plain = _plain(decided, dtype, values[tried], missing[tried], grid)
        spelling, notes = _spelling(decided, cells, plain.tolist(), tried)
    calendar = Calendar.fit(values[~missing], dtype.zone) if decided.kind == "date" else None
    if calendar is not None:
        values = calendar.counts(values)
    code = Quantiles.fit(values[cells.index][~missing[cells.index]], bool(missing.any()))
    return EncodedColumn(decided, dtype, code, spelling, calendar), notes


def _telling(values: np.ndarray) -> np.ndarray:
    """A few positions to try spellings on, with both extremes and any finer grid among them."""
    tried = np.append(probe_rows(len(values), _SPELLED), [values.argmin(), values.argmax()])
    while values.dtype.kind != "f" and (off := values % (np.gcd.reduce(values[tried]) or 1)).any():
        tried = np.append(tried, np.argmax(off != 0))
    return np.unique(tried)


def _spelling(
    decided: ColumnType, cells: Cells, values: list[Any], tried: np.ndarray
) -> tuple[Spelling | None, list[str]]:
    """The cells' own spelling, unless it would lose part of some value, or none is needed."""
    texts = cells.texts(np.isin(np.arange(len(cells.counts)), tried))
    spelling = fit_spelling(decided.holds, values, texts)
    written, usable = list(map(spelling.write, values)), True
    if decided.kind in TIMES and written != texts:
        again, order = pd.Series(written, dtype=object), decided.order or decided.usual_order
        read = (
            read_dates(again, order).instants if decided.kind == "date" else read_durations(again)
        )
        usable = np.array_equal(read, decided.ordered_values(cells)[tried])
    typed = cells.table.from_text and spelling.layout in _TYPED_LAYOUTS
    if not usable:
        written = list(map(str, values))
    odd = next(((text, new) for text, new in zip(texts, written, strict=True) if text != new), None)
    notes = []
    if odd and not (typed and usable):
        notes.append(f"in the samples, {decided.name!r} spells {odd[0]!r} as {odd[1]!r}")
    return (spelling if usable and not typed else None), notes


def _plain(
    decided: ColumnType, dtype: Dtype, values: np.ndarray, missing: np.ndarray, grid: int
) -> pd.Series:
    if decided.kind in TIMES:
        return dtype.times(values, missing, decided, grid)
    return dtype.numbers(values, missing)


def _ordered_values(cells: Cells, decided: ColumnType) -> tuple[np.ndarray, np.ndarray]:
    """Floats, whole numbers or nanoseconds, with 0 for the missing ones, and which those are."""
    exact = decided.ordered_values(cells)
    missing = np.isnan(exact)
    fix = f"empty the cell, or say {decided.option('category')}"
    cells.refuse(np.abs(exact) > 1e307, "is infinite, or too large to be learnt", fix)
    exact = np.where(missing, 0, exact)
    if decided.kind == "number" or np.modf(exact.real)[0].any():
        return exact.real, missing
    unit = _SECOND if decided.kind in TIMES else 1
    if np.abs(exact.real).max() < 2**61 / unit:
        return exact.real.astype(np.int64) * unit + exact.imag.astype(np.int64), missing
    whole = [int(value.real) * unit + int(value.imag) for value in exact.tolist()]
    return whole_numbers(whole), missing
