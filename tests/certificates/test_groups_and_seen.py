"""Rows in groups, and rows that the model has seen."""

import jax
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import jaxbound as jb
from tests.certificates.known import ONE_STEP, uniform_function
from tests.models import SQUARE, uniform


def patients(seed, count, visits, first=0):
    """Each patient is a point of the square, and the visits lie close to it."""
    generator = np.random.default_rng(seed)
    ids = np.repeat(np.arange(count), visits)
    rows = generator.uniform(-0.9, 0.9, (count, 2))[ids] + generator.uniform(
        -0.01, 0.01, (len(ids), 2)
    )
    return pd.DataFrame(rows, columns=["x", "y"]).assign(patient=ids + first)


@pytest.mark.slow
def test_with_groups_a_perfect_generator_is_not_accused():
    accused = {None: 0, "patient": 0}
    for seed in range(20):
        data, samples = patients(seed, 20, 20), patients(100 + seed, 400, 1)[["x", "y"]]
        for groups in accused:
            rows = data if groups else data[["x", "y"]]
            result = jb.certify_samples(rows, samples, SQUARE, 0.05, groups=groups, key=seed)
            accused[groups] += result.differs
    assert accused["patient"] <= 1
    assert accused[None] >= 15
    assert (result.num_data, result.num_samples) == (20, 400)
    assert "n = 20 groups" in str(result)
    assert "a random row of a random group" in str(result)


def test_groups_are_a_column_labels_or_subfolders(tmp_path):
    data, samples = patients(0, 6, 4), patients(1, 5, 3)
    by_column = jb.certify_samples(data, samples, SQUARE, 0.05, groups="patient")
    labels = data.pop("patient"), samples.pop("patient").astype(str)
    by_labels = jb.certify_samples(data, samples, SQUARE, 0.05, groups=labels)
    assert by_column.to_dict() == by_labels.to_dict()
    assert (by_labels.num_data, by_labels.num_samples) == (6, 5)
    for number, patient in enumerate(labels[0]):
        (tmp_path / str(patient)).mkdir(exist_ok=True)
        Image.new("L", (2, 2), number).save(tmp_path / str(patient) / f"{number}.png")
    folder, pixels = jb.image_folder(tmp_path), jb.Box(0, 255, shape=(2, 2))
    drawn = np.full((9, 2, 2), 200)
    assert jb.certify_samples(folder, drawn, pixels, 0.05, groups="subfolders").num_data == 6
    sides = jb.split_rows(folder, 2, groups="subfolders")
    assert [len({name[0] for name in side.row_names}) for side in sides] == [4, 2]


def test_a_split_keeps_each_group_whole():
    table = patients(0, 30, np.arange(1, 31))
    training, held_out = jb.split_rows(table, 0.2, groups="patient")
    assert (training["patient"].nunique(), held_out["patient"].nunique()) == (24, 6)
    pd.testing.assert_frame_equal(pd.concat([training, held_out]).sort_index(), table)


@pytest.mark.parametrize("samples", [uniform_function(1), patients(1, 100, 1)])
def test_unequal_groups_against_single_rows_are_pointed_out(samples):
    data = patients(0, 30, np.arange(1, 31))
    result = jb.certify_samples(data, samples, SQUARE, 0.05, groups="patient")
    assert "the groups differ in size" in result.claim.leaves_out[0]
    assert result.claim.leaves_out[0] in str(result)


def test_a_report_counts_groups_and_refuses_a_split_by_row():
    data, training, samples = patients(0, 40, 5), patients(1, 50, 5, 100), patients(2, 200, 1)
    result = jb.report(data, samples[["x", "y"]], training=training, groups="patient")
    assert (result.num_data, [*result.columns], result.findings) == (40, ["x", "y"], ())
    assert jb.report(data, samples[["x", "y"]], groups="patient").num_data == 36
    training, held_out = jb.split_rows(data, groups=False)
    with pytest.raises(ValueError, match="are both in the data and in the training rows"):
        jb.report(held_out, samples, training=training, groups="patient")


