"""Several models against one data set: what is proved of their order, and the result's text."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Collection, Hashable, Mapping
from typing import Any, Literal

from flax import struct

from jaxbound.certificates import certificate as each
from jaxbound.certificates import claim as claims
from jaxbound.certificates.certificate import Certificate, Forecast
from jaxbound.certificates.claim import MEMORISED, REPLAY, Claim, Decision
from jaxbound.certificates.plots import behind_cells, draw_certificates, plus_minus
from jaxbound.distances.distance import Estimate
from jaxbound.runtime import text
from jaxbound.runtime.files import PathLike
from jaxbound.runtime.plots import Axes
from jaxbound.runtime.text import jsonable

Order = Literal["closer", "farther", "undecided"]
Pair = tuple[Hashable, Hashable]
Differences = tuple[Estimate | None, ...]  # in the energy distance, and in the certified kernel

_CLEAR = 2  # standard errors
_PAIRED = (
    "As paired=True states, sample i of each model depends on noise i alone, and the margins rest "
    "on that."
)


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
    margins: Mapping[Pair, float] = dataclasses.field(default_factory=dict)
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


@struct.dataclass
class Comparison:
    """One certificate for each of several models, by name.

    By the union bound, all intervals, relations and margins hold at once with probability 1 − δ.

    Attributes:
        paired: whether the samples were matched one by one, and ranked by their differences too.
        margins, differences: what :meth:`lead` and the two estimated differences read.
    """

    certificates: tuple[Certificate, ...]
    names: tuple[Hashable, ...] = struct.field(pytree_node=False)
    delta: float = struct.field(pytree_node=False)
    paired: bool = struct.field(pytree_node=False, default=False)
    margins: tuple[tuple[Pair, float], ...] = struct.field(pytree_node=False, default=())
    differences: tuple[tuple[Pair, Differences], ...] = struct.field(pytree_node=False, default=())

    def __getitem__(self, name: Hashable) -> Certificate:
        return dict(zip(self.names, self.certificates, strict=True))[name]

    @property
    def distance(self) -> str:
        return self.certificates[0].distance

    @functools.cached_property
    def _ranked(self) -> Ranking:
        guesses = {name: self[name].squared_energy or 0.0 for name in self.names}
        # Copies of the data flatter the estimate, so only a proof puts them ahead.
        guesses |= {name: math.inf for name in self.names if self[name].memorised}
        return Ranking({n: self[n].claim for n in self.names}, dict(self.margins), guesses=guesses)

    def relation(self, first: Hashable, second: Hashable) -> Order:
        """Say if ``first`` is proved ``"closer"`` or ``"farther"``, or it is ``"undecided"``."""
        return self._ranked.relation(first, second)

    def lead(self, first: Hashable, second: Hashable) -> float:
        """Bound from below how much closer ``first`` is than ``second``; 0 if that is not proved.

        It is the gap between their intervals, or the paired bound where that is larger.
        """
        return self._ranked.margin(first, second)

    def energy_difference(self, first: Hashable, second: Hashable) -> Estimate | None:
        """Estimate ``first``'s squared energy distance less ``second``'s, with its standard error.

        The ranking goes by it. It carries no guarantee, and is ``None`` for too few rows.
        """
        return self._differences.get((first, second), [None])[0]

    def squared_difference(self, first: Hashable, second: Hashable) -> Estimate | None:
        """Do as :meth:`energy_difference`, but in the Gaussian kernel if that was certified."""
        return self._differences.get((first, second), [None])[-1]

    @functools.cached_property
    def _differences(self) -> Mapping[Pair, Differences]:
        return {(name, name): (Estimate(0.0, 0.0),) for name in self.names} | dict(self.differences)

    @property
    def relations(self) -> list[tuple[Hashable, str, Hashable]]:
        return [(a, self.relation(a, b), b) for a, b in itertools.combinations(self.names, 2)]

    @property
    def ranking(self) -> list[Hashable]:
        """The names in the order that is proved, and otherwise by :meth:`energy_difference`."""
        return [*self._ranked.order]

    @property
    def summary(self) -> str:
        """One sentence on which parts of the order are proved."""
        first, *others = self.certificates
        if not others:
            return first.summary
        lines, (best, second, *_) = [self._ranked.sentence(first.quantity)], self.ranking
        if differing := [_label(name) for name in self.ranking if self[name].differs]:
            lines.append(f"A difference from the data is proved for {text.listing(differing)}.")
        if self.relation(best, second) == "undecided":
            lines += _gap(self, best, second)
        lines += [f"{_label(name)}: {MEMORISED}" for name in self.names if self[name].memorised]
        return " ".join([*lines, REPLAY] if first.subject.seen else lines)

    @property
    def decision(self) -> Decision | None:
        """The worst of the models' decisions against ``max_distance``."""
        decisions = [result.decision for result in self.certificates if result.decision]
        return claims.worst(decisions) if decisions else None

    def forecast(self, first: Hashable, second: Hashable) -> Forecast | None:
        """Estimate what would settle the order of two models, if it is open."""
        one, other = self[first].trend, self[second].trend
        is_open = self.relation(first, second) == "undecided" and not self.paired
        return one.against(other) if is_open and one and other else None

    def to_frame(self) -> text.DataFrame:
        """Return a pandas frame with one row a model, in the order of the ranking."""
        rows = []
        for name in self.ranking:
            beaten = ", ".join(map(str, self._ranked.beaten(name)))
            rows.append(each.certificate_row(name, self[name]) | {"closer_than": beaten})
            if self.names[1:]:
                rows[-1] |= behind_cells(self.energy_difference(name, self.ranking[0]))
        return text.frame_of(rows)

    def to_dict(self) -> dict[str, Any]:
        """Return the result in strict JSON values, with forecasts for neighbours in the ranking."""
        near = [*map(set, itertools.pairwise(self.ranking))]
        return {
            "delta": self.delta,
            "distance": self.distance,
            "subject": jsonable(self.certificates[0].subject),
            "paired": self.paired,
            "columns": jsonable(self.certificates[0].columns),
            "summary": self.summary,
            "ranking": [str(name) for name in self.ranking],
            "models": [{"name": str(name), **self[name].to_dict()} for name in self.names],
            "relations": [
                {"first": str(a), "relation": relation, "second": str(b)}
                | {"forecast": jsonable(self.forecast(a, b)) if {a, b} in near else None}
                | {"lead": max(self.lead(a, b), self.lead(b, a))}
                | {"energy_difference": _estimate(self.energy_difference(a, b))}
                | {"squared_difference": _estimate(self.squared_difference(a, b))}
                for a, relation, b in self.relations
            ],
            "decision": self.decision,
        }

    def plot(self, path: PathLike | None = None, *, ax: Axes | None = None) -> Axes:
        """Draw the models in their order, as :meth:`Certificate.plot` draws one."""
        behind = [self.energy_difference(name, self.ranking[0]) for name in self.ranking]
        return draw_certificates(path, ax, {n: self[n] for n in self.ranking}, behind)

    def __repr__(self) -> str:
        ranking, first = self.ranking, self.certificates[0]
        units = "groups" if first.subject.grouped else "data"
        cautions = (line for result in self.certificates for line in result.cautions)
        common = set(first.leaves_out).intersection(*(own.leaves_out for own in self.certificates))
        gaps = (line for pair in itertools.pairwise(ranking) for line in _gap(self, *pair))
        lines = [
            summary := self.summary,
            *claims.warning_lines(dict.fromkeys(cautions)),
            "",
            f"{text.capital(first.quantity)} (n = {first.num_data:,} {units}); all "
            f"intervals hold at once with probability {text.confidence(self.delta)}",
            text.table(_rows(self)),
            '"How far" runs from real rows, 0%, to the best constant output, 100%, which scores '
            f"about {text.nearest(first.baselines.best_constant)}.",
            *(["The last two columns have no guarantee."] if each.score_cells(first) else []),
            *(line for line in gaps if line not in summary),
            *_forecast(self),
            *each.feature_lines(first),
            *first.treatment.notes(samples_too=False),
            *claims.scope_lines(first.subject, tuple(sorted(common))),
            first.assumption,
            *map(text.plain, first.setting),
            *([_PAIRED] if self.paired else []),
        ]
        for name in ranking:
            result = self[name]
            left_out = [f"Left out: {part}." for part in result.leaves_out if part not in common]
            own = [*each.sample_lines(result), *left_out, *result.remarks]
            own += claims.warning_lines(result.warnings)
            lines += [text.plain(f"{name}: {line}") for line in own]
        last = each.last_paragraphs([(_label(name), self[name]) for name in ranking])
        return "\n\n".join(["\n".join(lines), *last])


