"""Reports on arrays, images, features and models, and class by class."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxbound as jb
from jaxbound.diffusion.training_record import TrainingRecord, stored_hashes
from jaxbound.tables.encoding import fit_encoding
from tests.models import uniform
from tests.shops import DATA, OTHER, TRAINING

pytestmark = pytest.mark.slow

SWAP = np.array([1, 0, 2])


def pictures(seed, labels):
    noise = np.random.default_rng(seed).integers(60, size=(len(labels), 4, 4))
    return (noise + 90 * labels[:, None, None]).astype(np.uint8)


def labels(seed, count=600):
    return np.random.default_rng(seed).integers(3, size=count)


IMAGES, TRAINED = pictures(0, labels(0)), pictures(1, labels(1))


def test_an_array_is_a_table_of_numbered_columns():
    x, y = uniform(0, 500), uniform(1, 500) * [1, 0.1]
    x[:100, 0] = np.nan
    found = jb.report(x, jnp.asarray(y))
    assert found.columns[0].events[0].words == "0 is missing"
    assert 0.3 < found.columns[1].lower < 0.45 < found.columns["1"].upper
    assert found.pairs[1, 0].names == ("0", "1")


def test_copied_images_are_shown_beside_their_originals():
    samples = np.concatenate([pictures(2, labels(2, 500)), TRAINED[:100] + 1])
    found = jb.report(IMAGES, samples, training=TRAINED)
    assert (len(found.columns), len(found.pairs), found.distance.distance) == (0, 0, "gaussian")
    assert [finding.part for finding in found.findings] == ["copying"] * 2  # nearest, and counted
    assert {(m.sample - 500, m.distance) for m in found.copying.matches} == {
        (i, 4) for i in range(100)
    }
    assert {*found.images} == {"data", "samples", "lacking", "unlikely", "copies", "originals"}
    np.testing.assert_array_equal(found.images["copies"], found.images["originals"])
    corner = stats.wasserstein_distance(IMAGES[:, 0, 3], samples[:, 0, 3])
    assert (found.pixels.shape, found.pixels[0, 3]) == ((4, 4), pytest.approx(corner))
    with pytest.raises(ValueError, match="use max_distance"):
        found.gate(0.1)


def test_images_in_features_point_to_the_rows_that_the_samples_lack():
    def brightness(batch):
        angle = np.asarray(batch).mean(axis=(1, 2)) / 80
        return np.stack([np.cos(angle), np.sin(angle)], axis=1)

    brightness.unit_length = True
    found = jb.report(IMAGES, pictures(2, labels(2) % 2), features=brightness, max_rows=400)
    assert (found.num_data, found.features, found.distance.distance) == (
        600,
        "brightness",
        "energy",
    )
    assert [finding.part for finding in found.findings] == ["detection", "distance"]
    assert 0.1 < found.detection.lower < 1 / 3
    assert (labels(0)[[*found.distance.examples.lacking]] == 2).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"samples": IMAGES[:, :3]}, r"shape \(3, 4\)"),
        ({"samples": TRAINED / 255}, "255"),
        ({"training": IMAGES}, "are training rows"),
        ({"types": {"0": "category"}}, "only with a table"),
        ({"by": "label"}, "give labels"),
        ({"by": (labels(0), ["a"] * 600)}, "integers on one side"),
        ({"by": (labels(0), labels(1, 5))}, "5 labels for the 600 rows of samples"),
    ],
)
def test_bad_pictures_name_their_cause(changes, message):
    with pytest.raises(ValueError, match=message):
        jb.report(**{"data": IMAGES, "samples": TRAINED} | changes)


def named(report):
    return {finding.subject[0] for finding in report.findings if finding.part == "class"}


def test_swapped_classes_are_named_though_the_marginal_passes():
    own = labels(3)
    found = jb.report(IMAGES, pictures(3, SWAP[own]), by=(labels(0), own))
    assert (found.distance.lower, named(found), found.num_data) == (0, {0, 1}, 540)
    assert found.gate(max_distance=0.5) == "fail"
    assert sum(share.delta for share in found.shares if "classes" in share.claim) == pytest.approx(
        0.05 / 4  # beside detection, the distance and the checks
    )


def test_samples_drawn_at_the_datas_labels_meet_only_the_other_half():
    """Rows are tied to their labels so closely that a shared label would be a shared row."""
    own = np.arange(40)
    data = pd.DataFrame({"label": own * 3, "x": own * 0.5})
    found = jb.report(
        data, data.assign(x=data.x + 0.1), by="label", matched=True, types={"label": "integer"}
    )
    assert (found.num_data, found.num_samples, len(found.classes)) == (18, 18, 40)
    assert all(not (c.num_data and c.num_samples) for c in found.classes.values())
    trivial = found.classes[3]
    assert (trivial.lower, trivial.upper, trivial.estimate) == (0, found.distance.largest, None)


def test_a_class_of_a_table_names_its_column():
    samples = OTHER.assign(delay=OTHER.delay + 3 * (OTHER.shop == "north"))
    found = jb.report(DATA, samples, by="shop", training=TRAINING)
    assert ({*found.classes}, named(found)) == ({*DATA.shop}, {"north"})
    assert found.classes["north"].finding.startswith("Class north differs. Within it, delay ")
    assert "shop" not in found.classes["north"].columns


def conditional(order):
    def denoise(weights, x, t, c):
        return jnp.zeros_like(x) + weights[c][:, None]

    centres, domain = jnp.array([-0.8, 0.0, 0.8])[order], jb.Box(-1, 1, shape=(1,))
    return jb.Model(denoise, centres, domain, prediction="sample", condition=3)


def test_a_conditional_model_is_drawn_at_the_labels(schedule):
    rows = np.float32([-0.8, 0.0, 0.8])[labels(0)][:, None]
    models = {
        "swapped": (conditional(SWAP), schedule),
        "right": (conditional(np.arange(3)), schedule),
    }
    found = jb.report(pd.DataFrame({"x": rows[:, 0], "kind": labels(0)}), models, by="kind")
    assert ([*found], found["right"].findings) == (["right", "swapped"], ())
    assert (named(found["swapped"]), found["swapped"].columns["x"].lower) == ({0, 1}, 0)
    assert named(jb.report(rows, models["swapped"], by=labels(0))) == {0, 1}
    for options, message in (
        ({}, "is conditional"),
        ({"by": labels(0) + 1}, "never saw"),
        ({"by": labels(0), "num_samples": 9}, "num_samples"),
        ({"by": (labels(0), labels(1))}, "a model"),
    ):
        with pytest.raises(ValueError, match=message):
            jb.report(rows, models["right"], **options)


def test_a_model_is_sampled_unless_it_was_trained_on_the_data(model, schedule, data):
    found = jb.report(data, (model, schedule), num_samples=100)
    assert (found.num_samples, found.distance.sampler.to_dict()["precision"]) == (100, "highest")
    with pytest.raises(ValueError, match="trained on"):
        jb.report(uniform(1, 4000)[:300], (model, schedule))
    with pytest.raises(ValueError, match="schedule"):
        jb.report(data, model)


def test_a_model_of_a_typed_table_is_decoded(schedule):
    encoding = fit_encoding(TRAINING)
    record = TrainingRecord.of(stored_hashes(encoding.identify(TRAINING)))
    model = jb.Model(lambda _, x, t: x, (), encoding.domain, encoding=encoding, training=record)
    found = jb.report(DATA.assign(remark=1), (model, schedule), exclude=["remark"])
    assert ([*found.columns], found.num_samples) == ([*DATA], 600)
    assert found.findings
    with pytest.raises(ValueError, match="trained on"):
        jb.report(TRAINING[:100], (model, schedule))
