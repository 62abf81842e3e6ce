import numpy as np
import pytest

import jaxbound as jb
from jaxbound.distances import wasserstein
from jaxbound.distances.wasserstein import Wasserstein, total_variance
from jaxbound.runtime.execution import Execution
from jaxbound.stats.budget import Budget
from tests.models import exact_cost, uniform


def distance_from(x, progress=None):
    return Wasserstein(x, jb.Box(-1, 1, shape=x.shape[1:]), 0, Execution(progress=progress))


def figures(x, y):
    distance = distance_from(x)
    found, baselines = distance.measure(y, Budget(0.05)), distance.baselines()
    return found.lower, found.upper, found.estimate, baselines.real_vs_real, baselines.best_constant


@pytest.mark.parametrize(
    ("n", "dimension", "digits"),
    [(1100, 3, 9), (300, 6, 0), pytest.param(1100, 40, 0, marks=pytest.mark.slow)],
)
def test_the_order_of_the_columns_changes_nothing(n, dimension, digits):
    x = uniform(0, n, dimension).round(digits)
    y = (0.8 * uniform(1, n - 30, dimension) ** 3).round(digits)
    x[:20] = x[:20, :1]  # the first rows do not tell the columns apart
    order = np.roll(np.arange(dimension), 1)
    np.testing.assert_allclose(figures(x[:, order], y[:, order]), figures(x, y), rtol=1e-11)


def test_parts_give_the_same_in_turn_as_side_by_side(monkeypatch):
    x, y = uniform(0, 200), uniform(1, 200) / 2
    in_turn = figures(x, y)
    monkeypatch.setattr(wasserstein, "_SIDE_BY_SIDE", range(1000))
    assert figures(x, y) == in_turn


@pytest.mark.parametrize("fault", ["none", "shifted", "shrunk", "few modes"])
def test_dropping_hopeless_witnesses_keeps_the_lower_end(fault, monkeypatch):
    x, y = uniform(0, 700, 8), uniform(1, 700, 8)
    y = {"none": y, "shifted": y + 0.3, "shrunk": y / 2, "few modes": y[np.arange(700) % 20]}[fault]

    def lower_end():
        name, found = wasserstein.best_witness(x, y, 0.01, np.random.default_rng(0))
        return (name, found.lower) if found.lower > 0 else None

    in_full = lower_end()
    monkeypatch.setattr(wasserstein, "_STAGED_ABOVE", 0)
    assert lower_end() == pytest.approx(in_full) and (in_full is None) == (fault == "none")


def test_each_witness_knows_its_range_on_the_rows_that_fitted_it():
    x, y = uniform(0, 60, 6).round(), uniform(1, 45, 6) / 2
    for witness in wasserstein.fit_witnesses(x, y).values():
        values = witness(np.concatenate([x, y]))
        assert (witness.low, witness.high) == pytest.approx((values.min(), values.max()), abs=1e-6)


def test_a_search_reports_each_pass():
    calls = []
    distance = distance_from(uniform(0, 1100), lambda *call: calls.append(call))
    distance.measure(uniform(1, 1100), Budget(0.05))
    assert calls == [("Transport", done, 3) for done in range(4)]


def test_the_total_variance_keeps_its_digits_far_from_the_origin():
    x = uniform(0, 700, 100)
    assert total_variance(x + 1e8) == pytest.approx(x.var(axis=0, ddof=1).sum(), rel=1e-8)


@pytest.mark.parametrize(("filled", "dimension"), [(3, 50), (50, 50)])
def test_the_noise_floor_forecasts_a_perfect_model(filled, dimension):
    """From 300 rows, whether they fill their space or lie in a few of its dimensions."""

    def draw(seed, n):
        return np.pad(uniform(seed, n, filled), ((0, 0), (0, dimension - filled)))

    distance = distance_from(draw(0, 300))
    for n, m in ((700, 700), (300, 1200)):
        truth = exact_cost(draw(1, n), draw(2, m))
        assert distance.noise_floor(n, m) == pytest.approx(truth, rel=0.25)
