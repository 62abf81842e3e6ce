"""Rows that come in groups, such as a patient's visits, and random splits that keep them whole.

No test can tell such rows from a sorted file of independent ones, so a sign of groups in their
order gives a note and never a verdict. Each has a chance of about 10⁻⁸ a shuffled column.
"""

import contextlib
import functools
import warnings
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple, TypeAlias

import chex
import numpy as np
import scipy.special
from numpy.typing import ArrayLike

from jaxbound.data.conditions import one_a_row
from jaxbound.data.rows import AnyData, Table, column_names, excluded_names, name_key
from jaxbound.runtime.checks import real_number
from jaxbound.runtime.streams import Seed, host_generator
from jaxbound.tables import sensitive
from jaxbound.tables.mixed import Mixed, mid_ranks
from jaxbound.tables.numerals import is_missing_mark
from jaxbound.tables.raw_table import RawTable, as_raw_table, is_frame, raw_table_of

SUBFOLDERS = "subfolders"
# A column's name, SUBFOLDERS, each row's label, (the data's labels, the samples'), or False.
GroupSpec: TypeAlias = str | ArrayLike | tuple[ArrayLike, ArrayLike | Mapping[Hashable, ArrayLike]]
Rank: TypeAlias = tuple[int, ...]  # of a possible key: the least wins, and an empty one is no key

DEFAULT_HOLDOUT = 0.2
_REPEATS = 0.01  # fewer repeats of an identifier are slips, or namesakes
_MOST_SEARCHED = 100  # among more columns, such as pixels, only those named like a key are read
_BLOCKS, _BLOCK_ROWS, _MOST_VALUES = 8, 1024, 2**22
_WIDEST, _DIRECTIONS = 64, 16
_CHANCE, _STANDARD_ERRORS = 1e-8, 6
_IN_RUNS, _CORRELATED = 0.3, 0.1  # smaller effects matter little, however sure they are
_ADVICE = (
    "If the rows come in groups, such as patients or days, they are not independent and the "
    "guarantee needs groups=. Independent rows that were only sorted are fine."
)


def data_groups(
    data: AnyData, groups: GroupSpec | None, name: str = "data"
) -> tuple[AnyData, np.ndarray | None]:
    """Return the rows without their column of groups, and the groups. Any asked for must exist."""
    rows, labels = find_groups(name, data, _sides(groups)[0])
    if groups is not None and groups is not False and labels is None:
        raise ValueError(
            f"groups: {name} has no column {groups!r}; give a column's name, a label for each row, "
            f"or {SUBFOLDERS!r} for a folder whose images lie in subfolders"
        )
    return rows, labels


def groups_of_samples(groups: GroupSpec | None, name: Hashable) -> str | ArrayLike | None:
    """Say where the groups of one generator's samples would be found."""
    theirs = _sides(groups)[1]
    return theirs.get(name) if isinstance(theirs, Mapping) else theirs


def find_groups(
    name: str, rows: AnyData, groups: str | ArrayLike | None
) -> tuple[AnyData, np.ndarray | None]:
    """Return the rows without their column of groups, and each row's group as text, if any."""
    if isinstance(groups, str) and groups == SUBFOLDERS:
        folders = [PurePath(f).parent.as_posix() for f in getattr(rows, "row_names", None) or ()]
        groups = None if set(folders) <= {"."} else ["" if f == "." else f for f in folders]
    elif isinstance(groups, str):
        rows, groups = take_column(name, rows, groups)
    if groups is None or groups is False:
        return rows, None
    labels = _as_text(name, groups, len(rows))
    if len(missing := np.flatnonzero(labels == "")):
        raise ValueError(
            f"groups: {len(missing):,} rows of {name} have a missing label, the first being row "
            f"{missing[0]} (counting from 0); give every row a group"
        )
    if (labels == labels[0]).all():
        raise ValueError(f"groups: {name} has one group only, and at least two groups are needed")
    return rows, labels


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
            f"{len(both):,} groups are both in the data and in the training rows, "
            "so the data are not held out; split them with groups=, "
            "or leave out the training rows and use seen=True"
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
    """Return the data's groups, and the samples'. A name serves both."""
    if isinstance(groups, tuple) and len(groups) == 2 and np.ndim(groups[0]) > 0:
        return groups
    return groups, groups if isinstance(groups, str) else None


def _as_text(name: str, given: ArrayLike, count: int) -> np.ndarray:
    """Spell each label, so that a group is the same in a CSV file and in a frame."""
    import pandas as pd

    codes, distinct = pd.factorize(one_a_row("groups", np.asarray(given, object), count, name))
    spelled = [f"{v:.0f}" if isinstance(v, float) and v.is_integer() else str(v) for v in distinct]
    return np.array([*map(str.strip, spelled), ""])[codes]  # code −1 is missing


