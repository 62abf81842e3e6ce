import jax
import numpy as np
import ot
import pytest

import jaxbound as jb
from tests.models import SQUARE, uniform

QUICK = {"num_steps": 3, "hidden": 4, "depth": 1, "batch_size": 8}
BRISK = {"num_steps": 800, "hidden": 32, "depth": 2, "batch_size": 64, "learning_rate": 1e-2}
# The output layer that jaxbound 0.1.0 trains in the test below.
RELEASED = [[0.46901, 0.44869], [-0.05485, 0.17476], [-1.00769, 0.44165], [0.58108, -0.44331]]


@pytest.mark.parametrize(
    "prediction", ["epsilon", *(pytest.param(p, marks=pytest.mark.slow) for p in ("sample", "v"))]
)
@pytest.mark.slow
def test_training_learns_two_clusters_in_their_own_units(prediction):
    def clusters(seed, count):
        return np.array([[120, -4], [180, 4]] * (count // 2)) + [3, 0.4] * uniform(seed, count)

    schedule, domain = jb.linear_schedule(50, 1e-3, 0.25), jb.Box([100, -10], [200, 10])
    model = jb.train(0, schedule, clusters(0, 5000), domain=domain, prediction=prediction, **BRISK)
    samples, fresh = np.asarray(jb.sample(0, model, schedule, 1000), float), clusters(1, 1000)
    # A constant output scores 30.
    assert ot.emd2([], [], ot.dist(samples, fresh, "euclidean")) < 6


def test_the_key_fixes_the_model(schedule):
    def weights(key):
        model = jb.train(key, schedule, uniform(0, 20), domain=SQUARE, **QUICK)
        return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(model)])

    np.testing.assert_array_equal(weights(1), weights(1))
    assert not np.allclose(weights(1), weights(2))


@pytest.mark.slow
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
    with pytest.raises(ValueError, match="domain is needed for an array"):
        jb.train(0, schedule, uniform(0, 20))


def test_the_defaults_give_the_first_releases_weights(schedule):
    model = jb.train(1, schedule, uniform(0, 20), domain=SQUARE, **QUICK | {"num_steps": 150})
    np.testing.assert_allclose(model.weights["params"]["output"]["kernel"], RELEASED, atol=1e-4)


def test_a_reference_gives_the_domain_and_the_model_says_so(schedule, model):
    rows = np.column_stack([np.arange(20).clip(2.5, 14.5), [*range(19), 987_654]])
    with pytest.warns(UserWarning, match="2 ends of the range are rounded outward"):
        trained = jb.train(0, schedule, rows, domain=jb.Reference(rows), **QUICK)
    assert trained.domain == jb.Box([2, 0], [14.5, 1e6])  # five rows have 14.5, and three 2.5
    np.testing.assert_allclose(trained.training.scales, [rows[:, 0].std(), 2e5])
    assert trained.training.bounds_from_rows and not model.training.bounds_from_rows


def test_a_schedule_that_does_not_end_in_noise_gets_a_note():
    with pytest.warns(UserWarning, match="20 diffusion steps do not end in pure noise"):
        jb.train(0, jb.linear_schedule(20), uniform(0, 20), domain=SQUARE, **QUICK)


@pytest.mark.parametrize(
    "values",
    [
        np.array(["left", "right"]),
        pytest.param(np.array([[0.0, 0.0], [500.0, 0.0]]), marks=pytest.mark.slow),
    ],
    ids=["labels", "vectors"],
)
@pytest.mark.slow
def test_a_model_follows_its_condition_and_without_one_draws_from_all(schedule, tmp_path, values):
    side = np.arange(2000) % 2
    rows = 0.1 * uniform(0, 2000) + (side[:, None] - 0.5)
    trained = jb.train(0, schedule, rows, domain=SQUARE, condition=values[side], **BRISK)
    jb.save(tmp_path / "model", trained, schedule)
    model, _ = jb.load(tmp_path / "model")
    assert jax.tree.structure(model) == jax.tree.structure(trained)

    def on_the_right(guidance):
        given = values[side[:400]]
        samples = jb.sample(0, model, schedule, 400, condition=given, guidance=guidance)
        return (np.asarray(samples)[:, 0] > 0).reshape(-1, 2).mean(axis=0)

    np.testing.assert_allclose(on_the_right(1.0), [0, 1], atol=0.02)
    np.testing.assert_allclose(on_the_right(0.0), 0.5, atol=0.15)


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ([0, 1], "each of the 3 rows"),
        ("cat", "each of the 3 rows"),
        (["a", None, "b"], "none may be missing"),
        ([0.5, np.nan, 1.0], "NaN"),
        ([0.5, 0.5, 0.5], "the same for every row"),
    ],
)
def test_bad_conditions(schedule, condition, message):
    with pytest.raises(ValueError, match=message):
        jb.train(0, schedule, uniform(0, 3), domain=SQUARE, condition=condition)
