"""What a report proves, as claims, and the findings and assurances that are made from them."""

import dataclasses
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from jaxbound.certificates.certificate import CLOSE
from jaxbound.certificates.claim import DIFFER, Claim, subject_words
from jaxbound.reports.measured import Measured
from jaxbound.reports.parts import Check, ClassResult, ColumnResult, PairResult
from jaxbound.runtime import text
from jaxbound.runtime.checks import MAX_ROWS

CLOSE_SHARE = 0.25  # an upper bound above this fraction of rows leaves room for gross faults
_SAME_ROWS = 0.7  # checks that have this fraction of their rows in common are one finding
_OR_IN_A_CLASS = " (overall or in a class)"
Ends = tuple[float, float, float]  # lower, upper and estimate

_MEASURES = {
    "column": "Kolmogorov–Smirnov distance over thresholds, or total variation over categories",
    "pair": "total variation distance of its cross table",
}


class Statement(str):
    """A sentence, with the claim that it was made from.

    Attributes:
        part: the part of the report that it comes from, such as "column" or "detection".
        subject: the columns, pairs or classes that it is about.
        claim: its bound and what that leaves out; ``None`` for an alarm, which has no bound.
    """

    part: str
    subject: tuple[Hashable, ...]
    claim: Claim | None

    def __new__(
        cls, words: str, part: str = "", subject: tuple = (), claim: Any = None, **more: Any
    ) -> Self:
        self = super().__new__(cls, text.plain(words))
        vars(self).update(part=part, subject=subject, claim=claim, **more)
        return self


class Finding(Statement):
    """A sentence on something that is proved wrong.

    Attributes:
        part: "copying", "column", "pair", "check", "class", "detection" or "distance".
        check: the check behind it, if there is one.
        examples: a few samples that show it. None of them repeats a real row.
        joined: other findings on the same rows, which this one stands for.
    """

    check: Check | None = None
    examples: tuple[str, ...] = ()
    joined: tuple["Finding", ...] = ()

    @property
    def size(self) -> float:
        """The fault's lower bound, in its part's unit, or 0 if it is proved without a size."""
        return 0.0 if self.claim is None else self.claim.lower

    @property
    def kind(self) -> str:
        """Its check's kind, such as "range" or "repeat", or else its part."""
        return self.part if self.check is None else self.check.kind


class Ceiling(NamedTuple):
    """One upper bound for those members of a part that are not proved to be off.

    Attributes:
        close: the most that the upper bound may be, for the members to count as good.
    """

    part: str
    members: tuple[Hashable, ...]
    claim: Claim
    close: float

    @property
    def is_good(self) -> bool:
        return self.claim.upper <= self.close and not self.claim.in_doubt


def claim_of(
    report: Measured, kind: str, measure: str, ends: Ends, leaves_out: Sequence[str] = ()
) -> Claim:
    """Make a claim about the distributions that this report compares."""
    subject, (lower, upper, estimate) = dataclasses.replace(report.subject, measure=measure), ends
    doubt = bool(report.warnings)
    return Claim(subject, min(lower, upper), upper, estimate, (*leaves_out,), doubt, kind)


def columns_left_out(report: Measured) -> list[str]:
    return [f"the column {name}" for name in report.set_aside]


def values_left_out(columns: Mapping[str, ColumnResult]) -> list[str]:
    return [f"the rarer categories of {name}" for name, column in columns.items() if column.merged]


def merged_beyond(report: Measured, limit: float) -> dict[str, float]:
    """Bound the columns that may pass ``limit`` once their rarer categories are told apart."""
    found: dict[str, float] = {}
    for columns in (report.columns, *(result.columns for result in report.classes.values())):
        for name, column in columns.items():
            if column.merged and (upper := min(1.0, column.upper + column.merged)) > limit:
                found[name] = max(upper, found.get(name, 0.0))
    return found


def classes_left_out(report: Measured) -> list[str]:
    empty = [label for label, result in report.classes.items() if result.estimate is None]
    found = [f"the class {label} (no {report.unit} on one side)" for label in empty]
    if count := sum(report.unknown_classes.values()):
        labels = [*map(str, report.unknown_classes)]
        named = ", ".join(labels[:3]) + (", …" if labels[3:] else "")
        found.insert(0, f"{count:,} of the samples (in a class that the data lack: {named})")
    return found


