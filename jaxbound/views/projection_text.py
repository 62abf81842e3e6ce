"""Sliced and per-column certificates as text."""

import numpy as np

from jaxbound.assess.certify.marginals import (
    COLUMNS_SHOWN,
    ColumnCertificates,
    SlicedCertificate,
)
from jaxbound.assess.result import CertifiedEnds
from jaxbound.views import text
from jaxbound.views.claims import subject_words
from jaxbound.views.notes import conditions, family_notes, notes


def sliced_text(result: SlicedCertificate, with_notes: bool = True) -> str:
    ends = text.interval(result.lower, result.upper)
    lines = [
        f"{text.capital(subject_words(result.subject))} is in {ends} {conditions(result)}",
        f"  estimate {text.nearest(result.estimate)}, over {result.num_directions} random "
        "directions. The upper end does not bound W1.",
    ]
    return "\n".join([*lines, *family_notes(result), *(_small_print(result) if with_notes else ())])


def _small_print(result: CertifiedEnds) -> list[str]:
    return [result.assumption, *notes(result)]


def columns_text(result: ColumnCertificates, with_notes: bool = True) -> str:
    rows = [["column", "lower", "upper", "estimate"]]
    for name, lower, upper, estimate in result.worst():
        ends = [text.round_down(lower), text.round_up(upper), text.nearest(estimate)]
        rows.append([text.plain(name), *ends])
    count = np.size(result.lower)
    summary = f"{np.count_nonzero(result.lower):,} of {count:,} columns certainly differ"
    if count > COLUMNS_SHOWN:
        summary += f"; the {COLUMNS_SHOWN} with the highest lower ends are shown"
    lines = [
        f"{text.capital(subject_words(result.subject))} (W1 in that column alone), all at once "
        f"{conditions(result)}",
        text.table(rows),
        f"{summary}. No upper end here bounds the joint W1.",
    ]
    return "\n".join([*lines, *family_notes(result), *(_small_print(result) if with_notes else ())])
