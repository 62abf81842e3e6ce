"""Users' arrays and tables, turned into checked rows. Nothing is dropped, clipped or resized."""

import copy
import dataclasses
import hashlib
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, Self, TypeAlias

import chex
import jax
import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import DTypeLike

from jaxbound.data.domain import ArrayT, Domain
from jaxbound.runtime.checks import check_size, real_array
from jaxbound.runtime.devices import indexable
from jaxbound.runtime.host import chunks

Columns = tuple[str, ...] | None

# What users pass as rows: an array of any library, a data frame, a list, or what a reader returns.
# No static type covers them all, and they are checked on the way in.
AnyData: TypeAlias = Any

LARGEST_EXACT = 2**53  # float64 holds every integer up to here
ROUNDED = (
    "an integer past 2^53, which float64 would round; subtract a common offset from both sides"
)
USE_REPORT = "use `jaxbound report` (jb.report), which takes text, categories and missing values"
_WIDER_DOMAIN = "check the units, or fix a wider domain without looking at these rows"


def name_key(name: str) -> str:
    """Return what two spellings of one column's name have in common."""
    return unicodedata.normalize("NFC", " ".join(name.split())).casefold()


def excluded_names(exclude: Collection[str] | None) -> tuple[str, ...]:
    """Return ``exclude=`` as names. One name may stand alone."""
    return (exclude,) if isinstance(exclude, str) else tuple(map(str, exclude or ()))


