from pathlib import Path

import numpy as np
import pandas as pd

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
