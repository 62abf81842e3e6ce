"""What the measurements come to: one generator's findings and grade, and the order of several."""

import dataclasses
import functools
from collections.abc import Hashable, Iterator, Mapping
from typing import Literal, TypeVar

from jaxbound.certificates.claim import Claim
from jaxbound.certificates.comparison import Order, Ranking
from jaxbound.reports import claims
from jaxbound.reports.claims import Finding, Statement
from jaxbound.reports.measured import Measured
from jaxbound.stats.budget import Share

Grade = Literal["wrong", "doubt", "inconclusive", "good"]


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Verdict(Measured):
    """The measurements, with what they prove."""

    @functools.cached_property
    def claim(self) -> Claim:
        """The bound on the worst column or pair, or without columns on the distance."""
        return claims.worst_share(self) or claims.distance(self)

    @property
    def worst_share(self) -> tuple[float, float] | None:
        """An interval for the most that any compared column or pair is off by."""
        return (self.claim.lower, self.claim.upper) if self.columns else None

    @property
    def unexamined(self) -> tuple[str, ...]:
        """The columns, categories and classes that no upper bound covers."""
        columns = claims.columns_left_out(self) + claims.values_left_out(self.columns)
        return (*columns, *claims.classes_left_out(self))

    @property
    def leaves_out(self) -> tuple[str, ...]:
        """All that the report does not cover, though a reader might think so."""
        return self.unexamined + self.caveats

    @property
    def grade(self) -> Grade:
        """The verdict in a word. It is "good" only where the samples are shown to be close."""
        if self.warnings:
            return "doubt"
        if self.findings:
            return "wrong"
        parts = ("column", "pair") if self.columns else ("distance", "class")
        reservations = (
            not all(own.is_good for own in claims.ceilings(self) if own.part in parts),
            self.copying is not None and not self.copying.can_tell,
            self.too_few or self.num_dropped or any(fact.holds for fact in self.facts),
            self.possible_quantities or claims.classes_left_out(self),
            claims.merged_beyond(self, claims.CLOSE_SHARE),
            self.loses_utility,
        )
        return "inconclusive" if any(reservations) else "good"

    @functools.cached_property
    def findings(self) -> tuple[Finding, ...]:
        """What is proved wrong: leaks; columns, pairs and checks; classes; whole rows."""
        return claims.findings(self)

    @property
    def assurances(self) -> tuple[Statement, ...]:
        """What is proved to be close to the data."""
        return claims.assurances(self)

    @property
    def inconclusive(self) -> tuple[Statement, ...]:
        """Bounds too wide to assure anything, and tests that cannot tell."""
        return claims.inconclusive(self)


Ranked = TypeVar("Ranked", bound=Verdict, covariant=True)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Lineup(Mapping[Hashable, Ranked]):
    """Verdicts by name, in the order of their ranking."""

    reports: tuple[Ranked, ...]
    delta: float
    shares: tuple[Share, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "reports", tuple(self[name] for name in self.ranked.order))

    @functools.cached_property
    def ranked(self) -> Ranking:
        """The order, and what is proved of it."""
        copiers = [report.name for report in self.reports if report.leaks]
        # Without columns the claim is a distance, whose own estimate is biased.
        guesses = {r.name: r.distance.squared_energy or 0.0 for r in self.reports if not r.columns}
        return Ranking({r.name: r.claim for r in self.reports}, last=copiers, guesses=guesses)

    def __getitem__(self, name: Hashable) -> Ranked:
        return {report.name: report for report in self.reports}[name]

    def __iter__(self) -> Iterator[Hashable]:
        return (report.name for report in self.reports)

    def __len__(self) -> int:
        return len(self.reports)

    @property
    def models(self) -> tuple[Ranked, ...]:
        """The reports that are not baselines."""
        return tuple(report for report in self.reports if not report.is_baseline)

    @property
    def ranked_by(self) -> str:
        return "share" if self.reports[0].columns else "distance"

    def relation(self, first: Hashable, second: Hashable) -> Order:
        """Say whether ``first`` is proved "closer" or "farther" than ``second``, or "undecided"."""
        return self.ranked.relation(first, second)

    @property
    def leader(self) -> Hashable | None:
        """The first model's name, if it is proved closer than every other, with no warning."""
        first, *others = self.models
        ahead = others and all(self.relation(first.name, own.name) == "closer" for own in others)
        return first.name if ahead and not any(own.warnings for own in self.models) else None


def each_of(result: Verdict | Lineup) -> tuple[Verdict, ...]:
    """Return the verdicts of a result, baselines included."""
    return result.reports if isinstance(result, Lineup) else (result,)
