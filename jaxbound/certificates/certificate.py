"""The two-sided certificate as a result, with its text."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from flax import struct

from jaxbound.certificates import claim as claims
from jaxbound.certificates.claim import CertifiedEnds, Claim, Decision, scope_lines
from jaxbound.certificates.embedding import Examples, FeatureRecord, Preview
from jaxbound.certificates.forecast import Forecast, Trend, forecast_limit
from jaxbound.certificates.marginals import ColumnCertificates, SlicedCertificate
from jaxbound.certificates.plots import Chart, Panel, draw_chart
from jaxbound.certificates.scores import UNBIASED, Scores, features_line, scores_table
from jaxbound.data.rows import Columns
from jaxbound.data.space import ColumnWeights
from jaxbound.diffusion.sampling import SamplerRecord
from jaxbound.distances.distance import Baselines, Estimate
from jaxbound.distances.intervals import distance_named
from jaxbound.distances.scores import FeatureScores
from jaxbound.runtime import text
from jaxbound.runtime.files import PathLike
from jaxbound.runtime.plots import Axes
from jaxbound.runtime.text import frame_of, jsonable

if TYPE_CHECKING:
    import pandas as pd

CLOSE = 0.25  # of the best constant's score
_LOW_DIMENSION = 3

_SCALE = "of the way from real rows to the best constant output"
_USE_ENERGY = 'use distance="energy"'

_EXAMPLES_SHOWN = 5

_DERIVED = ("differs", "verdict", "grade", "summary", "cautions", "basis", "decision", "forecast")


@struct.dataclass
class Certificate(CertifiedEnds):
    """``lower ≤ distance ≤ upper`` between two distributions, with probability 1 − δ.

    ``basis`` names the theorems that this rests on, and docs/proofs has the proofs.

    Attributes:
        distance: what was certified: ``"w1"``, ``"energy"`` or ``"gaussian"``.
        estimate: the distance between the two samples, or a little more. It is biased upward.
        witness: the function that gave the lower bound, or ``None`` if that bound is 0.
        transport_gap: the part of ``upper − lower`` that no witness accounts for.
        transport: how the estimate was found.
        largest: the most that this distance can be.
        shared_rows: how many samples equal a row of the data.
        sampler: the sampler's settings and precision, if jaxbound drew the samples.
        examples: the rows that the samples most lack, and the samples least like the data.
        encoder: the features' name, preprocessing and weights.
        feature_scores: the Fréchet distance and KID in the features as they were certified, which
            for :func:`image_features` have unit length. They carry no guarantee.
        scores: with ``scores=True``, the papers' figures on the raw features.
        column_weights: each column's fraction of the variance and of the diameter.
        far_columns: those that are far off, yet too small for the distance to see. Unless
            ``scale_stated``, they leave the gate undecided.
        memorised: whether the samples look like copies of the data, which widened the interval.
        p_value, test_rejects: the exact test of equal distributions. It is not run where ``lower``
            is positive already, or where it is not valid. :attr:`differs` says what is proved.
        squared_energy: among several models or checks, the unbiased estimate that ranks them.
        setting: sentences on how the data were prepared, which hold for every model.
        remarks: sentences on these samples alone. Neither kind changes a decision.
        leaves_out: what the result does not cover, though a reader might think so.
    """

    transport_gap: float
    sliced: SlicedCertificate | None
    per_column: ColumnCertificates | None
    distance: str = struct.field(pytree_node=False)
    test_rejects: bool = struct.field(pytree_node=False)
    p_value: float | None = struct.field(pytree_node=False)
    squared_energy: float | None = struct.field(pytree_node=False)
    memorised: bool = struct.field(pytree_node=False)
    far_columns: tuple[str, ...] = struct.field(pytree_node=False)
    scale_stated: bool = struct.field(pytree_node=False)
    max_distance: float | None = struct.field(pytree_node=False)
    baselines: Baselines = struct.field(pytree_node=False)
    largest: float = struct.field(pytree_node=False)
    witness: str | None = struct.field(pytree_node=False)
    transport: str = struct.field(pytree_node=False)
    shared_rows: int = struct.field(pytree_node=False)
    dimension: int = struct.field(pytree_node=False)
    columns: Columns = struct.field(pytree_node=False)
    column_weights: ColumnWeights | None = struct.field(pytree_node=False)
    bandwidth: float | None = struct.field(pytree_node=False)
    sampler: SamplerRecord | None = struct.field(pytree_node=False)
    encoder: FeatureRecord | None = struct.field(pytree_node=False)
    feature_scores: FeatureScores | None = struct.field(pytree_node=False)
    scores: Scores | None = struct.field(pytree_node=False)
    examples: Examples | None = struct.field(pytree_node=False)
    preview: Preview | None = struct.field(pytree_node=False, compare=False)
    trend: Trend | None = struct.field(pytree_node=False)
    setting: tuple[str, ...] = struct.field(pytree_node=False)
    remarks: tuple[str, ...] = struct.field(pytree_node=False)
    leaves_out: tuple[str, ...] = struct.field(pytree_node=False)

    @property
    def claim(self) -> Claim:
        """The interval with its subject, from which every sentence and decision is made."""
        figures = float(self.lower), float(self.upper), float(self.estimate)
        return Claim(self.subject, *figures, self.leaves_out, bool(self.warnings))

    @property
    def differs(self) -> bool:
        """Whether the distributions are proved to differ, by ``lower`` or by the exact test."""
        return bool(self.lower > 0 or self.test_rejects)

    @property
    def sampling_error(self) -> float:
        """The rest of ``upper − lower``: the allowance for chance."""
        return self.upper - self.lower - self.transport_gap

    @property
    def title(self) -> str:
        """The distance's name in a sentence."""
        return self.subject.measure

    @property
    def basis(self) -> str:
        """The theorems and papers that the guarantee rests on."""
        return distance_named(self.distance).basis

    @property
    def grade(self) -> str:
        """The verdict's first word: where the interval lies against the best constant's score."""
        constant = self.baselines.best_constant
        if self.lower > 0 and self.lower >= constant:
            return "far"
        if self.upper < constant and self.upper <= CLOSE * constant and not self.far_columns:
            return "close"
        if self.differs:
            return "different"
        return "uninformative" if self.upper >= constant else "undecided"

    @property
    def verdict(self) -> str:
        """One line that sets the interval against the best constant output."""
        claim, grade, constant = self.claim, self.grade, self.baselines.best_constant
        name, found = self.quantity, "no difference shows"
        if claim.lower > 0:
            found = f"{name} is at least {text.round_down(claim.lower)}"
        elif self.differs:
            found = "an exact test proves a difference of unknown size"
        if claim.lower == 0 and name != self.subject.measure:
            found += f" in {name}"
        if grade == "uninformative":
            line = f"Uninformative: {found}, but a constant output could score this too."
        elif grade == "far":
            line = f"Far: {found}, no better than a constant output is estimated to be."
        elif claim.upper >= constant:
            line = f"Different: {found}, and may be no better than a constant output."
        else:
            share = f"{claim.upper / constant:.0%}"
            first = "Close, but different" if grade == "close" and self.differs else grade.title()
            line = f"{first}: {found}; the upper bound is {share} of a constant output's score."
        return _with_scope(line, self)

    @property
    def summary(self) -> str:
        """One plain sentence: how far, whether that is proved, and what to do next."""
        claim, grade = self.claim, self.grade
        lower, upper = text.round_down(claim.lower), text.round_up(claim.upper)
        doubt = ", but for the warning below," if claim.in_doubt else ""
        proved = f"{self.quantity} is proved{doubt} to be"
        if grade == "far":
            found = "The samples differ from the data, and seem no better than a constant output: "
            found += f"{proved} at least {lower}"
        elif grade == "uninformative":
            found = (
                f"There is too little to go on: no difference shows, and {proved} at most {upper}, "
                "but a constant output could score that too"
            )
        elif claim.lower > 0:
            found = f"The samples differ from the data: {proved} {lower} to {upper}"
        elif self.differs:
            found = f"{claims.DIFFER} {text.capital(proved)} at most {upper}"
        elif self.memorised or self.far_columns:
            found = f"No difference is proved: {proved} at most {upper}"
        else:
            found = f"The samples may be right, since no difference shows: {proved} at most {upper}"
        if grade not in ("far", "uninformative"):
            found += f", which is {way(self)} {_SCALE}"
        return _with_scope(f"{found}; {_next_step(self)}.", self)

    @property
    def cautions(self) -> list[str]:
        """Ways in which these true numbers could mislead."""
        found = _column_cautions(self)
        if self.far_columns:
            found.append(
                f"The samples are far off in {_listed(self.far_columns)}, where the values are too "
                'small for this distance to see. Weigh the columns alike with scale="range" or '
                '"std", or say with scale="none" that their own units are meant.'
            )
        if limited_by_dimension(self):
            found.append(
                f"In {self.dimension:,} dimensions {self.title}'s upper bound is "
                "uninformative even for real rows, and its estimate prefers blurred samples to "
                f"real ones. Trust only the lower bound, or {_USE_ENERGY}."
            )
        return found

    @property
    def decision(self) -> Decision | None:
        """Against ``max_distance``: ``"pass"``, ``"fail"`` or ``"undecided"``."""
        if self.max_distance is None:
            return None
        found = self.claim.decision(self.max_distance)
        overlooked = self.far_columns and not self.scale_stated
        return "undecided" if found == "pass" and overlooked else found

    @property
    def forecast(self) -> Forecast | None:
        """What would move ``max_distance`` out of the interval; without one, show it close."""
        limit = self.max_distance
        if limit is None and self.grade in ("undecided", "uninformative"):
            limit = CLOSE * self.baselines.best_constant
        if limit is None or self.trend is None or not self.lower <= limit < self.upper:
            return None
        return forecast_limit(self.trend, limit)

    def notes(self) -> list[str]:
        """List how the rows were prepared, any sign that they are dependent, and any warnings."""
        return [*self.setting, *self.remarks, *super().notes()]

    def to_frame(self) -> "pd.DataFrame":
        """Return the result as a pandas frame of one row."""
        return frame_of([certificate_row("samples", self)])

    def to_dict(self) -> dict[str, Any]:
        """Return the result in strict JSON values."""
        derived = ("sampling_error", *_DERIVED)
        return super().to_dict() | {name: jsonable(getattr(self, name)) for name in derived}

    def _unwritten(self) -> tuple[str, ...]:
        absent = [name for name in ("sliced", "per_column") if getattr(self, name) is None]
        return "preview", "trend", "test_rejects", *absent

    def plot(self, path: PathLike | None = None, *, ax: Axes | None = None) -> Axes:
        """Draw the interval, and the rows or images that show the fault; return the first's axes.

        ``path`` is a .png, .pdf or .svg to save. On a given ``ax``, the interval alone is drawn.
        """
        return draw_certificates(path, ax, {"samples": self})

    def __repr__(self) -> str:
        ends = text.interval(self.lower, self.upper)
        lines = [
            self.summary,
            *caution_lines(self),
            "",
            f"{text.capital(self.quantity)} is in {ends} {claims.conditions(self)}",
            text.table(_figures(self)),
            *claims.family_notes(self),
            *feature_lines(self),
            *sample_lines(self),
            *scope_lines(self.subject, self.leaves_out),
            self.assumption,
            *map(text.plain, self.notes()),
        ]
        if self.max_distance is None and self.forecast and not limited_by_dimension(self):
            limit = text.nearest(CLOSE * self.baselines.best_constant)
            goal = f"tell whether {self.quantity} is below {limit}"
            lines.append(forecast_words(self.forecast, goal, self.subject.grouped))
        paragraphs = ["\n".join(lines), *own_delta_note(self), *projections(self)]
        if self.scores is not None:
            paragraphs.append(scores_table({"samples": self.scores}))
        return "\n\n".join(paragraphs + ([gate_sentence(self)] if self.decision else []))


