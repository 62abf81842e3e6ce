"""Generators whose laws are known exactly."""

import jax
import jax.numpy as jnp

import jaxbound as jb
from jaxbound.assess.source import Source
from tests.models import SQUARE

LINE = jb.Box(0, 1, shape=(1,))
ONE_STEP = jb.schedule_from_betas([0.5])


def _uniform(width, x, t):
    return width * jax.scipy.special.erf(x / 2**0.5)


def uniform_model(width):
    """Under ONE_STEP, uniform on [−width, width]²."""
    return jb.Model(_uniform, jnp.float32(width), SQUARE, prediction="sample")


class DrawnOnTheHost(Source):
    """Stands for a model, without the cost of a chain."""

    name, columns, model = "samples", None, uniform_model(1.0)

    def __init__(self, draw, most=2000):
        self.draw, self.most = draw, most

    def size(self, default):
        return self.most

    def rows(self, start, stop, condition=None):
        return self.draw(stop - start)
