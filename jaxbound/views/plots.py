"""Figures. Users' names are drawn as plain text, never as mathtext."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxbound.assess.comparison import Comparison
from jaxbound.certificates.projections import ColumnCertificates
from jaxbound.data.domain import Domain
from jaxbound.data.rows import Table, as_rows
from jaxbound.runtime.atomic import PathLike, atomic_path, check_writable
from jaxbound.runtime.checks import optional_module
from jaxbound.views import text

DATA_COLOUR, MODEL_COLOUR = "#0072b2", "#d55e00"
_FORMATS = (".png", ".pdf", ".svg", ".jpg", ".jpeg")
_POINTS_SHOWN, _IMAGES_SHOWN, _LABEL_LENGTH = 3000, 6, 32


def check_plot(path: PathLike) -> None:
    if Path(path).suffix.lower() not in _FORMATS:
        raise ValueError(f"cannot draw {path}: it must end in {', '.join(_FORMATS)}")
    optional_module("matplotlib", "plot")
    check_writable(path)


@contextlib.contextmanager
def figure_file(path: PathLike, width: float, height: float) -> Iterator[Any]:
    """A figure that is saved, whole or not at all, when the block ends."""
    check_plot(path)
    style = {"text.usetex": False, "axes.spines.top": False, "axes.spines.right": False}
    with optional_module("matplotlib", "plot").rc_context(style):
        make = optional_module("matplotlib.figure", "plot").Figure
        figure = make(figsize=(width, height), layout="constrained")
        yield figure
        with atomic_path(path) as temporary:
            figure.savefig(temporary, dpi=130)


def _label(name: str) -> str:
    short = name if len(name) <= _LABEL_LENGTH else f"…{name[1 - _LABEL_LENGTH :]}"
    return text.plain(short).replace("$", r"\$")


def draw_certificates(
    path: PathLike,
    data: Table,
    samples: dict[str, Table],
    comparison: Comparison,
    by_column: dict[str, ColumnCertificates],
    limit: float | None = None,
) -> None:
    """A row for each model: its samples, its interval against the baselines, its worst columns."""
    with figure_file(path, 14, 4.2 * len(samples)) as figure:
        panels = figure.subplots(len(samples), 3, squeeze=False, width_ratios=[4, 3, 3])
        for (left, middle, right), name in zip(panels, samples, strict=True):
            rows = as_rows(name, samples[name], data.columns)
            _draw_rows(left, data.values, rows, by_column[name])
            left.set_title(f"Data against {_label(name)}")
            _draw_interval(middle, comparison, name, limit)
            _draw_columns(right, by_column[name])
        if notes := comparison.certificates[0].treatment.notes():
            figure.supxlabel(notes[0].partition(":")[0] + "; the rows are drawn as given.")


def _some(rows: np.ndarray, count: int) -> np.ndarray:
    return rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int)]


def _draw_rows(axes: Any, x: np.ndarray, y: np.ndarray, columns: ColumnCertificates) -> None:
    shape = columns.domain.shape
    if len(shape) == 2 or (len(shape) == 3 and {1, 3, 4} & {shape[0], shape[2]}):
        _draw_images(axes, x, y, columns.domain)
        return
    x, y = (rows.reshape(len(rows), -1) for rows in (x, y))
    shown = np.sort(np.argsort(-np.ravel(columns.estimate))[:2])
    for rows, name, colour in ((x, "data", DATA_COLOUR), (y, "samples", MODEL_COLOUR)):
        style = {"label": name, "color": colour, "alpha": 0.5}
        if len(shown) == 1:
            span = (min(x.min(), y.min()), max(x.max(), y.max()))
            axes.hist(rows[:, 0].astype(float), 60, range=span, density=True, **style)
        else:
            axes.scatter(*_some(rows, _POINTS_SHOWN)[:, shown].T, s=4, linewidths=0, **style)
    names = [_label(columns.name(position)) for position in shown]
    axes.set(xlabel=names[0], ylabel=names[1] if names[1:] else "density")
    axes.legend(markerscale=3, loc="lower left")


def _draw_images(axes: Any, x: np.ndarray, y: np.ndarray, domain: Domain) -> None:
    count = min(_IMAGES_SHOWN, len(x), len(y))
    images = np.stack([_some(rows, count) for rows in (x, y)]).astype(float)
    if len(domain.shape) == 2:
        images = images[..., None]
    elif domain.shape[2] not in (1, 3, 4):
        images = np.moveaxis(images, 2, -1)
    images = (images - images.min()) / (np.ptp(images) or 1)
    images = np.pad(images, [(0, 0), (0, 0), (1, 1), (1, 1), (0, 0)], constant_values=1)
    sheet, height = np.vstack([np.hstack(list(row)) for row in images]), images.shape[2]
    axes.imshow(sheet, cmap="gray", interpolation="nearest")
    axes.set(xticks=[], yticks=[height / 2, 1.5 * height], yticklabels=["data", "samples"])


def draw_intervals(axes: Any, rows: list[tuple[str, float, float, float]]) -> None:
    """A bar from lower to upper for each label, with a dot at its estimate."""
    names, lower, upper, estimate = zip(*rows, strict=True)
    heights = np.arange(len(rows))
    axes.hlines(heights, lower, upper, color=MODEL_COLOUR, linewidth=7)
    axes.plot(estimate, heights, "o", color="black", markersize=4)
    axes.set(yticks=heights, yticklabels=names, ylim=(len(rows) - 0.5, -0.5))
    axes.set_xlim(left=0)


def _draw_interval(axes: Any, comparison: Comparison, name: str, limit: float | None) -> None:
    result = comparison[name]
    real, constant = result.baselines.real_vs_real, result.baselines.best_constant
    rows = [("model", result.lower, result.upper, result.estimate)]
    if real is not None:
        rows.append(("real against real\n(halves; estimate)", real, real, real))
    draw_intervals(axes, [*rows, ("best constant\n(estimate)", constant, constant, constant)])
    if limit is not None:
        axes.axvline(limit, color="grey", linestyle="--", label="--max-w1")
        axes.legend()
    axes.set_xlim(0, 1.1 * max(result.upper, constant, real or 0, limit or 0))
    ends = text.interval(result.lower, result.upper)
    axes.set(xlabel="W1", title=f"W1 in {ends}, {text.confidence(comparison.delta)}")


def _draw_columns(axes: Any, columns: ColumnCertificates) -> None:
    draw_intervals(axes, [(_label(name), *ends) for name, *ends in columns.worst()])  # type: ignore[misc]
    axes.set(xlabel="distance in that column alone", title="The worst columns")
