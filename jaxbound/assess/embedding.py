"""From rows as they are given to the numbers that are compared: their features, or themselves."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxbound.assess.source import Source
from jaxbound.data.domain import Domain
from jaxbound.data.features import Features, embed, feature_domain, feature_rows, features_for
from jaxbound.data.pixel_scale import check_same_scale
from jaxbound.data.rows import AnyData, Table, as_table, concatenated
from jaxbound.data.thumbnails import holds_images, thumbnails, value_span
from jaxbound.runtime.progress import Progress

_LARGE_THUMBNAILS, _SMALL_SIDE = 2000, 32  # later thumbnails are smaller, to bound their memory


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
            return as_table(name, rows)
        return feature_rows(name, rows, self.encoder)

    def domain(self, table: Table) -> Domain | None:
        """Return the set that the features lie in by construction, if there is one."""
        return None if self.encoder is None else feature_domain(self.encoder, table)

    def embed(self, name: str, rows: AnyData, quietly: bool = False) -> Embedded:
        """Embed rows that are at hand."""
        if self.encoder is None:
            table = as_table(name, rows)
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
