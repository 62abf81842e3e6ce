"""A check's counts and its bound, as a result."""

import dataclasses
import math
from typing import Any

import numpy as np

WHOLE_ROWS = ("exact", "near")
HELD_OUT = "held-out"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Check:
    """One event, fixed without the rows that it is counted on, and how often each side meets it.

    Attributes:
        kind: "range", "form", "category", "order", "relation", "repeat" or "rule".
        variant: a rule's name; for a repeat, "exact", "near", "identifier" or "held-out"; for a
            form, "grid", "pattern" or "variety".
        columns: the columns that it is about.
        event: what the counted rows do, in words.
        data_count, num_data: the real rows that meet it, and those that were tested.
        sample_count, num_samples: the same for the samples.
        lower: the model's share of such rows exceeds the data's by at least this, with the
            report's probability. It is 0 where nothing is proved.
        rows: the counted samples' positions among the samples as they were given.
        unit: what the rows are called: "rows" or "images".
        breaks_rule: some sample breaks a rule that no real row breaks. That is a count, no proof.
        lacks_variety: the samples' repeats fall on common rows or on a few, unlike copies.
        examples: a few counted samples. None shows an identifier or repeats a real row.
        revealed_examples: the same with nothing withheld. :meth:`to_dict` leaves them out.
    """

    kind: str
    variant: str
    columns: tuple[str, ...]
    event: str
    data_count: int
    num_data: int
    sample_count: int
    num_samples: int
    lower: float
    rows: np.ndarray
    unit: str = "rows"
    breaks_rule: bool = False
    lacks_variety: bool = False
    examples: tuple[str, ...] = ()
    revealed_examples: tuple[str, ...] = ()

    @property
    def proved(self) -> bool:
        """Whether the model is proved to meet the event more often than the data do."""
        return self.lower > 0

    @property
    def wrong_share(self) -> float:
        """The least share of the samples that would have to change, by this check."""
        # Variety is an event of two rows, and a change to either of them can undo it.
        of_two_rows = (self.kind, self.variant) == ("form", "variety")
        return 1 - math.sqrt(1 - self.lower) if of_two_rows else self.lower

    @property
    def repeats_rows(self) -> bool:
        """Whether it proves that samples repeat whole rows which the model may have learnt from."""
        return self.kind == "repeat" and self.variant in WHOLE_ROWS and self.proved

    @property
    def copying(self) -> bool:
        """Whether it proves such repeats, and they spread over the rows as copies do."""
        return self.repeats_rows and not self.lacks_variety

    @property
    def notable(self) -> bool:
        """Whether its counts are worth showing: a finding, a leak, a rule, or a plain excess."""
        expected = self.data_count * self.num_samples / self.num_data
        in_excess = self.sample_count > expected + 4 * math.sqrt(expected) + 2
        return self.proved or in_excess or self.kind in ("repeat", "rule")

    @property
    def finding(self) -> str:
        """Both counts, and what they prove, in a sentence."""
        from jaxbound.views.check_text import check_sentence

        return check_sentence(self)

    def to_dict(self) -> dict[str, Any]:
        """Return the check in strict JSON values, with no real row or identifier."""
        from jaxbound.views.check_text import check_record

        return check_record(self)

    def __repr__(self) -> str:
        return f"Check({self.kind!r}: {self.finding!r})"
