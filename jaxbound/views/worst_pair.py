"""Choosing the two columns whose picture best shows a fault."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

_BINS, _SHORTLIST, _MOST_CORRELATED = 6, 24, 1024


def worst_pair(data: np.ndarray, samples: Sequence[np.ndarray]) -> tuple[int, int]:
    """The pair whose cross table differs most from the data's, in any of the samples."""
    edges = np.quantile(data, np.arange(1, _BINS) / _BINS, axis=0)
    cells = [(rows[:, None] > edges).sum(axis=1) for rows in (data, *samples)]

    def gap(first: int, second: int) -> float:
        tables = [np.bincount(_BINS * c[:, first] + c[:, second], None, _BINS**2) for c in cells]
        shares = [table / table.sum() for table in tables]
        return max(np.abs(shares[0] - other).sum() for other in shares[1:])

    return max(itertools.combinations(_shortlist(cells, gap), 2), key=lambda pair: gap(*pair))


def _shortlist(cells: list[np.ndarray], gap: Callable[[int, int], float]) -> list[int]:
    """The columns that are worst alone, and those whose covariance with another is most off."""
    count = cells[0].shape[1]
    if count <= _SHORTLIST:
        return list(range(count))
    worst = np.argsort([-gap(column, column) for column in range(count)])[:_MOST_CORRELATED]
    covariances = [np.cov(c[:, worst].T, ddof=0) for c in cells]
    off = np.max([np.abs(covariances[0] - other).max(axis=0) for other in covariances[1:]], axis=0)
    return sorted({*worst[: _SHORTLIST // 2], *worst[np.argsort(-off)[: _SHORTLIST // 2]]})
