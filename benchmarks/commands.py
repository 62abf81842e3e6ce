"""What a user waits for: whole commands, with an empty and with a full cache of compilations."""

import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.timing import Effort, Report, child_python

_ROOT = Path(__file__).parent.parent
_IMPORTS, _CERTIFY = "import JAX, pandas and POT", "certify, two CSV files"


def _seconds(arguments: list[str], folder: Path, cache: Path) -> float:
    # The harness turns the cache off. It also keeps POT from importing PyTorch, which stays so.
    environment = {k: v for k, v in os.environ.items() if k != "JAX_ENABLE_COMPILATION_CACHE"}
    environment |= {"JAX_COMPILATION_CACHE_DIR": str(cache)}
    environment |= {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    start = time.perf_counter()
    child_python(*arguments, cwd=folder, env=environment)
    return time.perf_counter() - start


def _commands(folder: Path, effort: Effort) -> dict[str, list[str]]:
    rows, steps = 5000 // effort.shrink, 2000 // effort.shrink
    for name, points in zip(
        "xy", np.random.default_rng(0).uniform(-1, 1, (2, rows, 2)), strict=True
    ):
        np.savetxt(folder / f"{name}.csv", points, delimiter=",", header="a,b", comments="")
    lines = {
        _CERTIFY: "certify x.csv y.csv --bounds=-1:1",
        "train, 2,000 steps": f"train x.csv --bounds=-1:1 --out m --train-steps {steps}",
    }
    found = {_IMPORTS: ["-c", "import jax, pandas, ot"]}
    found |= {name: ["-m", "jaxbound", *line.split()] for name, line in lines.items()}
    from examples.fashion_mnist_data import DEBIAN_FOLDER

    if DEBIAN_FOLDER.exists():
        example = _ROOT / "examples" / "fashion_mnist.py"
        found["Fashion-MNIST, 50 steps, n = 500"] = [str(example), "--train-steps=50", "-n=500"]
    return found


def commands(effort: Effort) -> Iterator[Report]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        lines = _commands(folder, effort)
        times: dict[str, list[float]] = {name: [] for name in lines}
        for _ in range(1 + effort.repeats):  # in turns, the first of them cold
            for index, (name, arguments) in enumerate(lines.items()):
                times[name].append(_seconds(arguments, folder, folder / f"cache-{index}"))
    rows = {name: {"cold s": t[0], "warm s": statistics.median(t[1:])} for name, t in times.items()}
    ratio = rows[_CERTIFY]["warm s"] / rows[_IMPORTS]["warm s"]
    yield Report("Whole commands", rows, {"certify, warm, over the imports": ratio})
