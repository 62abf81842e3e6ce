"""One certificate as text: the answer, then the figures, then the small print."""

from jaxbound.assess.certify.certificate import CLOSE, Certificate
from jaxbound.views import text
from jaxbound.views.certificate_words import cautions, forecast_words, subject, summary
from jaxbound.views.claims import scope_lines
from jaxbound.views.gate_text import gate_sentence
from jaxbound.views.notes import conditions, family_notes
from jaxbound.views.projection_text import columns_text, sliced_text
from jaxbound.views.scores_text import UNBIASED, features_line, scores_table

_EXAMPLES_SHOWN = 5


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
