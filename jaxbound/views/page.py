"""A report as one HTML page that needs nothing else: no network, no script and no other file."""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import markupsafe

from jaxbound.assess.report.gate import Limits
from jaxbound.assess.report.parts import Finding
from jaxbound.assess.report.result import Report, Reports
from jaxbound.runtime.atomic import PathLike, atomic_path
from jaxbound.views import page_charts, page_pictures, report_text, report_words, text
from jaxbound.views.report_statements import distance_words

_OF_A_PART, _MOST_FOLDED = 4, 1000


def page_html(result: Report | Reports) -> str:
    """The whole document."""
    return _render("page.html", result)


def notebook_html(result: Report | Reports) -> str:
    """One element, whose styles apply inside it only."""
    return _render("body.html", result)


def write_page(
    result: Report | Reports,
    path: PathLike,
    *,
    limits: Limits | None = None,
    show_rows: bool = False,
    files: Mapping[str, str] | None = None,
) -> None:
    page = page_html(result)
    with atomic_path(path) as temporary:
        temporary.write_text(page, encoding="utf-8")


def _render(template: str, result: Report | Reports) -> str:
    several = isinstance(result, Reports)
    reports = result.reports if isinstance(result, Reports) else (result,)
    notes = [report.notes for report in reports]
    shared = [note for note in notes[0] if all(note in own for own in notes)]
    own = [
        f"{report.name}: {note}"
        for report, its_notes in zip(reports, notes, strict=True)
        for note in its_notes
        if note not in shared
    ]
    context = {"result": result, "several": several, "reports": reports, "notes": shared + own}
    return _environment().get_template(template).render(context)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxbound.views"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        percent=text.percent,
        percent_up=text.percent_up,
        percent_down=text.percent_down,
        nearest=text.nearest,
        round_up=text.round_up,
        round_down=text.round_down,
        confidence=text.confidence,
        count="{:,}".format,
        place="{:.2%}".format,
    )
    environment.globals.update(
        charts=page_charts,
        pictures=page_pictures,
        alarm=report_text.alarm,
        distance_words=distance_words,
        measure=report_words.measure,
        fold_findings=_fold_findings,
    )
    return environment


def _visible(value: Any) -> Any:
    """Escaping keeps users' text from being markup; this keeps it from hiding or reordering."""
    if isinstance(value, str) and not isinstance(value, markupsafe.Markup):
        return text.plain(value)
    return value


def _fold_findings(found: Sequence[Finding]) -> tuple[list[Finding], list[Finding], int]:
    """The first few of each part, those to fold away, and how many are left to the JSON."""
    shown: list[Finding] = []
    folded: list[Finding] = []
    counts = Counter[str]()
    for finding in found:
        counts[finding.part] += 1
        (shown if counts[finding.part] <= _OF_A_PART else folded).append(finding)
    return shown, folded[:_MOST_FOLDED], len(folded[_MOST_FOLDED:])
