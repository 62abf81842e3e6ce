"""The user's rules, which are functions of one row, and the typed frames that they are given."""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxbound.data.rows import LARGEST_EXACT, name_key
from jaxbound.tables.cells import BOOLEANS, TIMES, Cells, ColumnType
from jaxbound.tables.criteria import Criterion, Fitting
from jaxbound.tables.dates import read_offsets
from jaxbound.tables.dtypes import in_zone, zone_of
from jaxbound.tables.expressions import Expression
from jaxbound.tables.raw_table import as_raw_table
from jaxbound.tables.typed import Subset

_PLAIN_NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?"
_ENOUGH, _SINGLE_ROWS = 1000, 16
_YEAR_2030 = pd.Timestamp("2030").timestamp()  # spreadsheets read 30 as 1930, and pandas as 2030

RowTest: TypeAlias = Callable[[pd.DataFrame], ArrayLike]
RuleSpec: TypeAlias = str | RowTest | Sequence[str | RowTest] | Mapping[str, str | RowTest]


class FrameReader:
    """Makes typed frames of rows, alike for files and frames.

    Categories are strings, or booleans or numbers if all the fitted ones are. They have an order if
    the fitted ones came with one. Dates keep the time of day at which they were written.

    Attributes:
        names: every column that a rule may use, in the real rows' order.
    """

    def __init__(self, fitted: Subset) -> None:
        self._fitted = fitted
        self._positions = {column.name: i for i, column in enumerate(fitted.columns)}
        places = {name_key(name): i for i, name in enumerate(fitted.given.columns)}
        names = *self._positions, *fitted.set_aside
        self.names = sorted(names, key=lambda name: places.get(name_key(name), 0))

    def frame(self, rows: Subset, names: Collection[str]) -> pd.DataFrame:
        """Return these columns, as far as the rows have them."""
        present = [name for name in names if name in self._positions or rows.has(name)]
        return pd.DataFrame({name: self._column(rows, name) for name in present})

    def _column(self, rows: Subset, name: str) -> pd.Series:
        i = self._positions.get(name)
        if i is not None and rows.columns[i].ordered:
            timed = rows.columns[i].kind in TIMES
            return _times(rows, i) if timed else _numbers(rows.exact(i), rows.columns[i].kind)
        own, fitted = (r.text(name) if i is None else r.categories(i) for r in (rows, self._fitted))
        column, given = _categories(own, fitted), self._fitted.given
        if i is None or not (given.has(name) and getattr(given.plain(name).dtype, "ordered", 0)):
            return column
        listed = pd.Series(given.plain(name).cat.categories, name=name)
        labels = rows.columns[i].decided.categories(Cells(as_raw_table(name, listed), name))
        order = _categories(labels, fitted).dropna()
        if order.dtype.kind != "O" and order.is_monotonic_increasing:
            return column
        every = pd.concat([order, column.dropna()]).unique()  # a new one has no place in the order
        return column.astype(pd.CategoricalDtype(every, ordered=len(every) == order.nunique()))


def _categories(cells: np.ndarray, fitted: np.ndarray) -> pd.Series:
    text = pd.Series(cells, dtype="string").mask(cells == "")
    known = pd.Series(pd.unique(fitted[fitted != ""])[:_ENOUGH])
    if len(known) and known.isin(BOOLEANS).all():
        typed = (text == "true").astype("boolean").where(text.isin(BOOLEANS))
    elif len(known) and known.str.fullmatch(_PLAIN_NUMBER).all():
        read = Cells(as_raw_table("the rule", text.to_frame("cells")), "cells")
        typed = _numbers(np.where(read.codes, np.nan, read.values)[read.index], "integer")
        text = text.mask(read.missing[read.index])
    else:
        return text
    words = typed.isna() & text.notna()  # as missing values, these would break no rule
    return typed.astype(object).mask(words, text) if words.any() else typed


def _numbers(exact: np.ndarray, kind: str) -> pd.Series:
    """Return floats or int64, as pandas reads them, unless that would round an integer."""
    missing, values = np.isnan(exact), np.nan_to_num(exact.real)
    largest, rest = np.abs(values).max(initial=0), np.nan_to_num(exact.imag)
    whole = kind == "integer" and largest < 2**63 and not (values % 1).any()
    if whole and (largest >= LARGEST_EXACT or not missing.any()):
        integers = pd.Series(values.astype(np.int64) + rest.astype(np.int64))
        return integers.astype("Int64").mask(missing) if missing.any() else integers
    if not rest.any():
        return pd.Series(exact.real)
    return pd.Series([int(v.real) + int(v.imag) if v.imag else v.real for v in exact], dtype=object)


