"""The two kinds of rows that a report takes: typed tables, and images or other long vectors."""

import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxbound.certificates.embedding import Embedding, FeatureRecord
from jaxbound.certificates.screening import Units, screen
from jaxbound.certificates.source import FunctionSource, Source, collect
from jaxbound.certificates.target import Method
from jaxbound.data.conditions import Labels
from jaxbound.data.domain import Domain
from jaxbound.data.rows import AnyData, Table, as_table, column_positions, name_key
from jaxbound.data.space import Diameter
from jaxbound.diffusion.model import Model
from jaxbound.distances.kernel_sums import median_bandwidth
from jaxbound.images.features import Features
from jaxbound.images.pixels import check_same_scale, holds_images, is_folder
from jaxbound.runtime import text
from jaxbound.runtime.checks import real_array
from jaxbound.runtime.progress import Progress
from jaxbound.tables.cells import Cells
from jaxbound.tables.mixed import Points, as_points, as_vectors, comparable_rows
from jaxbound.tables.raw_table import RawTable, as_raw_table, is_frame
from jaxbound.tables.schema import Schema, infer_schema
from jaxbound.tables.sensitive import identifies
from jaxbound.tables.typed import Column, Rows, Subset, type_tables

WIDEST_TABLE = 256  # a wider array holds vectors, whose coordinates are not worth naming

_MOST_COLUMNS = 500  # 124,750 pairs
_TRIED = 2000
_ROUNDING, _CROWDED, _LARGEST = 2.0**-23, 1000, 1e290


class KernelMap(NamedTuple):
    """A kernel distance and a map to vectors, both fixed without the rows that are certified."""

    method: Method
    domain: Domain | Diameter | None
    vectors: Callable[[Subset], np.ndarray]


class RealRows:
    """The data and the training rows, as both kinds have them. Made before any long work."""

    data: AnyData
    training: AnyData
    features: str | None = None
    encoder: FeatureRecord | None = None
    needs_fit = True
    columns: Sequence[Column] = ()  # in the order of a side's first rows
    class_position: int | None = None  # of the column that holds the classes
    types: Mapping[str, str] = MappingProxyType({})
    set_aside: Mapping[str, str] = MappingProxyType({})
    possible_quantities: tuple[str, ...] = ()  # among the columns that were set aside
    identifiers: Collection[str] = ()  # among the compared columns
    notes: tuple[str, ...] = ()
    _as_read: slice | None = None

    def compared(self, side: Subset) -> Rows:
        """Return what the classifier, the columns and the pairs look at."""
        return side.rows[: len(self.columns) or None]

    def exact(self, side: Subset) -> np.ndarray:
        """Return finite rows that are equal exactly where the side's rows are."""
        return comparable_rows([*self.compared(side)]) if self.columns else np.asarray(side.rows)

    def as_read(self, side: Subset) -> Subset:
        """Return the rows with no value moved to a fitted one."""
        return dataclasses.replace(side, rows=side.rows[self._as_read]) if self._as_read else side


def is_tabular(data: AnyData, features: object) -> bool:
    if features is not None or is_folder(data):
        return False
    if is_frame(data) or getattr(data, "columns", None):
        return True
    shape = data.shape if hasattr(data, "shape") else real_array("data", data).shape
    return len(shape) <= 2 and math.prod(shape[1:]) <= WIDEST_TABLE


