"""Named columns of cells as their source had them, before anything decides what they mean."""

import contextlib
import dataclasses
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxbound.data import rows as numeric
from jaxbound.data.rows import USE_REPORT, AnyData, Table, column_names, column_positions, name_key
from jaxbound.runtime.checks import check_size, real_array
from jaxbound.tables.numerals import Marks, Numbers, decimal_marks, is_number, parse_numbers

if TYPE_CHECKING:  # calls on plain arrays come here too, and should not wait for pandas
    import narwhals as nw
    import pandas as pd

_FRAME_PACKAGES = ("pandas", "polars", "pyarrow", "narwhals", "modin", "cudf")
_SELECT = "choose the numeric columns with columns="
_NEAR_TOP = 2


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
    if re.search(r"^extension<pandas\.|^dictionary.*ordered=1>$", str(getattr(native, "type", ""))):
        return native.to_pandas()  # Arrow's periods, intervals and ordered categories
    if isinstance(kind, nw.Categorical | nw.Enum):
        order = kind.categories if isinstance(kind, nw.Enum) else None
        return pd.Series(column.to_list(), dtype=pd.CategoricalDtype(order, order is not None))
    if kind == nw.Boolean or (kind.is_integer() and kind not in (nw.Int128, nw.UInt128)):
        if column.null_count():
            return pd.Series(column.to_list(), dtype=str(kind).replace("Boolean", "boolean"))
    elif not (kind.is_float() or kind in (nw.String, nw.Date, nw.Datetime, nw.Duration)):
        return pd.Series(column.to_list(), dtype=object)
    cells = pd.Series(column.to_numpy())
    if isinstance(kind, nw.Datetime) and kind.time_zone and cells.dt.tz is None:
        return cells.dt.tz_localize("UTC").dt.tz_convert(kind.time_zone)
    return cells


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
    warnings: tuple[str, ...] = ()  # what puts a guarantee in doubt, and leaves the gate undecided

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

    def has(self, column: str) -> bool:
        """Tell whether it has a column, whatever its letter case or surrounding spaces."""
        return column in self.columns or name_key(column) in map(name_key, self.columns)

    def _position(self, column: str | int) -> int:
        if isinstance(column, int):
            return column
        if column in self.columns:
            return self.columns.index(column)
        return column_positions(self.name, self.columns, [column])[0]

    def place(self, row: int, position: int | None = None) -> str:
        """Say where a row, or its cell in the column at a position, is in the source."""
        where = f"{self.unit} {row if self.lines is None else self.lines[row]}"
        return where if position is None else f"{where}, column {self.columns[position]!r}"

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

    def table(self, name: str) -> Table:
        """Return the cells as checked numeric rows, or name the first that is no number."""
        raw, kinds = dataclasses.replace(self, name=name), list(self.cells.dtypes)
        if kinds and all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in kinds):
            for position, kind in enumerate(kinds):  # Table refuses NaN, but knows no file's lines
                if self.lines is not None or (kind.kind in "iu" and kind.itemsize == 8):
                    raw._finite_numbers(position)
            values = self.cells.to_numpy(np.result_type(*set(kinds)))
        else:
            values = np.empty(self.shape)
            for position in range(len(kinds)):
                values[:, position] = raw._finite_numbers(position)
        names, numbered = self.columns if self.named else None, not (self.named or self.from_text)
        return Table(values, names, self.notes, self.warnings, name, numbered=numbered)

    def _finite_numbers(self, position: int) -> np.ndarray:
        kind = self.cells.iloc[:, position].dtype
        number = "" if self.named else f" (number {position + 1})"  # as columns= counts them
        if kind.name == "category" or kind.kind in "mMc":
            held = "categories" if kind.name == "category" else f"{kind.name} values"
            raise ValueError(
                f"{self.name}: column {self.columns[position]!r}{number} holds {held}, not real "
                f"numbers; {_SELECT}, or {USE_REPORT}"
            )
        numbers = self.numbers(position)
        if (bad := ~np.isfinite(numbers.values) | (numbers.rounded != 0)).any():
            fault = _fault(self, numbers, row := int(np.argmax(bad)), position)
            raise ValueError(f"{self.name}: {self.place(row, position)}{number}: {fault}")
        if numbers.doubt:
            raise ValueError(numbers.doubt)
        return numbers.values

    def conditions(self) -> np.ndarray:
        """Return one column as labels, unless it holds decimals, and several as vectors."""
        if len(self.columns) > 1:
            return self.table(self.name).values
        cells, unread = self.cells.iloc[:, 0], self.numbers(0).unread
        # A rare word among numbers is a slip, which the numeric reader refuses by its line.
        if np.count_nonzero(unread) >= min(len(unread) / 2, max(3, len(unread) / 20)):
            return cells.map(lambda c: c.strip() if isinstance(c, str) else c).to_numpy()
        whole = cells.astype(str).str.fullmatch(r"\s*[+-]?\d+\s*").all()
        return self.table(self.name).values[:, 0].astype(np.int64 if whole else np.float64)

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
    """Tell whether a value has typed columns: a frame, Arrow table or structured array."""
    if isinstance(value, np.ndarray):
        return bool(value.dtype.names)
    tabular = hasattr(type(value), "columns")
    return isinstance(value, RawTable) or (tabular and _from_frame_package(value))


