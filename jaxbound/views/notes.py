"""The small print that all certificates share."""

from jaxbound.assess.result import CertifiedEnds
from jaxbound.data.pairing import Treatment
from jaxbound.views import text

_SPREADS = {"std": "standard deviation", "range": "range"}


def conditions(result: CertifiedEnds) -> str:
    units = "groups" if result.subject.grouped else "data"
    sizes = f"(n = {result.num_data:,} {units}, m = {result.num_samples:,} samples)"
    return f"with probability {text.confidence(result.delta)} {sizes}"


def family_notes(result: CertifiedEnds) -> list[str]:
    """Why a probability is not the one that was asked for."""
    family = result.family
    if family is None or family.size == 1:
        return []
    members = f"{family.size} {family.members}" if family.size else f"the {family.members}"
    return [
        f"It is {text.confidence(result.delta)} so that the intervals of all {members} hold at "
        f"once with probability {text.confidence(family.delta)}."
    ]


def adjectives(treatment: Treatment) -> str:
    done = {"clipped": treatment.clipped_data, "scaled": treatment.scaled_by}
    return ", ".join(word for word, fact in done.items() if fact is not None)


def treatment_notes(treatment: Treatment, samples_too: bool = True) -> list[str]:
    details = []
    if treatment.clipped_data is not None and treatment.clipped_samples is not None:
        samples = f" and {text.percent(treatment.clipped_samples)} of the samples"
        samples = samples if samples_too else ""
        data = text.percent(treatment.clipped_data)
        details.append(f"{data} of the data's rows{samples} were clipped")
    if treatment.scaled_by is not None:
        spread = _SPREADS[treatment.scaled_by]
        details.append(f"each column is divided by its {spread} in {treatment.scales_from}")
    if not details:
        return []
    return [f"This concerns the {adjectives(treatment)} distributions: {'; '.join(details)}."]


def warning_notes(result: CertifiedEnds) -> list[str]:
    return [f"Warning: {text.plain(message)}" for message in result.warnings]


def notes(result: CertifiedEnds) -> list[str]:
    return [*treatment_notes(result.treatment), *warning_notes(result)]
