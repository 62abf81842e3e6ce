"""The two-sided certificate as a result, with its text."""

import dataclasses
import math
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from flax import struct

from jaxbound.certificates.claim import (
    DIFFER,
    GATE_WORDS,
    REPLAY,
    CertifiedEnds,
    Claim,
    Decision,
    conditions,
    family_notes,
    scope_lines,
    subject_words,
)
from jaxbound.certificates.embedding import Examples, FeatureRecord, Preview
from jaxbound.certificates.forecast import Forecast, Trend, forecast_limit
from jaxbound.certificates.marginals import (
    ColumnCertificates,
    SlicedCertificate,
    columns_text,
    sliced_text,
)
from jaxbound.certificates.scores import UNBIASED, Scores, features_line, scores_table
from jaxbound.data.rows import Columns
from jaxbound.data.space import ColumnWeights
from jaxbound.diffusion.sampling import SamplerRecord
from jaxbound.distances.distance import Baselines, Distance
from jaxbound.distances.registry import distance_named
from jaxbound.distances.scores import FeatureScores
from jaxbound.runtime import text
from jaxbound.runtime.files import PathLike
from jaxbound.runtime.text import fields_dict, frame_of, jsonable

if TYPE_CHECKING:
    import pandas as pd


CLOSE = 0.25  # of the best constant's score
_LOW_DIMENSION = 3

_SCALE = "of the way from real rows to the best constant output"
_USE_ENERGY = 'use --distance energy (distance="energy")'

_EXAMPLES_SHOWN = 5

_DERIVED = (
    "differs",
    "assumption",
    "verdict",
    "grade",
    "summary",
    "cautions",
    "basis",
    "decision",
    "forecast",
)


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
        return verdict(self)

    @property
    def summary(self) -> str:
        """One plain sentence: how far, whether that is proved, and what to do next."""
        return summary(self)

    @property
    def cautions(self) -> list[str]:
        """Ways in which these true numbers could mislead. Unlike warnings, they hold no gate."""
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

        return frame_of([certificate_row("samples", self)])

    def to_dict(self) -> dict[str, Any]:
        """Return the result in strict JSON values."""
        return certificate_record(self)

    def plot(self, path: PathLike) -> None:
        """Draw the interval, and the rows or images that show the fault: .png, .pdf or .svg."""
        from jaxbound.certificates.plots import draw_certificates

        draw_certificates(path, {"samples": self})

    def __repr__(self) -> str:
        return certificate_text(self)


def subject(result: Certificate) -> str:
    """Name the distance, and what it is between where that is not the rows as given."""
    return subject_words(result.subject)


def verdict(result: Certificate) -> str:
    """Set the interval against the best constant output, in one line that starts with the grade."""
    claim, grade, constant = result.claim, result.grade, result.baselines.best_constant
    name, found = subject(result), "no difference shows"
    if claim.lower > 0:
        found = f"{name} is at least {text.round_down(claim.lower)}"
    elif result.differs:
        found = "an exact test proves a difference of unknown size"
    if claim.lower == 0 and name != result.title:
        found += f" in {name}"
    if grade == "uninformative":
        line = f"Uninformative: {found}, but a constant output could score this too."
    elif grade == "far":
        line = f"Far: {found}, no better than a constant output is estimated to be."
    elif claim.upper >= constant:
        line = f"Different: {found}, and may be no better than a constant output."
    else:
        share = f"{claim.upper / constant:.0%}"
        line = (
            f"{grade.capitalize()}: {found}; the upper end is {share} of a constant output's score."
        )
    return _with_scope(line, result)


def _with_scope(sentence: str, result: Certificate) -> str:
    return f"{sentence} {REPLAY}" if result.subject.seen else sentence


