"""The kernel certificate and its pure function: peers, collapsed samples, many models, memory."""

import functools
import json
import sys
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec, module_from_spec

import jax
import jax.numpy as jnp
import numpy as np

import jaxbound as jb
from benchmarks.scale import peak_resident_bytes
from benchmarks.timing import OURS, Contestants, Effort, Report, child_python, installed, lead, race
from jaxbound.distances.exact_test import SMALLEST_LEVEL
from jaxbound.distances.kernel import Energy
from jaxbound.distances.kernel_sums import tile_sums
from jaxbound.distances.tiles import as_columns, float_block, reduced_tile
from jaxbound.runtime.execution import Execution
from jaxbound.stats.budget import Budget
from jaxbound.stats.interval import root

_TORCH_TILE = 2048
_PASS, _JITTED = "the pass alone", "kernel_interval under jit"


def _images(count: int, width: int) -> np.ndarray:
    """Two samples of one distribution, so the estimate is a small difference of large terms."""
    return np.random.default_rng(0).integers(0, 256, (2, count, width), np.uint8)


def _certify(x: np.ndarray, y: np.ndarray) -> float:
    """Certify at a δ so small that there is no exact test, as the peers have none."""
    domain = jb.Box(0, 255, shape=x.shape[1:])
    return jb.certify_samples(x, y, domain, SMALLEST_LEVEL, distance="energy").estimate


def _measure(x: np.ndarray, y: np.ndarray) -> float:
    """Both bounds, without the checks of the rows, the search for copies, or the baselines."""
    distance = Energy(x, jb.Box(0, 255, shape=x.shape[1:]), 0, Execution())
    return distance.measure(y, Budget(0.05)).estimate


@jax.jit
def _interval(key: jax.Array, x: jax.Array, y: jax.Array) -> jb.Interval:
    return jb.kernel_interval(key, x, y, 0.05, diameter=255 * x.shape[1] ** 0.5)


def _jitted(x: jax.Array, y: jax.Array) -> float:
    return float(_interval(jax.random.key(0), x, y).estimate)


def _torch_device() -> str:
    return "cuda" if jax.default_backend() == "gpu" else "cpu"


def _tiled_cdist(x: np.ndarray, y: np.ndarray) -> float:
    import torch

    def mean_distance(a: torch.Tensor, b: torch.Tensor) -> float:
        tiles = ((i, j) for i in a.split(_TORCH_TILE) for j in b.split(_TORCH_TILE))
        sums = [torch.cdist(i.float(), j.float()).sum(dim=1).double().sum() for i, j in tiles]
        return float(sum(sums)) / (len(a) * len(b))

    a, b = (torch.from_numpy(rows).to(_torch_device()) for rows in (x, y))
    return max(0.0, 2 * mean_distance(a, b) - mean_distance(a, a) - mean_distance(b, b)) ** 0.5


def dcor_distance(x: np.ndarray, y: np.ndarray) -> float:
    """The root of ``dcor.energy_distance``, without the minute that dcor's import compiles for."""
    if "dcor" not in sys.modules:
        sys.modules["dcor"] = module_from_spec(find_spec("dcor"))  # its __init__ does not run
    from dcor._energy import energy_distance

    return float(energy_distance(x.astype(np.float64), y.astype(np.float64))) ** 0.5


def _matmul(a: np.ndarray, b: np.ndarray, transposed: bool = False) -> Callable[[], jax.Array]:
    """a·bᵀ, with b laid out as given if ``transposed``, and otherwise transposed beforehand."""
    result = jnp.int32 if a.dtype.kind in "iu" else jnp.float32
    product = functools.partial(jnp.matmul, precision="highest", preferred_element_type=result)
    compiled = jax.jit(lambda a, b: product(a, b.T if transposed else b))
    return functools.partial(compiled, jnp.asarray(a), jnp.asarray(b if transposed else b.T.copy()))


