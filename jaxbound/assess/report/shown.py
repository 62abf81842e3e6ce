"""What one report and several have in common: a gate, and their views."""

import abc
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

from jaxbound.assess.report.gate import GateDecision, Limits
from jaxbound.assess.report.parts import Statement
from jaxbound.runtime.atomic import PathLike

if TYPE_CHECKING:
    import pandas as pd

    from jaxbound.assess.report.result import Report, Reports


class Shown(abc.ABC):
    """The base of :class:`Report` and :class:`Reports`."""

    @property
    def _result(self) -> "Report | Reports":
        return cast("Report | Reports", self)

    @abc.abstractmethod
    def decide(self, limits: Limits) -> GateDecision:
        """Do as :meth:`gate`, with its arguments in one object."""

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
                or a check proves a larger share of rows wrong.
            max_distance: the most that the kernel distance may be. Both apply in each class too.
            copying: which alarms fail: ``"any"`` (the default, given training rows or ``seen``),
                those on repeats and ``"near"`` copies of whole rows, or ``"ignore"``.
            strict: fail on any finding, and on any sample that breaks a stated rule which no real
                row breaks.
            min_utility: the least that a model of ``target`` which is trained on the samples must
                gain over a constant, as a fraction of the gain from real rows, by estimate.
            ignore_detection: let ``max_share`` pass whatever is proved of whole rows.

        Returns:
            The string ``"pass"``, ``"fail"`` or ``"undecided"``. Its ``reasons`` say why.

        Raises:
            ValueError: if there is no limit, or one that this report cannot answer.
        """
        limits = Limits(max_share, max_distance, copying, strict, min_utility, ignore_detection)
        return self.decide(limits)

    @property
    def summary(self) -> Statement:
        """The answer in one sentence, and what was not examined."""
        from jaxbound.views.report_summary import summary

        return summary(self._result)

    @property
    def conditions(self) -> str:
        """What the probability is a probability of."""
        from jaxbound.views.report_words import conditions

        return conditions(self._result)

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What must be true of the rows, and what the intervals are about."""
        from jaxbound.views.report_words import assumptions

        return assumptions(self._result)

    def to_dict(self) -> dict[str, Any]:
        """Return the result in strict JSON values."""
        from jaxbound.views.report_records import record

        return record(self._result)

    def to_frame(self) -> "pd.DataFrame":
        """Return the main figures as a pandas frame, one row a model."""
        from jaxbound.views.report_records import frame

        return frame(self._result)

    def to_html(
        self,
        path: PathLike,
        *,
        show_rows: bool = False,
        files: Mapping[str, str] | None = None,
        max_share: float | None = None,
        max_distance: float | None = None,
        copying: str | None = None,
        strict: bool = False,
        min_utility: float | None = None,
        ignore_detection: bool = False,
    ) -> None:
        """Write one self-contained page.

        Args:
            path: the file to write.
            show_rows: also show real rows and images, and samples that repeat them.
            files: the inputs' names by their role, such as ``{"Data": "held_out.csv"}``.
            max_share, max_distance, copying, strict, min_utility, ignore_detection: as in
                :meth:`gate`, whose outcome then heads the page.
        """
        from jaxbound.views.page import write_page

        limits = Limits(max_share, max_distance, copying, strict, min_utility, ignore_detection)
        given = None if limits == Limits() else limits
        write_page(self._result, path, limits=given, show_rows=show_rows, files=files)

    def _repr_html_(self) -> str:
        from jaxbound.views.page import notebook_html

        return notebook_html(self._result)

    def __repr__(self) -> str:
        from jaxbound.views.report_text import as_text

        return as_text(self._result)
