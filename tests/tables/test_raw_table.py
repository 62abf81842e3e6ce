import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from jaxbound.tables.raw_table import as_raw_table, numeric_table

FRAMES = [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch]


@pytest.mark.parametrize("make", FRAMES)
def test_every_kind_of_frame_keeps_its_cells(make):
    noon = datetime.datetime(2024, 1, 31, 12, tzinfo=datetime.UTC)
    table = as_raw_table("t", make({"n": [2**60 + 1, 3], "s": ["NA", None], "when": [noon] * 2}))
    assert table.columns == ("n", "s", "when")
    assert table.cells.iloc[0].tolist() == [2**60 + 1, "NA", noon]
    assert table.cells["s"].isna().tolist() == [False, True]
    assert table.take(np.array([1])).select(["S"]).place(0, 0) == "row 1, column 's'"
    numbers = numeric_table("t", make({"a": [1.5, 2], "b": [3, 4]}))
    assert (numbers.columns, numbers.values.tolist()) == (("a", "b"), [[1.5, 3], [2, 4]])


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.5", " −2 ", "1e3", "１２", "1,234.5", "1,23,456"], [1.5, -2, 1e3, 12, 1234.5, 123456]),
        (["1,5", "1.234", "1 234,5", ",5"], [1.5, 1234, 1234.5, 0.5]),
        ([7.399, "1,5", 2, True], [7.399, 1.5, 2, 1]),
    ],
)
def test_numbers_however_written(cells, values):
    assert as_raw_table("t", pd.DataFrame({"x": cells})).numbers("x").values.tolist() == values


def test_missing_marks_are_told_from_words():
    gaps, words = ["", "NA", "n/a", "NaN", "#DIV/0!", None], ["10²", "1_0", "12,34.5", "1 2", [1]]
    numbers = as_raw_table("t", pd.DataFrame({"x": gaps + words})).numbers("x")
    assert numbers.missing.tolist() == (~numbers.unread).tolist() == [True] * 6 + [False] * 5


@pytest.mark.parametrize(
    "value",
    [
        pd.DataFrame({"a": pd.Categorical([1, 2])}),
        pd.Series([1, 2], dtype="category"),
        pl.DataFrame({"a": ["1", "2"]}, {"a": pl.Categorical}),
        pa.table({"a": pa.array([1, 2]).dictionary_encode()}),
        pd.DataFrame({"a": pd.to_datetime(["2024-01-31"])}),
        pd.DataFrame({"a": ["Oslo"]}),
        pd.DataFrame({"a": [1, np.nan]}),
        pl.DataFrame({"a": [1, None]}),
    ],
)
def test_what_is_not_numbers_is_sent_to_report(value):
    with pytest.raises(ValueError, match="jb.report"):
        numeric_table("data", value)


@pytest.mark.parametrize(
    "make",
    [
        lambda n: np.array([n]),
        lambda n: np.array([n], np.uint64),
        lambda n: np.array([-n, 0.5], object),
        lambda n: [[n, 0.5]],
        lambda n: pd.DataFrame({"a": [n], "b": [0.5]}),
        lambda n: pd.DataFrame({"a": pd.array([n], "Int64")}),
    ],
)
def test_an_integer_that_float64_would_round_is_refused(make):
    assert abs(int(numeric_table("data", make(2**60)).values.flat[0])) == 2**60
    with pytest.raises(ValueError, match=r"2\^53"):
        numeric_table("data", make(2**53 + 1))


def test_integer_labels_are_matched_by_label():
    frame = pd.DataFrame([[0.25, 0.75]])
    plain, swapped = numeric_table("a", frame), numeric_table("b", frame[[1, 0]])
    assert swapped.matched(plain).values.tolist() == [[0.25, 0.75]]
    assert plain.matched(swapped).values.tolist() == [[0.75, 0.25]]
    by_position = numeric_table("c", frame[[1, 0]].to_numpy())
    assert by_position.matched(swapped).values.tolist() == [[0.75, 0.25]]
    with pytest.raises(ValueError, match="no column '0'"):
        numeric_table("d", frame.set_axis([1, 2], axis=1)).matched(plain)


def test_a_row_index_is_not_data():
    frame = pd.DataFrame({"id": [7, 9, 2], "x": [0.5, 1.5, 2]}).set_index("id")
    for value in (frame, pa.Table.from_pandas(frame)):
        table = numeric_table("data", value)
        assert table.columns == ("x",)
        assert "index 'id'" in table.notes[0]
