import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbound as jb
from jaxbound.diffusion.model import as_network
from tests.models import SQUARE, uniform
from tests.networks import Convolutional, Wrapped

IMAGES = np.random.default_rng(0).integers(256, size=(12, 3, 3, 1), dtype=np.uint8)
PIXELS, LABELS = jb.Box(0, 255, shape=(3, 3, 1)), ["cat", "dog"] * 6


def train_images(schedule, network):
    options = {"condition_dropout": 0.2, "num_steps": 3, "batch_size": 4, "network": network}
    return jb.train(0, schedule, IMAGES, domain=PIXELS, condition=LABELS, **options)


@pytest.mark.slow
def test_an_image_network_is_trained_saved_and_known_again(schedule, tmp_path):
    network, path = Convolutional([4]), tmp_path / "model"
    model = train_images(schedule, network)
    jb.save(path, model, schedule)
    loaded, _ = jb.load(path, network=network)
    assert jax.tree.structure(loaded) == jax.tree.structure(model)
    jax.tree.map(np.testing.assert_array_equal, loaded, model)
    samples = jb.sample(0, loaded, schedule, 2, condition="dog", guidance=2.0)
    assert samples.shape == (2, 3, 3, 1)
    for other, message in [
        (None, "network Convolutional, and holds no code"),
        (Convolutional([5]), "does not fit this one"),
        (Convolutional([4], activation="tanh"), "computes something else"),
    ]:
        with pytest.raises(ValueError, match=message):
            jb.load(path, network=other)


def test_an_embedding_with_no_room_for_the_null_label_is_refused(schedule):
    with pytest.raises(ValueError, match="must embed 3 codes.*one for no label"):
        train_images(schedule, Convolutional([4], num_codes=2))


class ByArgument(nn.Module):
    @nn.compact
    def __call__(self, x, t, deterministic=False):
        return nn.Dropout(0.5, rng_collection="own")(x, deterministic)


class ByField(nn.Module):
    training: bool = True

    @nn.compact
    def __call__(self, x, t):
        return nn.Dropout(0.5)(x, not self.training)


def with_nnx():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)  # Flax 0.12.12 under JAX 0.12.2

    class WithNNX(nnx.Module):
        def __init__(self):
            self.gain, self.drop = nnx.Param(jnp.ones(())), nnx.Dropout(0.5, rngs=nnx.Rngs(0))

        def __call__(self, x, t):
            return self.gain * self.drop(x)

    return WithNNX()


@pytest.mark.parametrize("module", [ByArgument, ByField, with_nnx])
def test_dropout_follows_the_key_in_training_and_is_off_afterwards(module):
    network, x, t = as_network(module()), jnp.ones((50, 2)), jnp.zeros(50, jnp.int32)
    variables = network.init(jax.random.key(0), x, t)
    first, again, other = (
        network.in_training(t)(variables, jax.random.key(seed), x, t) for seed in (1, 1, 2)
    )
    assert set(np.unique(first)) == {0, 2}
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    np.testing.assert_array_equal(network(variables, x, t), x)


def test_an_nnx_module_is_trained_and_saved_and_left_as_it_was(schedule, tmp_path):
    module = with_nnx()
    model = jb.train(0, schedule, uniform(0, 9), domain=SQUARE, network=module, num_steps=2)
    assert module.gain[...] == 1 != model.weights["params"]["gain"]
    jb.save(tmp_path / "model", model, schedule)
    loaded, _ = jb.load(tmp_path / "model", network=with_nnx())
    jax.tree.map(np.testing.assert_array_equal, loaded.weights, model.weights)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (Wrapped(lambda x: nn.BatchNorm(False)(x)), "batch statistics.*GroupNorm"),
        (Wrapped(lambda x: nn.Dropout(0.1, deterministic=False)(x)), "turns dropout off"),
        (Wrapped(lambda x: nn.Dense(1)(x)), r"must return the shape of x, \(2, 2\)"),
        (Wrapped(lambda x: x), "no parameters"),
        (Convolutional([4]), r"network\(x, t\) fails"),
        (Convolutional, "instance of a Flax module"),
    ],
)
def test_unfit_networks(schedule, network, message):
    with pytest.raises(ValueError, match=message):
        jb.train(0, schedule, uniform(0, 9), domain=SQUARE, network=network)
