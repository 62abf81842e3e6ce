"""Several models against one data set, as a result, with its text."""

import functools
import itertools
import math
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from flax import struct

from jaxbound.certificates import certificate as each
from jaxbound.certificates.certificate import Certificate
from jaxbound.certificates.claim import (
    MEMORISED,
    REPLAY,
    Decision,
    scope_lines,
    warning_notes,
    worst,
)
from jaxbound.certificates.forecast import Forecast, forecast_order
from jaxbound.certificates.plots import behind_cells, plus_minus
from jaxbound.certificates.ranking import Order, Ranking
from jaxbound.certificates.scores import scores_table
from jaxbound.data.space import treatment_notes
from jaxbound.distances.distance import Estimate
from jaxbound.runtime import text
from jaxbound.runtime.files import PathLike
from jaxbound.runtime.plots import Axes
from jaxbound.runtime.text import frame_of, jsonable

if TYPE_CHECKING:
    import pandas as pd

Pair = tuple[Hashable, Hashable]
Differences = tuple[Estimate | None, ...]  # in the energy distance, and in the certified kernel

_CLEAR = 2  # standard errors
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
        claims = {name: own.claim for name, own in zip(self.names, self.certificates, strict=True)}
        guesses = {name: self[name].squared_energy or 0.0 for name in self.names}
        # Copies of the data flatter the estimate, so only a proof puts them ahead.
        guesses |= {name: math.inf for name in self.names if self[name].memorised}
        return Ranking(claims, dict(self.margins), guesses=guesses)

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
    def _differences(self) -> dict[Pair, Differences]:
        same: dict[Pair, Differences] = {(n, n): (Estimate(0.0, 0.0),) for n in self.names}
        return (
            same
            | dict(self.differences)
            | {
                (b, a): tuple(own and own._replace(value=-own.value) for own in found)
                for (a, b), found in self.differences
            }
        )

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
        return worst(decisions) if decisions else None

    def forecast(self, first: Hashable, second: Hashable) -> Forecast | None:
        """Estimate what would settle the order of two models, if it is open."""
        one, other = self[first].trend, self[second].trend
        is_open = self.relation(first, second) == "undecided" and not self.paired
        return forecast_order(one, other) if is_open and one and other else None

    def to_frame(self) -> "pd.DataFrame":
        """Return a pandas frame with one row a model, in the order of the ranking."""
        rows = []
        for name in self.ranking:
            beaten = ", ".join(map(str, self._ranked.beaten(name)))
            rows.append(each.certificate_row(name, self[name]) | {"closer_than": beaten})
            if self.names[1:]:
                rows[-1] |= behind_cells(self.energy_difference(name, self.ranking[0]))
        return frame_of(rows)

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
        return each.draw_certificates(path, ax, {n: self[n] for n in self.ranking}, behind)

    def __repr__(self) -> str:
        ranking, first = self.ranking, self.certificates[0]
        units = "groups" if first.subject.grouped else "data"
        cautions = (line for result in self.certificates for line in each.caution_lines(result))
        common = set(first.leaves_out).intersection(*(own.leaves_out for own in self.certificates))
        gaps = (line for pair in itertools.pairwise(ranking) for line in _gap(self, *pair))
        lines = [
            summary := self.summary,
            *dict.fromkeys(cautions),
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
            *treatment_notes(first.treatment, samples_too=False),
            *scope_lines(first.subject, tuple(sorted(common))),
            first.assumption,
            *map(text.plain, first.setting),
            *([_PAIRED] if self.paired else []),
        ]
        projections, gates = [], []
        for name in ranking:
            result, label = self[name], f"{_label(name)}: "
            left_out = (f"Left out: {part}." for part in result.leaves_out if part not in common)
            own = (*each.sample_lines(result), *left_out, *result.remarks, *warning_notes(result))
            lines += [label + text.plain(line) for line in own]
            projections += [label + paragraph for paragraph in each.projections(result)]
            gates += [label + each.gate_sentence(result)] if result.decision else []
        paragraphs = ["\n".join(lines), *each.own_delta_note(first), *projections]
        if scored := {_label(name): found for name in ranking if (found := self[name].scores)}:
            paragraphs.append(scores_table(scored))
        paragraphs.append("\n".join(gates))
        return "\n\n".join(filter(None, paragraphs))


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
