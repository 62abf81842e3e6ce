"""Named columns of cells as their source had them, before anything decides what they mean."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxbound.runtime.checks import real_array
from jaxbound.runtime.limits import check_size
from jaxbound.tables.frames import plain_cells, to_pandas
from jaxbound.tables.names import column_names, column_positions, default_labels
from jaxbound.tables.numerals import Marks, Numbers, decimal_marks, parse_numbers

if TYPE_CHECKING:
    import pandas as pd

_FRAME_PACKAGES = ("pandas", "polars", "pyarrow", "narwhals", "modin", "cudf")


@dataclasses.dataclass(frozen=True, eq=False)
class RawTable:
    """A table of any types. ``cells`` is a pandas DataFrame, whose labels are ``columns``."""

    cells: "pd.DataFrame"
    name: str = "the table"
    named: bool = True  # if not, the labels are "0", "1", ...
    from_text: bool = False  # every cell is a string as written, and "" if empty
    lines: np.ndarray | None = None  # where each row came from, counted in `unit`s
    unit: str = "row"
    marks: tuple[str | None, ...] | None = None  # each column's decimal mark; None if in doubt
    notes: tuple[str, ...] = ()  # what a reader passed over, for the user to see
    warnings: tuple[str, ...] = ()  # what puts a guarantee in doubt, and so holds the gate

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.cells.columns)

    @property
    def shape(self) -> tuple[int, int]:
        return self.cells.shape

    @cached_property
    def parsed(self) -> dict[str, Any]:
        """What ``Cells.of`` has read. A copy starts afresh, since its cells may differ."""
        return {}

    def __len__(self) -> int:
        return len(self.cells)

    def __repr__(self) -> str:
        return f"RawTable({self.name!r}, {len(self):,} rows, columns={list(self.columns)})"

    def _position(self, column: str | int) -> int:
        if isinstance(column, int):
            return column
        if column in self.columns:
            return self.columns.index(column)
        return column_positions(self.name, self.columns, [column])[0]

    def place(self, row: int, column: str | int | None = None, counted: bool = False) -> str:
        """Say where a row or a cell is in the source."""
        where = f"{self.unit} {row if self.lines is None else self.lines[row]}"
        return where if column is None else f"{where}, {self.title(column, counted)}"

    def title(self, column: str | int, counted: bool = False) -> str:
        """Call a column by its label. ``counted`` adds its number from 1, if it has no name."""
        position = self._position(column)
        number = f" (number {position + 1})" if counted and not self.named else ""
        return f"column {self.columns[position]!r}{number}"

    def plain(self, column: str | int) -> "pd.Series":
        """Return a column, by name or position, in one of the dtypes that all of pandas takes."""
        position = self._position(column)
        with _refusing(self.name, self.columns[position]):
            return plain_cells(self.cells.iloc[:, position])

    def decimal_mark(self, column: str | int, usual: str | None = None) -> str | None:
        """Return a column's decimal mark. ``usual`` serves if its own cells prove none."""
        if self.marks and usual is None:
            return self.marks[self._position(column)]
        return decimal_marks([self.plain(column)], Marks(usual))[0][0]

    def numbers(
        self, column: str | int, unit: str | None = None, usual_mark: str | None = None
    ) -> Numbers:
        """Read a column as numbers, under the table's decimal marks and with or without a unit."""
        position, cells = self._position(column), self.plain(column)
        numbers = parse_numbers(cells, self.decimal_mark(position, usual_mark), unit)
        if numbers.doubt is None:
            return numbers
        first = int(np.argmax(cells.astype(str).str.contains("[.,]").to_numpy(bool)))
        doubt = f"{self.name}: from {self.place(first, position)}: {numbers.doubt}"
        return numbers._replace(doubt=doubt)

    def take(self, index: np.ndarray | slice) -> "RawTable":
        if isinstance(index, np.ndarray) and np.array_equal(index, np.arange(len(self))):
            return self  # with what was parsed of it
        lines = np.arange(len(self)) if self.lines is None else self.lines
        cells = self.cells.iloc[index].reset_index(drop=True)
        return dataclasses.replace(self, cells=cells, lines=lines[index])

    def select(self, columns: Sequence[str | int]) -> "RawTable":
        positions = [self._position(column) for column in columns]
        marks = self.marks and tuple(self.marks[position] for position in positions)
        return dataclasses.replace(self, cells=self.cells.iloc[:, positions], marks=marks)


def is_frame(value: Any) -> bool:
    """Whether a value has typed columns: a data frame, an Arrow table or a structured array."""
    if isinstance(value, np.ndarray):
        return bool(value.dtype.names)
    tabular = hasattr(type(value), "columns")
    return isinstance(value, RawTable) or (tabular and _from_frame_package(value))


def _from_frame_package(value: Any) -> bool:
    return any(kind.__module__.split(".")[0] in _FRAME_PACKAGES for kind in type(value).__mro__)


