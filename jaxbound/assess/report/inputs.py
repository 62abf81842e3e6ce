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
from jaxbound.assess.claim import Subject
from jaxbound.assess.embedding import Embedded, Embedding, FeatureRecord, joined
from jaxbound.assess.screening import screen
from jaxbound.assess.source import Source, salvaging
from jaxbound.assess.split import Units
from jaxbound.data.domain import Domain
from jaxbound.data.features import Features, is_folder
from jaxbound.data.pairing import Diameter
from jaxbound.data.pixel_scale import check_same_scale
from jaxbound.data.rows import AnyData, Table, as_table
from jaxbound.data.thumbnails import holds_images
from jaxbound.distances.kernel.bandwidth import median_bandwidth
from jaxbound.runtime.checks import real_array
from jaxbound.runtime.progress import Progress
from jaxbound.tables.mixed import Mixed, Points, take_rows
from jaxbound.tables.raw_table import is_frame
from jaxbound.tables.typed import Column

WIDEST_TABLE = 256  # a wider array holds vectors, whose coordinates are not worth naming
Rows = Mixed | np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Subset:
    """Some rows of one input.

    Attributes:
        rows: a table's columns, or one array of flat rows.
        origin: each row's position in ``given``, which is the input as it came: for a table,
            its cells as a ``RawTable``.
        labels: each row's class.
        stands_for_group: where groups have several rows here, a mask of one drawn from each.
    """

    rows: Rows
    origin: np.ndarray
    given: AnyData = None
    labels: np.ndarray | None = None
    warnings: tuple[str, ...] = ()
    stands_for_group: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.origin)

    @property
    def unit(self) -> str:
        """What the rows are called."""
        return (
            "images" if isinstance(self.rows, np.ndarray) and holds_images(self.given) else "rows"
        )

    def take(self, index: np.ndarray) -> "Subset":
        """The rows at these positions, which are sorted and distinct."""
        if len(index) == len(self):
            return self
        rows = (
            self.rows[index] if isinstance(self.rows, np.ndarray) else take_rows(self.rows, index)
        )
        labels, mask = (
            None if a is None else a[index] for a in (self.labels, self.stands_for_group)
        )
        return Subset(rows, self.origin[index], self.given, labels, self.warnings, mask)

    @property
    def one_a_group(self) -> "Subset":
        """Independent rows: one of each group, or all of them if they have no groups."""
        mask = self.stands_for_group
        return self if mask is None else self.take(np.flatnonzero(mask))

    def at_most(self, count: int, generator: np.random.Generator) -> "Subset":
        if len(self) <= count:
            return self
        return self.take(np.sort(generator.choice(len(self), count, replace=False)))


@dataclasses.dataclass(frozen=True)
class KernelMap:
    """A kernel distance and a map to vectors, both fixed without the rows that are certified."""

    method: Method
    domain: Domain | Diameter | None
    vectors: Callable[[Subset], np.ndarray]
    subject: Subject


class Inputs(abc.ABC):
    """The data and the training rows, and what depends on their kind. Made before any long work."""

    data: AnyData
    training: AnyData
    features: str | None = None
    encoder: FeatureRecord | None = None
    columns: Sequence[Column] = ()  # in the order of a side's first rows
    class_position: int | None = None  # of the column that holds the classes
    types: Mapping[str, str] = MappingProxyType({})
    set_aside: Mapping[str, str] = MappingProxyType({})
    possible_quantities: tuple[str, ...] = ()  # among the columns that were set aside
    notes: tuple[str, ...] = ()

    @property
    def needs_fit(self) -> bool:
        return True

    @abc.abstractmethod
    def screen(self, source: Source, conditions: np.ndarray | None, held_out: Units | None) -> None:
        """Refuse at once whatever can be seen to be wrong before sampling.

        ``held_out`` are the rows that no model may have seen, if any.
        """

    def decide_types(self, fitted: np.ndarray) -> None:  # noqa: B027
        """``fitted`` indexes the training rows if there are any, and otherwise the data."""

    @abc.abstractmethod
    def collect(self, source: Source, count: int, conditions: np.ndarray | None) -> AnyData:
        """Gather a source's samples, drawn at these conditions, for :meth:`read`."""

    @abc.abstractmethod
    def read(self, samples: Sequence[AnyData]) -> tuple[Subset, Subset | None, list[Subset]]:
        """Return the data, the training rows and the samples, all in the same terms."""

    def conditions(self, source: Source) -> np.ndarray | None:
        """Return each row's label, if a column holds it, as this conditional source spells it."""
        return None

    @abc.abstractmethod
    def exact(self, side: Subset) -> np.ndarray:
        """Finite rows that are equal exactly where the side's rows are."""

    @abc.abstractmethod
    def compared(self, side: Subset) -> Rows:
        """What the classifier, the columns and the pairs look at."""

    @abc.abstractmethod
    def kernel(self, fitted: Subset) -> KernelMap: ...

    @abc.abstractmethod
    def pooled(self, real: Sequence[Subset], samples: Subset) -> list[Points]:
        """The real rows as one pool, and the samples, by a map that ignores the split."""


