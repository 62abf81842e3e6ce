"""Columns are matched by name, whatever their order, letter case or surrounding spaces."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

Columns = tuple[str, ...] | None


def name_key(name: str) -> str:
    """What two spellings of one column's name have in common."""
    return unicodedata.normalize("NFC", " ".join(name.split())).casefold()


def excluded_names(exclude: Collection[str] | None) -> tuple[str, ...]:
    """Return ``exclude=`` as names. One name may stand alone."""
    return (exclude,) if isinstance(exclude, str) else tuple(map(str, exclude or ()))


def default_labels(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def column_names(table: Any) -> Columns:
    """The names of a table's columns, if it has any. pandas' default 0, 1, ... are not names."""
    # Arrow's `columns` are the data, and a pandas frame could have a column called column_names.
    attribute = "column_names" if hasattr(type(table), "column_names") else "columns"
    labels = getattr(table, attribute, None)
    if labels is None:
        labels = getattr(getattr(table, "dtype", None), "names", None) or ()
    names = tuple(str(label).strip() for label in labels)
    unnamed = names == default_labels(len(names)) or getattr(table, "named", True) is False
    return None if unnamed else names


def column_positions(name: str, present: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """Where each wanted column is, whatever its letter case or surrounding spaces."""
    keys = [name_key(column) for column in present]
    counts, repeats = Counter(keys), Counter(map(name_key, wanted))
    for column in wanted:
        if not counts[name_key(column)]:
            raise ValueError(f"{name} has no column {column!r}; its columns are {list(present)}")
        if counts[name_key(column)] > 1 or repeats[name_key(column)] > 1:
            raise ValueError(f"{name}: the column {column!r} is named twice; rename one")
    position = {key: index for index, key in enumerate(keys)}
    return [position[name_key(column)] for column in wanted]
