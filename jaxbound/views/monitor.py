"""A monitor's checks as text and as a band."""

import textwrap
from typing import TYPE_CHECKING

from jaxbound.assess.certify.monitor import Monitor
from jaxbound.runtime.atomic import PathLike
from jaxbound.views import text
from jaxbound.views.claims import assumption, scope_lines
from jaxbound.views.frames import frame_of
from jaxbound.views.plots import DATA_COLOUR, MODEL_COLOUR, add_caption, figure_file

if TYPE_CHECKING:
    import pandas as pd

_TITLE_WIDTH = 85


def monitor_text(monitor: Monitor) -> str:
    rows = [["step", "lower", "upper", "estimate", ""]]
    for check in monitor.checks:
        ends = [text.round_down(check.lower), text.round_up(check.upper)]
        remark = "lowest estimate" if check is monitor.best else ""
        rows.append([f"{check.step:,}", *ends, text.nearest(check.estimate), remark])
    doubts = [
        f"Warning, step {check.step:,}: {text.plain(message)}"
        for check in monitor.checks
        for message in check.warnings
    ]
    return "\n".join([_heading(monitor), text.table(rows), *_small_print(monitor), *doubts])


def monitor_frame(monitor: Monitor) -> "pd.DataFrame":
    names = ("estimate", "lower", "upper", "num_samples", "delta")
    return frame_of(
        [
            {"step": check.step, "distance": monitor.title}
            | {name: getattr(check, name) for name in names}
            | ({"seen": True} if monitor.subject.seen else {})
            | check.scores
            | ({"warnings": " ".join(check.warnings)} if check.warnings else {})
            for check in monitor.checks
        ]
    )


def _small_print(monitor: Monitor) -> list[str]:
    return [
        *scope_lines(monitor.subject),
        assumption(monitor.subject),
        *map(text.plain, monitor.dependence),
    ]


def draw_monitor(path: PathLike, monitor: Monitor) -> None:
    if monitor.best is None:
        raise ValueError("the monitor has no checks to draw yet; call update first")
    checks = sorted(monitor.checks, key=lambda check: check.step)
    steps, lower, upper, estimate = zip(
        *((check.step, check.lower, check.upper, check.estimate) for check in checks), strict=True
    )
    with figure_file(path, 7.5, 4) as figure:
        axes = figure.subplots()
        axes.fill_between(steps, lower, upper, color=MODEL_COLOUR, alpha=0.15, linewidth=0)
        axes.vlines(steps, lower, upper, color=MODEL_COLOUR, linewidth=3, label="guarantee")
        axes.plot(steps, estimate, "o-", color="black", markersize=3, linewidth=1, label="estimate")
        best = (monitor.best.step, monitor.best.estimate)
        axes.plot(*best, "*", color=DATA_COLOUR, markersize=14, label="lowest estimate")
        axes.set(xlabel="step", ylabel=textwrap.fill(monitor.title, _TITLE_WIDTH // 2))
        axes.set_title(textwrap.fill(_heading(monitor), _TITLE_WIDTH), fontsize="medium")
        doubts = [message for check in checks for message in check.warnings]
        add_caption(figure, [*scope_lines(monitor.subject), *(f"Warning: {d}" for d in doubts)])
        axes.set_ylim(bottom=0)
        axes.legend()


def _heading(monitor: Monitor) -> str:
    return (
        f"{text.capital(monitor.title)} at {len(monitor.checks)} checkpoints; all hold at once "
        f"with probability {text.confidence(monitor.delta)}"
    )
