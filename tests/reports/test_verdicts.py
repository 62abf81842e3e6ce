"""Tables that must not pass the gate, and statements that must not claim more than is proved."""

import numpy as np
import pandas as pd
import pytest

import jaxbound as jb
from jaxbound.reports.classes import matched_samples
from jaxbound.tables.typed import Subset

ROWS = 1600


def bookings(seed, count=ROWS):
    rng = np.random.default_rng(seed)
    start = rng.integers(1000, size=count)
    price = rng.gamma(2, 200, count).astype(int) + 1
    return pd.DataFrame({"start": start, "end": start + rng.integers(1, 4, count), "price": price})


TRAINING, DATA, OTHER = map(bookings, range(3))


def first(frame, share):
    return frame.index < share * len(frame)


def proved(report):
    return {(check.kind, *sorted(check.columns)) for check in report.checks if check.proved}


@pytest.mark.slow
def test_an_undecided_gate_forecasts_the_rows_that_decide_it():
    small = jb.report(DATA[:500], OTHER[:500], training=TRAINING)
    outcome = small.gate(0.15).outcomes[0]
    assert (small.gate(0.15), small.gate(outcome.could_pass)) == ("undecided", "pass")
    assert f"about {outcome.rows_needed:,} rows a side" in outcome.reason
    rows = int(1.5 * outcome.rows_needed)
    assert 500 < outcome.rows_needed < 2000
    large = jb.report(bookings(3, rows), bookings(4, rows), training=TRAINING)
    assert (large.gate(0.15, strict=True), large.grade) == ("pass", "good")


def test_rows_that_end_before_they_start_hold_max_share():
    found = jb.report(DATA, OTHER.assign(end=2 * OTHER.start - OTHER.end), training=TRAINING)
    assert found.worst_share[1] < 0.2
    assert (found.gate(0.2), found.gate(0.2, ignore_detection=True)) == ("undecided", "pass")
    assert "of the rows wrong" in found.gate(0.2).reasons[0]
    assert ("order", "end", "start") in proved(found)


def test_a_few_copies_negative_prices_and_reversed_dates_are_each_named():
    samples = OTHER.assign(
        price=OTHER.price.mask(first(OTHER, 0.03), -OTHER.price),
        end=OTHER.end.mask(first(OTHER, 0.15), OTHER.start - 1),
    )
    found = jb.report(DATA, pd.concat([samples[:-48], TRAINING[:48]]), training=TRAINING)
    assert {("range", "price"), ("order", "end", "start")} <= proved(found)
    assert (found.gate(), found.gate(copying="near"), found.grade) == ("fail", "fail", "wrong")
    assert "training rows" in found.summary


def test_a_model_that_was_fitted_before_the_split_holds_the_gate():
    rng = np.random.default_rng(0)
    training, data = np.split(table := rng.normal(size=(1200, 6)), [600])
    samples = (table + 0.01 * rng.normal(size=table.shape))[::2]
    with pytest.warns(jb.CertificateWarning, match="before the split"):
        found = jb.report(data, samples, training=training)
    assert (found.gate(1, copying="ignore"), found.assurances) == ("undecided", ())
    assert found.gate(1) != "pass"
    assert not any("identical" in warning for warning in found.warnings)


def test_addresses_from_the_training_rows_fail_and_are_not_shown():
    training, data = (
        frame.assign(mail=[f"{letter}{i}@example.org" for i in range(ROWS)])[:400]
        for frame, letter in ((TRAINING, "t"), (DATA, "d"))
    )
    found = jb.report(data, OTHER[:400].assign(mail=training.mail), training=training)
    assert found.gate(1) == found.gate(strict=True) == "fail"
    assert "@example" not in f"{found}{found.to_dict()}"


def test_halves_among_integers_and_one_broken_rule():
    samples = OTHER[:400].assign(price=OTHER.price + 0.5)
    found = jb.report(DATA[:400], samples, training=TRAINING)
    assert ("form", "price") in proved(found)
    assert found.gate(0.5) == "undecided"

    samples = OTHER[:400].assign(end=OTHER.end.mask(OTHER.index == 7, OTHER.start))
    found = jb.report(DATA[:400], samples, training=TRAINING, rules=["end > start"])
    assert (found.findings, found.gate(strict=True), found.gate(0.5)) == ((), "fail", "pass")
    assert "a count, not a proof" in found.gate(strict=True).reasons[-1]
    assert "1 of the samples break the rule end > start" in found.summary


