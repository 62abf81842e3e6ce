import jax
import numpy as np
import ot
import pytest

import jaxbound as jb
from tests.models import SQUARE, uniform

QUICK = {"num_steps": 3, "hidden": 4, "depth": 1, "batch_size": 8}


@pytest.mark.parametrize("prediction", ["epsilon", "sample", "v"])
def test_training_learns_two_clusters_in_their_own_units(prediction):
    def clusters(seed, count):
        generator = np.random.default_rng(seed)
        return generator.choice([[120, -4], [180, 4]], count) + [3, 0.4] * uniform(seed, count)

    schedule, domain = jb.linear_schedule(50, 1e-3, 0.25), jb.Box([100, -10], [200, 10])
    options = {"num_steps": 1000, "batch_size": 128, "hidden": 32, "learning_rate": 1e-2}
    model = jb.train(
        0, schedule, clusters(0, 5000), domain=domain, prediction=prediction, **options
    )
    samples, fresh = np.asarray(jb.sample(0, model, schedule, 1000), float), clusters(1, 1000)
    # A constant output scores 30.
    assert ot.emd2([], [], ot.dist(samples, fresh, "euclidean")) < 6


def test_the_key_fixes_the_model(schedule):
    def weights(key):
        model = jb.train(key, schedule, uniform(0, 20), domain=SQUARE, **QUICK)
        return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(model)])

    np.testing.assert_array_equal(weights(1), weights(1))
    assert not np.allclose(weights(1), weights(2))


def test_uint8_images_and_constant_columns(schedule):
    high = np.full((2, 2, 1), 255)
    high[0, 0] = 0
    images = np.random.default_rng(0).integers(0, high + 1, (10, 2, 2, 1)).astype(np.uint8)
    model = jb.train(0, schedule, images, domain=jb.Box(0, high), **QUICK)
    samples = jb.sample(0, model, schedule, 5)
    assert samples.shape == (5, 2, 2, 1)
    assert (samples[:, 0, 0] == 0).all()


def test_training_rows_cannot_certify_in_any_order(model, schedule):
    rows = uniform(1, 4000)[::-1].astype(np.float32)
    with pytest.raises(ValueError, match="trained on"):
        jb.certify(model, schedule, rows, 0.05)
    with pytest.raises(ValueError, match="trained on"):
        jb.theorem_3_1(model, schedule, rows, 1.0, 0.05)


def test_bad_training(schedule):
    with pytest.raises(ValueError, match="train_data: 1 of 2 rows are outside"):
        jb.train(0, schedule, [[0, 0], [0, 2]], domain=SQUARE)
    with pytest.raises(ValueError, match="lower learning_rate"):
        jb.train(0, schedule, uniform(0, 20), domain=SQUARE, learning_rate=1e30, **QUICK)
