"""The loop that draws from each source until its question is answered."""

import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxbound.assess.certify.certificate import Certificate, Look
from jaxbound.assess.certify.comparison import Comparison
from jaxbound.assess.certify.looks import Looks
from jaxbound.assess.certify.target import Target
from jaxbound.assess.gate import decide
from jaxbound.assess.result import Family
from jaxbound.assess.source import Source, blaming
from jaxbound.distances.distance import Measurement
from jaxbound.stats.budget import Budget

Leads = dict[tuple[int, int], float]  # by the sources' positions, the closer one first


class Question(NamedTuple):
    """What is asked of the sources, and whether drawing stops once it is answered."""

    max_distance: float | None = None
    until_decided: bool = False
    until_ranked: bool = False
    paired: bool = False


def certify_all(
    target: Target, sources: Mapping[Hashable, Source], budget: Budget, question: Question
) -> Comparison:
    """Certify each of k sources at δ/k; if they are paired, at δ/2k, and rank them with the rest.

    Sources take turns, a look at a time. One stops when all that was asked of it is settled.
    Intervals only shrink and leads only grow, so what is settled stays settled.
    """
    listed, leads = [*sources.values()], Leads()
    for_intervals, for_leads = (
        budget.split(["intervals", "leads"]) if question.paired else (budget, None)
    )
    running = _start(target, listed, for_intervals, question)
    lead_delta = None
    if for_leads is not None:
        lead_delta = for_leads.spend(len(listed) * (len(listed) - 1) * len(running[0].sizes))
    members = "models and their leads" if question.paired else "models"
    family = Family(members, len(listed), budget.delta) if listed[1:] else None
    latest: dict[int, Look] = {}
    finished: dict[int, Certificate] = {}
    measured: dict[int, Measurement] = {}

    def finish(position: int) -> None:  # and let go of its samples
        measured[position] = running[position].measured
        finished[position] = running.pop(position).certificate(question.max_distance, family)

    while running:
        for position in list(running):
            with blaming(listed[position].label):
                running[position].take()
            latest[position] = running[position].taken[-1]
            if running[position].exhausted and not question.paired:
                finish(position)
        if lead_delta is not None:
            _raise_leads(leads, running, lead_delta)
        for position in list(running):
            if running[position].exhausted or _settled(position, latest, leads, question):
                finish(position)

    differences = {}
    for a, b in itertools.combinations(range(len(listed)), 2):
        # Samples that are drawn here share a key, whether or not they are ranked as pairs.
        drawn_alike = listed[a].can_draw and listed[b].can_draw
        same_size = latest[a].num_samples == latest[b].num_samples
        matched = same_size and (question.paired or drawn_alike)
        differences[a, b] = target.distance.squared_difference(measured[a], measured[b], matched)
    return Comparison(
        tuple(finished[position] for position in range(len(listed))),
        tuple(sources),
        budget.delta,
        paired=question.paired,
        leads=tuple(sorted(leads.items())),
        differences=tuple((pair, found) for pair, found in differences.items() if found),
    )


def _start(
    target: Target, sources: Sequence[Source], budget: Budget, question: Question
) -> dict[int, Looks]:
    budgets = budget.split(source.label or source.name for source in sources)
    several, size = question.until_decided or question.until_ranked, None
    if question.paired and (at_hand := [s.size(0) for s in sources if not s.can_draw]):
        several, size = False, at_hand[0]  # pairs must be compared at the same look
    running = {}
    for position, (source, part) in enumerate(zip(sources, budgets, strict=True)):
        with blaming(source.label):
            running[position] = Looks(target, source, part, several, size)
    if question.paired:
        _check_pairs([*running.values()])
    return running


def _check_pairs(all_looks: Sequence[Looks]) -> None:
    first = all_looks[0]
    for other in all_looks[1:]:
        if other.sizes != first.sizes:
            raise ValueError(
                f"paired samples are matched row by row, but {first.source.label} has "
                f"{first.sizes[-1]:,} and {other.source.label} has {other.sizes[-1]:,}"
            )
        if not np.array_equal(other.source.groups, first.source.groups):  # type: ignore[arg-type]
            raise ValueError(
                f"paired samples are matched row by row, but {first.source.label} and "
                f"{other.source.label} have different groups"
            )


def _raise_leads(leads: Leads, running: Mapping[int, Looks], delta: float) -> None:
    """Rank each two sources that are still drawing, and so are at the same look."""
    for (a, first), (b, second) in itertools.combinations(running.items(), 2):
        samples, measured = [first.compared(), second.compared()], [first.measured, second.measured]
        found = first.target.distance.leads(samples, measured, delta)
        for pair, lead in zip([(a, b), (b, a)], found, strict=True):
            if lead > leads.get(pair, 0.0):
                leads[pair] = float(lead)


def _settled(position: int, latest: Mapping[int, Look], leads: Leads, question: Question) -> bool:
    own, limit = latest[position], question.max_distance or 0.0
    if question.until_decided and decide(own.lower, own.upper, limit) == "undecided":
        return False
    return not question.until_ranked or all(
        own.upper < other.lower
        or other.upper < own.lower
        or (position, at) in leads
        or (at, position) in leads
        for at, other in latest.items()
        if at != position
    )