def way(result: Certificate) -> str:
    """The interval on the scale from real rows, 0%, to the best constant, 100%."""
    constant = result.baselines.best_constant
    if not constant or result.lower >= constant:
        return "100% or more" if result.lower else "unknown"
    low, high = math.floor(100 * result.lower / constant), math.ceil(100 * result.upper / constant)
    return f"about {low}% to {high}%" if result.lower else f"up to about {high}%"


def summary(result: Certificate) -> str:
    """Say how far the samples are, whether that is proved, and what to do next."""
    claim, grade = result.claim, result.grade
    lower, upper = text.round_down(claim.lower), text.round_up(claim.upper)
    doubt = ", but for the warning below," if claim.in_doubt else ""
    proved = f"{subject(result)} is proved{doubt} to be"
    if grade == "far":
        found = f"The samples seem no better than a constant output: {proved} at least {lower}"
    elif grade == "uninformative":
        found = (
            f"There is too little to go on: no difference shows, and {proved} at most {upper}, "
            "but a constant output could score that too"
        )
    elif claim.lower > 0:
        found = f"The samples differ from the data: {proved} {lower} to {upper}"
    elif result.differs:
        found = f"{DIFFER} {text.capital(proved)} at most {upper}"
    else:
        found = f"The samples may be right, since no difference shows: {proved} at most {upper}"
    if grade not in ("far", "uninformative"):
        found += f", which is {way(result)} {_SCALE}"
    return _with_scope(f"{found}; {next_step(result)}.", result)


def next_step(result: Certificate) -> str:
    if result.column_weights is not None and result.column_weights.deciding:
        return "but a few columns decide this, so scale the columns first"
    if result.differs:
        if result.examples is not None and result.preview is not None and result.preview.images:
            return "to see which images are lacking, use --plot (result.plot)"
        return "to see what differs, use jaxbound report (jb.report)"
    if result.limited_by_dimension:
        return f"in this many dimensions, {_USE_ENERGY}"
    if result.grade == "close":
        option = "--seen" if result.subject.seen else "--training"
        return f"to check for repeated training rows, use jaxbound report {option} (jb.report)"
    return f"to narrow the interval, add {'groups' if result.subject.grouped else 'rows'}"


def cautions(result: Certificate) -> list[str]:
    found = _column_cautions(result)
    if result.limited_by_dimension:
        found.append(
            f"In {result.dimension:,} dimensions {result.title}'s upper end is uninformative even "
            "for real rows, and its estimate prefers blurred samples to real ones. Trust only the "
            f"lower end, or {_USE_ENERGY}."
        )
    return found


def _column_cautions(result: Certificate) -> list[str]:
    weights = result.column_weights
    if weights is None:
        return []

    def listed(positions: Sequence[int]) -> str:
        return text.listing([text.plain(weights.names[position]) for position in positions])

    def held(positions: Sequence[int], shares: Sequence[float]) -> str:
        return text.percent(sum(shares[position] for position in positions))

    if weights.deciding:
        shares = f"{held(weights.deciding, weights.of_spread)} of the data's variance"
        if weights.of_diameter is not None:
            shares += f" and {held(weights.deciding, weights.of_diameter)} of the squared diameter"
        return [
            f"This result is decided by the values of {listed(weights.deciding)}, with {shares}; "
            f"{listed(weights.muted)} could be noise and it would barely move. Weigh the columns "
            'alike with --scale std (scale="std"), or use jaxbound report.'
        ]
    if weights.widening and weights.of_diameter is not None:
        return [
            f"The margin of error is set by {listed(weights.widening)}, with "
            f"{held(weights.widening, weights.of_diameter)} of the domain's squared diameter. "
            'Narrower bounds there, or --scale range (scale="range"), would even it out.'
        ]
    return []


def forecast_words(forecast: Forecast, goal: str, grouped: bool) -> str:
    """``goal`` completes "would ...", as in "decide it"."""
    if forecast.more_samples is not None:
        needed = f"about {forecast.more_samples:,} more samples would {goal}"
    elif forecast.more_rows is not None:
        needed = (
            f"more samples alone would not {goal}; about {forecast.more_rows:,} more "
            f"{'groups' if grouped else 'held-out rows'}, with samples to match, would"
        )
    else:
        needed = f"no number of rows within reach would {goal}"
    return f"Forecast, not a guarantee: {needed}."


