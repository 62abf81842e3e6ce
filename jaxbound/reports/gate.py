"""A gate on a report: limits on its claims, on copying, on findings and on utility."""

import dataclasses
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, Self

from jaxbound.certificates.claim import (
    GATE_WORDS,
    Claim,
    Decision,
    check_limit,
    subject_words,
    worst,
)
from jaxbound.reports import claims
from jaxbound.reports.claims import Finding, leaving_out
from jaxbound.reports.verdict import Lineup, Verdict
from jaxbound.runtime import text
from jaxbound.runtime.checks import check_choice
from jaxbound.runtime.text import percent_down, percent_up

ALARMS = ("any", "near", "ignore")
_FEWEST_FOR_FINDINGS = 40  # a side: with fewer, no classifier is trained and little can be proved
_FEWEST_FOR_REPEATS = 100  # a side: with fewer, even a replay of seen rows may go unproved
_MANY_IN_A_CLASS = 10  # rows that one side would be expected to have, going by the other

_FIXED = {
    "warning": "the warning above puts the guarantee in doubt",
    "classes": "not every class could be compared",
    "few repeats": (
        "samples repeat a few training rows, or common ones, more often than real rows do, as "
        "copying or too little variety would"
    ),
    "repeats": "samples repeat training rows, exactly or nearly, more often than real rows do",
    "near": "the test of nearest rows raised an alarm on near copies",
    "leaning": 'the samples lean toward the training rows, which copying="near" would allow',
    "cannot tell": "there are too few rows to tell",
}


@dataclasses.dataclass(frozen=True)
class Limits:
    """The arguments of ``Report.gate``."""

    max_share: float | None = None
    max_distance: float | None = None
    copying: str | None = None
    strict: bool = False
    min_utility: float | None = None
    ignore_detection: bool = False

    def __post_init__(self) -> None:
        check_limit("max_distance", self.max_distance)
        for name, whole in (("max_share", "rows"), ("min_utility", "the real rows' gain")):
            if (check_limit(name, value := getattr(self, name)) or 0) > 1:
                raise ValueError(
                    f"{name} is a fraction of {whole}, at most 1, got {value}; use 0.1 for 10%"
                )
        if self.copying is not None:
            check_choice("copying", self.copying, ALARMS)
        if self.ignore_detection and self.max_share is None:
            raise ValueError("ignore_detection applies only with max_share=")

    def refuse_unanswerable(
        self, has_columns: bool, has_training: bool, seen: bool = False, has_target: bool = False
    ) -> None:
        """Raise a ValueError if a report of this kind could not answer these limits."""
        if self.max_share is not None and not has_columns:
            raise ValueError(
                "max_share= limits columns and pairs, and images, features and wide "
                "arrays have none; use max_distance="
            )
        if self.copying is not None and not (has_training or seen):
            raise ValueError("a gate on copying needs the training rows (training=)")
        if self.min_utility is not None and not has_target:
            raise ValueError("min_utility needs a column to predict (target=)")
        on_copying = (has_training or seen) and self.copying != "ignore"
        limits = self.max_share, self.max_distance, self.min_utility
        if limits == (None, None, None) and not (on_copying or self.strict):
            raise ValueError(
                "the gate has nothing to decide; give it strict=True, max_share=, "
                "max_distance=, or training rows to test for copying"
            )


class Cause(NamedTuple):
    """Something besides an interval that fails a limit or keeps it from passing."""

    kind: Literal[
        "warning", "quantity", "whole rows", "merged", "classes", "near", "leaning", "repeats",
        "few repeats", "identifiers", "cannot tell", "findings", "rule", "utility", "no skill",
    ]  # fmt: skip
    names: tuple[str, ...] = ()
    size: float = 0.0


