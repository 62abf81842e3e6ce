"""A model that is ready to draw: what every caller that needs samples holds."""

import dataclasses
import itertools
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxbound.diffusion.chain import Chain, make_chain
from jaxbound.diffusion.guidance import condition_codes
from jaxbound.diffusion.jobs import chain_job, require_finite
from jaxbound.diffusion.model import Params, as_model, decode
from jaxbound.diffusion.resume import RunName, check_resumable, collect_resumably
from jaxbound.diffusion.schedule import Schedule
from jaxbound.runtime.atomic import PathLike
from jaxbound.runtime.batching import collect
from jaxbound.runtime.checks import check_count
from jaxbound.runtime.digest import fingerprint
from jaxbound.runtime.execution import Execution, devices_of
from jaxbound.runtime.limits import MAX_DRAWS, MAX_ROWS, check_size
from jaxbound.runtime.streams import Stream, keys_at

_ANYWHERE = Execution()


@dataclasses.dataclass(frozen=True)
class SamplerRecord:
    """The sampler's settings as it ran, which is what a result is about."""

    settings: tuple[tuple[str, Any], ...]

    def to_dict(self) -> dict[str, Any]:
        return dict(self.settings)

    def __str__(self) -> str:
        from jaxbound.views.bound_text import sampler_text

        return sampler_text(self)


class Sampler:
    """A model, its schedule and the sampler's options, checked once."""

    def __init__(
        self,
        params: Params,
        schedule: Schedule,
        precision: str = "highest",
        execution: Execution = _ANYWHERE,
        guidance: chex.Numeric | None = None,
    ) -> None:
        self.model, self.execution = as_model(params), execution
        self.chain = make_chain(self.model, schedule, precision, guidance)
        self.chain.denoiser.check_devices(devices_of(execution))

    @property
    def record(self) -> SamplerRecord:
        chain, denoiser = self.chain, self.chain.denoiser
        facts = chain.schedule.describe() | {"prediction": self.model.prediction}
        if chain.guidance is not None:
            facts["guidance"] = chain.guidance
        backend = denoiser.backend(devices_of(self.execution)[0].platform)
        facts |= {"precision": denoiser.precision, "on": backend}
        return SamplerRecord(tuple(facts.items()))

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
        codes, execution = condition_codes(self.model, condition, count), self.execution
        job = chain_job(
            "Sampling", _sample_block, self.chain, stream, count, execution, rows=codes, first=first
        )
        if resume is not None:
            check_resumable(job, execution)
            run = self._run_name(stream, first, count, codes)
            return collect_resumably(job, execution, resume, run)
        samples = collect(job, execution)
        require_finite(samples)
        return samples

    def _run_name(
        self, stream: Stream, first: int, count: int, codes: chex.Array | None
    ) -> RunName:
        """Equal for two draws only if they give the same samples."""
        model, chain = self.model, self.chain
        facts = repr((count, jax.__version__, self.record, model.domain.to_dict()))
        # Code has no digest, so its answers to a fixed question stand in for one.
        probed = chain.given(model.condition and model.condition.examples(2))
        ends = np.asarray(chain.schedule.timesteps)[[0, -1]]
        answers = probed.denoise(chain.start(keys_at(stream, jnp.arange(2))), ends)
        arrays = jax.tree.leaves((chain, stream, codes, model.scale, model.shift, answers))
        name = fingerprint(facts, itertools.chain(arrays, chain.denoiser.identity()))
        # Version 0.1.0 took PyTorch's weights in, but not what a JAX network closes over.
        return RunName(f"{name}+{first}", [fingerprint(facts, arrays), name])


def sampler_record(
    params: Params, schedule: Schedule, precision: str = "highest", guidance: float | None = None
) -> SamplerRecord:
    """How :func:`sample` runs with these options."""
    return Sampler(params, schedule, precision, guidance=guidance).record


def _sample_block(
    shared: tuple[Chain, Stream], index: jax.Array, codes: jax.Array | None
) -> jax.Array:
    chain, keys = shared[0].given(codes), keys_at(shared[1], index)
    return decode(chain.model, chain.run(keys, chain.start(keys))[0])
