"""One backward step, given the network's output: the arithmetic that all samplers share."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxbound.diffusion.forward import by_row
from jaxbound.diffusion.schedule import SamplerSettings, Schedule


class Linear(NamedTuple):
    """The combination ``x·x_t + output·(the network's output)``."""

    x: jax.Array
    output: jax.Array

    def of(self, x: jax.Array, output: jax.Array) -> jax.Array:
        return by_row(self.x, x) * x + by_row(self.output, x) * output


def clips(settings: SamplerSettings) -> bool:
    return settings.clip_range is not None or settings.threshold is not None


def conversions(step: Schedule, prediction: str) -> tuple[Linear, Linear]:
    """The predicted data x̂₀ and the predicted noise ε̂."""
    signal, noise = jnp.sqrt(step.alpha_bar), jnp.sqrt(step.one_minus_alpha_bar)
    itself = Linear(jnp.zeros_like(signal), jnp.ones_like(signal))
    if prediction == "epsilon":
        return Linear(1 / signal, -noise / signal), itself
    if prediction == "sample":
        return itself, Linear(1 / noise, -signal / noise)
    return Linear(signal, -noise), Linear(noise, signal)


def unclipped_part(step: Schedule, prediction: str) -> Linear:
    """All of the step's mean that clipping leaves alone: the whole of it, if nothing clips."""
    data, noise = conversions(step, prediction)
    x0_weight = 0.0 if clips(step.settings) else step.x0_weight
    return Linear(
        step.x_weight + step.noise_weight * noise.x + x0_weight * data.x,
        step.noise_weight * noise.output + x0_weight * data.output,
    )


@partial(jax.jit, static_argnames="prediction")
def step_mean(step: Schedule, prediction: str, x: jax.Array, output: jax.Array) -> jax.Array:
    """The mean of x_{t−1} at unit scale. A non-finite output gives a non-finite mean, always."""
    mean = unclipped_part(step, prediction).of(x, output)
    if not clips(step.settings):
        return mean
    x_0 = _limited(conversions(step, prediction)[0].of(x, output), step.settings)
    return mean + by_row(step.x0_weight, x) * x_0


def _limited(x_0: jax.Array, settings: SamplerSettings) -> jax.Array:
    if settings.threshold is None:
        assert settings.clip_range is not None
        return jnp.clip(x_0, -settings.clip_range, settings.clip_range)
    # Dynamic thresholding (Saharia et al., 2022).
    ratio, cap = settings.threshold
    quantile = jnp.quantile(jnp.abs(x_0).reshape(len(x_0), -1), ratio, axis=1)
    limit = by_row(jnp.minimum(jnp.maximum(quantile, 1.0), cap).astype(x_0.dtype), x_0)
    return jnp.clip(x_0, -limit, limit) / limit
