"""Drawing from a model: the sampler, and the record of how it ran."""

from __future__ import annotations

import collections
import dataclasses
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from jaxbound.data.rows import AnyData
from jaxbound.diffusion.chain import (
    Chain,
    StepNoise,
    check_fit,
    condition_codes,
    guidance_scale,
    reporting_steps,
    require_finite,
)
from jaxbound.diffusion.denoiser import denoiser_of
from jaxbound.diffusion.model import Params, as_model, decode, event_constant, without_records
from jaxbound.diffusion.resume import collect_resumably
from jaxbound.diffusion.schedule import Schedule
from jaxbound.runtime import text
from jaxbound.runtime.checks import MAX_DRAWS, MAX_ROWS, check_count, check_size
from jaxbound.runtime.devices import on_host, replicated, under_trace
from jaxbound.runtime.execution import BlockFunction, Execution, Job, Tree, collect, devices_of
from jaxbound.runtime.files import PathLike
from jaxbound.runtime.progress import Progress
from jaxbound.runtime.streams import Seed, Stream, keys_at, stream

_ANYWHERE = Execution()
_STATES_A_NETWORK = 256  # kept states take about as much room as a block allows the network
# In drawing again: the attempts for any one sample, the draws for each on average, and in a round.
_MOST_ATTEMPTS, _MOST_DRAWS, _FEWEST_DRAWS = 4096, 200, 128


@dataclasses.dataclass(frozen=True)
class SamplerRecord:
    """The sampler's settings as it ran, which is what a result is about."""

    settings: tuple[tuple[str, Any], ...]

    def to_dict(self) -> dict[str, Any]:
        return dict(self.settings)

    def __str__(self) -> str:
        # A pipeline's settings may lack a kind or steps, and hold users' text.
        facts = {k: v for k, v in self.to_dict().items() if v is not None and v is not False}
        words = []
        if "kind" in facts:
            kind = str(facts.pop("kind"))
            words.append(kind.upper() if kind.islower() else kind)
        if "num_steps" in facts:
            steps = facts.pop("num_steps")
            words.append("1 step" if steps == 1 else f"{steps} steps")
        return text.plain(", ".join(words + [f"{name} {value}" for name, value in facts.items()]))


