"""What ``report`` returns: a report on one generator, or several side by side."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

from jaxbound.reports import page, text
from jaxbound.reports import summary as words
from jaxbound.reports.claims import Statement
from jaxbound.reports.gate import GateDecision, Limits, decide
from jaxbound.reports.redaction import redacted, scrubbed
from jaxbound.reports.verdict import Lineup, Verdict
from jaxbound.runtime.files import PathLike

if TYPE_CHECKING:
    import pandas as pd


class Shown:
    """The gate, the text, the page and the JSON of :class:`Report` and :class:`Reports`."""

    @functools.cached_property
    def _result(self) -> Verdict | Lineup:
        return redacted(cast("Verdict | Lineup", self))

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

    def to_dict(self) -> dict[str, Any]:
        """Return the result in strict JSON values."""
        return text.record(self._result)

    def to_frame(self) -> "pd.DataFrame":
        """Return the main figures as a pandas frame, one row a model."""
        return text.frame(self._result)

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
        if show_rows:
            page.write_page(redacted(cast("Verdict", self), True), path, gate, True, files or {})
        else:
            files = scrubbed(dict(files or {}), (files or {}).values())
            page.write_page(self._result, path, gate, False, files)

    def _repr_html_(self) -> str:
        return page.notebook_html(self._result)

    def __repr__(self) -> str:
        return text.as_text(self._result)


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
