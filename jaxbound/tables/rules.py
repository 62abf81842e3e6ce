"""The user's rules: functions of one row, with SQL's logic for missing values.

Python parses an expression. Only what is listed here is then evaluated, so it can neither look at
other rows nor run code.
"""

import ast
import functools
import operator
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxbound.data.rows import name_key
from jaxbound.tables.cells import BOOLEANS, TIMES
from jaxbound.tables.criteria import Criterion, Fitting
from jaxbound.tables.numerals import number_text
from jaxbound.tables.typed import Subset

_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Pow: operator.pow,
    ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: np.mod,
    ast.USub: operator.neg, ast.UAdd: operator.pos, ast.And: operator.and_, ast.Or: operator.or_,
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge,
}  # fmt: skip
_FUNCTIONS = (
    "abs", "sqrt", "exp", "expm1", "log", "log1p", "log10", "floor", "ceil", "sin", "cos", "tan",
    "arcsin", "arccos", "arctan", "arctan2", "sinh", "cosh", "tanh",
)  # fmt: skip
_ON_MISSING = ("isna", "isnull", "notna", "notnull", "fillna")
_METHODS = {  # by accessor
    "": (*_ON_MISSING, "abs", "round", "clip", "between", "isin"),
    "str": (
        "len", "lower", "upper", "strip", "slice", "count", "startswith", "endswith", "contains",
        "match", "fullmatch", "isdigit", "isalpha", "isalnum", "islower", "isupper",
    ),
    "dt": ("total_seconds", "normalize", "floor", "day_name", "month_name"),
}  # fmt: skip
_DATE_ALIASES = {"dayofweek": "day_of_week", "weekday": "day_of_week", "dayofyear": "day_of_year"}
_DATE_PARTS = (
    "year", "quarter", "month", "day", "hour", "minute", "second", "days", "seconds",
    *_DATE_ALIASES, *_DATE_ALIASES.values(),
)  # fmt: skip
_KEYWORDS = ("inclusive", "decimals", "lower", "upper", "case", "regex", "na", "start", "stop")
_CONSTANTS = {"inf": np.inf}
# As in pandas, backticks quote a name, and & and | bind as loosely as `and` and `or`.
_TOKENS = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`([^`]*)`|[&|]""")
_ONE_ROW = (
    "a rule is a function of one row, so it can use no aggregate, rank or shift, and runs no other "
    "code; write the number itself, or see docs/checks.md for what a rule may use"
)

Term = Callable[[pd.DataFrame], Any]

_PLAIN_NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?"
_ENOUGH = 1000

RowTest: TypeAlias = Callable[[pd.DataFrame], ArrayLike]
RuleSpec: TypeAlias = str | RowTest | Sequence[str | RowTest] | Mapping[str, str | RowTest]
_SINGLE_ROWS = 16


class Expression:
    """A parsed expression, and the columns that it names.

    Raises:
        ValueError: for a syntax error, an unknown column, or anything but a function of one row.

    >>> import pandas as pd
    >>> rule = Expression("0 <= `Unit Price` < 10", ["unit price"])
    >>> rule.columns, rule(pd.DataFrame({"unit price": [3, -1, None]})).tolist()
    (['unit price'], [True, False, <NA>])
    """

    def __init__(self, text: str, names: Sequence[str]) -> None:
        self._names = {name_key(name): name for name in names}
        self._quoted: dict[str, str] = {}
        self.columns: list[str] = []
        try:
            tree = ast.parse(_TOKENS.sub(self._as_python, text).strip(), mode="eval")
            self._term = self._compiled(tree.body)
        except (SyntaxError, RecursionError) as error:
            raise ValueError(
                f"it has a syntax error ({getattr(error, 'msg', 'too long')}); write a pandas "
                "expression such as end >= start, with == for equality and `backticks` around a "
                "name with spaces"
            ) from None
        if not self.columns:
            raise ValueError("it names no column")

    def __call__(self, frame: pd.DataFrame) -> pd.Series:
        return self._term(frame)

    def _as_python(self, token: re.Match[str]) -> str:
        if token[1] is None:
            return {"&": " and ", "|": " or "}.get(token[0], token[0])
        stand_in = f"_quoted_{len(self._quoted)}_"
        self._quoted[stand_in] = token[1]
        return f" {stand_in} "

    def _compiled(self, node: ast.expr) -> Term:
        match node:
            case ast.Constant(value=int() | float() | str() as value):
                constant = np.float64(value) if type(value) is int and value < 2**53 else value
                return lambda frame: constant  # floats overflow, where integers would grow
            case ast.Name(id=name):
                return self._column(self._quoted.get(name, name))
            case ast.UnaryOp(op=ast.Not() | ast.Invert()):
                return self._applied(lambda value: ~_truth(value), node.operand)
            case ast.UnaryOp():
                return self._applied(_OPERATORS[type(node.op)], node.operand)
            case ast.BinOp() if type(node.op) in _OPERATORS:
                return self._applied(_OPERATORS[type(node.op)], node.left, node.right)
            case ast.BoolOp():
                join = _OPERATORS[type(node.op)]
                return self._applied(
                    lambda *a: functools.reduce(join, map(_truth, a)), *node.values
                )
            case ast.Compare():
                links = zip(
                    [node.left, *node.comparators], node.ops, node.comparators, strict=False
                )
                terms = [self._comparison(*link) for link in links]
                return lambda frame: functools.reduce(operator.and_, (t(frame) for t in terms))
            case ast.Call(func=ast.Name(id=name), keywords=[]) if name in _FUNCTIONS:
                if len(node.args) == getattr(np, name).nin:  # one more would be written to
                    return self._applied(getattr(np, name), *node.args)
            case ast.Call(func=ast.Attribute() as method):
                return self._method(node, method)
            case ast.Attribute(value=ast.Attribute(attr="dt") as dates) if node.attr in _DATE_PARTS:
                part = _DATE_ALIASES.get(node.attr, node.attr)
                return self._applied(lambda cells: getattr(cells.dt, part), dates.value)
        raise self._refusal(node)

    def _applied(self, function: Callable[..., Any], *nodes: ast.expr) -> Term:
        terms = [*map(self._compiled, nodes)]
        return lambda frame: function(*(term(frame) for term in terms))

    def _column(self, spelled: str) -> Term:
        if (name := self._names.get(name_key(spelled))) is not None:
            self.columns += [] if name in self.columns else [name]
            return lambda frame: frame[name]
        if spelled in _CONSTANTS:
            return lambda frame: _CONSTANTS[spelled]
        raise ValueError(f"there is no column {spelled!r} among {[*self._names.values()]}")

    def _comparison(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Term:
        listed = isinstance(right, ast.List | ast.Tuple | ast.Set)
        if listed and isinstance(op, ast.In | ast.NotIn | ast.Eq | ast.NotEq):
            values, wanted = self._literal(right), isinstance(op, ast.In | ast.Eq)
            return self._applied(lambda x: _known(_among(x, values) == wanted, x), left)
        if type(op) not in _OPERATORS:
            raise self._refusal(ast.Compare(left, [op], [right]))
        return self._applied(functools.partial(_compared, _OPERATORS[type(op)]), left, right)

    def _method(self, call: ast.Call, method: ast.Attribute) -> Term:
        owner, accessor, name = method.value, "", method.attr
        if isinstance(owner, ast.Attribute) and owner.attr in _METHODS:
            accessor = owner.attr
            owner = owner.value
        if name not in _METHODS[accessor] or any(k.arg not in _KEYWORDS for k in call.keywords):
            raise self._refusal(call)
        options = {str(keyword.arg): self._literal(keyword.value) for keyword in call.keywords}
        takes_columns = not accessor and name in ("between", "clip", "fillna")
        constants = [] if takes_columns else [*map(self._literal, call.args)]

        def apply(cells: pd.Series, *others: Any) -> pd.Series:
            if name == "isin":
                return _known(_among(cells, *constants, **options), cells)
            source = _text(cells) if accessor == "str" else cells
            found = getattr(getattr(source, accessor) if accessor else source, name)
            result = found(*others, *constants, **options)
            return result if name in _ON_MISSING else _known(result, cells, *others)

        return self._applied(apply, owner, *(call.args if takes_columns else ()))

    def _literal(self, node: ast.expr) -> Any:
        try:
            return ast.literal_eval(node)
        except (ValueError, TypeError):
            raise self._refusal(node) from None

    def _refusal(self, node: ast.expr) -> ValueError:
        text = ast.unparse(node)
        for stand_in, name in self._quoted.items():
            text = text.replace(stand_in, f"`{name}`")
        return ValueError(f"{text} is not allowed: {_ONE_ROW}")


def _is_numeric(value: Any) -> bool:
    return isinstance(value, int | float) or getattr(value, "dtype", np.dtype(object)).kind in "fiu"


def _is_text(value: Any) -> bool:
    return isinstance(value, str) or getattr(value, "dtype", None) == "string"


def _refuse_mixed(first: Any, second: Any) -> None:
    """Pandas would call them unequal in every row."""
    if any(_is_numeric(a) and _is_text(b) for a, b in ((first, second), (second, first))):
        raise TypeError(
            "it compares numbers with text; put quotes around text, and none on numbers"
        )


def _compared(compare: Callable[[Any, Any], Any], first: Any, second: Any) -> Any:
    _refuse_mixed(first, second)
    return _known(compare(first, second), first, second)


def _among(cells: pd.Series, values: Sequence[Any]) -> pd.Series:
    for value in values:
        _refuse_mixed(cells, value)
    return functools.reduce(operator.or_, (cells == v for v in values), cells != cells)


def _known(result: Any, *operands: Any) -> Any:
    """A truth value is unknown where an operand is missing."""
    if not isinstance(result, pd.Series) or result.dtype.kind != "b":
        return result
    unknown = np.any([o.isna() for o in operands if isinstance(o, pd.Series)], axis=0)
    return result.astype("boolean").mask(unknown)


def _truth(value: Any) -> Any:
    if _is_numeric(value):
        return _known(value != 0, value)
    return value.astype("boolean")


def _text(cells: pd.Series) -> pd.Series:
    """Codes that are all digits were read as numbers, and still have a length and a pattern."""
    if not _is_numeric(cells):
        return cells
    return cells.map(number_text, na_action="ignore").astype("string")


class FrameReader:
    """Numbers are floats, dates are datetimes, and categories are strings, or booleans or floats
    if all the fitted ones are."""

    def __init__(self, fitted: Subset) -> None:
        self._fitted = fitted.take(np.arange(min(len(fitted), _ENOUGH)))
        self._positions = {column.name: i for i, column in enumerate(fitted.columns)}

    @property
    def names(self) -> list[str]:
        """Every column that a rule may use, in the real rows' order."""
        places = {name_key(name): i for i, name in enumerate(self._fitted.given.columns)}
        names = *self._positions, *self._fitted.set_aside
        return sorted(names, key=lambda name: places.get(name_key(name), 0))

    def frame(self, rows: Subset, names: Collection[str]) -> pd.DataFrame:
        """Return these columns, as far as the rows have them."""
        present = [name for name in names if name in self._positions or rows.has(name)]
        return pd.DataFrame({name: self._column(rows, name) for name in present})

    def _column(self, rows: Subset, name: str) -> pd.Series:
        i = self._positions.get(name)
        if i is not None and rows.columns[i].ordered:
            return self._ordered(rows, i)
        text, fitted = self._text(rows, name), self._text(self._fitted, name).dropna()
        if len(fitted) and fitted.isin(BOOLEANS).all():
            return (text == "true").astype("boolean").where(text.isin(BOOLEANS))
        if len(fitted) and fitted.str.fullmatch(_PLAIN_NUMBER).all():
            return pd.to_numeric(text, errors="coerce").astype("Float64").astype(float)
        return text

    def _text(self, rows: Subset, name: str) -> pd.Series:
        i = self._positions.get(name)
        cells = rows.text(name) if i is None else rows.categories(i)
        return pd.Series(cells, dtype="string").mask(cells == "")

    def _ordered(self, rows: Subset, i: int) -> pd.Series:
        column, exact = rows.columns[i], rows.exact(i)
        if column.kind not in TIMES:
            return pd.Series(exact.real)
        seconds = np.nan_to_num(exact.real)
        whole = np.floor(seconds)
        rest = np.round((seconds - whole) * 1e6 + np.nan_to_num(exact.imag) / 1000)
        ticks = (whole.astype(np.int64) * 10**6 + rest.astype(np.int64)).astype("timedelta64[us]")
        ticks[np.isnan(exact)] = np.timedelta64("NaT", "us")
        if column.kind == "duration":
            return pd.Series(ticks)
        dates = pd.Series(np.datetime64(0, "us") + ticks)
        if not column.zoned:
            return dates
        given = self._fitted.given.select([column.name]).cells.dtypes.iloc[0]
        return dates.dt.tz_localize("UTC").dt.tz_convert(getattr(given, "tz", "UTC"))


class Rule(NamedTuple):
    """Something that good rows satisfy. ``holds`` maps a frame to one truth value a row."""

    name: str
    columns: tuple[str, ...]
    holds: RowTest

    def broken(self, frame: pd.DataFrame) -> np.ndarray:
        """Mark the rows where the answer is false. One that is missing breaks nothing."""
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

    def refuse_unless_by_row(self, frame: pd.DataFrame, parts: Sequence[np.ndarray]) -> np.ndarray:
        """Return :meth:`broken`, if evaluating these parts alone gives the same answers."""
        whole = self.broken(frame)
        if any(len(at) and (self.broken(frame.iloc[at]) != whole[at]).any() for at in parts):
            raise ValueError(
                f"the rule {self.name!r} changes its answers when the rows are evaluated in parts, "
                "so it is no function of one row; it can use no aggregate, rank or shift"
            )
        return whole


def read_rules(named: Mapping[str, str | RowTest], rows: Subset) -> tuple[Rule, ...]:
    """Parse what :func:`named_rules` returned, and try each rule on some real rows.

    Raises:
        ValueError: for a rule that cannot be evaluated, or that is no function of one row.
    """
    reader = FrameReader(rows)
    frame = reader.frame(rows, reader.names)
    return tuple(_tried(name, rule, frame) for name, rule in named.items())


def rule_criteria(rules: Sequence[Rule], fitting: Fitting) -> Iterator[Criterion]:
    """Count the rows that break each rule."""
    for rule in rules:
        test = functools.partial(_broken, rule, FrameReader(fitting.rows))
        yield Criterion(rule.columns, f"break the rule {rule.name!r}", test, rule.name)


def _broken(rule: Rule, reader: FrameReader, rows: Subset) -> np.ndarray:
    if isinstance(rule.holds, Expression):
        return rule.broken(reader.frame(rows, rule.columns))
    halves = np.array_split(np.arange(len(rows)), 2)
    return rule.refuse_unless_by_row(reader.frame(rows, reader.names), halves)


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
    parts = [*np.array_split(every, 2), *singles, np.tile(every[::-1], 2)]
    rule.refuse_unless_by_row(frame, parts)
    return rule._replace(columns=_columns_used(rule, frame.head(_SINGLE_ROWS)))


def _columns_used(rule: Rule, frame: pd.DataFrame) -> tuple[str, ...]:
    """Return the columns that a callable rule depends on."""

    def matters(name: str) -> bool:
        try:
            return bool((rule.broken(frame.drop(columns=name)) != whole).any())
        except ValueError:
            return True

    whole = rule.broken(frame)
    return tuple(filter(matters, frame.columns))
