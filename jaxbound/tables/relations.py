"""Checks on relations: a column that the others predict well, and rows where they fail to.

Sums and products of columns are found by least squares, and anything else by one regression tree.
"""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jaxbound.runtime.host import chunks
from jaxbound.tables.cells import TIMES
from jaxbound.tables.criteria import Criterion, Fitting
from jaxbound.tables.typed import Subset

_MOST_FITTED, _MOST_FITTED_VALUES, _FEWEST_FITTED = 8_000, 2**20, 100
_MOST_TARGETS, _MOST_PREDICTORS, _NAMED = 32, 16, 3
_QUANTILE = 0.99
_USEFUL = 0.5  # the largest miss, against that of a constant, at which a relation is kept
_EXACT = 1e-4  # a smaller miss, in the same unit, is rounding
_WORTH_A_PREDICTOR, _RIDGE = 0.1, 1e-10  # it lowers the variance that is left by a tenth
_FARTHEST = 1e6  # in standard deviations; trees work in float32

Reader = Callable[[Subset], np.ndarray]


class _Regression(NamedTuple):
    """``predictors`` are positions of columns, the most important first."""

    predictors: list[int]
    target: Reader
    predict: Reader
    in_logarithms: bool = False

    def miss(self, rows: Subset) -> np.ndarray:
        """NaN where a value that it needs is missing."""
        parts = (np.arange(len(rows))[part] for part in chunks(len(rows), _MOST_PREDICTORS))
        with np.errstate(all="ignore"):
            return np.concatenate(
                [np.abs(self.target(own) - self.predict(own)) for own in map(rows.take, parts)]
            )


