"""Columns and pairs against scipy, brute force and laws whose distances are known."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jaxbound.reports import shares
from jaxbound.reports.shares import (
    Binning,
    Quarters,
    certify_pairs,
    certify_seen_pairs,
    certify_seen_shares,
    certify_shares,
    first_quarters,
    largest_gap,
)
from jaxbound.stats.budget import Budget
from jaxbound.stats.shares import binomial_gap, ks_p_value


def columns(x, y, fitted, delta=0.05, seed=0, budget=None):
    quarters = first_quarters(len(x[0]), len(y[0]), np.random.default_rng(seed))
    names = list(map(str, range(len(x))))
    generator = np.random.default_rng(seed)
    return certify_shares(x, y, fitted, names, quarters, budget or Budget(delta), generator)[0]


def pairs(x, y, fitted, delta=0.05, seed=0):
    quarters = first_quarters(len(x[0]), len(y[0]), np.random.default_rng(seed))
    return certify_pairs(x, y, [*map(Binning.fit, fitted)], quarters, Budget(delta))[0]


@pytest.mark.parametrize("decimals", [0, 1, 9])
def test_the_estimate_is_scipys_ks_statistic(decimals):
    rng = np.random.default_rng(decimals)
    x, y = rng.normal(size=301).round(decimals), rng.normal(0.2, 2, 170).round(decimals)
    assert abs(largest_gap(x, y)[1]) == pytest.approx(stats.ks_2samp(x, y).statistic, abs=1e-15)


@pytest.mark.parametrize("seed", range(10))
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
    budget, generator, root = (
        Budget(0.05),
        np.random.default_rng(0),
        np.sqrt((1 / 1000 + 1 / 800) / 2),
    )
    quarters = first_quarters(1000, 800, generator)
    (found, _), worst = certify_shares([x, x], [y, y], [x, x], "ab", quarters, budget, generator)
    assert found.upper == pytest.approx(0.1 + root * np.sqrt(np.log(4 / 0.025)))
    assert worst == pytest.approx(0.1 + root * np.sqrt(np.log(4 / 0.05)))
    delta = 0.025 / (8 * 4)  # missing, two values, and any other
    assert found.fixed[0].lower == pytest.approx(binomial_gap(100, 1000, 0, 800, delta))
    assert sum(share.delta for share in budget.shares) == pytest.approx(0.05)


def test_a_rare_dropped_category_and_a_new_one_are_found_by_fixed_events():
    """The category is the rarest of 101, with 0.6% of the rows."""
    law = [0.006, *[0.00994] * 100]
    x, y, fitted = np.random.default_rng(0).choice(101, (3, 5000), p=law)
    (found,) = columns([x], [np.where(y == 0, 101, y)], [fitted])
    events = {gap.event.relation: gap for gap in found.fixed}
    assert events["among"].event.codes.tolist() == [0]
    assert (events["not among"].data_share, events["among"].samples_share) == (0, 0)


def test_the_exact_test_gives_the_share_of_all_orders_and_ties_make_it_safer():
    def statistic(x, y):
        return max(abs((x <= t).mean() - (y <= t).mean()) for t in (*x, *y))

    for values in (np.arange(11.0), np.array([0, 0, 1, 1, 1, 2, 2, 3, 3, np.inf, np.inf])):
        splits = [
            (values[[*own]], np.delete(values, own)) for own in itertools.combinations(range(11), 5)
        ]
        gaps = np.array([statistic(*split) for split in splits])
        for at in (0, 3, 9, 40):
            exact = np.mean(gaps >= gaps[at] - 1e-12)
            found = ks_p_value(*(np.where(np.isinf(side), np.nan, side) for side in splits[at]))
            assert found >= exact - 1e-12
            assert found == pytest.approx(exact) or np.isinf(values).any()


def test_the_exact_test_proves_what_no_lower_end_can():
    rng = np.random.default_rng(0)
    x, same, moved = rng.normal([[[0]], [[0]], [[0.9]]], size=(3, 40, 60))
    found = [columns([a], [b], [a])[0] for a, b in zip(x, moved, strict=True)]
    unbounded = [column for column in found if column.lower == 0]
    assert np.mean([column.test_rejects for column in unbounded]) > 0.5
    assert np.mean([column.lower > 0 or column.test_rejects for column in found]) > 0.85
    assert not any(column.test_rejects for column in columns([*x.round()], [*same.round()], [*x]))


def misses(runs=60, delta=0.2, width=12):
    """How often some lower end, and some upper end, is on the wrong side of the truth."""
    rng, too_high, too_low = np.random.default_rng(0), 0, 0
    for seed in range(runs):
        x, y = rng.random((2, width, 400)) < np.array([0.7, 0.3])[:, None, None]
        found = columns([*x * 1.0], [*y * 1.0], [*x[:, :1] * 1.0], delta, seed)
        too_high += any(column.lower > 0.4 for column in found)
        too_low += any(column.upper < 0.4 for column in found)
    return too_high / runs, too_low / runs


def test_the_ends_of_all_columns_hold_at_once_and_not_if_delta_is_not_divided(monkeypatch):
    assert max(misses()) <= 0.1
    monkeypatch.setattr(Budget, "spend", lambda self, count=1: 0.2)
    assert min(misses()) > 0.1


def test_the_worst_columns_upper_end_holds_where_one_column_of_many_is_off():
    """With one fair coin off by 0.3, the estimate is nearly normal, and the bound nearly tight."""
    rng, gaps = np.random.default_rng(0), []
    for _ in range(150):
        x, y = rng.random((2, 2, 200)) < np.array([[0.65, 0.5], [0.35, 0.5]])[..., None]
        x, y, quarters = [*x * 1.0], [*y * 1.0], first_quarters(200, 200, rng)
        found, worst = certify_shares(x, y, x, "ab", quarters, Budget(0.8), rng)
        gaps.append((worst - 0.3, (worst + found[0].estimate) / 2 - 0.3))
    missed, with_half_the_margin = (np.array(gaps) < 0).mean(axis=0)
    assert missed <= 0.8 / 4
    assert with_half_the_margin > 2 * missed


def replay_misses(rows, runs=15):
    """A generator replays its rows 100 times over. Its law is theirs, so the truth is known."""
    rng, missed = np.random.default_rng(rows), np.zeros(3)
    fitted = [np.arange(1, 7) / 6, np.arange(6)]
    for _ in range(runs):
        x = [rng.random(rows), rng.integers(6, size=rows)]
        drawn = rng.integers(rows, size=100 * rows)
        y, quarters = [column[drawn] for column in x], first_quarters(rows, 100 * rows, rng)
        table = np.histogram2d(*x, 6, [(0, 1), (0, 6)])[0] / rows
        truths = [
            stats.kstest(x[0], "uniform").statistic,
            abs(table.sum(0) - 1 / 6).sum() / 2,
            abs(table - 1 / 36).sum() / 2,
        ]
        found = certify_seen_shares(x, y, fitted, quarters, Budget(0.1))[0]
        found += certify_seen_pairs(x, y, [*map(Binning.fit, fitted)], quarters, Budget(0.1))[0]
        missed += [not f.lower <= truth <= f.upper for f, truth in zip(found, truths, strict=True)]
    return missed / runs


@pytest.mark.parametrize("rows", [20, 300])
def test_seen_rows_cover_a_replaying_generator_and_not_without_the_radius(rows, monkeypatch):
    assert replay_misses(rows).max() <= 0.1
    for module, name in ((shares, "threshold"), (shares, "cell"), (shares, "cell")):
        monkeypatch.setattr(module, f"{name}_radius", lambda *_: 0.0)
    assert replay_misses(rows).min() > 0.5


def test_seen_ends_follow_the_formulas_and_name_merged_categories():
    rng = np.random.default_rng(0)
    x = [rng.random(4000), rng.integers(200, size=4000), rng.integers(2, size=4000)]
    y = [x[0][:2000] + 0.5, np.full(2000, 999), x[2][:2000]]
    quarters, fitted = first_quarters(4000, 2000, rng), [x[0], np.arange(200), x[2]]
    (number, many, few), worst = certify_seen_shares(x, y, fitted, quarters, Budget(0.06))
    samples = np.sqrt(np.log(4 / 0.02) / 4000)
    assert number.upper - number.estimate == pytest.approx(samples + np.sqrt(np.log(400) / 8000))
    radius = np.sqrt(63 / 4000) / 2 + np.sqrt(np.log(100) / 8000)
    assert many.upper - many.estimate == pytest.approx(samples + radius)
    assert 0.4 < number.lower < 0.5 < number.upper == worst
    assert 0.15 < many.lower < 62 / 200 < many.upper
    assert (many.merged > 0.5, few.merged, many.chosen[0].event.relation) == (True, 0, "not among")


def test_an_event_must_not_be_counted_on_the_rows_that_chose_it():
    x, y, fitted = np.random.default_rng(0).integers(500, size=(3, 1000))
    assert columns([x], [y], [fitted])[0].lower == 0
    event, gap = largest_gap(x, y)
    hits = event.holds(x).sum(), event.holds(y).sum()
    assert shares.lower_end(hits, (1000, 1000), np.sign(gap), 0.01) > 0.1


def pair_misses(runs=50):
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
    upper_end, lower_end = shares.upper_end, shares.lower_end
    monkeypatch.setattr(shares, "upper_end", lambda s, n, m, d: upper_end(s, 16 * n, 16 * m, d))
    monkeypatch.setattr(
        shares,
        "lower_end",
        lambda hits, sizes, *rest: lower_end(16 * np.array(hits), 16 * np.array(sizes), *rest),
    )
    assert min(pair_misses()) > 0.1


def test_a_pairs_event_is_chosen_on_one_quarter_and_counted_on_the_rest(monkeypatch):
    first = np.arange(4000) < 1000
    zeros, fitted = np.zeros(4000, int), [Binning(np.arange(2))] * 2

    monkeypatch.setattr(shares, "_worst_cell", lambda *_: (0, 0.0))

    def lower(x, y):
        found = certify_pairs(
            [x * 1, zeros], [y * 1, zeros], fitted, Quarters(first, first), Budget(0.05)
        )
        return found[0][0].lower

    assert lower(first, zeros) == lower(~first, zeros) == lower(first, ~first) == 0
    assert lower(zeros + 1, zeros) > 0.99


def test_each_cell_of_a_pair_is_a_fixed_event_with_its_share_of_delta():
    x, zeros = np.arange(4000) < 40, np.zeros(4000, int)
    first = np.arange(4000) >= 3000  # the quarter that chooses an event has none of them
    cells, quarters = [Binning(np.arange(2))] * 2, Quarters(first, first)
    ((pair,), _) = certify_pairs([x * 1, zeros], [zeros, zeros], cells, quarters, Budget(0.05))
    assert pair.lower == pytest.approx(binomial_gap(40, 4000, 0, 4000, 0.05 / (8 * 16)))


def test_sorted_rows_and_tiny_or_empty_columns():
    x = np.arange(2000.0)
    assert 0.4 < columns([x], [x + 1000], [x])[0].lower <= 0.5
    gone, one = np.full(1, np.nan), np.ones(1)
    for found in (*columns([gone, one], [gone, gone], [gone, one]), *pairs(*[[gone, one]] * 3)):
        assert (found.lower, found.upper) == (0, 1)
