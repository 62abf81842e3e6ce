"""What the page's charts show, and where. The templates draw them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from jaxbound.assess.report.events import CrossTable
from jaxbound.assess.report.parts import ClassResult, ColumnResult, PairResult
from jaxbound.assess.report.result import Report

Bounded = TypeVar("Bounded", ColumnResult, PairResult, ClassResult)

_CATEGORY_BARS, _MAPPED_COLUMNS, _FRAMED = 8, 20, 3
_SCALES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
HEIGHT = 100  # of a histogram, in its own coordinates; each bin is 1 wide


class Bar(NamedTuple):
    label: str
    data: float
    samples: float


class Chart(NamedTuple):
    """A column's ordered bins, and the bars that stand by themselves: categories and "missing"."""

    bins: list[Bar]
    bars: list[Bar]
    rest: Bar | None  # given in figures only, since it could dwarf the bars
    top: float  # the share that a full bar stands for

    def outline(self, side: str) -> str:
        """Draw the histogram of "data" or of "samples", as an SVG path."""
        heights = (HEIGHT * (1 - getattr(bar, side) / self.top) for bar in self.bins)
        return f"M0 {HEIGHT}" + "".join(f"V{height:.1f}h1" for height in heights) + f"V{HEIGHT}"


def chart(column: ColumnResult) -> Chart:
    shown = column.distribution
    bars = list(map(Bar, shown.labels, shown.data, shown.samples))
    absent = [bars.pop()] if bars[-1].label == "missing" else []
    bins, rest = [], None
    if column.kind in ("category", "boolean"):
        bars, rest = _fewer(bars)
    else:
        bins, bars = bars, []
    top = max(max(bar.data, bar.samples) for bar in bins + bars + absent)
    return Chart(bins, bars + absent, rest, top)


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


def pair_map(report: Report) -> PairMap:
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
