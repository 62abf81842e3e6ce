import numpy as np
import pytest
from scipy import stats

from jaxbound.reports import prediction
from jaxbound.stats.budget import Budget


def detect(x, y, seed=0):
    return prediction.detect(x, y, Budget(0.05), np.random.default_rng(seed))


def test_the_lower_end_is_below_the_total_variation_and_near_it():
    rng = np.random.default_rng(0)
    x, y = np.sort(rng.normal(size=4000)), np.sort(rng.normal(2, size=2000))
    truth = 2 * stats.norm.cdf(1) - 1
    assert truth - 0.1 < detect([x], [y]).lower < truth


def test_a_classifier_scored_on_its_own_rows_accuses_real_rows(monkeypatch):
    x, y = np.random.default_rng(0).normal(size=(2, 300, 4))
    assert detect(x, y).lower == 0
    monkeypatch.setattr(prediction, "fit_and_test", lambda n, k, _: (np.arange(k),) * 2)
    assert detect(x, y).lower > 0.3


def test_labels_play_no_part_and_odd_columns_do_no_harm():
    rng = np.random.default_rng(0)
    x, y = rng.zipf(1.2, 800) % 600, rng.zipf(1.5, 800) % 600
    odd = [np.full(800, np.nan), np.resize([np.inf, -np.inf, 1e308, np.nan], 800), np.full(800, -1)]
    relabel = rng.permutation(600)
    found = detect([x, *odd], [y, *odd])
    assert found.lower > 0
    assert found == detect([relabel[x], *odd], [relabel[y], *odd])


@pytest.mark.parametrize(("noise", "differs"), [(0, False), (0.1, True)])
def test_faint_noise_on_wide_rows_shows(noise, differs):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 300, 5)) @ rng.normal(size=(5, 400))
    y = y + noise * rng.normal(size=y.shape)
    lower = detect(x.reshape(-1, 20, 20), y.reshape(-1, 20, 20)).lower
    assert lower > 0.7 if differs else lower == 0


def test_too_few_rows_fit_nothing():
    assert detect([np.arange(39.0)], [np.arange(500.0)]).num_fitted == (0, 0)
