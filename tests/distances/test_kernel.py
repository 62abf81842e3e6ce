import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

import jaxbound as jb
from jaxbound.distances import kernel_sums
from jaxbound.distances.kernel import Energy, Gaussian
from jaxbound.distances.kernel_sums import FIT
from jaxbound.distances.wasserstein import Wasserstein
from jaxbound.runtime.execution import Execution
from jaxbound.stats.budget import Budget
from jaxbound.stats.deviation import deviation, kernel_radius, mean_deviation
from tests.kernel_reference import exact_distance, gram, tight_clusters

D = 24  # one width throughout, so that the tests share their compilations
KINDS = pytest.mark.parametrize("bandwidth", [None, 3.0], ids=["energy", "gaussian"])


def distance(x, bandwidth=None, diameter=20.0, key=0):
    if bandwidth is None:
        return Energy(x, types.SimpleNamespace(diameter=diameter), key, Execution())
    return Gaussian(x, None, key, Execution(), bandwidth)


def pair(n=230, m=190, shift=1.5):
    generator = np.random.default_rng(0)
    return generator.uniform(-1, 1, (n, D)), shift + generator.uniform(-1, 1, (m, D))


def variance(rows, bandwidth):
    centring = np.eye(len(rows)) - 1 / len(rows)
    return np.linalg.norm(centring @ gram(rows, rows, bandwidth) @ centring) / (len(rows) - 1)


def by_the_formulas(measured, found, y, bandwidth, delta=0.05):
    """Both ends from whole Gram matrices, with the halves that the certificate drew."""
    x, spread = measured.data, measured.largest
    variances = variance(x, bandwidth), variance(y, bandwidth)
    upper = exact_distance(x, y, bandwidth)
    upper += deviation(len(x), len(y), spread, *variances, delta / 2)
    i, j = measured._own.halves == FIT, found.sums.y.halves == FIT
    a, b = (
        (gram(rows, x[i], bandwidth).mean(1) - gram(rows, y[j], bandwidth).mean(1))
        / exact_distance(x[i], y[j], bandwidth)
        for rows in (x[~i], y[~j])
    )
    slack = deviation(len(a), len(b), spread, a.var(ddof=1), b.var(ddof=1), delta / 2)
    return max(0.0, a.mean() - b.mean() - slack), min(spread, upper)


@KINDS
@pytest.mark.parametrize("earlier_sizes", [(), (1, 64, 65)])
def test_both_ends_follow_their_formulas(bandwidth, earlier_sizes):
    (x, y), found, budget = pair(), None, Budget(0.05)
    measured = distance(x, bandwidth)
    for size in earlier_sizes:
        found = measured.measure(y[:size], Budget(0.05), found)
    found = measured.measure(y, budget, found)
    lower, upper = by_the_formulas(measured, found, y, bandwidth)
    assert 0 < found.lower <= lower and found.lower == pytest.approx(lower, rel=1e-5)
    assert found.upper == pytest.approx(upper, rel=1e-5)
    assert found.estimate == pytest.approx(exact_distance(x, y, bandwidth), rel=1e-6)
    assert measured.largest == pytest.approx(2**0.5 if bandwidth else 40**0.5)
    assert [(s.claim, s.delta) for s in budget.shares] == [("lower", 0.025), ("upper", 0.025)]
    assert found.score.sizes == (115, 95)


@KINDS
@pytest.mark.parametrize("earlier_sizes", [(), (1, 65)])
def test_both_ends_on_seen_rows_follow_their_formulas(bandwidth, earlier_sizes):
    (x, y), found = pair(), None
    measured = distance(x, bandwidth)
    for size in (*earlier_sizes, len(y)):
        found = measured.measure_seen(y[:size], Budget(0.05), found)
    spread, fits, own = measured.largest, found.sums.y.halves == FIT, gram(x, x, bandwidth)
    trace = (np.trace(own) - own.sum() / len(x)) / (len(x) - 1)
    radius = kernel_radius(len(x), spread, trace, variance(x, bandwidth), 0.05 / 2)
    upper = exact_distance(x, y, bandwidth) + radius
    upper += mean_deviation(len(y), spread, variance(y, bandwidth), 0.05 / 4)
    a, b = (
        (gram(rows, x, bandwidth).mean(1) - gram(rows, y[fits], bandwidth).mean(1))
        / exact_distance(x, y[fits], bandwidth)
        for rows in (x, y[~fits])
    )
    lower = a.mean() - b.mean() - mean_deviation(len(b), spread, b.var(ddof=1), 0.05 / 4) - radius
    assert (found.lower, found.upper) == pytest.approx((lower, upper), rel=1e-5)


