"""Durations, periods, money and compact dates are quantities, in whatever type or spelling."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import jaxbound as jb
from jaxbound.tables.criteria import Fitting, date_orders
from jaxbound.tables.raw_table import as_raw_table
from jaxbound.tables.schema import infer_schema
from jaxbound.tables.typed import type_tables
from tests.tables.made import every_type, raw, shown, text, typed

JANUARY, LATER = "2024-01-05", "2024-01-24"


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (["January 5 2024", "January 24 2024"], "date", [JANUARY, LATER]),
        (["Fri, 05 Jan 2024", "24JAN2024"], "date", [JANUARY, LATER]),
        (["05 Jan, 24", "24 Jan, 24"], "date", [JANUARY, LATER]),
        (["9999-12-31", "0001-01-01"], "date", None),
        (["05.01.24", "24.01.24"], "date", [JANUARY, LATER]),
        (["20240105", "20240124", "NA"], "date", [JANUARY, LATER, "missing"]),
        (["20240105103000", "20240124T000001"], "date", [f"{JANUARY} 10:30", f"{LATER} 00:00:01"]),
        (["2024-01", "Nov 2019", "03/2020"], "date", ["2024-01-01", "2019-11-01", "2020-03-01"]),
        (["2024Q2", "Q4 2019", "2020-Q1"], "date", ["2024-04-01", "2019-10-01", "2020-01-01"]),
        (["2024-W05", "2024-01-01/2024-01-07"], "date", ["2024-01-29", "2024-01-01"]),
        (["00:01:07", "100:00:00", "?"], "duration", ["00:01:07", "4 days 04:00:00", "missing"]),
        (["14:30", "2:30 PM", "-0:00:00.5"], "duration", ["14:30:00"] * 2 + ["-00:00:00.5"]),
        (["-1 days +23:00:00", "-1 day, 23:00:00", "-PT1H"], "duration", ["-01:00:00"] * 3),
        (["PT100H", "P4DT4H", "4 days 4h", "6000 min"], "duration", ["4 days 04:00:00"] * 4),
        (
            ["$1,000.25", "-$3", "($2.50)", "$ 7", "9"],
            "number",
            ["1000.25", "-3", "-2.5", "7", "9"],
        ),
        (["$1,000", "$950", "?"], "integer", ["1000", "950", "missing"]),
        (["1.234,5 €", "-7 €"], "number", ["1234.5", "-7"]),
        (["CHF 1'200.50", "CHF -3"], "number", ["1200.5", "-3"]),
        (["12.5%", "7 %"], "number", ["12.5", "7"]),
        (["1", "?", "3"], "integer", ["1", "missing", "3"]),
        (["$5", "€5"], "category", None),
        (["2010-11", "2011-12", "2012-13"], "category", None),
        (["1.2.10", "1.0.3", "2.1.11"], "category", None),
        (["5m", "20s", "3d"], "category", None),
        (["20240105", "20241399"], "integer", None),
        (["31013", "K/0 900", "31026", "31039"], "category", None),
    ],
)
def test_what_a_spelling_means(cells, kind, values):
    for dtype in ("string[pyarrow]", object):
        (table,) = typed(text(a=cells, dtype=dtype))
        assert (table.column("a").kind, shown(table)) == (kind, values or cells)


@pytest.mark.slow
def test_any_type_is_read_with_its_ties_and_gaps():
    for name, kind, frame in every_type():
        (table,) = typed(as_raw_table("data", frame))
        words = shown(table)
        assert table.column("a").kind == kind, name
        assert words[:3] == words[3:] and words[2] == "missing", name
        assert len(set(words)) == 3 or "None" in name, name


@pytest.mark.slow
def test_a_report_takes_every_type_at_once():
    frames = {name: frame["a"] for name, _, frame in every_type() if name.startswith("pandas")}
    data = pd.DataFrame({str(n): cells for n, cells in enumerate(frames.values())})
    data = pd.concat([data] * 10, ignore_index=True).add_prefix("c")
    report = jb.report(data, data[:30], key=0)
    assert not report.set_aside and not any(each.lower for each in report.columns.values())


def test_a_value_that_python_cannot_hold_is_refused_by_its_column():
    table = pa.table({"far": pa.array([[2**62]], pa.list_(pa.timestamp("s")))})
    with pytest.raises(ValueError, match="data: the column 'far' has a type that cannot be read"):
        jb.report(table, table)


def test_quantities_that_never_repeat_are_compared():
    rows = np.arange(300)
    data = pd.DataFrame(
        {
            "took": pd.to_timedelta(67 * rows, "s"),
            "month": pd.period_range("1990-01", periods=300, freq="M"),
            "paid": [f"${1000 + row:,}.00" for row in rows],
            "day_id": pd.date_range("2024", periods=300).strftime("%Y%m%d").astype(int),
        }
    )
    kinds = infer_schema(as_raw_table("data", data)).types
    assert list(kinds.values()) == ["duration", "date", "integer", "date"]
    report = jb.report(data[["took"]][1:], data[["took"]] * 0, key=0)
    assert report.columns["took"].lower > 0.5


def test_numbers_that_are_no_compact_date_keep_their_order():
    numbers = [20240131, 20240132, 20240145.5, 20240200, 20240201]
    data, samples = typed(raw(a=[20240131, 20240201]), raw(a=numbers))
    assert (np.diff(samples.column("a").values) > 0).all()
    assert samples.column("a").values[[0, -1]].tolist() == data.column("a").values.tolist()
    assert "row 1 holds no date" in samples.notes[0] and "3 of the cells" in samples.notes[0]


@pytest.mark.parametrize(
    ("data", "samples", "message"),
    [
        (["$5"], ["€5"], "'€5' is not an amount in \\$"),
        (["00:01:07"], ["soon"], "line 2, column 'a': 'soon' is not a duration"),
        (["20240105"], ["7"], "'7' is not a date"),
        (["1,000 €"], ["5"], "could be 1000"),
        ([str(n) for n in range(30)] + ["unknown"] * 9, ["1"], "'unknown' is not.*missing="),
    ],
)
def test_a_stray_cell_is_refused(data, samples, message):
    with pytest.raises(ValueError, match=message):
        typed(text(a=data), text(a=samples))


def test_a_column_without_a_name_goes_by_the_label_that_types_takes():
    table = as_raw_table("data", np.array([["1", "2", "3"], ["4", "5", "six"]]))
    with pytest.raises(ValueError, match="column '2': 'six' is not.*types={'2': 'category'}"):
        typed(table)


@pytest.mark.parametrize("scale", [["1", "2", "4+"], ["1", "2", "few", "many", "all", "some"]])
def test_numbers_among_words_match_by_value(scale):
    again = [f"{cell}.0" if cell.isdigit() else cell for cell in scale]
    data, samples = typed(text(a=scale * 3), text(a=again * 3))
    assert data.column("a").values.tolist() == samples.column("a").values.tolist()


def test_a_guessed_century_gets_a_note_and_is_refused_where_other_dates_deny_it():
    short, full = text(a=["25/12/55", "01/01/99"]), text("b.csv", a=["1940-01-01", "1999-06-01"])
    assert "1969 to 2068" in typed(short)[0].notes[0] and not typed(full)[0].notes
    for tables in ((short, full), (full, short)):
        with pytest.raises(ValueError, match="file.csv: line 2.*'25/12/55'.*four digits"):
            typed(*tables)
    assert shown(typed(short, text(a=["1998-01-01", "2060-01-01"]))[0])[0] == "2055-12-25"


def test_dates_in_the_other_order_are_counted():
    data, samples = typed(text(a=["13/02/2024"]), text(a=["02/13/2024", "01/02/2024", ""]))
    (criterion,) = date_orders(Fitting(data, "training rows", 0, 100))
    assert [criterion.tally(rows).hits.tolist() for rows in (data, samples)] == [[], [0]]
    assert "not day-first" in criterion.event


def test_a_stray_word_among_integer_labels_is_refused_by_its_line():
    with pytest.raises(ValueError, match="line 42.*'seven' is not a number"):
        text(a=["1", "2"] * 20 + ["seven"]).conditions()
    assert text(a=["1", "2", "4+"] * 3).conditions().tolist() == ["1", "2", "4+"] * 3


def test_the_fitted_order_serves_a_table_that_does_not_settle_its_own():
    assert shown(typed(text(a=["13/02/2024"]), text(a=["01/02/2024"]))[1]) == ["2024-02-01"]
    assert shown(typed(text(a=["02/13/2024"]), text(a=["01/02/2024"]))[1]) == ["2024-01-02"]


def test_amounts_keep_the_fitted_decimal_comma_and_bare_numbers_their_own_mark():
    _, amounts, bare = typed(text(a=["1.000,50 €"]), text(a=["1.234 €"]), text(a=["1.234"]))
    assert (shown(amounts), shown(bare)) == (["1234"], ["1.234"])


def test_what_is_set_aside_says_whether_it_may_be_a_quantity():
    rows = range(100)
    table = text(
        zip=[f"{row * 7:05}" for row in rows],
        town=[f"town{row % 95}" for row in rows],
        order_id=[str(row) for row in rows],
        email=[f"user{row}@example.org" for row in rows],
        x=["1"] * 100,
    )
    schema = infer_schema(table)
    assert list(schema.set_aside) == ["zip", "town", "order_id", "email"]
    assert schema.possible_quantities == ("zip", "town")
    assert infer_schema(table, exclude=["zip"]).possible_quantities == ("town",)


def test_a_few_rows_that_all_differ_are_enough_to_set_text_aside():
    words = [f"person {letter}" for letter in "abcdefghijklmnopqr"]
    table = raw(who=words, surname=words, kind=[*words[:17], words[0]])
    assert list(infer_schema(table).set_aside) == ["who", "surname"]
    assert list(infer_schema(table.take(slice(6))).set_aside) == ["surname"]


def test_long_columns_are_read_as_pandas_reads_them():
    rng, count = np.random.default_rng(0), 50_001
    frame = pd.DataFrame(
        {
            "x": np.where(rng.random(count) < 0.001, np.nan, rng.normal(size=count)),
            "at": pd.Timestamp("2024") + pd.to_timedelta(rng.integers(10**8, size=count), "s"),
            "late": np.append(rng.integers(10**9, size=count - 1), 0.5),
            "id": rng.permutation(count),
            "token": [f"u{row}" for row in range(count)],
        }
    )
    table = text(**{name: frame[name].astype(str).fillna("") for name in frame})
    schema = infer_schema(table)
    assert schema.types == {"x": "number", "at": "date", "late": "number"}
    (read,) = type_tables(schema, [table])
    frame["at"] = (frame["at"] - pd.Timestamp(0)).dt.total_seconds()
    for column in read.columns:
        name = column.name
        np.testing.assert_array_equal(column.values, frame[name])


def test_a_report_parses_a_column_once_and_a_later_one_sees_changed_cells():
    table = text(a=["1", "2"] * 20)
    assert infer_schema(table.take(np.arange(40))) and list(table.parsed) == ["a"]
    table.cells["a"] = ["x", "y"] * 20
    assert jb.report(table, table.take(slice(20)), key=0).types == {"a": "category"}
