"""The two-sided certificate as a result."""

import dataclasses
from typing import TYPE_CHECKING, Any

from flax import struct

from jaxbound.assess.certify.forecast import Forecast, Trend, forecast_limit
from jaxbound.assess.certify.marginals import ColumnCertificates, SlicedCertificate
from jaxbound.assess.certify.scores import Scores
from jaxbound.assess.claim import Claim
from jaxbound.assess.embedding import FeatureRecord
from jaxbound.assess.gate import Decision
from jaxbound.assess.preview import Examples, Preview
from jaxbound.assess.result import CertifiedEnds
from jaxbound.data.column_weights import ColumnWeights
from jaxbound.diffusion.sampler import SamplerRecord
from jaxbound.distances.distance import Baselines, Distance
from jaxbound.distances.feature_scores import FeatureScores
from jaxbound.distances.registry import distance_named
from jaxbound.runtime.atomic import PathLike
from jaxbound.tables.names import Columns

if TYPE_CHECKING:
    import pandas as pd

CLOSE = 0.25  # of the best constant's score
_LOW_DIMENSION = 3


@dataclasses.dataclass(frozen=True)
class Look:
    """The interval as it stood after this many samples."""

    num_samples: int
    lower: float
    upper: float


@dataclasses.dataclass(frozen=True)
class Fit:
    """Settings of the distance that came from rows which are not certified."""

    settings: dict[str, Any] = dataclasses.field(hash=False)
    num_rows: int
    from_training: bool  # otherwise they are held-out rows, set aside at random