class ArrayInputs(RealRows):
    """Images, features and wide arrays, under the Euclidean distance in their own units."""

    def __init__(
        self, data: AnyData, training: AnyData, features: Features | None, progress: Progress | None
    ) -> None:
        self._embedding = Embedding(data, features, progress)
        self.features, self.data, self.training = self._embedding.name, self._embedding.data, None
        self.encoder, encoder = self._embedding.record, self._embedding.encoder
        self.needs_fit = encoder is None or not encoder.unit_length
        if training is not None:
            self.training = self._embedding.checked("training", training)
            check_same_scale(self.data, self.training, "training")

    def screen(self, source: Source, conditions: np.ndarray | None, held_out: Units | None) -> None:
        """Refuse whatever can be seen to be wrong with a source before it draws."""
        screen(self._embedding, source, conditions, held_out)
        if self.features is None and source.model is not None:
            self._like_the_data(as_table(source.name, np.zeros((1, *source.model.domain.shape))))

    def collect(self, source: Source, count: int, conditions: np.ndarray | None) -> Subset:
        side = self._embedding.collect(source, count, conditions, self._like_the_data)
        if source.model is not None:
            check_same_scale(self.data, side.given, source.name)
        return self._subset(source.name, side.given, side.table)

    def read(self, samples: Sequence[Subset]) -> tuple[Subset, Subset | None, list[Subset]]:
        return *self._real, [*samples]

    @functools.cached_property
    def _real(self) -> tuple[Subset, Subset | None]:
        data = self._subset("data", self.data, self._embedded_data)
        if self.training is None:
            return data, None
        table = self._embedding.embed("training", self.training)
        return data, self._subset("training", self.training, table)

    @functools.cached_property
    def _embedded_data(self) -> Table:
        return self._embedding.embed("data", self.data)

    def _like_the_data(self, table: Table) -> Table:
        data = self._embedded_data
        table = table.matched(data)
        if table.shape[1:] != data.shape[1:]:
            raise ValueError(
                f"the rows of {table.name} have shape {table.shape[1:]}, and the data's have shape "
                f"{data.shape[1:]}; give them one shape, or compare their features (features=)"
            )
        return table

    def _subset(self, name: str, given: AnyData, table: Table) -> Subset:
        table = self._like_the_data(table)
        self.notes += tuple(f"{name}: {note}" for note in table.notes)
        rows = np.asarray(table).reshape(len(table), -1)
        shown = table if self.features is None else given
        unit = "images" if holds_images(shown) else "rows"
        return Subset(rows, np.arange(len(rows)), shown, warnings=table.warnings, unit=unit)

    def kernel(self, fitted: Subset) -> KernelMap:
        if domain := self._embedding.domain(self._embedded_data):
            return KernelMap(Method("energy"), domain, self.exact)
        rows = self.exact(fitted)
        if (rows[:1] == rows).all():
            raise ValueError(
                f"the {len(rows):,} rows that fit the kernel's bandwidth are all equal; pass "
                "training rows that differ (training=)"
            )
        method = Method("gaussian", bandwidth=median_bandwidth(rows))
        return KernelMap(method, None, self.exact)

    def pooled(self, real: Sequence[Subset], samples: Subset) -> list[Points]:
        return [Points.of(np.concatenate([*map(self.exact, real)])), Points.of(self.exact(samples))]


