"""An invertible map between typed rows and the numbers that a diffusion model is trained on.

It keeps each column's quantiles or categories, and nothing of which values shared a row.
"""

import dataclasses
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxbound.data.domain import Box
from jaxbound.data.rows import AnyData
from jaxbound.tables.cells import Cells
from jaxbound.tables.evidence import IDENTIFIER
from jaxbound.tables.raw_table import RawTable, as_raw_table
from jaxbound.tables.schema import EXCLUDED, Schema, infer_schema
from jaxbound.tables.typed import check_exclusions, reading_notes
from jaxbound.training.encoded_column import EncodedColumn, fit_column
from jaxbound.training.encoding_codes import LIMIT, Quantiles
from jaxbound.training.encoding_dtypes import Dtype

_MIXER = np.uint64(0x9E3779B97F4A7C15)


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
        """Rows in float32, in the domain. ``rng`` spreads each tie over its share of rows.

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
        """A frame with the training rows' columns and types.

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
        """A 64-bit hash of each row's values, as four numbers that even float32 holds.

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
    """With every list or tuple in it made a ``sequence``."""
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
    """A column that is left out need not even be readable."""
    return Dtype(None) if reason == EXCLUDED else Dtype.of(Cells.of(table, name))
