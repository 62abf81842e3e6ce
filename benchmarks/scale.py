"""Ten times the work, and the largest jobs, each of those in a process of its own."""

import functools
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np

import jaxbound as jb
from benchmarks.chains import trained_model
from benchmarks.timing import Effort, Report, child_python, race

SQUARE = jb.Box(-1, 1, shape=(2,))


def _certify(count: int) -> float:
    x, y = np.random.default_rng(0).uniform(-1, 1, (2, count, 2))
    return jb.certify_samples(x, y, SQUARE, 0.05).upper


def _sample(count: int, steps: int) -> jax.Array:
    return jb.sample(0, trained_model(), jb.linear_schedule(steps), count)


def growth(effort: Effort) -> Iterator[Report]:
    chains = (5000 if jax.default_backend() == "cpu" else 10**5) // effort.shrink
    rows = 10_000 // effort.shrink
    contestants = {
        f"{count:,} chains of {steps:,} steps": functools.partial(_sample, count, steps)
        for count, steps in ((chains, 100), (10 * chains, 100), (chains, 1000))
    }
    contestants |= {
        f"{n:,} rows certified": functools.partial(_certify, n) for n in (rows, 10 * rows)
    }
    timings = race(contestants, effort.repeats)
    base, more_chains, more_steps, few_rows, more_rows = (t.seconds for t in timings.values())
    ratios = {
        "time for ten times the chains": more_chains / base,
        "time for ten times the steps": more_steps / base,
        "time for ten times the rows": more_rows / few_rows,
    }
    yield Report("Ten times the work", {name: t.row() for name, t in timings.items()}, ratios)


def _estimates(count: int) -> float:
    rows = np.random.default_rng(0).uniform(-1, 1, (5000, 3072))
    jb.expected_noise_distance(3072, "monte_carlo", num_samples=count)
    return float(jb.expected_initial_distance(rows, 0.5, 0.75, "monte_carlo", num_samples=count))


LARGEST = {
    "chains of 100 steps": lambda count: float(_sample(count, 100).std()),
    "Monte Carlo samples of both norms, D = 3,072": _estimates,
    "rows a side certified": _certify,
}


def largest(effort: Effort) -> Iterator[Report]:
    count, rows = 10**6 // effort.shrink, {}
    for job in LARGEST:
        output = child_python("-m", "benchmarks.scale", job, str(count))
        rows[f"{count:,} {job}"] = json.loads(output)
    yield Report("The largest jobs, cold, each in its own process", rows)


def peak_resident_bytes() -> int:
    status = Path("/proc/self/status")
    if status.exists():  # Linux's ru_maxrss would include the parent's memory
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


if __name__ == "__main__":
    start = time.perf_counter()
    answer = LARGEST[sys.argv[1]](int(sys.argv[2]))
    row = {"s": time.perf_counter() - start, "peak GB": peak_resident_bytes() / 1e9}
    if memory := jax.local_devices()[0].memory_stats():
        row["device peak GB"] = memory["peak_bytes_in_use"] / 1e9
    print(json.dumps(row | {"answer": answer}))
