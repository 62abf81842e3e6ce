"""Boosted trees that tell the samples from the data, and that learn a column from each.

The first are a witness like any other: fitted on some rows, and scored on the rest.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxbound.data.rows import column_positions, name_key
from jaxbound.distances.distance import fit_and_test
from jaxbound.reports.inputs import Rows, TableInputs
from jaxbound.reports.parts import DetectionResult
from jaxbound.reports.rows import Candidate, ReportRows
from jaxbound.runtime import text
from jaxbound.runtime.host import chunks, lengths, serial_openmp
from jaxbound.runtime.streams import Seed, host_generator
from jaxbound.stats.budget import Budget
from jaxbound.stats.shares import lower_end
from jaxbound.tables.mixed import Mixed, commonest, is_missing, is_ordered, positions
from jaxbound.tables.schema import infer_schema
from jaxbound.tables.typed import Subset, type_tables

_FEWEST_FITTED = 20  # scikit-learn's smallest leaf: with fewer rows a side, no tree can split
_MOST_FITTED, _MOST_FITTED_VALUES = 50_000, 2**26
_MOST_CATEGORIES = 250  # scikit-learn takes 255
_WIDEST, _COMPONENTS = 256, 48
_LARGEST = 1e300  # the trees average neighbouring values

RowMap = Callable[[Rows], np.ndarray]
_NOT_COMPARED = "target: {!r} is left out, or set aside as an identifier or text; give its types="
_MOST_CLASSES, _MOST_SCORED = 100, 100_000
_TREES, _FEWEST_ROUNDS, _LARGEST_OUTCOME = 60, 10, 1e15


def detect(
    data: Rows, samples: Rows, budget: Budget, generator: np.random.Generator
) -> DetectionResult:
    """Train histogram gradient boosting to tell the two apart, and score it on other rows.

    It learns from half of the smaller sample and as many rows of the other, up to a limit.
    """
    delta = budget.spend()
    is_table = isinstance(data, list)
    n, m = (len(rows[0] if is_table else rows) for rows in (data, samples))
    width = len(data) if is_table else data[0].size
    if min(n, m) // 2 < _FEWEST_FITTED:
        return DetectionResult(0.0, 0.0, (0, 0), (0, 0))
    most = max(_FEWEST_FITTED, min(_MOST_FITTED, _MOST_FITTED_VALUES // width))
    size = min(n // 2, m // 2, most)  # equal sides need no weights, which slow the trees tenfold
    (fit_x, test_x), (fit_y, test_y) = (fit_and_test(count, size, generator) for count in (n, m))
    x, y = _take(data, fit_x), _take(samples, fit_y)
    fitted = [*map(np.append, x, y)] if is_table else np.concatenate([x, y])
    is_data = np.arange(2 * size) < size
    predict = boosted_trees(fitted, is_data, int(generator.integers(2**31)))

    def guesses(rows: Rows, index: np.ndarray) -> np.ndarray:
        index = np.sort(index)
        parts = (_take(rows, index[part]) for part in chunks(len(index), width))
        return np.concatenate([predict(part) for part in parts])

    hits = int(guesses(data, test_x).sum()), int(guesses(samples, test_y).sum())
    scored = len(test_x), len(test_y)
    estimate = hits[0] / scored[0] - hits[1] / scored[1]
    return DetectionResult(lower_end(hits, scored, 1, delta), estimate, (size, size), scored)


def _take(rows: Rows, index: np.ndarray) -> Rows:
    if isinstance(rows, np.ndarray):
        return rows[index].reshape(len(index), -1)
    return [column[index] for column in rows]


def boosted_trees(
    fitted: Rows, outcomes: np.ndarray, seed: int, output: str = "class", **options: float
) -> RowMap:
    """Fit boosted trees, and return the map from rows to a "class", its "logit" or a "number"."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    if isinstance(fitted, np.ndarray):
        encode = _components(fitted, seed) if fitted.shape[1] > _WIDEST else _plain
        coded = None
    else:
        encode, coded = _typed(fitted), [not is_ordered(column) for column in fitted]
    kind = HistGradientBoostingRegressor if output == "number" else HistGradientBoostingClassifier
    model = kind(categorical_features=coded, early_stopping=False, random_state=seed, **options)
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


class Scored(NamedTuple):
    """A score, whose error is about the mean of the rows' ``influence``, and a constant's score."""

    value: float
    influence: np.ndarray
    chance: float

    def standard_error_against(self, other: "Scored") -> float:
        """Estimate the standard error of the difference of two scores on the same rows."""
        if (count := len(self.influence)) < 2:
            return math.nan
        with np.errstate(over="ignore"):
            return float(np.std(self.influence - other.influence, ddof=1) / math.sqrt(count))


