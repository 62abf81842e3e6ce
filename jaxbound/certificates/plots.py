"""Certificates as one figure: all intervals on one axis, then a panel for each model."""

import itertools
import textwrap
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxbound.certificates.embedding import Preview
from jaxbound.certificates.marginals import ColumnCertificates
from jaxbound.data.rows import Columns
from jaxbound.distances.distance import Estimate
from jaxbound.images.pixels import channels_last, is_image
from jaxbound.runtime import plots, text
from jaxbound.runtime.files import PathLike
from jaxbound.runtime.plots import DATA_COLOUR, MODEL_COLOUR, Axes, draw_intervals, label

BEHIND = "squared energy distance less the best's (estimate ± standard error)"
_BINS, _SHORTLIST, _MOST_CORRELATED = 6, 24, 1024

_WIDTH, _PANELS_A_ROW = 11, 3
_MARKS = (
    ("real against real (estimate)", DATA_COLOUR, ":"),
    ("best constant (estimate)", "black", "-."),
    ("limit", "grey", "--"),
)
_ROLES = {
    "data": "data",
    "samples": "samples",
    "lacking": "data most lacking",
    "unlikely": "least like the data",
}


class Panel(NamedTuple):
    """What is drawn of one model."""

    interval: tuple[float, float, float]  # lower, upper and estimate
    differs: bool
    preview: Preview | None
    per_column: ColumnCertificates | None


class Chart(NamedTuple):
    """What the panels have in common.

    Attributes:
        measure, confidence: what the intervals are about, and their probability.
        marks: the scores of real rows and of the best constant, and the limit.
        columns, coordinate: the names of the rows' coordinates, and what to call one without.
        behind: for each of several models, the estimate that :data:`BEHIND` names.
    """

    measure: str
    confidence: str
    marks: tuple[float | None, float, float | None]
    columns: Columns
    coordinate: str
    captions: list[str]
    behind: Sequence[Estimate | None]


class Sheet(NamedTuple):
    """One model's thumbnails by their role, and a map of its pixels' lower bounds."""

    title: str
    images: dict[str, list[np.ndarray]]
    heat: np.ndarray | None


def plus_minus(estimate: Estimate | None) -> str:
    """Write an estimate with its standard error."""
    return "" if estimate is None else f"{estimate.value:.3g} ± {estimate.standard_error:.2g}"


def behind_cells(estimate: Estimate | None) -> dict[str, float | None]:
    """Give a frame's cells for the estimate that :data:`BEHIND` names."""
    names = "energy_difference_estimate", "energy_difference_standard_error"
    return dict(zip(names, estimate or (None, None), strict=True))