def default_labels(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def column_names(table: Any) -> Columns:
    """Return the names of a table's columns, if any. pandas' default 0, 1, ... are no names."""
    # Arrow's `columns` are the data, and a pandas frame could have a column called column_names.
    attribute = "column_names" if hasattr(type(table), "column_names") else "columns"
    labels = getattr(table, attribute, None)
    if labels is None:
        labels = getattr(getattr(table, "dtype", None), "names", None) or ()
    names = tuple(str(label).strip() for label in labels)
    unnamed = names == default_labels(len(names)) or getattr(table, "named", True) is False
    return None if unnamed else names


def column_positions(name: str, present: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """Find each wanted column, whatever its letter case or surrounding spaces."""
    keys = [name_key(column) for column in present]
    counts, repeats = Counter(keys), Counter(map(name_key, wanted))
    for column in wanted:
        if not counts[name_key(column)]:
            raise ValueError(f"{name} has no column {column!r}; its columns are {list(present)}")
        if counts[name_key(column)] > 1 or repeats[name_key(column)] > 1:
            raise ValueError(f"{name}: the column {column!r} is named twice; rename one")
    position = {key: index for index, key in enumerate(keys)}
    return [position[name_key(column)] for column in wanted]


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """Finite numeric rows with their names and origin. Every call that takes data takes one.

    Making one checks the rows, and nothing checks them again.
    """

    values: Any  # a NumPy array, or a JAX array, which stays on its device
    columns: Columns = None
    notes: tuple[str, ...] = ()  # what a reader passed over, for the user to see
    warnings: tuple[str, ...] = ()  # what puts a guarantee in doubt, and leaves the gate undecided
    name: str = "the table"
    row_names: Sequence[str] | None = None  # such as the files that images came from
    mode: str | None = None  # the colour mode of images, as Pillow names it
    numbered: bool = False  # the columns bear pandas' default labels 0, 1, ...
    lengths: np.ndarray | None = None  # of an encoder's raw features, if scaled to length 1

    def __post_init__(self) -> None:
        rows = self.values
        if rows.ndim == 0 or rows.size == 0:
            raise ValueError(
                f"{self.name} is empty: it has no rows (shape {rows.shape}); pass at least one"
            )
        if isinstance(rows, np.ndarray):
            refuse_rounding(self.name, rows)
        if rows.dtype.kind == "f":
            finite = rows.__array_namespace__().isfinite(rows)
            if not finite.all():
                fix = "remove or repair them" + (f", or {USE_REPORT}" if rows.ndim <= 2 else "")
                good = finite.reshape(len(rows), -1).all(axis=1)
                self._refuse(good, "NaN or infinite (non-finite)", fix)

    @property
    def labels(self) -> Columns:
        """The names of the columns, or else pandas' default labels if they bear those."""
        return self.columns or (default_labels(self.shape[1]) if self.numbered else None)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __len__(self) -> int:
        return len(self.values)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.values, dtype, copy=copy)

    def derived(self, **changes: Any) -> Self:
        """Return a copy with changes that cannot spoil the rows, and so need no new check."""
        table = copy.copy(self)
        vars(table).update(changes)
        return table

    def take(self, index: np.ndarray) -> "Table":
        names = self.row_names and [self.row_names[position] for position in index]
        lengths = None if self.lengths is None else self.lengths[index]
        return self.derived(values=self.values[index], row_names=names, lengths=lengths)

    def arranged(self, columns: Columns) -> "Table":
        """Put its columns in this order. Columns without names stay where they are."""
        own = self.labels if all(map(str.isdecimal, columns or ())) else self.columns
        if not (own and columns) or own == columns:
            return self
        order = column_positions(self.name, own, columns)
        if extra := sorted(set(range(len(own))) - set(order)):
            raise ValueError(
                f"{self.name} has the extra columns {[own[i] for i in extra]}; select "
                f"{list(columns)} with columns="
            )
        names = None if columns == default_labels(len(columns)) else columns
        return self.derived(values=self.values[:, order], columns=names, numbered=not names)

    def matched(self, other: "Table") -> "Table":
        """Give it the other's order of columns and axes, unless their colour modes differ."""
        if self.mode and other.mode and self.mode != other.mode:
            raise ValueError(
                f"{other.name} holds {other.mode} images and {self.name} holds {self.mode} images, "
                "whose channels mean different things; convert them to one colour mode first"
            )
        by_label = self.columns and all(map(str.isdecimal, self.columns)) and other.numbered
        table = self.arranged(other.labels if by_label else other.columns)
        alike = _without_last_one(table.shape[1:]) == _without_last_one(other.shape[1:])
        return table.shaped(other.shape[1:]) if alike else table

    def shaped(self, shape: tuple[int, ...]) -> "Table":
        return self.derived(values=fit_shape(self.name, self.values, shape))

    def inside(self, domain: Domain, fix: str = _WIDER_DOMAIN) -> "Table":
        """Give the rows the domain's shape, and refuse any that lies outside it."""
        table = self.shaped(domain.shape)
        table._refuse(table.within(domain), f"outside the domain {domain}", fix)
        return table

    def within(self, domain: Domain) -> chex.Array:
        """Mark the rows that lie in a domain of their shape. On the host it takes little memory."""
        if not isinstance(self.values, np.ndarray):
            return domain.contains(self.values)
        parts = chunks(len(self), domain.size)
        return np.concatenate([domain.contains(self.values[part]) for part in parts])

    def _refuse(self, good: chex.Array, fault: str, fix: str) -> None:
        if not good.all():
            first = int(np.argmin(good))
            shown = np.array2string(np.ravel(self.values[first]), threshold=8, separator=", ")
            raise ValueError(
                f"{self.name}: {np.count_nonzero(~good)} of {len(self)} rows are {fault}; the "
                f"first is row {first} (counting from 0): {shown}; {fix}"
            )


def _without_last_one(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[:-1] if shape[-1:] == (1,) else shape


def as_table(name: str, value: AnyData) -> Table:
    """Return anything that NumPy can convert as checked rows, called ``name`` in messages."""
    if isinstance(value, Table):
        return value.derived(name=name)
    if callable(getattr(type(value), "table", None)):  # what a reader returns makes its own rows
        return value.table(name)
    if getattr(value, "shape", ()):
        check_size(name, value.shape)
    if isinstance(value, jax.Array) and value.dtype.kind in "biuf":
        return Table(indexable(value), name=name)
    kinds = [value.dtype] if hasattr(value, "dtype") else getattr(value, "dtypes", ())
    if any(str(kind).lower().startswith(("categor", "enum")) for kind in kinds):
        raise ValueError(f"{name} holds categories, not real numbers; {USE_REPORT}")
    names = column_names(value)
    if isinstance(value, np.ndarray) and value.dtype.names:
        value = structured_to_unstructured(value)
    rows = real_array(name, value)
    converted = not isinstance(value, np.ndarray) or value.dtype == object
    if converted and rows.dtype == np.float64 and (large := np.abs(rows) >= LARGEST_EXACT).any():
        exact = value.to_numpy(object) if hasattr(value, "iloc") else np.asarray(value, object)
        refuse_rounding(name, exact[large])
    numbered = names is None and rows.ndim == 2 and hasattr(type(value), "columns")
    return Table(rows, names, name=name, numbered=numbered)


def refuse_rounding(name: str, rows: np.ndarray) -> None:
    """Refuse integers that float64 would round, since a certificate would be about others."""
    if rows.dtype.kind not in "iuO" or rows.dtype.itemsize < 8 or not rows.size:
        return
    if rows.dtype.kind == "O":
        large = [cell for cell in rows.flat if isinstance(cell, int | np.integer)]
    else:
        large = rows[(rows > LARGEST_EXACT) | (rows < -LARGEST_EXACT)].tolist()
    for number in map(int, large):
        if number.bit_length() > 1023 or number != float(number):
            raise ValueError(f"{name} holds {number}, {ROUNDED}")


def concatenated(parts: Sequence[chex.Array]) -> chex.Array:
    """Join arrays of rows. They stay on their device if all are on one."""
    if len(parts) == 1:
        return parts[0]
    on_device = all(isinstance(part, jax.Array) for part in parts)
    return (jax.numpy if on_device else np).concatenate(parts)


def as_rows(name: str, value: AnyData) -> np.ndarray:
    """Return checked rows on the host."""
    return np.asarray(as_table(name, value))


def fit_shape(name: str, rows: ArrayT, shape: tuple[int, ...]) -> ArrayT:
    """Give the rows this shape. A last axis of length 1, as of grey images, is optional."""
    if _without_last_one(rows.shape[1:]) != _without_last_one(shape):
        hint = "; transpose the axes" if sorted(rows.shape[1:]) == sorted(shape) else ""
        raise ValueError(
            f"{name} has shape {rows.shape}, so each row has shape {rows.shape[1:]}, but the "
            f"domain has shape {shape}: pass an array of shape {(len(rows), *shape)}{hint}"
        )
    return rows if rows.shape[1:] == shape else rows.reshape(len(rows), *shape)


def row_keys(rows: np.ndarray) -> np.ndarray:
    """Return one sortable key a row. Keys are equal exactly when the rows are."""
    flat = np.ascontiguousarray(rows.reshape(len(rows), -1) + 0)  # + 0 turns −0.0 into 0.0
    width = flat.itemsize * flat.shape[1]
    return flat.view(np.uint64 if width == 8 else f"V{width}")[:, 0]


def rows_digest(rows: np.ndarray) -> str:
    """Return a SHA-256 of the rows in float32, in any order. Saved models depend on its form."""
    return hashlib.sha256(np.sort(row_keys(rows.astype("<f4"))).tobytes()).hexdigest()
