"""What is proved, what it is about, and whether it passes a limit: common to all certificates."""

import dataclasses
import math
import warnings
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from flax import struct

from jaxbound.data.domain import Domain
from jaxbound.data.duplicates import DistinctRows
from jaxbound.data.space import Treatment, treatment_notes
from jaxbound.runtime import text
from jaxbound.runtime.checks import CertificateWarning, real_number
from jaxbound.stats.budget import Share

Decision = Literal["pass", "fail", "undecided"]
_WORST_FIRST: tuple[Decision, ...] = ("fail", "undecided", "pass")

UNEQUAL_GROUPS = (
    "the distribution of a random row: the groups differ in size and count equally here, and a "
    "model of single rows weighs them by their size"
)

DIFFER = "The samples differ; more rows are needed to say by how much."
REPLAY = "The model may have seen these rows, and one that only replayed them would score well too."

MEMORISED = (
    "The samples nearly copy rows of the data more often than real rows do, so the interval was "
    "widened to hold for a model that has seen those rows."
)

OFFER_SEEN = "if the model was trained on these rows, say so with seen=True"
CROSSED = (
    "The lower bound came out above the upper bound and was lowered to it. With independent rows "
    "that has probability at most δ, so check how the samples were drawn."
)

GATE_WORDS = {"pass": "passed", "fail": "failed", "undecided": "undecided"}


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


@dataclasses.dataclass(frozen=True)
class Subject:
    """The quantity that a bound is about.

    Attributes:
        measure: its name, as in "<measure> is at least 0.2".
        clipped: both sides were clipped to the domain first.
        scaled_by: the spread that each column was divided by: ``"std"`` or ``"range"``.
        features: the name of the map that both sides went through.
        ranked: numbers were replaced by their ranks, and categories by indicators.
        joint: it is between joint distributions of a condition and a row.
        grouped: the data's distribution is that of a random row of a random group.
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
        kind: "distance"; or in a report "worst" (column or pair), "column", "pair", "check" or
            "detection", which are all in fractions of rows.
    """

    subject: Subject
    lower: float
    upper: float
    estimate: float
    leaves_out: tuple[str, ...] = ()
    in_doubt: bool = False
    kind: str = "distance"

    def decision(self, limit: float) -> Decision:
        """Decide whether the subject is certainly within ``limit``, or certainly above it."""
        return decide(self.lower, self.upper, limit, self.in_doubt)


def subject_words(subject: Subject) -> str:
    """Name the measure, and what it is between where that is not the rows as given.

    >>> subject_words(Subject("W1", clipped=True, joint=True))
    'W1 between the clipped, joint distributions'
    """
    traits = {"clipped": subject.clipped, "scaled": subject.scaled_by, "joint": subject.joint}
    traits |= {"rank-encoded": subject.ranked, "group-weighted": subject.grouped}
    kind = ", ".join(word for word, holds in traits.items() if holds)
    if not (kind or subject.features):
        return subject.measure
    between = " ".join(filter(None, [kind, "features" if subject.features else "distributions"]))
    return f"{subject.measure} between the {between}"


def assumption(subject: Subject) -> str:
    """State in one line what must be true of the rows."""
    units = "groups" if subject.grouped else "rows"
    unseen = "" if subject.seen else " that the model never saw"
    return (
        f"This assumes that the data's {units} are independent draws{unseen}, and that the "
        "samples are independent of each other."
    )


def scope_lines(subject: Subject, leaves_out: tuple[str, ...] = ()) -> list[str]:
    """Say which distribution a result speaks of, and what it leaves out."""
    lines = []
    if subject.grouped:
        lines.append(
            "The data's distribution is that of a random row of a random group, so one row of "
            "each group was drawn."
        )
    if subject.seen:
        lines.append(REPLAY)
    return lines + [f"Left out: {text.plain(part)}." for part in leaves_out]


