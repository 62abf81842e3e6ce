"""Checking a call's condition and its classifier-free guidance (Ho and Salimans, 2022)."""

import chex
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxbound.diffusion.model import Model
from jaxbound.runtime.checks import is_tracer, real_number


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
