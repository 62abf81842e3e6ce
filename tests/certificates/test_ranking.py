"""The order of models and checkpoints, where it is proved and where it is only estimated."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import jaxbound as jb
from jaxbound.certificates.claim import Claim, Subject
from jaxbound.certificates.comparison import Ranking
from tests.certificates.known import uniform_function
from tests.models import SQUARE, uniform

WIDE = jb.Box(-1, 1, shape=(64,))


def unbiased_energy(x, y):
    within = sum(cdist(rows, rows).sum() / (len(rows) * (len(rows) - 1)) for rows in (x, y))
    return 2 * cdist(x, y).mean() - within


@pytest.mark.parametrize("options", [{}, {"distance": "gaussian", "bandwidth": 3}])
def test_real_rows_rank_ahead_of_shrunken_ones_whatever_is_certified(options):
    x, real, other = (uniform(seed, 200, 64) for seed in range(3))
    models = {"half": other / 2, "shrunk": 0.8 * other, "real": real}
    result = jb.compare(x, models, WIDE, **options)
    assert result.ranking == ["real", "shrunk", "half"]
    expected = unbiased_energy(x, models["shrunk"]) - unbiased_energy(x, real)
    found = result.energy_difference("shrunk", "real")
    assert found.value == pytest.approx(expected, rel=1e-3)
    assert result.energy_difference("real", "shrunk") == (-found.value, found.standard_error)
    assert result.to_frame().filter(like="energy_difference").iloc[1].tolist() == [*found]
    assert "real seems closer than shrunk" in result.summary
    assert f"{found.value:.3g} ± {found.standard_error:.2g} (estimate)" in result.summary
    watch = jb.Monitor(x, WIDE, **options)
    for step, name in enumerate(["shrunk", "real", "half"]):
        watch.update(models[name], step)
    assert watch.best.step == 1
    behind = watch.checks[0].minus(watch.best)
    assert behind.value == pytest.approx(found.value)
    # A variance from 64 blocks is off by √(2/63), and its root by half of that.
    assert behind.standard_error == pytest.approx(found.standard_error, rel=4 * 0.09)


def test_a_proved_order_is_never_contradicted():
    generator = np.random.default_rng(0)
    for _ in range(200):
        ends = np.sort(generator.uniform(size=(6, 2)))
        claims = {name: Claim(Subject("W1"), *ends[name], 0.0) for name in range(6)}
        order = Ranking(claims, guesses=dict(enumerate(generator.uniform(size=6)))).order
        assert sorted(order) == [*range(6)]
        assert not any(ends[b, 1] < ends[a, 0] for i, a in enumerate(order) for b in order[i:])


def test_a_check_that_is_proved_farther_is_never_the_best():
    """Far outliers weigh much in W1, and only as their fraction's square in the energy distance."""
    x, y = np.random.default_rng(0).uniform(size=(2, 4000, 1))
    outliers = np.where(np.arange(4000)[:, None] % 5 == 0, 10, y)
    watch = jb.Monitor(x, jb.Box(0, 10, shape=(1,)), num_checks=2)
    shifted, stray = watch.update(y + 0.9, 1), watch.update(outliers, 2)
    assert shifted.upper < stray.lower
    assert stray.squared_energy < shifted.squared_energy
    assert watch.best.step == 1


@pytest.mark.parametrize("same_noise", [True, False])
def test_a_monitor_draws_every_check_on_one_noise(same_noise):
    watch, calls = jb.Monitor(uniform(0, 100), SQUARE, same_noise=same_noise), []
    for step in (1, 2):
        watch.update(uniform_function(1, calls), step)
    first, second = np.split(np.concatenate(calls), 2)
    assert np.array_equal(first, second) == same_noise
