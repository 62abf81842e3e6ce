"""A chance of failure δ, divided among claims so that all of them hold at once."""

import dataclasses
from collections.abc import Iterable
from fractions import Fraction

from jaxbound.runtime.checks import check_delta

_SMALLEST_SHARE = 1e-300  # the deviation bound divides a share further, and takes its logarithm


@dataclasses.dataclass(frozen=True)
class Share:
    """``delta`` was spent on ``count`` claims of one kind, in equal parts."""

    claim: str
    delta: float
    count: int = 1


class Budget:
    """A δ that is handed down in parts, and that records what each part was spent on.

    By the union bound, all recorded claims hold at once with probability 1 − δ. Handing out more
    than there is raises an error.

    >>> budget = Budget(0.05)
    >>> lower, upper = budget.split(["lower", "upper"])
    >>> lower.spend(4), upper.spend()
    (0.00625, 0.025)
    >>> [(share.claim, share.delta) for share in budget.shares]
    [('lower', 0.025), ('upper', 0.025)]
    """

    def __init__(self, delta: float) -> None:
        self.delta = check_delta(delta)
        self._left = Fraction(1)
        self._parts: list[tuple[str, Budget]] = []
        self._claims = 0

    def part(self, label: str, fraction: Fraction) -> "Budget":
        """Hand this fraction of the whole δ to ``label``."""
        self._take(fraction)
        part = Budget(self._checked(self.delta * fraction.numerator / fraction.denominator))
        self._parts.append((label, part))
        return part

    def split(self, labels: Iterable[str]) -> list["Budget"]:
        """Divide all of δ into equal parts."""
        labels = list(labels)
        return [self.part(label, Fraction(1, len(labels))) for label in labels]

    def spend(self, count: int = 1) -> float:
        """Use all of it on ``count`` claims. Returns the δ of each."""
        self._take(Fraction(1))
        self._claims = count
        return self._checked(self.delta / count)

    @property
    def shares(self) -> tuple[Share, ...]:
        """What has been spent so far. The sum is at most δ."""
        if self._claims:
            return (Share("", self.delta, self._claims),)
        return tuple(
            dataclasses.replace(share, claim=" / ".join(filter(None, (label, share.claim))))
            for label, part in self._parts
            for share in part.shares
        )

    def _take(self, fraction: Fraction) -> None:
        if not 0 < fraction <= self._left:
            raise RuntimeError(f"{fraction} of δ was asked for, and {self._left} is left")
        self._left -= fraction

    def _checked(self, share: float) -> float:
        if share < _SMALLEST_SHARE:
            raise ValueError(
                f"delta is too small to divide: a share of δ came to {share:g}, and must be at "
                f"least {_SMALLEST_SHARE:g}"
            )
        return share
