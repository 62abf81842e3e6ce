"""The backward chain for one block of samples: the single loop behind every sampler."""

import dataclasses
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxbound.diffusion.fingerprint import network_fingerprint
from jaxbound.diffusion.mlp import BFLOAT16, MLPApply
from jaxbound.diffusion.model import Model, as_model, without_records
from jaxbound.diffusion.schedule import Schedule, check_schedule
from jaxbound.diffusion.step import step_mean
from jaxbound.diffusion.torch_network import TorchNetwork
from jaxbound.runtime.batching import Job, Kernel
from jaxbound.runtime.checks import check_choice, is_tracer
from jaxbound.runtime.execution import Execution, devices_of
from jaxbound.runtime.streams import normal_at
from jaxbound.runtime.tracing import under_trace

PRECISIONS = {"highest": "highest", "tf32": "tensorfloat32", "bfloat16": BFLOAT16}
Observer = Callable[[jax.Array, Schedule, jax.Array], Any]


@struct.dataclass
class Chain:
    """A model, a schedule and a precision: together they define the sampled distribution."""

    model: Model
    schedule: Schedule
    precision: str = struct.field(pytree_node=False)
    guidance: Any = None
    condition: Any = None
    fingerprint: Hashable = struct.field(pytree_node=False, default=None)  # part of jit's key
    on_step: Callable[[int], None] | None = struct.field(pytree_node=False, default=None)

    @property
    def on_host(self) -> bool:
        return isinstance(self.model.apply_fn, TorchNetwork)

    def denoise(self, x: jax.Array, timestep: jax.Array) -> jax.Array:
        """The network's output for a batch, at one timestep or at one for each row."""
        apply_fn, weights = self.model.apply_fn, self.model.weights
        if self.on_host:
            steps = np.broadcast_to(timestep, len(x))
            return _checked(apply_fn(weights, x, steps, self.precision), x)

        def one_row(row: jax.Array, step: jax.Array, c: Any) -> jax.Array:
            given = () if c is None else (c[None],)
            return _checked(apply_fn(weights, row[None], step[None], *given), row[None])[0]

        # Mapping over rows keeps the chains independent whatever the network does with its batch,
        # and computes what depends on the step alone only once.
        with jax.default_matmul_precision(PRECISIONS[self.precision]):
            axis = 0 if timestep.ndim else None
            output = jax.vmap(one_row, (0, axis, 0))(x, timestep, self.condition)
            if self.guidance is None:
                return output
            null = jnp.asarray(self.model.condition.null_code)
            free = jax.vmap(one_row, (0, axis, None))(x, timestep, null)
            return free + self.guidance * (output - free)

    def mean(self, step: Schedule, x: jax.Array) -> jax.Array:
        """The mean of the next state, at unit scale and before any projection."""
        return step_mean(step, self.model.prediction, x, self.denoise(x, step.timesteps))

    def run(self, keys: jax.Array, x: jax.Array, observe: Observer | None = None) -> Any:
        """x_0 at unit scale from x_T, and ``observe(t, step, x_t)`` stacked for t = 1..T."""

        def advance(x: jax.Array, entry: tuple[Any, Schedule]) -> tuple[jax.Array, Any]:
            t, step = entry
            output = self.denoise(x, step.timesteps)
            seen = None if observe is None else observe(t, step, x)
            return _transition(step, self.model.prediction, keys, t, x, output), seen

        table = (np.arange(1, self.schedule.num_steps + 1, dtype=np.int32), self.schedule)
        if not self.on_host:
            # Rematerialised: a gradient stores the states, not the network's activations.
            body = jax.checkpoint(advance, prevent_cse=False)
            return jax.lax.scan(body, x, table, reverse=True)
        table, observed = jax.device_get(table), []
        for index in reversed(range(self.schedule.num_steps)):
            x, seen = advance(x, jax.tree.map(partial(np.take, indices=index), table))
            observed.append(seen)
            if self.on_step is not None:
                self.on_step(len(x))
        return x, jax.tree.map(lambda *values: jnp.stack(values), *reversed(observed))

    def start(self, keys: jax.Array) -> jax.Array:
        """The standard normal noise from which x_T is made."""
        return normal_at(keys, 0, self.model.domain.shape)


@partial(jax.jit, static_argnames="prediction")
def _transition(
    step: Schedule, prediction: str, keys: jax.Array, t: jax.Array, x: jax.Array, output: jax.Array
) -> jax.Array:
    mean = step_mean(step, prediction, x, output)
    if step.settings.eta == 0:
        return mean
    return mean + step.sigmas * normal_at(keys, t, x.shape[1:])


