"""How few solver steps will do? An EDM in Equinox, sampled with diffrax, against its own 64 steps.

The model and its sampler follow Karras et al. (2022). Each step count runs on the reference's
noise, so W1 is bounded in all 64 dimensions of the digits, with no held-out data.
"""

import argparse
from collections.abc import Callable

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from sklearn.datasets import load_digits

import jaxbound as jb

SIGMA_DATA, SIGMA_MIN, SIGMA_MAX, RHO = 0.7, 0.002, 80.0, 7
PIXELS, REFERENCE_STEPS = jb.Box(-1, 1, shape=(8, 8)), 64

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, nargs="+", default=[2, 4, 6, 8, 12, 16, 24, 32])
parser.add_argument("--tolerance", type=float, default=0.25, help="on W1 (default: 0.25)")
parser.add_argument("--train-steps", type=int, default=3000, help="default: 3000")
parser.add_argument("--plot", metavar="FILE", help="draw the pairs that moved most")
arguments = parser.parse_args()


class Denoiser(eqx.Module):
    """Estimates one clean image from its noisy version, with EDM's preconditioning."""

    network: eqx.nn.MLP

    def __call__(self, x: jax.Array, sigma: jax.Array) -> jax.Array:
        spread = jnp.hypot(sigma, SIGMA_DATA)
        output = self.network(jnp.append(x / spread, jnp.log(sigma) / 4)).reshape(x.shape)
        return (SIGMA_DATA / spread) ** 2 * x + sigma * SIGMA_DATA / spread * output


def loss(denoiser: Denoiser, key: jax.Array) -> jax.Array:
    row_key, level_key, noise_key = jax.random.split(key, 3)
    clean = jax.random.choice(row_key, digits, (128,))
    sigma = jnp.exp(1.2 * jax.random.normal(level_key, (128,)) - 0.6)
    noisy = clean + sigma[:, None, None] * jax.random.normal(noise_key, clean.shape)
    errors = ((jax.vmap(denoiser)(noisy, sigma) - clean) ** 2).mean(axis=(1, 2))
    return (errors * (sigma**-2 + SIGMA_DATA**-2)).mean()


@eqx.filter_jit
def update(denoiser: Denoiser, state: optax.OptState, key: jax.Array) -> tuple:
    updates, state = optimiser.update(eqx.filter_grad(loss)(denoiser, key), state)
    return eqx.apply_updates(denoiser, updates), state


digits = jnp.asarray(load_digits().images / 8 - 1, jnp.float32)
denoiser = Denoiser(eqx.nn.MLP(65, 64, 256, 2, jax.nn.silu, key=jax.random.key(0)))
optimiser = optax.adam(optax.cosine_decay_schedule(3e-3, arguments.train_steps))
state = optimiser.init(eqx.filter(denoiser, eqx.is_array))
for key in jax.random.split(jax.random.key(1), arguments.train_steps):
    denoiser, state = update(denoiser, state, key)


@jax.jit
def solve(noise: jax.Array, steps: jax.Array) -> jax.Array:
    """Follow the probability flow from the largest noise level to the least, by Heun's method."""

    def flow(time: jax.Array, x: jax.Array, _: None) -> jax.Array:  # σ = time ** RHO
        return RHO / time * (x - jax.vmap(denoiser, (0, None))(x, time**RHO))

    start, end = SIGMA_MAX ** (1 / RHO), SIGMA_MIN ** (1 / RHO)
    term, step = diffrax.ODETerm(flow), (end - start) / steps
    solution = diffrax.diffeqsolve(term, diffrax.Heun(), start, end, step, SIGMA_MAX * noise)
    return solution.ys[0].clip(-1, 1)


def sampler(steps: int) -> Callable[[jax.Array, int], jax.Array]:
    return lambda key, n: solve(jax.random.normal(key, (n, 8, 8)), steps)


# Each count gets a part of δ, so that all the intervals hold at once.
options = {"delta": 0.05 / len(arguments.steps), "max_distance": arguments.tolerance}
results = {}
for steps in sorted(arguments.steps):
    results[steps] = result = jb.certify_coupled(
        sampler(REFERENCE_STEPS), sampler(steps), PIXELS, block_size=32, **options
    )
    ends = f"[{result.lower:.2f}, {result.upper:.2f}]"
    print(f"{steps:3} steps: W1 in {ends} after {result.num_samples} pairs: {result.decision}")
    if result.decision == "pass":
        break

print(f"\n{result}\n")
fewest = steps if result.decision == "pass" else "none"
print(f"The fewest steps that are certified within {arguments.tolerance}: {fewest}")
if arguments.plot:
    result.plot(arguments.plot)
