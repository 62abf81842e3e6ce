"""One decision about each column's type, made on the fitted rows and kept for every table.

Whatever is fitted must not depend on the rows that are certified, and types are no exception. So
a later cell that does not fit is an error: it never changes the decision.
"""

import dataclasses
from collections.abc import Collection, Mapping, Sequence

from jaxbound.runtime.checks import check_choice
from jaxbound.tables.cells import Cells, read_ahead
from jaxbound.tables.column_type import TIMES, ColumnType
from jaxbound.tables.dates import ORDERS
from jaxbound.tables.evidence import IDENTIFIER, ColumnEvidence
from jaxbound.tables.names import column_positions, excluded_names, name_key
from jaxbound.tables.raw_table import RawTable

TYPES = ("number", "integer", "boolean", "category", *TIMES, *ORDERS)
EXCLUDED = "left out as asked"


@dataclasses.dataclass(frozen=True)
class Schema:
    """The columns to compare, and those that were set aside, each with its reason."""

    columns: tuple[ColumnType, ...]
    set_aside: Mapping[str, str]
    header: tuple[str, ...]  # every column of the fitted rows, in their order
    named: bool = True
    exclude: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    possible_quantities: tuple[str, ...] = ()  # set aside, though they may measure something

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @property
    def types(self) -> dict[str, str]:
        return {column.name: column.kind for column in self.columns}

    def locate(self, table: RawTable) -> dict[str, str]:
        """The table's own label for each compared column. It may lack those set aside."""
        known = {name_key(name) for name in (*self.header, *self.exclude)}
        extra = [label for label in table.columns if name_key(label) not in known]
        if extra and not (self.named and table.named):
            return self._locate_by_position(table)
        positions = column_positions(table.name, table.columns, self.names)
        if extra:
            raise ValueError(
                f"{table.name} has the extra columns {extra}; leave them out with "
                f"exclude={extra} (--exclude on the command line)"
            )
        return {name: table.columns[at] for name, at in zip(self.names, positions, strict=True)}

    def _locate_by_position(self, table: RawTable) -> dict[str, str]:
        if len(table.columns) != len(self.header):
            raise ValueError(
                f"{table.name} has {len(table.columns)} columns, and cannot be matched by position "
                f"with the {len(self.header)} columns {list(self.header)}; name the columns of both"
            )
        return dict(zip(self.header, table.columns, strict=True))


def infer_schema(
    fitted: RawTable | Sequence[RawTable],
    *,
    types: Mapping[str, str] | None = None,
    exclude: Collection[str] = (),
) -> Schema:
    """Decide each column's type from these rows alone, unless ``types`` states it.

    >>> import pandas as pd
    >>> from jaxbound.tables.raw_table import as_raw_table
    >>> frame = pd.DataFrame({"agent": ["007", "12"], "age": ["3", "NA"], "on": ["2024-01-31", ""]})
    >>> infer_schema(as_raw_table("data", frame)).types
    {'agent': 'category', 'age': 'integer', 'on': 'date'}
    """
    first, *others = [fitted] if isinstance(fitted, RawTable) else fitted
    exclude = excluded_names(exclude)
    left_out = set(map(name_key, exclude))
    stated = _stated_types(first, types, left_out)
    columns, set_aside, notes, doubtful = [], {}, [], []
    read_ahead(first, [name for name in first.columns if name_key(name) not in left_out])
    for name in first.columns:
        if name_key(name) in left_out:
            set_aside[name] = EXCLUDED
            continue
        parts = [Cells.of(table, name) for table in (first, *others) if _has(table, name)]
        evidence = ColumnEvidence(name, parts)
        decided = evidence.decide(stated.get(name))
        if reason := evidence.reason_to_set_aside(decided):
            set_aside[name] = reason
            if reason == IDENTIFIER and evidence.may_be_quantity():
                doubtful.append(name)
            notes.append(evidence.note_on_setting_aside(decided, reason))
        else:
            columns.append(evidence.with_labels(decided))
            notes.extend(evidence.notes(columns[-1]))
    if not columns:
        reasons = ", ".join(f"{name!r} is {reason}" for name, reason in set_aside.items())
        raise ValueError(f"{first.name} has no column left: {reasons}; keep one with types=")
    return Schema(
        tuple(columns),
        set_aside,
        first.columns,
        first.named,
        exclude,
        tuple(notes),
        tuple(doubtful),
    )


def _has(table: RawTable, name: str) -> bool:
    return name in table.columns or name_key(name) in map(name_key, table.columns)


def _stated_types(
    table: RawTable, types: Mapping[str, str] | None, left_out: set[str]
) -> dict[str, str]:
    if types is None:
        return {}
    if not isinstance(types, Mapping):
        raise ValueError(
            f"types must map names to types, like {{'zip': 'category'}}, got {types!r}"
        )
    for name, kind in types.items():
        check_choice(f"the type of {name!r}", kind, TYPES)
        if name_key(str(name)) in left_out:
            raise ValueError(f"the column {name!r} is in both types and exclude; choose one")
    positions = column_positions(f"types: {table.name}", table.columns, list(map(str, types)))
    return {table.columns[at]: kind for at, kind in zip(positions, types.values(), strict=True)}
