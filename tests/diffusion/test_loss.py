"""The training objective, trajectories, and gradients with respect to the schedule."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbound as jb
from tests.models import SQUARE, chain_in_numpy, linear_model, shared_noise, slow, uniform

BETAS = np.array([0.1, 0.2, 0.3, 0.2])
SHORT = jb.schedule_from_betas(BETAS)
WIDE = jb.Box(-50, 50, shape=(2,))


@pytest.mark.parametrize("prediction", ["score", slow("mean"), slow("v")])
def test_the_loss_of_a_linear_network_has_its_closed_form(prediction):
    alpha_bar, count = np.cumprod(1 - BETAS), 20_000
    signal, spread, before = alpha_bar**0.5, (1 - alpha_bar) ** 0.5, np.r_[1, alpha_bar[:-1]]
    kept = (1 - BETAS) ** 0.5 * (1 - before) / spread**2
    # Each target is a·x₀ + b·ε, and so is the error. Every value of x₀ is 1/2 at unit scale.
    a, b = {
        "v": (-spread, signal),
        "score": (0, -1 / spread),
        "mean": (before**0.5, kept * spread),
    }[prediction]
    weight = spread if prediction == "score" else 1
    mean, deviation = weight * (0.7 * signal - a) / 2, weight * (0.7 * spread - b)
    fourth = np.mean(mean**4 + 6 * mean**2 * deviation**2 + 3 * deviation**4)
    model = linear_model(0.7, WIDE, prediction=prediction, scale=8, shift=10)
    loss = jb.denoising_loss(0, model, SHORT, np.full((count, 2), 14))
    assert loss == pytest.approx(np.mean(mean**2 + deviation**2), abs=4 * (fourth / count) ** 0.5)


def test_the_loss_is_the_same_under_jit_and_in_any_blocks():
    x, labels = uniform(0, 50), np.arange(50) % 3
    model = jb.Model(lambda w, x, t, c: w[c][:, None] * x, jnp.arange(3.0), SQUARE, condition=3)

    def loss(model, x, labels, **options):
        return jb.denoising_loss(1, model, SHORT, x, condition=labels, **options)

    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        eager, traced = float(loss(model, x, labels, block_size=7)), jax.jit(loss)
        assert traced(model, x, labels) == pytest.approx(eager, rel=1e-5)
        assert np.isnan(traced(model, 2 * x, labels)) and np.isnan(traced(model, x, labels + 1))
    with pytest.raises(ValueError, match="outside the domain"):
        loss(model, 2 * x, labels)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:These 4 diffusion steps")
def test_training_reports_the_same_loss():
    x, seen = uniform(0, 20_000), []
    options = {"num_steps": 1, "batch_size": len(x), "learning_rate": 1e-9, "hidden": 4}
    model = jb.train(
        0, SHORT, x, domain=SQUARE, prediction="score", callback=seen.append, **options
    )
    # The squares are about χ² with a mean near 1, so each mean is within 1% of its own.
    assert jb.denoising_loss(0, model, SHORT, x) == pytest.approx(seen[0].loss, rel=0.05)


@pytest.mark.slow
def test_a_trajectory_runs_from_noise_to_the_sample_in_the_datas_units():
    model = linear_model(0.7, jb.Box(9, 11, shape=(2,)), scale=2, shift=10)
    noise, states = shared_noise(4, 6, (2,)), []

    def network(x, index):
        states.append(10 + 2 * x)
        return 0.7 * x

    end = (10 + 2 * chain_in_numpy(network, BETAS, noise(0), noise)).clip(9, 11)
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        path = jb.trajectory(4, model, SHORT, 6, block_size=4)
    np.testing.assert_allclose(path, [*states, end], rtol=1e-5)
    np.testing.assert_allclose(path[-1], jb.sample(4, model, SHORT, 6), rtol=1e-6)
    with pytest.raises(ValueError, match="the trajectories.*past the limit"):
        jb.trajectory(0, model, jb.linear_schedule(), 10**7)


X, MODEL = uniform(0, 20), linear_model(0.7, WIDE)
NARROW = linear_model(0.7, jb.Ball([0, 0], 5))  # or the guarantee would be capped
FUNCTIONS = {
    "sample": lambda s: jnp.sum(jb.sample(0, MODEL, s, 20) ** 2),
    "trajectory": lambda s: jnp.sum(jb.trajectory(0, MODEL, s, 20) ** 2),
    "loss": lambda s: jb.denoising_loss(0, MODEL.replace(prediction="mean"), s, X),
    "levels": lambda s: jb.variational_bound(0, MODEL, s, X, levels=256, num_steps=2).bits_per_dim,
    "value": lambda s: jb.theorem_3_1(MODEL, s, X, 0.1, 0.05).value,
    "guarantee": lambda s: jb.theorem_3_1(NARROW, s, X, None, 0.5).guarantee,
    "sampled": lambda s: jb.theorem_3_1(MODEL, s, X, 0.1, 0.05, lipschitz="sampled").value,
}


@pytest.mark.parametrize("name", ["sample", *map(slow, [*FUNCTIONS][1:])])
@pytest.mark.slow
def test_gradients_with_respect_to_the_betas_match_finite_differences(name):
    def function(betas):
        return FUNCTIONS[name](jb.schedule_from_betas(betas))

    moves = 0.002 * np.eye(4)
    expected = [float(function(BETAS + move) - function(BETAS - move)) / 0.004 for move in moves]
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        found = jax.jit(jax.grad(function))(BETAS)
    np.testing.assert_allclose(found, expected, atol=0.005 * np.abs(expected).max())
    assert np.any(found)
