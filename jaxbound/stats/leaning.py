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
