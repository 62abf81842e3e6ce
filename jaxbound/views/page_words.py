"""The page's badges and lists. Each is made from a report's grade, claims and sentences."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from jaxbound.assess.report.checks.result import Check
from jaxbound.assess.report.gate import GateDecision
from jaxbound.assess.report.parts import Finding
from jaxbound.assess.report.result import Report
from jaxbound.views.gate_text import GATE_WORDS
from jaxbound.views.report_words import measure

_OF_A_PART, _OF_A_CHECK, _MOST_FOLDED = 4, 2, 1000
_MARKS = {"pass": "✓", "fail": "✕", "undecided": "?"}


class Badge(NamedTuple):
    tone: str  # "good", "wrong", "doubt" or "plain"; only the first is green
    words: str


def badge(report: Report) -> Badge:
    count = len(report.findings)
    if report.grade == "good":
        examined = ", as far as examined" if report.unexamined else ""
        return Badge("good", f"✓ Close, by {measure(report)}{examined}")
    if report.grade == "wrong":
        return Badge("wrong", "✕ 1 finding" if count == 1 else f"✕ {count:,} findings")
    return Badge("doubt", "! In doubt" if report.grade == "doubt" else "? Not settled")


def gate_badge(decision: GateDecision, reports: Sequence[Report]) -> Badge:
    """A wide limit can be passed by poor samples, so a pass alone is not green."""
    good = all(report.grade == "good" for report in reports if not report.is_baseline)
    tone = {"pass": "good" if good else "plain", "fail": "wrong", "undecided": "doubt"}[decision]
    return Badge(tone, f"{_MARKS[decision]} Gate {GATE_WORDS[decision]}")


def label(finding: Finding) -> str:
    return finding.part if finding.check is None else finding.check.kind


def fold_findings(found: Sequence[Finding]) -> tuple[list[Finding], list[Finding], int]:
    """Return the first few of each kind, those to fold away, and how many are left to the JSON."""
    shown: list[Finding] = []
    folded: list[Finding] = []
    counts = Counter[str]()
    for finding in found:
        counts[kind := label(finding)] += 1
        most = _OF_A_PART if kind in (finding.part, "rule", "repeat") else _OF_A_CHECK
        (shown if counts[kind] <= most else folded).append(finding)
    return shown, folded[:_MOST_FOLDED], len(folded[_MOST_FOLDED:])


def suspicions(report: Report) -> list[Check]:
    """List the unproved checks that deserve a look: broken rules first, then plain excesses."""
    checks = [check for check in report.row_checks if check.notable and not check.proved]
    excesses = [check for check in checks if _stands_out(check) and not check.breaks_rule]
    return [check for check in checks if check.breaks_rule] + excesses[:_OF_A_PART]


def _stands_out(check: Check) -> bool:
    """Real rows have near copies too, so about as many among the samples are left to the detail."""
    expected = check.data_count * check.num_samples / check.num_data
    return check.sample_count > expected + 4 * math.sqrt(expected)


def not_examined(report: Report) -> list[str]:
    reasons = {f"the column {name}": f" ({why})" for name, why in report.set_aside.items()}
    parts = [f"{part}{reasons.get(part, '')}" for part in report.leaves_out]
    if report.copying is None and not report.subject.seen:
        parts.append(
            f"copying: its tests need the training {report.unit}, and samples that replay those "
            "can pass every other test here"
        )
    if report.columns and report.utility is None:
        parts.append("utility: no column to predict was named (--target)")
    return parts


def notes(reports: Sequence[Report]) -> list[str]:
    """List the notes that all reports have, once, and the others under their model's name."""
    shared = [note for note in reports[0].notes if all(note in own.notes for own in reports)]
    own = [f"{r.name}: {note}" for r in reports for note in r.notes if note not in shared]
    return shared + own