def _against_peers(effort: Effort, count: int, width: int) -> Report:
    pixels = _images(count, width)
    floats, square = pixels.astype(np.float32), min(count, 2048 if count <= 5000 else 16384)
    contestants: Contestants = {
        OURS: functools.partial(_certify, *floats),
        "jaxbound on uint8": functools.partial(_certify, *pixels),
        _PASS: functools.partial(_measure, *floats),
        _JITTED: functools.partial(_jitted, *map(jnp.asarray, floats)),
        "float32 matmul": _matmul(*floats[:, :square]),
    }
    if installed("torch"):
        contestants["torch.cdist in tiles"] = functools.partial(_tiled_cdist, *floats)
    timings = race(contestants, effort.repeats)
    # The upper triangle of the pooled rows, at two operations a value.
    work = dict.fromkeys(timings, (2 * count) ** 2 * width)
    work["float32 matmul"] = 2 * square**2 * width
    rates = {name: work[name] / timing.seconds / 1e9 for name, timing in timings.items()}
    ratios = {
        f"{n}, as a share of the matmul rate": rates[n] / rates["float32 matmul"]
        for n in (OURS, _PASS)
    }
    ratios |= lead(timings, "torch") | lead(timings, "torch", ours="jaxbound on uint8")
    ratios |= lead(timings, "torch", ours=_JITTED)
    ratios["the certificate over the jitted interval"] = rates[_JITTED] / rates[OURS]
    exact = timings["jaxbound on uint8"].answer
    errors = {n: abs(t.answer / exact - 1) for n, t in timings.items() if n != "float32 matmul"}
    rows = {name: t.row() | {"useful GFLOP/s": rates[name]} for name, t in timings.items()}
    # PyTorch's diagonal is not exactly 0.
    agree = errors[OURS] < 1e-4 and max(errors.values()) < 1e-2
    return Report(f"Energy certificate: n = m = {count:,}, D = {width:,}", rows, ratios, agree)


def _against_dcor(effort: Effort, count: int, width: int) -> Report:
    x, y = _images(count, width).astype(np.float32)
    timings = race({OURS: lambda: _certify(x, y), "dcor": lambda: dcor_distance(x, y)}, repeats=1)
    agree = abs(timings[OURS].answer / timings["dcor"].answer - 1) < 1e-4
    rows = {name: timing.row() for name, timing in timings.items()}
    title = f"Energy certificate and dcor's estimate: n = m = {count:,}, D = {width:,}"
    return Report(title, rows, lead(timings, "dcor"), agree)


def _eight_bit_matmuls(effort: Effort, count: int, width: int) -> Report:
    a, b = _images(count, width).view(np.int8)
    contestants: Contestants = {
        "XLA int8": _matmul(a, b),
        "XLA int8, a·bᵀ": _matmul(a, b, transposed=True),
        "XLA float32": _matmul(a.astype(np.float32), b.astype(np.float32)),
    }
    if installed("torch"):
        import torch

        i, j = (torch.from_numpy(rows).to(_torch_device()) for rows in (a, b))
        f, g = i.float(), j.float()
        contestants["PyTorch int8"] = lambda: torch._int_mm(i, j.T).cpu().numpy()
        contestants["PyTorch float32"] = lambda: (f @ g.T).cpu().numpy()
    timings = race(contestants, effort.repeats)
    exact = a[:8].astype(np.int64) @ b.astype(np.int64).T
    errors = {
        name: float(np.abs(np.asarray(t.answer[:8]) - exact).max()) for name, t in timings.items()
    }
    rows = {
        name: {"GOP/s": 2 * count**2 * width / timing.seconds / 1e9, "largest error": errors[name]}
        for name, timing in timings.items()
    }
    ratios = lead(timings, "XLA float32", ours="XLA int8") | lead(
        timings, "PyTorch", ours="XLA int8"
    )
    title = f"Matmuls of 8-bit rows: {count:,} × {width:,} × {count:,}"
    return Report(title, rows, ratios, errors["XLA int8"] == 0)


