import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest

import jaxbound as jb
from jaxbound.diffusion.schedule import respaced
from tests.models import linear_model


@pytest.mark.parametrize("traced", [False, True])
def test_reference_values(traced):
    make = jax.jit(jb.schedule_from_betas) if traced else jb.schedule_from_betas
    schedule = make(np.linspace(1e-4, 0.02, 1000))
    constants = jb.posterior_lipschitz(schedule)
    assert schedule.alpha_bar.dtype == jnp.float32
    found_and_expected = [
        (schedule.alpha_bar[-1], 4.035829765376e-5),
        (schedule.alpha_bar[499], 0.07858724288178),
        (schedule.one_minus_alpha_bar[1], 2.199079279279e-4),
        (schedule.sigmas[1], 0.007384570171176),
        (schedule.sigmas.sum(), 94.54307263281),
        (constants[1], 0.4547084989906),
        (constants[-1], 0.9899486782675),
    ]
    np.testing.assert_allclose(*zip(*found_and_expected, strict=True), rtol=1e-5)
    assert constants[0] == schedule.sigmas[0] == 0


def test_cosine_schedule_against_mpmath():
    def curve(t):
        return mpmath.cos((mpmath.mpf(t) / 50 + 0.008) / 1.008 * mpmath.pi / 2) ** 2

    schedule = jb.cosine_schedule(50, variance="beta")
    expected = [float(curve(t) / curve(0)) for t in range(1, 50)]
    np.testing.assert_allclose(schedule.alpha_bar[:-1], expected, rtol=1e-6)
    assert schedule.betas[-1] == np.float32(0.999)
    np.testing.assert_allclose(schedule.sigmas[1:] ** 2, schedule.betas[1:], rtol=1e-6)


def test_forward_process_and_posterior_against_single_steps():
    betas, t, count = np.array([0.1, 0.2, 0.3, 0.4]), 3, 200_000
    schedule, generator = jb.schedule_from_betas(betas), np.random.default_rng(0)
    states = [np.full((count, 1), 2.0)]
    for beta in betas[:t]:
        states.append(
            (1 - beta) ** 0.5 * states[-1] + beta**0.5 * generator.normal(size=(count, 1))
        )
    mean_scale, variance = jb.forward_marginal(schedule, t)
    mean, posterior_variance = jb.forward_posterior(schedule, states[t], states[0], t)
    for standardised in (
        (states[t] - 2 * mean_scale) / variance**0.5,
        (jb.forward_sample(0, schedule, states[0], t) - 2 * mean_scale) / variance**0.5,
        (states[t - 1] - mean) / posterior_variance**0.5,
    ):
        assert abs(standardised.mean()) < 4 / count**0.5
        assert abs(standardised.var() - 1) < 4 * (2 / count) ** 0.5


@pytest.mark.parametrize(
    "betas", [[0.0, 0.1], [0.1, 1.5], [-0.1], [np.nan], [], [[0.1]], np.full(10**5 + 1, 0.1)]
)
def test_bad_betas(betas):
    with pytest.raises(ValueError, match="betas"):
        jb.schedule_from_betas(betas)


def test_steps_past_the_limit_are_refused_before_allocation():
    for make in (jb.linear_schedule, jb.cosine_schedule):
        with pytest.raises(ValueError, match="num_steps.*limit"):
            make(10**12)


@pytest.mark.parametrize("t", [0, 5, 1.5])
def test_a_step_off_the_table_is_never_clamped(t):
    schedule = jb.linear_schedule(4)
    with pytest.raises(ValueError, match="t must be an integer from 1 to 4"):
        jb.forward_marginal(schedule, t)
    assert np.isnan(jax.jit(jb.forward_marginal)(schedule, t)).all()


def test_zero_terminal_signal_refuses_only_epsilon():
    schedule = jb.schedule_from_betas([0.5, 1.0])
    with pytest.raises(ValueError, match="alpha_bar_T = 0.*prediction='v'"):
        jb.sample(0, linear_model(), schedule, 2)
    for prediction in ("v", "sample"):
        bound = jb.theorem_3_1(linear_model(prediction=prediction), schedule, [[1, 1]], 1.0, 0.5)
        assert bound.terms.prior_matching == pytest.approx(np.log(2))


@pytest.mark.parametrize("variance", ["posterior", "beta"])
@pytest.mark.parametrize("kept", [[0, 333, 666, 999], [999]])
def test_fewer_steps_are_the_ddpm_of_the_levels_that_are_kept(kept, variance):
    whole = jb.linear_schedule(variance=variance)
    levels = np.cumprod(1 - np.linspace(1e-4, 0.02, 1000))[kept]
    expected = jb.schedule_from_betas(1 - levels / np.r_[1, levels[:-1]], variance)
    found = respaced(whole, len(kept), None, None)
    assert found.timesteps.tolist() == kept and respaced(whole, 1000, "ddpm", 0) is whole
    for name in ("x_weight", "x0_weight", "sigmas"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-4)
    ddim = respaced(whole, len(kept), "ddim", 0.5)
    np.testing.assert_allclose(2 * ddim.sigmas, expected.posterior_variance**0.5, rtol=1e-5)
