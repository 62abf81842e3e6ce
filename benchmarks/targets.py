"""The speeds that jaxbound aims for, and where in a run's reports each is found."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from benchmarks.timing import Report

SECONDS = "seconds"  # in place of a ratio's name: jaxbound's own median time


class Target(NamedTuple):
    """A figure of the reports whose titles match, and the least or the most that it should be."""

    section: str
    title: str  # a regular expression, matched at the start
    figure: str
    least: float | None = None
    most: float | None = None
    platform: str | None = None  # the only one that it is about

    def value_in(self, report: "Report") -> float | None:
        if not re.match(self.title, report.title):
            return None
        if self.figure == SECONDS:
            return report.rows["jaxbound"]["median s"]
        return report.ratios.get(self.figure)

    def verdict(self, value: float | None) -> list[str]:
        """The cells for what was measured, the target, and whether it is met."""
        goal = f"≥ {self.least:g}" if self.most is None else f"≤ {self.most:g}"
        if value is None:
            return ["", goal, "not measured"]
        met = value >= self.least if self.most is None else value <= self.most
        return [f"{value:.3g}", goal, "met" if met else "MISSED"]


_FEW, _MANY = "5,000 chains of 1,000 steps", "1,000,000 chains of 1,000 steps"
_TORCH, _IMAGES = "jaxbound against PyTorch", "2,000 JPEG files"
TARGETS = [
    Target("chains", _FEW, _TORCH, least=1.5, platform="cpu"),
    Target("chains", _FEW, "share of the matmul rate", least=0.8, platform="cpu"),
    Target("coupled", "Coupled samplers", "time over its two samplers", most=1.15),
    Target("variational", "Variational", "share of the sampler's rate", least=0.8),
    Target("variational", "Variational", _TORCH, least=2),
    Target("encoders", _IMAGES, "cold, as a share of the bare network's rate", least=0.9),
    Target("encoders", _IMAGES, "warm against cold", least=20),
    Target("tables", "The whole report", "jaxbound against SDMetrics", least=10),
    Target("report_command", "The report", "the command, over the imports and the call", most=1.5),
    Target("wide_rows", ".*12,288", "jaxbound's time over POT's", most=1),
    Target("scores", "The energy", "time with scores and the exact test", most=2.5),
    Target("h100", ".*chains", "a block's working set over the L2 cache", most=1),
    Target("chains", f"{_MANY}, highest", SECONDS, most=3, platform="gpu"),
    Target("chains", f"{_MANY}, tf32", SECONDS, most=1.5, platform="gpu"),
    Target("chains", _MANY, _TORCH, least=2, platform="gpu"),
    Target("kernels", "Energy certificate: .*50,000, D = 3,072", SECONDS, most=2, platform="gpu"),
]


def targets_on(platform: str) -> list[Target]:
    return [target for target in TARGETS if target.platform in (None, platform)]


def target_rows(reports: dict[str, list["Report"]], platform: str) -> Iterator[list[str]]:
    """A row for each target of the sections that ran. One whose peer is missing still has a row."""
    for target in targets_on(platform):
        if target.section in reports:
            values = [(report.title, target.value_in(report)) for report in reports[target.section]]
            found = [(title, value) for title, value in values if value is not None]
            for title, value in found or [(target.section, None)]:
                yield [title, target.figure, *target.verdict(value)]
