"""The experiment of the paper's Appendix B, shared by the scripts in this folder."""

from typing import Any

import numpy as np

import jaxbound as jb

NUM_TRAIN, NUM_DATA, DELTA = 50_000, 5_000, 0.05
# Mbacke and Rivasplata (2024), Appendix B: λ/n and the published bound.
PUBLISHED = {0.1: 1.124, 0.2: 1.231, 0.5: 1.5181, 1.0: 2.035, 2.0: 3.056, 10.0: 11.061}


def square() -> jb.Box:
    return jb.Box(-1.0, 1.0, shape=(2,))


def uniform_points(generator: np.random.Generator, count: int) -> np.ndarray:
    return generator.uniform(-1.0, 1.0, (count, 2))


def train_model(seed: int, generator: np.random.Generator, **options: Any) -> jb.Model:
    rows = uniform_points(generator, NUM_TRAIN)
    return jb.train(seed, jb.linear_schedule(), rows, domain=square(), **options)
