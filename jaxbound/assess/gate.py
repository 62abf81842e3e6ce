"""A release gate: is the distance certainly within a limit?"""

import math
from collections.abc import Iterable
from typing import Literal

from jaxbound.runtime.checks import real_number

Decision = Literal["pass", "fail", "undecided"]
_WORST_FIRST: tuple[Decision, ...] = ("fail", "undecided", "pass")


def check_limit(name: str, limit: float | None) -> float | None:
    if limit is None:
        return None
    value = real_number(name, limit)
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} must be a finite number of at least 0, got {limit}")
    return value


def decide(lower: float, upper: float, limit: float, in_doubt: bool = False) -> Decision:
    """A result whose assumptions are ``in_doubt`` can fail, but never pass.

    >>> [decide(0.1, 0.3, limit) for limit in (0.05, 0.2, 0.3)]
    ['fail', 'undecided', 'pass']
    """
    if lower > limit:
        return "fail"
    return "pass" if upper <= limit and not in_doubt else "undecided"


def worst(decisions: Iterable[Decision]) -> Decision:
    return min(decisions, key=_WORST_FIRST.index)
