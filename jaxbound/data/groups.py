"""Rows that come in groups, such as a patient's visits. Only the groups are independent."""

from collections.abc import Hashable, Mapping
from pathlib import PurePath
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from jaxbound.data.rows import AnyData, Table
from jaxbound.tables.names import name_key
from jaxbound.tables.raw_table import RawTable, as_raw_table, is_frame

SUBFOLDERS = "subfolders"
# A column's name, SUBFOLDERS, each row's label, or (the data's labels, the samples' labels).
GroupSpec: TypeAlias = str | ArrayLike | tuple[ArrayLike, ArrayLike | Mapping[Hashable, ArrayLike]]


class Grouped(NamedTuple):
    """Rows without their column of groups, and each row's group as text, if they have any."""

    rows: AnyData
    labels: np.ndarray | None


def data_groups(data: AnyData, groups: GroupSpec | None, name: str = "data") -> Grouped:
    """Take the groups out of rows that must have them, if any are asked for."""
    found = find_groups(name, data, _sides(groups)[0])
    if groups is not None and found.labels is None:
        raise ValueError(
            f"groups: {name} has no column {groups!r}; give a column's name, a label for each row, "
            f"or {SUBFOLDERS!r} for a folder whose images lie in subfolders"
        )
    return found


def groups_of_samples(groups: GroupSpec | None, name: Hashable) -> str | ArrayLike | None:
    """Say where the groups of one generator's samples would be found."""
    theirs = _sides(groups)[1]
    return theirs.get(name) if isinstance(theirs, Mapping) else theirs


def find_groups(name: str, rows: AnyData, groups: str | ArrayLike | None) -> Grouped:
    """Take the groups out of the rows. Rows that lack the named column have none."""
    if isinstance(groups, str):
        rows, groups = (
            _subfolders(rows) if groups == SUBFOLDERS else take_column(name, rows, groups)
        )
    return Grouped(rows, None if groups is None else _labels(name, groups, len(rows)))


def take_column(name: str, rows: AnyData, column: str) -> tuple[AnyData, ArrayLike | None]:
    """Return a table without this column, and the column's cells if it had one."""
    table = rows
    if is_frame(rows):
        table = as_raw_table(rows.name if isinstance(rows, RawTable) else name, rows)
    names = (table.columns or ()) if isinstance(table, RawTable | Table) else ()
    keys = [name_key(own) for own in names]
    if name_key(column) not in keys:
        return rows, None
    at = keys.index(name_key(column))
    others = [position for position in range(len(keys)) if position != at]
    if isinstance(table, RawTable):
        return table.select(others), table.cells.iloc[:, at]
    rest = table.derived(values=table.values[:, others], columns=tuple(names[i] for i in others))
    return rest, np.asarray(table.values[:, at])


def refuse_shared_groups(data: np.ndarray | None, training: np.ndarray | None) -> None:
    """Refuse held-out rows whose groups were trained on."""
    if data is not None and training is not None and len(both := np.intersect1d(data, training)):
        raise ValueError(
            f"{len(both):,} groups, such as {str(both[0])!r}, are both in the data and in the "
            "training rows, so the data are not held out; split by group (jb.split_rows with "
            "groups=, jaxbound split --groups), or leave out the training rows and use seen=True"
        )


def share_a_group(labels: ArrayLike) -> bool:
    """Tell whether any two rows have the same label."""
    import pandas as pd

    return bool(pd.Series(np.asarray(labels, object)).dropna().duplicated().any())


def one_row_a_group(labels: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Draw one row of each group, uniformly. The positions are sorted."""
    order = generator.permutation(len(labels))
    return np.sort(order[np.unique(labels[order], return_index=True)[1]])


def _sides(groups: Any) -> tuple[Any, Any]:
    """The data's groups, and the samples'. A name serves both."""
    if isinstance(groups, tuple) and len(groups) == 2 and np.ndim(groups[0]) > 0:
        return groups
    return groups, groups if isinstance(groups, str) else None


def _subfolders(rows: AnyData) -> tuple[AnyData, ArrayLike | None]:
    files = getattr(rows, "row_names", None) or ()
    folders = [PurePath(file).parent.as_posix() for file in files]
    if set(folders) <= {"."}:
        return rows, None
    return rows, ["" if folder == "." else folder for folder in folders]


def _labels(name: str, given: ArrayLike, count: int) -> np.ndarray:
    import pandas as pd

    values = np.asarray(given, object)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.shape != (count,):
        raise ValueError(
            f"groups has shape {values.shape}, but {name} has {count:,} rows; give one label a row"
        )
    codes, distinct = pd.factorize(values)
    # As text, so that a group has one spelling in a CSV file and in a frame. Code −1 is missing.
    spelled = [f"{v:.0f}" if isinstance(v, float) and v.is_integer() else str(v) for v in distinct]
    labels = np.array([*map(str.strip, spelled), ""])[codes]
    if len(missing := np.flatnonzero(labels == "")):
        raise ValueError(
            f"groups: {len(missing):,} rows of {name} have a missing label, the first being row "
            f"{missing[0]} (counting from 0); give every row a group"
        )
    if (labels == labels[0]).all():
        raise ValueError(
            f"groups: all the rows of {name} are in one group, {str(labels[0])!r}, and at least "
            "two groups are needed"
        )
    return labels
