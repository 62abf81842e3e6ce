"""Rules written as pandas expressions, with SQL's logic for missing values.

Python parses an expression. Only what is listed here is then evaluated, so it can neither look at
other rows nor run code. Where pandas would give a misleading answer, or none, it is refused.
"""

import ast
import functools
import math
import operator
import re
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import regex

from jaxbound.data.rows import name_key
from jaxbound.tables.cells import BOOLEANS
from jaxbound.tables.numerals import number_text

_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Pow: operator.pow,
    ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod,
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
_SEARCHES = {"contains": "search", "match": "match", "fullmatch": "fullmatch", "count": "findall"}
_SECONDS, _SECONDS_A_TEXT, _MOST_REPEATS = 2, 1e-4, 10**6  # for a regular expression
# As in pandas, backticks quote a name, and & and | bind as loosely as `and` and `or`.
_TOKENS = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`([^`]*)`|[&|]""")
_ONE_ROW = (
    "a rule is a function of one row, so it can use no aggregate, rank or shift, and runs no other "
    "code; write the number itself, or see docs/checks.md for what a rule may use"
)

Term = Callable[[pd.DataFrame], Any]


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
        self._used: list[str] = []
        try:
            tree = ast.parse(_TOKENS.sub(self._as_python, text).strip(), mode="eval")
            self._term = self._compiled(tree.body)
        except (SyntaxError, RecursionError) as error:
            raise ValueError(
                f"it has a syntax error ({getattr(error, 'msg', 'too long')}); write a pandas "
                "expression such as end >= start, with == for equality and `backticks` around a "
                "name with spaces"
            ) from None
        self.columns = [*dict.fromkeys(self._used)]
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
                return lambda frame: value
            case ast.Name(id=name):
                return self._column(self._quoted.get(name, name))
            case ast.UnaryOp(op=ast.Not() | ast.Invert()):
                return self._applied(lambda value: ~_truth(value, numbers=False), node.operand)
            case ast.UnaryOp():
                return self._applied(_OPERATORS[type(node.op)], node.operand)
            case ast.BinOp() if type(node.op) in _OPERATORS:
                compute = functools.partial(_arithmetic, _OPERATORS[type(node.op)])
                return self._applied(compute, node.left, node.right)
            case ast.BoolOp():
                join, terms = _OPERATORS[type(node.op)], [*map(self._compiled, node.values)]
                return lambda frame: functools.reduce(join, (_truth(t(frame)) for t in terms))
            case ast.Compare():
                lefts = node.left, *node.comparators
                links = [*map(self._comparison, lefts, node.ops, node.comparators)]
                return lambda frame: functools.reduce(operator.and_, (t(frame) for t in links))
            case ast.Call(func=ast.Name(id=name), keywords=[]) if name in _FUNCTIONS:
                if len(node.args) == getattr(np, name).nin:  # one more would be written to
                    return self._applied(getattr(np, name), *node.args)
            case ast.Call(func=ast.Attribute() as method):
                return self._method(node, method)
            case ast.Attribute(value=ast.Attribute(attr="dt") as dates) if node.attr in _DATE_PARTS:
                part = _DATE_ALIASES.get(node.attr, node.attr)
                return self._applied(lambda cells: getattr(_clock(cells).dt, part), dates.value)
        raise self._refusal(node)

    def _applied(self, function: Callable[..., Any], *nodes: ast.expr) -> Term:
        """Apply a function to terms. A truth value is unknown where one of them is missing."""
        start = len(self._used)
        terms, names = [*map(self._compiled, nodes)], self._used[start:]

        def applied(frame: pd.DataFrame) -> Any:
            result = function(*(operands := [term(frame) for term in terms]))
            if not isinstance(result, pd.Series) or result.dtype.kind != "b":
                return result
            gaps = np.any([each.isna() for each in operands if np.ndim(each)], axis=0)
            # A NaN that was computed from whole cells, as by 0 / 0, gets pandas' answer.
            return result.astype("boolean").mask(gaps & frame[names].isna().any(axis=1))

        return applied

    def _column(self, spelled: str) -> Term:
        if (name := self._names.get(name_key(spelled))) is not None:
            self._used.append(name)
            return lambda frame: frame[name]
        if spelled == "inf":
            return lambda frame: np.inf
        raise ValueError(f"there is no column {spelled!r} among {[*self._names.values()]}")

    def _comparison(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Term:
        listed = isinstance(right, ast.List | ast.Tuple | ast.Set)
        if listed and isinstance(op, ast.In | ast.NotIn | ast.Eq | ast.NotEq):
            values, wanted = self._literal(right), isinstance(op, ast.In | ast.Eq)
            return self._applied(lambda x: _among(x, values) == wanted, left)
        if type(op) not in _OPERATORS:
            raise self._refusal(ast.Compare(left, [op], [right]))
        return self._applied(functools.partial(_compared, _OPERATORS[type(op)]), left, right)

    def _method(self, call: ast.Call, method: ast.Attribute) -> Term:
        owner, accessor, name = method.value, "", method.attr
        if isinstance(owner, ast.Attribute) and owner.attr in _METHODS:
            accessor, owner = owner.attr, owner.value
        if name not in _METHODS[accessor] or any(k.arg not in _KEYWORDS for k in call.keywords):
            raise self._refusal(call)
        options = {str(keyword.arg): self._literal(keyword.value) for keyword in call.keywords}
        takes_columns = not accessor and name in ("between", "clip", "fillna")
        constants = [] if takes_columns else [*map(self._literal, call.args)]

        def apply(cells: pd.Series, *others: Any) -> pd.Series:
            if name == "isin":
                return _among(cells, *constants, **options)
            if name in ("between", "clip"):
                _refuse_unordered(cells)
            else:
                cells = _text(cells) if accessor == "str" else _plain(cells)
                cells = _clock(cells) if name in ("day_name", "month_name") else cells
            if name in _SEARCHES:
                return _searched(cells, name, *constants, **options)
            found = getattr(getattr(cells, accessor) if accessor else cells, name)
            return found(*others, *constants, **options)

        nodes = owner, *(call.args if takes_columns else ())
        if name not in _ON_MISSING and "na" not in options:
            return self._applied(apply, *nodes)
        terms = [*map(self._compiled, nodes)]  # these answer for a missing value themselves
        return lambda frame: apply(*(term(frame) for term in terms))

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


def _is_object(value: Any) -> bool:
    """Tell whether a column holds huge integers, numbers among words, or dates of many offsets."""
    return isinstance(value, pd.Series) and value.dtype == object


def _refuse_unordered(*values: Any) -> None:
    dtypes = [getattr(value, "dtype", None) for value in values]
    if any(isinstance(dtype, pd.CategoricalDtype) and not dtype.ordered for dtype in dtypes):
        raise TypeError("some rows have a category that the real rows' order lacks; use isin")
    if all(map(_is_text, values)):
        raise TypeError(
            "it orders text, which would go by the alphabet; use isin, or give the column a type "
            "or ordered categories"
        )


def _plain(value: Any) -> Any:
    """Take the order off categories, so that they compare with any other value."""
    dtype = getattr(value, "dtype", None)
    if not isinstance(dtype, pd.CategoricalDtype):
        return value
    return value.astype(float if _is_numeric(dtype.categories) else dtype.categories.dtype)


def _comparable(value: Any, other: Any) -> Any:
    """Spell a value as the cells do. Refuse text beside numbers, which pandas calls unequal."""
    kind = other.dtype.kind if np.ndim(other) else None
    if _is_text(value) and (_is_numeric(other) or _is_object(other) or kind == "b"):
        raise TypeError(
            "it compares numbers with text; put quotes around text, and none on numbers, True "
            "or False. Dates of many offsets compare only with other columns"
        )
    return value.lower() if isinstance(value, str) and value.lower() in BOOLEANS else value


def _compared(compare: Callable[[Any, Any], Any], first: Any, second: Any) -> Any:
    if compare in (operator.eq, operator.ne):
        first, second = _plain(first), _plain(second)
    else:
        _refuse_unordered(first, second)
    return compare(_comparable(first, second), _comparable(second, first))


def _among(cells: pd.Series, values: Sequence[Any]) -> pd.Series:
    if not isinstance(values, list | tuple | set):
        raise TypeError(f"isin takes a list, such as [{values!r}]")
    if (cells := _plain(cells)).dtype.kind in "mM":
        raise TypeError("pandas finds no date or duration in a list; write x == '…' or x == '…'")
    for value in values:
        _comparable(cells, value)
    return cells.isin([_comparable(value, cells) for value in values])


def _arithmetic(compute: Callable[[Any, Any], Any], first: Any, second: Any) -> Any:
    """Compute in floats, which cannot run away, and then exactly if both are integers."""
    pair = first, second = _plain(first), _plain(second)
    if any(map(_is_text, pair)) and compute is not operator.add:
        raise TypeError("text can only be added")
    if compute is operator.add and all(map(pd.api.types.is_bool_dtype, pair)):
        raise TypeError("pandas adds truth values as `or` does; to count them, write 1 * a + b")
    if any(_is_object(side) and "integer" in pd.api.types.infer_dtype(side) for side in pair):
        raise OverflowError("it computes with integers that do not fit in 64 bits")
    if not all(map(_is_numeric, pair)):
        if any(map(_is_object, pair)):  # dates of many offsets
            return compute(*(s.astype(object) if np.ndim(s) else s for s in pair)).infer_objects()
        return compute(first, second)
    rough = compute(*(side.astype(float) if np.ndim(side) else np.float64(side) for side in pair))
    whole = all(isinstance(side, int) or pd.api.types.is_integer_dtype(side) for side in pair)
    if not whole or compute is operator.truediv or (compute is operator.pow and np.any(second < 0)):
        return rough
    if compute in (operator.mod, operator.floordiv) and np.any(second == 0):
        exact = compute(first, second + (second == 0))
        return exact.astype(float).where(np.isfinite(rough), rough) if np.ndim(rough) else rough
    if np.any(abs(rough) >= (2**63 if np.ndim(rough) else 1e300)):
        raise OverflowError("its integers overflow; multiply the first by 1.0 to compute in floats")
    return compute(first, second)


def _clock(cells: pd.Series) -> pd.Series:
    """Return dates as their own clocks show them, where no one zone has all their offsets."""
    if not _is_object(cells):
        return cells
    return pd.to_datetime(cells.map(lambda date: date.replace(tzinfo=None), na_action="ignore"))


def _searched(
    texts: pd.Series, method: str, pattern: str, case: bool = True, **options: Any
) -> pd.Series:
    """Apply a regular expression as pandas does, but give up on one that takes too long."""
    pattern = pattern if options.get("regex", True) else re.escape(pattern)
    if math.prod(map(int, re.findall(r"\{([0-9]+)", pattern))) > _MOST_REPEATS:
        raise ValueError("the pattern's counts of repeats are too large")
    search = getattr(regex.compile(pattern, 0 if case else regex.IGNORECASE), _SEARCHES[method])
    (index, distinct), summary = texts.factorize(), len if method == "count" else bool
    end = time.process_time() + _SECONDS + _SECONDS_A_TEXT * len(distinct)
    try:
        found = [summary(search(t, timeout=max(end - time.process_time(), 0))) for t in distinct]
    except TimeoutError:
        raise TimeoutError("the pattern takes too long; avoid a repeat within a repeat") from None
    answers = pd.array([*found, options.get("na")], float if method == "count" else "boolean")
    return pd.Series(answers[index], texts.index)  # a missing text has the index −1


def _truth(value: Any, numbers: bool = True) -> Any:
    """Return truth values. On other numbers than 0 and 1, pandas would work bit by bit."""
    if _is_numeric(value) and not (numbers and np.ndim(value) and {*value.dropna()} <= {0, 1}):
        raise TypeError("and, or, not, &, | and ~ take comparisons, such as flags // 4 % 2 == 1")
    return value.astype("boolean")


def _text(cells: pd.Series) -> pd.Series:
    """Spell out codes that were read as numbers, which still have a length and a pattern."""
    cells = _plain(cells)
    cells = cells.map(number_text, na_action="ignore") if cells.dtype.kind == "f" else cells
    return cells if cells.dtype.kind in "bmM" else cells.astype("string")