def on_quantities(report: Measured) -> str:
    """Name the columns that were set aside and may be quantities."""
    advice = "may be a quantity, so give it a type (types=) or exclude it (exclude=)"
    return f"{text.listing(report.possible_quantities)} was not examined and {advice}"


def member_words(report: Measured) -> str:
    return "column or pair" if report.pairs else "column"


def worst_share(report: Measured, within_classes: bool = False) -> Claim | None:
    """Bound the most that any compared column or pair is off by, if there are columns."""
    if not report.columns:
        return None
    members: list[ColumnResult | PairResult] = [*report.columns.values(), *report.pairs.values()]
    uppers = [report.worst_column_upper or 0.0, report.worst_pair_upper or 0.0]
    left_out = columns_left_out(report) + values_left_out(report.columns)
    measure = member_words(report)
    if within_classes and report.classes:
        for result in report.classes.values():
            members += result.columns.values()
            uppers.append(result.worst_column_upper)
            left_out += values_left_out(result.columns)
        left_out = [*dict.fromkeys(left_out), *classes_left_out(report)]
        measure += _OR_IN_A_CLASS
    return _worst(report, measure, members, max(uppers), left_out)


def distance(report: Measured, within_classes: bool = False) -> Claim:
    """Bound the distance of whole rows, or the largest of that and each class's own."""
    left_out = columns_left_out(report)
    if not (within_classes and report.classes):
        return _largest(report, [report.distance], left_out)
    left_out += classes_left_out(report)
    claim = _largest(report, [report.distance, *report.classes.values()], left_out)
    subject = dataclasses.replace(claim.subject, measure=claim.subject.measure + _OR_IN_A_CLASS)
    return dataclasses.replace(claim, subject=subject)


def ceilings(report: Measured) -> Iterator[Ceiling]:
    """Bound what is not proved wrong, part by part. Each claim names all that it passes over."""
    absent = columns_left_out(report)
    if columns := {name: own for name, own in report.columns.items() if not own.lower}:
        left_out = [f"the column {name}" for name in report.columns if name not in columns]
        left_out += absent + values_left_out(columns)
        claim = _worst(report, "column", [*columns.values()], report.worst_column_upper, left_out)
        yield Ceiling("column", (*columns,), claim, CLOSE_SHARE)
    if pairs := {names: own for names, own in report.pairs.items() if not own.lower}:
        left_out = [f"the pair ({a}, {b})" for a, b in report.pairs if (a, b) not in pairs]
        left_out = absent + left_out
        claim = _worst(report, "pair", [*pairs.values()], report.worst_pair_upper, left_out)
        yield Ceiling("pair", (*pairs,), claim, CLOSE_SHARE)
    close = CLOSE * report.distance.baselines.best_constant
    if not report.distance.differs:
        yield Ceiling("distance", (), distance(report), close)
    compared = {label: own for label, own in report.classes.items() if own.estimate is not None}
    if classes := {label: own for label, own in compared.items() if not own.differs}:
        left_out = [f"the class {label}" for label in compared if label not in classes]
        claim = _largest(report, [*classes.values()], classes_left_out(report) + left_out + absent)
        yield Ceiling("class", (*classes,), claim, close)