@pytest.mark.parametrize("paired", [False, True])
def test_the_squared_difference_is_the_u_statistic_with_the_jackknifes_error(paired):
    def unbiased(x, a, b):
        squares = [
            gram(y, y).sum() / (len(y) * (len(y) - 1)) - 2 * gram(x, y).mean() for y in (a, b)
        ]
        return squares[0] - squares[1]

    x, a = pair(30, 20)
    sides, variance = [x, a, (a if paired else pair(1, 25)[1]) * 1.3], 0
    for together in [[0], [1, 2]] if paired else [[0], [1], [2]]:
        count = len(sides[together[0]])
        left_out = [
            unbiased(*(np.delete(s, i, 0) if k in together else s for k, s in enumerate(sides)))
            for i in range(count)
        ]
        variance += (count - 1) * np.var(left_out)
    models = dict(enumerate(sides[1:]))
    box = jb.Box(-1, 4, shape=(D,))
    found = jb.compare(x, models, box, distance="energy", paired=paired).squared_difference(0, 1)
    assert found.value == pytest.approx(unbiased(*sides), rel=1e-5)
    # Without pairs, the part that the jackknife counts twice is taken out. Here it is small.
    assert found.standard_error == pytest.approx(variance**0.5, rel=1e-4 if paired else 0.02)


def energy_estimates(measure, *samples):
    return [measure.energy_estimate(y, measure.measure(y, Budget(0.05))) for y in samples]


def test_every_distance_gives_the_same_unbiased_energy_estimate():
    x, a = pair(40, 30)
    within = sum(pdist(rows).mean() for rows in (x, a))
    w1 = Wasserstein(x, types.SimpleNamespace(diameter=20.0), 0, Execution())
    found = [energy_estimates(own, a, 1.1 * a) for own in (distance(x), distance(x, 3.0), w1)]
    for first, second in found:
        assert first.value == pytest.approx(2 * cdist(x, a).mean() - within, rel=1e-5)
        assert first.minus(second) == pytest.approx(found[0][0].minus(found[0][1]), rel=1e-4)
    few, far = energy_estimates(distance(x, 3.0), a[:3], 1e30 * a)
    assert few.value > 0 and far.value == np.inf
    assert few.minus(first) is None and first.minus(far) is None


def test_the_energy_estimate_of_many_rows_keeps_pairs_together(monkeypatch):
    monkeypatch.setattr("jaxbound.distances.distance._ENERGY_ROWS", 60)
    x, a = pair()
    first, second = energy_estimates(distance(x, 3.0), a, a + 0.01)
    assert len(first.by_data) == len(first.by_sample) == 60
    together, apart = (first.minus(second, paired) for paired in (True, False))
    assert together.standard_error < min(apart.standard_error, -together.value) / 10


