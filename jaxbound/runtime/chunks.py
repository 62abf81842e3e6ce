"""Passes over many rows on the host, in little memory."""

from collections.abc import Iterator

import numpy as np

_VALUES_A_CHUNK = 2**20


def chunks(rows: int, values_a_row: int) -> Iterator[slice]:
    """Slices of rows that are small enough for temporary arrays not to matter."""
    step = max(1, _VALUES_A_CHUNK // values_a_row)
    return (slice(start, start + step) for start in range(0, rows, step))


def lengths(differences: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", differences, differences))
