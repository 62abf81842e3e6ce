"""What all certificates have in common, and the warnings that put them in doubt."""

import dataclasses
import warnings
from typing import Any

import numpy as np
from flax import struct

from jaxbound.assess.claim import Subject
from jaxbound.data.domain import Domain
from jaxbound.data.duplicates import DistinctRows
from jaxbound.data.pairing import Treatment
from jaxbound.runtime.checks import CertificateWarning
from jaxbound.stats.budget import Share

OFFER_SEEN = "if the model was trained on these rows, say so with seen=True (--seen)"
CROSSED = (
    "The lower end came out above the upper end and was lowered to it. With independent rows "
    "that has probability at most δ, so check how the samples were drawn."
)


@dataclasses.dataclass(frozen=True)
class Family:
    """The intervals that divide one δ among them, which is why each has a smaller δ."""

    members: str  # "models" or "checks"
    size: int | None  # None if it is open-ended
    delta: float


@struct.dataclass
class CertifiedEnds:
    """A lower and an upper end that hold together with probability 1 − δ.

    Attributes:
        num_data, num_samples: the independent rows on each side; with groups, one a group.
        shares: what each part of δ was spent on.
        family: the larger set of intervals that this one holds together with, if any.
        subject: what the ends are about.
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
        """Return the result in strict JSON values."""
        from jaxbound.views.records import fields_dict

        return fields_dict(self)

    @property
    def conditions(self) -> str:
        """The probability and the sizes, in words."""
        from jaxbound.views.notes import conditions

        return conditions(self)

    @property
    def assumption(self) -> str:
        """What must be true of the rows for the ends to hold, in one line."""
        from jaxbound.views.claims import assumption

        return assumption(self.subject)

    def notes(self) -> list[str]:
        """List what was done to the rows, and any warnings."""
        from jaxbound.views.notes import notes

        return notes(self)


def warn(message: str) -> str:
    """Raise a :class:`CertificateWarning`, and return its message for the result to keep."""
    warnings.warn(message, CertificateWarning, stacklevel=2)
    return message


def ordered(lower: Any, upper: Any) -> tuple[Any, tuple[str, ...]]:
    """Cut the lower end down to the upper one, with a warning, if they cross."""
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
