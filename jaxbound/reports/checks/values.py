"""Checks on values and their form: ranges, categories, pairs, orders, grids and patterns."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator

import numpy as np

from jaxbound.reports.checks.criterion import Criterion, Fitting, Tally, TypedRows
from jaxbound.tables.cells import TIMES
from jaxbound.tables.mixed import MISSING

_MOST_MEMBERS = 64  # of the pairs of categories, and of the orders: each takes a part of δ
_MOST_FITTED, _SCREENED = 20_000, 512
_FEW_NUMBERS = 31  # a column with no more values, such as a day of the month, pairs as categories
_ORDER_KEPT, _FEWEST_ORDERED = 0.999, 20
_OVERLAP = 0.005  # if shuffling breaks an order in fewer rows, it only restates the ranges

_MOST_FITTED_FORMS, _FEWEST_FITTED = 10_000, 20
_ON_GRID, _IN_PATTERN, _MOST_PATTERNS = 0.999, 0.99, 8
_DAY = 86_400
_DECIMALS = {1.0: "that is not a whole number", 0.1: "with more than 1 decimal"} | {
    10.0**-digits: f"with more than {digits} decimals" for digits in range(2, 7)
}
_CLOCK = {_DAY: "days", 3600: "hours", 60: "minutes", 1: "seconds"}
_CLOCK_STEPS = {step: f"that is not in whole {unit}" for step, unit in _CLOCK.items()}
_LETTER, _DIGIT, _RUN = re.compile(r"[^\W\d_]"), re.compile(r"\d"), re.compile(r"(a|9)\1+")
_WORD = re.compile(r"[^\W_]+")


def ranges(fitting: Fitting) -> Iterator[Criterion]:
    """Count numbers and dates that lie below or above all the fitted ones."""
    for i in fitting.rows.ordered:
        column, values = fitting.rows.columns[i], fitting.rows.values(i)
        if not np.isnan(values).all():
            low, high = np.nanmin(values), np.nanmax(values)
            ends = f"{column.show(low)} to {column.show(high)}"
            event = f"have {column.name} outside the range of the {fitting.title} ({ends})"
            yield Criterion((column.name,), event, functools.partial(_outside, i, low, high))


def _outside(i: int, low: float, high: float, rows: TypedRows) -> np.ndarray:
    return (rows.values(i) < low) | (rows.values(i) > high)


def categories(fitting: Fitting) -> Iterator[Criterion]:
    """Count categories that no fitted row has, and pairs of known ones that none has together."""
    rows, known = fitting.rows, {}
    for i, column in enumerate(rows.columns):
        values = np.unique(rows.values(i))
        if not column.ordered:
            event = f"have a value of {column.name} that none of the {fitting.title} has"
            yield Criterion((column.name,), event, functools.partial(_unknown, i, values))
        if not column.ordered or len(values) <= min(_FEW_NUMBERS, len(rows) // 10):
            known[i] = values
    for i, j in _sparse_pairs(fitting, known):
        names = rows.columns[i].name, rows.columns[j].name
        pair = {i: known[i], j: known[j]}
        event = f"have a pair of {names[0]} and {names[1]} that none of the {fitting.title} has"
        test = functools.partial(_unknown_pair, pair, np.unique(_cross_cells(pair, rows)))
        yield Criterion(names, event, test)


def _unknown(i: int, known: np.ndarray, rows: TypedRows) -> np.ndarray:
    return ~np.isin(rows.values(i), known) & (rows.values(i) != MISSING)


def _unknown_pair(pair: dict[int, np.ndarray], known: np.ndarray, rows: TypedRows) -> np.ndarray:
    cells = _cross_cells(pair, rows)
    return (cells >= 0) & ~np.isin(cells, known)


def _places(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Each value's place among the sorted known ones, or −1. Missing is a value too."""
    at = np.searchsorted(known, values).clip(max=len(known) - 1)
    return np.where((known[at] == values) | (np.isnan(known[at]) & np.isnan(values)), at, -1)


