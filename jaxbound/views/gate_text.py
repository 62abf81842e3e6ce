"""A gate's decision in words."""

from jaxbound.assess.certify.certificate import Certificate
from jaxbound.views.certificate_words import forecast_words, subject

GATE_WORDS = {"pass": "passed", "fail": "failed", "undecided": "undecided"}


def gate_sentence(result: Certificate) -> str:
    limit, forecast = result.max_distance, result.forecast
    if result.decision == "fail":
        return f"Failed: {subject(result)} is above {limit}."
    if result.decision == "pass":
        return f"Passed: {subject(result)} is at most {limit}."
    if forecast is None:
        return "Undecided: the warning above puts the guarantee in doubt."
    return (
        f"Undecided: the limit {limit} is inside the interval. "
        f"{forecast_words(forecast, 'decide it')} It would probably {forecast.expected}."
    )