class Sampler:
    """A model, its schedule and the sampler's options, checked once."""

    def __init__(
        self,
        params: Params,
        schedule: Schedule,
        precision: str = "highest",
        execution: Execution = _ANYWHERE,
        guidance: chex.Numeric | None = None,
        step_noise: StepNoise | None = None,
    ) -> None:
        self.model, self.execution = as_model(params), execution
        check_fit(self.model, schedule)
        model = replicated(without_records(self.model))
        scale, denoiser = guidance_scale(model, guidance), denoiser_of(model, schedule, precision)
        denoiser.check_devices(devices_of(execution))
        self.chain = Chain(model, schedule, denoiser, scale, step_noise=step_noise)

    @property
    def record(self) -> SamplerRecord:
        chain, denoiser = self.chain, self.chain.denoiser
        facts = chain.schedule.describe() | {"prediction": self.model.prediction}
        if chain.guidance is not None:
            facts["guidance"] = chain.guidance
        backend = denoiser.backend(devices_of(self.execution)[0].platform)
        facts |= {"precision": denoiser.precision, "on": backend}
        return SamplerRecord(tuple(facts.items()))

    def job(
        self, label: str, block: BlockFunction, noise: Tree, count: int, steps: int = 0, **rest: Any
    ) -> Job:
        """Return ``count`` chains of a block function whose shared input is ``(chain, noise)``.

        Each makes ``steps`` network calls, or T. ``rest`` holds the job's other fields.
        """
        size, steps = self.model.domain.size, steps or self.chain.schedule.num_steps
        chain = reporting_steps(self.chain, label, count, self.execution, steps)
        rest |= {"gradient_values": steps * size, "foreign": chain.denoiser.foreign_device()}
        return Job(label, block, (chain, noise), count, size, **rest)

    def collect(self, job: Job) -> Tree:
        """Return every sample's outputs, or refuse those of a chain that diverged."""
        require_finite(outputs := collect(job, self.execution))
        return outputs

    def draw(
        self,
        stream: Stream,
        count: int,
        *,
        first: int = 0,
        condition: ArrayLike | None = None,
        resume: PathLike | None = None,
    ) -> chex.Array:
        """Samples ``first`` to ``first + count`` of a stream, as the model's own numbers.

        They are in NumPy, unless an accelerator holds them or the call is traced. ``condition``
        is one for all of these samples, or one for each.
        """
        count = check_count("num_samples", count, MAX_ROWS)
        check_count("first", first, MAX_DRAWS - count, minimum=0)
        check_size("the sample", (count, *self.model.domain.shape))
        codes = condition_codes(self.model, condition, count)
        job = self.job("Sampling", _sample_block, stream, count, rows=codes, first=first)
        if resume is not None:
            samples = collect_resumably(job, self.execution, resume, self.record)
        else:
            samples = self.collect(job)
        if getattr(self.model.encoding, "has_rules", False):
            return self._redrawn(np.array(on_host(samples)), stream, first, codes)
        return samples

    def _redrawn(
        self, samples: np.ndarray, stream: Stream, first: int, codes: chex.Array | None
    ) -> np.ndarray:
        """Replace each sample that breaks a rule of the encoding by its first good attempt.

        Noise is addressed by sample and attempt, so the samples stay independent of each other.
        """
        quiet = dataclasses.replace(self.execution, progress=None)
        failures: collections.Counter[str] = collections.Counter()

        def passing(rows: np.ndarray) -> np.ndarray:
            broken = self.model.encoding.broken(rows)
            failures.update({rule: np.count_nonzero(mask) for rule, mask in broken.items()})
            return ~np.any([*broken.values()], axis=0)

        left, attempt, drawn = np.flatnonzero(~passing(samples)), 1, len(samples)
        while len(left):
            if attempt > _MOST_ATTEMPTS or drawn > 4096 + _MOST_DRAWS * (len(samples) - len(left)):
                ((rule, times),) = failures.most_common(1)
                raise ValueError(
                    f"{times:,} of {drawn:,} draws break {rule}, and too few keep every rule to "
                    "draw them again; train for longer, or without that rule or its columns"
                )
            tries = max(_FEWEST_DRAWS // len(left), 1)  # a few samples take several at once
            index = np.repeat(left, tries)
            attempts = attempt + np.arange(len(index), dtype=np.int32) % tries
            own = jax.tree.map(lambda array: on_host(array)[index], codes)  # noqa: B023
            inputs = (first + index).astype(np.int32), attempts, own
            job = self.job("", _redraw_block, stream, len(index), rows=inputs)
            require_finite(rows := on_host(collect(job, quiet)))
            good = np.flatnonzero(passing(rows))
            done, earliest = np.unique(index[good], return_index=True)
            samples[done] = rows[good[earliest]]
            left, attempt, drawn = np.setdiff1d(left, done), attempt + tries, drawn + len(index)
            self.execution.report("Drawing again", len(samples) - len(left), len(samples))
        return samples


def _sample_block(
    shared: tuple[Chain, Stream], index: jax.Array, codes: jax.Array | None
) -> jax.Array:
    return shared[0].given(codes).sample(keys_at(shared[1], index))


def _redraw_block(shared: tuple[Chain, Stream], _: jax.Array, inputs: Any) -> jax.Array:
    index, attempts, codes = inputs
    # A chain folds its steps into the sample's key, counting up, so attempts count down.
    keys = jax.vmap(jax.random.fold_in)(keys_at(shared[1], index), ~attempts.astype(jnp.uint32))
    return shared[0].given(codes).sample(keys)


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


def _trajectory_block(
    shared: tuple[Chain, Stream], index: jax.Array, codes: jax.Array | None
) -> jax.Array:
    chain, keys = shared[0].given(codes), keys_at(shared[1], index)
    shift, scale = event_constant(chain.model.shift), event_constant(chain.model.scale)
    end, states = chain.run(keys, chain.start(keys), lambda t, step, x: shift + scale * x)
    return jnp.concatenate([states[::-1], decode(chain.model, end)[None]]).swapaxes(0, 1)


def trajectory(
    key: Seed,
    model: Params,
    schedule: Schedule,
    n: int,
    *,
    condition: ArrayLike | None = None,
    guidance: chex.Numeric | None = None,
    precision: str = "highest",
    block_size: int | None = None,
    mesh: Mesh | None = None,
    progress: Progress | None = None,
) -> jax.Array:
    """Return every state of the chains that :func:`sample` runs with the same key.

    Args:
        key, model, schedule: as for :func:`sample`.
        n: how many chains to run.
        condition, guidance, precision, block_size, mesh, progress: as for :func:`sample`.

    Returns:
        An array of shape ``(T + 1, n, *domain.shape)`` in the data's units, from x_T to the
        sample. Only the sample is projected on the domain. A model of a typed table gives its
        encoded numbers.

    Raises:
        ValueError: as :func:`sample` does.

    >>> import jaxbound as jb
    >>> model = jb.Model(lambda w, x, t: w * x, 0.5, jb.Box(-1.0, 1.0, shape=(2,)))
    >>> trajectory(0, model, jb.linear_schedule(10), 3).shape
    (11, 3, 2)
    """
    sampler = Sampler(model, schedule, precision, Execution(block_size, mesh, progress), guidance)
    n, length = check_count("n", n, MAX_ROWS), schedule.num_steps + 1
    check_size("the trajectories", (length * n, *sampler.model.domain.shape))
    codes = condition_codes(sampler.model, condition, n)
    job = sampler.job("Sampling", _trajectory_block, stream(key, "sample"), n, rows=codes)
    states = sampler.collect(job.costlier(1 + length // _STATES_A_NETWORK))
    return jnp.asarray(states.swapaxes(0, 1))
