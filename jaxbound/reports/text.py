"""Reports as plain text, as JSON and as a frame."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from jaxbound.certificates.certificate import Certificate
from jaxbound.reports import verdict as words
from jaxbound.reports.parts import ClassResult, ColumnResult, PairResult
from jaxbound.reports.verdict import Lineup, Verdict, data_size, measure
from jaxbound.runtime import text
from jaxbound.runtime.text import fields_dict, jsonable, percent, percent_down, percent_up

_SIDE_BY_SIDE, _TABLE_ROWS, _PAIR_ROWS = 2, 20, 3
_IN_BRIEF = ("exact", "identifier")  # the repeats that are listed for each of several models
_PLURALS = {"column": "columns", "pair": "pairs", "class": "classes", "check": "checks"}
_VERDICTS = ("grade", "leaks", "claim", "worst_share", "leaves_out", "assurances", "inconclusive")
_NOT_RECORDED = ("name", "images", "pixels", "pairs", "classes", "examples", "files")


def as_text(result: Verdict | Lineup) -> str:
    paragraphs = _one(result) if isinstance(result, Verdict) else _several(result)
    paragraphs.append(_listed("Assumed:", words.assumptions(result)))
    return "\n\n".join(filter(None, paragraphs))


def _listed(heading: str, lines: Iterable[str]) -> str:
    items = [f"  - {text.plain(line)}" for line in lines]
    return "\n".join([text.plain(heading), *items]) if items else ""


def _table(rows: Sequence[Sequence[str]]) -> str:
    return text.table([[text.plain(cell) for cell in row] for row in rows])


def _one(report: Verdict) -> list[str]:
    counted = [check.finding for check in words.suspicions(report) if check.kind != "repeat"]
    repeats = [c.finding for c in report.checks if c.kind == "repeat" and not c.proved]
    if (copying := report.copying) and copying.can_tell and not copying.detected:
        repeats.append(copying.finding)  # no finding has shown these counts
    utility = [] if report.utility is None else [report.utility.summary, *report.utility.notes]
    return [
        "\n".join([words.summary(report), *words.scope(report)]),
        _listed("Warning:", report.warnings),
        _listed("Proved wrong:", _findings(report, words.FIRST_FINDINGS, with_examples=True)),
        _listed("Counted, but not proved:", words.counted_facts(report) + counted),
        _listed("Proved right:", report.assurances),
        _listed("Not settled:", report.inconclusive),
        _listed("Leaks:", repeats),
        _listed("Utility:", utility),
        f"{data_size(report)} against {report.num_samples:,} samples. {words.conditions(report)}",
        _shares(report),
        _whole_rows(report),
        _listed("Notes:", report.notes),
    ]


def _findings(report: Verdict, most: int, with_examples: bool = False) -> list[str]:
    shown, folded = words.first_findings(report, most)
    lines = []
    for finding in shown:
        examples = finding.examples[:2] if with_examples and finding.check else ()
        lines.append(f"{finding} Such as: {'; '.join(examples)}." if examples else str(finding))
    counts = Counter(finding.part for finding in folded)
    more = [f"{count:,} more on {_PLURALS.get(part, part)}" for part, count in counts.items()]
    return [*lines, f"And {text.listing(more)}: the page and the JSON have all."] if more else lines


def _shares(report: Verdict) -> str:
    if not report.columns:
        return ""
    heading = ["off by this fraction of rows", "type", "at least", "at most", "estimate"]
    columns = [(r.name, r.kind, r) for r in report.columns.values()]
    pairs = [(" and ".join(r.names), "pair", r) for r in report.pairs.values()]
    rows = _worst(columns, _TABLE_ROWS, "columns") + _worst(pairs, _PAIR_ROWS, "pairs")
    return _table([heading, *rows])


def _worst(
    named: Sequence[tuple[str, str, ColumnResult | PairResult]], most: int, plural: str
) -> list[list[str]]:
    named = sorted(named, key=lambda entry: (-entry[2].lower, -entry[2].upper))
    rows = [
        [name, kind, percent_down(r.lower), percent_up(r.upper), percent(r.estimate)]
        for name, kind, r in named[:most]
    ]
    if uppers := [result.upper for _, _, result in named[most:]]:
        rows.append([f"{len(uppers):,} more of the {plural}", "", "", percent_up(max(uppers)), ""])
    return rows


def _whole_rows(report: Verdict) -> str:
    things = "whole rows" if report.unit == "rows" else report.unit
    rows = [[things, "at least", "at most", "estimate"]]
    if (detection := report.detection) is not None:
        estimate = percent(max(detection.estimate, 0))
        rows.append(["detection", percent_down(detection.lower), "", estimate])
    classes = sorted(report.classes.values(), key=lambda r: (-r.lower, -r.upper))
    named: list[tuple[str, Certificate | ClassResult]]
    named = [(report.distance.title.removeprefix("the "), report.distance)]
    named += [(f"  in class {result.label}", result) for result in classes[:_TABLE_ROWS]]
    for name, found in named:
        estimate = "" if found.estimate is None else text.nearest(found.estimate)
        rows.append([name, text.round_down(found.lower), text.round_up(found.upper), estimate])
    if rest := classes[_TABLE_ROWS:]:
        upper = text.round_up(max(result.upper for result in rest))
        rows.append([f"  in {len(rest):,} more", "", upper, ""])
    return _table(rows)


def _several(reports: Lineup) -> list[str]:
    first = reports.reports[0]
    rows = [_side_by_side(report, reports) for report in reports.values()]
    heading = [name for name in rows[0] if any(row[name] for row in rows)]
    on_detection = ""
    if first.detection is not None:
        on_detection = " Detection is the fraction of samples that a classifier shows must change."
    return [
        words.summary(reports),
        _listed("Warning:", (f"{r.name}: {w}" for r in reports.values() for w in r.warnings)),
        _table([heading, *([row[name] for name in heading] for row in rows)]),
        words.ranking(reports),
        *(_listed(f"{name}:", _in_brief(report)) for name, report in reports.items()),
        f"{data_size(first)}. {words.conditions(reports)}{on_detection}",
        _listed("Notes:", words.merged_notes(reports.reports, with_scope=True)),
    ]


def _side_by_side(report: Verdict, reports: Lineup) -> dict[str, str]:
    claim, detection, utility = report.claim, report.detection, report.utility
    ends, estimate = text.interval(claim.lower, claim.upper), text.nearest(claim.estimate)
    if report.columns:
        ends = f"off by {percent_down(claim.lower)} to {percent_up(claim.upper)} of rows"
        estimate = percent(claim.estimate)
    return {
        "by estimate": f"{report.name} (baseline)" if report.is_baseline else str(report.name),
        "estimate": estimate,
        measure(reports): ends,
        "detection": "" if detection is None else f"at least {percent_down(detection.lower)}",
        "findings": f"{len(report.findings):,}",
        "copying": alarm(report),
        "utility (estimate)": f"{utility.metric} {utility.synthetic:.3f}" if utility else "",
        "samples": f"{report.num_samples:,}",
    }


def _in_brief(report: Verdict) -> list[str]:
    found = _findings(report, _SIDE_BY_SIDE) or [*report.assurances, *report.inconclusive]
    unproved = [c for c in report.checks if c.sample_count and not c.proved]
    found += words.counted_facts(report)
    return found + [c.finding for c in unproved if c.breaks_rule or c.variant in _IN_BRIEF]


def alarm(report: Verdict) -> str:
    """What the tests for copying found, in a word or two."""
    copying = report.copying
    proved = {check.variant for check in report.checks if check.copying}
    if copying is not None and copying.shows_copies:
        return "copies"
    if report.repeats_training:
        return "repeats" if "exact" in proved else "too near"
    if report.leaks:
        return "leaks"
    if any(check.repeats_rows for check in report.checks) or (copying and copying.lacks_variety):
        return "low variety"
    if copying is None:
        return "no repeats proved" if report.subject.seen else "not tested"
    if copying.leaning:
        return "leans"
    return "no alarm" if copying.can_tell else "cannot tell"


def record(report: Verdict | Lineup) -> dict[str, Any]:
    if isinstance(report, Lineup):
        return {
            "summary": str(words.summary(report)),
            "delta": report.delta,
            "conditions": words.conditions(report),
            "ranked_by": report.ranked_by,
            "ranking": [*map(str, report)],
            "leader": None if report.leader is None else str(report.leader),
            "relations": [
                {"first": str(a), "relation": report.relation(a, b), "second": str(b)}
                for a, b in itertools.combinations(report, 2)
            ],
            "models": [*map(record, report.values())],
        }
    facts = ("part", "kind", "subject", "claim", "size", "examples")
    findings = [
        {"text": str(found)} | {name: jsonable(getattr(found, name)) for name in facts}
        for found in report.findings
    ]
    return (
        {"summary": str(words.summary(report)), "findings": findings}
        | {name: jsonable(getattr(report, name)) for name in _VERDICTS}
        | {"conditions": words.conditions(report), "assumptions": [*words.assumptions(report)]}
        | {"name": None if report.name is None else str(report.name)}
        | fields_dict(report, without=_NOT_RECORDED)
        | {name: jsonable([*getattr(report, name).values()]) for name in ("pairs", "classes")}
    )


def frame_row(report: Verdict) -> dict[str, Any]:
    name, claim = "samples" if report.name is None else report.name, report.claim
    row: dict[str, Any] = {"model": name, "baseline": report.is_baseline}
    row["measure"] = measure(report)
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
