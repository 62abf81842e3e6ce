import numpy as np
import pytest

from jaxbound.distances.exact_test import sequential_p_value


def run(chance, delta, generator):
    """The p-value, and the draws made, if each reaches the statistic with this chance."""
    counts = []

    def reached(count):
        counts.append(count)
        return generator.uniform(size=count) < chance

    return sequential_p_value(reached, delta), sum(counts)


def test_for_equal_laws_the_p_value_is_valid_and_nearly_uniform():
    generator, chances = np.random.default_rng(0), (np.arange(4000) + 0.5) / 4000
    p_values = np.array([run(chance, 0.05, generator)[0] for chance in chances])
    for level in (0.01, 0.05, 0.2, 0.5):
        assert 0.75 * level < np.mean(p_values <= level) <= level + 3 * (level / 4000) ** 0.5


def test_equal_laws_need_few_draws_however_small_delta_is():
    generator, chances = np.random.default_rng(0), (np.arange(500) + 0.5) / 500
    assert np.mean([run(chance, 1e-5, generator)[1] for chance in chances]) < 200


@pytest.mark.parametrize(
    ("hits", "expected"),
    [(range(9), 10 / 401), ([*range(9), 399], 11 / 401), (range(30, 99), 11 / 41)],
)
def test_it_stops_at_the_hit_that_rules_a_rejection_out(hits, expected):
    outcomes = iter(np.isin(np.arange(400), hits))
    assert sequential_p_value(lambda n: np.fromiter(outcomes, bool, n), 0.025) == expected
