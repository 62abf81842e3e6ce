import numpy as np
import pytest
from sklearn import metrics

from jaxbound.reports.prediction import accuracy, area_under_curve, r_squared


def predictions(score, rng, count=400):
    """The truth, and two guesses that share most of their error."""
    signal, shared, *own = rng.normal(size=(4, count))
    values = [signal, *(signal + shared + 0.4 * noise for noise in own)]
    if score is area_under_curve:
        return signal > 1, *np.round(values[1:], 1)  # with ties
    return np.digitize(values, [-0.5, 0.5]) if score is accuracy else values


@pytest.mark.parametrize(
    ("score", "reference"),
    [
        (area_under_curve, metrics.roc_auc_score),
        (accuracy, metrics.accuracy_score),
        (r_squared, metrics.r2_score),
    ],
)
def test_a_score_is_scikit_learns_and_its_paired_error_is_the_spread_over_draws(score, reference):
    rng, draws = np.random.default_rng(0), 600
    differences, errors = [], []
    for _ in range(draws):
        truth, *guesses = predictions(score, rng)
        first, second = (score(truth, guess) for guess in guesses)
        differences.append(first.value - second.value)
        errors.append(first.standard_error_against(second))
    assert first.value == pytest.approx(reference(truth, guesses[0]), abs=1e-12)
    typical = np.sqrt(np.mean(np.square(errors)))
    assert typical == pytest.approx(np.std(differences), rel=4 / np.sqrt(2 * draws))
