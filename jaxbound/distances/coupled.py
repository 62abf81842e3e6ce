"""W1 between two samplers, from pairs on shared noise. docs/proofs/coupled.md has the proof."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbound.runtime.host import chunks
from jaxbound.stats.betting import mean_upper, sum_with_error
from jaxbound.stats.interval import Interval, namespace, root

FITTING_PAIRS = 32  # they fix the lower bound's test functions, and are then left out of it
_FARTHEST = 1.001  # of the diameter: a domain forgives rows that rounding put just outside
_TINY = 1e-12  # of the diameter: shorter lengths may be lost when they are squared


def host_interval(
    a: np.ndarray, b: np.ndarray, diameter: float, delta: float
) -> tuple[Interval, np.ndarray]:
    """Return the interval of finite, flat rows in float64, and how far each pair moved."""
    first = [rows[:FITTING_PAIRS].astype(np.float64) for rows in (a, b)]
    parts = ([rows[part].astype(np.float64) for rows in (a, b)] for part in chunks(*a.shape))
    found = np.concatenate([_statistics(pair, first, diameter) for pair in parts], axis=1)
    if not found[0].max() <= _FARTHEST:
        return Interval(np.nan, np.nan, np.nan), diameter * found[0]
    return _interval(found, diameter, delta), diameter * found[0]


@jax.jit
def device_interval(a: jax.Array, b: jax.Array, diameter: jax.Array, delta: jax.Array) -> Interval:
    """Return the interval of flat rows in their own type, or NaN if a pair is too far apart."""
    found = _statistics([a, b], [a[:FITTING_PAIRS], b[:FITTING_PAIRS]], diameter)
    return _interval(found, diameter, delta).where(found[0].max() <= _FARTHEST)


def _statistics(pairs: list[Any], first: list[Any], diameter: Any) -> Any:
    """Return for each pair, in diameters: its move, that rounded up, and three gaps rounded down.

    A gap is f(a) − f(b), for a 1-Lipschitz f that the ``first`` pairs fix.
    """
    (a, b), centre = pairs, (first[0].mean(axis=0) + first[1].mean(axis=0)) / 2
    xp, shift = namespace(a), (a - b) / diameter
    squares, error = sum_with_error(shift**2)
    moves, drift = root(squares), ((first[0] - first[1]) / diameter).mean(axis=0)
    direction = drift * (1 - error) / xp.maximum(_length(drift), _TINY)
    along = sum_with_error(shift * direction[None])[0] - error * moves
    of_a, of_b = (_length((rows - centre[None]) / diameter) for rows in pairs)
    slack = error * (of_a + of_b) + _TINY
    gaps = [along - _TINY, of_a - of_b - slack, of_b - of_a - slack]
    return xp.stack([moves, moves * (1 + error) + _TINY, *gaps])


def _length(vectors: Any) -> Any:
    return root(sum_with_error(vectors**2)[0])


def _interval(statistics: Any, diameter: Any, delta: Any) -> Interval:
    xp, eps = namespace(statistics), float(np.finfo(statistics.dtype).eps)
    upper, gaps = mean_upper(statistics[1], 1, delta / 2), statistics[2:, FITTING_PAIRS:]
    lower = 0 * upper
    if gaps.size:
        bound = functools.partial(mean_upper, largest=2, delta=delta / 6)
        each = jax.vmap(bound)(1 - gaps) if xp is jnp else np.apply_along_axis(bound, 1, 1 - gaps)
        lower = xp.clip(1 - each.min() - 4 * eps, 0, upper)
    return Interval(diameter * lower, diameter * statistics[0].mean(), diameter * upper)
