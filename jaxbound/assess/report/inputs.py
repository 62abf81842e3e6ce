"""The two kinds of rows that a report takes: typed tables, and images or other long vectors."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from jaxbound.assess.certify.method import Method
from jaxbound.assess.screening import checked_rows, screen
from jaxbound.assess.source import Source
from jaxbound.data.domain import Domain
from jaxbound.data.features import embed, feature_domain, feature_name, features_for, is_folder
from jaxbound.data.pairing import Diameter
from jaxbound.data.pixel_scale import check_same_scale
from jaxbound.data.rows import Table, as_table
from jaxbound.diffusion.model import Model
from jaxbound.distances.kernel.distance import median_bandwidth
from jaxbound.runtime.checks import real_array
from jaxbound.runtime.progress import Progress
from jaxbound.tables.mixed import Mixed, Points, take_rows
from jaxbound.tables.raw_table import is_frame
from jaxbound.tables.typed import Column

WIDEST_TABLE = 256  # a wider array holds vectors, whose coordinates are not worth naming
Rows = Mixed | np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Side:
    """Some rows of one input.

    Attributes:
        rows: a table's columns, or one array of flat rows.
        origin: each row's position in ``given``, which is the input as it came.
        labels: each row's class.
    """

    rows: Rows
    origin: np.ndarray
    given: Any = None
    labels: np.ndarray | None = None
    warnings: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.origin)

    def take(self, index: np.ndarray) -> "Side":
        """The rows at these positions, which are sorted and distinct."""
        if len(index) == len(self):
            return self
        rows = (
            self.rows[index] if isinstance(self.rows, np.ndarray) else take_rows(self.rows, index)
        )
        labels = None if self.labels is None else self.labels[index]
        return dataclasses.replace(self, rows=rows, origin=self.origin[index], labels=labels)

    def at_most(self, count: int, generator: np.random.Generator) -> "Side":
        if len(self) <= count:
            return self
        return self.take(np.sort(generator.choice(len(self), count, replace=False)))


@dataclasses.dataclass(frozen=True)
class Kernel:
    """A kernel distance and a map to vectors, both fixed without the rows that are certified."""

    method: Method
    domain: Domain | Diameter | None
    vectors: Callable[[Side], np.ndarray]


class Inputs(abc.ABC):
    """The data and the training rows, and what depends on their kind. Made before any long work."""

    data: Any
    training: Any
    features: str | None = None
    columns: Sequence[Column] = ()  # in the order of a side's first rows
    class_position: int | None = None  # of the column that holds the classes
    types: Mapping[str, str] = MappingProxyType({})
    set_aside: Mapping[str, str] = MappingProxyType({})
    notes: tuple[str, ...] = ()

    @property
    def needs_fit(self) -> bool:
        return True

    @abc.abstractmethod
    def screen(self, sources: Sequence[Source], conditions: np.ndarray | None) -> None:
        """Refuse at once whatever can be seen to be wrong before sampling."""

    def decide_types(self, fitted: np.ndarray) -> None:  # noqa: B027
        """``fitted`` indexes the training rows if there are any, and otherwise the data."""

    @abc.abstractmethod
    def read(self, samples: Mapping[str, Any]) -> tuple[Side, Side | None, list[Side]]:
        """The data, the training rows and the samples, all in the same terms."""

    def conditions(self, model: Model) -> np.ndarray | None:
        """Each held-out row's label, if a column holds it, as this conditional model spells it."""
        return None

    def from_model(self, source: Source, drawn: Table, conditions: np.ndarray | None) -> Any:
        return drawn

    @abc.abstractmethod
    def exact(self, side: Side) -> np.ndarray:
        """Finite rows that are equal exactly where the side's rows are."""

    @abc.abstractmethod
    def compared(self, side: Side) -> Rows:
        """What the classifier, the columns and the pairs look at."""

    @abc.abstractmethod
    def kernel(self, fitted: Side) -> Kernel: ...

    @abc.abstractmethod
    def pooled(self, real: Sequence[Side], samples: Side) -> list[Points]:
        """The real rows as one pool, and the samples, by a map that ignores the split."""


