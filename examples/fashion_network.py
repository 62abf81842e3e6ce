"""A convolutional denoiser for 28 × 28 images, small enough to train on a laptop's CPU."""

import flax.linen as nn
import jax
import jax.numpy as jnp

import jaxbound as jb

PIXELS = jb.Box(0, 255, shape=(28, 28))
_SAMPLER = {
    "_class_name": "DDIMScheduler",
    "beta_schedule": "squaredcos_cap_v2",
    "prediction_type": "v_prediction",
    "timestep_spacing": "trailing",
}


def ddim_schedule(num_steps: int = 20) -> jb.Schedule:
    return jb.schedule_from_diffusers(_SAMPLER, num_steps)


def ddpm_schedule(num_steps: int = 20) -> jb.Schedule:
    """The same steps with noise, which the variational bound needs."""
    return jb.schedule_from_diffusers(_SAMPLER | {"_class_name": "DDPMScheduler"}, num_steps)


class Block(nn.Module):
    @nn.compact
    def __call__(self, h: jax.Array, context: jax.Array) -> jax.Array:
        width = h.shape[-1]
        scale, shift = jnp.split(nn.Dense(2 * width)(context)[:, None, None], 2, axis=-1)
        inner = nn.Conv(width, (3, 3))(nn.silu(h)) * (1 + scale) + shift
        return h + nn.Dense(width)(nn.silu(inner))


class SmallUNet(nn.Module):
    """Works on 14 × 14 and 7 × 7 grids of patches. ``label`` is for a class-conditional model."""

    width: int = 24

    @nn.compact
    def __call__(self, x: jax.Array, t: jax.Array, label: jax.Array | None = None) -> jax.Array:
        angles = t[:, None].astype(x.dtype) * jnp.geomspace(1e-3, 0.1, 16)[None]
        context = nn.Dense(64)(jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=1))
        if label is not None:
            context += nn.Embed(11, 64)(label)  # ten classes, and one for guidance
        context = nn.silu(context)

        fine = Block()(nn.Dense(self.width)(_fold(x[..., None])), context)
        coarse = Block()(nn.Dense(2 * self.width)(_fold(fine)), context)
        # A garment's outline needs the whole picture, which no 3 × 3 filter sees.
        whole = nn.silu(nn.Dense(128)(coarse.reshape(len(x), -1)) + nn.Dense(128)(context))
        coarse += nn.Dense(coarse[0].size)(whole).reshape(coarse.shape)
        coarse = Block()(coarse, context)
        fine = Block()(fine + _unfold(nn.Dense(4 * self.width)(coarse)), context)
        return _unfold(nn.Dense(4, kernel_init=nn.initializers.zeros)(nn.silu(fine)))[..., 0]


def _fold(h: jax.Array) -> jax.Array:
    """Each 2 × 2 patch as the channels of one cell."""
    count, side = len(h), h.shape[1] // 2
    return h.reshape(count, side, 2, side, 2, -1).swapaxes(2, 3).reshape(count, side, side, -1)


def _unfold(h: jax.Array) -> jax.Array:
    count, side = h.shape[:2]
    patches = h.reshape(count, side, side, 2, 2, -1).swapaxes(2, 3)
    return patches.reshape(count, 2 * side, 2 * side, -1)
