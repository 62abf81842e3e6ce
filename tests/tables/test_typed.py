"""Types are decided once, and a value is the same value however it was saved."""

import datetime
import decimal

import numpy as np
import pandas as pd
import pytest

from jaxbound.tables.raw_table import as_raw_table
from jaxbound.tables.schema import infer_schema
from jaxbound.tables.typed import type_tables
from tests.tables.made import raw, shown, text, typed


def joined(tables):
    return np.concatenate([table.column("a").values for table in tables])


def stamps(*cells, zone=None):
    return pd.to_datetime(list(cells), format="ISO8601").tz_localize(zone)


@pytest.mark.parametrize(
    ("native", "written", "kind", "words"),
    [
        ([3, 4, 5], ["3.0", " 4", "5e0"], "integer", ["3", "4", "5"]),
        ([0.5, np.nan, -np.inf], [".5", "NA", "-inf"], "number", ["0.5", "missing", "-inf"]),
        (np.float32([0.1, 1e-7, 1234.567]), ["0.1", "1e-07", "1234.567"], "number", None),
        ([decimal.Decimal("1.50"), None], ["1,5", ""], "number", ["1.5", "missing"]),
        (pd.array([1, None], "Int8"), ["1", "null"], "integer", ["1", "missing"]),
        ([True, False, None], ["TRUE", "False", "NA"], "boolean", ["true", "false", "missing"]),
        (["007", "7", "NA", None], ["007", "7 ", "NA", ""], "category", None),
        (["caf\u00e9", "None"], ["cafe\u0301", "None"], "category", ["caf\u00e9", "None"]),
        (
            [2**62 + 1, 2**62, -(2**62) - 1],
            [str(2**62 + 1), f"{2**62}.0", f"{-(2**62) - 1}.00"],
            "integer",
            [str(2**62 + 1), str(2**62), str(-(2**62) - 1)],
        ),
        (np.uint64([2**64 - 1, 2**64 - 2]), [str(2**64 - 1), str(2**64 - 2)], "integer", None),
        ([datetime.date(1950, 1, 31), None], ["1950-01-31", "NA"], "date", None),
        (stamps("2024-01-31", "2024-02-01"), ["31/01/2024", "1/2/2024"], "date", None),
        (stamps("2024-01-31", "2024-02-01"), ["1/31/24", "2/1/24"], "date", None),
        (stamps("2024-01-31", "2024-02-01"), ["31 Jan 2024", "February 1, 2024"], "date", None),
        (stamps("2024-01-31 14:05"), ["1/31/2024 2:05 PM"], "date", ["2024-01-31 14:05"]),
        (stamps("2024-01-31 04:05:06"), ["31.01.2024 4:05:06"], "date", ["2024-01-31 04:05:06"]),
        (
            stamps("2024-01-01 00:00:00.000000001", "2024-01-01 00:00:00.000000002"),
            ["2024-01-01T00:00:00.000000001", "2024/01/01 00:00:00.000000002"],
            "date",
            ["2024-01-01 00:00:00.000000001", "2024-01-01 00:00:00.000000002"],
        ),
        (
            stamps("2024-01-01", "2024-07-01", "2024-07-02", zone="America/New_York"),
            ["2024-01-01T10:30:00+05:30", "2024-07-01 04:00:00 UTC", "2024/07/02 00:00 -0400"],
            "date",
            ["2024-01-01 05:00 UTC", "2024-07-01 04:00 UTC", "2024-07-02 04:00 UTC"],
        ),
    ],
)
def test_a_value_is_the_same_in_a_frame_and_in_text(native, written, kind, words):
    for tables in ([raw(a=native), text(a=written)], [text(a=written), raw(a=native)]):
        first, second = typed(*tables)
        assert first.column("a").kind == kind
        np.testing.assert_array_equal(first.column("a").values, second.column("a").values)
        assert len(set(shown(first))) == len(written)
        assert words is None or shown(first) == words


def test_float32_is_read_as_numpy_prints_it():
    rng = np.random.default_rng(0)
    values = (rng.normal(size=5000) * 10.0 ** rng.integers(-9, 12, 5000)).astype(np.float32)
    (table,) = typed(raw(a=values))
    assert np.mean(table.column("a").values == values.astype(str).astype(float)) > 0.995
    np.testing.assert_array_equal(table.column("a").values.astype(np.float32), values)


