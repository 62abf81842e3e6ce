"""The one path from an image, in a file or an array and of any type, to what an encoder sees."""

import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeGuard

import numpy as np
import scipy.special

from jaxbound.data.rows import AnyData, Table
from jaxbound.runtime.checks import real_array

_CHANNELS = (1, 3, 4)
_LONGEST_SIDE = 96

PixelRange = tuple[float, float]  # black and white

UNIT, SIGNED, BYTES, WORDS = (0, 1), (-1, 1), (0, 255), (0, 65535)
GIVE_RANGE = "give the values of black and white as pixel_range= (--pixel-range)"

_USUAL = (UNIT, SIGNED, BYTES, WORDS)  # narrowest first
_ROWS_COMPARED, _ROWS_ASKED = 64, 128
_UNIT_PEAK = 4.0  # pixels on 0..1 or −1..1 stay below this, even with noise that was not clipped
_FLAT_PIXELS = 64  # a flat row may be a picture from 8 × 8 up
_CLEAR = 1e-6  # the chance of a false majority, at which a vote needs no warning
_MOST_TOO_WIDE = 0.05  # of the rows, before a guess that would clip them is in doubt

_DIM, _BLACK = 1 / 16, 1.5 / 255  # of white: 12 bits stored in 16, and 1 bit stored in 8
_FAR = 4  # widths of the range
_TEN_BITS = 1023
_GUESSING = threading.Lock()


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


def chance_of_false_majority(count: int, total: int, choices: int) -> float:
    """Bound the chance that a choice of probability ≤ 1/2 gets ``count`` or more of the votes.

    It is the binomial tail at 1/2, once for each choice.

    >>> chance_of_false_majority(10, 10, 4) == 4 / 2**10
    True
    """
    return min(1.0, choices * float(scipy.special.bdtrc(count - 1, total, 0.5)))


class RangeGuess(NamedTuple):
    """The range that the data are written on, and what a result must say of the guess."""

    pixel_range: PixelRange
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def checked_range(pixel_range: AnyData) -> PixelRange:
    """Return a user's black and white as two floats."""
    ends = real_array("pixel_range", pixel_range).astype(np.float64)
    if ends.shape != (2,) or not -np.inf < ends[0] < ends[1] < np.inf:
        raise ValueError(f"pixel_range must be (black, white), such as (0, 1), got {pixel_range}")
    return float(ends[0]), float(ends[1])


def range_text(pixel_range: PixelRange) -> str:
    """Write a range as in ``0..255``."""
    return "{:g}..{:g}".format(*pixel_range)


def range_of_type(dtype: np.dtype) -> PixelRange | None:
    """Return the range that a type of pixel has by convention, if it has one."""
    return {"b1": UNIT, "u1": BYTES, "u2": WORDS}.get(f"{dtype.kind}{dtype.itemsize}")


