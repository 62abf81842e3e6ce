"""A comparison as text: what is settled, then the models by estimate."""

import itertools
from collections.abc import Hashable

from jaxbound.assess.certify.comparison import Comparison
from jaxbound.views import text
from jaxbound.views.certificate_text import (
    caution_lines,
    own_delta_note,
    projection_paragraphs,
    sample_lines,
    score_cells,
    setting_lines,
)
from jaxbound.views.certificate_words import forecast_words, subject, way
from jaxbound.views.claims import REPLAY, scope_lines
from jaxbound.views.gate_text import gate_sentence
from jaxbound.views.notes import treatment_notes, warning_notes
from jaxbound.views.scores_text import scores_table

_NAMES_SHOWN = 3
_PAIRED = (
    "As paired=True states, sample i of each model depends on noise i alone, and the leads rest "
    "on that."
)


def comparison_text(comparison: Comparison) -> str:
    ranking, first = comparison.ranking, comparison.certificates[0]
    units = "groups" if first.subject.grouped else "data"
    cautions = (line for result in comparison.certificates for line in caution_lines(result))
    left_out = dict.fromkeys(part for own in comparison.certificates for part in own.leaves_out)
    lines = [
        settled(comparison),
        *dict.fromkeys(cautions),
        "",
        f"{text.capital(subject(first))}, by estimate (n = {first.num_data:,} {units}); all "
        f"intervals hold at once with probability {text.confidence(comparison.delta)}",
        text.table(_rows(comparison)),
        '"How far" runs from real rows, 0%, to the best constant output, 100%, which scores about '
        f"{text.nearest(first.baselines.best_constant)}.",
        *(["The last two columns have no guarantee."] if score_cells(first) else []),
        *_close_pairs(comparison),
        *_forecast(comparison),
        *setting_lines(first),
        *treatment_notes(first.treatment, samples_too=False),
        *scope_lines(first.subject, tuple(left_out)),
        first.assumption,
        *map(text.plain, first.dependence),
        *([_PAIRED] if comparison.paired else []),
    ]
    projections, gates = [], []
    for name in ranking:
        result, label = comparison[name], f"{_label(name)}: "
        lines += [label + line for line in (*sample_lines(result), *warning_notes(result))]
        projections += [label + paragraph for paragraph in projection_paragraphs(result)]
        gates += [label + gate_sentence(result)] if result.decision else []
    paragraphs = ["\n".join(lines), *own_delta_note(first), *projections]
    if scored := {_label(name): own for name in ranking if (own := comparison[name].scores)}:
        paragraphs.append(scores_table(scored))
    paragraphs.append("\n".join(gates))
    return "\n\n".join(filter(None, paragraphs))


def settled(comparison: Comparison) -> str:
    """One line on which parts of the order are proved."""
    ranking, clauses = comparison.ranking, []
    if len(ranking) == 1:
        return comparison[ranking[0]].summary
    for position, name in enumerate(ranking):
        beaten = [other for other in ranking if comparison.relation(name, other) == "closer"]
        if len(beaten) > _NAMES_SHOWN and beaten == ranking[position + 1 :]:
            clauses.append(f"{_label(name)} is closer than all below it")
        elif beaten:
            listed = text.listing([*map(_label, beaten)], most=len(beaten))
            clauses.append(f"{_label(name)} is closer than {listed}")
    measure = subject(comparison.certificates[0])
    if not clauses:
        line = f"No order is settled in {measure}: the intervals overlap."
    elif all(comparison.relation(*pair) == "closer" for pair in itertools.pairwise(ranking)):
        chain = " is closer than ".join(map(_label, ranking))
        line = f"The whole order is settled in {measure}: {chain}."
    else:
        line = f"Settled in {measure}: {'; '.join(clauses)}. The rest of the order is open."
    if any(result.warnings for result in comparison.certificates):
        line += " A warning below puts this in doubt."
    return f"{line} {REPLAY}" if comparison.certificates[0].subject.seen else line


def _close_pairs(comparison: Comparison) -> list[str]:
    """For neighbours in the ranking: a paired lead, or else an estimate of their difference."""
    lines = []
    for first, second in itertools.pairwise(comparison.ranking):
        near, far = _label(first), _label(second)
        relation, found = (
            comparison.relation(first, second),
            comparison.squared_difference(first, second),
        )
        if relation == "closer" and comparison.paired:
            lead = text.round_down(comparison.lead(first, second))
            lines.append(f"{near} is closer than {far} by at least {lead}.")
        elif relation == "undecided" and found is not None:
            hint = "" if comparison.paired else "; paired=True (--paired) may prove an order"
            lines.append(
                f"Estimate, with no guarantee: the squared distance of {near} less that of {far} "
                f"is {text.nearest(found.value)}, with a standard error of "
                f"{text.nearest(found.standard_error)}{hint}."
            )
    return lines


def _label(name: Hashable) -> str:
    return text.plain(str(name))


def _open_neighbours(comparison: Comparison) -> list[tuple[Hashable, Hashable]]:
    pairs = itertools.pairwise(comparison.ranking)
    return [pair for pair in pairs if comparison.relation(*pair) == "undecided"]


def _forecast(comparison: Comparison) -> list[str]:
    for first, second in _open_neighbours(comparison)[:1]:
        forecast = comparison.forecast(first, second)
        if forecast is not None and not comparison[first].limited_by_dimension:
            goal = f"order {_label(first)} and {_label(second)}"
            return [forecast_words(forecast, goal, comparison[first].subject.grouped)]
    return []


def _rows(comparison: Comparison) -> list[list[str]]:
    rows = []
    for name in comparison.ranking:
        result = comparison[name]
        cells = {
            "model": _label(name),
            "lower": text.round_down(result.lower),
            "upper": text.round_up(result.upper),
            "estimate": text.nearest(result.estimate),
            "samples": f"{result.num_samples:,}",
            "how far": way(result),
            "differs": "proved" if result.differs else "not shown",
        }
        if result.treatment.clipped_samples is not None:
            cells["clipped"] = text.percent(result.treatment.clipped_samples)
        cells |= score_cells(result)
        rows.append(list(cells.values()))
    return [list(cells), *rows]
