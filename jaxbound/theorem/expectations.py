"""Equation 8's Gaussian quantities, and its expected norms: exact, by Jensen, or by Monte Carlo.

They serve any forward process with ``q(x_T | x_0) = N(mean_scale·x_0, variance·I)``. The prior is
``N(0, I)``, and points are at unit scale.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from jaxbound.data.rows import as_rows
from jaxbound.runtime import checks
from jaxbound.runtime.checks import check_choice, check_count, check_each, is_tracer, real_array
from jaxbound.runtime.devices import leave_room_for_torch, replicated
from jaxbound.runtime.execution import Execution, Job, aggregate
from jaxbound.runtime.host import chunks
from jaxbound.runtime.streams import Seed, Stream, keys_at, stream

_SERIES_BELOW = 0.25
_STEP = 0.5
_LOG_NODES = np.arange(-36, 36 + _STEP, _STEP)

METHODS = ("exact", "monte_carlo", "jensen")
_GROUP = 1024  # draws that share a key; fixed, so that no block size changes the noise
_DIRECT_UP_TO = 32  # degrees of freedom up to which summing draws is the faster χ²


def formula(function: Callable[..., Any]) -> Callable[..., Any]:
    """Run ``function(xp, *values)`` in JAX if a value is traced, and else in NumPy's float64.

    Known values then cost no compilation, which would take far longer than the arithmetic.
    """
    compiled = jax.jit(functools.partial(function, jnp))

    @functools.wraps(function)
    def evaluate(*values: Any) -> Any:
        if is_tracer(values):
            return compiled(*(jnp.asarray(value, jnp.float32) for value in values))
        with np.errstate(all="ignore"):
            return function(np, *(real_array("a value", v).astype(np.float64) for v in values))

    return evaluate


def as_result(value: Any) -> jax.Array:
    """Return a number or an array as public functions do: in JAX, in float32."""
    leave_room_for_torch()
    with np.errstate(over="ignore"):
        return value.astype(jnp.float32) if is_tracer(value) else jax.device_put(np.float32(value))


def squared_norms(x: ArrayLike) -> chex.Array:
    if is_tracer(x):
        x = jnp.asarray(replicated(x), jnp.float32)
        return jnp.sum(x.reshape(len(x), -1) ** 2, axis=1)
    x = real_array("x", x)
    return np.einsum("ij,ij->i", *[x.reshape(len(x), -1)] * 2, dtype=np.float64)


def event_size(x: ArrayLike) -> int:
    return math.prod(np.shape(x)[1:])


@formula
def kl_at(xp: Any, squared_norm: Any, dimension: Any, mean_scale: Any, variance: Any) -> Any:
    """Return ``KL(N(mean_scale·x, variance·I) ‖ N(0, I))``, given ‖x‖²."""
    gap, signal = 1 - variance, mean_scale**2
    # float32 cannot hold 1 − ᾱ for a tiny ᾱ, but ᾱ itself is at hand when the two agree.
    gap = xp.where(xp.abs(gap - signal) <= np.finfo(np.float32).eps, signal, gap)
    # −log(1 − g) − g cancels for small g, where its series does not.
    series = sum(xp.clip(gap, -1, 1) ** power / power for power in range(2, 14))
    spread = xp.where(xp.abs(gap) < _SERIES_BELOW, series, -xp.log(variance) - gap)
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
    return as_result(kl_at(squared_norms(x), float(event_size(x)), mean_scale, variance))


@formula
def _jensen_norm(xp: Any, squared: Any, mean_scale: Any, variance: Any, dimension: Any) -> Any:
    """Bound ``mean_i E‖Z_i‖`` by ``√E‖Z_i‖²``, where ``Z_i ~ N(mean_scale·x_i, variance·I)``."""
    return xp.sqrt(mean_scale**2 * squared + dimension * variance).mean()


@formula
def _exact_norm(xp: Any, squared: Any, mean_scale: Any, variance: Any, dimension: Any) -> Any:
    """Return that mean, by writing √q as an integral of 1 − e^(−tq), whose expectation is known.

    Unlike ratios of Γ functions, the trapezoid rule on log t keeps its accuracy in any dimension.
    """
    nodes = np.exp(_LOG_NODES).astype(np.float32)[None]
    weights = _STEP / (2 * math.sqrt(math.pi)) / np.sqrt(nodes)

    def summed(squared_mean: Any) -> Any:
        second_moment = squared_mean + dimension * variance
        t = nodes / second_moment
        spread = 2 * variance * t
        values = -xp.expm1(-dimension / 2 * xp.log1p(spread) - t * squared_mean / (1 + spread))
        return (xp.sqrt(second_moment) * (weights * values).sum(axis=1, keepdims=True)).sum()

    parts = chunks(len(squared), nodes.size) if xp is np else [slice(None)]
    return sum(summed(mean_scale**2 * squared[part, None]) for part in parts) / len(squared)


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
        mesh, block_size: where its draws are made, as for :func:`sample`.

    Returns:
        The ``value``, and its ``standard_error``, which is 0 unless it was sampled.

    Raises:
        ValueError: for an unknown method, or a count outside its limits.

    >>> round(float(expected_noise_distance(2)), 5), float(expected_noise_distance(2, "jensen"))
    (1.77245, 2.0)
    """
    dimension = check_count("dimension", dimension, checks.MAX_DIMENSION)
    if method != "monte_carlo":
        return _closed_form(method, np.zeros(1), 0.0, 2.0, float(dimension))
    source, noise = _Gaussians(None, 1, np.float32(2), dimension), stream(key, "noise distance")
    return _estimate(noise, source, num_samples, Execution(block_size, mesh))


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
        mesh, block_size: where its draws are made, as for :func:`sample`.

    Returns:
        The ``value``, and its ``standard_error``, which is 0 unless it was sampled.

    Raises:
        ValueError: for an unknown method, values that are not finite, or a negative variance.

    >>> round(float(expected_initial_distance([[1, 1]], 0.5**0.5, 0.5)), 5)
    1.78072
    """
    for name, value in (("mean_scale", mean_scale), ("variance", variance)):
        if not is_tracer(value):
            number = real_array(name, value)
            check_each(name, number, np.isfinite(number) & (number >= 0), "finite and at least 0")
    x = x if is_tracer(x) else as_rows("x", x)
    squared, dimension, variance = squared_norms(x), event_size(x), 1 + variance
    if method != "monte_carlo":
        return _closed_form(method, squared, mean_scale, variance, float(dimension))
    norms, count = (squared**0.5).astype(np.float32), len(squared)
    if not is_tracer(norms):  # a few padded lengths share their compilations
        norms = np.pad(norms, (0, 16 ** max(4, math.ceil(math.log(count + 1, 16))) - count))
    source = _Gaussians(as_result(mean_scale) * norms, count, as_result(variance), dimension)
    noise = stream(key, "initial distance")
    return _estimate(noise, source, num_samples, Execution(block_size, mesh))


def _closed_form(method: str, *arguments: Any) -> Expectation:
    check_choice("method", method, METHODS)
    value = (_exact_norm if method == "exact" else _jensen_norm)(*arguments)
    return Expectation(as_result(value), as_result(0.0), method)


def _estimate(noise: Stream, source: _Gaussians, count: int, execution: Execution) -> Expectation:
    count = check_count("num_samples", count, checks.MAX_DRAWS, minimum=2)
    groups = -(-count // _GROUP)
    job = Job("Monte Carlo", _moments_block, (noise, source, count), groups, _GROUP // 2)
    first, second, center = (sums / float(count) for sums in aggregate(job, execution, "sum"))
    variance = (jnp if is_tracer(first) else np).maximum(second - first**2, 0) / float(count - 1)
    return Expectation(as_result(center + first), as_result(variance**0.5), "monte_carlo")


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
    wanted = jnp.arange(_GROUP, dtype=jnp.int32)[None] < (count - index * _GROUP)[:, None]
    offsets = jnp.where(wanted, norms - center, 0.0)
    sizes = wanted.sum(axis=1).astype(jnp.float32)
    return offsets.sum(axis=1), (offsets**2).sum(axis=1), center * sizes
