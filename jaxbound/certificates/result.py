"""The two-sided certificate as a result, and how it prints."""

from typing import Any

from flax import struct

from jaxbound.certificates.distance import Baselines
from jaxbound.data.domain import Domain
from jaxbound.data.pairing import Treatment
from jaxbound.views import text
from jaxbound.views.records import fields_dict

_CLOSE = 0.25  # of the best constant's score


@struct.dataclass
class Interval:
    """What all certificates share. The ends hold together with probability 1 − δ."""

    lower: Any
    upper: Any
    estimate: Any
    delta: float = struct.field(pytree_node=False)
    num_data: int = struct.field(pytree_node=False)
    num_samples: int = struct.field(pytree_node=False)
    domain: Domain = struct.field(pytree_node=False)
    treatment: Treatment = struct.field(pytree_node=False)
    warnings: tuple[str, ...] = struct.field(pytree_node=False)

    def to_dict(self) -> dict[str, Any]:
        """The result in strict JSON values."""
        return fields_dict(self)

    @property
    def conditions(self) -> str:
        return (
            f"with probability {text.confidence(self.delta)} "
            f"(n = {self.num_data:,} data, m = {self.num_samples:,} samples)"
        )

    def notes(self) -> list[str]:
        return [*self.treatment.notes(), *(f"Warning: {message}" for message in self.warnings)]


@struct.dataclass
class Certificate(Interval):
    """``lower ≤ W1(data's law, samples' law) ≤ upper`` with probability 1 − δ.

    Attributes:
        estimate: the checked transport cost between the two samples. It is biased upward.
        witness: the function that gave the lower end, or ``None`` if that end is 0.
        sampling_error, transport_gap: the two parts of ``upper − lower``. The second is the
            transport cost that no witness accounts for.
        transport: how the plan was found.
        shared_rows: how many samples equal a row of the data.
        sampler: the sampler's settings and precision, if jaxbound drew the samples.
    """

    sampling_error: float
    transport_gap: float
    diameter: float = struct.field(pytree_node=False)
    baselines: Baselines = struct.field(pytree_node=False)
    witness: str | None = struct.field(pytree_node=False)
    transport: str = struct.field(pytree_node=False)
    shared_rows: int = struct.field(pytree_node=False)
    sampler: Any = struct.field(pytree_node=False, default=None)

    @property
    def precision(self) -> str | None:
        return None if self.sampler is None else self.sampler.to_dict()["precision"]

    @property
    def verdict(self) -> str:
        """One line that sets the interval against the best constant output."""
        constant = self.baselines.best_constant
        if self.lower > 0:
            found = f"W1 is at least {text.round_down(self.lower)}"
            if self.lower >= constant:
                return f"Far: {found}, no better than a constant output is estimated to be."
            if self.upper >= constant:
                return f"Different: {found}, and may be no better than a constant output."
        elif self.upper >= constant:
            return "Uninformative: no difference shows, but a constant output could score this too."
        else:
            found = "no difference shows"
        share = self.upper / constant
        word = "Close" if share <= _CLOSE else "Different" if self.lower > 0 else "Undecided"
        return f"{word}: {found}; the upper end is {share:.0%} of a constant output's score."

    def to_dict(self) -> dict[str, Any]:
        return fields_dict(self) | {"verdict": self.verdict}

    def __repr__(self) -> str:
        baselines, halves = (
            self.baselines,
            "{:,} against {:,} rows".format(*self.baselines.half_sizes),
        )
        witness = f"witness: {self.witness}" if self.witness else "no witness separates them"
        real = "none" if baselines.real_vs_real is None else text.nearest(baselines.real_vs_real)
        parts = (text.nearest(self.sampling_error), text.nearest(self.transport_gap))
        rows = [
            ["lower", text.round_down(self.lower), f"guarantee; {witness}"],
            ["upper", text.round_up(self.upper), "guarantee"],
            ["estimate", text.nearest(self.estimate), f"biased upward; {self.transport}"],
            ["real against real", real, f"estimate, pessimistic: {halves}"],
            ["best constant", text.nearest(baselines.best_constant), "estimate"],
            ["diameter", text.nearest(self.diameter), "the most that W1 can be"],
            [
                "width",
                text.nearest(self.upper - self.lower),
                "sampling error {} + transport cost {}".format(*parts),
            ],
        ]
        heading = f"W1 is in {text.interval(self.lower, self.upper)} {self.conditions}"
        sampler = [] if self.sampler is None else [f"Sampler: {self.sampler}."]
        return "\n".join([heading, text.table(rows), self.verdict, *sampler, *self.notes()])
