"""The inequalities, against 50-digit references and by exact enumeration of coin tosses."""

import numpy as np
import pytest
from scipy.stats import binom

from jaxbound.stats.deviation import (
    deviation,
    fan_deviation,
    kernel_radius,
    mean_deviation,
    std_upper_bound,
    transport_radius,
)


def coin(n, p):
    """For each count of heads: its chance, the observed fraction, and the unbiased variance."""
    counts = np.arange(n + 1)
    return binom.pmf(counts, n, p), counts / n, counts * (n - counts) / (n * (n - 1))


def test_reference_values():
    found = [
        deviation(5000, 5000, 8**0.5, 2 / 3, 2 / 3, 0.025),
        deviation(5000, 20000, 8**0.5, 2 / 3, 0, 0.025),
        deviation(11, 7, 1, 0.1, 0.2, 0.05),
    ]
    np.testing.assert_allclose(found, [0.05045191671033, 0.03591760771653, 0.6133777296824], 1e-12)
    assert kernel_radius(5000, 56**0.5, 11, 1.5, 0.025) == pytest.approx(0.1186148356, abs=1e-10)


def test_the_variance_bound_holds_where_the_sample_variance_does_not():
    p, (chances, _, variances) = 0.002, coin(2000, 0.002)
    bounds = np.array([std_upper_bound(v, 2000, 1.0, 0.01) for v in variances])
    assert chances[bounds**2 < p * (1 - p)].sum() <= 0.01
    assert chances[variances < p * (1 - p)].sum() > 0.3


@pytest.mark.parametrize("n", [20, 1000])
@pytest.mark.parametrize("p", [0.003, 0.1, 0.5])
def test_one_mean_and_both_radii_on_a_coin(n, p):
    """The faces are 1 apart, as points and as features, so each distance is the error of p."""
    chances, seen, variances = coin(n, p)
    margins = np.array([mean_deviation(n, 1.0, v, 0.05) for v in variances])
    assert max(chances[sign * (seen - p) > margins].sum() for sign in (1, -1)) <= 0.05
    radii = np.array([kernel_radius(n, 1.0, v, v, 0.05) for v in variances])
    assert chances[np.abs(seen - p) > radii].sum() <= 0.05
    half, first, _ = coin(n // 2, p)
    costs = np.abs(first[:, None] - first)
    radii = np.minimum(1, costs + transport_radius(n, 1.0, 0.0, 0.05))
    assert np.outer(half, half)[np.abs((first[:, None] + first) / 2 - p) > radii].sum() <= 0.05


@pytest.mark.parametrize(("m", "moved"), [(30, 1.0), (300, 1.0), (300, 0.1), (1000, 0.01)])
@pytest.mark.parametrize("downward", [0.5, 1.0])
def test_fans_bound_by_enumeration(m, moved, downward):
    """A draw is ±1 with chance ``moved``, and otherwise 0."""
    counts, mean = np.arange(min(m, 300) + 1), moved * (1 - 2 * downward)
    chances = binom.pmf(counts, m, moved)[:, None] * binom.pmf(counts, counts[:, None], downward)
    excess = (counts[:, None] - 2 * counts) / m - mean
    margins = np.array([fan_deviation(m, count / m, moved, 0.01) for count in counts])[:, None]
    assert chances.sum() == pytest.approx(1) and chances[excess > margins].sum() <= 0.01
    if downward == 0.5:
        assert chances[excess > margins / 2].sum() > 0.01
