"""Image encoders as feature maps: any picture becomes 8-bit RGB, and then a cached unit vector."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib.util
import inspect
import itertools
import json
import math
import os
import sqlite3
import threading
import warnings
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxbound.data.rows import AnyData, Table
from jaxbound.diffusion import torch_network
from jaxbound.diffusion.torch_network import TorchDevice, is_torch_module
from jaxbound.images.features import CheckedRows, Encoder, FeatureBatch, ModuleEncoder
from jaxbound.images.model_files import INDEXES, TRANSFORMERS_STEM, ModelFiles
from jaxbound.images.pixels import PixelRange, PixelReader, PixelStats, holds_images, is_folder
from jaxbound.runtime.checks import check_count, optional_module, refuse_unused
from jaxbound.runtime.devices import leave_room_for_torch
from jaxbound.runtime.files import PathLike, cache_folder
from jaxbound.runtime.host import core_count, thread_map
from jaxbound.runtime.storage import fingerprint

if TYPE_CHECKING:
    import torch
    import transformers

_CONVNEXT_WARPS_FROM = 384  # ConvNeXt's processor, which ResNets use, crops only below this size

Tensors = Mapping[str, "torch.Tensor"]  # what the preprocessing makes of one image
_WAIT_SECONDS = 60  # for another process that is writing
_DESCRIPTION = b"description"  # the key of an encoder's size and preprocessing in its cache
_CONFIGS = ("config.json", "preprocessor_config.json", "processor_config.json")
_LIBRARIES = ("transformers", "torchvision", "timm", "pillow")  # whose versions decide a vector
_LOADING = threading.Lock()
_MAX_SIZE, _MAX_BATCH = 4096, 2**16


class Preprocessing:
    """Makes a network's tensors from 8-bit pixels. At any size it crops the same region.

    Attributes:
        size: the side that the network sees, if one was asked for: that, in whole patches.
    """

    def __init__(
        self, name: str, processor: transformers.BaseImageProcessor, size: int | None, patch: int
    ) -> None:
        self._processor, self._patch, self._asked = processor, patch, size
        self._pillow = optional_module("PIL.Image", "features")
        self.size = None if size is None else self._in_whole_patches(size)
        if type(processor).__name__.startswith("ConvNext") and processor.do_resize:
            # It crops or warps by the size. A plain processor keeps its own choice at any size.
            side = self.size or processor.size["shortest_edge"]
            crops = processor.size["shortest_edge"] < _CONVNEXT_WARPS_FROM
            outer = {"shortest_edge": int(side / processor.crop_pct)} if crops else _square(side)
            plain = {"size": outer, "crop_size": _square(side), "do_center_crop": crops}
            kind = optional_module("transformers", "features").BitImageProcessor
            self._processor = kind(**processor.to_dict() | plain)
        if self.size is not None:
            self._scale_to(name, self.size)

    def __call__(self, pixels: np.ndarray) -> Tensors:
        """Prepare one image alone: some processors pad to the batch, which ties its rows."""
        image = self._pillow.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        return self._processor(images=[image.convert("RGB")], return_tensors="pt")

    def __str__(self) -> str:
        processor, steps = self._processor, list[str]()
        resize, crop = self._geometry()
        if timm := getattr(processor, "data_config", None):
            method, mean, spread = timm["interpolation"], timm["mean"], timm["std"]
        else:
            resample = getattr(processor, "resample", None)
            method = getattr(resample, "name", None) or self._pillow.Resampling(resample or 0).name
            normalises = getattr(processor, "do_normalize", False)
            mean, spread = (processor.image_mean, processor.image_std) if normalises else (0, 1)
        if resize:
            steps.append(f"{method.lower()} resize to {_sides_text(resize)}")
        if crop:
            steps.append(f"centre crop to {_sides_text(crop)}")
        if self.size != self._asked:
            steps[-1] += f" (size={self._asked} in whole patches of {self._patch})"
        rescales = getattr(processor, "do_rescale", True)
        white = 255 * getattr(processor, "rescale_factor", 1 / 255) if rescales else 255
        mean, spread = ("/".join(f"{v:.4g}" for v in np.ravel(own)) for own in (mean, spread))
        return ", ".join([*steps, f"range 0..{white:.4g} less mean {mean} over std {spread}"])

    def _in_whole_patches(self, side: float) -> int:
        return self._patch * math.ceil(round(side) / self._patch)

    def _geometry(self) -> tuple[dict[str, int], dict[str, int]]:
        """Return the sides that an image is resized to, and those that it is then cropped to."""
        processor = self._processor
        if timm := getattr(processor, "data_config", None):
            side = timm["input_size"][-1]
            outer = int(side / timm["crop_pct"])
            squashes = timm.get("crop_mode") == "squash"
            return _square(outer) if squashes else {"shortest_edge": outer}, _square(side)
        resize = _sides(processor.size) if getattr(processor, "do_resize", False) else {}
        crop = _sides(processor.crop_size) if getattr(processor, "do_center_crop", False) else {}
        return resize, crop

    def _scale_to(self, name: str, size: int) -> None:
        """Scale the processor's resize and its crop alike."""
        processor, (resize, crop) = self._processor, self._geometry()
        if timm := getattr(processor, "data_config", None):
            self._processor = type(processor)(timm | {"input_size": (3, size, size)})
            return
        if not resize:
            raise ValueError(f"the preprocessing of {name} does not resize images; leave size out")
        settings = ("size", "crop_size") if crop else ("size",)
        factor = size / min(_sides(getattr(processor, settings[-1])).values())
        for key in settings:
            whole = self._in_whole_patches if key == settings[-1] else round
            sides = getattr(processor, key)
            scaled = {edge: whole(factor * length) for edge, length in _sides(sides).items()}
            setattr(processor, key, type(sides)(**scaled))


