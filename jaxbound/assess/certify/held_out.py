"""The held-out rows, made ready once for any number of models and looks."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import chex
import numpy as np

from jaxbound.assess.certify.certificate import Fit
from jaxbound.assess.certify.method import Method
from jaxbound.assess.preview import Side
from jaxbound.assess.screening import checked_rows, refuse_tracing, screen
from jaxbound.assess.source import Source
from jaxbound.data.column_weights import ColumnWeights, column_weights
from jaxbound.data.domain import Domain
from jaxbound.data.features import embed, feature_domain, features_for
from jaxbound.data.joint import as_conditions, beside, condition_points
from jaxbound.data.pairing import Diameter, Space, flat, refuse_fitted_rows
from jaxbound.data.reference import Reference
from jaxbound.data.rows import Table, as_table
from jaxbound.diffusion.model import Model
from jaxbound.distances.distance import Baselines
from jaxbound.distances.projections import check_directions
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.streams import Seed, host_generator
from jaxbound.tables.names import Columns, column_names

Bounds = Domain | Reference | Diameter | None
_MOST_FITTING_ROWS, _FITTING_SHARE = 256, 10


class HeldOut:
    """Checked, embedded and treated data, and the distance from them.

    Some rows may be set aside to fit the distance. Under a condition, half of the rest give up
    their conditions to the samples, so that the two sides stay independent.

    Attributes:
        side: the data, and the positions of the rows that are certified.
        rows: those rows, flat and treated.
        replaced: under a condition, the positions whose conditions the samples are drawn at.
    """

    def __init__(
        self,
        data: Any,
        domain: Bounds,
        method: Method,
        key: Seed = None,
        execution: Execution | None = None,
        sources: Sequence[Source] = (),
    ) -> None:
        refuse_tracing()
        if method.features is not None:
            method = dataclasses.replace(method, features=features_for(method.features, data))
        self.method, self.key, self.execution = method, key, execution or Execution()
        models = [source.model for source in sources if source.model is not None]
        given = checked_rows("data", data, method)
        self.conditions = None
        if method.condition is not None:
            self.conditions = as_conditions(method.condition, len(given))
        screen(given, sources, method)

        table = self.embedded("data", given)
        domain, columns = self._bounds(table, domain, models, sources)
        training = self._training(table, domain, columns)
        scales = method.scales(domain, columns, training, models)
        self.space = Space(domain, method.clip, columns, scales)
        table = self.space.admit_data(table)
        if training is not None:
            refuse_fitted_rows(training.values, table, "the training rows")
        self._check_projections()
        rows, clipped = self.space.place(table)
        self.clipped = clipped / len(rows)

        positions, self.options, self.fit = self._fit(rows, training)
        self.replaced: np.ndarray | None = None
        self.condition_diameter: float | None = None
        self.clipped_conditions: float | None = None
        extent = self.space.domain
        if self.conditions is not None:
            positions, extent = self._split_pairs(self.conditions, positions, models)
        self.side = Side(given, table, positions)
        self.rows = rows if len(positions) == len(rows) else rows[positions]
        joint = self.with_conditions(self.rows, positions)
        self.distance = method.kind(joint, extent, key, self.execution, **self.options)

    def embedded(self, name: str, rows: Any) -> Table:
        if self.method.features is None:
            return as_table(name, rows)
        return embed(name, rows, self.method.features, self.execution.progress)

    def with_conditions(self, rows: chex.Array, positions: np.ndarray) -> chex.Array:
        return rows if self.conditions is None else beside(rows, self._points[positions])

    @functools.cached_property
    def baselines(self) -> Baselines:
        return self.distance.baselines()

    @functools.cached_property
    def column_weights(self) -> ColumnWeights | None:
        shape, method = self.side.table.shape[1:], self.method
        if method.features is not None or not method.plain_columns or len(shape) != 1:
            return None
        return column_weights(self.rows, self.space.domain, self.space.columns)

    def _bounds(
        self, table: Table, domain: Bounds, models: Sequence[Model], sources: Sequence[Source]
    ) -> tuple[Bounds, Columns]:
        """The domain, and the order of columns that it follows."""
        columns = table.columns
        if self.method.features is not None:
            domain = domain or feature_domain(self.method.features, table)
        elif domain is None and len({model.domain for model in models}) == 1:
            domain, columns = models[0].domain, models[0].columns or columns
        elif domain is None and models and self.method.kind.needs_domain:
            raise ValueError("a domain is needed, since the models do not share one")
        if domain is None and self.method.kind.needs_domain:
            what = "features" if self.method.features is not None else "rows"
            raise ValueError(
                f"a domain is needed for {self.method.kind.title}: a Box or Ball that holds the "
                f'{what}, fixed without looking at them; distance="gaussian" needs none'
            )
        if self.method.features is None and not columns:
            columns = next(filter(None, (source.columns for source in sources)), None)
        return domain, columns

    def _training(self, data: Table, domain: Bounds, columns: Columns) -> Table | None:
        if self.method.training is None:
            return None
        columns = (isinstance(domain, Reference) and domain.columns) or columns
        if (
            columns
            and data.columns not in (None, columns)
            and not column_names(self.method.training)
        ):
            raise ValueError("training has no column names, and two column orders are in play")
        table = self.embedded("training", self.method.training).matched(data).arranged(columns)
        return table.shaped(domain.shape if isinstance(domain, Domain) else data.shape[1:])

    def _check_projections(self) -> None:
        method, domain = self.method, self.space.domain
        if not method.per_column and method.sliced is None:
            return
        if not isinstance(domain, Domain):
            raise ValueError("per-column and sliced certificates need a domain")
        if method.sliced is not None:
            check_directions(method.sliced, domain)

    def _fit(
        self, rows: chex.Array, training: Table | None
    ) -> tuple[np.ndarray, dict[str, Any], Fit | None]:
        """The positions that remain to be certified, and the distance's completed options."""
        kind, options, positions = self.method.kind, self.method.options, np.arange(len(rows))
        if not kind.needs_fit(**options):
            return positions, dict(options), None
        generator = host_generator(self.key, "fitting rows")
        if training is not None:
            picked = generator.permutation(len(training))[:_MOST_FITTING_ROWS]
            fitting = flat(self.space.scale(training.values[picked]))
        else:
            count = min(_MOST_FITTING_ROWS, len(rows) // _FITTING_SHARE)
            picked, positions = np.split(generator.permutation(len(rows)), [count])
            fitting, positions = rows[picked], np.sort(positions)
        completed = kind.fit(fitting, **options)
        found = {name: value for name, value in completed.items() if name not in options}
        return positions, completed, Fit(found, len(picked), training is not None)

    def _split_pairs(
        self, conditions: np.ndarray, positions: np.ndarray, models: Sequence[Model]
    ) -> tuple[np.ndarray, Diameter | None]:
        if len(positions) < 2:
            raise ValueError("a condition needs at least two held-out rows: one for each side")
        own, weight = self.space.domain, self.method.condition_diameter
        if weight is None:
            if own is None:
                raise ValueError("without a domain, give condition_diameter=, a label's weight")
            weight = own.diameter
        self.condition_diameter = float(weight)
        known = (getattr(model.condition, "domain", None) for model in models)
        domain = self.method.condition_domain or next(filter(None, known), None)
        ranges = (model.training and model.training.condition_range for model in models)
        seen: Domain | None = next(filter(None, ranges), None)
        if domain is None and seen is not None:
            domain = seen
            # The model still gets each condition whole; only its coordinates here are clipped.
            vectors = as_table("condition", conditions).shaped(domain.shape).values
            self.clipped_conditions = float(1 - domain.contains(vectors).mean())
            conditions = domain.clip(vectors)
        self._points = condition_points(conditions, domain, self.condition_diameter)
        shuffled = host_generator(self.key, "joint halves").permutation(positions)
        self.replaced, kept = np.split(shuffled, [len(shuffled) // 2])
        joint = None if own is None else Diameter(math.hypot(own.diameter, self.condition_diameter))
        return np.sort(kept), joint