def gate_sentence(result: Certificate) -> str:
    """Say what was decided about the limit, or what would decide it."""
    limit, forecast = result.max_distance, result.forecast
    if result.decision == "fail":
        return f"Failed: {subject(result)} is above {limit}."
    if result.decision == "pass":
        return f"Passed: {subject(result)} is at most {limit}."
    if limit is not None and result.upper <= limit:
        return "Undecided: the warning above puts the guarantee in doubt."
    inside = f"Undecided: the limit {limit} is inside the interval."
    if forecast is None:
        return inside
    words = forecast_words(forecast, "decide it", result.subject.grouped)
    return f"{inside} {words} It would probably {forecast.expected}."


def certificate_text(result: Certificate) -> str:
    ends = text.interval(result.lower, result.upper)
    lines = [
        summary(result),
        *caution_lines(result),
        "",
        f"{text.capital(subject(result))} is in {ends} {conditions(result)}",
        text.table(_figures(result)),
        *family_notes(result),
        *setting_lines(result),
        *sample_lines(result),
        *scope_lines(result.subject, result.leaves_out),
        result.assumption,
        *map(text.plain, result.notes()),
    ]
    if result.max_distance is None and result.forecast and not result.limited_by_dimension:
        goal = f"put {subject(result)} on one side of {CLOSE:.0%} of the way"
        lines.append(forecast_words(result.forecast, goal, result.subject.grouped))
    paragraphs = ["\n".join(lines), *own_delta_note(result), *projection_paragraphs(result)]
    if result.scores is not None:
        paragraphs.append(scores_table({"samples": result.scores}))
    return "\n\n".join(paragraphs + ([gate_sentence(result)] if result.decision else []))


def caution_lines(result: Certificate) -> list[str]:
    return [f"Warning: {caution}" for caution in cautions(result)]


def _figures(result: Certificate) -> list[list[str]]:
    baselines = result.baselines
    halves = "{:,} against {:,} rows".format(*baselines.half_sizes)
    witness = f"witness: {result.witness}" if result.witness else "no witness separates them"
    real = "none" if baselines.real_vs_real is None else text.nearest(baselines.real_vs_real)
    gap = "transport gap" if result.distance == "w1" else "gap between estimate and witness"
    width = f"sampling error {text.nearest(result.sampling_error)} + {gap} "
    rows = [
        ["lower", text.round_down(result.lower), f"guarantee; {witness}"],
        ["upper", text.round_up(result.upper), "guarantee"],
        ["estimate", text.nearest(result.estimate), f"biased upward; {result.transport}"],
        ["real against real", real, f"estimate, pessimistic: {halves}"],
        ["best constant", text.nearest(baselines.best_constant), "estimate"],
    ]
    if result.largest is not None:
        most = f"the most that {result.title} can be"
        rows.append(["largest", text.nearest(result.largest), most])
    span = text.nearest(result.upper - result.lower)
    rows.append(["width", span, width + text.nearest(result.transport_gap)])
    if result.treatment.clipped_samples is not None:
        rows.append(["clipped", text.percent(result.treatment.clipped_samples), "of the samples"])
    if result.p_value is not None:
        outcome = "a difference is proved" if result.test_rejects else "no difference is proved"
        rows.append(
            ["p-value", text.round_up(result.p_value), f"exact test of equal laws: {outcome}"]
        )
    rows += [[name, value, "estimate, with no guarantee"] for name, value in score_cells(result)]
    return rows


def score_cells(result: Certificate) -> list[tuple[str, str]]:
    scores = result.feature_scores
    if scores is None or result.scores is not None:
        return []
    named = ((scores.frechet_name, scores.frechet), ("KID", scores.kid))
    return [(name, "none" if value is None else text.nearest(value)) for name, value in named]


