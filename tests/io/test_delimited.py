import codecs
import warnings

import numpy as np
import pandas as pd
import pytest

import jaxbound as jb

ROWS = [[1.5, -2.0], [3.25, 4.0], [5.0, 6.5]]
CLEAN = "lon,lat\n1.5,-2\n3.25,4\n5,6.5\n"
BARE = CLEAN.partition("\n")[2]
COMMAS = CLEAN.replace(",", ";").replace(".", ",")
MIXED = "city,code,price\nZürich,007,1.5\nNA,010,\nSão Paulo,7,2.25\n"
CELLS = [["Zürich", "007", "1.5"], ["NA", "010", ""], ["São Paulo", "7", "2.25"]]


def quote_all(text):
    return '"' + text.rstrip().replace(",", '","').replace("\n", '"\n"') + '"'


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", reader=jb.read_data, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return reader(tmp_path / name, **options)

    return read


HABITS = {
    "clean": lambda s: s,
    "mark of byte order": lambda s: "\ufeff" + s,
    "CRLF": lambda s: s.replace("\n", "\r\n"),
    "CR": lambda s: s.replace("\n", "\r"),
    "CRCRLF": lambda s: s.replace("\n", "\r\r\n"),
    "semicolons": lambda s: s.replace(",", ";"),
    "tabs": lambda s: s.replace(",", "\t"),
    "bars": lambda s: s.replace(",", "|"),
    "spaces after": lambda s: s.replace(",", ", "),
    "blank lines": lambda s: "\n" + s.replace("\n", "\n\n  \n"),
    "trailing comma": lambda s: s.replace("\n", ",\n"),
    "trailing semicolon": lambda s: s.replace("\n", ",\r\n").replace(",", ";"),
    "no last newline": lambda s: s.rstrip(),
    "quoted": quote_all,
    "quoted semicolons": lambda s: quote_all(s).replace(",", ";"),
    "quoted tabs": lambda s: quote_all(s).replace(",", "\t"),
    "title": lambda s: "Cities of the world\n" + s,
    "comments": lambda s: "# Exported: 2024-01-31\n# Source: us\n" + s,
    "fenced": lambda s: f"```csv\n{s}```\n",
    "sep=": lambda s: "sep=;\n" + s.replace(",", ";"),
    "UTF-16": lambda s: s.replace(",", "\t").encode("utf-16"),
    "UTF-16, big end": lambda s: codecs.BOM_UTF16_BE + s.encode("utf-16-be"),
    "Windows-1252": lambda s: s.encode("cp1252"),
}


@pytest.mark.parametrize("habit", HABITS.values(), ids=HABITS)
def test_habits_of_saving_change_nothing(read, habit):
    named, bare = read(habit(CLEAN)), read(habit(BARE), name="TABLE.TSV")
    assert named.values.tolist() == bare.values.tolist() == ROWS
    assert (named.columns, bare.columns) == (("lon", "lat"), None)
    mixed = read(habit(MIXED), reader=jb.read_table)
    assert (mixed.columns, mixed.cells.values.tolist()) == (("city", "code", "price"), CELLS)


@pytest.mark.parametrize(
    "content",
    [
        COMMAS,
        COMMAS.partition("\n")[2],
        'lon,lat\n"1,5",-2\n"3,25",4\n5,"6,5"',
        CLEAN.replace("-", "−"),
        CLEAN.replace(",", " , "),
        "# " + CLEAN.replace(",", " "),
        "Cities,\n,\n" + CLEAN,
        "Cities, exported\n\n" + CLEAN,
        ",lon,lat\n0,1.5,-2\n1,3.25,4\n2,5,6.5",
        ",0,1\n0,1.5,-2\n1,3.25,4\n2,5,6.5",
        "Na,1stFloor\n" + BARE,
    ],
)
def test_forms_with_one_meaning_need_no_option(read, content):
    assert read(content).values.tolist() == ROWS


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ('x\n"1,234.5"\n"7,399"', [[1234.5], [7399]]),
        ("x;y\n1.234,5;7.399\n2;1.000", [[1234.5, 7399], [2, 1000]]),
        ("x;y\n1\u202f234,5;1'000\n2;3", [[1234.5, 1000], [2, 3]]),
        ("x\n7.399\n5.579", [[7.399], [5.579]]),
        ("x\n1,5\n3\n2,25", [[1.5], [3], [2.25]]),
        ("x\n1,5\n2,05", [[1.5], [2.05]]),
        ("7,399\n5,579", [[7, 399], [5, 579]]),
    ],
)
def test_a_column_shows_what_its_marks_mean(read, content, rows):
    assert read(content).values.tolist() == rows


