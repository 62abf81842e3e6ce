"""Samples that break a rule are drawn again."""

import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxbound as jb
from tests.reports.bookings import TRAINING

QUICK = {"num_steps": 100, "hidden": 16, "depth": 1, "batch_size": 32}
ROWS = TRAINING[["start", "end", "city", "state", "guests", "age"]]

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def trained(schedule):
    with pytest.warns(UserWarning) as notes:
        model = jb.train(0, schedule, ROWS, rules="guests < 5 or city != 'Reno'", **QUICK)
    said = " ".join(str(note.message) for note in notes)
    assert "state is looked up from city" in said and "start < end" in said
    breaking = (ROWS.guests == 5) & (ROWS.city == "Reno")
    assert f"{breaking.sum()} training rows break" in said
    return model


@pytest.mark.slow
def test_saved_samples_keep_the_rules_whatever_the_count_or_block(trained, schedule, tmp_path):
    jb.save(tmp_path / "model", trained, schedule)
    model, _ = jb.load(tmp_path / "model")
    assert model.encoding == trained.encoding
    samples = jb.sample(1, model, schedule, 600)
    assert (samples.start < samples.end).all() and samples.age.nunique() > 570
    assert not ((samples.guests == 5) & (samples.city == "Reno")).any()
    few = jb.sample(1, model, schedule, 20, block_size=32)
    pd.testing.assert_frame_equal(few, samples[:20], atol=1e-3)


@pytest.mark.slow
def test_drawing_again_gives_the_distribution_of_the_draws_that_keep_the_rules(trained, schedule):
    numbers = np.asarray(jb.sample(2, trained.replace(encoding=None), schedule, 2048))
    broken = np.any([*trained.encoding.broken(numbers).values()], axis=0)
    kept, samples = trained.encoding.decode(numbers[~broken]), jb.sample(3, trained, schedule, 1024)
    assert 0.2 < broken.mean() < 0.8
    assert stats.ks_2samp(kept.start.astype(int), samples.start.astype(int)).pvalue > 1e-3


def test_a_rule_that_hardly_any_draw_keeps_is_named(trained, schedule):
    encoding = dataclasses.replace(trained.encoding, rules=(("old", "age > 200"),))
    with pytest.raises(ValueError, match="draws break the rule 'old'"):
        jb.sample(0, trained.replace(encoding=encoding), schedule, 512)


def test_a_function_is_a_rule_too_but_cannot_be_saved(trained, schedule, tmp_path):
    encoding = dataclasses.replace(trained.encoding, rules=(("even", lambda t: t.guests % 2 == 0),))
    model = trained.replace(encoding=encoding)
    assert set(jb.sample(0, model, schedule, 50).guests) == {2, 4}
    with pytest.raises(ValueError, match="'even' is a function.*expression"):
        jb.save(tmp_path / "model", model, schedule)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("age > 200", "every training row breaks"),
        ("height > 0", "no column 'height'"),
        ("email.str.len() > 9", "needs 'email', which is not modelled"),
    ],
)
def test_a_rule_that_cannot_be_kept_is_refused_before_training(schedule, rule, message):
    with pytest.raises(ValueError, match=message):
        jb.train(0, schedule, TRAINING[["email", "age"]], rules=rule)


@pytest.mark.slow
@pytest.mark.parametrize("prediction", ["mean", "score"])
def test_training_runs_under_strict_promotion_with_any_prediction(schedule, tmp_path, prediction):
    options = {"num_steps": 2, "hidden": 5, "depth": 1, "batch_size": 6, "ema": 0.9}
    options |= {"condition": TRAINING.guests if prediction == "mean" else TRAINING.tip}
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        model = jb.train(
            0,
            schedule,
            ROWS[["start", "end"]],
            prediction=prediction,
            resume=tmp_path / "run",
            **options,
        )
        jb.save(tmp_path / "model", model, schedule)
        samples = jb.sample(0, *jb.load(tmp_path / "model"), 8, condition=2)
    assert (samples.start < samples.end).all()
