"""All that a report measured of one generator. Its claims, gate and text are made from this."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from jaxbound.certificates.certificate import Certificate
from jaxbound.certificates.claim import Subject
from jaxbound.reports.copying import CopyingResult
from jaxbound.reports.parts import (
    Check,
    ClassResult,
    ColumnResult,
    Columns,
    CrossTable,
    DetectionResult,
    Fact,
    Pairs,
)
from jaxbound.reports.prediction import Utility
from jaxbound.stats.budget import Share

FEWEST_TO_TELL = 200  # a side: a perfect column is then bounded by about a quarter of the rows
_LOST, _LOST_ERRORS = 0.1, 3  # of the real rows' gain over a constant, and in standard errors


@dataclass(frozen=True, repr=False, eq=False)
class Measured:
    """The parts of one report, which hold at once by the union bound.

    Attributes:
        num_data, num_samples: the independent rows that were compared; with groups, one a group.
        columns, pairs: empty for images, features and wide arrays.
        detection: ``None`` with ``seen``.
        distance: a kernel distance of whole rows.
        copying: the test of nearest rows; ``None`` without training rows.
        by, classes: the name of what divides the rows, and each class by its label.
        types, set_aside: each column's type, and why any others were left out.
        images: thumbnails of "data", "samples", "lacking", "unlikely", "copies" and "originals".
        pixels: for images in pixels, an estimate of each pixel's W1, with no guarantee.
        shares: how δ was spent.
        warnings: what puts the guarantee in doubt, and so leaves the gate undecided.
        subject: whether the rows are grouped, seen, or compared in features.
        unit: what the rows are called: "rows" or "images".
        worst_column_upper, worst_pair_upper: an upper bound for all columns, and for all pairs.
        possible_quantities: columns set aside that may be a quantity.
        unknown_classes: the number of samples with each label that the data lack.
        checks: every check of single rows, the proved ones first.
        facts: counts against all the real rows, which hold a strict gate. Leaks come first.
        unlike_training: the columns in which the training and the held-out rows differ.
        num_dropped: the findings left out, since the training rows then did not confirm them.
        utility: how well a model that is trained on the samples predicts ``target``.
        cross_tables: the worst pairs, to look at.
        examples: by the names of a faulty column or pair, samples that repeat no real row.
        rare_rows: by column, the real rows with a value that fewer than five have.
        files: the inputs' names.
        caveats: what is left out for the way that the rows came about.
    """

    name: Hashable | None
    is_baseline: bool
    delta: float
    num_data: int
    num_samples: int
    num_training: int | None
    columns: Mapping[str, ColumnResult]
    pairs: Pairs
    detection: DetectionResult | None
    distance: Certificate
    copying: CopyingResult | None
    by: str | None
    classes: Mapping[int | str, ClassResult]
    types: Mapping[str, str]
    set_aside: Mapping[str, str]
    features: str | None
    images: Mapping[str, list[np.ndarray]] | None
    pixels: np.ndarray | None
    shares: tuple[Share, ...]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    subject: Subject
    unit: str
    worst_column_upper: float | None
    worst_pair_upper: float | None
    possible_quantities: tuple[str, ...]
    unknown_classes: Mapping[str, int]
    checks: tuple[Check, ...]
    facts: tuple[Fact, ...]
    unlike_training: tuple[str, ...]
    utility: Utility | None
    cross_tables: tuple[CrossTable, ...]
    examples: Mapping[tuple[str, ...], tuple[str, ...]]
    rare_rows: Mapping[str, int]
    files: tuple[str, ...]
    caveats: tuple[str, ...]
    num_dropped: int = 0

    @property
    def leaks(self) -> bool:
        """Whether samples are proved or counted to give real rows or identifiers away."""
        counted = any(fact.leak and fact.fails for fact in self.facts)
        return counted or self.repeats_training or any(check.leaks for check in self.checks)

    @property
    def tests_copying(self) -> bool:
        return bool(self.num_training or self.subject.seen)

    @property
    def independent(self) -> str:
        """What ``num_data`` counts."""
        return "groups" if self.subject.grouped else self.unit

    @property
    def too_few(self) -> bool:
        """Whether the rows are so few that even gross faults may go unproved."""
        return min(self.num_data, self.num_samples) < FEWEST_TO_TELL

    @property
    def repeats_training(self) -> bool:
        """Whether samples are proved to repeat training rows, or lie very near them, too often."""
        near = self.copying is not None and self.copying.copied and not self.copying.lacks_variety
        return near or any(check.copying for check in self.checks)

    @property
    def loses_utility(self) -> bool:
        """Whether samples clearly lose over a tenth of what real rows gain over a constant."""
        if (utility := self.utility) is None or utility.kept is None:
            return False
        clearly = utility.real - utility.synthetic > _LOST_ERRORS * utility.standard_error
        return clearly and utility.kept < 1 - _LOST

    def agreed(self, other: "Measured", widen: bool) -> Self:
        """Keep the findings that both reports give. ``widen`` makes intervals hold both.

        Dropping a finding and widening an interval cannot make a claim false, so this costs no δ.
        """

        def both(ours: Any, theirs: Any, largest: float = 1.0, **changes: Any) -> Any:
            """Join a part with its like in the other report, which may have none."""
            proved = theirs is not None and getattr(theirs, "differs", theirs.lower > 0)
            lower = 0.0 if not proved else min(ours.lower, theirs.lower) if widen else ours.lower
            if widen and hasattr(ours, "upper"):
                changes["upper"] = max(ours.upper, largest if theirs is None else theirs.upper)
            if hasattr(ours, "test_rejects"):
                rejects = changes["test_rejects"] = bool(ours.differs and proved and not lower)
                changes["p_value"] = (ours.p_value or theirs.p_value) if rejects else ours.p_value
            if hasattr(ours, "events"):
                events = (replace(event, lower=min(event.lower, lower)) for event in ours.events)
                changes["events"] = tuple(events) if lower else ()
            if hasattr(ours, "listed"):
                changes["listed"] = bool(ours.listed and lower)
            return replace(ours, lower=lower, **changes)

        def columns(ours: Any, theirs: Any) -> Columns:
            return Columns({name: both(own, theirs.get(name)) for name, own in ours.items()})

        def worst(ours: float | None, theirs: float | None) -> Any:
            return max(ours, theirs or 1.0) if widen and ours else ours

        def in_class(ours: ClassResult, theirs: Any) -> ClassResult:
            within = columns(ours.columns, theirs.columns if theirs else {})
            upper = worst(ours.worst_column_upper, theirs and theirs.worst_column_upper)
            largest = self.distance.largest
            return both(ours, theirs, largest, columns=within, worst_column_upper=upper)

        theirs = {check.identity: check for check in other.checks}
        checks = [both(check, theirs.get(check.identity)) for check in self.checks]
        if (copying := self.copying) and other.copying and other.copying.applies:
            alarms = other.copying.detected
            copying = replace(
                copying, leaning=copying.leaning and alarms, copied=copying.copied and alarms
            )
        return replace(
            self,
            columns=columns(self.columns, other.columns),
            pairs=Pairs([both(own, other.pairs.get(names)) for names, own in self.pairs.items()]),
            worst_column_upper=worst(self.worst_column_upper, other.worst_column_upper),
            worst_pair_upper=worst(self.worst_pair_upper, other.worst_pair_upper),
            detection=self.detection and both(self.detection, other.detection),
            distance=both(self.distance, other.distance),
            classes={n: in_class(own, other.classes.get(n)) for n, own in self.classes.items()},
            checks=tuple(sorted(checks, key=lambda check: -check.lower)),
            copying=copying,
            facts=other.facts if widen else self.facts,  # a few groups can hide an identifier
        )
