"""Checks on values and their form: ranges, grids and patterns."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator

import numpy as np
import pandas as pd

from jaxbound.reports.rare_values import public
from jaxbound.tables.cells import TIMES
from jaxbound.tables.criteria import Criterion, Fitting, Tally, date_orders
from jaxbound.tables.typed import Subset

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
            ends = f"{public(column.show(low))} to {public(column.show(high))}"
            event = f"have {column.name} outside the range of the {fitting.title} ({ends})"
            yield Criterion((column.name,), event, functools.partial(_outside, i, low, high))


def _outside(i: int, low: float, high: float, rows: Subset) -> np.ndarray:
    return (rows.values(i) < low) | (rows.values(i) > high)


def forms(fitting: Fitting) -> Iterator[Criterion]:
    """Count values off the grid or the pattern that the fitted ones keep."""
    rows = fitting.rows.at_most(_MOST_FITTED_FORMS, fitting.generator)
    for i, column in enumerate(rows.columns):
        if column.ordered:
            yield from _grid(rows, i)
        elif _is_open_ended(rows.values(i)):
            labels = functools.partial(Subset.categories, i=i)
            yield from _pattern(rows, column.name, labels, fitting.title)
    yield from date_orders(fitting)
    pairing = np.random.default_rng([fitting.seed, 2])  # each side gets pairs of its own
    for name in rows.set_aside:
        text = functools.partial(Subset.text, name=name)
        yield from _pattern(rows, name, text, fitting.title)
        event = f"share their {name} with another that is drawn at random"
        yield Criterion((name,), event, functools.partial(_shared, name, pairing), "variety")


def _grid(rows: Subset, i: int) -> Iterator[Criterion]:
    """Find the coarsest grid that nearly all the fitted values keep, if there is one."""
    column, present = rows.columns[i], rows.numbers(i)[np.isfinite(rows.numbers(i))]
    if len(present) < _FEWEST_FITTED:
        return
    if column.decided.zoned and len(midnights := np.unique(present % _DAY)) <= 2:  # summer, winter
        event = f"have a value of {column.name} at another time of day"
        test = functools.partial(_at_other_times, i, midnights)
        yield Criterion((column.name,), event, test, "grid")
        return
    for step, words in (_CLOCK_STEPS if column.kind in TIMES else _DECIMALS).items():
        if np.count_nonzero(_off_grid(i, step, rows)) <= (1 - _ON_GRID) * len(present):
            event = f"have a value of {column.name} {words}"
            yield Criterion((column.name,), event, functools.partial(_off_grid, i, step), "grid")
            return


def _off_grid(i: int, step: float, rows: Subset) -> np.ndarray:
    """Mark values off the grid. What float64 leaves over, as in 0.1 + 0.2, is still on it."""
    with np.errstate(all="ignore"):
        steps = rows.numbers(i) / step
        off = np.abs(steps - np.round(steps)) > 1e-9 + 4 * np.spacing(np.abs(steps))
    return off | (rows.exact(i).imag > 0) if rows.columns[i].kind in TIMES else off


def _at_other_times(i: int, times: np.ndarray, rows: Subset) -> np.ndarray:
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
    rows: Subset, name: str, read: Callable[[Subset], np.ndarray], title: str
) -> Iterator[Criterion]:
    """Find the finest kind of pattern of which a few cover nearly all the fitted values."""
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
    read: Callable[[Subset], np.ndarray],
    outline: Callable[[str], str],
    known: Collection[str],
    rows: Subset,
) -> np.ndarray:
    index, distinct = pd.factorize(read(rows))
    return np.array([outline(text) not in known for text in distinct])[index]


def _shared(name: str, generator: np.random.Generator, rows: Subset) -> Tally:
    """Count disjoint pairs that share a value. Such pairs are independent draws too."""
    shuffled, half = generator.permutation(len(rows)), len(rows) // 2
    first, second, text = shuffled[:half], shuffled[half : 2 * half], rows.text(name)
    shared = first[(text[first] == text[second]) & (text[first] != "")]
    return Tally(rows.origin[np.sort(shared)], half)
