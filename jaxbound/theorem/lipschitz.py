"""The Lipschitz constants K_1..K_T of Assumption 1. K_1 includes the map to the data's units."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jaxbound.diffusion.chain import Chain, chain_job, make_chain, require_finite
from jaxbound.diffusion.forward import by_row
from jaxbound.diffusion.mlp import SILU_MAX_SLOPE, MLPApply
from jaxbound.diffusion.model import event_constant
from jaxbound.diffusion.schedule import Schedule, check_schedule
from jaxbound.diffusion.step import clips, conversions, step_mean, unclipped_part
from jaxbound.diffusion.torch_network import TorchNetwork
from jaxbound.runtime.batching import maximum
from jaxbound.runtime.checks import check_count, is_tracer
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.limits import MAX_DRAWS
from jaxbound.runtime.progress import Progress
from jaxbound.runtime.streams import Stream, keys_at, normal_at, stream

LinearMap = Callable[[jax.Array], jax.Array]

_WHOLE_JACOBIAN_UP_TO = 32
_KRYLOV_SIZE = 16
_ROUND_UP = 1 + 4e-6  # covers float32 rounding in the SVDs and the coefficients


def posterior_lipschitz(schedule: Schedule) -> jax.Array:
    """``K′_t = √α_t·(1 − ᾱ_{t−1}) / (1 − ᾱ_t)`` of Remark 3.2: the paper's choice.

    These are the constants of the forward posterior's mean, not of any network, and K′_1 = 0.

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


def spectral_lipschitz(params: Any, schedule: Schedule) -> jax.Array:
    """Proved upper bounds on K_t over all of R^D, for the built-in :class:`MLP`.

    With ``g^t = a_t·x + b_t·net(x)``, ``K_t ≤ |a_t| + |b_t|·∏‖W‖₂·∏slope``. Clipping x̂₀ is
    1-Lipschitz, so a step that clips is bounded as its clipped part plus the rest.
    """
    return _spectral(make_chain(params, schedule))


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
    key: Any,
    params: Any,
    schedule: Schedule,
    num_trajectories: int = 256,
    *,
    precision: str = "highest",
    block_size: int | None = None,
    mesh: Mesh | None = None,
    progress: Progress | None = None,
) -> jax.Array:
    """The largest Jacobian norm of each g^t seen along the model's trajectories.

    This is a lower estimate of K_t, never a bound. Up to 32 dimensions each norm is exact; above,
    it is the norm on a Krylov subspace. K_1 is taken before the projection on the domain.
    """
    chain, execution = (
        make_chain(params, schedule, precision),
        Execution(block_size, mesh, progress),
    )
    count = check_count("num_trajectories", num_trajectories, MAX_DRAWS)
    job = chain_job("Jacobians", _norms_block, chain, stream(key, "jacobians"), count, execution)
    constants = maximum(job.costlier(min(job.event_size, _KRYLOV_SIZE)), execution)
    require_finite(constants)
    return jnp.asarray(constants if is_tracer(constants) else constants.astype(np.float32))


def _norms_block(shared: tuple[Chain, Stream], index: jax.Array, _: None) -> jax.Array:
    chain, source = shared
    keys = keys_at(source, index)
    end, norms = chain.run(keys, chain.start(keys), partial(_jacobian_norms, chain, keys))
    finite = jnp.isfinite(end).reshape(len(end), -1).all(axis=1)
    return jnp.where(finite[:, None], norms.T, jnp.nan)


def _jacobian_norms(
    chain: Chain, keys: jax.Array, t: jax.Array, step: Schedule, x: jax.Array
) -> jax.Array:
    """``‖JᵀV‖₂ / ‖V‖₂`` for each row, which is at most ``‖J‖₂`` whatever the basis V."""
    pull, push = _linearised(chain, t, step, x)
    size = x[0].size

    def pull_each(basis: jax.Array) -> jax.Array:
        return jnp.stack([pull(v) for v in basis]) if chain.on_host else jax.vmap(pull)(basis)

    if size <= _WHOLE_JACOBIAN_UP_TO:
        axes = jnp.eye(size, dtype=x.dtype).reshape(size, 1, *x.shape[1:])
        return _spectral_norms(pull_each(jnp.broadcast_to(axes, (size, *x.shape))))
    start = normal_at(keys, chain.schedule.num_steps + t, x.shape[1:])
    basis = _krylov_basis(lambda v: push(pull(v)), start, chain.on_host)
    return _spectral_norms(pull_each(basis)) / _spectral_norms(basis)


def _linearised(
    chain: Chain, t: jax.Array, step: Schedule, x: jax.Array
) -> tuple[LinearMap, LinearMap]:
    """Multiplication by Jᵀ and by J, row by row."""
    model = chain.model
    scale = jnp.where(t == 1, event_constant(model.scale), 1.0)
    if isinstance(model.apply_fn, TorchNetwork):
        pull_network = model.apply_fn.pullback(x, np.full(len(x), step.timesteps), chain.precision)
        output = chain.denoise(x, step.timesteps)
        _, pull_step = jax.vjp(partial(step_mean, step, model.prediction), x, output)

        def pull(v: jax.Array) -> jax.Array:
            direct, through_network = pull_step(scale * v)
            return direct + pull_network(through_network)

        # PyTorch's attention has no forward mode. A denoiser's Jacobian is nearly symmetric, so
        # Jᵀ alone spans a good subspace, and any subspace gives a lower estimate.
        return pull, lambda v: v
    _, push = jax.linearize(lambda x: scale * chain.mean(step, x), x)
    transposed = jax.linear_transpose(push, x)
    return (lambda v: transposed(v)[0]), push


def _krylov_basis(operator: LinearMap, start: jax.Array, on_host: bool) -> jax.Array:
    """For each row, orthonormal vectors spanning start, operator(start), and so on."""
    event_axes = tuple(range(1, start.ndim))

    def extend(index: Any, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        basis, v = state
        for _ in range(2):  # once leaves rounding error when v is almost in the span
            v = v - jax.vmap(lambda b: b * by_row((b * v).sum(event_axes), b))(basis).sum(0)  # noqa: B023
            v = v / by_row(jnp.sqrt(jnp.maximum((v * v).sum(event_axes), 1e-30)), v)
        return basis.at[index].set(v), operator(v)

    state = (jnp.zeros((_KRYLOV_SIZE, *start.shape), start.dtype), start)
    if not on_host:
        return jax.lax.fori_loop(0, _KRYLOV_SIZE, extend, state)[0]
    for index in range(_KRYLOV_SIZE):
        state = extend(index, state)
    return state[0]


def _spectral_norms(columns: jax.Array) -> jax.Array:
    """The largest singular value of each row's matrix, from an array ``(column, row, ...)``."""
    columns = columns.reshape(*columns.shape[:2], -1)
    gram = jnp.einsum("ibd,jbd->bij", columns, columns, precision="highest")
    if len(columns) == 2:  # a LAPACK call for each 2 × 2 matrix would cost more than the network
        a, b, c = gram[:, 0, 0], gram[:, 0, 1], gram[:, 1, 1]
        largest = (a + c) / 2 + jnp.hypot((a - c) / 2, b)
    else:
        largest = jnp.linalg.eigvalsh(gram)[:, -1]
    return jnp.where(largest <= 0, 0.0, jnp.sqrt(jnp.where(largest <= 0, 1.0, largest)))
