"""What the theorem measures on the model's chains: reconstructions, and Lipschitz constants.

The constants are the K_1..K_T of Assumption 1. K_1 includes the map to the data's units.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from jaxbound.diffusion.chain import Chain, conversions, next_state, require_finite, unclipped_part
from jaxbound.diffusion.mlp import SILU_MAX_SLOPE, MLPApply
from jaxbound.diffusion.model import Params, as_model, centered, event_constant, origin, unit_scale
from jaxbound.diffusion.sampling import Sampler
from jaxbound.diffusion.schedule import Schedule, by_row, check_schedule
from jaxbound.diffusion.steps import as_batch
from jaxbound.runtime.checks import MAX_DRAWS, check_count, check_size
from jaxbound.runtime.execution import BlockFunction, Execution, Job, aggregate
from jaxbound.runtime.progress import Progress
from jaxbound.runtime.streams import Seed, Stream, keys_at, normal_at, stream
from jaxbound.stats.interval import root

Starts = tuple[chex.Array | None, chex.Array]  # x_T, unless it is to be drawn, and centred rows

_KRYLOV_SIZE, _WHOLE_JACOBIAN_UP_TO = 16, 32
_ROUND_UP = 1 + 4e-6  # covers float32 rounding in the SVDs and the coefficients


def covered_sampler(params: Params, schedule: Schedule, precision: str, *where: Any) -> Sampler:
    """Return the sampler, or refuse a model that the paper is not about."""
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
    return Sampler(model, schedule, precision, Execution(*where))


def _regenerate_block(shared: tuple[Chain, Stream], index: jax.Array, rows: Starts) -> jax.Array:
    (chain, noise), (x_T, centered_rows) = shared, rows
    keys = keys_at(noise, index)
    if x_T is None:
        x_0 = unit_scale(chain.model, centered_rows)
        x_T = chain.schedule.at(-1).noised(x_0, chain.start(keys))
    return chain.sample(keys, jnp.asarray(x_T))


def _distance_block(shared: tuple[Chain, Stream], index: jax.Array, rows: Starts) -> jax.Array:
    model, samples = shared[0].model, _regenerate_block(shared, index, rows)
    # In units of the diameter, so that no square overflows or underflows.
    gaps = (samples - event_constant(origin(model)) - rows[1]) / model.domain.diameter
    return model.domain.diameter * root(jnp.sum(gaps.reshape(len(gaps), -1) ** 2, axis=1))


def _job(
    label: str, function: BlockFunction, key: Seed, sampler: Sampler, rows: Starts, num_chains: int
) -> Job:
    """``num_chains`` chains from each row. All three functions get the same noise from one key."""
    count = len(rows[1]) * check_count("num_chains", num_chains, MAX_DRAWS // len(rows[1]))
    noise = stream(key, "reconstruction")
    return sampler.job(label, function, noise, count, rows=rows, repeats=num_chains)


def mean_loss(key: Seed, sampler: Sampler, rows: chex.Array, num_chains: int) -> chex.Numeric:
    """Return the mean loss of ``num_chains`` chains from each centred row, in constant memory."""
    job = _job("Reconstructing", _distance_block, key, sampler, (None, rows), num_chains)
    require_finite(losses := aggregate(job, sampler.execution, "sum"))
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
    sampler = covered_sampler(params, schedule, precision, block_size, mesh, progress)
    rows = None, centered(sampler.model, data)
    job = _job("Regenerating", _regenerate_block, key, sampler, rows, num_chains)
    check_size("the regenerated sample", (job.count, *sampler.model.domain.shape))
    return jnp.asarray(sampler.collect(job))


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
    sampler = covered_sampler(params, schedule, precision)
    starts, single = as_batch("x_T", x_T, sampler.model.domain.shape)
    rows, _ = as_batch("x_0", x_0, sampler.model.domain.shape)
    if len(starts) != len(rows):
        raise ValueError(f"x_T has {len(starts)} rows and x_0 has {len(rows)}; pass them in pairs")
    pairs = starts.astype(np.float32), centered(sampler.model, rows, "x_0")
    job = _job("Reconstructing", _distance_block, key, sampler, pairs, num_chains)
    losses = sampler.collect(job).reshape(-1, num_chains).mean(axis=1)
    return jnp.asarray(losses[0] if single else losses)


def posterior_lipschitz(schedule: Schedule) -> jax.Array:
    """Compute the paper's constants ``K′_t = √α_t·(1 − ᾱ_{t−1}) / (1 − ᾱ_t)`` of Remark 3.2.

    These are the Lipschitz constants of the forward posterior's mean, not of any network.

    Args:
        schedule: a DDPM schedule.

    Returns:
        K′_1 to K′_T. The first is 0.

    Raises:
        ValueError: for a DDIM schedule.

    >>> import jaxbound as jb
    >>> [round(k, 4) for k in posterior_lipschitz(jb.linear_schedule())[:2].tolist()]
    [0.0, 0.4547]
    """
    if check_schedule(schedule).settings.kind != "ddpm":
        raise ValueError(
            "lipschitz='posterior' is not defined for a DDIM schedule; use 'sampled', 'spectral' "
            "or your own constants"
        )
    return schedule.x_weight


def spectral_lipschitz(params: Params, schedule: Schedule) -> jax.Array:
    """Bound each step's Lipschitz constant over all of R^D, by the spectral norms of the weights.

    With ``g^t = a_t·x + b_t·net(x)``, ``K_t ≤ |a_t| + |b_t|·∏‖W‖₂·∏slope``. Clipping x̂₀ is
    1-Lipschitz, so a step that clips is bounded as its clipped part plus the rest.

    Args:
        params: a :class:`Model` of the built-in :class:`MLP`, or its Flax variables.
        schedule: the sampler's steps.

    Returns:
        Proved upper bounds on K_1 to K_T, for the network in exact arithmetic.

    Raises:
        ValueError: for another network, dynamic thresholding, a conditional model, or one of a
            typed table.
    """
    return _spectral(covered_sampler(params, schedule, "highest").chain)


@jax.jit
def _spectral(chain: Chain) -> jax.Array:
    model, schedule = chain.model, chain.schedule
    if not isinstance(model.apply_fn, MLPApply) or schedule.settings.threshold is not None:
        raise ValueError(
            "lipschitz='spectral' needs the built-in MLP, whose layers are known, and is not "
            "derived for dynamic thresholding; use 'sampled' or your own constants"
        )
    norms = [jnp.linalg.norm(kernel, 2) for kernel in model.apply_fn.kernels(model.weights)]
    network = jnp.prod(jnp.stack(norms)) * SILU_MAX_SLOPE**model.apply_fn.depth
    rest = unclipped_part(schedule, model.prediction)
    constants = jnp.abs(rest.x) + jnp.abs(rest.output) * network
    if schedule.settings.clips:
        data, _ = conversions(schedule, model.prediction)
        clipped = jnp.abs(data.x) + jnp.abs(data.output) * network
        constants += jnp.abs(schedule.x0_weight) * clipped
    return _ROUND_UP * constants.at[0].multiply(float(model.scale.max()))


def sampled_lipschitz(
    key: Seed,
    params: Params,
    schedule: Schedule,
    num_trajectories: int = 256,
    *,
    precision: str = "highest",
    block_size: int | None = None,
    mesh: Mesh | None = None,
    progress: Progress | None = None,
) -> jax.Array:
    """Estimate each step's Lipschitz constant by the largest Jacobian norm on sampled chains.

    Up to 32 dimensions each norm is exact; above, it is the norm on a Krylov subspace.

    Args:
        key: a JAX key or an integer seed.
        params: a :class:`Model`, or the Flax variables of :class:`MLP`.
        schedule: the sampler's steps.
        num_trajectories: how many chains are searched.
        precision, block_size, mesh, progress: as for :func:`sample`.

    Returns:
        Estimates of K_1 to K_T, which may be too small and bound nothing. K_1 is taken before the
        projection on the domain.

    Raises:
        ValueError: for a conditional model or one of a typed table, or if a chain diverges.
    """
    sampler = covered_sampler(params, schedule, precision, block_size, mesh, progress)
    count = check_count("num_trajectories", num_trajectories, MAX_DRAWS)
    job = sampler.job("Jacobians", _norms_block, stream(key, "jacobians"), count)
    constants = aggregate(job.costlier(min(job.event_size, _KRYLOV_SIZE)), sampler.execution, "max")
    require_finite(constants)
    return jnp.asarray(constants.astype(np.float32))


def _norms_block(shared: tuple[Chain, Stream], index: jax.Array, _: None) -> jax.Array:
    """For each trajectory, the norms of steps 1 to T; NaN if it diverges."""
    chain, noise = shared
    keys = keys_at(noise, index)
    end, norms = chain.run(keys, chain.start(keys), partial(_jacobian_norms, chain, keys))
    finite = jnp.isfinite(end).reshape(len(end), -1).all(axis=1)
    return jnp.where(finite[:, None], norms.T, jnp.nan)


def _jacobian_norms(
    chain: Chain, keys: jax.Array, t: jax.Array, step: Schedule, x: jax.Array
) -> jax.Array:
    """``‖JᵀV‖₂ / ‖V‖₂`` for each row, which is at most ``‖J‖₂`` whatever the basis V."""
    model, denoiser, size = chain.model, chain.denoiser, x[0].size
    scale = jnp.where(t == 1, event_constant(model.scale), 1.0)

    def g(x: jax.Array, output: jax.Array) -> jax.Array:
        return scale * next_state(step, model.prediction, x, output)

    pull, push = denoiser.linearised(g, model.weights, x, step.timesteps)
    if size <= _WHOLE_JACOBIAN_UP_TO:
        axes = jnp.eye(size, dtype=x.dtype).reshape(size, 1, *x.shape[1:])
        return _spectral_norms(denoiser.map(pull, jnp.broadcast_to(axes, (size, *x.shape))))

    def extend(state: tuple[jax.Array, jax.Array], index: jax.Array) -> tuple[tuple, jax.Array]:
        basis, v = _with_vector(index, *state)
        pulled = pull(v)
        return (basis, push(pulled)), pulled

    # V spans the Krylov subspace of JJᵀ from a random vector.
    empty = jnp.zeros((_KRYLOV_SIZE, *x.shape), x.dtype)
    start = empty, normal_at(keys, chain.schedule.num_steps + t, x.shape[1:])
    loop = denoiser.reporting(lambda rows: None).walk_back
    (basis, _), pulled = loop(extend, start, np.arange(_KRYLOV_SIZE, dtype=np.int32))
    return _spectral_norms(pulled) / _spectral_norms(basis)


@jax.jit
def _with_vector(index: jax.Array, basis: jax.Array, v: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Make v orthonormal to the basis, and return the basis with it at ``index``, and that v."""
    event_axes = tuple(range(1, v.ndim))
    for _ in range(2):  # once leaves rounding error when v is almost in the span
        v = v - jax.vmap(lambda b: b * by_row((b * v).sum(event_axes), b))(basis).sum(0)  # noqa: B023
        v = v / by_row(jnp.sqrt(jnp.maximum((v * v).sum(event_axes), 1e-30)), v)
    return basis.at[index].set(v), v


@jax.jit
def _spectral_norms(columns: jax.Array) -> jax.Array:
    """The largest singular value of each row's matrix, from an array ``(column, row, ...)``."""
    columns = columns.reshape(*columns.shape[:2], -1)
    gram = jnp.einsum("ibd,jbd->bij", columns, columns, precision="highest")
    if len(columns) == 2:  # a LAPACK call for each 2 × 2 matrix would cost more than the network
        a, b, c = gram[:, 0, 0], gram[:, 0, 1], gram[:, 1, 1]
        largest = (a + c) / 2 + jnp.hypot((a - c) / 2, b)
    else:
        largest = jnp.linalg.eigvalsh(gram)[:, -1]
    return root(largest)