def _checked(output: Any, x: Any) -> jax.Array:
    shape = getattr(output, "shape", None)
    if shape != x.shape:
        got = type(output).__name__ if shape is None else f"shape {tuple(shape)}"
        raise ValueError(
            f"the denoiser apply_fn returned {got} for x of shape {x.shape}; it must return one "
            "array of the shape of x, for a batch of any size, 1 included"
        )
    return jnp.asarray(output, jnp.float32)


def make_chain(params: Any, schedule: Schedule, precision: str = "highest") -> Chain:
    """Check that a model and a schedule belong together."""
    model, schedule = as_model(params), check_schedule(schedule)
    check_choice("precision", precision, PRECISIONS)
    check_prediction(model.prediction, schedule)
    chain = Chain(without_records(model), schedule, precision)
    if chain.on_host:
        _check_torch_network(chain)
    elif not isinstance(model.apply_fn, MLPApply):
        chain = dataclasses.replace(chain, fingerprint=network_fingerprint(model))
    return chain


def _check_torch_network(chain: Chain) -> None:
    """PyTorch sees whole batches, so nothing else keeps its chains independent."""
    if under_trace():
        raise ValueError("a PyTorch model cannot run under jit, vmap or grad; call it directly")
    x = np.random.default_rng(0).standard_normal((4, *chain.model.domain.shape), np.float32)
    timestep = chain.schedule.timesteps[chain.schedule.num_steps // 2]
    # Two rows stay, while the others move the batch's mean and spread.
    batches = x, np.concatenate([x[:2], 1 + 2 * x[2:]])
    first, second = (chain.denoise(jnp.asarray(batch), timestep)[:2] for batch in batches)
    if jnp.abs(first - second).max() > 1e-3 * jnp.abs(first).max():
        raise ValueError(
            "the PyTorch network's output for one row is random, or depends on the rest of its "
            "batch, even in evaluation mode; the guarantees need independent samples, so remove "
            "any batch statistics or dropout"
        )


def check_prediction(prediction: str, schedule: Schedule) -> None:
    expected = schedule.settings.prediction
    if expected not in (None, prediction):
        raise ValueError(
            f"the schedule's prediction_type means prediction={expected!r}, but the model has "
            f"prediction={prediction!r}; use the config that the network was trained with"
        )
    if prediction == "epsilon" and not is_tracer(schedule):
        alpha_bar = np.asarray(schedule.alpha_bar).min()
        if alpha_bar < np.finfo(np.float32).tiny:
            raise ValueError(
                f"prediction='epsilon' divides by the root of alpha_bar, but this schedule reaches "
                f"alpha_bar_T = {alpha_bar:g}, zero in float32; use prediction='v' or 'sample', "
                "or smaller betas"
            )


def chain_job(
    label: str,
    kernel: Kernel,
    chain: Chain,
    extras: Any,
    count: int,
    execution: Execution,
    **options: Any,
) -> Job:
    """``count`` chains of a kernel whose shared input is ``(chain, extras)``."""
    report = execution.progress
    if chain.on_host and report is not None:  # one block can take hours, so steps are reported
        steps, done = chain.schedule.num_steps, 0

        def on_step(rows: int) -> None:
            nonlocal done
            done += rows
            report(label, done // steps, count)

        chain = dataclasses.replace(chain, on_step=on_step)
    size = chain.model.domain.size
    return Job(label, kernel, (chain, extras), count, size, on_host=chain.on_host, **options)


def require_finite(values: Any) -> None:
    """Refuse eager results of chains that diverged."""
    if not is_tracer(values) and not np.isfinite(values).all():
        raise ValueError(
            "the backward chain became NaN or infinite (non-finite); check that the weights are "
            "finite, and that the prediction type and the schedule are those used in training"
        )


@dataclasses.dataclass(frozen=True)
class SamplerRecord:
    """The sampler as it ran, which is what a result is about."""

    settings: tuple[tuple[str, Any], ...]

    def to_dict(self) -> dict[str, Any]:
        return dict(self.settings)

    def __str__(self) -> str:
        facts = self.to_dict()
        words = [f"{facts.pop('kind').upper()}, {facts.pop('num_steps')} steps"]
        shown = {k: v for k, v in facts.items() if v is not None and v is not False}
        return ", ".join(words + [f"{name} {value}" for name, value in shown.items()])


def record_of(chain: Chain, execution: Execution) -> SamplerRecord:
    backend = devices_of(execution)[0].platform
    if isinstance(chain.model.apply_fn, TorchNetwork):
        backend = "torch {} {}".format(*chain.model.apply_fn.placement)
    facts = chain.schedule.describe() | {"prediction": chain.model.prediction}
    return SamplerRecord(tuple((facts | {"precision": chain.precision, "on": backend}).items()))
