"""A gate's decision in words."""

from jaxbound.assess.certify.certificate import Certificate
from jaxbound.views.certificate_words import forecast_words, subject

GATE_WORDS = {"pass": "passed", "fail": "failed", "undecided": "undecided"}


def gate_sentence(result: Certificate) -> str:
    """Say what was decided about the limit, or what would decide it."""
    limit, forecast = result.max_distance, result.forecast
    if result.decision == "fail":
        return f"Failed: {subject(result)} is above {limit}."
    if result.decision == "pass":
        return f"Passed: {subject(result)} is at most {limit}."
    if limit is not None and result.upper <= limit:
        return "Undecided: the warning above puts the guarantee in doubt."
    inside = f"Undecided: the limit {limit} is inside the interval."
    if forecast is None:
        return inside
    words = forecast_words(forecast, "decide it", result.subject.grouped)
    return f"{inside} {words} It would probably {forecast.expected}."
