"""The page's badges and lists. Each is made from a report's grade, claims and sentences."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from jaxbound.assess.report.checks.result import Check
from jaxbound.assess.report.gate import GateDecision
from jaxbound.assess.report.parts import Finding
from jaxbound.assess.report.result import Report
from jaxbound.views.gate_text import GATE_WORDS
from jaxbound.views.report_words import measure

_OF_A_PART, _MOST_FOLDED = 4, 1000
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


def fold_findings(found: Sequence[Finding]) -> tuple[list[Finding], list[Finding], int]:
    """Return the first few of each part, those to fold away, and how many are left to the JSON."""
    shown: list[Finding] = []
    folded: list[Finding] = []
    counts = Counter[str]()
    for finding in found:
        counts[finding.part] += 1
        (shown if counts[finding.part] <= _OF_A_PART else folded).append(finding)
    return shown, folded[:_MOST_FOLDED], len(folded[_MOST_FOLDED:])


def suspicions(report: Report) -> list[Check]:
    """List the unproved checks that deserve a look: broken rules first, then plain excesses."""
    checks = [
        check
        for check in report.row_checks
        if check.notable
        and not check.proved
        and check.sample_count * check.num_data > check.data_count * check.num_samples
    ]
    rules, others = ([c for c in checks if c.breaks_rule == own] for own in (True, False))
    return rules + others[:_OF_A_PART]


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
