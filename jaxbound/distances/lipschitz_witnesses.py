"""The lower end: 1-Lipschitz functions fitted on one part of the samples, tested on the other."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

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

NUM_WITNESSES = 4
_MAX_FITTING_ROWS = 1000
# Wide rows are scored in stages, and a witness that can no longer win is dropped on the way.
_STAGED_ABOVE, _FEWEST_STAGED = 256, 512  # columns, and rows a side
_STAGES = (1 / 8, 1 / 4, 1 / 2, 1.0)
_HOPE = 3.5  # standard errors


class Witness(NamedTuple):
    """A 1-Lipschitz function, and its range on the rows that fitted it."""

    function: Callable[[np.ndarray], np.ndarray]
    low: float
    high: float

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self.function(rows)


def _linear(x: np.ndarray, y: np.ndarray, x_mean: np.ndarray, y_mean: np.ndarray) -> Witness:
    """Fit the coordinate along the difference of the means."""
    direction = (x_mean - y_mean) / (np.linalg.norm(x_mean - y_mean) or 1.0)

    def along(z: np.ndarray) -> np.ndarray:
        return np.concatenate([(z[part] - x_mean) @ direction for part in cached_chunks(z)])

    values = np.concatenate([along(x), along(y)])
    return Witness(along, float(values.min()), float(values.max()))


def _radial(x: np.ndarray, y: np.ndarray, centers: np.ndarray) -> Witness:
    """Fit plus or minus the distance to one of the centres, whichever tells x from y best."""
    to_x, to_y = cdist(centers, x), cdist(centers, y)
    gaps = to_x.mean(axis=1) - to_y.mean(axis=1)
    best = np.abs(gaps).argmax()
    sign = 1 if gaps[best] >= 0 else -1
    values = sign * np.concatenate([to_x[best], to_y[best]])
    ends = float(values.min()), float(values.max())
    return Witness(lambda z: sign * cdist(centers[best, None], z)[0], *ends)


def fit_witnesses(x: np.ndarray, y: np.ndarray) -> dict[str, Witness]:
    """Fit four exactly 1-Lipschitz functions that tend to be larger on x than on y."""
    x_mean, y_mean = x.mean(axis=0), y.mean(axis=0)
    u, v = duals(x, y)
    to_data = Envelope(x, u)
    # With optimal duals, both envelopes are u on x and −v on y.
    ends = float(min(u.min(), -v.max())), float(max(u.max(), -v.min()))
    return {
        "linear": _linear(x, y, x_mean, y_mean),
        "radial": _radial(x, y, np.stack([x_mean, y_mean])),
        "distance to samples": Witness(Envelope(y, v), *ends),
        "distance to data": Witness(lambda z: -to_data(z), *ends),
    }


def _evaluate(witnesses: list[Witness], rows: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Evaluate and clip each witness on these rows, in some order that is the same for all."""
    if rows.shape[1] <= COMPACT_UP_TO:  # so that each chunk of rows is compact
        index = index[KDTree(rows[index], leafsize=256, balanced_tree=False).indices]

    def on_chunk(part: slice) -> list[np.ndarray]:
        chunk = rows[index[part]]
        return [f(chunk).clip(f.low, f.high) for f in witnesses]

    # A matrix product needs some hundreds of rows to run at speed, however wide they are.
    parts = list(chunks(len(index), max(rows.shape[1] // 3, 2 * _MAX_FITTING_ROWS)))
    return np.concatenate(list(thread_map(on_chunk, parts, min(core_count(), len(parts)))), axis=1)


def _contenders(scores: dict[str, Score], sizes: tuple[int, int]) -> list[str]:
    """Name the best witness so far, and those that may yet beat both it and 0 at these sizes."""

    def outlook(found: Score, errors: float) -> float:
        sides = zip(found.variances, found.sizes, sizes, strict=True)
        error = math.sqrt(sum(variance * (1 / now - 1 / later) for variance, now, later in sides))
        return found._replace(gap=found.gap + errors * error, sizes=sizes).lower

    best = max(scores, key=lambda name: outlook(scores[name], 0))
    bar = max(0.0, outlook(scores[best], -_HOPE))
    return [name for name in scores if name == best or outlook(scores[name], _HOPE) > bar]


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
        x_test = generator.permutation(len(x))
    scores = _scores(fit_witnesses(x[x_fit], y[y_fit]), [(x, x_test), (y, y_test)], delta, radius)
    return max(scores.items(), key=lambda item: item[1].lower)


def _scores(
    witnesses: dict[str, Witness],
    sides: list[tuple[np.ndarray, np.ndarray]],
    delta: float,
    radius: float | None,
) -> dict[str, Score]:
    """Score the witnesses that stay in contention. Each side is its rows, and those to score."""
    (x, x_test), (_, y_test) = sides
    sizes = len(x_test), len(y_test)
    staged = x.shape[1] > _STAGED_ABOVE and min(sizes) >= _FEWEST_STAGED
    values = {name: [np.zeros(0), np.zeros(0)] for name in witnesses}
    for start, stop in itertools.pairwise((0, *_STAGES) if staged else (0, 1)):
        for side, (rows, index) in enumerate(sides):
            part = index[int(start * len(index)) : int(stop * len(index))]
            found = _evaluate([witnesses[name] for name in values], rows, part)
            for known, new in zip(values.values(), found, strict=True):
                known[side] = np.concatenate([known[side], new])
        scores = {
            name: score(on_x, on_y, witnesses[name].high - witnesses[name].low, delta, radius)
            for name, (on_x, on_y) in values.items()
        }
        values = {name: values[name] for name in _contenders(scores, sizes)}
    return scores
