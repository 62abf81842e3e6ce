"""Setting rows aside, uniformly at random, before anything is fitted."""

import numpy as np
from numpy.typing import ArrayLike

from jaxbound.data.groups import data_groups
from jaxbound.data.rows import AnyData
from jaxbound.runtime.checks import real_number
from jaxbound.runtime.streams import Seed, host_generator

DEFAULT_HOLDOUT = 0.2


def split_rows(
    data: AnyData,
    holdout: float = DEFAULT_HOLDOUT,
    *,
    key: Seed = None,
    condition: AnyData = None,
    groups: str | ArrayLike | None = None,
) -> tuple[AnyData, ...]:
    """Split rows at random into training and held-out rows.

    The split is uniformly random by row, which the test for copying needs. An interval from the
    held-out rows is then about rows like this table's own. It says nothing of new groups or
    later times: for a table of places and months, it speaks of those places and those months.

    Args:
        data: an array, a list, a pandas, polars or Arrow table, or what the readers return.
        holdout: how many rows to set aside, or with ``groups`` how many groups: a fraction below
            1, or a count.
        key: a JAX key or an integer seed.
        condition: a label or vector for each row.
        groups: a column's name, each row's label, or ``"subfolders"``. Each group then goes to
            one side whole.

    Returns:
        ``(training, held_out)``, each in the order and of the type of ``data``. With
        ``condition``, ``(training, held_out, training_condition, held_out_condition)``.

    Raises:
        ValueError: if a side would be empty, a label is missing, or the lengths differ.

    >>> training, held_out = split_rows(np.arange(10), 0.3)
    >>> len(training), len(held_out)
    (7, 3)
    >>> [len(part) for part in split_rows(np.arange(10), 1, groups=np.arange(10) // 5)]
    [5, 5]
    """
    total = _length("data", data)
    if condition is not None and _length("condition", condition) != total:
        raise ValueError(f"condition has {len(condition):,} rows, but data has {total:,}")
    unit, members = "rows", np.arange(total)
    if groups is not None:
        labels = np.asarray(data_groups(data, groups).labels)
        unit, members = "groups", np.unique(labels, return_inverse=True)[1]
        total = int(members.max()) + 1
    held = host_generator(key, "held-out rows").permutation(total) < _count(holdout, total, unit)
    sides = np.flatnonzero(~held[members]), np.flatnonzero(held[members])
    wholes = [data] if condition is None else [data, condition]
    return tuple(_take(whole, side) for whole in wholes for side in sides)


def _length(name: str, rows: AnyData) -> int:
    if isinstance(rows, str | bytes | dict) or not hasattr(rows, "__len__"):
        raise ValueError(f"{name} must be an array or a table of rows, got {type(rows).__name__}")
    return len(rows)


def _count(holdout: float, total: int, unit: str) -> int:
    asked = real_number("holdout", holdout)
    count = round(asked * total) if 0 < asked < 1 else asked
    if not 0 < count < total or count != int(count):
        raise ValueError(
            f"holdout {asked:g} must be a share or a whole number that leaves some of the "
            f"{total} {unit} on each side"
        )
    return int(count)


def _take(rows: AnyData, index: np.ndarray) -> AnyData:
    if isinstance(rows, list | tuple | range):
        return [rows[position] for position in index]
    # An array's take would flatten it; a table's goes by position, whatever its index says.
    is_array = hasattr(rows, "__array_namespace__") or hasattr(rows, "detach")
    return rows.take(index) if hasattr(rows, "take") and not is_array else rows[index]
