"""The norm of each step's Jacobian along a block of trajectories."""

from functools import partial

import chex
import jax
import jax.numpy as jnp

from jaxbound.diffusion.backends.denoiser import Denoiser, LinearMap
from jaxbound.diffusion.chain import Chain
from jaxbound.diffusion.forward import by_row
from jaxbound.diffusion.model import event_constant
from jaxbound.diffusion.schedule import Schedule
from jaxbound.diffusion.step import step_mean
from jaxbound.runtime.streams import Stream, keys_at, normal_at

KRYLOV_SIZE = 16
_WHOLE_JACOBIAN_UP_TO = 32


def norms_block(shared: tuple[Chain, Stream], index: jax.Array, _: None) -> jax.Array:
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
    return jnp.where(largest <= 0, 0.0, jnp.sqrt(jnp.where(largest <= 0, 1.0, largest)))
