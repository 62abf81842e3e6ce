from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbound as jb
from tests.models import (
    SQUARE,
    chain_in_numpy,
    linear_model,
    linear_slopes,
    mlp_in_numpy,
    posterior_sigmas,
    shared_noise,
    slow,
    small_mlp,
)

BETAS = np.linspace(0.01, 0.5, 20)
WIDE = jb.Box(-100, 100, shape=(2,))


@pytest.mark.parametrize(
    ("prediction", "variance"), [("epsilon", "posterior"), ("sample", "beta"), ("v", "posterior")]
)
def test_chain_against_a_float64_loop(model, prediction, variance):
    scale, shift = np.array([2.0, 30.0]), np.array([-1.0, 100.0])
    domain = jb.Box(shift - scale, shift + scale)
    model = model.replace(domain=domain, prediction=prediction, scale=scale, shift=shift)
    noise, network = shared_noise(7, 30, (2,)), partial(mlp_in_numpy, model.weights)
    expected = chain_in_numpy(network, BETAS, noise(0), noise, prediction, variance).clip(-1, 1)
    found = jb.sample(jax.random.key(7), model, jb.schedule_from_betas(BETAS, variance), 30)
    np.testing.assert_allclose((np.asarray(found) - shift) / scale, expected, atol=1e-4)


@pytest.mark.slow
def test_a_thousand_steps_of_plain_flax_variables_against_the_loop(model):
    betas, noise = np.linspace(1e-4, 0.02, 1000), shared_noise(0, 8, (2,))
    variables = jax.tree.map(lambda weight: 0.3 * weight, model.weights)
    expected = chain_in_numpy(partial(mlp_in_numpy, variables), betas, noise(0), noise)
    wide = jb.Model(jb.MLP(16).apply, variables, jb.Box(-1e4, 1e4, shape=(2,)))
    np.testing.assert_allclose(jb.sample(0, wide, jb.linear_schedule(), 8), expected, rtol=2e-4)
    np.testing.assert_array_equal(
        jb.sample(0, variables, jb.linear_schedule(), 8), expected.clip(-1, 1)
    )


def test_a_linear_denoiser_has_its_known_gaussian_law(schedule):
    variance, count = 1.0, 40_000
    for slope, sigma in zip(
        linear_slopes(BETAS, 0.9)[::-1], posterior_sigmas(BETAS)[::-1], strict=True
    ):
        variance = slope**2 * variance + sigma**2
    z = np.asarray(jb.sample(0, linear_model(0.9, WIDE), schedule, count)) / variance**0.5
    assert np.abs(z.mean(axis=0)).max() < 4 / count**0.5
    np.testing.assert_allclose(np.cov(z.T), np.eye(2), atol=4 * (2 / count) ** 0.5)
    assert abs(np.mean(z[1:, 0] * z[:-1, 0])) < 4 / count**0.5


def test_noise_does_not_depend_on_blocks_or_on_the_count(schedule):
    model = small_mlp()
    expected = jb.sample(3, model, schedule, 700)
    for block_size in (7, 1024):
        found = jb.sample(3, model, schedule, 50, block_size=block_size)
        np.testing.assert_allclose(found, expected[:50], atol=1e-4)
    assert len(np.unique(expected, axis=0)) > 690
    assert not np.allclose(jb.sample(4, model, schedule, 700), expected, atol=0.1)


def test_bfloat16_moves_samples_a_little_and_sets_nothing_globally(model, schedule):
    exact = jb.sample(0, model, schedule, 50)
    reduced = jb.sample(0, model, schedule, 50, precision="bfloat16")
    assert 1e-5 < np.abs(exact - reduced).mean() < 2**-6
    np.testing.assert_array_equal(jb.sample(0, model, schedule, 50), exact)


@pytest.mark.slow
def test_bfloat16_does_not_inflate_the_sampled_constants(schedule):
    constants = partial(jb.sampled_lipschitz, 0, small_mlp(), schedule, 8)
    np.testing.assert_allclose(constants(precision="bfloat16"), constants(), rtol=0.05)


def test_all_kinds_of_key_agree(schedule):
    model = small_mlp()
    first, *others = (
        jb.sample(key, model, schedule, 5)
        for key in (0, None, jax.random.key(0), jax.random.PRNGKey(0))
    )
    np.testing.assert_array_equal(others, [first] * 3)
    with pytest.raises(ValueError, match="key must be one JAX key"):
        jb.sample(jax.random.split(jax.random.key(0)), model, schedule, 5)


def test_jit_vmap_and_closed_over_tracers_give_the_eager_samples(schedule):
    model, keys = small_mlp(), jax.random.split(jax.random.key(0))
    eager = [jb.sample(key, model, schedule, 20) for key in keys]
    jitted = jax.jit(partial(jb.sample, num_samples=20, block_size=8))
    np.testing.assert_allclose(jitted(keys[0], model, schedule), eager[0], atol=1e-4)
    mapped = jax.vmap(lambda key: jb.sample(key, model, schedule, 20))(keys)
    np.testing.assert_allclose(mapped, eager, atol=1e-4)

    def closing_over(weight):
        return jb.sample(0, jb.Model(lambda _, x, t: weight * x, None, WIDE), schedule, 2000)

    expected = jb.sample(0, linear_model(0.9, WIDE), schedule, 2000)
    np.testing.assert_allclose(jax.jit(closing_over)(0.9), expected, atol=1e-4)


