"""The parts of a report in sentences. Proved shares are rounded to the safe side."""

import decimal
import functools

from jaxbound.assess.report.events import Clause, Event
from jaxbound.assess.report.parts import (
    ClassResult,
    ColumnResult,
    CopyingResult,
    DetectionResult,
    PairResult,
    Worded,
)
from jaxbound.views import text
from jaxbound.views.claims import DIFFER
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
            return f"{name} is {_one_of(('missing', *values) if clause.or_missing else values)}"
        case "not among" if values:
            missing = "missing or " if clause.or_missing else ""
            return f"{name} is {missing}other than {_one_of(values)}"
        case "not among" if clause.or_missing:
            return f"{name} is anything"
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
    sentence = _events_words(result) if result.events else _no_event_words(result)
    named = (event for event in result.events if event.clauses[0].relation == "among")
    if result.unseen and all(event.data_share for event in named):
        return f"{sentence} Only the samples have {text.listing(result.unseen)}."
    return sentence


def _events_words(result: ColumnResult) -> str:
    first, *others = result.events
    also = [*filter(_stands_alone, others)][:2]
    found = f"{_counted(first)} (off by at least {percent_down(first.lower)} of rows)"
    return f"{'; '.join([found, *map(_counted, also)])}."


def _no_event_words(result: ColumnResult) -> str:
    events = "set of categories" if result.kind in ("category", "boolean") else "threshold"
    bound = f"no {events} is off by more than {percent_up(result.upper)} of rows"
    if result.merged:
        bound += ", with the rarer categories counted as one"
    if result.test_rejects:
        return f"{result.name}: an exact test gives p = {result.p_value:.2g}, and {bound}. {DIFFER}"
    return f"{result.name}: nothing is proved wrong, and {bound}."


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
        return (
            f"{names}, taken together, are off by at least {least} of rows, "
            "which their own faults seem to explain."
        )
    return (
        f"{names}: nothing is proved wrong, and their cross table is off by at most "
        f"{percent_up(result.upper)} of rows."
    )


@finding.register
def _detection(result: DetectionResult) -> str:
    things = "whole rows" if result.unit == "rows" else f"the {result.unit}"
    if result.lower > 0:
        return (
            f"{text.capital(things)} can be told apart: on even numbers of each, a classifier is "
            f"right at least {_accuracy(result.lower)} of the time, where a coin gets 50%, so at "
            f"least {percent_down(result.lower)} of the samples would have to change."
        )
    if not any(result.num_fitted):
        return f"There are too few {result.unit} to train a classifier on them; it takes 40 a side."
    return f"A classifier was not proved to tell {things} apart; a better one might."


def _accuracy(lower: float) -> str:
    """Rounded down, with enough digits to differ from a coin's.

    >>> _accuracy(0.002), _accuracy(0.5)
    ('50.1%', '75%')
    """
    return f"{50 + decimal.Decimal(percent_down(lower / 2).removesuffix('%'))}%"


@finding.register
def _copying(result: CopyingResult) -> str:
    unit = result.unit
    near = f"{result.num_near:,} of {result.num_samples:,} samples are near copies of a real one"
    if result.copied:
        found = f"Samples lie near training {unit} more often than real {unit} do: {near}"
        cause = " Keeping rare categories can do that too." if unit == "rows" else ""
        if result.shows_copies:
            found = f"Training {unit} are copied, {result.num_exact:,} times exactly: {near}"
            cause = ""
        lean = _lean(result.near_share, result.near_limit, unit)
        return f"{found}, and {lean}.{cause} {_matches(result)}".rstrip()
    nearest = f"of the samples' nearest real {unit}, {_lean(result.share, result.limit, unit)}"
    if result.leaning:
        return (
            f"The samples lean toward the training {unit}: {nearest}. Overfitting does that too. "
            f"{_on_near_copies(result)} {_matches(result)}"
        ).rstrip()
    if result.near_unclear:
        return (
            f"The test for copying cannot tell: {near}, {result.near_share:.0%} of them of "
            f"training {unit}, but there are {_too_few(result)}. {NO_PRIVACY}."
        )
    if not result.can_tell:
        return (
            f"The test for copying cannot tell: chance could put every sample nearest to one of "
            f"the training {unit}, so there are {_too_few(result)}. {NO_PRIVACY}."
        )
    return (
        f"The test of nearest {unit} raises no alarm: {nearest}. {_on_near_copies(result)} "
        f"{NO_PRIVACY}."
    )


def _on_near_copies(result: CopyingResult) -> str:
    if result.near_limit is None:
        return "It finds no near copy."
    if result.near_limit < 1:
        lean = _lean(result.near_share, result.near_limit, result.unit)
        return f"Of the {result.num_near:,} near copies, {lean}."
    return f"The near copies ({result.num_near:,}) are too few to tell."


def _too_few(result: CopyingResult) -> str:
    unit, needed = result.unit, result.rows_needed or 0
    advice = f"about {needed:,} held-out {unit} would do"
    if needed > result.expected * result.num_pooled:
        advice += ", given as many for training, and more samples"
    return f"too few {unit} to tell; {advice}"


def _lean(share: float | None, limit: float | None, unit: str) -> str:
    digits = 1 if f"{share:.1%}" != f"{limit:.1%}" else 3
    explained = "all" if limit is not None and limit >= 1 else f"up to {limit:.{digits}%}"
    return f"{share:.{digits}%} are training {unit}, where chance explains {explained}"


def _matches(result: CopyingResult) -> str:
    pairs = [
        f"sample {match.sample_name or match.sample} and training {result.unit.removesuffix('s')} "
        f"{match.training_name or match.training_row}"
        for match in result.matches[:_MATCHES_SHOWN]
    ]
    counting = "" if result.matches and result.matches[0].sample_name else " (counting from 0)"
    return f"The closest{counting}: {'; '.join(pairs)}." if pairs else ""


@finding.register
def _class(result: ClassResult) -> str:
    name = f"Class {result.label}"
    sizes = f"{result.num_data:,} in the data, {result.num_samples:,} samples"
    if result.estimate is None:
        return f"{name} cannot be compared ({sizes})."
    if (worst := result.worst_column) is not None:
        return f"{name} differs. Within it, {worst.finding}"
    if result.lower > 0:
        return f"{name} differs: its kernel distance is at least {text.round_down(result.lower)}."
    return (
        f"{name}: nothing is proved wrong, and its kernel distance is at most "
        f"{text.round_up(result.upper)} ({sizes})."
    )