class TableInputs(RealRows):
    """A side holds its columns sorted by name, so that their order in a file changes nothing.

    The tests for copying must not depend on the split. So after those columns a side holds them as
    they were read, if rounding was undone, and as the pooled rows type them, if that differs.
    """

    data: RawTable
    training: RawTable | None

    def __init__(
        self,
        data: AnyData,
        training: AnyData,
        types: Mapping[str, str] | None,
        exclude: Collection[str],
        by: str | None,
    ) -> None:
        self.data = self.checked_samples("data", data)
        self.training = None if training is None else self.checked_samples("training", training)
        self._options: dict[str, Any] = {"types": types, "exclude": exclude}
        self._real = [table for table in (self.data, self.training) if table is not None]
        if len(self.data.columns) > _MOST_COLUMNS:
            raise ValueError(
                f"{self.data.name} has {len(self.data.columns):,} columns, past the limit of "
                f"{_MOST_COLUMNS}; choose some (columns=), or pass an array to compare whole rows"
            )
        self.by, self._drawn = None, dict[str, RawTable]()
        if by is not None:
            (position,) = column_positions(f"by: {self.data.name}", self.data.columns, [by])
            self.by = self.data.columns[position]

    def screen(self, source: Source, conditions: np.ndarray | None, held_out: Units | None) -> None:
        screen(self, source, conditions, held_out)

    def checked_samples(self, name: str, rows: AnyData) -> RawTable:
        """Return the rows as a table. One that was read from a file goes by the file's name."""
        return as_raw_table(rows.name if isinstance(rows, RawTable) else name, rows)

    def check_model(self, model: Model, condition: np.ndarray | None) -> None:
        """Read the columns as the model was told to, where the user does not say otherwise."""
        if model.encoding is None:
            return
        types, exclude = self._options["types"] or {}, self._options["exclude"] or ()
        exclude = [exclude] if isinstance(exclude, str) else [*exclude]
        stated = {name_key(str(name)) for name in (*types, *exclude)}
        unstated = set(map(name_key, self.data.columns)) - stated
        theirs = {n: t for n, t in model.encoding.stated_types.items() if name_key(n) in unstated}
        exclude += [name for name in model.encoding.excluded if name_key(name) in unstated]
        self._options = {"types": {**types, **theirs}, "exclude": exclude}

    def rows_like(self, model: Model, positions: np.ndarray) -> AnyData:
        data = self.data if len(positions) == len(self.data) else self.data.take(positions)
        if model.encoding is not None:
            made = set(map(name_key, model.encoding.names))  # not its labels, for one
            own = [name for name in self.data.columns if name_key(name) in made]
            return data.select(own) if own else data
        named = model.columns if self.data.named else None
        columns = named or [
            name for name in self.data.columns if name != self.by or not model.condition
        ]
        if len(columns) != model.domain.size:
            raise ValueError(
                f"the model makes rows of shape {model.domain.shape}, and {self.data.name} has "
                f"{len(columns)} columns"
            )
        return np.stack([data.numbers(name).values for name in columns], axis=1)

    def conditions(self, source: Source) -> np.ndarray | None:
        """Return each row's label, if a column holds it, as this conditional source spells it."""
        if self.by is None:
            return None
        cells, known = self.data.cells[self.by], source.model and source.model.condition
        if not isinstance(known, Labels):
            return cells.to_numpy()
        if isinstance(known.values[0], str):
            return cells.astype(str).to_numpy(object)
        return self.data.numbers(self.by).values

    def collect(self, source: Source, count: int, conditions: np.ndarray | None) -> RawTable:
        """Gather a source's samples, drawn at these conditions, for :meth:`read`."""

        def read(batch: AnyData, first: int) -> RawTable:
            own = None if conditions is None else conditions[first : first + len(batch)]
            return self._cells(source, batch, own) if source.can_draw else batch

        def admit(table: RawTable) -> RawTable:
            self.schema.locate(table)
            if isinstance(source, FunctionSource) and source.calls.resumes:
                type_tables(self.schema, [table])  # a batch that cannot be read must not be kept
            return table

        if conditions is not None or source.name not in self._drawn:  # a visible key asks twice
            self._drawn[source.name] = collect(source, count, conditions, read, admit)
        return self._drawn[source.name]

    def _cells(self, source: Source, drawn: AnyData, conditions: np.ndarray | None) -> RawTable:
        """Drawn rows as a table, with the labels that they were drawn at if they lack them."""
        if source.model is not None:
            rows, encoding = np.asarray(drawn).reshape(len(drawn), -1), source.model.encoding
            drawn = encoding.decode(rows) if encoding else drawn.derived(values=rows)
        table = as_raw_table(source.name, drawn)
        if conditions is None or self.by is None or table.has(self.by):
            return table
        cells = table.cells
        if not table.named:
            cells = cells.set_axis([name for name in self.data.columns if name != self.by], axis=1)
        return as_raw_table(source.name, cells.assign(**{self.by: conditions}))

    def decide_types(self, fitted: np.ndarray) -> None:
        """``fitted`` indexes the training rows if there are any, and otherwise the data."""
        self.schema = infer_schema(self._real[-1].take(fitted), **self._options)
        self._pooled_schema, self._fitted = self.schema, fitted
        if self.training is not None:
            self.schema.locate(self.data)
            self._pooled_schema = infer_schema(self._real[::-1], **self._options)
        for name, reason in self.schema.set_aside.items():
            if self.by is not None and name_key(name) == name_key(self.by):
                raise ValueError(f"by: the column {self.by!r} is {reason}, so it gives no classes")

    def read(self, samples: Sequence[RawTable]) -> tuple[Subset, Subset | None, list[Subset]]:
        """Return the data, the training rows and the samples, all in the same terms."""
        tables, schema = [*self._real, *samples], self.schema
        _check_order(self._real, tables)
        typed, own = type_tables(schema, tables), schema.locate(self.data)
        names = sorted(schema.names, key=name_key)
        spelled = own if self.data.named else {name: name for name in names}
        self.columns = [dataclasses.replace(typed[0].column(n), name=spelled[n]) for n in names]
        in_order = sorted(names, key=lambda name: self.data.columns.index(own[name]))
        self.types = {spelled[name]: schema.types[name] for name in in_order}
        self.set_aside = dict(schema.set_aside)
        self.possible_quantities = schema.possible_quantities
        # A few fitted rows may not show that a column identifies, so all the data are asked.
        coded = (c.name for c in self.columns if c.kind in ("category", "integer"))
        asked = filter(self.data.has, coded)
        self.identifiers = [name for name in asked if identifies(Cells.of(self.data, name))]
        read = (f"{table.name}: {note}" for table in tables for note in table.notes)
        self.notes = (*read, *schema.notes, *(note for table in typed for note in table.notes))

        rows = [[table.column(name).values for name in names] for table in typed]
        self._as_read = self._for_copying = self._undo_rounding(rows)
        if _reading(self._pooled_schema) != _reading(schema):
            self._for_copying = slice(len(rows[0]), None)
            for columns, table in zip(rows, type_tables(self._pooled_schema, tables), strict=True):
                columns += [table.column(n).values for n in sorted(self._pooled_schema.names)]
        by = self.class_position = next((i for i, n in enumerate(names) if own[n] == self.by), None)
        sides = [
            dataclasses.replace(
                table, rows=cells, labels=None if by is None else cells[by], columns=self.columns
            )
            for cells, table in zip(rows, typed, strict=True)
        ]
        return sides[0], None if self.training is None else sides[1], sides[len(self._real) :]

    def _undo_rounding(self, tables: list[list[np.ndarray]]) -> slice:
        """Move values to the fitted ones that they equal but for rounding; keep them as read."""
        read, moved = [[*columns] for columns in tables], []
        for i, column in enumerate(self.columns):
            if column.kind in ("number", "integer") and column.levels is None:
                move = unrounding(read[len(self._real) - 1][i][self._fitted], column.kind)
                for columns in tables:
                    columns[i] = move(columns[i])
                if any(new[i] is not old[i] for new, old in zip(tables, read, strict=True)):
                    moved.append(column.name)
        if not moved:
            return slice(len(self.columns))
        names = text.listing(moved)
        self.notes += (f"In {names}, values within float32's rounding of each other count as one.",)
        for columns, old in zip(tables, read, strict=True):
            columns += old
        return slice(len(self.columns), 2 * len(self.columns))

    def kernel(self, fitted: Subset) -> KernelMap:
        """Return the energy distance between ranks among the fitted rows."""
        known = [*self.compared(fitted)]
        domain = Diameter(math.sqrt(len(known)))
        return KernelMap(Method("energy"), domain, lambda s: as_vectors([*self.compared(s)], known))

    def pooled(self, real: Sequence[Subset], samples: Subset) -> list[Points]:
        """Return the real rows as one pool, and the samples, by a map that ignores the split."""
        parts = (side.rows[self._for_copying] for side in real)
        pool = [np.concatenate(columns) for columns in zip(*parts, strict=True)]
        return as_points([pool, [*samples.rows[self._for_copying]]], pool)

    def trial_rows(self) -> Subset:
        """Type a few real rows, to try an option on before any work. They decide nothing else."""
        table = self._real[-1]
        if len(table) > _TRIED:
            table = table.take(np.sort(np.random.default_rng(0).choice(len(table), _TRIED, False)))
        schema = infer_schema(table, **self._options)
        spelled = schema.locate(self.data) if self.data.named else {}
        (typed,) = type_tables(dataclasses.replace(schema, exclude=()), [table])
        columns = [dataclasses.replace(c, name=spelled.get(c.name, c.name)) for c in typed.columns]
        texts = [*filter(self.data.has, schema.texts)]
        return dataclasses.replace(typed, columns=columns, set_aside=texts)


