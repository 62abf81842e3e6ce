import numpy as np
import pytest

import jaxbound as jb
from jaxbound.data.rows import Table
from jaxbound.io.data_files import write_data

ROWS = [[1.5, -2.0], [3.25, 4.0], [5.0, 6.5]]
CLEAN = "lon,lat\n1.5,-2\n3.25,4\n5,6.5\n"
COMMAS = CLEAN.replace(",", ";").replace(".", ",")


def quote_all(text):
    return '"' + text.rstrip().replace(",", '","').replace("\n", '"\n"') + '"'


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return jb.read_data(tmp_path / name, **options)

    return read


@pytest.mark.parametrize(
    "habit",
    [
        lambda s: s,
        lambda s: "\ufeff" + s,
        lambda s: s.replace("\n", "\r\n"),
        lambda s: s.replace("\n", "\r"),
        lambda s: s.replace(",", ";"),
        lambda s: s.replace(",", "\t"),
        lambda s: s.replace(",", " , "),
        lambda s: "\n" + s.replace("\n", "\n\n  \n"),
        lambda s: s.replace("\n", ",\n") + ",,\n",
        lambda s: s.replace("\n", ",\r\n").replace(",", ";"),
        lambda s: s.rstrip(),
        quote_all,
        lambda s: quote_all(s).replace(",", ";"),
        lambda s: quote_all(s).replace(",", "\t"),
    ],
)
def test_habits_of_saving_change_nothing(read, habit):
    named, bare = read(habit(CLEAN)), read(habit(CLEAN.partition("\n")[2]), name="TABLE.TSV")
    assert named.values.tolist() == bare.values.tolist() == ROWS
    assert (named.columns, bare.columns) == (("lon", "lat"), None)


@pytest.mark.parametrize(
    ("content", "message", "options"),
    [
        ("Cities of the world\n" + CLEAN, "line 2.*--skip-rows", {"skip_rows": 1}),
        ("Cities,\n\n" + CLEAN, "line 3.*--skip-rows", {"skip_rows": 1}),
        ("Cities, exported\n" + CLEAN, "line 2.*--skip-rows", {"skip_rows": 1}),
        (COMMAS, "line 2, column 'lon'.*--decimal", {"decimal": ","}),
        ('lon,lat\n"1,5",-2\n"3,25",4\n5,"6,5"', "line 2.*--decimal", {"decimal": ","}),
        (
            'name,LAT,lon\nOslo,-2,1.5\nRome,4,3.25\n"Paris, TX",6.5,5',
            "line 2, column 'name'.*--columns",
            {"columns": ["lon", " lat"]},
        ),
        (",lon,lat\n0,1.5,-2\n1,3.25,4\n2,5,6.5", "no name.*--columns", {"columns": [2, 3]}),
        ("0,1\n1.5,-2.0\n3.25,4\n5,6.5", "--header yes", {"header": True}),
    ],
)
def test_the_message_names_the_option_that_reads_the_file(read, content, message, options):
    with pytest.raises(ValueError, match=message):
        read(content)
    assert read(content, **options).values.tolist() == ROWS


def test_options_meant_for_one_file_leave_a_clean_one_whole(read):
    for content in (CLEAN, CLEAN.partition("\n")[2]):
        assert read(content, skip_rows=1, decimal=",").values.tolist() == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("lon,lat\n", "no rows"),
        (CLEAN + "7,#DIV/0!\n", "line 5, column 'lat'"),
        (CLEAN + "7,\n", "line 5, column 'lat'.*missing"),
        (CLEAN + "7,(8.5)\n", "line 5, column 'lat'.*plain number"),
        (CLEAN + '7,"1,234.5"\n', "line 5, column 'lat'.*plain number"),
        (CLEAN + "7,8,9\n", "line 5 has 3 fields"),
        (CLEAN + "Total,8.5\n", "line 5, column 'lon'"),
        ("NaN,NaN\n1,2\n", "line 1, column 1.*missing"),
        ("1,oops\n1,2\n", "line 1, column 2"),
        ("1,2\n1e999,2\n", "line 2"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_no_row_is_ever_dropped(read, content, message):
    with pytest.raises(ValueError, match=f"table.csv.*{message}"):
        read(content)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet"])
def test_written_tables_read_back_exactly(tmp_path, suffix):
    names = ("=1+1", 'a,"b";c', "2024", "nan", "größe")
    values = np.random.default_rng(0).normal(size=(4, 5)).astype(np.float32)
    write_data(tmp_path / f"out{suffix}", Table(values, names))
    table = jb.read_data(tmp_path / f"out{suffix}")
    assert table.columns == names
    np.testing.assert_array_equal(table.values, values)
    assert not (tmp_path / f"out{suffix}").read_bytes().startswith(b"=")
