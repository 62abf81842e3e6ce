"""The map between typed rows and the numbers that a diffusion model is trained on.

It keeps each column's quantiles or categories, the formulas of computed columns, and the rules that
samples must keep. It holds no row, and no rare value of a column that is not public.
"""

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxbound.data.domain import Box
from jaxbound.data.rows import AnyData
from jaxbound.runtime.text import listing
from jaxbound.tables.cells import Cells
from jaxbound.tables.codes import LIMIT, Quantiles
from jaxbound.tables.constraints import Order, Partners, ValuePairs, find_constraints
from jaxbound.tables.dtypes import Dtype
from jaxbound.tables.encoded_column import EMPTY, Decoded, EncodedColumn, fit_column
from jaxbound.tables.formulas import Floats, Formula, find_formulas, places
from jaxbound.tables.raw_table import RawTable, as_raw_table
from jaxbound.tables.rules import FrameReader, RowTest, Rule, RuleSpec, named_rules, read_rules
from jaxbound.tables.schema import EXCLUDED, IDENTIFIER, Schema, infer_schema
from jaxbound.tables.sensitive import FEWEST, rare_note
from jaxbound.tables.typed import Subset, type_tables

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_KINDS = {"formulas": Formula, "orders": Order, "pairs": ValuePairs, "partners": Partners}
_OFTEN = 0.15  # of the training rows
_CALIBRATIONS, _FEWEST_PASSING, _TRIED = 3, 256, 1000


