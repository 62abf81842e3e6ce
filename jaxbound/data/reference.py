"""Bounds and scales for tables that have no natural ones."""

from typing import NamedTuple

import numpy as np

from jaxbound.data.domain import Box
from jaxbound.data.rows import AnyData, as_table
from jaxbound.runtime.checks import check_choice

SCALES = ("std", "range", "none")


class Scales(NamedTuple):
    """What each column is divided by."""

    kind: str  # "std" or "range"
    values: np.ndarray
    origin: str


def scales_of(kind: str, spreads: np.ndarray, origin: str) -> Scales:
    """A constant column keeps its units."""
    return Scales(kind, np.where(spreads > 0, spreads, 1.0), origin)


def deviations(rows: np.ndarray) -> np.ndarray:
    """Each column's standard deviation: exactly 0 for a constant one, whatever the rounding."""
    return rows.std(axis=0, dtype=np.float64) * (rows.max(axis=0) > rows.min(axis=0))


class Reference:
    """A domain and column scales taken from separate rows, such as the training rows.

    Pass it in place of a domain, usually with ``clip=True``. Distances are then measured after
    dividing each column by its scale. Rows that are being certified are refused as a reference.

    Args:
        rows: an array or a numeric frame.
        scale: ``"std"``, ``"range"``, or ``"none"`` to keep the data's units. A constant column
            has scale 1.

    Raises:
        ValueError: if the rows are not finite, or are all equal.

    >>> reference = Reference([[0, 10], [2, 30]])
    >>> reference.domain, reference.scales.tolist()
    (Box([0, 10], [2, 30], shape=(2,)), [1.0, 10.0])
    """

    def __init__(self, rows: AnyData, scale: str = "std") -> None:
        check_choice("scale", scale, SCALES)
        table = as_table("the reference", rows)
        self.columns, self.rows = table.columns, np.array(table, np.float64)
        low, high = self.rows.min(axis=0), self.rows.max(axis=0)
        if np.all(low == high):
            raise ValueError("the reference's rows are all equal, so they give no bounds")
        self.domain = Box(low, high, shape=self.rows.shape[1:])
        self.scale = scale
        spreads = deviations(self.rows) if scale == "std" else high - low
        self.scaling = None if scale == "none" else scales_of(scale, spreads, "the reference")
        self.scales = np.ones_like(low) if self.scaling is None else self.scaling.values
