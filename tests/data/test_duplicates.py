import collections
import itertools
import math
import tracemalloc

import jax.numpy as jnp
import numpy as np
import pytest

from jaxbound.data import duplicates
from jaxbound.data.duplicates import DistinctRows, distinct_rows, row_hashes


def continuous(seed, n):
    return np.random.default_rng(seed).uniform(size=(n, 2))


def counted(x, y):
    return distinct_rows(*(np.reshape(rows, (-1, 1)) for rows in (x, y)))


@pytest.mark.parametrize("first", [np.uint8, np.int64, np.float16, np.float64, jnp.bfloat16])
@pytest.mark.parametrize("second", [np.int8, np.float32, jnp.int32, jnp.float32])
def test_rows_are_grouped_by_value_whatever_their_type(first, second, monkeypatch):
    monkeypatch.setattr(duplicates, "host_view", lambda rows: rows)  # as on an accelerator
    x, y = np.random.default_rng(0).integers(4, size=(2, 40, 3))
    found = distinct_rows(x.astype(first), second(y))
    x_count, y_count = (collections.Counter(map(tuple, rows)) for rows in (x, y))
    order = list(x_count | y_count)
    assert found.x_count.tolist() == [x_count[row] for row in order]
    assert found.y_count.tolist() == [y_count[row] for row in order]


def test_hashes_see_every_digit_but_not_the_sign_of_zero():
    rows = np.array([[0, 1], [1, 0], [0, 1 + 1e-15], [0, 1e200], [0, 2e200], [0, 1e-300], [0, 0]])
    assert len(set(row_hashes(rows))) == len(rows)
    np.testing.assert_array_equal(row_hashes(np.where(rows == 0, -0.0, rows)), row_hashes(rows))
    for values in (np.float32([[-0.0, 1e-42]]), np.int32([[2**24 + 1, -(2**31)]])):
        assert row_hashes(jnp.asarray(values)) == row_hashes(values.astype(np.float64))
    grid = np.indices((64, 64, 64)).reshape(3, -1).T
    assert len(np.unique(row_hashes(grid))) == len(grid)


def test_no_sample_is_copied():
    x, y = np.random.default_rng(0).integers(256, size=(2, 2000, 2000), dtype=np.uint8)
    tracemalloc.start()
    distinct_rows(x, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes


def alarm_rate(sizes, n):
    """The exact rate, when n of the rows in groups of these sizes are dealt to x."""
    sizes, rate = np.array(sizes), 0
    for counts in itertools.product(*(range(size + 1) for size in sizes)):
        if sum(counts) == n:
            found = DistinctRows(np.array(counts), sizes - counts, None, None, 0.0)
            rate += found.notably_shared * math.prod(map(math.comb, sizes, counts))
    return rate / math.comb(sizes.sum(), n)


@pytest.mark.parametrize(
    ("sizes", "n"),
    [([2] * 8, 8), ([2] * 7, 4), ([2] * 5 + [1] * 4, 5), ([3] * 6, 6), ([40, 40], 40), ([6], 3)],
)
def test_the_exact_rate_of_false_alarms(sizes, n):
    assert alarm_rate(sizes, n) <= 0.01


def test_taking_a_deal_for_coin_tosses_fails(monkeypatch):
    def tosses(hits, chances, *_):
        return chances.prod() if hits == len(chances) else 1.0

    monkeypatch.setattr(duplicates, "_chance_of_hits", tosses)
    assert alarm_rate([2] * 8, 8) > 0.01


@pytest.mark.slow
@pytest.mark.parametrize("values", [2, 10, 300, 10_000])
@pytest.mark.parametrize(("n", "m"), [(1, 1), (6, 6), (100, 100), (20, 1000), (1000, 300)])
def test_independent_draws_rarely_raise_the_alarm(values, n, m):
    draw = np.random.default_rng(0).integers
    alarms = [
        counted(draw(values, size=n), draw(values, size=m)).notably_shared for _ in range(200)
    ]
    assert np.mean(alarms) <= 0.01


@pytest.mark.parametrize("columns", [1, 2])
def test_files_that_are_sorted_by_a_rare_flag_rarely_raise_the_alarm(columns):
    generator, alarms = np.random.default_rng(0), 0
    for _ in range(200):
        x, y = generator.uniform(size=(2, 500, columns)) < [0.01, 0.001][:columns]
        alarms += distinct_rows(*(rows[np.argsort(rows[:, 0])] for rows in (x, y))).notably_shared
    assert alarms <= 2


def test_a_model_that_keeps_only_common_values_raises_no_alarm():
    generator = np.random.default_rng(0)
    x, y = generator.zipf(1.3, size=(2, 3000)) % 5000
    assert not counted(x, y[y < 200]).notably_shared


@pytest.mark.parametrize(("n", "m"), [(80, 80), (5000, 5000), (5000, 100), (50, 5000)])
@pytest.mark.parametrize("copied_rows", [10**6, 8])
def test_a_tenth_of_copies_raises_the_alarm(n, m, copied_rows):
    x, y = continuous(0, n), continuous(1, m)
    assert not distinct_rows(x, y).notably_shared
    y[: m // 10] = x[np.arange(m // 10) % min(n, copied_rows)]
    found = distinct_rows(x, y)
    assert found.notably_shared
    assert found.shared == m // 10


def test_the_same_file_twice_raises_the_alarm():
    generator = np.random.default_rng(0)
    coin, die = (generator.integers(sides, size=(60, 1)) for sides in (2, 6))
    for x, y in ((coin, coin), (die, die[::-1]), (continuous(0, 13), continuous(0, 13))):
        assert distinct_rows(x, y).notably_shared
    assert not distinct_rows(coin, coin[::-1]).notably_shared  # equal counts are common for a coin


@pytest.mark.parametrize("n", [1, 3, 200])
def test_a_reference_that_holds_the_data(n):
    data, other = continuous(0, n), continuous(1, n)
    assert distinct_rows(data, data).x_holds_y
    assert distinct_rows(np.r_[other, data], data).x_holds_y
    assert not distinct_rows(other, data).x_holds_y
