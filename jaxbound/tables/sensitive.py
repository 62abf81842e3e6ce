"""What could give a person away: columns that identify, and values that few rows have.

Which columns identify is a guess. Beneath it lies a rule that needs none: a value that fewer than
five real rows have is never stored, replayed or shown. Where the rows come in groups, it takes five
groups, and ``groups`` is then a label for each row.
"""

import math
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:  # calls on plain arrays come here too, and should not wait for pandas
    from jaxbound.tables.cells import Cells

FEWEST = 5
MANY = 20  # distinct values: among fewer, nearly all may differ by chance
_MOST, _MOST_DECIMALS = 0.9, 9

# These are searched for in names written like first_name.
_PEOPLE = "(patient|customer|cust|client|user|person|member|employee|student|participant|account)"
_NUMBER = "_?(id|no|nbr|num|number)"
_END = "(_?(line_?)?[0-9]|_hash)?$"
PERSON = rf"^({_PEOPLE}|u?subj(ect)?_?id)$|(^|_){_PEOPLE}({_NUMBER}|_?(code|key|ref)){_END}"
PERSONAL = (
    rf"(^|_)((e_?mail|(tele)?phone|tel|mobile|ssn|social_security|mrn|passport|iban|address|ip)"
    rf"({_NUMBER})?|(card|acct|licen[cs]e|tax){_NUMBER}"
    rf"|({_PEOPLE}|full|contact|doctor|driver|manager|owner)_?name){_END}|^(name|login){_END}"
)
_PART = "(first|last|given|family|middle|maiden|sur|nick)"
PART_OF_NAME = f"(^|_)({_PART}_?name|name_{_PART})$"
RECORD = "(^|_)(id|uid|uuid|guid)$|^id_"
CLASS = (
    "(^|_)(zip(code)?|post(al|code)?|city|county|state|region|country|zone|location|station|store|"
    "shop|branch|product|item|sku|brand|model|category|class|type|status|label|day|date)(_|$)"
)
QUANTITY = (
    "(^|_)(salary|income|pay|wage|price|amount|total|cost|balance|revenue|value|count|per|"
    "population|time(stamp)?|year|age)(_|$)"
)
_EMAIL = r"[^@ ]+@[^@ ]+\.[A-Za-z]{2,}"
_PATTERN = (
    r"[0-9]{3}-[0-9]{2}-[0-9]{4}|[0-9]{4}(?:[ -][0-9]{4}){3}"  # social security; card
    r"|\+[0-9][0-9 ()-]{7,}|\(?[0-9]{3}\)?[ .-]?[0-9]{3}[ .-][0-9]{4}"  # telephone
    r"|[A-Z]{2}[0-9]{2}[A-Z0-9 ]{11,}"  # IBAN
    r"|(?i:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{24,})"  # UUID; hash
    rf"|(?i:{_PEOPLE}[-_ ]?[0-9]+)|[A-Za-z]{{1,4}}[-_]?[0-9]{{7,}}"
)


def is_called(name: str, *patterns: str) -> bool:
    """Tell whether a column's name fits one of the patterns, however its words are joined."""
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", name).strip("_").lower()
    return any(re.search(pattern, words) for pattern in patterns)


