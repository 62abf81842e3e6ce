"""A bound on a mean that holds at every sample size at once. See docs/proofs/coupled.md."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbound.stats.interval import namespace

_RANKS = np.arange(16)
_BETS, _LOG_WEIGHTS = 0.5**_RANKS, -np.log((_RANKS + 1) * (_RANKS + 2))
_TOP = 1 - 2.0**-20  # the largest mean that is tested, since the wealth has a pole at 1
_HALVINGS, _TOLERANCE = 32, 1e-13


def sum_with_error(terms: Any) -> tuple[Any, float]:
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
        (total, error), size = sum_with_error(gains), sum_with_error(abs(gains))[0]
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
