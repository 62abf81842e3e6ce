"""Tests of single rows that the fitted rows fix, such as their categories, orders and relations."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jaxbound.runtime.host import chunks
from jaxbound.tables.cells import TIMES
from jaxbound.tables.mixed import MISSING
from jaxbound.tables.typed import Subset

_MOST_MEMBERS = 64  # of the pairs of categories, and of the orders: each takes a part of δ
_MOST_FITTED, _SCREENED = 20_000, 512
_FEW_NUMBERS = 31  # a column with no more values, such as a day of the month, pairs as categories
_ORDER_KEPT, _FEWEST_ORDERED = 0.999, 20
_OVERLAP = 0.005  # if shuffling breaks an order in fewer rows, it only restates the ranges

_MOST_REGRESSED, _MOST_VALUES, _FEWEST_REGRESSED = 8_000, 2**20, 100
_MOST_TARGETS, _MOST_PREDICTORS, _NAMED = 32, 16, 3
_USEFUL = 0.5  # the largest miss, against that of a constant, at which a relation is kept
_EXACT = 1e-4  # a smaller miss, in the same unit, is rounding
_WORTH_A_PREDICTOR, _RIDGE = 0.1, 1e-10  # it lowers the variance that is left by a tenth
_FARTHEST = 1e6  # in standard deviations; trees work in float32

Reader = Callable[[Subset], np.ndarray]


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
        names, pair = (rows.columns[i].name, rows.columns[j].name), {i: known[i], j: known[j]}
        event = f"have a pair of {names[0]} and {names[1]} that none of the {fitting.title} has"
        filled = np.union1d(_cross_cells(pair, rows), -1)  # an unknown value is counted alone
        yield Criterion(names, event, functools.partial(_unknown_pair, pair, filled))


def _unknown(i: int, known: np.ndarray, rows: Subset) -> np.ndarray:
    return ~np.isin(rows.values(i), np.append(known, MISSING))


def _unknown_pair(pair: dict[int, np.ndarray], filled: np.ndarray, rows: Subset) -> np.ndarray:
    return ~np.isin(_cross_cells(pair, rows), filled)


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
        if order := column.decided.usual_order:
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
    shuffled, few = generator.permutation(len(rows)), rows.at_most(_SCREENED, generator)
    numbers, ordered, at_risk = np.array([few.numbers(i) for i in few.ordered]), rows.ordered, {}
    units = [rows.columns[i].kind.replace("integer", "number") for i in ordered]
    # A few rows rule out nearly all the pairs.
    possible = np.argwhere([(own > numbers).mean(axis=1) <= 0.01 for own in numbers])
    for i, j in ((ordered[a], ordered[b]) for a, b in possible if a != b and units[a] == units[b]):
        first, second = rows.numbers(i), rows.numbers(j)
        both = np.count_nonzero(~np.isnan(first) & ~np.isnan(second))
        kept = both >= _FEWEST_ORDERED and np.count_nonzero(first <= second) >= _ORDER_KEPT * both
        if kept and (overlap := np.count_nonzero(first > second[shuffled]) / both) > _OVERLAP:
            at_risk[i, j] = overlap
    for i, j in sorted(at_risk, key=lambda pair: -at_risk[pair])[:_MOST_MEMBERS]:
        low, high = rows.columns[i], rows.columns[j]
        event = f"have {low.name} {'after' if low.kind == 'date' else 'above'} {high.name}"
        yield Criterion((low.name, high.name), event, functools.partial(_out_of_order, i, j))


def _out_of_order(i: int, j: int, rows: Subset) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # complex numbers warn where one is missing
        return rows.exact(i) > rows.exact(j)


def relations(fitting: Fitting) -> list[Criterion]:
    """Count rows that a regression misses by more than it misses 99% of the fitted ones.

    Sums and products of columns are found by least squares, and anything else by one tree.
    """
    most = min(_MOST_REGRESSED, _MOST_VALUES // max(len(fitting.rows.columns), 1))
    rows = fitting.rows.at_most(most, fitting.generator)
    if len(rows) < _FEWEST_REGRESSED or len(rows.columns) < 2:
        return []
    order = fitting.generator.permutation(len(rows))
    tested, fitted = (rows.take(np.sort(part)) for part in np.split(order, [len(rows) // 4]))
    with np.errstate(all="ignore"):
        found = (_relation(i, fitted, tested, fitting.seed) for i in likely_targets(fitted))
        return [*filter(None, found)]


def likely_targets(rows: Subset) -> list[int]:
    """Return the columns that vary; of a wide table, those that the others explain best."""
    finite = {i: rows.numbers(i)[np.isfinite(rows.numbers(i))] for i in rows.ordered}
    enough = (i for i in finite if len(finite[i]) >= _FEWEST_REGRESSED // 2)
    if len(targets := [i for i in enough if 0 < finite[i].std() < np.inf]) <= _MOST_TARGETS:
        return targets
    scaled = np.nan_to_num([_standardised(_reader(i), rows)(rows) for i in targets])
    inflation = np.diag(np.linalg.inv(scaled @ scaled.T / len(rows) + 1e-8 * np.eye(len(targets))))
    return sorted(targets[at] for at in np.argsort(-inflation)[:_MOST_TARGETS])


def linear_predictors(i: int, others: list[int], rows: Subset, in_logarithms: bool) -> list[int]:
    """Return the few of the ``others`` that least squares needs for column i, or its logarithm."""
    target = _reader(i, in_logarithms)
    rows = rows.take(np.flatnonzero(np.isfinite(target(rows))))
    readers = {j: _standardised(_reader(j, in_logarithms), rows) for j in others}
    return _least_squares(_strongest(readers, target, rows), target, rows)[0]


def _relation(i: int, fitted: Subset, tested: Subset, seed: int) -> Criterion | None:
    """Fit regressions, and take the one that misses least on the tested rows, if it is useful."""
    fitted = fitted.take(np.flatnonzero(np.isfinite(fitted.numbers(i))))
    best, least, column = None, _USEFUL, fitted.columns[i]
    for in_logarithms, predictors, predict in _regressions(i, fitted, seed):
        target = _reader(i, in_logarithms)
        counted = predictors and np.isfinite(misses := abs(target(tested) - predict(tested)))
        if np.count_nonzero(counted) < _FEWEST_REGRESSED // 5:
            continue
        by_constant = abs(target(tested)[counted] - np.median(target(tested)[counted]))
        miss, spread = np.quantile([misses[counted], by_constant], 0.99, 1, method="higher")
        if (limit := max(miss, _EXACT * spread)) < least * spread:
            named = [fitted.columns[j].name for j in predictors[:_NAMED]]
            event = (
                f"have {column.name} off by more than {_margin(limit, column.kind, in_logarithms)} "
                f"from what the other columns predict (chiefly {', '.join(named)})"
            )
            test = functools.partial(_missed, target, predict, limit)
            best, least = Criterion((column.name, *named), event, test), limit / spread
        if least < 2 * _EXACT:
            break
    return best


@np.errstate(all="ignore")
def _missed(target: Reader, predict: Reader, limit: float, rows: Subset) -> np.ndarray:
    parts = (rows.take(np.arange(len(rows))[at]) for at in chunks(len(rows), _MOST_PREDICTORS))
    return np.concatenate([abs(target(part) - predict(part)) > limit for part in parts])


def _margin(limit: float, kind: str, in_logarithms: bool) -> str:
    if in_logarithms:
        return f"a factor of {np.exp(min(limit, 700)):.5g}"
    if kind not in TIMES:
        return f"{float(f'{limit:.3g}'):,g}"
    units = {"days": 86_400, "hours": 3600, "minutes": 60}
    unit = next((unit for unit, length in units.items() if limit >= 2 * length), "seconds")
    return f"{limit / units.get(unit, 1):.3g} {unit}"


def _regressions(i: int, rows: Subset, seed: int) -> Iterator[tuple[bool, list[int], Reader]]:
    """Yield, the cheapest first: whether in logarithms, the chief predictors, and predictions."""
    target, others = _reader(i), [j for j in range(len(rows.columns)) if j != i]
    readers = {j: _standardised(_predictor(j, rows, target), rows) for j in others}
    readers = _strongest(readers, target, rows)
    yield False, *_least_squares(readers, target, rows)
    positive = [j for j in (i, *readers) if j in rows.ordered and not (rows.numbers(j) <= 0).any()]
    if positive[:1] == [i] and positive[1:] and rows.columns[i].kind != "date":
        logarithms = {j: _standardised(_reader(j, True), rows) for j in positive[1:]}
        yield True, *_least_squares(logarithms, _reader(i, True), rows)
    yield False, *_tree(readers, target, rows, seed)


def _reader(i: int, in_logarithms: bool = False) -> Reader:
    return lambda rows: np.log(abs(rows.numbers(i))) if in_logarithms else rows.numbers(i)


def _predictor(j: int, fitted: Subset, target: Reader) -> Reader:
    """Read a category as the target's mean in it, which is missing if no fitted row has it."""
    if fitted.columns[j].ordered:
        return _reader(j)
    slots, size = fitted.values(j) + 1, len(fitted.columns[j].labels) + 1
    means = np.bincount(slots, target(fitted), size) / np.bincount(slots, minlength=size)
    return lambda rows: means[rows.values(j) + 1]


