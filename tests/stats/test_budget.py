from fractions import Fraction

import pytest

import jaxbound as jb
from jaxbound.stats.budget import Budget, Share
from tests.models import SQUARE, uniform


def test_shares_name_their_path_and_add_up():
    budget = Budget(0.06)
    first, second, _ = budget.split("abc")
    assert first.spend(4) == pytest.approx(0.005)
    second.part("half", Fraction(1, 2)).spend()
    assert budget.shares == (Share("a", 0.02, 4), Share("b / half", 0.01))


@pytest.mark.parametrize("first", [Budget.spend, lambda budget: budget.split("ab")])
@pytest.mark.parametrize("second", [Budget.spend, lambda b: b.part("more", Fraction(1, 10**9))])
def test_nothing_is_spent_twice(first, second):
    budget = Budget(0.05)
    first(budget)
    with pytest.raises(RuntimeError, match="0 is left"):
        second(budget)


def test_a_delta_too_small_to_divide_is_named():
    x, y = uniform(0, 20), uniform(1, 20)
    with pytest.raises(ValueError, match="delta is too small"):
        jb.certify_samples(x, y, SQUARE, 5e-324)
    assert jb.certify_samples(x, y, SQUARE, 1e-250).upper == SQUARE.diameter
