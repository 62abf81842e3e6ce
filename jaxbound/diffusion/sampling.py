"""Drawing from a model, and its single steps."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jaxbound.data.rows import as_rows, fit_shape
from jaxbound.diffusion.chain import Chain, chain_job, make_chain, require_finite
from jaxbound.diffusion.forward import by_row
from jaxbound.diffusion.model import decode
from jaxbound.diffusion.resume import collect_resumably
from jaxbound.diffusion.sampler import Sampler
from jaxbound.diffusion.schedule import Schedule, step_at
from jaxbound.runtime.atomic import PathLike
from jaxbound.runtime.batching import collect
from jaxbound.runtime.checks import check_count, is_tracer
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.limits import MAX_ROWS, check_size
from jaxbound.runtime.progress import Progress
from jaxbound.runtime.streams import Stream, keys_at, stream


def sample(
    key: Any,
    params: Any,
    schedule: Schedule,
    num_samples: int,
    *,
    condition: Any = None,
    guidance: float | None = None,
    precision: str = "highest",
    block_size: int | None = None,
    mesh: Mesh | None = None,
    progress: Progress | None = None,
    resume: PathLike | None = None,
) -> jax.Array:
    """Independent draws from the model, of shape ``(num_samples, *domain.shape)``.

    Sample ``i`` gets the same noise whatever ``num_samples``, the block size or the devices.

    Args:
        precision: of the network's matrix products: ``"highest"``, ``"tf32"`` or ``"bfloat16"``.
        block_size: how many chains a core or device runs at once.
        mesh: the devices to use. An eager call uses all local ones by default.
        progress: called as ``progress(label, done, total)`` during an eager call.
        resume: a folder that keeps finished work. After an interruption, the same call goes on
            from there and returns the same samples.

    >>> import jaxbound as jb
    >>> model = jb.Model(lambda w, x, t: w * x, 0.5, jb.Box(-1.0, 1.0, shape=(2,)))
    >>> sample(jax.random.key(0), model, jb.linear_schedule(10), 3).shape
    (3, 2)
    """
    sampler = Sampler(params, schedule, precision, Execution(block_size, mesh, progress), guidance)
    rows = sampler.draw(stream(key, "sample"), num_samples, condition=condition, resume=resume)
    encoding = sampler.model.encoding
    return jnp.asarray(rows) if encoding is None else encoding.decode(np.asarray(rows))


def draw(
    source: Stream, chain: Chain, count: int, execution: Execution, resume: PathLike | None
) -> Any:
    """Samples as a NumPy array, or as a tracer under a transformation."""
    count = check_count("num_samples", count, MAX_ROWS)
    check_size("the sample", (count, *chain.model.domain.shape))
    job = chain_job("Sampling", _sample_block, chain, source, count, execution)
    if resume is None:
        samples = collect(job, execution)
    else:
        samples = collect_resumably(job, execution, resume)
    require_finite(samples)
    return samples


def _sample_block(shared: tuple[Chain, Stream], index: jax.Array, _: None) -> jax.Array:
    chain, source = shared
    keys = keys_at(source, index)
    return decode(chain.model, chain.run(keys, chain.start(keys))[0])


def as_batch(name: str, x: Any, shape: tuple[int, ...]) -> tuple[Any, bool]:
    """One event or a batch as a batch, and whether it was one event."""
    x = jnp.asarray(x) if is_tracer(x) else x
    single = np.shape(x) == shape
    if single:
        x = x[None] if is_tracer(x) else np.asarray(x)[None]
    return fit_shape(name, x if is_tracer(x) else as_rows(name, x), shape), single


def backward_mean(
    params: Any, schedule: Schedule, x: Any, t: Any, *, precision: str = "highest"
) -> jax.Array:
    """The paper's g_θ^t(x): the mean of ``p_θ(x_{t−1} | x_t = x)``.

    ``x`` is one event or a batch, at unit scale. ``t`` counts from 1 to T as in the paper, so the
    network receives ``t − 1``; it is one step, or one for each row. The decoder g¹ ends in the
    domain and in the data's units, and every other step stays at unit scale.

    >>> import jaxbound as jb
    >>> model = jb.Model(lambda w, x, t: 0 * x, None, jb.Box(-1.0, 1.0, shape=(1,)))
    >>> schedule = jb.schedule_from_betas([0.75, 0.75])
    >>> [round(backward_mean(model, schedule, [2.0], t).item(), 4) for t in (2, 1)]
    [4.0, 1.0]
    """
    chain = make_chain(params, schedule, precision)
    batch, single = as_batch("x", x, chain.model.domain.shape)
    step = step_at(schedule, t)
    if step.timesteps.shape not in ((), (len(batch),)):
        raise ValueError(f"t has shape {np.shape(t)}; pass one step, or one for each row of x")
    mean = chain.mean(step, jnp.asarray(batch, jnp.float32))
    mean = jnp.where(by_row(jnp.asarray(t) == 1, mean), decode(chain.model, mean), mean)
    require_finite(mean)
    return mean[0] if single else mean