def as_raw_table(name: str, value: Any) -> RawTable:
    """A data frame, Arrow table, array or Table as a RawTable with distinct column names."""
    table = raw_table_of(name, value)
    if 0 in table.shape:
        raise ValueError(f"{name} is empty: it has no rows (shape {table.shape}); pass some")
    if twice := [column for column, count in Counter(table.columns).items() if count > 1]:
        raise ValueError(f"{name}: the column {twice[0]!r} is named twice; rename one")
    return table


def raw_table_of(name: str, value: Any) -> RawTable:
    """As :func:`as_raw_table`, for callers to whom the names need not be distinct."""
    import pandas as pd

    if isinstance(value, RawTable):
        return dataclasses.replace(value, name=name)
    if isinstance(value, pd.Series):
        value = value.to_frame()
    notes = warnings = tuple[str, ...]()
    if isinstance(value, pd.DataFrame):
        cells, notes = _selectable(value)
        notes += index_note([label for label in value.index.names if label])
    elif isinstance(value, np.ndarray) and value.dtype.names:
        cells = _from_records(name, value)
    elif _from_frame_package(value):
        cells, notes = _from_other_frame(name, value)
    else:
        cells = _from_array(name, value)
        if dataclasses.is_dataclass(value):  # a Table
            notes, warnings = vars(value)["notes"], vars(value)["warnings"]
    check_size(name, cells.shape)
    names = column_names(cells)
    cells = cells.set_axis(list(names or default_labels(cells.shape[1])), axis=1)
    return RawTable(cells.reset_index(drop=True), name, bool(names), notes=notes, warnings=warnings)


def _selectable(frame: "pd.DataFrame") -> tuple["pd.DataFrame", tuple[str, ...]]:
    """pandas cannot pick rows of Arrow's runs, or views of text and bytes: they become objects."""
    notes = []
    for position, dtype in enumerate(frame.dtypes):
        if any(kind in str(dtype) for kind in ("string_view", "binary_view", "run_end_encoded")):
            frame = frame.copy(deep=False)
            frame.isetitem(position, plain_cells(frame.iloc[:, position]).to_numpy(object))
            notes.append(f"the column {frame.columns[position]!r} is not kept as {dtype}")
    return frame, tuple(notes)


def index_note(labels: Sequence[object]) -> tuple[str, ...]:
    shown = "".join(f" {label!r}" for label in labels if not str(label).startswith("__index"))
    return (f"pandas' row index{shown} is not data, and was left out",) if labels else ()


def index_columns(schema: Any) -> list[str]:
    """The columns of an Arrow schema in which pandas stored its row index."""
    stored = (getattr(schema, "pandas_metadata", None) or {}).get("index_columns", [])
    return [label for label in stored if isinstance(label, str) and label in schema.names]


def _from_array(name: str, value: Any) -> "pd.DataFrame":
    import pandas as pd

    textual = isinstance(value, np.ndarray) and value.dtype.kind in "OUTM"
    rows = value if textual else real_array(name, value)
    if rows.ndim not in (1, 2):
        raise ValueError(f"{name} has shape {rows.shape}, and a table has rows and columns only")
    rows = rows.astype(rows.dtype.newbyteorder("="), copy=False) if not textual else rows
    return pd.DataFrame(rows, columns=column_names(value)).infer_objects()


def _from_records(name: str, records: np.ndarray) -> "pd.DataFrame":
    import pandas as pd

    columns = {}
    for label in records.dtype.names or ():
        column = records[label]
        if column.ndim != 1:
            raise ValueError(f"{name}: column {label!r} does not hold single values; leave it out")
        if column.dtype.kind == "S":
            column = np.char.decode(column, errors="backslashreplace")
        columns[label] = column.astype(column.dtype.newbyteorder("="))
    return pd.DataFrame(columns)


def _from_other_frame(name: str, value: Any) -> tuple["pd.DataFrame", tuple[str, ...]]:
    import narwhals as nw
    import pandas as pd

    if hasattr(value, "to_struct_array") and not hasattr(value, "to_batches"):
        import pyarrow

        value = pyarrow.table(value)  # a RecordBatch, which narwhals does not take
    try:
        frame = nw.from_native(value, eager_only=True, allow_series=True)
    except (TypeError, nw.exceptions.NarwhalsError) as error:
        raise ValueError(f"{name} must be a table in memory with distinct names: {error}") from None
    frame = frame.to_frame() if isinstance(frame, nw.Series) else frame
    index = index_columns(getattr(value, "schema", None))
    columns = {}
    for label in (label for label in frame.columns if label not in index):
        with _refusing(name, label):
            columns[label] = to_pandas(frame[label])
    return pd.DataFrame(columns, copy=False), index_note(index)


@contextlib.contextmanager
def _refusing(name: str, column: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, OverflowError, NotImplementedError, LookupError) as error:
        raise ValueError(
            f"{name}: the column {column!r} has a type that cannot be read ({error}); convert it, "
            "or drop it"
        ) from None
