"""The one step between a result and its text, JSON or page: what must not be shown is taken out."""

import dataclasses
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import PurePath
from typing import Any, TypeVar

from jaxbound.reports.parts import Pairs
from jaxbound.reports.rare_values import public
from jaxbound.reports.verdict import Lineup, Verdict, each_of
from jaxbound.runtime import text
from jaxbound.tables.sensitive import rare_note

Result = TypeVar("Result", bound=Verdict | Lineup)


def redacted(result: Result, show_rows: bool = False) -> Result:
    """Return the result with no identifier, rare value, image, image's name or absolute path.

    With ``show_rows`` nothing is taken out, and the checks' examples show whole cells.
    """
    reports = tuple(map(_revealed if show_rows else _withheld, each_of(result)))
    shown = replace(result, reports=reports) if isinstance(result, Lineup) else reports[0]
    names = (name for own in reports for name in (own.name, own.features, *own.files))
    return shown if show_rows else scrubbed(shown, names)  # type: ignore[return-value]


def _revealed(report: Verdict) -> Verdict:
    checks = (replace(c, examples=c.revealed_examples) for c in report.checks)
    return replace(report, checks=tuple(checks))


def _withheld(report: Verdict) -> Verdict:
    """No search finds every copy of a real image, so no sample's thumbnail is kept either."""
    if (copying := report.copying) is not None:
        matches = (replace(m, sample_name=None, training_name=None) for m in copying.matches)
        copying = replace(copying, matches=tuple(matches))
    if (examples := report.distance.examples) is not None:
        examples = replace(examples, lacking_names=None, unlikely_names=None)
    note = rare_note(report.rare_rows, "are rounded (~) or withheld", report.subject.grouped)
    return replace(
        report,
        copying=copying,
        distance=replace(report.distance, examples=examples, preview=None),
        images=report.images and {},
        notes=(*report.notes, f"{text.capital(note)}.") if note else report.notes,
    )


def scrubbed(value: Any, names: Iterable[object]) -> Any:
    """Replace private values all through a value, and shorten those names that are full paths."""
    paths = {str(name) for name in names if os.path.isabs(str(name))}
    short = {path: _shortened(path, paths) for path in sorted(paths, key=len, reverse=True)}
    done: dict[int, tuple[Any, Any]] = {}  # the pairs share their clauses

    def scrub(item: Any) -> Any:
        item = public(item)
        if isinstance(item, str | PurePath):
            for path in (path for path in short if path in str(item)):
                item = str(item).replace(path, short[path])
        elif isinstance(item, Pairs):
            return Pairs([*map(scrub, item.values())])
        elif isinstance(item, dict):
            return type(item)((scrub(key), scrub(own)) for key, own in item.items())
        elif type(item) in (tuple, list):
            parts = [*map(scrub, item)]
            return (
                item if all(a is b for a, b in zip(parts, item, strict=True)) else type(item)(parts)
            )
        elif dataclasses.is_dataclass(item) and not isinstance(item, type):
            if id(item) not in done:
                old = {f.name: getattr(item, f.name) for f in dataclasses.fields(item) if f.init}
                new = {name: own for name in old if (own := scrub(old[name])) is not old[name]}
                done[id(item)] = item, replace(item, **new) if new else item
            return done[id(item)][1]
        return item

    return scrub(value)


def _shortened(path: str, paths: Iterable[str]) -> str:
    """Keep the file's name, and as many folders as tell it from others of that name."""
    name = PurePath(path).name
    folders = [os.path.dirname(own) for own in paths if PurePath(own).name == name]
    return os.path.relpath(path, os.path.commonpath(folders))
