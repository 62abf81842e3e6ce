"""The data that samples are measured against, made ready once for all models."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import chex
import numpy as np
from numpy.typing import ArrayLike

from jaxbound.certificates import screening
from jaxbound.certificates.claim import Subject
from jaxbound.certificates.embedding import DataScorer, Embedding, Side
from jaxbound.certificates.screening import Allowance, Units
from jaxbound.certificates.source import Drawing, RowSource, Source
from jaxbound.data import space
from jaxbound.data.conditions import beside, condition_points, one_a_row
from jaxbound.data.domain import Box, Domain
from jaxbound.data.rows import AnyData, Columns, Table, column_names
from jaxbound.data.space import Diameter, Reference, Scales
from jaxbound.diffusion.model import Model
from jaxbound.distances.distance import Distance
from jaxbound.distances.intervals import distance_named
from jaxbound.distances.wasserstein import check_directions
from jaxbound.images.features import Features
from jaxbound.runtime import text
from jaxbound.runtime.checks import check_choice, real_number, refuse_unused
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.streams import Seed, host_generator
from jaxbound.tables import groups as grouping
from jaxbound.tables.groups import GroupSpec, Key, take_column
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
        screening.refuse_seen_with_training(self.seen, self.training)
        if self.scale is not None:
            check_choice("scale", self.scale, space.SCALES)
        if not self.needs_fit and self.training is not None and self.scale != "std":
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

    @property
    def needs_fit(self) -> bool:
        return self.kind.needs_fit(**self.options)

    def scales(
        self, domain: Bounds, columns: Columns, training: Table | None, models: Sequence[Model]
    ) -> Scales | None:
        """Find the columns' scales in the domain or the training rows, and never in the data."""
        if self.scale in (None, "none"):
            return None
        if self.scale == "range":
            if not isinstance(domain, Box):
                raise ValueError('scale="range" needs a Box; a Reference takes scale= itself')
            return Scales.of("range", domain.high - domain.low, "the domain")
        if training is not None:
            return Scales.of("std", space.deviations(np.asarray(training)), "the training rows")
        if self.seen:
            raise ValueError(
                'with seen=True, scale="std" would come from the rows being certified; use '
                'scale="range", or a Reference of other rows'
            )
        for model in models if self.features is None else ():
            if model.training is not None and model.training.scales is not None:
                spreads = numeric_table("the model", model.training.scales[None])
                spreads = spreads.derived(columns=model.columns).arranged(columns)
                return Scales.of("std", spreads.values[0], "the model's training rows")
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
        setting: sentences on what was fitted or weighted, and on signs that rows are dependent.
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
        screening.refuse_tracing()
        self.method, self.key, self.execution = method, key, execution or Execution()
        self.is_encoded, self.setting = encoded is not None, list[str]()
        data, labels = grouping.data_groups(data, method.groups)
        self.found_key = found = self._find_key(data, sources)
        if found is not None:
            labels = found.labels("data", data)
        if found is not None and not found.compared:
            domain = space.without_column(domain, column_names(data) or (), found.column)
            data = take_column("data", data, found.column)[0]
        # In pixels, W1 answers for any two samples inside its domain.
        same_scale = method.features is not None or method.kind.stays_informative
        self.embedding = Embedding(data, method.features, self.execution.progress, same_scale)
        count, condition = len(self.embedding.data), method.condition
        self.conditions = None
        if condition is not None:
            self.conditions = one_a_row("condition", condition, count, vectors=True)
        self.units = Units.of("data", count, labels, key)
        for source in sources:
            self.screen(source)

        models = [source.model for source in sources if source.model is not None]
        fitted = [m.domain for m in models if m.training and m.training.bounds_from_rows]
        table = self.embedding.embed("data", self.embedding.data)
        domain, columns = self._bounds(table, domain, sources, bool(fitted))
        training = self._training(table, domain, columns)
        scales = method.scales(domain, columns, training, models)
        self.space = space.Space(domain, method.clip, columns, scales)
        self.space.bounds_from_rows |= domain in fitted
        table = self.space.admit_data(table)
        if training is not None:
            space.refuse_fitted_rows(training.values, table, "the training rows")
        if not method.seen and (method.per_column or method.sliced is not None):
            if not isinstance(self.space.domain, Domain):
                raise ValueError("per-column and sliced certificates need a domain")
            if method.sliced is not None:
                check_directions(method.sliced, self.space.domain)
        rows, clipped = self.space.place(table)
        self.clipped, self._all_rows = clipped / len(rows), rows

        allowance = Allowance() if method.needs_fit else None
        trained = None if training is None else Units(np.arange(len(training)))
        generator = host_generator(key, "fitting rows")
        self.split = screening.split_of(self.units, trained, allowance, generator)
        self.options, self._extent = self._fit(rows, training), self.space.domain
        if self.conditions is not None:
            self.split, self._extent = self.split.halved(key), self._join(self.conditions, models)
        positions = self.split.certified
        self.side = Side(self.embedding.data, table, positions)
        self.rows = rows if len(positions) == len(rows) else rows[positions]
        # Not on the rows that gave their conditions: an honest sample may well lie next to those.
        self.guard = screening.CopyGuard(self.rows, key)
        self.scorer = DataScorer(table, self.embedding, self.execution) if method.scores else None
        self.column_weights, columns = None, self.space.columns
        if method.features is None and not encoded and len(table.shape) == 2:
            self.column_weights = space.column_weights(self.rows, self.space.domain, columns)
        if labels is None and not encoded:
            self.setting += grouping.dependence_note(self.rows, columns)
        subject = encoded or Subject(
            method.kind.title,
            clipped=bool(method.clip),
            scaled_by=self.space.scales and self.space.scales.kind,
            features=self.embedding.name,
            joint=condition is not None,
            grouped=labels is not None,
            seen=bool(method.seen),
        )
        self.subject = dataclasses.replace(subject, measure=method.kind.title)

    def screen(self, source: Source) -> None:
        """Refuse whatever can be seen to be wrong with a source before it draws."""
        if self.found_key is not None:
            source.group_by(self.found_key)
        held_out = None if self.method.seen else self.units
        screening.screen(self.embedding, source, self.conditions, held_out)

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

    def _find_key(self, data: AnyData, sources: Sequence[Source]) -> Key | None:
        if self.method.groups is not None or self.is_encoded:
            return None
        at_hand = [source.given for source in sources if isinstance(source, RowSource)]
        if (key := grouping.visible_key(data, [self.method.training, *at_hand])) is None:
            return None
        self.setting += [key.note, "The interval also spans the one for all rows of those groups."]
        # An identifier stays among the columns where it cannot be taken out of every side.
        width = len(column_names(data) or ())
        stays = self.method.features is not None
        stays |= any(np.shape(r)[1:] == (width,) and not column_names(r) for r in at_hand)
        stays |= any(s.model is not None and s.model.domain.size == width for s in sources)
        return key._replace(compared=key.compared or stays)

    def _bounds(
        self, table: Table, domain: Bounds, sources: Sequence[Source], fitted: bool
    ) -> tuple[Bounds, Columns]:
        """Return the domain and its order of columns. ``fitted``: a model's came from its rows."""
        method, columns, why = self.method, table.columns, ""
        models = [source.model for source in sources if source.model is not None]
        if method.features is not None:
            domain = domain or self.embedding.domain(table)
        elif domain is None and len({model.domain for model in models}) > 1:
            why = ", since the models do not share one"
        elif domain is None and models:
            columns = models[0].columns or columns
            domain = None if method.seen and fitted else models[0].domain
            why = ", since the model's was taken from its training rows, which seen=True certifies"
        if domain is None and method.kind.needs_domain:
            what = "features" if method.features is not None else "rows"
            raise ValueError(
                f"a domain is needed for {method.kind.title}{why}: a Box or Ball that holds the "
                f'{what}, fixed without looking at them; distance="gaussian" needs none'
            )
        if method.features is None and not columns:
            columns = next(filter(None, (source.columns for source in sources)), None)
        return domain, columns

    def _training(self, data: Table, domain: Bounds, columns: Columns) -> Table | None:
        rows, groups = self.method.training, self.method.groups
        if rows is None:
            return None
        if isinstance(groups, str):
            rows, labels = grouping.find_groups("training", rows, groups)
            grouping.refuse_shared_groups(self.units.labels, labels)
        elif self.found_key is not None and not self.found_key.compared:
            rows = take_column("training", rows, self.found_key.column)[0]
        columns = (isinstance(domain, Reference) and domain.columns) or columns
        if columns and data.columns not in (None, columns) and not column_names(rows):
            raise ValueError("training has no column names, and two column orders are in play")
        table = self.embedding.embed("training", rows).matched(data).arranged(columns)
        return table.shaped(domain.shape if isinstance(domain, Domain) else data.shape[1:])

    def _fit(self, rows: chex.Array, training: Table | None) -> dict[str, Any]:
        """Complete the distance's options from rows that are not certified."""
        options, split, origin = self.method.options, self.split, "as given"
        if self.method.needs_fit:
            if training is not None:
                picked = split.fitting_units[: Allowance().most]
                rows = space.flat(self.space.scale(training.values[picked]))
            else:  # a few groups give few distances, so all their rows serve
                rows = rows[split.fitting_units if self.units.labels is None else split.fitting]
            options = self.method.kind.fit(rows, **options)
            whose = "training rows" if split.from_training else "rows of the data, set aside"
            origin = f"from {len(rows):,} {whose}"
        if "bandwidth" in options:
            self.setting.append(f"Bandwidth: {text.nearest(options['bandwidth'])}, {origin}.")
        return options

    def _join(self, conditions: np.ndarray, models: Sequence[Model]) -> Diameter | None:
        """Give each condition its coordinates, and return the diameter of the joint rows."""
        own, weight = self.space.domain, self.method.condition_diameter
        if not (weight := float(weight or getattr(own, "diameter", 0))):
            raise ValueError("without a domain, give condition_diameter=, a label's weight")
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
