"""The five terms of equation 8, and the two lemmas that they form, as pure functions.

Each takes numbers, not a model or a schedule, so it serves any forward process. A concrete value
out of range raises ``ValueError``; a traced one gives NaN.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from numpy.typing import ArrayLike

from jaxbound.runtime.checks import check_each, is_tracer, real_array
from jaxbound.runtime.devices import replicated
from jaxbound.theorem.expectations import (
    Expectation,
    as_result,
    event_size,
    expected_initial_distance,
    expected_noise_distance,
    formula,
    kl_at,
    squared_norms,
)

_FLOAT32 = np.finfo(np.float32)


@struct.dataclass
class Terms:
    """The five summands of equation 8, in the paper's order."""

    reconstruction: jax.Array
    prior_matching: jax.Array
    diameter: jax.Array
    initial_gap: jax.Array
    step_noise: jax.Array


def _guarded(
    name: str, value: ArrayLike, holds: Callable[[chex.Array], chex.Array], requirement: str
) -> chex.Array:
    if is_tracer(value):
        value = jnp.asarray(replicated(value), jnp.float32)
        return jnp.where(holds(value), value, jnp.nan)
    array = real_array(name, value).astype(np.float64)
    check_each(name, array, holds(array), requirement)
    return array


def checked_lam(lam: ArrayLike) -> chex.Array:
    requirement = "positive and finite in float32 (None picks one for you)"
    return _guarded("lam", lam, lambda v: (v >= _FLOAT32.tiny) & (v <= _FLOAT32.max), requirement)


def checked_delta(delta: ArrayLike) -> chex.Array:
    requirement = "strictly between 0 and 1, such as 0.05 for 95% confidence"
    return _guarded("delta", delta, lambda v: (v > 0) & (v < 1), requirement)


def log_inverse_delta(delta: ArrayLike) -> chex.Numeric:
    return -safe_log(checked_delta(delta))


def log_constants(lipschitz: ArrayLike, num_steps: int | None = None) -> chex.Array:
    """log K_1..log K_T. Concrete constants may exceed float32; K = 0 gives −∞."""
    requirement = "finite and non-negative constants"
    values = _guarded("lipschitz", lipschitz, lambda v: (v >= 0) & (v < np.inf), requirement)
    if values.ndim != 1 or len(values) != (num_steps or len(values)):
        raise ValueError(
            f"lipschitz must hold one constant for each step, K_1..K_T: expected length "
            f"{num_steps or 'T'}, got shape {values.shape}"
        )
    return safe_log(values)


@formula
def safe_log(xp: Any, x: Any) -> Any:
    """Return ``log x``, with a gradient of 0, not NaN, at 0."""
    return xp.where(x == 0, -np.inf, xp.log(xp.where(x == 0, 1.0, x)))


@formula
def log_sum(xp: Any, logs: Any) -> Any:
    """Return ``logsumexp`` over the first axis, with a gradient of 0 where all entries are −∞."""
    top = xp.nan_to_num(logs.max(axis=0, keepdims=True), posinf=0.0, neginf=0.0)
    return top[0] + safe_log(xp.exp(logs - top).sum(axis=0))


exp = formula(lambda xp, x: xp.exp(x))
_mean = formula(lambda xp, x: x.mean())
_added = formula(lambda xp, *terms: sum(terms))


def reconstruction_term(losses: ArrayLike) -> jax.Array:
    """Compute the first term of equation 8: the mean reconstruction loss.

    Args:
        losses: the distances ``‖x_i − x̂_i‖``, in the data's units.

    Returns:
        Their mean.
    """
    return as_result(_mean(losses))


def prior_matching_term(
    x: ArrayLike, mean_scale: chex.Numeric, variance: chex.Numeric, lam: ArrayLike, delta: ArrayLike
) -> jax.Array:
    """Compute the second term of equation 8: ``(Σ_i KL(q(x_T | x_i) ‖ N(0, I)) + log(1/δ)) / λ``.

    Args:
        x: rows at unit scale.
        mean_scale, variance: those of ``q(x_T | x_0)``, as :func:`forward_marginal` gives them.
        lam: λ > 0, or an array of values.
        delta: δ, strictly between 0 and 1.

    Returns:
        The term, for each λ.

    Raises:
        ValueError: if λ or δ is out of range.

    >>> round(float(prior_matching_term([[2.0]], 1.0, 1.0, 10.0, np.exp(-1))), 5)
    0.3
    """
    # KL adds up over coordinates, so all the rows are one long vector.
    kl = kl_at(squared_norms(x).sum(), float(math.prod(np.shape(x))), mean_scale, variance)
    return as_result((kl + log_inverse_delta(delta)) / checked_lam(lam))


def diameter_term(diameter: chex.Numeric, n: chex.Numeric, lam: ArrayLike) -> jax.Array:
    """Compute the third term of equation 8: ``λΔ² / (8n)``.

    Args:
        diameter: Δ, the domain's diameter in the data's units.
        n: the number of rows.
        lam: λ > 0, or an array of values.

    Returns:
        The term, for each λ.

    Raises:
        ValueError: if λ is out of range.

    >>> float(diameter_term(2.0, 100, 50.0))
    0.25
    """
    return as_result(checked_lam(lam) * (diameter / (8.0 * n)) * diameter)


