"""The Lipschitz constants K_1..K_T of Assumption 1. K_1 includes the map to the data's units."""

from __future__ import annotations

from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from jaxbound.diffusion.chain import (
    Chain,
    chain_job,
    clips,
    conversions,
    make_chain,
    require_finite,
    step_mean,
    unclipped_part,
)
from jaxbound.diffusion.denoiser import Denoiser, LinearMap
from jaxbound.diffusion.forward import by_row
from jaxbound.diffusion.mlp import SILU_MAX_SLOPE, MLPApply
from jaxbound.diffusion.model import Params, event_constant
from jaxbound.diffusion.sampling import Sampler
from jaxbound.diffusion.schedule import Schedule, check_schedule, safe_sqrt
from jaxbound.runtime.batching import maximum
from jaxbound.runtime.checks import MAX_DRAWS, check_choice, check_count
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.progress import Progress
from jaxbound.runtime.streams import Seed, Stream, keys_at, normal_at, stream
from jaxbound.theorem.reconstruction import covered_model

KRYLOV_SIZE = 16
_WHOLE_JACOBIAN_UP_TO = 32

_ROUND_UP = 1 + 4e-6  # covers float32 rounding in the SVDs and the coefficients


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
    return _spectral(make_chain(covered_model(params), schedule))


@jax.jit
def _spectral(chain: Chain) -> jax.Array:
    model, schedule = chain.model, chain.schedule
    if not isinstance(model.apply_fn, MLPApply):
        raise ValueError(
            "lipschitz='spectral' needs the built-in MLP, whose layers are known; use 'sampled' "
            "or your own constants"
        )
    if schedule.settings.threshold is not None:
        raise ValueError(
            "lipschitz='spectral' is not derived for dynamic thresholding; use 'sampled' or your "
            "own constants"
        )
    norms = [jnp.linalg.norm(kernel, 2) for kernel in model.apply_fn.kernels(model.weights)]
    network = jnp.prod(jnp.stack(norms)) * SILU_MAX_SLOPE**model.apply_fn.depth
    rest = unclipped_part(schedule, model.prediction)
    constants = jnp.abs(rest.x) + jnp.abs(rest.output) * network
    if clips(schedule.settings):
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
    execution = Execution(block_size, mesh, progress)
    sampler = Sampler(covered_model(params), schedule, precision, execution)
    return _sampled(key, sampler, num_trajectories)


def _sampled(key: Seed, sampler: Sampler, num_trajectories: int) -> jax.Array:
    count = check_count("num_trajectories", num_trajectories, MAX_DRAWS)
    source, execution = stream(key, "jacobians"), sampler.execution
    job = chain_job("Jacobians", _norms_block, sampler.chain, source, count, execution)
    constants = maximum(job.costlier(min(job.event_size, KRYLOV_SIZE)), execution)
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
        return scale * step_mean(step, model.prediction, x, output)

    pull, push = denoiser.linearised(g, model.weights, x, step.timesteps)
    if size <= _WHOLE_JACOBIAN_UP_TO:
        axes = jnp.eye(size, dtype=x.dtype).reshape(size, 1, *x.shape[1:])
        return _spectral_norms(denoiser.map(pull, jnp.broadcast_to(axes, (size, *x.shape))))
    start = normal_at(keys, chain.schedule.num_steps + t, x.shape[1:])
    basis = _krylov_basis(lambda v: push(pull(v)), start, denoiser)
    return _spectral_norms(denoiser.map(pull, basis)) / _spectral_norms(basis)


def _krylov_basis(operator: LinearMap, start: jax.Array, denoiser: Denoiser) -> jax.Array:
    """For each row, orthonormal vectors spanning start, operator(start), and so on."""

    def extend(
        index: chex.Numeric, state: tuple[jax.Array, jax.Array]
    ) -> tuple[jax.Array, jax.Array]:
        basis, v = _with_vector(index, *state)
        return basis, operator(v)

    state = (jnp.zeros((KRYLOV_SIZE, *start.shape), start.dtype), start)
    return denoiser.repeat(KRYLOV_SIZE, extend, state)[0]


@jax.jit
def _with_vector(
    index: chex.Numeric, basis: jax.Array, v: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The basis with v put at ``index``, once it is orthonormal to the rest; and that v."""
    chex.assert_shape(basis, (KRYLOV_SIZE, *v.shape))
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
    return safe_sqrt(largest)


def chosen_constants(
    choice: str | ArrayLike | None, key: Seed, sampler: Sampler, num_trajectories: int
) -> tuple[str, ArrayLike]:
    """The source and the values of the constants that ``theorem_3_1(lipschitz=)`` asks for."""
    chain = sampler.chain
    if choice is None:
        choice = "posterior" if chain.schedule.settings.kind == "ddpm" else "sampled"
    if not isinstance(choice, str):
        return "supplied", choice
    sources = {
        "posterior": lambda: posterior_lipschitz(chain.schedule),
        "sampled": lambda: _sampled(key, sampler, num_trajectories),
        "spectral": lambda: _spectral(chain),
    }
    check_choice("lipschitz", choice, sources)
    return choice, sources[choice]()
