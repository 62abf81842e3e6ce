"""A gate on a report's upper ends and on copying."""

import dataclasses
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from jaxbound.assess.gate import Decision, check_limit, decide
from jaxbound.assess.report.parts import CopyingResult
from jaxbound.runtime.checks import check_choice

if TYPE_CHECKING:
    from jaxbound.assess.report.result import Report

ALARMS = ("any", "near", "ignore")


@dataclasses.dataclass(frozen=True)
class Limits:
    """The arguments of ``Report.gate``."""

    max_share: float | None = None
    max_distance: float | None = None
    copying: str | None = None

    def __post_init__(self) -> None:
        check_limit("max_distance", self.max_distance)
        if (check_limit("max_share", self.max_share) or 0) > 1:
            raise ValueError(
                f"max_share is a fraction of rows, at most 1, got {self.max_share}; use 0.1 for 10%"
            )
        if self.copying is not None:
            check_choice("copying", self.copying, ALARMS)

    def refuse_unanswerable(self, has_columns: bool, has_training: bool) -> None:
        if self.max_share is not None and not has_columns:
            raise ValueError(
                "max_share (--max-share) limits columns and pairs, and images, features and wide "
                "arrays have none; use max_distance (--max-distance)"
            )
        if self.copying is not None and not has_training:
            raise ValueError("a gate on copying needs the training rows (training=, --training)")
        on_copying = has_training and self.copying != "ignore"
        if self.max_share is None and self.max_distance is None and not on_copying:
            raise ValueError(
                "the gate has nothing to decide; give it max_share (--max-share), max_distance "
                "(--max-distance), or training rows to test for copying"
            )


class Check(NamedTuple):
    """One limit on one model. ``part`` is "share", "distance" or "copying", which has no ends."""

    model: Hashable | None
    part: str
    decision: Decision
    in_doubt: bool
    lower: float | None = None
    upper: float | None = None
    limit: float | None = None


def checks_of(report: "Report", limits: Limits) -> list[Check]:
    limits.refuse_unanswerable(bool(report.columns), report.copying is not None)
    in_doubt, checks = bool(report.warnings), []
    for part, limit, ends in (
        ("share", limits.max_share, _shares(report)),
        ("distance", limits.max_distance, _distances(report)),
    ):
        if limit is not None:
            lower, upper = (float(max(side)) for side in zip(*ends, strict=True))
            decision = decide(lower, upper, limit, in_doubt)
            checks.append(Check(report.name, part, decision, in_doubt, lower, upper, limit))
    if report.copying is not None and limits.copying != "ignore":
        decision = _on_copying(report.copying, limits.copying == "near", in_doubt)
        checks.append(Check(report.name, "copying", decision, in_doubt))
    return checks


def _shares(report: "Report") -> Iterator[tuple[float, float]]:
    yield report.worst_share or (0.0, 1.0)
    for result in report.classes.values():
        yield from ((column.lower, column.upper) for column in result.columns.values())
        if result.estimate is None:
            yield 0.0, 1.0


def _distances(report: "Report") -> Iterator[tuple[float, float]]:
    yield report.distance.lower, report.distance.upper
    yield from ((result.lower, result.upper) for result in report.classes.values())


def _on_copying(copying: CopyingResult, near_only: bool, in_doubt: bool) -> Decision:
    if copying.copied or (copying.leaning and not near_only):
        return "fail"
    clear = copying.can_tell and not copying.near_unclear
    return "pass" if clear and not in_doubt else "undecided"