@dataclasses.dataclass(frozen=True)
class Family:
    """The intervals that divide one δ among them, which is why each has a smaller δ."""

    members: str  # "models" or "checks"
    size: int | None  # None if it is open-ended
    delta: float


@struct.dataclass
class CertifiedEnds:
    """A lower and an upper bound that hold together with probability 1 − δ.

    Attributes:
        num_data, num_samples: the independent rows on each side; with groups, one a group.
        shares: what each part of δ was spent on.
        family: the larger set of intervals that this one holds together with, if any.
        subject: what the bounds are about.
    """

    lower: Any  # a number, or an array with one for each column
    upper: Any
    estimate: Any
    delta: float = struct.field(pytree_node=False)
    num_data: int = struct.field(pytree_node=False)
    num_samples: int = struct.field(pytree_node=False)
    domain: Domain | None = struct.field(pytree_node=False)
    treatment: Treatment = struct.field(pytree_node=False)
    warnings: tuple[str, ...] = struct.field(pytree_node=False)
    shares: tuple[Share, ...] = struct.field(pytree_node=False, default=(), kw_only=True)
    family: Family | None = struct.field(pytree_node=False, default=None, kw_only=True)
    subject: Subject = struct.field(pytree_node=False, default=Subject("W1"), kw_only=True)

    def to_dict(self) -> dict[str, Any]:
        """Return the result in strict JSON values. Bounds that are real rows' values stay out."""
        record = text.fields_dict(self, without=self._unwritten())
        if self.treatment.bounds_from_rows:
            record["domain"] = record["treatment"]["scales"] = None
        return record

    def _unwritten(self) -> tuple[str, ...]:
        return ()

    @property
    def quantity(self) -> str:
        """The distance, and what it is between where that is not the rows as given."""
        return subject_words(self.subject)

    @property
    def assumption(self) -> str:
        """What must be true of the rows for the bounds to hold, in one line."""
        return assumption(self.subject)

    def notes(self) -> list[str]:
        """List what was done to the rows, and any warnings."""
        return [*treatment_notes(self.treatment), *warning_notes(self)]


def warn(message: str) -> str:
    """Raise a :class:`CertificateWarning`, and return its message for the result to keep."""
    warnings.warn(message, CertificateWarning, stacklevel=2)
    return message


def ordered(lower: Any, upper: Any) -> tuple[Any, tuple[str, ...]]:
    """Cut the lower bound down to the upper one, with a warning, if they cross."""
    if np.all(lower <= upper):
        return lower, ()
    return np.minimum(lower, upper), (warn(CROSSED),)


def shared_row_warnings(overlap: DistinctRows, qualifier: str = "") -> tuple[str, ...]:
    """Warn if the samples repeat more of the data than independent ones would.

    ``qualifier`` says in what sense they are equal, where the rows are not those that were given.
    """
    if not overlap.notably_shared:
        return ()
    message = (
        f"{overlap.shared:,} of the {overlap.y_count.sum():,} samples are identical to rows of the "
        f"data{qualifier}. That suggests memorisation or the same file twice, and the guarantee "
        f"needs samples that are independent of the data; {OFFER_SEEN}."
    )
    return (warn(message),)


def conditions(result: CertifiedEnds) -> str:
    """State the probability and the sizes."""
    units = "groups" if result.subject.grouped else "data"
    sizes = f"(n = {result.num_data:,} {units}, m = {result.num_samples:,} samples)"
    return f"with probability {text.confidence(result.delta)} {sizes}"


def family_notes(result: CertifiedEnds) -> list[str]:
    """Say why a probability is not the one that was asked for."""
    family = result.family
    if family is None or family.size == 1:
        return []
    members = f"{family.size} {family.members}" if family.size else f"the {family.members}"
    return [
        f"It is {text.confidence(result.delta)} so that the intervals of all {members} hold at "
        f"once with probability {text.confidence(family.delta)}."
    ]


def warning_notes(result: CertifiedEnds) -> list[str]:
    return [f"Warning: {text.plain(message)}" for message in result.warnings]
