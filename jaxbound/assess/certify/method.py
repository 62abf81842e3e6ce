"""What is measured, and on which rows: the options that all certifying calls share."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxbound.assess.screening import refuse_seen_with_training
from jaxbound.data.domain import Box, Domain
from jaxbound.data.features import Features
from jaxbound.data.groups import GroupSpec
from jaxbound.data.pairing import Diameter
from jaxbound.data.reference import SCALES, Reference, Scales, deviations, scales_of
from jaxbound.data.rows import AnyData, Table, as_table
from jaxbound.diffusion.model import Model
from jaxbound.distances.distance import Distance
from jaxbound.distances.registry import distance_named
from jaxbound.runtime.checks import check_choice, real_number, refuse_unused
from jaxbound.tables.names import Columns
from jaxbound.transport.solver import Solver

Bounds = Domain | Reference | Diameter | None


@dataclasses.dataclass(frozen=True)
class Method:
    """:func:`certify_samples` describes the fields."""

    distance: str = "w1"
    features: Features | None = None
    training: AnyData = None
    clip: bool = False
    scale: str | None = None
    condition: ArrayLike | None = None
    condition_domain: Domain | None = None
    condition_diameter: float | None = None
    per_column: bool = False
    sliced: int | None = None
    seen: bool = False
    groups: GroupSpec | None = None
    scores: bool = False
    bandwidth: float | None = None
    solver: Solver | None = None

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> "Method":
        """Pick the fields out of a call's arguments."""
        names = (field.name for field in dataclasses.fields(cls))
        return cls(**{name: arguments[name] for name in names if arguments[name] is not None})

    def __post_init__(self) -> None:
        for name in self.options:
            if name not in self.kind.options:
                raise ValueError(f"{name} is no option of distance={self.distance!r}; leave it out")
        refuse_seen_with_training(self.seen, self.training)
        fitted = self.kind.needs_fit(**self.options)
        if self.scale is not None:
            check_choice("scale", self.scale, SCALES)
        if self.training is not None and not fitted and self.scale != "std":
            raise ValueError(
                'training serves to fit a bandwidth or scale="std", and neither is needed here; '
                "to test for copying, use report"
            )
        weight = self.condition_diameter
        if self.condition is None:
            refuse_unused(
                "a condition", condition_domain=self.condition_domain, condition_diameter=weight
            )
        elif self.seen:
            raise ValueError(
                "a model that has seen the rows may have memorised their conditions, so the joint "
                "law has no guarantee with seen=True; compare class by class with report(by=)"
            )
        if weight is not None and not 0 < real_number("condition_diameter", weight) < math.inf:
            raise ValueError(f"condition_diameter must be positive and finite, got {weight}")

    @property
    def kind(self) -> type[Distance]:
        return distance_named(self.distance)

    @property
    def options(self) -> dict[str, Any]:
        """The distance's own options, where they were given."""
        own = {"bandwidth": self.bandwidth, "solver": self.solver}
        return {name: value for name, value in own.items() if value is not None}

    def scales(
        self, domain: Bounds, columns: Columns, training: Table | None, models: Sequence[Model]
    ) -> Scales | None:
        """Find the columns' scales in the domain or the training rows, and never in the data."""
        if self.scale in (None, "none"):
            return None
        if self.scale == "range":
            if not isinstance(domain, Box):
                raise ValueError('scale="range" needs a Box; a Reference takes scale= itself')
            return scales_of("range", domain.high - domain.low, "the domain")
        if training is not None:
            return scales_of("std", deviations(np.asarray(training)), "the training rows")
        if self.seen:
            raise ValueError(
                'with seen=True, scale="std" would come from the rows being certified; use '
                'scale="range", or a Reference of other rows (--bounds-from FILE)'
            )
        for model in models if self.features is None else ():
            if model.training is not None and model.training.scales is not None:
                spreads = as_table("the model", model.training.scales[None])
                spreads = spreads.derived(columns=model.columns).arranged(columns)
                return scales_of("std", spreads.values[0], "the model's training rows")
        raise ValueError(
            '--scale std (scale="std") needs rows that are not being certified: a checkpoint that '
            "keeps its training scales, --training FILE (training=), or --bounds-from FILE; "
            "--scale range needs only the bounds"
        )
