import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbound as jb
from jaxbound.diffusion.mlp import SILU_MAX_SLOPE
from tests.models import SQUARE, linear_model, linear_slopes, slow, small_mlp

BETAS = np.linspace(0.01, 0.5, 20)


def times_matrix(matrix, x, t):
    return x @ matrix


def test_products_against_reference_values():
    schedule = jb.linear_schedule()
    constants = jb.posterior_lipschitz(schedule).at[0].set(1)
    gap = jb.initial_gap_term(constants, np.zeros((1, 1)), 0, 0, "jensen")
    assert gap == pytest.approx(6.353392164392e-7, rel=1e-5)
    noise = jb.step_noise_term(constants, schedule.sigmas, 2, "jensen")
    assert noise / 2 == pytest.approx(0.04366455993822, rel=1e-5)


@pytest.mark.parametrize(("dimension", "shortfall"), [slow(1, 0), (2, 0), slow(5, 0), (60, 0.02)])
def test_sampled_constants_of_a_linear_map(schedule, dimension, shortfall):
    matrix = np.random.default_rng(0).normal(size=(dimension, dimension)) / dimension**0.5
    scale, domain = np.linspace(2, 3, dimension), jb.Box(-1, 1, shape=(dimension,))
    model = jb.Model(times_matrix, matrix, domain, scale=scale)
    weights = BETAS / np.sqrt(1 - np.cumprod(1 - BETAS))
    maps = (np.eye(dimension) - weights[:, None, None] * matrix) / np.sqrt(1 - BETAS)[:, None, None]
    maps[0] *= scale
    ratio = jb.sampled_lipschitz(0, model, schedule, 8) / np.linalg.norm(maps, 2, axis=(1, 2))
    assert ratio.min() > 1 - shortfall - 1e-5
    assert ratio.max() < 1 + 1e-5


@pytest.mark.parametrize("prediction", ["epsilon", slow("sample"), slow("v_prediction")])
@pytest.mark.parametrize(
    "config",
    [
        {"_class_name": "DDPMScheduler", "clip_sample": False},
        {"_class_name": "DDPMScheduler"},
        {"_class_name": "DDIMScheduler"},
    ],
    ids=["ddpm", "clipped ddpm", "clipped ddim"],
)
def test_sampled_never_exceeds_spectral(config, prediction):
    model = small_mlp()
    config = config | {"prediction_type": prediction, "trained_betas": BETAS}
    schedule = jb.schedule_from_diffusers(config | {"num_train_timesteps": 20})
    for factor in (1, 0.05):  # small weights leave the bound no room to hide a wrong coefficient
        weights = jax.tree.map(lambda weight: factor * weight, model.weights)  # noqa: B023
        changed = model.replace(weights=weights, prediction=prediction[:7].partition("_")[0])
        sampled = jb.sampled_lipschitz(0, changed, schedule, 8)
        assert (sampled <= jb.spectral_lipschitz(changed, schedule)).all()


def test_spectral_is_attained_by_one_unit_at_its_steepest_point(schedule):
    z = np.linspace(-20, 20, 400_001)
    slopes = (1 + z / (1 + np.exp(z))) / (1 + np.exp(-z))
    assert SILU_MAX_SLOPE - 1e-5 < slopes.max() < SILU_MAX_SLOPE
    layers = {
        "time_0": {"kernel": jnp.zeros((32, 1)), "bias": jnp.zeros(1)},
        "hidden_0": {"kernel": jnp.array([[2.0]])},
        "output": {"kernel": jnp.array([[-3.0]]), "bias": jnp.zeros(1)},
    }
    variables, steepest = {"params": layers}, jnp.array([z[slopes.argmax()] / 2])
    slope = jax.jit(jax.grad(lambda x: jb.backward_mean(variables, schedule, x, 7)[0]))(steepest)[0]
    assert slope <= jb.spectral_lipschitz(variables, schedule)[6] < slope * (1 + 1e-4)


@pytest.mark.parametrize("step", [20, 5])
def test_lemmas_3_3_and_3_4_by_simulation(schedule, step):
    """Two chains with their own noise, after one step (3.3) and after all but the last (3.4)."""
    model, generator = linear_model(0.9), np.random.default_rng(0)
    constants, sigmas = np.abs(linear_slopes(BETAS, 0.9)), np.asarray(schedule.sigmas)
    noise_distance = float(jb.expected_noise_distance(2))
    backward_mean = jax.jit(jb.backward_mean)
    for start in (0.0, 3.0):
        pair, bound = np.zeros((2, 20_000, 2)), start
        pair[0, :, 0] = start
        for t in range(step, 1, -1):
            means = np.stack([backward_mean(model, schedule, x, t) for x in pair])
            before = np.linalg.norm(pair[0] - pair[1], axis=1).mean()
            pair = means + sigmas[t - 1] * generator.normal(size=pair.shape)
            distances = np.linalg.norm(pair[0] - pair[1], axis=1)
            error = 4 * distances.std() / len(distances) ** 0.5
            one_step = constants[t - 1] * before + sigmas[t - 1] * noise_distance
            assert distances.mean() < one_step + error
            if before == 0:  # the lemma is then an equality
                assert distances.mean() > one_step - error
            bound = constants[t - 1] * bound + sigmas[t - 1] * noise_distance
        assert distances.mean() < bound
        ours = np.r_[1, constants[1:step]]
        assert bound == pytest.approx(
            ours.prod() * start + float(jb.step_noise_term(ours, sigmas[:step], 2)), rel=1e-5
        )


def test_constants_that_do_not_exist_are_refused(schedule):
    with pytest.raises(ValueError, match="needs the built-in MLP"):
        jb.spectral_lipschitz(linear_model(domain=SQUARE), schedule)
    config = {"_class_name": "DDIMScheduler", "thresholding": True}
    with pytest.raises(ValueError, match="not defined for a DDIM"):
        jb.posterior_lipschitz(jb.schedule_from_diffusers(config, 5))
    with pytest.raises(ValueError, match="thresholding"):
        jb.spectral_lipschitz(small_mlp(), jb.schedule_from_diffusers(config, 5))
