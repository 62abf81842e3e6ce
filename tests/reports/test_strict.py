"""With no option, a strict gate passes sound samples and nothing that should not be sent."""

import numpy as np
import pandas as pd
import pytest

import jaxbound as jb
from jaxbound.reports.claims import Finding, _same_rows
from jaxbound.reports.counting import identifiers
from jaxbound.reports.inputs import unrounding
from jaxbound.stats.shares import binomial_gap


def people(seed, count=500):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "email": [f"u{code:x}@mail.org" for code in rng.integers(10**12, size=count)],
            "age": rng.integers(17, 90, count),
            "hours": rng.normal(70, 25, count).clip(1, 99).round(),
            "sex": rng.choice(["Male", "Female"], count),
            "price": rng.gamma(2, 200, count).round(2),
        }
    )


TRAINING, DATA, OTHER = map(people, range(3))


def first(count, **columns):
    new = OTHER.assign(**columns)
    return pd.concat([new[:count], OTHER[count:]])


SPOILED = {
    "verbatim": (pd.concat([TRAINING[:6].assign(email=OTHER.email), OTHER[6:]]), "equal real rows"),
    "one copy": (first(1, **DATA.drop(columns="email")), "no two real rows are equal"),
    "held-out addresses": (OTHER.assign(email=DATA.email), "have a real row's email"),
    "huge": (first(4, price=-1e9), "price more than 100 times"),
    "negative": (first(4, age=-3), "age below 0"),
    "past a cap": (first(4, hours=400), "hours beyond an end"),
    "misspelt": (first(4, sex="Mle"), "sex that no real row has (Mle)"),
    "twice": (pd.concat([OTHER, OTHER[:60]]), "60 of the samples are duplicates"),
}


@pytest.fixture(scope="module")
def spoiled():
    samples = {name: rows for name, (rows, _) in SPOILED.items()}
    return jb.report(DATA, samples | {"sound": OTHER}, training=TRAINING, max_rows=200)


@pytest.mark.parametrize("name", SPOILED)
def test_a_counted_fact_heads_the_report_and_holds_the_gate(spoiled, name):
    report, leak = spoiled[name], name in ("verbatim", "held-out addresses")
    gate = report.gate(strict=True)
    assert (gate, report.leaks) == ("fail" if leak else "undecided", leak)
    assert report.grade != "good"
    assert SPOILED[name][1] in report.summary and SPOILED[name][1] in gate.reasons[-1]
    assert "not a proof" in gate.reasons[-1]


def test_leaking_generators_come_last_and_are_marked(spoiled):
    assert spoiled["sound"].gate(strict=True) == "pass"
    assert {*[*spoiled][-2:]} == {"verbatim", "held-out addresses"}
    assert spoiled.summary.startswith("Real rows or identifiers leak from")
    chart = spoiled._repr_html_().partition("jb-ranked")[2].partition('jb-ranked">')[2]
    assert chart.partition("</table>")[0].count("leaks real data") == 2
    assert spoiled["verbatim"].gate(max_share=1) == "undecided"  # no gate passes a counted leak
    assert spoiled["verbatim"].gate(strict=True, copying="ignore") == "pass"


@pytest.mark.slow
def test_an_undecided_gate_names_the_option_that_settles_it():
    copy = jb.report(DATA, TRAINING)
    assert (
        copy.gate(strict=True) == "undecided" and "training=" in copy.gate(strict=True).reasons[0]
    )
    assert copy.gate(strict=True, copying="ignore") == "pass"

    few = jb.report(DATA[:63], OTHER[:63], training=TRAINING).gate(strict=True, copying="ignore")
    assert few == "undecided" and "200 rows a side" in few.reasons[0]

    weights = np.random.default_rng(0).normal(70, 9, (3, 500)) * [[1], [0.4], [1]]
    data, samples, training = (
        rows.assign(weight=[f"{value:.3f} kg" for value in own])
        for rows, own in zip((DATA, OTHER, TRAINING), weights, strict=True)
    )
    gate = jb.report(data, samples, training=training).gate(strict=True)
    assert gate == "undecided" and "types=" in gate.reasons[-1]


def test_serial_numbers_and_placeholders_are_no_leak_and_short_codes_may_be_chance():
    def found(real, samples):
        sides = (np.array([*map(str, side)], object) for side in (real, samples))
        return [(fact.count, fact.fails) for fact in identifiers("id", *sides)]

    long = np.random.default_rng(0).integers(10**8, 10**9, 600)
    assert found(long[:300], long[298:]) == [(2, True)]
    assert found(long[:300] % 10**4, long[298:] % 10**4)[0][1] is False
    assert found((f"P{i:04}" for i in range(300)), ["P0007", "P0900"]) == []
    assert found(long[:300] % 5000, range(1, 301)) == []
    assert found([*long[:300], *["none"] * 40], [*long[300:], "none"]) == []


