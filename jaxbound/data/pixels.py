"""The one path from an image, in a file or an array and of any type, to what an encoder sees."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxbound.data.pixel_scale import (
    BYTES,
    GIVE_RANGE,
    PixelRange,
    RangeGuess,
    guess_range,
    range_of_type,
    range_text,
    refuse_unusual_range,
    spread_rows,
)
from jaxbound.data.rows import AnyData, Table
from jaxbound.data.thumbnails import stored_pixels

_DIM, _BLACK = 1 / 16, 1.5 / 255  # of white: 12 bits stored in 16, and 1 bit stored in 8
_FAR = 4  # widths of the range
_TEN_BITS = 1023
_GUESSING = threading.Lock()


class PixelStats(NamedTuple):
    """What the reading of one image showed. The defaults are those of an ordinary 8-bit image."""

    pixel_range: PixelRange = BYTES
    num_clipped: int = 0
    brightest: float = 1.0  # from 0 for black to 1 for white
    guessed: bool = False

    @property
    def is_ordinary(self) -> bool:
        """Whether no note could depend on this image."""
        return not (self.num_clipped or self.guessed or self.brightest <= _DIM)


class PixelReader:
    """Reads images on the user's range, or else on their type's, or else on the data's.

    It is safe to share between threads. The data are looked at only if a type has no range.
    """

    def __init__(self, data: AnyData, pixel_range: PixelRange | None) -> None:
        self._data, self._given = data, pixel_range
        self._guess: RangeGuess | None = None

    @property
    def guess(self) -> RangeGuess:
        """The range that the data are written on."""
        with _GUESSING:
            self._guess = self._guess or guess_range(self._data)
            return self._guess

    def shades(self, image: AnyData, name: str = "an image") -> tuple[np.ndarray, PixelStats]:
        """Return an image as (height, width, 1 or 3), from 0 for black to 1 for white."""
        pixels = stored_pixels(image)
        if not np.isfinite(pixels).all():
            raise ValueError(f"{name} has NaN or infinite (non-finite) pixels")
        low, high = pixel_range = self._range_of(pixels)
        shades = (pixels.astype(np.float64) - low) / (high - low)
        num_clipped = int(np.count_nonzero((shades < 0) | (shades > 1)))
        guessed = not (self._given or range_of_type(pixels.dtype))
        return shades.clip(0, 1), PixelStats(pixel_range, num_clipped, shades.max(), guessed)

    def rounded(self, image: AnyData, name: str = "an image") -> tuple[np.ndarray, PixelStats]:
        """Return an image as (height, width, 1 or 3) in 8 bits, as saving it would."""
        pixels = stored_pixels(image)
        if pixels.dtype == np.uint8 and self._range_of(pixels) == BYTES:
            return pixels, PixelStats(brightest=pixels.max() / 255)
        shades, stats = self.shades(pixels, name)
        return np.rint(255 * shades).astype(np.uint8), stats

    def _range_of(self, pixels: np.ndarray) -> PixelRange:
        if self._given is None:
            return range_of_type(pixels.dtype) or self.guess.pixel_range
        white = self._given[1]
        # Such a range is meant for floats or deep integers, and 8-bit images may stand beside them.
        if pixels.dtype == np.uint8 and (white >= _TEN_BITS or white <= 1 < pixels.max()):
            return BYTES
        return self._given

    def check(self, name: str, rows: Table) -> None:
        """Refuse an array that is plainly on another scale than it would be read on."""
        data = self._data
        if isinstance(data, Table) and not (self._given or range_of_type(data.values.dtype)):
            refuse_unusual_range(data)
        images = [*map(stored_pixels, spread_rows(rows))]
        far = [pixels for pixels in images if self._is_far_outside(pixels)]
        if 2 * len(far) > len(images):
            least, most = min(p.min() for p in far), max(p.max() for p in far)
            raise ValueError(
                f"{name} has pixels from {least:g} to {most:g}, far outside "
                f"{range_text(self._range_of(far[0]))}, as when one side is on 0..1 and the other "
                "on 0..255; put both on one scale, and give an unusual one as pixel_range="
            )

    def _is_far_outside(self, pixels: np.ndarray) -> bool:
        low, high = self._range_of(pixels)
        return max(low - float(pixels.min()), float(pixels.max()) - high) > _FAR * (high - low)

    def remarks(
        self, name: str, images: Sequence[PixelStats]
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Return the notes and the warnings on how these images were read."""
        notes, warnings = list[str](), list[str]()
        if any(image.guessed for image in images):
            notes += self.guess.notes
            warnings += self.guess.warnings
        if clipped := [image for image in images if image.num_clipped]:
            notes.append(
                f"{sum(image.num_clipped for image in clipped):,} values, in {len(clipped):,} of "
                f"the {len(images):,} images of {name}, lie outside "
                f"{range_text(clipped[0].pixel_range)}, and the encoder sees them as black or white"
            )
        lightest = max(images, key=lambda image: image.brightest)
        if 0 < lightest.brightest <= _DIM and self._given is None:
            (warnings if lightest.brightest <= _BLACK else notes).append(
                f"the images of {name} are read on {range_text(lightest.pixel_range)}, and so the "
                f"encoder sees them all as nearly black; if they are not, {GIVE_RANGE}"
            )
        return tuple(notes), tuple(warnings)
