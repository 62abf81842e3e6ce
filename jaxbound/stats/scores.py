"""Scores of predictions, each with the rows' influence on it, which gives standard errors."""

import math
from typing import NamedTuple

import numpy as np


class Scored(NamedTuple):
    """A score, whose error is about the mean of the rows' ``influence``, and a constant's score."""

    value: float
    influence: np.ndarray
    chance: float

    def standard_error_against(self, other: "Scored") -> float:
        """Estimate the standard error of the difference of two scores on the same rows."""
        count = len(self.influence)
        if count < 2:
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
