"""The forward process of Ho et al. (2020) and its posterior, at unit scale.

``t`` counts from 1 to T, as in the paper. It is one step, or one for each row.
"""

from __future__ import annotations

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from jaxbound.diffusion.schedule import Schedule, step_at
from jaxbound.runtime.streams import Seed, as_key


def by_row(coefficient: jax.Array, rows: jax.Array) -> jax.Array:
    """A number, or one for each row, shaped to multiply the rows."""
    return coefficient.reshape(coefficient.shape + (1,) * (rows.ndim - coefficient.ndim))


def marginal_scales(step: Schedule, rows: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return √ᾱ and √(1 − ᾱ) at a step, or at one for each row, shaped to multiply the rows."""
    return by_row(jnp.sqrt(step.alpha_bar), rows), by_row(jnp.sqrt(step.one_minus_alpha_bar), rows)


def forward_marginal(schedule: Schedule, t: ArrayLike | None = None) -> tuple[jax.Array, jax.Array]:
    """Return the two numbers that define the forward marginal ``q(x_t | x_0)``.

    The paper's §3.3 prints ᾱ_T for the mean scale, where its square root is meant.

    Args:
        schedule: the noise schedule.
        t: a step from 1 to T, or an array of them; T by default.

    Returns:
        The mean scale √ᾱ_t and the variance 1 − ᾱ_t.

    Raises:
        ValueError: if ``t`` is not an integer from 1 to T.

    >>> import jaxbound as jb
    >>> [float(v) for v in forward_marginal(jb.schedule_from_betas([0.5, 0.5]))]
    [0.5, 0.75]
    """
    step = schedule.at(-1) if t is None else step_at(schedule, t)
    return jnp.sqrt(step.alpha_bar), step.one_minus_alpha_bar


def forward_sample(key: Seed, schedule: Schedule, x_0: ArrayLike, t: ArrayLike) -> jax.Array:
    """Add noise to data: draw from ``q(x_t | x_0) = N(√ᾱ_t·x_0, (1 − ᾱ_t)·I)``.

    Args:
        key: a JAX key or an integer seed.
        schedule: the noise schedule.
        x_0: rows at unit scale.
        t: a step from 1 to T, or one for each row.

    Returns:
        x_t, in the shape of ``x_0``.

    Raises:
        ValueError: if ``t`` is not an integer from 1 to T.
    """
    x_0 = jnp.asarray(x_0, jnp.float32)
    signal, spread = marginal_scales(step_at(schedule, t), x_0)
    return signal * x_0 + spread * jax.random.normal(as_key(key), x_0.shape, x_0.dtype)


def forward_posterior(
    schedule: Schedule, x_t: ArrayLike, x_0: ArrayLike, t: ArrayLike
) -> tuple[jax.Array, jax.Array]:
    """Compute the forward posterior ``q(x_{t−1} | x_t, x_0)``, whose mean is equation 11.

    Args:
        schedule: a DDPM schedule.
        x_t, x_0: noisy and clean rows, at unit scale.
        t: a step from 1 to T, or one for each row.

    Returns:
        The mean, in the rows' shape, and the variance, in the shape of ``t``.

    Raises:
        ValueError: for a DDIM schedule, or if ``t`` is not an integer from 1 to T.
    """
    step = step_at(schedule, t)
    if schedule.settings.kind != "ddpm":
        raise ValueError("schedule is DDIM, but the posterior of equation 11 needs a DDPM schedule")
    x_t, x_0 = jnp.asarray(x_t, jnp.float32), jnp.asarray(x_0, jnp.float32)
    mean = by_row(step.x_weight, x_t) * x_t + by_row(step.x0_weight, x_0) * x_0
    variance = schedule.posterior_variance[jnp.asarray(t, jnp.int32) - 1]
    return mean, jnp.where(jnp.isnan(step.betas), jnp.nan, variance)  # a traced t may be outside