def guess_range(data: AnyData) -> RangeGuess:
    """Find the usual range that most images of the data's law are written on.

    Each image votes alone, and the median wins. A clear majority is a fact about the law, which
    other rows would have shown too, so the features stay a fixed map. Any other outcome carries a
    warning. docs/images.md has the argument.
    """
    votes, low, high, guessed = [], math.inf, -math.inf, False
    for pixels in map(stored_pixels, spread_rows(data, _ROWS_ASKED)):
        least, most, typed = float(pixels.min()), float(pixels.max()), range_of_type(pixels.dtype)
        low, high, guessed = min(low, least), max(high, most), guessed or typed is None
        if typed or least or most:  # zeros are the same picture on most ranges
            votes.append(_USUAL.index(typed or _narrowest_range(least, most)))
    winner = sorted(votes)[len(votes) // 2] if votes else 0
    chosen, count = _USUAL[winner], votes.count(winner)
    if not guessed:
        return RangeGuess(chosen)
    if not _fits_a_usual_range(low, high):
        return RangeGuess(chosen, warnings=(_unusual(low, high),))
    return _qualified(chosen, count, sum(vote > winner for vote in votes), len(votes))


def refuse_unusual_range(data: AnyData) -> None:
    """Refuse data that are on none of the usual ranges."""
    low, high = _span(data)
    if not _fits_a_usual_range(low, high):
        raise ValueError(_unusual(low, high))


def _unusual(low: float, high: float) -> str:
    return (
        f"the data has pixels from {low:g} to {high:g}, which is none of 0..1, −1..1, 0..255 and "
        f"0..65535; {GIVE_RANGE}"
    )


def _qualified(chosen: PixelRange, count: int, too_wide: int, total: int) -> RangeGuess:
    """Say how far a range can be trusted that ``count`` of ``total`` images voted for."""
    risk = chance_of_false_majority(count, total, len(_USUAL))
    found = f"pixels are read on {range_text(chosen)}, which {count} of {total} data images suggest"
    if too_wide > _MOST_TOO_WIDE * total or (count < total and risk > _CLEAR):
        doubt = f"{found}; other rows might give other features, which the guarantee does not cover"
        return RangeGuess(chosen, warnings=(f"{doubt}; {GIVE_RANGE}",))
    if chosen == UNIT:  # one range can go without comment: it is the default
        return RangeGuess(chosen)
    # A twentieth more, so that two digits never round it down.
    cost = f"{1.05 * risk:.2g}" if risk > _CLEAR else f"{_CLEAR:g}"
    note = f"{found}; the guess adds up to {cost} to δ, unless you {GIVE_RANGE}"
    return RangeGuess(chosen, notes=(note,))


def _narrowest_range(least: float, most: float) -> PixelRange:
    if most <= _UNIT_PEAK:
        return SIGNED if least < -0.5 else UNIT
    return BYTES if most < 512 else WORDS


def _fits_a_usual_range(low: float, high: float) -> bool:
    on_words = low >= 0 and 512 <= high <= WORDS[1]
    return max(-low, high) <= 1.75 or _on_byte_scale((low, high)) or on_words


def spread_rows(rows: AnyData, count: int = _ROWS_COMPARED) -> Iterator[AnyData]:
    """Yield up to ``count`` rows, from evenly spaced positions."""
    positions = np.unique(np.linspace(0, len(rows) - 1, count).astype(int))
    return (row_at(rows, position) for position in positions)


def _row_spans(rows: AnyData) -> Iterator[PixelRange]:
    for row in spread_rows(rows):
        values = stored_pixels(row) if is_picture(row) else real_array("a row", row)
        yield float(values.min()), float(values.max())


def _span(rows: AnyData) -> PixelRange:
    lows, highs = zip(*_row_spans(rows), strict=True)
    return min(lows), max(highs)


def check_same_scale(data: AnyData, samples: AnyData, name: str = "samples") -> None:
    """Refuse pictures on 0..1 or −1..1 against pictures on 0..255. Any other rows pass."""
    pictures = holds_images(data) and holds_images(samples)
    if not (pictures or (_may_be_flat_pictures(data) and _may_be_flat_pictures(samples))):
        return
    sides = data, samples
    if all(any(most > _UNIT_PEAK for _, most in _row_spans(side)) for side in sides):
        return  # usually after one row of each, so that folders are hardly decoded
    spans = _span(data), _span(samples)
    small, large = sorted(spans, key=lambda span: span[1])
    if pictures:  # samples of one shade are a poor model, and not a mistake of scale
        mixed = small[0] < small[1] and max(-small[0], small[1]) <= _UNIT_PEAK
    else:  # these may be any numbers, so both sides must fill their range and stay inside it
        mixed = (
            -1 <= small[0] <= 0.1 and 0.5 < small[1] <= 1 and 0 <= large[0] < 200 < large[1] <= 255
        )
    if mixed and _on_byte_scale(large):
        shown = [f"{low:.3g} to {high:.3g}" for low, high in spans]
        raise ValueError(
            f"the data's pixels run from {shown[0]}, and those of {name} from {shown[1]}: one side "
            "is on a 0..1 (or −1..1) scale and the other on 0..255; put both on one scale"
        )


def _on_byte_scale(span: PixelRange) -> bool:
    return -128 < span[0] < 256 and 32 <= span[1] < 512


def _may_be_flat_pictures(rows: AnyData) -> bool:
    shape: tuple[int, ...] = getattr(rows, "shape", ())
    unnamed = not getattr(rows, "columns", None)
    return len(shape) == 2 and unnamed and shape[1] >= _FLAT_PIXELS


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
