"""Rows turned into vectors by a fixed map. A certificate then speaks of the vectors' laws."""

import abc
import dataclasses
import numbers
import sys
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxbound.data.domain import Ball, Domain
from jaxbound.data.rows import Table, as_table
from jaxbound.runtime.checks import real_array
from jaxbound.runtime.limits import check_size
from jaxbound.runtime.progress import Progress, silent
from jaxbound.runtime.threads import core_count, thread_map
from jaxbound.tables.names import Columns
from jaxbound.tables.raw_table import is_frame

Features = Callable[[Any], Any]  # from a batch of rows to a batch of vectors
AnyRows = Table | Sequence[Any]

_READABLE: weakref.WeakSet[Any] = weakref.WeakSet()  # folders whose files all decode


class Encoder(abc.ABC):
    """A feature map that knows what it takes and what it gives."""

    name: str
    batch_size: int = 256
    unit_length: bool = False
    inception: bool = False

    def __call__(self, rows: Any) -> np.ndarray:
        """One vector for each row."""
        return np.asarray(embed("the rows", rows, self))

    @abc.abstractmethod
    def encode(self, batch: Any) -> Any:
        """The vectors of one batch of admitted rows."""

    @abc.abstractmethod
    def for_data(self, data: AnyRows) -> Self:
        """The same map, set to read all rows as these are written, unless it is set already."""

    @abc.abstractmethod
    def admit(self, name: str, rows: AnyRows) -> AnyRows:
        """The rows, unless a quick look shows that they cannot be embedded."""

    def unseen(self, folder: Sequence[Any]) -> Iterable[int]:
        """The positions of the files that would have to be decoded."""
        return range(len(folder))


