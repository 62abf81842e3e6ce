"""What the training rows never do, so that a sample which does it can be drawn again.

The report's own checks say which columns to look at.
"""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

import numpy as np

from jaxbound.tables.codes import Categories
from jaxbound.tables.criteria import Fitting, categories, orders
from jaxbound.tables.encoded_column import RARE, EncodedColumn
from jaxbound.tables.formulas import Floats, Formula, Stored, cells_of, kept_rows, places, stored
from jaxbound.tables.sensitive import FEWEST, holders
from jaxbound.tables.typed import Subset

_SURPRISING = 20  # a pair that chance would give this many rows is rare by chance once in 60,000
_STRAYS, _MOST_CELLS = 0.01, 2**22
_TRUST, _SCALINGS = 0.7, 20  # one wrong bit makes a combination e^1.4 times less likely


@dataclasses.dataclass(frozen=True)
class Order:
    """One column is never above another."""

    low: str
    high: str
    strict: bool

    def broken(self, numbers: Floats) -> np.ndarray:
        low, high = numbers[self.low], numbers[self.high]
        return low >= high if self.strict else low > high

    def __str__(self) -> str:
        return f"{self.low} {'<' if self.strict else '≤'} {self.high}"


@dataclasses.dataclass(frozen=True)
class ValuePairs:
    """The pairs of values that two columns may have, or else those that they may not."""

    names: tuple[str, ...]
    pairs: Stored
    allowed: bool

    def broken(self, numbers: Floats) -> np.ndarray:
        return (places([numbers[name] for name in self.names], self.pairs) < 0) == self.allowed

    def __str__(self) -> str:
        return "the pairs of {} and {}".format(*self.names)


