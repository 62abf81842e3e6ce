"""A report as one HTML page that needs nothing else: no network, no script and no other file."""

import base64
import datetime
import functools
import importlib.util
import io
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import jinja2
import markupsafe
import numpy as np

from jaxbound.certificates.claim import GATE_WORDS, subject_words
from jaxbound.reports import verdict
from jaxbound.reports.claims import distance_words
from jaxbound.reports.gate import GateDecision
from jaxbound.reports.parts import ClassResult, ColumnResult, CrossTable, PairResult
from jaxbound.reports.text import alarm
from jaxbound.reports.verdict import Lineup, Verdict, each_of, measure
from jaxbound.runtime import text

Bounded = TypeVar("Bounded", ColumnResult, PairResult, ClassResult)

_BARS, _MAPPED_COLUMNS, _FRAMED = 4, 20, 3
_SCALES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
HEIGHT = 100  # of a histogram, in its own coordinates; each bin is 1 wide
RAMP = np.linspace(0, 1, 32)[None]  # a heat map's key
_WHITE, _HOTTEST = np.array([255, 255, 255]), np.array([122, 32, 0])
_MARKS = {"pass": "✓", "fail": "✕", "undecided": "?"}


def render(template: str, result: Verdict | Lineup, **options: Any) -> str:
    """Fill "page.html", a whole document, or "body.html", whose styles apply inside it only."""
    several, date = isinstance(result, Lineup), datetime.date.today()
    values = {"gate": None, "show_rows": False, "files": {}, "date": date, **options}
    page = _environment().get_template(template)
    return page.render(values, result=result, several=several, reports=each_of(result))


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxbound.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    rounding = text.percent_up, text.percent_down, text.round_up, text.round_down, text.nearest
    environment.filters |= {own.__name__: own for own in (*rounding, text.percent, text.capital)}
    environment.filters |= {"count": "{:,}".format, "place": "{:.2%}".format}
    environment.globals |= {"view": sys.modules[__name__], "words": verdict, "alarm": alarm}
    environment.globals |= {"distance_words": distance_words, "subject_words": subject_words}
    return environment


def _visible(value: object) -> object:
    """Escaping keeps users' text from being markup; this keeps it from hiding or reordering."""
    if isinstance(value, str) and not isinstance(value, markupsafe.Markup):
        return text.plain(value)
    return value


class Bar(NamedTuple):
    label: str
    data: float
    samples: float


class ColumnChart(NamedTuple):
    """A column's ordered bins, and the bars that stand by themselves: categories and "missing"."""

    bins: list[Bar]
    bars: list[Bar]
    rest: Bar | None  # given in figures only, since it could dwarf the bars
    top: float  # the share that a full bar stands for

    def outline(self, side: str) -> str:
        """Draw the histogram of "data" or of "samples", as an SVG path."""
        heights = (HEIGHT * (1 - getattr(bar, side) / self.top) for bar in self.bins)
        return f"M0 {HEIGHT}" + "".join(f"V{height:.1f}h1" for height in heights) + f"V{HEIGHT}"


def chart(column: ColumnResult) -> ColumnChart:
    shown = column.distribution
    bars = list(map(Bar, shown.labels, shown.data, shown.samples))
    absent = [bars.pop()] if shown.has_missing else []
    bins, rest = [], None
    if column.kind not in ("category", "boolean"):
        bins, bars = bars, []
    elif len(bars) > 2 * _BARS + 1:  # keep the commonest categories, and those that differ most
        # The last bar is the rarest category, or else all those that the result does not name.
        gaps = sorted(
            range(_BARS, len(bars) - 1), key=lambda i: -abs(bars[i].data - bars[i].samples)
        )
        kept = [*range(_BARS), *sorted(gaps[:_BARS])]
        others = [bar[1:] for i, bar in enumerate(bars) if i not in kept]
        bars, rest = [bars[i] for i in kept], Bar("others", *np.sum(others, axis=0))
    top = max(max(bar.data, bar.samples) for bar in bins + bars + absent)
    return ColumnChart(bins, bars + absent, rest, top)


