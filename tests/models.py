"""Models with known answers, and float64 NumPy versions of ours, written from the paper."""

import os
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import jaxbound as jb
from jaxbound.runtime.streams import keys_at, normal_at, stream

OPTIMISED = pytest.mark.usefixtures("optimised")
ROOT = Path(__file__).parent.parent
SQUARE = jb.Box(-1.0, 1.0, shape=(2,))


def slow(*values):
    """One case of a parametrised test that runs only with --all."""
    return pytest.param(*values, marks=pytest.mark.slow)


def uniform(seed, count, dimension=2):
    return np.random.default_rng(seed).uniform(-1, 1, (count, dimension))


def scaled(weight, x, t):
    return weight * x


def linear_model(weight=0.5, domain=SQUARE, **options):
    return jb.Model(scaled, jnp.float32(weight), domain, **options)


def small_mlp():
    """One untrained layer: the built-in network at its quickest to compile."""
    generator = np.random.default_rng(0)

    def draw(*shape):
        return generator.normal(0, 0.3, shape).astype(np.float32)

    layers = {
        "time_0": {"kernel": draw(32, 8), "bias": draw(8)},
        "hidden_0": {"kernel": draw(2, 8)},
        "output": {"kernel": draw(8, 2), "bias": draw(2)},
    }
    return jb.Model(jb.MLP(8, 1).apply, {"params": layers}, jb.Ball([0, 0], 20))


def linear_slopes(betas, weight):
    """g^t(x) = slope_t·x, when the predicted noise is weight·x."""
    return (1 - weight * betas / np.sqrt(1 - np.cumprod(1 - betas))) / np.sqrt(1 - betas)


def posterior_sigmas(betas):
    alpha_bar = np.cumprod(1 - betas)
    return np.sqrt(betas * (1 - np.r_[1, alpha_bar[:-1]]) / (1 - alpha_bar))


def shared_noise(key, count, shape, purpose="sample"):
    """noise(0) makes x_T, and noise(t) is what step t adds."""
    keys = keys_at(stream(key, purpose), jnp.arange(count))
    return lambda t: np.asarray(normal_at(keys, t, shape), np.float64)


def mlp_in_numpy(variables, x, index):
    layers = {
        name: {part: np.asarray(value, np.float64) for part, value in layer.items()}
        for name, layer in variables["params"].items()
    }
    angles = index * 1e-4 ** (np.arange(16) / 16)
    time, h = np.r_[np.sin(angles), np.cos(angles)], x.reshape(len(x), -1)
    for layer in range(len(layers) // 2):
        bias = time @ layers[f"time_{layer}"]["kernel"] + layers[f"time_{layer}"]["bias"]
        h = h @ layers[f"hidden_{layer}"]["kernel"] + bias
        h = h / (1 + np.exp(-h))
    return (h @ layers["output"]["kernel"] + layers["output"]["bias"]).reshape(x.shape)


def chain_in_numpy(network, betas, x, noise, prediction="epsilon", variance="posterior"):
    """Algorithm 2 of Ho et al. (2020), without the final projection."""
    alpha_bar = np.cumprod(1 - betas)
    sigmas = posterior_sigmas(betas) if variance == "posterior" else np.sqrt(betas)
    for i in reversed(range(len(betas))):
        output, signal, spread = network(x, i), np.sqrt(alpha_bar[i]), np.sqrt(1 - alpha_bar[i])
        epsilon = {
            "epsilon": output,
            "sample": (x - signal * output) / spread,
            "v": signal * output + spread * x,
        }[prediction]
        x = (x - betas[i] / spread * epsilon) / np.sqrt(1 - betas[i])
        if i:
            x = x + sigmas[i] * noise(i + 1)
    return x


def run_python(*arguments, cwd=ROOT, **environment):
    """The output of another interpreter, which must succeed."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def exact_cost(x, y):
    """The empirical W1, from POT's dense solver."""
    import ot

    x, y = (np.asarray(rows, np.float64).reshape(len(rows), -1) for rows in (x, y))
    return ot.emd2([], [], cdist(x, y), numItermax=10**8)
