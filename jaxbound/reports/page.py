"""A report as one HTML page that needs nothing else: no network, no script and no other file."""

import base64
import datetime
import functools
import importlib.util
import io
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import jinja2
import markupsafe
import numpy as np

from jaxbound.certificates.claim import GATE_WORDS, subject_words
from jaxbound.reports import text as report_text
from jaxbound.reports import verdict
from jaxbound.reports.claims import distance_words
from jaxbound.reports.gate import GateDecision
from jaxbound.reports.parts import ClassResult, ColumnResult, CrossTable, PairResult
from jaxbound.reports.verdict import Lineup, Verdict, each_of, measure
from jaxbound.runtime import text
from jaxbound.runtime.files import PathLike, atomic_path

Bounded = TypeVar("Bounded", ColumnResult, PairResult, ClassResult)

_CATEGORY_BARS, _MAPPED_COLUMNS, _FRAMED = 8, 20, 3
_SCALES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
HEIGHT = 100  # of a histogram, in its own coordinates; each bin is 1 wide

_WHITE, _HOTTEST = np.array([255, 255, 255]), np.array([122, 32, 0])

_MARKS = {"pass": "✓", "fail": "✕", "undecided": "?"}


def write_page(
    result: Verdict | Lineup,
    path: PathLike,
    gate: GateDecision | None,
    show_rows: bool,
    files: Mapping[str, str],
) -> None:
    """Write the whole document. ``Report.to_html`` describes the arguments."""
    page = _render("page.html", result, gate, show_rows, files)
    with atomic_path(path) as temporary:
        temporary.write_text(page, encoding="utf-8")


def notebook_html(result: Verdict | Lineup) -> str:
    """Return one element, whose styles apply inside it only."""
    return _render("body.html", result, None, False, {})


def _render(
    template: str,
    result: Verdict | Lineup,
    gate: GateDecision | None,
    show_rows: bool,
    files: Mapping[str, str],
) -> str:
    page = _environment().get_template(template)
    return page.render(
        result=result,
        several=isinstance(result, Lineup),
        reports=each_of(result),
        gate=gate,
        show_rows=show_rows,
        files=files,
        date=datetime.date.today().isoformat(),
    )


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
    environment.filters.update(
        percent=text.percent,
        percent_up=text.percent_up,
        percent_down=text.percent_down,
        nearest=text.nearest,
        round_up=text.round_up,
        round_down=text.round_down,
        confidence=text.confidence,
        capital=text.capital,
        count="{:,}".format,
        place="{:.2%}".format,
    )
    environment.globals.update(
        view=sys.modules[__name__],
        alarm=report_text.alarm,
        distance_words=distance_words,
        subject_words=subject_words,
        words=verdict,
    )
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
    if column.kind in ("category", "boolean"):
        bars, rest = _fewer(bars)
    else:
        bins, bars = bars, []
    top = max(max(bar.data, bar.samples) for bar in bins + bars + absent)
    return ColumnChart(bins, bars + absent, rest, top)


def _fewer(bars: list[Bar]) -> tuple[list[Bar], Bar | None]:
    """Keep the commonest categories and those that differ most; and the rest, added up."""
    if len(bars) <= _CATEGORY_BARS + 1:
        return bars, None
    half = _CATEGORY_BARS // 2
    # The last bar is the rarest category, or else all those that the result does not name.
    gaps = sorted(range(half, len(bars) - 1), key=lambda i: -abs(bars[i].data - bars[i].samples))
    kept = [*range(half), *sorted(gaps[:half])]
    rest = [bar for i, bar in enumerate(bars) if i not in kept]
    total = Bar("others", sum(bar.data for bar in rest), sum(bar.samples for bar in rest))
    return [bars[i] for i in kept], total


def worst_first(results: Iterable[Bounded]) -> list[Bounded]:
    return sorted(results, key=lambda r: (-r.lower, not getattr(r, "differs", False), -r.upper))


def share_scale(uppers: Iterable[float]) -> float:
    """Find a round share that no interval passes."""
    largest = max(uppers)
    return next((scale for scale in _SCALES if largest <= scale), 1.0)


class PairMap(NamedTuple):
    """A triangle: row i holds the pairs of column i with the columns before it."""

    names: Sequence[str]
    rows: list[list[PairResult]]
    faulty: bool  # whether any pair is proved to be off


def pair_map(report: Verdict) -> PairMap:
    """Map the columns of the worst pairs, as many as fit a phone, in the table's order."""
    pairs = worst_first(report.pairs.values())
    kept = list(dict.fromkeys(name for pair in pairs for name in pair.names))[:_MAPPED_COLUMNS]
    names = [name for name in report.columns if name in kept]
    rows = [[report.pairs[other, name] for other in names[:i]] for i, name in enumerate(names)]
    return PairMap(names, rows, pairs[0].lower > 0)


class Tile(NamedTuple):
    share: float
    shade: float  # from 0 to 1, on one scale for the data and the samples
    framed: bool


def tiles(table: CrossTable, proved: bool) -> dict[str, list[list[Tile]]]:
    """Shade both sides' cells. Where the pair is proved to differ, frame the largest gaps."""
    sides = {"Data": np.array(table.data), "Samples": np.array(table.samples)}
    gaps, top = abs(sides["Data"] - sides["Samples"]), max(map(np.max, sides.values()))
    framed = proved & (gaps > 0) & (gaps >= np.sort(gaps, axis=None)[-_FRAMED:][0])
    return {
        side: [
            [*map(Tile, row, np.sqrt(row / top), frames)]  # by the root, so that rare cells show
            for row, frames in zip(shares, framed, strict=True)
        ]
        for side, shares in sides.items()
    }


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


def heat_key() -> np.ndarray:
    return heat(np.linspace(0, 1, 32)[None], 1.0)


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
    if not (report.num_training or report.subject.seen):
        parts.append(
            f"copying: its tests need the training {report.unit}, and samples that replay those "
            "can pass every other test here"
        )
    if report.columns and report.utility is None:
        parts.append("utility: no column to predict was named (target=)")
    return parts
