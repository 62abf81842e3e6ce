"""A model that is ready to draw: what every caller that needs samples holds."""

import dataclasses
from typing import Any

import chex
import jax

from jaxbound.diffusion.chain import (
    Chain,
    SamplerRecord,
    chain_job,
    make_chain,
    record_of,
    require_finite,
)
from jaxbound.diffusion.model import as_model, decode
from jaxbound.diffusion.resume import collect_resumably
from jaxbound.diffusion.schedule import Schedule
from jaxbound.runtime.atomic import PathLike
from jaxbound.runtime.batching import collect
from jaxbound.runtime.checks import check_count
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.limits import MAX_DRAWS, MAX_ROWS, check_size
from jaxbound.runtime.streams import Stream, keys_at

__all__ = ["Sampler", "SamplerRecord", "sampler_record"]


class Sampler:
    """A model, its schedule and the sampler's options, checked once."""

    def __init__(
        self,
        params: Any,
        schedule: Schedule,
        precision: str = "highest",
        execution: Execution = Execution(),  # noqa: B008
        guidance: float | None = None,
    ) -> None:
        self.model, self.execution = as_model(params), execution
        chain = make_chain(self.model, schedule, precision)
        self.chain = dataclasses.replace(chain, guidance=guidance)

    @property
    def record(self) -> SamplerRecord:
        return record_of(self.chain, self.execution)

    def draw(
        self,
        stream: Stream,
        count: int,
        *,
        first: int = 0,
        condition: Any = None,
        resume: PathLike | None = None,
    ) -> chex.Array:
        """Samples number ``first`` to ``first + count`` of a stream."""
        count = check_count("num_samples", count, MAX_ROWS)
        check_count("first", first, MAX_DRAWS - count, minimum=0)
        check_size("the sample", (count, *self.model.domain.shape))
        if (condition is None) != (self.model.condition is None):
            raise ValueError("pass condition= for a conditional model, and for no other")
        codes = self.model.condition and self.model.condition.encode(condition, count)
        options = {"first": first, "rows": codes}
        job = chain_job("Sampling", _block, self.chain, stream, count, self.execution, **options)
        if resume is None:
            samples = collect(job, self.execution)
        else:
            samples = collect_resumably(job, self.execution, resume)
        require_finite(samples)
        return samples


def sampler_record(
    params: Any, schedule: Schedule, precision: str = "highest", guidance: float | None = None
) -> SamplerRecord:
    return Sampler(params, schedule, precision, guidance=guidance).record


def _block(shared: tuple[Chain, Stream], index: jax.Array, codes: jax.Array | None) -> jax.Array:
    chain, source = dataclasses.replace(shared[0], condition=codes), shared[1]
    keys = keys_at(source, index)
    return decode(chain.model, chain.run(keys, chain.start(keys))[0])
