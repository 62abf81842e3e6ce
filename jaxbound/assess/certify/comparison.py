"""Several models against one data set, as a result."""

import itertools
from collections.abc import Hashable
from typing import Any

from flax import struct

from jaxbound.assess.certify.certificate import Certificate
from jaxbound.assess.certify.forecast import Forecast, forecast_order
from jaxbound.assess.gate import Decision, worst
from jaxbound.runtime.atomic import PathLike


@struct.dataclass
class Comparison:
    """One certificate for each of k models, each at δ/k.

    By the union bound, all the intervals and relations hold at once with probability 1 − δ.
    """

    certificates: tuple[Certificate, ...]
    names: tuple[Hashable, ...] = struct.field(pytree_node=False)
    delta: float = struct.field(pytree_node=False)

    def __getitem__(self, name: Hashable) -> Certificate:
        return dict(zip(self.names, self.certificates, strict=True))[name]

    @property
    def distance(self) -> str:
        return self.certificates[0].distance

    def relation(self, first: Hashable, second: Hashable) -> str:
        """``"closer"`` or ``"farther"`` for ``first`` against ``second``, or ``"undecided"``."""
        if self[first].upper < self[second].lower:
            return "closer"
        return "farther" if self[second].upper < self[first].lower else "undecided"

    @property
    def relations(self) -> list[tuple[Hashable, str, Hashable]]:
        return [(a, self.relation(a, b), b) for a, b in itertools.combinations(self.names, 2)]

    @property
    def ranking(self) -> list[Hashable]:
        """The names, best first. Only :meth:`relation` says which parts of the order are proved."""
        # The lower end leads: in high dimension W1's estimate and upper end reward blur.
        return sorted(self.names, key=lambda name: (self[name].lower, self[name].upper))

    @property
    def decision(self) -> Decision | None:
        """The worst of the models' decisions against ``max_distance``."""
        decisions = [result.decision for result in self.certificates if result.decision]
        return worst(decisions) if decisions else None

    def forecast(self, first: Hashable, second: Hashable) -> Forecast | None:
        """About what would settle the order of two models, if it is open."""
        one, other = self[first].outlook, self[second].outlook
        if self.relation(first, second) != "undecided" or one is None or other is None:
            return None
        return forecast_order(one, other)

    def to_dict(self) -> dict[str, Any]:
        from jaxbound.views.certificate_records import comparison_record

        return comparison_record(self)

    def plot(self, path: PathLike) -> None:
        """Draw the models on shared axes, best first: .png, .pdf or .svg."""
        ranked = {name: self[name] for name in self.ranking}
        from jaxbound.views.certificate_plots import draw_certificates

        draw_certificates(path, ranked)

    def __repr__(self) -> str:
        from jaxbound.views.comparison_text import comparison_text

        return comparison_text(self)
