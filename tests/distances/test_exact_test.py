import itertools

import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.stats import binom, ks_2samp

import jaxbound as jb
from examples.fashion_mnist_data import DEBIAN_FOLDER, load
from jaxbound.distances import exact_test
from jaxbound.distances.exact_test import equality_test
from tests.kernel_reference import exact_distance
from tests.models import uniform

LEVEL, TRIALS = 0.1, 200
FEW, MANY = binom.ppf([0.001, 0.999], TRIALS, LEVEL)
LAWS = {
    "continuous": lambda r, n: r.normal(size=(n, 2)),
    "discrete": lambda r, n: 0.1 * r.integers(1, 4, size=(n, 3)),
    "a rare value": lambda r, n: 0.7 * (r.uniform(size=(n, 1)) < 0.05),
    "one point": lambda r, n: np.full((n, 3), 0.3),
    "a few steps of float32": lambda r, n: 1e6 + r.normal(size=(n, 1)) / 10,
    "wide ties": lambda r, n: np.repeat(0.1 * r.integers(1, 3, size=(n, 2)), 130, axis=1),
    "ties lost in rounding": lambda r, n: 1e6 * r.integers(2, size=(n, 1)) + LAWS["wide"](r, n),
    "wide": lambda r, n: r.integers(2, size=(n, 260)),
    "overflow": lambda r, n: 1e300 * r.normal(size=(n, 2)),
}


def outcome(x, y, level=0.025, generator=0, unit=1.0):
    return equality_test(x, y, np.sqrt, unit, level, np.random.default_rng(generator))


def false_alarms(law, dtype=np.float64, trials=TRIALS):
    """Each sample comes sorted, as files do. The second is rounded to ``dtype``."""
    generator, alarms = np.random.default_rng(0), 0
    for _ in range(trials):
        x, y = (rows[rows[:, 0].argsort()] for rows in (LAWS[law](generator, n) for n in (24, 17)))
        alarms += outcome(x, y.astype(dtype), LEVEL, generator).rejects
    return alarms


@pytest.mark.parametrize("law", ["continuous", "a rare value", "ties lost in rounding", "overflow"])
def test_equal_laws_raise_false_alarms_within_delta(law):
    assert (FEW / 2 if law == "continuous" else 0) <= false_alarms(law) <= MANY


@pytest.mark.parametrize(
    "law",
    [
        "continuous",
        "discrete",
        "one point",
        "a few steps of float32",
        pytest.param("wide ties", marks=pytest.mark.slow),
    ],
)
def test_rounding_to_float32_is_no_difference(law):
    assert false_alarms(law, np.float32) <= MANY


def test_roundings_that_are_not_joined_are_caught(monkeypatch):
    monkeypatch.setattr(exact_test, "_LAST_BIT", 0.0)
    assert false_alarms("discrete", np.float32, trials=60) > binom.ppf(0.999, 60, LEVEL)


def test_ties_that_count_for_rejecting_are_caught(monkeypatch):
    monkeypatch.setattr(exact_test, "_NEAR_TIE", -1e-5)
    assert false_alarms("a rare value") > MANY


def test_values_are_joined_in_chains_and_never_to_a_grid():
    step = 2.0**-23
    columns = np.array([[1, 0.5 + 1.5 * step, 0.5, 0.5 + 0.7 * step, 0.5 + 3 * step, 0]])
    assert exact_test._join_roundings(columns) == 3
    assert columns.tolist() == [[1, 0.5, 0.5, 0.5, 0.5 + 3 * step, 0]]


def test_float64_detail_far_from_the_origin_still_counts():
    found = outcome(1e9 + uniform(0, 100), 1e9 + 0.5 + uniform(1, 100))
    assert found.rejects and found.test == "kernel"


def test_the_neighbours_are_those_of_a_tree():
    rows, generator = uniform(0, 600, 3), np.random.default_rng(0)
    squared = cdist(rows, rows, "sqeuclidean")
    strips = [squared[at : at + 256, at:] for at in range(0, 600, 256)]
    weights, nearest = generator.normal(size=(2, 600)), KDTree(rows).query(rows, 6)[1][:, 1:]
    expected = (weights * weights[:, nearest].sum(axis=2)).sum(axis=1)
    np.testing.assert_allclose(exact_test._neighbour_statistic(strips)(weights), expected)


@pytest.mark.slow
@pytest.mark.parametrize("distance", ["w1", "energy", "gaussian"])
def test_eight_clusters_that_are_a_quarter_too_wide_differ(distance):
    generator, angles = np.random.default_rng(0), np.arange(8) * np.pi / 4
    centres = 0.7 * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    x, y = (generator.normal(generator.choice(centres, 2000), width) for width in (0.04, 0.05))
    found = jb.certify_samples(x, y, jb.Box(-1, 1, shape=(2,)), 0.05, distance=distance)
    assert found.differs and found.lower == 0


def test_a_column_that_is_too_small_for_the_distance_is_named():
    x, y = (uniform(seed, 300, 5) * [1e3, 1e3, 1e3, 0.01, 1e3] for seed in (0, 1))
    y[:, 3] = y[:, 3] / 2
    expected = 4 * 5 * ks_2samp(x[:, 3], y[:, 3], method="exact").pvalue
    assert outcome(x, y) == (pytest.approx(expected), True, "columns", 3)


@pytest.mark.parametrize(
    "options", [{}, {"distance": "energy"}, {"distance": "gaussian", "bandwidth": 0.2}]
)
def test_the_kernels_p_value_is_that_of_all_relabellings(options, monkeypatch):
    monkeypatch.setattr(exact_test, "_MOST_COLUMNS", 0)
    monkeypatch.setattr(exact_test, "_neighbour_statistic", lambda _: lambda w: 0 * w[:, 0])
    x, y = uniform(0, 5, 24) / 2, uniform(1, 4, 24) / 2 + 0.2
    if bandwidth := options.get("bandwidth"):
        x, y = x / 8, y / 8
    pooled, observed = np.concatenate([x, y]), exact_distance(x, y, bandwidth)
    splits = [np.isin(range(9), chosen) for chosen in itertools.combinations(range(9), 5)]
    exact = np.mean([exact_distance(pooled[s], pooled[~s], bandwidth) >= observed for s in splits])
    box = jb.Box(-1, 1, shape=(24,))
    found = [jb.certify_samples(x, y, box, 0.01, key=key, **options).p_value for key in range(10)]
    assert 0.01 < exact < 0.3  # so each run stops at its tenth hit, and 1/p has the mean 10/11p
    assert np.mean(2 * np.reciprocal(found)) == pytest.approx((1 + 10 / exact) / 11, rel=0.35)


def test_strips_and_folded_columns_keep_a_difference_in_the_last_columns(monkeypatch):
    monkeypatch.setattr(exact_test, "_GRAM_WORK", 1)
    x, y = uniform(0, 200, 2500), uniform(1, 170, 2500)
    assert not outcome(x, y, 0.01, unit=100.0).rejects
    y[:, -20:] += 0.7
    assert outcome(x, y, 0.01, unit=100.0)[:2] == (2 / 2001, True)


def test_a_subset_of_sorted_rows_is_drawn_at_random(monkeypatch):
    monkeypatch.setattr(exact_test, "_MOST_ROWS", 50)
    x, y = np.sort(uniform(0, 3000, 1), axis=0), uniform(1, 40, 1)
    assert not outcome(x, y, 0.001).rejects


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
    assert found.differs and (found.lower, found.p_value) == (0, 2 / 801)
