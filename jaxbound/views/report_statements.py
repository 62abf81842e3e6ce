"""A report's findings and assurances, each with the claim that it was made from."""

from collections.abc import Hashable, Iterator

from jaxbound.assess.claim import Claim
from jaxbound.assess.report import claims
from jaxbound.assess.report.checks.result import Check
from jaxbound.assess.report.claims import Ceiling, claim_of
from jaxbound.assess.report.parts import ClassResult, ColumnResult, Finding, PairResult, Statement
from jaxbound.assess.report.result import Report
from jaxbound.views import text
from jaxbound.views.claims import DIFFER, subject_words

_EVENTS = {"column": "is a threshold or a set of categories", "pair": "is the cross table"}


def leaving_out(claim: Claim) -> str:
    """The clause that ends every sentence on an upper end."""
    return f", leaving out {text.listing(claim.leaves_out, 3)}" if claim.leaves_out else ""


def distance_words(report: Report) -> str:
    """The kernel interval, on the scale from real rows to the best constant."""
    claim = claims.distance(report)
    least, most = text.round_down(claim.lower), text.round_up(claim.upper)
    ends = f"{least} to {most}" if claim.lower > 0 else f"at most {most}"
    constant = text.nearest(report.distance.baselines.best_constant)
    return (
        f"{subject_words(claim.subject)} is {ends}, where real {report.unit} score 0 and the best "
        f"constant output about {constant}"
    )


def findings(report: Report) -> tuple[Finding, ...]:
    """Faults that can be named come before those of whole rows, which include them."""
    checks = [_of_check(report, check) for check in report.row_checks if check.proved]
    members = _worst_first([*_of_members(report)])
    classes = [_of_class(report, result) for result in report.classes.values() if result.differs]
    # A faulty column sets checks off too, and explains them unless they are far larger.
    explained = 2 * max((finding.size for finding in members), default=0.0)
    found = [
        *(finding for finding in checks if finding.part == "copying"),
        *(finding for finding in checks if finding.part == "check" and finding.size > explained),
        *(finding for finding in members if finding.size),
        *(finding for finding in checks if finding.part == "check" and finding.size <= explained),
        *(finding for finding in members if not finding.size),
        *_worst_first(classes),
        *_of_whole_rows(report),
    ]
    if (copying := report.copying) and copying.detected:
        found.insert(0 if copying.copied else len(found), _finding(copying.finding, "copying"))
    return tuple(found)


def _finding(
    words: str,
    part: str,
    subject: tuple[Hashable, ...] = (),
    claim: Claim | None = None,
    check: Check | None = None,
    examples: tuple[str, ...] = (),
) -> Finding:
    size = 0.0 if claim is None else claim.lower
    return Finding(text.plain(words), part, subject, size, claim, check, examples)


def _worst_first(found: list[Finding]) -> list[Finding]:
    return sorted(found, key=lambda one: (-one.size, sorted(map(str, one.subject))))


def _member_claim(report: Report, result: ColumnResult | PairResult, within: str = "") -> Claim:
    ends = result.lower, result.upper, result.estimate
    if isinstance(result, PairResult):
        return claim_of(report, f"the pair {' and '.join(result.names)}", *ends)
    left_out = claims.values_left_out({result.name: result})
    return claim_of(report, f"the column {result.name}{within}", *ends, left_out)


def _of_members(report: Report) -> Iterator[Finding]:
    columns = {(name,): own for name, own in report.columns.items() if own.differs}
    pairs = {names: own for names, own in report.pairs.items() if own.listed}
    for part, results in (("column", columns), ("pair", pairs)):
        for names, result in results.items():
            claim, examples = _member_claim(report, result), report.examples.get(names, ())
            yield _finding(result.finding, part, names, claim, examples=examples)


def _of_check(report: Report, check: Check) -> Finding:
    estimate = check.sample_count / check.num_samples - check.data_count / check.num_data
    claim = claim_of(
        report, f"the excess of samples that {check.event}", check.lower, 1.0, estimate
    )
    part = "copying" if check.copying else "check"
    return _finding(check.finding, part, check.columns, claim, check, check.examples)


def _of_class(report: Report, result: ClassResult) -> Finding:
    claim = claims.class_distance(report, result)
    if result.worst_column is not None:
        claim = _member_claim(report, result.worst_column, f" in the class {result.label}")
    return _finding(result.finding, "class", (result.label,), claim)


def _of_whole_rows(report: Report) -> Iterator[Finding]:
    if (detection := report.detection) is not None and detection.lower > 0:
        claim = claim_of(report, "the total variation", detection.lower, 1.0, detection.estimate)
        yield _finding(detection.finding, "detection", (), claim)
    if report.distance.differs:
        claim = claims.distance(report)
        things = "Whole rows" if report.unit == "rows" else f"The {report.unit}"
        words = f"{things} differ: {distance_words(report)}{leaving_out(claim)}."
        if not claim.lower:
            test = f"An exact test by {report.distance.title}"
            words = f"{test} gives p = {report.distance.p_value:.2g}. {DIFFER}"
        yield _finding(words, "distance", (), claim)


def assurances(report: Report) -> tuple[Statement, ...]:
    return tuple(
        _statement(f"{text.capital(_ceiling_words(report, ceiling))}.", ceiling)
        for ceiling in claims.ceilings(report)
        if ceiling.is_good
    )


def inconclusive(report: Report) -> tuple[Statement, ...]:
    found = [
        _statement(_too_wide(report, ceiling), ceiling)
        for ceiling in claims.ceilings(report)
        if not ceiling.is_good
    ]
    if report.detection is not None and not any(report.detection.num_fitted):
        found.append(Statement(report.detection.finding, "detection"))
    if report.copying is not None and not report.copying.can_tell:
        found.append(Statement(report.copying.finding, "copying"))
    return tuple(found)


def _statement(words: str, ceiling: Ceiling) -> Statement:
    return Statement(text.plain(words), ceiling.part, ceiling.members, ceiling.claim)


def _ceiling_words(report: Report, ceiling: Ceiling) -> str:
    claim = ceiling.claim
    if ceiling.part == "distance":
        words = distance_words(report)
    elif ceiling.part == "class":
        words = f"in no class is {subject_words(claim.subject)} above {text.round_up(claim.upper)}"
    else:
        most = text.percent_up(claim.upper)
        words = f"in no {ceiling.part} {_EVENTS[ceiling.part]} off by more than {most} of rows"
    return words + leaving_out(claim)


def _too_wide(report: Report, ceiling: Ceiling) -> str:
    claim, words = ceiling.claim, _ceiling_words(report, ceiling)
    if claim.in_doubt:
        return f"But for the warning, {words}."
    in_shares = ceiling.part in _EVENTS
    sized = report.distance if ceiling.part == "distance" else report
    needed = claims.rows_to_decide(claim, ceiling.close, sized.num_data, sized.num_samples)
    sentence = f"Too few {report.unit} to tell: it is only proved that {words}."
    if not in_shares and claim.upper >= report.distance.baselines.best_constant:
        sentence += " A constant output could score that too."
    if needed is None:
        return sentence
    close = text.percent(ceiling.close) if in_shares else text.nearest(ceiling.close)
    units = "groups" if claim.subject.grouped else report.unit
    return f"{sentence} If nothing is off, about {needed:,} {units} a side would prove {close}."
