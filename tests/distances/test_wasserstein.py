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
    ("n", "dimension", "digits"), [(2100, 3, 9), (1500, 3, 1), (300, 6, 0), (1100, 40, 0)]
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


def test_a_search_reports_each_pass():
    calls = []
    distance = distance_from(uniform(0, 1100), lambda *call: calls.append(call))
    distance.measure(uniform(1, 1100), Budget(0.05))
    assert calls == [("Transport", done, 3) for done in range(4)]


def test_the_total_variance_keeps_its_digits_far_from_the_origin():
    x = uniform(0, 700, 100)
    assert total_variance(x + 1e8) == pytest.approx(x.var(axis=0, ddof=1).sum(), rel=1e-8)


@pytest.mark.parametrize(("filled", "dimension"), [(3, 3), (3, 50), (8, 8), (50, 50)])
def test_the_noise_floor_forecasts_a_perfect_model(filled, dimension):
    """From 300 rows, whether they fill their space or lie in a few of its dimensions."""

    def draw(seed, n):
        return np.pad(uniform(seed, n, filled), ((0, 0), (0, dimension - filled)))

    distance = distance_from(draw(0, 300))
    for n, m in ((1000, 1000), (300, 1500)):
        truth = exact_cost(draw(1, n), draw(2, m))
        assert distance.noise_floor(n, m) == pytest.approx(truth, rel=0.25)
