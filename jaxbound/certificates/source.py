"""Where samples come from, and the one collector that draws, checks and joins their batches."""

import abc
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from jaxbound.certificates.batches import FunctionCalls, Generator
from jaxbound.data.rows import AnyData, Columns, Table, column_names, concatenated
from jaxbound.diffusion.chain import StepNoise
from jaxbound.diffusion.model import Model, Params, as_model
from jaxbound.diffusion.sampling import Sampler, SamplerRecord
from jaxbound.diffusion.schedule import Schedule
from jaxbound.runtime.checks import MAX_ROWS, check_count, check_size, refuse_unused
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.files import PathLike
from jaxbound.runtime.streams import Seed, stream
from jaxbound.tables.groups import Key, find_groups, share_a_group, take_column
from jaxbound.tables.raw_table import RawTable

Samples = AnyData | Generator | tuple[Params, Schedule]  # what users pass for one generator
Part = TypeVar("Part", Table, RawTable)


@dataclasses.dataclass(frozen=True)
class Drawing:
    """How samples are drawn."""

    key: Seed = None
    num_samples: int | None = None
    precision: str = "highest"
    guidance: float | None = None
    execution: Execution = dataclasses.field(default_factory=Execution)
    resume: PathLike | None = None
    # A stream of its own: data that were made by ``sample`` with this key stay independent.
    purpose: str = "certificate samples"
    step_noise: StepNoise | None = None  # in place of independent noise at each step of a model

    def within(self, folder: str) -> "Drawing":
        """Return the same settings, with finished work kept in a subfolder."""
        resume = None if self.resume is None else Path(self.resume, folder)
        return dataclasses.replace(self, resume=resume)

    def count(self, default: int) -> int:
        """Return the number of samples that was asked for, or else the default."""
        asked = self.num_samples
        return default if asked is None else check_count("num_samples", asked, MAX_ROWS)

    def refuse_unused(self, sources: Sequence["Source"], **others: object) -> None:
        """Refuse ``others``, and these settings, where none of the sources would use them."""
        refuse_unused_drawing(sources, **others, resume=self.resume, guidance=self.guidance)


class Source(abc.ABC):
    """Independent samples, numbered from 0.

    Attributes:
        can_draw: whether it makes samples on request, or has them already.
        takes_condition, needs_condition: whether it can draw at conditions, and whether it must.
        streams: whether they come in many batches, which need not all stay in memory.
        label: its name among several sources.
        model: the diffusion model behind it, for what that knows of its domain and training rows.
        groups: each sample's group, if the samples have any.
    """

    can_draw = True
    streams = takes_condition = needs_condition = False
    name: str
    drawing: Drawing
    label: str | None = None
    columns: Columns = None
    model: Model | None = None
    groups: np.ndarray | None = None

    @property
    def record(self) -> SamplerRecord | None:
        """The sampler's settings, where they are known."""
        return None

    def group_by(self, key: Key) -> None:  # noqa: B027
        """Take the samples' groups from a column that was found in the data, if they have it."""

    def refuse_groups_at_conditions(self) -> None:
        """Refuse samples in groups, where each must be a draw of its own at a row's condition."""
        if self.groups is not None and share_a_group(self.groups):
            raise ValueError(
                f"several rows of {self.name} are in one group, but samples that were drawn at the "
                "data's own conditions or labels must be independent, one for each row; draw "
                "each one from a group of its own"
            )

    def size(self, default: int) -> int:
        """Return the most samples that it will give."""
        return self.drawing.count(default)

    @abc.abstractmethod
    def batches(self, start: int, stop: int, condition: np.ndarray | None) -> Iterator[AnyData]:
        """Yield the samples from ``start`` up to ``stop``, drawn at these conditions."""


class RowSource(Source):
    """Rows as the user gave them. All of them are used, at once."""

    can_draw = False

    def __init__(self, name: str, given: AnyData, groups: str | ArrayLike | None = None) -> None:
        self.given, self.groups = find_groups(name, given, groups)
        self.name, self.columns = name, column_names(self.given)

    def group_by(self, key: Key) -> None:
        self.groups = key.labels(self.name, self.given)
        if not key.compared:
            self.given = take_column(self.name, self.given, key.column)[0]
            self.columns = column_names(self.given)

    def size(self, default: int) -> int:
        return len(self.given)

    def batches(self, start: int, stop: int, condition: np.ndarray | None) -> Iterator[AnyData]:
        yield self.given


class ModelSource(Source):
    """A diffusion model under one schedule."""

    model: Model

    def __init__(self, name: str, params: Params, schedule: Schedule, drawing: Drawing) -> None:
        self.name, self.model = name, as_model(params)
        self.columns, self.schedule, self.drawing = self.model.columns, schedule, drawing
        self.takes_condition = self.needs_condition = self.model.condition is not None

    @functools.cached_property
    def _sampler(self) -> Sampler:  # made late, so that bad data are refused before a network runs
        drawing = self.drawing
        settings = (drawing.precision, drawing.execution, drawing.guidance, drawing.step_noise)
        return Sampler(self.model, self.schedule, *settings)

    @property
    def record(self) -> SamplerRecord:
        return self._sampler.record

    def size(self, default: int) -> int:
        check_size("the sample", (count := super().size(default), *self.model.domain.shape))
        return count

    def batches(self, start: int, stop: int, condition: np.ndarray | None) -> Iterator[Table]:
        drawing = self.drawing
        values = self._sampler.draw(
            stream(drawing.key, drawing.purpose),
            stop - start,
            first=start,
            # An unconditional model is one that ignores its condition, and is certified as that.
            condition=None if self.model.condition is None else condition,
            resume=drawing.resume,
        )
        yield Table(values, self.columns, name=self.name)


