"""What every kind of check is made of: a test of one row, fixed by the fitted rows alone."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxbound.assess.report.checks.typed_rows import TypedRows


class Tally(NamedTuple):
    """The rows that meet a criterion.

    Attributes:
        hits: their positions in the input as it was given, sorted.
        total: the rows that were tested. Which those are must not depend on their values.
        originals: for repeats, the real row that each one repeats.
        spread: for repeats, how many are left without those of common rows and of favourite ones.
        numbered: the column only numbers the rows, so its values are no random draws.
    """

    hits: np.ndarray
    total: int
    originals: np.ndarray | None = None
    spread: int = 0
    numbered: bool = False


class Criterion(NamedTuple):
    """One event to count.

    Attributes:
        event: what the counted rows do, in words that can follow "12 samples".
        test: maps rows to a mask of those that count, each judged alone, or to their tally.
        variant: which of its kind's events it is.
        disguise: maps an identifier to what may be shown of it.
    """

    columns: tuple[str, ...]
    event: str
    test: Callable[[TypedRows], np.ndarray | Tally]
    variant: str = ""
    disguise: Callable[[str], str] | None = None

    def tally(self, rows: TypedRows) -> Tally:
        """Count the rows that meet it."""
        found = self.test(rows)
        return found if isinstance(found, Tally) else Tally(rows.subset.origin[found], len(rows))

    def applies_to(self, rows: TypedRows) -> bool:
        """Tell whether the rows have all its columns."""
        return all(rows.has(name) for name in self.columns if name in rows.set_aside)


class Fitting(NamedTuple):
    """All that a kind of check may look at.

    Attributes:
        rows: the fitted rows, which are in neither sample.
        title: what those are, in words: "training rows" or "rows set aside".
        seed: for every random choice.
        max_rows: the most rows on a side whose nearest neighbours are sought.
    """

    rows: TypedRows
    title: str
    seed: int
    max_rows: int

    @property
    def generator(self) -> np.random.Generator:
        """A fresh generator, so that no kind's choices depend on another's."""
        return np.random.default_rng(self.seed)
