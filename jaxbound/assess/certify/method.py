"""What is measured, and on which rows: the options that all certifying calls share."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxbound.data.domain import Box, Domain
from jaxbound.data.reference import SCALES, Scales, deviations, scales_of
from jaxbound.data.rows import Table, as_table
from jaxbound.diffusion.model import Model
from jaxbound.distances.distance import Distance
from jaxbound.distances.registry import distance_named
from jaxbound.runtime.checks import check_choice, real_number
from jaxbound.tables.names import Columns


@dataclasses.dataclass(frozen=True)
class Method:
    """:func:`certify_samples` describes the fields. ``options`` are the distance's own."""

    distance: str = "w1"
    features: Callable[..., Any] | None = None
    training: Any = None
    clip: bool = False
    scale: str | None = None
    condition: ArrayLike | None = None
    condition_domain: Domain | None = None
    condition_diameter: float | None = None
    per_column: bool = False
    sliced: int | None = None
    plain_columns: bool = True  # whether the columns are the user's own, and so worth naming
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in self.options:
            if name not in self.kind.options:
                raise ValueError(f"{name} is no option of distance={self.distance!r}; leave it out")
        fitted = self.kind.needs_fit(**self.options)
        if self.scale is not None:
            check_choice("scale", self.scale, SCALES)
        if self.training is not None and not fitted and self.scale != "std":
            raise ValueError(
                'training serves to fit a bandwidth or scale="std", and neither is needed here; '
                "to test for copying, use report"
            )
        for name in ("condition_domain", "condition_diameter"):
            if getattr(self, name) is not None and self.condition is None:
                raise ValueError(f"{name} applies only with a condition")
        weight = self.condition_diameter
        if weight is not None and not 0 < real_number("condition_diameter", weight) < math.inf:
            raise ValueError(f"condition_diameter must be positive and finite, got {weight}")

    @property
    def kind(self) -> type[Distance]:
        return distance_named(self.distance)

    def scales(
        self, domain: Any, columns: Columns, training: Table | None, models: Sequence[Model]
    ) -> Scales | None:
        """From the domain, the training rows or a model's record of them, never from the data."""
        if self.scale in (None, "none"):
            return None
        if self.scale == "range":
            if not isinstance(domain, Box):
                raise ValueError('scale="range" needs a Box; a Reference takes scale= itself')
            return scales_of("range", domain.high - domain.low, "the domain")
        if training is not None:
            return scales_of("std", deviations(np.asarray(training)), "the training rows")
        for model in models if self.features is None else ():
            if model.training is not None and model.training.scales is not None:
                spreads = as_table("the model", model.training.scales[None]).derived(
                    columns=model.columns
                )
                return scales_of(
                    "std", spreads.arranged(columns).values[0], "the model's training rows"
                )
        raise ValueError(
            '--scale std (scale="std") needs rows that are not being certified: a checkpoint that '
            "keeps its training scales, --training FILE (training=), or --bounds-from FILE; "
            "--scale range needs only the bounds"
        )


def method_of(**keywords: Any) -> Method:
    """Sort a call's keywords into the method's fields and the distance's own options."""
    given = {name: value for name, value in keywords.items() if value is not None}
    fields = {field.name for field in dataclasses.fields(Method)} & set(given)
    own = {name: given.pop(name) for name in fields}
    return Method(**own, options=given)
