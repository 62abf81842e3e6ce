"""One step at a time: the forward process of Ho et al. (2020), the backward mean, and the loss.

``t`` counts from 1 to T, as in the paper. It is one step, or one for each row.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from jaxbound.data.rows import as_rows, fit_shape
from jaxbound.diffusion.chain import Chain, condition_codes, next_state, require_finite
from jaxbound.diffusion.model import Model, Params, centered, decode, unit_scale
from jaxbound.diffusion.sampling import Sampler
from jaxbound.diffusion.schedule import Schedule, by_row, check_schedule
from jaxbound.runtime.checks import check_each, is_tracer, real_array
from jaxbound.runtime.devices import on_host, replicated, under_trace
from jaxbound.runtime.execution import Execution, aggregate
from jaxbound.runtime.progress import Progress
from jaxbound.runtime.streams import Seed, Stream, as_key, keys_at, stream

Rows = tuple[chex.Array, chex.Array | None]  # centred rows, and each one's encoded condition


def step_at(schedule: Schedule, t: ArrayLike) -> Schedule:
    """Return the entries of step ``t``, from 1 to T. A traced ``t`` outside gives NaN."""
    last = check_schedule(schedule).num_steps
    if not is_tracer(t):
        t = real_array("t", t)
        good = (t >= 1) & (t <= last) & (t == np.round(t))
        check_each("t", t, good, f"an integer from 1 to {last}, counted as in the paper")
    t = jnp.asarray(t)
    valid = (t >= 1) & (t <= last) & (t == jnp.round(t))
    step = schedule.at(t.astype(jnp.int32) - 1)
    poisoned = jax.tree.map(lambda a: jnp.where(valid, a.astype(jnp.float32), jnp.nan), step)
    return poisoned.replace(timesteps=step.timesteps)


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
    return step_at(schedule, t).noised(x_0, jax.random.normal(as_key(key), x_0.shape, x_0.dtype))


def _posterior_mean(step: Schedule, x_t: jax.Array, x_0: chex.Array) -> jax.Array:
    return by_row(step.x_weight, x_t) * x_t + by_row(step.x0_weight, x_0) * x_0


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
    mean = _posterior_mean(step, jnp.asarray(x_t, jnp.float32), jnp.asarray(x_0, jnp.float32))
    variance = schedule.posterior_variance[jnp.asarray(t, jnp.int32) - 1]
    return mean, jnp.where(jnp.isnan(step.betas), jnp.nan, variance)  # a traced t may be outside


def as_batch(name: str, x: ArrayLike, shape: tuple[int, ...]) -> tuple[chex.Array, bool]:
    """Return one event or a batch as a batch, and whether it was one event."""
    single = np.shape(x) == shape
    if is_tracer(x):
        rows = jnp.asarray(replicated(x))
        return fit_shape(name, rows[None] if single else rows, shape), single
    return fit_shape(name, as_rows(name, on_host(x)[None] if single else x), shape), single


def backward_mean(
    params: Params,
    schedule: Schedule,
    x: ArrayLike,
    t: ArrayLike,
    *,
    condition: ArrayLike | None = None,
    guidance: chex.Numeric | None = None,
    precision: str = "highest",
) -> jax.Array:
    """Compute the mean of one backward step, ``p_θ(x_{t−1} | x_t = x)``: the paper's g_θ^t(x).

    Args:
        params: a :class:`Model`, or the Flax variables of :class:`MLP`.
        schedule: the sampler's steps.
        x: one event or a batch, at unit scale.
        t: a step from 1 to T, or one for each row. The network receives ``t − 1``.
        condition, guidance, precision: as for :func:`sample`.

    Returns:
        The means, in the shape of ``x``. The decoder g¹ ends in the domain and in the data's
        units, and every other step stays at unit scale.

    Raises:
        ValueError: if ``x`` or ``t`` does not fit the model and schedule, or a mean is not finite.

    >>> import jaxbound as jb
    >>> model = jb.Model(lambda w, x, t: 0 * x, None, jb.Box(-1.0, 1.0, shape=(1,)))
    >>> schedule = jb.schedule_from_betas([0.75, 0.75])
    >>> [round(backward_mean(model, schedule, [2.0], t).item(), 4) for t in (2, 1)]
    [4.0, 1.0]
    """
    chain = Sampler(params, schedule, precision, guidance=guidance).chain
    batch, single = as_batch("x", x, chain.model.domain.shape)
    chain = chain.given(condition_codes(chain.model, condition, len(batch)))
    t = replicated(t)
    step = step_at(schedule, t)
    if step.timesteps.shape not in ((), (len(batch),)):
        raise ValueError(f"t has shape {np.shape(t)}; pass one step, or one for each row of x")
    batch = jnp.asarray(batch, jnp.float32)
    mean = next_state(step, chain.model.prediction, batch, chain.denoise(batch, step.timesteps))
    mean = jnp.where(by_row(jnp.asarray(t) == 1, mean), decode(chain.model, mean), mean)
    require_finite(mean)
    return mean[0] if single else mean


def squared_errors(
    network: Callable[[jax.Array], jax.Array],
    prediction: str,
    step: Schedule,
    x_0: chex.Array,
    noise: jax.Array,
) -> jax.Array:
    """Return each value's squared error, for a network that is shown ``x_0`` with this noise."""
    signal, spread = step.scales(noise)
    output = network(x_t := step.noised(x_0, noise))
    chex.assert_equal_shape([output, x_0])
    if prediction == "score":  # weighted by 1 − ᾱ, or the first steps would swamp the rest
        return (spread * output + noise) ** 2
    mean = _posterior_mean(step, x_t, x_0)
    targets = {"epsilon": noise, "sample": x_0, "v": signal * noise - spread * x_0, "mean": mean}
    return (output - targets[prediction]) ** 2


