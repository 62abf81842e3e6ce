"""A report as one HTML page that needs nothing else: no network, no script and no other file."""

import datetime
import functools
from collections.abc import Mapping

import jinja2
import markupsafe

from jaxbound.assess.report.gate import Limits
from jaxbound.assess.report.result import Report, Reports
from jaxbound.runtime.atomic import PathLike, atomic_path
from jaxbound.views import page_charts, page_pictures, page_words, report_text, text
from jaxbound.views.claims import scope_lines, subject_words
from jaxbound.views.page_privacy import as_shown
from jaxbound.views.report_statements import distance_words
from jaxbound.views.report_words import data_size, measure


def write_page(
    result: Report | Reports,
    path: PathLike,
    *,
    limits: Limits | None = None,
    show_rows: bool = False,
    files: Mapping[str, str] | None = None,
) -> None:
    """Write the whole document. ``Report.to_html`` describes the arguments."""
    page = _render("page.html", result, limits, show_rows, files)
    with atomic_path(path) as temporary:
        temporary.write_text(page, encoding="utf-8")


def notebook_html(result: Report | Reports) -> str:
    """Return one element, whose styles apply inside it only."""
    return _render("body.html", result, None, False, None)


def _render(
    template: str,
    result: Report | Reports,
    limits: Limits | None,
    show_rows: bool,
    files: Mapping[str, str] | None,
) -> str:
    result = as_shown(result, show_rows)
    page = _environment().get_template(template)
    return page.render(
        result=result,
        several=isinstance(result, Reports),
        reports=result.reports if isinstance(result, Reports) else (result,),
        gate=None if limits is None else result.decide(limits),
        show_rows=show_rows,
        files=files or {},
        date=datetime.date.today().isoformat(),
    )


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
        capital=text.capital,
        count="{:,}".format,
        place="{:.2%}".format,
    )
    environment.globals.update(
        charts=page_charts,
        pictures=page_pictures,
        words=page_words,
        alarm=report_text.alarm,
        distance_words=distance_words,
        subject_words=subject_words,
        scope_lines=scope_lines,
        data_size=data_size,
        measure=measure,
    )
    return environment


def _visible(value: object) -> object:
    """Escaping keeps users' text from being markup; this keeps it from hiding or reordering."""
    if isinstance(value, str) and not isinstance(value, markupsafe.Markup):
        return text.plain(value)
    return value
