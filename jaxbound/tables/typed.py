"""Tables under one schema, so that a value is the same value in each of them."""

import dataclasses
import unicodedata
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from jaxbound.data.rows import AnyData, name_key
from jaxbound.tables.cells import Cells, ColumnType, read_ahead
from jaxbound.tables.dates import date_text, duration_text
from jaxbound.tables.mixed import Mixed, is_missing, is_ordered
from jaxbound.tables.numerals import number_text
from jaxbound.tables.raw_table import RawTable
from jaxbound.tables.schema import Schema

Rows = Mixed | np.ndarray
_CENTURY = 36525 * 86400


@dataclasses.dataclass(frozen=True, eq=False)
class Column:
    """Numbers and times as float64 with NaN for missing; categories as int32 codes with −1.

    Only the order and ties of the floats mean anything: where float64 cannot tell a column's
    values apart, they are ranks among ``levels``.
    """

    name: str
    kind: str
    values: np.ndarray
    decided: ColumnType
    labels: tuple[str, ...] = ()
    levels: np.ndarray | None = None

    @property
    def ordered(self) -> bool:
        return is_ordered(self.values)

    @property
    def missing(self) -> np.ndarray:
        return is_missing(self.values)

    def show(self, value: float) -> str:
        """Return one of ``values`` in words."""
        if np.isnan(value) if self.ordered else value < 0:
            return "missing"
        if not self.ordered:
            return self.labels[int(value)]
        exact = complex(value) if self.levels is None else self.levels[int(value)]
        if self.kind == "duration":
            return duration_text(exact)
        return date_text(exact, self.decided.zoned) if self.kind == "date" else number_text(exact)


@dataclasses.dataclass(frozen=True, eq=False)
class Subset:
    """Some rows of one input, as numbers and codes. Images and other vectors have no columns.

    Attributes:
        rows: one array for each column, or one array of flat rows.
        origin: each row's position in ``given``.
        given: the input as it came. For a table, that is its cells as a ``RawTable``.
        labels: each row's class.
        stands_for_group: where groups have several rows here, a mask of one drawn from each.
        columns: the name and type of each array of ``rows``.
        set_aside: the names of the columns of identifiers and free text, which are read as text.
        unit: what the rows are called.
        notes: what was read in a way that the user might not expect.
        located: the label in ``given`` of each column, by its ``name_key``.
    """

    rows: Rows
    origin: np.ndarray
    given: AnyData = None
    labels: np.ndarray | None = None
    warnings: tuple[str, ...] = ()
    stands_for_group: np.ndarray | None = None
    columns: Sequence[Column] = ()
    set_aside: Sequence[str] = ()
    unit: str = "rows"
    notes: tuple[str, ...] = ()
    located: Mapping[str, str] = dataclasses.field(default_factory=dict)
    _cells: dict[str, Cells] = dataclasses.field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.origin)

    def take(self, index: np.ndarray) -> "Subset":
        """Return the rows at these positions, which are sorted and distinct."""
        if len(index) == len(self):
            return self
        given = self.rows
        rows = given[index] if isinstance(given, np.ndarray) else [own[index] for own in given]
        labels, mask = (a if a is None else a[index] for a in (self.labels, self.stands_for_group))
        return dataclasses.replace(
            self, rows=rows, origin=self.origin[index], labels=labels, stands_for_group=mask
        )

    def at_most(self, count: int, generator: np.random.Generator) -> "Subset":
        """Return a random subset, or all the rows if they are that few."""
        if len(self) <= count:
            return self
        return self.take(np.sort(generator.choice(len(self), count, replace=False)))

    @property
    def one_a_group(self) -> "Subset":
        """Independent rows: one of each group, or all of them if they have no groups."""
        mask = self.stands_for_group
        return self if mask is None else self.take(np.flatnonzero(mask))

    def column(self, name: str) -> Column:
        """Return a column, with these rows' values."""
        i = [column.name for column in self.columns].index(name)
        return dataclasses.replace(self.columns[i], values=self.rows[i])

    @property
    def ordered(self) -> list[int]:
        """The positions of the columns of numbers and dates."""
        return [i for i, column in enumerate(self.columns) if column.ordered]

    def values(self, i: int) -> np.ndarray:
        """Return a column's codes, or floats whose order and ties are those of its values."""
        return self.rows[i]

    def exact(self, i: int) -> np.ndarray:
        """Return a column's numbers, or seconds. They are complex where float64 is too coarse."""
        values, levels = self.values(i), self.columns[i].levels
        if levels is None:
            return values
        return np.where(np.isnan(values), np.nan, levels[np.nan_to_num(values).astype(int)])

    def numbers(self, i: int) -> np.ndarray:
        """Return a column's numbers, or seconds, in float64."""
        return self.exact(i).real

    def categories(self, i: int) -> np.ndarray:
        """Return a column's categories, as strings that are empty where it is missing."""
        return np.array([*self.columns[i].labels, ""], object)[self.values(i)]

    def has(self, name: str) -> bool:
        """Tell whether these rows came with a column that was set aside. Samples need not."""
        return isinstance(self.given, RawTable) and self.given.has(name)

    def cells(self, name: str) -> Cells:
        """Return these rows' cells in a column, as they came."""
        if name not in self._cells:
            own = self.located.get(name_key(name), name)
            self._cells[name] = Cells(self.given.select([own]).take(self.origin), own)
        return self._cells[name]

    def text(self, name: str) -> np.ndarray:
        """Return a column that was set aside, as strings that are empty where it is missing."""
        cells = self.cells(name)
        return np.asarray(cells.text, object)[cells.index]