Inputs: TypeAlias = ArrayInputs | TableInputs


def unrounding(fitted: np.ndarray, kind: str) -> Callable[[np.ndarray], np.ndarray]:
    """Return a map of numbers to the fitted value that is within float32's rounding of them.

    It moves none among crowded fitted values, where nearness is chance, and no whole number of a
    column of integers.

    >>> unrounding(np.array([0.1, 0.1, 0.7]), "number")(np.array([0.3 - 0.2, 0.11])).tolist()
    [0.1, 0.11]
    """
    known, counts = np.unique(fitted[abs(fitted) < _LARGEST], return_counts=True)
    if not len(known):
        return lambda values: values
    reach = _ROUNDING * np.maximum(abs(known), np.median(abs(known)))
    reach = np.minimum(reach, np.ptp(known) / _CROWDED or math.inf)
    starts = np.flatnonzero(np.diff(known, prepend=-np.inf) > reach)
    known, counts, reach = known[starts], np.add.reduceat(counts, starts), reach[starts]
    gaps = np.diff(known, prepend=-np.inf, append=np.inf)
    reach[(counts == 1) & (np.minimum(gaps[:-1], gaps[1:]) < _CROWDED * reach)] = 0

    def move(values: np.ndarray) -> np.ndarray:
        at = np.searchsorted(known[:-1] / 2 + known[1:] / 2, values)
        near = (abs(values - known[at]) <= reach[at]) & (values != known[at])
        near &= kind != "integer" or values != np.floor(values)
        return np.where(near, known[at], values) if near.any() else values

    return move


def _reading(schema: Schema) -> list[tuple[str, bool, str]]:
    return [(column.name, column.ordered, column.holds) for column in schema.columns]


def _check_order(real: Sequence[RawTable], tables: Sequence[RawTable]) -> None:
    """A table without names follows the real rows' order, or else the only order there is."""
    named = [table for table in (real if real[0].named else tables) if table.named]
    orders = {tuple(map(name_key, table.columns)) for table in named}
    if len(orders) > 1 and (unnamed := [table.name for table in tables if not table.named]):
        raise ValueError(
            f"{unnamed[0]} has no column names, and the other tables' columns come in two orders; "
            "name its columns"
        )