def accuracy(truth: np.ndarray, guesses: np.ndarray) -> Scored:
    """Score guesses of classes by the share that is right."""
    right = truth == guesses
    commonest = np.unique_counts(truth).counts.max() / len(truth)
    return Scored(float(right.mean()), right - right.mean(), float(commonest))


def area_under_curve(truth: np.ndarray, guesses: np.ndarray) -> Scored:
    """Score a ranking by the area under its ROC curve. The influence is DeLong's placement.

    >>> area_under_curve(np.array([False, False, True, True]), np.array([1, 3, 2, 4])).value
    0.75
    """
    positive, negative = guesses[truth], guesses[~truth]
    above, below = _share_below(positive, negative), 1 - _share_below(negative, positive)
    area, influence = above.mean(), np.empty(len(truth))
    influence[truth] = (above - area) / truth.mean()
    influence[~truth] = (below - area) / (1 - truth.mean())
    return Scored(float(area), influence, 0.5)


def r_squared(truth: np.ndarray, guesses: np.ndarray) -> Scored:
    """Score guesses of numbers by the share of the variance that they explain."""
    with np.errstate(all="ignore"):
        errors, spreads = (truth - guesses) ** 2, (truth - truth.mean()) ** 2
        ratio = errors.mean() / spreads.mean()
        return Scored(float(1 - ratio), (ratio * spreads - errors) / spreads.mean(), 0.0)


def _share_below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    others = np.sort(others)
    ranks = np.searchsorted(others, values, "left") + np.searchsorted(others, values, "right")
    return ranks / (2 * len(others))