def relations(fitting: Fitting) -> list[Criterion]:
    """Count rows that a regression misses by more than it misses 99% of the fitted ones."""
    most = min(_MOST_FITTED, _MOST_FITTED_VALUES // max(len(fitting.rows.columns), 1))
    rows = fitting.rows.at_most(most, fitting.generator)
    if len(rows) < _FEWEST_FITTED or len(rows.columns) < 2:
        return []
    order = fitting.generator.permutation(len(rows))
    last, first = (rows.take(np.sort(part)) for part in np.split(order, [len(rows) // 4]))
    with np.errstate(all="ignore"):
        found = [_relation(i, first, last, fitting.seed) for i in likely_targets(first)]
    return [criterion for criterion in found if criterion is not None]


def _relation(i: int, first: Subset, last: Subset, seed: int) -> Criterion | None:
    """The regression that misses least on the last rows, if any is useful."""
    best, least = None, _USEFUL
    for regression in _regressions(i, first.take(np.flatnonzero(_finite(first, i))), seed):
        misses, values = regression.miss(last), regression.target(last)
        if np.count_nonzero(counted := np.isfinite(misses)) < _FEWEST_FITTED // 5:
            continue
        spread = _percentile(np.abs(values[counted] - np.median(values[counted])))
        limit = max(_percentile(misses[counted]), _EXACT * spread)
        if limit < least * spread:
            best, least = (regression, limit), limit / spread
        if least < 2 * _EXACT:
            break
    return None if best is None else _criterion(first, i, *best)


def _percentile(values: np.ndarray) -> float:
    return float(np.quantile(values, _QUANTILE, method="higher"))


def _criterion(rows: Subset, i: int, regression: _Regression, limit: float) -> Criterion:
    column, named = rows.columns[i], [rows.columns[j].name for j in regression.predictors[:_NAMED]]
    if regression.in_logarithms:
        margin = f"a factor of {np.exp(min(limit, 700)):.5g}"
    elif column.kind in TIMES:
        margin = _time_text(limit)
    else:
        margin = f"{float(f'{limit:.3g}'):,g}"
    event = (
        f"have {column.name} off by more than {margin} from what the other columns predict "
        f"(chiefly {', '.join(named)})"
    )
    return Criterion((column.name, *named), event, lambda rows: regression.miss(rows) > limit)


def _time_text(seconds: float) -> str:
    units = {"days": 86_400, "hours": 3600, "minutes": 60}
    unit = next((unit for unit, length in units.items() if seconds >= 2 * length), "seconds")
    return f"{seconds / units.get(unit, 1):.3g} {unit}"


def _finite(rows: Subset, i: int) -> np.ndarray:
    return np.isfinite(rows.numbers(i))


def likely_targets(rows: Subset) -> list[int]:
    """Return the columns that vary; of a wide table, those that the others explain best."""
    targets = [
        i
        for i in rows.ordered
        if len(values := rows.numbers(i)[_finite(rows, i)]) >= _FEWEST_FITTED // 2
        and 0 < values.std() < np.inf
    ]
    if len(targets) <= _MOST_TARGETS:
        return targets
    scaled = np.nan_to_num([_standardised(_numbers(i), rows)(rows) for i in targets])
    inflation = np.diag(np.linalg.inv(scaled @ scaled.T / len(rows) + 1e-8 * np.eye(len(targets))))
    return sorted(targets[at] for at in np.argsort(-inflation)[:_MOST_TARGETS])


def _regressions(i: int, rows: Subset, seed: int) -> Iterator[_Regression]:
    """Try the cheapest first."""
    target, others = _numbers(i), [j for j in range(len(rows.columns)) if j != i]
    readers = {j: _standardised(_predictor(j, rows, target), rows) for j in others}
    readers = _strongest(readers, target, rows)
    yield from _linear(readers, target, rows)
    positive = [j for j in (i, *readers) if j in rows.ordered and not (rows.numbers(j) <= 0).any()]
    if positive[:1] == [i] and positive[1:] and rows.columns[i].kind != "date":
        logarithms = {j: _standardised(_logarithms(j), rows) for j in positive[1:]}
        for regression in _linear(logarithms, _logarithms(i), rows):
            yield regression._replace(in_logarithms=True)
    yield from _tree(readers, target, rows, seed)


def _strongest(readers: dict[int, Reader], target: Reader, rows: Subset) -> dict[int, Reader]:
    if len(readers) <= _MOST_PREDICTORS:
        return readers
    correlations = _correlations(readers, target, rows)
    ridge = correlations[:-1, :-1] + 1e-3 * np.eye(len(readers))
    weights = np.linalg.solve(ridge, correlations[:-1, -1])
    return dict([*readers.items()][at] for at in np.argsort(-np.abs(weights))[:_MOST_PREDICTORS])


def linear_predictors(i: int, others: list[int], rows: Subset, in_logarithms: bool) -> list[int]:
    """Return the few of the ``others`` that least squares needs for column i, or its logarithm."""

    def reader(j: int) -> Reader:
        if not in_logarithms:
            return _numbers(j)
        return lambda rows: np.log(np.where(rows.numbers(j), np.abs(rows.numbers(j)), np.nan))

    target = reader(i)
    rows = rows.take(np.flatnonzero(np.isfinite(target(rows))))
    readers = _strongest({j: _standardised(reader(j), rows) for j in others}, target, rows)
    return next((found.predictors for found in _linear(readers, target, rows)), [])


def _numbers(i: int) -> Reader:
    return functools.partial(Subset.numbers, i=i)


def _logarithms(i: int) -> Reader:
    return lambda rows: np.log(rows.numbers(i))


def _predictor(j: int, fitted: Subset, target: Reader) -> Reader:
    """A category stands for the target's mean in it, and is missing if no fitted row has it."""
    if fitted.columns[j].ordered:
        return _numbers(j)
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
    """Of the predictors and, last, the target: on complete rows, if there are enough."""
    table = np.column_stack([_matrix(readers, rows), _standardised(target, rows)(rows)])
    table[abs(table) >= _FARTHEST] = np.nan  # infinities would swamp the ridge
    complete = table[~np.isnan(table).any(axis=1)]
    table = complete if len(complete) >= len(table) / 2 else np.nan_to_num(table)
    table = table - table.mean(axis=0)
    return table.T @ table / len(table)


def _losses(correlations: np.ndarray, kept: list[int]) -> tuple[np.ndarray, float]:
    """The variance that least squares would lose without each predictor, and that it leaves."""
    precision = np.linalg.inv(correlations[np.ix_(kept, kept)] + _RIDGE * np.eye(len(kept)))
    weights = precision @ correlations[kept, -1]
    return weights**2 / np.diag(precision), correlations[-1, -1] - weights @ correlations[kept, -1]


def _linear(readers: dict[int, Reader], target: Reader, rows: Subset) -> Iterator[_Regression]:
    """Drop predictors one by one while they add little, so that those that are named matter."""
    correlations, kept = _correlations(readers, target, rows), [*range(len(readers))]
    while kept:
        losses, left = _losses(correlations, kept)
        if losses.min() > max(_WORTH_A_PREDICTOR * left, 100 * _RIDGE):
            break
        del kept[losses.argmin()]
    else:
        return
    used = dict([*readers.items()][kept[at]] for at in np.argsort(-losses))
    x = np.column_stack([_matrix(used, rows), np.ones(len(rows))])
    complete = (abs(x) < _FARTHEST).all(axis=1)
    *weights, intercept = np.linalg.lstsq(x[complete], target(rows)[complete])[0]
    yield _Regression([*used], target, lambda rows: _matrix(used, rows) @ weights + intercept)


def _tree(
    readers: dict[int, Reader], target: Reader, rows: Subset, seed: int
) -> Iterator[_Regression]:
    from sklearn.tree import ExtraTreeRegressor

    def encode(rows: Subset) -> np.ndarray:
        x = _matrix(readers, rows)
        return np.where(np.isnan(x), below, x)

    below = np.nan_to_num(_matrix(readers, rows)).min(axis=0) - 1
    centre, scale = target(rows).mean(), target(rows).std()
    tree = ExtraTreeRegressor(min_samples_leaf=2, max_features=None, random_state=seed)
    importances = tree.fit(encode(rows), (target(rows) - centre) / scale).feature_importances_
    predictors = [[*readers][at] for at in np.argsort(-importances) if importances[at] >= 0.01]
    if predictors:
        yield _Regression(
            predictors, target, lambda rows: centre + scale * tree.predict(encode(rows))
        )
