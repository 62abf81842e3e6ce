"""What ``report`` returns, and the one step of redaction before its text, JSON or page."""

import dataclasses
import functools
import operator
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, cast

from jaxbound.reports import page, text
from jaxbound.reports import verdict as words
from jaxbound.reports.claims import Statement
from jaxbound.reports.gate import GateDecision, Limits, decide
from jaxbound.reports.parts import Pairs
from jaxbound.reports.rare_values import exact, public
from jaxbound.reports.verdict import Lineup, Verdict, each_of
from jaxbound.runtime.files import PathLike, atomic_path
from jaxbound.runtime.text import capital, frame_of
from jaxbound.tables.sensitive import rare_note

if TYPE_CHECKING:
    import pandas as pd


class Shown:
    """The gate, the text, the page and the JSON of :class:`Report` and :class:`Reports`."""

    @functools.cached_property
    def _result(self) -> Verdict | Lineup:
        return redacted(self)

    def _shown(self, show_rows: bool) -> Verdict | Lineup:
        return redacted(self, True) if show_rows else self._result

    def gate(
        self,
        max_share: float | None = None,
        max_distance: float | None = None,
        copying: str | None = None,
        *,
        strict: bool = False,
        min_utility: float | None = None,
        ignore_detection: bool = False,
    ) -> GateDecision:
        """Decide whether the samples may be released. A warning prevents a pass.

        Args:
            max_share: the most that any column or pair may be off by, as a fraction of rows. It is
                undecided while a column that was set aside may be a quantity, and while detection
                or a check proves a larger fraction of rows wrong.
            max_distance: the most that the kernel distance may be. Both apply in each class too.
            copying: which alarms fail: ``"any"`` (the default, given training rows or ``seen``),
                those on repeats and ``"near"`` copies of whole rows, or ``"ignore"``.
            strict: may the samples be sent out? It fails on any finding, counted leak or newly
                broken rule. It is undecided on impossible values, on too few rows, and where
                copying or a possible quantity was not examined.
            min_utility: the least that a model of ``target`` which is trained on the samples must
                gain over a constant, as a fraction of the gain from real rows, by estimate.
            ignore_detection: let ``max_share`` pass whatever is proved of whole rows.

        Returns:
            The string ``"pass"``, ``"fail"`` or ``"undecided"``. Its ``reasons`` say why.

        Raises:
            ValueError: if there is no limit, or one that this report cannot answer.
        """
        limits = Limits(max_share, max_distance, copying, strict, min_utility, ignore_detection)
        return decide(self._result, limits)

    @property
    def summary(self) -> Statement:
        """The answer in one sentence, and what was not examined."""
        return words.summary(self._result)

    def to_text(self, *, show_rows: bool = False) -> str:
        """Return what ``print`` shows. ``show_rows`` is as in :meth:`to_html`."""
        return text.as_text(self._shown(show_rows))

    def to_dict(self, *, show_rows: bool = False) -> dict[str, Any]:
        """Return the result in strict JSON values. ``show_rows`` is as in :meth:`to_html`."""
        return text.record(self._shown(show_rows))

    def to_frame(self) -> "pd.DataFrame":
        """Return the main figures as a pandas frame, one row a model."""
        return frame_of([*map(text.frame_row, each_of(self._result))])

    def to_html(
        self,
        path: PathLike,
        *,
        show_rows: bool = False,
        files: Mapping[str, str] | None = None,
        **limits: Any,
    ) -> None:
        """Write one self-contained page.

        Args:
            path: the file to write.
            show_rows: also show real rows, rare values, images, and the full names of files.
            files: the inputs' names by their role, such as ``{"Data": "held_out.csv"}``.
            limits: those of :meth:`gate`, such as ``strict=True``. Its outcome then heads the page.
        """
        gate = self.gate(**limits) if Limits(**limits) != Limits() else None
        files = dict(files or {})
        files = files if show_rows else scrubbed(files, files.values())
        options = {"gate": gate, "show_rows": show_rows, "files": files}
        markup = page.render("page.html", self._shown(show_rows), **options)
        with atomic_path(path) as temporary:
            temporary.write_text(markup, encoding="utf-8")

    def _repr_html_(self) -> str:
        return page.render("body.html", self._result)

    def __repr__(self) -> str:
        return self.to_text()


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Report(Shown, Verdict):
    """What is wrong with some samples, and what is right. All of it holds with probability 1 − δ.

    ``print`` it, or see ``summary``, ``findings``, ``columns``, ``checks`` and ``grade``.
    docs/tables.md describes every attribute.
    """


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Reports(Shown, Lineup[Report]):
    """Reports by name, in the order of their estimates. All hold at once, with equal shares of δ.

    Tables go by their worst column or pair, and other rows by the kernel distance. Any that leak
    real rows come last. Only :meth:`relation` and :attr:`leader` say what order is proved.
    Baselines take no part in the gate.
    """

    @property
    def ranking(self) -> str:
        """What the intervals settle about the order."""
        return words.ranking(cast("Lineup", self._result))


def redacted(result: Any, show_rows: bool = False) -> Verdict | Lineup:
    """Return the result with no identifier, rare value, image, image's name or absolute path.

    With ``show_rows`` nothing is taken out, and the checks' examples show whole cells.
    """
    reports = tuple(_redacted(own, show_rows) for own in each_of(result))
    shown = replace(result, reports=reports) if isinstance(result, Lineup) else reports[0]
    names = (name for own in reports for name in (own.name, own.features, *own.files))
    return scrubbed(shown, (), exact) if show_rows else scrubbed(shown, names)


def _redacted(report: Verdict, show_rows: bool) -> Verdict:
    if show_rows:
        checks = (replace(check, examples=check.revealed_examples) for check in report.checks)
        return replace(report, checks=tuple(checks))
    if (copying := report.copying) is not None:
        matches = (replace(m, sample_name=None, training_name=None) for m in copying.matches)
        copying = replace(copying, matches=tuple(matches))
    if (examples := report.distance.examples) is not None:
        examples = replace(examples, lacking_names=None, unlikely_names=None)
    note = rare_note(report.rare_rows, "are rounded (~) or withheld", report.subject.grouped)
    notes = (*report.notes, f"{capital(note)}.") if note else report.notes
    # No search finds every copy of a real image, so no sample's thumbnail is kept either.
    distance = replace(report.distance, examples=examples, preview=None)
    images = report.images and {}
    return replace(report, copying=copying, distance=distance, images=images, notes=notes)


def scrubbed(value: Any, names: Iterable[object], show: Callable = public) -> Any:
    """``show`` each private value within a value, and shorten those names that are full paths."""
    paths = {str(name) for name in names if os.path.isabs(str(name))}
    short = {path: _shortened(path, paths) for path in sorted(paths, key=len, reverse=True)}
    done: dict[int, tuple[Any, Any]] = {}  # the pairs share their clauses

    def scrub(item: Any) -> Any:
        item = show(item)
        if isinstance(item, str | PurePath):
            for path in (path for path in short if path in str(item)):
                item = str(item).replace(path, short[path])
        elif isinstance(item, Pairs):
            return Pairs([*map(scrub, item.values())])
        elif isinstance(item, dict):
            return type(item)((scrub(key), scrub(own)) for key, own in item.items())
        elif type(item) in (tuple, list):
            parts = [*map(scrub, item)]
            return item if all(map(operator.is_, parts, item)) else type(item)(parts)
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