@pytest.mark.parametrize(
    "call", [jb.report, lambda *sides, **o: jb.compare(sides[0], sides[1:], SQUARE, **o)]
)
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": np.zeros(40)}, "at least two groups"),
        ({"groups": [None, *range(39)]}, "missing label, the first being row 0"),
        ({"groups": ["a", "b"] * 19 + ["a", " "]}, "missing label, the first being row 39"),
        ({"groups": np.arange(39)}, "one label a row"),
        ({"groups": "patient"}, "has no column 'patient'"),
        ({"seen": True, "training": uniform(2, 40)}, "give one of the two"),
    ],
)
def test_bad_groups_and_statements(call, options, message):
    with pytest.raises(ValueError, match=message):
        call(uniform(0, 40), uniform(1, 40), **options)


def test_training_rows_are_refused_with_an_offer_and_certified_when_seen(model, schedule):
    rows = uniform(1, 4000)[:300]
    with pytest.raises(ValueError, match="trained on.*seen=True"):
        jb.certify(model, schedule, rows, 0.05)
    result = jb.certify(model, schedule, rows, 0.05, seen=True, per_column=True)
    assert result.upper > jb.certify(model, schedule, uniform(3, 300), 0.05).upper
    assert (result.p_value, result.per_column) == (None, None)
    assert "replayed them would score well" in result.summary
    assert "Left out: the exact test of equal distributions, per-column certificates" in str(result)
    assert "never saw" not in result.assumption


def test_shared_rows_warn_with_an_offer_and_not_when_seen():
    rows = uniform(0, 300)
    with pytest.warns(jb.CertificateWarning, match="seen=True"):
        jb.certify_samples(rows, rows, SQUARE, 0.05)
    watch = jb.Monitor(rows, SQUARE, seen=True)
    assert (watch.update(rows, 1).shared_rows, watch.checks[0].warnings) == (300, ())
    assert "replayed them" in str(watch)


@pytest.mark.slow
def test_seen_rows_stop_early_and_fit_nothing_on_themselves():
    rows, options = uniform(0, 300), {"seen": True, "distance": "energy", "num_samples": 50_000}
    result = jb.certify_samples(
        rows, uniform_function(0), SQUARE, 0.05, max_distance=0.1, **options
    )
    assert (result.decision, result.num_samples) == ("fail", 782)
    fitted = jb.train(
        0, ONE_STEP, rows, domain=jb.Reference(rows), num_steps=1, batch_size=8, hidden=4
    )
    for options, message in [
        ({}, "was taken from its training rows"),
        ({"domain": SQUARE, "scale": "std"}, "would come from the rows being certified"),
        ({"domain": SQUARE, "condition": rows[:, 0] > 0}, "memorised their conditions"),
    ]:
        with pytest.raises(ValueError, match=message):
            jb.certify(fitted, ONE_STEP, rows, 0.05, seen=True, **options)


def test_other_rows_of_a_group_that_was_trained_on_are_not_held_out():
    training, held_out = jb.split_rows(patients(0, 20, 10), groups=False)
    options = {"groups": "patient", "num_steps": 1, "batch_size": 8, "hidden": 4}
    model = jb.train(0, ONE_STEP, training, domain=SQUARE, **options)
    with pytest.raises(ValueError, match="was trained on .* of the data's groups"):
        jb.certify(model, ONE_STEP, held_out, 0.05, groups="patient")
    with pytest.raises(ValueError, match="was trained on .* of the data's groups"):
        jb.report(held_out, (model, ONE_STEP), groups="patient")


def test_a_function_whose_rows_share_groups_is_refused():
    def generator(visits):
        def generate(key, n):
            return patients(np.asarray(jax.random.key_data(key)), n, visits)[:n]

        return generate

    data = patients(0, 100, 2)
    assert not jb.certify_samples(data, generator(1), SQUARE, 0.05, groups="patient").differs
    with pytest.raises(ValueError, match="several rows of one group in 'patient'"):
        jb.certify_samples(data, generator(8), SQUARE, 0.05, groups="patient")