@struct.dataclass
class Certificate(CertifiedEnds):
    """``lower ≤ distance(data's law, samples' law) ≤ upper`` with probability 1 − δ.

    ``basis`` names the theorems that this rests on, and docs/proofs has the proofs.

    Attributes:
        distance: what was certified: ``"w1"``, ``"energy"`` or ``"gaussian"``.
        estimate: the distance between the two samples, or a little more. It is biased upward.
        witness: the function that gave the lower end, or ``None`` if that end is 0.
        sampling_error, transport_gap: the two parts of ``upper − lower``. The second is the part
            of the estimate that no witness accounts for.
        transport: how the estimate was found.
        largest: the most that this distance can be.
        shared_rows: how many samples equal a row of the data.
        sampler: the sampler's settings and precision, if jaxbound drew the samples.
        looks: the interval after each batch of samples, out of ``planned_looks``.
        condition_diameter: the weight of the condition, if the joint law was certified.
        clipped_conditions: the share of vector conditions that lay outside the training range.
        examples: the rows that the samples most lack, and the samples least like the data.
        encoder: the features' name, preprocessing and weights.
        feature_scores: the Fréchet distance and KID in the features as they were certified, which
            for :func:`image_features` have unit length. They carry no guarantee.
        scores: with ``scores=True``, the papers' figures on the raw features.
        column_weights: each column's share of the spread and of the diameter.
        p_value: of the exact test of equal laws; ``None`` where ``lower`` is positive already, or
            where the test is not valid. It is :attr:`differs` that says what is proved.
        dependence: a note, if the data's rows look dependent. It changes no decision.
        leaves_out: what the result does not cover, though a reader might think so.
    """

    sampling_error: float
    transport_gap: float
    diameter: float | None = struct.field(pytree_node=False)
    baselines: Baselines = struct.field(pytree_node=False)
    witness: str | None = struct.field(pytree_node=False)
    transport: str = struct.field(pytree_node=False)
    shared_rows: int = struct.field(pytree_node=False)
    sampler: SamplerRecord | None = struct.field(pytree_node=False, default=None)
    distance: str = struct.field(pytree_node=False, default="w1")
    largest: float | None = struct.field(pytree_node=False, default=None)
    dimension: int = struct.field(pytree_node=False, default=1)
    columns: Columns = struct.field(pytree_node=False, default=None)
    bandwidth: float | None = struct.field(pytree_node=False, default=None)
    fit: Fit | None = struct.field(pytree_node=False, default=None)
    features: str | None = struct.field(pytree_node=False, default=None)
    condition_diameter: float | None = struct.field(pytree_node=False, default=None)
    clipped_conditions: float | None = struct.field(pytree_node=False, default=None)
    feature_notes: tuple[str, ...] = struct.field(pytree_node=False, default=())
    max_distance: float | None = struct.field(pytree_node=False, default=None)
    looks: tuple[Look, ...] = struct.field(pytree_node=False, default=())
    planned_looks: int = struct.field(pytree_node=False, default=1)
    examples: Examples | None = struct.field(pytree_node=False, default=None)
    feature_scores: FeatureScores | None = struct.field(pytree_node=False, default=None)
    column_weights: ColumnWeights | None = struct.field(pytree_node=False, default=None)
    sliced: SlicedCertificate | None = None
    per_column: ColumnCertificates | None = None
    preview: Preview | None = struct.field(pytree_node=False, default=None, compare=False)
    outlook: Trend | None = struct.field(pytree_node=False, default=None)
    p_value: float | None = struct.field(pytree_node=False, default=None)
    encoder: FeatureRecord | None = struct.field(pytree_node=False, default=None)
    scores: Scores | None = struct.field(pytree_node=False, default=None)
    dependence: tuple[str, ...] = struct.field(pytree_node=False, default=())
    test_rejects: bool = struct.field(pytree_node=False, default=False)
    leaves_out: tuple[str, ...] = struct.field(pytree_node=False, default=())

    @property
    def claim(self) -> Claim:
        """The interval with its subject, from which every sentence and decision is made."""
        figures = float(self.lower), float(self.upper), float(self.estimate)
        return Claim(self.subject, *figures, self.leaves_out, bool(self.warnings))

    @property
    def differs(self) -> bool:
        """Whether the two laws are proved to differ, by the lower end or by the exact test."""
        return bool(self.lower > 0 or self.test_rejects)

    @property
    def kind(self) -> type[Distance]:
        return distance_named(self.distance)

    @property
    def title(self) -> str:
        return self.kind.title

    @property
    def basis(self) -> str:
        return self.kind.basis

    @property
    def precision(self) -> str | None:
        return None if self.sampler is None else self.sampler.to_dict()["precision"]

    @property
    def grade(self) -> str:
        """The verdict's first word: where the interval lies against the best constant's score."""
        constant = self.baselines.best_constant
        if self.lower > 0 and self.lower >= constant:
            return "far"
        if self.upper < constant and self.upper <= CLOSE * constant:
            return "close"
        if self.differs:
            return "different"
        return "uninformative" if self.upper >= constant else "undecided"

    @property
    def limited_by_dimension(self) -> bool:
        """Whether the dimension keeps even real rows from being certified close."""
        if self.kind.stays_informative or self.dimension <= _LOW_DIMENSION:
            return False
        real, constant = self.baselines.real_vs_real or 0.0, self.baselines.best_constant
        return self.grade == "uninformative" or (self.grade != "close" and real > CLOSE * constant)

    @property
    def verdict(self) -> str:
        """One line that sets the interval against the best constant output."""
        from jaxbound.views.certificate_words import verdict

        return verdict(self)

    @property
    def summary(self) -> str:
        """One plain sentence: how far, whether that is proved, and what to do next."""
        from jaxbound.views.certificate_words import summary

        return summary(self)

    @property
    def cautions(self) -> list[str]:
        """Ways in which these true numbers could mislead. Unlike warnings, they hold no gate."""
        from jaxbound.views.certificate_words import cautions

        return cautions(self)

    @property
    def decision(self) -> Decision | None:
        """Against ``max_distance``: ``"pass"``, ``"fail"`` or ``"undecided"``."""
        return None if self.max_distance is None else self.claim.decision(self.max_distance)

    @property
    def forecast(self) -> Forecast | None:
        """What would move ``max_distance`` out of the interval; without one, show it close."""
        limit = self.max_distance
        if limit is None and self.grade in ("undecided", "uninformative"):
            limit = CLOSE * self.baselines.best_constant
        if limit is None or self.outlook is None or not self.lower <= limit < self.upper:
            return None
        return forecast_limit(self.outlook, limit)

    def notes(self) -> list[str]:
        """List what was done to the rows, any sign that they are dependent, and any warnings."""
        return [*self.dependence, *super().notes()]

    def to_frame(self) -> "pd.DataFrame":
        """Return the result as a pandas frame of one row."""
        from jaxbound.views.frames import certificate_row, frame_of

        return frame_of([certificate_row("samples", self)])

    def to_dict(self) -> dict[str, Any]:
        """Return the result in strict JSON values."""
        from jaxbound.views.certificate_records import certificate_record

        return certificate_record(self)

    def plot(self, path: PathLike) -> None:
        """Draw the interval, and the rows or images that show the fault: .png, .pdf or .svg."""
        from jaxbound.views.certificate_plots import draw_certificates

        draw_certificates(path, {"samples": self})

    def __repr__(self) -> str:
        from jaxbound.views.certificate_text import certificate_text

        return certificate_text(self)
