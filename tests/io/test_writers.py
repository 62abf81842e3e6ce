import csv
import datetime
import signal
import uuid
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

import jaxbound as jb
from jaxbound.data.rows import Table
from jaxbound.io.writers import TABLE_SUFFIXES, check_destination, write_data, write_table
from jaxbound.runtime.files import atomic_path

TEXTS = ["=1+1", "'=1", "@me", "-", "+a", "'tis", "NA", "007", " lead", 'a,"b";c', "x\ny", "#N/A"]


@pytest.mark.parametrize("suffix", TABLE_SUFFIXES)
@pytest.mark.parametrize("names", [("=1+1", 'a,"b";c', "2024", "nan", "größe"), None])
def test_written_numbers_read_back_exactly(tmp_path, suffix, names):
    values = np.random.default_rng(0).normal(size=(4, 5)).astype(np.float32)
    write_data(tmp_path / f"out{suffix}", Table(values, names))
    table = jb.read_data(tmp_path / f"out{suffix}")
    assert table.columns == names
    np.testing.assert_array_equal(table.values, values)
    assert not (tmp_path / f"out{suffix}").read_bytes().lstrip(b'"').startswith(b"=")


@pytest.mark.parametrize("suffix", TABLE_SUFFIXES)
@pytest.mark.parametrize("dtype", [bool, np.uint8])
def test_a_first_row_of_0_and_1_is_not_written_like_a_header(tmp_path, suffix, dtype):
    write_data(tmp_path / f"out{suffix}", Table(np.array([[0, 1], [1, 1]], dtype)))
    assert jb.read_data(tmp_path / f"out{suffix}").values.tolist() == [[0, 1], [1, 1]]


@pytest.mark.parametrize("suffix", TABLE_SUFFIXES)
def test_a_mixed_table_reads_back_and_its_text_stays_text(tmp_path, suffix):
    frame = pd.DataFrame(
        {
            "text": pd.Categorical(TEXTS),
            "count": pd.array([None, -(2**60) - 1, *range(10)], "Int64"),
            "share": [np.nan, *np.random.default_rng(0).normal(size=11)],
            "day": pd.date_range("2024-01-30", periods=12),
        }
    )
    path = tmp_path / f"out{suffix}"
    write_data(path, frame)
    table = jb.read_table(path)
    assert table.cells["text"].tolist() == TEXTS
    assert [int(cell) for cell in table.cells["count"][1:]] == frame["count"][1:].tolist()
    assert table.numbers("count").missing[0]
    np.testing.assert_array_equal(table.numbers("share").values, frame["share"])
    assert pd.to_datetime(table.cells["day"]).tolist() == frame["day"].tolist()
    if suffix == ".xlsx":
        assert {cell.data_type for cell in openpyxl.load_workbook(path).active["A"]} == {"s"}
    elif suffix == ".csv":
        assert table.cells["day"][0] == "2024-01-30"
        with path.open(newline="") as file:
            assert not any(row[0][0] in "=+-@" for row in csv.reader(file))


@pytest.mark.parametrize("suffix", TABLE_SUFFIXES)
def test_a_text_file_keeps_its_meaning_in_another_format(tmp_path, suffix):
    (tmp_path / "in.csv").write_text("code;price;count\n007;-1,5;7.399\n010;;12\n")
    write_data(tmp_path / f"out{suffix}", jb.read_table(tmp_path / "in.csv"))
    table = jb.read_table(tmp_path / f"out{suffix}")
    assert table.cells["code"].tolist() == ["007", "010"]
    np.testing.assert_array_equal(table.numbers("price").values, [-1.5, np.nan])
    assert table.numbers("count").values.tolist() == [7399, 12]


