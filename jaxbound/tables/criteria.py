"""Tests of single rows that the fitted rows fix, such as their categories, pairs and orders."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jaxbound.tables.mixed import MISSING
from jaxbound.tables.typed import Subset

_MOST_MEMBERS = 64  # of the pairs of categories, and of the orders: each takes a part of δ
_MOST_FITTED, _SCREENED = 20_000, 512
_FEW_NUMBERS = 31  # a column with no more values, such as a day of the month, pairs as categories
_ORDER_KEPT, _FEWEST_ORDERED = 0.999, 20
_OVERLAP = 0.005  # if shuffling breaks an order in fewer rows, it only restates the ranges


class Tally(NamedTuple):
    """The rows that meet a criterion.

    Attributes:
        hits: their positions in the input as it was given, sorted.
        total: the rows that were tested. Which those are must not depend on their values.
        originals: for repeats, the real row that each one repeats.
        spread: for repeats, how many are left without those of common rows and of favourite ones.
        numbered: the column only numbers the rows, so its values are no random draws.
    """

    hits: np.ndarray
    total: int
    originals: np.ndarray | None = None
    spread: int = 0
    numbered: bool = False


class Criterion(NamedTuple):
    """One event to count.

    Attributes:
        event: what the counted rows do, in words that can follow "12 samples".
        test: maps rows to a mask of those that count, each judged alone, or to their tally.
        variant: which of its kind's events it is.
        disguise: maps an identifier to what may be shown of it.
    """

    columns: tuple[str, ...]
    event: str
    test: Callable[[Subset], np.ndarray | Tally]
    variant: str = ""
    disguise: Callable[[str], str] | None = None

    def tally(self, rows: Subset) -> Tally:
        """Count the rows that meet it."""
        found = self.test(rows)
        return found if isinstance(found, Tally) else Tally(rows.origin[found], len(rows))

    def applies_to(self, rows: Subset) -> bool:
        """Tell whether the rows have all its columns."""
        return all(rows.has(name) for name in self.columns if name in rows.set_aside)


class Fitting(NamedTuple):
    """All that a kind of check may look at.

    Attributes:
        rows: the fitted rows, which are in neither sample.
        title: what those are, in words: "training rows" or "rows set aside".
        seed: for every random choice.
        max_rows: the most rows on a side whose nearest neighbours are sought.
    """

    rows: Subset
    title: str
    seed: int
    max_rows: int

    @property
    def generator(self) -> np.random.Generator:
        """A fresh generator, so that no kind's choices depend on another's."""
        return np.random.default_rng(self.seed)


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


def _unknown(i: int, known: np.ndarray, rows: Subset) -> np.ndarray:
    return ~np.isin(rows.values(i), known) & (rows.values(i) != MISSING)


def _unknown_pair(pair: dict[int, np.ndarray], known: np.ndarray, rows: Subset) -> np.ndarray:
    cells = _cross_cells(pair, rows)
    return (cells >= 0) & ~np.isin(cells, known)


def _places(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Find each value's place among the sorted known ones, or −1. Missing is a value too."""
    at = np.searchsorted(known, values).clip(max=len(known) - 1)
    return np.where((known[at] == values) | (np.isnan(known[at]) & np.isnan(values)), at, -1)


def _cross_cells(pair: dict[int, np.ndarray], rows: Subset) -> np.ndarray:
    """Find each row's cell of a cross table, or −1 if one of its values is unknown."""
    first, second = (_places(rows.values(i), known) for i, known in pair.items())
    width = max(map(len, pair.values()))
    return np.where((first < 0) | (second < 0), -1, first * width + second)


def _sparse_pairs(fitting: Fitting, known: dict[int, np.ndarray]) -> list[tuple[int, int]]:
    """Choose the pairs whose empty cells would be fullest if the columns were independent."""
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


def date_orders(fitting: Fitting) -> Iterator[Criterion]:
    """Count dates that cannot be read day-first, or month-first, as the fitted ones are written."""
    for i, column in enumerate(fitting.rows.columns):
        if order := column.decided and column.decided.usual_order:
            event = f"have a value of {column.name} that is not {order}, unlike the {fitting.title}"
            test = functools.partial(_in_other_order, i, order)
            yield Criterion((column.name,), event, test, "date order")


def _in_other_order(i: int, order: str, rows: Subset) -> np.ndarray:
    cells = rows.cells(rows.columns[i].name)
    unread = np.isnan(cells.dates(order).instants) & ~np.isnan(cells.dates(None).instants)
    return unread[cells.index]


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


def _possible_orders(rows: Subset) -> Iterator[tuple[int, int]]:
    """Yield the pairs of one unit whose order a few rows do not rule out. Few pairs are left."""
    numbers = np.array([rows.numbers(i) for i in rows.ordered])
    units = [rows.columns[i].kind.replace("integer", "number") for i in rows.ordered]
    for a, b in np.argwhere([(own > numbers).mean(axis=1) <= 0.01 for own in numbers]):
        if a != b and units[a] == units[b]:
            yield rows.ordered[a], rows.ordered[b]


def _out_of_order(i: int, j: int, rows: Subset) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # complex numbers warn where one is missing
        return rows.exact(i) > rows.exact(j)
