"""A report on one generator, and several side by side, as results."""

import dataclasses
import functools
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from jaxbound.assess.certify.certificate import Certificate
from jaxbound.assess.gate import Decision, worst
from jaxbound.assess.report.gate import Check, Limits, checks_of
from jaxbound.assess.report.parts import (
    ClassResult,
    ColumnResult,
    CopyingResult,
    DetectionResult,
    Finding,
    Pairs,
)
from jaxbound.runtime.atomic import PathLike
from jaxbound.stats.budget import Share


class _Shown:
    """What one report and several have in common."""

    @property
    def _result(self) -> "Report | Reports":
        assert isinstance(self, Report | Reports)
        return self

    def checks(self, limits: Limits) -> list[Check]:
        raise NotImplementedError

    def gate(
        self,
        max_share: float | None = None,
        max_distance: float | None = None,
        copying: str | None = None,
    ) -> Decision:
        """``"pass"``, ``"fail"`` or ``"undecided"``. A warning prevents a pass.

        Args:
            max_share: the most that any column or pair may be off by, as a fraction of rows.
            max_distance: the most that the kernel distance may be. Both apply in each class too.
            copying: which alarms fail: ``"any"`` (the default, given training rows), those on
                ``"near"`` copies, or ``"ignore"``.
        """
        checks = self.checks(Limits(max_share, max_distance, copying))
        return worst(check.decision for check in checks)

    @property
    def summary(self) -> str:
        """The answer in one sentence."""
        from jaxbound.views.report_words import summary

        return summary(self._result)

    @property
    def conditions(self) -> str:
        """What the probability is a probability of."""
        from jaxbound.views.report_words import conditions

        return conditions(self._result)

    @property
    def assumptions(self) -> tuple[str, ...]:
        from jaxbound.views.report_words import assumptions

        return assumptions(self._result)

    def to_dict(self) -> dict[str, Any]:
        """The result in strict JSON values."""
        from jaxbound.views.report_records import record

        return record(self._result)

    def to_html(self, path: PathLike) -> None:
        """Write one self-contained page."""
        from jaxbound.views.page import write_page

        write_page(self._result, path)

    def _repr_html_(self) -> str:
        from jaxbound.views.page import notebook_html

        return notebook_html(self._result)

    def __repr__(self) -> str:
        from jaxbound.views.report_text import as_text

        return as_text(self._result)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Report(_Shown):
    """What is wrong with some samples, and what is right. All of it holds with probability 1 − δ.

    The parts' own docstrings say what each rests on; the union bound joins them.

    Attributes:
        num_data, num_samples: the rows that were compared, after any were set aside.
        columns, pairs: empty for images, features and wide arrays.
        distance: a kernel distance of whole rows.
        copying: ``None`` without training rows.
        by, classes: the name of what divides the rows, and each class by its label.
        types, set_aside: each column's type, and why any others were left out.
        images: thumbnails of "data", "samples", "lacking", "unlikely", "copies" and "originals".
        pixels: for images in pixels, an estimate of each pixel's W1, with no guarantee.
        shares: how δ was spent.
        warnings: what puts the guarantee in doubt, and so holds the gate.
    """

    name: Hashable | None
    is_baseline: bool
    delta: float
    num_data: int
    num_samples: int
    num_training: int | None
    columns: Mapping[str, ColumnResult]
    pairs: Pairs
    detection: DetectionResult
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

    @functools.cached_property
    def worst_share(self) -> tuple[float, float] | None:
        """An interval for the most that any column or pair is off by."""
        parts: list[Any] = [*self.columns.values(), *self.pairs.values()]
        return (max(p.lower for p in parts), max(p.upper for p in parts)) if parts else None

    @functools.cached_property
    def findings(self) -> tuple[Finding, ...]:
        """What is proved wrong: copies; columns and pairs, the worst first; classes; whole rows."""
        from jaxbound.views.findings import findings

        return findings(self)

    @property
    def assurances(self) -> tuple[str, ...]:
        """What is proved right."""
        from jaxbound.views.report_words import assurances

        return assurances(self)

    def checks(self, limits: Limits) -> list[Check]:
        return checks_of(self, limits)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Reports(_Shown, Mapping[Hashable, Report]):
    """Reports by name, the best first. Each has an equal share of δ, so all hold at once.

    Tables are ranked by their worst column or pair, and other rows by the kernel distance. Any
    that copy training rows come last. Baselines take no part in the gate.
    """

    reports: tuple[Report, ...]
    delta: float
    shares: tuple[Share, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "reports", tuple(sorted(self.reports, key=_rank)))

    def __getitem__(self, name: Hashable) -> Report:
        return {report.name: report for report in self.reports}[name]

    def __iter__(self) -> Iterator[Hashable]:
        return (report.name for report in self.reports)

    def __len__(self) -> int:
        return len(self.reports)

    @property
    def ranked_by(self) -> str:
        return "share" if self.reports[0].columns else "distance"

    def interval(self, name: Hashable) -> tuple[float, float]:
        """The ends of the measure that the ranking goes by."""
        return _interval(self[name])

    def relation(self, first: Hashable, second: Hashable) -> str:
        """``"closer"`` or ``"farther"`` for ``first`` against ``second``, or ``"undecided"``."""
        (lower, upper), (other_lower, other_upper) = self.interval(first), self.interval(second)
        if upper < other_lower:
            return "closer"
        return "farther" if other_upper < lower else "undecided"

    @property
    def ranking(self) -> str:
        """What the intervals settle about the order."""
        from jaxbound.views.report_words import ranking

        return ranking(self)

    def checks(self, limits: Limits) -> list[Check]:
        judged = (report for report in self.reports if not report.is_baseline)
        return [check for report in judged for check in report.checks(limits)]


def _interval(report: Report) -> tuple[float, float]:
    return report.worst_share or (float(report.distance.lower), float(report.distance.upper))


def _rank(report: Report) -> tuple[float, ...]:
    # By lower ends first, which agrees with every relation that is proved.
    lower, upper = _interval(report)
    return bool(report.copying and report.copying.copied), lower, report.detection.lower, upper
