"""A report as one HTML page that needs nothing else: no network, no script and no other file."""

import dataclasses
import datetime
import functools
from collections.abc import Mapping

import jinja2
import markupsafe
import numpy as np

from jaxbound.certificates.claim import subject_words
from jaxbound.reports import page_parts, summary
from jaxbound.reports import text as report_text
from jaxbound.reports.claims import distance_words
from jaxbound.reports.gate import GateDecision
from jaxbound.reports.verdict import Lineup, Verdict, each_of
from jaxbound.runtime import text
from jaxbound.runtime.files import PathLike, atomic_path


def as_shown(result: Verdict | Lineup, show_rows: bool) -> Verdict | Lineup:
    """Return the result with all that its page shows, and nothing that the page must withhold."""
    shown = _revealed if show_rows else _withheld
    if isinstance(result, Lineup):
        return dataclasses.replace(result, reports=tuple(map(shown, result.reports)))
    return shown(result)


def _revealed(report: Verdict) -> Verdict:
    checks = (dataclasses.replace(c, examples=c.revealed_examples) for c in report.checks)
    return dataclasses.replace(report, checks=tuple(checks))


def _withheld(report: Verdict) -> Verdict:
    if (copying := report.copying) is not None:  # a file's name may identify a person
        matches = (
            dataclasses.replace(match, sample_name=None, training_name=None)
            for match in copying.matches
        )
        copying = dataclasses.replace(copying, matches=tuple(matches))
    return dataclasses.replace(report, copying=copying, images=report.images and _fresh(report))


def _fresh(report: Verdict) -> dict[str, list[np.ndarray]]:
    """Keep only the samples that were searched for among the real images, and not found."""
    images = report.images or {}
    return {
        role: [image for image, repeat in zip(images[role], repeats, strict=True) if not repeat]
        for role, repeats in report.private_images.items()
        if role in images
    }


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
    result = as_shown(result, show_rows)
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
