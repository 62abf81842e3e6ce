"""Chains that start from the data: the regenerated distribution and the reconstruction loss."""

from __future__ import annotations

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from jaxbound.data.rows import as_table
from jaxbound.diffusion.chain import Chain, chain_job, require_finite
from jaxbound.diffusion.forward import forward_marginal
from jaxbound.diffusion.model import (
    Model,
    Params,
    as_model,
    centered,
    decode,
    event_constant,
    origin,
    unit_scale,
)
from jaxbound.diffusion.sampling import Sampler, as_batch
from jaxbound.diffusion.schedule import Schedule, safe_sqrt
from jaxbound.diffusion.training_record import refuse_training_data
from jaxbound.runtime.batching import collect, total
from jaxbound.runtime.checks import MAX_DRAWS, check_count, check_size, is_tracer
from jaxbound.runtime.execution import BlockFunction, Execution, Job
from jaxbound.runtime.progress import Progress
from jaxbound.runtime.streams import Seed, Stream, keys_at, stream

Starts = tuple[chex.Array | None, chex.Array]  # x_T, unless it is to be drawn, and centred rows

_HELD_OUT = (
    "Theorem 3.1 holds for held-out rows only, so pass those, or use certify with seen=True, "
    "which allows training rows"
)


def covered_model(params: Params) -> Model:
    """Return the model, or refuse a conditional one and one of a typed table."""
    model = as_model(params)
    if model.condition is not None:
        raise ValueError(
            "Theorem 3.1 and its parts are about one distribution, and a conditional model has "
            "one for each condition; use certify(condition=), or fix one condition inside apply_fn "
            "and pass that condition's rows"
        )
    if model.encoding is not None:
        raise ValueError(
            "Theorem 3.1 and its parts measure distances between rows of numbers, and this model "
            "makes typed tables, whose encoded distances mean nothing in the data's units; use "
            "report"
        )
    return model


def held_out_rows(model: Model, data: ArrayLike) -> chex.Array:
    """Return the data as centred rows, or refuse the model's training rows."""
    if not is_tracer(data):
        data = as_table("data", data).arranged(model.columns).inside(model.domain)
        refuse_training_data(model, np.asarray(data), _HELD_OUT)
    return centered(model, data)


def _regenerate_block(shared: tuple[Chain, Stream], index: jax.Array, rows: Starts) -> jax.Array:
    (chain, noise), (x_T, centered_rows) = shared, rows
    keys = keys_at(noise, index)
    if x_T is None:
        x_0 = unit_scale(chain.model, centered_rows)
        mean_scale, variance = forward_marginal(chain.schedule)
        x_T = mean_scale * x_0 + jnp.sqrt(variance) * chain.start(keys)
    return decode(chain.model, chain.run(keys, jnp.asarray(x_T))[0])


def _distance_block(shared: tuple[Chain, Stream], index: jax.Array, rows: Starts) -> jax.Array:
    model, samples = shared[0].model, _regenerate_block(shared, index, rows)
    # In units of the diameter, so that no square overflows or underflows.
    gaps = (samples - event_constant(origin(model)) - rows[1]) / model.domain.diameter
    return model.domain.diameter * safe_sqrt(jnp.sum(gaps.reshape(len(gaps), -1) ** 2, axis=1))


def chain_count(n: int, num_chains: int) -> int:
    return n * check_count("num_chains", num_chains, MAX_DRAWS // n)


def _job(
    label: str, function: BlockFunction, key: Seed, sampler: Sampler, rows: Starts, num_chains: int
) -> Job:
    """``num_chains`` chains from each row. All three functions get the same noise from one key."""
    count = chain_count(len(rows[1]), num_chains)
    noise, chain, execution = stream(key, "reconstruction"), sampler.chain, sampler.execution
    return chain_job(label, function, chain, noise, count, execution, rows=rows, repeats=num_chains)


def mean_loss(key: Seed, sampler: Sampler, rows: chex.Array, num_chains: int) -> chex.Numeric:
    """Return the mean loss of ``num_chains`` chains from each centred row, in constant memory."""
    job = _job("Reconstructing", _distance_block, key, sampler, (None, rows), num_chains)
    losses = total(job, sampler.execution)
    require_finite(losses)
    return losses / float(job.count)


def regenerate(
    key: Seed,
    params: Params,
    schedule: Schedule,
    data: ArrayLike,
    *,
    num_chains: int = 1,
    precision: str = "highest",
    block_size: int | None = None,
    mesh: Mesh | None = None,
    progress: Progress | None = None,
) -> jax.Array:
    """Noise the data fully and denoise them: draw from the regenerated distribution of equation 5.

    With the same key, these are the chains behind :func:`theorem_3_1`'s reconstruction term.

    Args:
        key: a JAX key or an integer seed.
        params: a :class:`Model`, or the Flax variables of :class:`MLP`.
        schedule: the sampler's steps.
        data: rows in their own units.
        num_chains: reconstructions of each row.
        precision, block_size, mesh, progress: as for :func:`sample`.

    Returns:
        Samples, of which row ``i·num_chains + j`` is the ``j``-th reconstruction of ``data[i]``.

    Raises:
        ValueError: for a conditional model or one of a typed table, for rows outside the domain,
            or if a chain diverges.
    """
    model, execution = covered_model(params), Execution(block_size, mesh, progress)
    sampler = Sampler(model, schedule, precision, execution)
    rows = None, centered(model, data)
    job = _job("Regenerating", _regenerate_block, key, sampler, rows, num_chains)
    check_size("the regenerated sample", (job.count, *model.domain.shape))
    samples = collect(job, execution)
    require_finite(samples)
    return jnp.asarray(samples)


def reconstruction_loss(
    key: Seed,
    params: Params,
    schedule: Schedule,
    x_T: ArrayLike,
    x_0: ArrayLike,
    *,
    num_chains: int = 1,
    precision: str = "highest",
) -> jax.Array:
    """Estimate the reconstruction loss ``ℓ(x_T, x_0) = E‖x_0 − x̂_0‖`` of equation 6.

    Args:
        key: a JAX key or an integer seed.
        params: a :class:`Model`, or the Flax variables of :class:`MLP`.
        schedule: the sampler's steps.
        x_T: where the chains start, at unit scale: one event or a batch.
        x_0: what their ends are compared with, in the data's units.
        num_chains: the chains to average for each pair.
        precision: as for :func:`sample`.

    Returns:
        The loss in the data's units: one number for two events, or one a row for two batches.

    Raises:
        ValueError: as :func:`regenerate` does, and if the batches differ in length.
    """
    sampler = Sampler(covered_model(params), schedule, precision)
    domain = sampler.model.domain
    starts, single = as_batch("x_T", x_T, domain.shape)
    rows, _ = as_batch("x_0", x_0, domain.shape)
    if len(starts) != len(rows):
        raise ValueError(f"x_T has {len(starts)} rows and x_0 has {len(rows)}; pass them in pairs")
    pairs = starts.astype(np.float32), centered(sampler.model, rows, "x_0")
    job = _job("Reconstructing", _distance_block, key, sampler, pairs, num_chains)
    losses = collect(job, sampler.execution).reshape(-1, num_chains).mean(axis=1)
    require_finite(losses)
    return jnp.asarray(losses[0] if single else losses)