def test_gradient_against_differences_of_the_float64_loop(schedule):
    noise = shared_noise(0, 10, (2,))

    def in_numpy(weight):
        return (chain_in_numpy(lambda x, _: weight * x, BETAS, noise(0), noise) ** 2).sum()

    gradient = jax.grad(lambda model: (jb.sample(0, model, schedule, 10) ** 2).sum())
    expected = (in_numpy(0.9 + 1e-6) - in_numpy(0.9 - 1e-6)) / 2e-6
    assert gradient(linear_model(0.9, WIDE)).weights == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    "domain",
    [jb.Box(0, 1, shape=()), jb.Box(0, 255, shape=(2, 3, 1)), jb.Ball([3.0, 4.0, 5.0], 0.1)],
    ids=repr,
)
def test_samples_of_any_shape_lie_in_the_domain(domain):
    samples = jb.sample(0, linear_model(domain=domain), jb.linear_schedule(1), 9)
    assert samples.shape == (9, *domain.shape)
    assert domain.contains(np.asarray(samples)).all()


def test_backward_mean_is_the_papers_g(model, schedule):
    x, t = np.random.default_rng(0).normal(size=(20, 2)) * 3, np.arange(1, 21)
    outputs = np.concatenate([mlp_in_numpy(model.weights, x[i : i + 1], i) for i in range(20)])
    weight = BETAS / np.sqrt(1 - np.cumprod(1 - BETAS))
    expected = (x - weight[:, None] * outputs) / np.sqrt(1 - BETAS)[:, None]
    expected[0] = expected[0].clip(-1, 1)
    np.testing.assert_allclose(jb.backward_mean(model, schedule, x, t), expected, atol=1e-5)
    np.testing.assert_allclose(jb.backward_mean(model, schedule, x[4], 5), expected[4], atol=1e-5)


def test_batch_statistics_cannot_tie_chains_together(schedule):
    model = jb.Model(lambda _, x, t: x - 0.1 * x.mean(axis=0, keepdims=True), None, WIDE)
    few, many = jb.sample(0, model, schedule, 3), jb.sample(0, model, schedule, 600)
    np.testing.assert_allclose(few, many[:3], atol=1e-5)


def spoiled(weights, x, t):
    return jnp.where(t[:, None] == weights[0], weights[1], jnp.zeros_like(x))


@pytest.mark.parametrize("clipping", [False, True])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("step", [0, 3])
def test_a_diverged_chain_never_becomes_a_number(clipping, bad, step):
    config = {"_class_name": "DDPMScheduler", "num_train_timesteps": 5, "clip_sample": clipping}
    arguments = (0, jb.Model(spoiled, (step, bad), SQUARE), jb.schedule_from_diffusers(config))
    with pytest.raises(ValueError, match="NaN or infinite"):
        jb.sample(*arguments, 4)
    assert np.isnan(jax.jit(jb.sample, static_argnums=(0, 3))(*arguments, 4)).all()


@pytest.mark.parametrize("wrong", [lambda x: x[:, :1], lambda x: x[0], lambda x: (x, x)])
def test_a_denoiser_of_the_wrong_shape(schedule, wrong):
    with pytest.raises(ValueError, match="apply_fn returned"):
        jb.sample(0, jb.Model(lambda _, x, t: wrong(x), None, SQUARE), schedule, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_samples": 0}, "num_samples"),
        ({"num_samples": 2.5}, "num_samples must be an integer"),
        ({"num_samples": 10**12}, "limit"),
        ({"block_size": 0}, "block_size"),
        ({"precision": "half"}, "precision must be one of"),
        ({"params": {"w": 1}}, "params must be a Model"),
        ({"schedule": [0.1]}, "schedule must be a Schedule"),
    ],
)
def test_bad_arguments(schedule, options, message):
    model = small_mlp()
    with pytest.raises(ValueError, match=message):
        jb.sample(0, **{"params": model, "schedule": schedule, "num_samples": 2} | options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prediction": "x0"}, "prediction"),
        ({"scale": 0}, "scale must be positive"),
        ({"shift": np.nan}, "shift must be finite"),
        ({"domain": jb.Box([0, 1.7e9 + 40], [1e6, 1.7e9 + 50])}, "float32"),
        ({"domain": jb.Box(1e9, 1e9 + 1, shape=(2,))}, "float32"),
    ],
)
def test_bad_models(options, message):
    with pytest.raises(ValueError, match=message):
        linear_model(**options)


@pytest.mark.parametrize(
    ("wrap", "jitted"),
    [(float, False), (partial(jnp.full, (1, 2)), True), slow(np.float32, False), slow(float, True)],
)
def test_a_closed_over_network_that_changes_is_never_stale(wrap, jitted):
    state = {}

    def network(_, x, t):
        return jax.jit(lambda x: 0 * x + state["output"])(x)

    model = jb.Model(network, None, SQUARE, prediction="sample")
    for output in (0.25, 0.250001):
        state["output"] = wrap(output)
        draw = partial(jb.sample, 0, model, jb.linear_schedule(1), 3)
        samples = (jax.jit(draw) if jitted else draw)()
        np.testing.assert_allclose(samples, output, rtol=1e-6)
