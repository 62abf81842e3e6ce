"""The backward chain for one block of samples: the single loop behind every sampler."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from numpy.typing import ArrayLike

from jaxbound.data.conditions import usable_codes
from jaxbound.diffusion.denoiser import Denoiser
from jaxbound.diffusion.model import Model, decode
from jaxbound.diffusion.schedule import Schedule, by_row, check_schedule
from jaxbound.runtime.checks import is_tracer, real_number
from jaxbound.runtime.execution import Execution, Tree
from jaxbound.runtime.streams import normal_at

Observer = Callable[[jax.Array, Schedule, jax.Array], Tree]


class StepNoise(Protocol):
    """A pytree that gives each step its standard normal draw, in place of an independent one."""

    def normal(self, keys: jax.Array, t: jax.Array, shape: tuple[int, ...]) -> jax.Array: ...


class Linear(NamedTuple):
    """The combination ``x·x_t + output·(the network's output)``."""

    x: jax.Array
    output: jax.Array

    def of(self, x: jax.Array, output: jax.Array) -> jax.Array:
        return by_row(self.x, x) * x + by_row(self.output, x) * output


def conversions(step: Schedule, prediction: str) -> tuple[Linear, Linear]:
    """The predicted data x̂₀ and the predicted noise ε̂."""
    signal, noise = jnp.sqrt(step.alpha_bar), jnp.sqrt(step.one_minus_alpha_bar)
    itself = Linear(jnp.zeros_like(signal), jnp.ones_like(signal))
    if prediction == "epsilon":
        return Linear(1 / signal, -noise / signal), itself
    if prediction == "sample":
        return itself, Linear(1 / noise, -signal / noise)
    if prediction == "score":
        return Linear(1 / signal, noise**2 / signal), Linear(itself.x, -noise)
    return Linear(signal, -noise), Linear(noise, signal)


def unclipped_part(step: Schedule, prediction: str) -> Linear:
    """Return the part of the step's mean that is not clipped: all of it, if nothing clips."""
    if prediction == "mean":
        return Linear(jnp.zeros_like(step.betas), jnp.ones_like(step.betas))
    data, noise = conversions(step, prediction)
    x0_weight = 0.0 if step.settings.clips else step.x0_weight
    return Linear(
        step.x_weight + step.noise_weight * noise.x + x0_weight * data.x,
        step.noise_weight * noise.output + x0_weight * data.output,
    )


@partial(jax.jit, static_argnames="prediction")
def next_state(
    step: Schedule, prediction: str, x: jax.Array, output: jax.Array, noise: jax.Array | None = None
) -> jax.Array:
    """Return x_{t−1} at unit scale, or its mean. An output that is not finite spoils it."""
    mean = unclipped_part(step, prediction).of(x, output)
    if step.settings.clips:
        mean += by_row(step.x0_weight, x) * predicted_data(step, prediction, x, output)
    return mean if noise is None else mean + step.sigmas * noise


def predicted_data(step: Schedule, prediction: str, x: jax.Array, output: jax.Array) -> jax.Array:
    """Return x̂₀, clipped as the sampler clips it."""
    x_0, settings = conversions(step, prediction)[0].of(x, output), step.settings
    if settings.threshold is None:
        reach = settings.clip_range
        return x_0 if reach is None else jnp.clip(x_0, -reach, reach)
    # Dynamic thresholding (Saharia et al., 2022).
    ratio, cap = settings.threshold
    quantile = jnp.quantile(jnp.abs(x_0).reshape(len(x_0), -1), ratio, axis=1)
    limit = by_row(jnp.minimum(jnp.maximum(quantile, 1.0), cap).astype(x_0.dtype), x_0)
    return jnp.clip(x_0, -limit, limit) / limit


def condition_codes(model: Model, condition: ArrayLike | None, count: int) -> chex.Array | None:
    """What the network receives for each of ``count`` rows, from one condition or one each."""
    if model.condition is None:
        if condition is not None:
            raise ValueError(
                "a condition was given, but the model is unconditional; leave it out, or make the "
                "model with condition="
            )
        return None
    if condition is None:
        raise ValueError(
            f"the model is conditional, on {model.condition}, and no condition was given; pass "
            "condition=, with one for all samples or one for each"
        )
    return model.condition.encode(condition, count)


def guidance_scale(model: Model, guidance: chex.Numeric | None) -> chex.Numeric | None:
    """The g of ``null + g·(conditional − null)``, or None where the null pass is not needed."""
    if guidance is None:
        return None
    if model.condition is None:
        raise ValueError("guidance needs a conditional model, and this one has no condition")
    if is_tracer(guidance):
        if jnp.ndim(guidance):
            raise ValueError(f"guidance must be one number, got shape {jnp.shape(guidance)}")
        guidance = jnp.asarray(guidance, jnp.float32)
    else:
        guidance = real_number("guidance", guidance)
        if not abs(guidance) <= float(np.finfo(np.float32).max):
            raise ValueError(f"guidance must be finite, got {guidance}")
        if guidance == 1:
            return None
    if model.condition.null is None:
        raise ValueError(
            "guidance needs a network that also learnt to run without its condition: train with "
            "condition_dropout, or say what stands for none with Model(null_condition=) or "
            "load_pipeline(null_label=)"
        )
    return guidance


@struct.dataclass
class Chain:
    """A model, a schedule, a precision and any guidance: together they define the sampler."""

    model: Model
    schedule: Schedule
    denoiser: Denoiser = struct.field(pytree_node=False)
    guidance: chex.Numeric | None = None
    codes: chex.Array | None = None  # the encoded condition of each row in the block
    step_noise: StepNoise | None = None

    def given(self, codes: chex.Array | None) -> "Chain":
        return dataclasses.replace(self, codes=codes)

    def denoise(self, x: jax.Array, timestep: chex.Array) -> jax.Array:
        """The network's output for a batch, at one timestep or at one for each row."""
        chex.assert_shape(x, (None, *self.model.domain.shape))
        network = partial(self.denoiser, self.model.weights, x, timestep)
        condition = self.model.condition
        if condition is None:
            return network()
        assert self.codes is not None
        chex.assert_shape(self.codes, (len(x), *condition.shape))
        output = network(self.codes)
        if self.guidance is not None:
            free = network(np.broadcast_to(np.asarray(condition.null_code), self.codes.shape))
            output = free + self.guidance * (output - free)
        return jnp.where(by_row(usable_codes(self.codes), x), output, jnp.nan)

    def start(self, keys: chex.PRNGKey) -> jax.Array:
        """The standard normal noise from which x_T is made."""
        return normal_at(keys, 0, self.model.domain.shape)

    def run(
        self, keys: chex.PRNGKey, x: jax.Array, observe: Observer | None = None
    ) -> tuple[jax.Array, Tree]:
        """Return x_0 at unit scale from x_T, and ``observe(t, step, x_t)`` stacked for t = 1..T."""
        chex.assert_shape(keys, (len(x),))
        draw = normal_at if self.step_noise is None else self.step_noise.normal

        def advance(x: jax.Array, entry: tuple[jax.Array, Schedule]) -> tuple[jax.Array, Tree]:
            t, step = entry
            output = self.denoise(x, step.timesteps)
            seen = None if observe is None else observe(t, step, x)
            added = None if step.settings.eta == 0 else draw(keys, t, x.shape[1:])
            return next_state(step, self.model.prediction, x, output, added), seen

        steps = np.arange(1, self.schedule.num_steps + 1, dtype=np.int32)
        return self.denoiser.walk_back(advance, x, (steps, self.schedule))

    def sample(self, keys: chex.PRNGKey, x_T: jax.Array | None = None) -> jax.Array:
        """Return each key's sample in the data's units. Its chain starts from noise by default."""
        return decode(self.model, self.run(keys, self.start(keys) if x_T is None else x_T)[0])


def check_fit(model: Model, schedule: Schedule) -> None:
    """Refuse a schedule that the model's network was not made for."""
    settings, prediction = check_schedule(schedule).settings, model.prediction
    # diffusers has no name for a score or a mean, so its default stands for them.
    named = "epsilon" if prediction in ("score", "mean") else prediction
    if settings.prediction not in (None, named):
        raise ValueError(
            f"the schedule's prediction_type means prediction={settings.prediction!r}, but the "
            f"model has prediction={prediction!r}; use the config that the network was trained with"
        )
    known = not is_tracer(schedule)
    skips = known and np.asarray(schedule.timesteps)[-1] >= schedule.num_steps
    if prediction == "mean" and (settings.kind != "ddpm" or settings.clips or skips):
        raise ValueError(
            "prediction='mean' gives the mean of one DDPM step, so the schedule cannot be DDIM, "
            "skip steps or clip; use the betas of training, with schedule_from_betas"
        )
    alpha_bar = np.asarray(schedule.alpha_bar).min() if known else 1
    if prediction in ("epsilon", "score") and alpha_bar < np.finfo(np.float32).tiny:
        raise ValueError(
            f"prediction={prediction!r} divides by the root of alpha_bar, but this schedule "
            f"reaches alpha_bar_T = {alpha_bar:g}, zero in float32; use prediction='v' or "
            "'sample', or smaller betas"
        )
    if known and model.trained_with is not None:
        model.trained_with.check(schedule)


def reporting_steps(
    chain: Chain, label: str, count: int, execution: Execution, steps: int | None = None
) -> Chain:
    """Return a chain whose host loop reports each step, since one block can take hours."""
    row_steps = 0

    def on_step(rows: int) -> None:
        nonlocal row_steps
        row_steps += rows
        execution.report(label, row_steps // (steps or chain.schedule.num_steps), count)

    return dataclasses.replace(chain, denoiser=chain.denoiser.reporting(on_step))


def require_finite(values: Tree, what: str = "the backward chain") -> None:
    """Refuse eager results of chains that diverged. Values on a device stay there."""
    if is_tracer(values):
        return
    with jax.core.eval_context():
        arrays = jax.tree.leaves(values)
        finite = all((jnp if isinstance(a, jax.Array) else np).isfinite(a).all() for a in arrays)
    if not finite:
        raise ValueError(
            f"{what} became NaN or infinite (non-finite); check that the weights are "
            "finite, and that the prediction type and the schedule are those used in training"
        )
