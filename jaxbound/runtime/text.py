"""Numbers and tables as plain text, and results as JSON values or frames."""

import dataclasses
import decimal
import math
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    import pandas as pd

DataFrame: TypeAlias = "pd.DataFrame"  # pandas is slow to import
_DIGITS = 4


def _rounded(value: float, rounding: str) -> str:
    if not math.isfinite(value):
        return str(float(value))
    digits = decimal.Context(prec=_DIGITS, rounding=rounding).create_decimal(repr(float(value)))
    return f"{float(digits):.6g}"


def round_up(value: float) -> str:
    """Round up to four digits.

    >>> round_up(0.12341), round_down(0.12349)
    ('0.1235', '0.1234')
    """
    return _rounded(value, decimal.ROUND_CEILING)


def round_down(value: float) -> str:
    """Round down to four digits."""
    return _rounded(value, decimal.ROUND_FLOOR)


def nearest(value: float | None) -> str:
    return "none" if value is None else _rounded(value, decimal.ROUND_HALF_EVEN)


def from_log(log_value: float) -> str:
    """Write ``exp(log_value)``, even where that overflows.

    >>> from_log(2000.0)
    '3.9e+868'
    """
    if log_value < 80 or not math.isfinite(log_value):
        return nearest(math.exp(log_value))
    return f"{decimal.Context(Emax=decimal.MAX_EMAX).exp(decimal.Decimal(log_value)):.1e}"


def interval(lower: float, upper: float) -> str:
    return f"[{round_down(lower)}, {round_up(upper)}]"


def confidence(delta: float) -> str:
    """Write 1 − δ as a percentage, never rounded up.

    >>> confidence(0.05), confidence(0.05 / 4), confidence(0.05 / 3)
    ('95%', '98.75%', '98.33%')
    """
    rounded_up = decimal.Context(prec=3, rounding=decimal.ROUND_CEILING)
    with decimal.localcontext(prec=400):
        return f"{((1 - rounded_up.create_decimal(f'{delta:.15g}')) * 100).normalize():f}%"


def percent(fraction: float, rounding: str = decimal.ROUND_HALF_EVEN) -> str:
    """Write a percentage in two digits, or three above 99%. Only an upper bound rounds to 100%.

    >>> percent(0.0251), percent(0.00025), percent(0.99999), percent(1)
    ('2.5%', '0.025%', '99.9%', '100%')
    """
    if fraction < 1 and rounding != decimal.ROUND_CEILING:
        fraction = min(fraction, 0.999)
    value = decimal.Decimal(repr(round(float(fraction), 14))) * 100
    digits = 3 if value > 99 else 2
    return f"{decimal.Context(digits, rounding).plus(value).normalize():f}%"


def percent_up(fraction: float) -> str:
    """Write a fraction as a percentage, rounded up.

    >>> percent_up(0.1001), percent_down(0.1099)
    ('11%', '10%')
    """
    return percent(fraction, decimal.ROUND_CEILING)


def percent_down(fraction: float) -> str:
    """Write a fraction as a percentage, rounded down."""
    return percent(fraction, decimal.ROUND_FLOOR)


def listing(items: Sequence[str], most: int = 4) -> str:
    """Join items as in a sentence, and count those past ``most``.

    >>> listing("abc"), listing("abcdef", most=2)
    ('a, b and c', 'a, b and 4 more')
    """
    shown = [*items[:most], f"{len(items) - most:,} more"] if items[most + 1 :] else [*items]
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def capital(words: str) -> str:
    return words[:1].upper() + words[1:]


def plain(text: str) -> str:
    """Spell out the control characters in users' text, so that a terminal obeys none."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def table(rows: Sequence[Sequence[str]]) -> str:
    """Lay out rows as indented, left-aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)) for row in rows)
    return "\n".join(f"  {line}".rstrip() for line in lines)


def jsonable(value: Any) -> Any:
    """Convert a result to the values of strict JSON. NaN and the infinities become ``None``."""
    if hasattr(value, "to_dict"):
        return value.to_dict()
    if dataclasses.is_dataclass(value):
        return fields_dict(value)
    if isinstance(value, dict):
        return {key: jsonable(item) for key, item in value.items()}
    if hasattr(value, "__array__"):
        value = value.__array__().tolist()
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def fields_dict(result: Any, without: Collection[str] = ()) -> dict[str, Any]:
    names = (field.name for field in dataclasses.fields(result) if field.name not in without)
    return {name: jsonable(getattr(result, name)) for name in names}


def frame_of(rows: list[dict[str, Any]]) -> "pd.DataFrame":
    """Make a frame of records."""
    import pandas as pd

    return pd.DataFrame(rows)