@dataclasses.dataclass(frozen=True)
class Partners:
    """Columns of few categories that go with one of many, as carriers go with a destination.

    A small network learns such a table so badly that drawing again would skew every column in it.
    So each sample takes a known combination, likelier the nearer it is to what the model drew.
    """

    names: tuple[str, ...]  # the column of many categories comes first
    table: tuple[tuple[int, ...], ...]  # the positions of each combination's categories, sorted
    counts: tuple[int, ...]
    weights: tuple[float, ...]

    def _chances(self, first: np.ndarray, fits: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's possible combinations, as places in the table, and their chances."""
        table = np.array(self.table)
        most = np.bincount(table[:, 0]).max()
        places = np.searchsorted(table[:, 0], first)[:, None] + np.arange(most)
        known = (table[:, 0].take(places, mode="clip") == first[:, None]) & (places < len(table))
        places = places.clip(max=len(table) - 1)
        fit = sum(np.take_along_axis(f, table[places, i], 1) for i, f in enumerate(fits, 1))
        odds = known * np.array(self.weights)[places] * np.exp(_TRUST * fit)
        return places, odds / odds.sum(axis=1, keepdims=True).clip(1e-300)

    def chosen(self, first: np.ndarray, fits: list[np.ndarray], uniform: np.ndarray) -> np.ndarray:
        """Return each row's combination, given how well its coordinates fit each category."""
        places, chances = self._chances(first, fits)
        choice = np.argmax(chances.cumsum(axis=1) > uniform[:, None], axis=1)
        return np.array(self.table)[places[np.arange(len(first)), choice]].T

    def calibrated(self, first: np.ndarray, fits: list[np.ndarray]) -> "Partners":
        """Scale the weights, so that these rows give each combination its fraction of its group."""
        owner, counts, result = np.array(self.table)[:, 0], np.array(self.counts), self
        wanted = counts / np.bincount(owner, counts)[owner]
        rows = np.bincount(first, minlength=owner.max() + 1)[owner]
        for _ in range(_SCALINGS):
            places, chances = result._chances(first, fits)
            found = np.bincount(places.ravel(), chances.ravel(), len(owner))
            weights = result.weights * (rows + 1) * wanted / (found + wanted)
            result = dataclasses.replace(self, weights=tuple(weights.tolist()))
        return result


def find_constraints(
    columns: Mapping[str, EncodedColumn],
    numbers: Floats,
    rows: Subset,
    groups: np.ndarray | None,
    formulas: Sequence[Formula],
) -> tuple[tuple[Order, ...], tuple[ValuePairs, ...], tuple[Partners, ...]]:
    """Return the orders that the rows keep, the pairs that they lack, and the partners in those."""
    fitting = Fitting(rows, "training rows", 0, len(rows))
    ordered = [criterion.columns for criterion in orders(fitting)]
    ordered = [names for names in ordered if names[::-1] not in ordered]  # no draw hits an equality
    kept_orders = tuple(Order(a, b, not np.any(numbers[a] == numbers[b])) for a, b in ordered)
    tied = [{formula.target, *formula.inputs} for formula in formulas if len(formula.inputs) == 1]
    kept, pairs = functools.cache(lambda n: kept_rows(columns[n], numbers[n], groups)), []
    for names in (criterion.columns for criterion in categories(fitting)):
        # Beside a category, a number of many values is a quantity, which drawing again would skew.
        sizes = [len(np.unique(numbers[name])) for name in names if columns[name].type.ordered]
        if len(names) == 2 and set(names) not in tied and not (len(sizes) == 1 and sizes[0] > 16):
            at, public = kept(names[0]) & kept(names[1]), all(columns[n].type.stated for n in names)
            both = [numbers[name][at] for name in names]
            if found := _pairs(names, both, None if groups is None else groups[at], public):
                pairs.append(found)
    learnt = {n: c for n, c in columns.items() if all(n != f.target for f in formulas)}
    return kept_orders, tuple(pairs), _partners(learnt, numbers, pairs, groups)


def _partners(
    columns: Mapping[str, EncodedColumn],
    numbers: Floats,
    pairs: Sequence[ValuePairs],
    groups: np.ndarray | None,
) -> tuple[Partners, ...]:
    """Join columns of few categories to a column of many that restricts them."""
    codes = {name: c.code for name, c in columns.items() if isinstance(c.code, Categories)}
    tied, found = [set(each.names) for each in pairs if each.allowed], dict[str, Partners]()
    for name in (name for name, code in codes.items() if code.in_bits):
        for first in (n for n, code in codes.items() if not code.in_bits and {n, name} in tied):
            names = (*(found[first].names if first in found else [first]), name)
            rows = np.array([columns[each].nearest(numbers[each]) for each in names])
            cells, drawn = cells_of([*rows]), rows[0] != RARE
            kept = (rows != RARE).all(axis=0) & (holders(cells, groups) >= FEWEST)[cells]
            if np.mean(~kept[drawn]) <= 3 * _STRAYS:
                table, counts = np.unique(rows.T[kept], axis=0, return_counts=True)
                sizes = tuple(counts.tolist())
                found[first] = Partners(names, tuple(map(tuple, table.tolist())), sizes, sizes)
                break
    return tuple(found.values())


def _pairs(
    names: tuple[str, ...], both: list[np.ndarray], groups: np.ndarray | None, public: bool
) -> ValuePairs | None:
    (first, a), (second, b) = (np.unique(values, return_inverse=True) for values in both)
    if not 0 < len(first) * len(second) <= _MOST_CELLS:
        return None
    # The rows of a group may repeat each other, so chance is reckoned in groups.
    units = len(a) if groups is None else len(np.unique(groups))
    expected = np.outer(np.bincount(a), np.bincount(b)) * (units / len(a) ** 2)
    cells = cells_of(both)
    common = public | (holders(cells, groups) >= FEWEST)[cells]
    expected[a[common], b[common]] = 0  # a rare pair counts as none, or the file would tell of it
    # If nearly every row has a common pair, and chance would fill others, only those exist.
    strays = np.sum(np.bincount(cells) == 1 if public else ~common)
    if strays <= _STRAYS * len(a) and expected.sum() >= _SURPRISING + 3 * strays:
        return ValuePairs(names, stored([values[common] for values in both]), True)
    i, j = np.nonzero(expected >= _SURPRISING)
    return ValuePairs(names, stored([first[i], second[j]]), False) if len(i) else None