@pytest.mark.slow
def test_an_erased_subgroup_is_a_finding_by_its_cell():
    rng = np.random.default_rng(0)
    data, samples, training = (
        pd.DataFrame({"group": np.where(a < 0.06, "few", "many"), "rich": b < 0.14})
        for a, b in rng.random((3, 2, 5000))
    )
    samples.loc[samples.group == "few", "rich"] = False
    report = jb.report(data, samples, training=training, max_rows=300)
    pair, erased = report.pairs["group", "rich"], ((data.group == "few") & data.rich).sum()
    assert 0 < binomial_gap(erased, 5000, 0, 5000, 0.05 / 6 / (8 * 16)) <= pair.lower < 0.06 * 0.14
    assert "group is few and rich is true" in report.findings[0]


def visits(seed, patients=100, each=10):
    rng = np.random.default_rng(seed)
    own = np.repeat(rng.normal(size=(patients, 2)), each, axis=0)
    frame = pd.DataFrame(own + rng.normal(0, 0.3, own.shape), columns=["bp", "pulse"])
    ids = np.repeat(rng.choice(10**9, patients), each)
    return frame.assign(patient_id=ids).sample(frac=1, random_state=seed)


@pytest.mark.slow
def test_a_visible_key_groups_the_rows_and_its_intervals_hold_both_readings():
    data, samples = visits(0), visits(1)
    plain, found, stated = (
        jb.report(data, samples, groups=groups) for groups in (False, None, "patient_id")
    )
    assert plain.findings and not found.findings
    assert "grouped by 'patient_id'" in found.notes[0]
    for name, column in found.columns.items():
        assert column.upper == max(plain.columns[name].upper, stated.columns[name].upper)
    moved = jb.report(data, samples.assign(bp=samples.bp + 2))
    assert moved.findings[0].subject == ("bp",)


@pytest.mark.slow
def test_other_real_days_have_no_finding():
    def weather(seed, days):
        hours = visits(seed, 60, 24).rename(columns={"patient_id": "date"})
        dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")
        return hours.assign(date=dates[hours.date.factorize()[0]])

    days = np.random.default_rng(0).permutation(366)
    found = jb.report(weather(0, days[:60]), weather(1, days[60:120]))
    assert (found.findings, found.subject.grouped, "date" in found.columns) == ((), True, True)


@pytest.mark.slow
@pytest.mark.parametrize("groups", [None, "email"])
def test_addresses_that_repeat_still_leak(groups):
    data, training = (f.assign(email=np.repeat(f.email[:50], 10).array) for f in (DATA, TRAINING))
    found = jb.report(data, OTHER.assign(email=training.email), training=training, groups=groups)
    assert found.gate(strict=True) == "fail" and "@mail" not in f"{found}{found.to_dict()}"
    assert "email" in found.summary.partition("do not share")[0]


@pytest.mark.slow
def test_samples_whose_groups_are_unlike_the_datas():
    data, samples = visits(0, 300, 3), visits(1, 300, 3)
    garbage = pd.DataFrame({"bp": np.arange(3600.0), "pulse": 0.0, "patient_id": 0})
    with pytest.warns(jb.CertificateWarning, match="301 of the 4,500 rows"):
        found = jb.report(data, pd.concat([samples, garbage]), groups="patient_id")
    assert found.gate(1) == "undecided"
    uneven = data[(data.bp > 0) | ~data.patient_id.duplicated()]
    fresh = jb.report(uneven, samples.assign(patient_id=range(900)), groups="patient_id")
    assert any("differ in size" in part for part in fresh.leaves_out)


@pytest.mark.slow
def test_the_training_rows_are_a_control_on_the_split():
    def quarter(seed, start):
        days = np.random.default_rng(seed + 9).integers(90, size=500)
        when = pd.Timestamp(start) + pd.to_timedelta(days, "D") + pd.to_timedelta(range(500), "s")
        return people(seed)[["age", "price"]].assign(when=when)

    training, later = quarter(0, "2024-01-01"), quarter(2, "2024-04-01")
    samples = {"later": later, "earlier": quarter(3, "2024-01-01"), "copy": training}
    samples["wrong"] = later.assign(age=later.age + 40)
    found = jb.report(quarter(1, "2024-04-01"), samples, training=training)
    assert "training and held-out rows differ in when" in found["later"].summary
    assert (found["later"].findings, found["later"].warnings) == ((), ())
    gate = found["later"].gate(strict=True)
    assert gate == "undecided" and 'copying="ignore"' in gate.reasons[0]
    assert found["later"].gate(strict=True, copying="ignore") == "pass"
    assert (found["earlier"].findings, found["earlier"].gate(strict=True)) == ((), "undecided")
    assert found["copy"].leaks and found["wrong"].columns["age"].lower > 0.3


@pytest.mark.slow
def test_sorted_files_give_no_near_copies():
    rng = np.random.default_rng(0)
    data, samples, training = (np.sort(rng.random((n, 1)), 0) for n in (3000, 200_000, 200_000))
    assert jb.report(data, samples, training=training, max_rows=200).findings == ()


