import datetime
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from numpy.lib import format as npy

import jaxbound as jb
from jaxbound.io.data_files import is_images
from jaxbound.io.reading import content_hash, is_data
from jaxbound.runtime.files import atomic_path
from tests.models import ROOT, uniform

ROWS = uniform(0, 6)
FRAME = pd.DataFrame(ROWS, columns=["a", "b"])


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_numpy_files():
    np.save("plain.npy", np.asfortranarray(ROWS).astype(">f8"))
    np.save("named.npy", np.rec.fromarrays(ROWS.T, names="a,b"))
    np.savez_compressed("one.npz", rows=ROWS)
    np.savez("two.npz", rows=ROWS, labels=np.arange(6))
    for name in ("plain.npy", "named.npy", "one.npz", "two.npz"):
        np.testing.assert_array_equal(jb.read_data(name, array="rows"), ROWS)
    assert jb.read_data("named.npy").columns == ("a", "b")
    with pytest.raises(ValueError, match="rows.*labels.*array="):
        jb.read_data("two.npz")


def test_pickles_are_never_loaded(tmp_path):
    np.save("objects.npy", np.array([{}]))
    np.savez("objects.npz", np.array([{}]))
    pd.DataFrame(ROWS).to_pickle("table.pkl")
    pd.DataFrame(ROWS).to_pickle("renamed.npy")
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="pickled|data must be|not a NumPy array"):
            jb.read_data(path)


def test_a_header_that_promises_terabytes_is_refused_unread():
    with open("huge.npy", "wb") as file:
        npy.write_array_header_1_0(
            file, {"descr": "<f8", "fortran_order": False, "shape": (10**12, 2)}
        )
    with pytest.raises(ValueError, match="header promises"):
        jb.read_data("huge.npy")


@pytest.mark.parametrize("kept", [0, 0.5, 0.97])
def test_truncated_files(tmp_path, kept):
    np.save("a.npy", ROWS)
    np.savez("a.npz", ROWS)
    pd.DataFrame(ROWS).to_parquet("a.parquet")
    FRAME.to_excel("a.xlsx")
    FRAME.to_csv("a.csv.gz")
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
        nothing_packed = not kept and path.suffix == ".gz"
        with pytest.raises(ValueError, match="empty" if nothing_packed else "truncated"):
            jb.read_data(path)


def test_parquet_from_pandas():
    frame = pd.DataFrame(ROWS, columns=["a", "b"], index=[9, 4, 7, 1, 2, 3])
    frame.to_parquet("indexed.parquet")
    np.testing.assert_array_equal(jb.read_data("indexed.parquet"), ROWS)
    frame.assign(city="Oslo", gaps=[1, None] * 3).to_parquet("mixed.parquet")
    with pytest.raises(ValueError, match="'city'.*columns="):
        jb.read_data("mixed.parquet")
    with pytest.raises(ValueError, match="3 of 6 rows are NaN"):
        jb.read_data("mixed.parquet", columns=["gaps"])
    np.testing.assert_array_equal(jb.read_data("mixed.parquet", columns=["B", "a"]), ROWS[:, ::-1])


def test_an_array_that_is_absent_is_refused():
    np.savez("only.npz", train=ROWS)
    with pytest.raises(ValueError, match="no array 'test'.*train"):
        jb.read_data("only.npz", array="test")


def test_unusual_npy_files():
    np.save("short.npy", np.asarray(jnp.asarray([[1.5, -0.25]], jnp.bfloat16)))
    assert jb.read_data("short.npy").values.tolist() == [[1.5, -0.25]]
    names = [f"{'größe' if n else '長さ'} {n}" for n in range(600)]
    wide = np.arange(1200.0).reshape(600, 2)
    with pytest.warns(UserWarning, match="format 3.0"):
        np.save("wide.npy", np.rec.fromarrays(wide, names=names))
    table = jb.read_data("wide.npy")
    assert table.columns == tuple(names)
    np.testing.assert_array_equal(table.values, wide.T)
    np.save("large.npy", np.array([10**17 + 1]))
    with pytest.raises(ValueError, match=r"large.npy.*2\^53"):
        jb.read_data("large.npy")


def test_a_named_index_is_left_out_unless_asked_for():
    FRAME.set_axis(pd.Index([9, 4, 7, 1, 2, 3], name="id")).to_parquet("a.parquet")
    table = jb.read_data("a.parquet")
    assert table.columns == ("a", "b")
    assert "index 'id'" in table.notes[0]
    assert jb.read_data("a.parquet", columns=["id"]).values[0] == 9


def save_parts(frame, path):
    os.mkdir(path)
    frame[:4].to_parquet(f"{path}/part-0.parquet")
    frame[4:].iloc[:, ::-1].to_parquet(f"{path}/part-1.parquet")
    Path(path, "_SUCCESS").touch()


