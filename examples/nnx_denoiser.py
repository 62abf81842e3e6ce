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
    # The state travels as weights. A closed-over module would be compiled anew at each change.
    graph, state = nnx.split(Denoiser(nnx.Rngs(0)))
    optimiser = optax.adam(optax.cosine_decay_schedule(1e-2, steps))

    def apply_fn(state: nnx.State, x: jax.Array, t: jax.Array) -> jax.Array:
        return nnx.merge(graph, state)(x, t)

    @jax.jit
    def update(state: nnx.State, moments: tuple, seed: int, x_0: jax.Array, t: jax.Array) -> tuple:
        x_t = jb.forward_sample(jax.random.key(seed), SCHEDULE, x_0, t + 1)
        gradient = jax.grad(lambda state: jnp.mean((apply_fn(state, x_t, t) - x_0) ** 2))(state)
        changes, moments = optimiser.update(gradient, moments)
        return optax.apply_updates(state, changes), moments

    moments = optimiser.init(state)
    for step in range(steps):
        batch = two_clusters(generator, 256), generator.integers(SCHEDULE.num_steps, size=256)
        state, moments = update(state, moments, step, *batch)
    return jb.Model(apply_fn, state, DOMAIN, prediction="sample"), SCHEDULE


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="a quick run with a poor model")
    steps, rows = (50, 300) if parser.parse_args().small else (4000, 5000)
    generator = np.random.default_rng(0)
    models = {"plain function": exact_model(), "Flax NNX": nnx_model(generator, steps)}
    print(jb.compare(two_clusters(generator, rows), models, delta=0.05))
