"""What a report proves, as claims. Its sentences, grade, rank and gate are made from them."""

import dataclasses
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from jaxbound.assess.certify.certificate import CLOSE
from jaxbound.assess.claim import Claim
from jaxbound.assess.report.parts import ClassResult, ColumnResult, PairResult
from jaxbound.runtime.limits import MAX_ROWS

if TYPE_CHECKING:
    from jaxbound.assess.report.result import Report

CLOSE_SHARE = 0.25  # an upper end above this share of rows leaves room for gross faults
_OR_IN_A_CLASS = " (overall or in a class)"
Member = ColumnResult | PairResult


class Ceiling(NamedTuple):
    """One upper end for those members of a part that are not proved to be off.

    Attributes:
        close: the most that the upper end may be, for the members to count as good.
    """

    part: str
    members: tuple[Hashable, ...]
    claim: Claim
    close: float

    @property
    def is_good(self) -> bool:
        return self.claim.upper <= self.close and not self.claim.in_doubt


def claim_of(
    report: "Report",
    measure: str,
    lower: float,
    upper: float,
    estimate: float,
    leaves_out: Sequence[str] = (),
) -> Claim:
    """Make a claim about the laws that this report compares."""
    subject = dataclasses.replace(report.subject, measure=measure)
    return Claim(subject, min(lower, upper), upper, estimate, (*leaves_out,), bool(report.warnings))


def columns_left_out(report: "Report") -> list[str]:
    return [f"the column {name}" for name in report.set_aside]


def values_left_out(columns: Mapping[str, ColumnResult]) -> list[str]:
    return [f"the rarer categories of {name}" for name, column in columns.items() if column.merged]


def merged_beyond(report: "Report", limit: float) -> dict[str, float]:
    """Bound the columns that may pass ``limit`` once their rarer categories are told apart."""
    found: dict[str, float] = {}
    for columns in (report.columns, *(result.columns for result in report.classes.values())):
        for name, column in columns.items():
            if column.merged and (upper := min(1.0, column.upper + column.merged)) > limit:
                found[name] = max(upper, found.get(name, 0.0))
    return found


def classes_left_out(report: "Report") -> list[str]:
    empty = [label for label, result in report.classes.items() if result.estimate is None]
    found = [f"the class {label} (no {report.unit} on one side)" for label in empty]
    if count := sum(report.unknown_classes.values()):
        labels = [*map(str, report.unknown_classes)]
        named = ", ".join(labels[:3]) + (", …" if labels[3:] else "")
        found.insert(0, f"{count:,} of the samples (in a class that the data lack: {named})")
    return found


def worst_share(report: "Report", within_classes: bool = False) -> Claim | None:
    """Bound the most that any compared column or pair is off by, if there are columns."""
    if not report.columns:
        return None
    members: list[Member] = [*report.columns.values(), *report.pairs.values()]
    uppers = [report.worst_column_upper or 0.0, report.worst_pair_upper or 0.0]
    left_out = columns_left_out(report) + values_left_out(report.columns)
    measure = "column or pair" if report.pairs else "column"
    if within_classes and report.classes:
        for result in report.classes.values():
            members += result.columns.values()
            uppers.append(result.worst_column_upper)
            left_out += values_left_out(result.columns)
        left_out = [*dict.fromkeys(left_out), *classes_left_out(report)]
        measure += _OR_IN_A_CLASS
    return _worst(report, measure, members, max(uppers), left_out)


def distance(report: "Report", within_classes: bool = False) -> Claim:
    """Bound the distance of whole rows, or the largest of that and each class's own."""
    claims, left_out = [report.distance.claim], columns_left_out(report)
    if not (within_classes and report.classes):
        return _largest(report, claims, left_out)
    claims += [class_distance(report, result) for result in report.classes.values()]
    claim = _largest(report, claims, left_out + classes_left_out(report))
    subject = dataclasses.replace(claim.subject, measure=claim.subject.measure + _OR_IN_A_CLASS)
    return dataclasses.replace(claim, subject=subject)


def class_distance(report: "Report", result: ClassResult) -> Claim:
    ends = result.lower, result.upper, result.estimate or 0.0
    return Claim(
        report.distance.subject, *ends, (*columns_left_out(report),), bool(report.warnings)
    )


def ceilings(report: "Report") -> Iterator[Ceiling]:
    """Bound what is not proved wrong, part by part. Each claim names all that it passes over."""
    absent = columns_left_out(report)
    if columns := {name: own for name, own in report.columns.items() if not own.lower}:
        left_out = [f"the column {name}" for name in report.columns if name not in columns]
        left_out += absent + values_left_out(columns)
        claim = _worst(report, "column", [*columns.values()], report.worst_column_upper, left_out)
        yield Ceiling("column", (*columns,), claim, CLOSE_SHARE)
    if pairs := {names: own for names, own in report.pairs.items() if not own.lower}:
        left_out = [f"the pair ({a}, {b})" for a, b in report.pairs if (a, b) not in pairs]
        claim = _worst(
            report, "pair", [*pairs.values()], report.worst_pair_upper, absent + left_out
        )
        yield Ceiling("pair", (*pairs,), claim, CLOSE_SHARE)
    close = CLOSE * report.distance.baselines.best_constant
    if not report.distance.differs:
        yield Ceiling("distance", (), distance(report), close)
    compared = {label: own for label, own in report.classes.items() if own.estimate is not None}
    if classes := {label: own for label, own in compared.items() if not own.differs}:
        left_out = [f"the class {label}" for label in compared if label not in classes]
        claims = [class_distance(report, result) for result in classes.values()]
        claim = _largest(report, claims, classes_left_out(report) + left_out + absent)
        yield Ceiling("class", (*classes,), claim, close)


def rows_to_decide(claim: Claim, limit: float, n: int, m: int) -> int | None:
    """Forecast the rows a side that would put the interval on one side of ``limit``.

    The ends close in on the truth like 1/√n. The truth is taken to be 0 where nothing is proved,
    and otherwise one margin above the lower end. This is no guarantee.
    """
    margin = claim.upper - claim.estimate
    guess = min(claim.estimate, claim.lower + margin) if claim.lower else 0.0
    if guess == limit:
        return None
    end = claim.upper if guess < limit else claim.lower
    rows = 2 / (1 / n + 1 / m) * ((end - guess) / (limit - guess)) ** 2
    if not 0 < rows <= MAX_ROWS:
        return None
    step = 10 ** max(0, math.floor(math.log10(rows)) - 1)
    return math.ceil(rows / step) * step


def _worst(
    report: "Report",
    measure: str,
    members: Sequence[Member],
    together: float | None,
    leaves_out: Sequence[str],
) -> Claim:
    """``together`` is an upper end for all the members at once, if there is one."""
    upper = min(together or 1.0, max(member.upper for member in members))
    lower, estimate = max(m.lower for m in members), max(m.estimate for m in members)
    return claim_of(report, f"the worst {measure}", lower, upper, estimate, leaves_out)


def _largest(report: "Report", claims: Sequence[Claim], leaves_out: Sequence[str]) -> Claim:
    return Claim(
        report.distance.subject,
        max(claim.lower for claim in claims),
        max(claim.upper for claim in claims),
        max(claim.estimate for claim in claims),
        (*leaves_out,),
        bool(report.warnings),
    )