def test_large_integers_keep_their_order_across_tables():
    data, samples = [10**17 + 3, 10**17 + 1, 5], [10**17 + 2, 2.5, None]
    tables = typed(raw(a=data), raw(a=pd.Series(samples, dtype=object)))
    np.testing.assert_array_equal(joined(tables), [4, 2, 1, 3, 0, np.nan])


def test_polars_and_pandas_agree():
    polars = pytest.importorskip("polars")
    zoned = datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC)
    columns = {"i": [2**60 + 1, None], "b": [None, True], "c": ["NA", None], "t": [zoned, None]}
    frame = polars.DataFrame(columns | {"d": [None, datetime.date(2024, 1, 1)]})
    written = text(
        i=[str(2**60 + 1), ""],
        b=["", "true"],
        c=["NA", ""],
        t=[str(zoned), ""],
        d=["", "2024-01-01"],
    )
    first, second = typed(as_raw_table("data", frame), written)
    assert [column.kind for column in first.columns] == [
        *("integer", "boolean", "category", "date", "date")
    ]
    assert all(shown(first, name) == shown(second, name) for name in frame.columns)


def test_codes_follow_the_fitted_rows_and_not_the_spelling():
    def codes(names):
        data, samples = (raw(a=[names[i] for i in rows]) for rows in ([0, 1, 2, 2], [3, 1, 0]))
        return joined(typed(data, samples)).tolist()

    assert (
        codes("abcd") == codes("zyxw") == codes(["07", "7", "NA", "7.0"]) == [1, 2, 0, 0, 3, 2, 1]
    )


def test_categories_of_numbers_match_by_value():
    declared = typed(raw(a=pd.Categorical([3, 10, None])), text(a=["3.0", "1e1", "NA"]))
    stated = typed(raw(a=[3, 10, None]), text(a=["3", "10.0", ""]), types={"A": "category"})
    for table in (*declared, *stated):
        assert table.column("a").kind == "category"
        assert shown(table) == ["3", "10", "missing"]


def test_booleans_and_their_numbers():
    assert shown(typed(raw(a=[True]), raw(a=[1.0, 0.0, 0.5]))[1]) == ["true", "false", "0.5"]
    assert shown(typed(raw(a=[1, 0]), text(a=["TRUE", "FALSE", ""]))[1]) == ["1", "0", "missing"]
    assert shown(typed(raw(a=[1, 0]), raw(a=[True, False]))[1]) == ["1", "0"]


@pytest.mark.parametrize("stray", ["#DIV/0!", "#VALUE!", "about 3", "TRUE"])
@pytest.mark.parametrize("fitted", [slice(0, 2), slice(1, 3), slice(None)])
def test_a_stray_cell_names_its_line_wherever_it_is(stray, fitted):
    table = text(a=["1.5", "2", stray, "4"])
    with pytest.raises(
        ValueError, match=f"file.csv: line 4, column 'a': '{stray}' is not a number"
    ):
        type_tables(infer_schema(table.take(fitted)), [table])


@pytest.mark.parametrize(
    ("data", "samples", "options", "message"),
    [
        (["#DIV/0!"], ["1"], {}, "line 2.*not a number"),
        (["10001"], ["07030"], {}, "'07030' is a code.*types={'a': 'category'}"),
        (["2024-01-31"], ["01/02/2024"], {}, "day-first or month-first.*{'a': 'day-first'}"),
        (["2024-01-31"], ["13/01/2024", "01/13/2024"], {}, "line 3.*not a date"),
        (["2024-01-31"], ["2024-02-30"], {}, "'2024-02-30' is not a date"),
        (["2024-01-31"], ["45322"], {}, "'45322' is not a date"),
        (["1/31/2024"], ["1/2/2024"], {"types": {"a": "day-first"}}, "not a day-first date"),
        (["2024-01-31 10:00Z"], ["2024-01-31 10:00"], {}, "has no time zone"),
        (["2024-01-31 10:00"], ["2024-01-31 10:00+01"], {}, "has a time zone"),
        (["1"], ["7,399"], {}, "could be 7399"),
        (["1"], ["2.5"], {"types": {"a": "integer"}}, "'2.5' is not whole"),
        (["yes"], ["maybe"], {"types": {"a": "boolean"}}, "neither true nor false"),
        (["true"], ["#REF!"], {}, "neither true nor false"),
        (["1"], ["1"], {"types": {"a": "float"}}, "type of 'a' must be one of"),
        (["1"], ["1"], {"types": {"b": "number"}}, "has no column 'b'"),
        (["1"], ["1"], {"types": ["a"]}, "types must map"),
        (["1"], ["1"], {"exclude": ["b"]}, "exclude: there is no column 'b'"),
        (["1"], ["1"], {"exclude": "a"}, "no column left"),
        (["1"], ["1"], {"exclude": ["a"], "types": {"a": "number"}}, "both types and exclude"),
    ],
)
def test_errors_name_the_cause(data, samples, options, message):
    with pytest.raises(ValueError, match=message):
        typed(text(a=data), text(a=samples), **options)


