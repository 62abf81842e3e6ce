import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import stats

import jaxbound as jb
from jaxbound.data.rows import Table

ROWS = np.arange(20.0).reshape(10, 2)
FRAME = pd.DataFrame(ROWS, columns=["a", "b"], index=range(10, 0, -1))
HELD_BY_THE_FIRST_RELEASE = [1, 4, 8]  # train --holdout 3 --seed 4


@pytest.mark.parametrize(
    "make",
    [
        lambda: ROWS,
        lambda: jnp.asarray(ROWS),
        ROWS.tolist,
        lambda: Table(ROWS, ("a", "b")),
        lambda: FRAME,
        lambda: pa.Table.from_pandas(FRAME, preserve_index=False),
        lambda: pytest.importorskip("polars").from_numpy(ROWS),
    ],
    ids=["numpy", "jax", "list", "Table", "pandas", "arrow", "polars"],
)
def test_every_kind_of_data_is_split_at_the_same_rows(make):
    data = make()
    labels = pd.Series(list("abcdefghij"), index=FRAME.index)
    training, held_out, *conditions = jb.split_rows(data, 3, key=4, condition=labels)
    held = np.isin(np.arange(10), HELD_BY_THE_FIRST_RELEASE)
    assert type(training) is type(held_out) is type(data)
    np.testing.assert_array_equal(np.asarray(training), ROWS[~held])
    np.testing.assert_array_equal(np.asarray(held_out), ROWS[held])
    assert [list(side) for side in conditions] == [list(labels[~held]), list(labels[held])]


def test_every_subset_is_equally_likely():
    drawn = [str(jb.split_rows(np.arange(5), 0.4, key=key)[1]) for key in range(500)]
    counts = np.unique(drawn, return_counts=True)[1]
    assert len(counts) == 10
    assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("holdout", [0, 0.01, 0.99, 2.5, 10, -1, np.nan, np.inf])
def test_each_side_must_get_rows(holdout):
    with pytest.raises(ValueError, match="each side"):
        jb.split_rows(ROWS, holdout)


def test_bad_data():
    with pytest.raises(ValueError, match="condition has 2 rows, but data has 10"):
        jb.split_rows(ROWS, condition=[0, 1])
    with pytest.raises(ValueError, match="array or a table"):
        jb.split_rows("data.csv")
