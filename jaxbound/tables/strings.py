"""Operations on whole columns of text, with no loop in Python where Arrow holds the cells."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

SHORT = 2000  # below this, Python's own loop is faster than a call to Arrow
_USUAL_GAPS = ["", "NA", "N/A", "null", "NULL", "?"]


def is_text(cells: "pd.Series") -> bool:
    """Say whether every cell that is not null is a string."""
    import pandas as pd

    return cells.dtype.kind == "O" and pd.api.types.infer_dtype(cells) == "string"


def matches(texts: "pd.Series", pattern: str) -> np.ndarray:
    """Say which texts match a pattern whole. Python and RE2 must read the pattern alike."""
    if len(texts) < SHORT or not _in_arrow(texts):
        match = re.compile(pattern, re.ASCII).fullmatch
        return np.array([isinstance(t, str) and bool(match(t)) for t in texts.tolist()], bool)
    import pyarrow.compute  # itself, since pandas turns to a Python loop for \s and \d

    found = pyarrow.compute.match_substring_regex(pyarrow.array(texts), rf"\A(?:{pattern})\z")
    return np.array(found.fill_null(False), bool)


def _in_arrow(texts: "pd.Series") -> bool:
    return getattr(texts.dtype, "storage", None) == "pyarrow"


def stripped(texts: "pd.Series", beyond_ascii: Callable[[str], str]) -> "pd.Series":
    """Strip the texts, and apply a function to those that are not ASCII. A null becomes ""."""
    import pandas as pd

    if len(texts) < SHORT or texts.dtype == object:
        bare = (text.strip() if isinstance(text, str) else "" for text in texts.tolist())
        return pd.Series([t if t.isascii() else beyond_ascii(t) for t in bare], dtype=object)
    texts = texts.fillna("").str.strip().reset_index(drop=True)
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
    if not _in_arrow(texts):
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