def draw_chart(
    path: PathLike | None, ax: Axes | None, chart: Chart, panels: Mapping[Hashable, Panel]
) -> Axes:
    """Draw the figure of one model or several, or on given axes its intervals alone."""
    named = {label(str(name)): panel for name, panel in panels.items()}
    if len(named) < len(panels):  # names that differ only where a label is cut short
        named = {label(f"{name} ({n})"): p for n, (name, p) in enumerate(panels.items(), 1)}
    path, ax = plots.destination(path, ax)
    if ax is not None:
        with plots.plot_axes(path, ax, 0, 0):
            _draw_summary(ax, chart, named)
            plots.add_caption(ax, chart.captions)
        return ax
    previews = [panel.preview for panel in named.values()]
    images = all(preview is not None and preview.images for preview in previews)
    points = all(preview is not None and preview.points for preview in previews)
    heights = [1.5 + 0.32 * len(named)]
    if images:
        heights.append(sum(map(_line_height, _sheets(named))))
    elif points:
        grid_rows = -(-len(named) // _PANELS_A_ROW)
        by_column = any(panel.per_column is not None for panel in named.values())
        heights += [3.7 * grid_rows] + [2.8 * grid_rows] * by_column
    with plots.figure_file(path, _WIDTH, sum(heights) + 0.3 * len(chart.captions)) as figure:
        top, *below = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
        _draw_summary(ax := top.subplots(), chart, named)
        if images:
            _draw_sheets(below[0], _sheets(named))
        elif points:
            _draw_points(below[0], chart, named)
            if below[1:]:
                for axes, panel in zip(_grid(below[1], len(named)), named.values(), strict=True):
                    _draw_columns(axes, panel.per_column)
        plots.add_caption(figure, chart.captions)
    return ax


def _draw_summary(axes: Axes, chart: Chart, panels: Mapping[str, Panel]) -> None:
    draw_intervals(axes, [(name, *panel.interval) for name, panel in panels.items()])
    axes.plot([], [], color=MODEL_COLOUR, linewidth=7, label="guarantee")
    axes.plot([], [], "o", color="black", markersize=4, label="estimate")
    for value, (name, colour, style) in zip(chart.marks, _MARKS, strict=True):
        if value is not None:
            axes.axvline(value, color=colour, linestyle=style, linewidth=1.2, label=name)
    reach = [value or 0 for value in chart.marks] + [own.interval[1] for own in panels.values()]
    axes.set(xlim=(0, 1.05 * max(reach)), xlabel=chart.measure)
    axes.set_title(f"{text.capital(chart.measure)}, with probability {chart.confidence}", pad=24)
    legend = {"ncols": 5, "frameon": False, "fontsize": "x-small", "columnspacing": 1}
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 0.98), **legend)
    if chart.behind[1:]:
        side = axes.secondary_yaxis("right")
        side.set_yticks(range(len(panels)), ["best", *map(plus_minus, chart.behind[1:])])
        side.set_ylabel(textwrap.fill(BEHIND, 24), fontsize="x-small")


