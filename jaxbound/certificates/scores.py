"""The figures that papers report, on an encoder's raw features. They carry no guarantee."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any

import chex
import numpy as np
from jax.sharding import Mesh

from jaxbound.certificates.embedding import Embedding, FeatureRecord
from jaxbound.certificates.screening import refuse_tracing, screen
from jaxbound.certificates.source import Drawing, Samples, as_source, refuse_unused_drawing
from jaxbound.data.rows import AnyData, Table
from jaxbound.data.space import flat
from jaxbound.distances.scores import Scorer, ScoreValues
from jaxbound.images.features import Features
from jaxbound.runtime import text
from jaxbound.runtime.checks import check_count
from jaxbound.runtime.devices import leave_room_for_torch
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.progress import Progress
from jaxbound.runtime.streams import Seed

NEIGHBOURS, _MOST_NEIGHBOURS = 5, 100
_SMALLEST, _LARGEST, _FARTHEST = 1e-150, 1e150, 1e15  # the last in units of the data's largest

UNBIASED = "KID is unbiased, so it can be negative."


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
        self, data: Table, embedding: Embedding, execution: Execution, k: int = NEIGHBOURS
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
    samples: Samples,
    *,
    features: Features | None = None,
    k: int = NEIGHBOURS,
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
    source = as_source("samples", samples, Drawing(key, num_samples, execution=execution))
    refuse_unused_drawing([source], num_samples=num_samples, block_size=block_size)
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
