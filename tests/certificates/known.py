"""Generators whose laws are known exactly."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxbound as jb
from tests.models import SQUARE

LINE = jb.Box(0, 1, shape=(1,))
ONE_STEP = jb.schedule_from_betas([0.5])


def _uniform(width, x, t):
    return width * jax.scipy.special.erf(x / 2**0.5)


def uniform_model(width):
    """Under ONE_STEP, uniform on [−width, width]²."""
    return jb.Model(_uniform, jnp.float32(width), SQUARE, prediction="sample")


def host_noise(key):
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def uniform_function(width, calls=None):
    """A generator (key, n) that is uniform on [−width, width]², and logs what it returns."""

    def generate(key, n):
        rows = width * host_noise(key).uniform(-1, 1, (n, 2))
        if calls is not None:
            calls.append(rows)
        return rows

    return generate
