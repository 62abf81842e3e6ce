"""Which rows are images, and small 8-bit pictures of them for people to look at."""

from collections.abc import Iterable
from typing import Any, Protocol, TypeGuard

import numpy as np

from jaxbound.data.rows import AnyData
from jaxbound.runtime.checks import real_array

_CHANNELS = (1, 3, 4)
_LONGEST_SIDE = 96


class ImageFiles(Protocol):
    """Images that are read and decoded one at a time, as :func:`image_folder` returns them."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int) -> AnyData: ...
    def path(self, index: int) -> str: ...
    def content(self, index: int) -> bytes: ...
    def decoded(self, index: int, content: bytes) -> AnyData: ...


def is_image(shape: tuple[int, ...]) -> bool:
    """Tell whether a row of this shape is a picture: grey, or with its channels first or last."""
    return len(shape) == 2 or (len(shape) == 3 and bool({shape[0], shape[2]} & {*_CHANNELS}))


def is_picture(row: AnyData) -> bool:
    """Tell whether one row is a Pillow image, or an array in the shape of one."""
    return hasattr(row, "convert") or is_image(tuple(getattr(row, "shape", ())))


def holds_images(rows: AnyData) -> bool:
    """Tell whether an array, a table, or a sequence such as a folder holds pictures."""
    return is_folder(rows) or is_picture(row_at(rows, 0))


def is_folder(rows: AnyData) -> TypeGuard[ImageFiles]:
    """Tell whether these are image files, which are decoded one at a time."""
    return callable(getattr(type(rows), "content", None))


def row_at(rows: AnyData, position: int) -> AnyData:
    """Return one row of a table, an array or a sequence."""
    indexed: Any = getattr(rows, "values", rows)
    return indexed[int(position)]


def channels_last(image: np.ndarray) -> np.ndarray:
    """View one picture as (height, width, channels)."""
    if image.ndim == 2:
        return image[..., None]
    return image if image.shape[2] in _CHANNELS else np.moveaxis(image, 0, -1)


def stored_pixels(image: AnyData) -> np.ndarray:
    """Return a picture's values in their own type, as (height, width, 1 or 3), without alpha."""
    # Pillow's deep greys, I and F, would be clipped by a conversion.
    if hasattr(image, "convert") and image.mode not in ("L", "RGB") and image.mode[0] not in "IF":
        image = image.convert("RGB")
    return channels_last(real_array("an image", image))[..., :3]


def value_span(rows: AnyData, index: Iterable[int]) -> tuple[float, float]:
    """Return the values to draw as black and as white, judging by these rows."""
    pictures = [_reduced(rows, position) for position in index]
    return min(float(p.min()) for p in pictures), max(float(p.max()) for p in pictures)


def thumbnails(rows: AnyData, index: Iterable[int], span: tuple[float, float]) -> list[np.ndarray]:
    """Make arrays of shape (height, width, 1 or 3), with ``span`` stretched from black to white."""
    low, high = span
    shades = ((_reduced(rows, position) - low) / (high - low or 1.0) for position in index)
    return [np.rint(255 * shade.clip(0, 1)).astype(np.uint8) for shade in shades]


def _reduced(rows: AnyData, position: int) -> np.ndarray:
    image = stored_pixels(row_at(rows, position))
    stride = -(-max(image.shape[:2]) // _LONGEST_SIDE)
    return image[::stride, ::stride].astype(np.float64)