def _grid(figure: Any, count: int, share_y: bool = False) -> list[Any]:
    columns = min(count, _PANELS_A_ROW)
    shape = (-(-count // columns), columns)
    panels = list(figure.subplots(*shape, sharex=True, sharey=share_y, squeeze=False).flat)
    for unused in panels[count:]:
        unused.remove()
    return panels[:count]


def _draw_points(figure: Any, chart: Chart, panels: Mapping[str, Panel]) -> None:
    pairs = [r.preview.points for r in panels.values() if r.preview and r.preview.points]
    data, samples = pairs[0][0], [pair[1] for pair in pairs]
    shown = [0] if data.shape[1] == 1 else list(worst_pair(data, samples))
    kind = chart.coordinate
    names = [label(chart.columns[i]) if chart.columns else f"{kind} {i + 1}" for i in shown]
    span = (min(map(np.min, [data, *samples])), max(map(np.max, [data, *samples])))
    for axes, name, own in zip(_grid(figure, len(panels), True), panels, samples, strict=True):
        for rows, role, colour, marker in (
            (data, "data", DATA_COLOUR, "o"),
            (own, "samples", MODEL_COLOUR, "^"),
        ):
            style = {"label": role, "color": colour, "alpha": 0.5}
            if len(shown) == 1:
                axes.hist(rows[:, 0], 60, range=span, density=True, **style)
            else:
                axes.scatter(*rows[:, shown].T, s=6, linewidths=0, marker=marker, **style)
        axes.set(title=name, xlabel=names[0], ylabel=names[1] if names[1:] else "density")
        axes.legend(markerscale=2.5, loc="upper left", fontsize="small")
    if data.shape[1] > 2:
        figure.suptitle(f"The pair of {kind}s that seems to differ most")


def worst_pair(data: np.ndarray, samples: Sequence[np.ndarray]) -> tuple[int, int]:
    """Find the columns whose cross table differs most from the data's, in any of the samples."""
    edges = np.quantile(data, np.arange(1, _BINS) / _BINS, axis=0)
    cells = [(rows[:, None] > edges).sum(axis=1) for rows in (data, *samples)]

    def gap(first: int, second: int) -> float:
        tables = [np.bincount(_BINS * c[:, first] + c[:, second], None, _BINS**2) for c in cells]
        shares = [table / table.sum() for table in tables]
        return max(np.abs(shares[0] - other).sum() for other in shares[1:])

    return max(itertools.combinations(_shortlist(cells, gap), 2), key=lambda pair: gap(*pair))


def _shortlist(cells: list[np.ndarray], gap: Callable[[int, int], float]) -> list[int]:
    """List the columns that are worst alone, and those whose covariances are most off."""
    count = cells[0].shape[1]
    if count <= _SHORTLIST:
        return list(range(count))
    worst = np.argsort([-gap(column, column) for column in range(count)])[:_MOST_CORRELATED]
    covariances = [np.cov(c[:, worst].T, ddof=0) for c in cells]
    off = np.max([np.abs(covariances[0] - other).max(axis=0) for other in covariances[1:]], axis=0)
    return sorted({*worst[: _SHORTLIST // 2], *worst[np.argsort(-off)[: _SHORTLIST // 2]]})


def _sheets(panels: Mapping[str, Panel]) -> list[list[Sheet]]:
    """Lines of panels: the data, then each model, beside its heat map or else the next model."""
    sheets: list[Sheet] = []
    for name, panel in panels.items():
        assert panel.preview is not None and panel.preview.images is not None
        images, columns = panel.preview.images, panel.per_column
        sheets = sheets or [Sheet("data", {"data": images["data"]}, None)]
        # Where no difference is proved, the witness may point at nothing but noise.
        roles = [*_ROLES][1:] if panel.differs else ["samples"]
        heat = None
        if columns is not None and is_image(np.shape(columns.lower)):
            heat = channels_last(np.asarray(columns.lower)).max(axis=-1)
        sheets.append(Sheet(name, {role: images[role] for role in roles if role in images}, heat))
    across = 1 if any(sheet.heat is not None for sheet in sheets) else 2
    return [sheets[start : start + across] for start in range(0, len(sheets), across)]


def _line_height(line: list[Sheet]) -> float:
    rows = max(len(sheet.images) for sheet in line)
    return 0.45 + (0.42 * rows if line[1:] else 0.7 * max(rows, 2 * (line[0].heat is not None)))


def _draw_sheets(figure: Any, lines: list[list[Sheet]]) -> None:
    heats = [sheet.heat for line in lines for sheet in line if sheet.heat is not None]
    ratios = {"width_ratios": [3 if heats else 1, 1], "height_ratios": [*map(_line_height, lines)]}
    for pair, line in zip(
        figure.subplots(len(lines), 2, squeeze=False, **ratios), lines, strict=True
    ):
        for axes, sheet in zip(pair, line, strict=False):
            draw_sheet(axes, sheet.images)
            axes.set_title(sheet.title)
            axes.set_anchor("N")
        if line[0].heat is not None:
            hottest = max(map(np.max, heats)) or 1
            picture = pair[1].imshow(line[0].heat, cmap="magma", vmin=0, vmax=hottest)
            pair[1].set(xticks=[], yticks=[])
            pair[1].set_title("Each pixel's W1 is at least", fontsize="medium")
            figure.colorbar(picture, ax=pair[1], shrink=0.8)
        elif not line[1:]:
            pair[1].set_axis_off()


def draw_sheet(axes: Axes, images: Mapping[str, list[np.ndarray]]) -> None:
    """Draw a line of thumbnails for each role."""
    roles = list(images)
    for line, role in enumerate(roles):
        for place, image in enumerate(images[role]):
            box = (place + 0.03, place + 0.97, line + 0.47, line - 0.47)
            axes.imshow(image, "gray", vmin=0, vmax=255, extent=box, interpolation="nearest")
    axes.set(xlim=(0, max(map(len, images.values()))), ylim=(len(roles) - 0.5, -0.5), xticks=[])
    axes.set_yticks(range(len(roles)), [_ROLES.get(role, role) for role in roles])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _draw_columns(axes: Axes, columns: ColumnCertificates | None) -> None:
    if columns is not None:
        worst = columns.worst()
        draw_intervals(axes, [(label(row[0]), *row[1:]) for row in worst])
        axes.set_xlim(0, max(axes.get_xlim()[1], 1.05 * max(row[2] for row in worst)))
        axes.set(
            xlabel="W1 in that column alone", title="The columns with the highest lower bounds"
        )
