"""Sliced and per-column certificates as results."""

import numpy as np
from flax import struct

from jaxbound.assess.result import CertifiedEnds
from jaxbound.tables.names import Columns

COLUMNS_SHOWN = 10


@struct.dataclass
class SlicedCertificate(CertifiedEnds):
    """An interval for the mean, over the drawn directions, of the distance along each.

    That mean is at most W1, so ``upper`` does not bound W1. The upper end rests on Kantorovich
    duality and Bernstein's inequality, and the lower end on McDiarmid's inequality.
    """

    num_directions: int = struct.field(pytree_node=False)

    def __repr__(self) -> str:
        from jaxbound.views.projection_text import sliced_text

        return sliced_text(self)


@struct.dataclass
class ColumnCertificates(CertifiedEnds):
    """An interval for the W1 between each column's two laws; all hold at once.

    ``lower``, ``upper`` and ``estimate`` have the domain's shape. No upper end bounds the joint W1.
    The proof is that of :class:`SlicedCertificate`, with a union bound over the columns.
    """

    columns: Columns = struct.field(pytree_node=False)

    def name(self, position: int) -> str:
        """The name or the index of a column, by its position in the flattened event."""
        if self.columns:
            return self.columns[position]
        return str([int(i) for i in np.unravel_index(position, np.shape(self.lower))])

    def worst(self, count: int = COLUMNS_SHOWN) -> list[tuple[str, float, float, float]]:
        """Name, lower, upper and estimate of the columns that are most certainly far."""
        ends = [np.ravel(values) for values in (self.lower, self.upper, self.estimate)]
        order = np.lexsort((-ends[2], -ends[0]))[:count]
        return [
            (self.name(i), float(ends[0][i]), float(ends[1][i]), float(ends[2][i])) for i in order
        ]

    def __repr__(self) -> str:
        from jaxbound.views.projection_text import columns_text

        return columns_text(self)
