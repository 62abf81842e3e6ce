"""The backward chain for one block of samples: the single loop behind every sampler."""

import dataclasses
from collections.abc import Callable
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxbound.data.conditions import usable_codes
from jaxbound.diffusion.backends.denoiser import PRECISIONS, Denoiser
from jaxbound.diffusion.backends.jax_denoiser import JaxDenoiser
from jaxbound.diffusion.backends.torch_denoiser import TorchDenoiser
from jaxbound.diffusion.backends.torch_network import TorchNetwork
from jaxbound.diffusion.forward import by_row
from jaxbound.diffusion.guidance import guidance_scale
from jaxbound.diffusion.model import Model, Params, as_model, without_records
from jaxbound.diffusion.schedule import Schedule, check_schedule
from jaxbound.diffusion.step import step_mean
from jaxbound.runtime.checks import check_choice, is_tracer
from jaxbound.runtime.devices import replicated
from jaxbound.runtime.job import Tree
from jaxbound.runtime.streams import normal_at

Observer = Callable[[jax.Array, Schedule, jax.Array], Tree]


@struct.dataclass
class Chain:
    """A model, a schedule, a precision and any guidance: together they define the sampled law."""

    model: Model
    schedule: Schedule
    denoiser: Denoiser = struct.field(pytree_node=False)
    guidance: chex.Numeric | None = None
    codes: chex.Array | None = None  # the encoded condition of each row in the block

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

    def mean(self, step: Schedule, x: jax.Array) -> jax.Array:
        """The mean of the next state, at unit scale and before any projection."""
        return step_mean(step, self.model.prediction, x, self.denoise(x, step.timesteps))

    def start(self, keys: chex.PRNGKey) -> jax.Array:
        """The standard normal noise from which x_T is made."""
        return normal_at(keys, 0, self.model.domain.shape)

    def run(
        self, keys: chex.PRNGKey, x: jax.Array, observe: Observer | None = None
    ) -> tuple[jax.Array, Tree]:
        """x_0 at unit scale from x_T, and ``observe(t, step, x_t)`` stacked for t = 1..T."""
        chex.assert_shape(keys, (len(x),))

        def advance(x: jax.Array, entry: tuple[jax.Array, Schedule]) -> tuple[jax.Array, Tree]:
            t, step = entry
            output = self.denoise(x, step.timesteps)
            seen = None if observe is None else observe(t, step, x)
            return _transition(step, self.model.prediction, keys, t, x, output), seen

        steps = np.arange(1, self.schedule.num_steps + 1, dtype=np.int32)
        return self.denoiser.walk_back(advance, x, (steps, self.schedule))


@partial(jax.jit, static_argnames="prediction")
def _transition(
    step: Schedule, prediction: str, keys: jax.Array, t: jax.Array, x: jax.Array, output: jax.Array
) -> jax.Array:
    chex.assert_equal_shape([x, output])
    mean = step_mean(step, prediction, x, output)
    if step.settings.eta == 0:
        return mean
    return mean + step.sigmas * normal_at(keys, t, x.shape[1:])


def make_chain(
    params: Params,
    schedule: Schedule,
    precision: str = "highest",
    guidance: chex.Numeric | None = None,
) -> Chain:
    """Check that a model, a schedule and the options belong together."""
    model, schedule = replicated(without_records(as_model(params))), check_schedule(schedule)
    check_choice("precision", precision, PRECISIONS)
    check_prediction(model.prediction, schedule)
    scale = guidance_scale(model, guidance)
    if isinstance(model.apply_fn, TorchNetwork):
        denoiser: Denoiser = TorchDenoiser(precision, model.apply_fn).checked(model, schedule)
    else:
        denoiser = JaxDenoiser.of(model, precision)
    return Chain(model, schedule, denoiser, scale)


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