def limited_by_dimension(result: Certificate) -> bool:
    """Say whether the dimension keeps even real rows from being certified close."""
    if distance_named(result.distance).stays_informative or result.dimension <= _LOW_DIMENSION:
        return False
    real, constant = result.baselines.real_vs_real or 0.0, result.baselines.best_constant
    return result.grade == "uninformative" or (result.grade != "close" and real > CLOSE * constant)


def _with_scope(sentence: str, result: Certificate) -> str:
    if result.far_columns:
        sentence += f" The samples are far off in {_listed(result.far_columns)}."
    if result.memorised:
        sentence += f" {claims.MEMORISED}"
    return f"{sentence} {claims.REPLAY}" if result.subject.seen else sentence


def _listed(names: Iterable[str]) -> str:
    return text.listing([*map(text.plain, names)])


def way(result: Certificate) -> str:
    """Put the interval on the scale from real rows, 0%, to the best constant, 100%."""
    constant = result.baselines.best_constant
    if not constant or result.lower >= constant:
        return "100% or more" if result.lower else "unknown"
    low, high = math.floor(100 * result.lower / constant), math.ceil(100 * result.upper / constant)
    return f"about {low}% to {high}%" if result.lower else f"up to about {high}%"


def _next_step(result: Certificate) -> str:
    if result.column_weights is not None and result.column_weights.deciding:
        return "but a few columns decide this, so scale the columns first"
    if result.memorised:
        return "to judge new rows, use rows that the model never saw"
    if result.differs:
        if result.examples is not None and result.preview is not None and result.preview.images:
            return "to see which images are lacking, plot the result"
        return "to see what differs, use jaxbound report"
    if limited_by_dimension(result):
        return f"in this many dimensions, {_USE_ENERGY}"
    if result.grade == "close":
        option = "seen=True" if result.subject.seen else "training="
        return f"to check for repeated training rows, use jaxbound report with {option}"
    return f"to narrow the interval, add {'groups' if result.subject.grouped else 'rows'}"


