import gzip
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxbound as jb

OUT = "--training-out a.csv --holdout-out b.csv"


def test_cells_stay_as_they_were(run):
    lines = [f"{row:03},NA,1.50,03/04/2024,,x{row}" for row in range(10)]
    header = "code,country,price,day,gap,word"
    Path("mixed.csv").write_text("\n".join([header, *lines, ""]))
    assert "not about new groups" in run(f"split mixed.csv {OUT} --holdout 3 --seed 4")
    for name, side in zip(("a.csv", "b.csv"), jb.split_rows(lines, 3, key=4), strict=True):
        assert Path(name).read_text().splitlines() == [header, *side]


def test_arrays_keep_their_type_and_shape(run):
    images = np.arange(40, dtype=np.uint8).reshape(10, 2, 2)
    np.save("images.npy", images)
    record = run("split images.npy --training-out a.npy --holdout-out b.npy --json")
    assert (record["num_train"], record["num_held_out"]) == (8, 2)
    np.testing.assert_array_equal(np.load("b.npy"), jb.split_rows(images)[1], strict=True)


def test_only_the_same_split_may_be_made_again(run):
    run(f"split data.csv {OUT}")
    # The same rows, as another program spells them.
    pd.read_csv("b.csv", dtype=str).to_csv("b.csv", index=False, sep=";")
    kept = Path("b.csv").read_bytes()
    run(f"split data.csv {OUT}")
    assert "holds other rows" in run(f"split data.csv {OUT} --seed 1", 2)
    assert "overwrite" in run("split data.csv --training-out data.csv --holdout-out c.csv", 2)
    assert Path("b.csv").read_bytes() == kept


ABOVE = ["Visits in 2024", "", ",who,phone,change,note"]
ROWS = [f'2024-01-{day:02},@bob{day}, +1 555 0100,-5%,"café\n{day}"' for day in range(1, 11)]


@pytest.mark.parametrize(
    ("name", "encoding", "bom", "ending"),
    [
        ("t.csv", "utf-8", "", "\n"),
        ("t.csv", "utf-8", "\ufeff", "\r\n"),
        ("t.csv", "cp1252", "", "\r\r\n"),
        ("t.txt", "utf-16-be", "\ufeff", "\r"),
        ("t.csv.gz", "utf-16-le", "\ufeff", "\r\n"),
    ],
)
def test_the_parts_are_the_files_own_lines(run, name, encoding, bom, ending):
    def content(rows):
        return (bom + "".join(line + ending for line in (*ABOVE, *rows))).encode(encoding)

    whole = content([*ROWS[:5], "", *ROWS[5:]])
    Path(name).write_bytes(gzip.compress(whole) if name.endswith(".gz") else whole)
    run(f"split {name} --training-out a{name[1:5]} --holdout-out b.csv --holdout 3")
    for part, rows in zip((f"a{name[1:5]}", "b.csv"), jb.split_rows(ROWS, 3), strict=True):
        assert Path(part).read_bytes() == content(rows)


def test_another_format_or_fewer_columns_are_written_cell_by_cell(run):
    Path("t.csv").write_text("a,secret\n" + "".join(f"{row},-999\n" for row in range(10)))
    output = run("split t.csv --training-out a.tsv --holdout-out b.csv --missing=-999")
    assert "Read them with --missing=-999" in output
    assert Path("a.tsv").read_text().startswith("a\tsecret\n")
    run(f"split t.csv {OUT} --columns a --overwrite")
    assert "-999" not in Path("b.csv").read_text()


@pytest.mark.skipif(os.name != "posix", reason="it needs modes")
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o400])
def test_the_parts_are_no_more_readable_than_their_source(run, mode):
    command = "split data.csv --training-out a.csv --holdout-out b.parquet"
    run(command)
    Path("data.csv").chmod(mode)
    for _ in ("replaced", "new"):
        run(command)
        for path in map(Path, ("a.csv", "b.parquet")):
            assert path.stat().st_mode & 0o777 & ~(mode | 0o600) == 0
            path.unlink()


def test_a_visible_key_keeps_its_groups_whole_and_is_named(run):
    order = np.random.default_rng(0).permutation(400)
    visits = pd.DataFrame({"patient_id": 1000 + order // 4, "bp": order % 37})
    visits.to_csv("visits.csv", index=False)
    output = run(f"split visits.csv {OUT}")
    assert "80 rows of 20 groups" in output and "grouped by 'patient_id'" in output
    with pytest.warns(UserWarning, match="patient_id"):
        training, held_out = jb.split_rows(visits)
    np.testing.assert_array_equal(pd.read_csv("b.csv"), held_out)
    assert not set(training["patient_id"]) & set(held_out["patient_id"])
    assert "random by row" in run(f"split visits.csv {OUT} --groups none --overwrite")
    np.testing.assert_array_equal(pd.read_csv("b.csv"), jb.split_rows(visits, groups=False)[1])
