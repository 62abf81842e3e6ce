"""A classifier that tells data from samples bounds the total variation of whole rows from below.

It is a witness like any other: fitted on some rows, and scored on the rest.
"""

from collections.abc import Callable

import numpy as np

from jaxbound.distances.distance import fit_and_test
from jaxbound.reports.inputs import Rows
from jaxbound.reports.parts import DetectionResult
from jaxbound.runtime.host import chunks, lengths, serial_openmp
from jaxbound.stats.budget import Budget
from jaxbound.stats.shares import lower_end
from jaxbound.tables.mixed import Mixed, commonest, is_ordered, positions

_FEWEST_FITTED = 20  # scikit-learn's smallest leaf: with fewer rows a side, no tree can split
_MOST_FITTED, _MOST_FITTED_VALUES = 50_000, 2**26
_MOST_CATEGORIES = 250  # scikit-learn takes 255
_WIDEST, _COMPONENTS = 256, 48
_LARGEST = 1e300  # the trees average neighbouring values

RowMap = Callable[[Rows], np.ndarray]


def detect(
    data: Rows, samples: Rows, budget: Budget, generator: np.random.Generator
) -> DetectionResult:
    """Train histogram gradient boosting to tell the two apart, and score it on other rows.

    It learns from half of the smaller sample and as many rows of the other, up to a limit.
    """
    delta = budget.spend()
    (n, width), (m, _) = _shape(data), _shape(samples)
    if min(n, m) // 2 < _FEWEST_FITTED:
        return DetectionResult(0.0, 0.0, (0, 0), (0, 0))
    most = max(_FEWEST_FITTED, min(_MOST_FITTED, _MOST_FITTED_VALUES // width))
    size = min(n // 2, m // 2, most)  # equal sides need no weights, which slow the trees tenfold
    (fit_x, test_x), (fit_y, test_y) = (fit_and_test(count, size, generator) for count in (n, m))
    fitted = _joined(_take(data, fit_x), _take(samples, fit_y))
    is_data = np.arange(len(fit_x) + len(fit_y)) < len(fit_x)
    predict = boosted_trees(fitted, is_data, int(generator.integers(2**31)))

    def guesses(rows: Rows, index: np.ndarray) -> np.ndarray:
        index = np.sort(index)
        parts = (_take(rows, index[part]) for part in chunks(len(index), width))
        return np.concatenate([predict(part) for part in parts])

    hits = int(guesses(data, test_x).sum()), int(guesses(samples, test_y).sum())
    scored = len(test_x), len(test_y)
    estimate = hits[0] / scored[0] - hits[1] / scored[1]
    return DetectionResult(lower_end(hits, scored, 1, delta), estimate, (size, size), scored)


def _shape(rows: Rows) -> tuple[int, int]:
    return (len(rows), rows[0].size) if isinstance(rows, np.ndarray) else (len(rows[0]), len(rows))


def _take(rows: Rows, index: np.ndarray) -> Rows:
    if isinstance(rows, np.ndarray):
        return rows[index].reshape(len(index), -1)
    return [column[index] for column in rows]


def _joined(first: Rows, second: Rows) -> Rows:
    if isinstance(first, np.ndarray):
        return np.concatenate([first, second])
    return [np.concatenate(pair) for pair in zip(first, second, strict=True)]


def boosted_trees(
    fitted: Rows, outcomes: np.ndarray, seed: int, output: str = "class", **options: float
) -> RowMap:
    """Fit boosted trees, and return the map from rows to a "class", its "logit" or a "number"."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    if isinstance(fitted, np.ndarray):
        encode = _components(fitted, seed) if fitted.shape[1] > _WIDEST else _plain
        categorical = None
    else:
        encode, categorical = _typed(fitted), [not is_ordered(column) for column in fitted]
    kind = HistGradientBoostingRegressor if output == "number" else HistGradientBoostingClassifier
    model = kind(
        categorical_features=categorical, early_stopping=False, random_state=seed, **options
    )
    with serial_openmp():
        model.fit(encode(fitted), outcomes)

    def predict(rows: Rows) -> np.ndarray:
        with serial_openmp():
            return (model.decision_function if output == "logit" else model.predict)(encode(rows))

    return predict


def _plain(rows: Rows) -> np.ndarray:
    return np.asarray(rows, np.float64).clip(-_LARGEST, _LARGEST)


def _typed(fitted: Mixed) -> RowMap:
    """Categories are numbered by how common they are, so that their labels play no part."""
    kept = [None if is_ordered(c) else commonest(c, _MOST_CATEGORIES) for c in fitted]
    # scikit-learn cannot bin a column that is wholly missing.
    empty = np.array([is_ordered(column) and np.isnan(column).all() for column in fitted])

    def encode(rows: Rows) -> np.ndarray:
        columns = [c if k is None else positions(c, k) for c, k in zip(rows, kept, strict=True)]
        return np.where(empty, 0.0, _plain(columns).T)

    return encode


def _components(fitted: np.ndarray, seed: int) -> RowMap:
    """Trees are slow and weak on pixels. They get the principal components, and the length of
    what is left over, which shows blur and noise."""
    from sklearn.utils.extmath import randomized_svd

    centre = fitted.mean(axis=0, dtype=np.float64)
    scale = max(float(fitted.max()) - float(fitted.min()), np.finfo(float).tiny)

    def centred(rows: Rows) -> np.ndarray:
        unit = np.empty(np.shape(rows), np.float32)
        for part in chunks(len(unit), len(centre)):
            unit[part] = ((np.asarray(rows)[part] - centre).clip(-scale, scale)) / scale
        return unit

    # Few against the rows, or the fitted rows would have less left over than any others.
    count = max(1, min(_COMPONENTS, len(fitted) // 20))
    axes = randomized_svd(centred(fitted), count, n_iter=2, random_state=seed)[2]

    def encode(rows: Rows) -> np.ndarray:
        unit = centred(rows)
        along = unit @ axes.T
        left = np.concatenate([lengths(unit[c] - along[c] @ axes) for c in chunks(*unit.shape)])
        return np.column_stack([along, left, unit.min(axis=1), unit.max(axis=1)])

    return encode