def _times(rows: Subset, i: int) -> pd.Series:
    column, exact = rows.columns[i], np.nan_to_num(rows.exact(i))
    unit, size = ("ns", 1) if (exact.imag % 1000).any() and abs(exact).max() < 9e9 else ("us", 1000)
    whole = np.floor(exact.real)
    rest = np.round(((exact.real - whole) * 1e9 + exact.imag) / size).astype(np.int64)
    base = "datetime64" if column.kind == "date" else "timedelta64"
    ticks = whole.astype(np.int64) * (10**9 // size) + rest
    times = pd.Series(ticks.view(f"{base}[{unit}]")).mask(np.isnan(rows.values(i)))
    zoned = column.decided.zoned
    return _as_written(times, rows.cells(column.name), column.decided) if zoned else times


def _as_written(utc: pd.Series, cells: Cells, decided: ColumnType) -> pd.Series:
    """Give instants their own zone, or one with all their offsets. Else each keeps its offset."""
    if zone := getattr(cells.dtype, "tz", None):
        return utc.dt.tz_localize("UTC").dt.tz_convert(zone)
    local, offsets = in_zone(utc, zone_of(cells, decided) or "UTC"), read_offsets(cells.text)
    found = (local.dt.tz_localize(None) - utc).dt.total_seconds()
    if not (abs(found - offsets[cells.index]) > 0).any():
        return local
    parts = utc.groupby(np.nan_to_num(offsets[cells.index]))
    return pd.concat(in_zone(part, offset).astype(object) for offset, part in parts).sort_index()


class Rule(NamedTuple):
    """Something that good rows satisfy. ``holds`` maps a frame to one truth value a row."""

    name: str
    columns: tuple[str, ...]
    holds: RowTest

    def broken(self, frame: pd.DataFrame, parts: Sequence[np.ndarray] = ()) -> np.ndarray:
        """Mark the rows where the answer is false. Each of the ``parts`` alone must agree."""
        try:
            with np.errstate(all="ignore"):
                answer = self.holds(frame.reset_index(drop=True).copy())
        except Exception as error:
            raise ValueError(
                f"the rule {self.name!r} cannot be evaluated: {type(error).__name__}: {error}"
            ) from error
        if np.shape(answer) != (len(frame),):
            raise ValueError(
                f"the rule {self.name!r} must give one answer for each row, and gave the shape "
                f"{np.shape(answer)} for {len(frame):,} rows; an aggregate is no rule"
            )
        answer = pd.Series(answer)
        if pd.api.types.infer_dtype(answer.dropna()) != "boolean" and answer.notna().any():
            raise ValueError(
                f"the rule {self.name!r} must be true or false in each row, and gave "
                f"{answer.dtype}; compare it with something, as in price >= 0"
            )
        broken = ~answer.astype("boolean").to_numpy(bool, na_value=True)
        if any(len(at) and (self.broken(frame.iloc[at]) != broken[at]).any() for at in parts):
            raise ValueError(
                f"the rule {self.name!r} changes its answers when the rows are evaluated in parts, "
                "so it is no function of one row; it can use no aggregate, rank or shift"
            )
        return broken


def read_rules(named: Mapping[str, str | RowTest], rows: Subset) -> tuple[Rule, ...]:
    """Parse what :func:`named_rules` returned, and try each rule on some real rows.

    Raises:
        ValueError: for a rule that cannot be evaluated, or that is no function of one row.
    """
    reader = FrameReader(rows)
    frame = reader.frame(rows, reader.names)
    rules = tuple(_tried(name, rule, frame) for name, rule in named.items())
    used = {name for rule in rules for name in rule.columns}
    for column in rows.columns:
        if column.kind == "date" and column.name in used:
            dates = column.decided.dates(cells := rows.cells(column.name))
            cells.refuse(
                dates.short_year & (dates.instants.real >= _YEAR_2030),
                "could be in either century, and a rule depends on which",
                "write the years with four digits",
            )
    return rules


def rule_criteria(rules: Sequence[Rule], fitting: Fitting) -> Iterator[Criterion]:
    """Count the rows that break each rule."""

    def broken(rule: Rule, rows: Subset) -> np.ndarray:
        reader = FrameReader(fitting.rows)
        if isinstance(rule.holds, Expression):
            return rule.broken(reader.frame(rows, rule.columns))
        return rule.broken(reader.frame(rows, reader.names), np.array_split(range(len(rows)), 2))

    for rule in rules:
        event = f"break the rule {rule.name!r}"
        yield Criterion(rule.columns, event, functools.partial(broken, rule), rule.name)


def named_rules(rules: RuleSpec | None) -> dict[str, str | RowTest]:
    """Return ``rules=``, in any of its forms, as a dict by name."""
    if rules is None:
        return {}
    if isinstance(rules, Mapping):
        return {str(name): rule for name, rule in rules.items()}
    named: dict[str, str | RowTest] = {}
    listed = rules if isinstance(rules, Collection) and not isinstance(rules, str) else [rules]
    for position, rule in enumerate(listed, 1):
        name = rule if isinstance(rule, str) else getattr(rule, "__name__", "")
        is_new = isinstance(rule, str) or (name.isidentifier() and name not in named)
        named[name if is_new else f"rule {position}"] = rule
    return named


def _tried(name: str, given: str | RowTest, frame: pd.DataFrame) -> Rule:
    if isinstance(given, str):
        try:
            expression = Expression(given, [*frame.columns])
        except ValueError as error:
            raise ValueError(f"the rule {given!r}: {error}") from None
        rule = Rule(name, tuple(expression.columns), expression)
        rule.broken(frame)
        return rule
    if not callable(given):
        raise ValueError(f"a rule is an expression or a function of a frame, got {given!r}")
    # Halves show aggregates, single rows show shifts and ranks, and doubled rows show counts.
    rule, every = Rule(name, (), given), np.arange(len(frame))
    singles = every[:: -(-len(every) // _SINGLE_ROWS), None]
    rule.broken(frame, [*np.array_split(every, 2), *singles, np.tile(every[::-1], 2)])
    expected = rule.broken(few := frame.head(_SINGLE_ROWS))

    def matters(name: str) -> bool:
        try:
            return bool((rule.broken(few.drop(columns=name)) != expected).any())
        except ValueError:
            return True

    return rule._replace(columns=tuple(filter(matters, frame.columns)))
