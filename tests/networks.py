"""Small Flax modules, as users write them."""

import flax.linen as nn
import jax.numpy as jnp


class Convolutional(nn.Module):
    """For images, with dropout and labels. Its list of widths leaves it without a hash."""

    widths: list
    num_codes: int = 3
    activation: str = "silu"

    @nn.compact
    def __call__(self, x, t, c, train: bool):
        bias = nn.Embed(self.num_codes, self.widths[0])(c) + t[:, None] / 20
        h = getattr(nn, self.activation)(nn.Conv(self.widths[0], (2, 2))(x) + bias[:, None, None])
        return nn.Conv(x.shape[-1], (1, 1))(nn.Dropout(0.5, deterministic=not train)(h))


class Bias(nn.Module):
    """Its best output is the mean of its targets, which tests can work out."""

    @nn.compact
    def __call__(self, x, t):
        return jnp.broadcast_to(self.param("bias", nn.initializers.zeros, x.shape[1:]), x.shape)


class Wrapped(nn.Module):
    body: object

    @nn.compact
    def __call__(self, x, t):
        return self.body(x)
