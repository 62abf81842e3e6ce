"""Certificates and comparisons as JSON."""

from typing import Any

from jaxbound.assess.certify.certificate import Certificate
from jaxbound.assess.certify.comparison import Comparison
from jaxbound.distances.distance import Estimate
from jaxbound.views.comparison_text import settled
from jaxbound.views.gate_text import GATE_WORDS
from jaxbound.views.records import fields_dict, jsonable

_DERIVED = (
    "differs",
    "assumption",
    "verdict",
    "grade",
    "summary",
    "cautions",
    "basis",
    "decision",
    "forecast",
)


def certificate_record(result: Certificate) -> dict[str, Any]:
    absent = [name for name in ("sliced", "per_column") if getattr(result, name) is None]
    record = fields_dict(result, without=("preview", "outlook", "test_rejects", *absent))
    return record | {name: jsonable(getattr(result, name)) for name in _DERIVED} | _gate(result)


def comparison_record(comparison: Comparison) -> dict[str, Any]:
    return {
        "delta": comparison.delta,
        "distance": comparison.distance,
        "subject": jsonable(comparison.certificates[0].subject),
        "paired": comparison.paired,
        "columns": jsonable(comparison.certificates[0].columns),
        "summary": settled(comparison),
        "ranking": [str(name) for name in comparison.ranking],
        "models": [{"name": str(name), **comparison[name].to_dict()} for name in comparison.names],
        "relations": [
            {"first": str(a), "relation": relation, "second": str(b)}
            | {"forecast": jsonable(comparison.forecast(a, b))}
            | {"lead": max(comparison.lead(a, b), comparison.lead(b, a))}
            | {"squared_difference": _estimate(comparison.squared_difference(a, b))}
            for a, relation, b in comparison.relations
        ],
        "decision": comparison.decision,
    } | _gate(comparison)


def _estimate(estimate: Estimate | None) -> dict[str, Any] | None:
    return None if estimate is None else jsonable(estimate._asdict())


def _gate(result: Certificate | Comparison) -> dict[str, str]:
    return {} if result.decision is None else {"gate": GATE_WORDS[result.decision]}
