"""Users' arrays and tables, turned into checked rows. Nothing is dropped, clipped or resized."""

import dataclasses
import hashlib
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxbound.checks import real_array
from jaxbound.domain import Domain
from jaxbound.limits import check_size
from jaxbound.text import name_key

Columns = tuple[str, ...] | None


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """Rows, with their column names if they have any. Every call that takes data takes one."""

    values: np.ndarray
    columns: Columns = None
    notes: tuple[str, ...] = ()  # what a reader passed over, for the user to see

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __len__(self) -> int:
        return len(self.values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.values, dtype, copy=copy)


def column_names(table: Any) -> Columns:
    """The names of a table's columns, if it has any. pandas' default 0, 1, ... are not names."""
    labels = getattr(table, "columns", None)
    if labels is None or list(labels) == list(range(len(labels))):
        return None
    return tuple(str(label).strip() for label in labels)


def column_positions(name: str, present: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """Where each wanted column is, whatever its letter case or surrounding spaces."""
    keys = [name_key(column) for column in present]
    counts, repeats = Counter(keys), Counter(map(name_key, wanted))
    for column in wanted:
        if not counts[name_key(column)]:
            raise ValueError(f"{name} has no column {column!r}; its columns are {list(present)}")
        if counts[name_key(column)] > 1 or repeats[name_key(column)] > 1:
            raise ValueError(f"{name}: the column {column!r} is named twice; rename one")
    position = {key: index for index, key in enumerate(keys)}
    return [position[name_key(column)] for column in wanted]


def as_rows(name: str, value: Any, columns: Columns = None) -> np.ndarray:
    """A non-empty array of finite rows. A table's columns are put in the order of ``columns``."""
    if getattr(value, "shape", ()):
        check_size(name, value.shape)
    rows = real_array(name, value)
    if rows.ndim == 0 or rows.size == 0:
        raise ValueError(f"{name} is empty: it has no rows (shape {rows.shape}); pass at least one")
    present = column_names(value)
    if present and columns:
        order = column_positions(name, present, columns)
        if extra := sorted(set(range(len(present))) - set(order)):
            raise ValueError(
                f"{name} has the extra columns {[present[index] for index in extra]}; select "
                f"{list(columns)} (--columns on the command line)"
            )
        rows = rows[:, order]
    if rows.dtype.kind == "f":
        finite = np.isfinite(rows).reshape(len(rows), -1).all(axis=1)
        _refuse_rows(name, rows, finite, "NaN or infinite (non-finite)", "remove or repair them")
    return rows


def fit_shape(name: str, rows: Any, shape: tuple[int, ...]) -> Any:
    """Rows of the event's shape. Only single numbers may come as either (n,) or (n, 1)."""
    if {rows.shape[1:], shape} <= {(), (1,)}:
        return rows.reshape(len(rows), *shape)
    if rows.shape[1:] != shape:
        hint = "; transpose the axes" if sorted(rows.shape[1:]) == sorted(shape) else ""
        raise ValueError(
            f"{name} has shape {rows.shape}, so each row has shape {rows.shape[1:]}, but the "
            f"domain has shape {shape}: pass an array of shape {(len(rows), *shape)}{hint}"
        )
    return rows


def rows_in_domain(name: str, value: Any, domain: Domain, columns: Columns = None) -> np.ndarray:
    """Finite rows of the domain's shape that all lie inside it."""
    rows = fit_shape(name, as_rows(name, value, columns), domain.shape)
    fix = "check the units, or fix a wider domain without looking at these rows"
    _refuse_rows(name, rows, domain.contains(rows), f"outside the domain {domain}", fix)
    return rows


def _refuse_rows(name: str, rows: np.ndarray, good: np.ndarray, fault: str, fix: str) -> None:
    if not good.all():
        first = int(np.argmin(good))
        shown = np.array2string(np.ravel(rows[first]), threshold=8, separator=", ")
        raise ValueError(
            f"{name}: {np.count_nonzero(~good)} of {len(rows)} rows are {fault}; the first is "
            f"row {first} (counting from 0): {shown}; {fix}"
        )


def row_keys(rows: np.ndarray) -> np.ndarray:
    """One sortable key a row. Keys are equal exactly when the rows are."""
    flat = np.ascontiguousarray(rows.reshape(len(rows), -1) + 0)  # + 0 turns −0.0 into 0.0
    width = flat.itemsize * flat.shape[1]
    return flat.view(np.uint64 if width == 8 else f"V{width}")[:, 0]


def rows_digest(rows: np.ndarray) -> str:
    """A SHA-256 of the rows in float32, whatever their order. Saved models depend on its form."""
    return hashlib.sha256(np.sort(row_keys(rows.astype("<f4"))).tobytes()).hexdigest()
