"""The lower end: 1-Lipschitz functions fitted on one part of the samples, tested on the other."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from jaxbound.batching import core_count, thread_map
from jaxbound.transport.deviation import deviation, variances
from jaxbound.transport.exact import duals
from jaxbound.transport.plan import chunks, lengths

Witness = Callable[[np.ndarray], np.ndarray]

_MAX_FITTING_ROWS = 1000
_COMPACT_UP_TO = 4
_ROUNDING = 1e-12  # of the diameter: without it, two equal point masses could differ by 1e-33


class LowerEnd(NamedTuple):
    value: float
    gap: float  # the winner's difference of means, before its sampling error is taken off
    witness: str | None


def _distance_to(point: np.ndarray, sign: float) -> Witness:
    return lambda z: sign * lengths(z - point)


def _c_transform(anchors: np.ndarray, potentials: np.ndarray, sign: float) -> Witness:
    def witness(z: np.ndarray) -> np.ndarray:
        # Each term moves by at most the radius across these rows, so most can never be least.
        center = z.mean(axis=0, keepdims=True)
        terms = cdist(center, anchors)[0] - potentials
        near = terms <= terms.min() + 2 * lengths(z - center).max()
        return sign * (cdist(z, anchors[near]) - potentials[near]).min(axis=1)

    return witness


def fit_witnesses(x: np.ndarray, y: np.ndarray) -> dict[str, Witness]:
    """Four exactly 1-Lipschitz functions that tend to be larger on x than on y."""
    x_mean, y_mean = x.mean(axis=0), y.mean(axis=0)
    direction = (x_mean - y_mean) / (np.linalg.norm(x_mean - y_mean) or 1.0)
    radial = [_distance_to(point, sign) for point in (x_mean, y_mean) for sign in (1, -1)]
    u, v = duals(x, y)
    return {
        "linear": lambda z: (z - x_mean) @ direction,
        "radial": max(radial, key=lambda f: f(x).mean() - f(y).mean()),
        "distance to samples": _c_transform(y, v, 1),
        "distance to data": _c_transform(x, u, -1),
    }


def _evaluate(witness: Witness, rows: np.ndarray, index: np.ndarray) -> np.ndarray:
    parts = chunks(len(index), 2 * max(rows.shape[1], _MAX_FITTING_ROWS))
    values = thread_map(lambda part: witness(rows[index[part]]), parts, core_count())
    return np.concatenate(list(values))


def _near_together(rows: np.ndarray, index: np.ndarray) -> np.ndarray:
    """The same rows, ordered so that each chunk is compact, where the dimension allows it."""
    if rows.shape[1] > _COMPACT_UP_TO:
        return index
    return index[KDTree(rows[index], leafsize=256, balanced_tree=False).indices]


def lower_end(
    x: np.ndarray, y: np.ndarray, diameter: float, delta: float, generator: np.random.Generator
) -> LowerEnd:
    """At most W1 between the two laws, with probability 1 − δ."""
    if min(len(x), len(y)) < 4:
        return LowerEnd(0.0, 0.0, None)
    # Shuffled, because files come sorted.
    (x_fit, x_test), (y_fit, y_test) = (
        np.split(generator.permutation(len(rows)), [min(len(rows) // 4, _MAX_FITTING_ROWS)])
        for rows in (x, y)
    )
    x_test, y_test = _near_together(x, x_test), _near_together(y, y_test)
    witnesses = fit_witnesses(x[x_fit], y[y_fit])
    ends = []
    for name, witness in witnesses.items():
        seen = np.concatenate([_evaluate(witness, x, x_fit), _evaluate(witness, y, y_fit)])
        low, high = float(seen.min()), float(seen.max())
        on_x = _evaluate(witness, x, x_test).clip(low, high)
        on_y = _evaluate(witness, y, y_test).clip(low, high)
        gap = float(on_x.mean() - on_y.mean())
        spreads = (high - low, float(variances(on_x)), float(variances(on_y)))
        error = deviation(len(on_x), len(on_y), *spreads, delta / len(witnesses))
        ends.append(LowerEnd(gap - error - _ROUNDING * diameter, gap, name))
    best = max(ends, key=lambda end: end.value)
    return best if best.value > 0 else LowerEnd(0.0, 0.0, None)
