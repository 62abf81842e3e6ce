"""The two-sided certificate as a result, with its text, and forecasts of what would decide it."""

import dataclasses
import math
from collections.abc import Callable, Collection, Hashable
from typing import Any

from flax import struct

from jaxbound.certificates import claim as claims
from jaxbound.certificates import embedding
from jaxbound.certificates.claim import Claim, Decision
from jaxbound.certificates.plots import Examples, Preview, draw_certificates
from jaxbound.data.rows import Columns
from jaxbound.data.space import ColumnWeights
from jaxbound.diffusion.sampling import SamplerRecord
from jaxbound.distances.distance import Baselines, Distance, Measurement, Score
from jaxbound.distances.intervals import distance_named
from jaxbound.distances.scores import FeatureScores
from jaxbound.runtime import text
from jaxbound.runtime.checks import MAX_ROWS
from jaxbound.runtime.files import PathLike
from jaxbound.runtime.plots import Axes
from jaxbound.stats.deviation import deviation

CLOSE = 0.25  # of the best constant's score
_LOW_DIMENSION, _EXAMPLES_SHOWN = 3, 5
_GROWTH = 2 ** (1 / 8)  # between the sizes that a forecast tries
_MOST_SAMPLES_A_ROW = 100  # beyond this the data's error is all that is left
_DERIVED = ("differs", "verdict", "grade", "summary", "cautions", "basis", "decision", "forecast")


@dataclasses.dataclass(frozen=True)
class Forecast:
    """About what would decide an undecided result. These are estimates, with no guarantee.

    Attributes:
        expected: what the decision is likely to be.
        more_samples: enough with the same held-out rows; ``None`` if no number of samples is.
        more_rows: held-out rows to add, with as many samples as rows. It is ``None`` if the
            distance is too near the limit for any size within reach.
    """

    expected: str
    more_samples: int | None
    more_rows: int | None

    def words(self, goal: str, grouped: bool) -> str:
        """Say how many more rows are needed. ``goal`` completes "to ...", as in "decide it"."""
        needed = "no number of rows within reach is enough"
        if self.more_samples is not None:
            needed = f"about {self.more_samples:,} more samples are needed"
        elif self.more_rows is not None:
            units = "groups" if grouped else "held-out rows"
            needed = f"about {self.more_rows:,} more {units}, and as many samples, are needed"
        return f"Forecast, not a guarantee: {needed} to {goal}."


