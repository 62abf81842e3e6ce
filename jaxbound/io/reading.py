"""Options for reading one file."""

import dataclasses
from collections.abc import Iterable

from jaxbound.runtime.checks import check_choice, check_count
from jaxbound.runtime.limits import MAX_ROWS
from jaxbound.tables.names import Columns, column_positions, name_key

OPTIONS = {
    "columns": "a table",
    "skip_rows": "a text file or sheet with lines above its table",
    "decimal": "a text file or sheet",
    "thousands": "a text file or sheet",
    "header": "a text file or sheet",
    "array": "an .npz file that holds an array of that name",
    "sheet": "an .xlsx file that holds a sheet of that name",
    "allow_empty_rows": "a text file or sheet",
    "missing": "a table or an array",
}


@dataclasses.dataclass
class Reading:
    """The options. One command serves several files, so each records which of them fit it."""

    columns: list[str] | None = None
    skip_rows: int = 0
    decimal: str | None = None
    thousands: str | None = None
    header: bool | None = None
    array: str | None = None
    sheet: str | None = None
    allow_empty_rows: bool = False
    missing: list[str] | None = None
    fitted: set[str] = dataclasses.field(default_factory=set)
    reordered: bool = False  # names in `columns` changed the file's own order
    by_position: bool = False  # it has no names for those in `columns` to match

    def __post_init__(self) -> None:
        check_count("skip_rows", self.skip_rows, MAX_ROWS, minimum=0)
        if self.decimal is not None:
            check_choice("decimal", self.decimal, (".", ","))
        if self.thousands is not None:
            check_choice("thousands", self.thousands, (".", ",", "none"))
        if self.decimal and self.decimal == self.thousands:
            raise ValueError(f"decimal and thousands are both {self.decimal!r}; they must differ")
        if self.header not in (None, True, False):
            raise ValueError(f"header must be True, False or None, got {self.header!r}")

    def unused(self) -> list[str]:
        asked = [name for name in OPTIONS if getattr(self, name) != getattr(Reading, name)]
        return [name for name in asked if name not in self.fitted]

    def select(self, names: Columns, width: int) -> list[int]:
        """Find the positions of the wanted columns, which are names or numbers from 1.

        A file without names is taken whole if it has just as many columns as were named.
        """
        wanted = self.columns
        if wanted is None:
            return list(range(width))
        self.fitted.add("columns")
        known = set(map(name_key, names or ()))
        if all(item.strip().isdecimal() and name_key(item) not in known for item in wanted):
            positions = [int(item) - 1 for item in wanted]
            if not all(0 <= p < width for p in positions) or len(set(positions)) < len(positions):
                raise ValueError(
                    f"--columns {','.join(wanted)} must be distinct, from 1 to {width}"
                )
            return positions
        if names is not None:
            positions = column_positions("the file", names, wanted)
            self.reordered = positions != sorted(positions)
            return positions
        if len(wanted) != width:
            raise ValueError(
                f"its {width} columns have no names to match {wanted} with; give --columns as "
                "numbers, or --header yes if its first line holds names"
            )
        self.by_position = True
        return list(range(width))


def column_list(columns: Iterable[str | int] | None) -> list[str] | None:
    if columns is None:
        return None
    listed = [columns] if isinstance(columns, str) else [str(column) for column in columns]
    if not listed:
        raise ValueError("columns is empty; name at least one, or leave it out")
    return listed


def mark_list(missing: Iterable[str | float] | str | float | None) -> list[str] | None:
    if missing is None:
        return None
    if isinstance(missing, str) or not isinstance(missing, Iterable):
        return [str(missing)]
    return [str(mark) for mark in missing] or None
