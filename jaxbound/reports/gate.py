"""A gate on a report: limits on its claims, on copying, on findings and on utility."""

import dataclasses
import math
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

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
from jaxbound.reports.prediction import Utility
from jaxbound.reports.verdict import Lineup, Verdict
from jaxbound.runtime import text
from jaxbound.runtime.checks import check_choice
from jaxbound.runtime.text import percent_down, percent_up

ALARMS = ("any", "near", "ignore")
_ALLOWED: dict[str | None, tuple[str, ...]]  # the counted leaks that each choice lets pass
_ALLOWED = {None: (), "any": (), "near": ("identifier",), "ignore": ("identifier", "equal")}
_FEWEST_FOR_REPEATS = 100  # a side: with fewer, even a replay of seen rows may go unproved
_MANY_IN_A_CLASS = 10  # rows that one side would be expected to have, going by the other
_CLASSES, _TOO_FEW = "not every class could be compared", "there are too few rows to tell"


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


class LimitOutcome(NamedTuple):
    """One limit on one model.

    Attributes:
        part: "share" or "distance", which have ends; "copying", "strict" or "utility".
        reason: the decision and its grounds, in a sentence.
        rows_needed: if it is undecided, a forecast of the rows that would decide it.
        could_pass: if it is undecided, the tightest limit that these rows pass, if any does.
    """

    model: Hashable | None
    part: str
    decision: Decision
    reason: str
    in_doubt: bool
    lower: float | None = None
    upper: float | None = None
    limit: float | None = None
    claim: Claim | None = None
    rows_needed: int | None = None
    could_pass: float | None = None


class GateDecision(str):
    """The string ``"pass"``, ``"fail"`` or ``"undecided"``, with each limit's outcome."""

    outcomes: tuple[LimitOutcome, ...]

    @property
    def reasons(self) -> tuple[str, ...]:
        """A sentence on each limit."""
        return tuple(outcome.reason for outcome in self.outcomes)

    def to_dict(self) -> dict[str, Any]:
        """Return the decision and each limit's outcome in strict JSON values."""
        outcomes = text.jsonable([own._asdict() for own in self.outcomes])
        return {"decision": str(self), "gate": GATE_WORDS[self], "outcomes": outcomes}


def decide(result: Verdict | Lineup, limits: Limits) -> GateDecision:
    """Decide each limit for each model. Baselines take no part."""
    models = result.models if isinstance(result, Lineup) else (result,)
    outcomes = tuple(found for report in models for found in _outcomes(report, limits))
    decision = GateDecision(worst(outcome.decision for outcome in outcomes))
    decision.outcomes = outcomes
    return decision


def _outcomes(report: Verdict, limits: Limits) -> Iterator[LimitOutcome]:
    trained, seen = report.num_training is not None, report.subject.seen
    limits.refuse_unanswerable(bool(report.columns), trained, seen, report.utility is not None)
    if limits.max_share is not None and (claim := claims.worst_share(report, within_classes=True)):
        beyond = _beyond_shares(report, limits.max_share, limits.ignore_detection)
        yield _on_claim(report, "share", claim, limits.max_share, beyond)
    if limits.max_distance is not None:
        claim = claims.distance(report, within_classes=True)
        yield _on_claim(report, "distance", claim, limits.max_distance, {})
    if report.tests_copying and limits.copying != "ignore":
        yield _on_copying(report, limits.copying)
    if limits.strict:
        yield _on_findings(report, limits)
    if (limit := limits.min_utility) is not None and (utility := report.utility):
        words = f"the limit on utility is {100 * limit:g}%; {_gain(utility)}"
        holds = [words] if utility.kept is None else []
        fails = [words] if utility.kept is not None and utility.kept < limit else []
        yield _outcome(report, "utility", fails, holds, words, limit=limit)