def rows_to_denoise(model: Model, x: ArrayLike, condition: ArrayLike | None) -> Rows:
    if model.encoding is not None:
        raise ValueError(
            "this model makes typed tables, and its loss is about their encoded numbers, not the "
            "rows; use report"
        )
    rows = centered(model, x, "x")
    return rows, condition_codes(model, condition, len(rows))


def step_below(keys: jax.Array, address: chex.Numeric, count: chex.Numeric) -> jax.Array:
    """Draw an integer below ``count`` for each key, at an address that no noise uses."""

    def draw(key: jax.Array) -> jax.Array:
        return jax.random.randint(jax.random.fold_in(key, address), (), 0, count, jnp.int32)

    return jax.vmap(draw)(keys)


def _loss_block(shared: tuple[Chain, Stream], index: jax.Array, rows: Rows) -> jax.Array:
    chain, keys = shared[0].given(rows[1]), keys_at(shared[1], index)
    step = chain.schedule.at(step_below(keys, 1, chain.schedule.num_steps))
    network, x_0 = partial(chain.denoise, timestep=step.timesteps), unit_scale(chain.model, rows[0])
    errors = squared_errors(network, chain.model.prediction, step, x_0, chain.start(keys))
    return errors.reshape(len(index), -1).mean(axis=1)


def denoising_loss(
    key: Seed,
    model: Params,
    schedule: Schedule,
    x: ArrayLike,
    *,
    condition: ArrayLike | None = None,
    precision: str = "highest",
    block_size: int | None = None,
    mesh: Mesh | None = None,
    progress: Progress | None = None,
) -> jax.Array:
    """Estimate the objective that :func:`train` minimises: equation 14 of Ho et al. (2020).

    Each row gets one step, drawn uniformly, and its own noise. The loss is the mean over all
    values of ``(output − target)²`` at unit scale, where the target is what the model predicts. A
    score's error is weighted by ``1 − ᾱ_t``. Dropout is off, as in sampling.

    Args:
        key: a JAX key or an integer seed.
        model: a :class:`Model`, or the Flax variables of :class:`MLP`.
        schedule: the steps to draw from.
        x: rows in the model's domain, in their own units.
        condition: for a conditional model, one label or vector for all rows, or one for each.
        precision, block_size, mesh, progress: as for :func:`sample`.

    Returns:
        A scalar. Under a JAX transformation, a bad value makes it NaN.

    Raises:
        ValueError: for rows that do not fit the domain, a model of a typed table, or a loss that
            is not finite.

    >>> import jaxbound as jb
    >>> domain = jb.Box(-1, 1, shape=(1,))
    >>> model = jb.Model(lambda w, x, t: 0 * x, None, domain, prediction="sample")
    >>> float(denoising_loss(0, model, jb.linear_schedule(), [[0.5], [-0.5]]))
    0.25
    """
    execution = Execution(block_size, mesh, progress)
    sampler, noise = Sampler(model, schedule, precision, execution), stream(key, "denoising loss")
    rows = rows_to_denoise(sampler.model, x, condition)
    count = len(rows[0])
    if under_trace() and block_size is None and mesh is None:  # a training step needs no loop
        return _loss_block((sampler.chain, noise), jnp.arange(count, dtype=jnp.int32), rows).mean()
    job = sampler.job("Denoising", _loss_block, noise, count, steps=1, rows=rows)
    loss = aggregate(job, execution, "sum") / count
    require_finite(loss, "the loss")
    return jnp.asarray(loss, jnp.float32)
