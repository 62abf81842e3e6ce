"""Operations on whole columns of text, with no loop in Python where Arrow holds the cells."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

SPACE = r"[ \t\n\r\f\v]"
_USUAL_GAPS = ["", "NA", "N/A", "null", "NULL", "?"]


def is_text(cells: "pd.Series") -> bool:
    """Say whether every cell that is not null is a string."""
    import pandas as pd

    return cells.dtype.kind == "O" and pd.api.types.infer_dtype(cells) == "string"


def matches(texts: "pd.Series", pattern: str) -> np.ndarray:
    """Say which texts match a pattern whole.

    Python and Arrow must read the pattern alike, so write ``SPACE`` and [0-9] for \\s and \\d.
    """
    return texts.str.fullmatch(f"(?:{pattern})", na=False).to_numpy(bool, copy=True)


def stripped(texts: "pd.Series", beyond_ascii: Callable[[str], str]) -> "pd.Series":
    """Strip the texts, and apply a function to those that are not ASCII. A null becomes ""."""
    texts = texts.where(texts.notna(), "").str.strip().reset_index(drop=True)
    odd = ~matches(texts, r"[\x00-\x7f]*")
    if odd.any():
        texts.iloc[np.flatnonzero(odd)] = list(map(beyond_ascii, texts[odd].tolist()))
    return texts


def arrow_cast(texts: "pd.Series", kind: str) -> np.ndarray | None:
    """Parse a tidy column in one pass of Arrow's own parser, which is exact and far the fastest.

    Args:
        texts: one column.
        kind: ``"number"``, or for ISO 8601, ``"date"`` or ``"zoned date"``.

    Returns:
        The values, NaN or NaT where a cell is missing. ``None`` if Arrow does not hold the texts,
        or if any of them is written another way.
    """
    if getattr(texts.dtype, "storage", None) != "pyarrow":
        return None
    import pyarrow

    zone = "UTC" if kind == "zoned date" else None
    wanted = pyarrow.float64() if kind == "number" else pyarrow.timestamp("ns", zone)
    gaps = texts.isin(_USUAL_GAPS)
    cells = pyarrow.array(texts.mask(gaps) if gaps.any() else texts)
    try:
        cells[:100].cast(wanted)  # Arrow would go through all the cells before it gave up
        return np.asarray(cells.cast(wanted))
    except pyarrow.ArrowInvalid:
        return None


def probe_rows(count: int, size: int) -> np.ndarray:
    """Pick up to ``size`` positions, the same ones every time, and with no period."""
    if count <= size:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, size, replace=False))
