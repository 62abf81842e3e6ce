import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbound as jb
from jaxbound.diffusion.chain import next_state
from tests.models import shared_noise

torch = pytest.importorskip("torch")
diffusers = pytest.importorskip("diffusers")
reference = pytest.importorskip("tests.diffusers_reference")

SHARED = [
    {},
    {"clip_sample": False},
    {"clip_sample_range": 0.4},
    {"num_train_timesteps": 50, "beta_start": 0.001, "beta_end": 0.1},
    {"beta_schedule": "scaled_linear"},
    {"beta_schedule": "squaredcos_cap_v2"},
    {"trained_betas": np.linspace(0.02, 0.3, 30).tolist(), "num_train_timesteps": 30},
    {"prediction_type": "sample"},
    {"prediction_type": "v_prediction", "clip_sample": False},
    {
        "prediction_type": "v_prediction",
        "rescale_betas_zero_snr": True,
        "timestep_spacing": "trailing",
    },
    {"thresholding": True},
    {"thresholding": True, "dynamic_thresholding_ratio": 0.7, "sample_max_value": 2.5},
    {"timestep_spacing": "trailing"},
    {"timestep_spacing": "linspace"},
    {"steps_offset": 1},
    {"steps_offset": 1, "timestep_spacing": "trailing"},
]
CASES = [
    *(("DDPM", config, {}) for config in SHARED),
    *(("DDPM", {"beta_schedule": name}, {}) for name in ("sigmoid", "laplace")),
    *(("DDPM", {"variance_type": name}, {}) for name in ("fixed_small_log", "fixed_large")),
    *(("DDIM", config, {"eta": eta}) for config in SHARED for eta in (0.0, 0.7)),
    ("DDIM", {"set_alpha_to_one": False}, {"eta": 1.0}),
    ("DDIM", {}, {"eta": 0.3, "use_clipped_model_output": True}),
]


def pair(kind, config, count, options):
    scheduler = getattr(diffusers, f"{kind}Scheduler")(**config)
    scheduler.set_timesteps(count)
    return scheduler, jb.schedule_from_diffusers(scheduler, count, **options)


def check_each_step(scheduler, schedule, options, stride=1):
    assert schedule.timesteps.tolist() == scheduler.timesteps.tolist()[::-1]
    x, output, noise = np.random.default_rng(0).normal(size=(3, 4, 3, 2, 2)).astype(np.float32)
    for index in range(0, schedule.num_steps, stride):
        entry = jax.tree.map(lambda column: np.asarray(column)[index, ...], schedule)  # noqa: B023
        found = next_state(entry, schedule.settings.prediction, jnp.array(x), jnp.array(output))
        arguments = (
            reference.tensor(output),
            scheduler.timesteps[-1 - index],
            reference.tensor(x),
            noise,
        )
        expected = reference.step(scheduler, *arguments, **options).numpy()
        tolerance = 1e-5 * max(1, np.abs(expected).max())
        np.testing.assert_allclose(found + entry.sigmas * noise, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize(("kind", "config", "options"), CASES, ids=str)
def test_each_step(kind, config, options):
    check_each_step(*pair(kind, config, 7, options), options)


@pytest.mark.parametrize("count", [1, 600, 1000])
@pytest.mark.parametrize("kind", ["DDPM", "DDIM"])
def test_each_step_of_short_and_long_chains(kind, count):
    check_each_step(*pair(kind, {}, count, {}), {}, stride=37)


@pytest.mark.parametrize(("kind", "options"), [("DDPM", {}), ("DDIM", {"eta": 0.5})])
def test_whole_chains_of_a_jax_and_a_torch_network(kind, options):
    class Network(torch.nn.Module):
        def forward(self, x, t):
            return 0.9 * x + 0.1 * torch.sin(x + t.reshape(-1, 1))

    scheduler, schedule = pair(kind, {"timestep_spacing": "trailing"}, 10, options)
    expected = reference.run(scheduler, Network(), shared_noise(3, 5, (2,)), **options)
    domain, constants = jb.Box(-9, 9, shape=(2,)), []
    for network in (
        Network(),
        lambda _, x, t: 0.9 * x + 0.1 * jnp.sin(x + jnp.float32(t)[:, None]),
    ):
        model = jb.Model(network, None, domain)
        np.testing.assert_allclose(jb.sample(3, model, schedule, 5), expected, atol=1e-4)
        constants.append(jb.sampled_lipschitz(0, model, schedule, 4))
    np.testing.assert_allclose(*constants, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(("kind", "options"), [("DDPM", {}), ("DDIM", {"eta": 0.5})])
def test_guidance_against_a_plain_loop(kind, options):
    table, labels = np.float32([[0.1, -0.1], [-0.2, 0.1], [0.0, 0.05]]), [1, 0, 0, 1, 1]

    class Network(torch.nn.Module):
        def forward(self, x, t, c):
            return 0.9 * x + torch.tensor(table)[c]

    def guided(x, t):
        free = Network()(x, t, [2] * 5)
        return free + 3.0 * (Network()(x, t, labels) - free)

    scheduler, schedule = pair(kind, {"timestep_spacing": "trailing"}, 10, options)
    expected = reference.run(scheduler, guided, shared_noise(3, 5, (2,)), **options)
    for network in (Network(), lambda _, x, t, c: 0.9 * x + jnp.asarray(table)[c]):
        model = jb.Model(network, None, jb.Box(-9, 9, shape=(2,)), condition=2, null_condition=True)
        found = jb.sample(3, model, schedule, 5, condition=labels, guidance=3.0)
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)
