"""The training objective: how well a network tells what was added to the data."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import chex
import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from jaxbound.diffusion.chain import Chain, chain_job, condition_codes, require_finite
from jaxbound.diffusion.forward import by_row, marginal_scales
from jaxbound.diffusion.model import Model, Params, centered, unit_scale
from jaxbound.diffusion.sampling import Sampler
from jaxbound.diffusion.schedule import Schedule
from jaxbound.runtime.batching import total
from jaxbound.runtime.devices import under_trace
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.progress import Progress
from jaxbound.runtime.streams import Seed, Stream, keys_at, stream

Rows = tuple[chex.Array, chex.Array | None]  # centred rows, and each one's encoded condition


def squared_errors(
    network: Callable[[jax.Array], jax.Array],
    prediction: str,
    step: Schedule,
    x_0: chex.Array,
    noise: jax.Array,
) -> jax.Array:
    """Return each value's squared error, for a network that is shown ``x_0`` with this noise."""
    signal, spread = marginal_scales(step, noise)
    x_t = signal * x_0 + spread * noise
    output = network(x_t)
    chex.assert_equal_shape([output, x_0])
    if prediction == "score":  # weighted by 1 − ᾱ, or the first steps would swamp the rest
        return (spread * output + noise) ** 2
    mean = by_row(step.x_weight, x_t) * x_t + by_row(step.x0_weight, x_t) * x_0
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
    count, chain = len(rows[0]), sampler.chain
    if under_trace() and block_size is None and mesh is None:  # a training step needs no loop
        return _loss_block((chain, noise), jnp.arange(count, dtype=jnp.int32), rows).mean()
    job = chain_job("Denoising", _loss_block, chain, noise, count, execution, rows=rows, steps=1)
    loss = total(job, execution) / count
    require_finite(loss, "the loss")
    return jnp.asarray(loss, jnp.float32)
