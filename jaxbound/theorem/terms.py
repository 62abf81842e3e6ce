"""The five terms of equation 8, and the two lemmas that they form, as pure functions.

Each takes numbers, not a model or a schedule, so it serves any forward process. A concrete value
out of range raises ``ValueError``; a traced one gives NaN.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxbound.runtime.checks import check_each, is_tracer, real_array
from jaxbound.theorem.expectations import expected_initial_distance, expected_noise_distance
from jaxbound.theorem.gaussian import event_size, prior_kl

_FLOAT32 = np.finfo(np.float32)


@struct.dataclass
class Terms:
    """The five summands of equation 8, in the paper's order."""

    reconstruction: jax.Array
    prior_matching: jax.Array
    diameter: jax.Array
    initial_gap: jax.Array
    step_noise: jax.Array


def _guarded(name: str, value: Any, holds: Callable[[Any], Any], requirement: str) -> Any:
    if is_tracer(value):
        value = jnp.asarray(value, jnp.float32)
        return jnp.where(holds(value), value, jnp.nan)
    array = real_array(name, value).astype(np.float64)
    check_each(name, array, holds(array), requirement)
    return array


def checked_lam(lam: Any) -> Any:
    requirement = "positive and finite in float32 (None picks one for you)"
    return _guarded("lam", lam, lambda v: (v >= _FLOAT32.tiny) & (v <= _FLOAT32.max), requirement)


def log_inverse_delta(delta: Any) -> Any:
    requirement = "strictly between 0 and 1, such as 0.05 for 95% confidence"
    delta = _guarded("delta", delta, lambda v: (v > 0) & (v < 1), requirement)
    return -(jnp.log(delta) if is_tracer(delta) else np.log(delta))


def log_constants(lipschitz: Any, num_steps: int | None = None) -> jax.Array:
    """log K_1..log K_T. Concrete constants may exceed float32; K = 0 gives −∞."""
    requirement = "finite and non-negative constants"
    values = _guarded("lipschitz", lipschitz, lambda v: (v >= 0) & (v < np.inf), requirement)
    if values.ndim != 1 or len(values) != (num_steps or len(values)):
        raise ValueError(
            f"lipschitz must hold one constant for each step, K_1..K_T: expected length "
            f"{num_steps or 'T'}, got shape {values.shape}"
        )
    if is_tracer(values):
        return safe_log(values)
    with np.errstate(divide="ignore"):
        return jnp.asarray(np.log(values), jnp.float32)


def safe_log(x: Any) -> jax.Array:
    """``log`` whose gradient at 0 is 0, not NaN."""
    return jnp.where(x == 0, -jnp.inf, jnp.log(jnp.where(x == 0, 1.0, x)))


def log_sum(logs: jax.Array) -> jax.Array:
    """``logsumexp`` over the first axis, with a zero gradient where every entry is −∞."""
    empty = jnp.all(logs == -jnp.inf, axis=0, keepdims=True)
    return jnp.where(empty[0], -jnp.inf, jax.nn.logsumexp(jnp.where(empty, 0.0, logs), axis=0))


def log_noise_weight(log_lipschitz: jax.Array, sigmas: Any) -> jax.Array:
    """``log Σ_t (∏_{i<t} K_i)·σ_t``, where t = 1 adds σ_1 if the last step is noisy."""
    log_products = jnp.pad(jnp.cumsum(log_lipschitz)[:-1], (1, 0))
    return log_sum(log_products + safe_log(jnp.asarray(sigmas, jnp.float32)))


def reconstruction_term(losses: Any) -> jax.Array:
    """The mean of the reconstruction distances ``‖x_i − x̂_i‖``, in the data's units."""
    return jnp.mean(jnp.asarray(losses, jnp.float32))


def prior_matching_term(x: Any, mean_scale: Any, variance: Any, lam: Any, delta: Any) -> jax.Array:
    """``(Σ_i KL(q(x_T | x_i) ‖ N(0, I)) + log(1/δ)) / λ``, for rows ``x`` at unit scale.

    >>> round(float(prior_matching_term([[2.0]], 1.0, 1.0, 10.0, np.exp(-1))), 5)
    0.3
    """
    return (jnp.sum(prior_kl(x, mean_scale, variance)) + log_inverse_delta(delta)) / checked_lam(
        lam
    )


def diameter_term(diameter: Any, n: Any, lam: Any) -> jax.Array:
    """``λΔ² / (8n)``.

    >>> float(diameter_term(2.0, 100, 50.0))
    0.25
    """
    return jnp.asarray(checked_lam(lam) * (diameter / (8.0 * n)) * diameter, jnp.float32)


def initial_gap_term(
    lipschitz: Any, x: Any, mean_scale: Any, variance: Any, method: str = "exact", **options: Any
) -> jax.Array:
    """``(∏_t K_t)·mean_i E‖x_T − y_T‖``. Options go to :func:`expected_initial_distance`."""
    distance = expected_initial_distance(x, mean_scale, variance, method, **options)
    return jnp.exp(jnp.sum(log_constants(lipschitz)) + jnp.log(distance.value))


def step_noise_term(
    lipschitz: Any, sigmas: Any, dimension: int, method: str = "exact", **options: Any
) -> jax.Array:
    """``(Σ_{t≥2} (∏_{i<t} K_i)·σ_t + σ_1)·E‖ε − ε′‖``, for K_1..K_T and σ_1..σ_T.

    The paper's σ_1 is 0. If the last step is noisy, give σ_1 in the data's units. Options go to
    :func:`expected_noise_distance`.

    >>> round(float(step_noise_term([0.5, 9.0], [0.0, 3.0], 2, "jensen")), 5)
    3.0
    """
    sigmas = _guarded("sigmas", sigmas, lambda v: (v >= 0) & (v < np.inf), "finite and at least 0")
    weight = log_noise_weight(log_constants(lipschitz, len(sigmas)), sigmas)
    return jnp.exp(weight + jnp.log(expected_noise_distance(dimension, method, **options).value))


def lemma_3_2(
    losses: Any, x: Any, mean_scale: Any, variance: Any, diameter: Any, lam: Any, delta: Any
) -> jax.Array:
    """The bound on the distance from the data to the regenerated distribution (equation 9)."""
    return (
        reconstruction_term(losses)
        + prior_matching_term(x, mean_scale, variance, lam, delta)
        + diameter_term(diameter, len(x), lam)
    )


def lemma_3_5(
    lipschitz: Any,
    sigmas: Any,
    x: Any,
    mean_scale: Any,
    variance: Any,
    method: str = "exact",
    **options: Any,
) -> jax.Array:
    """The bound on the distance from the regenerated distribution to the model's."""
    gap = initial_gap_term(lipschitz, x, mean_scale, variance, method, **options)
    return gap + step_noise_term(lipschitz, sigmas, event_size(x), method, **options)
