"""An invertible map between typed rows and the numbers that a diffusion model is trained on.

It keeps each column's quantiles or categories, and nothing of which values shared a row.
"""

import dataclasses
import hashlib
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from jaxbound.data.domain import Box
from jaxbound.tables.cells import Cells, ColumnType, option
from jaxbound.tables.raw_table import RawTable, as_raw_table
from jaxbound.tables.schema import EXCLUDED, IDENTIFIER, Schema, infer_schema
from jaxbound.tables.typed import check_exclusions, reading_notes
from jaxbound.training.encoding_codes import LIMIT, Categories, Quantiles, whole_numbers
from jaxbound.training.encoding_dtypes import Dtype, json_cell

if TYPE_CHECKING:
    import pandas as pd

_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclasses.dataclass(frozen=True)
class EncodedColumn:
    type: ColumnType
    dtype: Dtype
    code: Quantiles | Categories

    def encode(self, cells: Cells, rng: np.random.Generator) -> np.ndarray:
        unknown = ("was not in the training rows", "the model has no code for it")
        if isinstance(self.code, Categories):
            position_of = {label: position for position, label in enumerate(self.code.labels)}
            labels = cells.checked_labels(self.type)
            positions = np.array([position_of.get(label, -1) for label in labels])
            cells.refuse(positions < 0, *unknown)
            return self.code.encode(positions[cells.index], rng)
        values, missing = _ordered_values(cells, self.type)
        cells.refuse(missing & (not self.code.flagged), *unknown)
        return self.code.encode(values[cells.index], missing[cells.index], rng)

    def decode(self, coordinates: np.ndarray) -> "pd.Series":
        if isinstance(self.code, Categories):
            column = self.dtype.cells(self.code.cells, self.type)
            return column.iloc[self.code.decode(coordinates)].reset_index(drop=True)
        values, missing = self.code.decode(coordinates)
        if self.type.kind != "date":
            return self.dtype.numbers(values, missing)
        return self.dtype.dates(values, missing, self.type.zoned, self.code.grid)

    def words(self, cells: Cells) -> np.ndarray:
        """Two 64-bit words for each distinct cell, which depend on its value alone."""
        if isinstance(self.code, Categories):
            texts = (label.encode(errors="replace") for label in cells.labels(self.type))
            digests = b"".join(hashlib.sha256(text).digest()[:16] for text in texts)
            return np.frombuffer(digests, "<u8").reshape(-1, 2)
        values = cells.ordered_values(self.type) + 0.0  # turns −0.0 into 0.0
        return np.where(np.isnan(values), 0.5j, values).view(np.uint64).reshape(-1, 2)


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

    def encode(self, table: Any, rng: np.random.Generator) -> np.ndarray:
        """Rows in float32, in the domain. ``rng`` spreads each tie over its share of rows.

        A number beyond the training rows' range takes the score of the nearer end.
        """
        raw = _raw(table)
        labels, rows = self._schema.locate(raw), np.empty((len(raw), self.domain.size), np.float32)
        for column, part in zip(self.columns, self._parts(), strict=True):
            rows[:, part] = column.encode(Cells(raw, labels[column.type.name]), rng)
        return rows

    def decode(self, rows: ArrayLike, first: int = 0) -> "pd.DataFrame":
        """A frame with the training rows' columns and types.

        Identifiers become serial numbers from ``first``, and free text is left empty.
        """
        import pandas as pd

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
            columns[name] = dtype.placeholders(first + np.arange(len(array)), reason == IDENTIFIER)
        frame = pd.DataFrame({name: columns[name] for name in self.names}, copy=False)
        return frame if self.named else frame.set_axis(list(map(int, self.names)), axis=1)

    def identify(self, table: Any) -> np.ndarray:
        """A 64-bit hash of each row's values, as four numbers that even float32 holds.

        It is the same in every file format. Saved models depend on its form.
        """
        raw = _raw(table)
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
            columns = tuple(_column_from(**column) for column in fields.pop("columns"))
            aside = tuple((name, why, Dtype(**dtype)) for name, why, dtype in fields.pop("aside"))
            encoding = cls(columns, aside=aside, **fields)
            encoding.decode(np.zeros((1, encoding.domain.size)))
        except (TypeError, LookupError, AttributeError, ValueError, ArithmeticError) as error:
            raise ValueError(f"the encoding of the table's columns is damaged: {error}") from None
        return encoding


