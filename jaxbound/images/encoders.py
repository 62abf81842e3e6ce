"""Image encoders as feature maps: any picture becomes 8-bit RGB, and then a cached unit vector."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import os
import sqlite3
import threading
import warnings
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxbound.data.rows import AnyData, Table
from jaxbound.diffusion.torch_network import TorchDevice, is_torch_module
from jaxbound.images.features import CheckedRows, Encoder, FeatureBatch, ModuleEncoder
from jaxbound.images.model_files import INDEXES, TRANSFORMERS_STEM, ModelFiles
from jaxbound.images.network import ImageNetwork, Tensors
from jaxbound.images.pixels import PixelRange, PixelReader, PixelStats, holds_images, is_folder
from jaxbound.runtime.checks import check_count, refuse_unused
from jaxbound.runtime.devices import leave_room_for_torch
from jaxbound.runtime.files import PathLike, cache_folder
from jaxbound.runtime.host import core_count, thread_map
from jaxbound.runtime.storage import fingerprint

if TYPE_CHECKING:
    import torch

_WAIT_SECONDS = 60  # for another process that is writing
_DESCRIPTION = b"description"  # the key of an encoder's size and preprocessing in its cache
_CONFIGS = ("config.json", "preprocessor_config.json", "processor_config.json")
_LIBRARIES = ("transformers", "torchvision", "timm", "pillow")  # whose versions decide a vector
_LOADING = threading.Lock()
_MAX_SIZE, _MAX_BATCH = 4096, 2**16


class FeatureCache:
    """One encoder's vectors, by the digest of what was embedded. Threads may share it.

    Args:
        place: a folder, which must be writable; ``True`` for the user's cache folder; or ``False``
            to keep nothing. Any later trouble gives one warning, and the work goes on without it.
        encoder: the digest of everything but the image that decides a vector.
    """

    def __init__(self, place: bool | PathLike, encoder: str) -> None:
        self._usable = place is not False
        folder = cache_folder() / "features" if isinstance(place, bool) else Path(place)
        self._path = folder.expanduser().absolute() / f"{encoder}.sqlite"
        self._connect = functools.partial(sqlite3.connect, self._path, timeout=_WAIT_SECONDS)
        create = "CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, value)"
        self._execute(create, [()], required=place is not True)

    def read(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """Return the values of the keys that are known."""
        return dict(self._execute("SELECT * FROM vectors WHERE key=?", [(key,) for key in keys]))

    def write(self, values: Mapping[bytes, bytes]) -> None:
        """Store values under their keys."""
        self._execute("INSERT OR REPLACE INTO vectors VALUES (?, ?)", [*values.items()])

    def _execute(self, query: str, calls: Sequence[tuple], required: bool = False) -> list[tuple]:
        """Run a query once for each tuple of parameters, in one transaction."""
        if not (self._usable and calls):
            return []
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.closing(self._connect()) as store, store:
                return [row for parameters in calls for row in store.execute(query, parameters)]
        except (OSError, sqlite3.Error) as error:
            problem = f"cannot keep features in {self._path} ({error})"
            if required:
                fix = "delete it if it is damaged, or name another folder"
                raise ValueError(f"{problem}; {fix}") from None
            if self._usable:
                self._usable = False
                warnings.warn(f"{problem}; going on without a cache", stacklevel=1)
            return []


def _version(library: str) -> str | None:
    with contextlib.suppress(metadata.PackageNotFoundError):
        return metadata.version(library)
    return None


def image_features(
    name: PathLike | torch.nn.Module,
    size: int | None = None,
    *,
    pixel_range: tuple[float, float] | None = None,
    batch_size: int = 64,
    device: TorchDevice = None,
    cache: bool | PathLike = True,
    revision: str | None = None,
) -> Encoder:
    """Load a pretrained image encoder, to pass as ``features=``.

    Each image is rounded to 8-bit RGB, as saving it would do, and goes through the encoder's own
    resizing, cropping and normalisation. An encoder that the cache knows is loaded only when an
    image is new.

    Args:
        name: a folder or a Hugging Face Hub name, such as ``"facebook/dinov2-small"``. Or a
            PyTorch module, to give it ``pixel_range``; it then runs as ``features=module`` does.
        size: the side in pixels at which the network sees an image, rounded up to whole patches;
            by default its own.
        pixel_range: the values of black and white, in arrays and in files. By default the range
            of the pixels' type, and 0..1 for floats. Arrays beside 8-bit data are on 0..255.
        batch_size: images in one call of the network.
        device: where PyTorch runs the network; an accelerator if there is one.
        cache: a folder that keeps vectors by content and encoder; ``True`` for the user's cache,
            or ``False`` for none.
        revision: a branch, tag or commit of a hub name.

    Returns:
        A map to vectors of unit length, which can also be called on a batch of images. It has the
        attributes ``name``, ``preprocessing`` and ``digest``, the SHA-256 of its weights.

    Raises:
        ValueError: if the encoder cannot be fetched, has no safetensors weights, or cannot run.
        ImportError: if it needs a package that is not installed.
    """
    ends = None if pixel_range is None else PixelRange.of(pixel_range)
    if callable(name) and is_torch_module(name):
        refuse_unused("a folder or a hub name", size=size, device=device, revision=revision)
        return ModuleEncoder(name, ends)
    if not isinstance(name, str | os.PathLike):
        raise ValueError(f"name must be a folder or a hub name, got {type(name).__name__}")
    if not isinstance(cache, bool | str | os.PathLike):
        raise ValueError(f"cache must be True, False or a folder, got {cache!r}")
    size = None if size is None else check_count("size", size, _MAX_SIZE)
    batch_size = check_count("batch_size", batch_size, _MAX_BATCH)
    leave_room_for_torch(expected=True)  # a new image would import it, after JAX has started
    try:
        files = ModelFiles(name, revision, [*_CONFIGS, INDEXES], "features")
        variant, weights = files.weights(files.folder, TRANSFORMERS_STEM, None)
    except ValueError as error:
        raise ValueError(f"cannot load the image encoder {name}: {error}") from None
    name, folder = os.fspath(name), files.folder.absolute()
    present = [folder / file for file in _CONFIGS if (folder / file).exists()]
    digest, configs = (fingerprint("", map(Path.read_bytes, own)) for own in (weights, present))
    identity = digest, configs, size, str(device), [*map(_version, _LIBRARIES)]
    known = FeatureCache(cache, fingerprint(repr(identity))[:32])
    load = functools.cache(lambda: ImageNetwork(name, folder, variant, size, device))
    return ImageEncoder(name, digest, load, known, batch_size, ends)


class _Image(NamedTuple):
    """One image with its cached vector, or else with the network's input."""

    key: bytes  # of its 8-bit pixels
    stats: PixelStats
    vector: np.ndarray | None = None
    tensors: Tensors | None = None
    file_key: bytes | None = None  # to keep its vector under as well


