"""One decision about each column's type, made on the fitted rows and kept for every table.

Whatever is fitted must not depend on the rows that are certified, and types are no exception. So
a later cell that does not fit is an error: it never changes the decision.
"""

import dataclasses
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from jaxbound.data.rows import column_positions, excluded_names, name_key
from jaxbound.runtime.checks import check_choice
from jaxbound.tables.cells import BOOLEANS, TIMES, Cells, ColumnType, read_ahead
from jaxbound.tables.dates import COMPACT, ORDERS, VAGUE
from jaxbound.tables.numerals import is_text, matches, unit_of
from jaxbound.tables.raw_table import RawTable
from jaxbound.tables.sensitive import CLASS, FEWEST, MANY, RECORD, goes_with, identifies, is_called

TYPES = ("number", "integer", "boolean", "category", *TIMES, *ORDERS)
IDENTIFIER, FREE_TEXT, EXCLUDED = "an identifier", "free text", "left out as asked"

_FEW_WORDS = 12  # enough to tell an identifier, if every one differs
_NEARLY_ALL = 0.95
_SERIAL, _LIKELY_SERIAL = "^unnamed|^(index|idx|key|row|serial|)$", "_(key|index|idx|row|serial)$"
_DECIMAL = r"[-+]?[0-9]+\.[0-9]+"
_HIDDEN_NUMBERS = {
    rf"[(\[]?{_DECIMAL}(?:[,;| ] *{_DECIMAL})+[)\]]?": (
        "its cells hold several numbers each: split it into a column for each"
    ),
    r"[-+]?[$€£¥(] ?-?[0-9][0-9.,]*\)?|[-+<>~]?[0-9][0-9.,:]*(?: ?[^0-9 ]{1,8})": (
        "its cells look like numbers with units or brackets: write them as plain numbers"
    ),
}
_LETTERED_CODE = r"[^a-z]*(?:[A-Z][^a-z]*[0-9]|[0-9][^a-z]*[A-Z])[^a-z]*"

CellTest = Callable[[Cells], np.ndarray]


def _surely_dates(cells: Cells) -> np.ndarray:
    return ~np.isnan(cells.dates(None).instants) & ~matches(cells.text, VAGUE)


