"""The variational bound beside the sampler, which makes as many network calls, and PyTorch."""

from collections.abc import Iterator

import numpy as np

import jaxbound as jb
from benchmarks.chains import STEPS, trained_model
from benchmarks.timing import OURS, Contestants, Effort, Report, installed, lead, race


def variational(effort: Effort) -> Iterator[Report]:
    count, steps = 5000 // effort.shrink, STEPS // effort.shrink
    model, schedule = trained_model(), jb.linear_schedule(steps)
    rows = np.random.default_rng(1).uniform(-1, 1, (count, 2)).astype(np.float32)
    contestants: Contestants = {
        OURS: lambda: jb.variational_bound(0, model, schedule, rows).total,
        "sample": lambda: jb.sample(0, model, schedule, count),
    }
    if installed("torch") and installed("diffusers"):
        from benchmarks import torch_peers

        contestants["PyTorch"] = torch_peers.variational_bound(model.weights, rows, steps)
    timings = race(contestants, effort.repeats)
    ratios = lead(timings, "PyTorch")
    ratios["share of the sampler's rate"] = timings["sample"].seconds / timings[OURS].seconds
    # Each draws its own noise, so the rows' totals agree only on average.
    gaps = np.asarray(timings[OURS].answer) - timings.get("PyTorch", timings[OURS]).answer
    agree = bool(abs(gaps.mean()) <= 5 * gaps.std() / count**0.5)
    table = {name: timing.row() for name, timing in timings.items()}
    yield Report(f"Variational bound: {count:,} rows, {steps:,} steps", table, ratios, agree)
