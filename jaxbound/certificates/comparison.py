"""Several models against one data set, as a result, with its text."""

import functools
import itertools
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from flax import struct

from jaxbound.certificates import certificate as each
from jaxbound.certificates.certificate import Certificate
from jaxbound.certificates.claim import REPLAY, Decision, scope_lines, warning_notes, worst
from jaxbound.certificates.forecast import Forecast, forecast_order
from jaxbound.certificates.ranking import Order, Ranking
from jaxbound.certificates.scores import scores_table
from jaxbound.data.space import treatment_notes
from jaxbound.distances.estimates import Estimate
from jaxbound.runtime import text
from jaxbound.runtime.files import PathLike
from jaxbound.runtime.text import frame_of, jsonable

if TYPE_CHECKING:
    import pandas as pd


Pair = tuple[Hashable, Hashable]

_PAIRED = (
    "As paired=True states, sample i of each model depends on noise i alone, and the margins rest "
    "on that."
)


@struct.dataclass
class Comparison:
    """One certificate for each of several models, by name.

    By the union bound, all intervals, relations and margins hold at once with probability 1 − δ.

    Attributes:
        paired: whether the samples were matched one by one, and ranked by their differences too.
        margins, differences: what :meth:`lead` and :meth:`squared_difference` read.
    """

    certificates: tuple[Certificate, ...]
    names: tuple[Hashable, ...] = struct.field(pytree_node=False)
    delta: float = struct.field(pytree_node=False)
    paired: bool = struct.field(pytree_node=False, default=False)
    margins: tuple[tuple[Pair, float], ...] = struct.field(pytree_node=False, default=())
    differences: tuple[tuple[Pair, Estimate], ...] = struct.field(pytree_node=False, default=())

    def __getitem__(self, name: Hashable) -> Certificate:
        return dict(zip(self.names, self.certificates, strict=True))[name]

    @property
    def distance(self) -> str:
        return self.certificates[0].distance

    @functools.cached_property
    def _ranked(self) -> Ranking:
        claims = {name: own.claim for name, own in zip(self.names, self.certificates, strict=True)}
        return Ranking(claims, dict(self.margins))

    def relation(self, first: Hashable, second: Hashable) -> Order:
        """Say if ``first`` is proved ``"closer"`` or ``"farther"``, or it is ``"undecided"``."""
        return self._ranked.relation(first, second)

    def lead(self, first: Hashable, second: Hashable) -> float:
        """Bound from below how much closer ``first`` is than ``second``; 0 if that is not proved.

        It is the gap between their intervals, or the paired bound where that is larger.
        """
        return self._ranked.margin(first, second)

    def squared_difference(self, first: Hashable, second: Hashable) -> Estimate | None:
        """Estimate ``first``'s squared kernel distance less ``second``'s, with its standard error.

        It carries no guarantee, and is ``None`` for W1.
        """
        known = dict(self.differences)
        if reverse := known.get((second, first)):
            return reverse._replace(value=-reverse.value)
        return known.get((first, second))

    @property
    def relations(self) -> list[tuple[Hashable, str, Hashable]]:
        return [(a, self.relation(a, b), b) for a, b in itertools.combinations(self.names, 2)]

    @property
    def ranking(self) -> list[Hashable]:
        """The names by their estimates, the lowest first. :meth:`relation` says what is proved."""
        return [*self._ranked.order]

    @property
    def summary(self) -> str:
        """One sentence on which parts of the order are proved."""
        first, *others = self.certificates
        if not others:
            return first.summary
        line = self._ranked.sentence(first.quantity)
        return f"{line} {REPLAY}" if first.subject.seen else line

    @property
    def decision(self) -> Decision | None:
        """The worst of the models' decisions against ``max_distance``."""
        decisions = [result.decision for result in self.certificates if result.decision]
        return worst(decisions) if decisions else None

    def forecast(self, first: Hashable, second: Hashable) -> Forecast | None:
        """Estimate what would settle the order of two models, if it is open."""
        one, other = self[first].trend, self[second].trend
        is_open = self.relation(first, second) == "undecided" and not self.paired
        return forecast_order(one, other) if is_open and one and other else None

    def to_frame(self) -> "pd.DataFrame":
        """Return a pandas frame with one row a model, the lowest estimate first."""
        rows = []
        for name in self.ranking:
            beaten = ", ".join(map(str, self._ranked.beaten(name)))
            rows.append(each.certificate_row(name, self[name]) | {"closer_than": beaten})
        return frame_of(rows)

    def to_dict(self) -> dict[str, Any]:
        """Return the result in strict JSON values."""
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
                | {"forecast": jsonable(self.forecast(a, b))}
                | {"lead": max(self.lead(a, b), self.lead(b, a))}
                | {"squared_difference": _estimate(self.squared_difference(a, b))}
                for a, relation, b in self.relations
            ],
            "decision": self.decision,
        }

    def plot(self, path: PathLike) -> None:
        """Draw the models on shared axes, the lowest estimate first: .png, .pdf or .svg."""
        each.draw_certificates(path, {name: self[name] for name in self.ranking})

    def __repr__(self) -> str:
        ranking, first = self.ranking, self.certificates[0]
        units = "groups" if first.subject.grouped else "data"
        cautions = (line for result in self.certificates for line in each.caution_lines(result))
        left_out = dict.fromkeys(part for own in self.certificates for part in own.leaves_out)
        lines = [
            self.summary,
            *dict.fromkeys(cautions),
            "",
            f"{text.capital(first.quantity)}, by estimate (n = {first.num_data:,} {units}); all "
            f"intervals hold at once with probability {text.confidence(self.delta)}",
            text.table(_rows(self)),
            '"How far" runs from real rows, 0%, to the best constant output, 100%, which scores '
            f"about {text.nearest(first.baselines.best_constant)}.",
            *(["The last two columns have no guarantee."] if each.score_cells(first) else []),
            *_close_pairs(self),
            *_forecast(self),
            *each.feature_lines(first),
            *treatment_notes(first.treatment, samples_too=False),
            *scope_lines(first.subject, tuple(left_out)),
            first.assumption,
            *map(text.plain, first.setting),
            *([_PAIRED] if self.paired else []),
        ]
        projections, gates = [], []
        for name in ranking:
            result, label = self[name], f"{_label(name)}: "
            own = (*each.sample_lines(result), *result.remarks, *warning_notes(result))
            lines += [label + text.plain(line) for line in own]
            projections += [label + paragraph for paragraph in each.projections(result)]
            gates += [label + each.gate_sentence(result)] if result.decision else []
        paragraphs = ["\n".join(lines), *each.own_delta_note(first), *projections]
        if scored := {_label(name): own for name in ranking if (own := self[name].scores)}:
            paragraphs.append(scores_table(scored))
        paragraphs.append("\n".join(gates))
        return "\n\n".join(filter(None, paragraphs))


