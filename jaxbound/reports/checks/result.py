"""A check's counts and its bound, as a result with its sentence."""

import dataclasses
import math
from typing import Any

import numpy as np

from jaxbound.runtime import text

WHOLE_ROWS = ("exact", "near")
HELD_OUT = "held-out"

_MOST_ROWS = 1000
_CAVEATS = {
    **dict.fromkeys(
        ("exact", "near"),
        "Copying does that, and so can a model that only keeps rare categories' frequencies.",
    ),
    "identifier": "If they are mere row numbers, exclude= leaves the column out.",
    "held-out": "A model that was fitted before the split does that.",
}
_LACKS_VARIETY = "They repeat common rows, or a few, as a model with too little variety does."


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Check:
    """One event, fixed without the rows that it is counted on, and how often each side meets it.

    Attributes:
        kind: "range", "form", "category", "order", "relation", "repeat" or "rule".
        variant: a rule's name; for a repeat, "exact", "near", "identifier" or "held-out"; for a
            form, "grid", "pattern", "date order" or "variety".
        columns: the columns that it is about.
        event: what the counted rows do, in words.
        data_count, num_data: the real rows that meet it, and those that were tested.
        sample_count, num_samples: the same for the samples.
        lower: the model's fraction of such rows exceeds the data's by at least this, with the
            report's probability. It is 0 where nothing is proved.
        rows: the counted samples' positions among the samples as they were given.
        unit: what the rows are called: "rows" or "images".
        breaks_rule: some sample breaks a rule that no real row breaks. That is a count, no proof.
        lacks_variety: the samples' repeats fall on common rows or on a few, unlike copies.
        formula: for a relation, the sum or product that ties its columns, if there is one.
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
    formula: str = ""
    examples: tuple[str, ...] = ()
    revealed_examples: tuple[str, ...] = ()

    @property
    def proved(self) -> bool:
        """Whether the model is proved to meet the event more often than the data do."""
        return self.lower > 0

    @property
    def wrong_share(self) -> float:
        """The least fraction of the samples that would have to change, by this check."""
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
    def leaks(self) -> bool:
        """Whether it proves that samples give away real rows, held-out ones too, or identifiers."""
        return self.kind == "repeat" and self.proved and not self.lacks_variety

    @property
    def expected(self) -> float:
        """The samples' count that the real rows' rate would give."""
        return self.data_count * self.num_samples / self.num_data

    @property
    def in_excess(self) -> bool:
        """Whether the samples' count is plainly above that."""
        allowed = 0 if self.kind in ("repeat", "rule") else 2
        return self.sample_count > self.expected + 4 * math.sqrt(self.expected) + allowed

    @property
    def notable(self) -> bool:
        """Whether its counts are worth showing: a finding, a leak, a rule, or a plain excess."""
        return self.proved or self.in_excess or self.kind in ("repeat", "rule")

    @property
    def finding(self) -> str:
        """Both counts, and what they prove, in a sentence."""
        counts = (
            f"{_count(self.sample_count, self.num_samples, 'samples')} {self.event}, against "
            f"{_count(self.data_count, self.num_data, f'real {self.unit}')}"
        )
        if not self.proved:
            unbroken = ", though no real row breaks the rule" if self.breaks_rule else ""
            return f"{counts}; an excess is not proved{unbroken}."
        sentence = (
            f"{counts}: an excess of at least {text.percent_down(self.lower)} of {self.unit}."
        )
        if self.kind != "repeat":
            return f"{sentence} Real rows keep {self.formula}." if self.formula else sentence
        if self.copying and not self.columns:  # images have no categories
            return sentence
        return f"{sentence} {_LACKS_VARIETY if self.lacks_variety else _CAVEATS[self.variant]}"

    def to_dict(self) -> dict[str, Any]:
        """Return the check in strict JSON values, with no real row or identifier."""
        record = text.fields_dict(self, without=("revealed_examples", "rows"))
        derived = {"proved": self.proved, "copying": self.copying, "finding": self.finding}
        return record | derived | {"rows": self.rows[:_MOST_ROWS].tolist()}

    def __repr__(self) -> str:
        return f"Check({self.kind!r}: {self.finding!r})"


def _count(count: int, total: int, noun: str) -> str:
    share = f" ({text.percent(count / total)})" if count else ""
    return f"{count:,} of {total:,} {noun}{share}"