def _gap(comparison: Comparison, first: Hashable, second: Hashable) -> list[str]:
    """Give two neighbours in the ranking their proved margin, or else an estimate."""
    near, far = _label(first), _label(second)
    if margin := comparison.lead(first, second):
        proved = f"{near} is closer than {far} by at least {text.round_down(margin)}."
        return [proved] if comparison.paired else []
    found = comparison.energy_difference(second, first)
    if found is None or comparison[first].memorised or comparison[second].memorised:
        return []
    if found.value < 0:
        return _gap(comparison, second, first)
    clear = found.value > _CLEAR * found.standard_error
    order = f"{near} seems closer than {far}" if clear else f"{near} and {far} seem about as close"
    return [f"{order}: their squared energy distances differ by {plus_minus(found)} (estimate)."]


def _label(name: Hashable) -> str:
    return text.plain(str(name))


def _forecast(comparison: Comparison) -> list[str]:
    pairs = itertools.pairwise(comparison.ranking)
    for first, second in [pair for pair in pairs if comparison.relation(*pair) == "undecided"][:1]:
        forecast = comparison.forecast(first, second)
        if forecast is not None and not each.limited_by_dimension(comparison[first]):
            goal = f"order {_label(first)} and {_label(second)}"
            return [forecast.words(goal, comparison[first].subject.grouped)]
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
            "how far": each.way(result),
            "differs": "proved" if result.differs else "not shown",
        }
        if result.treatment.clipped_samples is not None:
            cells["clipped"] = text.percent(result.treatment.clipped_samples)
        cells |= each.score_cells(result)
        rows.append(list(cells.values()))
    return [list(cells), *rows]


def _estimate(estimate: Estimate | None) -> dict[str, Any] | None:
    return None if estimate is None else jsonable(estimate._asdict())
