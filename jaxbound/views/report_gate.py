"""The outcome of a limit on a report, in a sentence."""

from jaxbound.assess.claim import Claim
from jaxbound.assess.report.gate import Cause, LimitOutcome
from jaxbound.views import text
from jaxbound.views.claims import subject_words
from jaxbound.views.gate_text import GATE_WORDS
from jaxbound.views.report_statements import leaving_out
from jaxbound.views.text import percent_down, percent_up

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


def outcome_sentence(outcome: LimitOutcome) -> str:
    whose = "" if outcome.model is None else f"{outcome.model}: "
    grounds = "; ".join([*_opening(outcome), *map(_cause, outcome.causes), *_advice(outcome)])
    return text.plain(f"{whose}{GATE_WORDS[outcome.decision].capitalize()}: {grounds}.")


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
    if claim.subject.measure.startswith("the worst"):
        ends = f"{percent_down(claim.lower)} to {percent_up(claim.upper)}"
        return f"{claim.subject.measure} is off by {ends} of rows{leaving_out(claim)}"
    ends = text.interval(claim.lower, claim.upper)
    return f"{subject_words(claim.subject)} is in {ends}{leaving_out(claim)}"


def _cause(cause: Cause) -> str:
    names = text.listing(cause.names) if cause.names else ""
    match cause.kind:
        case "quantity":
            return (
                f"{names} may be a quantity, and was not examined: give it a type (types=, "
                "--types) or exclude it (exclude=, --exclude)"
            )
        case "whole rows":
            return (
                f"{f'a check of {names}' if names else 'detection'} proves at least "
                f"{percent_down(cause.size)} of the rows wrong, which ignore_detection=True "
                "(--ignore-detection) would allow"
            )
        case "merged":
            return (
                f"with the rarer categories told apart, {names} may be off by up to "
                f"{percent_up(cause.size)}: held-out rows would settle it, or exclude= (--exclude)"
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
        found.append("min_utility= (--min-utility) says how much is enough")
    return found
