"""Rows turned into vectors by a fixed map. A certificate is then about the vectors."""

import contextlib
import copy
import itertools
import numbers
import weakref
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple
from warnings import warn

import chex
import jax
import numpy as np

from jaxbound.data.rows import AnyData, Columns, Table, concatenated
from jaxbound.diffusion import torch_network
from jaxbound.images.pixels import PixelRange, PixelReader, PixelStats, holds_images, is_folder
from jaxbound.runtime.checks import check_size, real_array
from jaxbound.runtime.host import core_count, thread_map
from jaxbound.runtime.progress import Progress, silent
from jaxbound.tables.raw_table import is_frame, numeric_table

if TYPE_CHECKING:
    import torch

Features = Callable[[AnyData], AnyData]  # from a batch of rows to a batch of vectors
CheckedRows = Table | Sequence[AnyData]

_ROUNDING = 0.02  # of the distance between two rows' vectors; enough for half precision
_RESIZING = 0.2  # of their length: a batch of another size rounds otherwise
_READABLE: weakref.WeakSet[AnyData] = weakref.WeakSet()  # folders whose files all decode


class FeatureBatch(NamedTuple):
    """The vectors of one batch, their lengths before any scaling, and what its pixels showed."""

    vectors: AnyData
    lengths: np.ndarray | None = None
    pixel_stats: Sequence[PixelStats] = ()


class Encoder:
    """A user's function as a feature map. It may declare some of these attributes itself.

    Attributes:
        name: what results call it.
        preprocessing: one line on what is done to a row before and after the network.
        unit_length: whether its vectors have length 1 by construction.
        inception: whether its Fréchet distance is FID. Only its author can say so.
        digest: the SHA-256 of its weights, where they can be seen.
        pixels: how it reads images, if it converts them.
    """

    preprocessing = "rows are passed as given, with no preprocessing by jaxbound"
    batch_size = 256
    unit_length = False
    inception = False
    digest: str | None = None
    pixels: PixelReader | None = None
    _columns: Columns = None
    _is_set = _keeps_rows_apart = False

    def __init__(self, function: AnyData) -> None:
        self.function, self.name = function, getattr(function, "__name__", type(function).__name__)
        for fact in ("batch_size", "unit_length", "inception"):
            declared = getattr(function, fact, 0)
            if type(declared) is type(getattr(self, fact)) and declared > 0:
                setattr(self, fact, declared)

    def __call__(self, rows: AnyData) -> np.ndarray:
        """Return one vector for each row. Warnings are raised, since no result holds them."""
        table = embed("the rows", rows, self)
        for message in table.warnings:
            warn(message, stacklevel=2)
        return np.asarray(table)

    def _adopt_format(self, data: CheckedRows) -> None:
        self._is_set, self._columns = True, getattr(data, "columns", None)

    def admit(self, name: str, rows: AnyData) -> CheckedRows:
        """Return the rows, unless a check that needs no embedding refuses them."""
        self._check(name, rows := _sliceable(name, rows))
        if not isinstance(rows, Table):
            return rows
        if self.pixels is not None and holds_images(rows):
            self.pixels.check(name, rows)
        return rows.arranged(self._columns)  # the map sees bare numbers, and no column names

    def _check(self, name: str, rows: AnyData) -> None:
        # No cache keeps a function's vectors, so a bad file is named before any is embedded.
        if is_folder(rows) and rows not in _READABLE:
            for _ in thread_map(rows.__getitem__, range(len(rows)), core_count()):
                pass
            _READABLE.add(rows)

    def encode_batches(self, batches: Iterable[AnyData]) -> Generator[FeatureBatch, None, None]:
        """Yield the features of each batch of admitted rows."""
        for batch in batches:
            yield (found := self._encoded(batch))
            if not self._keeps_rows_apart:
                self._refuse_mixing(batch, _flat(found))

    def _refuse_mixing(self, batch: AnyData, vectors: np.ndarray) -> None:
        """Embed two unlike rows together and apart. Their vectors must not change."""
        if not (other := int(np.linalg.norm(vectors - vectors[0], axis=1).argmax())):
            return

        def pair(*index: int) -> np.ndarray:
            rows = batch[np.array(index)] if hasattr(batch, "shape") else [batch[i] for i in index]
            return _flat(self._encoded(rows))

        with np.errstate(all="ignore"):  # a batch of equal rows has no spread to divide by
            both, first, second = pair(0, other), pair(0, 0), pair(other, other)
            whole, norm = vectors[[0, other]], np.linalg.norm
            is_fixed = (
                both.shape == first.shape == second.shape == whole.shape
                and norm(both - [first[0], second[1]]) <= _ROUNDING * norm(whole[0] - whole[1])
                and norm(both - whole) <= _RESIZING * norm(whole)
            )
        if not is_fixed:
            raise ValueError(
                f"the features {self.name} of one row are random, or depend on the rest of its "
                "batch, which voids the guarantee; remove any dropout, and normalise with "
                "constants in place of the batch's own statistics"
            )
        self._keeps_rows_apart = True

    def _encoded(self, batch: AnyData) -> FeatureBatch:
        return FeatureBatch(self.function(batch if hasattr(batch, "shape") else [*batch]))


