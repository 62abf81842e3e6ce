"""Small tables, as frames and as text files give them, and every type that a column can have."""

import datetime
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from jaxbound.tables.raw_table import RawTable, as_raw_table
from jaxbound.tables.schema import infer_schema
from jaxbound.tables.typed import type_tables


def raw(name="data", **columns):
    return as_raw_table(name, pd.DataFrame(columns))


def text(name="file.csv", dtype="string[pyarrow]", **columns):
    cells = pd.DataFrame(columns, dtype=dtype)
    return RawTable(cells, name, from_text=True, lines=np.arange(len(cells)) + 2, unit="line")


def typed(*tables, **options):
    return type_tables(infer_schema(tables[0], **options), tables)


def shown(table, name="a"):
    column = table.column(name)
    return [column.show(value) for value in column.values]


DAYS = [datetime.date(2024, 1, 31), datetime.date(1950, 7, 1)]
MOMENTS = [datetime.datetime(2024, 1, 31, 12, 30), datetime.datetime(2020, 7, 1)]
TIMES = [datetime.time(14, 30), datetime.time(0, 0, 1)]
LENGTHS = [datetime.timedelta(days=2, seconds=1), datetime.timedelta(seconds=-67)]
DECIMALS = [Decimal("1.50"), Decimal("-20.25")]
UUIDS, BYTES = [uuid.UUID(int=7), uuid.UUID(int=2**100)], [b"\xff\x00", b"ab"]
LISTS, STRUCTS = [[1, 2], [3, 4]], [{"x": 1, "y": "a"}, {"x": 2, "y": None}]
MONTHS = list(pd.PeriodIndex(["2024-01", "2019-11"], freq="M"))
INTERVALS = [pd.Interval(0.0, 1.5), pd.Interval(1.5, 3.0)]
_WIDTHS = (8, 16, 32, 64)

# Each has its kind, two values, and types that hold them.
ARROW = [
    ("integer", [1, 5], [getattr(pa, f"{u}int{n}")() for u in ("", "u") for n in _WIDTHS]),
    ("number", [0.5, -2.25], [pa.float32(), pa.float64()]),
    ("number", list(np.float16([0.5, -2.25])), [pa.float16()]),
    ("number", DECIMALS, [pa.decimal128(10, 2), pa.decimal256(50, 2)]),
    ("number", [0.5, -2.25], [pa.run_end_encoded(pa.int32(), pa.float64())]),
    ("boolean", [True, False], [pa.bool_()]),
    ("date", DAYS, [pa.date32(), pa.date64()]),
    ("date", MOMENTS, [pa.timestamp("s"), pa.timestamp("ns", "Europe/Oslo")]),
    ("date", MOMENTS, [pa.timestamp("ms", "+05:30")]),
    ("duration", TIMES, [pa.time32("s"), pa.time64("ns")]),
    ("duration", LENGTHS, [pa.duration("s"), pa.duration("ns")]),
    ("category", ["a", "é"], [pa.string(), pa.large_string(), pa.string_view()]),
    ("category", ["a", "é"], [pa.dictionary(pa.int8(), pa.string())]),
    ("category", BYTES, [pa.binary(), pa.large_binary(), pa.binary(2), pa.binary_view()]),
    ("category", LISTS, [pa.list_(pa.int8()), pa.large_list(pa.int8()), pa.list_(pa.int8(), 2)]),
    ("category", LISTS, [pa.list_view(pa.int8())]),
    ("category", STRUCTS, [pa.struct({"x": pa.int8(), "y": pa.string()})]),
    ("category", [[("a", 1)], []], [pa.map_(pa.string(), pa.int8())]),
    ("category", [each.bytes for each in UUIDS], [pa.uuid()]),
    ("category", [(1, 2, 3), (0, 0, 1)], [pa.month_day_nano_interval()]),
    ("category", [None, None], [pa.null()]),
]
POLARS = [
    ("integer", [1, 5], [getattr(pl, f"{u}Int{n}") for u in ("", "U") for n in (*_WIDTHS, 128)]),
    ("integer", [2**70 + 1, -(2**70)], [pl.Int128]),
    ("number", [0.5, -2.25], [pl.Float32, pl.Float64]),
    ("number", DECIMALS, [pl.Decimal(10, 2)]),
    ("boolean", [True, False], [pl.Boolean]),
    ("date", DAYS, [pl.Date]),
    ("date", MOMENTS, [pl.Datetime("ms"), pl.Datetime("ns", "Europe/Oslo")]),
    ("duration", TIMES, [pl.Time]),
    ("duration", LENGTHS, [pl.Duration("ms")]),
    ("category", ["a", "é"], [pl.String, pl.Categorical, pl.Enum(["é", "a", "z"])]),
    ("category", BYTES, [pl.Binary]),
    ("category", LISTS, [pl.List(pl.Int8), pl.Array(pl.Int8, 2)]),
    ("category", STRUCTS, [pl.Struct({"x": pl.Int8, "y": pl.String})]),
    ("category", UUIDS, [pl.Object]),
    ("category", [None, None], [pl.Null]),
]
PANDAS = [
    ("integer", [1, 5], ["Int8", "UInt64", "float64", object, "Sparse[float64]"]),
    ("number", [0.5, -2.25], ["float16", "longdouble", "Float32", pd.SparseDtype(float, 0.5)]),
    ("number", DECIMALS, [object]),
    ("boolean", [True, False], ["boolean", object]),
    ("date", DAYS, [object, "datetime64[s]"]),
    ("date", MOMENTS, [object, "datetime64[ms, Europe/Oslo]", "Sparse[datetime64[ns]]"]),
    ("date", MONTHS, ["period[M]", object]),
    ("date", DAYS, ["period[D]", "period[W]", "period[Q-MAR]", "period[Y]", "period[h]"]),
    ("duration", TIMES, [object]),
    ("duration", LENGTHS, ["timedelta64[s]", object]),
    ("category", ["a", "é"], [object, "string[python]", "string[pyarrow]", "Sparse[object]"]),
    ("category", INTERVALS, ["interval", object]),
    ("category", [1j, 2 + 0.5j], [object]),
    *(("category", cells, ["category"]) for cells in (DAYS, MOMENTS, LENGTHS, MONTHS, INTERVALS)),
    *(("category", cells, [object]) for cells in (UUIDS, BYTES, LISTS, STRUCTS, [(1,), (2, 3)])),
    ("category", [np.arange(2), np.ones(3)], [object]),
    ("category", ["a\ud800", "b"], [object]),
]


def every_type():
    """Yield a name, a kind and a frame whose column "a" has two values, a gap, and those again."""
    makers = {
        "arrow": (ARROW, lambda cells, held: pa.table({"a": pa.array(cells, held)})),
        "pandas on arrow": (
            ARROW,
            lambda cells, held: pd.DataFrame(
                {"a": pd.arrays.ArrowExtensionArray(pa.array(cells, held))}
            ),
        ),
        "polars": (POLARS, lambda cells, held: pl.DataFrame({"a": pl.Series(cells, dtype=held)})),
        "pandas": (PANDAS, lambda cells, held: pd.Series(cells, dtype=held).to_frame("a")),
    }
    for library, (cases, make) in makers.items():
        for kind, values, dtypes in cases:
            for dtype in dtypes:
                yield f"{library}: {dtype} of {values[0]!a}", kind, make([*values, None] * 2, dtype)
