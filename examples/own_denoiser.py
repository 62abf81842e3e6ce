"""Your own network: a plain function.

The command line can use this file too:  jaxbound sample examples/own_denoiser.py:exact_model ...
"""

import jax
import jax.numpy as jnp
import numpy as np

import jaxbound as jb

CENTRES, SPREAD = np.array([[-0.5, -0.5], [0.5, 0.5]], np.float32), 0.1
DOMAIN, SCHEDULE = jb.Box(-1.0, 1.0, shape=(2,)), jb.cosine_schedule(200)


def two_clusters(generator: np.random.Generator, count: int) -> np.ndarray:
    points = generator.choice(CENTRES, count) + SPREAD * generator.standard_normal((count, 2))
    return points.clip(-1, 1)


def exact_denoiser(centres: jax.Array, x: jax.Array, t: jax.Array) -> jax.Array:
    """E[x_0 | x_t] for a mixture of Gaussians. ``t`` counts from 0."""
    alpha_bar, centres = SCHEDULE.alpha_bar[t][:, None, None], centres[None]
    variance = alpha_bar * SPREAD**2 + 1 - alpha_bar
    offsets = x[:, None] - jnp.sqrt(alpha_bar) * centres
    weights = jax.nn.softmax(-(offsets**2 / variance).sum(2, keepdims=True) / 2, axis=1)
    return (weights * (centres + jnp.sqrt(alpha_bar) * SPREAD**2 / variance * offsets)).sum(axis=1)


def exact_model() -> tuple[jb.Model, jb.Schedule]:
    return jb.Model(exact_denoiser, CENTRES, DOMAIN, prediction="sample"), SCHEDULE


if __name__ == "__main__":
    held_out = two_clusters(np.random.default_rng(0), 5000)
    print(jb.certify(*exact_model(), held_out, delta=0.05))
