"""How often the interval misses, on laws whose distance is known.

Thousands of certificates are needed, so the tiles come from NumPy here. test_kernel.py and
test_kernel_tiles.py show that the real ones give the same sums.
"""

import itertools
import types

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import binom

from jaxbound.distances import distance as witness
from jaxbound.distances import kernel, kernel_sums
from jaxbound.distances.distance import sampling_error
from jaxbound.distances.kernel import Energy, Gaussian
from jaxbound.runtime.execution import Execution
from jaxbound.stats.budget import Budget
from jaxbound.stats.deviation import deviation
from tests.kernel_reference import gram

DELTA = 0.05
TWO_POINTS, GRID = np.array([[0.0], [1.0]]), np.array([[0, 0], [0, 0.5], [0.7, 0], [0.7, 0.7]])
# Points, the two laws' weights on them, and the sizes.
LAWS = {
    "two points": (TWO_POINTS, [0.7, 0.3], [0.3, 0.7], 120, 120),
    "equal laws": (TWO_POINTS, [0.5, 0.5], [0.5, 0.5], 60, 90),
    "rare outliers": (TWO_POINTS, [0.98, 0.02], [1.0, 0.0], 50, 120),
    "heavy ties": (GRID, [0.85, 0.05, 0.05, 0.05], [0.1, 0.1, 0.1, 0.7], 120, 40),
    "two rows": (TWO_POINTS, [0.8, 0.2], [0.2, 0.8], 2, 2),
    "three rows against many": (TWO_POINTS, [0.5, 0.5], [0.0, 1.0], 3, 100),
}


@pytest.fixture(autouse=True)
def numpy_tiles(monkeypatch):
    def tiles(reduce, left, right, unit, *_):
        energy = reduce is kernel_sums.tile_sums(kernel_sums.root)
        groups = left.blocks(10**6)
        pairs = itertools.combinations_with_replacement(groups, 2)
        for i, j in itertools.product(groups, right.blocks(10**6)) if right else pairs:
            gaps = cdist(left.values[i], (right or left).values[j]) / unit
            gaps = gaps if energy else 1 - np.exp(-(gaps**2) / 2)
            yield i, j, (gaps.sum(axis=1), gaps.sum(axis=0), (gaps**2).sum(axis=1))

    monkeypatch.setattr(kernel_sums, "tiles", tiles)
    generator = np.random.default_rng(1)
    monkeypatch.setattr(kernel, "shuffled", lambda *ends: generator.permutation(ends[3] - ends[2]))


def interval(x, y, bandwidth, delta=DELTA):
    if bandwidth is None:
        distance = Energy(x, types.SimpleNamespace(diameter=1.0), 0, Execution())
    else:
        distance = Gaussian(x, None, 0, Execution(), bandwidth)
    found = distance.measure(y, Budget(delta))
    return found.lower, found.upper


def intervals(law, bandwidth=None, trials=120):
    """The true distance, and the ends of independent intervals. Rows come sorted."""
    points, p, q, n, m = LAWS[law]
    generator, signs = np.random.default_rng(0), np.subtract(p, q)
    ends = [
        interval(
            np.repeat(points, generator.multinomial(n, p), axis=0),
            np.repeat(points, generator.multinomial(m, q), axis=0),
            bandwidth,
        )
        for _ in range(trials)
    ]
    return np.sqrt(abs(signs @ gram(points, points, bandwidth) @ signs)), *np.transpose(ends)


def rare_enough(missed, share):
    return missed.sum() <= binom.ppf(0.99, len(missed), share)


@pytest.mark.parametrize("bandwidth", [None, pytest.param(0.3, marks=pytest.mark.slow)])
@pytest.mark.parametrize("law", LAWS)
def test_each_end_misses_at_most_half_of_delta(law, bandwidth):
    truth, lower, upper = intervals(law, bandwidth)
    assert np.mean(lower > truth) <= DELTA / 2 and np.mean(upper < truth) <= DELTA / 2


def test_the_interval_is_tight():
    truth, lower, upper = intervals("two points")
    error = np.sqrt(2) * np.sqrt(2 * 0.21 / 120)  # of the estimate, in closed form
    assert np.median(upper) - truth < 3.3 * error and truth - np.median(lower) < 4.7 * error


