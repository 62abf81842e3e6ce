"""Which values stand for black and white, where the pixels' type does not say."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxbound.data.rows import AnyData
from jaxbound.data.thumbnails import holds_images, is_picture, row_at, stored_pixels
from jaxbound.runtime.checks import real_array
from jaxbound.stats.majority import chance_of_false_majority

PixelRange = tuple[float, float]  # black and white

UNIT, SIGNED, BYTES, WORDS = (0, 1), (-1, 1), (0, 255), (0, 65535)
GIVE_RANGE = "give the values of black and white as pixel_range= (--pixel-range)"

_USUAL = (UNIT, SIGNED, BYTES, WORDS)  # narrowest first
_ROWS_COMPARED, _ROWS_ASKED = 64, 128
_UNIT_PEAK = 4.0  # pixels on 0..1 or −1..1 stay below this, even with noise that was not clipped
_FLAT_PIXELS = 64  # a flat row may be a picture from 8 × 8 up
_CLEAR = 1e-6  # the chance of a false majority, at which a vote needs no warning
_MOST_TOO_WIDE = 0.05  # of the rows, before a guess that would clip them is in doubt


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
