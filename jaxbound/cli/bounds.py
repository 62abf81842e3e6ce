"""The domain of a command: from --bounds, from other rows, or from the format."""

import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from jaxbound.certificates.source import Samples
from jaxbound.cli.flags import refuse_flags
from jaxbound.cli.reading import Reader
from jaxbound.cli.row_split import RowSplit
from jaxbound.data.domain import Box
from jaxbound.data.rows import AnyData, Columns, Table, column_names, column_positions, rows_digest
from jaxbound.data.space import Reference, refuse_fitted_rows
from jaxbound.distances.intervals import distance_named
from jaxbound.io.data_files import is_images
from jaxbound.tables.groups import visible_key
from jaxbound.tables.raw_table import RawTable

_EXAMPLE = "write --bounds=-1:1, or by column --bounds lon=-180:180,lat=-90:90"
# A name may hold commas and equals signs: it runs up to the "=" that a range follows.
_NAMED = re.compile(r"(.+?)=([^=:,]*:[^=:,]*)(?:,|$)", re.DOTALL)


def parse_range(option: str, text: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.split(":"))
    except ValueError:
        raise ValueError(f"{option}: {text!r} is not LOW:HIGH; {_EXAMPLE}") from None
    if not -math.inf < low <= high < math.inf:
        raise ValueError(f"{option}: {text!r} must be finite, with LOW at most HIGH")
    return low, high


def parse_bounds(text: str, shape: tuple[int, ...], columns: Columns) -> tuple[Box, Columns]:
    """Return the box, and the column order that it follows."""
    text = text.strip().rstrip(",")
    named = list(_NAMED.finditer(text))
    if named and "".join(match[0] for match in named) != text:
        raise ValueError(f"--bounds: cannot read {text!r}; {_EXAMPLE}")
    parts = [match[2] for match in named] or text.split(",")
    ranges = np.array([parse_range("--bounds", part) for part in parts])
    if not named and len(ranges) == 1:
        return Box(ranges[0, 0], ranges[0, 1], shape), columns
    if named:
        names = tuple(match[1].strip() for match in named)
        if columns:
            column_positions("the data", columns, names)
        try:
            ranges = ranges[column_positions("--bounds", names, columns or names)]
        except ValueError as error:
            raise ValueError(f"{error}; bound every column, or choose with --columns") from None
        columns = columns or names
    if (len(ranges),) != (shape or (1,)):
        raise ValueError(f"--bounds gives {len(ranges)} ranges, but each row has shape {shape}")
    return Box(ranges[:, 0], ranges[:, 1]), columns


def _natural_bounds(name: str, table: Table | RawTable) -> Box:
    """Return the bounds that a format fixes, which only 8-bit images have."""
    if not (Path(name).is_dir() and isinstance(table, Table) and table.values.dtype == np.uint8):
        raise ValueError(
            f"--bounds is needed, and is never taken from the rows being certified: {_EXAMPLE}; "
            "for a table with no natural bounds, use --bounds-from with the training rows"
        )
    return Box(0, 255, shape=table.shape[1:])


def keyed_data(reader: Reader, read: Callable[[str], AnyData]) -> AnyData:
    """Read the data. An identifier that groups them may be text, and needs no bounds."""
    arguments = reader.arguments
    if arguments.groups is not None or is_images(arguments.data):
        return read(arguments.data)
    try:
        key = visible_key(data := read(arguments.data))
    except ValueError:
        if (key := visible_key(data := reader.rows(arguments.data))) is None:
            raise
    if key is not None and (arguments.bounds or "").count(":") != len(data.columns):
        reader.group_column = key.column
    return data


def certifying_domain(
    reader: Reader,
    data: AnyData,
    generators: Sequence[Samples],
    reference: Table | None,
) -> tuple[AnyData, Box | Reference | None]:
    """Return the data under the domain's column names, and the domain unless a model has it."""
    arguments = reader.arguments
    if reference is not None:
        return data, Reference(reference, arguments.scale or "std")
    if arguments.bounds is not None:
        numbers = reader.numbers_in(data)
        named = (item[0] if isinstance(item, tuple) else item for item in (numbers, *generators))
        columns = next(filter(None, map(column_names, named)), None)
        box, columns = parse_bounds(arguments.bounds, numbers.shape[1:], columns)
        return data if data.columns else data.derived(columns=columns), box
    if arguments.features or any(isinstance(item, tuple) for item in generators):
        return data, None
    if is_images(arguments.data) or distance_named(arguments.distance).needs_domain:
        return data, _natural_bounds(arguments.data, data)
    return data, None


def training_domain(
    reader: Reader, data: RawTable | Table, split: RowSplit
) -> tuple[RawTable | Table, Box | Reference | None]:
    """Return the rows to model under the domain's column names, and the domain if they need one."""
    arguments = reader.arguments
    if isinstance(data, RawTable) and arguments.bounds is None and not arguments.bounds_from:
        return data, None
    refuse_flags(arguments, "a table and no bounds", "types", "exclude")
    rows = reader.numbers_in(data)
    if arguments.bounds_from:
        again = arguments.bounds_from == arguments.data
        other = rows if again else reader.numbers(arguments.bounds_from)
        return rows, _reference(other, rows, *split.sides(rows))
    if arguments.bounds is None:
        box, columns = _natural_bounds(arguments.data, rows), rows.columns
    else:
        box, columns = parse_bounds(arguments.bounds, rows.shape[1:], rows.columns)
    return rows.derived(columns=columns).inside(box), box


def _reference(other: Table, rows: Table, training: Table, held_out: Table | None) -> Reference:
    """DATA itself means its training rows: the held-out ones must not shape the domain."""
    other = other.arranged(rows.columns)
    if rows_digest(np.asarray(other)) == rows_digest(np.asarray(rows)):
        return Reference(training, "none")
    if held_out is not None:
        other = other.shaped(rows.shape[1:])
        refuse_fitted_rows(other.values, held_out.derived(name="the held-out rows"), other.name)
    return Reference(other.derived(columns=rows.columns), "none")
