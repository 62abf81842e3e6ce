"""A comparison as text: what is settled, then the models, best first."""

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
from jaxbound.views.gate_text import gate_sentence
from jaxbound.views.notes import treatment_notes, warning_notes

_NAMES_SHOWN = 3


def comparison_text(comparison: Comparison) -> str:
    ranking, first = comparison.ranking, comparison.certificates[0]
    cautions = (line for result in comparison.certificates for line in caution_lines(result))
    lines = [
        settled(comparison),
        *dict.fromkeys(cautions),
        "",
        f"{text.capital(subject(first))}, best first (n = {first.num_data:,} data); all intervals "
        f"hold at once with probability {text.confidence(comparison.delta)}",
        text.table(_rows(comparison)),
        '"How far" runs from real rows, 0%, to the best constant output, 100%, which scores about '
        f"{text.nearest(first.baselines.best_constant)}.",
        *(["The last two columns are estimates, with no guarantee."] * bool(score_cells(first))),
        *_forecast(comparison),
        *setting_lines(first),
        *treatment_notes(first.treatment, samples_too=False),
    ]
    projections, gates = [], []
    for name in ranking:
        result, label = comparison[name], f"{_label(name)}: "
        lines += [label + line for line in (*sample_lines(result), *warning_notes(result))]
        projections += [label + paragraph for paragraph in projection_paragraphs(result)]
        gates += [label + gate_sentence(result)] if result.decision else []
    paragraphs = ["\n".join(lines), *own_delta_note(first), *projections, "\n".join(gates)]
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
    if not clauses:
        return "No order is settled: the intervals overlap."
    if not _open_neighbours(comparison):
        return f"The whole order is settled: {' is closer than '.join(map(_label, ranking))}."
    return f"Settled: {'; '.join(clauses)}. The rest of the order is open."


def _label(name: Hashable) -> str:
    return text.plain(str(name))


def _open_neighbours(comparison: Comparison) -> list[tuple[Hashable, Hashable]]:
    pairs = itertools.pairwise(comparison.ranking)
    return [pair for pair in pairs if comparison.relation(*pair) == "undecided"]


def _forecast(comparison: Comparison) -> list[str]:
    for first, second in _open_neighbours(comparison)[:1]:
        forecast = comparison.forecast(first, second)
        if forecast is not None and not comparison[first].limited_by_dimension:
            return [forecast_words(forecast, f"order {_label(first)} and {_label(second)}")]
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
            "differs": "proved" if result.lower > 0 else "not shown",
        }
        if result.treatment.clipped_samples is not None:
            cells["clipped"] = text.percent(result.treatment.clipped_samples)
        cells |= score_cells(result)
        rows.append(list(cells.values()))
    return [list(cells), *rows]
