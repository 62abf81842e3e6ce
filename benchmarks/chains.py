"""The backward chain of the paper's MLP."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

import jaxbound as jb
from benchmarks.timing import OURS, Contestants, Effort, Report, installed, lead, race
from jaxbound.diffusion.denoiser import PRECISIONS

STEPS, HIDDEN = 1000, 128
FLOPS_A_STEP = 2 * (2 * HIDDEN + 2 * HIDDEN**2 + HIDDEN * 2)  # the products that each chain needs
OWN, OWN_SCAN = "jaxbound, own apply_fn", "own apply_fn in a plain scan"


@functools.cache
def trained_model() -> jb.Model:
    rows = np.random.default_rng(0).uniform(-1, 1, (50_000, 2))
    square = jb.Box(-1, 1, shape=(2,))
    model = jb.train(0, jb.linear_schedule(), rows, domain=square, num_steps=1000)
    return model.replace(trained_with=None)  # shorter chains are timed too


def own_apply_fn(variables: Any, x: jax.Array, t: jax.Array) -> jax.Array:
    """The same network as a user would write it, so that jaxbound knows nothing about it."""
    layers = variables["params"]
    angles = t[:, None] * 1e-4 ** (jnp.arange(16) / 16)
    time = jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=1)
    for layer in range(3):
        bias = time @ layers[f"time_{layer}"]["kernel"] + layers[f"time_{layer}"]["bias"]
        x = nn.silu(x @ layers[f"hidden_{layer}"]["kernel"] + bias)
    return x @ layers["output"]["kernel"] + layers["output"]["bias"]


def _coefficients(steps: int) -> tuple[np.ndarray, ...]:
    betas = np.linspace(1e-4, 0.02, steps)
    noise = 1 - np.cumprod(1 - betas)
    columns = (
        (1 - betas) ** -0.5,
        betas / noise**0.5,
        (betas * np.r_[0, noise[:-1]] / noise) ** 0.5,
    )
    return np.arange(steps, dtype=np.int32), *np.float32(columns)


def plain_scan(model: jb.Model, count: int, steps: int, precision: str) -> Callable[[], jax.Array]:
    @jax.jit
    def sample(key: jax.Array, weights: Any) -> jax.Array:
        def step(x: jax.Array, entry: Any) -> tuple[jax.Array, None]:
            t, gain, weight, sigma = entry
            mean = gain * (x - weight * model.apply_fn(weights, x, jnp.full(count, t)))
            return mean + sigma * jax.random.normal(jax.random.fold_in(key, t), x.shape), None

        start = jax.random.normal(jax.random.fold_in(key, steps), (count, 2))
        with jax.default_matmul_precision(PRECISIONS[precision]):
            return jax.lax.scan(step, start, _coefficients(steps), reverse=True)[0].clip(-1, 1)

    return lambda: sample(jax.random.key(0), model.weights)


def numpy_chain(variables: Any, count: int, steps: int) -> np.ndarray:
    layers, generator = jax.device_get(variables["params"]), np.random.default_rng(0)
    x = generator.standard_normal((count, 2), np.float32)
    for t, gain, weight, sigma in reversed(list(zip(*_coefficients(steps), strict=True))):
        angles, h = np.float32(t * 1e-4 ** (np.arange(16) / 16)), x
        time = np.r_[np.sin(angles), np.cos(angles)]
        for layer in range(3):
            h = h @ layers[f"hidden_{layer}"]["kernel"]
            h += time @ layers[f"time_{layer}"]["kernel"] + layers[f"time_{layer}"]["bias"]
            h *= 0.5
            h += h * np.tanh(h)
        x = gain * (x - weight * (h @ layers["output"]["kernel"] + layers["output"]["bias"]))
        x += sigma * generator.standard_normal((count, 2), np.float32)
    return x.clip(-1, 1)


def matmul(size: int, precision: str, times: int) -> Callable[[], Any]:
    """A large product on every local device, repeated so that it is timed as long as a chain."""
    matrix = np.random.default_rng(0).standard_normal((size, size), np.float32)
    copies = [jax.device_put(matrix, device) for device in jax.local_devices()]
    square = jax.jit(lambda a: jnp.matmul(a, a, precision=PRECISIONS[precision]))

    def multiply() -> None:
        for _ in range(times):
            jax.block_until_ready([square(copy) for copy in copies])

    return multiply


def same_law(first: Any, second: Any) -> bool:
    """Peers draw their own noise, so their samples are compared as laws."""
    views = np.array([[1, 0, 1, 1], [0, 1, 1, -1]])
    tests = stats.ks_2samp(np.asarray(first) @ views, np.asarray(second) @ views, method="asymp")
    return bool(tests.pvalue.min() > 1e-5)


def _race_chains(count: int, precision: str, effort: Effort) -> Report:
    on_cpu, steps = jax.default_backend() == "cpu", max(STEPS // effort.shrink, 1)
    model, schedule = trained_model(), jb.linear_schedule(steps)
    own = model.replace(apply_fn=own_apply_fn)
    size, times = max((4096 if on_cpu else 8192) // effort.shrink, 1), 3 if on_cpu else 20
    contestants: Contestants = {
        OURS: lambda: jb.sample(0, model, schedule, count, precision=precision),
        "matmul": matmul(size, precision, times),
        "plain scan": plain_scan(model, count, steps, precision),
        OWN: lambda: jb.sample(0, own, schedule, count, precision=precision),
        OWN_SCAN: plain_scan(own, count, steps, precision),
    }
    if on_cpu and count <= 5000:
        contestants["NumPy"] = lambda: numpy_chain(model.weights, count, steps)
    if installed("torch") and installed("diffusers"):
        from benchmarks import torch_peers

        if on_cpu or torch_peers.DEVICE.type == "cuda":
            contestants |= torch_peers.chains(model.weights, count, steps, precision)
    timings, rows = race(contestants, effort.repeats), {}
    for name, timing in timings.items():
        product_flops = 2 * size**3 * times * jax.local_device_count()
        flops = product_flops if name == "matmul" else FLOPS_A_STEP * count * steps
        rows[name] = timing.row() | {"GFLOP/s": flops / timing.seconds / 1e9}
    ratios = lead(timings, "PyTorch") | lead(timings, "plain scan") | lead(timings, "own", ours=OWN)
    ratios["share of the matmul rate"] = rows[OURS]["GFLOP/s"] / rows["matmul"]["GFLOP/s"]
    answers = [timing.answer for name, timing in timings.items() if name != "matmul"]
    agree = all(same_law(answers[0], answer) for answer in answers[1:])
    return Report(f"{count:,} chains of {steps:,} steps, {precision}", rows, ratios, agree)


def chains(effort: Effort) -> Iterator[Report]:
    cases = [(5000, "highest"), (50_000, "highest")]
    if jax.default_backend() != "cpu":
        cases = [cases[0], (10**6, "highest"), (10**6, "tf32")]
    for count, precision in cases:
        yield _race_chains(max(count // effort.shrink, 1), precision, effort)


def precisions(effort: Effort) -> Iterator[Report]:
    """What each precision buys, and how far it moves samples that share their noise."""
    count = (5000 if jax.default_backend() == "cpu" else 10**6) // effort.shrink
    sample = functools.partial(jb.sample, 0, trained_model(), jb.linear_schedule(), count)
    timings = race({p: functools.partial(sample, precision=p) for p in PRECISIONS}, effort.repeats)
    rows = {}
    for name, timing in timings.items():
        moves = np.linalg.norm(timing.answer - timings["highest"].answer, axis=1)
        rows[name] = timing.row() | {
            "speed-up": timings["highest"].seconds / timing.seconds,
            "mean move": float(moves.mean()),
            "largest move": float(moves.max()),
        }
    yield Report(f"Precision: {count:,} chains of 1,000 steps", rows)
