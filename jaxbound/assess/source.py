"""Where samples come from: rows that are already drawn, or a model that can draw more."""

import abc
import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxbound.data.rows import Table
from jaxbound.diffusion.model import Model, as_model
from jaxbound.diffusion.sampler import Sampler, SamplerRecord
from jaxbound.diffusion.schedule import Schedule
from jaxbound.runtime.atomic import PathLike
from jaxbound.runtime.checks import check_count
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.limits import MAX_ROWS, check_size
from jaxbound.runtime.streams import Seed, stream
from jaxbound.tables.names import Columns, column_names


@dataclasses.dataclass(frozen=True)
class Drawing:
    """How models are sampled."""

    key: Seed = None
    num_samples: int | None = None
    precision: str = "highest"
    guidance: float | None = None
    execution: Execution = dataclasses.field(default_factory=Execution)
    resume: PathLike | None = None
    # A stream of its own: data that were made by ``sample`` with this key stay independent.
    purpose: str = "certificate samples"

    def within(self, folder: str) -> "Drawing":
        """The same, keeping its finished work in a subfolder."""
        resume = None if self.resume is None else Path(self.resume, folder)
        return dataclasses.replace(self, resume=resume)


class Source(abc.ABC):
    """Independent samples, numbered from 0."""

    name: str
    label: str | None = None  # its name among several sources
    columns: Columns
    model: Model | None = None

    @property
    def record(self) -> SamplerRecord | None:
        return None

    @abc.abstractmethod
    def size(self, default: int) -> int:
        """The most samples that it will give."""

    @abc.abstractmethod
    def rows(self, start: int, stop: int, condition: Any = None) -> Any:
        """The samples from ``start`` up to ``stop``, drawn at these conditions."""


class RowSource(Source):
    """Rows as the user gave them. All of them are used, at once."""

    def __init__(self, name: str, given: Any) -> None:
        self.name, self.given, self.columns = name, given, column_names(given)

    def size(self, default: int) -> int:
        return len(self.given)

    def rows(self, start: int, stop: int, condition: Any = None) -> Any:
        return self.given


class ModelSource(Source):
    model: Model

    def __init__(self, name: str, params: Any, schedule: Schedule, drawing: Drawing) -> None:
        self.name, self.model = name, as_model(params)
        self.columns, self._schedule, self._drawing = self.model.columns, schedule, drawing

    @functools.cached_property
    def _sampler(self) -> Sampler:  # made late, so that bad data are refused before a network runs
        drawing = self._drawing
        settings = (drawing.precision, drawing.execution, drawing.guidance)
        return Sampler(self.model, self._schedule, *settings)

    @property
    def record(self) -> SamplerRecord:
        return self._sampler.record

    def size(self, default: int) -> int:
        asked = self._drawing.num_samples
        count = default if asked is None else check_count("num_samples", asked, MAX_ROWS)
        check_size("the sample", (count, *self.model.domain.shape))
        return count

    def rows(self, start: int, stop: int, condition: Any = None) -> Table:
        drawing = self._drawing
        values = self._sampler.draw(
            stream(drawing.key, drawing.purpose),
            stop - start,
            first=start,
            # An unconditional model is one that ignores its condition, and is certified as that.
            condition=None if self.model.condition is None else condition,
            resume=drawing.resume,
        )
        return Table(values, self.columns, name=self.name)


def is_model(entry: Any) -> bool:
    """Whether this is a pair ``(params, schedule)``."""
    return isinstance(entry, tuple | list) and len(entry) == 2 and isinstance(entry[1], Schedule)


def as_source(
    name: str, entry: Any, drawing: Drawing | None = None, label: str | None = None
) -> Source:
    if isinstance(entry, Model):
        raise ValueError(f"{label or name} is a model without its schedule; pass (model, schedule)")
    source: Source = (
        ModelSource(name, entry[0], entry[1], drawing or Drawing())
        if is_model(entry)
        else RowSource(name, entry)
    )
    source.label = label
    return source


@contextlib.contextmanager
def blaming(source: Source) -> Iterator[None]:
    """Make an error say which of several sources it is about."""
    try:
        yield
    except ValueError as error:
        if source.label is None:
            raise
        raise ValueError(f"{source.label}: {error}") from None