def _square(side: int) -> dict[str, int]:
    return {"height": side, "width": side}


def _sides(sides: Mapping[str, int | None] | None) -> dict[str, int]:
    return {edge: length for edge, length in dict(sides or {}).items() if length}


def _sides_text(sides: Mapping[str, int]) -> str:
    if sides.keys() == {"height", "width"}:
        return f"{sides['height']} × {sides['width']}"
    return " and ".join(f"{edge.replace('_', ' ')} {length}" for edge, length in sides.items())


class ImageNetwork:
    """Maps prepared images to features. No pickle is read, and no code of the model's own runs.

    Attributes:
        preprocessing: what prepares an image.
        pooling: which of the network's outputs is the feature vector, in words.
    """

    def __init__(
        self, name: str, folder: Path, variant: str | None, size: int | None, device: TorchDevice
    ) -> None:
        pillow = optional_module("PIL.Image", "features")
        self._torch = optional_module("torch", "features")
        self._device = torch_network.best_device(device)
        processor, self._model, missing = _load(name, folder, variant)
        # A classifier's checkpoint has no pooler, and transformers would fill one in at random.
        self._pools = not any("pooler" in key for key in missing)
        if lacking := sorted(k for k in missing if "pooler" not in k and "mask_token" not in k):
            raise ValueError(f"the weights of {name} lack {lacking[:3]}")
        torch_network.refuse_batch_statistics(name, self._model)
        self._model.to(self._device)
        self._forward = getattr(self._model, "get_image_features", self._model.forward)
        layers = (part for part in self._model.modules() if isinstance(part, self._torch.nn.Conv2d))
        first: Any = next(layers, None)  # if it cuts patches, it drops any remainder
        cuts = first is not None and first.kernel_size == first.stride and first.padding == (0, 0)
        self.preprocessing = Preprocessing(name, processor, size, first.stride[0] if cuts else 1)
        interpolates = "interpolate_pos_encoding" in inspect.signature(self._forward).parameters
        self._options = {"interpolate_pos_encoding": True} if size and interpolates else {}
        pixels = np.asarray(pillow.radial_gradient("L"))[..., None]
        try:
            features = self([self.preprocessing(pixels)] * 2)[:, :-1]
        except (RuntimeError, ValueError, TypeError, AttributeError) as error:
            raise ValueError(f"{name} cannot embed an image of this size: {error}") from None
        if not np.linalg.norm(features - features[0]) <= 1e-3:
            raise ValueError(f"{name} returns NaN, zeros or random features; use another encoder")

    def __call__(self, prepared: Iterable[Tensors]) -> np.ndarray:
        """Return for each image its features scaled to unit length, and last their raw length."""
        batches = itertools.groupby(prepared, lambda inputs: [v.shape for v in inputs.values()])
        return np.concatenate([self._run([*batch]) for _, batch in batches])

    def _run(self, batch: list[Tensors]) -> np.ndarray:
        torch = self._torch
        inputs = {key: torch.cat([one[key] for one in batch]).to(self._device) for key in batch[0]}
        with torch_network.running(self._model, self._device), torch.inference_mode():
            self.pooling, pooled = self._pooled(self._forward(**inputs, **self._options))
            vectors = pooled.flatten(1)
            lengths = vectors.norm(dim=1, keepdim=True)
            return torch.cat([vectors / lengths, lengths], dim=1).cpu().numpy()

    def _pooled(self, output: transformers.utils.ModelOutput) -> tuple[str, torch.Tensor]:
        if self._torch.is_tensor(output):
            return "the image embedding", output
        if self._pools and getattr(output, "pooler_output", None) is not None:
            return "the pooled output", output.pooler_output
        states = output.last_hidden_state
        if states.ndim == 4 or self._pools:
            return "the mean over positions", states.mean(dim=(2, 3) if states.ndim == 4 else 1)
        return "the class token", states[:, 0]  # what the pooler would read


def _load(
    name: str, folder: Path, variant: str | None
) -> tuple[transformers.BaseImageProcessor, torch.nn.Module, set[str]]:
    transformers = optional_module("transformers", "features")
    try:
        processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        model, loading = transformers.AutoModel.from_pretrained(
            folder,
            variant=variant,
            trust_remote_code=False,
            use_safetensors=True,
            dtype=optional_module("torch", "features").float32,
            output_loading_info=True,
        )
    except Exception as error:  # the loaders' errors share no narrower base
        reason = str(error).strip().partition("\n")[0][:200]
        # transformers says what it lacks in an ImportError or a ValueError, by version and model.
        asked = (package for package in ("timm", "torchvision") if package in str(error).lower())
        if needed := [package for package in asked if importlib.util.find_spec(package) is None]:
            raise ImportError(
                f"the image encoder {name} needs more than the features extra; run: pip install "
                f"{' '.join(needed)}"
            ) from None
        raise ValueError(
            f"cannot load the image encoder {name}: it must be in transformers' format, with a "
            f"preprocessor_config.json ({type(error).__name__}: {reason})"
        ) from None
    return processor, model, set(loading["missing_keys"])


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
            with contextlib.closing(sqlite3.connect(self._path, _WAIT_SECONDS)) as store, store:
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