def _outcome(
    report: Verdict, part: str, fails: list[str], holds: list[str], passed: str, **figures: Any
) -> LimitOutcome:
    """Decide by the reasons to fail and those not to pass. With none, say why it ``passed``."""
    doubts = ["the warning above puts the guarantee in doubt"] if report.warnings else []
    if report.num_dropped:
        doubts.append("the training and held-out rows differ too: split at random, or say groups=")
    decision: Decision = "fail" if fails else "undecided" if holds or doubts else "pass"
    grounds = "; ".join(fails or [*(holds or [passed]), *doubts])
    whose = "" if report.name is None else f"{report.name}: "
    reason = text.plain(f"{whose}{GATE_WORDS[decision].capitalize()}: {grounds}.")
    found = LimitOutcome(report.name, part, decision, reason, bool(report.warnings), **figures)
    return found._replace(rows_needed=None) if fails else found


def _on_claim(
    report: Verdict, part: str, claim: Claim, limit: float, holds: dict[str, float]
) -> LimitOutcome:
    """Decide a limit on an interval. Each of ``holds`` has the limit from which it would lapse."""
    if claims.classes_left_out(report):
        holds = holds | {_CLASSES: math.inf}
    in_shares = part == "share"
    words = f"{_interval(claim)}, and the limit is {f'{100 * limit:g}%' if in_shares else limit}"
    figures: dict[str, Any] = {"lower": claim.lower, "upper": claim.upper, "limit": limit}
    fails = [words] if claim.lower > limit else []
    grounds = [words, *holds] if holds or claim.upper > limit else []
    if grounds and not (fails or report.warnings or report.num_dropped):
        if not holds:
            sized = report if in_shares else report.distance
            needed = claims.rows_to_decide(claim, limit, sized.num_data, sized.num_samples)
            figures["rows_needed"] = needed
            grounds.append(_forecast(needed, f"{report.independent} a side"))
        if (least := max([claim.upper, *holds.values()])) < math.inf:
            figures["could_pass"] = least
            shown = percent_up(least) if in_shares else text.round_up(least)
            grounds.append(f"these rows pass a limit of {shown}")
    return _outcome(report, part, fails, grounds, words, claim=claim, **figures)


def _beyond_shares(report: Verdict, limit: float, ignore_detection: bool) -> dict[str, float]:
    """Return what may be further off than any column or pair shows, and by how much."""
    holds = {claims.on_quantities(report): math.inf} if report.possible_quantities else {}
    if merged := claims.merged_beyond(report, limit):
        most = max(merged.values())
        words = (
            f"with the rarer categories told apart, {text.listing([*merged])} may be off by up to "
            f"{percent_up(most)}: held-out rows would settle it, or exclude="
        )
        holds[words] = most
    # A check, like the classifier, is an event of whole rows. Repeats have a limit of their own.
    checks = (check for check in report.checks if check.proved and check.kind != "repeat")
    proofs = [(own.wrong_share, f"a check of {text.listing(own.columns)}") for own in checks]
    size, proof = max([(report.detection.lower if report.detection else 0, "detection"), *proofs])
    if size > limit and not ignore_detection:
        words = f"{proof} proves at least {percent_down(size)} of the rows wrong"
        holds[f"{words}, which ignore_detection=True would allow"] = size
    return holds