def _flat(found: FeatureBatch) -> np.ndarray:
    return real_array("features", found.vectors).reshape(len(found.vectors), -1).astype(np.float64)


class ModuleEncoder(Encoder):
    """A PyTorch module. Images reach it as (n, C, H, W) floats, and other rows as given."""

    def __init__(self, module: "torch.nn.Module", pixel_range: PixelRange | None = None) -> None:
        super().__init__(module)
        torch_network.refuse_batch_statistics(self.name, module)
        self.pixel_range = pixel_range  # of the rows; the module's attribute is that of its input

    @property
    def digest(self) -> str:  # type: ignore[override]
        return torch_network.state_digest(self.function)

    def _adopt_format(self, data: CheckedRows) -> None:
        super()._adopt_format(data)
        if not holds_images(data):
            return
        self.pixels = PixelReader(data, self.pixel_range)
        self._takes = PixelRange.of(getattr(self.function, "pixel_range", (0, 1)))
        # Files may mix grey and colour, so only an array can be all grey.
        self._channels = self.pixels.first_image.shape[2] if isinstance(data, Table) else 3
        source = f" from {self.pixel_range}" if self.pixel_range else ""
        self.preprocessing = (
            f"images{source} are passed at their own size, as (n, {self._channels}, H, W) "
            f"floats on {self._takes}"
        )

    def _encoded(self, batch: AnyData) -> FeatureBatch:
        rows = np.asarray(batch) if hasattr(batch, "shape") else batch
        if self.pixels is None:
            arrays, stats = [real_array("a module's rows", row) for row in rows], []
        else:
            read = [self.pixels.shades(row) for row in rows]
            arrays, stats = [self._planes(shades) for shades, _ in read], [seen for _, seen in read]
        runs = itertools.groupby(arrays, lambda array: array.shape)
        vectors = np.concatenate([self._run(np.stack([*run])) for _, run in runs])
        return FeatureBatch(vectors, pixel_stats=stats)

    def _planes(self, shades: np.ndarray) -> np.ndarray:
        low, high = self._takes
        planes = np.moveaxis(low + (high - low) * shades, -1, 0).astype(np.float32)
        return planes.repeat(self._channels, axis=0) if len(planes) == 1 else planes

    def _run(self, batch: np.ndarray) -> np.ndarray:
        import torch

        device, dtype = torch_network.TorchNetwork(self.function).placement
        inputs = torch.from_numpy(np.ascontiguousarray(batch, batch.dtype.newbyteorder("=")))
        inputs = inputs.to(device, dtype if inputs.is_floating_point() else None)
        try:
            with torch_network.running(self.function, device):
                output = self.function(inputs)
        except Exception as error:  # the user's own code, which may refuse in any way
            raise ValueError(
                f"{self.name} cannot embed the rows ({type(error).__name__}: {error!s:.200}); "
                f"{self.preprocessing}. For another format, wrap it in a module that converts them"
            ) from error
        if isinstance(output, Mapping):
            output = output.get("pooler_output", next(iter(output.values()))).flatten(1)
        elif isinstance(output, tuple | list):
            output = output[0].flatten(1)
        vectors = real_array("what features returned", output)
        squeezed = len(batch) == 1 and vectors.shape[:1] != (1,)
        return _vectors(vectors[None] if squeezed else vectors, len(batch))