@pytest.mark.parametrize(
    ("content", "message", "readings"),
    [
        (
            'x\n"7,399"\n12',
            "line 2, column 'x'.*7399.*thousands=','.*7.399.*decimal=','",
            [({"thousands": ","}, [[7399], [12]]), ({"decimal": ","}, [[7.399], [12]])],
        ),
        (
            'x,y\n7.399,"1,5"',
            "7399.*thousands='.'.*7.399.*thousands='none'",
            [({"thousands": "."}, [[7399, 1.5]]), ({"thousands": "none"}, [[7.399, 1.5]])],
        ),
        (
            "x\n1,5\n2,25",
            "decimal=.*skip_rows=1",
            [({"decimal": ","}, [[1.5], [2.25]]), ({"skip_rows": 1}, [[1, 5], [2, 25]])],
        ),
        (
            "0,1\n5,7",
            "header=True.*header=False",
            [({"header": True}, [[5, 7]]), ({"header": False}, [[0, 1], [5, 7]])],
        ),
        ("0\n5.5", "header=True", [({"header": True}, [[5.5]])]),
        ("1,0\n5.5,7.5", "header=True", [({"header": True}, [[5.5, 7.5]])]),
        ("2023,2024\n5,7", "header=True", [({"header": True}, [[5, 7]])]),
        ("Cities, exported\n" + CLEAN, "line 2.*skip_rows=", [({"skip_rows": 1}, ROWS)]),
        (
            'name,LAT,lon\nOslo,-2,1.5\nRome,4,3.25\n"Paris, TX",6.5,5',
            "line 2, column 'name'.*columns=.*report",
            [({"columns": ["lon", " lat"]}, ROWS), ({"columns": [3, 2]}, ROWS)],
        ),
    ],
)
def test_the_message_names_the_option_for_each_reading(read, content, message, readings):
    with pytest.raises(ValueError, match=message):
        read(content)
    for options, rows in readings:
        assert read(content, **options).values.tolist() == rows


def test_a_point_groups_thousands_once_the_comma_is_said_to_be_decimal(read):
    table = read("preis\n7.399\n580\n", decimal=",")
    assert table.values.tolist() == [[7399], [580]]
    assert "7.399 was read as 7399" in table.notes[0]
    late = read("preis\n" + "580\n" * 2000 + "7.399\n", decimal=",")
    assert late.values[-1] == 7399
    with pytest.raises(ValueError, match="could be 7399"):  # commas separate this one's cells
        read("a,b\n7.399,2\n", decimal=",")


def test_options_meant_for_one_file_leave_a_clean_one_whole(read):
    for content in (CLEAN, BARE, "Title\n" + CLEAN):
        assert read(content, skip_rows=2, decimal=",").values.tolist() == ROWS
    assert read(MIXED, reader=jb.read_table, skip_rows=1).cells.values.tolist() == CELLS
    assert "skip_rows= changed nothing" in read(CLEAN, skip_rows=1).notes[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("lon,lat\n", "no rows"),
        (CLEAN + "7,#DIV/0!\n", "line 5, column 'lat'"),
        (CLEAN + "7,\n", "line 5, column 'lat'.*missing.*report"),
        (CLEAN + "7,(8.5)\n", "line 5, column 'lat'.*not a number like"),
        (CLEAN + '7,"8,5"\n', "line 5, column 'lat'.*another decimal mark"),
        (CLEAN + "7,8,9\n", "line 5 has 3 fields"),
        (CLEAN + "7\n", "line 5 has 1 fields"),
        (CLEAN + "Total,8.5\n", "line 5, column 'lon'"),
        ("NaN,NaN\n1,2\n", r"line 1, column '0' \(number 1\).*missing"),
        ("1,oops\n1,2\n", r"line 1, column '1' \(number 2\)"),
        ("1,2\n1e999,2\n", "line 2"),
        ("x\nTrue\nFalse\n", "line 2"),
        ("x\n1\n100000000000000001\n", "line 3.*2\\^53"),
        ("lon,lat\n1,5,2,5\n", "line 2 has 4 fields"),
        ("lon,lat,\n1,2,\n3,4,\n5,6,7\n", "line 4 has 3 fields"),
        ("\n\nlon,lat\n\n1,2\n\n3,x\n5,6\n", "line 7, column 'lat'"),
    ],
)
def test_no_row_is_ever_dropped(read, content, message):
    with pytest.raises(ValueError, match=f"table.csv.*{message}"):
        read(content)


