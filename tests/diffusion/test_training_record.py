import hashlib
import itertools
import struct

import numpy as np
import pandas as pd
import pytest

import jaxbound as jb
from jaxbound.diffusion import training_record
from jaxbound.diffusion.training_record import (
    TrainingRecord,
    chance_of_no_new_row,
    chance_of_split_pairs,
    column_scales,
    refuse_training_data,
    stored_hashes,
)
from tests.models import uniform

TRAINING, FRESH = uniform(1, 4000), uniform(2, 1000)  # the model fixture's rows, and others


def recognised(training, rows):
    return TrainingRecord.of(stored_hashes(training)).recognised(rows)


@pytest.mark.parametrize(
    ("rows", "count"),
    [
        (TRAINING[7:8], 1),
        (TRAINING[::-40].astype(np.float32), 100),
        (np.concatenate([FRESH, TRAINING[:10]]), 10),
        (np.concatenate([TRAINING, uniform(3, 40_000)]), 4000),
        (np.tile(TRAINING[:50], (3, 1)), 150),
    ],
    ids=["one", "reversed float32", "among others", "all among many", "repeated"],
)
def test_any_subset_of_the_training_rows_is_refused(model, rows, count):
    with pytest.raises(ValueError, match=f"^{count:,} of the data's .* trained on"):
        refuse_training_data(model, rows)


def test_certify_and_the_theorem_refuse_a_subset_in_another_column_order(model, schedule):
    named = model.replace(columns=["a", "b"])
    frame = pd.DataFrame(TRAINING[:30, ::-1], columns=["b", "a"])
    with pytest.raises(ValueError, match="trained on"):
        jb.certify(named, schedule, frame, 0.05)
    with pytest.raises(ValueError, match="trained on.*held-out rows only.*certify with seen=True"):
        jb.theorem_3_1(named, schedule, frame, 1.0, 0.05)


def test_subsets_and_resamples_of_discrete_rows_are_recognised():
    generator = np.random.default_rng(0)
    training, fresh = generator.integers(10_000, size=(2, 5000))
    assert recognised(training, fresh) == 0
    assert recognised(training, training[:50]) == 50
    assert recognised(training, generator.choice(training, 100_000)) == 100_000
    assert recognised(training, np.append(fresh[:500], training[:500])) >= 500


def alarm_rate(values, sizes, runs):
    generator = np.random.default_rng(values)
    draws = ([generator.integers(values, size=size) for size in sizes] for _ in range(runs))
    return np.mean([recognised(*pair) > 0 for pair in draws])


@pytest.mark.parametrize("values", [2, 30, 1000, 10_000, 10**6])
@pytest.mark.parametrize("sizes", [(1000, 1000), (2000, 20), (100, 1000)], ids=str)
def test_honest_discrete_rows_are_not_refused(values, sizes):
    assert alarm_rate(values, sizes, 100) <= 0.01


def test_the_false_alarm_rate_is_its_level_and_a_planted_fault_exceeds_it(monkeypatch):
    monkeypatch.setattr(training_record, "FALSE_ALARM", 0.2)
    assert 0 < alarm_rate(200, (150, 5), 400) <= 0.2
    monkeypatch.setattr(training_record, "chance_of_split_pairs", lambda own, theirs: 0.0)
    assert alarm_rate(200, (150, 5), 400) > 0.2


@pytest.mark.parametrize("size", [2, 4, 5])
def test_the_chances_against_every_split_of_a_small_pool(size):
    pool = np.array([0, 0, 1, 1, 2, 2, 3, 3, 4, 5, 6, 6, 6])
    parted, no_single, bounds = [], [], []
    for held in itertools.combinations(range(len(pool)), size):
        own, theirs = np.delete(pool, held), pool[list(held)]
        parted.append(sum(np.sum(theirs == value) == 1 for value in range(4)))
        no_single.append(not {4, 5} & set(theirs))
        bounds.append(chance_of_split_pairs(own, theirs))
    assert chance_of_no_new_row(own, theirs) == pytest.approx(np.mean(no_single))
    exact = np.mean(np.array(parted)[None] >= np.array(parted)[:, None], axis=1)
    assert np.all(exact <= np.array(bounds) + 1e-12)
    if size >= 4:  # tight where every pair is parted
        assert min(bounds) == pytest.approx(exact.min())


def test_the_hash_ignores_the_type_and_is_the_documented_one():
    row = [[3.0, -0.0, 255.0]]
    weights = struct.unpack("<3Q", hashlib.shake_128(b"jaxbound training rows").digest(24))
    words = struct.unpack("<3I", struct.pack("<3f", 3, 0, 255))
    expected = sum(a * b for a, b in zip(weights, words, strict=True)) % 2**64 >> 32
    for dtype in (np.uint8, np.float32, np.float64):
        assert stored_hashes(np.array(row).astype(dtype)).tolist() == [expected]


def test_the_record_is_four_bytes_a_row_and_keeps_the_references_scales(model):
    assert len(model.training.hash_bytes) == 4 * len(TRAINING)
    np.testing.assert_allclose(model.training.scales, TRAINING.std(axis=0))
    rows = np.array([[0, 5, 250], [3, 5, 10], [9, 5, 0]], np.uint8)
    np.testing.assert_allclose(column_scales(rows), jb.Reference(rows).scales)
