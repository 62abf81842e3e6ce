"""The rows that a certificate keeps to show, and its figure: the intervals, then those rows."""

import dataclasses
import textwrap
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxbound.certificates.claim import MEMORISED, scope_lines
from jaxbound.certificates.embedding import Side
from jaxbound.distances.distance import Estimate
from jaxbound.images.pixels import channels_last, holds_images, is_image, thumbnails, value_span
from jaxbound.runtime import plots, text
from jaxbound.runtime.files import PathLike
from jaxbound.runtime.plots import DATA_COLOUR, MODEL_COLOUR, Axes, draw_intervals, label

Results = Mapping[str, Any]  # certificates by their labels; their module imports this one

BEHIND = "squared energy distance less the best's (estimate ± standard error)"
_EXAMPLES, _IMAGES = 32, 10
_MOST_POINTS, _FEWEST_POINTS, _MOST_VALUES = 2000, 50, 2**19
_BINS, _SHORTLIST = 6, 256
_WIDTH, _PANELS_A_ROW = 11, 3
_ROLES = {"lacking": "data most lacking", "unlikely": "least like the data"}


@dataclasses.dataclass(frozen=True)
class Examples:
    """Positions in the inputs, worst first, by the witness. They are pointers, not guarantees.

    Attributes:
        lacking: the held-out rows that the samples most lack.
        unlikely: the samples that are least like the data.
        lacking_names, unlikely_names: their files, where they came from files.
    """

    lacking: tuple[int, ...]
    unlikely: tuple[int, ...]
    lacking_names: tuple[str, ...] | None
    unlikely_names: tuple[str, ...] | None

    def to_dict(self) -> dict[str, Any]:
        """Return JSON values, without the names of real files."""
        return text.fields_dict(self) | {"lacking_names": None}


@dataclasses.dataclass(frozen=True, eq=False)
class Preview:
    """Thumbnails by their role, if the rows are images; otherwise some rows of each side."""

    images: dict[str, list[np.ndarray]] | None = None
    points: tuple[np.ndarray, np.ndarray] | None = None


def examples_of(data: Side, samples: Side, witness: tuple[np.ndarray, np.ndarray]) -> Examples:
    lacking, unlikely = (
        tuple(side.positions[np.argsort(values, kind="stable")[:_EXAMPLES]].tolist())
        for side, values in ((data, -witness[0]), (samples, witness[1]))
    )
    return Examples(lacking, unlikely, data.names(lacking), samples.names(unlikely))


def preview_of(data: Side, samples: Side, examples: Examples | None) -> Preview:
    if not (holds_images(data.given) and holds_images(samples.given)):
        return Preview(points=(_points(data), _points(samples)))
    images = {}
    for side, plain, worst in ((data, "data", "lacking"), (samples, "samples", "unlikely")):
        # One span for both sides shows a change of brightness, unless their kinds differ.
        judge = data if type(data.given) is type(samples.given) else side
        span = value_span(judge.given, judge.spread(_EXAMPLES))
        images[plain] = thumbnails(side.given, side.spread(_IMAGES), span)
        if examples is not None:
            images[worst] = thumbnails(side.given, getattr(examples, worst)[:_IMAGES], span)
    return Preview(images=images)


