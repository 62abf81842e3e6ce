"""A report that keeps only what a second one agrees with, where the right design is in doubt.

Dropping a finding and widening an interval cannot make a claim false, so this costs no δ.
"""

from dataclasses import replace
from typing import Any, TypeVar

from jaxbound.reports.checks.result import Check
from jaxbound.reports.measured import Measured
from jaxbound.reports.parts import ClassResult, Columns, Pairs

Agreed = TypeVar("Agreed", bound=Measured)


def agreed(report: Agreed, other: Measured, widen: bool) -> Agreed:
    """Keep the findings that both reports give. With ``widen``, each interval holds the other's."""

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
        return both(
            ours,
            theirs,
            report.distance.largest,
            columns=columns(ours.columns, theirs.columns if theirs else {}),
            worst_column_upper=worst(ours.worst_column_upper, theirs and theirs.worst_column_upper),
        )

    theirs = {_identity(check): check for check in other.checks}
    checks = [both(check, theirs.get(_identity(check))) for check in report.checks]
    if (copying := report.copying) and other.copying and other.copying.applies:
        alarms = other.copying.detected
        copying = replace(
            copying, leaning=copying.leaning and alarms, copied=copying.copied and alarms
        )
    return replace(
        report,
        columns=columns(report.columns, other.columns),
        pairs=Pairs([both(own, other.pairs.get(names)) for names, own in report.pairs.items()]),
        worst_column_upper=worst(report.worst_column_upper, other.worst_column_upper),
        worst_pair_upper=worst(report.worst_pair_upper, other.worst_pair_upper),
        detection=report.detection and both(report.detection, other.detection),
        distance=both(report.distance, other.distance),
        classes={
            name: in_class(own, other.classes.get(name)) for name, own in report.classes.items()
        },
        checks=tuple(sorted(checks, key=lambda check: -check.lower)),
        copying=copying,
        facts=other.facts if widen else report.facts,  # a few groups can hide an identifier
    )


def _identity(check: Check) -> tuple[str, str, tuple[str, ...]]:
    """A relation's predictors depend on the rows that it was fitted on."""
    return check.kind, check.variant, check.columns[: 1 if check.kind == "relation" else None]
