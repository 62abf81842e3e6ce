"""An invertible map between typed rows and the numbers that a diffusion model is trained on.

It keeps each column's quantiles or categories, and nothing of which values shared a row.
"""

import dataclasses
import hashlib
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxbound.data.domain import Box
from jaxbound.data.rows import AnyData
from jaxbound.tables.cells import TIMES, Cells, ColumnType
from jaxbound.tables.codes import LIMIT, Categories, Quantiles, whole_numbers
from jaxbound.tables.dates import read_dates, read_durations
from jaxbound.tables.dtypes import Calendar, Dtype, each_cell, stored_cell, zone_of
from jaxbound.tables.numerals import is_text, probe_rows
from jaxbound.tables.raw_table import RawTable, as_raw_table
from jaxbound.tables.schema import EXCLUDED, IDENTIFIER, Schema, infer_schema
from jaxbound.tables.spellings import Spelling, fit_spelling
from jaxbound.tables.typed import check_exclusions, reading_notes

_SECOND, _SPELLED = 10**9, 100
# A text file's cells come back typed if the writers would spell them so again.
_TYPED_LAYOUTS = {"{}", "pandas", "%Y-%m-%d"} | {
    f"%Y-%m-%d %H:%M:%S{fraction}{zone}"
    for fraction in ("", ".%6f", ".%9f")
    for zone in ("", "%:z")
}

_MIXER = np.uint64(0x9E3779B97F4A7C15)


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
    """Upgrade a column of version 2, which has no spelling or calendar, and dates as text."""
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
    """Choose a few rows to try spellings on, with both extremes and any finer grid among them."""
    tried = np.append(probe_rows(len(values), _SPELLED), [values.argmin(), values.argmax()])
    while values.dtype.kind != "f" and (off := values % (np.gcd.reduce(values[tried]) or 1)).any():
        tried = np.append(tried, np.argmax(off != 0))
    return np.unique(tried)


def _spelling(
    decided: ColumnType, cells: Cells, values: list[Any], tried: np.ndarray
) -> tuple[Spelling | None, list[str]]:
    """Find the cells' spelling, unless it would lose part of some value, or none is needed."""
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
    """Return floats, whole numbers or nanoseconds, with 0 where missing, and a mask of those."""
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


@dataclasses.dataclass(frozen=True, repr=False)
class Encoding:
    """Made by :func:`fit_encoding`. Equal encodings have equal hashes."""

    columns: tuple[EncodedColumn, ...]
    header: tuple[str, ...]  # every column of the training rows, in their order
    aside: tuple[tuple[str, str, Dtype], ...]  # a column that is not modelled, why, and its type
    named: bool = True
    notes: tuple[str, ...] = dataclasses.field(default=(), compare=False)
    groups: str | None = None  # the column of groups, which is no part of the rows

    def __hash__(self) -> int:
        return hash((self.header, self.domain.shape))  # jit hashes it at every call

    def __repr__(self) -> str:
        return f"Encoding({len(self.columns)} columns in {self.domain.size} coordinates)"

    @cached_property
    def domain(self) -> Box:
        return Box(-LIMIT, LIMIT, shape=(sum(column.code.width for column in self.columns),))

    @property
    def types(self) -> dict[str, str]:
        return self._schema.types

    @property
    def set_aside(self) -> dict[str, str]:
        return {name: reason for name, reason, _ in self.aside}

    @property
    def stated_types(self) -> dict[str, str]:
        """The ``types=`` that it was fitted with."""
        stated = (column.type for column in self.columns if column.type.stated)
        return {column.name: column.order or column.kind for column in stated}

    @property
    def excluded(self) -> tuple[str, ...]:
        """The ``exclude=`` that it was fitted with."""
        return tuple(name for name, reason, _ in self.aside if reason == EXCLUDED)

    @property
    def names(self) -> tuple[str, ...]:
        """The columns that :meth:`decode` gives."""
        return tuple(name for name in self.header if self.set_aside.get(name) != EXCLUDED)

    @property
    def _schema(self) -> Schema:
        types = tuple(column.type for column in self.columns)
        ignored = () if self.groups is None else (self.groups,)
        return Schema(types, self.set_aside, self.header, self.named, ignored)

    def encode(self, table: AnyData, rng: np.random.Generator) -> np.ndarray:
        """Return float32 rows in the domain. ``rng`` spreads each tie over its quantiles.

        A number beyond the training rows' range takes the score of the nearer end.
        """
        return self.encode_cells(opened(table), rng)

    def encode_cells(self, table: RawTable, rng: np.random.Generator) -> np.ndarray:
        """Encode a table whose cells do not change, so that they are parsed once."""
        labels = self._schema.locate(table)
        rows = np.empty((len(table), self.domain.size), np.float32)
        for column, part in zip(self.columns, self._parts(), strict=True):
            rows[:, part] = column.encode(Cells.of(table, labels[column.type.name]), rng)
        return rows

    def decode(self, rows: ArrayLike, first: int = 0) -> pd.DataFrame:
        """Return a frame with the training rows' columns and types.

        Identifiers become serial numbers from ``first``, and free text is left empty.
        """
        array = np.asarray(rows)
        if array.shape[1:] != self.domain.shape or not np.isfinite(array).all():
            raise ValueError(
                f"rows to decode must be finite and of shape (n, {self.domain.size}), got "
                f"{array.shape} with {np.count_nonzero(~np.isfinite(array))} values not finite"
            )
        columns = {
            column.type.name: column.decode(array[:, part].astype(np.float64))
            for column, part in zip(self.columns, self._parts(), strict=True)
        }
        for name, reason, dtype in self.aside:
            if reason != EXCLUDED:
                serial = first + np.arange(len(array))
                columns[name] = dtype.placeholders(serial, reason == IDENTIFIER)
        frame = pd.DataFrame({name: columns[name] for name in self.names}, copy=False)
        return frame if self.named else frame.set_axis(list(map(int, self.names)), axis=1)

    def identify(self, table: AnyData) -> np.ndarray:
        """Hash each row's values to 64 bits, as four numbers that even float32 holds.

        It is the same in every file format. Saved models depend on its form.
        """
        raw = opened(table)
        hashes = np.zeros(len(raw), np.uint64)
        schema = self._schema
        if raw.named and self.named:  # extra columns do no harm
            schema = dataclasses.replace(schema, exclude=raw.columns)
        labels = schema.locate(raw)
        for column in self.columns:
            cells = Cells(raw, labels[column.type.name])
            for word in column.words(cells).T:
                hashes ^= word[cells.index]
                hashes = (hashes ^ (hashes >> np.uint64(32))) * _MIXER
        return hashes.astype("<u8").view("<u2").reshape(-1, 4).astype(np.float64)

    def _parts(self) -> list[slice]:
        ends = np.cumsum([0] + [column.code.width for column in self.columns])
        return list(map(slice, ends[:-1], ends[1:]))

    def to_dict(self) -> dict[str, Any]:
        return _nested(list, dataclasses.asdict(self))

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> "Encoding":
        try:
            fields = _nested(tuple, record)
            columns = tuple(map(EncodedColumn.from_dict, fields.pop("columns")))
            aside = tuple((name, why, Dtype(**dtype)) for name, why, dtype in fields.pop("aside"))
            encoding = cls(columns, aside=aside, **fields)
            encoding.decode(np.zeros((1, encoding.domain.size)))
        except (TypeError, LookupError, AttributeError, ValueError, ArithmeticError) as error:
            raise ValueError(f"the encoding of the table's columns is damaged: {error}") from None
        return encoding


