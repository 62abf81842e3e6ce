"""Certificates on rows that the generator has seen."""

import numpy as np
import pytest

import jaxbound as jb
from jaxbound.distances import kernel, wasserstein
from jaxbound.stats.deviation import mean_deviation
from scripts.seen_cases import DISTANCES, misses
from tests.models import exact_cost, uniform

EACH_DISTANCE = pytest.mark.parametrize("distance", DISTANCES)


@EACH_DISTANCE
@pytest.mark.parametrize("law", ["coin", "uniform"])
def test_a_generator_that_replays_its_rows_is_covered(distance, law):
    assert misses(distance, law, "replays", n=20, m=200, runs=5) == 0


@pytest.mark.slow
@EACH_DISTANCE
@pytest.mark.parametrize("n", [100, 1000])
def test_a_generator_that_replays_more_rows_is_covered(distance, n):
    assert misses(distance, "uniform", "replays", n, m=1000, runs=10) == 0


@pytest.mark.parametrize("distance", ["w1", "energy"])
@pytest.mark.parametrize("generator", ["replays", "is perfect"])
def test_with_a_hundred_samples_a_row_the_radius_is_needed(distance, generator, monkeypatch):
    """Replaying breaks the upper end, and a perfect generator the lower one."""
    case = distance, "coin", generator, 9, 900, 5
    assert misses(*case) == 0
    monkeypatch.setattr(kernel, "kernel_radius", lambda *_: 0.0)
    monkeypatch.setattr(wasserstein, "transport_radius", lambda *_: 0.0)
    assert misses(*case) > 0


def test_both_ends_of_w1_follow_their_formulas():
    """The data are one point, so their halves cost 0, and every witness is constant on a side."""
    x, y, box = np.ones((4000, 1)), np.zeros((400, 1)), jb.Box(0, 4, shape=(1,))
    found = jb.certify_samples(x, y, box, 0.1, seen=True)
    radius = 4 * 3 * np.sqrt(np.log(2 / 0.1) / 8000)
    assert found.upper == pytest.approx(1 + mean_deviation(400, 4, 0, 0.1 / 4) + radius)
    assert found.lower == pytest.approx(1 - mean_deviation(300, 1, 0, 0.1 / 16) - radius)
    shares = [(share.claim, share.delta, share.count) for share in found.shares]
    assert shares == [("data", 0.05, 1), ("lower", 0.025, 4), ("upper", 0.025, 1)]


def test_the_radius_of_w1_counts_the_cost_between_halves():
    x, y = uniform(0, 201, 8), uniform(1, 150, 8)
    found, diameter = jb.certify_samples(x, y, jb.Box(-1, 1, shape=(8,)), 0.1, seen=True), 32**0.5
    radius = found.baselines.real_vs_real
    radius += diameter * (1 / 201 + 1 / 100) * np.sqrt(201 * np.log(2 / 0.1) / 2)
    margin = mean_deviation(150, diameter, y.var(axis=0, ddof=1).sum(), 0.1 / 4)
    assert found.upper == pytest.approx(exact_cost(x, y) + margin + radius)


@EACH_DISTANCE
def test_one_row_gives_the_whole_range(distance):
    box = jb.Box(0, 1, shape=(1,))
    found = jb.certify_samples([[0.5]], [[0.4]] * 9, box, 0.05, seen=True, **DISTANCES[distance])
    assert (found.lower, found.upper) == (0, found.largest)