def identifies(cells: "Cells") -> bool:
    """Tell whether a column's name, or the pattern of its values, is that of an identifier."""
    name, probe = cells.name, cells.or_probe()
    count = np.count_nonzero(present := ~probe.missing)
    addresses, others = (probe.matching(each, present).sum() for each in (_EMAIL, _PATTERN))
    patterned = bool((addresses > 1 or others >= FEWEST) and 2 * (addresses + others) > count)
    if is_called(name, PERSON, PERSONAL, PART_OF_NAME) and not is_called(name, QUANTITY):
        return bool(count >= FEWEST) or patterned
    if is_called(name, CLASS, QUANTITY):
        return patterned and not np.isfinite(probe.values).any()
    if patterned or (count >= MANY and is_called(name, RECORD)):
        return True
    # Long numbers of one length that repeat; times and round amounts are less spread, or coarser.
    numbers = probe.numbers.values[(probe.numbers.values >= 1e8) & (probe.numbers.values < 1e20)]
    if len(numbers) < max(MANY, 0.8 * count) or (numbers % 1).any() or not (numbers % 10).any():
        return False
    alike = numbers.max() > 2 * numbers.min() and np.ptp(np.log10(numbers) // 1) == 0
    return bool(alike and cells.value_index.max() < _MOST * cells.count(~cells.missing))


def goes_with(identifier: "Cells", cells: "Cells") -> bool:
    """Tell whether a column goes one to one with an identifier that repeats, but for namesakes."""
    a = identifier.value_index
    if a.max() >= len(a) - FEWEST or len(cells.counts) < MANY:
        return False
    numbers = cells.numbers.values[~cells.missing]
    # Small integers, such as the ages of a few dozen people, can all differ by chance.
    small = len(numbers) and (numbers < 10_000).all() and np.ptp(numbers) >= 1.1 * len(numbers)
    if small or is_called(cells.name, CLASS, QUANTITY):
        return False
    a, b = (each[np.minimum(a, cells.value_index) >= 0] for each in (a, cells.value_index))
    theirs, ours = (np.count_nonzero(np.bincount(each)) for each in (a, b))
    pairs = len(np.unique(a * len(cells.index) + b))
    repeats = len(a) - pairs >= max(FEWEST, _MOST * (len(a) - theirs))
    return bool(repeats and min(theirs, ours) >= max(MANY, _MOST * pairs))


def holders(index: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
    """Count the rows, or groups, that have each value. ``index`` numbers the values from 0."""
    return np.bincount(index if groups is None else _memberships(index, groups)[0])


def _memberships(index: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct pairs of a value's number and a group's, sorted."""
    members = np.unique(groups, return_inverse=True)[1]
    return np.divmod(np.unique(index.astype(np.int64) * len(index) + members), len(index))


def is_rare(values: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
    """Mark the rows whose value is rare. NaN is no value.

    >>> is_rare(np.array(["a"] * 5 + ["b"])).tolist()
    [False, False, False, False, False, True]
    """
    index = np.unique(values, return_inverse=True)[1]
    return (holders(index, groups) < FEWEST)[index] & (values == values)


def safe_values(values: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
    """Replace rare numbers, so that any of the result may serve as a knot or a bin's edge.

    Rare neighbours are pooled until five rows have them, and take their trimmed mean, on the
    column's grid. That is a rare value itself only where the grid has no free point near it. Too
    few for a pool take the nearest common value, or else 0. Order, NaN and infinities are kept.

    >>> safe_values(np.array([0, 0, 0, 0, 0, 1010, 1200, 1330, 1420, 987650])).tolist()
    [0, 0, 0, 0, 0, 1320, 1320, 1320, 1320, 1320]
    """
    finite = np.isfinite(values) if values.dtype.kind == "f" else np.ones(len(values), bool)
    distinct, index = np.unique(values[finite], return_inverse=True)
    alone = np.sort(index), np.arange(len(index))
    pairs = alone if groups is None else _memberships(index, groups[finite])
    rare = np.bincount(pairs[0]) < FEWEST
    if not rare.any():
        return values
    starts, stops = _pools(pairs[0], pairs[1], rare)
    safe, result, common = np.zeros_like(distinct), values.copy(), distinct[~rare]
    if len(common):
        safe = common[np.searchsorted(common[:-1] / 2 + common[1:] / 2, distinct)]
        safe[~rare] = common
    if len(starts):
        pool = np.searchsorted(starts, np.arange(len(distinct)), "right") - 1
        pooled = (pool >= 0) & (np.arange(len(distinct)) < stops[pool])
        safe[pooled] = _averages(distinct, starts, stops)[pool[pooled]]
    result[finite] = safe[index]
    return result


def _pools(index: np.ndarray, groups: np.ndarray, rare: np.ndarray) -> np.ndarray:
    """Return where each pool starts and stops among the distinct values."""
    starts, stops, start, seen = [], [-1], 0, set[int]()
    ends_value = np.diff(index, append=-1) != 0
    ends_run = np.append(~rare[1:], True)[index] & ends_value
    rows = (part[rare[index]].tolist() for part in (index, groups, ends_value, ends_run))
    for value, group, last_of_value, last_of_run in zip(*rows, strict=True):
        start = start if seen else value
        seen.add(group)
        if last_of_value and len(seen) >= FEWEST and value - start >= 3:  # two are trimmed
            starts.append(start)
            stops.append(value + 1)
            seen.clear()
        elif last_of_run:
            stops[-1] = value + 1 if stops[-1] == start else stops[-1]
            seen.clear()
    return np.array([starts, stops[1:]], int)


def _averages(distinct: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Average each pool without its two ends, which an outlier would give away."""
    ticks, scale = _on_grid(distinct)
    bounds, sizes = np.column_stack([starts + 1, stops - 1]).ravel(), stops - starts - 2
    if scale is None:
        return np.add.reduceat(np.append(distinct, 0), bounds)[::2] / sizes
    step = math.gcd(*np.diff(ticks).tolist())
    sums = np.add.reduceat(np.append(ticks - ticks[0], 0).astype(object) // step, bounds)[::2]
    means = ((2 * sums + sizes) // (2 * sizes) * step + int(ticks[0])).astype(ticks.dtype)
    chosen = means
    for moved in (means + step * shift for shift in (-2, 2, -1, 1, 0)):  # the nearest wins
        inside = (moved > ticks[starts]) & (moved < ticks[stops - 1])
        taken = ticks[np.searchsorted(ticks, moved).clip(max=len(ticks) - 1)] == moved
        chosen = np.where(inside & ~taken, moved, chosen)
    return chosen if scale == 1 else chosen / scale


@np.errstate(over="ignore")
def decimal_places(values: np.ndarray, rtol: float = 0) -> int | None:
    """Return the fewest decimals that write all these floats to within ``rtol``, if that is few."""
    places = range(_MOST_DECIMALS + 1)
    return next((n for n in places if np.allclose(values.round(n), values, rtol, atol=0)), None)


def _on_grid(distinct: np.ndarray) -> tuple[np.ndarray, int | None]:
    """Return numbers as integers, with the power of ten that makes them so, if there is one."""
    largest = max(-float(distinct[0]), float(distinct[-1]))
    if distinct.dtype.kind != "f":
        return distinct.astype(np.int64 if largest < 2**60 else object), 1
    if (n := decimal_places(distinct)) is None or largest * 10**n >= 2**53:
        return distinct, None
    return np.round(distinct * 10.0**n).astype(np.int64), 10**n


def safe_range(values: np.ndarray) -> tuple[float, float]:
    """Return a range that holds the finite values. A rare end is rounded outward.

    >>> safe_range(np.array([0.0] * 5 + [31_250, 187_413]))
    (0.0, 190000.0)
    """
    finite = np.isfinite(values := np.asarray(values, float))
    low, high = float(values[finite].min()), float(values[finite].max())
    power = math.floor(math.log10(high / 5 - low / 5 or abs(high) or 1))
    rare = values[is_rare(values)]
    below = round((math.ceil(round(low / 10.0**power, 9)) - 1) * 10.0**power, -power)
    above = round((math.floor(round(high / 10.0**power, 9)) + 1) * 10.0**power, -power)
    return below if low in rare else low, above if high in rare else high


def rare_note(touched: Mapping[str, int], fate: str, grouped: bool = False) -> str:
    """Say which columns the rule touched, and in how many rows; or "" if it touched none."""
    columns = [f"{name!r} ({n:,} row{'s' * (n != 1)})" for name, n in touched.items() if n]
    who = f"fewer than {FEWEST} {'groups' if grouped else 'rows'}"
    note = f"values that {who} have {fate}: {', '.join(columns)}"
    return f"{note}; types= says that a column is public" if columns else ""