def _cross_cells(pair: dict[int, np.ndarray], rows: TypedRows) -> np.ndarray:
    """Each row's cell of a cross table, or −1 if one of its values is unknown."""
    first, second = (_places(rows.values(i), known) for i, known in pair.items())
    width = max(map(len, pair.values()))
    return np.where((first < 0) | (second < 0), -1, first * width + second)


def _sparse_pairs(fitting: Fitting, known: dict[int, np.ndarray]) -> list[tuple[int, int]]:
    """The pairs whose empty cells would hold the most rows if the columns were independent."""
    pairs = [*itertools.combinations(known, 2)]
    count = np.clip(2**24 // max(len(pairs), 1), _SCREENED, _MOST_FITTED)
    rows, emptiness = fitting.rows.at_most(count, fitting.generator), {}
    places = {i: _places(rows.values(i), values) for i, values in known.items()}
    shares = {i: np.bincount(at) / len(rows) for i, at in places.items()}
    for i, j in pairs:
        cells, counts = np.unique_counts(places[i] * len(known[j]) + places[j])
        if len(cells) < len(known[i]) * len(known[j]):
            first, second = np.divmod(cells, len(known[j]))
            # Real rows fall in empty cells about as often as the fitted ones are alone in theirs.
            by_chance = np.count_nonzero(counts == 1) / len(rows)
            emptiness[i, j] = 1 - shares[i][first] @ shares[j][second] - by_chance
    return sorted(emptiness, key=lambda pair: -emptiness[pair])[:_MOST_MEMBERS]


def orders(fitting: Fitting) -> Iterator[Criterion]:
    """Count rows with a > b, where the columns' ranges overlap and the fitted rows keep a ≤ b."""
    rows, generator = fitting.rows.at_most(_MOST_FITTED, fitting.generator), fitting.generator
    shuffled, at_risk = generator.permutation(len(rows)), {}
    for i, j in _possible_orders(rows.at_most(_SCREENED, generator)):
        first, second = rows.numbers(i), rows.numbers(j)
        both = np.count_nonzero(~np.isnan(first) & ~np.isnan(second))
        kept = both >= _FEWEST_ORDERED and np.count_nonzero(first <= second) >= _ORDER_KEPT * both
        if kept and (overlap := np.count_nonzero(first > second[shuffled]) / both) > _OVERLAP:
            at_risk[i, j] = overlap
    for i, j in sorted(at_risk, key=lambda pair: -at_risk[pair])[:_MOST_MEMBERS]:
        low, high = rows.columns[i], rows.columns[j]
        event = f"have {low.name} {'after' if low.kind == 'date' else 'above'} {high.name}"
        yield Criterion((low.name, high.name), event, functools.partial(_out_of_order, i, j))


def _possible_orders(rows: TypedRows) -> Iterator[tuple[int, int]]:
    """Pairs of one unit that a few rows do not rule out. Most of a wide table's pairs go here."""
    numbers = np.array([rows.numbers(i) for i in rows.ordered])
    units = [rows.columns[i].kind.replace("integer", "number") for i in rows.ordered]
    for a, b in np.argwhere([(own > numbers).mean(axis=1) <= 0.01 for own in numbers]):
        if a != b and units[a] == units[b]:
            yield rows.ordered[a], rows.ordered[b]


def _out_of_order(i: int, j: int, rows: TypedRows) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # complex numbers warn where one is missing
        return rows.exact(i) > rows.exact(j)


def forms(fitting: Fitting) -> Iterator[Criterion]:
    """Count values off the grid or the pattern that the fitted ones keep."""
    rows = fitting.rows.at_most(_MOST_FITTED_FORMS, fitting.generator)
    for i, column in enumerate(rows.columns):
        if column.ordered:
            yield from _grid(rows, i)
        elif _is_open_ended(rows.values(i)):
            labels = functools.partial(TypedRows.labels, i=i)
            yield from _pattern(rows, column.name, labels, fitting.title)
    for name in rows.set_aside:
        text = functools.partial(TypedRows.text, name=name)
        yield from _pattern(rows, name, text, fitting.title)
        event = f"share their {name} with another that is drawn at random"
        yield Criterion((name,), event, functools.partial(_shared, name, fitting.seed), "variety")


def _grid(rows: TypedRows, i: int) -> Iterator[Criterion]:
    """The coarsest grid that nearly all the fitted values keep, if there is one."""
    column, present = rows.columns[i], rows.numbers(i)[np.isfinite(rows.numbers(i))]
    if len(present) < _FEWEST_FITTED:
        return
    if column.zoned and len(midnights := np.unique(present % _DAY)) <= 2:  # summer's and winter's
        event = f"have a value of {column.name} at another time of day"
        test = functools.partial(_at_other_times, i, midnights)
        yield Criterion((column.name,), event, test, "grid")
        return
    for step, words in (_CLOCK_STEPS if column.kind in TIMES else _DECIMALS).items():
        if np.count_nonzero(_off_grid(i, step, rows)) <= (1 - _ON_GRID) * len(present):
            event = f"have a value of {column.name} {words}"
            yield Criterion((column.name,), event, functools.partial(_off_grid, i, step), "grid")
            return


def _off_grid(i: int, step: float, rows: TypedRows) -> np.ndarray:
    """What arithmetic in float64 leaves over, as in 0.1 + 0.2, is still on the grid."""
    with np.errstate(all="ignore"):
        steps = rows.numbers(i) / step
        off = np.abs(steps - np.round(steps)) > 1e-9 + 4 * np.spacing(np.abs(steps))
    return off | (rows.exact(i).imag > 0) if rows.columns[i].kind in TIMES else off


def _at_other_times(i: int, times: np.ndarray, rows: TypedRows) -> np.ndarray:
    return ~np.isin(rows.numbers(i) % _DAY, times) & ~np.isnan(rows.numbers(i))


def _is_open_ended(codes: np.ndarray) -> bool:
    """Whether real rows often bring new categories, so that a new one shows little in itself."""
    return bool(np.count_nonzero(np.bincount(codes + 1) == 1) > len(codes) / 1000)


def _by_character(text: str) -> str:
    return _DIGIT.sub("9", _LETTER.sub("a", text))


def _by_run(text: str) -> str:
    return _RUN.sub(r"\1", _by_character(text))


def _by_word(text: str) -> str:
    return _WORD.sub("x", text)


def _by_presence(text: str) -> str:
    return "text" if text else ""


def _pattern(
    rows: TypedRows, name: str, read: Callable[[TypedRows], np.ndarray], title: str
) -> Iterator[Criterion]:
    """The finest way of writing patterns under which a few cover nearly all the fitted values."""
    texts = read(rows)
    if len(texts) < _FEWEST_FITTED:
        return
    for outline in (_by_character, _by_run, _by_word, _by_presence):
        counts = Counter(map(outline, texts))
        common = counts.most_common(_MOST_PATTERNS)
        if sum(count for _, count in common if count > 1) >= _IN_PATTERN * len(texts):
            like = next((pattern for pattern, _ in common if pattern), "")
            event = f"have a value of {name} in no pattern of the {title}, such as {like!r}"
            if outline is _by_presence:
                event = f"have no {name}"
            if outline is not _by_presence or "" not in counts:
                test = functools.partial(_off_pattern, read, outline, {*counts})
                yield Criterion((name,), event, test, "pattern", outline)
            return


def _off_pattern(
    read: Callable[[TypedRows], np.ndarray],
    outline: Callable[[str], str],
    known: Collection[str],
    rows: TypedRows,
) -> np.ndarray:
    import pandas as pd

    index, distinct = pd.factorize(read(rows))
    return np.array([outline(text) not in known for text in distinct])[index]


def _shared(name: str, seed: int, rows: TypedRows) -> Tally:
    """Disjoint pairs of independent rows are independent draws too. The first of each counts."""
    shuffled, half = np.random.default_rng(seed).permutation(len(rows)), len(rows) // 2
    first, second, text = shuffled[:half], shuffled[half : 2 * half], rows.text(name)
    shared = first[(text[first] == text[second]) & (text[first] != "")]
    return Tally(rows.subset.origin[np.sort(shared)], half)
