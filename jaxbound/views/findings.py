"""The parts of a report in sentences. Proved shares are rounded to the safe side."""

import functools

from jaxbound.assess.report.parts import (
    ClassResult,
    Clause,
    ColumnResult,
    CopyingResult,
    DetectionResult,
    Event,
    Finding,
    PairResult,
    Worded,
)
from jaxbound.assess.report.result import Report
from jaxbound.views import text
from jaxbound.views.text import percent, percent_down, percent_up

NO_PRIVACY = "No alarm is not a privacy guarantee"
_VALUES_SHOWN, _MATCHES_SHOWN = 4, 3


def _one_of(values: tuple[str, ...]) -> str:
    if len(values) > _VALUES_SHOWN + 1:
        values = (*values[:_VALUES_SHOWN], f"{len(values) - _VALUES_SHOWN:,} others")
    return " or ".join(filter(None, [", ".join(values[:-1]), *values[-1:]]))


def clause_words(clause: Clause) -> str:
    name, values = clause.column, clause.values
    match clause.relation:
        case "at most":
            return f"{name} ≤ {values[0]}"
        case "above":
            return f"{name} > {values[0]}"
        case "between":
            return f"{values[0]} < {name} ≤ {values[1]}"
        case "among":
            return f"{name} is {_one_of(('missing',) * clause.or_missing + values)}"
        case "not among" if values:
            return f"{name} is other than {_one_of(values)}"
    return f"{name} is {'missing' if clause.relation == 'missing' else 'present'}"


def event_words(event: Event) -> str:
    return " and ".join(map(clause_words, event.clauses))


def _counted(event: Event) -> str:
    data, samples = percent(event.data_share), percent(event.samples_share)
    if data == samples:  # with very many rows, a proved gap can be lost in two digits
        data, samples = f"{event.data_share:.2%}", f"{event.samples_share:.2%}"
    return f"{event.words}: {data} of the data, {samples} of the samples"


@functools.singledispatch
def finding(result: Worded) -> str:
    raise NotImplementedError(type(result))


@finding.register
def _column(result: ColumnResult) -> str:
    if result.events:
        first, *others = result.events
        also = [*filter(_stands_alone, others)][:2]
        found = f"{_counted(first)} (off by at least {percent_down(first.lower)} of rows)"
        sentence = "; ".join([found, *map(_counted, also)])
    else:
        events = "set of categories" if result.kind in ("category", "boolean") else "threshold"
        sentence = (
            f"{result.name}: nothing is proved wrong, and no {events} is off by more than "
            f"{percent_up(result.upper)} of rows"
        )
    named = (event for event in result.events if event.clauses[0].relation == "among")
    if result.unseen and all(event.data_share for event in named):
        return f"{sentence}. Only the samples have {text.listing(result.unseen)}."
    return f"{sentence}."


def _stands_alone(event: Event) -> bool:
    """Missing values, and a category that one side lacks, are faults whatever else is off."""
    return event.clauses[0].relation == "missing" or not (event.data_share and event.samples_share)


@finding.register
def _pair(result: PairResult) -> str:
    names, least = " and ".join(result.names), percent_down(result.lower)
    if result.listed and result.example is not None:
        return (
            f"{names}, taken together, differ from the data (off by at least {least} of rows). "
            f"For one, {_counted(result.example)}."
        )
    if result.lower > 0:
        return f"{names} are off by at least {least} of rows, which their own faults can explain."
    return (
        f"{names}: nothing is proved wrong, and their cross table is off by at most "
        f"{percent_up(result.upper)} of rows."
    )


@finding.register
def _detection(result: DetectionResult) -> str:
    if result.accuracy is not None:
        return (
            f"Whole rows can be told apart: a classifier is right at least "
            f"{percent_down(result.accuracy)} of the time, where a coin gets 50%, so at least "
            f"{percent_down(result.lower)} of the samples would have to change."
        )
    if not any(result.num_fitted):
        return "There are too few rows to train a classifier on whole rows."
    return "A classifier was not proved to tell whole rows apart; a better one might."