def is_tabular(data: AnyData, features: object) -> bool:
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
        data: AnyData,
        training: AnyData,
        features: Features | None,
        progress: Progress | None,
    ) -> None:
        self._embedding = Embedding(data, features, progress)
        self.features, self.data, self.training = self._embedding.name, self._embedding.data, None
        self.encoder = self._embedding.record
        if training is not None:
            self.training = self._embedding.checked("training", training)
            check_same_scale(self.data, self.training, "training")

    @property
    def needs_fit(self) -> bool:
        encoder = self._embedding.encoder
        return encoder is None or not encoder.unit_length

    def screen(self, source: Source, conditions: np.ndarray | None, held_out: Units | None) -> None:
        screen(self._embedding, [source], conditions, held_out)
        if self.features is None and source.model is not None:
            self._like_the_data(as_table(source.name, np.zeros((1, *source.model.domain.shape))))

    def collect(self, source: Source, count: int, conditions: np.ndarray | None) -> Subset:
        parts, drawn = list[Embedded](), list[Any]()
        with salvaging(source, drawn):
            for shown, table in self._embedding.batches(source, 0, count, conditions):
                drawn.append(table.values)
                if source.model is not None:
                    check_same_scale(self.data, shown, source.name)
                alike = self._like_the_data(table)
                parts.append(Embedded(alike if shown is table else shown, alike))
        return self._subset(source.name, joined(parts, source.name))

    def read(self, samples: Sequence[Subset]) -> tuple[Subset, Subset | None, list[Subset]]:
        return *self._real, [*samples]

    @functools.cached_property
    def _real(self) -> tuple[Subset, Subset | None]:
        data = self._subset("data", self._embedded_data)
        if self.training is None:
            return data, None
        return data, self._subset("training", self._embedding.embed("training", self.training))

    @functools.cached_property
    def _embedded_data(self) -> Embedded:
        return self._embedding.embed("data", self.data)

    def _like_the_data(self, table: Table) -> Table:
        data = self._embedded_data.table
        table = table.matched(data)
        if table.shape[1:] != data.shape[1:]:
            raise ValueError(
                f"the rows of {table.name} have shape {table.shape[1:]}, and the data's have shape "
                f"{data.shape[1:]}; give them one shape, or compare their features (features=)"
            )
        return table

    def _subset(self, name: str, embedded: Embedded) -> Subset:
        table = self._like_the_data(embedded.table)
        self.notes += tuple(f"{name}: {note}" for note in table.notes)
        rows = np.asarray(table).reshape(len(table), -1)
        shown = table if self.features is None else embedded.shown
        return Subset(rows, np.arange(len(rows)), shown, warnings=table.warnings)

    def exact(self, side: Subset) -> np.ndarray:
        return np.asarray(side.rows)

    def compared(self, side: Subset) -> Rows:
        return side.rows

    def kernel(self, fitted: Subset) -> KernelMap:
        subject = Subject("", features=self.features)
        if domain := self._embedding.domain(self._embedded_data.table):
            return KernelMap(Method("energy"), domain, self.exact, subject)
        rows = self.exact(fitted)
        if (rows[:1] == rows).all():
            raise ValueError(
                f"the {len(rows):,} rows that fit the kernel's bandwidth are all equal; pass "
                "training rows that differ (training=, --training)"
            )
        method = Method("gaussian", bandwidth=median_bandwidth(rows))
        return KernelMap(method, None, self.exact, subject)

    def pooled(self, real: Sequence[Subset], samples: Subset) -> list[Points]:
        return [Points.of(np.concatenate([*map(self.exact, real)])), Points.of(self.exact(samples))]