def worst_first(results: Iterable[Bounded]) -> list[Bounded]:
    return sorted(results, key=lambda r: (-r.lower, not getattr(r, "differs", False), -r.upper))


def share_scale(uppers: Iterable[float]) -> float:
    """Find a round share that no interval passes."""
    return _SCALES[np.searchsorted(_SCALES, max(uppers))]


def pair_map(report: Verdict) -> dict[str, Any]:
    """Map the columns of the worst pairs, as many as fit a phone, in the table's order.

    Its rows make a triangle: row i holds the pairs of column i with the columns before it.
    """
    pairs = worst_first(report.pairs.values())
    kept = list(dict.fromkeys(name for pair in pairs for name in pair.names))[:_MAPPED_COLUMNS]
    names = [name for name in report.columns if name in kept]
    rows = [[report.pairs[other, name] for other in names[:i]] for i, name in enumerate(names)]
    return {"names": names, "rows": rows, "faulty": pairs[0].lower > 0}


def tiles(table: CrossTable, proved: bool) -> dict[str, np.ndarray]:
    """Return each cell's fraction, its shade from 0 to 1, and whether its gap gets a frame."""
    sides = {"Data": np.array(table.data), "Samples": np.array(table.samples)}
    gaps, top = abs(sides["Data"] - sides["Samples"]), max(map(np.max, sides.values()))
    framed = proved & (gaps > 0) & (gaps >= np.sort(gaps, axis=None)[-_FRAMED:][0])
    # The shade goes by the root, so that rare cells show.
    return {side: np.dstack([own, np.sqrt(own / top), framed]) for side, own in sides.items()}


def can_draw() -> bool:
    return importlib.util.find_spec("PIL") is not None


def address(image: np.ndarray) -> str:
    """Make a data URL for 8-bit pixels of shape (height, width, 1 or 3)."""
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(image[..., 0] if image.shape[2] == 1 else image).save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def hottest(reports: Iterable[Verdict]) -> float:
    """Find one scale for all the heat maps of a page."""
    return max(float(report.pixels.max()) for report in reports if report.pixels is not None)


def heat(values: np.ndarray, top: float) -> np.ndarray:
    """Shade from white at 0 to dark at ``top``, so that it reads in grey too."""
    shade = np.clip(values / (top or 1.0), 0, 1)[..., None]
    return np.rint(_WHITE + shade * (_HOTTEST - _WHITE)).astype(np.uint8)


class Badge(NamedTuple):
    tone: str  # "good", "wrong", "doubt" or "plain"; only the first is green
    words: str


def badge(report: Verdict) -> Badge:
    count = len(report.findings)
    if report.leaks and not count:
        return Badge("wrong", "✕ A leak is counted")
    if report.grade == "good":
        examined = ", as far as examined" if report.unexamined else ""
        return Badge("good", f"✓ Close, by {measure(report)}{examined}")
    if report.grade == "wrong":
        return Badge("wrong", "✕ 1 finding" if count == 1 else f"✕ {count:,} findings")
    return Badge("doubt", "! In doubt" if report.grade == "doubt" else "? Not settled")


def gate_badge(decision: GateDecision, reports: Sequence[Verdict]) -> Badge:
    """A wide limit can be passed by poor samples, so a pass alone is not green."""
    good = all(report.grade == "good" for report in reports if not report.is_baseline)
    tone = {"pass": "good" if good else "plain", "fail": "wrong", "undecided": "doubt"}[decision]
    return Badge(tone, f"{_MARKS[decision]} Gate {GATE_WORDS[decision]}")


def not_examined(report: Verdict) -> list[str]:
    parts = [f"the column {name} ({why})" for name, why in report.set_aside.items()]
    parts += report.leaves_out[len(parts) :]  # those columns come first
    if not report.tests_copying:
        parts.append(
            f"copying: its tests need the training {report.unit}, and samples that replay those "
            "can pass every other test here"
        )
    if report.columns and report.utility is None:
        parts.append("utility: no column to predict was named (target=)")
    return parts
