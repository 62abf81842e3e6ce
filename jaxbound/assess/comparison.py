"""Several models against one data set, as a result."""

import itertools
from typing import Any

from flax import struct

from jaxbound.certificates.result import Certificate
from jaxbound.views import text


@struct.dataclass
class Comparison:
    """One certificate for each of k models, each at δ/k, so that all relations hold at once."""

    certificates: tuple[Certificate, ...]
    names: tuple[Any, ...] = struct.field(pytree_node=False)
    delta: float = struct.field(pytree_node=False)

    def __getitem__(self, name: Any) -> Certificate:
        return dict(zip(self.names, self.certificates, strict=True))[name]

    def relation(self, first: Any, second: Any) -> str:
        """``"closer"`` or ``"farther"`` for ``first`` against ``second``, or ``"undecided"``."""
        if self[first].upper < self[second].lower:
            return "closer"
        return "farther" if self[second].upper < self[first].lower else "undecided"

    @property
    def relations(self) -> list[tuple[Any, str, Any]]:
        return [(a, self.relation(a, b), b) for a, b in itertools.combinations(self.names, 2)]

    def to_dict(self) -> dict[str, Any]:
        return {
            "delta": self.delta,
            "models": [{"name": str(name), **self[name].to_dict()} for name in self.names],
            "relations": [
                {"first": str(a), "relation": relation, "second": str(b)}
                for a, relation, b in self.relations
            ],
        }

    def __repr__(self) -> str:
        label = {name: text.plain(str(name)) for name in self.names}
        rows, notes = [["model", "lower", "upper", "estimate", "samples", "verdict"]], []
        for name, result in zip(self.names, self.certificates, strict=True):
            ends = [text.round_down(result.lower), text.round_up(result.upper)]
            rest = [text.nearest(result.estimate), f"{result.num_samples:,}"]
            rows.append([label[name], *ends, *rest, result.verdict.partition(":")[0].lower()])
            notes += [f"{label[name]}: {note}" for note in result.notes()]
        words = {"closer": "is closer than", "farther": "is farther than"}
        relations = [
            f"{label[a]} {words[relation]} {label[b]}."
            if relation in words
            else f"{label[a]} against {label[b]}: undecided."
            for a, relation, b in self.relations
        ]
        first = self.certificates[0]
        heading = (
            f"W1 to the data (n = {first.num_data:,}); all intervals hold at once with "
            f"probability {text.confidence(self.delta)}"
        )
        scale = f"The best constant output scores {text.nearest(first.baselines.best_constant)}"
        return "\n".join([heading, text.table(rows), *relations, f"{scale} (estimate).", *notes])
