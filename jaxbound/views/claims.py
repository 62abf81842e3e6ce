"""A claim's subject and assumption in words. Every view takes them from here."""

from jaxbound.assess.claim import Subject
from jaxbound.views import text

DIFFER = "The samples differ; more rows are needed to say by how much."
REPLAY = "The model may have seen these rows, and one that only replayed them would score well too."


def subject_words(subject: Subject) -> str:
    """Name the measure, and what it is between where that is not the rows as given.

    >>> subject_words(Subject("W1", clipped=True, joint=True))
    'W1 between the clipped, joint distributions'
    """
    traits = {"clipped": subject.clipped, "scaled": subject.scaled_by, "joint": subject.joint}
    traits |= {"rank-encoded": subject.ranked, "group-weighted": subject.grouped}
    kind = ", ".join(word for word, holds in traits.items() if holds)
    if not (kind or subject.features):
        return subject.measure
    laws = " ".join(filter(None, [kind, "features" if subject.features else "distributions"]))
    return f"{subject.measure} between the {laws}"


def assumption(subject: Subject) -> str:
    """State in one line what must be true of the rows."""
    units = "groups" if subject.grouped else "rows"
    unseen = "" if subject.seen else " that the model never saw"
    return (
        f"This assumes that the data's {units} are independent draws{unseen}, and that the "
        "samples are independent of each other."
    )


def scope_lines(subject: Subject, leaves_out: tuple[str, ...] = ()) -> list[str]:
    """Say which law a result speaks of, and what it leaves out."""
    lines = []
    if subject.grouped:
        lines.append(
            "The data's law is that of a random row of a random group, so one row of each group "
            "was drawn."
        )
    if subject.seen:
        lines.append(REPLAY)
    return lines + [f"Left out: {text.plain(part)}." for part in leaves_out]
