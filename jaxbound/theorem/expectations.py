"""Equation 8's Gaussian quantities, and its expected norms: exact, by Jensen, or by Monte Carlo.

They serve any forward process with ``q(x_T | x_0) = N(mean_scale·x_0, variance·I)``. The prior is
``N(0, I)``, and points are at unit scale.
"""

from __future__ import annotations

import math
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from jaxbound.data.rows import as_rows
from jaxbound.runtime.batching import total
from jaxbound.runtime.checks import (
    MAX_DIMENSION,
    MAX_DRAWS,
    check_choice,
    check_count,
    check_each,
    is_tracer,
    real_array,
)
from jaxbound.runtime.devices import replicated
from jaxbound.runtime.execution import Execution, Job
from jaxbound.runtime.streams import Seed, Stream, keys_at, stream

_SERIES_BELOW = 0.25
_STEP = 0.5
_LOG_NODES = np.arange(-36, 36 + _STEP, _STEP)

METHODS = ("exact", "monte_carlo", "jensen")
_GROUP = 1024  # draws that share a key; fixed, so that no block size changes the noise
_DIRECT_UP_TO = 32  # degrees of freedom up to which summing draws is the faster χ²


def safe_sqrt(x: jax.Array) -> jax.Array:
    """Return √x, or 0 with a gradient of 0 where x is not positive. NaN stays NaN."""
    return jnp.where(x <= 0, 0.0, jnp.sqrt(jnp.where(x <= 0, 1.0, x)))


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


@struct.dataclass
class Expectation:
    """An expected norm. The standard error is 0 unless it was sampled."""

    value: jax.Array
    standard_error: jax.Array
    method: str = struct.field(pytree_node=False)

    def __float__(self) -> float:
        return float(self.value)


@struct.dataclass
class _Gaussians:
    """``N(m_i, variance·I)`` with ``i`` uniform below ``count``. Only ‖m_i‖ matters."""

    mean_norms: chex.Array | None
    count: chex.Numeric
    variance: chex.Numeric
    dimension: int = struct.field(pytree_node=False)


def expected_noise_distance(
    dimension: int,
    method: str = "exact",
    *,
    key: Seed = None,
    num_samples: int = 10**6,
    mesh: Mesh | None = None,
    block_size: int | None = None,
) -> Expectation:
    """Compute ``E‖ε − ε′‖`` for two independent standard normal vectors.

    Args:
        dimension: D, the length of each vector.
        method: ``"exact"``, ``"monte_carlo"``, or ``"jensen"`` for the upper bound ``√(2D)``.
        key, num_samples: the key and the number of draws, for Monte Carlo.
        mesh, block_size: as for :func:`sample`.

    Returns:
        The ``value``, and its ``standard_error``, which is 0 unless it was sampled.

    Raises:
        ValueError: for an unknown method, or a count outside its limits.

    >>> round(float(expected_noise_distance(2)), 5), float(expected_noise_distance(2, "jensen"))
    (1.77245, 2.0)
    """
    check_choice("method", method, METHODS)
    dimension = check_count("dimension", dimension, MAX_DIMENSION)
    if method != "monte_carlo":
        return _closed_form(expected_norm(0.0, 2.0, float(dimension), method), method)
    source = _Gaussians(None, 1, np.float32(2), dimension)
    return _estimate(
        stream(key, "noise distance"), source, num_samples, Execution(block_size, mesh)
    )


def expected_initial_distance(
    x: ArrayLike,
    mean_scale: chex.Numeric,
    variance: chex.Numeric,
    method: str = "exact",
    *,
    key: Seed = None,
    num_samples: int = 10**6,
    mesh: Mesh | None = None,
    block_size: int | None = None,
) -> Expectation:
    """Compute ``mean_i E‖x_T − y_T‖``, the gap between the noised data and the prior.

    Here ``x_T ~ N(mean_scale·x_i, variance·I)`` and ``y_T ~ N(0, I)`` are independent.

    Args:
        x: rows at unit scale.
        mean_scale, variance: those of ``q(x_T | x_0)``, as :func:`forward_marginal` gives them.
        method: ``"exact"``, ``"monte_carlo"``, or ``"jensen"`` for the upper bound
            ``mean_i √(mean_scale²‖x_i‖² + (1 + variance)·D)``.
        key, num_samples: the key and the number of draws over all rows, for Monte Carlo.
        mesh, block_size: as for :func:`sample`.

    Returns:
        The ``value``, and its ``standard_error``, which is 0 unless it was sampled.

    Raises:
        ValueError: for an unknown method, values that are not finite, or a negative variance.

    >>> round(float(expected_initial_distance([[1, 1]], 0.5**0.5, 0.5)), 5)
    1.78072
    """
    check_choice("method", method, METHODS)
    for name, value in (("mean_scale", mean_scale), ("variance", variance)):
        if not is_tracer(value):
            number = real_array(name, value)
            check_each(name, number, np.isfinite(number) & (number >= 0), "finite and at least 0")
    norms: chex.Array
    if is_tracer(x):
        x = jnp.asarray(replicated(x))
        norms = jnp.sqrt(squared_norms(x))
    else:
        x = as_rows("x", x)
        norms = np.linalg.norm(x.reshape(len(x), -1).astype(np.float32), axis=1)
    dimension, execution = event_size(x), Execution(block_size, mesh)
    if method != "monte_carlo":
        shared = (mean_scale**2, 1 + variance, float(dimension))
        kernel = _exact_block if method == "exact" else _jensen_block
        job = Job("Expected norms", kernel, shared, len(x), 1, rows=norms)
        return _closed_form(total(job, execution) / len(x), method)
    if not is_tracer(norms):  # a few padded lengths share their compilations
        norms = np.pad(norms, (0, 16 ** max(4, math.ceil(math.log(len(x) + 1, 16))) - len(x)))
    source = _Gaussians(mean_scale * norms, len(x), 1 + variance, dimension)
    return _estimate(stream(key, "initial distance"), source, num_samples, execution)


