"""From rows as they are given to their features, and the scores that papers report on those."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

import chex
import numpy as np
from jax.sharding import Mesh

from jaxbound.certificates import source as sources
from jaxbound.certificates.screening import refuse_tracing, screen
from jaxbound.data.domain import Ball, Domain
from jaxbound.data.rows import AnyData, Table
from jaxbound.data.space import flat
from jaxbound.diffusion.model import Model
from jaxbound.distances.scores import Scorer, ScoreValues
from jaxbound.images.features import Features, embed, features_for
from jaxbound.images.pixels import check_same_scale, holds_images, thumbnails, value_span
from jaxbound.runtime import text
from jaxbound.runtime.checks import check_count
from jaxbound.runtime.devices import leave_room_for_torch
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.progress import Progress
from jaxbound.runtime.streams import Seed
from jaxbound.tables.raw_table import numeric_table

_LARGE_THUMBNAILS, _SMALL_SIDE = 2000, 32  # later thumbnails are smaller, to bound their memory
_NEIGHBOURS, _MOST_NEIGHBOURS = 5, 100
_SMALLEST, _LARGEST, _FARTHEST = 1e-150, 1e150, 1e15  # the last in units of the data's largest
UNBIASED = "KID is unbiased, so it can be negative."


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
        name, record: which features they are. Of a model's folder they give no absolute path.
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
        self.name = self.record = None
        if (own := self.encoder) is not None:
            self.name = PurePath(own.name).name if PurePath(own.name).is_absolute() else own.name
            self.record = FeatureRecord(self.name, own.preprocessing, own.digest, own.inception)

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
        source: sources.Source,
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
        table = sources.collect(source, stop, condition, read, admit, before)
        given: AnyData = table
        if self.encoder is not None and span is not None:
            given = tuple(itertools.chain(*shown))
        elif self.encoder is not None and not source.streams:
            given = sources.joined(shown)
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
                raise ValueError("the model is conditional: pass the data's labels as condition=")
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


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Scores(ScoreValues):
    """The Fréchet distance, KID, precision, recall, density and coverage, as estimates.

    They are the attributes ``frechet``, ``kid``, ``precision``, ``recall``, ``density`` and
    ``coverage``, each ``None`` where there are too few rows.

    Attributes:
        real: the same six for one random part of the data against the rest, in the samples'
            proportion to the data but at most half, and with the ties of the whole.
        tied: the fraction of the data with k or more equal rows, whose balls are empty.
        k: the neighbour that a row's ball reaches to.
        features: the map that the rows went through, if any.
    """

    real: ScoreValues
    tied: float
    k: int
    num_data: int
    num_samples: int
    features: FeatureRecord | None

    @property
    def values(self) -> dict[str, float | None]:
        """The six scores by name."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(ScoreValues)}

    def to_dict(self) -> dict[str, Any]:
        """Return the result in strict JSON values."""
        return text.fields_dict(self)

    def __repr__(self) -> str:
        return f"{scores_table({'samples': self})}\n{features_line(self.features)}"


class DataScorer:
    """The data's side of the scores, which serves any number of samples."""

    def __init__(
        self, data: Table, embedding: Embedding, execution: Execution, k: int = _NEIGHBOURS
    ) -> None:
        self._data, self._features = data, embedding.record
        self._scorer = functools.cache(functools.partial(Scorer, _raw(data), k, execution))

    def of(self, samples: Table) -> Scores:
        """Score samples that went through the same embedding."""
        samples = samples.matched(self._data)
        if samples.shape[1:] != self._data.shape[1:]:
            raise ValueError(
                f"the rows of {samples.name} have shape {samples.shape[1:]}, and the data's have "
                f"shape {self._data.shape[1:]}; give them one shape, or pass features="
            )
        ours, theirs = (float(abs(_raw(side)).max()) for side in (self._data, samples))
        if not (ours == 0 or _SMALLEST < ours < _LARGEST) or theirs > _FARTHEST * (ours or 1):
            raise ValueError(
                f"the data's values reach {ours:.0e} and those of {samples.name} {theirs:.0e}, and "
                "the scores' powers of such numbers overflow; rescale both, or remove stray values"
            )
        scorer = self._scorer(_real_part(len(self._data), len(samples)))
        return Scores(
            **vars(scorer.of(_raw(samples))),
            real=scorer.real,
            tied=scorer.tied,
            k=scorer.k,
            num_data=len(self._data),
            num_samples=len(samples),
            features=self._features,
        )


