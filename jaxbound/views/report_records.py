"""Reports as JSON, and as a frame."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from jaxbound.assess.gate import worst
from jaxbound.assess.report.gate import LimitOutcome
from jaxbound.assess.report.parts import Statement, Worded
from jaxbound.assess.report.result import Report, Reports
from jaxbound.views.gate_text import GATE_WORDS
from jaxbound.views.records import fields_dict, jsonable
from jaxbound.views.report_text import alarm
from jaxbound.views.report_words import measure

if TYPE_CHECKING:
    import pandas as pd

_OF_A_PART = ("detected", "can_tell", "accuracy", "differs", "finding")
_OF_A_REPORT = ("grade", "claim", "worst_share", "leaves_out", "leaks", "conditions", "assumptions")
_NOT_RECORDED = ("name", "images", "pixels", "pairs", "classes", "examples", "private_images")


def part_record(result: Worded) -> dict[str, Any]:
    derived = {name: getattr(result, name) for name in _OF_A_PART if hasattr(result, name)}
    return fields_dict(result) | derived


def record(result: Report | Reports) -> dict[str, Any]:
    return _one(result) if isinstance(result, Report) else _several(result)


def _statement(found: Statement) -> dict[str, Any]:
    facts = {"part": found.part, "subject": found.subject, "claim": found.claim}
    return jsonable({"text": str(found), **facts})


def _one(report: Report) -> dict[str, Any]:
    findings = [
        _statement(found) | {"size": found.size, "examples": [*found.examples]}
        for found in report.findings
    ]
    assurances, inconclusive = report.assurances, report.inconclusive
    return (
        {"summary": str(report.summary), "findings": findings}
        | {"assurances": [*map(str, assurances)], "inconclusive": [*map(str, inconclusive)]}
        | {"statements": [*map(_statement, (report.summary, *assurances, *inconclusive))]}
        | {name: jsonable(getattr(report, name)) for name in _OF_A_REPORT}
        | {"name": None if report.name is None else str(report.name)}
        | fields_dict(report, without=_NOT_RECORDED)
        | {name: jsonable([*getattr(report, name).values()]) for name in ("pairs", "classes")}
    )


def _several(reports: Reports) -> dict[str, Any]:
    return {
        "summary": str(reports.summary),
        "delta": reports.delta,
        "conditions": reports.conditions,
        "ranked_by": reports.ranked_by,
        "ranking": [*map(str, reports)],
        "leader": None if reports.leader is None else str(reports.leader),
        "relations": [
            {"first": str(a), "relation": reports.relation(a, b), "second": str(b)}
            for a, b in itertools.combinations(reports, 2)
        ],
        "models": [*map(_one, reports.values())],
    }


def gate_record(outcomes: Sequence[LimitOutcome]) -> dict[str, Any]:
    decision = worst(outcome.decision for outcome in outcomes)
    checks = [
        own._asdict() | {"causes": [cause._asdict() for cause in own.causes], "reason": own.reason}
        for own in outcomes
    ]
    return {"decision": decision, "gate": GATE_WORDS[decision], "checks": jsonable(checks)}


def frame(result: Report | Reports) -> "pd.DataFrame":
    import pandas as pd

    reports = result.reports if isinstance(result, Reports) else (result,)
    return pd.DataFrame([*map(_row, reports)])


def _row(report: Report) -> dict[str, Any]:
    name, claim = "samples" if report.name is None else report.name, report.claim
    row: dict[str, Any] = {
        "model": name,
        "baseline": report.is_baseline,
        "measure": measure(report),
    }
    row |= {"estimate": claim.estimate, "lower": claim.lower, "upper": claim.upper}
    if report.columns:
        ends = ("estimate", "lower", "upper")
        row |= {f"distance_{end}": getattr(report.distance, end) for end in ends}
    if report.detection is not None:
        row["detection_lower"] = report.detection.lower
    if report.utility is not None:
        row |= {"utility_real": report.utility.real, "utility_synthetic": report.utility.synthetic}
    row |= {"grade": report.grade, "findings": len(report.findings), "copying": alarm(report)}
    row |= {"num_data": report.num_data, "num_samples": report.num_samples}
    return row | ({"leaves_out": "; ".join(report.leaves_out)} if report.leaves_out else {})