@dataclasses.dataclass
class _Function(Encoder):
    """A user's function, which may declare ``unit_length``, ``inception`` and ``batch_size``."""

    function: Features
    columns: Columns = None

    def __post_init__(self) -> None:
        self.name = getattr(self.function, "__name__", type(self.function).__name__)
        for fact in ("batch_size", "unit_length", "inception"):
            declared = getattr(self.function, fact, 0)
            if type(declared) is type(getattr(self, fact)) and declared > 0:
                setattr(self, fact, declared)

    def encode(self, batch: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch is None or not isinstance(self.function, torch.nn.Module):
            return self.function(batch if hasattr(batch, "shape") else list(batch))
        if any(part.training for part in self.function.modules()):
            raise ValueError(
                f"{self.name} is in training mode, where a row's features may be random or depend "
                "on its batch; call .eval() on it"
            )
        weight, rows = (
            next(self.function.parameters(), torch.zeros(())),
            torch.tensor(np.array(batch)),
        )
        with torch.no_grad():
            dtype = weight.dtype if rows.is_floating_point() else rows.dtype
            return self.function(rows.to(weight.device, dtype))

    def for_data(self, data: AnyRows) -> Self:
        return dataclasses.replace(self, columns=self.columns or getattr(data, "columns", None))

    def admit(self, name: str, rows: AnyRows) -> AnyRows:
        # The function sees bare numbers, and cannot match columns by name itself.
        return rows.arranged(self.columns) if isinstance(rows, Table) else rows


def _as_encoder(features: Features) -> Encoder:
    if isinstance(features, Encoder):
        return features
    if not callable(features):
        raise ValueError(
            f"features must be a function from a batch of rows to a batch of vectors, got "
            f"{features!r:.80}; for an image encoder's name or folder, pass jb.image_features(name)"
        )
    return _Function(features)


def features_for(features: Features, data: Any) -> Encoder:
    """One map for both sides: it reads samples in the data's order of columns and pixel range."""
    return _as_encoder(features).for_data(_sliceable("data", data))


def feature_domain(features: Features, table: Table) -> Domain | None:
    """The unit ball, if the features are of unit length by construction."""
    return Ball(0.0, 1.0, table.shape[1:]) if _as_encoder(features).unit_length else None


def feature_rows(name: str, rows: Any, features: Features) -> AnyRows:
    """The rows, ready to be embedded, after every check that needs no embedding."""
    encoder = _as_encoder(features)
    rows = encoder.admit(name, _sliceable(name, rows))
    if is_folder(rows) and rows not in _READABLE:  # so a bad file is named before any is embedded
        for _ in thread_map(rows.__getitem__, encoder.unseen(rows), core_count()):
            pass
        _READABLE.add(rows)
    return rows


def is_folder(rows: Any) -> bool:
    """Whether these are files that are decoded one at a time."""
    return callable(getattr(type(rows), "content", None))


def _sliceable(name: str, rows: Any) -> AnyRows:
    """Numbers as a checked table; texts, pictures and files as a sequence."""
    if isinstance(rows, Table) or is_frame(rows):
        return as_table(name, rows)
    indexed = hasattr(rows, "__len__") and hasattr(rows, "__getitem__")
    if isinstance(rows, str | bytes | Mapping) or not indexed or getattr(rows, "ndim", 1) == 0:
        raise ValueError(
            f"{name} must be a sequence of rows, got {type(rows).__name__}; for a folder of "
            "images, pass jb.image_folder(path)"
        )
    if len(rows) == 0:
        raise ValueError(f"{name} is empty: it has no rows; pass at least one")
    if not (hasattr(rows, "shape") or isinstance(rows, list | tuple)):
        return rows
    if getattr(rows, "ndim", 1) > 1:
        return as_table(name, rows)
    first = next(iter(rows))
    if not isinstance(first, numbers.Real | list | tuple) and not hasattr(first, "shape"):
        return list(rows)
    try:
        real_array(name, rows)
    except ValueError:  # rows of several sizes, or NumPy's strings
        return list(rows)
    return as_table(name, rows)


def embed(name: str, rows: Any, features: Features, progress: Progress | None = None) -> Table:
    """The features of every row, a batch at a time. Vectors that are on a device stay there."""
    encoder, report = _as_encoder(features), progress or silent
    rows = feature_rows(name, rows, encoder)
    encoder = encoder.for_data(rows)  # never batch by batch
    values = rows.values if isinstance(rows, Table) else rows
    names, label = getattr(rows, "row_names", None), f"Features of {name}"
    parts: list[chex.Array] = []
    report(label, 0, len(rows))
    for start in range(0, len(rows), encoder.batch_size):
        stop = min(start + encoder.batch_size, len(rows))
        vectors = _vectors(
            encoder.encode(values[start:stop]), stop - start, parts[0] if parts else None
        )
        check_size(f"the features of {name}", (len(rows), *vectors.shape[1:]))
        _refuse_non_finite(vectors, start, name, names)
        parts.append(vectors)
        report(label, stop, len(rows))
    joined = (jnp if isinstance(parts[0], jax.Array) else np).concatenate(parts)
    notes, warnings = getattr(rows, "notes", ()), getattr(rows, "warnings", ())
    return Table(joined, None, notes, warnings, f"the features of {name}", names)


def _vectors(output: Any, count: int, first: chex.Array | None) -> chex.Array:
    on_device = isinstance(output, jax.Array) and output.dtype.kind in "biuf"
    # Copied, since a function may write each batch into one buffer.
    vectors = output if on_device else real_array("what features returned", output).copy()
    if vectors.shape[:1] != (count,):
        raise ValueError(
            f"features returned shape {vectors.shape} for a batch of {count} rows; it must return "
            "one vector a row"
        )
    if first is not None and vectors.shape[1:] != first.shape[1:]:
        raise ValueError(
            f"features returned vectors of shape {first.shape[1:]} and then {vectors.shape[1:]}; "
            "every row must get the same number of features"
        )
    return vectors


def _refuse_non_finite(
    vectors: chex.Array, start: int, name: str, names: Sequence[str] | None
) -> None:
    finite = vectors.__array_namespace__().isfinite(vectors).reshape(len(vectors), -1).all(axis=1)
    if not finite.all():
        row = start + int(finite.argmin())
        raise ValueError(
            f"features returned NaN or infinite (non-finite) values for row {row} of {name} "
            f"({names[row] if names else 'counting from 0'}); repair the encoder or that row"
        )
