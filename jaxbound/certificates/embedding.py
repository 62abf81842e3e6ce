"""From rows as they are given to the numbers that are compared: their features, or themselves."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxbound.certificates.source import Source
from jaxbound.data.domain import Domain
from jaxbound.data.rows import AnyData, Table, concatenated
from jaxbound.images.features import Features, embed, feature_domain, feature_rows, features_for
from jaxbound.images.pixels import check_same_scale, holds_images, thumbnails, value_span
from jaxbound.runtime.progress import Progress
from jaxbound.tables.raw_table import numeric_table

_EXAMPLES, _IMAGES = 32, 10
_MOST_POINTS, _FEWEST_POINTS, _MOST_VALUES = 2000, 50, 2**19

_LARGE_THUMBNAILS, _SMALL_SIDE = 2000, 32  # later thumbnails are smaller, to bound their memory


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


class Embedded(NamedTuple):
    """Rows as numbers, and in the form to show them in. Without features, the two are one."""

    shown: AnyData
    table: Table


@dataclasses.dataclass(frozen=True)
class FeatureRecord:
    """Which features a result is in.

    Attributes:
        preprocessing: what was done to a row before the network saw it, and to its output.
        digest: a SHA-256 of the network's weights, where they are known.
        inception: whether its author declares it to be Inception, whose Fréchet distance is FID.
    """

    name: str
    preprocessing: str
    digest: str | None
    inception: bool


class Embedding:
    """One map for the data, the training rows and all samples.

    Attributes:
        encoder: the features, set to read all rows as the data are written; ``None`` if none.
        data: the data, checked but not yet embedded.
    """

    def __init__(self, data: AnyData, features: Features | None, progress: Progress | None) -> None:
        self.encoder = None if features is None else features_for(features, data)
        self._progress = progress
        self.data = self.checked("data", data)

    @property
    def name(self) -> str | None:
        return None if self.encoder is None else self.encoder.name

    @property
    def record(self) -> FeatureRecord | None:
        if (own := self.encoder) is None:
            return None
        return FeatureRecord(own.name, own.preprocessing, own.digest, own.inception)

    def checked(self, name: str, rows: AnyData) -> AnyData:
        """Make every check of the rows that needs no embedding."""
        if self.encoder is None:
            return numeric_table(name, rows)
        return feature_rows(name, rows, self.encoder)

    def domain(self, table: Table) -> Domain | None:
        """Return the set that the features lie in by construction, if there is one."""
        return None if self.encoder is None else feature_domain(self.encoder, table)

    def embed(self, name: str, rows: AnyData, quietly: bool = False) -> Embedded:
        """Embed rows that are at hand."""
        if self.encoder is None:
            table = numeric_table(name, rows)
            return Embedded(table, table)
        return Embedded(rows, embed(name, rows, self.encoder, None if quietly else self._progress))

    def batches(
        self, source: Source, start: int, stop: int, condition: np.ndarray | None = None
    ) -> Iterator[Embedded]:
        """Embed a source's samples as they come. Of a stream of images, only thumbnails stay."""
        if not source.streams:
            yield from (self.embed(source.name, b) for b in source.batches(start, stop, condition))
            return
        first, span = start, None
        for batch in source.batches(start, stop, condition):
            name = f"the batch of {source.name} from number {first:,}" if first else source.name
            rows = self.checked(name, batch)
            if first == 0:
                check_same_scale(self.data, rows, name)
            shown, table = self.embed(name, rows, quietly=True)
            if self.encoder is not None and holds_images(rows):
                span = span or value_span(rows, range(len(rows)))
                shown = _thumbnails(rows, span, small=first >= _LARGE_THUMBNAILS)
            elif self.encoder is not None:
                shown = table
            yield Embedded(shown, table)
            first += len(rows)


def _thumbnails(rows: AnyData, span: tuple[float, float], small: bool) -> tuple[np.ndarray, ...]:
    pictures = thumbnails(rows, range(len(rows)), span)
    strides = (-(-max(picture.shape[:2]) // _SMALL_SIDE) if small else 1 for picture in pictures)
    return tuple(p[::s, ::s].copy() for p, s in zip(pictures, strides, strict=True))


def joined(parts: Sequence[Embedded], name: str) -> Embedded:
    """Join batches of one shape."""
    if len(parts) == 1:
        return parts[0]
    table = _joined_tables([part.table for part in parts]).derived(name=name)
    shown = [part.shown for part in parts]
    if shown[0] is parts[0].table:
        return Embedded(table, table)
    if isinstance(shown[0], Table):
        return Embedded(_joined_tables(shown), table)
    return Embedded(tuple(itertools.chain(*shown)), table)


def _joined_tables(tables: Sequence[Table]) -> Table:
    known = [table.lengths for table in tables if table.lengths is not None]
    values = concatenated([table.values for table in tables])
    return tables[0].derived(
        values=values,
        lengths=np.concatenate(known) if known else None,
        notes=tuple(dict.fromkeys(note for table in tables for note in table.notes)),
        warnings=tuple(dict.fromkeys(warning for table in tables for warning in table.warnings)),
    )