def _on_copying(report: Verdict, alarms: str | None) -> LimitOutcome:
    copying, fails, holds = report.copying, [], []
    if any(check.copying for check in report.checks):
        fails += ["samples repeat training rows, exactly or nearly, more often than real rows do"]
    if copying and copying.copied and not copying.lacks_variety:
        fails += ["the test of nearest rows raised an alarm on near copies"]
    if alarms != "near":
        if copying and copying.leaning and not (fails or copying.copied):
            fails += ['the samples lean toward the training rows, which copying="near" would allow']
        for name in (check.columns[0] for check in report.checks if check.takes_identifiers):
            fails += [f"samples take {name} from the training rows more often than real rows do"]
    few = min(report.num_data, report.num_samples) < _FEWEST_FOR_REPEATS
    needed = _FEWEST_FOR_REPEATS if few and not copying else None
    if copying and not copying.applies:
        holds += ["the test of nearest rows needs a random split"]
    elif needed or (copying and (copying.near_unclear or not copying.can_tell)):
        needed = copying.rows_needed if copying else needed
        holds += [_TOO_FEW, _forecast(needed, "held-out rows")]
        if copying and copying.num_samples < report.num_samples:
            holds += ["the test took a subset, and max_rows= allows more"]
    if any(check.repeats_rows for check in report.checks) or (copying and copying.copied):
        holds += ["samples repeat a few training rows, or common ones: copying or low variety"]
    counted = (fact for fact in report.facts if fact.leak and fact.fails)
    holds += [fact.caution for fact in counted if fact.kind not in _ALLOWED[alarms]]
    holds = holds and ["copying is not ruled out", *holds, 'copying="ignore" leaves it out']
    return _outcome(report, "copying", fails, holds, "no alarm on copying", rows_needed=needed)


def _on_findings(report: Verdict, limits: Limits) -> LimitOutcome:
    found = [*report.findings]
    if limits.copying is not None:  # the user has said which alarms count
        found = [
            f for f in found if f.part != "copying" and not (f.check and f.check.takes_identifiers)
        ]
    words = f"there are {len(found):,} findings" if found[1:] else "there is a finding"
    fails = [words] if found else []
    holds = [claims.on_quantities(report)] if report.possible_quantities else []
    for fact in report.facts:
        if fact.holds and fact.kind not in _ALLOWED[limits.copying]:
            (fails if fact.fails else holds).append(f"{fact.caution}: {fact.remedy}")
    if not report.tests_copying and limits.copying != "ignore":
        holds += ['copying was not tested: give training=, or say seen=True or copying="ignore"']
    if needed := FEWEST_TO_TELL if report.too_few else None:
        holds += [_TOO_FEW, _forecast(needed, f"{report.independent} a side")]
    if _many_in_one_sided_classes(report):
        holds += [_CLASSES]
    if report.utility and report.loses_utility and limits.min_utility is None:
        holds += [_gain(report.utility), "min_utility= says how much is enough"]
    claim = dataclasses.replace(report.claim, leaves_out=report.unexamined)
    passed = f"there is no finding, and {_interval(claim)}"
    return _outcome(report, "strict", fails, holds, passed, claim=claim, rows_needed=needed)


def _many_in_one_sided_classes(report: Verdict) -> bool:
    """Whether a class that one side lacks is too large on the other for chance to explain."""
    n, m = report.num_data, report.num_samples
    expected = [own.num_data * m / n for own in report.classes.values() if not own.num_samples]
    expected += [count * n / m for count in report.unknown_classes.values()]
    return max(expected, default=0) >= _MANY_IN_A_CLASS


def _gain(utility: Utility) -> str:
    if utility.kept is None:
        return f"even real rows do not predict {utility.target} better than chance"
    return (
        f"a model of {utility.target} that learns from the samples gets {max(utility.kept, 0):.1%} "
        f"of the {utility.metric} that real rows gain over a constant (an estimate, not a proof)"
    )


def _forecast(needed: int | None, rows: str) -> str:
    if needed is None:
        return "no number of rows within reach is forecast to decide it"
    return f"about {needed:,} {rows} would decide it (a forecast)"


def _interval(claim: Claim) -> str:
    if claim.kind == "worst":
        ends = f"{percent_down(claim.lower)} to {percent_up(claim.upper)}"
        return f"{claim.subject.measure} is off by {ends} of rows{leaving_out(claim)}"
    ends = text.interval(claim.lower, claim.upper)
    return f"{subject_words(claim.subject)} is in {ends}{leaving_out(claim)}"
