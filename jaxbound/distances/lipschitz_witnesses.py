"""The lower end: 1-Lipschitz functions fitted on one part of the samples, tested on the other."""

from collections.abc import Callable

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from jaxbound.distances.witness import Score, fit_and_test, score
from jaxbound.runtime.chunks import chunks
from jaxbound.runtime.threads import core_count, thread_map
from jaxbound.transport.blas import serial_blas
from jaxbound.transport.envelope import COMPACT_UP_TO, Envelope
from jaxbound.transport.geometry import cached_chunks
from jaxbound.transport.simplex import duals

Witness = Callable[[np.ndarray], np.ndarray]

NUM_WITNESSES = 4
_MAX_FITTING_ROWS = 1000


def _along(direction: np.ndarray, origin: np.ndarray) -> Witness:
    return lambda z: np.concatenate([(z[part] - origin) @ direction for part in cached_chunks(z)])


def _radial(x: np.ndarray, y: np.ndarray, centers: np.ndarray) -> Witness:
    """Plus or minus the distance to one of the centres, whichever tells x from y best."""
    gaps = cdist(centers, x).mean(axis=1) - cdist(centers, y).mean(axis=1)
    best = np.abs(gaps).argmax()
    sign = 1 if gaps[best] >= 0 else -1
    return lambda z: sign * cdist(centers[best, None], z)[0]


def fit_witnesses(x: np.ndarray, y: np.ndarray) -> dict[str, Witness]:
    """Four exactly 1-Lipschitz functions that tend to be larger on x than on y."""
    x_mean, y_mean = x.mean(axis=0), y.mean(axis=0)
    direction = (x_mean - y_mean) / (np.linalg.norm(x_mean - y_mean) or 1.0)
    u, v = duals(x, y)
    to_data = Envelope(x, u)
    return {
        "linear": _along(direction, x_mean),
        "radial": _radial(x, y, np.stack([x_mean, y_mean])),
        "distance to samples": Envelope(y, v),
        "distance to data": lambda z: -to_data(z),
    }


def _evaluate(witnesses: list[Witness], rows: np.ndarray) -> np.ndarray:
    """Every witness on every row. Where the dimension allows it, each chunk of rows is compact."""
    order = np.arange(len(rows))
    if rows.shape[1] <= COMPACT_UP_TO:
        order = KDTree(rows, leafsize=256, balanced_tree=False).indices
        rows = rows[order]
    # A matrix product needs some hundreds of rows to run at speed, however wide they are.
    parts = chunks(len(rows), max(rows.shape[1] // 3, 2 * _MAX_FITTING_ROWS))
    found = thread_map(lambda part: [f(rows[part]) for f in witnesses], parts, core_count())
    values = np.empty((len(witnesses), len(rows)))
    values[:, order] = np.concatenate(list(found), axis=1)
    return values


@serial_blas()
def best_witness(
    x: np.ndarray,
    y: np.ndarray,
    delta: float,
    generator: np.random.Generator,
    radius: float | None = None,
) -> tuple[str, Score] | tuple[None, None]:
    """Find the witness with the highest lower end. ``delta`` is that of each of the four.

    With a ``radius``, the samples may depend on the data, and every data row is scored.
    """
    if min(len(x), len(y)) < 4:
        return None, None
    (x_fit, x_test), (y_fit, y_test) = (
        fit_and_test(len(rows), min(len(rows) // 4, _MAX_FITTING_ROWS), generator)
        for rows in (x, y)
    )
    if radius is not None:
        x_test = np.arange(len(x))
    witnesses, scores = fit_witnesses(x[x_fit], y[y_fit]), {}
    values = (_evaluate(list(witnesses.values()), rows) for rows in (x, y))
    for name, on_x, on_y in zip(witnesses, *values, strict=True):
        seen = np.concatenate([on_x[x_fit], on_y[y_fit]])
        low, high = float(seen.min()), float(seen.max())
        tested = on_x[x_test].clip(low, high), on_y[y_test].clip(low, high)
        scores[name] = score(*tested, high - low, delta, radius)
    return max(scores.items(), key=lambda item: item[1].lower)