@dataclasses.dataclass(frozen=True, repr=False)
class Utility:
    """Two models' scores on the same held-out rows. They are estimates, with no guarantee.

    Attributes:
        target: the column that both predict from the others.
        metric: "AUC" for two classes, "accuracy" for more, and "R²" for numbers.
        real, synthetic: the scores of the model that learnt from real rows, and of the one that
            learnt from the samples. They are NaN if the scored rows' target does not vary.
        standard_error: that of their difference, over the scored rows, for these two models.
        chance: the score of the best constant guess.
        num_trained, num_scored: the rows that each model learnt from, and those that scored both.
        notes: which rows those were, where there is more to say.
    """

    target: str
    metric: str
    real: float
    synthetic: float
    standard_error: float
    chance: float
    num_trained: int
    num_scored: int
    notes: tuple[str, ...] = ()

    @property
    def kept(self) -> float | None:
        """The samples' gain over a constant, as a fraction of the real rows' gain, if any."""
        if not self.real > max(self.chance, 0):
            return None
        return (self.synthetic - self.chance) / (self.real - self.chance)

    @property
    def summary(self) -> str:
        """Both scores in a sentence."""
        if math.isnan(self.real):
            return f"Utility cannot be estimated: {self.target} does not vary in the scored rows."
        return (
            f"Predicting {self.target} on {self.num_scored:,} real rows, a model trained on "
            f"samples has {self.metric} {self.synthetic:.3f}, and one trained on real rows "
            f"{self.real:.3f}; a constant gets {self.chance:.3g}. Over those rows, the "
            f"difference has a standard error of {self.standard_error:.2g}. These are estimates, "
            "with no guarantee."
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the estimates in strict JSON values."""
        return text.fields_dict(self) | {"summary": self.summary}

    def __repr__(self) -> str:
        return text.plain(self.summary)


def check_target(target: str, inputs: TableInputs, types: Mapping[str, str] | None) -> str:
    """Return the target as the data spell it. It must vary, and not be the only column compared."""
    tried = [column.name for column in inputs.trial_rows().columns]
    (at,) = column_positions(f"target: {inputs.data.name}", inputs.data.columns, [str(target)])
    if (name := inputs.data.columns[at]) not in tried:
        raise ValueError(_NOT_COMPARED.format(name))
    if len(tried) == 1:
        raise ValueError(f"target: there is no other column from which to predict {name!r}")
    stated = {own: kind for own, kind in (types or {}).items() if name_key(own) == name_key(name)}
    alone = [table.select([name]) for table in (inputs.training, inputs.data) if table is not None]
    for table in type_tables(infer_schema(alone, types=stated), alone):
        (whole,) = table.columns
        count = len(np.unique(whole.values[~whole.missing]))
        if count < 2:
            raise ValueError(f"target: {name!r} has only one value in {table.given.name}")
        if count > _MOST_CLASSES and not whole.ordered:
            raise ValueError(
                f"target: {name!r} has {count:,} classes; the limit is {_MOST_CLASSES}"
            )
    return name


class UtilityTask:
    """One prediction task, on which any number of candidates are scored beside real rows."""

    def __init__(self, rows: ReportRows, target: str, max_rows: int, key: Seed) -> None:
        keys = [name_key(column.name) for column in rows.data.columns]
        if name_key(target) not in keys:
            raise ValueError(_NOT_COMPARED.format(target))
        self._target, self._at, self._width = target, keys.index(name_key(target)), len(keys)
        self._max_rows, self._key = max_rows, key
        self._real, scored, self._notes = self._divide(rows)
        self._scored = self._labelled(scored).at_most(_MOST_SCORED, self._generator("scored"))
        if unlabelled := len(scored) - len(self._labelled(scored)):
            self._notes += (f"{unlabelled:,} real rows with no {target} were not scored.",)
        values = np.concatenate([self._labelled(side).rows[self._at] for side in rows.real])
        self._classes = np.unique(values)
        self._metric = "R²" if is_ordered(values) else "accuracy"
        if len(self._classes) == 2:
            self._metric = "AUC"
        # In this unit no square overflows or vanishes. R² does not depend on it.
        self._unit = 2.0 ** (np.frexp(abs(values[np.isfinite(values)]).max(initial=0))[1] - 1)
        self._by_size: dict[int, Scored] = {}

    def score(self, candidate: Candidate) -> Utility:
        """Train on as many samples as real rows, so that only their quality differs."""
        samples, notes = self._labelled(candidate.samples), self._notes
        if unlabelled := len(candidate.samples) - len(samples):
            notes += (f"{unlabelled:,} samples with no {self._target} were not learnt from.",)
        count = min(len(self._real), len(candidate.samples), self._max_rows)
        if count not in self._by_size:
            self._by_size[count] = self._learn_and_score(self._real, count)
        real, synthetic = self._by_size[count], self._learn_and_score(samples, count)
        if len(np.unique(samples.rows[self._at])) < 2:
            notes += (f"{self._target} does not vary in the samples, so they teach a constant.",)
        error, size = real.standard_error_against(synthetic), len(self._scored)
        scores = real.value, synthetic.value, error, real.chance
        return Utility(self._target, self._metric, *scores, count, size, notes)

    def _generator(self, purpose: str) -> np.random.Generator:
        return host_generator(self._key, f"utility: {purpose}")

    def _labelled(self, rows: Subset) -> Subset:
        return rows.take(np.flatnonzero(~is_missing(rows.rows[self._at])))

    def _divide(self, rows: ReportRows) -> tuple[Subset, Subset, tuple[str, ...]]:
        """The real rows to learn from, and independent ones to score on."""
        if len(rows.real) > 1:
            return self._labelled(rows.fitted), rows.data, ()
        half = rows.data.at_most(len(rows.data) // 2, self._generator("halves"))
        rest = rows.data.take(np.flatnonzero(~np.isin(rows.data.origin, half.origin)))
        learnt = rows.real[0].take(np.union1d(half.origin, rows.fitted.origin))
        note = "With no training rows, the real model learnt from half of the data and the rows "
        note += "set aside, and the other half scored both."
        if rows.design.seen:
            note += " The generator may have seen those rows, which flatters the samples' score."
        return self._labelled(learnt), rest, (note,)

    def _learn_and_score(self, rows: Subset, count: int) -> Scored:
        """Learn the target from the rows' other columns, and score it on the scored rows."""
        rows = rows.at_most(count, self._generator("learnt"))
        y, truth = (self._outcome(side.rows[self._at]) for side in (rows, self._scored))
        if len(np.unique(truth)) < 2:
            return Scored(math.nan, np.full(len(truth), np.nan), math.nan)
        score = {"AUC": area_under_curve, "accuracy": accuracy, "R²": r_squared}[self._metric]
        if len(np.unique(y)) < 2:
            return score(truth, np.full(len(truth), y[0] if len(y) else 0))
        others = [i for i in range(self._width) if i != self._at]
        learnt, scored = ([side.rows[i] for i in others] for side in (rows, self._scored))
        numeric = self._metric == "R²"
        trees_a_round = len(self._classes) if self._metric == "accuracy" else 1
        rounds = max(_TREES // trees_a_round, _FEWEST_ROUNDS)
        # Small trees, since a rare class has few rows to learn from.
        predict = boosted_trees(
            learnt,
            y,
            int(self._generator("trees").integers(2**31)),
            {"R²": "number", "AUC": "logit"}.get(self._metric, "class"),
            max_iter=rounds,
            max_leaf_nodes=16 if numeric else 8,
            min_samples_leaf=int(np.clip(len(y) // 10, 1, 20)),
            learning_rate=(6 if numeric else 3) / rounds,
            l2_regularization=1.0,
        )
        return score(truth, predict(scored))

    def _outcome(self, values: np.ndarray) -> np.ndarray:
        """Samples may hold values that no real row has: a number goes to the nearer class."""
        if self._metric == "R²":
            with np.errstate(over="ignore"):
                return (values / self._unit).clip(-_LARGEST_OUTCOME, _LARGEST_OUTCOME)
        if self._metric == "accuracy":
            return np.where(np.isin(values, self._classes), values, -1)
        low, high = self._classes
        return values > low / 2 + high / 2 if is_ordered(values) else values == high