@pytest.mark.parametrize("before", [1, 500])
@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ('1,2,"about\n3,4,x\n', "never closed"),
        ('1,2,"about\n3,4,x\n5,6,"roughly\n', "swallows"),
        ('1,2,"\n3,4,x\n5,6,"\n', "swallows"),
        ("1,2,x,y\n", "4 fields"),
        ("1,2,x,,y\n", "5 fields"),
        ("1,,x\n", "missing"),
    ],
)
def test_a_fault_is_named_wherever_it_is(read, before, rest, message):
    with pytest.raises(ValueError, match=f"line {before + 2}.*{message}"):
        read("a,b,remark\n" + "1,2,fine\n" * before + rest, columns=["a", "b"])


def test_a_row_of_totals_is_not_data(read):
    rows = "item,cost\n" + "nail,1.5\n" * 200
    with pytest.raises(ValueError, match="line 202.*totals"):
        read(rows + "Total,300\n", columns=["cost"])
    assert len(read(rows + "Total,2\n", reader=jb.read_table)) == 201  # an item of that name


def test_lines_are_counted_through_cells_that_span_them(read):
    table = read('a,b\n1,"two\r\nlines, here"\n\n2,x\n', reader=jb.read_table)
    assert table.cells["b"].tolist() == ["two\r\nlines, here", "x"]
    assert table.take(np.array([1])).place(0, 1) == "line 5, column 'b'"


@pytest.mark.parametrize("reader", [jb.read_data, jb.read_table])
@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("width", [1, 2])
def test_empty_rows_are_counted_in_a_warning_until_accepted(read, reader, header, width):
    values = np.tile([np.nan, *[0.25] * 300, np.nan, 0.5, np.nan], (width, 1)).T
    content = pd.DataFrame(values, columns=["a", "b"][:width]).to_csv(index=False, header=header)
    with pytest.warns(jb.CertificateWarning, match="3 of its 304 rows are empty"):
        table = read(content, reader=reader)
    assert len(table) == 301
    assert "allow_empty_rows=True" in table.warnings[0]
    accepted = read(content, reader=reader, allow_empty_rows=True)
    assert not accepted.warnings
    assert "3 of its 304" in accepted.notes[0]


@pytest.mark.parametrize("cells", [["Oslo", "Bern", "Oslo"], ["2", "1", "0"]])
def test_one_column_below_a_comment_or_a_fence(read, cells):
    clean = "\n".join(["label", *cells, ""])
    for content in (HABITS["comments"](clean), HABITS["fenced"](clean), f"# {clean}"):
        table = read(content, reader=jb.read_table)
        assert table.cells.to_dict("list") == {"label": cells}


def test_in_one_column_a_blank_line_is_an_empty_row(read):
    with pytest.warns(jb.CertificateWarning, match="1 of its 3 rows"):
        read("x\n1\n\n2\n")
    assert len(read("x\n1\n2\n\n")) == 2