@dataclasses.dataclass(frozen=True, repr=False)
class Encoding:
    """Made by :func:`fit_encoding`. Equal encodings have equal hashes."""

    columns: tuple[EncodedColumn, ...]
    header: tuple[str, ...]  # every column of the training rows, in their order
    aside: tuple[tuple[str, str, Dtype], ...]  # a column that is not modelled, why, and its type
    named: bool = True
    notes: tuple[str, ...] = dataclasses.field(default=(), compare=False)
    formulas: tuple[Formula, ...] = ()  # in the order in which they are applied
    orders: tuple[Order, ...] = ()
    pairs: tuple[ValuePairs, ...] = ()
    partners: tuple[Partners, ...] = ()
    rules: tuple[tuple[str, str | RowTest], ...] = ()  # the user's, by name

    def __hash__(self) -> int:
        return hash((self.header, self.domain.shape))  # jit hashes it at every call

    def __repr__(self) -> str:
        return f"Encoding({len(self.columns)} columns in {self.domain.size} coordinates)"

    @cached_property
    def domain(self) -> Box:
        return Box(-LIMIT, LIMIT, shape=(max(part.stop for _, part in self._learnt.values()),))

    @cached_property
    def _learnt(self) -> dict[str, tuple[EncodedColumn, slice]]:
        """The columns that the model draws, and their coordinates."""
        computed = {formula.target for formula in self.formulas if not formula.needs_draw}
        columns = [column for column in self.columns if column.type.name not in computed]
        ends = np.cumsum([0] + [column.code.width for column in columns]).tolist()
        return {c.type.name: (c, slice(*ends[i : i + 2])) for i, c in enumerate(columns)}

    @cached_property
    def _by_name(self) -> dict[str, EncodedColumn]:
        return {column.type.name: column for column in self.columns}

    @property
    def has_rules(self) -> bool:
        return bool(self.formulas or self.orders or self.pairs or self.rules)

    @property
    def types(self) -> dict[str, str]:
        return self._schema.types

    @property
    def set_aside(self) -> dict[str, str]:
        return {name: reason for name, reason, _ in self.aside}

    @property
    def stated_types(self) -> dict[str, str]:
        """The ``types=`` that it was fitted with."""
        stated = (column.type for column in self.columns if column.type.stated)
        return {column.name: column.order or column.kind for column in stated}

    @property
    def excluded(self) -> tuple[str, ...]:
        """The ``exclude=`` that it was fitted with."""
        return tuple(name for name, reason, _ in self.aside if reason == EXCLUDED)

    @property
    def names(self) -> tuple[str, ...]:
        """The columns that :meth:`decode` gives."""
        return tuple(name for name in self.header if self.set_aside.get(name) != EXCLUDED)

    @property
    def _schema(self) -> Schema:
        types = tuple(column.type for column in self.columns)
        return Schema(types, self.set_aside, self.header, self.named)

    def encode(self, table: AnyData, rng: np.random.Generator) -> np.ndarray:
        """Return float32 rows in the domain. ``rng`` spreads each tie over its quantiles.

        A number beyond the training rows' range takes the score of the nearer end.
        """
        table = table if isinstance(table, RawTable) else opened(table)
        labels = self._schema.locate(table)
        rows = np.empty((len(table), self.domain.size), np.float32)
        for name, (column, part) in self._learnt.items():
            rows[:, part] = column.encode(Cells.of(table, labels[name]), rng)
        return rows

    def decode(self, rows: ArrayLike, first: int = 0) -> pd.DataFrame:
        """Return a frame with the training rows' columns and types.

        Identifiers become serial numbers from ``first``, and free text is left empty.
        """
        array = np.asarray(rows)
        if array.shape[1:] != self.domain.shape or not np.isfinite(array).all():
            raise ValueError(
                f"rows to decode must be finite and of shape (n, {self.domain.size}), got "
                f"{array.shape} with {np.count_nonzero(~np.isfinite(array))} values not finite"
            )
        return self._frame(self._decoded(array)[0], len(array), first)

    def _decoded(self, rows: np.ndarray) -> tuple[dict[str, Decoded], dict[str, np.ndarray]]:
        """Decode and compute each column, and mark the rows that break each rule that was found."""
        rows, broken = rows.astype(np.float64), dict[str, np.ndarray]()
        decoded = {name: c.code.decode(rows[:, part]) for name, (c, part) in self._learnt.items()}
        if not self.has_rules:
            return decoded, broken
        for partners in self.partners:
            chosen = partners.chosen(*self._fits(partners, rows), 32 * rows.sum(axis=1) % 1)
            unlisted = chosen[0] != decoded[partners.names[0]]
            broken[f"the combinations of {listing(partners.names)}"] = unlisted
            decoded |= dict(zip(partners.names, chosen, strict=True))
        numbers = {name: self._by_name[name].numbers(values) for name, values in decoded.items()}
        for formula in self.formulas:
            column, answer = self._by_name[formula.target], formula.answer(numbers)
            decoded[formula.target] = column.nearest(answer)
            numbers[formula.target] = found = column.numbers(decoded[formula.target])
            near = np.isclose(found, answer, 1e-12, 0.51 * column.spacing, equal_nan=True)
            broken[f"{formula}, within the values of the training rows"] = ~near
        found_rules: list[Order | ValuePairs] = [*self.orders, *self.pairs]
        return decoded, broken | {str(rule): rule.broken(numbers) for rule in found_rules}

    def _fits(self, partners: Partners, rows: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        learnt: Any = map(self._learnt.get, partners.names)
        (first, part), *others = learnt
        return first.code.decode(rows[:, part]), [c.code.fits(rows[:, at]) for c, at in others]

    def broken(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Mark the rows that break each rule, by the rule's words."""
        decoded, broken = self._decoded(rows)
        if self.rules:
            reader, rules = self._own_rules
            typed = self._typed(self._frame(decoded, len(rows)))
            frame = reader.frame(typed, reader.names)
            broken |= {f"the rule {rule.name!r}": rule.broken(frame) for rule in rules}
        return broken

    @cached_property
    def _own_rules(self) -> tuple[FrameReader, tuple[Rule, ...]]:
        """Fixed rows settle how columns are read, so no sample's verdict depends on the others."""
        noise = np.random.default_rng(0).standard_normal((_TRIED, self.domain.size))
        typed = self._typed(self.decode(noise))
        return FrameReader(typed), read_rules(dict(self.rules), typed)

    def _typed(self, frame: pd.DataFrame) -> Subset:
        return type_tables(self._schema, [as_raw_table("the samples", frame)])[0]

    def calibrated(self, pilot: np.ndarray, training: np.ndarray) -> "Encoding":
        """Correct each column's code, so that a model's draws give the training distribution.

        Only draws that keep the rules count, and which those are depends on the codes in turn. A
        rule that many of the ``training`` coordinates break rules that distribution out.
        """
        encoding, pilot = self, pilot.astype(np.float64)
        rules = [rule for rule, mask in self.broken(training).items() if mask.mean() < _OFTEN]
        for _ in range(_CALIBRATIONS if rules else 1):
            broken = encoding.broken(pilot)
            passing = ~np.any([np.zeros(len(pilot)), *(broken[rule] for rule in rules)], axis=0)
            rows = pilot[passing] if passing.sum() >= _FEWEST_PASSING else pilot
            columns = self._by_name | {
                name: dataclasses.replace(column, code=column.code.calibrated(rows[:, part]))
                for name, (column, part) in self._learnt.items()
            }
            encoding = dataclasses.replace(self, columns=tuple(columns.values()))
        partners = (each.calibrated(*encoding._fits(each, rows)) for each in self.partners)
        return dataclasses.replace(encoding, partners=tuple(partners))

    def _frame(self, decoded: dict[str, Decoded], count: int, first: int = 0) -> pd.DataFrame:
        columns = {name: self._by_name[name].cells(values) for name, values in decoded.items()}
        for name, reason, dtype in self.aside:
            if reason != EXCLUDED:
                columns[name] = dtype.placeholders(first + np.arange(count), reason == IDENTIFIER)
        frame = pd.DataFrame({name: columns[name] for name in self.names}, copy=False)
        return frame if self.named else frame.set_axis(list(map(int, self.names)), axis=1)

    def identify(self, table: AnyData) -> np.ndarray:
        """Hash each row's values to 64 bits, as four numbers that even float32 holds.

        It is the same in every file format. Saved models depend on its form.
        """
        raw = opened(table)
        hashes = np.zeros(len(raw), np.uint64)
        schema = self._schema
        if raw.named and self.named:  # extra columns do no harm
            schema = dataclasses.replace(schema, exclude=raw.columns)
        labels = schema.locate(raw)
        for column in self.columns:
            cells = Cells(raw, labels[column.type.name])
            for word in column.words(cells).T:
                hashes ^= word[cells.index]
                hashes = (hashes ^ (hashes >> np.uint64(32))) * _MIXER
        return hashes.astype("<u8").view("<u2").reshape(-1, 4).astype(np.float64)

    def to_dict(self) -> dict[str, Any]:
        """Return JSON values, without the notes: those of older checkpoints may quote cells."""
        if functions := [name for name, rule in self.rules if not isinstance(rule, str)]:
            raise ValueError(
                f"the rule {functions[0]!r} is a function, and a checkpoint holds no code; give it "
                "to train as an expression, such as 'end >= start'"
            )
        return _nested(list, dataclasses.asdict(dataclasses.replace(self, notes=())))

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> "Encoding":
        try:
            fields = _nested(tuple, record)
            fields.pop("groups", None)  # version 3 named the column, which is no part of the rows
            columns = tuple(map(EncodedColumn.from_dict, fields.pop("columns")))
            aside = tuple((name, why, Dtype(**dtype)) for name, why, dtype in fields.pop("aside"))
            for name, kind in _KINDS.items():
                fields[name] = tuple(kind(**each) for each in fields.get(name, ()))
            encoding = cls(columns, aside=aside, **fields)
            encoding.decode(np.zeros((1, encoding.domain.size)))
        except (TypeError, LookupError, AttributeError, ValueError, ArithmeticError) as error:
            raise ValueError(f"the encoding of the table's columns is damaged: {error}") from None
        return encoding


def opened(table: AnyData) -> RawTable:
    """Return a table with nothing parsed yet. One from a file keeps its name."""
    return as_raw_table(table.name if isinstance(table, RawTable) else "data", table)


def _nested(sequence: type, value: Any) -> Any:
    """Turn every list or tuple in a value into a ``sequence``."""
    if isinstance(value, Mapping):
        return {key: _nested(sequence, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return sequence(_nested(sequence, item) for item in value)
    return value


def fit_encoding(
    table: AnyData,
    *,
    types: Mapping[str, str] | None = None,
    exclude: Collection[str] = (),
    groups: np.ndarray | None = None,
    derive: bool = True,
    rules: RuleSpec | None = None,
) -> Encoding:
    """Fit the map to the training rows: a data frame, or what ``read_table`` returns.

    Numbers and dates become normal scores, as in TabDDPM (Kotelnikov et al., 2023).

    >>> frame = pd.DataFrame({"size": [1.5, None] * 5, "cut": ["good", "fair"] * 5})
    >>> encoding = fit_encoding(frame)
    >>> encoding.decode(encoding.encode(frame, np.random.default_rng(0))).equals(frame)
    True
    """
    raw = opened(table)
    schema = infer_schema(raw, types=types, exclude=exclude)
    (typed,) = type_tables(schema, [raw])
    columns, rare, notes = {}, {}, [*schema.notes, *typed.notes]
    scores = np.empty((len(raw), 0), np.float32)
    for decided in sorted(schema.columns, key=lambda decided: not decided.ordered):
        cells = Cells.of(raw, name := decided.name)
        columns[name], rare[name], on_form = fit_column(decided, cells, scores, groups)
        notes.extend(on_form)
        if isinstance(columns[name].code, Quantiles):
            score = columns[name].encode(cells, np.random.default_rng(0))[:, :1]
            scores = np.hstack([scores, score], dtype=np.float32)
    columns = {name: columns[name] for name in schema.names}
    if any(rare.values()) and all(column.code == EMPTY for column in columns.values()):
        raise ValueError(
            f"{raw.name} has no value that {FEWEST} {'rows' if groups is None else 'groups'} share "
            "or can be averaged over, so a model could only give them away; use more, or say with "
            "types= which columns are public"
        )
    # An excluded column need not be readable, and no category of the others may be kept.
    dtypes = {name: Dtype.of(Cells.of(raw, name)) for name in schema.texts}
    dtypes = {name: dataclasses.replace(dtype, categories=None) for name, dtype in dtypes.items()}
    aside = tuple((n, why, dtypes.get(n, Dtype(None))) for n, why in schema.set_aside.items())
    if schema.texts:
        notes.append("in the samples, identifiers are serial numbers and free text is empty")
    fates: dict[str, dict[str, int]] = {}
    for name, column in columns.items():
        fate = "are averaged" if column.type.ordered else "give way to common ones"
        fates.setdefault("are left empty" if column.code == EMPTY else fate, {})[name] = rare[name]
    notes += filter(None, (rare_note(fates[fate], fate, groups is not None) for fate in fates))
    numbers = {name: column.numbers_of(Cells.of(raw, name)) for name, column in columns.items()}
    formulas = find_formulas(columns, numbers, typed, groups) if derive else ()
    orders, pairs, partners = find_constraints(columns, numbers, typed, groups, formulas)
    own = named_rules(rules)
    encoding = Encoding(
        *(tuple(columns.values()), schema.header, aside, schema.named, ()),
        *(formulas, orders, pairs, partners, tuple(own.items())),
    )
    notes += [*_found_notes(encoding, numbers), *_rule_notes(own, typed)]
    return dataclasses.replace(encoding, notes=tuple(notes))


def _found_notes(encoding: Encoding, numbers: Floats) -> Iterator[str]:
    """Say what samples will keep, and how many training rows are of a kind that none will be."""
    for formula in encoding.formulas:
        others = formula.exceptions(numbers)
        though = f", though {others:,} training row{'s' * (others > 1)} had another value"
        verb = "dates are moved so that" if formula.aligns else "computed, not learnt:"
        yield f"{verb} {formula}{though if others else ''}"
    lost = [np.isinf(formula.answer(numbers)) for formula in encoding.formulas]
    lost += [pairs.broken(numbers) for pairs in encoding.pairs]
    for partners in encoding.partners:
        positions = [encoding._by_name[name].nearest(numbers[name]) for name in partners.names]
        lost.append(places(positions, partners.table) < 0)
    if count := np.any(lost, axis=0).sum():
        yield f"no sample has a rare combination of values, as {count:,} training rows do"
    if kept := ", ".join(map(str, (*encoding.orders, *encoding.pairs))):
        yield f"as the training rows do, samples keep {kept}"


def _rule_notes(rules: dict[str, str | RowTest], rows: Subset) -> list[str]:
    """Try the user's rules on the training rows, and say how many of those break them."""
    notes, reader = [], FrameReader(rows)
    for rule in read_rules(rules, rows) if rules else ():
        if unlearnt := [name for name in rule.columns if name in rows.set_aside]:
            raise ValueError(f"the rule {rule.name!r} needs {unlearnt[0]!r}, which is not modelled")
        if (broken := rule.broken(reader.frame(rows, reader.names))).all():
            raise ValueError(f"every training row breaks the rule {rule.name!r}")
        if broken.any():
            notes.append(f"{broken.sum():,} training rows break {rule.name!r}, and no sample will")
    return notes
