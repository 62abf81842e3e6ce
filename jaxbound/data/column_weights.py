"""Which columns a Euclidean distance listens to. One column in large units drowns the others."""

import dataclasses

import chex
import numpy as np

from jaxbound.data.domain import Box
from jaxbound.runtime.chunks import chunks
from jaxbound.tables.names import Columns

_MUTED_BELOW = 0.1  # of an equal share
_DECIDING_SHARE = 0.9
_MOST_ROWS, _FEWEST_ROWS, _MOST_VALUES = 10_000, 128, 2**20


@dataclasses.dataclass(frozen=True)
class ColumnWeights:
    """Each column's share of the data's variance, and of the box's squared diameter.

    Attributes:
        deciding: the fewest columns that hold 90% of the variance, if a quarter of the columns or
            more are muted; otherwise empty. A muted column has under a tenth of an equal share.
        muted: those columns, whose faults barely move the distance.
        widening: likewise for the diameter, which sets the margin of error, if half are muted.
    """

    names: tuple[str, ...]
    of_spread: tuple[float, ...]
    of_diameter: tuple[float, ...] | None
    deciding: tuple[int, ...]
    muted: tuple[int, ...]
    widening: tuple[int, ...]


def column_weights(rows: chex.Array, domain: object, columns: Columns) -> ColumnWeights:
    """Weigh the columns of flat rows. Large samples are thinned: rough shares will do."""
    used = min(_MOST_ROWS, max(_FEWEST_ROWS, _MOST_VALUES // rows.shape[1]))
    rows = rows[:: -(-len(rows) // used)]
    parts = (np.asarray(rows[:, part], np.float64) for part in chunks(rows.shape[1], len(rows)))
    of_spread = _shares(np.concatenate([(part - part[0]).var(axis=0) for part in parts]))
    deciding, muted = _imbalance(of_spread, 1 / 4)
    of_diameter, widening = None, tuple[int, ...]()
    if isinstance(domain, Box):
        shares = _shares(np.ravel(domain.half_widths) ** 2)
        of_diameter, widening = tuple(shares.tolist()), _imbalance(shares, 1 / 2)[0]
    names = columns or tuple(f"column {position + 1}" for position in range(rows.shape[1]))
    return ColumnWeights(names, tuple(of_spread.tolist()), of_diameter, deciding, muted, widening)


def _shares(squares: np.ndarray) -> np.ndarray:
    return squares / (squares.sum() or 1.0)


def _imbalance(shares: np.ndarray, enough: float) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The leading and the muted columns, if ``enough`` of those that vary are muted."""
    varying = np.count_nonzero(shares)
    muted = np.flatnonzero((shares > 0) & (shares * varying < _MUTED_BELOW))
    if not varying or len(muted) < enough * varying:
        return (), ()
    order = np.argsort(-shares, kind="stable")
    leading = order[: 1 + int(np.searchsorted(shares[order].cumsum(), _DECIDING_SHARE))]
    return tuple(leading.tolist()), tuple(muted.tolist())
