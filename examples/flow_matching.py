"""Train a small flow-matching model of Fashion-MNIST, and rank it at several step counts.

jaxbound sees only a function (key, n). Every step count starts from the same noise, sample by
sample, so the paired ranking can order samplers whose intervals overlap.

Fashion-MNIST is by Xiao, Rasul and Vollgraf, Zalando Research (MIT licence).
"""

import argparse
import functools
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from fashion_mnist_data import load
from progress_bars import progress_bars

import jaxbound as jb

PIXELS, BATCH = 28 * 28, 128

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, metavar="DIR", help="Fashion-MNIST's four .gz files")
parser.add_argument("--steps", type=int, nargs="+", default=[1, 2, 4, 8, 32])
parser.add_argument("--train-steps", type=int, default=4000, help="default: 4000")
parser.add_argument("-n", type=int, default=5000, help="images a side (default: 5000)")
parser.add_argument("--plot", type=Path, default=Path("flow-matching.png"))
arguments = parser.parse_args()


class Endpoint(nn.Module):
    """Predicts the image that a point at time t is flowing to."""

    @nn.compact
    def __call__(self, x: jax.Array, t: jax.Array) -> jax.Array:
        clock = jnp.cos(jnp.pi * t * jnp.arange(16))
        hidden = nn.Dense(384)(jnp.concatenate([x, clock], axis=1))
        for _ in range(2):
            hidden += nn.Dense(384)(nn.silu(nn.LayerNorm()(hidden)))
        return nn.Dense(PIXELS)(nn.silu(hidden))


network = Endpoint()
optimiser = optax.adam(optax.cosine_decay_schedule(2e-3, arguments.train_steps))


@jax.jit
def train_step(weights: dict, state: optax.OptState, key: jax.Array, images: jax.Array) -> tuple:
    for_time, for_noise = jax.random.split(key)
    t, end = jax.random.uniform(for_time, (BATCH, 1)), images.reshape(BATCH, -1) / 127.5 - 1
    between = (1 - t) * jax.random.normal(for_noise, end.shape) + t * end
    slope = jax.grad(lambda w: jnp.mean((network.apply(w, between, t) - end) ** 2))(weights)
    updates, state = optimiser.update(slope, state)
    return optax.apply_updates(weights, updates), state


@functools.partial(jax.jit, static_argnames="n")
def euler(weights: dict, steps: int, key: jax.Array, n: int) -> jax.Array:
    def step(done: jax.Array, x: jax.Array) -> jax.Array:
        end = network.apply(weights, x, jnp.full((n, 1), done / steps))
        return x + (end - x) / (steps - done)

    x = jax.lax.fori_loop(0, steps, step, jax.random.normal(key, (n, PIXELS)))
    return (127.5 * (x + 1)).clip(0, 255).reshape(n, 28, 28)


training, held_out = load("train", arguments.data)[0], load("test", arguments.data)[0]
weights = network.init(jax.random.key(0), jnp.zeros((1, PIXELS)), jnp.zeros((1, 1)))
state, generator = optimiser.init(weights), np.random.default_rng(0)

with progress_bars() as progress:
    for number, key in enumerate(jax.random.split(jax.random.key(1), arguments.train_steps), 1):
        images = training[generator.integers(len(training), size=BATCH)]
        weights, state = train_step(weights, state, key, images)
        progress("Training", number, arguments.train_steps)

    result = jb.compare(
        held_out[: arguments.n],
        {f"{count}-step": functools.partial(euler, weights, count) for count in arguments.steps},
        jb.Box(0, 255, shape=(28, 28)),
        distance="energy",
        paired=True,
        scores=True,
        progress=progress,
    )
print(result)
result.plot(arguments.plot)