def _standardised(read: Reader, fitted: Subset) -> Reader:
    values = read(fitted)
    values = values[np.isfinite(values)]
    if not len(values) or not 0 < values.std() < np.inf:
        return lambda rows: np.zeros(len(rows))
    centre, scale = values.mean(), values.std()
    return lambda rows: ((read(rows) - centre) / scale).clip(-_FARTHEST, _FARTHEST)


def _matrix(readers: dict[int, Reader], rows: Subset) -> np.ndarray:
    return np.array([read(rows) for read in readers.values()]).T


def _correlations(readers: dict[int, Reader], target: Reader, rows: Subset) -> np.ndarray:
    """Correlate the predictors and, last, the target: on complete rows, if there are enough."""
    table = np.column_stack([_matrix(readers, rows), _standardised(target, rows)(rows)])
    table[abs(table) >= _FARTHEST] = np.nan  # infinities would swamp the ridge
    complete = table[~np.isnan(table).any(axis=1)]
    table = complete if len(complete) >= len(table) / 2 else np.nan_to_num(table)
    table = table - table.mean(axis=0)
    return table.T @ table / len(table)


def _strongest(readers: dict[int, Reader], target: Reader, rows: Subset) -> dict[int, Reader]:
    if len(readers) <= _MOST_PREDICTORS:
        return readers
    correlations = _correlations(readers, target, rows)
    ridge = correlations[:-1, :-1] + 1e-3 * np.eye(len(readers))
    weights = np.linalg.solve(ridge, correlations[:-1, -1])
    return dict([*readers.items()][at] for at in np.argsort(-np.abs(weights))[:_MOST_PREDICTORS])


