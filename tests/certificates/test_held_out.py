"""Distances, fits, features, scales and conditions, through the public calls."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist

import jaxbound as jb
from tests.certificates.known import ONE_STEP, uniform_model
from tests.models import SQUARE, uniform

X, Y = uniform(0, 1000), uniform(1, 1000)
LABELS = (X[:, 0] > 0).astype(int)


def test_a_bandwidth_comes_from_rows_that_are_not_certified():
    fitted = jb.compare(X, [Y, Y / 2], None, distance="gaussian")
    assert fitted[0].num_data == 900
    assert "from 100 rows of the data, set aside" in str(fitted[0])
    assert fitted[0].bandwidth == fitted[1].bandwidth
    assert "from 100 rows of the data, set aside" in str(fitted)
    training = uniform(2, 200)
    result = jb.certify_samples(X, Y, None, 0.05, distance="gaussian", training=training)
    assert result.num_data == 1000
    assert result.bandwidth == pytest.approx(np.median(pdist(training)) / 2, rel=1e-4)
    with pytest.raises(ValueError, match="are in the training rows"):
        jb.certify_samples(X, Y, None, 0.05, distance="gaussian", training=X)


@pytest.mark.parametrize("distance", ["energy", "gaussian"])
def test_examples_point_into_the_inputs(distance):
    samples = Y[Y[:, 0] < 0.5]
    samples[:200] = -1.9 + 0.05 * samples[:200]
    result = jb.certify_samples(X, samples, jb.Box(-2, 2, shape=(2,)), 0.05, distance=distance)
    assert (X[list(result.examples.lacking), 0] > 0.5).all()
    assert max(result.examples.unlikely) < 200
    assert "W1" not in str(result)
    assert result.to_dict()["distance"] == distance


def test_features_come_first_for_models_and_for_text():
    line = jb.Box(0, 1, shape=(1,))
    options = {"features": lambda rows: np.abs(rows[:, :1]), "domain": line}
    result = jb.certify(uniform_model(0.5), ONE_STEP, X, 0.05, **options)
    assert 0.15 < result.lower < 0.25 < result.upper
    assert "W1 between the features" in result.summary
    assert result.feature_scores.frechet == pytest.approx(0.25**2 + 0.25 / 12, rel=0.15)
    assert "no guarantee" in str(result)

    def length(words):
        return np.array([[len(word) / 10] for word in words])

    data, samples = ["a", "abc"] * 300, ["abcdefgh"] * 300
    result = jb.certify_samples(data, samples, line, 0.05, features=length)
    assert result.estimate == pytest.approx(0.6)


def test_scales_come_from_training_rows_a_model_or_the_domain(model, schedule):
    units, box = np.array([1, 1000]), jb.Box([-1, -1000], [1, 1000])
    plain = jb.certify_samples(X, Y / 2, SQUARE, 0.05)
    ranged = jb.certify_samples(X * units, Y * units / 2, box, 0.05, scale="range")
    assert ranged.upper == pytest.approx(plain.upper / 2)
    training = uniform(2, 500) * units
    result = jb.certify_samples(X * units, Y * units, box, 0.05, scale="std", training=training)
    assert result.treatment.scales == pytest.approx(training.std(0))
    result = jb.certify(model, schedule, X[:50], 0.05, scale="std")
    assert result.treatment.scales == pytest.approx(uniform(1, 4000).std(0), rel=1e-5)


def by_label(sign, x, t, c):
    """The half of the square that the label names; with sign −1, the other half."""
    point = jax.scipy.special.erf(x / 2**0.5)
    return point.at[:, 0].set(sign * (2 * c - 1).astype(x.dtype) * jnp.abs(point[:, 0]))


def conditional(sign):
    return jb.Model(by_label, jnp.float32(sign), SQUARE, prediction="sample", condition=2)


@pytest.mark.slow
@pytest.mark.parametrize("distance", ["w1", "energy"])
def test_only_the_joint_law_exposes_a_wrong_label(distance):
    data, labels = uniform(2, 2000), (uniform(2, 2000)[:, 0] > 0).astype(int)
    models = {"right": conditional(1), "swaps": conditional(-1), "ignores": uniform_model(1.0)}
    entries = {name: (model, ONE_STEP) for name, model in models.items()}
    result = jb.compare(data, entries, condition=labels, distance=distance)
    assert [result[name].lower > 0 for name in models] == [False, True, True]
    assert (result["right"].num_data, result["right"].num_samples) == (1000, 1000)
    diameter = 2**0.5 * SQUARE.diameter
    largest = diameter if distance == "w1" else (2 * diameter) ** 0.5
    assert result["right"].largest == pytest.approx(largest)
    swapped = jb.sample(0, models["swaps"], ONE_STEP, 2000, condition=labels)
    assert jb.certify_samples(data, swapped, SQUARE, 0.05, distance=distance).lower == 0
    joint = jb.certify_samples(data, swapped, SQUARE, 0.05, distance=distance, condition=labels)
    assert joint.lower > 0
    if distance == "w1":  # each half of the square moves by 1
        assert joint.lower <= 1 <= joint.upper


def test_the_two_sides_never_share_a_condition():
    """Samples that repeat their own condition would score 0 against the same rows' conditions."""
    result = jb.certify_samples(X, X, SQUARE, 0.05, condition=X, condition_domain=SQUARE)
    assert (result.shared_rows, result.lower) == (0, 0)
    assert result.estimate > 0.1


