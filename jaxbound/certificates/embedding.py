"""From rows as they are given to the numbers that are compared: their features, or themselves."""

import dataclasses
import itertools
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

import numpy as np

from jaxbound.certificates.source import Source, collect, joined
from jaxbound.data.domain import Ball, Domain
from jaxbound.data.rows import AnyData, Table
from jaxbound.diffusion.model import Model
from jaxbound.images.features import Features, embed, features_for
from jaxbound.images.pixels import check_same_scale, holds_images, thumbnails, value_span
from jaxbound.runtime import text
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

    def to_dict(self) -> dict[str, Any]:
        """Return JSON values, without the names of real files."""
        return text.fields_dict(self) | {"lacking_names": None}


@dataclasses.dataclass(frozen=True, eq=False)
class Preview:
    """Thumbnails by their role, if the rows are images; otherwise some rows of each side."""

    images: dict[str, list[np.ndarray]] | None = None
    points: tuple[np.ndarray, np.ndarray] | None = None


@dataclasses.dataclass(frozen=True)
class Side:
    """The data or the samples, as given and as numbers.

    Attributes:
        given: the rows in the form to show them in. Without features, it is ``table``.
        table: the numbers that are compared.
        positions: the rows that are certified.
    """

    given: AnyData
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

    Args:
        same_scale: refuse samples whose pixels are on another scale than the data's.

    Attributes:
        encoder: the features, set to read all rows as the data are written; ``None`` if none.
        data: the data, checked but not yet embedded.
    """

    def __init__(
        self,
        data: AnyData,
        features: Features | None,
        progress: Progress | None,
        same_scale: bool = True,
    ) -> None:
        self.encoder = None if features is None else features_for(features, data)
        self._progress, self._same_scale = progress, same_scale
        self.data = self.checked("data", data)

    @property
    def name(self) -> str | None:
        """The features' name. Of a model's folder it gives no absolute path."""
        if self.encoder is None:
            return None
        path = PurePath(self.encoder.name)
        return path.name if path.is_absolute() else self.encoder.name

    @property
    def record(self) -> FeatureRecord | None:
        if (own := self.encoder) is None:
            return None
        return FeatureRecord(str(self.name), own.preprocessing, own.digest, own.inception)

    def checked(self, name: str, rows: AnyData) -> AnyData:
        """Make every check of the rows that needs no embedding."""
        if self.encoder is None:
            return numeric_table(name, rows)
        return self.encoder.admit(name, rows)

    def domain(self, table: Table) -> Domain | None:
        """Return the set that the features lie in by construction, if there is one."""
        return Ball(0, 1, table.shape[1:]) if self.encoder and self.encoder.unit_length else None

    def embed(self, name: str, rows: AnyData, quietly: bool = False) -> Table:
        """Return the features of rows that are at hand, or without an encoder the rows."""
        if self.encoder is None:
            return numeric_table(name, rows)
        return embed(name, rows, self.encoder, None if quietly else self._progress)

    def collect(
        self,
        source: Source,
        stop: int,
        condition: np.ndarray | None = None,
        admit: Callable[[Table], Table] = lambda table: table,
        earlier: Side | None = None,
    ) -> Side:
        """Embed a source's samples as they come. Of a stream of images, only thumbnails stay.

        :func:`collect` describes the arguments.
        """
        shown, span = [] if earlier is None else [earlier.given], None

        def read(batch: AnyData, first: int) -> Table:
            nonlocal span
            if not source.streams:
                shown.append(batch)
                return self.embed(source.name, batch)
            name = f"the batch of {source.name} from number {first:,}" if first else source.name
            rows = self.checked(name, batch)
            if first == 0:
                check_same_scale(self.data, rows, name)
            if self.encoder is not None and holds_images(rows):
                span = span or value_span(rows, range(len(rows)))
                shown.append(_thumbnails(rows, span, small=first >= _LARGE_THUMBNAILS))
            return self.embed(name, rows, quietly=True)

        before = None if earlier is None else earlier.table
        table = collect(source, stop, condition, read, admit, before)
        given: AnyData = table
        if self.encoder is not None and span is not None:
            given = tuple(itertools.chain(*shown))
        elif self.encoder is not None and not source.streams:
            given = joined(shown)
        return Side(given, table, np.arange(len(table)))

    def checked_samples(self, name: str, rows: AnyData) -> AnyData:
        """Make every check of samples at hand that needs no embedding."""
        rows = self.checked(name, rows)
        if self._same_scale:
            check_same_scale(self.data, rows, name)
        return rows

    def check_model(self, model: Model, condition: np.ndarray | None) -> None:
        """Refuse a model whose samples could not be compared with the data."""
        if model.encoding is not None:
            raise ValueError(
                "this model makes typed rows, which have no distance in their own units; use "
                "jaxbound report"
            )
        if model.condition is not None:
            if condition is None:
                raise ValueError(
                    "the model is conditional: pass each data row's condition as condition="
                )
            model.condition.encode(condition, len(self.data))
        if self.encoder is not None:
            centre, reach = model.domain.center, model.domain.half_widths
            corners = np.stack([centre - reach, centre + reach])
            check_same_scale(self.data, corners, "the model's domain")

    def rows_like(self, model: Model, positions: np.ndarray) -> AnyData | None:
        """Return those of these rows that the model could record as its training rows."""
        if model.training is None and not model.training_digests:
            return None
        data, shape = self.data, model.domain.shape
        fits = isinstance(data, Table) and data.values.size == len(data) * model.domain.size
        if fits or self.encoder is None:
            return np.asarray(data.arranged(model.columns).shaped(shape))[positions]
        squeezed = np.empty(shape).squeeze().shape  # with features, the images' sizes may differ
        pictures = (np.asarray(data[int(position)]) for position in positions)
        alike = [p.reshape(shape) for p in pictures if p.squeeze().shape == squeezed]
        return np.stack(alike) if alike else None


def _thumbnails(rows: AnyData, span: tuple[float, float], small: bool) -> tuple[np.ndarray, ...]:
    pictures = thumbnails(rows, range(len(rows)), span)
    strides = (-(-max(picture.shape[:2]) // _SMALL_SIDE) if small else 1 for picture in pictures)
    return tuple(p[::s, ::s].copy() for p, s in zip(pictures, strides, strict=True))
