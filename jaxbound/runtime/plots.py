"""What all figures share. Users' names are drawn as plain text, never as mathtext."""

import contextlib
import io
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from jaxbound.runtime import text
from jaxbound.runtime.checks import optional_module
from jaxbound.runtime.files import PathLike, atomic_path, check_writable

DATA_COLOUR, MODEL_COLOUR = "#0072b2", "#d55e00"
_STYLE = {"text.usetex": False, "axes.spines.top": False, "axes.spines.right": False}
_FORMATS = (".png", ".pdf", ".svg", ".jpg", ".jpeg")
_MAKER, _MATPLOTLIB_PDF = "jaxbound plot", b"%PDF-1.4\n%\xac\xdc \xab\xba"
_LABEL_LENGTH, _LETTERS_AN_INCH = 32, 12

Axes: TypeAlias = Any  # matplotlib's, which is optional


def check_plot(path: PathLike) -> None:
    if Path(path).suffix.lower() not in _FORMATS:
        raise ValueError(f"cannot draw {path}: it must end in {', '.join(_FORMATS)}")
    optional_module("matplotlib", "plot")
    check_writable(path)


@contextlib.contextmanager
def figure_file(path: PathLike | None, width: float, height: float) -> Iterator[Any]:
    """Yield a new figure, and save it when the block ends. Without a path, pyplot shows it."""
    if path is not None:
        check_plot(path)
    with optional_module("matplotlib", "plot").rc_context(_STYLE):
        if path is None:
            make = optional_module("matplotlib.pyplot", "plot").figure
        else:
            make = optional_module("matplotlib.figure", "plot").Figure
        figure = make(figsize=(width, height), layout="constrained")
        yield figure
        _save(figure, path)


def destination(path: PathLike | Axes | None, ax: Axes | None) -> tuple[PathLike | None, Axes]:
    """Sort out the arguments of a ``plot``, whose axes may also come first."""
    return (None, path) if hasattr(path, "figure") else (path, ax)


@contextlib.contextmanager
def plot_axes(
    path: PathLike | None, ax: Axes | None, width: float, height: float
) -> Iterator[Axes]:
    """Yield ``ax``, or else the axes of a new figure. With a path, the figure is then saved."""
    path, ax = destination(path, ax)
    if ax is None:
        with figure_file(path, width, height) as figure:
            yield figure.subplots()
        return
    if path is not None:
        check_plot(path)
    yield ax
    _save(ax.figure.canvas.figure, path)


def _save(figure: Any, path: PathLike | None) -> None:
    if path is not None:
        kind, content = Path(path).suffix.lower()[1:], io.BytesIO()
        mark: dict[str, Any] = {"metadata": {"Software" if kind == "png" else "Creator": _MAKER}}
        if kind in ("jpg", "jpeg"):
            mark = {"pil_kwargs": {"comment": _MAKER}}
        figure.savefig(content, format=kind, dpi=130, **mark)  # Pillow misses a short write
        with atomic_path(path) as temporary:
            temporary.write_bytes(content.getvalue())


def is_own_plot(content: bytes, ending: str) -> bool:
    """Tell whether a file is one of our figures, and not a document that includes one."""
    whole = content.startswith(_MATPLOTLIB_PDF)  # whose metadata comes last
    return _MAKER.encode() in (content if whole else content[:1024])


def add_caption(where: Any, lines: Iterable[str]) -> None:
    """Write small print under some axes or a whole figure, each line once."""
    width = max(int(_LETTERS_AN_INCH * where.bbox.width / where.figure.dpi), _LABEL_LENGTH)
    wrapped = (textwrap.fill(text.plain(line), width) for line in dict.fromkeys(lines))
    if not (caption := "\n".join(wrapped).replace("$", r"\$")):
        return
    if hasattr(where, "supxlabel"):
        where.supxlabel(caption, fontsize="small")
    else:
        below = {"xycoords": where.xaxis.label, "textcoords": "offset points", "va": "top"}
        where.annotate(caption, (0.5, 0), (0, -6), ha="center", fontsize="small", **below)


def label(name: str) -> str:
    short = name if len(name) <= _LABEL_LENGTH else f"…{name[1 - _LABEL_LENGTH :]}"
    return text.plain(short).replace("$", r"\$")


def draw_intervals(axes: Axes, rows: list[tuple[str, float, float, float]]) -> None:
    """Draw a bar from lower to upper for each label, with a dot at its estimate."""
    names, lower, upper, estimate = zip(*rows, strict=True)
    heights = np.arange(len(rows))
    axes.hlines(heights, lower, upper, color=MODEL_COLOUR, linewidth=7)
    axes.plot(estimate, heights, "o", color="black", markersize=4)
    axes.set(yticks=heights, yticklabels=names, ylim=(len(rows) - 0.5, -0.5))
    axes.set_xlim(left=0)