def _from_frame_package(value: Any) -> bool:
    return any(kind.__module__.split(".")[0] in _FRAME_PACKAGES for kind in type(value).__mro__)


def as_raw_table(name: str, value: Any) -> RawTable:
    """Return a frame, Arrow table, array or Table as a RawTable with distinct column names."""
    table = raw_table_of(name, value)
    if 0 in table.shape:
        raise ValueError(f"{name} is empty: it has no rows (shape {table.shape}); pass some")
    if twice := [column for column, count in Counter(table.columns).items() if count > 1]:
        raise ValueError(f"{name}: the column {twice[0]!r} is named twice; rename one")
    return table


def raw_table_of(name: str, value: Any) -> RawTable:
    """Do as :func:`as_raw_table` does, but allow an empty table and names that repeat."""
    import pandas as pd

    if isinstance(value, RawTable):
        return dataclasses.replace(value, name=name)
    if isinstance(value, pd.Series):
        value = value.to_frame()
    notes = warnings = tuple[str, ...]()
    if isinstance(value, pd.DataFrame):
        cells, notes = value, index_note([label for label in value.index.names if label])
        for position, dtype in enumerate(value.dtypes):
            if re.search("(string|binary)_view|run_end_encoded", str(dtype)):
                cells = cells.copy(deep=False)  # pandas cannot pick the rows of these
                cells.isetitem(position, plain_cells(cells.iloc[:, position]).to_numpy(object))
                notes += (f"the column {cells.columns[position]!r} is not kept as {dtype}",)
    elif _from_frame_package(value):
        columns, notes = _other_frame_cells(name, value)
        cells = pd.DataFrame(columns, copy=False)
    else:
        labels = None if is_frame(value) else column_names(value)
        cells = pd.DataFrame(_array_cells(name, value), columns=labels).infer_objects()
        notes, warnings = getattr(value, "notes", ()), getattr(value, "warnings", ())
    check_size(name, cells.shape)
    names = column_names(cells)
    cells = cells.set_axis(list(names or numeric.default_labels(cells.shape[1])), axis=1)
    return RawTable(cells.reset_index(drop=True), name, bool(names), notes=notes, warnings=warnings)


def index_note(labels: Sequence[object]) -> tuple[str, ...]:
    shown = "".join(f" {label!r}" for label in labels if not str(label).startswith("__index"))
    return (f"pandas' row index{shown} is not data, and was left out",) if labels else ()


def index_columns(schema: Any) -> list[str]:
    """List the columns of an Arrow schema in which pandas stored its row index."""
    stored = (getattr(schema, "pandas_metadata", None) or {}).get("index_columns", [])
    return [label for label in stored if isinstance(label, str) and label in schema.names]


def _array_cells(name: str, value: Any) -> Any:
    """Return an array as pandas takes it: in native byte order, and records field by field."""
    if not (isinstance(value, np.ndarray) and value.dtype.names):
        textual = isinstance(value, np.ndarray) and value.dtype.kind in "OUTM"
        rows = value if textual else real_array(name, value)
        if rows.ndim not in (1, 2):
            raise ValueError(f"{name} has shape {rows.shape}; a table has rows and columns only")
        return rows if textual else rows.astype(rows.dtype.newbyteorder("="), copy=False)
    columns = {}
    for label in value.dtype.names:
        column = value[label]
        if column.ndim != 1:
            raise ValueError(f"{name}: column {label!r} does not hold single values; leave it out")
        if column.dtype.kind == "S":
            column = np.char.decode(column, errors="backslashreplace")
        columns[label] = column.astype(column.dtype.newbyteorder("="))
    return columns


def _other_frame_cells(name: str, value: Any) -> tuple[dict[str, "pd.Series"], tuple[str, ...]]:
    import narwhals as nw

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
    return columns, index_note(index)


@contextlib.contextmanager
def _refusing(name: str, column: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, OverflowError, NotImplementedError, LookupError) as error:
        raise ValueError(
            f"{name}: the column {column!r} has a type that cannot be read ({error}); convert it, "
            "or drop it"
        ) from None


def numeric_table(name: str, value: AnyData) -> Table:
    """Return any array or numeric data frame as checked rows, called ``name`` in messages."""
    return numeric.as_table(name, raw_table_of(name, value) if is_frame(value) else value)


def _fault(table: RawTable, numbers: Numbers, row: int, position: int) -> str:
    held = table.cells.iat[row, position]
    cell = "" if held is None else str(held).strip()[:40]
    if numbers.rounded[row]:
        return f"{cell} is {numeric.ROUNDED}"
    if not numbers.unread[row]:
        return (
            f"the value {cell!r} is missing or not finite; fill it, remove the row, leave the "
            f"column out with columns=, or {USE_REPORT}"
        )
    if is_number(cell):
        return f"{cell!r} has another decimal mark than the rest of its column; correct it"
    fix = f"correct or remove the row, or {_SELECT}"
    if np.isnan(numbers.values).all():
        fix = f"{_SELECT}, or {USE_REPORT}"
    elif table.from_text and row < _NEAR_TOP:
        fix = f"skip a title with skip_rows=, say header=True if this line holds names, or {fix}"
    return f"{cell!r} is not a number like -1234.5; {fix}"
