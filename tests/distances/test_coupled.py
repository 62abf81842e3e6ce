"""The betting bound and the interval of paired rows: exact, valid when stopped, and traceable."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import binom

import jaxbound as jb
from jaxbound.distances import coupled
from jaxbound.distances.coupled import mean_upper

RANKS = np.arange(16)
REFERENCES = [
    (np.zeros(100), 1, 0.05, 0.0354791446),
    (np.arange(1000) / 1e4, 1, 0.05, 0.0538065227),
    (np.array([0.0, 2.0] * 50), 2, 0.01, 1.3615322041),
    (np.ones(50), 1, 0.05, 1.0),
]


@pytest.mark.parametrize(("values", "largest", "delta", "expected"), REFERENCES)
def test_reference_values(values, largest, delta, expected):
    assert mean_upper(values, largest, delta) == pytest.approx(expected, abs=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize(("values", "largest", "delta", "expected"), REFERENCES)
def test_float32_errs_on_the_safe_side(values, largest, delta, expected):
    found = jax.jit(mean_upper)(values.astype(np.float32), largest, delta)
    assert expected <= found <= expected * (1 + 1e-4)


def worst_moment(values, mean, largest):
    """Return the count at which the evidence against the true mean peaks."""
    bets = 0.5 ** RANKS[:, None]
    with np.errstate(divide="ignore"):
        gains = np.log(1 - bets + bets * (largest - values) / (largest - mean)).cumsum(axis=1)
    return 1 + logsumexp(gains.T - np.log((RANKS + 1) * (RANKS + 2)), axis=1).argmax()


def misses(runs, delta=0.2, chance=0.3):
    """Count each bound's misses. A is always 0 and B sometimes 1, so W1 is that chance."""
    generator, lower, upper = np.random.default_rng(0), 0, 0
    for _ in range(runs):
        b = 1.0 * (generator.uniform(size=(300, 1)) < chance)
        stop = worst_moment(b[:, 0], chance, 1)
        upper += jb.coupled_interval(0 * b[:stop], b[:stop], 1, delta).upper.item() < chance
        stop = 32 + worst_moment(1 - b[32:, 0], 1 - chance, 2)
        lower += jb.coupled_interval(0 * b[:stop], b[:stop], 1, delta).lower.item() > chance
    return lower, upper


@pytest.mark.slow
def test_stopped_at_the_worst_moment_each_bound_keeps_its_half_of_delta(monkeypatch):
    lower, upper = misses(300)
    assert lower <= 30 and 3 <= upper <= 30
    monkeypatch.setattr(coupled, "_LOG_WEIGHTS", coupled._LOG_WEIGHTS + np.log(8))
    faulty = misses(100)
    assert faulty[1] > binom.ppf(0.999, 100, 0.1)


def pairs(count=400, dimension=20, shift=0.0):
    a = np.random.default_rng(0).uniform(0, 0.5, (count, dimension))
    return (a + shift).astype(np.float32), (1.5 * a + 0.2 + shift).astype(np.float32)


def test_the_interval_is_the_formula():
    a, b = (rows.astype(np.float64) for rows in pairs())
    diameter, centre, drift = 20**0.5, np.r_[a[:32], b[:32]].mean(0), (a - b)[:32].mean(0)
    radial = np.linalg.norm(a - centre, axis=1) - np.linalg.norm(b - centre, axis=1)
    gaps = [radial, -radial, (a - b) @ drift / np.linalg.norm(drift)]
    lower = max(diameter - mean_upper(diameter - g[32:], 2 * diameter, 0.05 / 6) for g in gaps)
    moves = np.linalg.norm(a - b, axis=1)
    found = jb.coupled_interval(a, b, diameter, 0.05)
    expected = [lower, moves.mean(), mean_upper(moves, diameter, 0.025)]
    np.testing.assert_allclose([found.lower, found.estimate, found.upper], expected, rtol=3e-7)
    assert jb.coupled_interval(a[:32], b[:32], diameter, 0.05).lower == 0


def test_each_test_function_finds_its_own_kind_of_change():
    a = np.random.default_rng(0).normal(size=(4000, 50))
    a /= np.linalg.norm(a, axis=1, keepdims=True)
    for x, y in ((a, 0.7 * a), (0.7 * a, a), (a, a + 0.3 / 50**0.5)):  # W1 is 0.3
        found = jb.coupled_interval(x, y, 2.5, 0.05)
        assert 0.28 < found.lower < 0.3 < found.upper < 0.31
    mirrored = jb.coupled_interval(a, -a, 2, 0.05)  # one distribution
    assert mirrored.lower == 0 and mirrored.upper == 2


def test_under_jit_and_vmap_it_encloses_the_float64_interval_and_bad_values_give_nan():
    cases = [pairs(), pairs(shift=1e4), pairs(), pairs(), pairs()]
    cases[2][0][399, 3], cases[3][1][0, 0], cases[4][1][7] = np.nan, np.inf, 9
    a, b = map(np.stack, zip(*cases, strict=True))
    traced = jax.jit(jax.vmap(jb.coupled_interval, (0, 0, None, None)))
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        found = traced(a, b, 4.5, 0.05)
        text = traced.lower(a, b, 4.5, 0.05).as_text()
        assert np.isnan(traced(a, b, 4.5, 1.5).upper).all()
        assert np.isnan(traced(a, b, -4.5, 0.05).upper).all()
    assert "f64" not in text and "callback" not in text
    for case in (0, 1):
        exact = jb.coupled_interval(a[case], b[case], 4.5, 0.05)
        assert 0 <= exact.lower - found.lower[case] < 1e-4
        assert 0 <= found.upper[case] - exact.upper < 1e-4
    assert np.isnan(jax.tree.map(lambda value: value[2:], jax.tree.leaves(found))).all()


@pytest.mark.slow
def test_gradients_are_finite_differences():
    a, b = pairs()

    def ends(shift):
        return jnp.stack(jax.tree.leaves(jb.coupled_interval(a, b + shift, 6.0, 0.05)))

    def on_host(shift):
        return np.array(jax.tree.leaves(jb.coupled_interval(a, b + shift, 6.0, 0.05)))

    expected = (on_host(0.01) - on_host(-0.01)) / 0.02
    np.testing.assert_allclose(jax.jit(jax.jacrev(ends))(0.0), expected, rtol=2e-3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"b": np.zeros((3, 1))}, r"one shape, got \(3, 2\) and \(3, 1\)"),
        ({"b": np.full((3, 2), np.nan)}, "b: 3 of 3 rows are NaN"),
        ({"b": np.ones((3, 2))}, "more than diameter=1 apart"),
        ({"b": np.zeros((2, 2))}, "have 3 and 2 rows"),
        ({"diameter": np.nan}, "diameter must be positive"),
        ({"delta": 0}, "delta must lie strictly"),
    ],
)
def test_bad_input(changes, message):
    good = {"a": np.zeros((3, 2)), "b": np.zeros((3, 2)), "diameter": 1, "delta": 0.05}
    with pytest.raises(ValueError, match=message):
        jb.coupled_interval(**good | changes)