def save_below_title(frame, path):
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        frame.to_excel(book, index=False, startrow=2, startcol=1)
        book.sheets["Sheet1"]["B1"] = "A title"
        book.book.create_sheet("unused")


SAVERS = {
    **dict.fromkeys(
        ("a.csv", "a.txt", "a.csv.gz", "a.csv.bz2", "a.csv.xz", "a.csv.zip", "a.gz"),
        pd.DataFrame.to_csv,
    ),
    "a.xlsx": pd.DataFrame.to_excel,
    "title.xlsx": save_below_title,
    "a.parquet": pd.DataFrame.to_parquet,
    "parts": save_parts,
}


@pytest.mark.parametrize("name", SAVERS)
def test_every_container_gives_the_same_rows(name):
    numbers = FRAME.astype(float).round(4)
    SAVERS[name](numbers.assign(city=["NA", "007", "Köln"] * 2), name)
    np.testing.assert_array_equal(jb.read_data(name, columns=["a", "b"]), numbers)
    table = jb.read_table(name)
    assert table.columns == ("a", "b", "city")
    assert table.cells["city"].tolist() == ["NA", "007", "Köln"] * 2
    assert is_data(name)
    assert not is_images(name)


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.parquet", "a.xlsx"])
def test_standard_input(monkeypatch, name):
    SAVERS[name](FRAME.astype(float).round(4), name)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(Path(name).read_bytes())))
    np.testing.assert_array_equal(jb.read_data("-"), FRAME.astype(float).round(4))
    assert content_hash(Path("-")) == content_hash(Path(name))


def test_folders_of_parquet():
    FRAME.assign(year=[2023] * 3 + [2024] * 3).to_parquet("hive", partition_cols=["year"])
    assert jb.read_data("hive").values[:, 2].tolist() == [2023] * 3 + [2024] * 3
    save_parts(FRAME, "parts")
    FRAME.assign(c=1).to_parquet("parts/part-2.parquet")
    with pytest.raises(ValueError, match="part-2.parquet has the columns"):
        jb.read_data("parts")


def test_sheets():
    with pd.ExcelWriter("two.xlsx") as book:
        pd.DataFrame({"a": [1, None, 3], "b": [7.399, None, "1,5"]}).to_excel(
            book, sheet_name="gaps", index=False
        )
        pd.DataFrame({"a": [1, "#DIV/0!"]}).to_excel(book, sheet_name="errors", index=False)
    for sheet in (None, "absent"):
        with pytest.raises(ValueError, match="gaps.*errors.*sheet="):
            jb.read_data("two.xlsx", sheet=sheet)
    with pytest.warns(jb.CertificateWarning, match="1 of its 3 rows.*row 3"):
        assert jb.read_data("two.xlsx", sheet="gaps").values.tolist() == [[1, 7.399], [3, 1.5]]
    with pytest.raises(ValueError, match="row 3, column 'a'.*#DIV/0!"):
        jb.read_data("two.xlsx", sheet="errors")


def test_a_formula_that_was_never_computed_is_named():
    book = openpyxl.Workbook()
    for row in (["a", "twice"], [1, "=2*A2"], [2, "=2*A3"]):
        book.active.append(row)
    book.save("a.xlsx")
    with pytest.raises(ValueError, match="cell B2 holds a formula with no saved value"):
        jb.read_table("a.xlsx")
    assert jb.read_data("a.xlsx", columns=["a"]).values.tolist() == [[1], [2]]