def features_for(features: Features, data: AnyData) -> Encoder:
    """Return one map that reads all rows in the data's format. A second call changes nothing."""
    if not callable(features):
        raise ValueError(
            f"features must be a function from a batch of rows to a batch of vectors, got "
            f"{features!r:.80}; for an image encoder's name or folder, pass jb.image_features(name)"
        )
    if not isinstance(features, Encoder):
        features = (ModuleEncoder if torch_network.is_torch_module(features) else Encoder)(features)
    if not features._is_set:
        (features := copy.copy(features))._adopt_format(_sliceable("data", data))
    return features


def _sliceable(name: str, rows: AnyData) -> CheckedRows:
    """Return numbers as a checked table; texts, pictures and files as a sequence."""
    if isinstance(rows, Table) or is_frame(rows):
        return numeric_table(name, rows)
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
        return numeric_table(name, rows)
    first = next(iter(rows))
    if not isinstance(first, numbers.Real | list | tuple) and not hasattr(first, "shape"):
        return list(rows)
    try:
        real_array(name, rows)
    except ValueError:  # rows of several sizes, or NumPy's strings
        return list(rows)
    return numeric_table(name, rows)


def embed(name: str, rows: AnyData, features: Features, progress: Progress | None = None) -> Table:
    """Compute the features of every row, a batch at a time. Vectors on a device stay there."""
    rows = _sliceable(name, rows)
    encoder, report = features_for(features, rows), progress or silent
    rows = encoder.admit(name, rows)
    values = rows.values if isinstance(rows, Table) else rows
    names, label = getattr(rows, "row_names", None), f"Features of {name}"
    starts, parts = range(0, len(rows), encoder.batch_size), list[FeatureBatch]()
    report(label, 0, len(rows))
    batches = (values[start : start + starts.step] for start in starts)
    with contextlib.closing(encoder.encode_batches(batches)) as found:
        for start, batch in zip(starts, found, strict=True):
            stop = min(start + starts.step, len(rows))
            vectors = _vectors(batch.vectors, stop - start)
            if parts and (before := parts[0].vectors.shape[1:]) != vectors.shape[1:]:
                raise ValueError(
                    f"features returned vectors of shape {before} and then {vectors.shape[1:]}; "
                    "every row must get the same number of features"
                )
            check_size(f"the features of {name}", (len(rows), *vectors.shape[1:]))
            if not (finite := vectors.__array_namespace__().isfinite(vectors)).all():
                row = start + int(np.argwhere(~finite)[0, 0])
                raise ValueError(
                    f"features returned NaN or infinite (non-finite) values for row {row} of "
                    f"{name} ({names[row] if names else 'counting from 0'}); repair them or the row"
                )
            parts.append(batch._replace(vectors=vectors))
            report(label, stop, len(rows))
    notes, warnings = getattr(rows, "notes", ()), getattr(rows, "warnings", ())
    stats = [image for part in parts for image in part.pixel_stats]
    if stats and encoder.pixels is not None:
        own_notes, own_warnings = encoder.pixels.remarks(name, stats)
        notes, warnings = (*notes, *own_notes), (*warnings, *own_warnings)
    lengths = [part.lengths for part in parts if part.lengths is not None]
    return Table(
        concatenated([part.vectors for part in parts]),
        notes=notes,
        warnings=warnings,
        name=f"the features of {name}",
        row_names=names,
        lengths=np.concatenate(lengths) if lengths else None,
    )


def _vectors(output: AnyData, count: int) -> chex.Array:
    on_device = isinstance(output, jax.Array) and output.dtype.kind in "biuf"
    # Copied, since a function may write each batch into one buffer.
    vectors = output if on_device else real_array("what features returned", output).copy()
    if vectors.shape[:1] != (count,):
        raise ValueError(
            f"features returned shape {vectors.shape} for a batch of {count} rows; it must return "
            "one vector a row"
        )
    return vectors
