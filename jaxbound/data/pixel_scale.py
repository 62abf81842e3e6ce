"""Which scale pixels are written on: 0..1, −1..1 or 0..255. A few rows are enough to tell."""

from typing import Any

import numpy as np

from jaxbound.data.rows import Table
from jaxbound.data.thumbnails import holds_images

Span = tuple[float, float]

_ROWS_READ = 64
_UNIT_PEAK = 4.0  # pixels on 0..1 or −1..1 stay below this, even with noise that was not clipped
_FLAT_PIXELS = 64  # a flat row may be a picture from 8 × 8 up


def pixel_span(rows: Any) -> Span:
    """The least and the greatest value in some rows, spread evenly through all of them."""
    values = rows.values if isinstance(rows, Table) else rows
    positions = np.unique(np.linspace(0, len(values) - 1, _ROWS_READ).astype(int))
    read = (values[int(position)] for position in positions)
    arrays = (
        row if isinstance(getattr(row, "shape", None), tuple) else np.asarray(row) for row in read
    )
    lows, highs = zip(*((float(row.min()), float(row.max())) for row in arrays), strict=True)
    return min(lows), max(highs)


def usual_range(name: str, rows: Any) -> Span:
    """The values of black and of white, for pixels that follow one of the usual conventions."""
    values = rows.values if isinstance(rows, Table) else rows
    if not hasattr(values[0], "dtype"):  # Pillow's images carry their own depth
        return 0, 255
    kind, (low, high) = str(values[0].dtype), pixel_span(rows)
    if kind.endswith(("uint8", "uint16")) and high != 1:  # binary pictures are often kept so
        return (0, 255) if kind.endswith("uint8") or high <= 255 else (0, 65535)
    if low >= -1.75 and high <= 1.75:
        return (-1, 1) if low < -0.75 else (0, 1)
    if _on_byte_scale((low, high)):
        return 0, 255
    raise ValueError(
        f"{name} has pixels from {low:g} to {high:g}, which is none of 0..1, −1..1 and 0..255; "
        "give the values of black and white, as in image_features(..., pixel_range=(0, 16))"
    )


def check_same_scale(data: Any, samples: Any, name: str = "samples") -> None:
    """Refuse pictures on 0..1 or −1..1 against pictures on 0..255. Any other rows pass."""
    pictures = holds_images(data) and holds_images(samples)
    if not (pictures or (_may_be_flat_pictures(data) and _may_be_flat_pictures(samples))):
        return
    spans = pixel_span(data), pixel_span(samples)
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


def _on_byte_scale(span: Span) -> bool:
    return -128 < span[0] < 256 and 32 <= span[1] < 512


def _may_be_flat_pictures(rows: Any) -> bool:
    shape: tuple[int, ...] = getattr(rows, "shape", ())
    unnamed = not getattr(rows, "columns", None)
    return len(shape) == 2 and unnamed and shape[1] >= _FLAT_PIXELS
