"""Signs that rows come in groups, and so are not independent.

No test can tell such rows from a sorted file of independent ones, so a sign gives a note and never
a verdict. Each has a chance of about 10⁻⁸ a column in a shuffled table.
"""

from collections.abc import Iterator, Sequence

import chex
import numpy as np
import scipy.special

from jaxbound.tables.mixed import Mixed, is_missing, mid_ranks

_BLOCKS, _BLOCK_ROWS, _MOST_VALUES = 8, 1024, 2**22
_WIDEST, _DIRECTIONS = 64, 16
_CHANCE, _STANDARD_ERRORS = 1e-8, 6
_IN_RUNS, _CORRELATED = 0.3, 0.1  # smaller effects matter little, however sure they are
_FEWEST_REPEATS = 20
_ADVICE = (
    "If the rows come in groups, such as patients or days, they are not independent and the "
    "guarantee needs groups= (--groups). Independent rows that were only sorted are fine."
)


def column_dependence(
    names: Sequence[str], data: Mixed, training: Mixed | None = None
) -> tuple[str, ...]:
    """Return a note if a table shows signs of groups. Its rows are in the order given.

    Args:
        names: the columns' names.
        data, training: the columns of the held-out and the training rows, with shared codes.

    >>> column_dependence(["ward"], [np.repeat(np.arange(20), 10)])[0][:39]
    "The values of 'ward' come in long runs."
    """
    rows = _some_neighbours(len(data[0]), len(data))
    columns = {repr(name): column[rows] for name, column in zip(names, data, strict=True)}
    signs = [*_signs_in_order(columns)][:1]
    if training is not None:
        pairs = zip(names, data, training, strict=True)
        signs += [
            f"{name!r} shares no value between the training and the held-out rows."
            for name, ours, theirs in pairs
            if _are_disjoint(ours, theirs)
        ][:1]
    return (" ".join([*signs, _ADVICE]),) if signs else ()


def row_dependence(rows: chex.Array, names: Sequence[str] | None = None) -> tuple[str, ...]:
    """Return a note if flat rows show signs of groups. They are in the order given."""
    width = rows.shape[1]
    some = np.asarray(rows[_some_neighbours(len(rows), width)])
    if width <= _WIDEST or names:
        labels = [*map(repr, names)] if names else [f"column {i + 1}" for i in range(width)]
        signs = _signs_in_order(dict(zip(labels, some.T.astype(float), strict=True)))
        return tuple(f"{sign} {_ADVICE}" for sign in signs)[:1]
    directions = np.random.default_rng(0).standard_normal((width, _DIRECTIONS), np.float32)
    with np.errstate(all="ignore"):
        alike = any(map(_neighbours_are_alike, (some @ directions).T))
    return (f"Neighbouring rows are far more alike than chance. {_ADVICE}",) if alike else ()


def _some_neighbours(count: int, width: int) -> np.ndarray:
    """Blocks of consecutive rows from all over the input."""
    size = max(16, min(_BLOCK_ROWS, _MOST_VALUES // (_BLOCKS * max(width, 1))))
    if count <= _BLOCKS * size:
        return np.arange(count)
    return np.add.outer(np.linspace(0, count - size, _BLOCKS).astype(int), np.arange(size)).ravel()


def _signs_in_order(columns: dict[str, np.ndarray]) -> Iterator[str]:
    for name, column in columns.items():
        if _comes_in_runs(column):
            yield f"The values of {name} come in long runs."
    for name, column in columns.items():
        if column.dtype.kind == "f" and _neighbours_are_alike(column):
            yield f"Neighbouring rows are far more alike in {name} than chance."


def _comes_in_runs(column: np.ndarray) -> bool:
    """In a shuffled column, equal neighbours are about a Poisson count, or less spread.

    The commonest value is left out, since its neighbours are equal anyway.
    """
    _, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
    commonest = counts.argmax()
    equal = np.count_nonzero((codes[1:] == codes[:-1]) & (codes[1:] != commonest))
    counts[commonest] = 0
    expected = counts @ (counts - 1) / len(column)
    large = equal - expected > _IN_RUNS * (counts.sum() - expected)
    return bool(large and scipy.special.gammainc(equal, expected) < _CHANCE)


def _neighbours_are_alike(column: np.ndarray) -> bool:
    """In a shuffled column, the ranks' autocorrelation is about normal with variance 1/n."""
    column = column[~np.isnan(column)]
    rising = column[1:] > column[:-1]
    if rising.all() or (column[1:] < column[:-1]).all():  # a counter, or the key of a sort
        return False
    if 2 * np.unique_counts(column).counts.max() > len(column):  # too few values vary
        return False
    ranks = mid_ranks(column, column) - 0.5
    correlation = ranks[1:] @ ranks[:-1] / (ranks @ ranks)
    return bool(correlation > max(_CORRELATED, _STANDARD_ERRORS / np.sqrt(len(column))))


def _are_disjoint(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether values repeat within each side and never across, which no random split gives."""
    first, second = first[~is_missing(first)], second[~is_missing(second)]
    if np.isin(first[:_BLOCK_ROWS], second[:_BLOCK_ROWS]).any():
        return False
    ours, theirs = np.unique(first), np.unique(second)
    repeats = min(len(first) - len(ours), len(second) - len(theirs))
    return repeats >= _FEWEST_REPEATS and not np.isin(ours, theirs, assume_unique=True).any()
