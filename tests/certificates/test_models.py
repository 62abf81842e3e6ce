import numpy as np
import pytest

import jaxbound as jb
from tests.models import SQUARE, linear_model, uniform

COLLAPSED = linear_model(0.0, prediction="sample")


def test_a_trained_model_is_certified_far_below_the_theorem(model, schedule):
    data = uniform(5, 2000)
    result = jb.certify(model, schedule, data, 0.05, num_samples=3000, precision="tf32")
    assert (result.num_data, result.num_samples, result.sampler.to_dict()["precision"]) == (
        2000,
        3000,
        "tf32",
    )
    assert result.upper < jb.theorem_3_1(model, schedule, data, None, 0.05).guarantee / 4


def test_data_drawn_with_the_same_key_stay_independent_of_the_samples(model, schedule):
    result = jb.certify(model, schedule, jb.sample(0, model, schedule, 300), 0.05, key=0)
    assert result.estimate > 0.05
    assert result.lower == 0


def test_compare_shares_delta_and_ranks_only_what_is_certain(model, schedule):
    data, fresh = uniform(5, 2000), uniform(6, 2000)
    entries = {"trained": (model, schedule), "collapsed": (COLLAPSED, schedule), "real": fresh}
    result = jb.compare(data, entries, delta=0.06)
    assert result.relations == [
        ("trained", "closer", "collapsed"),
        ("trained", "undecided", "real"),
        ("collapsed", "farther", "real"),
    ]
    assert result["real"].upper == pytest.approx(
        jb.certify_samples(data, fresh, SQUARE, 0.02).upper
    )
    assert "trained are closer than collapsed" in str(result)


def test_compare_names_the_entry_at_fault(data):
    with pytest.raises(ValueError, match="second: samples: 1 of 1 rows are NaN"):
        jb.compare(data, {"first": data / 2, "second": [[np.nan, 0]]}, SQUARE)
    with pytest.raises(ValueError, match="a domain is needed"):
        jb.compare(data, [data / 2])


def test_bad_data_are_refused_before_any_sampling(schedule):
    def never(weights, x, t):
        raise AssertionError("the network ran")

    with pytest.raises(ValueError, match="outside the domain"):
        jb.certify(jb.Model(never, None, SQUARE), schedule, [[5, 5]], 0.05)
