"""Columns that are exact functions of others, so that samples can compute them.

All of it works on floats: numbers, seconds, or positions of categories, with NaN where missing.
"""

import dataclasses
import graphlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction

import numpy as np
import pandas as pd

from jaxbound.tables.codes import Categories
from jaxbound.tables.criteria import likely_targets, linear_predictors
from jaxbound.tables.dtypes import Zone, in_zone, zone_with
from jaxbound.tables.encoded_column import EMPTY, RARE, EncodedColumn
from jaxbound.tables.sensitive import FEWEST, holders, is_rare
from jaxbound.tables.typed import Subset

Floats = Mapping[str, np.ndarray]
Stored = tuple[tuple[float | None, ...], ...]  # rows of such floats, with None for NaN

_PARTS = ("day_of_week", "hour", "year", "quarter", "month", "day", "day_of_year", "minute")
_SECONDS = {"hour": 3600, "day_of_week": 86_400}
_EVIDENCE = 20  # rows that must bear a formula out
_SEARCHED, _SCREENED, _MOST_KEYS, _MOST_PAIRED = 4000, 2000, 4096, 24
_EXCEPTIONS, _COVERED = 0.001, 0.9  # of a look-up's rows: with another value, and with an entry
_KEPT = 0.25  # of a key's rows must have a common value
_FLOAT32 = 2.0**-21  # a few roundings in single precision


@dataclasses.dataclass(frozen=True)
class Formula:
    """How one column follows from others. Checkpoints hold these fields.

    Attributes:
        kind: ``"sum"``, ``"product"``, ``"part"`` of a date, or ``"look-up"``.
        weights: a sum's coefficients or a product's exponents, and then its constant.
        table: a look-up's entries: the inputs' values, and then the target's.
        part, zone: the part of the input, a date, that is taken or looked up, and its time zone.
        aligns: the target is the date instead, and is moved to the part that the table gives.
        fallback: what a missing input gives: ``"missing"``, ``"zero"``, or the ``"drawn"`` value.
        has_gaps: the target can be missing where no input is, so the model decides when it is.
    """

    target: str
    kind: str
    inputs: tuple[str, ...]
    weights: tuple[float, ...] = ()
    table: Stored = ()
    part: str | None = None
    zone: Zone | None = None
    aligns: bool = False
    fallback: str = "missing"
    has_gaps: bool = False

    @property
    def needs_draw(self) -> bool:
        return self.aligns or self.has_gaps or self.fallback == "drawn"

    def answer(self, numbers: Floats) -> np.ndarray:
        """Return the target before rounding, and infinity where a look-up has no entry."""
        answer = self._computed([numbers[name] for name in self.inputs])
        if not self.needs_draw:
            return answer
        drawn = numbers[self.target]
        if self.aligns and self.part:
            shift = np.nan_to_num(answer, posinf=0) - date_part(drawn, self.part, self.zone)
            nearest = shift if self.part == "hour" else (shift + 3) % 7 - 3
            moved = drawn + _SECONDS[self.part] * nearest
            return np.where(date_part(moved, self.part, self.zone) == answer, moved, np.inf)
        own = (self.has_gaps & np.isnan(drawn)) | ((self.fallback == "drawn") & np.isnan(answer))
        return np.where(own, drawn, answer)

    def exceptions(self, numbers: Floats) -> int:
        """Count the rows whose own value is not the one that a look-up gives them."""
        answer, own = self.answer(numbers), numbers[self.target]
        return int(np.sum(np.isfinite(answer + own) & (answer != own))) if self.table else 0

    def _computed(self, inputs: list[np.ndarray]) -> np.ndarray:
        if self.part and not self.aligns:
            inputs = [date_part(inputs[0], self.part, self.zone)]
        if self.kind == "part":
            return inputs[0]
        if self.kind == "look-up":
            values = np.array([*(entry[-1] for entry in self.table), np.inf], float)
            found = values[places(inputs, tuple(entry[:-1] for entry in self.table))]
            return np.where(np.isnan(inputs).any(axis=0), np.nan, found)
        *weights, answer = self.weights
        missing_is_zero = self.fallback == "zero"
        with np.errstate(all="ignore"):
            for weight, values in zip(weights, inputs, strict=True):
                if self.kind == "sum":
                    answer += weight * (np.nan_to_num(values) if missing_is_zero else values)
                else:
                    answer = answer * values**weight if weight > 0 else answer / values**-weight
        return np.where(np.isfinite(answer), answer, np.nan)

    def __str__(self) -> str:
        zone = f" in {self.zone}" if isinstance(self.zone, str) else ""
        part = str(self.part).replace("_", " ")
        source = f"the {part} of {self.inputs[0]}{zone}" if self.part else " and ".join(self.inputs)
        if self.aligns:
            return f"{self.inputs[0]} is the {part} of {self.target}{zone}"
        if not self.weights:
            return f"{self.target} {'is' if self.kind == 'part' else 'is looked up from'} {source}"
        *weights, constant = self.weights
        terms = sorted(zip(weights, self.inputs, strict=True), key=lambda term: term[0] < 0)
        if self.kind == "product":
            words = "".join(f" {'×' if w > 0 else '/'} {name}" * int(abs(w)) for w, name in terms)
            return f"{self.target} = " + f"{constant:.10g}{words}".removeprefix("1 × ")
        signed = [f"{w:+.10g} × {name}" for w, name in terms]
        signed += [f"{constant:+.10g}"] if constant else []
        spaced = [f"{'+' if s[0] == '+' else '−'} {s[1:].removeprefix('1 × ')}" for s in signed]
        return f"{self.target} = " + " ".join(spaced).removeprefix("+ ")


