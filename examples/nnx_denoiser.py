"""Your own network as a Flax NNX module, compared with the exact denoiser of own_denoiser.py."""

import argparse

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from own_denoiser import DOMAIN, SCHEDULE, exact_model, two_clusters

import jaxbound as jb


class Denoiser(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.first, self.second = nnx.Linear(3, 64, rngs=rngs), nnx.Linear(64, 64, rngs=rngs)
        self.last = nnx.Linear(64, 2, rngs=rngs)

    def __call__(self, x: jax.Array, t: jax.Array) -> jax.Array:
        inputs = jnp.concatenate([x, 4 * t[:, None] / SCHEDULE.num_steps], axis=1)
        return self.last(nnx.silu(self.second(nnx.silu(self.first(inputs)))))


def nnx_model(generator: np.random.Generator, steps: int) -> tuple[jb.Model, jb.Schedule]:
    model = jb.Model(Denoiser(nnx.Rngs(0)), None, DOMAIN, prediction="sample")
    optimiser = optax.adam(optax.cosine_decay_schedule(1e-2, steps))

    @jax.jit
    def update(model: jb.Model, moments: tuple, key: jax.Array, x: jax.Array) -> tuple:
        gradient = jax.grad(jb.denoising_loss, argnums=1)(key, model, SCHEDULE, x)
        changes, moments = optimiser.update(gradient, moments)
        return optax.apply_updates(model, changes), moments

    moments = optimiser.init(model)  # a model is a pytree of its weights
    for key in jax.random.split(jax.random.key(0), steps):
        model, moments = update(model, moments, key, two_clusters(generator, 256))
    return model, SCHEDULE


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="a quick run with a poor model")
    steps, rows = (50, 300) if parser.parse_args().small else (4000, 5000)
    generator = np.random.default_rng(0)
    models = {"plain function": exact_model(), "Flax NNX": nnx_model(generator, steps)}
    print(jb.compare(two_clusters(generator, rows), models, delta=0.05))