@pytest.mark.parametrize(("saved", "noted"), [([2, 4], False), ([0, 0], True)])
def test_a_formula_gives_its_saved_value(saved, noted):
    with xlsxwriter.Workbook("a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(1, 1, ["a", "twice"])
        for n, value in enumerate(saved):
            sheet.write(n + 2, 1, n + 1)
            sheet.write_formula(n + 2, 2, f"=2*B{n + 3}", value=value)
    table = jb.read_data("a.xlsx")
    assert table.values[:, 1].tolist() == saved
    assert any("every formula from C3 on gives 0" in note for note in table.notes) == noted


@pytest.mark.parametrize("name", ["a.parquet", "parts"])
def test_int96_times_keep_their_years_and_their_nanoseconds(name):
    os.mkdir("parts")
    far, fine = datetime.datetime(9999, 12, 31), pd.Timestamp("2024-01-31 00:00:00.000000001")
    table = pa.table({"far": [far], "fine": pa.array([fine], pa.timestamp("ns"))})
    for path in ("a.parquet", "parts/0.parquet"):
        pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert jb.read_table(name).cells.to_dict("list") == {"far": [far], "fine": [fine]}


@pytest.mark.parametrize("keys", [["00501", "10001"], ["a/b", None], [7, 12]])
def test_partitions_keep_their_values_as_pandas_and_polars_write_them(keys):
    columns = {"x": [1.5, 2.5], "key": keys}
    pd.DataFrame(columns).to_parquet("pandas", partition_cols=["key"])
    pl.DataFrame(columns).write_parquet("polars", partition_by="key")
    for name in ("pandas", "polars"):
        cells = jb.read_table(name).cells.sort_values("x")
        assert [None if pd.isna(key) else key for key in cells["key"]] == keys
    assert len(jb.read_table("pandas", columns=["key"])) == 2


@pytest.mark.slow
def test_periods_in_parquet_are_periods_in_a_process_that_wrote_none(tmp_path):
    pd.DataFrame({"month": pd.period_range("2024-01", periods=2, freq="M")}).to_parquet("a.parquet")
    program = "import sys, jaxbound as jb; print(*jb.read_table(sys.argv[1]).cells['month'])"
    command = [sys.executable, "-c", program, tmp_path / "a.parquet"]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert printed.split() == ["2024-01", "2024-02"]


def test_a_table_format_does_not_give_its_deleted_rows():
    save_parts(FRAME, "delta")
    os.mkdir("delta/_delta_log")
    added = "\n".join(json.dumps({"add": {"path": f"part-{n}.parquet"}}) for n in range(2))
    Path(f"delta/_delta_log/{0:020}.json").write_text(added)
    assert len(jb.read_data("delta")) == 6
    Path(f"delta/_delta_log/{1:020}.json").write_text('{"remove": {"path": "part-0.parquet"}}')
    with pytest.raises(ValueError, match="Delta"):
        jb.read_data("delta")
    save_parts(FRAME, "iceberg")
    Path("iceberg/v2.metadata.json").touch()
    with pytest.warns(jb.CertificateWarning, match="Iceberg"):
        jb.read_data("iceberg")


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.parquet"])
def test_further_marks_for_missing_count_in_every_format(name):
    columns = {"n": [-999, 2**53 + 2, 3], "x": [1.5, -999.0, -99.5], "job": ["NA", "a", "unknown"]}
    SAVERS[name](pd.DataFrame(columns), name)
    table = jb.read_table(name, missing=[-999, "-99.5", "unknown"])
    np.testing.assert_array_equal(table.numbers("n").values, [np.nan, 2**53 + 2, 3])
    np.testing.assert_array_equal(table.numbers("x").values, [1.5, np.nan, np.nan])
    assert table.cells["job"].fillna("").tolist() == ["NA", "a", ""]
    assert table.notes[-1].endswith("read as missing: 4")
    with pytest.raises(ValueError, match="missing|NaN"):
        jb.read_data(name, columns=["x"], missing=-999)


def test_a_mark_for_missing_is_compared_at_the_precision_of_an_array():
    np.save("a.npy", np.float32([1, -99.9]))
    assert jb.read_table("a.npy", missing=-99.9).numbers(0).missing.tolist() == [False, True]


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_path("out.csv") as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("name", ["ids.csv", "ids.parquet", "ids.npy"])
def test_a_large_mark_for_missing_empties_only_that_integer(name):
    frame = pd.DataFrame({"id": [2**53, 2**53 + 1, 2**53 + 3]})
    frame.to_csv("ids.csv", index=False)
    frame.to_parquet("ids.parquet")
    np.save("ids.npy", frame)
    cells = jb.read_table(name, missing=[str(2**53 + 1)]).cells.iloc[:, 0]
    assert [int(cell) for cell in cells.dropna() if cell != ""] == [2**53, 2**53 + 3]


def test_too_wide_a_line_is_refused_before_it_is_split():
    Path("wide.csv").write_bytes(b"1," * 2**22 + b"1\n")
    with pytest.raises(ValueError, match="4,194,305 values a row"):
        jb.read_table("wide.csv")


def test_too_many_lines_are_refused_before_they_are_parsed(monkeypatch):
    monkeypatch.setattr("jaxbound.io.delimited.MAX_ROWS", 100)
    monkeypatch.setattr("jaxbound.runtime.checks.MAX_ROWS", 100)
    Path("long.csv").write_text("x\n" + "1\n" * 100)
    assert len(jb.read_data("long.csv")) == 100
    Path("long.csv").write_text("1\n" * 101)
    with pytest.raises(ValueError, match="the start of the table .* 101 rows"):
        jb.read_data("long.csv")


@pytest.mark.parametrize("ending", [".gz", ".xz", ".zip"])
def test_what_unpacks_past_the_limit_is_refused(monkeypatch, ending):
    monkeypatch.setattr("jaxbound.io.reading._UNPACKED_AT_ONCE", 100)
    pd.DataFrame({"x": [1] * 500}).to_csv(f"t.csv{ending}", index=False, lineterminator="\n")
    monkeypatch.setattr("jaxbound.io.reading._MAX_UNPACKED", 1020)
    assert len(jb.read_data(f"t.csv{ending}")) == 500
    monkeypatch.setattr("jaxbound.io.reading._MAX_UNPACKED", 1001)
    with pytest.raises(ValueError, match="unpacks to more than the limit"):
        jb.read_data(f"t.csv{ending}")