@dataclasses.dataclass(frozen=True)
class Trend:
    """How one interval is likely to move as the sizes grow, if its variances stay."""

    sizes: tuple[int, int]
    distance: float  # a guess at the truth
    bias: float  # estimate² = distance² + bias²
    rate: float  # the bias goes like (1/n + 1/m) to this power
    largest: float
    variances: tuple[float, float]
    delta: float  # of the upper bound
    score: Score
    halved: bool  # each sample uses up a held-out row, as under a condition

    @classmethod
    def of(cls, kind: Distance, found: Measurement, m: int, delta: float, halved: bool) -> "Trend":
        """Guess the true distance by taking the noise floor out of the estimate."""
        n, estimate = len(kind.data), found.estimate
        floor, later = kind.noise_floor(n, m), kind.noise_floor(4 * n, 4 * m)
        guess = min(max(math.sqrt(max(estimate**2 - floor**2, 0.0)), found.lower), estimate)
        bias = math.sqrt(estimate**2 - guess**2)
        rate = math.log(floor / later, 4) if floor > later > 0 else 0.5
        score = found.score or Score(0.0, kind.largest, (1, 1), found.variances, delta)
        return cls((n, m), guess, bias, rate, kind.largest, found.variances, delta, score, halved)

    def ends(self, n: int, m: int) -> tuple[float, float]:
        """Predict both bounds for n rows of data and at least m samples."""
        (n_now, m_now), score, m = self.sizes, self.score, max(m, self.sizes[1])
        shrink = ((1 / n + 1 / m) / (1 / n_now + 1 / m_now)) ** self.rate
        error = deviation(n, m, self.largest, *self.variances, self.delta)
        upper = math.hypot(self.distance, shrink * self.bias) + error
        # A witness that is fitted on more rows comes closer to the best one.
        gap = self.distance + shrink * (score.gap - self.distance)
        sizes = max(score.sizes[0] * n // n_now, 1), max(score.sizes[1] * m // m_now, 1)
        return score._replace(gap=gap, sizes=sizes).lower, upper

    def against_limit(self, limit: float) -> Forecast:
        """Forecast what would put the whole interval on one side of ``limit``."""
        if self.distance <= limit:
            return self._forecast("pass", self.sizes[1], lambda *at: self.ends(*at)[1] <= limit)
        return self._forecast("fail", self.sizes[1], lambda *at: self.ends(*at)[0] > limit)

    def against(self, other: "Trend") -> Forecast:
        """Forecast what would separate this interval from another on the same held-out rows."""
        near, far = sorted((self, other), key=lambda trend: trend.distance)
        order, m = "closer" if near is self else "farther", min(self.sizes[1], other.sizes[1])
        return self._forecast(order, m, lambda *at: near.ends(*at)[1] < far.ends(*at)[0])

    def _forecast(self, expected: str, m: int, enough: Callable[[int, int], bool]) -> Forecast:
        n = self.sizes[0]
        most = 0 if self.halved else min(_MOST_SAMPLES_A_ROW * n, MAX_ROWS)
        samples = _extra(m, most, lambda size: enough(n, size))
        rows = _extra(n, MAX_ROWS, lambda size: enough(size, size))
        return Forecast(expected, samples, rows and rows * (1 + self.halved))


def _extra(size: int, most: int, enough: Callable[[int], bool]) -> int | None:
    """What must be added to ``size``, to two digits, for it to be enough."""
    larger = size
    while (larger := math.ceil(larger * _GROWTH)) <= most:
        if enough(larger):
            return int(float(f"{larger - size:.2g}"))
    return None


@struct.dataclass
class Certificate(claims.CertifiedEnds):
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
    sliced: claims.SlicedCertificate | None
    per_column: claims.ColumnCertificates | None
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
    encoder: embedding.FeatureRecord | None = struct.field(pytree_node=False)
    feature_scores: FeatureScores | None = struct.field(pytree_node=False)
    scores: embedding.Scores | None = struct.field(pytree_node=False)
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
        """The verdict's first word: what is proved, against the best constant's score."""
        constant = self.baselines.best_constant
        if self.differs:
            return "far" if self.lower > 0 and self.lower >= constant else "different"
        if self.upper >= constant:
            return "uninformative"
        return "close" if self.upper <= CLOSE * constant and not self.far_columns else "undecided"

    @property
    def verdict(self) -> str:
        """One line that sets the interval against the best constant output."""
        constant, found = self.baselines.best_constant, "no difference shows"
        if self.lower > 0:
            found = f"{self.quantity} is at least {text.round_down(self.lower)}"
        elif self.differs:
            found = "an exact test proves a difference of unknown size"
        if self.lower == 0 and self.quantity != self.title:
            found += f" in {self.quantity}"
        if self.upper < constant:
            fraction = self.upper / constant
            found += f"; the upper bound is {fraction:.0%} of a constant output's score"
        else:
            found += {
                "uninformative": ", but a constant output could score this too",
                "different": ", and may be no better than a constant output",
                "far": ", no better than a constant output is estimated to be",
            }[self.grade]
        return self._with_scope(f"{self.grade.title()}: {found}.")

    @property
    def summary(self) -> str:
        """One plain sentence: how far, whether that is proved, and what to do next."""
        lower, upper, grade = text.round_down(self.lower), text.round_up(self.upper), self.grade
        doubt = ", but for the warning below," if self.warnings else ""
        proved = f"{self.quantity} is proved{doubt} to be"
        if grade == "far":
            found = "The samples differ from the data, and seem no better than a constant output: "
            found += f"{proved} at least {lower}"
        elif grade == "uninformative":
            found = (
                f"There is too little to go on: no difference shows, and {proved} at most {upper}, "
                "but a constant output could score that too"
            )
        elif self.lower > 0:
            found = f"The samples differ from the data: {proved} {lower} to {upper}"
        elif self.differs:
            found = f"{claims.DIFFER} {text.capital(proved)} at most {upper}"
        elif self.memorised or self.far_columns:
            found = f"No difference is proved: {proved} at most {upper}"
        else:
            found = f"The samples may be right, since no difference shows: {proved} at most {upper}"
        if grade not in ("far", "uninformative"):
            found += f", which is {way(self)} of the way from real rows to the best constant output"
        return self._with_scope(f"{found}; {self._next_step()}.")

    def _with_scope(self, sentence: str) -> str:
        if self.far_columns:
            sentence += f" The samples are far off in {self._far_off}."
        if self.memorised:
            sentence += f" {claims.MEMORISED}"
        return f"{sentence} {claims.REPLAY}" if self.subject.seen else sentence

    @property
    def _far_off(self) -> str:
        return text.plain(text.listing(self.far_columns))

    def _next_step(self) -> str:
        if self.column_weights is not None and self.column_weights.deciding:
            return "but a few columns decide this, so scale the columns first"
        if self.memorised:
            return "to judge new rows, use rows that the model never saw"
        if self.differs and self.examples and self.preview and self.preview.images:
            return "to see which images are lacking, plot the result"
        if self.differs:
            return "to see what differs, use jaxbound report"
        if limited_by_dimension(self):
            return 'in this many dimensions, use distance="energy"'
        if self.grade == "close":
            option = "seen=True" if self.subject.seen else "training="
            return f"to check for repeated training rows, use jaxbound report with {option}"
        return f"to narrow the interval, add {'groups' if self.subject.grouped else 'rows'}"

    @property
    def cautions(self) -> list[str]:
        """Ways in which these true numbers could mislead."""
        weights = self.column_weights
        found = [weights.caution()] if weights and weights.deciding else []
        if self.far_columns:
            found.append(
                f"The samples are far off in {self._far_off}, where the values are too small for "
                'this distance to see. Weigh the columns alike with scale="range" or "std", or say '
                'with scale="none" that their own units are meant.'
            )
        if limited_by_dimension(self):
            found.append(
                f"In {self.dimension:,} dimensions {self.title}'s upper bound is uninformative "
                "even for real rows, and its estimate prefers blurred samples to real ones. Trust "
                'only the lower bound, or use distance="energy".'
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
        return self.trend.against_limit(limit)

    def notes(self) -> list[str]:
        """List how the rows were prepared, any sign that they are dependent, and any warnings."""
        return [*self.setting, *self.remarks, *super().notes()]

    def to_frame(self) -> text.DataFrame:
        """Return the result as a pandas frame of one row."""
        return text.frame_of([certificate_row("samples", self)])

    def to_dict(self, without: Collection[str] = ()) -> dict[str, Any]:
        """Return the result in strict JSON values."""
        absent = [name for name in ("sliced", "per_column") if getattr(self, name) is None]
        record = super().to_dict(["preview", "trend", "test_rejects", *absent, *without])
        return record | {n: text.jsonable(getattr(self, n)) for n in ("sampling_error", *_DERIVED)}

    def plot(self, path: PathLike | None = None, *, ax: Axes | None = None) -> Axes:
        """Draw the interval, and the rows or images that show the fault; return the first's axes.

        ``path`` is a .png, .pdf or .svg to save. On a given ``ax``, the interval alone is drawn.
        """
        return draw_certificates(path, ax, {"samples": self})

    def __repr__(self) -> str:
        ends = f"is in {text.interval(self.lower, self.upper)}"
        lines = [
            self.summary,
            *claims.warning_lines(self.cautions),
            "",
            self._statement(ends, text.table(self._figures())),
            *feature_lines(self),
            *sample_lines(self),
            *claims.scope_lines(self.subject, self.leaves_out),
            self.assumption,
            *map(text.plain, self.notes()),
        ]
        if self.max_distance is None and self.forecast and not limited_by_dimension(self):
            limit = text.nearest(CLOSE * self.baselines.best_constant)
            goal = f"tell whether {self.quantity} is below {limit}"
            lines.append(self.forecast.words(goal, self.subject.grouped))
        return "\n\n".join(["\n".join(lines), *last_paragraphs([("", self)])])

    def _figures(self) -> list[list[str]]:
        baselines, nearest = self.baselines, text.nearest
        halves = "estimate, pessimistic: {:,} against {:,} rows".format(*baselines.half_sizes)
        witness = f"witness: {self.witness}" if self.witness else "no witness separates them"
        gap = "transport gap" if self.distance == "w1" else "gap between estimate and witness"
        gap += f" {nearest(self.transport_gap)}"
        width = self.upper - self.lower
        rows = [
            ["lower", text.round_down(self.lower), f"guarantee; {witness}"],
            ["upper", text.round_up(self.upper), "guarantee"],
            ["estimate", nearest(self.estimate), f"biased upward; {self.transport}"],
            ["real against real", nearest(baselines.real_vs_real), halves],
            ["best constant", nearest(baselines.best_constant), "estimate"],
            ["largest", nearest(self.largest), f"the most that {self.title} can be"],
            ["width", nearest(width), f"sampling error {nearest(self.sampling_error)} + {gap}"],
        ]
        if self.treatment.clipped_samples is not None:
            rows.append(["clipped", text.percent(self.treatment.clipped_samples), "of the samples"])
        if self.p_value is not None:
            outcome = "a difference is proved" if self.differs else "no difference is proved"
            meaning = f"exact test of equal distributions: {outcome}"
            rows.append(["p-value", text.round_up(self.p_value), meaning])
        return rows + [[*cell, "estimate, with no guarantee"] for cell in score_cells(self)]


def limited_by_dimension(result: Certificate) -> bool:
    """Say whether the dimension keeps even real rows from being certified close."""
    if distance_named(result.distance).stays_informative or result.dimension <= _LOW_DIMENSION:
        return False
    real, constant = result.baselines.real_vs_real or 0.0, result.baselines.best_constant
    return result.grade == "uninformative" or min(result.upper, real) > CLOSE * constant


def way(result: Certificate) -> str:
    """Put the interval on the scale from real rows, 0%, to the best constant, 100%."""
    constant = result.baselines.best_constant
    if not constant or result.lower >= constant:
        return "100% or more" if result.lower else "unknown"
    low, high = math.floor(100 * result.lower / constant), math.ceil(100 * result.upper / constant)
    return f"about {low}% to {high}%" if result.lower else f"up to about {high}%"


def score_cells(result: Certificate) -> list[tuple[str, str]]:
    """Name and write the Fréchet distance and KID, unless the papers' own are shown."""
    if (scores := result.feature_scores) is None or result.scores is not None:
        return []
    return [(scores.frechet_name, text.nearest(scores.frechet)), ("KID", text.nearest(scores.kid))]


def feature_lines(result: Certificate) -> list[str]:
    """Describe the features, which all the models of a comparison have in common."""
    lines = [] if result.encoder is None else [embedding.features_line(result.encoder)]
    if score_cells(result):
        note = "The last two figures are on the features as certified; scores=True gives them as"
        lines.append(f"{note} papers do. {embedding.UNBIASED}")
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


def last_paragraphs(results: list[tuple[str, Certificate]]) -> list[str]:
    """Give the further certificates, the scores and the gates. A lone model's name is empty."""
    paragraphs, gates = [], []
    for name, result in results:
        label = name and f"{name}: "
        paragraphs += [label + own.paragraph() for own in (result.sliced, result.per_column) if own]
        gates += [label + _gate(result)] if result.decision else []
    if paragraphs:
        paragraphs.insert(0, "Each kind of certificate spends a δ of its own.")
    if scored := {name or "samples": own.scores for name, own in results if own.scores}:
        paragraphs.append(embedding.scores_table(scored))
    return [*paragraphs, "\n".join(gates)] if gates else paragraphs


def _gate(result: Certificate) -> str:
    """Say what was decided about the limit, or what would decide it."""
    limit = result.max_distance
    if result.decision == "fail":
        return f"Failed: {result.quantity} is above {limit}."
    if result.decision == "pass":
        return f"Passed: {result.quantity} is at most {limit}."
    if result.upper <= limit and result.warnings:
        return "Undecided: the warning above puts the guarantee in doubt."
    if result.upper <= limit:
        columns = result._far_off
        return f"Undecided: the distance overlooks the fault in {columns}; scale= settles it."
    inside = f"Undecided: the limit {limit} is inside the interval."
    if (forecast := result.forecast) is None:
        return inside
    words = forecast.words("decide it", result.subject.grouped)
    return f"{inside} {words} It would probably {forecast.expected}."


def certificate_row(name: Hashable, result: Certificate) -> dict[str, Any]:
    """Put one certificate in one record."""
    claim = result.claim
    row = {"model": name, "distance": result.quantity, "estimate": claim.estimate}
    row |= {"lower": claim.lower, "upper": claim.upper, "differs": result.differs}
    row |= {"num_data": result.num_data, "num_samples": result.num_samples}
    row |= {"delta": (result.family or result).delta}
    flags = {"seen": claim.subject.seen, "memorised": result.memorised, "decision": result.decision}
    row |= {name: value for name, value in flags.items() if value}
    row |= result.scores.values if result.scores else {}
    return row | ({"warnings": " ".join(result.warnings)} if result.warnings else {})
