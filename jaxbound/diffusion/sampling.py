"""Drawing from a model, and its single steps."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from jaxbound.data.rows import AnyData, as_rows, fit_shape
from jaxbound.diffusion.forward import by_row
from jaxbound.diffusion.guidance import condition_codes
from jaxbound.diffusion.jobs import require_finite
from jaxbound.diffusion.model import Params, decode
from jaxbound.diffusion.sampler import Sampler
from jaxbound.diffusion.schedule import Schedule, step_at
from jaxbound.runtime.atomic import PathLike
from jaxbound.runtime.checks import is_tracer
from jaxbound.runtime.devices import on_host, replicated
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.progress import Progress
from jaxbound.runtime.streams import Seed, stream
from jaxbound.runtime.tracing import under_trace


def sample(
    key: Seed,
    params: Params,
    schedule: Schedule,
    num_samples: int,
    *,
    condition: ArrayLike | None = None,
    guidance: chex.Numeric | None = None,
    precision: str = "highest",
    block_size: int | None = None,
    mesh: Mesh | None = None,
    progress: Progress | None = None,
    resume: PathLike | None = None,
) -> AnyData:
    """Draw independent samples from a diffusion model.

    Sample ``i`` gets the same noise whatever ``num_samples``, the block size or the devices. The
    chain is that of Ho et al. (2020), or of Song et al. (2021) for a DDIM schedule.

    Args:
        key: a JAX key or an integer seed.
        params: a :class:`Model`, or the Flax variables of :class:`MLP`.
        schedule: the sampler's steps.
        num_samples: how many to draw.
        condition: for a conditional model, one label or vector for all samples, or one for each.
        guidance: the g of classifier-free guidance (Ho and Salimans, 2022), as in diffusers: the
            network's output becomes ``null + g·(conditional − null)``, so 1 is no guidance.
        precision: of the network's products: ``"highest"``, ``"tf32"`` or ``"bfloat16"``.
        block_size: how many chains a core or device runs at once.
        mesh: the devices to use. By default, those of ``jax.set_mesh``, or in an eager call all
            local ones.
        progress: called as ``progress(label, done, total)`` during an eager call.
        resume: a folder that keeps finished work. After an interruption, the same call goes on
            from there and returns the same samples.

    Returns:
        A JAX array of shape ``(num_samples, *domain.shape)``, in the data's units. A model that
        was trained on a typed table gives a pandas DataFrame, in eager calls only.

    Raises:
        ValueError: if the options do not suit the model or the device, the chain diverges, or
            ``resume`` holds another run. Under a JAX transformation, a diverged chain gives NaN.

    >>> import jaxbound as jb
    >>> model = jb.Model(lambda w, x, t: w * x, 0.5, jb.Box(-1.0, 1.0, shape=(2,)))
    >>> sample(jax.random.key(0), model, jb.linear_schedule(10), 3).shape
    (3, 2)
    """
    sampler = Sampler(params, schedule, precision, Execution(block_size, mesh, progress), guidance)
    encoding = sampler.model.encoding
    if encoding is not None and under_trace():
        raise ValueError(
            "this model's samples are a DataFrame, which jit, vmap and grad cannot return; call "
            "sample directly, or draw its numbers with params.replace(encoding=None)"
        )
    rows = sampler.draw(stream(key, "sample"), num_samples, condition=condition, resume=resume)
    return jnp.asarray(rows) if encoding is None else encoding.decode(on_host(rows))


def as_batch(name: str, x: ArrayLike, shape: tuple[int, ...]) -> tuple[chex.Array, bool]:
    """One event or a batch as a batch, and whether it was one event."""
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
    mean = chain.mean(step, jnp.asarray(batch, jnp.float32))
    mean = jnp.where(by_row(jnp.asarray(t) == 1, mean), decode(chain.model, mean), mean)
    require_finite(mean)
    return mean[0] if single else mean
