"""Shared noise for two samplers, and W1 from their pairs. docs/proofs/coupled.md has the proof."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxbound.diffusion.schedule import Schedule
from jaxbound.runtime.host import chunks
from jaxbound.runtime.streams import normal_at
from jaxbound.stats.interval import Interval, namespace, root

FITTING_PAIRS = 32  # they fix the lower bound's test functions, and are then left out of it
_FARTHEST = 1.001  # of the diameter: a domain forgives rows that rounding put just outside
_TINY = 1e-12  # of the diameter: shorter lengths may be lost when they are squared
_RANKS = np.arange(16)
_BETS, _LOG_WEIGHTS = 0.5**_RANKS, -np.log((_RANKS + 1) * (_RANKS + 2))
_TOP = 1 - 2.0**-20  # the largest mean that is tested, since the wealth has a pole at 1
_HALVINGS, _TOLERANCE = 32, 1e-13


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
    squares, error = _sum_with_error(shift**2)
    moves, drift = root(squares), ((first[0] - first[1]) / diameter).mean(axis=0)
    direction = drift * (1 - error) / xp.maximum(_length(drift), _TINY)
    along = _sum_with_error(shift * direction[None])[0] - error * moves
    of_a, of_b = (_length((rows - centre[None]) / diameter) for rows in pairs)
    slack = error * (of_a + of_b) + _TINY
    gaps = [along - _TINY, of_a - of_b - slack, of_b - of_a - slack]
    return xp.stack([moves, moves * (1 + error) + _TINY, *gaps])


def _length(vectors: Any) -> Any:
    return root(_sum_with_error(vectors**2)[0])


def _interval(statistics: Any, diameter: Any, delta: Any) -> Interval:
    xp, eps = namespace(statistics), float(np.finfo(statistics.dtype).eps)
    upper, gaps = mean_upper(statistics[1], 1, delta / 2), statistics[2:, FITTING_PAIRS:]
    lower = 0 * upper
    if gaps.size:
        bound = functools.partial(mean_upper, largest=2, delta=delta / 6)
        each = jax.vmap(bound)(1 - gaps) if xp is jnp else np.apply_along_axis(bound, 1, 1 - gaps)
        lower = xp.clip(1 - each.min() - 4 * eps, 0, upper)
    return Interval(diameter * lower, diameter * statistics[0].mean(), diameter * upper)


def _sum_with_error(terms: Any) -> tuple[Any, float]:
    """Sum the last axis. Also return a bound on the error, as a fraction of Σ|terms|.

    A device may add in any order, so it adds √n sums of √n terms. The bound leaves 16 roundings
    for the terms themselves.
    """
    *batch, count = terms.shape
    side = math.isqrt(count - 1) + 1
    error = (side + 16) * float(np.finfo(terms.dtype).eps)
    if isinstance(terms, np.ndarray):  # NumPy adds pairwise
        return terms.sum(axis=-1), error
    padded = jnp.pad(terms, [(0, 0)] * len(batch) + [(0, -count % side)])
    return jax.lax.optimization_barrier(padded.reshape(*batch, -1, side).sum(-1)).sum(-1), error


def mean_upper(values: Any, largest: Any, delta: Any) -> Any:
    """Return an upper bound on the mean of i.i.d. values in [0, largest], with probability 1 − δ.

    It is the least mean that a mixture of bets rejects (Waudby-Smith and Ramdas, 2020), rounded up.

    >>> round(float(mean_upper(np.zeros(100), 1.0, 0.05)), 10)
    0.0354791446
    """
    xp, eps = namespace(values), float(np.finfo(values.dtype).eps)
    bets, log_weights = (xp.asarray(array.astype(values.dtype)) for array in (_BETS, _LOG_WEIGHTS))
    scaled = xp.clip(values / largest * (1 + 4 * eps), 0, 1)
    threshold = (16 * eps - xp.log(delta)) * (1 + 16 * eps)

    def excess(mean: Any) -> Any:
        """The logarithm of the wealth times δ, rounded down. It grows with the mean."""
        odds = (mean - scaled) / (1 - mean)
        gains = xp.log1p(bets[:, None] * xp.maximum(odds - 4 * eps * abs(odds), -1)[None])
        (total, error), size = _sum_with_error(gains), _sum_with_error(abs(gains))[0]
        logs = log_weights + total - error * size
        return logs.max() + xp.log(xp.exp(logs - logs.max()).sum()) - threshold

    if xp is np:
        from scipy.optimize import brentq

        with np.errstate(divide="ignore"):  # the boldest bet can lose everything
            found = brentq(excess, 0, _TOP, xtol=_TOLERANCE) if excess(_TOP) > 0 else 1.0
        return largest * min(found + 2 * _TOLERANCE, 1.0)
    top = jnp.asarray(_TOP, values.dtype)
    found = jax.lax.custom_root(excess, top, _bisect, lambda slope, y: y / slope(jnp.ones_like(y)))
    return largest * jnp.where(found < top, found * (1 + 2 * eps), 1)


def _bisect(rising: Any, top: jax.Array) -> jax.Array:
    """Return a point just above a rising function's root in [0, top], or top if it has none."""

    def halve(_: int, ends: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        middle = (ends[0] + ends[1]) / 2
        above = rising(middle) >= 0
        return jnp.where(above, ends[0], middle), jnp.where(above, middle, ends[1])

    return jax.lax.fori_loop(0, _HALVINGS, halve, (0 * top, top))[1]


@struct.dataclass
class BrownianNoise:
    """One sampler's noise: each step sums the path's increments over its own intervals.

    Attributes:
        first, stop: for each step, the range of draws that it sums.
        weights: each draw's weight. Their squares sum to 1 within a step.
    """

    first: Any
    stop: Any
    weights: Any

    @functools.partial(jax.jit, static_argnames="shape")
    def normal(self, keys: jax.Array, t: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        """Return the standard normal noise of step ``t`` for each key."""

        def add(draw: jax.Array, noise: jax.Array) -> jax.Array:
            return noise + self.weights[draw] * normal_at(keys, draw + 1, shape)  # draw 0 is x_T

        zeros = jnp.zeros((len(keys), *shape), jnp.float32)
        return jax.lax.fori_loop(self.first[t - 1], self.stop[t - 1], add, zeros)


def shared_path(a: Schedule, b: Schedule) -> tuple[BrownianNoise | None, BrownianNoise | None]:
    """Return each sampler's noise, or ``None`` where their own noise is shared already."""
    if 0 in (a.settings.eta, b.settings.eta):  # only x_T can be shared
        return None, None
    # τ = ᾱ/(1 − ᾱ) at the start of each step, t = 1 first.
    times = [np.divide(own.alpha_bar, own.one_minus_alpha_bar, dtype=np.float64) for own in (a, b)]
    if np.array_equal(times[0], times[1]):
        return None, None
    if not all(np.isfinite(own).all() and (np.diff(own) <= 0).all() for own in times):
        raise ValueError("to share a path, no step may raise the noise level; check alpha_bar")
    grid = np.union1d(*times)
    return _on_grid(times[0], grid), _on_grid(times[1], grid)


def _on_grid(times: np.ndarray, grid: np.ndarray) -> BrownianNoise:
    first = np.searchsorted(grid, times)
    stop = np.r_[first[0], first[:-1]]  # the last step, t = 1, spans no finite interval
    spans = np.repeat((grid[stop] - grid[first])[::-1], (stop - first)[::-1])
    weights = np.ones(len(grid) + len(times), np.float32)
    weights[first[-1] : first[0]] = np.sqrt(np.diff(grid)[first[-1] : first[0]] / spans)
    own = len(grid) + np.arange(len(times))  # for a step with no interval, after the path's draws
    ends = np.where(first == stop, [own, own + 1], [first, stop]).astype(np.int32)
    return BrownianNoise(ends[0], ends[1], weights)