def type_tables(schema: Schema, tables: Sequence[RawTable]) -> list[Subset]:
    """Read whole tables under one schema. Their codes and ranks are shared.

    >>> import pandas as pd
    >>> from jaxbound.tables.raw_table import as_raw_table
    >>> from jaxbound.tables.schema import infer_schema
    >>> data = as_raw_table("data", pd.DataFrame({"paid": [True, False]}))
    >>> samples = as_raw_table("samples", pd.DataFrame({"Paid": ["TRUE", ""]}))
    >>> tables = type_tables(infer_schema(data), [data, samples])
    >>> [table.column("paid").values.tolist() for table in tables]
    [[1, 0], [1, -1]]
    """
    present = {name_key(label) for table in tables for label in (*schema.header, *table.columns)}
    if unknown := [name for name in schema.exclude if name_key(name) not in present]:
        raise ValueError(f"exclude: there is no column {unknown[0]!r} among {list(schema.header)}")
    located = [schema.locate(table) for table in tables]
    for table, at in zip(tables, located, strict=True):
        read_ahead(table, [at[name] for name in schema.names])
    typed: list[list[Column]] = [[] for _ in tables]
    notes: list[list[str]] = [[] for _ in tables]
    for decided in schema.columns:
        parts = [Cells.of(t, at[decided.name]) for t, at in zip(tables, located, strict=True)]
        for i, column in enumerate((_ordered if decided.ordered else _coded)(decided, parts)):
            typed[i].append(column)
            where = f"{tables[i].name}, column {decided.name!r}"
            notes[i] += (f"{where}: {note}" for note in _notes(decided, parts[i], column.labels))
    return [
        Subset(
            [column.values for column in typed[i]],
            np.arange(len(table)),
            table,
            warnings=table.warnings,
            columns=typed[i],
            set_aside=schema.texts,
            notes=tuple(notes[i]),
            located={name_key(name): own for name, own in located[i].items()},
        )
        for i, table in enumerate(tables)
    ]


def _ordered(decided: ColumnType, parts: Sequence[Cells]) -> list[Column]:
    exact = [decided.ordered_values(cells) for cells in parts]
    if decided.kind == "date":
        _refuse_other_centuries(decided, parts)
    floats, levels = [values.real for values in exact], None
    if any((values.imag != 0)[~np.isnan(values)].any() for values in exact):
        levels = np.unique(np.concatenate([values[~np.isnan(values)] for values in exact]))
        floats = [np.where(np.isnan(v), np.nan, np.searchsorted(levels, v)) for v in exact]
    return [
        Column(decided.name, decided.kind, values[cells.index], decided, levels=levels)
        for cells, values in zip(parts, floats, strict=True)
    ]


def _refuse_other_centuries(decided: ColumnType, parts: Sequence[Cells]) -> None:
    """Refuse two-digit years that would lie among those written in full, a century away."""
    read = [decided.dates(cells) for cells in parts]
    full = np.concatenate([d.instants.real[~d.short_year & ~np.isnan(d.instants)] for d in read])
    for cells, dates in zip(parts, read, strict=True) if len(full) else ():
        at = dates.instants.real + _CENTURY * np.array([[-1], [0], [1]])
        earlier, same, later = (at >= full.min()) & (at <= full.max())
        cells.refuse(
            dates.short_year & ~same & (earlier | later),
            "would be read as a year from 1969 to 2068, and the dates that are written in full "
            "put it in another century",
            "write the years with four digits",
        )


def _coded(decided: ColumnType, parts: Sequence[Cells]) -> list[Column]:
    code_of = {label: code for code, label in enumerate(("", *decided.labels), start=-1)}
    codes = [
        [code_of.setdefault(label, len(code_of) - 1) for label in decided.checked_categories(cells)]
        for cells in parts
    ]
    labels = tuple(code_of)[1:]
    rows = (np.array(own, np.int32)[cells.index] for cells, own in zip(parts, codes, strict=True))
    return [Column(decided.name, decided.kind, values, decided, labels) for values in rows]


def _notes(decided: ColumnType, cells: Cells, labels: Sequence[str]) -> Iterator[str]:
    """Say what was read in a way that the user might not expect. No note quotes a value."""
    if decided.holds in ("text", "mixed"):
        spellings, present = dict[str, str](), set(own := decided.categories(cells))
        for label in labels:
            likeness = name_key(unicodedata.normalize("NFKC", label)).rstrip(".")
            if spellings.setdefault(likeness, label) != label and label in present:
                yield (
                    f"the category in {cells.place(own == label)} looks like another but for its "
                    "letter case, spacing or a full stop, and is a different category"
                )
                break
        return
    if decided.holds == "date":
        gaps = np.isnan((dates := decided.dates(cells)).instants)
        if (dates.short_year & ~gaps).any():
            yield "years of two digits are read as 1969 to 2068; if that is wrong, write four"
    else:
        gaps = np.isnan(cells.durations) if decided.holds == "duration" else cells.missing
    if (marks := cells.missing_among(cells.matching("[!-~].*", gaps))).any():
        spelled = ", ".join(map(repr, [*dict.fromkeys(cells.texts(marks))][:3]))
        yield f"{spelled} is read as missing ({cells.count(marks):,} of the cells)"
    if decided.compact and (unreal := gaps & ~cells.missing).any():
        yield (
            f"{cells.place(unreal)} holds no date; such numbers keep their order among the dates "
            f"({cells.count(unreal):,} of the cells)"
        )
