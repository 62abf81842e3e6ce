"""The one path from an image, in a file or an array and of any type, to what an encoder sees."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from jaxbound.data.rows import AnyData, Table
from jaxbound.runtime.checks import real_array


class PixelRange(NamedTuple):
    """The values of black and of white."""

    black: float
    white: float

    @classmethod
    def of(cls, given: AnyData) -> Self:
        ends = real_array("pixel_range", given).astype(np.float64)
        if ends.shape != (2,) or not -np.inf < ends[0] < ends[1] < np.inf:
            raise ValueError(f"pixel_range must be (black, white), such as (0, 1), got {given}")
        return cls(*ends.tolist())

    def excess(self, pixels: np.ndarray) -> float:
        """Return how far the pixels reach outside the range, in widths of it."""
        low, high = self
        return max(low - float(pixels.min()), float(pixels.max()) - high) / (high - low)

    def __str__(self) -> str:
        return f"{self.black:g}..{self.white:g}"


UNIT, BYTES = PixelRange(0, 1), PixelRange(0, 255)
_RANGE_OF_TYPE = {"b1": UNIT, "u1": BYTES, "u2": PixelRange(0, 65535)}
_GIVE_RANGE = "give black and white as image_features(..., pixel_range=)"

_CHANNELS = (1, 3, 4)
_THUMBNAIL_SIDE = 96
_ROWS_CHECKED = 64
_UNIT_PEAK = 4.0  # pixels on 0..1 or −1..1 stay below this, even with noise that was not clipped
_FLAT_PIXELS = 64  # a flat row may be a picture from 8 × 8 up
_DIM, _BLACK = 1 / 16, 1.5 / 255  # of white: 12 bits stored in 16, and 1 bit stored in 8
_OVERSHOOT, _FAR = 0.5, 4  # widths of the range, by default and for a range that was given
_TEN_BITS = 1023


def is_image(shape: tuple[int, ...]) -> bool:
    """Tell whether a row of this shape is a picture: grey, or with its channels first or last."""
    return len(shape) == 2 or (len(shape) == 3 and bool({shape[0], shape[2]} & {*_CHANNELS}))


def _is_picture(row: AnyData) -> bool:
    """Tell whether one row is a Pillow image, or an array in the shape of one."""
    return hasattr(row, "convert") or is_image(tuple(getattr(row, "shape", ())))


def holds_images(rows: AnyData) -> bool:
    """Tell whether an array, a table, or a sequence such as a folder holds pictures."""
    return is_folder(rows) or _is_picture(_row_at(rows, 0))


def is_folder(rows: AnyData) -> bool:
    """Tell whether these are image files, which are decoded one at a time."""
    return callable(getattr(type(rows), "content", None))


def _row_at(rows: AnyData, position: int) -> AnyData:
    """Return one row of a table, an array or a sequence."""
    indexed: AnyData = getattr(rows, "values", rows)
    return indexed[int(position)]


def _spread_rows(rows: AnyData) -> Iterator[AnyData]:
    """Yield a few rows, from evenly spaced positions."""
    positions = np.unique(np.linspace(0, len(rows) - 1, _ROWS_CHECKED).astype(int))
    return (_row_at(rows, position) for position in positions)


def channels_last(image: np.ndarray) -> np.ndarray:
    """View one picture as (height, width, channels)."""
    if image.ndim == 2:
        return image[..., None]
    return image if image.shape[2] in _CHANNELS else np.moveaxis(image, 0, -1)


def _stored_pixels(image: AnyData) -> np.ndarray:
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
    image = _stored_pixels(_row_at(rows, position))
    stride = -(-max(image.shape[:2]) // _THUMBNAIL_SIDE)
    return image[::stride, ::stride].astype(np.float64)


def _row_spans(rows: AnyData) -> Iterator[tuple[float, float]]:
    for row in _spread_rows(rows):
        values = _stored_pixels(row) if _is_picture(row) else real_array("a row", row)
        yield float(values.min()), float(values.max())


def check_same_scale(data: AnyData, samples: AnyData, name: str = "samples") -> None:
    """Refuse pictures on 0..1 or −1..1 against pictures on 0..255. Any other rows pass."""
    sides, pictures = (data, samples), holds_images(data) and holds_images(samples)
    if not (pictures or all(map(_may_be_flat_pictures, sides))):
        return
    if all(any(most > _UNIT_PEAK for _, most in _row_spans(side)) for side in sides):
        return  # usually after one row of each, so that folders are hardly decoded
    spans = [(min(ends), max(ends)) for ends in (sum(_row_spans(side), ()) for side in sides)]
    small, large = sorted(spans, key=lambda span: span[1])
    if pictures:  # samples of one shade are a poor model, and not a mistake of scale
        mixed = small[0] < small[1] and max(-small[0], small[1]) <= _UNIT_PEAK
    else:  # these may be any numbers, so both sides must fill their range and stay inside it
        mixed = (
            -1 <= small[0] <= 0.1 and 0.5 < small[1] <= 1 and 0 <= large[0] < 200 < large[1] <= 255
        )
    if mixed and -128 < large[0] < 256 and 32 <= large[1] < 512:  # roughly 0..255
        shown = [f"{low:.3g} to {high:.3g}" for low, high in spans]
        raise ValueError(
            f"the data's pixels run from {shown[0]}, and those of {name} from {shown[1]}: one side "
            "is on a 0..1 (or −1..1) scale and the other on 0..255; put both on one scale"
        )


def _may_be_flat_pictures(rows: AnyData) -> bool:
    shape: tuple[int, ...] = getattr(rows, "shape", ())
    unnamed = not getattr(rows, "columns", None)
    return len(shape) == 2 and unnamed and shape[1] >= _FLAT_PIXELS


class PixelStats(NamedTuple):
    """What the reading of one image showed. The defaults are those of an ordinary 8-bit image."""

    pixel_range: PixelRange = BYTES
    num_clipped: int = 0
    brightest: float = 1.0  # from 0 for black to 1 for white

    @property
    def is_ordinary(self) -> bool:
        """Whether no note could depend on this image."""
        return not self.num_clipped and self.brightest > _DIM


class PixelReader:
    """Reads images on ``pixel_range``, or else on a range that their type fixes.

    No pixel's value chooses the range, so the features are a fixed map.
    """

    def __init__(self, data: AnyData, pixel_range: PixelRange | None) -> None:
        self._data, self._given = data, pixel_range

    def shades(self, image: AnyData, name: str = "an image") -> tuple[np.ndarray, PixelStats]:
        """Return an image as (height, width, 1 or 3), from 0 for black to 1 for white."""
        pixels = _stored_pixels(image)
        if not np.isfinite(pixels).all():
            raise ValueError(f"{name} has NaN or infinite (non-finite) pixels")
        low, high = pixel_range = self._range_of(image, pixels, name)
        if self._given is None and pixel_range == UNIT and UNIT.excess(pixels) > _OVERSHOOT:
            raise ValueError(
                f"{name} has pixels from {pixels.min():g} to {pixels.max():g}, and floats are read "
                f"on 0..1; put data and samples on one scale, and {_GIVE_RANGE}"
            )
        shades = (pixels.astype(np.float64) - low) / (high - low)
        num_clipped = int(np.count_nonzero((shades < 0) | (shades > 1)))
        return shades.clip(0, 1), PixelStats(pixel_range, num_clipped, shades.max())

    def rounded(self, image: AnyData, name: str = "an image") -> tuple[np.ndarray, PixelStats]:
        """Return an image as (height, width, 1 or 3) in 8 bits, as saving it would."""
        pixels = _stored_pixels(image)
        if pixels.dtype == np.uint8 and self._range_of(image, pixels, name) == BYTES:
            return pixels, PixelStats(brightest=pixels.max() / 255)
        shades, stats = self.shades(image, name)
        return np.rint(255 * shades).astype(np.uint8), stats

    def check(self, name: str, rows: Table) -> None:
        """Refuse an array that is plainly on another scale than it would be read on."""
        images = [*map(_stored_pixels, _spread_rows(rows))]
        ranges = [self.shades(pixels, name)[1].pixel_range for pixels in images]
        far = [p for p, ends in zip(images, ranges, strict=True) if ends.excess(p) > _FAR]
        if 2 * len(far) > len(images):
            raise ValueError(
                f"{name} has pixels from {far[0].min():g} to {far[0].max():g}, far outside "
                f"{ranges[0]}; put both on one scale, and {_GIVE_RANGE}"
            )

    def remarks(
        self, name: str, images: Sequence[PixelStats]
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Return the notes and the warnings on how these images were read."""
        notes, warnings = list[str](), list[str]()
        if clipped := [image for image in images if image.num_clipped]:
            notes.append(
                f"{sum(image.num_clipped for image in clipped):,} values, in {len(clipped):,} of "
                f"the {len(images):,} images of {name}, lie outside "
                f"{clipped[0].pixel_range}, and the encoder sees them as black or white"
            )
        lightest = max(images, key=lambda image: image.brightest)
        if 0 < lightest.brightest <= _DIM and self._given is None:
            (warnings if lightest.brightest <= _BLACK else notes).append(
                f"the images of {name} are read on {lightest.pixel_range}, and so the "
                f"encoder sees them all as nearly black; if they are not, {_GIVE_RANGE}"
            )
        return tuple(notes), tuple(warnings)

    @functools.cached_property
    def first_image(self) -> np.ndarray:
        return _stored_pixels(_row_at(self._data, 0))

    def _range_of(self, image: AnyData, pixels: np.ndarray, name: str) -> PixelRange:
        dtype = pixels.dtype
        if self._given is not None:
            # A range that is meant for floats or deep integers leaves 8-bit images as they are.
            other = self._given.white >= _TEN_BITS or self._given.white <= 1 < pixels.max()
            return BYTES if dtype == np.uint8 and other else self._given
        if typed := _RANGE_OF_TYPE.get(f"{dtype.kind}{dtype.itemsize}"):
            return typed
        # A model of 8-bit images gives floats in their units. A file stands for itself.
        if not hasattr(image, "convert") and self.first_image.dtype == np.uint8:
            return BYTES
        if dtype.kind != "f":
            raise ValueError(f"{name} has {dtype} pixels, which have no usual range; {_GIVE_RANGE}")
        return UNIT
