"""A gate on a report: limits on its claims, on copying, on findings and on utility."""

import dataclasses
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple, Self

from jaxbound.certificates.claim import (
    GATE_WORDS,
    Claim,
    Decision,
    check_limit,
    subject_words,
    worst,
)
from jaxbound.reports import claims
from jaxbound.reports.claims import leaving_out
from jaxbound.reports.measured import FEWEST_TO_TELL
from jaxbound.reports.parts import Check
from jaxbound.reports.verdict import Lineup, Verdict
from jaxbound.runtime import text
from jaxbound.runtime.checks import check_choice
from jaxbound.runtime.text import percent_down, percent_up

ALARMS = ("any", "near", "ignore")
_ALLOWED: dict[str | None, tuple[str, ...]] = {
    "near": ("identifier",),
    "ignore": ("identifier", "equal"),
}
_FEWEST_FOR_REPEATS = 100  # a side: with fewer, even a replay of seen rows may go unproved
_MANY_IN_A_CLASS = 10  # rows that one side would be expected to have, going by the other

_FIXED = {
    "warning": "the warning above puts the guarantee in doubt",
    "classes": "not every class could be compared",
    "few repeats": "samples repeat a few training rows, or common ones: copying or low variety",
    "repeats": "samples repeat training rows, exactly or nearly, more often than real rows do",
    "near": "the test of nearest rows raised an alarm on near copies",
    "leaning": 'the samples lean toward the training rows, which copying="near" would allow',
    "cannot tell": "there are too few rows to tell",
    "untested": 'copying was not tested: give training=, or say seen=True or copying="ignore"',
    "uneven split": 'nearest rows were not tested: split at random, or say copying="ignore"',
    "dropped": "the training and held-out rows differ too: split at random, or say groups=",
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
        if self.copying not in (None, "ignore") and not (has_training or seen):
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

    kind: str
    words: str
    size: float = 0.0


def _fixed(*kinds: str) -> list[Cause]:
    return [Cause(kind, _FIXED[kind]) for kind in kinds]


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
        grounds = "; ".join([*_opening(self), *(own.words for own in self.causes), *_advice(self)])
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
    trained, seen = report.num_training is not None, report.subject.seen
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
    dropped = ["dropped"] if report.num_dropped and part != "utility" else []
    holds = _fixed(*["warning"] * bool(report.warnings), *dropped) + holds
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
        holds = holds + _fixed("classes")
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
    holds = _quantities(report)
    if merged := claims.merged_beyond(report, limit):
        most = max(merged.values())
        words = (
            f"with the rarer categories told apart, {text.listing([*merged])} may be off by up to "
            f"{percent_up(most)}: held-out rows would settle it, or exclude="
        )
        holds.append(Cause("merged", words, most))
    # A check, like the classifier, is an event of whole rows. Repeats have a limit of their own.
    checks = (check for check in report.checks if check.kind != "repeat")
    proofs = [
        (own.wrong_share, f"a check of {text.listing(own.columns)}") for own in checks if own.proved
    ]
    size, proof = max([(report.detection.lower if report.detection else 0, "detection"), *proofs])
    if size > limit and not ignore_detection:
        words = f"{proof} proves at least {percent_down(size)} of the rows wrong"
        holds.append(Cause("whole rows", f"{words}, which ignore_detection=True would allow", size))
    return _on_claim(report, "share", claim, limit, (report.num_data, report.num_samples), holds)


def _quantities(report: Verdict) -> list[Cause]:
    words = claims.on_quantities(report)
    return [Cause("quantity", words)] if words else []


def _on_copying(report: Verdict, near_only: bool) -> LimitOutcome:
    copying, fails, holds = report.copying, [], []
    if any(check.copying for check in report.checks):
        fails += _fixed("repeats")
    if copying is not None and copying.copied and not copying.lacks_variety:
        fails += _fixed("near")
    if not near_only:
        if copying is not None and copying.leaning and not fails:
            fails += _fixed("leaning")
        for check in filter(_takes_identifiers, report.checks):
            words = f"samples take {check.columns[0]} from the training rows"
            fails.append(Cause("identifiers", f"{words} more often than real rows do"))
    if copying is not None and not copying.applies:
        return _outcome(report, "copying", fails, _fixed("uneven split"))
    needed = _FEWEST_FOR_REPEATS if copying is None else copying.rows_needed
    few = min(report.num_data, report.num_samples) < _FEWEST_FOR_REPEATS
    if unclear := (few if copying is None else not copying.can_tell or copying.near_unclear):
        holds += _fixed("cannot tell")
    if any(check.repeats_rows for check in report.checks) or (copying and copying.copied):
        holds += _fixed("few repeats")
    found = _outcome(report, "copying", fails, holds)
    return found._replace(rows_needed=needed if unclear and not fails else None)


def _on_findings(report: Verdict, limits: Limits) -> LimitOutcome:
    found = [*report.findings]
    if limits.copying is not None:  # the user has said which alarms count
        found = [f for f in found if f.part != "copying" and not _takes_identifiers(f.check)]
    words = f"there are {len(found):,} findings" if found[1:] else "there is a finding"
    fails, holds = [Cause("findings", words)] if found else [], _quantities(report)
    for fact in report.facts:
        if fact.holds and fact.kind not in _ALLOWED.get(limits.copying, ()):
            words = f"{fact.words} (a count, not a proof): {fact.remedy}"
            (fails if fact.fails else holds).append(Cause(fact.kind, words))
    if not (report.num_training or report.subject.seen or limits.copying == "ignore"):
        holds += _fixed("untested")
    if report.too_few:
        holds += _fixed("cannot tell")
    if _many_in_one_sided_classes(report):
        holds += _fixed("classes")
    if report.loses_utility and limits.min_utility is None:
        holds.append(_utility(report))
    needed = FEWEST_TO_TELL if report.too_few and not fails else None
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
        return Cause(
            "no skill", f"even real rows do not predict {utility.target} better than chance"
        )
    words = (
        f"a model of {utility.target} that learns from the samples gets {max(utility.kept, 0):.1%} "
        f"of the {utility.metric} that real rows gain over a constant (an estimate, not a proof)"
    )
    return Cause("utility", words, utility.kept)


def _many_in_one_sided_classes(report: Verdict) -> bool:
    """Whether a class that one side lacks is too large on the other for chance to explain."""
    n, m = report.num_data, report.num_samples
    lacking = (own.num_data for own in report.classes.values() if not own.num_samples)
    expected = [count * m / n for count in lacking]
    expected += [count * n / m for count in report.unknown_classes.values()]
    return max(expected, default=0) >= _MANY_IN_A_CLASS


def _takes_identifiers(check: Check | None) -> bool:
    return check is not None and check.leaks and check.variant == "identifier"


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


def _advice(outcome: LimitOutcome) -> list[str]:
    found, claim = [], outcome.claim
    if outcome.rows_needed is not None:
        rows = "groups" if claim is not None and claim.subject.grouped else "rows"
        rows = "held-out rows" if outcome.part == "copying" else f"{rows} a side"
        found.append(f"about {outcome.rows_needed:,} {rows} would decide it (a forecast)")
        if outcome.part == "copying":
            found.append('copying="ignore" leaves it out')
    elif outcome.decision == "undecided" and not outcome.causes:
        found.append("no number of rows within reach is forecast to decide it")
    if (limit := outcome.could_pass) is not None:
        shown = percent_up(limit) if outcome.part == "share" else text.round_up(limit)
        found.append(f"these rows pass a limit of {shown}")
    if outcome.part == "strict" and any(cause.kind == "utility" for cause in outcome.causes):
        found.append("min_utility= says how much is enough")
    return found
