"""Intervals on pairs whose W1 is known. Planted faults must fail the same checks."""

import math
import warnings

import numpy as np
import pytest
from scipy import stats

import jaxbound as jb
from jaxbound.distances import distance as witness
from jaxbound.distances import wasserstein
from jaxbound.distances.distance import sampling_error
from jaxbound.runtime.execution import Execution
from jaxbound.stats.budget import Budget
from tests.models import SQUARE, exact_cost

DELTA, CORNER = 0.1, np.ones(2)

pytestmark = pytest.mark.filterwarnings("ignore::jaxbound.CertificateWarning")


@pytest.fixture(autouse=True)
def one_generator(monkeypatch):
    """Thousands of certificates are needed, and deriving their keys would take half the time."""
    generator = np.random.default_rng(1)
    monkeypatch.setattr(wasserstein, "host_generator", lambda *_: generator)


def ends(x, y, domain, solver=None):
    """The interval alone, without the checks of the input and the baselines, for speed."""
    return wasserstein.Wasserstein(x, domain, 0, Execution(), solver).measure(y, Budget(DELTA))


def corner_failures(n, m, p, q):
    """The exact chance that each end is wrong, for mass p and q on one of two opposite corners."""
    chances = np.outer(stats.binom.pmf(range(n + 1), n, p), stats.binom.pmf(range(m + 1), m, q))
    likely = chances > 1e-4  # the others are counted against us rather than computed
    truth, failures = abs(p - q) * 8**0.5, np.full(2, chances[~likely].sum())
    for i, j in np.argwhere(likely):
        x, y = (np.outer(2 * (np.arange(s) < k) - 1, CORNER) for s, k in ((n, i), (m, j)))
        result = ends(x, y, SQUARE)
        failures += chances[i, j] * np.array([result.lower > truth, result.upper < truth - 1e-12])
    return failures


# At these sizes the ends are nearly 0 and Δ, and only laws as far apart as these can show a fault.
TINY = [(2, 2, 0.82, 0.18), (5, 5, 0.71, 0.29)]
CORNERS = [*TINY, (3, 5, 0.9, 0.2), (8, 7, 0.5, 0.5), (60, 60, 0.02, 0.0)]


@pytest.mark.parametrize("case", [*CORNERS, (100, 80, 0.5, 0.0)])
def test_two_point_laws_by_enumeration(case):
    assert corner_failures(*case).max() <= DELTA / 2


def halved(*arguments):
    return sampling_error(*arguments) / 2


@pytest.mark.parametrize("case", TINY)
def test_half_the_width_fails_on_tiny_samples(case, monkeypatch):
    monkeypatch.setattr(wasserstein, "sampling_error", halved)
    assert corner_failures(*case)[1] > DELTA / 2


def errors_against_closed_forms():
    """Of each end, for two point masses 1 apart in a domain of diameter 4, with 40 rows a side.

    Coverage cannot show a δ that was not divided, since the inequalities have more slack than that.
    """
    result = jb.certify_samples(np.ones((40, 1)), np.zeros((40, 1)), jb.Box(0, 4, (1,)), DELTA)
    lower = 1 - math.sqrt(-math.log(0.8 * DELTA / 8) / 30)  # Hoeffding's, on 30 test rows a side
    upper = 1 + 4 * math.sqrt(-math.log(0.8 * DELTA / 2) / 40)
    return result.lower - lower, upper - result.upper


def test_each_end_spends_its_share_of_delta():
    np.testing.assert_allclose(errors_against_closed_forms(), 0, atol=1e-10)


@pytest.mark.parametrize(
    ("fault", "too_narrow"),
    [
        ((witness, "sampling_error", halved), [True, False]),
        ((wasserstein, "sampling_error", halved), [False, True]),
        ((wasserstein, "NUM_WITNESSES", 1), [True, False]),
        ((Budget, "split", lambda self, labels: [Budget(self.delta) for _ in labels]), [True] * 2),
    ],
    ids=["half the lower width", "half the upper width", "δ for each witness", "δ for each end"],
)
def test_planted_faults_miss_the_closed_forms(fault, too_narrow, monkeypatch):
    monkeypatch.setattr(*fault)
    assert [error > 0.01 for error in errors_against_closed_forms()] == too_narrow


