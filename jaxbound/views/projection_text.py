"""Sliced and per-column certificates as text."""

import numpy as np

from jaxbound.assess.certify.marginal_results import (
    COLUMNS_SHOWN,
    ColumnCertificates,
    SlicedCertificate,
)
from jaxbound.views import text
from jaxbound.views.notes import conditions, family_notes, notes


def sliced_text(result: SlicedCertificate, with_notes: bool = True) -> str:
    ends = text.interval(result.lower, result.upper)
    lines = [
        f"The sliced distance is in {ends} {conditions(result)}",
        f"  estimate {text.nearest(result.estimate)}, over {result.num_directions} random "
        "directions. The upper end does not bound W1.",
    ]
    return "\n".join([*lines, *family_notes(result), *(notes(result) if with_notes else ())])


def columns_text(result: ColumnCertificates, with_notes: bool = True) -> str:
    rows = [["column", "lower", "upper", "estimate"]]
    for name, lower, upper, estimate in result.worst():
        ends = [text.round_down(lower), text.round_up(upper), text.nearest(estimate)]
        rows.append([text.plain(name), *ends])
    count = np.size(result.lower)
    summary = f"{np.count_nonzero(result.lower):,} of {count:,} columns certainly differ"
    if count > COLUMNS_SHOWN:
        summary += f"; the worst {COLUMNS_SHOWN} are shown"
    lines = [
        f"Each column's distance (W1 in that column alone), all at once {conditions(result)}",
        text.table(rows),
        f"{summary}. No upper end here bounds the joint W1.",
    ]
    return "\n".join([*lines, *family_notes(result), *(notes(result) if with_notes else ())])