class Key(NamedTuple):
    """A column that shows the rows' groups. ``compared`` is false if it is an identifier."""

    column: str
    compared: bool

    @property
    def note(self) -> str:
        why = "has values of its own" if self.compared else "is an identifier"
        return (
            f"The rows are grouped by {self.column!r}, which {why} and repeats. Name another "
            "column with groups=, or say groups=False if the rows are independent."
        )

    def labels(self, name: str, rows: AnyData) -> np.ndarray | None:
        """Return each row's group, if the rows have the column. One with no key is a group."""
        if (cells := take_column(name, rows, self.column)[1]) is None:
            return None
        distinct, index = np.unique(_as_text(name, cells, len(rows)), return_inverse=True)
        labels = distinct.astype(object)[index]
        gaps = np.flatnonzero(np.array([*map(is_missing_mark, distinct)])[index])
        labels[gaps] = [f"row {row} of {name}" for row in gaps]
        return labels.astype(str)


def visible_key(
    data: AnyData,
    others: Sequence[AnyData] = (),
    *,
    types: Mapping[str, str] | None = None,
    exclude: Collection[str] = (),
) -> Key | None:
    """Find the column that groups a table's rows, if it has one.

    That is an identifier that repeats, unless ``types`` names it. Failing that, it is a column
    whose 20 or more values repeat, and are in none of the ``others``, unless ``exclude`` names it.
    """
    given = (rows for rows in (data, *others) if is_frame(rows) or isinstance(rows, Table))
    if not (named := [*filter(column_names, given)]) or named[0] is not data:
        return None
    tables = [raw_table_of("data", rows) for rows in named]
    if len(set(map(name_key, names := tables[0].columns))) < len(names):
        return None
    if len(names) > _MOST_SEARCHED:
        patterns = sensitive.PERSON, sensitive.PERSONAL, sensitive.RECORD
        names = tuple(name for name in names if sensitive.is_called(name, *patterns))
    stated = {name_key(str(n)): types[n] for n in types} if isinstance(types, Mapping) else {}
    excluded = {*map(name_key, excluded_names(exclude))}

    def best(rank: Callable[[str], Rank], skipped: Collection[str]) -> str | None:
        ranks = {}
        for name in (name for name in names if name_key(name) not in skipped):
            with contextlib.suppress(ValueError, TypeError):  # refused later, where it is used
                ranks[name] = rank(name)
        return min(filter(ranks.get, ranks), key=ranks.__getitem__, default=None)

    if column := best(functools.partial(_rank_as_identifier, tables[0]), stated):
        return Key(column, compared=False)
    column = best(functools.partial(_rank_by_own_values, tables, stated), excluded)
    return Key(column, compared=True) if column else None


def _rank_as_identifier(table: RawTable, name: str) -> Rank:
    """Rank an identifier that repeats, a person's own first."""
    from jaxbound.tables.cells import Cells  # it imports pandas

    if not sensitive.identifies(cells := Cells(table, name)) or table.plain(name).is_unique:
        return ()
    groups, rows = len({*cells.value_index.tolist()} - {-1}), cells.count(~cells.missing)
    repeats = sensitive.FEWEST <= groups < rows - max(1, _REPEATS * rows)
    if not repeats or sensitive.is_called(name, sensitive.PART_OF_NAME):
        return ()
    if sensitive.is_called(name, sensitive.PERSON):
        return 0, groups
    # Large groups hold small ones whole, but a name or an address may be shared.
    return (1, -groups) if sensitive.is_called(name, sensitive.PERSONAL) else (2, groups)


def _rank_by_own_values(tables: list[RawTable], types: dict[str, str], name: str) -> Rank:
    """Rank a column whose values repeat and are in no other table, the largest groups first."""
    from jaxbound.tables.schema import infer_schema  # they import pandas
    from jaxbound.tables.typed import type_tables

    columns = [table.select([name]) for table in tables if table.has(name)]
    cells, *others = (column.plain(0) for column in columns)
    few = cells.head(100).dropna()
    shared = any(other.isin(few[few != ""]).any() for other in others)
    if shared or not others or 1.5 * cells.nunique() > cells.count():
        return ()
    schema = infer_schema(columns[0], types={n: types[n] for n in types if n == name_key(name)})
    typed = (rows.columns[0] for rows in type_tables(schema, columns))
    ours, *theirs = (c.values[~c.missing].round(9) for c in typed)  # rounding makes no new value
    # Ages are no key merely because a generator gives them decimals.
    least = 1.1 if schema.columns[0].holds == "number" else 0
    alike, count = any(len(v) > least * len(np.unique(v)) for v in theirs), len(np.unique(ours))
    is_key = alike and count >= sensitive.MANY and not np.isin(np.concatenate(theirs), ours).any()
    return (count,) if is_key else ()