@pytest.mark.slow
def test_the_swapped_check_keeps_its_share_of_delta():
    ages = [frame[["age", "price"]] for frame in (DATA, OTHER, TRAINING)]
    for shift in (0, 500):  # a split that is not random leaves the check out
        found = jb.report(*ages[:2], training=ages[2] + shift)
        (share,) = (share for share in found.shares if share.claim == "checks / repeat")
        assert (share.count, sum(c.kind == "repeat" for c in found.checks)) == (3, 3 - bool(shift))


def test_findings_on_the_same_rows_are_one():
    data, samples, training = (
        f[["age", "price"]].assign(total=f.age * f.price) for f in (DATA, OTHER, TRAINING)
    )
    samples.loc[:59, "total"] *= 1.1
    found = jb.report(data, samples, training=training)
    assert sum(check.proved for check in found.checks) >= 3
    (finding,) = (finding for finding in found.findings if finding.part == "check")
    assert "total = age × price" in finding


@pytest.mark.slow
def test_repeats_that_chance_gives_are_low_variety_and_copies_have_matches():
    def sparse(seed, empty):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame({"day": rng.integers(150, size=1000), "x": rng.random(1000)})
        frame = frame.assign(site=rng.choice([*"abc"], 1000), y=rng.random(1000))
        frame.loc[rng.random(1000) < empty, ["x", "y"]] = np.nan
        return frame

    data, samples, training = sparse(0, 0.05), sparse(1, 0.05), sparse(2, 0.05)
    empty = training[training.x.isna()].sample(300, replace=True, random_state=0)
    low = pd.concat([empty.assign(site=samples.site[:300].array), samples[300:]])
    entries = {"low": low, "copies": pd.concat([training.dropna()[:40], samples[40:]])}
    found = jb.report(data, entries, training=training)
    assert not found["low"].leaks and "are copied" not in str(found["low"])
    assert "variety" in str(found["low"])
    assert "look at the matches" in found["copies"].summary
    assert {*range(40)} <= {match.sample for match in found["copies"].copying.matches}


@pytest.mark.slow
def test_a_few_near_copies_are_not_said_to_be_more_than_real_rows_have():
    rng = np.random.default_rng(0)
    real, samples = rng.random((3000, 6)), rng.random((2000, 6))
    real[2000:2240] = real[:240] + rng.normal(0, 1e-3, (240, 6))  # 24% of the held-out rows
    samples[:48] = real[300:348] + rng.normal(0, 1e-3, (48, 6))  # 2.4% of the samples
    real[:240], real[2000:2240] = np.split(rng.permutation(real[np.r_[:240, 2000:2240]]), 2)
    found = jb.report(real[2000:], samples, training=real[:2000])
    assert found.copying.copied and not any(check.proved for check in found.checks)
    assert "than chance allows" in found.summary and "than real rows" not in found.summary


@pytest.mark.parametrize(("columns", "joined"), [("abc", True), ("cab", False)])
def test_a_pair_is_joined_to_a_relation_only_if_it_has_the_predicted_column(columns, joined):
    check = jb.Check("relation", "", (*columns,), "", 0, 9, 9, 9, 0.5, np.arange(9))
    pair, relation = Finding("", "pair", (*"ab",)), Finding("", "check", (*columns,), check=check)
    assert _same_rows(pair, relation) == joined


def test_rounding_in_the_last_bit_is_no_difference():
    data, samples = (f[["price"]].assign(fee=(f.age % 3 * 2 + 1) / 10) for f in (DATA, OTHER))
    entries = {"sum": samples.assign(fee=samples.fee + 0.3 - 0.3), "single": samples.astype("f4")}
    found = jb.report(data, entries | {"off": samples.assign(fee=samples.fee + 1e-5)})
    assert [bool(found[name].findings) for name in ("sum", "single", "off")] == [False, False, True]
    assert found["sum"].gate(strict=True, copying="ignore") == "pass"
    crowded, others = np.random.default_rng(0).random((2, 10**5))
    assert np.mean(unrounding(crowded, "number")(others) != others) < 0.001


def test_month_first_samples_of_day_first_data_are_a_finding_of_form():
    days = [
        pd.Timestamp("2023-01-01") + pd.to_timedelta(f.price // 1 % 365, "D") for f in (DATA, OTHER)
    ]
    data, samples = (
        own.dt.strftime(form).to_frame("day")
        for own, form in zip(days, ("%d/%m/%Y", "%m/%d/%Y"), strict=True)
    )
    assert "form" in {finding.kind for finding in jb.report(data, samples).findings}


@pytest.mark.slow
def test_utility_does_not_depend_on_the_targets_unit():
    def scores(unit):
        data, samples = (f[["age"]].assign(y=(f.age + f.price / 50) * unit) for f in (DATA, OTHER))
        found = jb.report(data, samples, target="y").utility
        return found.real, found.synthetic

    assert scores(1e300) == pytest.approx(scores(1), abs=0.01)