def test_every_float_is_read_exactly_as_a_number_and_from_text(read):
    bits = np.random.default_rng(0).integers(0, 2**62, (2000, 2), dtype=np.uint64)
    values = bits.view(np.float64)  # from the subnormals up to 2
    content = "a,b\n" + "".join(f"{a!r},{b:.18e}\n" for a, b in values.tolist())
    for text in (content, content.replace(",", ";").replace(".", ",")):
        np.testing.assert_array_equal(read(text).values, values)
        cells = read(text, reader=jb.read_table)
        np.testing.assert_array_equal(cells.numbers("a").values, values[:, 0])


def test_an_accent_far_down_a_windows_file(read):
    content = ("city,n\n" + "Oslo,1\n" * 500 + "Köln,2\n").encode("cp1252")
    assert read(content, columns=["n"]).values[-1] == 2
    assert read(content, reader=jb.read_table).cells["city"].iloc[-1] == "Köln"


AWKWARD = [
    *("NA", "None", "007", "", "x", "Zürich", "€5", "a b", "a,b", "a;b", "a\tb", "a|b", "1,5"),
    *('say "hi"', '"', '12"', "two\nlines", "1,2\n3,4", "\r\n", "# no", "sep=;", "Total", "it's"),
]


def random_file(rng):
    """A table, and its bytes in a random dialect, written without the code under test."""

    def pick(*options):
        return options[rng.integers(len(options))]

    count, separator, decimal = pick(1, 2, 5, 20, 150), pick(*",,;\t|"), pick(".", ".", ",")
    kinds = [pick("float", "round", "integer"), *(pick("float", "text", "text") for _ in "abc")]
    kinds = rng.permutation(kinds[: pick(1, 2, 3, 4)]).tolist()
    makers = {
        "float": lambda: float(rng.normal() * 10.0 ** rng.integers(-3, 6)),
        "round": lambda: round(rng.uniform(1, 999), pick(1, 3)),
        "integer": lambda: int(rng.integers(-5000, 5000)),
        "text": lambda: pick(*AWKWARD),
    }
    rows = [[makers[kind]() for kind in kinds] for _ in range(count)]
    names = rng.permutation(["größe", "price, net", "x 1", "Cost (€)"])[: len(kinds)].tolist()
    always, minus, end = pick(True, False), pick("-", "-", "−"), pick("\n", "\r\n", "\r")

    def spell(cell):
        if not isinstance(cell, str):
            cell = repr(cell).replace(".", decimal).replace("-", minus)
        # Unquoted, one column with commas in it would be the very bytes of two columns.
        special = separator + '"\r\n' + "," * (len(kinds) == 1)
        needed = always or any(char in cell for char in special)
        return '"' + cell.replace('"', '""') + '"' if needed else cell

    trailing = pick("", "", separator)
    lines = [separator.join(map(spell, row)) + trailing for row in [names, *rows]]
    above = pick([], [], ["A title"], ["A title", ""], [f"sep={separator}"], ["# one", "# two"])
    text = end.join(above + lines) + pick(end, "")
    encoding = pick("utf-8", "utf-8-sig", "utf-16", "cp1252" if minus == "-" else "utf-8")
    return names, kinds, rows, text.encode(encoding)


def check_random_file(seed, read):
    """Whether the file was read. If it was, to nothing but its own rows."""
    names, kinds, rows, content = random_file(np.random.default_rng(seed))
    numeric = [p for p, kind in enumerate(kinds) if kind != "text"]
    expected = [[row[p] for p in numeric] for row in rows]
    try:
        chosen = [names[p] for p in numeric] if "text" in kinds else None
        assert read(content, columns=chosen).values.tolist() == expected, (seed, content)
        table = read(content, reader=jb.read_table)
    except ValueError:
        return False
    assert table.columns == tuple(names), (seed, content)
    for p, kind in enumerate(kinds):
        found = table.cells.iloc[:, p] if kind == "text" else table.numbers(p).values
        assert found.tolist() == [row[p] for row in rows], (seed, content)
    return True


@pytest.mark.slow
def test_random_tables_in_random_dialects_give_their_rows_or_an_error(read):
    with warnings.catch_warnings(action="error"):
        outcomes = [check_random_file(seed, read) for seed in range(60)]
    assert np.mean(outcomes) > 0.9


def cells_of(read, content, name="table.csv", **options):
    table = read(content, name, jb.read_table, **options)
    return table.columns, table.cells.values.tolist()


