"""The data that samples are measured against, made ready once for all models."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import chex
import numpy as np
from numpy.typing import ArrayLike

from jaxbound.certificates.claim import Subject
from jaxbound.certificates.embedding import Embedding, Side
from jaxbound.certificates.guards import CopyGuard
from jaxbound.certificates.scores import DataScorer
from jaxbound.certificates.screening import (
    Allowance,
    Units,
    refuse_seen_with_training,
    refuse_tracing,
    screen,
    split_of,
)
from jaxbound.certificates.source import Drawing, RowSource, Source
from jaxbound.data.conditions import beside, condition_points, one_a_row
from jaxbound.data.domain import Box, Domain
from jaxbound.data.rows import AnyData, Columns, Table, column_names
from jaxbound.data.space import (
    SCALES,
    ColumnWeights,
    Diameter,
    Reference,
    Scales,
    Space,
    column_weights,
    deviations,
    flat,
    refuse_fitted_rows,
    scales_of,
    without_column,
)
from jaxbound.diffusion.model import Model
from jaxbound.distances.distance import Distance
from jaxbound.distances.intervals import distance_named
from jaxbound.distances.wasserstein import check_directions
from jaxbound.images.features import Features
from jaxbound.runtime import text
from jaxbound.runtime.checks import check_choice, real_number, refuse_unused
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.streams import Seed, host_generator
from jaxbound.tables.groups import (
    GroupSpec,
    Key,
    data_groups,
    dependence_note,
    find_groups,
    refuse_shared_groups,
    take_column,
    visible_key,
)
from jaxbound.tables.raw_table import numeric_table
from jaxbound.transport.solver import Solver

Bounds = Domain | Reference | Diameter | None


@dataclasses.dataclass(frozen=True)
class Method:
    """What is measured, checked once. :func:`certify_samples` describes the fields."""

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
                "distribution has no guarantee with seen=True; use report(by=)"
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
                'scale="range", or a Reference of other rows'
            )
        for model in models if self.features is None else ():
            if model.training is not None and model.training.scales is not None:
                spreads = numeric_table("the model", model.training.scales[None])
                spreads = spreads.derived(columns=model.columns).arranged(columns)
                return scales_of("std", spreads.values[0], "the model's training rows")
        raise ValueError(
            'scale="std" needs rows that are not being certified: a checkpoint that keeps its '
            'training scales, training=, or a Reference as domain=; scale="range" needs only a Box'
        )


def settings_of(**options: Any) -> tuple[Method, Drawing]:
    """Sort the keywords of :func:`certify_samples` into what is measured and how it is drawn."""

    def take(*names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := options.pop(name, None)) is not None}

    method = Method(**take(*(field.name for field in dataclasses.fields(Method))))
    execution = Execution(**take("block_size", "mesh", "progress"))
    drawing = take("key", "num_samples", "precision", "guidance", "resume")
    if options:
        raise TypeError(f"unexpected keyword argument {next(iter(options))!r}")
    return method, Drawing(**drawing, execution=execution)


class Target:
    """The data, checked, split, embedded and treated, and the distance from them.

    Args:
        encoded: what the rows stand for, if a report has encoded them. They are then not shown,
            named or searched for copies.

    Attributes:
        side: the data, and the positions of the rows that are certified.
        rows: those rows, flat and treated.
        setting: sentences on what was fitted or weighted.
        found_key: the column that groups the rows, where the user named none.
    """

    def __init__(
        self,
        data: AnyData,
        domain: Bounds,
        method: Method,
        key: Seed = None,
        execution: Execution | None = None,
        sources: Sequence[Source] = (),
        encoded: Subject | None = None,
    ) -> None:
        refuse_tracing()
        self.method, self.key, self.execution = method, key, execution or Execution()
        self.is_encoded = encoded is not None
        self.setting: list[str] = []
        data, labels = data_groups(data, method.groups)
        self.found_key = found = self._find_key(data, sources)
        if found is not None:
            labels = found.labels("data", data)
        if found is not None and not found.compared:
            domain = without_column(domain, column_names(data) or (), found.column)
            data = take_column("data", data, found.column)[0]
        # In pixels, W1 answers for any two samples inside its domain.
        same_scale = method.features is not None or method.kind.stays_informative
        self.embedding = Embedding(data, method.features, self.execution.progress, same_scale)
        count, self.conditions = len(self.embedding.data), None
        if method.condition is not None:
            self.conditions = one_a_row("condition", method.condition, count, vectors=True)
        self.units = Units.of("data", count, labels, key)
        for source in sources:
            self.screen(source)

        models = [source.model for source in sources if source.model is not None]
        table = self.embedding.embed("data", self.embedding.data)
        domain, columns = self._bounds(table, domain, models, sources)
        training = self._training(table, domain, columns)
        scales = method.scales(domain, columns, training, models)
        self.space = Space(domain, method.clip, columns, scales)
        fitted = [m.domain for m in models if m.training and m.training.bounds_from_rows]
        self.space.bounds_from_rows |= domain in fitted
        table = self.space.admit_data(table)
        if training is not None:
            refuse_fitted_rows(training.values, table, "the training rows")
        self._check_projections()
        rows, clipped = self.space.place(table)
        self.clipped, self._all_rows = clipped / len(rows), rows
        self.scale_stated = method.scale is not None or isinstance(domain, Reference)

        allowance = Allowance() if method.kind.needs_fit(**method.options) else None
        trained = None if training is None else Units(np.arange(len(training)))
        self.split = split_of(self.units, trained, allowance, host_generator(key, "fitting rows"))
        self.options = self._fit(rows, training)
        self._extent = self.space.domain
        if self.conditions is not None:
            self.split, self._extent = self.split.halved(key), self._join(self.conditions, models)
        positions = self.split.certified
        self.side = Side(self.embedding.data, table, positions)
        self.rows = rows if len(positions) == len(rows) else rows[positions]
        self.subject = dataclasses.replace(encoded or self._subject(), measure=method.kind.title)

    def screen(self, source: Source) -> None:
        """Refuse whatever can be seen to be wrong with a source before it draws."""
        if self.found_key is not None:
            source.group_by(self.found_key)
        screen(self.embedding, source, self.conditions, None if self.method.seen else self.units)

    def with_conditions(self, rows: chex.Array, positions: np.ndarray) -> chex.Array:
        """Put beside each row the condition of the data's row at its position."""
        return rows if self.conditions is None else beside(rows, self._points[positions])

    @functools.cached_property
    def distances(self) -> list[Distance]:
        """From the certified rows; and with a key that was only found, from their whole groups."""
        sides = [(self.rows, self.split.certified)]
        if self.found_key is not None:
            whole = self.units.whole(self.split.certified)
            sides.append((self._all_rows[whole], whole))
        joint = (self.with_conditions(*side) for side in sides)
        settings = self._extent, self.key, self.execution
        return [self.method.kind(rows, *settings, **self.options) for rows in joint]

    @property
    def distance(self) -> Distance:
        return self.distances[0]

    @functools.cached_property
    def guard(self) -> CopyGuard:
        # Not the rows that gave their conditions: an honest sample may well lie next to those.
        return CopyGuard(self.rows, self.key)

    @functools.cached_property
    def scorer(self) -> DataScorer:
        return DataScorer(self.side.table, self.embedding, self.execution)

    @functools.cached_property
    def column_weights(self) -> ColumnWeights | None:
        if self.method.features is not None or self.is_encoded or len(self.side.table.shape) != 2:
            return None
        return column_weights(self.rows, self.space.domain, self.space.columns)

    @functools.cached_property
    def dependence(self) -> Sequence[str]:
        """A note, if rows that are taken to be independent do not look it."""
        if self.subject.grouped or self.is_encoded:
            return ()
        return dependence_note(self.rows, self.space.columns)

    def _find_key(self, data: AnyData, sources: Sequence[Source]) -> Key | None:
        if self.method.groups is not None or self.is_encoded:
            return None
        at_hand = [source.given for source in sources if isinstance(source, RowSource)]
        if (key := visible_key(data, [self.method.training, *at_hand])) is None:
            return None
        self.setting.append(f"{key.note} The interval spans the results with and without it.")
        # An identifier stays among the columns where it cannot be taken out of every side.
        width = len(column_names(data) or ())
        stays = self.method.features is not None
        stays |= any(np.shape(r)[1:] == (width,) and not column_names(r) for r in at_hand)
        stays |= any(s.model is not None and s.model.domain.size == width for s in sources)
        return key._replace(compared=key.compared or stays)

    def _subject(self) -> Subject:
        return Subject(
            self.method.kind.title,
            clipped=bool(self.method.clip),
            scaled_by=self.space.scales and self.space.scales.kind,
            features=self.embedding.name,
            joint=self.conditions is not None,
            grouped=self.units.labels is not None,
            seen=bool(self.method.seen),
        )

    def _bounds(
        self, table: Table, domain: Bounds, models: Sequence[Model], sources: Sequence[Source]
    ) -> tuple[Bounds, Columns]:
        """Return the domain, and the order of columns that it follows."""
        method, columns = self.method, table.columns
        if method.features is not None:
            domain = domain or self.embedding.domain(table)
        elif domain is None and len({model.domain for model in models}) == 1:
            columns = models[0].columns or columns
            domain = self._domain_of(models)
        elif domain is None and models and method.kind.needs_domain:
            raise ValueError("a domain is needed, since the models do not share one")
        if domain is None and method.kind.needs_domain:
            what = "features" if method.features is not None else "rows"
            raise ValueError(
                f"a domain is needed for {method.kind.title}: a Box or Ball that holds the "
                f'{what}, fixed without looking at them; distance="gaussian" needs none'
            )
        if method.features is None and not columns:
            columns = next(filter(None, (source.columns for source in sources)), None)
        return domain, columns

    def _domain_of(self, models: Sequence[Model]) -> Domain | None:
        """Return the models' common domain, unless it was taken from the rows being certified."""
        fitted = any(model.training and model.training.bounds_from_rows for model in models)
        if not (self.method.seen and fitted):
            return models[0].domain
        if self.method.kind.needs_domain:
            raise ValueError(
                "the model's domain was taken from its training rows, which seen=True certifies; "
                'give a domain= that is fixed without them, or use distance="gaussian"'
            )
        return None

    def _training(self, data: Table, domain: Bounds, columns: Columns) -> Table | None:
        rows, groups = self.method.training, self.method.groups
        if rows is None:
            return None
        if isinstance(groups, str):
            rows, labels = find_groups("training", rows, groups)
            refuse_shared_groups(self.units.labels, labels)
        elif self.found_key is not None and not self.found_key.compared:
            rows = take_column("training", rows, self.found_key.column)[0]
        columns = (isinstance(domain, Reference) and domain.columns) or columns
        if columns and data.columns not in (None, columns) and not column_names(rows):
            raise ValueError("training has no column names, and two column orders are in play")
        table = self.embedding.embed("training", rows).matched(data).arranged(columns)
        return table.shaped(domain.shape if isinstance(domain, Domain) else data.shape[1:])

    def _check_projections(self) -> None:
        method, domain = self.method, self.space.domain
        if method.seen or (not method.per_column and method.sliced is None):
            return
        if not isinstance(domain, Domain):
            raise ValueError("per-column and sliced certificates need a domain")
        if method.sliced is not None:
            check_directions(method.sliced, domain)

    def _fit(self, rows: chex.Array, training: Table | None) -> dict[str, Any]:
        """Complete the distance's options from rows that are not certified."""
        given, split = self.method.options, self.split
        if not self.method.kind.needs_fit(**given):
            if (bandwidth := self.method.bandwidth) is not None:
                self.setting.append(f"Bandwidth: {text.nearest(bandwidth)}, as given.")
            return given
        if training is not None:
            picked = split.fitting_units[: Allowance().most]
            fitting = flat(self.space.scale(training.values[picked]))
        else:  # a few groups give few distances, so all their rows serve
            fitting = rows[split.fitting_units if self.units.labels is None else split.fitting]
        completed = self.method.kind.fit(fitting, **given)
        origin = "training rows" if split.from_training else "rows of the data, set aside"
        self.setting += [
            f"{name.capitalize()}: {text.nearest(value)}, from {len(fitting):,} {origin}."
            for name, value in completed.items()
            if name not in given
        ]
        return completed

    def _join(self, conditions: np.ndarray, models: Sequence[Model]) -> Diameter | None:
        """Give each condition its coordinates, and return the diameter of the joint rows."""
        own, weight = self.space.domain, self.method.condition_diameter
        if weight is None:
            if own is None:
                raise ValueError("without a domain, give condition_diameter=, a label's weight")
            weight = own.diameter
        weight = float(weight)
        self.setting.append(
            "This concerns the joint distribution of condition and row, in which the most unlike "
            f"conditions are {text.nearest(weight)} apart."
        )
        known = (getattr(model.condition, "domain", None) for model in models)
        domain = self.method.condition_domain or next(filter(None, known), None)
        ranges = (model.training and model.training.condition_range for model in models)
        trained_at: Domain | None = next(filter(None, ranges), None)
        if domain is None and trained_at is not None:
            domain = trained_at
            # The model still gets each condition whole; only its coordinates here are clipped.
            vectors = numeric_table("condition", conditions).shaped(domain.shape).values
            if outside := float(1 - domain.contains(vectors).mean()):
                clipped = f"{text.percent(outside)} of the conditions count as clipped"
                self.setting.append(f"{clipped} to their range in training.")
            conditions = domain.clip(vectors)
        self._points = condition_points(conditions, domain, weight)
        return None if own is None else Diameter(math.hypot(own.diameter, weight))
