"""Two samplers on one Brownian path keep their own distributions, and stay close."""

import numpy as np
import pytest
from scipy.stats import ks_2samp

import jaxbound as jb
from jaxbound.diffusion.sampling import Sampler
from jaxbound.distances.coupled import shared_path
from jaxbound.runtime.streams import stream
from tests.models import OPTIMISED

CONFIG = {"_class_name": "DDPMScheduler", "clip_sample": False}


def ddpm(steps, **changes):
    return jb.schedule_from_diffusers(CONFIG | changes, steps)


def gaussian_noise(alpha_bar, x, t):
    level = alpha_bar[t][:, None]
    return (1 - level) ** 0.5 * x / (0.1 * level + 1 - level)


def exact_gaussian(dimension):
    """The exact denoiser of N(0, 0.1·I), under the 1,000 linear betas."""
    domain = jb.Box(-1, 1, shape=(dimension,))
    return jb.Model(gaussian_noise, jb.linear_schedule().alpha_bar, domain)


def as_matrix(noise, draws=100):
    """Row t − 1 holds the weight of each independent draw in step t's noise."""
    used = (np.arange(draws) >= noise.first[:, None]) & (np.arange(draws) < noise.stop[:, None])
    return used * np.pad(noise.weights, (0, draws - len(noise.weights)))


@pytest.mark.parametrize(
    "schedules",
    [
        (ddpm(20), ddpm(7)),
        (ddpm(9, timestep_spacing="trailing"), jb.cosine_schedule(13)),
        (jb.schedule_from_betas([0.5, 1e-12, 0.5, 1.0]), ddpm(1)),
    ],
)
def test_steps_have_independent_noise_with_the_covariance_of_one_path(schedules):
    a, b = map(as_matrix, shared_path(*schedules))
    for weights in (a, b):
        np.testing.assert_allclose(weights @ weights.T, np.eye(len(weights)), atol=1e-6)
    s, t = (np.divide(own.alpha_bar, own.one_minus_alpha_bar, dtype=float) for own in schedules)
    overlap = np.minimum.outer(s[:-1], t[:-1]) - np.maximum.outer(s[1:], t[1:])
    expected = overlap.clip(0) / np.sqrt(np.outer(np.diff(s), np.diff(t)))
    np.testing.assert_allclose((a @ b.T)[1:, 1:], expected, atol=1e-6)


def test_equal_steps_and_deterministic_samplers_keep_their_own_noise():
    assert shared_path(ddpm(5), ddpm(5, variance_type="fixed_large")) == (None, None)
    assert shared_path(ddpm(5), ddpm(9, _class_name="DDIMScheduler")) == (None, None)


def test_a_noise_level_that_rises_is_refused():
    rising = ddpm(5).replace(alpha_bar=ddpm(5).alpha_bar[::-1])
    with pytest.raises(ValueError, match="no step may raise the noise level"):
        shared_path(rising, ddpm(9))


@pytest.mark.slow
@OPTIMISED
def test_100_steps_on_the_path_have_the_distribution_of_sample():
    model, schedule = exact_gaussian(2), ddpm(100)
    plain = np.ravel(jb.sample(1, model, schedule, 20_000))

    def p_value(noise):
        drawn = Sampler(model, schedule, step_noise=noise).draw(stream(0, "sample"), 20_000)
        return ks_2samp(np.ravel(drawn), plain).pvalue

    noise = shared_path(ddpm(1000), schedule)[1]
    assert p_value(noise) > 0.01
    assert p_value(noise.replace(weights=1.1 * noise.weights)) < 1e-6


@pytest.mark.slow
@OPTIMISED
def test_the_path_brings_different_steps_together():
    model = exact_gaussian(64)
    found = jb.certify_coupled((model, ddpm(1000)), (model, ddpm(100)), num_samples=256)
    assert found.estimate == pytest.approx(0.433, rel=0.05) and found.unrelated > 3
