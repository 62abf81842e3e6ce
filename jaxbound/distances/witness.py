"""The proof that every lower end shares: fit a function on some rows, and score it on the rest.

Once fitted, the function is fixed, so its two means obey the deviation bound. If it belongs to the
family that defines a distance, the gap between its true means is at most that distance.
"""

from typing import NamedTuple

import numpy as np

from jaxbound.stats.deviation import deviation, mean_deviation, variances


class Score(NamedTuple):
    """A witness on rows that did not fit it."""

    gap: float  # its mean on the data, less its mean on the samples
    spread: float  # a bound on its range
    sizes: tuple[int, int]
    variances: tuple[float, float]
    delta: float
    radius: float | None = None  # if it has seen the data: how far its mean there can be off

    @property
    def lower(self) -> float:
        """At most the true gap, with probability 1 − δ. It may be negative."""
        if self.radius is None:
            return self.gap - deviation(*self.sizes, self.spread, *self.variances, self.delta)
        margin = mean_deviation(self.sizes[1], self.spread, self.variances[1], self.delta)
        return self.gap - margin - self.radius


def score(
    on_data: np.ndarray,
    on_samples: np.ndarray,
    spread: float,
    delta: float,
    radius: float | None = None,
) -> Score:
    """Score a witness by its values, which span at most ``spread``, on rows that did not fit it.

    With a ``radius``, it may have been fitted on the data, and ``on_data`` holds every row.
    """
    x, y = np.asarray(on_data, np.float64), np.asarray(on_samples, np.float64)
    spreads = float(variances(x)), float(variances(y))
    return Score(float(x.mean() - y.mean()), spread, (len(x), len(y)), spreads, delta, radius)


def fit_and_test(
    count: int, fitting: int, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Pick the rows that fit a witness and those that score it: at random, as files come sorted."""
    order = generator.permutation(count)
    return order[:fitting], order[fitting:]