def dependence_note(rows: chex.Array | Mixed, names: Sequence[str] | None = None) -> Sequence[str]:
    """Return a note if flat rows, or a list of columns, show signs of groups in their order.

    >>> dependence_note([np.repeat(np.arange(20), 10)], ["ward"])[0][:39]
    "The values of 'ward' come in long runs."
    """
    count, width = (len(rows[0]), len(rows)) if isinstance(rows, Sequence) else rows.shape
    size = max(16, min(_BLOCK_ROWS, _MOST_VALUES // (_BLOCKS * max(width, 1))))
    starts = np.linspace(0, count - size, _BLOCKS).astype(int)  # of blocks from all over the input
    blocks = np.add.outer(starts, np.arange(size)).ravel()
    some = blocks if count > len(blocks) else np.arange(count)
    if isinstance(rows, Sequence):
        columns = [column[some] for column in rows]
    elif width <= _WIDEST or names:
        columns = [*np.asarray(rows[some], float).T]
    else:
        directions = np.random.default_rng(0).standard_normal((width, _DIRECTIONS), np.float32)
        with np.errstate(all="ignore"):
            alike = any(map(_neighbours_are_alike, (np.asarray(rows[some]) @ directions).T))
        return (f"Neighbouring rows are far more alike than chance. {_ADVICE}",) if alike else ()
    labels = [*map(repr, names)] if names else [f"column {i + 1}" for i in range(width)]
    for label, column in zip(labels, columns, strict=True):
        if _comes_in_runs(column):
            return (f"The values of {label} come in long runs. {_ADVICE}",)
    for label, column in zip(labels, columns, strict=True):
        if column.dtype.kind == "f" and _neighbours_are_alike(column):
            return (f"Neighbouring rows are far more alike in {label} than chance. {_ADVICE}",)
    return ()


def _comes_in_runs(column: np.ndarray) -> bool:
    """Tell whether far more neighbours are equal than the Poisson count of a shuffled column.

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
    """Tell whether the ranks' autocorrelation is far above a shuffled column's, about 1/√n."""
    column = column[~np.isnan(column)]
    rising = column[1:] > column[:-1]
    if rising.all() or (column[1:] < column[:-1]).all():  # a counter, or the key of a sort
        return False
    if 2 * np.unique_counts(column).counts.max() > len(column):  # too few values vary
        return False
    ranks = mid_ranks(column, column) - 0.5
    correlation = ranks[1:] @ ranks[:-1] / (ranks @ ranks)
    return bool(correlation > max(_CORRELATED, _STANDARD_ERRORS / np.sqrt(len(column))))


def split_rows(
    data: AnyData,
    holdout: float = DEFAULT_HOLDOUT,
    *,
    key: Seed = None,
    condition: AnyData = None,
    groups: str | ArrayLike | None = None,
) -> tuple[AnyData, ...]:
    """Split rows at random into training and held-out rows.

    If the table has an identifier that repeats, such as ``patient_id``, its groups are kept whole,
    and a warning names it. Otherwise the split is uniformly random by row. An interval from the
    held-out rows is then about rows like this table's own, and not about new groups or later times.

    Args:
        data: an array, a list, a pandas, polars or Arrow table, or what the readers return.
        holdout: how many rows to set aside, or with ``groups`` how many groups: a fraction below
            1, or a count.
        key: a JAX key or an integer seed.
        condition: a label or vector for each row.
        groups: a column's name, each row's label, or ``"subfolders"``. Each group then goes to
            one side whole. ``False`` splits by row, whatever the columns are.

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
    wholes = {"data": data} if condition is None else {"data": data, "condition": condition}
    for name, rows in wholes.items():
        if isinstance(rows, str | bytes | dict) or not hasattr(rows, "__len__"):
            raise ValueError(f"{name} must be an array or a table, got {type(rows).__name__}")
        if len(rows) != len(data):
            raise ValueError(f"condition has {len(rows):,} rows, but data has {len(data):,}")
    labels = data_groups(data, groups)[1]
    if found := visible_key(data) if groups is None else None:
        warnings.warn(found.note, stacklevel=2)
        labels = found.labels("data", data)
    held = held_out_rows(len(data), holdout, key, labels, in_rows=groups is None)
    sides = np.flatnonzero(~held), np.flatnonzero(held)
    return tuple(_take(whole, side) for whole in wholes.values() for side in sides)


def held_out_rows(
    count: int, holdout: float, key: Seed, groups: np.ndarray | None = None, in_rows: bool = False
) -> np.ndarray:
    """Mark the rows to hold out. ``in_rows`` says that ``holdout`` counts rows, and not groups."""
    members = np.arange(count) if groups is None else np.unique(groups, return_inverse=True)[1]
    total, asked = int(members.max(initial=-1)) + 1, real_number("holdout", holdout)
    units, unit = (count, "rows") if groups is None or in_rows else (total, "groups")
    wanted = round(asked * units) if 0 < asked < 1 else asked
    if not 0 < wanted < units or wanted != int(wanted):
        raise ValueError(
            f"holdout {asked:g} must be a fraction or a whole number that leaves some of the "
            f"{units} {unit} on each side"
        )
    held = min(max(round(wanted / units * total), 1), total - 1)
    return (host_generator(key, "held-out rows").permutation(total) < held)[members]


def _take(rows: AnyData, index: np.ndarray) -> AnyData:
    if isinstance(rows, list | tuple | range):
        return [rows[position] for position in index]
    # An array's take would flatten it; a table's goes by position, whatever its index says.
    is_array = hasattr(rows, "__array_namespace__") or hasattr(rows, "detach")
    return rows.take(index) if hasattr(rows, "take") and not is_array else rows[index]