def test_samples_at_the_rows_own_conditions_must_not_share_groups():
    data, samples, labels = patients(0, 100, 2), patients(1, 10, 20), np.arange(200) % 2
    with pytest.raises(ValueError, match="must be independent, one for each row"):
        jb.certify_samples(data, samples, SQUARE, 0.05, groups="patient", condition=labels)
    with pytest.raises(ValueError, match="must be independent, one for each row"):
        jb.report(data, samples, groups="patient", by=labels)


def test_samples_that_take_real_labels_of_groups_get_a_note():
    def wards(seed, first):  # a patient's label would be an identifier, which is a leak
        return patients(seed, 50, 2, first=first).rename(columns={"patient": "ward"})

    samples = {"taken": wards(2, 80), "new": wards(2, 100)}
    found = jb.report(wards(0, 0), samples, training=wards(1, 50), groups="ward")
    notes = [note for note in found["taken"].notes if "real group" in note]
    assert [note.partition(" have")[0] for note in notes] == ["20 groups of taken"]


def test_merged_categories_of_seen_rows_hold_the_gate():
    generator = np.random.default_rng(0)
    towns = np.char.add("town ", generator.integers(400, size=6000).astype(str))
    data = pd.DataFrame({"town": towns})
    common = data.town.value_counts().index[:150]
    samples = data.assign(town=data.town.where(data.town.isin(common), data.town.iloc[-1]))
    found = jb.report(data, samples.sample(2000, random_state=0), seen=True, max_rows=500)
    column = found.columns["town"]
    assert column.upper < 0.5 < column.upper + column.merged
    decision = found.gate(0.5, copying="ignore", ignore_detection=True)
    assert decision == "undecided"
    assert "rarer categories told apart" in decision.reasons[0]


@pytest.mark.parametrize("domain", [SQUARE, jb.Box([-1, -1, 0], [1, 1, 1e4])])
def test_a_visible_key_groups_the_rows_and_the_interval_holds_either_way(domain):
    tables = patients(0, 40, 20), patients(1, 40, 20, first=1000)
    data, samples = (table.rename(columns={"patient": "patient_id"}) for table in tables)
    found = jb.certify_samples(data, samples, domain, 0.05)
    named = jb.certify_samples(data, samples, SQUARE, 0.05, groups="patient_id")
    by_row = jb.certify_samples(data[["x", "y"]], samples[["x", "y"]], SQUARE, 0.05)
    assert (found.differs, named.differs, by_row.differs) == (False, False, True)
    assert found.lower == min(named.lower, by_row.lower)
    assert found.upper == max(named.upper, by_row.upper)
    assert "grouped by 'patient_id'" in str(found)
    watch = jb.Monitor(data, domain, num_checks=1)
    assert watch.update(samples, 1).upper == found.upper
    box = jb.Box([-1, -1, 0], [1, 1, 1e4])
    assert jb.certify_samples(data, samples, box, 0.05, groups=False).num_data == 800


def test_a_found_key_cannot_pass_a_model_that_is_wrong_by_row():
    """Large groups lie at 1 and small ones at 0, so only equal weights make a half right."""
    sizes = np.tile([1, 19], 200)
    ids = np.repeat(np.arange(400), sizes)
    data = pd.DataFrame({"patient_id": ids, "x": ids % 2})
    samples, line = pd.DataFrame({"x": np.arange(1000) // 500}), jb.Box(0, 1, shape=(1,))
    assert jb.certify_samples(data, samples, line, 0.05, groups="patient_id").upper < 0.2
    assert jb.certify_samples(data, samples, line, 0.05).upper > 0.45


def test_samples_hidden_under_a_placeholder_label_do_not_pass():
    data, samples = patients(0, 200, 2), patients(1, 200, 2)
    garbage = pd.DataFrame({"x": [1.0] * 1600, "y": 1.0, "patient": -1})
    options = {"groups": "patient", "max_distance": 1}
    honest = jb.certify_samples(data, samples, SQUARE, 0.05, **options)
    assert honest.decision == "pass"
    assert "200 of the 400 rows of the samples are used" in str(honest)
    with pytest.warns(jb.CertificateWarning, match="Only 201 of the 2,000 rows"):
        hidden = jb.certify_samples(data, pd.concat([samples, garbage]), SQUARE, 0.05, **options)
    assert hidden.decision == "undecided"