class ColumnEvidence:
    """A column's fitted cells, in one table or several, and the type ``decided`` from them.

    Fractions are taken on a probe of each, so that a long column is read in one way only.
    """

    def __init__(self, name: str, parts: Sequence[Cells], stated: str | None) -> None:
        self.name, self.parts = name, parts
        self.probes = [cells.or_probe() for cells in parts]
        self.categorical = parts[0].dtype == "category"
        self.present = self.probed(lambda cells: ~cells.numbers.missing)
        self.numeric = self.probed(lambda cells: ~np.isnan(cells.values) & ~cells.booleans)
        self.decided = decided = self._decide(stated)
        plain = decided.kind in ("integer", "category") and decided.holds not in TIMES
        self._may_identify = plain and not (stated or decided.unit)
        self.is_key = self._may_identify and any(map(identifies, parts))

    def probed(self, test: CellTest) -> int:
        """Count the probes' rows whose cell passes a test."""
        return sum(cells.count(test(cells)) for cells in self.probes)

    def _any(self, test: CellTest) -> bool:
        return any(test(cells).any() for cells in self.parts)

    def _decide(self, stated: str | None) -> ColumnType:
        """Choose the type. The categories are left to :meth:`with_labels`."""
        order = stated if stated in ORDERS else None
        kind = "date" if order else stated
        if kind is None or kind == "category":
            holds = self._holds(as_categories=kind is not None or self.categorical)
            kind = kind or self._kind(holds)
        else:
            holds = "number" if kind == "integer" else kind
        decided = ColumnType(self.name, kind, holds, stated is not None, order)
        if holds == "number" and decided.ordered and self._unit:
            comma = self.probes[0].table.decimal_mark(0) == ","
            return dataclasses.replace(decided, unit=self._unit, usual_mark="," if comma else None)
        if kind != "date":
            return decided
        dates = [cells.dates(order) for cells in self.parts]
        zoned = np.concatenate([part.zoned[~np.isnan(part.instants)] for part in dates])
        return dataclasses.replace(
            decided,
            zoned=bool(2 * zoned.sum() > len(zoned)),
            usual_order=dates[0].order,
            compact=2 * self.numeric > self.present,
        )

    def _holds(self, as_categories: bool) -> str:
        """Say what the cells are read as. Categories never hold amounts, periods or durations."""
        if (stored := self.parts[0].dtype.kind) in "mM" and self.present:
            return "date" if stored == "M" else "duration"
        if not self.present:
            blank = not self.probed(lambda cells: (cells.text != "").to_numpy(bool))
            return "number" if blank or self.probed(lambda cells: cells.errors) else "text"
        if self.probed(lambda cells: cells.booleans) == self.present:
            return "boolean"
        words = 2 * self.numeric < self.present
        if not as_categories:
            if self._unit:
                return "number"
            if self._nearly_all(lambda c: c.dates(None).instants) if words else self._compact():
                return "date"
            if words and self._nearly_all(lambda cells: cells.durations):
                return "duration"
        if words and 2 * self.probed(_surely_dates) >= self.present:
            return "date"
        if not self.numeric or self._any(lambda cells: cells.codes):
            return "text"
        return "mixed" if words or self._words_belong() else "number"

    def _nearly_all(self, read: CellTest) -> bool:
        return self.probed(lambda cells: ~np.isnan(read(cells))) >= _NEARLY_ALL * self.present

    @cached_property
    def _unit(self) -> str | None:
        """The one currency or per cent sign, if nearly all the cells are amounts in it."""
        texts = (text for cells in self.probes for text in cells.texts(cells.numbers.unread))
        if 2 * self.numeric > self.present or len(units := {*map(unit_of, texts)} - {None}) != 1:
            return None
        (unit,) = units
        return unit if self._nearly_all(lambda cells: cells.amounts(unit).values) else None

    def _compact(self) -> bool:
        """Tell whether every cell is a date like 20240131."""

        def other(cells: Cells) -> np.ndarray:
            unfit = ~matches(cells.text, COMPACT) | np.isnan(cells.dates(None).instants)
            return unfit & ~cells.missing

        small = self.probed(lambda cells: cells.numbers.values < 19_000_000)
        return not (small or self.probed(other) or self._any(other))

    def _words_belong(self) -> bool:
        """Tell whether the words among the numbers are too common to be slips.

        They belong in a scale like 1, 2, 3, 4+, and in codes like 31013 and PC 17599.
        """
        if self.numeric == self.present:
            return False
        values = np.concatenate([cells.values[~np.isnan(cells.values)] for cells in self.probes])
        least = self.present / 20
        if self.present - self.numeric >= max(3, least) and len(set(values)) <= MANY:
            return True
        codes = self.probed(lambda cells: cells.matching(_LETTERED_CODE, cells.numbers.unread))
        return codes >= least and not np.modf(values.real)[0].any()

    def _kind(self, holds: str) -> str:
        if self.categorical or holds in ("text", "mixed"):
            return "category"
        if not self.present:
            return "number" if self.probed(lambda cells: cells.errors) else "category"
        if holds != "number":
            return holds

        def fractional(cells: Cells) -> np.ndarray:
            values = cells.amounts(self._unit).values
            return values > np.floor(values)

        return "number" if self.probed(fractional) or self._any(fractional) else "integer"

    def with_labels(self) -> ColumnType:
        """Add the categories. Ties go by first appearance, so that relabelling changes nothing."""
        decided, counts = self.decided, Counter[str]()
        for cells in self.parts if decided.kind == "category" else ():
            for label, count in zip(decided.categories(cells), cells.counts.tolist(), strict=True):
                counts[label] += count
        found = tuple(label for label, _ in counts.most_common() if label)
        return dataclasses.replace(decided, labels=BOOLEANS if decided.kind == "boolean" else found)

    def reason_to_set_aside(self, keys: Sequence[Cells]) -> str | None:
        """Say why the column is not compared, if it is not. ``keys`` are the sure identifiers."""
        if not self._may_identify:
            return None
        if not self.categorical and self.present and (reason := self._never_repeats()):
            return reason
        return IDENTIFIER if self.is_key or any(goes_with(k, self.parts[0]) for k in keys) else None

    def _never_repeats(self) -> str | None:
        numbering = is_called(self.name, RECORD, _SERIAL, _LIKELY_SERIAL)
        if self.decided.kind == "integer":
            return IDENTIFIER if self._numbers_identify(numbering) else None
        if self.present < MANY:
            least = FEWEST if numbering else _FEW_WORDS
            if self._variety < 1 or self.present < least or is_called(self.name, CLASS):
                return None
        texts = (text for cells in self.probes for text in cells.texts(~cells.missing))
        if self._variety > 0.5 and np.mean([len(text.split()) for text in texts]) >= 4:
            return FREE_TEXT
        return IDENTIFIER if self._variety > 0.9 else None

    @cached_property
    def _variety(self) -> float:
        """The distinct values, as a fraction of the rows that have one."""
        distinct, rows = [], 0
        for cells, probe in zip(self.parts, self.probes, strict=True):
            written = cells.distinct if is_text(cells.distinct) else cells.text
            gaps = written.isna() | written.isin(probe.texts(probe.numbers.missing))
            distinct.append(written[~gaps])
            rows += cells.count(~gaps.to_numpy(bool))
        return pd.concat(distinct).nunique() / rows

    def _numbers_identify(self, numbering: bool) -> bool:
        """Tell whether the integers all differ, and are named so or too dense for chance."""
        if self._any(lambda cells: (cells.counts > 1) & ~cells.missing):
            return False
        values = np.concatenate([cells.values[~np.isnan(cells.values)] for cells in self.parts])
        packed = len(values) >= 50 and values.real.max() - values.real.min() < 2 * len(values)
        if len(values) < MANY or not (packed or numbering):
            return False
        ordered = np.sort(values if values.imag.any() else values.real)
        return bool(np.all(ordered[1:] != ordered[:-1]))

    def may_be_quantity(self) -> bool:
        """Say whether what looks like an identifier could measure or classify something."""
        if self.is_key or is_called(self.name, RECORD, _SERIAL):
            return False
        repeats = 0.9 < self._variety < 1 and not is_called(self.name, "name$")
        return repeats or 2 * self.numeric >= self.present or bool(self._advice())

    def _advice(self) -> str | None:
        """Say how to make numbers of cells that seem to hold them, if most do."""
        for pattern, advice in _HIDDEN_NUMBERS.items():
            found = sum(c.count(c.matching(pattern, c.numbers.unread)) for c in self.probes)
            if 2 * found > self.present:
                return advice
        return None

    def note(self, set_aside_as: str | None) -> str | None:
        """Say what was decided in a way that the user might not expect."""
        decided, read = self.decided, f"{self.name!r} is read as"
        if set_aside_as:
            keep = f"if it is public and should be kept, say {decided.option(decided.kind)}"
            return f"{self.name!r} was set aside as {set_aside_as}; {self._advice() or keep}"
        if decided.unit:
            return f"{read} numbers, without its {decided.unit}"
        if decided.compact and not decided.stated:
            return f"{read} dates; if not, say {decided.option('integer')}"
        if decided.kind != "category" or decided.stated or self.categorical:
            return None
        if not self.present and decided.holds == "number":
            return f"{read} categories, as the rows that decide types hold no value; see types="
        if advice := self._advice():
            return f"{read} categories; {advice}"
        if self.probed(lambda cells: cells.codes):
            return f"{read} categories, since it has codes with leading zeros"
        return f"{read} categories, since it has words among its numbers" if self.numeric else None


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

    @property
    def texts(self) -> tuple[str, ...]:
        """The columns that were set aside for what they hold, and not at the user's wish."""
        return tuple(name for name, reason in self.set_aside.items() if reason != EXCLUDED)

    def locate(self, table: RawTable) -> dict[str, str]:
        """Return the table's own label for each compared column. It may lack those set aside."""
        known = {name_key(name) for name in (*self.header, *self.exclude)}
        extra = [label for label in table.columns if name_key(label) not in known]
        if extra and not (self.named and table.named):
            if len(table.columns) == len(self.header):
                return dict(zip(self.header, table.columns, strict=True))
            raise ValueError(
                f"{table.name} has {len(table.columns)} columns, and cannot be matched by position "
                f"with the {len(self.header)} columns {list(self.header)}; name the columns of both"
            )
        positions = column_positions(table.name, table.columns, self.names)
        if extra:
            raise ValueError(
                f"{table.name} has the extra columns {extra}; leave them out with exclude={extra}"
            )
        return {name: table.columns[at] for name, at in zip(self.names, positions, strict=True)}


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
    stated = _stated_types(first, {} if types is None else types, left_out)
    wanted = [name for name in first.columns if name_key(name) not in left_out]
    read_ahead(first, wanted)
    found = [
        ColumnEvidence(n, [Cells.of(t, n) for t in (first, *others) if t.has(n)], stated.get(n))
        for n in wanted
    ]
    keys = [column.parts[0] for column in found if column.is_key]
    reasons = {column.name: column.reason_to_set_aside(keys) for column in found}
    set_aside = {name: why for name in first.columns if (why := reasons.get(name, EXCLUDED))}
    if not (columns := tuple(c.with_labels() for c in found if c.name not in set_aside)):
        why = ", ".join(f"{name!r} is {reason}" for name, reason in set_aside.items())
        raise ValueError(f"{first.name} has no column left: {why}; keep one with types=")
    notes = tuple(note for column in found if (note := column.note(reasons[column.name])))
    doubtful = tuple(c.name for c in found if reasons[c.name] == IDENTIFIER and c.may_be_quantity())
    return Schema(columns, set_aside, first.columns, first.named, exclude, notes, doubtful)


def _stated_types(table: RawTable, types: Mapping[str, str], left_out: set[str]) -> dict[str, str]:
    if not isinstance(types, Mapping):
        raise ValueError(f"types must map names to types, like {{'zip': 'category'}}: {types!r}")
    for name, kind in types.items():
        check_choice(f"the type of {name!r}", kind, TYPES)
        if name_key(str(name)) in left_out:
            raise ValueError(f"the column {name!r} is in both types and exclude; choose one")
    positions = column_positions(f"types: {table.name}", table.columns, list(map(str, types)))
    return {table.columns[at]: kind for at, kind in zip(positions, types.values(), strict=True)}