def _column_cautions(result: Certificate) -> list[str]:
    weights = result.column_weights
    if weights is None:
        return []

    def listed(positions: Sequence[int]) -> str:
        return _listed(weights.names[position] for position in positions)

    def held(positions: Sequence[int], shares: Sequence[float]) -> str:
        return text.percent(sum(shares[position] for position in positions))

    if weights.deciding:
        shares = f"{held(weights.deciding, weights.of_spread)} of the data's variance"
        if weights.of_diameter is not None:
            shares += f" and {held(weights.deciding, weights.of_diameter)} of the squared diameter"
        return [
            f"This result is decided by the values of {listed(weights.deciding)}, with {shares}; "
            f"{listed(weights.muted)} could be noise and it would barely move. Weigh the columns "
            'alike with scale="std", or use jaxbound report.'
        ]
    if weights.widening and weights.of_diameter is not None:
        return [
            f"The margin of error is set by {listed(weights.widening)}, with "
            f"{held(weights.widening, weights.of_diameter)} of the domain's squared diameter. "
            'Narrower bounds there, or scale="range", would even it out.'
        ]
    return []


def forecast_words(forecast: Forecast, goal: str, grouped: bool) -> str:
    """Say how many more rows are needed. ``goal`` completes "to ...", as in "decide it"."""
    if forecast.more_samples is not None:
        needed = f"about {forecast.more_samples:,} more samples are needed"
    elif forecast.more_rows is not None:
        units = "groups" if grouped else "held-out rows"
        needed = f"about {forecast.more_rows:,} more {units}, and as many samples, are needed"
    else:
        needed = "no number of rows within reach is enough"
    return f"Forecast, not a guarantee: {needed} to {goal}."