class FunctionSource(Source):
    """A function ``(key, n)``, or ``(key, n, condition)``, that returns n independent rows."""

    streams = True

    def __init__(
        self, name: str, function: Generator, drawing: Drawing, groups: str | ArrayLike | None
    ) -> None:
        if not (groups is None or groups is False or isinstance(groups, str)):
            raise ValueError(f"groups has labels for {name}, a function, whose rows have no groups")
        self.name, self.drawing, self._group_column = name, drawing, groups or None
        # Apart from the models' stream, or a batch's key would be one sample's key there.
        source = stream(drawing.key, f"{drawing.purpose} of a function")
        self.calls = calls = FunctionCalls(function, source, drawing.execution, drawing.resume)
        self.takes_condition, self.needs_condition = calls.takes_condition, calls.needs_condition

    @property
    def record(self) -> SamplerRecord | None:
        record = getattr(self.calls.function, "record", None)
        return record if isinstance(record, SamplerRecord) else None

    def group_by(self, key: Key) -> None:
        self._group_column = None if key.compared else key.column

    def batches(self, start: int, stop: int, condition: np.ndarray | None) -> Iterator[AnyData]:
        for batch in self.calls.batches(start, stop, condition):
            if (column := self._group_column) is not None:
                batch, labels = take_column(self.name, batch, column)
                if labels is not None and share_a_group(labels):
                    raise ValueError(
                        f"the generator {self.calls.title} returned several rows of one group in "
                        f"{column!r}, and a function's rows must be independent; pass the samples "
                        "as rows, return one row of each group, or say groups=False"
                    )
            yield batch


def as_source(
    name: str, entry: Samples, drawing: Drawing | None = None, groups: str | ArrayLike | None = None
) -> Source:
    """Wrap rows, a function or a pair ``(params, schedule)``. ``groups`` are those of the rows."""
    if isinstance(entry, Model):
        raise ValueError(f"{name} is a model without its schedule; pass (model, schedule)")
    if isinstance(entry, tuple | list) and len(entry) == 2 and isinstance(entry[1], Schedule):
        return ModelSource(name, entry[0], entry[1], drawing or Drawing())
    if callable(entry):
        return FunctionSource(name, entry, drawing or Drawing(), groups)
    return RowSource(name, entry, groups)


def refuse_unused_drawing(sources: Sequence[Source], **options: object) -> None:
    """Refuse options of drawing that none of these sources would use."""
    for_models = {name: options.pop(name, None) for name in ("guidance", "precision")}
    if not any(source.can_draw for source in sources):
        refuse_unused("a model or a function; these samples are already drawn", **options)
    if not any(isinstance(source, ModelSource) for source in sources):
        refuse_unused("a model, given as (model, schedule)", **for_models)


@contextlib.contextmanager
def blaming(label: str | None) -> Iterator[None]:
    """Make an error say which of several sources it is about."""
    try:
        yield
    except ValueError as error:
        if label is not None:
            error.args = (f"{label}: {error}",)
        raise


def collect(
    source: Source,
    stop: int,
    condition: np.ndarray | None,
    read: Callable[[AnyData, int], Part],
    admit: Callable[[Part], Part] = lambda part: part,
    earlier: Part | None = None,
) -> Part:
    """Draw a source's samples batch by batch, and return them as one table.

    Args:
        source: where they come from.
        stop: how many there are to be in all.
        condition: one for each sample that is drawn now.
        read: turns a batch into a table, given the number of its first sample.
        admit: checks or arranges each table, so that a fault stops the drawing at once.
        earlier: the first samples, from an earlier call.

    Raises:
        ValueError: if the batches' columns or shapes differ. If a function had drawn anything,
            this or any other error holds it in the attribute ``batches``.
    """
    parts: list[Part] = [] if earlier is None else [earlier]
    first = sum(map(len, parts))
    try:
        for batch in source.batches(first, stop, condition):
            parts.append(read(batch, first))
            parts[-1] = admit(parts[-1])
            if _layout(parts[-1]) != _layout(parts[0]):
                raise ValueError(
                    f"{source.name} came with {_layout(parts[0])}, and then with "
                    f"{_layout(parts[-1])}; every batch must have the same shape and columns"
                )
            check_size("the sample", (max(stop, source.size(stop)), *parts[-1].shape[1:]))
            first += len(parts[-1])
    except Exception as error:
        if source.streams and parts:
            vars(error)["batches"] = [p.values if isinstance(p, Table) else p.cells for p in parts]
            error.add_note("What was drawn before this is in the error's attribute `batches`.")
        raise
    return joined(parts)


def _layout(part: Table | RawTable) -> str:
    return f"the columns {list(part.columns)}" if part.columns else f"shape {part.shape[1:]}"


def joined(parts: Sequence[Part]) -> Part:
    """Join tables that have the same columns, with their notes and warnings."""
    first = parts[0]
    if len(parts) == 1:
        return first
    notes = tuple(dict.fromkeys(note for part in parts for note in part.notes))
    warnings = tuple(dict.fromkeys(warning for part in parts for warning in part.warnings))
    if isinstance(first, RawTable):
        import pandas as pd

        cells = pd.concat([part.cells for part in parts], ignore_index=True)
        return dataclasses.replace(first, cells=cells, notes=notes, warnings=warnings)
    lengths = None if first.lengths is None else np.concatenate([part.lengths for part in parts])
    values = concatenated([part.values for part in parts])
    return first.derived(values=values, lengths=lengths, notes=notes, warnings=warnings)
