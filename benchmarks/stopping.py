"""What stopping early saves on clear cases, and what it costs where nothing is decided."""

from collections.abc import Iterator

import numpy as np

import jaxbound as jb
from benchmarks.timing import Effort, Report, race

_LIMIT = 0.3


def stopping(effort: Effort) -> Iterator[Report]:
    square, schedule = jb.Box(-1, 1, shape=(2,)), jb.linear_schedule()
    training, data = np.random.default_rng(0).uniform(-1, 1, (2, 5000, 2))
    good = jb.train(0, schedule, training, domain=square, num_steps=2000 // effort.shrink)
    bad, most = good.replace(scale=0.3), 50_000 // effort.shrink
    whole = jb.certify(bad, schedule, data, 0.05, num_samples=most)

    def run(model: jb.Model, limit: float | None) -> jb.Certificate:
        return jb.certify(model, schedule, data, 0.05, num_samples=most, max_distance=limit)

    timings = race(
        {
            "one look at all": lambda: run(bad, None),
            "a good model": lambda: run(good, _LIMIT),
            "a bad model": lambda: run(bad, _LIMIT),
            "never decided": lambda: run(bad, (whole.lower + whole.upper) / 2),
        },
        effort.repeats,
    )
    rows = {
        name: t.row() | {"samples": t.answer.num_samples, "width": t.answer.upper - t.answer.lower}
        for name, t in timings.items()
    }
    once, good_run, bad_run, never = timings.values()
    ratios = {
        "a good model, speed-up": once.seconds / good_run.seconds,
        "a bad model, speed-up": once.seconds / bad_run.seconds,
        "never decided, time": never.seconds / once.seconds,
        "never decided, width": rows["never decided"]["width"] / rows["one look at all"]["width"],
    }
    agree = (bad_run.answer.decision, never.answer.decision) == ("fail", "undecided")
    yield Report(f"Stopping early: up to {most:,} samples of 1,000 steps", rows, ratios, agree)