def gate_sentence(result: Certificate) -> str:
    """Say what was decided about the limit, or what would decide it."""
    limit, forecast = result.max_distance, result.forecast
    if result.decision == "fail":
        return f"Failed: {result.quantity} is above {limit}."
    if result.decision == "pass":
        return f"Passed: {result.quantity} is at most {limit}."
    if limit is not None and result.upper <= limit:
        if result.warnings:
            return "Undecided: the warning above puts the guarantee in doubt."
        columns = _listed(result.far_columns)
        return f"Undecided: the distance overlooks the fault in {columns}; scale= settles it."
    inside = f"Undecided: the limit {limit} is inside the interval."
    if forecast is None:
        return inside
    words = forecast_words(forecast, "decide it", result.subject.grouped)
    return f"{inside} {words} It would probably {forecast.expected}."


def caution_lines(result: Certificate) -> list[str]:
    return [f"Warning: {caution}" for caution in result.cautions]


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
    most = f"the most that {result.title} can be"
    rows.append(["largest", text.nearest(result.largest), most])
    span = text.nearest(result.upper - result.lower)
    rows.append(["width", span, width + text.nearest(result.transport_gap)])
    if result.treatment.clipped_samples is not None:
        rows.append(["clipped", text.percent(result.treatment.clipped_samples), "of the samples"])
    if result.p_value is not None:
        outcome = "a difference is proved" if result.differs else "no difference is proved"
        meaning = f"exact test of equal distributions: {outcome}"
        rows.append(["p-value", text.round_up(result.p_value), meaning])
    rows += [[name, value, "estimate, with no guarantee"] for name, value in score_cells(result)]
    return rows


