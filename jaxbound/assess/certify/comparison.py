"""Several models against one data set, as a result."""

import itertools
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from flax import struct

from jaxbound.assess.certify.certificate import Certificate
from jaxbound.assess.certify.forecast import Forecast, forecast_order
from jaxbound.assess.claim import by_estimate
from jaxbound.assess.gate import Decision, worst
from jaxbound.distances.distance import Estimate
from jaxbound.runtime.atomic import PathLike

if TYPE_CHECKING:
    import pandas as pd

Pair = tuple[int, int]  # two models, by their positions in ``names``


@struct.dataclass
class Comparison:
    """One certificate for each of several models, by name.

    By the union bound, all the intervals, relations and leads hold at once with probability 1 − δ.

    Attributes:
        paired: whether the samples were matched one by one, and ranked by their differences too.
        leads, differences: what :meth:`lead` and :meth:`squared_difference` read.
    """

    certificates: tuple[Certificate, ...]
    names: tuple[Hashable, ...] = struct.field(pytree_node=False)
    delta: float = struct.field(pytree_node=False)
    paired: bool = struct.field(pytree_node=False, default=False)
    leads: tuple[tuple[Pair, float], ...] = struct.field(pytree_node=False, default=())
    differences: tuple[tuple[Pair, Estimate], ...] = struct.field(pytree_node=False, default=())

    def __getitem__(self, name: Hashable) -> Certificate:
        return dict(zip(self.names, self.certificates, strict=True))[name]

    @property
    def distance(self) -> str:
        return self.certificates[0].distance

    def relation(self, first: Hashable, second: Hashable) -> str:
        """Say if ``first`` is proved ``"closer"`` or ``"farther"``, or it is ``"undecided"``."""
        if self.lead(first, second) > 0:
            return "closer"
        return "farther" if self.lead(second, first) > 0 else "undecided"

    def lead(self, first: Hashable, second: Hashable) -> float:
        """Bound from below how much closer ``first`` is than ``second``; 0 if that is not proved.

        It is the gap between their intervals, or the paired bound where that is larger.
        """
        apart = self[second].claim.lower - self[first].claim.upper
        return max(0.0, apart, dict(self.leads).get(self._pair(first, second), 0.0))

    def squared_difference(self, first: Hashable, second: Hashable) -> Estimate | None:
        """Estimate ``first``'s squared kernel distance less ``second``'s, with its standard error.

        It carries no guarantee, and is ``None`` for W1.
        """
        known = dict(self.differences)
        if reverse := known.get(self._pair(second, first)):
            return reverse._replace(value=-reverse.value)
        return known.get(self._pair(first, second))

    def _pair(self, first: Hashable, second: Hashable) -> Pair:
        return self.names.index(first), self.names.index(second)

    @property
    def relations(self) -> list[tuple[Hashable, str, Hashable]]:
        return [(a, self.relation(a, b), b) for a, b in itertools.combinations(self.names, 2)]

    @property
    def ranking(self) -> list[Hashable]:
        """The names by their estimates, the lowest first. :meth:`relation` says what is proved."""
        return by_estimate({name: self[name].claim for name in self.names})

    @property
    def decision(self) -> Decision | None:
        """The worst of the models' decisions against ``max_distance``."""
        decisions = [result.decision for result in self.certificates if result.decision]
        return worst(decisions) if decisions else None

    def forecast(self, first: Hashable, second: Hashable) -> Forecast | None:
        """Estimate what would settle the order of two models, if it is open."""
        one, other = self[first].outlook, self[second].outlook
        if (
            self.relation(first, second) != "undecided"
            or self.paired
            or one is None
            or other is None
        ):
            return None
        return forecast_order(one, other)

    def to_frame(self) -> "pd.DataFrame":
        """Return a pandas frame with one row a model, the lowest estimate first."""
        from jaxbound.views.frames import comparison_frame

        return comparison_frame(self)

    def to_dict(self) -> dict[str, Any]:
        """Return the result in strict JSON values."""
        from jaxbound.views.certificate_records import comparison_record

        return comparison_record(self)

    def plot(self, path: PathLike) -> None:
        """Draw the models on shared axes, the lowest estimate first: .png, .pdf or .svg."""
        ranked = {name: self[name] for name in self.ranking}
        from jaxbound.views.certificate_plots import draw_certificates

        draw_certificates(path, ranked)

    def __repr__(self) -> str:
        from jaxbound.views.comparison_text import comparison_text

        return comparison_text(self)
