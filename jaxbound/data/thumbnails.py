"""Small 8-bit pictures of rows that are images, for people to look at."""

from collections.abc import Iterable
from typing import Any

import numpy as np

_CHANNELS = (1, 3, 4)
_LONGEST_SIDE = 96


def is_image(shape: tuple[int, ...]) -> bool:
    """Whether a row of this shape is a picture: grey, or with its channels first or last."""
    return len(shape) == 2 or (len(shape) == 3 and bool({shape[0], shape[2]} & {*_CHANNELS}))


def holds_images(rows: Any) -> bool:
    """Whether an array, a table, or a sequence such as a folder holds pictures."""
    first = _row(rows, 0)
    return hasattr(first, "convert") or is_image(tuple(getattr(first, "shape", ())))


def channels_last(image: np.ndarray) -> np.ndarray:
    if image.ndim == 2:
        return image[..., None]
    return image if image.shape[2] in _CHANNELS else np.moveaxis(image, 0, -1)


def value_span(rows: Any, index: Iterable[int]) -> tuple[float, float]:
    """The values to draw as black and as white, judging by these rows."""
    pictures = [_pixels(rows, position) for position in index]
    return min(float(p.min()) for p in pictures), max(float(p.max()) for p in pictures)


def thumbnails(rows: Any, index: Iterable[int], span: tuple[float, float]) -> list[np.ndarray]:
    """Arrays of shape (height, width, 1 or 3), with ``span`` stretched from black to white."""
    low, high = span
    shades = ((_pixels(rows, position) - low) / (high - low or 1.0) for position in index)
    return [np.rint(255 * shade.clip(0, 1)).astype(np.uint8) for shade in shades]


def _row(rows: Any, position: int) -> Any:
    return getattr(rows, "values", rows)[int(position)]


def _pixels(rows: Any, position: int) -> np.ndarray:
    row = _row(rows, position)
    if hasattr(row, "convert") and row.mode[0] not in "IF":  # Pillow; deep grey has no RGB form
        row = row.convert("RGB")
    image = channels_last(np.asarray(row, np.float64))[..., :3]
    stride = -(-max(image.shape[:2]) // _LONGEST_SIDE)
    return image[::stride, ::stride]