@pytest.mark.parametrize(
    ("name", "cells", "message"),
    [
        ("out.npy", ["a", "b"], "not a number"),
        ("out.xlsx", ["a\x01"], "column 'x'.*cannot hold"),
        ("out.parquet", ["a", 1], "not of one type"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_and_nothing_is_left(tmp_path, name, cells, message):
    with pytest.raises(ValueError, match=message):
        write_data(tmp_path / name, pd.DataFrame({"x": cells}))
    assert not list(tmp_path.iterdir())


def test_too_many_rows_for_a_sheet_are_refused_before_there_are_any(tmp_path):
    check_destination(tmp_path / "out.xlsx", (2,), num_rows=2**20 - 1)
    with pytest.raises(ValueError, match="out.xlsx.*1,048,575 rows"):
        check_destination(tmp_path / "out.xlsx", (2,), num_rows=2**20)


@pytest.mark.parametrize("short_by", [64, 10_000])
@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".npy", ".npz", ".xlsx"])
def test_a_write_that_runs_out_of_room_keeps_the_old_file(tmp_path, suffix, short_by):
    resource = pytest.importorskip("resource")
    path, rows = tmp_path / f"out{suffix}", Table(np.random.default_rng(0).random((900, 2)))
    write_data(path, rows)
    room = path.stat().st_size - short_by
    path.write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN  # so the write fails, not Python
    with pytest.raises(OSError, match=f"cannot write .*out{suffix}: "):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
            write_data(path, rows)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_what_a_format_has_no_type_for_is_written_as_text(tmp_path, suffix):
    values = {
        "2024-01": pd.Period("2024-01"),
        "12345678901234567890.25": Decimal("12345678901234567890.25"),
        str(uuid.UUID(int=1)): uuid.UUID(int=1),
        "=a\\xff": b"=a\xff",
        "03:04:05.000006": datetime.time(3, 4, 5, 6),
        "(0, 2]": pd.Interval(0, 2),
        "[1, 2]": [1, 2],
    }
    frame = pd.DataFrame([list(values.values())], columns=list("abcdefg"))
    write_data(tmp_path / f"out{suffix}", frame)
    assert jb.read_table(tmp_path / f"out{suffix}").cells.iloc[0].tolist() == list(values)


def test_a_sheet_keeps_dates_before_1900(tmp_path):
    days = pd.to_datetime(["1850-03-04", "1899-12-30", "1899-12-31", "1900-01-01", "2024-05-06"])
    write_data(tmp_path / "out.xlsx", pd.DataFrame({"born": days}))
    cells = jb.read_table(tmp_path / "out.xlsx").cells["born"]
    assert [pd.Timestamp(cell) for cell in cells] == [*days]


def test_no_latex_row_starts_with_an_option(tmp_path):
    write_table(pd.DataFrame({"model": ["[v2]", "*b", "c"], "lower": 1.0}), tmp_path / "t.tex")
    assert "{}[v2] & 1 \\\\\n{}*b & 1 \\\\\nc & 1" in (tmp_path / "t.tex").read_text()


def test_a_replaced_file_keeps_its_mode_and_a_private_one_is_the_owners(tmp_path):
    pytest.importorskip("resource")  # POSIX
    (path := tmp_path / "out.csv").touch()
    path.chmod(0o640)
    for private, mode in ((False, 0o640), (True, 0o600), (False, 0o600)):
        with atomic_path(path, private) as temporary:
            assert temporary.stat().st_mode & 0o777 & ~mode == 0
        assert path.stat().st_mode & 0o777 == mode


def test_columns_of_arrow_types_are_written_like_others(tmp_path):
    frame = pa.table({"text": ["=1+1"], "day": [datetime.date(2024, 1, 31)]})
    write_data(tmp_path / "out.csv", frame.to_pandas(types_mapper=pd.ArrowDtype))
    assert (tmp_path / "out.csv").read_text() == "text,day\n'=1+1,2024-01-31\n"


def test_bins_and_sparse_columns_are_written_to_parquet(tmp_path):
    frame = pd.DataFrame({"bin": pd.cut([1, 5], [0, 2, 9]), "x": pd.arrays.SparseArray([0, 3])})
    write_data(tmp_path / "out.parquet", frame)
    cells = pd.read_parquet(tmp_path / "out.parquet")
    assert cells.values.tolist() == [["(0, 2]", 0], ["(2, 9]", 3]]