def _collapsed(effort: Effort, count: int) -> Report:
    """Time one tile of an accelerator's size, with a tenth of its rows collapsed to one."""
    plain, noise = _images(count, 784).astype(np.float32)
    same, near = plain.copy(), plain.copy()
    same[::10], near[::10] = plain[0], plain[0] + noise[::10] / 1e4
    real, centre, scale = jnp.ones((count, count), bool), plain.mean(axis=0), np.float32(1e-4)

    @jax.jit
    def tile(a: jax.Array, b: jax.Array, real: jax.Array) -> jax.Array:
        left, right = (float_block(rows, centre, scale, jnp.float32) for rows in (a, b))
        return reduced_tile(tile_sums(root), left, as_columns(right), scale, real)

    def work(a: np.ndarray, b: np.ndarray) -> Callable[[], jax.Array]:
        wide = jax.enable_x64(jax.default_backend() != "tpu")(tile)
        return functools.partial(wide, jnp.asarray(a), jnp.asarray(b), real)

    sides = {"plain rows": (plain, noise), "identical": (same, same), "very near": (near, near)}
    timings = race({name: work(*rows) for name, rows in sides.items()}, effort.repeats)
    base = timings["plain rows"].seconds
    ratios = {f"{n} over plain rows": timings[n].seconds / base for n in ("identical", "very near")}
    rows = {name: timing.row() for name, timing in timings.items()}
    return Report(f"A tile of {count:,} × 784 with 10% collapsed rows", rows, ratios)


def _many_models(effort: Effort, count: int) -> Report:
    x, y = np.random.default_rng(0).random((2, count, 16), np.float32)

    def rank(models: int) -> list[float]:
        samples = {scale: scale * y for scale in np.linspace(0.5, 1, models).tolist()}
        box = jb.Box(0, 1, shape=(16,))
        return jb.compare(x, samples, box, 0.05, distance="energy", paired=True).ranking

    timings = race({f"{k} models": functools.partial(rank, k) for k in (10, 40)}, repeats=1)
    ratios = {"40 models over 10": timings["40 models"].seconds / timings["10 models"].seconds}
    rows = {name: timing.row() for name, timing in timings.items()}
    return Report(f"Paired comparison: n = m = {count:,}, D = 16", rows, ratios)


def _compiled_memory(count: int) -> Report:
    side = jax.ShapeDtypeStruct((count, 784), np.float32)
    found = _interval.lower(jax.random.key(0), side, side).compile().memory_analysis()
    row = {"rows GB": found.argument_size_in_bytes / 1e9, "more GB": found.temp_size_in_bytes / 1e9}
    return Report(f"Memory as XLA computes it: n = m = {count:,}, D = 784", {_JITTED: row})


def _memory(count: int) -> Report:
    rows = {}
    for size in (count // 10, count):
        rows[f"{size:,} a side"] = json.loads(child_python("-m", "benchmarks.kernels", str(size)))
    few, many = rows.values()
    added = {key: many[key] - few[key] for key in ("peak GB", "rows GB")}
    ratios = {"memory added over the added rows' own": added["peak GB"] / added["rows GB"]}
    return Report("Energy certificate on uint8 at D = 3,072, each in its own process", rows, ratios)


def kernels(effort: Effort) -> Iterator[Report]:
    on_cpu = jax.default_backend() == "cpu"
    for width in (784, 3072):
        yield _against_peers(effort, (5000 if on_cpu else 50_000) // effort.shrink, width)
    if installed("dcor"):  # on few rows, since it holds n × n × D differences
        for count, width in ((600, 784), (300, 3072)):
            yield _against_dcor(effort, count // effort.shrink, width)
    yield _eight_bit_matmuls(effort, max((1024 if on_cpu else 8192) // effort.shrink, 32), 3072)
    yield _collapsed(effort, max(4096 // effort.shrink, 32))
    yield _many_models(effort, max(1000 // effort.shrink, 32))
    yield _compiled_memory(50_000 // effort.shrink)
    yield _memory(20_000 // effort.shrink)


if __name__ == "__main__":
    images, start = _images(int(sys.argv[1]), 3072), time.perf_counter()
    _certify(*images)
    seconds, peak = time.perf_counter() - start, peak_resident_bytes()
    print(json.dumps({"s": seconds, "peak GB": peak / 1e9, "rows GB": images.nbytes / 1e9}))
