"""The p-value of a Monte Carlo permutation test that stops once it can no longer reject."""

import math
from collections.abc import Callable

import numpy as np

_HITS = 10  # about this many permutations must reach the statistic for the test to give up
_FIRST_BATCH, _LARGEST_BATCH = 32, 2048


def permutation_count(delta: float) -> int:
    """Return how many permutations a test at level ``delta`` draws at most."""
    return math.ceil(_HITS / delta)


def sequential_p_value(reached: Callable[[int], np.ndarray], delta: float) -> float:
    """Draw permutations until the test at level ``delta`` is decided, and return its p-value.

    For equal laws, it is at most any t with probability at most t. They also stop early: the mean
    number of draws grows only like log(1/δ).

    Args:
        reached: draws this many new permutations, and says which reach the observed statistic.
        delta: the level.

    >>> sequential_p_value(lambda count: np.zeros(count, bool), 0.025) == 1 / 401
    True
    >>> sequential_p_value(lambda count: np.ones(count, bool), 0.025)
    1.0
    """
    most = permutation_count(delta)
    enough = math.floor((most + 1) * delta)
    drawn = hits = 0
    while drawn < most:
        batch = min(max(drawn, _FIRST_BATCH), _LARGEST_BATCH, most - drawn)
        places = np.flatnonzero(reached(batch))
        if hits + len(places) >= enough:
            return (1 + enough) / (2 + drawn + int(places[enough - hits - 1]))
        drawn, hits = drawn + batch, hits + len(places)
    return (1 + hits) / (1 + most)