def setting_lines(result: Certificate) -> list[str]:
    """What all the models of a comparison have in common."""
    lines = []
    if result.encoder is not None:
        lines.append(features_line(result.encoder))
    elif result.features is not None:
        lines.append(f"Features: {text.plain(result.features)}.")
    if score_cells(result):
        lines.append(
            f"The last two figures are on the features as certified; scores=True (--scores) gives "
            f"them as papers do. {UNBIASED}"
        )
    if result.bandwidth is not None:
        origin = "as given"
        if result.fit is not None:
            rows = "training rows" if result.fit.from_training else "rows of the data, set aside"
            origin = f"from {result.fit.num_rows:,} {rows}"
        lines.append(f"Bandwidth: {text.nearest(result.bandwidth)}, {origin}.")
    if result.condition_diameter is not None:
        lines.append(
            "This concerns the joint law of condition and row, in which the most unlike conditions "
            f"are {text.nearest(result.condition_diameter)} apart."
        )
    if result.clipped_conditions:
        share = text.percent(result.clipped_conditions)
        lines.append(f"{share} of the conditions count as clipped to their range in training.")
    return lines


def sample_lines(result: Certificate) -> list[str]:
    """What belongs to one model."""
    lines = [] if result.sampler is None else [f"Sampler: {result.sampler}."]
    lines += [f"Note: {text.plain(note)}." for note in result.feature_notes]
    if result.planned_looks > 1:
        lines.append(
            f"Stopped at look {len(result.looks)} of {result.planned_looks}; the probability "
            "covers them all."
        )
    if (examples := result.examples) is not None and result.differs:
        lacking = _some(examples.lacking, examples.lacking_names)
        unlikely = _some(examples.unlikely, examples.unlikely_names)
        lines.append(f"Data most lacking: {lacking}. Samples least like the data: {unlikely}.")
    return lines


def _some(positions: tuple[int, ...], names: tuple[str, ...] | None) -> str:
    shown = ", ".join(text.plain(str(item)) for item in (names or positions)[:_EXAMPLES_SHOWN])
    return shown if names else f"rows {shown} (counting from 0)"


def own_delta_note(result: Certificate) -> list[str]:
    others = result.sliced is not None or result.per_column is not None
    return ["Each kind of certificate spends a δ of its own."] if others else []


def projection_paragraphs(result: Certificate) -> list[str]:
    sliced = [] if result.sliced is None else [sliced_text(result.sliced, with_notes=False)]
    if result.per_column is None:
        return sliced
    return [*sliced, columns_text(result.per_column, with_notes=False)]


def certificate_record(result: Certificate) -> dict[str, Any]:
    absent = [name for name in ("sliced", "per_column") if getattr(result, name) is None]
    record = fields_dict(result, without=("preview", "outlook", "test_rejects", *absent))
    return (
        record | {name: jsonable(getattr(result, name)) for name in _DERIVED} | gate_record(result)
    )


def gate_record(result: Any) -> dict[str, str]:
    return {} if result.decision is None else {"gate": GATE_WORDS[result.decision]}


def certificate_row(name: Hashable, result: Certificate) -> dict[str, Any]:
    """Put one certificate in one record."""
    claim = result.claim
    row = {"model": name, "distance": subject_words(claim.subject), "estimate": claim.estimate}
    row |= {"lower": claim.lower, "upper": claim.upper, "differs": result.differs}
    row |= {"num_data": result.num_data, "num_samples": result.num_samples}
    row |= {"delta": (result.family or result).delta}
    if claim.subject.seen:
        row["seen"] = True
    if result.decision is not None:
        row["decision"] = result.decision
    if result.scores is not None:
        row |= result.scores.values
    if result.warnings:
        row["warnings"] = " ".join(result.warnings)
    return row
