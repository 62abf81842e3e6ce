import functools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxbound as jb
from jaxbound.data import duplicates
from jaxbound.transport import solver as search
from jaxbound.transport.plan import Plan, checked_cost
from jaxbound.transport.solver import transport_cost
from tests.models import SQUARE, exact_cost, uniform

seeds, sizes, dimensions = st.integers(0, 10**6), st.integers(1, 60), st.sampled_from([1, 2, 5, 40])


def cost(x, y, **options):
    diameter = 2 * x.shape[1] ** 0.5
    return transport_cost(x, y, diameter, np.random.default_rng(0), jb.Solver(**options))[0]


@given(seeds, sizes, sizes, dimensions, st.sampled_from([0, 1e-3, 0.5, 1, 3]), st.integers(0, 99))
def test_any_plan_costs_at_least_the_optimum(seed, n, m, dimension, total, edges):
    generator, x, y = (
        np.random.default_rng(seed),
        uniform(seed, n, dimension),
        uniform(7, m, dimension),
    )
    masses = total * generator.dirichlet(np.ones(edges + 1))
    source = generator.integers(n, size=edges + 1)
    nearest = np.linalg.norm(x[source, None] - y, axis=2).argmin(axis=1)  # as cheap as can be
    found = checked_cost(Plan(source, nearest, masses), x, y, 2 * dimension**0.5, 1 / n, 1 / m)
    assert found >= exact_cost(x, y) - 1e-12


def test_a_negative_plan_is_refused():
    with pytest.raises(ValueError, match="non-negative"):
        checked_cost(Plan(*np.array([[0], [0], [-1]])), uniform(0, 1), uniform(1, 1), 3.0, 1, 1)


@settings(max_examples=12)
@given(seeds, sizes, sizes, dimensions, st.sampled_from([0, 1, 9]))
def test_small_samples_are_exact_and_blocks_never_fall_below(seed, n, m, dimension, digits):
    x, y = uniform(seed, n, dimension).round(digits), uniform(seed + 1, m, dimension).round(digits)
    exact = exact_cost(x, y)
    assert cost(x, y) == pytest.approx(exact, abs=1e-9)
    costs = [cost(x, y, block_size=7, passes=passes) for passes in (0, 1, 4)]
    assert costs[0] + 2e-9 >= costs[1] + 1e-9 >= costs[2] >= exact - 1e-9


@functools.cache
def clustered(n, m, dimension, count, width):
    """Two samples of clusters with unequal weights, sorted as files are, and their exact cost."""
    generator = np.random.default_rng(0)
    centers = generator.uniform(-1, 1, (count, dimension))
    weights = generator.dirichlet(np.ones(count))
    x, y = (
        centers[np.sort(generator.choice(count, size, p=weights))]
        + width * generator.uniform(-1, 1, (size, dimension))
        for size in (n, m)
    )
    return x, y, exact_cost(x, y)


@pytest.mark.parametrize(
    "case",
    [
        pytest.param((2000, 2000, 2, 1, 1), marks=pytest.mark.slow),
        pytest.param((1201, 2500, 2, 1, 1), marks=pytest.mark.slow),
        (1200, 1200, 2, 100, 0.003),
        (1200, 1100, 4, 30, 0.01),
        pytest.param((1200, 1200, 16, 8, 1e-5), marks=pytest.mark.slow),
        (1200, 1200, 100, 1, 1),
    ],
)
def test_the_default_search_comes_within_three_percent(case):
    x, y, exact = clustered(*case)
    assert 1 - 1e-12 <= cost(x, y) / exact <= 1.03


@pytest.mark.parametrize("case", [(1200, 1200, 2, 100, 0.003), (1200, 1100, 4, 30, 0.01)])
def test_many_regions_and_several_scales(case, monkeypatch):
    """As for samples a hundred times as large."""
    for name, rows in (("EXACT_ROWS", 16), ("_NEAR_REGION", 400), ("_PRICED_REGION", 600)):
        monkeypatch.setattr(search, name, rows)
    x, y, exact = clustered(*case)
    assert 1 - 1e-12 <= cost(x, y) / exact <= 1.15


@pytest.mark.parametrize("dimension", [2, 40, 5000])
@pytest.mark.parametrize("place", [0, 50])
def test_a_far_outlier_does_not_blunt_the_exact_solver(dimension, place):
    x, y = uniform(0, 50, dimension), uniform(1, 50, dimension)
    far = 1e16 * np.eye(1, dimension)[0]
    both = np.insert(x, place, far, 0), np.insert(y, place, far + np.eye(2, dimension)[1] / 2, 0)
    found, method, _ = transport_cost(*both, 2e16, np.random.default_rng(0), jb.Solver())
    assert method == "exact"
    assert found == pytest.approx((50 * exact_cost(x, y) + 0.5) / 51, rel=1e-10)


@pytest.mark.parametrize("width", [1, 1e-7])
def test_wide_rows_are_solved_exactly(width):
    centers = uniform(0, 3, 5000)[np.arange(60) % 3]
    x, y = (centers + width * uniform(seed, 60, 5000) for seed in (1, 2))
    assert cost(x, y) == pytest.approx(exact_cost(x, y), rel=1e-9)


@pytest.mark.filterwarnings("ignore:numItermax")
@pytest.mark.parametrize("iterations", [None, 50])
@pytest.mark.parametrize(("m", "dimension"), [(2, 3), (7, 3), (2, 6), (7, 6)])
def test_a_pass_lowers_the_cost_but_never_below_the_optimum(m, dimension, iterations):
    x, y = uniform(0, 1200, dimension).round(1), uniform(1, m, dimension).round(1)
    before, after = (cost(x, y, passes=passes, max_iterations=iterations) for passes in (0, 1))
    assert before + 1e-12 >= after >= exact_cost(x, y) - 1e-12


@pytest.mark.filterwarnings("ignore:numItermax")
@pytest.mark.parametrize("block_size", [None, 50])
@pytest.mark.parametrize("iterations", [1, 700])
def test_a_solver_stopped_early_never_lowers_the_upper_end(block_size, iterations):
    arguments = (uniform(0, 300), uniform(1, 300), SQUARE, 0.05)
    stopped = jb.certify_samples(*arguments, solver=jb.Solver(block_size, 2, iterations))
    assert stopped.upper >= jb.certify_samples(*arguments).upper
    assert stopped.transport != "exact"


def test_units_do_not_choose_between_plans_of_one_cost():
    x, y = uniform(263372, 136), 0.7 + 0.3 * uniform(263373, 18)
    found = [cost(unit * x, unit * y, block_size=20) / unit for unit in np.linspace(0.1, 1, 10)]
    assert np.ptp(found) < 1e-10


@pytest.mark.slow
def test_large_samples_hold_no_dense_matrix():
    x, y = uniform(0, 20_000), uniform(1, 20_000)
    tracemalloc.start()
    found = cost(x, y, passes=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found < 0.03
    assert peak < 20_000**2 / 10


def test_colliding_hashes_never_merge_unequal_rows(monkeypatch):
    monkeypatch.setattr(duplicates, "row_hashes", lambda rows: np.zeros(len(rows), np.uint64))
    x, y = uniform(0, 40).round(), uniform(1, 30).round()
    assert cost(x, y) == pytest.approx(exact_cost(x, y))
