"""Reports as plain text: the answer first, then the findings, the intervals and the assumptions."""

from collections.abc import Iterable, Sequence

from jaxbound.assess.certify.certificate import Certificate
from jaxbound.assess.report.gate import Check
from jaxbound.assess.report.parts import ClassResult, ColumnResult, PairResult
from jaxbound.assess.report.result import Report, Reports
from jaxbound.views import text
from jaxbound.views.gate_text import GATE_WORDS
from jaxbound.views.report_words import measure
from jaxbound.views.text import percent, percent_down, percent_up

_OF_A_PART, _OF_A_PART_SIDE_BY_SIDE, _TABLE_ROWS, _PAIR_ROWS = 6, 2, 20, 3


def as_text(result: Report | Reports) -> str:
    paragraphs = _one(result) if isinstance(result, Report) else _several(result)
    paragraphs.append(_listed("Assumed:", result.assumptions))
    return "\n\n".join(filter(None, paragraphs))


def _listed(heading: str, lines: Iterable[str]) -> str:
    items = [f"  - {text.plain(line)}" for line in lines]
    return "\n".join([text.plain(heading), *items]) if items else ""


def _table(rows: Sequence[Sequence[str]]) -> str:
    return text.table([[text.plain(cell) for cell in row] for row in rows])


def _one(report: Report) -> list[str]:
    sizes = f"{report.num_data:,} rows of data against {report.num_samples:,} samples."
    calm = [] if report.copying is None or report.copying.detected else [report.copying.finding]
    return [
        text.plain(report.summary),
        _listed("Warning:", report.warnings),
        _listed("Proved wrong:", _findings(report, _OF_A_PART)),
        _listed("Proved right:", report.assurances),
        _listed("Copying:", calm),
        f"{sizes} {report.conditions}",
        _shares(report),
        _whole_rows(report),
        _listed("Notes:", [*_left_out(report), *unseen_notes(report), *report.notes]),
    ]


def _findings(report: Report, most: int) -> list[str]:
    """The first few of each part, so that many pairs do not bury the rest."""
    lines, counts = [], dict.fromkeys((finding.part for finding in report.findings), 0)
    for finding in report.findings:
        counts[finding.part] += 1
        if counts[finding.part] <= most:
            lines.append(str(finding))
    plurals = {"column": "columns", "pair": "pairs", "class": "classes"}
    more = [
        f"{count - most:,} more of the {plurals[part]}"
        for part, count in counts.items()
        if count > most
    ]
    return [*lines, f"And {text.listing(more)}: the page and the JSON have all."] if more else lines


def _shares(report: Report) -> str:
    if not report.columns:
        return ""
    heading = ["off by this share of rows", "type", "at least", "at most", "estimate"]
    columns = [(r.name, r.kind, r) for r in report.columns.values()]
    pairs = [(" and ".join(r.names), "pair", r) for r in report.pairs.values()]
    return _table(
        [heading, *_worst(columns, _TABLE_ROWS, "columns"), *_worst(pairs, _PAIR_ROWS, "pairs")]
    )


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


def _whole_rows(report: Report) -> str:
    detection = report.detection
    rows = [
        ["whole rows", "at least", "at most", "estimate"],
        ["detection", percent_down(detection.lower), "", percent(max(detection.estimate, 0))],
    ]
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


def _left_out(report: Report) -> list[str]:
    return [f"{name} was set aside: {reason}" for name, reason in report.set_aside.items()]


def unseen_notes(report: Report) -> list[str]:
    return [
        f"Only the samples have {text.listing(column.unseen)} in {column.name}, too seldom to "
        "prove a fault."
        for column in report.columns.values()
        if column.unseen and not column.events
    ]


def _several(reports: Reports) -> list[str]:
    first = reports.reports[0]
    rows = [["best first", measure(reports), "detection", "findings", "copying", "samples"]]
    for report in reports.values():
        lower, upper = reports.interval(report.name)
        ends = text.interval(lower, upper)
        if reports.ranked_by == "share":
            ends = f"off by {percent_down(lower)} to {percent_up(upper)} of rows"
        detection = f"at least {percent_down(report.detection.lower)}"
        counts = f"{len(report.findings):,}", alarm(report), f"{report.num_samples:,}"
        rows.append(
            [f"{report.name}{' (baseline)' * report.is_baseline}", ends, detection, *counts]
        )
    shared = [n for n in first.notes if all(n in report.notes for report in reports.values())]
    own = [
        f"{name}: {note}"
        for name, report in reports.items()
        for note in (*unseen_notes(report), *report.notes)
        if note not in shared
    ]
    return [
        text.plain(reports.summary),
        _listed("Warning:", (f"{r.name}: {w}" for r in reports.values() for w in r.warnings)),
        _table(rows),
        text.plain(reports.ranking),
        *(
            _listed(f"{name}:", _findings(report, _OF_A_PART_SIDE_BY_SIDE) or report.assurances)
            for name, report in reports.items()
        ),
        f"{first.num_data:,} rows of data. {reports.conditions} Detection is the share of samples "
        "that would have to change, to judge by a classifier.",
        _listed("Notes:", [*_left_out(first), *shared, *own]),
    ]


def alarm(report: Report) -> str:
    copying = report.copying
    if copying is None:
        return "not tested"
    if copying.detected:
        return "copies" if copying.copied else "leans"
    return "no alarm" if copying.can_tell else "cannot tell"


def gate_text(checks: Sequence[Check]) -> str:
    return "\n".join(text.plain(check_sentence(check)) for check in checks)


def check_sentence(check: Check) -> str:
    whose = "" if check.model is None else f"{check.model}: "
    return f"{whose}{GATE_WORDS[check.decision].capitalize()}: {_reason(check)}."


def _reason(check: Check) -> str:
    within = check.upper is None or check.limit is None or check.upper <= check.limit
    if check.decision == "undecided" and check.in_doubt and within:
        return "the warning above puts the guarantee in doubt"
    if check.limit is None or check.lower is None or check.upper is None:
        return {
            "pass": "no alarm on copying",
            "fail": "the test for copying raised an alarm",
            "undecided": "the test for copying cannot tell; more held-out rows would help",
        }[check.decision]
    if check.part == "share":
        ends = f"{percent_down(check.lower)} to {percent_up(check.upper)}"
        found = f"the worst column or pair is off by {ends} of rows"
        limit = f"{100 * check.limit:g}%"
    else:
        found, limit = (
            f"the distance is in {text.interval(check.lower, check.upper)}",
            f"{check.limit}",
        )
    more = "; more rows would narrow the interval" * (check.decision == "undecided")
    return f"{found}, and the limit is {limit}{more}"