@dataclasses.dataclass(eq=False)
class ImageEncoder(Encoder):
    """What :func:`image_features` returns. Its network is loaded when an image is not cached."""

    name: str
    digest: str = dataclasses.field()  # no default, unlike the base class
    _load: Callable[[], ImageNetwork]
    _cache: FeatureCache
    batch_size: int = 64
    pixel_range: PixelRange | None = None
    unit_length = True

    def __post_init__(self) -> None:
        if not (known := self._cache.read([_DESCRIPTION])):  # a new encoder's faults show at once
            steps, pooling = self._network().preprocessing, self._network().pooling
            known[_DESCRIPTION] = json.dumps([steps.size, f"{steps}, {pooling}"]).encode()
            self._cache.write(known)
        size, steps = json.loads(known[_DESCRIPTION])
        self.name += f" at {size} pixels" if size else ""
        given = f" from {self.pixel_range}" if self.pixel_range else ""
        self.preprocessing = f"8-bit RGB{given}, {steps}"

    def __repr__(self) -> str:
        return f"ImageEncoder({self.name!r}: {self.preprocessing})"

    def _network(self) -> ImageNetwork:
        with _LOADING:
            return self._load()

    def _known(self, keys: Sequence[bytes]) -> dict[bytes, np.ndarray]:
        return {key: np.frombuffer(value, "<f4") for key, value in self._cache.read(keys).items()}

    def _adopt_format(self, data: CheckedRows) -> None:
        super()._adopt_format(self.admit("data", data))
        self.pixels = PixelReader(data, self.pixel_range)

    def _check(self, name: str, rows: CheckedRows) -> None:
        parts = ([row] for row in rows) if isinstance(rows, list) else [rows]
        if not all(map(holds_images, parts)):
            got = f"shape {rows.shape}" if isinstance(rows, Table) else "other rows"
            raise ValueError(
                f"an image encoder needs {name} as (n, height, width), with or without 1, 3 or 4 "
                f"channels before or after, or as a list or folder of images; got {got}"
            )

    def encode_batches(self, batches: Iterable[AnyData]) -> Generator[FeatureBatch, None, None]:
        """Yield each batch's features, while other threads prepare the next batch."""
        ahead = ThreadPoolExecutor(1)
        try:
            pending: Future[list[_Image]] | None = None
            for batch in batches:
                pending, ready = ahead.submit(self._prepared, batch), pending
                if ready is not None:
                    yield self._encoded(ready.result())
            if pending is not None:
                yield self._encoded(pending.result())
        finally:
            ahead.shutdown(cancel_futures=True)

    def _encoded(self, images: Sequence[_Image]) -> FeatureBatch:
        new = {image.key: image.tensors for image in images if image.tensors is not None}
        found = self._known([*new])  # the batch before may have held the same image
        if new := {key: tensors for key, tensors in new.items() if key not in found}:
            found |= zip(new, self._network()(new.values()), strict=True)
        table = np.stack([found[i.key] if i.vector is None else i.vector for i in images])
        files = {i.file_key: row for i, row in zip(images, table, strict=True) if i.file_key}
        fresh = ({key: found[key] for key in new} | files).items()
        self._cache.write({k: v.astype("<f4").tobytes() for k, v in fresh if np.isfinite(v).all()})
        return FeatureBatch(table[:, :-1], table[:, -1], [image.stats for image in images])

    def _prepared(self, batch: AnyData) -> list[_Image]:
        """Prepare a batch. Files are looked up by their bytes, so a known one is not decoded."""
        if not is_folder(batch):
            rows = np.asarray(batch) if hasattr(batch, "shape") else batch
            return [*thread_map(self._prepared_image, rows, core_count())]

        def read(position: int) -> tuple[bytes, bytes]:
            content = batch.content(position)
            return content, _key(("file", self.pixel_range and (*self.pixel_range,)), content)

        contents, keys = zip(*thread_map(read, range(len(batch)), core_count()), strict=True)
        known = self._known(keys)

        def decode(position: int) -> _Image:
            picture = batch.decoded(position, contents[position])
            image = self._prepared_image(picture, batch.path(position))
            # Any other file is decoded on every run, so that every run has the same notes.
            return image._replace(file_key=keys[position]) if image.stats.is_ordinary else image

        unknown = [position for position, key in enumerate(keys) if key not in known]
        decoded = iter([*thread_map(decode, unknown, core_count())])
        return [_Image(k, PixelStats(), known[k]) if k in known else next(decoded) for k in keys]

    def _prepared_image(self, picture: AnyData, name: str = "an image") -> _Image:
        assert self.pixels is not None
        image, stats = self.pixels.rounded(picture, name)
        key = _key(image.shape, image.tobytes())
        if (vector := self._known([key]).get(key)) is not None:
            return _Image(key, stats, vector)
        return _Image(key, stats, tensors=self._network().preprocessing(image))


def _key(form: object, content: bytes) -> bytes:
    return bytes.fromhex(fingerprint(repr(form), [content]))
