"""Ranking two models by their paired samples."""

import tracemalloc

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

import jaxbound as jb
from jaxbound.distances import kernel
from jaxbound.distances.kernel import Energy, Gaussian
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.streams import host_generator
from jaxbound.stats.budget import Budget
from jaxbound.stats.deviation import deviation, mean_deviation
from tests.kernel_reference import exact_distance, gram
from tests.models import SQUARE, uniform

BOX = jb.Box(-1, 3, shape=(24,))


def both_leads(x, a, b, bandwidth=None, seen=False, delta=0.5):
    arguments = x, BOX, 0, Execution()
    distance = Gaussian(*arguments, bandwidth) if bandwidth else Energy(*arguments)
    measure = distance.measure_seen if seen else distance.measure
    measured = [measure(rows, Budget(0.05)) for rows in (a, b)]
    found = distance.margins([a, b], measured, delta)
    return (found.get((0, 1), 0), found.get((1, 0), 0)), measured


def by_the_formulas(x, a, b, measured, bandwidth, delta=0.5):
    """The two terms of the lead of a, from whole Gram matrices in float64."""
    spread, m = 2**0.5 if bandwidth else (2 * BOX.diameter) ** 0.5, 3 * len(a) // 4
    fit, test = np.split(host_generator(0, f"parts of {len(a)} pairs").permutation(len(a)), [m])

    def products(z, pairs):
        return gram(z, a[pairs], bandwidth) - gram(z, b[pairs], bandwidth)

    differences, pilot = (products(a[part], part) - products(b[part], part) for part in (fit, test))
    norm, on_data = differences.mean() ** 0.5, products(x, fit).mean(axis=1)
    on_pairs = (products(a[test], fit) + products(b[test], fit)).mean(axis=1) / 2
    variances = on_data.var(ddof=1), on_pairs.var(ddof=1)
    margin = deviation(len(x), len(test), spread * norm, *variances, delta / 2)
    if radius := measured[0].radius:
        margin = mean_deviation(len(test), spread * norm, variances[1], delta / 2) + norm * radius

    def error(step, matrix):
        q = np.linalg.norm(matrix) / (len(matrix) * spread**2)
        return spread * (q * (-np.log(1 - step) - step) + np.log(2 / delta) / m) / step

    step = minimize_scalar(error, bounds=(1e-6, 1 - 1e-9), args=(pilot,)).x
    gap = 2 * (on_data.mean() - on_pairs.mean() - margin)
    return gap / (measured[0].upper + measured[1].upper), error(step, differences)


@pytest.mark.parametrize("bandwidth", [None, 6.0], ids=["energy", "gaussian"])
@pytest.mark.parametrize("seen", [False, True], ids=["held out", "seen"])
def test_the_lead_follows_its_formula(bandwidth, seen):
    x, z = uniform(0, 250, 24) / 3 - 0.6, uniform(1, 170, 24) / 3
    a, b = z - 0.5, z + 2.6
    (ahead, behind), measured = both_leads(x, a, b, bandwidth, seen)
    assert behind == 0 < ahead < exact_distance(x, b, bandwidth) - exact_distance(x, a, bandwidth)
    gain, error = by_the_formulas(x, a, b, measured, bandwidth)
    assert ahead == pytest.approx(gain - error, rel=1e-3)
    assert both_leads(x, b, a, bandwidth, seen)[0] == pytest.approx((0, ahead), rel=1e-4)


@pytest.mark.parametrize("shift", [0, 1e-6, 1e-4, 1e-2, 0.5])
def test_cancellation_between_close_pairs_never_raises_a_lead(shift, monkeypatch):
    """With the margin of the fitted pairs taken out, since it would hide any rounding."""
    x, a = uniform(0, 250, 24), uniform(1, 170, 24) + 1.5
    monkeypatch.setattr(kernel, "fan_deviation", lambda *_: 0.0)
    (ahead, behind), measured = both_leads(x, a, a + shift, 6.0)
    gain, _ = by_the_formulas(x, a, a + shift, measured, 6.0)
    assert behind == 0 and gain - 1e-3 <= ahead <= gain


@pytest.mark.parametrize("count", [1, 2, 3])
def test_very_few_pairs_prove_nothing(count):
    assert both_leads(uniform(0, 9, 24), uniform(1, count, 24), 2 + uniform(1, count, 24))[0] == (
        0,
        0,
    )


def test_paired_ranks_what_separate_intervals_cannot():
    x, z = uniform(0, 1000, 24), uniform(1, 1000, 24)
    models = {"near": (z + 0.8).astype(np.float32), "far": z + 0.95}
    found = jb.compare(x, models, BOX, 0.05, distance="energy", paired=True)
    assert found["near"].upper > found["far"].lower
    assert 0 < found.lead("near", "far") < found["far"].estimate - found["near"].estimate
    assert found.relation("far", "near") == "farther"


@pytest.mark.parametrize("count", [10, 40])
def test_many_models_take_a_linear_number_of_comparisons_and_margins_add_up(count):
    distances, asked = np.random.default_rng(0).permutation(count), []

    def margins_of(a, b):
        asked.append((a, b))
        return max(0, distances[b] - distances[a] - 0.5), max(0, distances[a] - distances[b] - 0.5)

    found = kernel.ranked_margins(distances, margins_of)
    assert len(asked) == 45 + 2 * (count - 10)
    assert len(found) == count * (count - 1) // 2
    assert all(0 < margin < distances[b] - distances[a] for (a, b), margin in found.items())


def test_a_chain_with_an_unproved_link_proves_nothing():
    found = kernel.ranked_margins(range(13), lambda a, b: (float((a, b) == (10, 11)), 0.0))
    assert found == {(10, 11): 1.0}


@pytest.mark.slow
def test_the_gram_matrix_of_the_pairs_is_never_held():
    x, a = uniform(0, 1000, 24), uniform(1, 2000, 24)
    both_leads(x, a[:300], a[:300])  # compiles
    tracemalloc.start()
    both_leads(x, a, a)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1500**2 * 4 / 2


def far_coins(generator):
    """Each sample is the data's one point, or else a far point that is its model's own."""
    a, b = (
        np.where(generator.uniform(size=(125, 1)) < 0.5, (1, y), (-1, 0)) for y in (0.01, -0.01)
    )
    return np.tile([-1.0, 0.0], (250, 1)), a, b


def wrongly_ranked(runs):
    generator, count = np.random.default_rng(0), 0
    for key in range(runs):
        x, a, b = far_coins(generator)
        distance = Energy(x, SQUARE, key, Execution())
        measured = [distance.measure(rows, Budget(0.05 / 4)) for rows in (a, b)]
        count += bool(distance.margins([a, b], measured, 0.05 / 4))
    return count


@pytest.mark.slow
def test_models_at_equal_distance_are_seldom_ranked_unless_a_margin_is_left_out(monkeypatch):
    assert wrongly_ranked(200) <= 0.05 * 200
    monkeypatch.setattr(kernel, "fan_deviation", lambda *_: 0.0)
    assert wrongly_ranked(40) > 0.05 * 40
