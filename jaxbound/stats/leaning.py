"""How much weight a random subset of a pool can get. docs/proofs/report.md has the proof."""

import math


def weight_limit(expected: float, squares: float, largest: float, delta: float) -> float:
    """Bound the total weight of a uniform subset with probability 1 − δ, by Bernstein's inequality.

    The subset is the share ``expected`` of the pool. The weights add up to 1, their squares add up
    to ``squares``, and none is above ``largest``.
    """
    log_term = -math.log(delta)
    margin = math.sqrt(2 * log_term * expected * (1 - expected) * squares)
    return float(expected + margin + log_term * largest / 3)


def held_out_needed(training: int, squares: float, largest: float, delta: float) -> int:
    """Forecast the held-out rows at which weights like these could raise an alarm.

    Past ``training``, the training rows and the samples grow too, and so the weights thin out.
    """
    count = 1
    while True:
        thinner = min(1.0, training / count)
        expected = max(0.5, training / (training + count))
        if weight_limit(expected, thinner * squares, thinner * largest, delta) < 1:
            return count
        count = math.ceil(1.1 * count)
