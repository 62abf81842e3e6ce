"""Training on the paper's square, against the same loop in PyTorch."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

import jaxbound as jb
from benchmarks.timing import OURS, Contestants, Effort, Report, installed, lead, race
from jaxbound.training.train import NUMBERS

STEPS = 1500  # every step costs the same, so a fifth of the paper's run gives its ratio


def _loss(variables: Any, rows: np.ndarray, schedule: jb.Schedule) -> float:
    """The objective on fresh rows, with the same steps and noise for every contestant."""
    generator = np.random.default_rng(1)
    t = generator.integers(schedule.num_steps, size=len(rows))
    noise, alpha_bar = generator.normal(size=rows.shape), np.asarray(schedule.alpha_bar)[t, None]
    x = alpha_bar**0.5 * rows + (1 - alpha_bar) ** 0.5 * noise
    return float(np.mean((jax.jit(jb.MLP().apply)(variables, x, t) - noise) ** 2))


def training(effort: Effort) -> Iterator[Report]:
    rows, fresh = np.random.default_rng(0).uniform(-1, 1, (2, 50_000, 2))
    schedule, square = jb.linear_schedule(), jb.Box(-1.0, 1.0, shape=(2,))
    steps = max(STEPS // effort.shrink, 150)  # with fewer, the losses would not yet agree
    contestants: Contestants = {
        OURS: lambda: jb.train(0, schedule, rows, domain=square, num_steps=steps).weights
    }
    if installed("torch"):
        from benchmarks.torch_training import trainers

        contestants |= trainers(rows, schedule, steps, NUMBERS.batch_size)
    timings = race(contestants, effort.repeats)
    losses = {name: _loss(timing.answer, fresh, schedule) for name, timing in timings.items()}
    table = {name: timing.row() | {"loss": losses[name]} for name, timing in timings.items()}
    ratios = lead(timings, "PyTorch, eager") | lead(timings, "PyTorch, compiled")
    title = f"Training on the square: {steps:,} steps of {NUMBERS.batch_size} rows"
    yield Report(title, table, ratios, max(losses.values()) <= 1.05 * min(losses.values()))