def _real_part(n: int, m: int) -> int:
    """Return how many of n real rows stand for m samples, against the others: at most half."""
    return min(max(math.ceil(n * m / (n + m) - 0.5), 1), n // 2)


def _raw(table: Table) -> chex.Array:
    """Return flat rows, at the lengths that the encoder gave them."""
    rows = flat(table.values)
    return rows if table.lengths is None else rows * table.lengths[:, None].astype(np.float32)


def scores(
    data: AnyData,
    samples: sources.Samples,
    *,
    features: Features | None = None,
    k: int = _NEIGHBOURS,
    key: Seed = None,
    num_samples: int | None = None,
    block_size: int | None = None,
    mesh: Mesh | None = None,
    progress: Progress | None = None,
) -> Scores:
    """Estimate the Fréchet distance, KID, precision, recall, density and coverage.

    They are those of Heusel et al. (2017), Bińkowski et al. (2018), Kynkäänniemi et al. (2019)
    and Naeem et al. (2020), on the features as the encoder gives them. A figure matches a paper's
    only with that paper's network, preprocessing and sample sizes.

    Args:
        data: real rows or images.
        samples: the same; a function ``(key, n)``; or a pair ``(params, schedule)``.
        features: an :func:`image_features` encoder, a PyTorch module, or a function from a batch
            of rows to a batch of vectors. Without it, the rows are the features.
        k: the neighbour that a row's ball reaches to.
        key, num_samples, block_size, mesh, progress: as in :func:`certify_samples`.

    Returns:
        :class:`Scores`, with what real rows score beside each.

    Raises:
        ValueError: for rows that are not finite, or whose shapes differ.

    >>> x = np.random.default_rng(0).normal(size=(200, 2))
    >>> result = scores(x, x + [30, 40])
    >>> round(result.frechet), result.precision, result.real.precision > 0.9
    (2500, 0.0, True)
    """
    refuse_tracing()
    leave_room_for_torch()
    k, execution = check_count("k", k, _MOST_NEIGHBOURS), Execution(block_size, mesh, progress)
    drawing = sources.Drawing(key, num_samples, execution=execution)
    source = sources.as_source("samples", samples, drawing)
    drawing.refuse_unused([source], num_samples=num_samples, block_size=block_size)
    embedding = Embedding(data, features, progress)
    screen(embedding, source, None, held_out=None)  # papers score against the training rows
    scorer = DataScorer(embedding.embed("data", embedding.data), embedding, execution, k)
    return scorer.of(embedding.collect(source, source.size(len(embedding.data))).table)


def scores_table(named: dict[str, Scores]) -> str:
    """Show generators' scores above those of real rows."""
    first = next(iter(named.values()))
    frechet = "FID" if first.features and first.features.inception else "Fréchet distance"
    rows = [["", "rows", frechet, "KID", "precision", "recall", "density", "coverage"]]
    rows += [[name, f"{own.num_samples:,}", *_cells(own)] for name, own in named.items()]
    for count, own in {own.num_samples: own for own in named.values()}.items():
        rows.append(["real rows", f"{_real_part(own.num_data, count):,}", *_cells(own.real)])
    basis = "the rows themselves" if first.features is None else "the raw features"
    lines = [
        f"Scores on {basis} (n = {first.num_data:,} data, k = {first.k}): estimates, with no "
        "guarantee",
        text.table(rows),
        "Real rows are a part of the data against the rest, in the samples' proportion but at most "
        f"half; fewer rows raise the Fréchet distance. {UNBIASED}",
    ]
    if first.tied:
        lines.append(
            f"{text.percent(first.tied)} of the data's rows have k or more equal rows. Their balls "
            "are empty, which lowers the last four scores for any samples, real ones too."
        )
    return "\n".join(lines)


def features_line(record: FeatureRecord | None) -> str:
    """Name the features, their preprocessing and their weights."""
    if record is None:
        return "Features: none; the rows were compared as given."
    weights = f"; weights {record.digest[:12]}" if record.digest else ""
    return text.plain(f"Features: {record.name} ({record.preprocessing.rstrip('.')}{weights}).")


def _cells(scores: ScoreValues) -> list[str]:
    return [text.nearest(getattr(scores, field.name)) for field in dataclasses.fields(ScoreValues)]
