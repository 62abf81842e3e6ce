"""Drawing until a question is answered, in interim checks that all hold at once."""

import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxbound.certificates.certificate import Certificate
from jaxbound.certificates.claim import (
    Claim,
    Family,
    decide,
)
from jaxbound.certificates.comparison import Comparison
from jaxbound.certificates.ranking import Ranking
from jaxbound.certificates.run import Run
from jaxbound.certificates.source import Source, blaming
from jaxbound.certificates.target import Target
from jaxbound.distances.distance import SquaredEstimate
from jaxbound.stats.budget import Budget

Margins = dict[tuple[Hashable, Hashable], float]  # by the sources' names, the closer one first


def certify_source(
    target: Target, source: Source, budget: Budget, family: Family | None = None
) -> Certificate:
    """Certify all of a source's samples, in one check."""
    run = Run(target, source, budget)
    run.take()
    return run.certificate(family=family)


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

    Sources take turns, a check at a time. One stops when all that was asked of it is settled.
    Intervals only shrink and margins only grow, so what is settled stays settled.
    """
    count, margins = len(sources), Margins()
    parts = budget.split(["intervals", "margins"]) if question.paired else [budget]
    running = _start(target, sources, parts[0], question)
    checks = max(len(run.sizes) for run in running.values())
    margin_delta = parts[1].spend(count * (count - 1) * checks) if question.paired else 0.0
    members = "models and their margins" if question.paired else "models"
    family = Family(members, count, budget.delta) if count > 1 else None
    latest: dict[Hashable, Claim] = {}
    finished: dict[Hashable, Certificate] = {}
    squares: dict[Hashable, tuple[SquaredEstimate, SquaredEstimate]] = {}

    def finish(name: Hashable) -> None:  # and let go of its samples
        run = running.pop(name)
        finished[name] = run.certificate(question.max_distance, family)
        if family is not None:
            own = target.distance.squared_estimate(run.measured[0])
            squares[name] = run.energy, own or run.energy

    while running:
        for name, run in list(running.items()):
            with blaming(run.source.label):
                run.take()
            latest[name] = run.claim
            if run.exhausted and not question.paired:
                finish(name)
        if question.paired:
            _raise_margins(margins, running, margin_delta)
        for name in list(running):
            if running[name].exhausted or _settled(name, latest, margins, question):
                finish(name)

    differences = []
    for a, b in itertools.combinations(sources, 2):
        # Samples that are drawn here share a key, whether or not they are ranked as pairs.
        drawn_alike = sources[a].can_draw and sources[b].can_draw
        same_size = finished[a].num_samples == finished[b].num_samples
        matched = same_size and (question.paired or drawn_alike)
        both = zip(squares[a], squares[b], strict=True)
        differences.append(((a, b), tuple(first.minus(second, matched) for first, second in both)))
    # A paired margin assumes that neither model has seen the rows.
    kept = tuple(m for m in margins.items() if not any(finished[name].memorised for name in m[0]))
    certificates = tuple(finished[name] for name in sources)
    return Comparison(
        certificates, tuple(sources), budget.delta, question.paired, kept, tuple(differences)
    )


def _start(
    target: Target, sources: Mapping[Hashable, Source], budget: Budget, question: Question
) -> dict[Hashable, Run]:
    budgets = budget.split(source.label or source.name for source in sources.values())
    several, size = question.until_decided or question.until_ranked, None
    if question.paired and (at_hand := [s.size(0) for s in sources.values() if not s.can_draw]):
        several, size = False, at_hand[0]  # pairs must be compared at the same check
    running = {}
    for (name, source), part in zip(sources.items(), budgets, strict=True):
        with blaming(source.label):
            running[name] = Run(target, source, part, several, size)
    if question.paired:
        _check_pairs([*running.values()])
    return running


def _check_pairs(runs: Sequence[Run]) -> None:
    first = runs[0]
    for other in runs[1:]:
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


def _raise_margins(margins: Margins, running: Mapping[Hashable, Run], delta: float) -> None:
    """Rank the sources that are still drawing, and so are at the same check."""
    names, runs = list(running), list(running.values())
    found = [
        distance.margins([r.compared(view) for r in runs], [r.measured[view] for r in runs], delta)
        for view, distance in enumerate(runs[0].target.distances)
    ]
    for a, b in set(found[0]).intersection(*found):
        margin = min(each[a, b] for each in found)
        margins[names[a], names[b]] = max(margin, margins.get((names[a], names[b]), 0.0))


def _settled(
    name: Hashable, latest: Mapping[Hashable, Claim], margins: Margins, question: Question
) -> bool:
    own, limit = latest[name], question.max_distance or 0.0
    if question.until_decided and decide(own.lower, own.upper, limit) == "undecided":
        return False
    ranking = Ranking(latest, margins)
    relations = (ranking.relation(name, other) for other in latest if other != name)
    return not question.until_ranked or "undecided" not in relations