@pytest.mark.slow
def test_a_shuffled_rare_label_shows_in_utility():
    rng = np.random.default_rng(0)
    training, data, other = (
        pd.DataFrame({"x": x, "rare": x + rng.normal(size=ROWS) > 2.7})
        for x in rng.normal(size=(3, ROWS))
    )
    samples = {"good": other, "bad": other.assign(rare=rng.permutation(other.rare))}
    good, bad = map(jb.report(data, samples, training=training, target="rare").get, samples)
    assert (good.gate(min_utility=0.8, strict=True), bad.gate(min_utility=0.8)) == ("pass", "fail")
    assert bad.gate(strict=True) != "pass"
    assert bad.grade != "good"
    assert "an estimate, not a proof" in bad.gate(min_utility=0.8).reasons[-1]


def test_an_unexamined_column_is_part_of_the_verdict():
    zips = [f"{code:05}" for code in np.random.default_rng(0).permutation(99_999)[:1200]]
    data, samples = DATA[:600].assign(zip=zips[:600]), OTHER[:600].assign(zip=zips[600:])
    found = jb.report(data, {"fresh": samples, "constant": samples.assign(zip="10001")})
    fresh, constant = found["fresh"], found["constant"]
    assert (fresh.findings, fresh.gate(0.5), fresh.grade) == ((), "undecided", "inconclusive")
    assert "Not examined: the column zip" in fresh.summary
    assert "exclude=" in fresh.gate(0.5).reasons[0]
    assert (constant.findings[0].subject, constant.gate(0.5)) == (("zip",), "undecided")
    assert jb.report(data, samples, exclude=["zip"]).gate(0.5) == "pass"


def test_durations_that_are_all_zero_do_not_pass():
    seconds = np.random.default_rng(0).integers(10**6, size=400)
    data = pd.DataFrame({"took": pd.to_timedelta(seconds, "s"), "price": DATA.price[:400]})
    found = jb.report(data, data.assign(took=pd.Timedelta(0), price=OTHER.price))
    assert found.gate(0.5) != "pass"
    assert found.findings[0].subject == ("took",)


def test_keeping_rare_categories_is_not_called_copying():
    rng = np.random.default_rng(0)
    training, data = (pd.DataFrame({"zip": rng.integers(1500, size=1000)}) for _ in range(2))
    samples = training.sample(1000, replace=True, random_state=0)
    training, data, samples = (
        frame.assign(u=rng.random(1000), v=rng.random(1000)) for frame in (training, data, samples)
    )
    found = jb.report(data, samples, training=training, types={"zip": "category"})
    assert found.copying.copied
    assert "lie near training rows more often than real rows do" in found.summary
    assert "copied" not in str(found)


def test_samples_of_a_class_that_the_data_lack_are_counted_and_hold_the_gate():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 400, 1))
    found = jb.report(x, y, by=(rng.integers(2, size=400), np.arange(400) % 4))
    assert found.unknown_classes == {"2": 100, "3": 100}
    assert "Not examined: 200 of the samples" in found.summary
    assert all("200 of the samples" in line for line in found.assurances if line.part == "class")
    assert (found.gate(0.9), found.gate(max_distance=9)) == ("undecided",) * 2


def test_models_go_by_estimate_and_none_leads_without_proof():
    good, zeros = OTHER[["price"]], pd.DataFrame({"price": [300] * 5})
    found = jb.report(DATA[["price"]], {"few": zeros, "good": good})
    assert ([*found], found.leader) == (["good", "few"], None)
    assert found.summary.startswith("No model is proved to lead")
    assert "best first" not in str(found)
    found = jb.report(DATA[["price"]], {"far": good + 900, "good": good})
    assert found.summary.startswith("good is proved to lead")


