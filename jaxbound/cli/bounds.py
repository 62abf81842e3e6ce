"""The text of --bounds as a domain."""

import math
import re
from pathlib import Path

import numpy as np

from jaxbound.data.domain import Box
from jaxbound.data.rows import Table
from jaxbound.tables.names import Columns, column_positions

_EXAMPLE = "write --bounds=-1:1, or by column --bounds lon=-180:180,lat=-90:90"
# A name may hold commas and equals signs: it runs up to the "=" that a range follows.
_NAMED = re.compile(r"(.+?)=([^=:,]*:[^=:,]*)(?:,|$)", re.DOTALL)


def parse_range(option: str, text: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.split(":"))
    except ValueError:
        raise ValueError(f"{option}: {text!r} is not LOW:HIGH; {_EXAMPLE}") from None
    if not -math.inf < low <= high < math.inf:
        raise ValueError(f"{option}: {text!r} must be finite, with LOW at most HIGH")
    return low, high


def parse_bounds(text: str, shape: tuple[int, ...], columns: Columns) -> tuple[Box, Columns]:
    """The box, and the column order that it follows."""
    text = text.strip().rstrip(",")
    named = list(_NAMED.finditer(text))
    if named and "".join(match[0] for match in named) != text:
        raise ValueError(f"--bounds: cannot read {text!r}; {_EXAMPLE}")
    parts = [match[2] for match in named] or text.split(",")
    ranges = np.array([parse_range("--bounds", part) for part in parts])
    if not named and len(ranges) == 1:
        return Box(ranges[0, 0], ranges[0, 1], shape), columns
    if named:
        names = tuple(match[1].strip() for match in named)
        if columns:
            column_positions("the data", columns, names)
        try:
            ranges = ranges[column_positions("--bounds", names, columns or names)]
        except ValueError as error:
            raise ValueError(f"{error}; bound every column, or choose with --columns") from None
        columns = columns or names
    if (len(ranges),) != (shape or (1,)):
        raise ValueError(f"--bounds gives {len(ranges)} ranges, but each row has shape {shape}")
    return Box(ranges[:, 0], ranges[:, 1]), columns


def natural_bounds(path: Path, table: Table) -> Box:
    """The bounds that a format fixes, which only 8-bit images have."""
    if not (path.is_dir() and table.values.dtype == np.uint8):
        raise ValueError(
            f"--bounds is needed, and is never taken from the rows being certified: {_EXAMPLE}; "
            "for a table with no natural bounds, use --bounds-from with the training rows"
        )
    return Box(0, 255, shape=table.shape[1:])