def date_part(seconds: np.ndarray, part: str, zone: Zone | None) -> np.ndarray:
    """Return the hour, weekday, year or the like of each instant, on the clocks of ``zone``."""
    known = np.isfinite(seconds)
    times = pd.Series(np.floor(np.where(known, seconds, 0)).astype(np.int64).view("datetime64[s]"))
    return np.where(known, getattr((in_zone(times, zone) if zone else times).dt, part), np.nan)


def cells_of(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Number the distinct combinations of values in order of appearance. NaN is a value too."""
    cells = np.zeros(len(columns[0]), np.int64)
    for values in columns:
        index, distinct = pd.factorize(values, use_na_sentinel=False)
        cells = pd.factorize(cells * len(distinct) + index)[0]
    return cells


def stored(columns: Sequence[np.ndarray]) -> Stored:
    """Return the distinct combinations, sorted, so that they tell nothing of the rows' order."""
    rows = np.column_stack(columns)[np.unique(cells_of(columns), return_index=True)[1]]
    ranked = rows[np.lexsort(rows.T)].tolist()
    return tuple(tuple(None if np.isnan(value) else value for value in row) for row in ranked)


def places(columns: Sequence[np.ndarray], known: Stored) -> np.ndarray:
    """Return each row's place among the known combinations, or −1."""
    keys = np.array(known, float).T
    cells = cells_of([np.append(*pair) for pair in zip(keys, columns, strict=True)])[len(known) :]
    return np.where(cells < len(known), cells, -1)


def kept_rows(column: EncodedColumn, values: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Mark the rows whose value the encoding may hold."""
    if isinstance(column.code, Categories):
        return values != RARE
    return column.type.stated | ~is_rare(values, groups)


def find_formulas(
    columns: Mapping[str, EncodedColumn], numbers: Floats, rows: Subset, groups: np.ndarray | None
) -> tuple[Formula, ...]:
    """Return the formulas that hold in the training rows, each after those of its inputs."""
    usable = {  # floats must tell a column's values apart
        name: column
        for name, column in columns.items()
        if column.code != EMPTY and not 0 < column.spacing < 2**-51 * np.nanmax(abs(numbers[name]))
    }
    search = _Search(usable, numbers, groups)
    search.date_parts()
    with np.errstate(all="ignore"):
        search.arithmetic(rows.at_most(_SEARCHED, np.random.default_rng(0)))
    search.look_ups()
    rank = [*graphlib.TopologicalSorter(search.needs).static_order()]
    return tuple(sorted(search.found, key=lambda formula: rank.index(formula.target)))


class _Search:
    """The formulas found so far. Each column gets one, and none may go in a circle."""

    def __init__(
        self, columns: Mapping[str, EncodedColumn], numbers: Floats, groups: np.ndarray | None
    ) -> None:
        self.columns, self.numbers, self.groups = columns, numbers, groups
        self.found: list[Formula] = []
        self.needs: dict[str, set[str]] = {}
        self.kept = {name: kept_rows(c, numbers[name], groups) for name, c in columns.items()}
        self.sizes = {name: len(np.unique(numbers[name])) for name in columns}
        self.varied = [name for name in columns if _varies(numbers[name], groups)]
        count = len(next(iter(numbers.values())))
        self.some = np.random.default_rng(0).permutation(count)[:_SCREENED]

    def _uses(self, name: str, other: str) -> bool:
        return name == other or any(self._uses(each, other) for each in self.needs.get(name, ()))

    def _add(self, formula: Formula | None) -> bool:
        """Keep a formula if it holds, with missing values as the training rows have them."""
        if formula is None or any(self._uses(name, formula.target) for name in formula.inputs):
            return False
        if not formula.aligns and (formula := self._with_gaps(formula)) is None:
            return False
        self.found.append(formula)
        self.needs.setdefault(formula.target, set()).update(formula.inputs)
        return True

    def _with_gaps(self, formula: Formula) -> Formula | None:
        values, column = self.numbers[formula.target], self.columns[formula.target]
        for fallback in ("zero", "missing") if formula.kind == "sum" else ("missing",):
            answer = dataclasses.replace(formula, fallback=fallback).answer(self.numbers)
            both = np.isfinite(answer) & ~np.isnan(values)
            slack = (_FLOAT32 if not column.spacing else 1e-14) * np.abs(values[both])
            slack += column.spacing * (0.5 + 1e-6) or _FLOAT32 * np.std(values[both])
            exact = formula.table or np.all(np.abs(answer - values)[both] <= slack)
            gaps = np.isnan(values) & np.isfinite(answer)
            drawn = np.isnan(answer) & ~np.isnan(values)
            lacking = np.any([np.isnan(self.numbers[name]) for name in formula.inputs], axis=0)
            if exact and both.sum() >= _EVIDENCE and (fallback != "zero" or (both & lacking).any()):
                fallback = "drawn" if drawn.any() else fallback
                return dataclasses.replace(formula, fallback=fallback, has_gaps=bool(gaps.any()))
        return None

    def date_parts(self) -> None:
        for date in (name for name in self.varied if self.columns[name].type.kind == "date"):
            zone = self._zone(date)
            for part in _PARTS:
                key = date_part(self.numbers[date], part, zone)
                for name in self._following([key], {date}):
                    self._date_part(Formula(name, "part", (date,), part=part, zone=zone), key)

    def _date_part(self, formula: Formula, key: np.ndarray) -> None:
        name, (date,), part = formula.target, formula.inputs, formula.part
        values = self.numbers[name]
        same = not np.isnan([key, values]).any() and len(np.unique(key)) == self.sizes[name]
        # A model learns nothing of the hour or weekday from a date, so it draws those itself.
        table = self._table([values], key, name, name) if same and part in _SECONDS else ()
        aligning = Formula(date, "look-up", (name,), (), table, part, formula.zone, aligns=True)
        if table and self._add(aligning):
            return
        if not (self.columns[name].type.ordered and self._add(formula)):
            table = self._table([key], values, date, name)
            self._add(dataclasses.replace(formula, kind="look-up", table=table) if table else None)

    def _zone(self, date: str) -> Zone | None:
        """Return the dates' zone, or for dates in UTC the one that a column of hours keeps."""
        column, seconds = self.columns[date], self.numbers[date]
        for name in self.varied if column.dtype.zone == "UTC" else ():
            hours, known = self.numbers[name], ~np.isnan(self.numbers[name] + seconds)
            if self.columns[name].type.kind == "integer" and 2 < self.sizes[name] <= 25:
                offsets = (hours - seconds // 3600 + 11)[known] % 24 * 3600 - 11 * 3600
                if len(distinct := np.unique(offsets)) == 1:
                    return float(distinct[0]) or "UTC"
                if len(distinct) == 2:
                    return zone_with(seconds[known].astype(np.int64), offsets)
        return column.dtype.zone

    def arithmetic(self, rows: Subset) -> None:
        names = [column.name for column in rows.columns]
        usable = [i for i in rows.ordered if names[i] in self.varied]
        undated = [i for i in usable if rows.columns[i].kind != "date"]

        def fineness(candidate: tuple[int, str]) -> tuple[float, tuple[int, str]]:
            """A result has more steps of its grid than its inputs, or else is larger, or later."""
            name, adds = names[candidate[0]], candidate[1] == "sum"
            steps = np.nanstd(self.numbers[name]) / (self.columns[name].spacing or 1e-12 * adds)
            return np.round(np.log2(steps)), candidate

        inputs = {"sum": usable, "product": undated}
        targets = likely_targets(rows)
        candidates = [(i, kind) for i in targets for kind in inputs if i in inputs[kind]]
        for i, kind in sorted(candidates, key=fineness, reverse=True):
            others = [j for j in inputs[kind] if not self._uses(names[j], names[i])]
            if others and names[i] not in self.needs:
                needed = sorted(linear_predictors(i, others, rows, kind == "product"))
                any(map(self._add, self._tidied(names[i], kind, [names[j] for j in needed])))

    def _tidied(self, target: str, kind: str, inputs: list[str]) -> Iterator[Formula]:
        """Yield what least squares finds, with the roundest weights first."""
        table = np.column_stack([self.numbers[name] for name in (*inputs, target)])
        adds, spacing = kind == "sum", self.columns[target].spacing
        fitted = table if adds else np.log(np.abs(table))
        table, fitted = (a[np.isfinite(fitted).all(axis=1)][:_SEARCHED] for a in (table, fitted))
        if not inputs or len(table) < _EVIDENCE + len(inputs) or not fitted.std(axis=0).all():
            return
        spreads = fitted.std(axis=0)
        scaled = (fitted - fitted.mean(axis=0)) / spreads
        found: np.ndarray = np.linalg.lstsq(scaled[:, :-1], scaled[:, -1])[0]
        least = np.std(scaled[:, :-1] @ found - scaled[:, -1]) * spreads[-1]
        found[np.abs(found) < 1e-9 + adds * spacing / spreads[-1] / 10] = 0
        found *= spreads[-1] / spreads[:-1]
        noise = (1e-13 if spacing else _FLOAT32) * np.abs(table[:, -1]).max()
        for weights in _roundings(found) if adds else [np.rint(found)]:
            used, own = tuple(itertools.compress(inputs, weights)), weights[weights != 0].tolist()
            if not used:
                return
            bare = Formula(target, kind, used, (*own, float(not adds)))
            answer = bare.answer(dict(zip(inputs, table.T, strict=False)))
            left, unit = (table[:, -1] - answer, answer**0) if adds else (table[:, -1], answer)
            constant = np.array([left @ unit / (unit @ unit)])
            # Rounder numbers must fit as well, or 90,000 seconds could pass for a day.
            allowed = min(1.2 * (least if adds else np.std(left - constant * unit)), spacing)
            allowed *= np.std(table[:, -1]) > 2 * spacing  # few values round to anything by chance
            for (rounded,) in [bare.weights[-1:], *_roundings(constant)]:
                if np.sqrt(np.mean((left - rounded * unit) ** 2)) <= allowed + noise:
                    yield dataclasses.replace(bare, weights=(*own, float(rounded)))

    def look_ups(self) -> None:
        few = [name for name in self.varied if self.sizes[name] <= _MOST_KEYS]
        keys = sorted((n for n in few if self.kept[n].mean() > _KEPT), key=self.sizes.__getitem__)
        for inputs in (*zip(keys), *itertools.combinations(keys[:_MOST_PAIRED], 2)):
            given = [self.numbers[name] for name in inputs]
            for name in self._following(given, set(inputs)):
                table = self._table(given, self.numbers[name], *inputs, name)
                self._add(Formula(name, "look-up", inputs, table=table) if table else None)

    def _following(self, keys: list[np.ndarray], others: set[str]) -> Iterator[str]:
        """Yield the free columns, last first, that a few rows show to be constant for each key."""
        cells = cells_of([key[self.some] for key in keys])
        first = np.unique(cells, return_index=True)[1][cells]
        again = first != np.arange(len(first))
        for name in reversed(self.varied if again.sum() >= _EVIDENCE / 2 else []):
            if name not in others | self.needs.keys() and self.sizes[name] <= _MOST_KEYS:
                values = self.numbers[name][self.some]
                by_chance = np.mean(np.abs(values - np.roll(values, 1)) > 0)
                if np.mean(np.abs(values - values[first])[again] > 0) <= by_chance / 20:
                    yield name

    def _table(self, keys: list[np.ndarray], values: np.ndarray, *names: str) -> Stored:
        """Return a look-up's common entries, if they serve nearly all the rows that can be drawn.

        ``names`` are the columns that it is made of; one that holds the values comes last.
        """
        public = all(self.columns[name].type.stated for name in names)
        # A rare category is never drawn, but a number like a rare one is.
        known = [self.kept[n] | self.columns[n].type.ordered for n in names[:-1]]
        drawn = np.all([~np.isnan(keys).any(axis=0), *known], axis=0)
        for rows in (drawn, drawn & ~np.isnan(values)):  # missing is an answer, or else a gap
            own = [np.nan_to_num(a[rows], nan=np.inf) for a in (*keys, values)]
            groups = None if self.groups is None else self.groups[rows]
            if not _varies(own[-1], groups):
                break
            key, entry = cells_of(own[:-1]), cells_of(own)
            ranked = np.lexsort([entry, np.bincount(entry)[entry]])[::-1]
            usual = entry == entry[ranked[np.unique(key[ranked], return_index=True)[1]]][key]
            common = public | (holders(entry, groups) >= FEWEST)[entry] & self.kept[names[-1]][rows]
            unusual = len(key) - np.bincount(cells_of(own[-1:])).max()
            if np.sum(~usual) <= _EXCEPTIONS * unusual and common.mean() >= _COVERED:
                table = stored([a[rows][usual & common] for a in (*keys, values)])
                # Keys that nearly fix each other would seldom be drawn in a listed combination.
                mixed = [np.roll(k[rows], i * len(entry) // 2) for i, k in enumerate(keys)]
                listed = places(mixed, tuple(each[:-1] for each in table)) >= 0
                return table if listed.mean() > 0.5 else ()
        return ()


def _varies(values: np.ndarray, groups: np.ndarray | None) -> bool:
    """Tell whether enough rows lack the commonest value. If not, a weight could be a rare value."""
    cells, present = cells_of([values]), ~np.isnan(values)
    unusual = present & (cells != np.bincount(cells, present, 1).argmax())
    return unusual.sum() >= _EVIDENCE and holders(unusual.astype(int), groups)[1] >= FEWEST


def _roundings(numbers: np.ndarray) -> Iterator[np.ndarray]:
    """Yield numbers to more and more digits, and as simple fractions such as 5/9 or 1/86400."""
    for digits in range(1, 16) if np.isfinite(numbers).all() else ():
        yield np.array([float(f"{number:.{digits}g}") for number in numbers])
        if digits == 3:
            simple = np.array([float(Fraction(n).limit_denominator(12)) for n in numbers])
            yield np.where(np.abs(numbers) < 1 / 12, 1 / np.round(1 / numbers), simple)
