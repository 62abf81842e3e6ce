"""Reports as JSON."""

import itertools
from collections.abc import Sequence
from typing import Any

from jaxbound.assess.gate import worst
from jaxbound.assess.report.gate import Check
from jaxbound.assess.report.parts import Worded
from jaxbound.assess.report.result import Report, Reports
from jaxbound.views.gate_text import GATE_WORDS
from jaxbound.views.records import fields_dict, jsonable

_OF_A_PART = ("detected", "can_tell", "accuracy", "differs", "finding")
_OF_A_REPORT = ("summary", "worst_share", "assurances", "conditions", "assumptions")


def part_record(result: Worded) -> dict[str, Any]:
    derived = {name: getattr(result, name) for name in _OF_A_PART if hasattr(result, name)}
    return fields_dict(result) | derived


def record(result: Report | Reports) -> dict[str, Any]:
    return _one(result) if isinstance(result, Report) else _several(result)


def _one(report: Report) -> dict[str, Any]:
    findings = [
        {"text": str(found), "part": found.part, "subject": [*found.subject], "size": found.size}
        for found in report.findings
    ]
    return (
        {name: jsonable(getattr(report, name)) for name in _OF_A_REPORT}
        | {"findings": findings, "name": None if report.name is None else str(report.name)}
        | fields_dict(report, without=("name", "images", "pixels", "pairs", "classes"))
        | {name: jsonable([*getattr(report, name).values()]) for name in ("pairs", "classes")}
    )


def _several(reports: Reports) -> dict[str, Any]:
    return {
        "summary": reports.summary,
        "delta": reports.delta,
        "conditions": reports.conditions,
        "ranked_by": reports.ranked_by,
        "ranking": [*map(str, reports)],
        "relations": [
            {"first": str(a), "relation": reports.relation(a, b), "second": str(b)}
            for a, b in itertools.combinations(reports, 2)
        ],
        "models": [*map(_one, reports.values())],
    }


def gate_record(checks: Sequence[Check]) -> dict[str, Any]:
    decision = worst(check.decision for check in checks)
    return {
        "decision": decision,
        "gate": GATE_WORDS[decision],
        "checks": [check._asdict() for check in checks],
    }