@pytest.mark.parametrize(
    ("name", "content", "columns", "rows"),
    [
        ("a.csv", "age job pay\n20 a 0.5\n21 b 1\n", "age job pay", ["20|a|0.5", "21|b|1"]),
        ("a.txt", "Staff\nname age\nann 31\nbo 7\n", "name age", ["ann|31", "bo|7"]),
        ("a.txt", '"n" "who"\n1 "Li, Bo"\n2 "Ek, Al"\n', "n who", ["1|Li, Bo", "2|Ek, Al"]),
        ("a.dat", "# cars\n1 x ?\n2 y 7\n3 z 8\n", "0 1 2", ["1|x|?", "2|y|7", "3|z|8"]),
        (
            "housing.data",
            " 0.06  18.0  0 \n 0.02   0.0  1 \n",
            "0 1 2",
            ["0.06|18.0|0", "0.02|0.0|1"],
        ),
        (
            "auto-mpg.data",
            '18.0   8   130.0   1\t"ford torino"\n25.0   4   ?       2\t"vw"\n',
            "0 1 2 3 4",
            ["18.0|8|130.0|1|ford torino", "25.0|4|?|2|vw"],
        ),
        (
            "adult.test",
            "|1x3 Cross validator\n25, Private, <=50K.\n38, ?, >50K.\n44, Private, >50K.\n\n",
            "0 1 2",
            ["25|Private|<=50K.", "38|?|>50K.", "44|Private|>50K."],
        ),
        ("a.tsv", "1 2 3\t7\n4 5 6\t8\n", "0 1", ["1 2 3|7", "4 5 6|8"]),
    ],
)
def test_tables_as_public_archives_publish_them(read, name, content, columns, rows):
    found, cells = cells_of(read, content, name)
    assert (" ".join(found), list(map("|".join, cells))) == (columns, rows)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "address\n12 Main St\n14 Oak Ave\n"),
        ("a.txt", "date of birth\n5 Jan 2024\n17 Feb 1990\n"),
        ("a.txt", "net sum\n1 234\n12 500\n"),
        ("a.txt", "full name\nAnn Lee\nBo Ek\n"),
        ("a.csv", "room name\nRoom 1\nRoom 2\n"),
    ],
)
def test_one_column_of_several_words_stays_one(read, name, content):
    label, *rows = content.splitlines()
    assert cells_of(read, content, name) == ((label,), [[row] for row in rows])


def test_words_that_could_be_columns_get_a_note_that_says_how_to_split_them(read):
    content = "colour size\nred big\nblue small\n"
    assert "'sep= '" in read(content, reader=jb.read_table).notes[0]
    assert cells_of(read, "sep= \n" + content)[0] == ("colour", "size")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("age job pay\n20 a 1\n21 b 2\n22 c d 3\n23 e 4\n", "line 4 has 4 fields"),
        ("age job pay\n20 a 1\n21 b 2\n22 3\n23 e 4\n", "line 4 has 2 fields"),
        ('"x" "y"\n"1" 5.1 "a"\n"2" 4.9 "b"\n', "line 2 has 3 fields"),
        ("age job net pay\n20 a 1\n21 b 2\n22 c 3\n", "line 2 has 3 fields"),
    ],
)
def test_a_ragged_table_between_spaces_is_not_one_column(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content, "table.txt", jb.read_table)


@pytest.mark.parametrize(
    ("names", "row"),
    [
        ("400,410,420", "0.{0}1,0.{0}2,0.{0}3"),
        ("400,410,420", "4{0}.5,40{0}.5,4{0}1.5"),
        ("702.5,651.25", "0.{0}1,0.{0}2"),
        ("country,2019,2021", "c{0},{0}200,{0}500"),
        ("country,2019", "c{0},{0}"),
    ],
)
def test_names_that_are_numbers_are_not_taken_for_a_row(read, names, row):
    content = "\n".join([names, *map(row.format, range(1, 9))])
    with pytest.raises(ValueError, match="header=True.*header=False"):
        read(content, reader=jb.read_table)
    assert cells_of(read, content, header=True)[0] == tuple(names.split(","))
    assert len(cells_of(read, content, header=False)[1]) == 9


