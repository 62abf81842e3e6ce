"""The loop that draws from each source until its question is answered."""

from collections.abc import Mapping, Sequence

from jaxbound.assess.certify.certificate import Certificate, Look
from jaxbound.assess.certify.held_out import HeldOut
from jaxbound.assess.certify.looks import Run
from jaxbound.assess.gate import decide
from jaxbound.assess.source import Source, blaming
from jaxbound.distances.result import Family
from jaxbound.stats.budget import Budget


def certify_all(
    held_out: HeldOut,
    sources: Sequence[Source],
    budget: Budget,
    max_distance: float | None = None,
    *,
    until_decided: bool = False,
    until_ranked: bool = False,
) -> tuple[Certificate, ...]:
    """A certificate for each of k sources, at δ/k each.

    Sources take turns, a look at a time. One stops when all that was asked of it is settled.
    Intervals only shrink, so what is settled stays settled.
    """
    budgets = budget.split(source.label or source.name for source in sources)
    family = Family("models", len(sources), budget.delta) if len(sources) > 1 else None
    runs, latest, finished = {}, dict[int, Look](), {}
    for position, (source, part) in enumerate(zip(sources, budgets, strict=True)):
        with blaming(source):
            runs[position] = Run(held_out, source, part, until_decided or until_ranked)

    def settled(position: int) -> bool:
        look = latest[position]
        if until_decided and decide(look.lower, look.upper, max_distance or 0.0) == "undecided":
            return False
        return not until_ranked or _stands_apart(position, latest)

    def finish(position: int) -> None:  # and let go of its samples
        finished[position] = runs.pop(position).certificate(max_distance, family)

    while runs:
        for position in list(runs):
            with blaming(sources[position]):
                runs[position].look()
            latest[position] = runs[position].looks[-1]
            if runs[position].exhausted:
                finish(position)
        for position in [*filter(settled, runs)]:
            finish(position)
    return tuple(finished[position] for position in range(len(sources)))


def _stands_apart(position: int, latest: Mapping[int, Look]) -> bool:
    own, others = latest[position], (look for at, look in latest.items() if at != position)
    return all(own.upper < other.lower or other.upper < own.lower for other in others)