def is_tabular(data: Any, features: Any) -> bool:
    if features is not None or is_folder(data):
        return False
    if is_frame(data) or getattr(data, "columns", None):
        return True
    shape = data.shape if hasattr(data, "shape") else real_array("data", data).shape
    return len(shape) <= 2 and math.prod(shape[1:]) <= WIDEST_TABLE


class ArrayInputs(Inputs):
    """Images, features and wide arrays, under the Euclidean distance in their own units."""

    def __init__(
        self,
        data: Any,
        training: Any,
        features: Callable[..., Any] | None,
        progress: Progress | None,
    ) -> None:
        features = None if features is None else features_for(features, data)
        self._method, self._progress = Method("gaussian", features), progress
        self.features = None if features is None else feature_name(features)
        self.data, self.training = checked_rows("data", data, self._method), None
        self._samples: dict[str, Side] = {}
        if training is not None:
            self.training = checked_rows("training", training, self._method)
            check_same_scale(self.data, self.training, "training")

    @property
    def needs_fit(self) -> bool:
        return not getattr(self._method.features, "unit_length", False)

    def screen(self, sources: Sequence[Source], conditions: np.ndarray | None) -> None:
        for source in sources:
            condition = None if source.model is None else conditions
            screen(self.data, [source], dataclasses.replace(self._method, condition=condition))
            if self._method.features is None and source.model is not None:
                self._like_the_data(
                    as_table(source.name, np.zeros((1, *source.model.domain.shape)))
                )

    def read(self, samples: Mapping[str, Any]) -> tuple[Side, Side | None, list[Side]]:
        data, training = self._real
        for name, given in samples.items():
            if name not in self._samples:  # nothing is embedded twice
                check_same_scale(self.data, given, name)
                self._samples[name] = self._side(name, given, self._embedded(name, given))
        return data, training, [self._samples[name] for name in samples]

    @functools.cached_property
    def _real(self) -> tuple[Side, Side | None]:
        data, rows = self._side("data", self.data, self._embedded_data), self.training
        if rows is None:
            return data, None
        return data, self._side("training", rows, self._embedded("training", rows))

    @functools.cached_property
    def _embedded_data(self) -> Table:
        return self._embedded("data", self.data)

    def _embedded(self, name: str, given: Any) -> Table:
        if self._method.features is None:
            return as_table(name, given)
        return embed(name, given, self._method.features, self._progress)

    def _like_the_data(self, table: Table) -> Table:
        data = self._embedded_data
        table = table.matched(data)
        if table.shape[1:] != data.shape[1:]:
            raise ValueError(
                f"the rows of {table.name} have shape {table.shape[1:]}, and the data's have shape "
                f"{data.shape[1:]}; give them one shape, or compare their features (features=)"
            )
        return table

    def _side(self, name: str, given: Any, table: Table) -> Side:
        table = self._like_the_data(table)
        self.notes += tuple(f"{name}: {note}" for note in table.notes)
        rows = np.asarray(table).reshape(len(table), -1)
        shown = table if self._method.features is None else given
        return Side(rows, np.arange(len(rows)), shown, warnings=table.warnings)

    def exact(self, side: Side) -> np.ndarray:
        return np.asarray(side.rows)

    def compared(self, side: Side) -> Rows:
        return side.rows

    def kernel(self, fitted: Side) -> Kernel:
        features = self._method.features
        if features is not None and (domain := feature_domain(features, self._embedded_data)):
            return Kernel(Method("energy", plain_columns=False), domain, self.exact)
        rows = self.exact(fitted)
        if (rows[:1] == rows).all():
            raise ValueError(
                f"the {len(rows):,} rows that fit the kernel's bandwidth are all equal; pass "
                "training rows that differ (training=, --training)"
            )
        options = {"bandwidth": median_bandwidth(rows)}
        return Kernel(Method("gaussian", plain_columns=False, options=options), None, self.exact)

    def pooled(self, real: Sequence[Side], samples: Side) -> list[Points]:
        return [Points.of(np.concatenate([*map(self.exact, real)])), Points.of(self.exact(samples))]
