"""Image encoders as feature maps: any picture becomes 8-bit RGB, and then a cached unit vector."""

import dataclasses
import hashlib
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from jaxbound.data.features import AnyRows, Encoder, is_folder
from jaxbound.data.pixel_scale import Span, pixel_span, usual_range
from jaxbound.data.rows import Table
from jaxbound.data.thumbnails import channels_last, holds_images, is_image
from jaxbound.pretrained.feature_cache import FeatureCache
from jaxbound.pretrained.image_network import ImageNetwork
from jaxbound.runtime.atomic import PathLike
from jaxbound.runtime.checks import check_count, optional_module, real_array
from jaxbound.runtime.chunks import chunks
from jaxbound.runtime.threads import core_count, thread_map

if TYPE_CHECKING:
    from PIL.Image import Image

_MAX_SIZE, _MAX_BATCH = 4096, 2**16
_BYTES = 0, 255


def image_features(
    name: PathLike,
    size: int | None = None,
    *,
    pixel_range: Span | None = None,
    batch_size: int = 64,
    device: Any = None,
    cache: bool | PathLike = True,
) -> "ImageEncoder":
    """A pretrained image encoder, to pass as ``features=``. Its vectors have unit length.

    Each image is rounded to 8-bit RGB, as saving it would do, and goes through the encoder's own
    resizing, cropping and normalisation. The result can also be called on a batch of images.

    Args:
        name: a folder or a Hugging Face Hub name, such as ``"facebook/dinov2-small"``.
        size: the side in pixels at which the network sees an image; by default its own.
        pixel_range: the values of black and white in arrays. By default 0..1, −1..1 or 0..255,
            whichever the data are written on; the samples are read on the same scale.
        device: where PyTorch runs the network; an accelerator if there is one.
        cache: a folder that keeps vectors by content and encoder; ``True`` for
            ``~/.cache/jaxbound/features``, or ``False`` for none.
    """
    if not isinstance(name, str | os.PathLike):
        raise ValueError(f"name must be a folder or a hub name, got {type(name).__name__}")
    if not isinstance(cache, bool | str | os.PathLike):
        raise ValueError(f"cache must be True, False or a folder, got {cache!r}")
    size = None if size is None else check_count("size", size, _MAX_SIZE)
    batch_size = check_count("batch_size", batch_size, _MAX_BATCH)
    pixel_range = None if pixel_range is None else _checked_range(pixel_range)
    network = ImageNetwork(os.fspath(name), size, device)
    title = os.fspath(name) + (f" at {size} pixels" if size else "")
    return ImageEncoder(
        title, batch_size, pixel_range, network, FeatureCache(cache, network.digest)
    )


def _checked_range(pixel_range: Any) -> Span:
    ends = real_array("pixel_range", pixel_range).astype(np.float64)
    if ends.shape != (2,) or not -np.inf < ends[0] < ends[1] < np.inf:
        raise ValueError(f"pixel_range must be (black, white), such as (0, 1), got {pixel_range}")
    return float(ends[0]), float(ends[1])


@dataclasses.dataclass(eq=False)
class ImageEncoder(Encoder):
    """What :func:`image_features` returns."""

    name: str = dataclasses.field()
    batch_size: int = dataclasses.field()
    pixel_range: Span | None = dataclasses.field()
    _network: ImageNetwork = dataclasses.field(repr=False)
    _cache: FeatureCache = dataclasses.field(repr=False)

    unit_length = True

    def for_data(self, data: AnyRows) -> Self:
        _check_images("data", data)
        span = self.pixel_range or (_BYTES if is_folder(data) else usual_range("data", data))
        return dataclasses.replace(self, pixel_range=span)

    def admit(self, name: str, rows: AnyRows) -> AnyRows:
        _check_images(name, rows)
        return self._noting_clipped(name, rows) if isinstance(rows, Table) else rows

    def unseen(self, folder: Sequence[Any]) -> Iterator[int]:
        for start in range(0, len(folder), self.batch_size):
            keys = self._keys(folder[start : start + self.batch_size])
            known = self._cache.read(keys)
            yield from (start + at for at, key in enumerate(keys) if key not in known)

    def _noting_clipped(self, name: str, table: Table) -> Table:
        low, high = self.pixel_range or usual_range(name, table)
        least, most = pixel_span(table)
        if max(low - least, most - high) > 4 * (high - low):
            raise ValueError(
                f"{name} has pixels from {least:g} to {most:g}, far outside {low:g}..{high:g}, as "
                "when one side is on 0..1 and the other on 0..255; put both on one scale, and give "
                "an unusual one as pixel_range="
            )
        parts = (table.values[part] for part in chunks(len(table), table.values[0].size))
        outside = sum(int(((part < low) | (part > high)).sum()) for part in parts)
        note = (
            f"{outside:,} of the {table.values.size:,} values of {name} lie outside "
            f"{low:g}..{high:g}, and the encoder sees them as black or white"
        )
        return (
            table.derived(notes=(*table.notes, note))
            if outside and note not in table.notes
            else table
        )

    def encode(self, batch: Any) -> np.ndarray:
        if hasattr(batch, "shape"):
            batch = np.asarray(batch)
        keys = self._keys(batch)
        known = self._cache.read(keys)
        new = {key: position for position, key in enumerate(keys) if key not in known}
        if new:
            prepared = thread_map(
                lambda position: self._network.prepare(self._rgb(batch[position])),
                new.values(),
                core_count(),
            )
            computed = dict(zip(new, self._network(prepared), strict=True))
            self._cache.write(computed)
            known |= computed
        return np.stack([known[key] for key in keys])

    def _keys(self, batch: Sequence[Any]) -> list[bytes]:
        if is_folder(batch):  # by the file's bytes, so that a known image is not even decoded
            scale = np.array(self.pixel_range or _BYTES, float).tobytes()
            contents = (scale + batch.content(i) for i in range(len(batch)))  # type: ignore[attr-defined]
        else:
            contents = (repr(i.size).encode() + i.tobytes() for i in map(self._rgb, batch))
        return [hashlib.sha256(content).digest() for content in contents]

    def _rgb(self, image: Any) -> "Image":
        span = self.pixel_range or _BYTES
        if hasattr(image, "convert"):
            if image.mode[0] not in "IF":
                return image.convert("RGB")
            if image.mode[0] == "I":  # 16-bit grey, which Pillow would clip and not scale
                span = 0, 65535
        pixels = channels_last(real_array("an image", image))
        if not np.isfinite(pixels).all():
            raise ValueError("an image has NaN or infinite (non-finite) pixels")
        if pixels.dtype != np.uint8 or span != _BYTES:
            shades = (pixels.astype(np.float64) - span[0]) * (255 / (span[1] - span[0]))
            pixels = np.rint(shades.clip(0, 255)).astype(np.uint8)
        planes = pixels[..., 0] if pixels.shape[2] == 1 else pixels[..., :3]
        return optional_module("PIL.Image", "features").fromarray(planes).convert("RGB")


def _check_images(name: str, rows: AnyRows) -> None:
    if isinstance(rows, list):
        good = all(hasattr(row, "convert") or is_image(getattr(row, "shape", ())) for row in rows)
    else:
        good = is_folder(rows) or holds_images(rows)
    if not good:
        got = f"shape {rows.shape}" if isinstance(rows, Table) else "other rows"
        raise ValueError(
            f"an image encoder needs {name} as (n, height, width), with or without 1, 3 or 4 "
            f"channels before or after, or as a list or folder of images; got {got}"
        )
