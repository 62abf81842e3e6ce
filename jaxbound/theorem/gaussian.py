"""The Gaussian quantities of equation 8, in closed form.

Any forward process with ``q(x_T | x_0) = N(mean_scale·x_0, variance·I)`` will do, and the prior
is ``N(0, I)``. Points are at unit scale.
"""

import math
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxbound.runtime.checks import is_tracer, real_array

_SERIES_BELOW = 0.25
_STEP = 0.5
_LOG_NODES = np.arange(-36, 36 + _STEP, _STEP)


def squared_norms(x: ArrayLike) -> jax.Array:
    x = jnp.asarray(x, jnp.float32)
    return jnp.sum(x.reshape(len(x), -1) ** 2, axis=1)


def event_size(x: ArrayLike) -> int:
    return math.prod(np.shape(x)[1:])


@jax.jit
def kl_at(
    squared_norm: chex.Numeric,
    dimension: chex.Numeric,
    mean_scale: chex.Numeric,
    variance: chex.Numeric,
) -> jax.Array:
    """``KL(N(mean_scale·x, variance·I) ‖ N(0, I))``, given ‖x‖²."""
    variance, signal = jnp.asarray(variance, jnp.float32), jnp.square(mean_scale)
    gap = 1 - variance
    # float32 cannot hold 1 − ᾱ for a tiny ᾱ, but ᾱ itself is at hand when the two agree.
    gap = jnp.where(jnp.abs(gap - signal) <= np.finfo(np.float32).eps, signal, gap)
    # −log(1 − g) − g cancels for small g, where its series does not.
    series = sum(jnp.clip(gap, -1, 1) ** power / power for power in range(2, 14))
    spread = jnp.where(jnp.abs(gap) < _SERIES_BELOW, series, -jnp.log(variance) - gap)
    return (dimension * spread + signal * squared_norm) / 2


def prior_kl(x: ArrayLike, mean_scale: chex.Numeric, variance: chex.Numeric) -> jax.Array:
    """Compute ``KL(q(x_T | x_i) ‖ N(0, I)) = ½[D(v − 1 − log v) + m²‖x_i‖²]`` for each row.

    Args:
        x: rows at unit scale.
        mean_scale, variance: m and v, as :func:`forward_marginal` gives them.

    Returns:
        One divergence a row, in nats. Nothing is checked: a negative variance gives NaN.

    >>> prior_kl(jnp.array([[0.0, 2.0]]), 1.0, 1.0).tolist()
    [2.0]
    """
    return kl_at(squared_norms(x), float(event_size(x)), mean_scale, variance)


def total_prior_kl(x: ArrayLike, mean_scale: chex.Numeric, variance: chex.Numeric) -> jax.Array:
    """The sum of :func:`prior_kl`. Known rows are summed in NumPy, so a new n compiles nothing."""
    squared: chex.Numeric
    if is_tracer(x):
        x = jnp.asarray(x)
        squared = jnp.sum(squared_norms(x))
    else:
        x = real_array("x", x).ravel()
        squared = np.float32(np.einsum("i,i", x, x, dtype=np.float64))
    # KL adds up over coordinates, so all the rows are one long vector.
    return kl_at(squared, float(x.size), mean_scale, variance)


@partial(jax.jit, static_argnames="method")
def expected_norm(
    squared_mean: chex.Numeric, variance: chex.Numeric, dimension: chex.Numeric, method: str
) -> jax.Array:
    """``E‖Z‖`` for ``Z ~ N(m, variance·I)``, exactly or by Jensen's upper bound ``√E‖Z‖²``.

    The exact value writes √q as an integral of 1 − e^(−tq), whose expectation is known. Unlike
    ratios of Γ functions, the trapezoid rule on log t keeps float32's accuracy in any dimension.
    """
    second_moment = jnp.asarray(squared_mean + dimension * variance, jnp.float32)
    if method == "jensen":
        return jnp.sqrt(second_moment)

    def at_node(node: jax.Array) -> jax.Array:
        t = node / second_moment
        spread = 2 * variance * t
        return -jnp.expm1(-dimension / 2 * jnp.log1p(spread) - t * squared_mean / (1 + spread))

    weights = (_STEP * np.exp(-_LOG_NODES / 2) / (2 * math.sqrt(math.pi))).astype(np.float32)
    values = jax.vmap(at_node)(jnp.asarray(np.exp(_LOG_NODES), jnp.float32))
    return jnp.sqrt(second_moment) * jax.vmap(jnp.multiply)(values, weights).sum(axis=0)
