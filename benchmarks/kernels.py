"""The kernel certificate, against the bare matmul, PyTorch and dcor; 8-bit matmuls; its memory."""

import functools
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec, module_from_spec

import jax
import jax.numpy as jnp
import numpy as np

import jaxbound as jb
from benchmarks.scale import peak_resident_bytes
from benchmarks.timing import OURS, Contestants, Effort, Report, installed, lead, race
from jaxbound.distances.exact_test import SMALLEST_LEVEL
from jaxbound.distances.kernel import Energy
from jaxbound.runtime.execution import Execution
from jaxbound.stats.budget import Budget

_TORCH_TILE = 2048
_PASS = "the pass alone"


def _images(count: int, width: int) -> np.ndarray:
    """Two samples of one law, so that the estimate is a small difference of large terms."""
    return np.random.default_rng(0).integers(0, 256, (2, count, width), np.uint8)


def _certify(x: np.ndarray, y: np.ndarray) -> float:
    """Certify at a δ so small that there is no exact test, as the peers have none."""
    domain = jb.Box(0, 255, shape=x.shape[1:])
    return jb.certify_samples(x, y, domain, SMALLEST_LEVEL, distance="energy").estimate


def _measure(x: np.ndarray, y: np.ndarray) -> float:
    """Both ends, without the checks of the rows, the search for copies, or the baselines."""
    distance = Energy(x, jb.Box(0, 255, shape=x.shape[1:]), 0, Execution())
    return distance.measure(y, Budget(0.05)).estimate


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


def _memory(count: int) -> Report:
    rows = {}
    for size in (count // 10, count):
        command = [sys.executable, "-m", "benchmarks.kernels", str(size)]
        rows[f"{size:,} a side"] = json.loads(subprocess.check_output(command))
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
    yield _memory(20_000 // effort.shrink)


if __name__ == "__main__":
    images, start = _images(int(sys.argv[1]), 3072), time.perf_counter()
    _certify(*images)
    seconds, peak = time.perf_counter() - start, peak_resident_bytes()
    print(json.dumps({"s": seconds, "peak GB": peak / 1e9, "rows GB": images.nbytes / 1e9}))