def _closed_form(value: chex.Numeric, method: str) -> Expectation:
    value = jnp.asarray(value, jnp.float32)
    return Expectation(value, jnp.zeros_like(value), method)


def _exact_block(shared: tuple[chex.Numeric, ...], _: jax.Array, norms: jax.Array) -> jax.Array:
    return expected_norm(shared[0] * norms**2, shared[1], shared[2], "exact")


def _jensen_block(shared: tuple[chex.Numeric, ...], _: jax.Array, norms: jax.Array) -> jax.Array:
    return expected_norm(shared[0] * norms**2, shared[1], shared[2], "jensen")


def _estimate(noise: Stream, source: _Gaussians, count: int, execution: Execution) -> Expectation:
    count = check_count("num_samples", count, MAX_DRAWS, minimum=2)
    groups = -(-count // _GROUP)
    job = Job("Monte Carlo", _moments_block, (noise, source, count), groups, _GROUP // 2)
    first, second, center = (sums / float(count) for sums in total(job, execution))
    xp = jnp if is_tracer(first) else np
    standard_error = xp.sqrt(xp.maximum(second - first**2, 0) / float(count - 1))
    value, error = (jnp.asarray(v, jnp.float32) for v in (center + first, standard_error))
    return Expectation(value, error, "monte_carlo")


def _chi_square(key: jax.Array, freedom: int) -> jax.Array:
    if freedom > _DIRECT_UP_TO:
        return jax.random.chisquare(key, freedom, (_GROUP,), jnp.float32)
    # Two squared normals add up to twice an exponential, which takes one draw.
    pair_key, odd_key = jax.random.split(key)
    pairs = 2 * jax.random.exponential(pair_key, (freedom // 2, _GROUP), jnp.float32).sum(axis=0)
    return pairs + jax.random.normal(odd_key, (_GROUP,), jnp.float32) ** 2 if freedom % 2 else pairs


def _random_rows(key: jax.Array, count: jax.Array) -> jax.Array:
    """Uniform below ``count``. A shared random shift makes the cheap float32 draws exactly so."""
    shift_key, step_key = jax.random.split(key)
    steps = (jax.random.uniform(step_key, (_GROUP,), jnp.float32) * count).astype(jnp.int32)
    rows = jax.random.randint(shift_key, (), 0, count, jnp.int32) + jnp.minimum(steps, count - 1)
    return jnp.where(rows < count, rows, rows - count)


def _draw_norms(key: jax.Array, source: _Gaussians) -> jax.Array:
    if source.mean_norms is None:
        return jnp.sqrt(source.variance * _chi_square(key, source.dimension))
    # Rotate the mean on to the first axis: the other D − 1 coordinates are one χ² variable.
    row_key, along_key, across_key = jax.random.split(key, 3)
    means = source.mean_norms[_random_rows(row_key, source.count)]
    along = means + jnp.sqrt(source.variance) * jax.random.normal(along_key, (_GROUP,), jnp.float32)
    return jnp.sqrt(along**2 + source.variance * _chi_square(across_key, source.dimension - 1))


def _moments_block(
    shared: tuple[Stream, _Gaussians, int], index: jax.Array, _: None
) -> tuple[jax.Array, ...]:
    noise, source, count = shared
    norms = jax.vmap(_draw_norms, (0, None))(keys_at(noise, index), source)
    # Moments are taken about a nearby constant, since in float32 raw ones would cancel.
    mean_square = 0.0 if source.mean_norms is None else jnp.sum(source.mean_norms**2) / source.count
    center = jnp.round(jnp.sqrt(mean_square + source.variance * source.dimension))
    wanted = jnp.arange(_GROUP)[None] < (count - index * _GROUP)[:, None]
    offsets = jnp.where(wanted, norms - center, 0.0)
    sizes = wanted.sum(axis=1).astype(jnp.float32)
    return offsets.sum(axis=1), (offsets**2).sum(axis=1), center * sizes
