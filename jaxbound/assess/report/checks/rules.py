"""The user's rules: read and tried before any work, and then counted like any other check."""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from jaxbound.assess.report.checks.criterion import Criterion, Fitting
from jaxbound.assess.report.checks.expressions import Expression
from jaxbound.assess.report.checks.frames import FrameReader
from jaxbound.assess.report.checks.typed_rows import TypedRows, trial_rows
from jaxbound.assess.report.inputs import Inputs

if TYPE_CHECKING:
    import pandas as pd

RowTest: TypeAlias = Callable[["pd.DataFrame"], ArrayLike]
RuleSpec: TypeAlias = str | RowTest | Sequence[str | RowTest] | Mapping[str, str | RowTest]
_SINGLE_ROWS = 16


class Rule(NamedTuple):
    """Something that good rows satisfy. ``holds`` maps a frame to one truth value a row."""

    name: str
    columns: tuple[str, ...]
    holds: RowTest

    def broken(self, frame: "pd.DataFrame") -> np.ndarray:
        """Mark the rows where the answer is false. One that is missing breaks nothing."""
        import pandas as pd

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
        return ~answer.astype("boolean").to_numpy(bool, na_value=True)

    def refuse_unless_by_row(
        self, frame: "pd.DataFrame", parts: Sequence[np.ndarray]
    ) -> np.ndarray:
        """Return :meth:`broken`, if evaluating these parts alone gives the same answers."""
        whole = self.broken(frame)
        if any(len(at) and (self.broken(frame.iloc[at]) != whole[at]).any() for at in parts):
            raise ValueError(
                f"the rule {self.name!r} changes its answers when the rows are evaluated in parts, "
                "so it is no function of one row; it can use no aggregate, rank or shift"
            )
        return whole


def read_rules(
    rules: RuleSpec | None,
    inputs: Inputs,
    types: Mapping[str, str] | None,
    exclude: Collection[str],
) -> tuple[Rule, ...]:
    """Parse the rules, and try each on some real rows.

    Raises:
        ValueError: for a rule that cannot be evaluated, or that is no function of one row.
    """
    named = _named(rules)
    if not named:
        return ()
    rows = trial_rows("rules", inputs, types, exclude)
    reader = FrameReader(rows)
    frame = reader.frame(rows, reader.names)
    return tuple(_tried(name, rule, frame) for name, rule in named.items())


def rule_criteria(rules: Sequence[Rule], fitting: Fitting) -> Iterator[Criterion]:
    """Count the rows that break each rule."""
    for rule in rules:
        test = functools.partial(_broken, rule, FrameReader(fitting.rows))
        yield Criterion(rule.columns, f"break the rule {rule.name!r}", test, rule.name)


def _broken(rule: Rule, reader: FrameReader, rows: TypedRows) -> np.ndarray:
    if isinstance(rule.holds, Expression):
        return rule.broken(reader.frame(rows, rule.columns))
    halves = np.array_split(np.arange(len(rows)), 2)
    return rule.refuse_unless_by_row(reader.frame(rows, reader.names), halves)


def _named(rules: RuleSpec | None) -> dict[str, str | RowTest]:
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


def _tried(name: str, given: str | RowTest, frame: "pd.DataFrame") -> Rule:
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
    parts = [*np.array_split(every, 2), *singles, np.tile(every[::-1], 2)]
    rule.refuse_unless_by_row(frame, parts)
    return rule._replace(columns=_columns_used(rule, frame.head(_SINGLE_ROWS)))


def _columns_used(rule: Rule, frame: "pd.DataFrame") -> tuple[str, ...]:
    """Those without which a function fails or answers otherwise."""

    def matters(name: str) -> bool:
        try:
            return bool((rule.broken(frame.drop(columns=name)) != whole).any())
        except ValueError:
            return True

    whole = rule.broken(frame)
    return tuple(filter(matters, frame.columns))