def test_rows_of_random_numbers_are_not_taken_for_names(read):
    rng = np.random.default_rng(0)
    for draw in (rng.normal, rng.lognormal, lambda size: rng.integers(1500, 2500, size)):
        for _ in range(10):
            rows = draw(size=(40, 2))
            content = pd.DataFrame(rows).to_csv(index=False, header=False)
            np.testing.assert_array_equal(read(content).values, rows)


def test_a_first_line_of_words_and_numbers_gets_a_note(read):
    assert "header=True" in read("id,7\n1,2\n3,4\n", reader=jb.read_table).notes[0]


@pytest.mark.parametrize("names", ["a,,", "a,,c"])
def test_columns_without_a_name_are_called_as_pandas_calls_them(read, tmp_path, names):
    table = read(f"{names}\n1,2,3\n4,5,6\n")
    assert table.columns == tuple(pd.read_csv(tmp_path / "table.csv"))
    assert table.values.tolist() == [[1, 2, 3], [4, 5, 6]]
    assert "'Unnamed: 1'" in table.notes[0]


def test_a_cell_does_not_choose_the_encoding(read):
    row = ["Zürich", "text/html; charset=windows-1252"]
    table = read(f"city,kind\n{','.join(row)}\nMálaga,x\n", reader=jb.read_table)
    assert (table.cells.values.tolist()[0], table.notes) == (row, ())


def test_a_mark_for_missing_does_not_make_names_of_the_first_row(read):
    rows = cells_of(read, "a,unknown\nb,2\nc,3\n", missing="unknown")[1]
    assert rows == [["a", ""], ["b", "2"], ["c", "3"]]


@pytest.mark.parametrize("quote", ["", '"'])
def test_a_short_row_is_found_among_rows_that_end_in_an_empty_cell(read, quote):
    rows = "a,b,c\n" + "1,x,\n" * 100 + (f"1,{quote}x,y{quote},\n" if quote else "")
    assert len(read(rows, reader=jb.read_table)) == 100 + len(quote)
    with pytest.raises(ValueError, match=f"line {102 + len(quote)} has 2 fields"):
        read(rows + "1,\n", reader=jb.read_table)


def test_many_short_rows_leave_out_empty_cells(read):
    content = "day;north;closed\n" + "1;2;\n" * 5 + "3;4\n" * 25
    table = read(content, reader=jb.read_table)
    assert table.cells.values.tolist() == [["1", "2", ""]] * 5 + [["3", "4", ""]] * 25
    assert "25 rows end early" in table.notes[0]
    with pytest.raises(ValueError, match="line 32 has 1 fields"):
        read(content + "Source: us\n", reader=jb.read_table)
    with pytest.raises(ValueError, match="line 32 has 2 fields"):
        read("a;b;c\n" + "1;2;3\n" * 30 + "mean;4\n" * 5, reader=jb.read_table)


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1251", "Москва Омск Новосибирск Казань"),
        ("cp1251", "да нет"),
        ("cp932", "東京 大阪 京都 札幌 福岡"),
        ("cp932", "男 女"),
    ],
)
def test_another_code_page_is_refused_by_name(read, encoding, words):
    content = "x,word\n" + "".join(f"1,{word}\n" for word in words.split())
    with pytest.raises(ValueError, match="Shift-JIS or Windows-1251; save it as UTF-8"):
        read(content.encode(encoding), reader=jb.read_table)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
@pytest.mark.parametrize(
    "words",
    ["été à_côté", "Größe informações", "Þýðing Ærø", "5€ £7 ±5° µg", "“a” «é» it’s – ×", "°C °F"],
)
def test_western_text_is_not_taken_for_another_code_page(read, words, encoding):
    content = "x,word\n" + "".join(f"1,{word}\n" for word in words.split())
    table = read(content.encode(encoding), reader=jb.read_table)
    assert [*table.cells["word"]] == words.split()
    assert ("Windows-1252; if it is in another" in "".join(table.notes)) == (encoding == "cp1252")