def translation(n, dimension, shift=0.5):
    def draw(generator):
        x, y = generator.uniform(-1, 0.5, (2, n, dimension))
        return x, y + shift * np.eye(1, dimension)

    return draw, jb.Box(-1, 1, shape=(dimension,)), shift


def rare_outlier(n=200, chance=0.004):
    def draw(generator):
        x, y = generator.uniform(0, 0.01, (2, n, 1))
        return x + 99 * (generator.uniform(size=(n, 1)) < chance), y

    return draw, jb.Box(0, 100, shape=(1,)), 99 * chance


def unequal_clusters(n=150):
    def draw(generator):
        x, y = generator.uniform(-0.05, 0.05, (2, n, 2))
        for rows, share in ((x, 0.9), (y, 0.1)):
            rows[:, 0] += np.where(generator.uniform(size=n) < share, -0.9, 0.9)
        return x, y

    return draw, SQUARE, 0.8 * 1.8


def coins(n=200):
    """Where Hoeffding's inequality has the least slack."""

    def draw(generator):
        return (1.0 * (generator.uniform(size=(n, 1)) < chance) for chance in (0.6, 0.4))

    return draw, jb.Box(0, 1, shape=(1,)), 0.2


def miss_rate(draw, domain, truth, trials=20):
    """Of the end that misses more often."""
    generator, misses = np.random.default_rng(0), np.zeros(2)
    for _ in range(trials):
        result = ends(*draw(generator), domain, solver=jb.Solver(32, 1))
        misses += result.lower > truth, result.upper < truth
    return misses.max() / trials


COVERED = {
    "coins": (*coins(), 250),
    "a shifted line": translation(400, 1),
    "a shifted square": translation(40, 2),
    "equal laws": translation(60, 8, shift=0.0),
    "a rare outlier": rare_outlier(),
    "unequal clusters": unequal_clusters(),
}


@pytest.mark.parametrize("case", COVERED)
def test_coverage(case):
    assert miss_rate(*COVERED[case]) <= DELTA / 2


def test_coverage_fails_with_both_margins_halved(monkeypatch):
    for module in (wasserstein, witness):
        monkeypatch.setattr(module, "sampling_error", halved)
    with pytest.raises(AssertionError):
        test_coverage("coins")


def test_a_witness_scored_on_the_rows_that_fitted_it_fails(monkeypatch):
    case = translation(400, 8, shift=0.0)
    assert miss_rate(*case, trials=1) == 0
    monkeypatch.setattr(wasserstein, "fit_and_test", lambda _, k, __: 2 * [np.arange(k)])
    assert miss_rate(*case, trials=1) == 1


def test_a_plug_in_variance_fails(monkeypatch):
    def plug_in(n, m, spread, variance_x, variance_y, delta):
        return math.sqrt(2 * math.log(1 / delta) * (variance_x / n + variance_y / m))

    monkeypatch.setattr(witness, "deviation", plug_in)
    assert miss_rate(*rare_outlier()) > 0.25


def test_the_observed_range_in_place_of_the_diameter_fails():
    draw, _, truth = rare_outlier()
    generator, misses = np.random.default_rng(0), 0
    for x, y in (draw(generator) for _ in range(60)):
        observed = jb.Box(0, max(x.max(), y.max()), shape=(1,))
        misses += ends(x, y, observed).upper < truth
    assert misses / 60 > 0.25


def test_blocks_cut_at_one_threshold_fail(monkeypatch):
    def one_threshold(x, y, *_, **__):
        costs = [exact_cost(x[side * x[:, 0] < 0], y[side * y[:, 0] < 0]) for side in (1, -1)]
        return float(np.mean(costs)), "wrong", None

    monkeypatch.setattr(wasserstein, "transport_cost", one_threshold)
    assert miss_rate(*unequal_clusters(), trials=3) == 1


def test_ends_that_cross_are_ordered_with_a_warning(monkeypatch):
    monkeypatch.setattr(wasserstein, "transport_cost", lambda *_, **__: (0.0, "wrong", None))
    x, y = unequal_clusters(500)[0](np.random.default_rng(0))
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = jb.certify_samples(x, y, SQUARE, DELTA)
    assert result.lower == result.upper
    assert "lower bound came out above" in str(caught[0].message)