def test_looks_under_a_condition_end_at_half_the_rows():
    data = uniform(2, 2001)
    options = {"condition": data[:, 0] > 0, "max_distance": 0.1, "distance": "energy"}
    result = jb.certify(uniform_model(1.0), ONE_STEP, data, 0.05, **options)
    assert (result.num_data, result.decision) == (1001, "fail")
    assert " of 2; the probability covers them all" in str(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "the model is conditional"),
        ({"condition": LABELS[1:]}, "one condition for each row"),
        ({"condition": LABELS + 1}, "2"),
        ({"condition": X[:, 0]}, "label"),
        ({"condition": LABELS, "num_samples": 501}, "at most 500"),
        ({"condition": LABELS, "condition_diameter": 0}, "condition_diameter must be positive"),
    ],
)
def test_bad_conditions(options, message):
    with pytest.raises(ValueError, match=message):
        jb.certify(conditional(1), ONE_STEP, X, 0.05, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"distance": "fid"}, "distance must be one of"),
        ({"bandwidth": 1}, "bandwidth is no option of distance='w1'"),
        ({"distance": "gaussian", "bandwidth": 0}, "bandwidth"),
        ({"distance": "energy", "solver": jb.Solver()}, "solver is no option"),
        ({"distance": "energy", "domain": None}, "a domain is needed for the energy distance"),
        ({"distance": "gaussian", "domain": None, "clip": True}, "clip needs a domain"),
        ({"training": Y}, "neither is needed here"),
        ({"scale": "std"}, "needs rows that are not being certified"),
        ({"condition": X}, "condition_domain="),
        ({"samples": 3 * Y}, "outside the domain.*clip=True"),
        (
            {
                "data": (X[:, :1, None] + np.ones((8, 8))) / 2,
                "samples": (127 * Y[:, :1, None] + np.full((8, 8), 128)).astype(np.uint8),
                "domain": jb.Box(0, 255, shape=(8, 8)),
                "distance": "energy",
            },
            "255",
        ),
    ],
)
def test_every_option_is_honoured_or_refused(options, message):
    with pytest.raises(ValueError, match=message):
        jb.certify_samples(**{"data": X, "samples": Y, "domain": SQUARE, "delta": 0.05} | options)


@pytest.mark.slow
def test_a_models_scales_follow_the_columns_by_name(schedule):
    table, box = pd.DataFrame(X * [1, 1000], columns=["a", "b"]), jb.Box(-1000, 1000, shape=(2,))
    model = jb.train(0, schedule, table[:500], domain=box, num_steps=1, batch_size=8, hidden=4)
    result = jb.certify(model, schedule, table[["b", "a"]][500:600], 0.05, domain=box, scale="std")
    assert result.treatment.scales == pytest.approx(table[["b", "a"]][:500].std(ddof=0), rel=1e-5)
