"""A report as one HTML page that needs nothing else: no network, no script and no other file."""

import datetime
import functools
from collections.abc import Mapping

import jinja2
import markupsafe

from jaxbound.certificates.claim import subject_words
from jaxbound.reports import page_parts, summary
from jaxbound.reports import text as report_text
from jaxbound.reports.claims import distance_words
from jaxbound.reports.gate import GateDecision
from jaxbound.reports.verdict import Lineup, Verdict, each_of
from jaxbound.runtime import text
from jaxbound.runtime.files import PathLike, atomic_path


def write_page(
    result: Verdict | Lineup,
    path: PathLike,
    gate: GateDecision | None,
    show_rows: bool,
    files: Mapping[str, str],
) -> None:
    """Write the whole document. ``Report.to_html`` describes the arguments."""
    page = _render("page.html", result, gate, show_rows, files)
    with atomic_path(path) as temporary:
        temporary.write_text(page, encoding="utf-8")


def notebook_html(result: Verdict | Lineup) -> str:
    """Return one element, whose styles apply inside it only."""
    return _render("body.html", result, None, False, {})


def _render(
    template: str,
    result: Verdict | Lineup,
    gate: GateDecision | None,
    show_rows: bool,
    files: Mapping[str, str],
) -> str:
    page = _environment().get_template(template)
    return page.render(
        result=result,
        several=isinstance(result, Lineup),
        reports=each_of(result),
        gate=gate,
        show_rows=show_rows,
        files=files,
        date=datetime.date.today().isoformat(),
    )


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxbound.reports"),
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
        capital=text.capital,
        count="{:,}".format,
        place="{:.2%}".format,
    )
    environment.globals.update(
        view=page_parts,
        alarm=report_text.alarm,
        distance_words=distance_words,
        subject_words=subject_words,
        words=summary,
    )
    return environment


def _visible(value: object) -> object:
    """Escaping keeps users' text from being markup; this keeps it from hiding or reordering."""
    if isinstance(value, str) and not isinstance(value, markupsafe.Markup):
        return text.plain(value)
    return value
