import jax
import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, wasserstein_distance

import jaxbound as jb
from jaxbound.distances import wasserstein
from jaxbound.runtime.streams import host_generator
from jaxbound.stats.budget import Budget
from jaxbound.stats.deviation import deviation
from tests.models import SQUARE, uniform


def by_formula(x, y, spread, width, delta):
    """The interval for projections x and y, of shape (rows, directions), by way of SciPy."""
    n, m = len(x), len(y)
    estimate = np.mean([wasserstein_distance(a, b) for a, b in zip(x.T, y.T, strict=True)])
    variances = (rows.var(axis=0, ddof=1).mean() for rows in (x, y))
    slack = (1 / n + 1 / m) ** 0.5 * (width / 2 + spread * (np.log(2 / delta) / 2) ** 0.5)
    return estimate - slack, estimate + deviation(n, m, spread, *variances, delta / 2), estimate


def coin_misses(columns, n=100, delta=0.1):
    """For each end, the exact chance that it is wrong in any column, if each is a fair coin.

    The samples are constant for the upper end, where W1 is ½, and half heads for the lower end,
    where it is 0. They are so many that their own noise does not count.
    """
    heads, box = np.arange(n + 1), jb.Box(0, 1, shape=(columns,))
    chances, misses = binom.pmf(heads, n, 0.5), []
    for share, end in ((0.5, "lower"), (0.0, "upper")):
        y = np.tile(np.arange(10 * n)[:, None] < share * 10 * n, columns)
        wrong = np.ones(n + 1, bool)  # counts that are not tried are held against us
        for tried in heads[25:76].reshape(1, -1) if columns > 1 else heads[25:76, None]:
            x = np.arange(n)[:, None] < np.resize(tried, columns)
            result = jb.certify_columns(x, y, box, delta)
            found = getattr(result, end)[: len(tried)]
            wrong[tried] = found > 0 if end == "lower" else found < 0.5
        misses.append(1 - (1 - chances[wrong].sum()) ** columns)
    return np.array(misses)


@pytest.mark.filterwarnings("ignore::jaxbound.CertificateWarning")
def test_coins_by_enumeration_and_planted_faults(monkeypatch):
    assert (coin_misses(1) <= 0.05).all()
    assert (coin_misses(300) <= 0.05).all()
    with monkeypatch.context() as patch:
        patch.setattr(Budget, "spend", lambda self, count=1: self.delta)  # not divided by D
        assert (coin_misses(300) > 0.05).all()
    true_bounds = wasserstein._bounds

    def half_as_wide(*arguments):
        found = true_bounds(*arguments)
        return jax.tree.map(lambda value: (value + found.estimate) / 2, found)

    monkeypatch.setattr(wasserstein, "_bounds", half_as_wide)
    assert coin_misses(1)[1] > 0.05
    assert coin_misses(300)[0] > 0.05


def test_sliced_against_scipy():
    x, y, domain = uniform(0, 900, 3), 0.8 + 0.2 * uniform(1, 701, 3), jb.Box(-1, 1, shape=(3,))
    result = jb.certify_sliced(x, y, domain, 0.05, num_directions=9, key=4)
    directions = host_generator(4, "directions").standard_normal((9, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    spread, width = 12**0.5 * np.linalg.norm(directions, 2) / 3, 2 * np.abs(directions).sum() / 9
    expected = by_formula(x @ directions.T, y @ directions.T, spread, width, 0.05)
    np.testing.assert_allclose([result.lower, result.upper, result.estimate], expected)
    assert "does not hold for W1" in str(result)


def test_columns_name_the_one_that_is_off_among_many():
    x, y = uniform(0, 3000, 200), uniform(1, 2000, 200)
    y[:, 77] = np.abs(y[:, 77])
    names = [f"[bold]c{index}" for index in range(200)]
    result = jb.certify_columns(pd.DataFrame(x, columns=names), y, jb.Box(-1, 1, shape=200), 0.05)
    assert np.flatnonzero(result.lower).tolist() == [77]
    name, *found = result.worst()[0]
    np.testing.assert_allclose(found, by_formula(x[:, [77]], y[:, [77]], 2, 2, 0.05 / 200))
    assert found[0] < 0.5 < found[1] < found[0] + 0.3
    assert name == "[bold]c77"
    assert name in str(result)


@pytest.mark.parametrize("n", [30, 500])
@pytest.mark.parametrize("shift", [0, 0.5])
def test_coverage_of_translations(n, shift):
    generator, misses, move = np.random.default_rng(0), np.zeros(2), np.array([shift, 0])
    directions = host_generator(0, "directions").standard_normal((16, 2))
    sliced_truth = np.mean(np.abs(directions @ move) / np.linalg.norm(directions, axis=1))
    for _ in range(20):
        x, y = generator.uniform(-1, 0.5, (2, n, 2))
        sliced = jb.certify_sliced(x, y + move, SQUARE, 0.1, num_directions=16)
        columns = jb.certify_columns(x, y + move, SQUARE, 0.1)
        misses[0] += not sliced.lower <= sliced_truth <= sliced.upper
        misses[1] += not np.all((columns.lower <= move) & (move <= columns.upper))
    assert misses.max() <= 2


@pytest.mark.parametrize("n", [1, 2])
def test_too_few_rows_give_the_whole_range(n):
    result = jb.certify_columns(np.ones((n, 2)), np.zeros((n, 2)), SQUARE, 0.1)
    assert (result.lower.tolist(), result.upper.tolist()) == ([0, 0], [2, 2])


def test_a_constant_column_and_an_image_shape():
    high = np.array([[1.0, 0.0], [1.0, 1.0]])
    x, y = (np.abs(uniform(seed, 50, 4)).reshape(50, 2, 2) * high for seed in (0, 1))
    result = jb.certify_columns(x, y, jb.Box(0, high), 0.05)
    assert (result.upper > 0).tolist() == (high > 0).tolist()
    assert "[1, 0]" in str(result)