def _least_squares(
    readers: dict[int, Reader], target: Reader, rows: Subset
) -> tuple[list[int], Reader]:
    """Drop predictors one by one while they add little, so that those that are named matter."""
    correlations, kept = _correlations(readers, target, rows), [*range(len(readers))]
    while kept:
        precision = np.linalg.inv(correlations[np.ix_(kept, kept)] + _RIDGE * np.eye(len(kept)))
        weights = precision @ correlations[kept, -1]
        losses = weights**2 / np.diag(precision)  # the variance that only each predictor explains
        left = correlations[-1, -1] - weights @ correlations[kept, -1]
        if losses.min() > max(_WORTH_A_PREDICTOR * left, 100 * _RIDGE):
            break
        del kept[losses.argmin()]
    else:
        return [], target
    used = dict([*readers.items()][kept[at]] for at in np.argsort(-losses))
    x = np.column_stack([_matrix(used, rows), np.ones(len(rows))])
    complete = (abs(x) < _FARTHEST).all(axis=1)
    *slopes, intercept = np.linalg.lstsq(x[complete], target(rows)[complete])[0]
    return [*used], lambda rows: _matrix(used, rows) @ slopes + intercept


def _tree(
    readers: dict[int, Reader], target: Reader, rows: Subset, seed: int
) -> tuple[list[int], Reader]:
    from sklearn.tree import ExtraTreeRegressor

    def encode(rows: Subset) -> np.ndarray:
        x = _matrix(readers, rows)
        return np.where(np.isnan(x), below, x)

    below = np.nan_to_num(_matrix(readers, rows)).min(axis=0) - 1
    centre, scale = target(rows).mean(), target(rows).std()
    tree = ExtraTreeRegressor(min_samples_leaf=2, max_features=None, random_state=seed)
    importances = tree.fit(encode(rows), (target(rows) - centre) / scale).feature_importances_
    predictors = [[*readers][at] for at in np.argsort(-importances) if importances[at] >= 0.01]
    return predictors, lambda rows: centre + scale * tree.predict(encode(rows))