def test_stated_types_settle_doubts():
    table = text(a=["01/02/2024"], b=["01/02/2024"], c=["007"], d=["#DIV/0!"])
    types = {"a": "day-first", "b": "month-first", "c": "number", "d": "category"}
    (read,) = typed(table, types=types)
    assert [shown(read, name)[0] for name in types] == ["2024-02-01", "2024-01-02", "7", "#DIV/0!"]


def test_the_order_of_a_date_is_told_from_the_whole_file():
    table = text(a=["01/02/2024", "13/02/2024"])
    (read,) = type_tables(infer_schema(table.take(slice(1))), [table])
    assert shown(read) == ["2024-02-01", "2024-02-13"]


def test_columns_match_by_name_or_else_by_position():
    data = raw(a=[1], b=[2])
    assert shown(typed(data, raw(**{"B": [4], " a": [3]}))[1]) == ["3"]
    assert shown(typed(data, as_raw_table("array", np.array([[3, 4]])))[1], "b") == ["4"]
    assert [c.name for c in typed(data, raw(a=[1], c=[2]), exclude=["b", "c"])[1].columns] == ["a"]
    for other, message in [
        (raw("other", a=[1]), "other has no column 'b'"),
        (raw("other", a=[1], b=[2], c=[3]), r"extra columns \['c'\]"),
        (as_raw_table("array", np.zeros((1, 3))), "matched by position"),
    ]:
        with pytest.raises(ValueError, match=message):
            typed(data, other)


def test_identifiers_and_free_text_are_set_aside():
    rng, rows = np.random.default_rng(0), np.arange(100)
    table = raw(
        customer_id=rows * 1000,
        position=rng.permutation(rows),
        token=[f"u{row}" for row in rows],
        review=[f"this is remark number {row % 70}" for row in rows],
        weight=[f"{row}.5 kg" for row in rows],
        paid=rng.choice(10**6, 100, replace=False),
        store_id=rows % 5,
        rooms=["1", "2", "3", "4+"] * 25,
        when=pd.date_range("2024", periods=100),
    )
    schema = infer_schema(table)
    identifiers = dict.fromkeys(["customer_id", "position", "token", "weight"], "an identifier")
    assert schema.set_aside == identifiers | {"review": "free text"}
    assert schema.possible_quantities == ("position", "weight")
    assert list(schema.types.values()) == ["integer", "integer", "category", "date"]
    assert "plain numbers" in schema.notes[4] and "words among" in schema.notes[5]
    assert infer_schema(table, types={"token": "category"}).types["token"] == "category"
    assert len(type_tables(schema, [table.select(schema.names)])[0]) == 100


def test_empty_constant_and_single_cells():
    data = raw(gone=[np.nan], same=[1.5], words=[None], nested=[[1, 2]])
    schema = infer_schema(data)
    (samples,) = type_tables(
        schema, [text(gone=["2.50"], same=[""], words=["x"], nested=["[1, 2]"])]
    )
    assert [shown(samples, name)[0] for name in schema.names] == ["2.5", "missing", "x", "[1, 2]"]
    assert samples.column("nested").values.tolist() == [0]
    assert "hold no value" in schema.notes[0]


def test_notes_say_what_was_read_as_missing_or_looks_alike():
    _, samples = typed(raw(a=[1, 2], b=["UA", "UA"]), text(a=["n/a", "n/a"], b=["UA", "ua"]))
    assert samples.notes == (
        "file.csv, column 'a': 'n/a' is read as missing (2 of the cells)",
        "file.csv, column 'b': the category in line 3 looks like another but for its letter case, "
        "spacing or a full stop, and is a different category",
    )


def test_several_fitted_tables_decide_together():
    schema = infer_schema([raw(a=[1, 2], b=["x", "y"]), text(A=["2.5"], b=["y"])])
    assert schema.types == {"a": "number", "b": "category"}
    assert schema.columns[1].labels == ("y", "x")
