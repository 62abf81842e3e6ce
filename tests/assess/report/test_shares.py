"""Columns and pairs against scipy, brute force and laws whose distances are known."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jaxbound.assess.report import column_shares as shares
from jaxbound.assess.report import pair_shares as shares_pairs
from jaxbound.assess.report.column_shares import (
    Quarters,
    certify_shares,
    first_quarters,
    largest_gap,
)
from jaxbound.assess.report.pair_shares import Cells, certify_pairs
from jaxbound.stats.budget import Budget


def columns(x, y, fitted, delta=0.05, seed=0, budget=None):
    quarters = first_quarters(len(x[0]), len(y[0]), np.random.default_rng(seed))
    names = list(map(str, range(len(x))))
    return list(certify_shares(x, y, fitted, names, quarters, budget or Budget(delta)))


def pairs(x, y, fitted, delta=0.05, seed=0):
    quarters = first_quarters(len(x[0]), len(y[0]), np.random.default_rng(seed))
    return list(certify_pairs(x, y, [*map(Cells.fit, fitted)], quarters, Budget(delta)))


@pytest.mark.parametrize("decimals", [0, 1, 9])
def test_the_estimate_is_scipys_ks_statistic(decimals):
    rng = np.random.default_rng(decimals)
    x, y = rng.normal(size=301).round(decimals), rng.normal(0.2, 2, 170).round(decimals)
    assert abs(largest_gap(x, y)[1]) == pytest.approx(stats.ks_2samp(x, y).statistic, abs=1e-15)


@pytest.mark.parametrize("seed", range(20))
def test_the_estimate_is_the_largest_gap_of_any_event(seed):
    rng = np.random.default_rng(seed)
    values = np.array([np.nan, -np.inf, 0, 1, 2, np.inf])
    x, y = (rng.choice(values, rng.integers(1, 9)) for _ in range(2))
    events = [np.isnan] + [
        lambda c, t=t, side=side: side(c, t)
        for t in values[1:]
        for side in (np.less_equal, np.greater)
    ]
    event, gap = largest_gap(x, y)
    assert abs(gap) == pytest.approx(max(abs(f(x).mean() - f(y).mean()) for f in events))
    assert event.holds(x).mean() - event.holds(y).mean() == pytest.approx(gap)

    x, y = (rng.integers(-1, 3, rng.integers(1, 9)) for _ in range(2))
    sets = [s for k in range(5) for s in itertools.combinations(range(-1, 3), k)]
    event, gap = largest_gap(x, y)
    assert abs(gap) == pytest.approx(max(np.isin(x, s).mean() - np.isin(y, s).mean() for s in sets))
    assert event.holds(x).mean() - event.holds(y).mean() == pytest.approx(gap)


def test_a_pairs_estimate_is_the_total_variation_of_pandas_cross_table():
    rng = np.random.default_rng(0)
    x, y, fitted = (
        [np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n)), rng.geometric(0.2, n) - 2]
        for n in (900, 700, 300)
    )
    edges = np.nanquantile(fitted[0], np.arange(1, 6) / 6, method="inverted_cdf")
    top = [*pd.Series(fitted[1][fitted[1] >= 0]).value_counts().index[:6], -1]

    def cross(table):
        bins = pd.cut(table[0], [-np.inf, *edges, np.inf]).codes
        values = np.where(np.isin(table[1], top), table[1], 99)
        return pd.crosstab(bins, values, normalize=True)

    expected = cross(x).sub(cross(y), fill_value=0).abs().sum().sum() / 2
    assert pairs(x, y, fitted)[0].estimate == pytest.approx(expected)


def test_the_ends_follow_the_formulas_and_spend_all_of_delta():
    x, y = np.repeat([0, 1], [900, 100]), np.repeat([0, 1], [800, 0])
    budget = Budget(0.05)
    found, _ = columns([x, x], [y, y], [x, x], budget=budget)
    assert found.upper == pytest.approx(0.1 + np.sqrt(np.log(2 / 0.025) * (1 / 1000 + 1 / 800) / 2))
    delta = 0.025 / (8 * 4)  # missing, two values, and any other
    slack = np.sqrt(np.log(10 / delta) / (4 * np.array([500, 400])))
    std = slack + np.sqrt(slack**2 + [0.09 * 1000 / 999, 0])
    log = np.log(1 / (0.8 * delta))
    margin = np.sqrt(2 * log * (std**2 / [1000, 800]).sum()) + log / 2400
    assert found.fixed[0].lower == pytest.approx(0.1 - margin)
    assert sum(share.delta for share in budget.shares) == pytest.approx(0.05)


def test_a_rare_dropped_category_and_a_new_one_are_found_by_fixed_events():
    x, y, fitted = np.random.default_rng(0).integers(30, size=(3, 5000))
    (found,) = columns([x], [np.where(y == 7, 30, y)], [fitted])
    events = {gap.event.relation: gap for gap in found.fixed}
    assert events["among"].event.codes.tolist() == [7]
    assert (events["not among"].data_share, events["among"].samples_share) == (0, 0)


def misses(runs=150, delta=0.2, width=12):
    """How often some lower end, and some upper end, is on the wrong side of the truth."""
    rng, too_high, too_low = np.random.default_rng(0), 0, 0
    for seed in range(runs):
        x, y = rng.random((2, width, 400)) < np.array([0.7, 0.3])[:, None, None]
        found = columns([*x * 1.0], [*y * 1.0], [*x[:, :1] * 1.0], delta, seed)
        too_high += any(column.lower > 0.4 for column in found)
        too_low += any(column.upper < 0.4 for column in found)
    return too_high / runs, too_low / runs


def test_the_ends_of_all_columns_hold_at_once():
    assert max(misses()) <= 0.1


def test_the_check_fails_with_half_the_width(monkeypatch):
    upper, lower = shares.upper_end, shares.lower_end
    monkeypatch.setattr(shares, "upper_end", lambda gap, *rest: (gap + upper(gap, *rest)) / 2)

    def narrow(hits, sizes, sign, delta):
        return (
            sign * (hits[0] / sizes[0] - hits[1] / sizes[1]) + lower(hits, sizes, sign, delta)
        ) / 2

    monkeypatch.setattr(shares, "lower_end", narrow)
    assert min(misses()) > 0.1


def test_the_check_fails_if_delta_is_not_divided(monkeypatch):
    monkeypatch.setattr(Budget, "spend", lambda self, count=1: 0.2)
    assert min(misses()) > 0.1


def test_an_event_must_not_be_counted_on_the_rows_that_chose_it():
    x, y, fitted = np.random.default_rng(0).integers(500, size=(3, 1000))
    assert columns([x], [y], [fitted])[0].lower == 0
    event, gap = largest_gap(x, y)
    hits = event.holds(x).sum(), event.holds(y).sum()
    assert shares.lower_end(hits, (1000, 1000), np.sign(gap), 0.01) > 0.1


def pair_misses(runs=150):
    """Six fair coins that are equal in the data, and independent in the samples."""
    rng, too_high, too_low = np.random.default_rng(1), 0, 0
    for seed in range(runs):
        x, y = [rng.integers(2, size=600)] * 6, [*rng.integers(2, size=(6, 600))]
        found = pairs(x, y, [np.arange(2)] * 6, 0.2, seed)
        assert all(pair.upper - pair.lower < 0.25 for pair in found)
        too_high += any(pair.lower > 0.5 for pair in found)
        too_low += any(pair.upper < 0.5 for pair in found)
    return too_high / runs, too_low / runs


def test_pairs_are_valid_and_tight_and_a_quarter_of_the_width_is_not(monkeypatch):
    assert max(pair_misses()) <= 0.1
    monkeypatch.setattr(
        shares_pairs, "upper_end", lambda s, n, m, d: shares.upper_end(s, 16 * n, 16 * m, d)
    )
    monkeypatch.setattr(
        shares_pairs,
        "lower_end",
        lambda hits, sizes, *rest: shares.lower_end(
            16 * np.array(hits), 16 * np.array(sizes), *rest
        ),
    )
    assert min(pair_misses()) > 0.1


def test_a_pairs_event_is_chosen_on_one_quarter_and_counted_on_the_rest():
    first = np.arange(4000) < 1000
    zeros, fitted = np.zeros(4000, int), [Cells(np.arange(2))] * 2

    def lower(x, y):
        found = certify_pairs(
            [x * 1, zeros], [y * 1, zeros], fitted, Quarters(first, first), Budget(0.05)
        )
        return next(found).lower

    assert lower(first, zeros) == lower(~first, zeros) == lower(first, ~first) == 0
    assert lower(zeros + 1, zeros) > 0.99


def test_sorted_rows_and_tiny_or_empty_columns():
    x = np.arange(2000.0)
    assert 0.4 < columns([x], [x + 1000], [x])[0].lower <= 0.5
    gone, one = np.full(1, np.nan), np.ones(1)
    for found in (*columns([gone, one], [gone, gone], [gone, one]), *pairs(*[[gone, one]] * 3)):
        assert (found.lower, found.upper) == (0, 1)
