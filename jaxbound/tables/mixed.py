"""Rows of numbers and categories as points, so that distances between them need no bounds.

A column is one array. Floats are ordered, with NaN for a missing value. Integers are codes of
categories, with −1 for a missing value.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxbound.runtime.host import core_count, thread_map

MISSING = -1
_ABSENT = -np.finfo(float).max / math.pi  # stands for NaN, which would equal nothing
_FLAG = math.sqrt(0.75)  # with a rank of ½, a missing value is at most 1 from any other
_MOST_SLOTS, _FEWEST_SLOTS, _SLOTS_IN_ALL = 128, 8, 2048

Mixed = Sequence[np.ndarray]


class Points(NamedTuple):
    """Rows whose squared distance is that of their coordinates, plus 1 for each unequal code."""

    coordinates: np.ndarray  # (rows, any number), of any real type
    codes: np.ndarray  # (rows, any number), int32

    @classmethod
    def of(cls, rows: np.ndarray) -> "Points":
        return cls(rows.reshape(len(rows), -1), np.zeros((len(rows), 0), np.int32))

    def take(self, index: np.ndarray | slice) -> "Points":
        return Points(self.coordinates[index], self.codes[index])


def is_ordered(column: np.ndarray) -> bool:
    return column.dtype.kind == "f"


def is_missing(column: np.ndarray) -> np.ndarray:
    return np.isnan(column) if is_ordered(column) else column == MISSING


def comparable_rows(columns: Mixed) -> np.ndarray:
    """Stack the columns as float rows that are equal wherever their cells are, missing ones too."""
    rows = np.stack(columns, axis=1, dtype=float)
    rows[np.isnan(rows)] = _ABSENT
    return rows


def take_rows(columns: Mixed, index: np.ndarray) -> list[np.ndarray]:
    return [column[index] for column in columns]


def commonest(codes: np.ndarray, count: int | None = None) -> np.ndarray:
    """Return the commonest categories. Ties go to the first to appear, whatever their labels.

    >>> commonest(np.array([7, 2, -1, -1, -1, 5, 5]), 2).tolist()
    [5, 7]
    """
    values, first, counts = np.unique(codes[codes != MISSING], True, return_counts=True)
    return values[np.lexsort((first, -counts))[:count]]


def positions(codes: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Find each code's place in ``kept``: ``len(kept)`` for another, and 1 more if missing."""
    lookup = np.full(max(codes.max(initial=0), kept.max(initial=0)) + 2, len(kept), np.int32)
    lookup[kept], lookup[MISSING] = np.arange(len(kept)), len(kept) + 1
    return lookup[codes]


def mid_ranks(column: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """Return the fraction of fitted values below each value. Ties count half; missing gives ½.

    >>> mid_ranks(np.array([1.0, 2.0, 9.0, np.nan]), np.array([1.0, 2.0, 2.0, 4.0])).tolist()
    [0.125, 0.5, 1.0, 0.5]
    """
    known = np.sort(fitted[~np.isnan(fitted)])
    if not len(known):
        return np.full(len(column), 0.5)
    values, inverse = np.unique(column, return_inverse=True)  # sorted searches are far faster
    ranks = np.searchsorted(known, values, "left") + np.searchsorted(known, values, "right")
    return np.where(np.isnan(values), 0.5, ranks / (2 * len(known)))[inverse]


def as_points(tables: Sequence[Mixed], fitted: Mixed) -> list[Points]:
    """Rank each table's rows among the fitted ones. A column adds at most 1 to a distance²."""
    ordered = [i for i, column in enumerate(fitted) if is_ordered(column)]
    coded = [i for i in range(len(fitted)) if i not in ordered]
    # A flag that no row raises would add nothing to any distance.
    flagged = [i for i in ordered if any(np.isnan(table[i]).any() for table in tables)]

    def points(table: Mixed) -> Points:
        coordinates = np.empty((len(table[0]), len(ordered) + len(flagged)))
        codes = np.empty((len(table[0]), len(coded)), np.int32)
        ranks = thread_map(lambda i: mid_ranks(table[i], fitted[i]), ordered, core_count())
        for place, column in enumerate(ranks):
            coordinates[:, place] = column
        for place, i in enumerate(flagged, len(ordered)):
            coordinates[:, place] = _FLAG * np.isnan(table[i])
        for place, i in enumerate(coded):
            codes[:, place] = table[i]
        return Points(coordinates, codes)

    return [points(table) for table in tables]


def as_vectors(table: Mixed, fitted: Mixed) -> np.ndarray:
    """Return vectors at most √(columns) apart, by a map that depends on the fitted rows alone.

    A category is a one-hot vector of length 1/√2. The rarest, and those that were not among the
    fitted rows, share one.
    """
    coded = sum(not is_ordered(column) for column in fitted)
    parts, slots = [], min(_MOST_SLOTS, max(_FEWEST_SLOTS, _SLOTS_IN_ALL // max(coded, 1)))
    for column, known in zip(table, fitted, strict=True):
        if is_ordered(column):
            part = np.stack([mid_ranks(column, known), _FLAG * np.isnan(column)], axis=1)
        else:
            kept = commonest(known, slots)
            part = (np.eye(len(kept) + 2) * math.sqrt(0.5))[positions(column, kept)]
        parts.append(part.astype(np.float32))  # which rounds √¾ and √½ down
    return np.concatenate(parts, axis=1)