@finding.register
def _copying(result: CopyingResult) -> str:
    if result.copied:
        return (
            f"Training rows are copied: {result.num_near:,} of {result.num_samples:,} samples are "
            f"near copies of a real row, and {_lean(result.near_share, result.near_limit)}. "
            f"{_matches(result)}"
        )
    nearest = f"of the samples' nearest real rows, {_lean(result.share, result.limit)}"
    if result.leaning:
        return (
            f"The samples lean toward the training rows: {nearest}. Overfitting does that too, and "
            f"near copies raise no alarm. {_matches(result)}"
        )
    if result.near_unclear:
        return (
            f"The test for copying cannot tell: {result.num_near:,} of {result.num_samples:,} "
            f"samples are near copies, {result.near_share:.0%} of them of training rows, but of so "
            f"few distinct rows that chance could explain it. {NO_PRIVACY}."
        )
    if not result.can_tell:
        return (
            "The test for copying cannot tell: with so few distinct rows, chance could put every "
            f"sample nearest to a training row. {NO_PRIVACY}."
        )
    few = ""
    if result.near_limit is not None and result.near_limit >= 1:
        few = f" Near copies ({result.num_near:,}) are too few for their own test to tell."
    return f"No copying is detected: {nearest}.{few} {NO_PRIVACY}."


def _lean(share: float | None, limit: float | None) -> str:
    return f"{share:.1%} are training rows, where chance explains up to {limit:.1%}"


def _matches(result: CopyingResult) -> str:
    pairs = [
        f"sample {match.sample_name or match.sample} and training row "
        f"{match.training_name or match.training_row}"
        for match in result.matches[:_MATCHES_SHOWN]
    ]
    counting = "" if result.matches and result.matches[0].sample_name else " (counting from 0)"
    return f"The closest{counting}: {'; '.join(pairs)}." if pairs else ""


@finding.register
def _class(result: ClassResult) -> str:
    name = f"Class {result.label}"
    sizes = f"{result.num_data:,} rows, {result.num_samples:,} samples"
    if result.estimate is None:
        return f"{name} cannot be compared ({sizes})."
    worst = max(result.columns.values(), key=lambda column: column.lower, default=None)
    if worst is not None and worst.lower > 0:
        return f"{name} differs. Within it, {worst.finding}"
    if result.lower > 0:
        return f"{name} differs: its kernel distance is at least {text.round_down(result.lower)}."
    return (
        f"{name}: nothing is proved wrong, and its kernel distance is at most "
        f"{text.round_up(result.upper)} ({sizes})."
    )


def distance_words(report: Report) -> str:
    """The kernel interval, on the scale from real rows to the best constant."""
    found = report.distance
    subject = f"{found.title} of {'the features' if report.features else 'whole rows'}"
    least, most = text.round_down(found.lower), text.round_up(found.upper)
    words = f"{subject} is {f'{least} to' if found.lower > 0 else 'at most'} {most}"
    constant = text.nearest(found.baselines.best_constant)
    return f"{words}, where real rows score 0 and the best constant output about {constant}"


def findings(report: Report) -> tuple[Finding, ...]:
    """Faults that can be named come before those of whole rows, which include them."""
    shares = [
        *(_found(r, "column", (r.name,)) for r in report.columns.values() if r.lower > 0),
        *(_found(r, "pair", r.names) for r in report.pairs.values() if r.listed),
    ]
    classes = [
        Finding(r.finding, "class", (r.label,), _class_lower(r))
        for r in report.classes.values()
        if r.differs
    ]
    found = [*_worst_first(shares), *_worst_first(classes)]
    if report.detection.lower > 0:
        found.append(_found(report.detection, "detection", ()))
    if report.distance.lower > 0:
        sentence = f"Whole rows differ: {distance_words(report)}."
        found.append(Finding(sentence, "distance", (), float(report.distance.lower)))
    if (copying := report.copying) and copying.detected:
        found.insert(0 if copying.copied else len(found), Finding(copying.finding, "copying"))
    return tuple(found)


def _found(
    result: ColumnResult | PairResult | DetectionResult, part: str, subject: tuple[str, ...]
) -> Finding:
    return Finding(result.finding, part, subject, result.lower)


def _class_lower(result: ClassResult) -> float:
    return max((column.lower for column in result.columns.values()), default=result.lower)


def _worst_first(found: list[Finding]) -> list[Finding]:
    return sorted(found, key=lambda one: (-one.size, sorted(map(str, one.subject))))