def opened(table: AnyData) -> RawTable:
    """Return a table with nothing parsed yet. One from a file keeps its name."""
    return as_raw_table(table.name if isinstance(table, RawTable) else "data", table)


def _nested(sequence: type, value: Any) -> Any:
    """Turn every list or tuple in a value into a ``sequence``."""
    if isinstance(value, Mapping):
        return {key: _nested(sequence, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return sequence(_nested(sequence, item) for item in value)
    return value


def fit_encoding(
    table: AnyData, *, types: Mapping[str, str] | None = None, exclude: Collection[str] = ()
) -> Encoding:
    """Fit the map to the training rows: a data frame, or what ``read_table`` returns.

    Numbers and dates become normal scores, as in TabDDPM (Kotelnikov et al., 2023).

    >>> import pandas as pd
    >>> frame = pd.DataFrame({"size": [1.5, None, 1.5], "cut": ["good", "fair", "good"]})
    >>> encoding = fit_encoding(frame)
    >>> encoding.decode(encoding.encode(frame, np.random.default_rng(0))).equals(frame)
    True
    """
    raw = opened(table)
    schema = infer_schema(raw, types=types, exclude=exclude)
    check_exclusions(schema, [raw])
    columns, notes = {}, list(schema.notes)
    scores = np.empty((len(raw), 0), np.float32)
    for decided in sorted(schema.columns, key=lambda decided: not decided.ordered):
        cells = Cells.of(raw, decided.name)
        column, on_form = fit_column(decided, cells, scores)
        columns[decided.name] = column
        notes.extend(on_form)
        notes.extend(reading_notes(decided, cells, decided.labels))
        if isinstance(column.code, Quantiles):
            score = column.encode(cells, np.random.default_rng(0))[:, :1]
            scores = np.hstack([scores, score], dtype=np.float32)
    aside = tuple((name, why, _aside(raw, name, why)) for name, why in schema.set_aside.items())
    if set(schema.set_aside.values()) - {EXCLUDED}:
        notes.append("in the samples, identifiers are serial numbers and free text is empty")
    in_order = tuple(columns[name] for name in schema.names)
    return Encoding(in_order, schema.header, aside, schema.named, tuple(notes))


def _aside(table: RawTable, name: str, reason: str) -> Dtype:
    """Return a column's dtype. One that is excluded need not even be readable."""
    return Dtype(None) if reason == EXCLUDED else Dtype.of(Cells.of(table, name))