@pytest.mark.parametrize("module", [kernel, witness], ids=["upper", "lower"])
def test_half_the_width_is_caught(module, monkeypatch):
    monkeypatch.setattr(module, "sampling_error", lambda *given: sampling_error(*given) / 2)
    truth, lower, upper = intervals("two points", trials=400)
    assert not rare_enough(upper < truth if module is kernel else lower > truth, DELTA / 2)


def test_the_observed_spread_in_place_of_the_domain_is_caught(monkeypatch):
    def trusting(n, m, spread, variance_x, variance_y, delta):
        seen = max(variance_x, variance_y) > 0
        return deviation(n, m, spread * seen, variance_x, variance_y, delta)

    monkeypatch.setattr(witness, "deviation", trusting)
    truth, _, upper = intervals("rare outliers")
    assert not rare_enough(upper < truth, DELTA / 2)


def test_delta_that_is_not_divided_is_caught(monkeypatch):
    """Against two fixed samples, Hoeffding's threshold at δ/2 is known in closed form."""
    x, y = (np.repeat(TWO_POINTS, counts, axis=0) for counts in ([70, 30], [40, 60]))
    expected = np.sqrt(2) * (0.3 + np.sqrt(np.log(1 / (0.8 * DELTA / 2)) / 100))
    assert interval(x, y, None)[1] == pytest.approx(expected)
    monkeypatch.setattr(Budget, "split", lambda self, labels: [Budget(self.delta) for _ in labels])
    assert interval(x, y, None)[1] < 0.98 * expected


WEIGHTS = {  # of the data, and of two models, on eight points
    "apart": (np.ones(8), np.arange(1, 9), np.arange(1, 9) ** 3),
    "either side of the data": (np.ones(8), np.arange(1, 9), np.arange(8, 0, -1)),
    "both perfect": (np.ones(8), np.ones(8), np.ones(8)),
    "paired": (np.ones(8), np.arange(1, 9) ** 2, np.arange(1, 9) ** 2.5),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", WEIGHTS)
def test_the_squared_difference_is_unbiased_and_its_error_is_calibrated(case, trials=300):
    generator, found, paired = np.random.default_rng(0), [], case == "paired"
    points, laws = generator.uniform(size=(8, 4)), [w / w.sum() for w in WEIGHTS[case]]
    for _ in range(trials):
        noise = [generator.uniform(size=size) for size in (50, 80, 70)]
        noise[2] = noise[1][:70] if paired else noise[2]
        x, a, b = (points[law.cumsum().searchsorted(u)] for law, u in zip(laws, noise, strict=True))
        distance = Energy(x, types.SimpleNamespace(diameter=2.0), 0, Execution())
        one, other = (distance.squared_estimate(distance.measure(z, Budget(DELTA))) for z in (a, b))
        found.append(one.minus(other, paired))
    first, second = ((laws[0] - law) @ gram(points, points) @ (laws[0] - law) for law in laws[1:])
    values, errors = np.transpose(found)
    assert abs(values.mean() - (first - second)) < 3.5 * values.std() / trials**0.5
    # A standard deviation of 300 draws is good to 4%, or to 7% with the tails of a square.
    assert np.sqrt(np.mean(errors**2)) / values.std() == pytest.approx(1, abs=0.2)


def test_a_witness_scored_on_the_rows_that_fitted_it_is_caught(monkeypatch):
    """With a narrow kernel, the witness learns its own rows by heart."""
    x, y = np.random.default_rng(0).uniform(size=(2, 1000, 4))
    assert interval(x, y, 0.01)[0] == 0
    i, j = x[:500], y[:500]
    values = [gram(z, i, 0.01).mean(axis=1) - gram(z, j, 0.01).mean(axis=1) for z in (i, j)]
    norm = np.sqrt(values[0].mean() - values[1].mean())
    monkeypatch.setattr(
        kernel, "score", lambda a, b, *rest: witness.score(*(v / norm for v in values), *rest)
    )
    assert interval(x, y, 0.01)[0] > 0
