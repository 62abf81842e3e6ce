"""What a certificate means, in sentences."""

import math
from collections.abc import Sequence

from jaxbound.assess.certify.certificate import Certificate
from jaxbound.assess.certify.forecast import Forecast
from jaxbound.views import text
from jaxbound.views.claims import subject_words

_SCALE = "of the way from real rows to the best constant output"
_USE_ENERGY = 'use --distance energy (distance="energy")'


def subject(result: Certificate) -> str:
    """Name the distance, and what it is between where that is not the rows as given."""
    return subject_words(result.subject)


def verdict(result: Certificate) -> str:
    grade, found = result.grade, "no difference shows"
    if grade == "uninformative":
        return f"Uninformative: {found}, but a constant output could score this too."
    if result.lower > 0:
        found = f"{result.title} is at least {text.round_down(result.lower)}"
    if grade == "far":
        return f"Far: {found}, no better than a constant output is estimated to be."
    if result.upper >= result.baselines.best_constant:
        return f"Different: {found}, and may be no better than a constant output."
    share = f"{result.upper / result.baselines.best_constant:.0%}"
    return f"{grade.capitalize()}: {found}; the upper end is {share} of a constant output's score."


def way(result: Certificate) -> str:
    """The interval on the scale from real rows, 0%, to the best constant, 100%."""
    constant = result.baselines.best_constant
    if not constant or result.lower >= constant:
        return "100% or more" if result.lower else "unknown"
    low, high = math.floor(100 * result.lower / constant), math.ceil(100 * result.upper / constant)
    return f"about {low}% to {high}%" if result.lower else f"up to about {high}%"


def summary(result: Certificate) -> str:
    name, grade = subject(result), result.grade
    lower, upper = text.round_down(result.lower), text.round_up(result.upper)
    proved = f"{name} is proved{', but for the warning below,' * bool(result.warnings)} to be"
    if grade == "far":
        found = f"The samples seem no better than a constant output: {proved} at least {lower}"
    elif grade == "uninformative":
        found = (
            f"There is too little to go on: no difference shows, and {proved} at most {upper}, "
            "but a constant output could score that too"
        )
    elif result.lower > 0:
        found = f"The samples differ from the data: {proved} {lower} to {upper}"
    else:
        found = f"The samples may be right, since no difference shows: {proved} at most {upper}"
    if grade not in ("far", "uninformative"):
        found += f", which is {way(result)} {_SCALE}"
    return f"{found}; {next_step(result)}."


def next_step(result: Certificate) -> str:
    if result.column_weights is not None and result.column_weights.deciding:
        return "but a few columns decide this, so scale the columns first"
    if result.lower > 0:
        if result.examples is not None and result.preview is not None and result.preview.images:
            return "to see which images are lacking, use --plot (result.plot)"
        return "to see what differs, use jaxbound report (jb.report)"
    if result.limited_by_dimension:
        return f"in this many dimensions, {_USE_ENERGY}"
    if result.grade == "close":
        return "to check for copied training rows, use jaxbound report --training (jb.report)"
    return "to narrow the interval, add rows"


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


def forecast_words(forecast: Forecast, goal: str) -> str:
    """``goal`` completes "would ...", as in "decide it"."""
    if forecast.more_samples is not None:
        needed = f"about {forecast.more_samples:,} more samples would {goal}"
    elif forecast.more_rows is not None:
        needed = (
            f"more samples alone would not {goal}; about {forecast.more_rows:,} more held-out "
            "rows, with samples to match, would"
        )
    else:
        needed = f"no number of rows within reach would {goal}"
    return f"Forecast, not a guarantee: {needed}."
