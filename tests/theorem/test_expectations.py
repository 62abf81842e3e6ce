import jax
import mpmath
import numpy as np
import pytest

import jaxbound as jb
from jaxbound.theorem import expectations
from tests.models import OPTIMISED, uniform

# From mpmath at 50 digits, for x = all ones: E‖ε − ε′‖, E‖x_T − y_T‖ at ᾱ = 0.5, and under the
# default schedule the KL at x and at 0.
REFERENCE = {
    2: (1.772453850906, 1.780724826329, 4.035911207176e-5, 8.144180071779e-10),
    64: (11.26960232035, 11.272305885, 1.291491586296e-3, 2.606137622969e-8),
    3072: (78.37729314919, 78.37769165175, 0.06199159614223, 1.250946059025e-6),
    196_608: (627.0685767931, 627.0686266277, 3.967462153103, 8.006054777761e-5),
}


@pytest.mark.parametrize("dimension", REFERENCE)
def test_reference_values(dimension):
    x = np.ones((1, dimension))
    found = (
        float(jb.expected_noise_distance(dimension)),
        float(jb.expected_initial_distance(x, 0.5**0.5, 0.5)),
        *jb.prior_kl(np.r_[x, 0 * x], *jb.forward_marginal(jb.linear_schedule())),
    )
    np.testing.assert_allclose(found, REFERENCE[dimension], rtol=1e-5)


@pytest.mark.parametrize("dimension", [1, 3, 50])
@pytest.mark.parametrize("norm", [0.0, 0.3, 5.0, 1000.0])
def test_exact_norm_against_the_noncentral_chi_mean(dimension, norm):
    half, variance = mpmath.mpf(dimension) / 2, 1.25
    expected = mpmath.sqrt(2 * variance) * mpmath.gamma(half + 0.5) / mpmath.gamma(half)
    expected *= mpmath.hyp1f1(-0.5, half, -(norm**2) / (2 * variance))
    x = norm * np.eye(1, dimension)
    assert float(jb.expected_initial_distance(x, 1, 0.25)) == pytest.approx(expected, rel=1e-5)
    jensen = float(jb.expected_initial_distance(x, 1, 0.25, "jensen"))
    assert jensen == pytest.approx((norm**2 + variance * dimension) ** 0.5)


@pytest.mark.parametrize(
    ("scale", "variance"),
    [(s**0.5, 1 - s) for s in (1e-7, 0.0199, 0.0201, 0.24, 0.26, 0.999)] + [(1.0, 9.0), (0.2, 0.5)],
)
def test_kl_of_any_forward_process_against_mpmath(scale, variance):
    v = mpmath.mpf(variance)
    expected = [float(3 * (v - 1 - mpmath.log(v)) + scale**2 * norm) / 2 for norm in (0, 14)]
    found = jb.prior_kl([[0, 0, 0], [1, 2, 3]], scale, variance)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("dimension", [1, 2, 7, 3072])
@OPTIMISED
def test_a_million_samples_land_within_four_true_standard_errors(dimension):
    x = 3 * uniform(0, 50, dimension) * np.linspace(0, 1, 50)[:, None]
    second_moments = (2 * dimension, 0.64 * (x**2).sum(1).mean() + 1.36 * dimension)
    calls = (
        lambda method: jb.expected_noise_distance(dimension, method),
        lambda method: jb.expected_initial_distance(x, 0.8, 0.36, method),
    )
    for call, second_moment in zip(calls, second_moments, strict=True):
        estimate, exact = call("monte_carlo"), float(call("exact"))
        error = ((second_moment - exact**2) / 1e6) ** 0.5
        assert float(estimate.standard_error) == pytest.approx(error, rel=0.02)
        assert abs(float(estimate) - exact) < 4 * error
        assert exact < float(call("jensen"))


@pytest.mark.slow
def test_the_standard_error_matches_the_scatter_over_keys():
    exact, x = float(jb.expected_initial_distance([[1, 2], [0, 0]], 1, 1)), [[1, 2], [0, 0]]
    estimates = [
        jb.expected_initial_distance(x, 1, 1, "monte_carlo", key=key, num_samples=1500)
        for key in range(200)
    ]
    z = np.array([(float(e) - exact) / float(e.standard_error) for e in estimates])
    assert abs(z.mean()) < 4 / 200**0.5
    assert abs(z.var() - 1) < 4 * (2 / 200) ** 0.5


@pytest.mark.parametrize("count", [3, 5000])
def test_sorted_rows_are_drawn_evenly(count):
    x = np.linspace(0, 100, count)[:, None]
    estimate = jb.expected_initial_distance(x, 1, 1, "monte_carlo", num_samples=200_000)
    exact = float(jb.expected_initial_distance(x, 1, 1))
    assert abs(float(estimate) - exact) < 4 * estimate.standard_error


@pytest.mark.slow
def test_blocks_and_jit_leave_the_draws_alone():
    def estimate(x, **options):
        return jb.expected_initial_distance(x, 1, 1, "monte_carlo", num_samples=50_001, **options)

    x = uniform(0, 9)
    expected = float(estimate(x))
    assert float(estimate(x, block_size=3)) == pytest.approx(expected, rel=1e-6)
    assert float(jax.jit(estimate)(x)) == pytest.approx(expected, rel=1e-6)


def test_the_first_array_waits_until_room_is_left_for_pytorch(monkeypatch):
    events = []
    monkeypatch.setattr(expectations, "leave_room_for_torch", lambda: events.append("room"))
    monkeypatch.setattr(jax, "device_put", lambda value: events.append("array"))
    jb.expected_noise_distance(3)
    jb.expected_initial_distance([[1, 2]], 0.5, 0.75)
    assert events == ["room", "array"] * 4
