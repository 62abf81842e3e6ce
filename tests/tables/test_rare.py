"""No value that fewer than five rows or groups have is left among the safe ones."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from jaxbound.tables.encoding import fit_encoding
from jaxbound.tables.sensitive import is_rare, rare_note, safe_range, safe_values


def rare_values(values, groups):
    counts = Counter(value for value, _ in set(zip(values.tolist(), groups.tolist(), strict=True)))
    return {value for value, count in counts.items() if count < 5}


MAKERS = {
    "floats": lambda rng, n: rng.lognormal(size=n),
    "cents": lambda rng, n: rng.uniform(0, 1e5, n).round(2),
    "days": lambda rng, n: 86400.0 * rng.integers(10**5, size=n),
    "integers": lambda rng, n: 50 * rng.integers(-(10**6), 10**6, n) + 7,
    "huge": lambda rng, n: rng.integers(10**6, size=n).astype(object) * 10**15 + 1,
}


@pytest.mark.parametrize("kind", MAKERS)
@pytest.mark.parametrize("size", [1, 3])
def test_rare_numbers_are_pooled_and_common_ones_stay(kind, size):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        pool = MAKERS[kind](rng, 200)
        values = np.repeat(pool[np.append(np.arange(200), rng.integers(8, size=60))], size)
        groups = np.arange(len(values)) // size
        labels = groups.astype(str) if size > 1 else None
        safe, rare = safe_values(values, labels), rare_values(values, groups)
        marked = is_rare(values, labels)
        assert marked.tolist() == [value in rare for value in values.tolist()]
        assert safe.dtype == values.dtype and (safe == values)[~marked].all()
        assert not rare & set(safe.tolist()) and not rare_values(safe, groups)
        assert (np.diff(safe[np.argsort(values)]) >= 0).all()
        ranks = np.searchsorted(np.sort(pool), safe) - np.searchsorted(np.sort(pool), values)
        assert np.abs(ranks).max() <= 8
        if kind == "cents":
            assert (safe.round(2) == safe).all()
        elif kind != "floats":
            assert not (
                (safe - values[0]) % {"days": 86400, "integers": 50}.get(kind, 10**15)
            ).any()


def test_an_outlier_leaves_no_trace_and_gaps_stay():
    values = np.array([10.0, 20, 33, 47, 50, np.nan, np.inf])
    far = np.where(values == 50, 1e9, values)
    np.testing.assert_array_equal(safe_values(values), [34] * 5 + [np.nan, np.inf])
    np.testing.assert_array_equal(safe_values(far), safe_values(values))
    assert is_rare(values).tolist() == [True] * 5 + [False, True]
    assert safe_values(np.array([3] * 5 + [4] * 4 + [99])).tolist() == [3] * 10
    assert safe_values(np.array([17, 99])).tolist() == [0, 0]


@pytest.mark.parametrize("stages", [[1, 2, 3] * 4, [7, 9] + [None] * 10])
def test_a_column_with_too_few_values_to_average_is_left_empty(stages):
    encoding = fit_encoding(pd.DataFrame({"stage": stages, "arm": ["a", "b"] * 6}))
    assert encoding.decode(np.zeros((2, encoding.domain.size))).stage.isna().all()
    assert "are left empty: 'stage'" in encoding.notes[0]


def test_a_range_holds_every_value_and_shows_no_rare_end():
    rng = np.random.default_rng(0)
    for _ in range(200):
        values = (rng.normal(size=30) * 10.0 ** rng.integers(-3, 9)).round(rng.integers(4, 6))
        low, high = safe_range(values)
        assert 0 < values.min() - low <= np.ptp(values) / 5 >= high - values.max() > 0
    assert safe_range(np.array([0.3] * 5 + [0.7, np.nan])) == (0.3, 0.71)


def test_the_note_counts_rows_by_column():
    note = rare_note({"zip": 1200, "sex": 0, "pay": 1}, "are left out", grouped=True)
    assert "5 groups have are left out: 'zip' (1,200 rows), 'pay' (1 row); types=" in note
    assert not rare_note({"sex": 0}, "are left out")
