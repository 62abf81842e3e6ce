"""How often a vote among independent rows goes to a choice that most of their law rejects."""

import scipy.special


def chance_of_false_majority(count: int, total: int, choices: int) -> float:
    """Bound the chance that a choice of probability ≤ 1/2 gets ``count`` or more of the votes.

    It is the binomial tail at 1/2, once for each choice.

    >>> chance_of_false_majority(10, 10, 4) == 4 / 2**10
    True
    """
    return min(1.0, choices * float(scipy.special.bdtrc(count - 1, total, 0.5)))
