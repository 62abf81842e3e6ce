"""Repeats of real rows and identifiers: counted, proved, and kept out of what gets mailed."""

import json

import numpy as np
import pandas as pd
import pytest

import jaxbound as jb
from tests.reports.bookings import DATA, OTHER, TRAINING, bookings, changed, check_of


def repeats(report, variant):
    return check_of(report, "repeat", variant=variant)


def blurred(frame):
    return frame.assign(age=frame.age + np.random.default_rng(0).normal(0, 0.01, len(frame)))


@pytest.fixture(scope="module")
def leaky():
    """30 training rows, 60 near copies, and 40 borrowed addresses. 10 of each break a rule."""
    parts = [TRAINING[100:130], blurred(TRAINING[200:260]), OTHER[90:]]
    samples = pd.concat(parts, ignore_index=True)
    samples = changed(samples, range(90), email=OTHER.email)
    samples = changed(samples, range(300, 340), email=TRAINING.email)
    rule = "guests > 1 and email.str.len() > 0"
    return jb.report(DATA, samples, training=TRAINING, rules=[rule])


def test_each_leak_is_counted_beside_the_real_rate(leaky):
    exact, near, taken = (repeats(leaky, variant) for variant in ("exact", "near", "identifier"))
    assert (exact.rows.tolist(), exact.data_count, exact.copying) == ([*range(30)], 0, True)
    assert {*range(90)} <= {*near.rows}
    assert near.copying
    assert (taken.rows.tolist(), taken.columns) == ([*range(300, 340)], ("email",))
    assert (taken.proved, taken.copying) == (True, False)
    assert "rare categories" in exact.finding
    assert not repeats(leaky, "held-out").proved
    assert leaky.gate() == "fail"


def test_no_safe_example_shows_a_real_row_or_an_identifier(leaky):
    (rule,) = [check for check in leaky.checks if check.kind == "rule"]
    assert rule.rows[0] < 90  # a copy breaks the rule first
    assert len(rule.examples) == 3
    for check in leaky.checks:
        with_values = [text for text in check.examples if ":" in text]
        assert all(int(text.split()[1][:-1]) >= 90 for text in with_values)
    mailed = json.dumps(leaky.to_dict()) + repr(leaky) + repr(leaky.checks)
    assert "example.com" not in mailed
    assert repr(float(TRAINING.age[100])) not in mailed
    assert repr(float(TRAINING.age[100])) in repeats(leaky, "exact").revealed_examples[0]
    assert "real one at 100" in repeats(leaky, "exact").revealed_examples[0]


@pytest.mark.parametrize("training", [TRAINING, None], ids=["training rows", "none"])
def test_a_model_fitted_before_the_split_warns_and_holds_the_gate(training):
    samples = blurred(DATA).assign(email=OTHER.email)
    with pytest.warns(jb.CertificateWarning, match="fitted before the split.*seen=True"):
        report = jb.report(DATA, samples, training=training)
    assert not any(check.copying for check in report.checks)
    assert report.gate(max_share=1) == "undecided"


def test_seen_images_that_are_replayed_with_noise_are_copies_and_no_warning():
    rng = np.random.default_rng(0)
    images, fresh = rng.integers(2, 254, (2, 600, 18, 18), dtype=np.uint8)
    noisy = (images + rng.integers(-2, 3, images.shape)).astype(np.uint8)
    reports = jb.report(images, {"noisy": noisy, "fresh": fresh}, seen=True)
    near = repeats(reports["noisy"], "near")
    assert (near.sample_count, near.data_count, near.copying) == (120, 0, True)
    assert "120 images set aside" in near.finding
    assert "rows" not in near.finding
    assert repeats(reports["noisy"], "exact").sample_count == 0
    assert not any(check.sample_count for check in reports["fresh"].checks)


def test_replayed_patients_show_though_their_rows_are_close_to_each_other():
    def visits(seed, patients, each=5):
        centres = np.repeat(np.random.default_rng(seed).normal(size=(patients, 6)), each, axis=0)
        rows = centres + np.random.default_rng([seed, each]).normal(0, 0.02, centres.shape)
        frame = pd.DataFrame(rows, columns=[*"abcdef"])
        return frame.assign(patient=np.repeat(1000 * seed + np.arange(patients), each))

    samples = visits(0, 100, each=1).drop(columns="patient")
    report = jb.report(visits(1, 100), samples, training=visits(0, 100), groups="patient")
    assert repeats(report, "near").sample_count > 90
    assert repeats(report, "near").copying


def test_a_model_without_variety_is_not_called_a_copier():
    """It draws only the likely rows, which are among the training and the held-out rows alike."""
    counts = np.random.default_rng(0).geometric(0.2, (3, 600, 2))
    data, samples, training = (pd.DataFrame(rows, columns=["a", "b"]) for rows in counts)
    report = jb.report(data, (samples - 1) % 3 + 1, training=training)
    assert repeats(report, "exact").proved
    assert "too little variety" in repeats(report, "exact").finding
    assert not any(check.copying for check in report.checks)
    assert not any("split" in warning for warning in report.warnings)


def test_a_replay_of_a_few_rows_does_not_pass_for_a_lack_of_variety():
    cells = np.random.default_rng(0).integers(40, size=(3, 2000, 3))
    data, samples, training = (pd.DataFrame(rows, columns=[*"abc"]) for rows in cells)
    samples = pd.concat([samples[600:], training[:3].sample(600, replace=True, random_state=0)])
    report = jb.report(data, samples, training=training)
    assert repeats(report, "exact").lacks_variety
    assert report.gate(0.9, ignore_detection=True) != "pass"
    assert report.gate(0.9, copying="ignore", ignore_detection=True) == "pass"


def test_row_numbers_are_counted_and_are_no_leak():
    ids = np.random.default_rng(0).permutation(1600)
    data, training = DATA[["age"]].assign(id=ids[:600]), TRAINING[["age"]].assign(id=ids[600:])
    samples = {"numbered": np.arange(600), "borrowed": ids[600:1200]}
    samples = {name: OTHER[["age"]].assign(id=own) for name, own in samples.items()}
    reports = jb.report(data, samples, training=training)
    numbered = repeats(reports["numbered"], "identifier")
    assert (numbered.sample_count, numbered.lower) == (sum(ids[600:] < 600), 0)
    assert "only numbers the samples" in " ".join(reports["numbered"].notes)
    assert repeats(reports["borrowed"], "identifier").lower > 0.9


def test_samples_beyond_the_real_rows_range_copy_none_of_them():
    data, samples, training = (bookings(seed)[["age"]] for seed in range(3))
    assert repeats(jb.report(data, samples + 100, training=training), "near").sample_count == 0