class LimitOutcome(NamedTuple):
    """One limit on one model.

    Attributes:
        part: "share" or "distance", which have ends; "copying", "strict" or "utility".
        rows_needed: if it is undecided, a forecast of the rows that would decide it.
        could_pass: if it is undecided, the tightest limit that these rows pass, if any does.
    """

    model: Hashable | None
    part: str
    decision: Decision
    in_doubt: bool
    lower: float | None = None
    upper: float | None = None
    limit: float | None = None
    claim: Claim | None = None
    causes: tuple[Cause, ...] = ()
    rows_needed: int | None = None
    could_pass: float | None = None

    @property
    def reason(self) -> str:
        """The decision and its grounds, in a sentence."""
        whose = "" if self.model is None else f"{self.model}: "
        grounds = "; ".join([*_opening(self), *map(_cause, self.causes), *_advice(self)])
        return text.plain(f"{whose}{GATE_WORDS[self.decision].capitalize()}: {grounds}.")


class GateDecision(str):
    """The string ``"pass"``, ``"fail"`` or ``"undecided"``, with each limit's outcome."""

    outcomes: tuple[LimitOutcome, ...]

    @classmethod
    def of(cls, outcomes: Sequence[LimitOutcome]) -> Self:
        self = cls(worst(outcome.decision for outcome in outcomes))
        self.outcomes = tuple(outcomes)
        return self

    @property
    def reasons(self) -> tuple[str, ...]:
        """A sentence on each limit."""
        return tuple(outcome.reason for outcome in self.outcomes)

    def to_dict(self) -> dict[str, Any]:
        """Return the decision and each limit's outcome in strict JSON values."""
        outcomes = [
            own._asdict() | {"causes": [c._asdict() for c in own.causes], "reason": own.reason}
            for own in self.outcomes
        ]
        return {
            "decision": str(self),
            "gate": GATE_WORDS[self],
            "outcomes": text.jsonable(outcomes),
        }


def decide(result: Verdict | Lineup, limits: Limits) -> GateDecision:
    """Decide each limit for each model. Baselines take no part."""
    models = result.models if isinstance(result, Lineup) else (result,)
    return GateDecision.of([found for report in models for found in _outcomes(report, limits)])


def _outcomes(report: Verdict, limits: Limits) -> Iterator[LimitOutcome]:
    trained, seen = report.copying is not None, report.subject.seen
    limits.refuse_unanswerable(bool(report.columns), trained, seen, report.utility is not None)
    if limits.max_share is not None and (claim := claims.worst_share(report, within_classes=True)):
        yield _on_shares(report, claim, limits.max_share, limits.ignore_detection)
    if limits.max_distance is not None:
        claim = claims.distance(report, within_classes=True)
        sizes = report.distance.num_data, report.distance.num_samples
        yield _on_claim(report, "distance", claim, limits.max_distance, sizes, [])
    if (trained or seen) and limits.copying != "ignore":
        yield _on_copying(report, near_only=limits.copying == "near")
    if limits.strict:
        yield _on_findings(report, limits)
    if limits.min_utility is not None:
        yield _on_utility(report, limits.min_utility)


def _outcome(report: Verdict, part: str, fails: list[Cause], holds: list[Cause]) -> LimitOutcome:
    if report.warnings:
        holds = [Cause("warning"), *holds]
    decision: Decision = "fail" if fails else "undecided" if holds else "pass"
    return LimitOutcome(
        report.name, part, decision, bool(report.warnings), causes=(*(fails or holds),)
    )


def _on_claim(
    report: Verdict,
    part: str,
    claim: Claim,
    limit: float,
    sizes: tuple[int, int],
    holds: list[Cause],
) -> LimitOutcome:
    if claims.classes_left_out(report):
        holds = [*holds, Cause("classes")]
    found = _outcome(report, part, [], holds)
    found = found._replace(lower=claim.lower, upper=claim.upper, limit=limit, claim=claim)
    if claim.decision(limit) == "fail":
        return found._replace(decision="fail", causes=())
    if claim.decision(limit) == "pass" and not holds:
        return found
    found = found._replace(decision="undecided")
    if not found.causes:
        found = found._replace(rows_needed=claims.rows_to_decide(claim, limit, *sizes))
    if all(cause.kind in ("whole rows", "merged") for cause in found.causes):
        least = max([claim.upper, *(cause.size for cause in found.causes)])
        found = found._replace(could_pass=least)
    return found


