"""Choosing some of a table's columns."""

from collections.abc import Sequence

from jaxbound.data.names import Columns, column_positions, name_key

SELECT_HINT = "choose the numeric columns with --columns (columns= in Python)"


def select(names: Columns, width: int, wanted: Sequence[str] | None) -> list[int]:
    """The positions of the wanted columns, which are names or numbers counted from 1.

    A file without names is taken whole if it has just as many columns as were named.
    """
    if wanted is None:
        return list(range(width))
    known = set(map(name_key, names or ()))
    if all(item.strip().isdecimal() and name_key(item) not in known for item in wanted):
        positions = [int(item) - 1 for item in wanted]
        if not all(0 <= p < width for p in positions) or len(set(positions)) < len(positions):
            raise ValueError(f"--columns {','.join(wanted)} must be distinct, from 1 to {width}")
        return positions
    if names is not None:
        return column_positions("the file", names, wanted)
    if len(wanted) != width:
        raise ValueError(
            f"its {width} columns have no names to match {list(wanted)} with; give --columns as "
            "numbers, or --header yes if its first line holds names"
        )
    return list(range(width))