def rows_to_decide(claim: Claim, limit: float, n: int, m: int) -> int | None:
    """Forecast the rows a side that would put the interval on one side of ``limit``.

    The ends close in on the truth like 1/√n. The truth is taken to be 0 where nothing is proved,
    and otherwise one margin above the lower bound. This is no guarantee.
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
    report: Measured, measure: str, members: list, together: float | None, leaves_out: list[str]
) -> Claim:
    """Bound the worst member. ``together`` is an upper bound for all at once, if there is one."""
    upper = min(together or 1.0, max(member.upper for member in members))
    lower, estimate = max(m.lower for m in members), max(m.estimate for m in members)
    return claim_of(report, "worst", f"the worst {measure}", (lower, upper, estimate), leaves_out)


def _largest(report: Measured, parts: Sequence[Any], leaves_out: Sequence[str]) -> Claim:
    """Bound the largest of some distances: the report's own, or its classes'."""
    lower, upper = max(own.lower for own in parts), max(own.upper for own in parts)
    ends = float(lower), float(upper), float(max(own.estimate or 0 for own in parts))
    return Claim(report.distance.subject, *ends, (*leaves_out,), bool(report.warnings))


def leaving_out(claim: Claim) -> str:
    """Return the clause that ends every sentence on an upper bound."""
    return f", leaving out {text.listing(claim.leaves_out, 3)}" if claim.leaves_out else ""


def distance_words(report: Measured) -> str:
    """Word the kernel interval, on the scale from real rows to the best constant."""
    claim = distance(report)
    least, most = text.round_down(claim.lower), text.round_up(claim.upper)
    ends = f"{least} to {most}" if claim.lower > 0 else f"at most {most}"
    constant = text.nearest(report.distance.baselines.best_constant)
    return (
        f"{subject_words(claim.subject)} is {ends}, where real {report.unit} score 0 and the best "
        f"constant output about {constant}"
    )


def findings(report: Measured) -> tuple[Finding, ...]:
    """List what is proved wrong: leaks, then faults that can be named, then whole rows."""
    proved = (_of_check(report, check) for check in report.checks if check.proved)
    # A relation says least about what is wrong, so it joins any other check on its rows.
    checks = _joined(sorted(proved, key=lambda finding: finding.kind == "relation"))
    members = [*_of_members(report)]
    # A faulty column sets checks off too, and explains them unless they are far larger.
    explained = 2 * max((finding.size for finding in members), default=0.0)

    def rank(own: Finding) -> tuple:
        if own.check is None:
            place = 5 if own.part == "class" else 2 if own.size else 4
            return place, True, -own.size, sorted(map(str, own.subject))
        place = 0 if own.check.leaks else 1 if own.size > explained else 3
        return place, own.part != "copying", -own.size

    classes = [_of_class(report, result) for result in report.classes.values() if result.differs]
    found = [*sorted(checks + members + classes, key=rank), *_of_whole_rows(report)]
    if (copying := report.copying) and copying.detected:
        first = copying.copied and not copying.lacks_variety
        found.insert(0 if first else len(found), Finding(copying.finding, "copying"))
    return tuple(map(_with_joined, _joined(found)))


def _joined(found: Sequence[Finding]) -> list[Finding]:
    """Let each finding stand for the later ones on the same rows."""
    leads: list[Finding] = []
    for finding in found:
        may_join = finding.part == "pair" or finding.kind not in (finding.part, "rule")
        others = (own for own in leads if own.check or finding.check) if may_join else ()
        if (lead := next((own for own in others if _same_rows(own, finding)), None)) is None:
            leads.append(finding)
        else:
            lead.joined += (finding, *finding.joined)
    return leads


def _same_rows(lead: Finding, other: Finding) -> bool:
    ours, theirs = set(lead.subject), set(other.subject)
    if lead.check is None or other.check is None:  # a pair, and a check that ties its columns
        pair, check = (lead, other) if lead.check is None else (other, lead)
        ties = check.kind in ("category", "order", "relation", "rule")
        # Two of a relation's predictors can be at fault on rows that keep the relation.
        ties &= check.kind != "relation" or check.subject[0] in pair.subject
        return pair.part == "pair" and ties and set(pair.subject) <= set(check.subject)
    if "repeat" in (lead.kind, other.kind) and (lead.part, lead.kind) != (other.part, other.kind):
        return False
    first, second = lead.check.rows, other.check.rows
    both = len(np.intersect1d(first, second, assume_unique=True))
    if other.kind == "relation" and ours & theirs:
        return both >= _SAME_ROWS * (len(second) - other.check.expected)
    related = ours & theirs or 2 * len(first) < lead.check.num_samples
    return bool(related) and both >= _SAME_ROWS * max(len(first), len(second))


def _with_joined(finding: Finding) -> Finding:
    """Add the one finding that this one stands for, or else the columns and formula of all."""
    if not (joined := finding.joined):
        return finding
    checks = [own.check for own in (finding, *joined) if own.check]
    same = "rows" if len(checks) > len(joined) else "rows or columns"  # a pair names no rows
    words = f"{finding} On the same {same}: {joined[0]}"
    if joined[1:]:
        names = [*dict.fromkeys(str(name) for own in joined for name in own.subject)]
        words = f"{finding} The same {same} give {len(joined):,} more findings"
        words += f", on {text.listing(names, 6)}." if names else "."
        formula = next((check.formula for check in checks if check.formula), "")
        if formula and not (finding.check and finding.check.formula):
            words += f" Real rows keep {formula}."
    merged = Finding(words)
    vars(merged).update(vars(finding), check=checks[0])
    return merged


def _member_claim(report: Measured, result: ColumnResult | PairResult, within: str = "") -> Claim:
    ends = result.lower, result.upper, result.estimate
    if isinstance(result, PairResult):
        return claim_of(report, "pair", f"the pair {' and '.join(result.names)}", ends)
    left_out = values_left_out({result.name: result})
    return claim_of(report, "column", f"the column {result.name}{within}", ends, left_out)


def _of_members(report: Measured) -> Iterator[Finding]:
    columns = {(name,): own for name, own in report.columns.items() if own.differs}
    pairs = {names: own for names, own in report.pairs.items() if own.listed}
    for part, results in (("column", columns), ("pair", pairs)):
        for names, result in results.items():
            claim, examples = _member_claim(report, result), report.examples.get(names, ())
            yield Finding(result.finding, part, names, claim, examples=examples)


def _of_check(report: Measured, check: Check) -> Finding:
    ends = check.lower, 1.0, (check.sample_count - check.expected) / check.num_samples
    claim = claim_of(report, "check", f"the excess of samples that {check.event}", ends)
    part = "copying" if check.copying else "check"
    return Finding(check.finding, part, check.columns, claim, check=check, examples=check.examples)


def _of_class(report: Measured, result: ClassResult) -> Finding:
    claim = _largest(report, [result], columns_left_out(report))
    if result.worst_column is not None:
        claim = _member_claim(report, result.worst_column, f" in the class {result.label}")
    return Finding(result.finding, "class", (result.label,), claim)


def _of_whole_rows(report: Measured) -> Iterator[Finding]:
    if (detection := report.detection) is not None and detection.lower > 0:
        ends = detection.lower, 1.0, detection.estimate
        claim = claim_of(report, "detection", "the total variation", ends)
        yield Finding(detection.finding, "detection", (), claim)
    if report.distance.differs:
        claim = distance(report)
        things = "Whole rows" if report.unit == "rows" else f"The {report.unit}"
        words = f"{things} differ: {distance_words(report)}{leaving_out(claim)}."
        if not claim.lower:
            test = f"An exact test of {things.lower()}"
            words = f"{test} gives p = {report.distance.p_value:.2g}. {DIFFER}"
        yield Finding(words, "distance", (), claim)


def ceiling_words(report: Measured, ceiling: Ceiling) -> str:
    claim = ceiling.claim
    if ceiling.part == "distance":
        words = distance_words(report)
    elif ceiling.part == "class":
        words = f"in no class is {subject_words(claim.subject)} above {text.round_up(claim.upper)}"
    else:
        most = text.percent_up(claim.upper)
        words = f"every {ceiling.part} is within {most} of the data ({_MEASURES[ceiling.part]})"
    return words + leaving_out(claim)


def too_wide(report: Measured, ceiling: Ceiling) -> str:
    claim, words = ceiling.claim, ceiling_words(report, ceiling)
    if claim.in_doubt:
        return f"But for the warning, {words}."
    in_shares = ceiling.part in _MEASURES
    sized = report.distance if ceiling.part == "distance" else report
    needed = rows_to_decide(claim, ceiling.close, sized.num_data, sized.num_samples)
    opening = f"Too few {report.unit} to tell: it" if report.too_few else "It"
    sentence = f"{opening} is only proved that {words}."
    if not in_shares and claim.upper >= report.distance.baselines.best_constant:
        sentence += " A constant output could score that too."
    if needed is None:
        return sentence
    close = text.percent(ceiling.close) if in_shares else text.nearest(ceiling.close)
    rows = f"{needed:,} {report.independent} a side"
    return f"{sentence} If nothing is off, about {rows} would prove {close}."