def test_few_rows_assure_nothing_and_say_how_many_would():
    training, data, other = np.split(np.random.default_rng(0).normal(size=(420, 6)), [280, 350])
    found = jb.report(data, other, training=training)
    assert (found.assurances, found.grade, found.gate()) == ((), "inconclusive", "undecided")
    assert "too few rows to tell" in found.summary
    assert f"about {found.copying.rows_needed} held-out rows would do" in str(found)
    assert all("rows a side would prove" in line for line in found.inconclusive[:3])


def test_a_report_on_images_cites_the_part_that_proved_the_difference():
    data, samples = np.random.default_rng(0).integers(100, size=(2, 75, 6, 8), dtype=np.uint8)
    found = jb.report(data, samples + 20)
    assert (found.distance.lower, found.distance.differs, found.assurances) == (0, True, ())
    assert "classifier" in found.summary
    assert "at most" not in found.summary
    assert "images of data" in str(found)
    assert found.findings[-1].endswith("differ; more rows are needed to say by how much.")


def test_a_rare_new_category_is_in_the_notes():
    data = pd.DataFrame({"shop": ["north", "south"] * 100})
    found = jb.report(data, data.assign(shop=data.shop.mask(data.index == 0, "east")))
    assert any("Only the samples have east" in note for note in found.notes)


@pytest.mark.slow
def test_utility_counts_from_a_constant_and_not_from_zero():
    rng = np.random.default_rng(0)
    training, data, other = (
        pd.DataFrame({"x": x, "band": np.select([x > 1.9, x < -1.9], ["high", "low"], "usual")})
        for x in rng.normal(size=(3, ROWS))
    )
    shuffled = other.assign(band=rng.permutation(other.band))
    found = jb.report(data, shuffled, training=training, target="band")
    assert found.utility.synthetic > 0.9 * found.utility.real
    assert (found.gate(min_utility=0.5), found.loses_utility) == ("fail", True)


@pytest.mark.slow
def test_a_constant_identifier_is_not_said_to_make_more_rows_wrong_than_it_does():
    rng = np.random.default_rng(0)
    mails = np.array([f"u{code:x}@x.org" for code in rng.integers(10**9, size=2 * ROWS)], object)
    mails[rng.random(2 * ROWS) < 0.04] = "no@x.org"
    training, data = TRAINING.assign(mail=mails[:ROWS]), DATA.assign(mail=mails[ROWS:])
    found = jb.report(data, OTHER.assign(mail="no@x.org"), training=training)
    assert 0.8 < max(check.wrong_share for check in found.checks) < 0.96  # the total variation
    assert "a check of mail proves at least" in found.gate(0.2).reasons[0]


def test_strict_is_held_by_many_samples_in_classes_that_the_data_lack():
    labels = np.arange(400) % 2
    many, one = np.arange(400) % 4, np.r_[2, labels[1:]]
    samples = {"many": OTHER[:400], "one": OTHER[:400]}
    found = jb.report(DATA[:400], samples, by=(labels, {"many": many, "one": one}))
    assert [found[name].gate(strict=True, copying="ignore") for name in samples] == [
        "undecided",
        "pass",
    ]


@pytest.mark.slow
def test_no_model_leads_under_a_warning():
    with pytest.warns(jb.CertificateWarning):
        found = jb.report(DATA, {"replay": DATA, "far": OTHER + 1000})
    assert (found.relation("replay", "far"), found.leader) == ("closer", None)
    assert "A warning puts this in doubt" in found.ranking


def test_sorted_files_are_not_matched_by_position():
    """Each half would hold just the ranks that the other lacks, which widens their difference."""
    values = np.arange(400.0)
    sides = [Subset([values], np.arange(400), labels=np.zeros(400))] * 2
    partners = matched_samples(*sides, "samples", np.random.default_rng(0))
    assert sorted(partners) == [*range(400)]
    assert abs(np.corrcoef(partners, values)[0, 1]) < 0.2


def test_a_check_that_most_rows_fail_comes_before_a_slightly_faulty_column():
    price = OTHER.price.mask(first(OTHER, 0.2), 7)
    found = jb.report(DATA, OTHER.assign(price=price, end=OTHER.start - 1), training=TRAINING)
    assert found.columns["price"].lower > 0
    assert (found.findings[0].part, {*found.findings[0].subject}) == ("check", {"start", "end"})
