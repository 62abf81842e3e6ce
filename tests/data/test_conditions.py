import json

import jax
import numpy as np
import pandas as pd
import pytest

import jaxbound as jb
from jaxbound.data.conditions import Labels, Vectors, as_condition, condition_from_dict, labels_in
from tests.models import SQUARE

PETS, ODD = Labels(("dog", "cat")), Labels((7, 3, 5))


@pytest.mark.parametrize(
    ("spelling", "null", "expected"),
    [
        (3, None, Labels((0, 1, 2))),
        (3, True, Labels((0, 1, 2), 3)),
        (3, 0, Labels((0, 1, 2), 0)),
        (np.array(["b", "a"]), "a", Labels(("b", "a"), 1)),
        (SQUARE, True, Vectors((2,), SQUARE, (0.0, 0.0))),
        (jb.Ball([1, 2], 3), [9, 9], Vectors((2,), jb.Ball([1, 2], 3), (9.0, 9.0))),
        (jax.ShapeDtypeStruct((2, 3), np.float32), None, Vectors((2, 3))),
    ],
)
def test_spellings_give_values_that_hash_and_survive_json(spelling, null, expected):
    condition = as_condition(spelling, null)
    again = condition_from_dict(json.loads(json.dumps(condition.to_dict())))
    assert {condition, again} == {expected}


@pytest.mark.parametrize(
    "convert", [list, np.array, pd.Series, pd.Categorical, pd.DataFrame, lambda v: np.float32(v)]
)
def test_labels_become_their_positions(convert):
    codes = ODD.encode(convert([5, 7, 3, 5]), 4)
    assert (codes.tolist(), codes.dtype) == ([2, 0, 1, 2], np.int32)


def test_one_condition_serves_all_samples():
    assert PETS.encode("cat", 3).tolist() == [1, 1, 1]
    assert PETS.encode(pd.Series(["cat", "dog"]), 2).tolist() == [1, 0]
    assert Vectors((2,)).encode([1, 2], 2).tolist() == [[1, 2], [1, 2]]
    assert Vectors((1,)).encode(4, 2).tolist() == [[4], [4]]
    assert Vectors((1,)).encode([4, 5], 2).tolist() == [[4], [5]]
    assert labels_in(["b", "a", "b"]) == Labels(("a", "b"))


@pytest.mark.parametrize(
    ("condition", "value", "message"),
    [
        (PETS, ["cat", "dog"], r"shape \(2,\); pass one label for all, or 3 of them"),
        (PETS, [], r"shape \(0,\)"),
        (PETS, ["cat", "cow", "zebra"], "never saw: 'cow', 'zebra'; its labels are 'dog', 'cat'"),
        (PETS, 0, "holds integers, such as 0, but the model's labels are strings"),
        (PETS, ["cat", None, "dog"], "none may be missing"),
        (ODD, "3", "holds strings"),
        (ODD, [3, 5, 4], "never saw: 4"),
        (ODD, [3, 5, 7.5], "integers or strings, got 7.5"),
        (ODD, [3, 5, np.nan], "got nan"),
        (ODD, [3, 5, None], "got None"),
        (Vectors((2,)), np.zeros((2, 2)), r"as an array of shape \(3, 2\)"),
        (Vectors((2,)), ["a", "b"], "real numbers"),
        (Vectors((2,)), [0, np.inf], "NaN or infinite"),
        (Vectors((2,), SQUARE), [0, 2], "outside the domain"),
    ],
)
def test_bad_conditions(condition, value, message):
    with pytest.raises(ValueError, match=message):
        condition.encode(value, 3)


@pytest.mark.parametrize(
    ("spelling", "null", "message"),
    [
        (0, None, "condition must be from 1"),
        (True, None, "must be an integer"),
        ("cat", None, "a number of labels, a list of labels"),
        ([1, 1], None, "each label once"),
        ([], None, "the number of labels"),
        (None, True, "only to a model with a condition"),
        (3, 7, "null_condition holds labels that the model never saw"),
        (SQUARE, [0], "one finite vector"),
    ],
)
def test_bad_spellings(spelling, null, message):
    with pytest.raises(ValueError, match=message):
        as_condition(spelling, null)
