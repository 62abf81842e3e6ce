"""Each kind of check finds its own fault, counts it exactly, and accuses real rows of nothing."""

import json

import numpy as np
import pandas as pd
import pytest

import jaxbound as jb
from jaxbound.stats.shares import binomial_gap
from tests.reports.bookings import DATA, OTHER, TRAINING, changed, check_of

DAY = pd.Timedelta(days=1)
FAULTS = {  # each in its own 50 rows
    ("range", "price"): {"price": -OTHER.price, "total": OTHER.tip - OTHER.price},
    ("form", "guests"): {"guests": 2.5},
    ("form", "tip"): {"tip": 5.001, "total": OTHER.price + 5.001},
    ("form", "start"): {"start": OTHER.start + DAY / 24},
    ("form", "email"): {"email": OTHER.email.str.replace("@", "")},
    ("category", "city"): {"city": "Atlantis"},
    ("category", "city", "state"): {"city": "Reno", "state": "TX"},
    ("order", "start", "end"): {"end": OTHER.start - DAY},
    ("relation", "total"): {"total": OTHER.total + 1},
}
ROWS = {fault: np.arange(50 * i, 50 * i + 50) for i, fault in enumerate(FAULTS)}


@pytest.fixture(scope="module")
def faulty():
    samples = OTHER
    for fault, columns in FAULTS.items():
        samples = changed(samples, ROWS[fault], **columns)
    samples = changed(samples, [597, 598, 599], age=500.0)
    return jb.report(DATA, samples, training=TRAINING)


@pytest.fixture(scope="module")
def sound():
    return jb.report(DATA, OTHER, training=TRAINING, rules=["end > start"])


@pytest.mark.parametrize("fault", FAULTS, ids=" ".join)
def test_a_fault_is_found_counted_and_named(faulty, fault):
    check = check_of(faulty, *fault, variant="pattern" if "email" in fault else None)
    assert {*ROWS[fault]} <= {*check.rows}
    assert len(check.rows) == check.sample_count <= 53
    assert 0 < check.lower < 50 / 600
    assert all(column in check.finding for column in check.columns)
    assert f"{check.sample_count} of 600 samples" in check.finding
    assert f"{check.data_count} of 600 real rows" in check.finding
    assert check.examples[0].startswith("sample ")
    (finding,) = (f for f in faulty.findings if check in [own.check for own in (f, *f.joined)])
    assert check.finding in finding or (fault[0], finding.kind) == ("relation", "relation")


def test_the_counts_are_those_of_pandas(faulty):
    check = check_of(faulty, "range", "total")
    assert check.data_count == (~DATA.total.between(*TRAINING.total.agg(["min", "max"]))).sum()


def test_a_count_short_of_proof_is_shown_and_marked(faulty):
    check = check_of(faulty, "range", "age")
    assert {597, 598, 599} <= {*check.rows}
    assert check.lower == 0
    assert "not proved" in check.finding


def test_delta_is_divided_among_the_kinds_and_then_their_members(faulty):
    shares = {s.claim.split(" / ")[-1]: s for s in faulty.shares if s.claim.startswith("checks")}
    assert len({share.delta for share in shares.values()}) == 1
    assert sum(share.delta for share in faulty.shares) <= faulty.delta * (1 + 1e-12)
    for check in faulty.checks:
        members = sum(other.kind == check.kind for other in faulty.checks)
        counts = check.sample_count, check.num_samples, check.data_count, check.num_data
        assert check.lower == max(0, binomial_gap(*counts, shares[check.kind].delta / members))


def test_real_rows_are_accused_of_nothing(sound):
    kinds = {"range", "form", "category", "order", "relation", "repeat", "rule"}
    assert {check.kind for check in sound.checks} == kinds
    assert not sound.findings
    assert not any("groups=" in note for note in sound.notes)
    assert sound.gate(strict=True) == "pass"


def test_the_samples_do_not_change_the_events(faulty, sound):
    def events(report):
        return {(c.event, c.data_count) for c in report.checks if c.kind != "rule"}

    assert events(faulty) == events(sound)


def test_the_record_is_strict_json_with_no_identifier(faulty):
    record = json.dumps([check.to_dict() for check in faulty.checks], allow_nan=False)
    assert "example.com" not in record
    check = check_of(faulty, "form", "email", variant="pattern")
    assert "example.com" in check.revealed_examples[0]
    assert faulty.gate(strict=True) == "fail"


def test_a_constant_identifier_is_a_finding_without_training_rows():
    rng = np.random.default_rng(0)
    zips = [f"{code:05}" for code in rng.choice(10**5, 600, replace=False)]
    data = pd.DataFrame({"zip": zips, "age": DATA.age})
    report = jb.report(data, pd.DataFrame({"zip": "00000", "age": OTHER.age}))
    assert check_of(report, "form", "zip", variant="variety").lower > 0.9
    assert report.gate(strict=True) == "fail"


def test_products_and_curves_are_relations_and_odd_values_do_no_harm():
    def table(seed, count=600):
        rng = np.random.default_rng(seed)
        a, b, x = rng.uniform(1, 9, (3, count))
        oslo = pd.date_range("2024-01-01", periods=366, tz="Europe/Oslo")
        return pd.DataFrame(
            {"a": a, "b": b, "product": a * b, "x": x, "curve": np.abs(x - 5)}
            | {"huge": rng.choice([-1e308, 1e308, np.inf, np.nan], count), "empty": np.nan}
            | {"day": rng.choice(oslo, count), "big": 2**60 + rng.integers(50, size=count)}
        )

    other = table(2)
    samples = changed(other, range(90), product=other["product"] * 1.01, curve=other.curve + 2.5)
    samples = changed(samples, range(50), day=other.day + DAY / 8, big=2**60 + 50)
    report = jb.report(table(1), samples, training=table(0, 1000))
    assert {*check_of(report, "relation", "product").columns} == {"product", "a", "b"}
    assert check_of(report, "relation", "product").rows.tolist() == [*range(90)]
    assert check_of(report, "relation", "curve").proved
    assert check_of(report, "form", "day").rows.tolist() == [*range(50)]
    assert check_of(report, "range", "big").rows.tolist() == [*range(50)]


def test_rows_in_groups_get_a_note_unless_the_groups_are_given():
    data = DATA[["age", "price"]].assign(ward=np.arange(600) // 10)
    samples = OTHER[["age", "price"]]
    note = "'ward' come in long runs"
    wards = np.random.default_rng(0).integers(60, size=600)
    assert note in " ".join(jb.report(data, samples.assign(ward=wards)).notes)
    assert note not in " ".join(jb.report(data, samples, groups="ward").notes)


def test_equal_columns_with_infinities_still_have_their_relation():
    data, samples, training = (
        frame[["age"]].assign(far=frame.tip.mask(frame.guests == 1, np.inf), same=lambda f: f.far)
        for frame in (DATA, OTHER, TRAINING)
    )
    report = jb.report(data, samples.assign(same=samples.far + 1), training=training)
    assert check_of(report, "relation", "same").lower > 0.7
