"""Checks and utility, as sentences and as JSON values."""

import dataclasses
import math
from typing import Any

from jaxbound.assess.report.checks.result import Check
from jaxbound.assess.report.utility import Utility
from jaxbound.views import text

_MOST_ROWS = 1000
_CAVEATS = {
    **dict.fromkeys(
        ("exact", "near"),
        "Copying does that, and so can a model that only keeps rare categories' frequencies.",
    ),
    "identifier": "If they are mere row numbers, exclude= (--exclude) leaves the column out.",
    "held-out": "A model that was fitted before the split does that.",
}
_LACKS_VARIETY = "They repeat common rows, or a few, as a model with too little variety does."


def check_sentence(check: Check) -> str:
    """Give a check's counts, and say what they prove."""
    counts = (
        f"{_count(check.sample_count, check.num_samples, 'samples')} {check.event}, against "
        f"{_count(check.data_count, check.num_data, f'real {check.unit}')}"
    )
    if not check.proved:
        if check.breaks_rule:
            return f"{counts}. No real row breaks it: that is a count, not a proof (not proved)."
        return f"{counts}; an excess is not proved."
    sentence = f"{counts}: an excess of at least {text.percent_down(check.lower)} of {check.unit}."
    if check.kind != "repeat":
        return sentence
    if check.copying and not check.columns:  # images have no categories
        return sentence
    return f"{sentence} {_LACKS_VARIETY if check.lacks_variety else _CAVEATS[check.variant]}"


def _count(count: int, total: int, noun: str) -> str:
    share = f" ({text.percent(count / total)})" if count else ""
    return f"{count:,} of {total:,} {noun}{share}"


def check_record(check: Check) -> dict[str, Any]:
    """Return a check's fields, with the first thousand of its rows and its safe examples."""
    record = {field.name: getattr(check, field.name) for field in dataclasses.fields(check)}
    del record["revealed_examples"]
    return record | {
        "columns": [*check.columns],
        "rows": check.rows[:_MOST_ROWS].tolist(),
        "examples": [*check.examples],
        "proved": check.proved,
        "copying": check.copying,
        "finding": check.finding,
    }


def utility_sentence(utility: Utility) -> str:
    """Give both scores, and call them estimates."""
    if math.isnan(utility.real):
        return f"Utility cannot be estimated: {utility.target} does not vary in the scored rows."
    return (
        f"Predicting {utility.target} on {utility.num_scored:,} real rows, a model trained on "
        f"samples has {utility.metric} {utility.synthetic:.3f}, and one trained on real rows "
        f"{utility.real:.3f}; a constant gets {utility.chance:.3g}. Over those rows, the "
        f"difference has a standard error of {utility.standard_error:.2g}. These are estimates, "
        "with no guarantee."
    )


def utility_record(utility: Utility) -> dict[str, Any]:
    """Return a utility's fields, with ``None`` for a score that is undefined."""
    record = {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in dataclasses.asdict(utility).items()
    }
    return record | {"notes": [*utility.notes], "summary": utility.summary}