def initial_gap_term(
    lipschitz: ArrayLike,
    x: ArrayLike,
    mean_scale: chex.Numeric,
    variance: chex.Numeric,
    method: str | Expectation = "exact",
    *,
    log: bool = False,
    **options: Any,
) -> jax.Array:
    """Compute the fourth term of equation 8: ``(∏_t K_t)·mean_i E‖x_T − y_T‖``.

    Args:
        lipschitz: the constants K_1 to K_T.
        x: rows at unit scale.
        mean_scale, variance: those of ``q(x_T | x_0)``, as :func:`forward_marginal` gives them.
        method: as for :func:`expected_initial_distance`, or its result.
        log: return the logarithm, which does not overflow.
        options: that function's ``key``, ``num_samples``, ``mesh`` and ``block_size``.

    Returns:
        The term, or its logarithm.

    Raises:
        ValueError: if a constant is negative or not finite, or the method is unknown.
    """
    if not isinstance(method, Expectation):
        method = expected_initial_distance(x, mean_scale, variance, method, **options)
    logarithm = log_constants(lipschitz).sum() + safe_log(method.value)
    return as_result(logarithm if log else exp(logarithm))


def step_noise_term(
    lipschitz: ArrayLike,
    sigmas: ArrayLike,
    dimension: int,
    method: str | Expectation = "exact",
    *,
    log: bool = False,
    **options: Any,
) -> jax.Array:
    """Compute the fifth term of equation 8: ``(Σ_{t≥2} (∏_{i<t} K_i)·σ_t + σ_1)·E‖ε − ε′‖``.

    Args:
        lipschitz: the constants K_1 to K_T.
        sigmas: σ_1 to σ_T. The paper's σ_1 is 0; give any other in the data's units.
        dimension: D, the number of values in a row.
        method: as for :func:`expected_noise_distance`, or its result.
        log: return the logarithm, which does not overflow.
        options: that function's ``key``, ``num_samples``, ``mesh`` and ``block_size``.

    Returns:
        The term, or its logarithm.

    Raises:
        ValueError: if the constants and sigmas differ in length, or one is negative or not finite.

    >>> round(float(step_noise_term([0.5, 9.0], [0.0, 3.0], 2, "jensen")), 5)
    3.0
    """
    sigma = _guarded("sigmas", sigmas, lambda v: (v >= 0) & (v < np.inf), "finite and at least 0")
    if not isinstance(method, Expectation):
        method = expected_noise_distance(dimension, method, **options)
    logarithm = _log_step_noise(log_constants(lipschitz, len(sigma)), sigma, method.value)
    return as_result(logarithm if log else exp(logarithm))


@formula
def _log_step_noise(xp: Any, log_lipschitz: Any, sigmas: Any, distance: Any) -> Any:
    log_products = xp.pad(xp.cumsum(log_lipschitz)[:-1], (1, 0))
    return log_sum(log_products + safe_log(sigmas)) + xp.log(distance)


def lemma_3_2(
    losses: ArrayLike,
    x: chex.Array,
    mean_scale: chex.Numeric,
    variance: chex.Numeric,
    diameter: chex.Numeric,
    lam: ArrayLike,
    delta: ArrayLike,
) -> jax.Array:
    """Evaluate Lemma 3.2 (equation 9), on W1 from the data to the regenerated distribution.

    The lemma is about expected losses. With sampled ones this is an estimate of its bound;
    ``Bound.guarantee`` allows for that.

    Args:
        losses: each row's reconstruction loss, in the data's units.
        x: rows at unit scale.
        mean_scale, variance: those of ``q(x_T | x_0)``, as :func:`forward_marginal` gives them.
        diameter: the domain's, in the data's units.
        lam: λ > 0, or an array of values.
        delta: δ, strictly between 0 and 1.

    Returns:
        The sum of the first three terms of equation 8.

    Raises:
        ValueError: if λ or δ is out of range.
    """
    matching = prior_matching_term(x, mean_scale, variance, lam, delta)
    return as_result(_added(_mean(losses), matching, diameter_term(diameter, len(x), lam)))


def lemma_3_5(
    lipschitz: ArrayLike,
    sigmas: ArrayLike,
    x: ArrayLike,
    mean_scale: chex.Numeric,
    variance: chex.Numeric,
    method: str = "exact",
    *,
    log: bool = False,
    **options: Any,
) -> jax.Array:
    """Evaluate Lemma 3.5, on W1 from the regenerated distribution to the model's.

    It is a bound only if the constants are the network's own, and the expectations not sampled.

    Args:
        lipschitz: the constants K_1 to K_T.
        sigmas: σ_1 to σ_T. The paper's σ_1 is 0; give any other in the data's units.
        x: rows at unit scale.
        mean_scale, variance: those of ``q(x_T | x_0)``, as :func:`forward_marginal` gives them.
        method, options: as for :func:`expected_initial_distance`.
        log: return the logarithm, which does not overflow.

    Returns:
        The sum of the last two terms of equation 8, or its logarithm.

    Raises:
        ValueError: if the constants and sigmas differ in length, or one is negative or not finite.
    """
    gap = initial_gap_term(lipschitz, x, mean_scale, variance, method, log=log, **options)
    noise = step_noise_term(lipschitz, sigmas, event_size(x), method, log=log, **options)
    return as_result(log_sum([gap, noise]) if log else _added(gap, noise))
