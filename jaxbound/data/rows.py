"""Users' arrays and tables, turned into checked rows. Nothing is dropped, clipped or resized."""

import copy
import dataclasses
import hashlib
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxbound.data.domain import Domain
from jaxbound.data.names import Columns, column_names, column_positions
from jaxbound.runtime.checks import real_array
from jaxbound.runtime.limits import check_size

_WIDER_DOMAIN = "check the units, or fix a wider domain without looking at these rows"


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """Finite numeric rows with their names and origin. Every call that takes data takes one.

    Making one checks the rows, and nothing checks them again.
    """

    values: Any  # a NumPy array, or a JAX array, which stays on its device
    columns: Columns = None
    notes: tuple[str, ...] = ()  # what a reader passed over, for the user to see
    warnings: tuple[str, ...] = ()  # what puts a guarantee in doubt, and so holds the gate
    name: str = "the table"
    row_names: Sequence[str] | None = None  # such as the files that images came from

    def __post_init__(self) -> None:
        rows = self.values
        if rows.ndim == 0 or rows.size == 0:
            raise ValueError(
                f"{self.name} is empty: it has no rows (shape {rows.shape}); pass at least one"
            )
        if rows.dtype.kind == "f":
            finite = (abs(rows) < np.inf).reshape(len(rows), -1).all(axis=1)
            self._refuse(finite, "NaN or infinite (non-finite)", "remove or repair them")

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __len__(self) -> int:
        return len(self.values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.values, dtype, copy=copy)

    def derived(self, **changes: Any) -> "Table":
        """A copy with changes that cannot spoil the rows, and so need no new check."""
        table = copy.copy(self)
        vars(table).update(changes)
        return table

    def take(self, index: np.ndarray) -> "Table":
        names = self.row_names and [self.row_names[position] for position in index]
        return self.derived(values=self.values[index], row_names=names)

    def arranged(self, columns: Columns) -> "Table":
        """With its columns in this order. Columns without names stay where they are."""
        if not (self.columns and columns) or self.columns == columns:
            return self
        order = column_positions(self.name, self.columns, columns)
        if extra := sorted(set(range(len(self.columns))) - set(order)):
            raise ValueError(
                f"{self.name} has the extra columns {[self.columns[i] for i in extra]}; select "
                f"{list(columns)} (--columns on the command line)"
            )
        return self.derived(values=self.values[:, order], columns=columns)

    def shaped(self, shape: tuple[int, ...]) -> "Table":
        return self.derived(values=fit_shape(self.name, self.values, shape))

    def inside(self, domain: Domain, fix: str = _WIDER_DOMAIN) -> "Table":
        """In the domain's shape, unless a row lies outside it."""
        table = self.shaped(domain.shape)
        table._refuse(domain.contains(table.values), f"outside the domain {domain}", fix)
        return table

    def _refuse(self, good: Any, fault: str, fix: str) -> None:
        if not good.all():
            first = int(np.argmin(good))
            shown = np.array2string(np.ravel(self.values[first]), threshold=8, separator=", ")
            raise ValueError(
                f"{self.name}: {np.count_nonzero(~good)} of {len(self)} rows are {fault}; the "
                f"first is row {first} (counting from 0): {shown}; {fix}"
            )


def as_table(name: str, value: Any) -> Table:
    """Any array or numeric data frame as checked rows, called ``name`` in messages."""
    if isinstance(value, Table):
        return value.derived(name=name)
    if getattr(value, "shape", ()):
        check_size(name, value.shape)
    on_device = isinstance(value, jax.Array) and value.dtype.kind in "biuf"
    return Table(value if on_device else real_array(name, value), column_names(value), name=name)


def as_rows(name: str, value: Any, columns: Columns = None) -> np.ndarray:
    """Checked rows on the host. A table's columns are put in the order of ``columns``."""
    return np.asarray(as_table(name, value).arranged(columns))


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
    return np.asarray(as_table(name, value).arranged(columns).inside(domain))


def row_keys(rows: np.ndarray) -> np.ndarray:
    """One sortable key a row. Keys are equal exactly when the rows are."""
    flat = np.ascontiguousarray(rows.reshape(len(rows), -1) + 0)  # + 0 turns −0.0 into 0.0
    width = flat.itemsize * flat.shape[1]
    return flat.view(np.uint64 if width == 8 else f"V{width}")[:, 0]


def rows_digest(rows: np.ndarray) -> str:
    """A SHA-256 of the rows in float32, whatever their order. Saved models depend on its form."""
    return hashlib.sha256(np.sort(row_keys(rows.astype("<f4"))).tobytes()).hexdigest()
