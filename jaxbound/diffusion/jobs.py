"""Many chains as one job for the runtime, and the check of what comes back."""

import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxbound.diffusion.chain import Chain
from jaxbound.runtime.checks import is_tracer
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.job import BlockFunction, Job
from jaxbound.runtime.streams import Stream


def chain_job(
    label: str,
    function: BlockFunction,
    chain: Chain,
    noise: Stream,
    count: int,
    execution: Execution,
    *,
    rows: chex.ArrayTree | None = None,
    repeats: int = 1,
    first: int = 0,
) -> Job:
    """``count`` chains of a function whose shared input is ``(chain, noise)``."""
    size = chain.model.domain.size
    return Job(
        label,
        function,
        (reporting_steps(chain, label, count, execution), noise),
        count,
        size,
        rows=rows,
        repeats=repeats,
        first=first,
        gradient_values=chain.schedule.num_steps * size,
        foreign=chain.denoiser.foreign_device(),
    )


def reporting_steps(chain: Chain, label: str, count: int, execution: Execution) -> Chain:
    """One block of a large network can take hours, so a loop on the host reports its steps."""
    row_steps = 0

    def on_step(rows: int) -> None:
        nonlocal row_steps
        row_steps += rows
        execution.report(label, row_steps // chain.schedule.num_steps, count)

    return dataclasses.replace(chain, denoiser=chain.denoiser.reporting(on_step))


def require_finite(values: chex.Numeric) -> None:
    """Refuse eager results of chains that diverged. Values on a device stay there."""
    if is_tracer(values):
        return
    with jax.core.eval_context():
        finite = (jnp if isinstance(values, jax.Array) else np).isfinite(values).all()
    if not finite:
        raise ValueError(
            "the backward chain became NaN or infinite (non-finite); check that the weights are "
            "finite, and that the prediction type and the schedule are those used in training"
        )
