"""The exact bound on a gap between two shares, against every outcome that small samples have."""

import math

import numpy as np
import pytest
from scipy.stats import binom

from jaxbound.stats.shares import binomial_gap, proved_gap

SHARES = np.concatenate([[0, 0.001, 0.003], np.linspace(0.01, 0.99, 50), [0.997, 0.999, 1]])


def worst_chance_of_a_miss(bound, n, m):
    """Over all pairs of true shares, the chance that the bound is above their difference."""
    ends = np.array([[bound(k, n, j, m) for j in range(m + 1)] for k in range(n + 1)])
    first, second = (binom.pmf(np.arange(c + 1)[None], c, SHARES[:, None]) for c in (n, m))
    return max(
        first[a] @ (ends > p - q) @ second[b]
        for a, p in enumerate(SHARES)
        for b, q in enumerate(SHARES)
    )


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((25, 5000, 0, 5000, 1e-5), 0.0009558795),
        ((2600, 5000, 2400, 5000, 0.025), 0.0177059848),
        ((7, 11, 1, 7, 0.05), -0.0780687211),
    ],
)
def test_reference_values(arguments, expected):
    assert binomial_gap(*arguments) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize(("n", "m"), [(1, 1), (11, 7), (3, 40), (30, 30)])
@pytest.mark.parametrize("delta", [0.3, 0.05, 0.001])
def test_it_misses_with_probability_at_most_delta(n, m, delta):
    assert worst_chance_of_a_miss(lambda *counts: binomial_gap(*counts, delta), n, m) <= delta


def test_it_is_tight_and_a_planted_fault_is_not_valid():
    assert worst_chance_of_a_miss(lambda *counts: binomial_gap(*counts, 0.05), 30, 30) > 0.05 / 4
    # The fault takes the product of two p-values for a p-value: c = δ.
    faulty = 0.05 * (1 - math.log(0.05))
    assert worst_chance_of_a_miss(lambda *counts: binomial_gap(*counts, faulty), 30, 30) > 0.05


def test_an_event_that_one_side_lacks_is_proved_from_19_rows():
    assert [proved_gap(k, 5000, 0, 5000, 1e-5) > 0 for k in (18, 19)] == [False, True]


def test_the_short_cut_changes_no_answer():
    for k, j in np.ndindex(16, 10):
        assert proved_gap(k, 15, j, 9, 0.05) == max(0, binomial_gap(k, 15, j, 9, 0.05))
