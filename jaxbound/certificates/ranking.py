"""The order of several models: what is proved of it, and the best guess at the rest."""

import dataclasses
import functools
import itertools
from collections.abc import Collection, Hashable, Mapping
from typing import Literal

from jaxbound.certificates.claim import Claim
from jaxbound.runtime import text

Order = Literal["closer", "farther", "undecided"]


@dataclasses.dataclass(frozen=True)
class Ranking:
    """Models in order, by claims that hold at once.

    Attributes:
        claims: each model's interval, by its name.
        margins: by ``(first, second)``, a further proof that ``first`` is this much closer.
        last: models that go to the end, whatever their claims say.
        guesses: what orders the models where nothing is proved; by default the claims' estimates.
    """

    claims: Mapping[Hashable, Claim]
    margins: Mapping[tuple[Hashable, Hashable], float] = dataclasses.field(default_factory=dict)
    last: Collection[Hashable] = ()
    guesses: Mapping[Hashable, float] | None = None

    def margin(self, first: Hashable, second: Hashable) -> float:
        """Return how much closer ``first`` is proved to be than ``second``, or 0."""
        apart = self.claims[second].lower - self.claims[first].upper
        return max(0.0, apart, self.margins.get((first, second), 0.0))

    def relation(self, first: Hashable, second: Hashable) -> Order:
        """Say whether ``first`` is proved "closer" or "farther" than ``second``, or "undecided"."""
        if self.margin(first, second) > 0:
            return "closer"
        return "farther" if self.margin(second, first) > 0 else "undecided"

    @functools.cached_property
    def order(self) -> list[Hashable]:
        """The names, the likeliest closest first. None comes before one that is proved closer."""
        guesses = self.guesses or {name: claim.estimate for name, claim in self.claims.items()}
        left, order = sorted(self.claims, key=lambda name: (name in self.last, guesses[name])), []
        while left:
            peers = [name for name in left if (name in self.last) == (left[0] in self.last)]
            unbeaten = (name for name in peers if not any(self.margin(o, name) for o in peers))
            order.append(next(unbeaten, left[0]))  # with probability δ, the proofs go in a circle
            left.remove(order[-1])
        return order

    def beaten(self, name: Hashable) -> tuple[Hashable, ...]:
        """Return the models that this one is proved to be closer than."""
        return tuple(other for other in self.order if self.margin(name, other) > 0)

    def sentence(self, measure: str) -> str:
        """Say what is proved. Models that beat the same others are named together."""
        beaten = {name: self.beaten(name) for name in self.order}
        clauses = []
        most_first = sorted(beaten, key=lambda name: -len(beaten[name]))
        for losers, group in itertools.groupby(most_first, beaten.get):
            if losers:
                near, far = ([*map(str, names)] for names in (group, losers))
                verb = "are" if near[1:] else "is"
                clauses.append(f"{text.listing(near)} {verb} closer than {text.listing(far)}")
        if not clauses:
            return f"By {measure}, no order is proved: the intervals overlap."
        sentence = f"By {measure}, it is proved that {'; '.join(clauses)}."
        if sum(map(len, beaten.values())) < len(beaten) * (len(beaten) - 1) // 2:
            sentence += " The rest of the order is not proved."
        if any(claim.in_doubt for claim in self.claims.values()):
            sentence += " A warning puts this in doubt."
        return text.plain(sentence)