def score_cells(result: Certificate) -> list[tuple[str, str]]:
    scores = result.feature_scores
    if scores is None or result.scores is not None:
        return []
    named = ((scores.frechet_name, scores.frechet), ("KID", scores.kid))
    return [(name, "none" if value is None else text.nearest(value)) for name, value in named]


def feature_lines(result: Certificate) -> list[str]:
    """Describe the features, which all the models of a comparison have in common."""
    lines = []
    if result.encoder is not None:
        lines.append(features_line(result.encoder))
    if score_cells(result):
        lines.append(
            f"The last two figures are on the features as certified; scores=True gives "
            f"them as papers do. {UNBIASED}"
        )
    return lines


def sample_lines(result: Certificate) -> list[str]:
    """Describe one model's sampler, and point to the rows that show its fault."""
    lines = [] if result.sampler is None else [f"Sampler: {result.sampler}."]
    if (examples := result.examples) is not None and result.differs:
        lacking = _some(examples.lacking, None)  # a real file's name may identify someone
        unlikely = _some(examples.unlikely, examples.unlikely_names)
        lines.append(f"Data most lacking: {lacking}. Samples least like the data: {unlikely}.")
    return lines


def _some(positions: tuple[int, ...], names: tuple[str, ...] | None) -> str:
    shown = ", ".join(text.plain(str(item)) for item in (names or positions)[:_EXAMPLES_SHOWN])
    return shown if names else f"rows {shown} (counting from 0)"


def own_delta_note(result: Certificate) -> list[str]:
    return ["Each kind of certificate spends a δ of its own."] if projections(result) else []


def projections(result: Certificate) -> list[str]:
    """Give a paragraph to the sliced certificate and one to the columns', if there are any."""
    return [own.paragraph() for own in (result.sliced, result.per_column) if own is not None]


def certificate_row(name: Hashable, result: Certificate) -> dict[str, Any]:
    """Put one certificate in one record."""
    claim = result.claim
    row = {"model": name, "distance": result.quantity, "estimate": claim.estimate}
    row |= {"lower": claim.lower, "upper": claim.upper, "differs": result.differs}
    row |= {"num_data": result.num_data, "num_samples": result.num_samples}
    row |= {"delta": (result.family or result).delta}
    if claim.subject.seen:
        row["seen"] = True
    if result.memorised:
        row["memorised"] = True
    if result.decision is not None:
        row["decision"] = result.decision
    if result.scores is not None:
        row |= result.scores.values
    if result.warnings:
        row["warnings"] = " ".join(result.warnings)
    return row


def draw_certificates(
    path: PathLike | None,
    ax: Axes | None,
    results: Mapping[Hashable, Certificate],
    behind: Sequence[Estimate | None] = (),
) -> Axes:
    """Draw certificates of the same data on shared axes, and how far each seems behind."""
    first = next(iter(results.values()))
    doubts = (line for own in results.values() for line in (*own.cautions, *own.warnings))
    captions = [f"Warning: {line}" for line in dict.fromkeys(doubts)]
    captions += [f"{name}: {claims.MEMORISED}" for name, own in results.items() if own.memorised]
    if first.subject.clipped or first.subject.scaled_by:
        captions.append("The rows are drawn as given, before any clipping or scaling.")
    if first.per_column is not None:
        captions.append("The columns' or pixels' intervals spend a δ of their own.")
    chart = Chart(
        first.quantity,
        text.confidence(first.delta if len(results) == 1 else (first.family or first).delta),
        (first.baselines.real_vs_real, first.baselines.best_constant, first.max_distance),
        first.columns,
        "column" if first.subject.features is None else "feature",
        captions + scope_lines(first.subject),
        behind,
    )
    panels = {
        name: Panel((own.lower, own.upper, own.estimate), own.differs, own.preview, own.per_column)
        for name, own in results.items()
    }
    return draw_chart(path, ax, chart, panels)
