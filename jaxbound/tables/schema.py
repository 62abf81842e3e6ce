"""One decision about each column's type, made on the fitted rows and kept for every table.

Whatever is fitted must not depend on the rows that are certified, and types are no exception. So
a later cell that does not fit is an error: it never changes the decision.
"""

import dataclasses
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from jaxbound.runtime.checks import check_choice
from jaxbound.tables.cells import BOOLEANS, Cells, ColumnType, option
from jaxbound.tables.dates import ORDERS
from jaxbound.tables.names import column_positions, excluded_names, name_key
from jaxbound.tables.raw_table import RawTable

TYPES = ("number", "integer", "boolean", "category", "date", *ORDERS)
EXCLUDED, IDENTIFIER, FREE_TEXT = "left out as asked", "an identifier", "free text"

_ENOUGH_TO_TELL = 20  # among fewer values, all may differ by chance
_IDENTIFIER_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:id|uuid|guid|key|index|idx|row|serial)$|^id[\W_]|^unnamed|^$)|[a-z]I[Dd]$"
)
_SURE_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:id|uuid|guid)$|^(?:id[\W_]|unnamed|(?:index|row|)$))|[a-z]I[Dd]$"
)
_WITH_UNIT = r"[-+]?[$€£¥(] ?-?\d[\d.,]*\)?|[-+]?\d[\d.,]*(?: ?[-%$€£¥]| [^\d\s]{1,5})"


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
    for name in first.columns:
        if name_key(name) in left_out:
            set_aside[name] = EXCLUDED
            continue
        parts = [Cells.of(table, name) for table in (first, *others) if _has(table, name)]
        evidence = _Evidence(name, parts)
        decided = evidence.decide(stated.get(name))
        if reason := evidence.reason_to_set_aside(decided):
            set_aside[name] = reason
            if reason == IDENTIFIER and evidence.may_be_quantity():
                doubtful.append(name)
            notes.append(evidence.note_on_setting_aside(reason))
        else:
            columns.append(decided)
            notes.extend(evidence.notes(decided))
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


class _Evidence:
    """What the fitted rows of one column show."""

    def __init__(self, name: str, parts: Sequence[Cells]) -> None:
        self.name, self.parts = name, parts
        self.categorical = parts[0].dtype == "category"
        self.present = self.rows(lambda cells: ~cells.missing & ~cells.errors)
        values = [cells.values[~np.isnan(cells.values) & ~cells.booleans] for cells in parts]
        self.numbers = np.unique(np.concatenate(values))
        self.numeric = self.rows(lambda cells: ~np.isnan(cells.values) & ~cells.booleans)

    def rows(self, mask: Callable[[Cells], np.ndarray]) -> int:
        return sum(cells.count(mask(cells)) for cells in self.parts)

    def decide(self, stated: str | None) -> ColumnType:
        order = stated if stated in ORDERS else None
        kind = "date" if order else stated
        if kind is None or kind == "category":
            holds = self._holds()
            kind = kind or self._kind(holds)
        else:
            holds = "number" if kind == "integer" else kind
        decided = ColumnType(self.name, kind, holds, stated is not None, order)
        if kind == "date":
            dates = [cells.dates(order) for cells in self.parts]
            zoned = np.concatenate([part.zoned[~np.isnan(part.instants)] for part in dates])
            return dataclasses.replace(decided, zoned=bool(2 * zoned.sum() > len(zoned)))
        if decided.ordered:
            return decided
        labels = BOOLEANS if kind == "boolean" else self._commonest_first(decided)
        return dataclasses.replace(decided, labels=labels)

    def _holds(self) -> str:
        if not self.present:
            blank = not self.rows(lambda cells: (cells.text != "").to_numpy())
            return "number" if blank or self.rows(lambda cells: cells.errors) else "text"
        if self.rows(lambda cells: cells.booleans) == self.present:
            return "boolean"
        if 2 * self.numeric >= self.present:
            return "text" if self.rows(lambda cells: cells.codes) or self._graded() else "number"
        dated = self.rows(lambda cells: ~np.isnan(cells.dates(None).instants))
        return "date" if 2 * dated >= self.present else "text"

    def _graded(self) -> bool:
        """Like 1, 2, 3 and "4+": few numbers, and words too common to be slips."""
        words = self.present - self.numeric
        return words >= max(3, self.present / 20) and len(self.numbers) <= _ENOUGH_TO_TELL

    def _kind(self, holds: str) -> str:
        if self.categorical or holds == "text":
            return "category"
        if not self.present:
            return "number" if self.rows(lambda cells: cells.errors) else "category"
        if holds != "number":
            return holds
        return "number" if np.modf(self.numbers.real)[0].any() else "integer"

    def _commonest_first(self, decided: ColumnType) -> tuple[str, ...]:
        """Ties go by first appearance and not by spelling, so that relabelling changes nothing."""
        counts: Counter[str] = Counter()
        for cells in self.parts:
            for label, count in zip(cells.labels(decided), cells.counts.tolist(), strict=True):
                counts[label] += count
        return tuple(label for label, _ in counts.most_common() if label)

    def reason_to_set_aside(self, decided: ColumnType) -> str | None:
        if decided.stated or self.categorical or self.present < _ENOUGH_TO_TELL:
            return None
        if decided.kind == "integer":
            return IDENTIFIER if self._numbers_identify() else None
        distinct = len(decided.labels) / self.present
        if distinct > 0.5 and np.mean([len(label.split()) for label in decided.labels]) >= 4:
            return FREE_TEXT
        return IDENTIFIER if distinct > 0.9 else None

    def _numbers_identify(self) -> bool:
        """All different, and either named so or packed too closely for chance."""
        if len(self.numbers) < self.present:
            return False
        packed = self.numbers[-1].real - self.numbers[0].real < 2 * self.present
        return bool(_IDENTIFIER_NAME.search(self.name) or (packed and self.present >= 50))

    def may_be_quantity(self) -> bool:
        if _SURE_NAME.search(self.name):
            return False
        repeats = any((cells.counts[~cells.missing] > 1).any() for cells in self.parts)
        return repeats or 2 * self.numeric >= self.present or self._on_units() is not None

    def note_on_setting_aside(self, reason: str) -> str:
        keep = option(self.name, "integer" if len(self.numbers) == self.present else "category")
        note = f"{self.name!r} was set aside as {reason}, since its values seldom or never repeat"
        return f"{note}; {self._on_units() or f'to keep it, say {keep}'}"

    def _on_units(self) -> str | None:
        if (
            2 * self.rows(lambda cells: cells.matching(_WITH_UNIT, cells.numbers.unread))
            > self.present
        ):
            return "its cells look like numbers with units or brackets: write them as plain numbers"
        return None

    def notes(self, decided: ColumnType) -> list[str]:
        if decided.kind != "category" or decided.stated or self.categorical:
            return []
        read = f"{self.name!r} is read as categories"
        if not decided.labels:
            return [
                f"{read}, as the rows that decide types hold no value; types= can say otherwise"
            ]
        if units := self._on_units():
            return [f"{read}; {units}"]
        if self.rows(lambda cells: cells.codes):
            return [f"{read}, since it has codes with leading zeros"]
        return [f"{read}, since it has words among its numbers"] if self.numeric else []
