"""The few rows and pictures that a result keeps, so that it can be drawn without its inputs."""

import dataclasses

import numpy as np

from jaxbound.data.rows import AnyData, Table
from jaxbound.data.thumbnails import holds_images, thumbnails, value_span

_EXAMPLES, _IMAGES = 32, 10
_MOST_POINTS, _FEWEST_POINTS, _MOST_VALUES = 2000, 50, 2**19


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


@dataclasses.dataclass(frozen=True, eq=False)
class Preview:
    """Thumbnails by their role, if the rows are images; otherwise some rows of each side."""

    images: dict[str, list[np.ndarray]] | None = None
    points: tuple[np.ndarray, np.ndarray] | None = None


@dataclasses.dataclass(frozen=True)
class Side:
    """One side's input, the table made from it, and which of its rows are certified."""

    given: AnyData  # a table, or with features any sequence
    table: Table
    positions: np.ndarray

    def spread(self, count: int) -> np.ndarray:
        """Some positions from all over, since files come sorted."""
        size = len(self.positions)
        return self.positions[np.linspace(0, size - 1, min(count, size)).astype(int)]

    def names(self, positions: tuple[int, ...]) -> tuple[str, ...] | None:
        names = getattr(self.given, "row_names", None)
        return None if names is None else tuple(str(names[position]) for position in positions)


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
