"""Inputs on which a true inequality used to come with a wrong answer."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import jaxbound as jb
from jaxbound.certificates import screening
from tests.certificates.known import host_noise
from tests.models import SQUARE, uniform


def cube(dimension):
    return jb.Box(0, 1, shape=(dimension,))


def memoriser(seed, dimension, n=300, m=600):
    """Return rows, samples that are those rows ± 0.001, and a lower bound on their true W1.

    The distance to the nearest row is 1-Lipschitz, and at most 0.001·√D on every sample.
    """
    generator = np.random.default_rng(seed)
    rows, fresh = generator.uniform(size=(n, dimension)), generator.uniform(size=(2000, dimension))
    noise = generator.uniform(-1e-3, 1e-3, (m, dimension))
    far = cdist(fresh, rows).min(axis=1)
    truth = far.mean() - 4 * far.std() / len(far) ** 0.5 - 1e-3 * dimension**0.5
    return rows, (generator.choice(rows, m) + noise).clip(0, 1), truth


@pytest.mark.parametrize("dimension", [2, 8, 64])
def test_a_memoriser_gets_an_interval_that_holds(dimension):
    rows, samples, truth = memoriser(0, dimension)
    result = jb.certify_samples(rows, samples, cube(dimension), 0.05, per_column=True)
    stated = jb.certify_samples(rows, samples, cube(dimension), 0.05, seen=True)
    assert (result.memorised, result.p_value, result.per_column) == (True, None, None)
    assert result.upper == stated.upper > truth
    assert "nearly copy rows of the data" in result.summary
    assert "may be right" not in result.summary


@pytest.mark.slow
def test_without_the_guard_a_memoriser_is_missed(monkeypatch):
    rows, samples, truth = memoriser(0, 8, 1000, 5000)
    assert jb.certify_samples(rows, samples, cube(8), 0.05).upper > truth
    monkeypatch.setattr(screening.CopyGuard, "fires", lambda self, samples: False)
    assert jb.certify_samples(rows, samples, cube(8), 0.05).upper < truth


@pytest.mark.slow
@pytest.mark.parametrize("dimension", [2, 8, 64])
def test_the_guard_fires_for_memorisers_and_seldom_for_honest_models(dimension):
    fired = np.zeros(2)
    for seed in range(50):
        rows, copies, _ = memoriser(seed, dimension)
        honest = np.random.default_rng([seed, 1]).uniform(size=copies.shape)
        guard = screening.CopyGuard(rows, seed)
        fired += guard.fires(copies), guard.fires(honest)
    assert fired[0] == 50
    assert fired[1] <= 1


def test_wide_rows_are_folded_and_their_copies_still_show():
    rows, honest = np.random.default_rng(0).integers(200, size=(2, 200, 5000), dtype=np.uint8)
    guard = screening.CopyGuard(rows, 0)
    assert (guard.fires(rows + honest // 10), guard.fires(honest)) == (True, False)


def test_no_margin_runs_through_a_memorised_model():
    rows, copies, _ = memoriser(1, 8, 1500, 1500)
    models = {"copies": copies, "near": copies**2, "far": copies**3}
    found = jb.compare(rows, models, cube(8), distance="energy", paired=True)
    assert [own.memorised for own in found.certificates] == [True, False, False]
    assert [pair for pair, _ in found.margins] == [("near", "far")]


def test_comparisons_monitors_and_early_stopping_are_guarded_too():
    rows, copies, _ = memoriser(1, 8)
    honest, options = np.random.default_rng(9).uniform(size=copies.shape), {"distance": "energy"}
    found = jb.compare(rows, {"copies": copies, "honest": honest}, cube(8), paired=True, **options)
    assert [found[name].memorised for name in found.names] == [True, False]
    assert found.ranking == ["honest", "copies"]
    assert "copies: The samples nearly copy" in found.summary
    watch = jb.Monitor(rows, cube(8), **options)
    assert [watch.update(copies, 1).memorised, watch.update(honest, 2).memorised] == [True, False]
    assert watch.best.step == 2
    assert "step 1: The samples nearly copy" in str(watch)

    def replay(key, n):
        return host_noise(key).choice(rows, n) * 0.999

    options |= {"max_distance": 0.3, "num_samples": 2000}
    guarded, stated = (
        jb.certify_samples(rows, replay, cube(8), 0.05, seen=s, **options) for s in (False, True)
    )
    assert (guarded.upper, guarded.decision) == (stated.upper, stated.decision)


def test_memorised_conditions_leave_the_gate_undecided():
    rows = memoriser(2, 8)[0]
    with pytest.warns(jb.CertificateWarning, match="memorised their conditions"):
        result = jb.certify_samples(
            rows, rows[::-1] * 0.999, cube(8), 0.05, condition=np.arange(300) % 2, max_distance=9
        )
    assert result.decision == "undecided"


def clusters(seed, width, count=2000):
    generator = np.random.default_rng(seed)
    angles = generator.integers(8, size=count) * np.pi / 4
    centres = 0.6 * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return (centres + width * generator.normal(size=(count, 2))).clip(-1, 1)


@pytest.mark.parametrize("width", [0.08, 0])
def test_the_first_words_say_that_clusters_of_another_width_differ(width):
    result = jb.certify_samples(clusters(0, 0.04), clusters(1, width), SQUARE, 0.05)
    assert str(result).startswith("The samples differ")
    assert (result.grade, result.verdict[:10]) == ("different", "Different:")


def loans(seed, count=1000):
    generator = np.random.default_rng(seed)
    columns = {"income": (1e4, 1e5), "debt": (0, 5e4), "age": (18, 80), "rate": (0.03, 0.09)}
    return pd.DataFrame({name: generator.uniform(*ends, count) for name, ends in columns.items()})


@pytest.mark.parametrize("box", [jb.Box([0] * 4, [1e5, 5e4, 100, 1]), jb.Box(0, 1e5, shape=(4,))])
def test_a_small_column_that_is_far_off_is_named_and_leaves_the_gate_undecided(box):
    def certify(samples, **options):
        return jb.certify_samples(loans(0), samples, box, 0.05, max_distance=5e4, **options)

    wrong = certify(loans(1).assign(rate=1.0))
    assert (wrong.far_columns, wrong.decision, wrong.grade) == (("rate",), "undecided", "different")
    assert "far off in rate" in wrong.summary
    assert "overlooks the fault in rate; scale=" in str(wrong)
    assert certify(loans(1).assign(rate=1.0), scale="none").decision == "pass"
    assert (certify(loans(1)).far_columns, certify(loans(1)).decision) == ((), "pass")


def test_rows_on_shared_noise_are_sent_to_certify_coupled():
    rows = uniform(0, 200, 16)
    moved = 0.8 * rows + 0.2 * uniform(1, 200, 16)
    with pytest.warns(jb.CertificateWarning, match="certify_coupled"):
        jb.certify_samples(rows, moved, jb.Box(-1, 1, shape=(16,)), 0.05, distance="energy")
    pairs = ([np.sort(uniform(2 * s + i, 200, 1), axis=0) for i in (0, 1)] for s in range(200))
    assert not any(screening.share_noise(*sides) for sides in pairs)


def test_no_real_value_or_file_name_is_written(tmp_path):
    image = pytest.importorskip("PIL.Image")
    training = uniform(2, 200)
    training[0] = 1.23456789, 0
    reference = jb.Reference(training, "none")
    found = jb.compare(uniform(0, 200), [uniform(1, 200)], reference, clip=True, per_column=True)
    assert "1.2345" not in str(found) + json.dumps(found.to_dict())
    for number in range(30):
        image.new("L", (2, 2), number).save(tmp_path / f"patient{number}.png")
    pixels, white = jb.Box(0, 255, shape=(2, 2)), np.full((30, 2, 2), 255, np.uint8)
    result = jb.certify_samples(jb.image_folder(tmp_path), white, pixels, 0.05, distance="energy")
    assert result.examples.lacking_names[0].startswith("patient")
    assert "Data most lacking: rows" in str(result)
    assert "patient" not in str(result) + json.dumps(result.to_dict())


@pytest.mark.slow
def test_certificates_and_scores_run_under_strict_promotion():
    rows, copies, _ = memoriser(0, 8)
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        rows, copies = jax.numpy.float32(rows), jax.numpy.float32(copies)
        found = jb.compare(rows, [copies, copies / 2], cube(8), distance="energy", scores=True)
    assert [own.memorised for own in found.certificates] == [True, False]
