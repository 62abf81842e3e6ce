import argparse
from pathlib import Path

import numpy as np
import pytest

from jaxbound.cli.options.reading import add_reading
from jaxbound.cli.reading import check_reading, open_data

ROWS = "5.25,7.5\n6.25,8.5\n"
VALUES = [[5.25, 7.5], [6.25, 8.5]]


@pytest.fixture
def read(tmp_path, monkeypatch):
    """The rows of several files, as one command with these options would read them."""
    monkeypatch.chdir(tmp_path)

    def read(options, *contents):
        names = [f"{n}.{'csv' if isinstance(c, str) else 'npy'}" for n, c in enumerate(contents)]
        for name, content in zip(names, contents, strict=True):
            Path(name).write_text(content) if isinstance(content, str) else np.save(name, content)
        parser = argparse.ArgumentParser()
        parser.add_argument("models", nargs="+")
        add_reading(parser)
        arguments = parser.parse_args([*names, *options.split()])
        sources = [open_data(name, arguments) for name in names]
        check_reading(arguments, sources)
        return [source.table.values.tolist() for source in sources]

    return read


@pytest.mark.parametrize(
    ("options", "contents"),
    [
        ("--header yes", ["0,1\n" + ROWS, ROWS, "a,b\n" + ROWS, VALUES]),
        ("--header yes", ["400,650\n" + ROWS, ROWS]),
        ("--header yes", ["a,7\n" + ROWS, ROWS]),
        ("--header yes", ["4.25,6.5\n" + ROWS, "4.25,6.5\n" + ROWS, ROWS]),
        ("--header no", [ROWS, "a,b\n" + ROWS]),
        ("--skip-rows 1", ["Cities, exported\na,b\n" + ROWS, ROWS, "a,b\n" + ROWS]),
        ("--decimal ,", ["5,25;7,5\n6,25;8,5", ROWS, VALUES]),
        ("--columns a,b", ["a,b,c\n" + ROWS.replace("\n", ",x\n"), VALUES]),
        ("--columns 2,1", ["b,a\n7.5,5.25\n8.5,6.25", np.fliplr(VALUES)]),
    ],
)
def test_an_option_serves_the_files_that_need_it_and_spares_the_rest(read, options, contents):
    assert read(options, *contents) == [VALUES] * len(contents)


@pytest.mark.parametrize(
    ("options", "content"),
    [
        ("--array x", ROWS),
        ("--sheet x", ROWS),
        ("--skip-rows 1", "a,b\n" + ROWS),
        *(
            (o, VALUES)
            for o in ("--header no", "--decimal ,", "--thousands ,", "--allow-empty-rows")
        ),
    ],
)
def test_an_option_that_fits_no_file_is_refused(read, options, content):
    with pytest.raises(ValueError, match=f"{options.split()[0]} applies only to"):
        read(options, content, VALUES)


def test_empty_rows_are_announced_by_a_command_without_a_gate(read, capsys):
    assert read("", ROWS + ",\n") == [VALUES]
    assert "1 of its 3 rows are empty" in capsys.readouterr().err


def test_columns_cannot_reorder_one_file_and_not_the_nameless_one_beside_it(read):
    with pytest.raises(ValueError, match="1.npy has no column names"):
        read("--columns b,a", "a,b\n" + ROWS, VALUES)
