import itertools

import numpy as np
import pytest
from scipy.stats import binom

import jaxbound as jb
from examples.fashion_mnist_data import DEBIAN_FOLDER, load
from jaxbound.distances import exact_test
from jaxbound.distances.exact_test import permutation_test
from tests.kernel_reference import exact_distance
from tests.models import uniform

LEVEL, TRIALS = 0.1, 200
LAWS = {
    "continuous": lambda r, n: r.normal(size=(n, 2)),
    "a rare value": lambda r, n: 1.0 * (r.uniform(size=(n, 1)) < 0.05),
    "one point": lambda r, n: np.full((n, 3), 0.3),
    "ties in float32": lambda r, n: uniform(0, 2, 200)[r.integers(2, size=n)],
    "ties lost in rounding": lambda r, n: 1e6 * r.integers(2, size=(n, 1)) + LAWS["wide"](r, n),
    "wide": lambda r, n: r.integers(2, size=(n, 200)),
    "overflow": lambda r, n: 1e300 * r.normal(size=(n, 2)),
}


def false_alarms(law):
    """Each sample comes sorted, as files do."""
    generator, alarms = np.random.default_rng(0), 0
    for _ in range(TRIALS):
        x, y = (rows[rows[:, 0].argsort()] for rows in (LAWS[law](generator, n) for n in (12, 7)))
        alarms += permutation_test(x, y, np.sqrt, 1.0, LEVEL, generator).rejects
    return alarms


@pytest.mark.parametrize("law", LAWS)
def test_equal_laws_raise_false_alarms_within_delta(law):
    fewest, most = binom.ppf([0.001, 0.999], TRIALS, LEVEL)
    assert (fewest if law in ("continuous", "wide") else 0) <= false_alarms(law) <= most


def test_ties_that_count_for_rejecting_are_caught(monkeypatch):
    monkeypatch.setattr(exact_test, "_NEAR_TIE", -1e-5)
    assert false_alarms("a rare value") > binom.ppf(0.999, TRIALS, LEVEL)


@pytest.mark.parametrize(
    "options", [{}, {"distance": "energy"}, {"distance": "gaussian", "bandwidth": 0.2}]
)
def test_the_p_value_is_that_of_all_relabellings(options):
    x, y = uniform(0, 5, 24) / 2, uniform(1, 4, 24) / 2 + 0.2
    if bandwidth := options.get("bandwidth"):
        x, y = x / 8, y / 8
    pooled, observed = np.concatenate([x, y]), exact_distance(x, y, bandwidth)
    splits = [np.isin(range(9), chosen) for chosen in itertools.combinations(range(9), 5)]
    exact = np.mean([exact_distance(pooled[s], pooled[~s], bandwidth) >= observed for s in splits])
    box = jb.Box(-1, 1, shape=(24,))
    found = [jb.certify_samples(x, y, box, 0.01, key=key, **options).p_value for key in range(10)]
    assert 0.01 < exact < 0.3  # so each run stops at its tenth hit, and 1/p has the mean 10/11p
    assert np.mean(np.reciprocal(found)) == pytest.approx((1 + 10 / exact) / 11, rel=0.35)


def test_strips_and_folded_columns_keep_a_difference_in_the_last_columns(monkeypatch):
    monkeypatch.setattr(exact_test, "_GRAM_WORK", 1)
    x, y = uniform(0, 200, 2500), uniform(1, 170, 2500)
    arguments = np.sqrt, 100.0, 0.01, np.random.default_rng(0)
    assert not permutation_test(x, y, *arguments).rejects
    y[:, -20:] += 0.7
    assert permutation_test(x, y, *arguments) == (1 / 1001, True)


def test_a_subset_of_sorted_rows_is_drawn_at_random(monkeypatch):
    monkeypatch.setattr(exact_test, "_MOST_ROWS", 50)
    x, y = np.sort(uniform(0, 3000, 1), axis=0), uniform(1, 40, 1)
    assert not permutation_test(x, y, np.sqrt, 2.0, 0.001, np.random.default_rng(0)).rejects


def test_past_the_limit_there_is_no_test():
    arguments = uniform(0, 20), uniform(1, 20), jb.Box(-1, 1, shape=(2,))
    assert jb.certify_samples(*arguments, 2e-5).p_value > 1e-5
    assert jb.certify_samples(*arguments, 1.9e-5).p_value is None


@pytest.mark.skipif(not DEBIAN_FOLDER.exists(), reason="needs Fashion-MNIST")
def test_75_images_of_footwear_differ_from_75_of_all_classes():
    images, labels = load("test")
    pixels = jb.Box(0, 255, shape=(28, 28))
    footwear = images[75:][np.isin(labels[75:], (5, 7, 9))][:75]
    found = jb.certify_samples(images[:75], footwear, pixels, 0.05, distance="energy")
    assert found.differs and (found.lower, found.p_value) == (0, 1 / 401)