def _points(side: Side) -> np.ndarray:
    size = side.table.values.size // len(side.table)
    count = min(max(_MOST_VALUES // size, _FEWEST_POINTS), _MOST_POINTS)
    return np.asarray(side.table.values[side.spread(count)], np.float64).reshape(-1, size)


def plus_minus(estimate: Estimate | None) -> str:
    """Write an estimate with its standard error."""
    return "" if estimate is None else f"{estimate.value:.3g} ± {estimate.standard_error:.2g}"


def behind_cells(estimate: Estimate | None) -> dict[str, float | None]:
    """Give a frame's cells for the estimate that :data:`BEHIND` names."""
    names = "energy_difference_estimate", "energy_difference_standard_error"
    return dict(zip(names, estimate or (None, None), strict=True))


def draw_certificates(
    path: PathLike | None,
    ax: Axes | None,
    certificates: Mapping[Hashable, Any],
    behind: Sequence[Estimate | None] = (),
) -> Axes:
    """Draw certificates of the same data, or on given axes their intervals alone.

    ``behind`` has, for each of several models, the estimate that :data:`BEHIND` names.
    """
    results = {label(str(name)): own for name, own in certificates.items()}
    if len(results) < len(certificates):  # names that differ only where a label is cut short
        results = {label(f"{n} ({i})"): own for i, (n, own) in enumerate(certificates.items(), 1)}
    first, *_ = every = [*results.values()]
    captions = [f"Warning: {line}" for own in every for line in (*own.cautions, *own.warnings)]
    captions += [f"{name}: {MEMORISED}" for name, own in certificates.items() if own.memorised]
    if first.subject.clipped or first.subject.scaled_by:
        captions.append("The rows are drawn as given, before any clipping or scaling.")
    if by_column := any(own.per_column for own in every):
        captions.append("The columns' or pixels' intervals spend a δ of their own.")
    captions = [*dict.fromkeys(captions), *scope_lines(first.subject)]
    path, ax = plots.destination(path, ax)
    if ax is not None:
        with plots.plot_axes(path, ax, 0, 0):
            _draw_summary(ax, results, behind)
            plots.add_caption(ax, captions)
        return ax
    parts: list[tuple[float, Any]] = []  # below the intervals: a height, and what draws it
    if all(own.preview and own.preview.images for own in every):
        parts = [(sum(_height(images) for _, images in _sheets(results)), _draw_sheets)]
    elif all(own.preview and own.preview.points for own in every):
        lines = -(-len(results) // _PANELS_A_ROW)
        parts = [(3.7 * lines, _draw_points)] + [(2.8 * lines, _draw_columns)] * by_column
    heights = [1.5 + 0.32 * len(results), *(height for height, _ in parts)]
    with plots.figure_file(path, _WIDTH, sum(heights) + 0.3 * len(captions)) as figure:
        top, *below = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
        _draw_summary(ax := top.subplots(), results, behind)
        for place, (_, draw) in zip(below, parts, strict=True):
            draw(place, results)
        plots.add_caption(figure, captions)
    return ax


def _draw_summary(axes: Axes, results: Results, behind: Sequence[Estimate | None]) -> None:
    first, *others = results.values()
    draw_intervals(axes, [(n, own.lower, own.upper, own.estimate) for n, own in results.items()])
    axes.plot([], [], color=MODEL_COLOUR, linewidth=7, label="guarantee")
    axes.plot([], [], "o", color="black", markersize=4, label="estimate")
    reach = [own.upper for own in results.values()]
    for value, name, colour, style in (
        (first.baselines.real_vs_real, "real against real (estimate)", DATA_COLOUR, ":"),
        (first.baselines.best_constant, "best constant (estimate)", "black", "-."),
        (first.max_distance, "limit", "grey", "--"),
    ):
        if value is not None:
            axes.axvline(value, color=colour, linestyle=style, linewidth=1.2, label=name)
            reach.append(value)
    axes.set(xlim=(0, 1.05 * max(reach)), xlabel=first.quantity)
    confidence = text.confidence((first.family if others else first).delta)
    axes.set_title(f"{text.capital(first.quantity)}, with probability {confidence}", pad=24)
    legend = {"ncols": 5, "frameon": False, "fontsize": "x-small", "columnspacing": 1}
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 0.98), **legend)
    if others:
        side = axes.secondary_yaxis("right")
        side.set_yticks(range(len(results)), ["best", *map(plus_minus, behind[1:])])
        side.set_ylabel(textwrap.fill(BEHIND, 24), fontsize="x-small")


def _grid(figure: Any, count: int, share_y: bool = False) -> list[Any]:
    columns = min(count, _PANELS_A_ROW)
    shape = (-(-count // columns), columns)
    panels = list(figure.subplots(*shape, sharex=True, sharey=share_y, squeeze=False).flat)
    for unused in panels[count:]:
        unused.remove()
    for axes in panels:
        axes.tick_params(labelbottom=True)
    return panels[:count]


def _draw_points(figure: Any, results: Results) -> None:
    first = next(iter(results.values()))
    data, samples = first.preview.points[0], [own.preview.points[1] for own in results.values()]
    shown = [0] if data.shape[1] == 1 else list(worst_pair(data, samples))
    kind = "column" if first.subject.features is None else "feature"
    names = [label(first.columns[i]) if first.columns else f"{kind} {i + 1}" for i in shown]
    span = (min(map(np.min, [data, *samples])), max(map(np.max, [data, *samples])))
    for axes, name, own in zip(_grid(figure, len(results), True), results, samples, strict=True):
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
    bins = np.eye(_BINS, dtype=np.float32)
    cells = [bins[(rows[:, None] > edges).sum(axis=1)] for rows in (data, *samples)]
    alone = sum(abs(cells[0].mean(axis=0) - own.mean(axis=0)).sum(axis=1) for own in cells[1:])
    kept = np.sort(np.argsort(-alone)[:_SHORTLIST])
    tables = (np.tensordot(own[:, kept], own[:, kept], (0, 0)) / len(own) for own in cells)
    ours = next(tables)
    gaps = np.max([abs(ours - theirs).sum(axis=(1, 3)) for theirs in tables], axis=0)
    pairs = np.transpose(np.triu_indices(len(kept), 1))
    return tuple(kept[pairs[gaps[*pairs.T].argmax()]].tolist())


def _draw_columns(figure: Any, results: Results) -> None:
    worst: dict[str, list[tuple[str, float, float, float]]]
    worst = {name: own.per_column.worst() for name, own in results.items() if own.per_column}
    reach = 1.05 * max(upper for rows in worst.values() for _, _, upper, _ in rows)
    for axes, (title, rows) in zip(_grid(figure, len(worst)), worst.items(), strict=True):
        draw_intervals(axes, [(label(row[0]), *row[1:]) for row in rows])
        axes.set(xlim=(0, reach), xlabel="W1 in that column alone", title=title)
    figure.suptitle("The columns with the highest lower bounds")


def _sheets(results: Results) -> list[tuple[str, dict[str, list[np.ndarray]]]]:
    """List the data's thumbnails, and then each model's, by their role."""
    sheets = [("data", {"data": next(iter(results.values())).preview.images["data"]})]
    for name, own in results.items():
        # Where no difference is proved, the witness may point at nothing but noise.
        roles, images = ["samples", *_ROLES] if own.differs else ["samples"], own.preview.images
        sheets.append((name, {role: images[role] for role in roles if role in images}))
    return sheets


def _height(images: Mapping[str, list[np.ndarray]]) -> float:
    return 0.8 + 0.6 * len(images)


def _draw_sheets(figure: Any, results: Results) -> None:
    """Draw each sheet on a line, beside a map of its pixels' lower bounds if there is one."""
    heats = {
        line: channels_last(own.per_column.lower).max(axis=-1)
        for line, own in enumerate(results.values(), 1)
        if own.per_column and is_image(own.per_column.lower.shape)
    }
    sheets = _sheets(results)
    heights = [_height(images) for _, images in sheets]
    grid = figure.add_gridspec(len(sheets), 4 if heats else 3, height_ratios=heights)
    for line, (title, images) in enumerate(sheets):
        draw_sheet(figure.add_subplot(grid[line, :3], title=title), images)
    for line, heat in heats.items():
        axes = figure.add_subplot(grid[line, 3], xticks=[], yticks=[])
        axes.set_title("Each pixel's W1 is at least", fontsize="medium")
        hottest = max(map(np.max, heats.values())) or 1
        figure.colorbar(axes.imshow(heat, cmap="magma", vmin=0, vmax=hottest), shrink=0.8)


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
