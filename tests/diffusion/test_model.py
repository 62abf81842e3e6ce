"""Modules in place of a function, and what a trained model refuses."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbound as jb
from jaxbound.diffusion.sampling import Sampler
from tests.models import SQUARE, linear_model, uniform

SHORT = jb.schedule_from_betas([0.1, 0.2, 0.3, 0.2])
X = uniform(0, 8)


def affine(gain, x, t):
    return gain * x + 0.1 * jnp.expand_dims(jnp.float32(t), -1)


def check_is_affine(model):
    """Its samples and its gradient are those of the plain function, with dropout off."""
    plain = jb.Model(affine, 0.5, SQUARE)
    np.testing.assert_allclose(jb.sample(0, model, SHORT, 8), jb.sample(0, plain, SHORT, 8), 1e-5)
    slope = jax.jit(jax.grad(lambda model: jb.denoising_loss(0, model, SHORT, X)))
    np.testing.assert_allclose(*(jax.tree.leaves(slope(m)) for m in (model, plain)), rtol=1e-5)


class Linen(nn.Module):
    @nn.compact
    def __call__(self, x, t, train=True):
        x = nn.Dropout(0.5, deterministic=not train)(x)
        return affine(self.param("gain", lambda key: jnp.float32(1)), x, t)


def test_a_linen_module(tmp_path):
    model = jb.Model(Linen(), {"params": {"gain": jnp.float32(0.5)}}, SQUARE)
    check_is_affine(model)
    bare = jb.Model(Linen(), {"gain": 0.5}, SQUARE)
    assert jax.tree.structure(bare) == jax.tree.structure(model)  # so they share compilations
    jb.save(tmp_path / "m", model, SHORT)
    assert jb.load(tmp_path / "m", Linen())[0].weights == model.weights
    with pytest.raises(ValueError, match="pass the variables"):
        jb.Model(Linen(), None, SQUARE)


@pytest.mark.slow
def test_an_nnx_module():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

    class Module(nnx.Module):
        def __init__(self, gain):
            self.gain = nnx.Param(jnp.float32(gain))
            self.dropout = nnx.Dropout(0.5, rngs=nnx.Rngs(0))

        def __call__(self, x, t):
            return affine(self.gain[...], self.dropout(x), t)

    module = Module(0.5)
    model, state = jb.Model(module, None, SQUARE), nnx.state(Module(0.25), nnx.Param)
    module.gain[...] = 9.0
    check_is_affine(model)
    for other in (jb.Model(module, state, SQUARE), model.replace(weights=state)):
        assert jax.tree.leaves(other) == [0.25]
    assert module.gain[...] == 9 and not module.dropout.deterministic


@pytest.mark.slow
@pytest.mark.parametrize("batched", [False, True])
def test_an_equinox_module_of_one_row_or_of_a_batch(batched):
    eqx = pytest.importorskip("equinox")

    class Module(eqx.Module):
        gain: jax.Array
        dropout: eqx.nn.Dropout
        function: object = affine

        def __call__(self, x, t):
            x = jnp.stack([x[:, 0], x[:, 1]], axis=1) if batched else x[::-1].cumsum(0)[::-1]
            return self.function(
                self.gain, self.dropout(x if batched else -jnp.diff(x, append=0.0)), t
            )

    first, second = (Module(jnp.float32(gain), eqx.nn.Dropout(0.5)) for gain in (0.5, 2))
    model = jb.Model(first, None, SQUARE)
    check_is_affine(model)
    assert jax.tree.structure(jb.Model(second, None, SQUARE)) == jax.tree.structure(model)
    assert jax.tree.leaves(model.replace(weights=second)) == [2]
    assert jb.Model(eqx.filter_jit(affine), 0.5, SQUARE).weights == 0.5  # still a function
    with pytest.raises(ValueError, match="weights=None"):
        jb.Model(first, {"gain": 1.0}, SQUARE)


def test_a_mean_belongs_to_one_ddpm_and_a_score_to_any_sampler():
    mean = linear_model(0.5, prediction="mean")
    np.testing.assert_array_equal(jb.backward_mean(mean, SHORT, X, 3), np.float32(X) / 2)
    ddpm = {"_class_name": "DDPMScheduler", "clip_sample": False}
    ddim = ddpm | {"_class_name": "DDIMScheduler"}
    for config, steps in ((ddim, 1000), (ddpm, 10), (ddpm | {"clip_sample": True}, 1000)):
        schedule = jb.schedule_from_diffusers(config, steps)
        with pytest.raises(ValueError, match="cannot be DDIM, skip steps or clip"):
            jb.sample(0, mean, schedule, 1)
    schedule = jb.schedule_from_diffusers(ddim, 4)
    spread = float(schedule.one_minus_alpha_bar[2]) ** 0.5
    models = linear_model(-1 / spread, prediction="score"), linear_model(1.0)
    np.testing.assert_allclose(*(jb.backward_mean(m, schedule, X, 3) for m in models), rtol=1e-5)


def test_the_bare_weights_of_a_trained_model_are_refused_unless_they_say_it_all(model, schedule):
    moved = model.replace(domain=jb.Box(0, 1, shape=(2,)), scale=0.5, shift=0.5)
    for other in (moved, model.replace(prediction="v")):
        for call in (
            lambda weights: jb.theorem_3_1(weights, schedule, abs(X), 1.0, 0.05),
            lambda weights: jb.certify(weights, schedule, abs(X), 0.05),
            jax.grad(lambda weights: jb.sample(0, weights, schedule, 1).sum()),
        ):
            with pytest.raises(ValueError, match="pass the model itself"):
                call(other.weights)
    np.testing.assert_array_equal(*(jb.sample(0, m, schedule, 8) for m in (model, model.weights)))


def test_a_trained_model_refuses_other_betas_and_takes_other_steps(model, schedule, tmp_path):
    jb.save(tmp_path / "m", model, jb.cosine_schedule(20))
    loaded, others = jb.load(tmp_path / "m")[0], [jb.cosine_schedule(20), jb.linear_schedule()]
    for other in (*others, jb.linear_schedule(20, 0.01, 0.55), jb.linear_schedule(10, 0.01, 0.5)):
        for call in (
            lambda s: jb.sample(0, model, s, 1),
            lambda s: jb.theorem_3_1(loaded, s, X, 1.0, 0.05),
            lambda s: jax.jit(lambda m: jb.denoising_loss(0, m, s, X))(model),
        ):
            with pytest.raises(ValueError, match="trained under other betas"):
                call(other)
    config = {"_class_name": "DDIMScheduler", "num_train_timesteps": 20}
    config |= {"beta_start": 0.01, "beta_end": 0.5}
    few = jb.schedule_from_diffusers(config, 3)
    Sampler(model, few)
    Sampler(model.replace(trained_with=few), jb.linear_schedule(20, 0.01, 0.5, "beta"))
    Sampler(model.replace(trained_with=None), others[0])


@pytest.mark.parametrize("convert", [np.asarray, jnp.asarray])
def test_training_rows_are_refused_as_a_constant_under_jit(model, schedule, convert):
    rows = convert(uniform(1, 4000))
    with pytest.raises(ValueError, match="trained on"):
        jax.jit(lambda m, lam: jb.theorem_3_1(m, schedule, rows, lam, 0.05).guarantee)(model, 1.0)
