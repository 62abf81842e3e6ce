"""What ``certify_coupled`` costs beyond running its two samplers."""

from collections.abc import Iterator

import numpy as np

import jaxbound as jb
from benchmarks.timing import OURS, Effort, Report, race


def coupled(effort: Effort) -> Iterator[Report]:
    schedule, rows = jb.linear_schedule(), np.random.default_rng(0).uniform(-1, 1, (5000, 2))
    model = jb.train(0, schedule, rows, domain=jb.Box(-1, 1, shape=(2,)), num_steps=200)
    shorter = jb.schedule_from_diffusers({"_class_name": "DDPMScheduler"}, 100)
    changes = {
        "two models": (model.replace(scale=0.9), schedule),
        "1,000 steps against 100": (model, shorter),
    }
    for title, changed in changes.items():
        yield _race(title, (model, schedule), changed, effort)


def _race(title: str, a: tuple, b: tuple, effort: Effort) -> Report:
    count = 5000 // effort.shrink
    timings = race(
        {
            OURS: lambda: jb.certify_coupled(a, b, num_samples=count),
            "the two samplers": lambda: [jb.sample(0, *side, count) for side in (a, b)],
        },
        effort.repeats,
    )
    ours, samplers = timings.values()
    return Report(
        f"Coupled samplers, {count:,} pairs: {title}",
        {name: timing.row() for name, timing in timings.items()},
        {"time over its two samplers": ours.seconds / samplers.seconds},
        agree=ours.answer.upper < ours.answer.unrelated,
    )
