"""What all figures share. Users' names are drawn as plain text, never as mathtext."""

import contextlib
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxbound.runtime import text
from jaxbound.runtime.checks import optional_module
from jaxbound.runtime.files import PathLike, atomic_path, check_writable

DATA_COLOUR, MODEL_COLOUR = "#0072b2", "#d55e00"
_FORMATS = (".png", ".pdf", ".svg", ".jpg", ".jpeg")
_LABEL_LENGTH, _LETTERS_AN_INCH = 32, 12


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


def add_caption(figure: Any, lines: Iterable[str]) -> None:
    """Write small print under a figure, each line once."""
    width = int(_LETTERS_AN_INCH * figure.get_figwidth())
    wrapped = [textwrap.fill(text.plain(line), width) for line in dict.fromkeys(lines)]
    if wrapped:
        figure.supxlabel("\n".join(wrapped).replace("$", r"\$"), fontsize="small")


def label(name: str) -> str:
    short = name if len(name) <= _LABEL_LENGTH else f"…{name[1 - _LABEL_LENGTH :]}"
    return text.plain(short).replace("$", r"\$")


def draw_intervals(axes: Any, rows: list[tuple[str, float, float, float]]) -> None:
    """A bar from lower to upper for each label, with a dot at its estimate."""
    names, lower, upper, estimate = zip(*rows, strict=True)
    heights = np.arange(len(rows))
    axes.hlines(heights, lower, upper, color=MODEL_COLOUR, linewidth=7)
    axes.plot(estimate, heights, "o", color="black", markersize=4)
    axes.set(yticks=heights, yticklabels=names, ylim=(len(rows) - 0.5, -0.5))
    axes.set_xlim(left=0)