def _close_pairs(comparison: Comparison) -> list[str]:
    """Give each two neighbours in the ranking a proved margin, or else an estimate."""
    lines = []
    for first, second in itertools.pairwise(comparison.ranking):
        near, far = _label(first), _label(second)
        relation = comparison.relation(first, second)
        found = comparison.squared_difference(first, second)
        if relation == "closer" and comparison.paired:
            lead = text.round_down(comparison.lead(first, second))
            lines.append(f"{near} is closer than {far} by at least {lead}.")
        elif relation == "undecided" and found is not None:
            hint = "" if comparison.paired else "; paired=True may prove an order"
            lines.append(
                f"Estimate, with no guarantee: the squared distance of {near} less that of {far} "
                f"is {text.nearest(found.value)}, with a standard error of "
                f"{text.nearest(found.standard_error)}{hint}."
            )
    return lines


def _label(name: Hashable) -> str:
    return text.plain(str(name))


def _forecast(comparison: Comparison) -> list[str]:
    pairs = itertools.pairwise(comparison.ranking)
    for first, second in [pair for pair in pairs if comparison.relation(*pair) == "undecided"][:1]:
        forecast = comparison.forecast(first, second)
        if forecast is not None and not each.limited_by_dimension(comparison[first]):
            goal = f"order {_label(first)} and {_label(second)}"
            return [each.forecast_words(forecast, goal, comparison[first].subject.grouped)]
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
