"""Chains that start from the data: the regenerated distribution and the reconstruction loss."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jaxbound.data.rows import fit_shape, rows_in_domain
from jaxbound.diffusion.chain import Chain, chain_job, make_chain, require_finite
from jaxbound.diffusion.forward import by_row, forward_marginal
from jaxbound.diffusion.model import Model, as_model, decode, event_constant
from jaxbound.diffusion.sampling import as_batch
from jaxbound.diffusion.schedule import Schedule
from jaxbound.runtime.batching import collect, total
from jaxbound.runtime.checks import check_count, is_tracer
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.limits import MAX_DRAWS, check_size
from jaxbound.runtime.progress import Progress
from jaxbound.runtime.streams import Stream, keys_at, stream
from jaxbound.theorem.gaussian import squared_norms


class Means(NamedTuple):
    """Means over all chains, each started from one data point."""

    loss: Any
    squared_norm: Any  # of the data point, at unit scale


def _origin(model: Model) -> np.ndarray:
    return model.domain.center.astype(np.float32)


def centered(model: Model, rows: Any) -> Any:
    """Rows less the domain's centre, in float32: data far from 0 then keep their digits.

    Traced rows cannot be checked, so those outside the domain become NaN.
    """
    if not is_tracer(rows):
        return (rows - _origin(model)[None]).astype(np.float32)
    rows = fit_shape("data", jnp.asarray(rows, jnp.float32), model.domain.shape)
    if not len(rows):
        raise ValueError(f"data is empty: it has no rows (shape {rows.shape}); pass at least one")
    inside = model.domain.contains(rows)
    return jnp.where(by_row(inside, rows), rows - _origin(model)[None], jnp.nan)


def unit_scale(model: Model, centered_rows: Any) -> Any:
    offset = event_constant(_origin(model) - model.shift)
    return (centered_rows + offset) / event_constant(model.scale)


def noised(chain: Chain, keys: jax.Array, centered_rows: jax.Array) -> jax.Array:
    """A draw from ``q(x_T | x_0)`` for each row."""
    mean_scale, variance = forward_marginal(chain.schedule)
    x_0 = unit_scale(chain.model, centered_rows)
    return mean_scale * x_0 + jnp.sqrt(variance) * chain.start(keys)


def _distances(model: Model, samples: jax.Array, centered_rows: jax.Array) -> jax.Array:
    # In units of the diameter, so that no square overflows or underflows.
    diameter = model.domain.diameter
    squared = squared_norms((samples - event_constant(_origin(model)) - centered_rows) / diameter)
    return diameter * jnp.where(squared == 0, 0.0, jnp.sqrt(jnp.where(squared == 0, 1.0, squared)))


def _regenerate_block(shared: tuple[Chain, Stream], index: jax.Array, rows: Any) -> jax.Array:
    chain, source = shared
    keys = keys_at(source, index)
    return decode(chain.model, chain.run(keys, noised(chain, keys, rows))[0])


def _means_block(shared: tuple[Chain, Stream], index: jax.Array, rows: jax.Array) -> Means:
    model = shared[0].model
    losses = _distances(model, _regenerate_block(shared, index, rows), rows)
    return Means(losses, squared_norms(unit_scale(model, rows)))


def _loss_block(shared: tuple[Chain, Stream], index: jax.Array, rows: Any) -> jax.Array:
    (chain, source), (x_T, x_0) = shared, rows
    samples = decode(chain.model, chain.run(keys_at(source, index), x_T)[0])
    return _distances(chain.model, samples, x_0)


def chain_count(n: int, num_chains: int) -> int:
    return n * check_count("num_chains", num_chains, MAX_DRAWS // n)


def reconstruction_means(
    key: Any, chain: Chain, rows: Any, num_chains: int, execution: Execution
) -> Means:
    """Run ``num_chains`` chains from each centred row, in memory that does not grow with them."""
    count, source = chain_count(len(rows), num_chains), stream(key, "reconstruction")
    options = {"rows": rows, "repeats": num_chains}
    job = chain_job("Reconstructing", _means_block, chain, source, count, execution, **options)
    sums = total(job, execution)
    require_finite(sums.loss)
    return Means(*(jnp.asarray(value / float(count), jnp.float32) for value in sums))


def regenerate(
    key: Any,
    params: Any,
    schedule: Schedule,
    data: Any,
    *,
    num_chains: int = 1,
    precision: str = "highest",
    block_size: int | None = None,
    mesh: Mesh | None = None,
    progress: Progress | None = None,
) -> jax.Array:
    """Draws from the regenerated distribution of equation 5, ``num_chains`` for each data row.

    Row ``i·num_chains + j`` is the ``j``-th reconstruction of ``data[i]``. With the same key these
    are the chains behind the reconstruction term of :func:`theorem_3_1`.
    """
    model, chain = as_model(params), make_chain(params, schedule, precision)
    if not is_tracer(data):
        data = rows_in_domain("data", data, model.domain, model.columns)
    rows, execution = centered(model, data), Execution(block_size, mesh, progress)
    count, source = chain_count(len(rows), num_chains), stream(key, "reconstruction")
    check_size("the regenerated sample", (count, *model.domain.shape))
    options = {"rows": rows, "repeats": num_chains}
    job = chain_job("Regenerating", _regenerate_block, chain, source, count, execution, **options)
    samples = collect(job, execution)
    require_finite(samples)
    return jnp.asarray(samples)


def reconstruction_loss(
    key: Any,
    params: Any,
    schedule: Schedule,
    x_T: Any,
    x_0: Any,
    *,
    num_chains: int = 1,
    precision: str = "highest",
) -> jax.Array:
    """The loss ``ℓ(x_T, x_0) = E‖x_0 − x̂_0‖`` of equation 6, estimated from ``num_chains`` chains.

    ``x_T`` is at unit scale; ``x_0`` and the loss are in the data's units. A pair of events gives
    one number, and a pair of batches one for each row.
    """
    chain, execution = make_chain(params, schedule, precision), Execution()
    domain = chain.model.domain
    (x_T, single), (x_0, _) = as_batch("x_T", x_T, domain.shape), as_batch("x_0", x_0, domain.shape)
    if len(x_T) != len(x_0):
        raise ValueError(f"x_T has {len(x_T)} rows and x_0 has {len(x_0)}; pass them in pairs")
    if not is_tracer(x_0):
        x_0 = rows_in_domain("x_0", x_0, domain)
    count, source = chain_count(len(x_0), num_chains), stream(key, "reconstruction")
    options = {"rows": (x_T.astype(np.float32), centered(chain.model, x_0)), "repeats": num_chains}
    job = chain_job("Reconstructing", _loss_block, chain, source, count, execution, **options)
    losses = collect(job, execution).reshape(-1, num_chains).mean(axis=1)
    require_finite(losses)
    return jnp.asarray(losses[0] if single else losses)
