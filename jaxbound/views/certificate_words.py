"""What a certificate means, in sentences."""

import math
from collections.abc import Sequence

from jaxbound.assess.certify.certificate import Certificate
from jaxbound.assess.certify.forecast import Forecast
from jaxbound.views import text
from jaxbound.views.claims import DIFFER, REPLAY, subject_words

_SCALE = "of the way from real rows to the best constant output"
_USE_ENERGY = 'use --distance energy (distance="energy")'


def subject(result: Certificate) -> str:
    """Name the distance, and what it is between where that is not the rows as given."""
    return subject_words(result.subject)


def verdict(result: Certificate) -> str:
    """Set the interval against the best constant output, in one line that starts with the grade."""
    claim, grade, constant = result.claim, result.grade, result.baselines.best_constant
    name, found = subject(result), "no difference shows"
    if claim.lower > 0:
        found = f"{name} is at least {text.round_down(claim.lower)}"
    elif result.differs:
        found = "an exact test proves a difference of unknown size"
    if claim.lower == 0 and name != result.title:
        found += f" in {name}"
    if grade == "uninformative":
        line = f"Uninformative: {found}, but a constant output could score this too."
    elif grade == "far":
        line = f"Far: {found}, no better than a constant output is estimated to be."
    elif claim.upper >= constant:
        line = f"Different: {found}, and may be no better than a constant output."
    else:
        share = f"{claim.upper / constant:.0%}"
        line = (
            f"{grade.capitalize()}: {found}; the upper end is {share} of a constant output's score."
        )
    return _with_scope(line, result)


def _with_scope(sentence: str, result: Certificate) -> str:
    return f"{sentence} {REPLAY}" if result.subject.seen else sentence


def way(result: Certificate) -> str:
    """The interval on the scale from real rows, 0%, to the best constant, 100%."""
    constant = result.baselines.best_constant
    if not constant or result.lower >= constant:
        return "100% or more" if result.lower else "unknown"
    low, high = math.floor(100 * result.lower / constant), math.ceil(100 * result.upper / constant)
    return f"about {low}% to {high}%" if result.lower else f"up to about {high}%"


def summary(result: Certificate) -> str:
    """Say how far the samples are, whether that is proved, and what to do next."""
    claim, grade = result.claim, result.grade
    lower, upper = text.round_down(claim.lower), text.round_up(claim.upper)
    doubt = ", but for the warning below," if claim.in_doubt else ""
    proved = f"{subject(result)} is proved{doubt} to be"
    if grade == "far":
        found = f"The samples seem no better than a constant output: {proved} at least {lower}"
    elif grade == "uninformative":
        found = (
            f"There is too little to go on: no difference shows, and {proved} at most {upper}, "
            "but a constant output could score that too"
        )
    elif claim.lower > 0:
        found = f"The samples differ from the data: {proved} {lower} to {upper}"
    elif result.differs:
        found = f"{DIFFER} {text.capital(proved)} at most {upper}"
    else:
        found = f"The samples may be right, since no difference shows: {proved} at most {upper}"
    if grade not in ("far", "uninformative"):
        found += f", which is {way(result)} {_SCALE}"
    return _with_scope(f"{found}; {next_step(result)}.", result)


def next_step(result: Certificate) -> str:
    if result.column_weights is not None and result.column_weights.deciding:
        return "but a few columns decide this, so scale the columns first"
    if result.differs:
        if result.examples is not None and result.preview is not None and result.preview.images:
            return "to see which images are lacking, use --plot (result.plot)"
        return "to see what differs, use jaxbound report (jb.report)"
    if result.limited_by_dimension:
        return f"in this many dimensions, {_USE_ENERGY}"
    if result.grade == "close":
        option = "--seen" if result.subject.seen else "--training"
        return f"to check for repeated training rows, use jaxbound report {option} (jb.report)"
    return f"to narrow the interval, add {'groups' if result.subject.grouped else 'rows'}"


def cautions(result: Certificate) -> list[str]:
    found = _column_cautions(result)
    if result.limited_by_dimension:
        found.append(
            f"In {result.dimension:,} dimensions {result.title}'s upper end is uninformative even "
            "for real rows, and its estimate prefers blurred samples to real ones. Trust only the "
            f"lower end, or {_USE_ENERGY}."
        )
    return found


def _column_cautions(result: Certificate) -> list[str]:
    weights = result.column_weights
    if weights is None:
        return []

    def listed(positions: Sequence[int]) -> str:
        return text.listing([text.plain(weights.names[position]) for position in positions])

    def held(positions: Sequence[int], shares: Sequence[float]) -> str:
        return text.percent(sum(shares[position] for position in positions))

    if weights.deciding:
        shares = f"{held(weights.deciding, weights.of_spread)} of the data's variance"
        if weights.of_diameter is not None:
            shares += f" and {held(weights.deciding, weights.of_diameter)} of the squared diameter"
        return [
            f"This result is decided by the values of {listed(weights.deciding)}, with {shares}; "
            f"{listed(weights.muted)} could be noise and it would barely move. Weigh the columns "
            'alike with --scale std (scale="std"), or use jaxbound report.'
        ]
    if weights.widening and weights.of_diameter is not None:
        return [
            f"The margin of error is set by {listed(weights.widening)}, with "
            f"{held(weights.widening, weights.of_diameter)} of the domain's squared diameter. "
            'Narrower bounds there, or --scale range (scale="range"), would even it out.'
        ]
    return []


def forecast_words(forecast: Forecast, goal: str, grouped: bool) -> str:
    """``goal`` completes "would ...", as in "decide it"."""
    if forecast.more_samples is not None:
        needed = f"about {forecast.more_samples:,} more samples would {goal}"
    elif forecast.more_rows is not None:
        needed = (
            f"more samples alone would not {goal}; about {forecast.more_rows:,} more "
            f"{'groups' if grouped else 'held-out rows'}, with samples to match, would"
        )
    else:
        needed = f"no number of rows within reach would {goal}"
    return f"Forecast, not a guarantee: {needed}."
