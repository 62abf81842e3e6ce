"""Typed tables as a report's inputs."""

import dataclasses
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from jaxbound.assess.certify.method import Method
from jaxbound.assess.claim import Subject
from jaxbound.assess.report.inputs import Inputs, KernelMap, Rows, Subset
from jaxbound.assess.screening import HELD_OUT_OR_SEEN
from jaxbound.assess.source import RowSource, Source, salvaging
from jaxbound.assess.split import Units
from jaxbound.data.conditions import Labels
from jaxbound.data.pairing import Diameter
from jaxbound.data.rows import AnyData
from jaxbound.diffusion.model import Model
from jaxbound.diffusion.training_record import refuse_training_data
from jaxbound.tables.mixed import Points, as_points, as_vectors, comparable_rows
from jaxbound.tables.names import column_positions, name_key
from jaxbound.tables.raw_table import RawTable, as_raw_table
from jaxbound.tables.schema import Schema, infer_schema
from jaxbound.tables.typed import type_tables
from jaxbound.training.group_record import refuse_trained_groups

_MOST_COLUMNS = 500  # 124,750 pairs


class TableInputs(Inputs):
    """A side holds its columns sorted by name, so that their order in a file changes nothing.

    The test for copying must not depend on the split, so it types the columns on the pooled rows.
    Where that gives other types, a side holds those columns too, after the others.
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
        self.data = self.opened("data", data)
        self.training = None if training is None else self.opened("training", training)
        self._options: dict[str, Any] = {"types": types, "exclude": exclude}
        self._real = [table for table in (self.data, self.training) if table is not None]
        if len(self.data.columns) > _MOST_COLUMNS:
            raise ValueError(
                f"{self.data.name} has {len(self.data.columns):,} columns, past the limit of "
                f"{_MOST_COLUMNS}; choose some (--columns), or pass an array to compare whole rows"
            )
        self.by = None
        if by is not None:
            (position,) = column_positions(f"by: {self.data.name}", self.data.columns, [by])
            self.by = self.data.columns[position]

    @staticmethod
    def opened(name: str, value: AnyData) -> RawTable:
        """A table that was read from a file goes by the file's name."""
        return as_raw_table(value.name if isinstance(value, RawTable) else name, value)

    def screen(self, source: Source, conditions: np.ndarray | None, held_out: Units | None) -> None:
        if isinstance(source, RowSource):
            source.given = self.opened(source.name, source.given)
        elif source.model is not None:
            self._take_types(source.model)
            if held_out is not None:
                self._refuse_training_data(source.model, held_out)
        source.size(len(self.data))

    def _take_types(self, model: Model) -> None:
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

    def _refuse_training_data(self, model: Model, held_out: Units) -> None:
        refuse_trained_groups(model.training, held_out.labels)
        # One row a group, since the test for chance matches needs independent rows.
        data = self.data if held_out.labels is None else self.data.take(held_out.rows)
        if model.encoding is not None:
            made = set(map(name_key, model.encoding.names))  # not its labels, for one
            own = [name for name in self.data.columns if name_key(name) in made]
            refuse_training_data(model, data.select(own) if own else data, HELD_OUT_OR_SEEN)
            return
        named = model.columns if self.data.named else None
        columns = named or [
            name for name in self.data.columns if name != self.by or not model.condition
        ]
        if len(columns) != model.domain.size:
            raise ValueError(
                f"the model makes rows of shape {model.domain.shape}, and {self.data.name} has "
                f"{len(columns)} columns"
            )
        rows = np.stack([data.numbers(name).values for name in columns], axis=1)
        refuse_training_data(model, rows, HELD_OUT_OR_SEEN)

    def conditions(self, source: Source) -> np.ndarray | None:
        if self.by is None:
            return None
        cells, known = self.data.cells[self.by], source.model and source.model.condition
        if not isinstance(known, Labels):
            return cells.to_numpy()
        if isinstance(known.values[0], str):
            return cells.astype(str).to_numpy(object)
        return self.data.numbers(self.by).values

    def collect(self, source: Source, count: int, conditions: np.ndarray | None) -> RawTable:
        import pandas as pd

        parts, drawn, done = list[RawTable](), list[Any](), 0
        with salvaging(source, drawn):
            for batch in source.batches(0, count, conditions):
                drawn.append(batch.cells if isinstance(batch, RawTable) else batch)
                own = None if conditions is None else conditions[done : done + len(batch)]
                parts.append(self._cells(source, batch, own) if source.can_draw else batch)
                self.schema.locate(parts[-1])
                if parts[-1].columns != parts[0].columns:
                    raise ValueError(
                        f"{source.name} came with the columns {list(parts[0].columns)}, and then "
                        f"with {list(parts[-1].columns)}; every batch must have the same"
                    )
                done += len(batch)
        if len(parts) == 1:
            return parts[0]
        cells = pd.concat([part.cells for part in parts], ignore_index=True)
        return dataclasses.replace(parts[0], cells=cells)

    def _cells(self, source: Source, drawn: AnyData, conditions: np.ndarray | None) -> RawTable:
        """Drawn rows as a table, with the labels that they were drawn at if they lack them."""
        if source.model is not None:
            rows, encoding = np.asarray(drawn).reshape(len(drawn), -1), source.model.encoding
            drawn = encoding.decode(rows) if encoding else drawn.derived(values=rows)
        table = as_raw_table(source.name, drawn)
        if (
            conditions is None
            or self.by is None
            or name_key(self.by) in map(name_key, table.columns)
        ):
            return table
        cells = table.cells
        if not table.named:
            cells = cells.set_axis([name for name in self.data.columns if name != self.by], axis=1)
        return as_raw_table(source.name, cells.assign(**{self.by: conditions}))

    def decide_types(self, fitted: np.ndarray) -> None:
        self.schema = infer_schema(self._real[-1].take(fitted), **self._options)
        self._pooled_schema = self.schema
        if self.training is not None:
            self.schema.locate(self.data)
            self._pooled_schema = infer_schema(self._real[::-1], **self._options)
        for name, reason in self.schema.set_aside.items():
            if self.by is not None and name_key(name) == name_key(self.by):
                raise ValueError(f"by: the column {self.by!r} is {reason}, so it gives no classes")

    def read(self, samples: Sequence[RawTable]) -> tuple[Subset, Subset | None, list[Subset]]:
        tables, schema = [*self._real, *samples], self.schema
        _check_order(self._real, tables)
        typed, own = type_tables(schema, tables), schema.locate(self.data)
        names = sorted(schema.names, key=name_key)
        spelled = own if self.data.named else {name: name for name in names}
        self.columns = [dataclasses.replace(typed[0].columns[n], name=spelled[n]) for n in names]
        in_order = sorted(names, key=lambda name: self.data.columns.index(own[name]))
        self.types = {spelled[name]: schema.types[name] for name in in_order}
        self.set_aside = dict(schema.set_aside)
        self.possible_quantities = schema.possible_quantities
        read = (f"{table.name}: {note}" for table in tables for note in table.notes)
        self.notes = (*read, *schema.notes, *(note for table in typed for note in table.notes))

        rows = [[table.columns[name].values for name in names] for table in typed]
        self._for_copying = slice(None)
        if _reading(self._pooled_schema) != _reading(schema):
            self._for_copying = slice(len(names), None)
            for columns, table in zip(rows, type_tables(self._pooled_schema, tables), strict=True):
                columns.extend(table.columns[name].values for name in sorted(table.columns))
        by = self.class_position = next((i for i, n in enumerate(names) if own[n] == self.by), None)
        sides = [
            Subset(
                cells,
                np.arange(len(table)),
                table,
                None if by is None else cells[by],
                table.warnings,
            )
            for cells, table in zip(rows, tables, strict=True)
        ]
        return sides[0], None if self.training is None else sides[1], sides[len(self._real) :]

    def exact(self, side: Subset) -> np.ndarray:
        return comparable_rows([*self.compared(side)])

    def compared(self, side: Subset) -> Rows:
        return side.rows[: len(self.columns)]

    def kernel(self, fitted: Subset) -> KernelMap:
        known = [*self.compared(fitted)]
        return KernelMap(
            Method("energy"),
            Diameter(math.sqrt(len(known))),
            lambda side: as_vectors([*self.compared(side)], known),
            Subject("", ranked=True),
        )

    def pooled(self, real: Sequence[Subset], samples: Subset) -> list[Points]:
        parts = (side.rows[self._for_copying] for side in real)
        pool = [np.concatenate(columns) for columns in zip(*parts, strict=True)]
        return as_points([pool, [*samples.rows[self._for_copying]]], pool)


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