def _on_shares(report: Verdict, claim: Claim, limit: float, ignore_detection: bool) -> LimitOutcome:
    holds = [Cause("quantity", report.possible_quantities)] if report.possible_quantities else []
    if merged := claims.merged_beyond(report, limit):
        holds.append(Cause("merged", (*merged,), max(merged.values())))
    # A check, like the classifier, is an event of whole rows. Repeats have a limit of their own.
    checks = (check for check in report.checks if check.kind != "repeat")
    proofs = [Cause("whole rows", check.columns, check.wrong_share) for check in checks]
    if report.detection is not None:
        proofs.append(Cause("whole rows", (), report.detection.lower))
    largest = max(proofs, key=lambda cause: cause.size, default=None)
    if largest is not None and largest.size > limit and not ignore_detection:
        holds.append(largest)
    return _on_claim(report, "share", claim, limit, (report.num_data, report.num_samples), holds)


def _on_copying(report: Verdict, near_only: bool) -> LimitOutcome:
    copying, fails = report.copying, []
    if any(check.copying for check in report.checks):
        fails.append(Cause("repeats"))
    if copying is not None and copying.copied:
        fails.append(Cause("near"))
    if not near_only:
        if copying is not None and copying.leaning and not fails:
            fails.append(Cause("leaning"))
        taken = [f.check.columns for f in report.findings if f.check and _takes_identifiers(f)]
        fails += [Cause("identifiers", columns) for columns in taken]
    if copying is None:
        unclear, needed = _fewer_than(report, _FEWEST_FOR_REPEATS), _FEWEST_FOR_REPEATS
    else:
        unclear, needed = not copying.can_tell or copying.near_unclear, copying.rows_needed or 0
    holds = [Cause("cannot tell")] if unclear else []
    if any(check.repeats_rows for check in report.checks):
        holds.append(Cause("few repeats"))
    found = _outcome(report, "copying", fails, holds)
    return found._replace(rows_needed=needed if unclear and needed and not fails else None)


def _on_findings(report: Verdict, limits: Limits) -> LimitOutcome:
    found = [*report.findings]
    if limits.copying is not None:  # the user has said which alarms count
        found = [f for f in found if f.part != "copying" and not _takes_identifiers(f)]
    fails, holds = [Cause("findings", size=len(found))] if found else [], []
    broken = (check for check in report.checks if check.breaks_rule)
    fails += [Cause("rule", (str(check.variant),), check.sample_count) for check in broken]
    if too_few := _fewer_than(report, _FEWEST_FOR_FINDINGS):
        holds.append(Cause("cannot tell"))
    if _many_in_one_sided_classes(report):
        holds.append(Cause("classes"))
    if report.loses_utility and limits.min_utility is None:
        holds.append(_utility(report))
    needed = _FEWEST_FOR_FINDINGS if too_few and not fails else None
    claim = dataclasses.replace(report.claim, leaves_out=report.unexamined)
    return _outcome(report, "strict", fails, holds)._replace(claim=claim, rows_needed=needed)


def _on_utility(report: Verdict, limit: float) -> LimitOutcome:
    cause = _utility(report)
    if cause.kind == "no skill":
        return _outcome(report, "utility", [], [cause])._replace(limit=limit)
    if cause.size < limit:
        return _outcome(report, "utility", [cause], [])._replace(limit=limit)
    found = _outcome(report, "utility", [], [])
    return found._replace(limit=limit, causes=(cause, *found.causes))


def _utility(report: Verdict) -> Cause:
    utility = report.utility
    assert utility is not None
    if utility.kept is None:
        return Cause("no skill", (utility.target,))
    return Cause("utility", (utility.target, utility.metric), utility.kept)