def test_no_pair_is_computed_twice(monkeypatch):
    pairs, tiles = [], kernel_sums.tiles

    def counted(*arguments):
        for i, j, sums in tiles(*arguments):
            pairs.append(len(i) * (len(i) + 1) // 2 if i is j else len(i) * len(j))
            yield i, j, sums

    monkeypatch.setattr(kernel_sums, "tiles", counted)
    x, y = pair()
    measured = distance(x)
    first = measured.measure(y[:70], Budget(0.05))
    kept = first.sums.cross.data.copy()
    measured.measure(y, Budget(0.05), first)
    measured.baselines()
    assert sum(pairs) == 420 * 421 // 2
    measured.measure(y[:10], Budget(0.05))
    assert sum(pairs) == 420 * 421 // 2 + 10 * 230 + 55
    np.testing.assert_array_equal(first.sums.cross.data, kept)


def test_halves_are_shuffled_and_follow_the_key():
    x, _ = pair()
    first, again, other = (distance(x, key=key)._own.halves for key in (0, 0, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert 0.35 < first[:115].mean() < 0.65


def shifted(offset, scale=1.0, dtype=np.float64):
    return [(offset + scale * rows).astype(dtype) for rows in pair(shift=0.7)]


def clusters(width, gap, dtype=np.float64):
    return [tight_clusters(s, n, s * width, gap).astype(dtype) for s, n in ((1, 240), (2, 180))]


def duplicates():
    x = pair(60)[0].astype(np.float32)
    return [np.tile(x, (4, 1)), np.tile(x[::-1], (3, 1))]


HARD = {
    "10^6 from the origin": (shifted(1e6), 20, 3),
    "10^6 from the origin in float32": (shifted(1e6, dtype=np.float32), 20, 3),
    "10^13 from the origin": (shifted(1e13), 20, 3),
    "large integers": (shifted(2e9, 10, np.int32), 200, 30),
    "tiny": (shifted(0, 1e-17, np.float32), 2e-16, 3e-17),
    "huge": (shifted(0, 1e30, np.float32), 2e31, 3e30),
    "tight clusters": (clusters(1e-6, 1e6), 1e7, 5e-6),
    "tight clusters in float32": (clusters(1e-2, 1e3, np.float32), 1e4, 5e-2),
    "squares that overflow": (clusters(1e-12, 1e9, np.float32), 1e10, 5e-12),
    "exact duplicates": (duplicates(), 10, 1e-4),
}


@pytest.mark.parametrize("gaussian", [False, True], ids=["energy", "gaussian"])
@pytest.mark.parametrize("case", HARD)
def test_rounding_moves_no_end_by_a_hundredth_of_the_width(case, gaussian):
    (x, y), diameter, bandwidth = HARD[case]
    bandwidth = bandwidth if gaussian else None
    measured = distance(x, bandwidth, diameter)
    found = measured.measure(y, Budget(0.05))
    lower, upper = by_the_formulas(measured, found, y, bandwidth)
    expected = lower, exact_distance(x, y, bandwidth), upper
    got = found.lower, found.estimate, found.upper
    np.testing.assert_allclose(got, expected, rtol=0, atol=0.002 * (upper - lower))


@pytest.mark.parametrize("scale", [1e-250, 1e250])
def test_the_gaussian_distance_has_no_scale(scale):
    x, y = pair()
    results = []
    for factor in (1.0, scale):
        measured = distance(factor * x, **Gaussian.fit(factor * x))
        found = measured.measure(factor * y, Budget(0.05))
        results.append((found.lower, found.upper, measured.baselines().best_constant))
    np.testing.assert_allclose(*results, rtol=1e-5)


@KINDS
def test_one_row_and_one_point(bandwidth):
    x, y = pair()
    found = distance(x[:1], bandwidth).measure(y, Budget(0.05))
    assert (found.lower, found.score) == (0, None) and found.upper >= found.estimate > 0
    assert distance(x[:1], bandwidth).baselines().real_vs_real is None
    point = np.repeat(x[:1], 200, axis=0)
    found = distance(point, bandwidth).measure(point, Budget(0.05))
    assert (found.lower, found.estimate, found.variances) == (0, 0, (0, 0))
    assert not np.any(found.witness_values)


@KINDS
def test_baselines(bandwidth):
    x, _ = pair()
    measured = distance(x, bandwidth)
    baselines, fits = measured.baselines(), measured._own.halves == FIT
    assert baselines.half_sizes == (115, 115)
    assert baselines.real_vs_real == pytest.approx(
        exact_distance(x[fits], x[~fits], bandwidth), 1e-5
    )
    mean = x.mean(axis=0, keepdims=True)
    assert baselines.best_constant == pytest.approx(exact_distance(x, mean, bandwidth), 1e-5)
    fresh = np.random.default_rng(1).uniform(-1, 1, (40, 150, D))
    squares = [exact_distance(rows[:100], rows[100:], bandwidth) ** 2 for rows in fresh]
    assert measured.noise_floor(100, 50) == pytest.approx(np.mean(squares) ** 0.5, rel=0.05)


def test_the_best_constant_of_skewed_data_is_not_the_mean():
    x = np.repeat([[0.0] * D, [1.0] * D], [180, 20], axis=0)
    assert distance(x).baselines().best_constant == pytest.approx(exact_distance(x, x[:1]), 1e-5)


@KINDS
def test_the_witness_ranks_what_is_lacking_and_what_is_unlikely(bandwidth):
    x, y = pair(shift=0)
    x[:30, :12] += 2
    y[-20:, 12:] += 2
    on_data, on_samples = distance(x, bandwidth).measure(y, Budget(0.05)).witness_values
    assert set(np.argsort(-on_data)[:30]) == set(range(30))
    assert set(np.argsort(on_samples)[:20]) == set(range(170, 190))


def test_a_row_does_not_raise_its_own_witness():
    x, y = pair(shift=0)
    values = distance(x, bandwidth=0.01).measure(y, Budget(0.05)).witness_values
    np.testing.assert_allclose(np.concatenate(values), 0, atol=1e-9)


def test_device_rows_give_the_same_and_stay_on_the_device(monkeypatch):
    x, y = shifted(0, dtype=np.float32)
    expected, fetched, fetch = distance(x), [], jax.device_get
    on_host = expected.measure(y, Budget(0.05)).upper, expected.baselines().best_constant
    monkeypatch.setattr(jax, "device_get", lambda tree: fetched.append(tree) or fetch(tree))
    with jax.default_matmul_precision("bfloat16"):
        measured = distance(jnp.asarray(x))
        upper = measured.measure(jnp.asarray(y), Budget(0.05)).upper
    assert (upper, measured.baselines().best_constant) == pytest.approx(on_host, rel=1e-9)
    assert {leaf.ndim for leaf in jax.tree.leaves(fetched)} == {1}


def test_the_default_bandwidth_is_half_the_median_positive_distance():
    x = np.concatenate([pair(20)[0], np.zeros((200, D))])
    distances = pdist(x)
    assert Gaussian.fit(x) == {"bandwidth": pytest.approx(np.median(distances[distances > 0]) / 2)}
    assert Gaussian.needs_fit() and not Gaussian.needs_fit(bandwidth=2)
    assert Gaussian.fit(x, bandwidth=2) == {"bandwidth": 2}
    for rows in (x[:0], x[:1], x[20:]):
        with pytest.raises(ValueError, match="no two of them differ; give bandwidth="):
            Gaussian.fit(rows)


@pytest.mark.parametrize("bandwidth", [0, -1.0, np.nan, np.inf, True, "wide", [1.0, 2.0]])
def test_a_bad_bandwidth_is_refused(bandwidth):
    with pytest.raises(ValueError, match="bandwidth must"):
        Gaussian.needs_fit(bandwidth=bandwidth)
