from pathlib import Path

import numpy as np
import pytest

ROWS = "5.25,7.5\n6.25,8.5\n"
VALUES = [[5.25, 7.5], [6.25, 8.5]]


def saved(*contents):
    names = [f"{n}.{'csv' if isinstance(c, str) else 'npy'}" for n, c in enumerate(contents)]
    for name, content in zip(names, contents, strict=True):
        Path(name).write_text(content) if isinstance(content, str) else np.save(name, content)
    return " ".join(names)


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
def test_an_option_serves_the_files_that_need_it_and_spares_the_rest(run, options, contents):
    record = run(f"certify {saved(*contents)} {options} --bounds=5:9 --json")
    for found in record.get("models", [record]):
        assert (found["num_data"], found["num_samples"], found["estimate"]) == (2, 2, 0)


def test_empty_rows_are_announced_by_a_command_without_a_gate(run):
    table = saved(ROWS + ",\n")
    run(f"split {table} --holdout 1 --training-out a.csv --holdout-out b.csv")
    assert "1 of its 3 rows are empty" in run.notes


def test_columns_cannot_reorder_one_file_and_not_the_nameless_one_beside_it(run):
    files = saved("a,b\n" + ROWS, VALUES)
    assert "1.npy has no column names" in run(f"certify {files} --columns b,a --bounds=5:9", 2)
