"""A report on one generator, and several side by side, as results."""

import abc
import dataclasses
import functools
from collections.abc import Hashable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np

from jaxbound.certificates.certificate import Certificate
from jaxbound.certificates.claim import Claim, Subject
from jaxbound.certificates.ranking import Order, Ranking
from jaxbound.reports import claims
from jaxbound.reports.checks.result import Check
from jaxbound.reports.gate import GateDecision, LimitOutcome, Limits, outcomes_of
from jaxbound.reports.parts import (
    ClassResult,
    ColumnResult,
    CopyingResult,
    CrossTable,
    DetectionResult,
    Finding,
    Pairs,
    Statement,
)
from jaxbound.reports.utility import Utility
from jaxbound.runtime.files import PathLike
from jaxbound.stats.budget import Share

if TYPE_CHECKING:
    import pandas as pd


Grade = Literal["wrong", "doubt", "inconclusive", "good"]
_LOST, _LOST_ERRORS = 0.1, 3  # of the real rows' gain over a constant, and in standard errors


class Shown(abc.ABC):
    """The base of :class:`Report` and :class:`Reports`."""

    @property
    def _result(self) -> "Report | Reports":
        return cast("Report | Reports", self)

    @abc.abstractmethod
    def decide(self, limits: Limits) -> GateDecision:
        """Do as :meth:`gate`, with its arguments in one object."""

    def gate(
        self,
        max_share: float | None = None,
        max_distance: float | None = None,
        copying: str | None = None,
        *,
        strict: bool = False,
        min_utility: float | None = None,
        ignore_detection: bool = False,
    ) -> GateDecision:
        """Decide whether the samples may be released. A warning prevents a pass.

        Args:
            max_share: the most that any column or pair may be off by, as a fraction of rows. It is
                undecided while a column that was set aside may be a quantity, and while detection
                or a check proves a larger share of rows wrong.
            max_distance: the most that the kernel distance may be. Both apply in each class too.
            copying: which alarms fail: ``"any"`` (the default, given training rows or ``seen``),
                those on repeats and ``"near"`` copies of whole rows, or ``"ignore"``.
            strict: fail on any finding, and on any sample that breaks a stated rule which no real
                row breaks.
            min_utility: the least that a model of ``target`` which is trained on the samples must
                gain over a constant, as a fraction of the gain from real rows, by estimate.
            ignore_detection: let ``max_share`` pass whatever is proved of whole rows.

        Returns:
            The string ``"pass"``, ``"fail"`` or ``"undecided"``. Its ``reasons`` say why.

        Raises:
            ValueError: if there is no limit, or one that this report cannot answer.
        """
        limits = Limits(max_share, max_distance, copying, strict, min_utility, ignore_detection)
        return self.decide(limits)

    @property
    def summary(self) -> Statement:
        """The answer in one sentence, and what was not examined."""
        from jaxbound.reports.summary import summary

        return summary(self._result)

    @property
    def conditions(self) -> str:
        """What the probability is a probability of."""
        from jaxbound.reports.summary import conditions

        return conditions(self._result)

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What must be true of the rows, and what the intervals are about."""
        from jaxbound.reports.summary import assumptions

        return assumptions(self._result)

    def to_dict(self) -> dict[str, Any]:
        """Return the result in strict JSON values."""
        from jaxbound.reports.text import record

        return record(self._result)

    def to_frame(self) -> "pd.DataFrame":
        """Return the main figures as a pandas frame, one row a model."""
        from jaxbound.reports.text import frame

        return frame(self._result)

    def to_html(
        self,
        path: PathLike,
        *,
        show_rows: bool = False,
        files: Mapping[str, str] | None = None,
        max_share: float | None = None,
        max_distance: float | None = None,
        copying: str | None = None,
        strict: bool = False,
        min_utility: float | None = None,
        ignore_detection: bool = False,
    ) -> None:
        """Write one self-contained page.

        Args:
            path: the file to write.
            show_rows: also show real rows and images, and samples that repeat them.
            files: the inputs' names by their role, such as ``{"Data": "held_out.csv"}``.
            max_share, max_distance, copying, strict, min_utility, ignore_detection: as in
                :meth:`gate`, whose outcome then heads the page.
        """
        from jaxbound.reports.page import write_page

        limits = Limits(max_share, max_distance, copying, strict, min_utility, ignore_detection)
        given = None if limits == Limits() else limits
        write_page(self._result, path, limits=given, show_rows=show_rows, files=files)

    def _repr_html_(self) -> str:
        from jaxbound.reports.page import notebook_html

        return notebook_html(self._result)

    def __repr__(self) -> str:
        from jaxbound.reports.text import as_text

        return as_text(self._result)


class CheckSequence(tuple[Check, ...]):
    """A report's checks. Called with ``Limits``, it gives the gate's outcome for each limit."""

    report: "Report"

    def __call__(self, limits: Limits) -> list[LimitOutcome]:
        return [*self.report.decide(limits).outcomes]


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Report(Shown):
    """What is wrong with some samples, and what is right. All of it holds with probability 1 − δ.

    The parts' own docstrings say what each rests on; the union bound joins them.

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
        warnings: what puts the guarantee in doubt, and so holds the gate.
        subject: whether the rows are grouped, seen, or compared in features.
        unit: what the rows are called: "rows" or "images".
        worst_column_upper, worst_pair_upper: one upper end for all the columns, and for all pairs.
        possible_quantities: columns set aside that may be a quantity, and so hold ``max_share``.
        unknown_classes: the number of samples with each label that the data lack.
        row_checks: the same as :attr:`checks`.
        utility: how well a model that is trained on the samples predicts ``target``.
        cross_tables: the worst pairs, to look at.
        examples: by the names of a faulty column or pair, samples that repeat no real row.
        private_images: which thumbnails of "samples" and "unlikely" repeat a real image.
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
    row_checks: tuple[Check, ...]
    utility: Utility | None
    cross_tables: tuple[CrossTable, ...]
    examples: Mapping[tuple[str, ...], tuple[str, ...]]
    private_images: Mapping[str, tuple[bool, ...]]
    caveats: tuple[str, ...]

    @functools.cached_property
    def claim(self) -> Claim:
        """The bound on the worst column or pair, or without columns on the distance."""
        return claims.worst_share(self) or claims.distance(self)

    @property
    def worst_share(self) -> tuple[float, float] | None:
        """An interval for the most that any compared column or pair is off by."""
        return (self.claim.lower, self.claim.upper) if self.columns else None

    @property
    def checks(self) -> CheckSequence:
        """Every check of single rows, the proved ones first."""
        checks = CheckSequence(self.row_checks)
        checks.report = self
        return checks

    @property
    def leaks(self) -> tuple[str, ...]:
        """How many samples repeat real rows or identifiers, whether or not that is proved."""
        return tuple(check.finding for check in self.row_checks if check.kind == "repeat")

    @property
    def repeats_training(self) -> bool:
        """Whether samples are proved to repeat training rows, or lie very near them, too often."""
        near = self.copying is not None and self.copying.copied
        return near or any(check.copying for check in self.row_checks)

    @property
    def loses_utility(self) -> bool:
        """Whether samples clearly lose over a tenth of what real rows gain over a constant."""
        if (utility := self.utility) is None or utility.kept is None:
            return False
        clearly = utility.real - utility.synthetic > _LOST_ERRORS * utility.standard_error
        return clearly and utility.kept < 1 - _LOST

    @property
    def unexamined(self) -> tuple[str, ...]:
        """The columns, categories and classes that no upper end covers."""
        columns = claims.columns_left_out(self) + claims.values_left_out(self.columns)
        return (*columns, *claims.classes_left_out(self))

    @property
    def leaves_out(self) -> tuple[str, ...]:
        """All that the report does not cover, though a reader might think so."""
        return self.unexamined + self.caveats

    @property
    def grade(self) -> Grade:
        """The verdict in a word. It is "good" only where the samples are shown to be close."""
        if self.warnings:
            return "doubt"
        if self.findings:
            return "wrong"
        parts = ("column", "pair") if self.columns else ("distance", "class")
        reservations = (
            not all(own.is_good for own in claims.ceilings(self) if own.part in parts),
            self.copying is not None and not self.copying.can_tell,
            self.possible_quantities or claims.classes_left_out(self),
            claims.merged_beyond(self, claims.CLOSE_SHARE),
            self.loses_utility or any(check.breaks_rule for check in self.row_checks),
        )
        return "inconclusive" if any(reservations) else "good"

    @functools.cached_property
    def findings(self) -> tuple[Finding, ...]:
        """What is proved wrong: copies; columns, pairs and checks; classes; whole rows."""
        from jaxbound.reports.claims import findings

        return findings(self)

    @property
    def assurances(self) -> tuple[Statement, ...]:
        """What is proved to be close to the data."""
        from jaxbound.reports.claims import assurances

        return assurances(self)

    @property
    def inconclusive(self) -> tuple[Statement, ...]:
        """Bounds too wide to assure anything, and tests that cannot tell."""
        from jaxbound.reports.claims import inconclusive

        return inconclusive(self)

    @property
    def scope(self) -> tuple[str, ...]:
        """Which law the report speaks of, and what it leaves out, in sentences."""
        from jaxbound.reports.summary import scope

        return scope(self)

    @property
    def sizes(self) -> str:
        """How much was compared, in a sentence."""
        from jaxbound.reports.summary import sizes

        return sizes(self)

    def decide(self, limits: Limits) -> GateDecision:
        return GateDecision.of([*outcomes_of(self, limits)])


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Reports(Shown, Mapping[Hashable, Report]):
    """Reports by name, in the order of their estimates. All hold at once, with equal shares of δ.

    Tables go by their worst column or pair, and other rows by the kernel distance. Any that repeat
    training rows come last. Only :meth:`relation` and :attr:`leader` say what order is proved.
    Baselines take no part in the gate.
    """

    reports: tuple[Report, ...]
    delta: float
    shares: tuple[Share, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "reports", tuple(self[name] for name in self.ranked.order))

    @functools.cached_property
    def ranked(self) -> Ranking:
        """The order, and what is proved of it."""
        copiers = [report.name for report in self.reports if report.repeats_training]
        return Ranking({report.name: report.claim for report in self.reports}, last=copiers)

    def __getitem__(self, name: Hashable) -> Report:
        return {report.name: report for report in self.reports}[name]

    def __iter__(self) -> Iterator[Hashable]:
        return (report.name for report in self.reports)

    def __len__(self) -> int:
        return len(self.reports)

    @property
    def models(self) -> tuple[Report, ...]:
        """The reports that are not baselines."""
        return tuple(report for report in self.reports if not report.is_baseline)

    @property
    def ranked_by(self) -> str:
        return "share" if self.reports[0].columns else "distance"

    def interval(self, name: Hashable) -> tuple[float, float]:
        """Return the ends of the measure that the ranking goes by."""
        return self[name].claim.lower, self[name].claim.upper

    def relation(self, first: Hashable, second: Hashable) -> Order:
        """Say whether ``first`` is proved "closer" or "farther" than ``second``, or "undecided"."""
        return self.ranked.relation(first, second)

    @property
    def leader(self) -> Hashable | None:
        """The first model's name, if it is proved closer than every other, with no warning."""
        first, *others = self.models
        ahead = others and all(self.relation(first.name, own.name) == "closer" for own in others)
        return first.name if ahead and not any(own.warnings for own in self.models) else None

    @property
    def ranking(self) -> str:
        """What the intervals settle about the order."""
        from jaxbound.reports.summary import ranking

        return ranking(self)

    def decide(self, limits: Limits) -> GateDecision:
        return GateDecision.of([o for report in self.models for o in outcomes_of(report, limits)])

    def checks(self, limits: Limits) -> list[LimitOutcome]:
        """Return the gate's outcome for each limit and model."""
        return [*self.decide(limits).outcomes]
