"""The lower end: 1-Lipschitz functions fitted on one part of the samples, tested on the other."""

from collections.abc import Callable

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from jaxbound.certificates.witness import Score, fit_and_test, score
from jaxbound.runtime.chunks import chunks, lengths
from jaxbound.runtime.threads import core_count, thread_map
from jaxbound.transport.exact import duals

Witness = Callable[[np.ndarray], np.ndarray]

_MAX_FITTING_ROWS = 1000
_COMPACT_UP_TO = 4
NUM_WITNESSES = 4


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


def best_witness(
    x: np.ndarray, y: np.ndarray, delta: float, generator: np.random.Generator
) -> tuple[str, Score] | tuple[None, None]:
    """The witness with the highest lower end. ``delta`` is that of each of the four."""
    if min(len(x), len(y)) < 4:
        return None, None
    (x_fit, x_test), (y_fit, y_test) = (
        fit_and_test(len(rows), min(len(rows) // 4, _MAX_FITTING_ROWS), generator)
        for rows in (x, y)
    )
    x_test, y_test = _near_together(x, x_test), _near_together(y, y_test)
    scores = {}
    for name, witness in fit_witnesses(x[x_fit], y[y_fit]).items():
        seen = np.concatenate([_evaluate(witness, x, x_fit), _evaluate(witness, y, y_fit)])
        low, high = float(seen.min()), float(seen.max())
        on_x = _evaluate(witness, x, x_test).clip(low, high)
        on_y = _evaluate(witness, y, y_test).clip(low, high)
        scores[name] = score(on_x, on_y, high - low, delta)
    return max(scores.items(), key=lambda item: item[1].lower)