def _raw(table: Any) -> RawTable:
    return as_raw_table(table.name if isinstance(table, RawTable) else "data", table)


def _nested(sequence: type, value: Any) -> Any:
    """With every list or tuple in it made a ``sequence``."""
    if isinstance(value, Mapping):
        return {key: _nested(sequence, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return sequence(_nested(sequence, item) for item in value)
    return value


def _column_from(type: Any, dtype: Any, code: Any) -> EncodedColumn:
    kind = Quantiles if "knots" in code else Categories
    return EncodedColumn(ColumnType(**type), Dtype(**dtype), kind(**code))


def fit_encoding(
    table: Any, *, types: Mapping[str, str] | None = None, exclude: Collection[str] = ()
) -> Encoding:
    """Fit the map to the training rows: a data frame, or what ``read_table`` returns.

    Numbers and dates become normal scores, as in TabDDPM (Kotelnikov et al., 2023).

    >>> import pandas as pd
    >>> frame = pd.DataFrame({"size": [1.5, None, 1.5], "cut": ["good", "fair", "good"]})
    >>> encoding = fit_encoding(frame)
    >>> encoding.decode(encoding.encode(frame, np.random.default_rng(0))).equals(frame)
    True
    """
    raw = _raw(table)
    schema = infer_schema(raw, types=types, exclude=exclude)
    check_exclusions(schema, [raw])
    columns, notes = {}, list(schema.notes)
    scores = np.empty((len(raw), 0), np.float32)
    for decided in sorted(schema.columns, key=lambda decided: not decided.ordered):
        cells = Cells(raw, decided.name)
        columns[decided.name] = column = _fit_column(decided, cells, scores)
        notes.extend(reading_notes(decided, cells, decided.labels))
        if isinstance(column.code, Quantiles):
            score = column.encode(cells, np.random.default_rng(0))[:, :1]
            scores = np.hstack([scores, score], dtype=np.float32)
    aside = tuple((name, why, Dtype.of(Cells(raw, name))) for name, why in schema.set_aside.items())
    if set(schema.set_aside.values()) - {EXCLUDED}:
        notes.append("in the samples, identifiers are serial numbers and free text is empty")
    in_order = tuple(columns[name] for name in schema.names)
    return Encoding(in_order, schema.header, aside, schema.named, tuple(notes))


def _fit_column(decided: ColumnType, cells: Cells, scores: np.ndarray) -> EncodedColumn:
    """``scores`` are the ordered columns', which tell how alike two categories are."""
    unlabelled, dtype = dataclasses.replace(decided, labels=()), Dtype.of(cells)
    if decided.ordered:
        values, missing = (part[cells.index] for part in _ordered_values(cells, decided))
        if missing.all():
            raise ValueError(
                f"{cells.table.name}: the column {decided.name!r} has no value, so it cannot be "
                f"learnt as a {decided.kind}; leave it out of types="
            )
        return EncodedColumn(
            unlabelled, dtype, Quantiles.fit(values[~missing], bool(missing.any()))
        )
    labels, first, positions = np.unique(
        cells.checked_labels(decided), return_index=True, return_inverse=True
    )
    written = [json_cell(cell) for cell in cells.distinct.iloc[first]]
    if decided.kind == "boolean" and dtype.name is None:
        written = [{"true": True, "false": False}.get(label, label) for label in labels]
    written = [cell if label else None for label, cell in zip(labels, written, strict=True)]
    rows = positions[cells.index]
    code = Categories(tuple(labels), tuple(written), tuple(np.bincount(rows).tolist()))
    return EncodedColumn(unlabelled, dtype, code.arranged(rows, scores))


def _ordered_values(cells: Cells, decided: ColumnType) -> tuple[np.ndarray, np.ndarray]:
    """Floats, whole numbers or nanoseconds, with 0 for the missing ones, and which those are."""
    exact = cells.ordered_values(decided)
    missing = np.isnan(exact)
    fix = f"empty the cell, or say {option(decided.name, 'category')}"
    cells.refuse(np.abs(exact) > 1e307, "is infinite, or too large to be learnt", fix)
    exact = np.where(missing, 0, exact)
    if decided.kind == "number" or np.modf(exact.real)[0].any():
        return exact.real, missing
    unit = 10**9 if decided.kind == "date" else 1
    whole = [int(value.real) * unit + int(value.imag) for value in exact.tolist()]
    return whole_numbers(whole), missing
