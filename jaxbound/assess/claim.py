"""What is proved: a bound, what it is about, and what it leaves out.

Every sentence, badge, ranking and gate is made from a claim, so none can say more than it does.
"""

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Literal

from jaxbound.assess.gate import Decision, decide

Order = Literal["closer", "farther", "undecided"]
UNEQUAL_GROUPS = (
    "the law of a random row: the groups differ in size and count equally here, and a model of "
    "single rows weighs them by their size"
)


@dataclasses.dataclass(frozen=True)
class Subject:
    """The quantity that a bound is about.

    Attributes:
        measure: its name, as in "<measure> is at least 0.2".
        clipped: both sides were clipped to the domain first.
        scaled_by: the spread that each column was divided by: ``"std"`` or ``"range"``.
        features: the name of the map that both sides went through.
        ranked: numbers were replaced by their ranks, and categories by indicators.
        joint: it is between joint laws of a condition and a row.
        grouped: the data's law is that of a random row of a random group.
        seen: the model may have been trained on the rows.
    """

    measure: str
    clipped: bool = False
    scaled_by: str | None = None
    features: str | None = None
    ranked: bool = False
    joint: bool = False
    grouped: bool = False
    seen: bool = False


@dataclasses.dataclass(frozen=True)
class Claim:
    """``lower ≤ subject ≤ upper``, with the probability of the result that it belongs to.

    Attributes:
        estimate: the same quantity between the two samples. It carries no guarantee.
        leaves_out: what the bound does not cover, though a reader might think so.
        in_doubt: a warning suggests that an assumption fails.
    """

    subject: Subject
    lower: float
    upper: float
    estimate: float
    leaves_out: tuple[str, ...] = ()
    in_doubt: bool = False

    def decision(self, limit: float) -> Decision:
        """Decide whether the subject is certainly within ``limit``, or certainly above it."""
        return decide(self.lower, self.upper, limit, self.in_doubt)

    def order(self, other: "Claim") -> Order:
        """Order this subject against another's, where the intervals do not overlap."""
        if self.upper < other.lower:
            return "closer"
        return "farther" if other.upper < self.lower else "undecided"


def by_estimate(claims: Mapping[Hashable, Claim]) -> list[Hashable]:
    """Sort names by their claims' estimates, the lowest first. That order is not proved."""
    return sorted(claims, key=lambda name: claims[name].estimate)