def _many_in_one_sided_classes(report: Verdict) -> bool:
    """Whether a class that one side lacks is too large on the other for chance to explain."""
    n, m = report.num_data, report.num_samples
    lacking = (own.num_data for own in report.classes.values() if not own.num_samples)
    expected = [count * m / n for count in lacking]
    expected += [count * n / m for count in report.unknown_classes.values()]
    return max(expected, default=0) >= _MANY_IN_A_CLASS


def _takes_identifiers(finding: Finding) -> bool:
    check = finding.check
    return check is not None and (check.kind, check.variant) == ("repeat", "identifier")


def _fewer_than(report: Verdict, count: int) -> bool:
    return min(report.num_data, report.num_samples) < count


def _opening(outcome: LimitOutcome) -> list[str]:
    claim, limit, passed = outcome.claim, outcome.limit, outcome.decision == "pass"
    if outcome.part == "utility" and limit is not None:
        return [f"the limit on utility is {100 * limit:g}%"]
    if claim is None:
        opening = {"pass": ["no alarm on copying"], "undecided": ["copying is not ruled out"]}
        return opening.get(outcome.decision, [])
    if limit is None:
        return [f"there is no finding, and {_interval(claim)}"] if passed else []
    shown = f"{100 * limit:g}%" if outcome.part == "share" else f"{limit}"
    return [f"{_interval(claim)}, and the limit is {shown}"]


def _interval(claim: Claim) -> str:
    if claim.kind == "worst":
        ends = f"{percent_down(claim.lower)} to {percent_up(claim.upper)}"
        return f"{claim.subject.measure} is off by {ends} of rows{leaving_out(claim)}"
    ends = text.interval(claim.lower, claim.upper)
    return f"{subject_words(claim.subject)} is in {ends}{leaving_out(claim)}"


def _cause(cause: Cause) -> str:
    names = text.listing(cause.names) if cause.names else ""
    match cause.kind:
        case "quantity":
            return (
                f"{names} may be a quantity, and was not examined: give it a type "
                "(types=) or exclude it (exclude=)"
            )
        case "whole rows":
            return (
                f"{f'a check of {names}' if names else 'detection'} proves at least "
                f"{percent_down(cause.size)} of the rows wrong, which ignore_detection=True "
                "would allow"
            )
        case "merged":
            return (
                f"with the rarer categories told apart, {names} may be off by up to "
                f"{percent_up(cause.size)}: held-out rows would settle it, or exclude="
            )
        case "identifiers":
            return f"samples take {names} from the training rows more often than real rows do"
        case "findings":
            return "there is a finding" if cause.size == 1 else f"there are {cause.size:,} findings"
        case "rule":
            return (
                f"{cause.size:,} of the samples break the rule {names}, which no real row breaks "
                "(a count, not a proof)"
            )
        case "utility":
            return (
                f"a model of {cause.names[0]} that learns from the samples gets "
                f"{max(cause.size, 0):.1%} of the {cause.names[1]} that real rows gain over a "
                "constant (an estimate, not a proof)"
            )
        case "no skill":
            return f"even real rows do not predict {names} better than chance"
    return _FIXED[cause.kind]


def _advice(outcome: LimitOutcome) -> list[str]:
    found, claim = [], outcome.claim
    if outcome.rows_needed is not None:
        rows = "groups" if claim is not None and claim.subject.grouped else "rows"
        rows = "held-out rows" if outcome.part == "copying" else f"{rows} a side"
        found.append(f"about {outcome.rows_needed:,} {rows} would decide it (a forecast)")
    elif outcome.decision == "undecided" and not outcome.causes:
        found.append("no number of rows within reach is forecast to decide it")
    if (limit := outcome.could_pass) is not None:
        shown = percent_up(limit) if outcome.part == "share" else text.round_up(limit)
        found.append(f"these rows pass a limit of {shown}")
    if outcome.part == "strict" and any(cause.kind == "utility" for cause in outcome.causes):
        found.append("min_utility= says how much is enough")
    return found
