"""Bounds and scales for tables that have no natural ones."""

from typing import Any

import numpy as np

from jaxbound.data.domain import Box
from jaxbound.data.names import column_names
from jaxbound.data.rows import as_rows
from jaxbound.runtime.checks import check_choice


class Reference:
    """A domain and column scales taken from separate rows, such as the training rows.

    Pass it in place of a domain, usually with ``clip=True``. Distances are then measured after
    dividing each column by its scale. Rows that are being certified are refused as a reference.

    Args:
        scale: ``"std"``, ``"range"``, or ``"none"`` to keep the data's units. A constant column
            has scale 1.

    >>> reference = Reference([[0, 10], [2, 30]])
    >>> reference.domain, reference.scales.tolist()
    (Box([0, 10], [2, 30], shape=(2,)), [1.0, 10.0])
    """

    def __init__(self, rows: Any, scale: str = "std") -> None:
        check_choice("scale", scale, ("std", "range", "none"))
        self.columns = column_names(rows)
        self.rows = as_rows("the reference", rows).astype(np.float64)
        low, high = self.rows.min(axis=0), self.rows.max(axis=0)
        if np.all(low == high):
            raise ValueError("the reference's rows are all equal, so they give no bounds")
        self.domain = Box(low, high, shape=self.rows.shape[1:])
        self.scale = scale
        spread = self.rows.std(axis=0) if scale == "std" else high - low
        self.scales = np.where((high > low) & (scale != "none"), spread, 1.0)
