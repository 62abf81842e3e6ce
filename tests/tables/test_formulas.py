"""Whatever a model draws, the rows that are kept have the table's formulas, orders and pairs."""

import json

import numpy as np
import pandas as pd
import pytest

from jaxbound.tables.encoding import Encoding, fit_encoding

N = 600
RNG = np.random.default_rng(0)
BASE = pd.DataFrame({"a": RNG.integers(0, 9000, N) / 100, "b": RNG.integers(1, 30, N)})
DAYS = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(366, size=N), "D"))
GAPS = RNG.random(N) < 0.2


def drawn(frame, count=1500, **options):
    """Return the saved encoding, and the rows that it keeps of pure noise."""
    record = json.dumps(fit_encoding(frame, **options).to_dict(), allow_nan=False)
    encoding = Encoding.from_dict(json.loads(record))
    noise = np.random.default_rng(1).normal(size=(count, encoding.domain.size))
    broken = np.any([np.zeros(count), *encoding.broken(noise).values()], axis=0)
    samples = encoding.decode(noise[~broken])
    assert len(samples) > count / 10 and samples.dtypes.equals(frame.dtypes)
    return encoding, samples


ARITHMETIC = {
    "c = a + b": lambda t: (t.a + t.b).round(2),
    "c = a × b": lambda t: t.a * t.b,
    "c = a / b": lambda t: t.a / t.b,
    "c = 1.25 × a × b": lambda t: (1.25 * t.a * t.b).round(4),
    "c = a / b / b": lambda t: (t.a / t.b**2).round(7),
    "c = 1.8 × a − 2 × b + 32": lambda t: (1.8 * t.a - 2 * t.b + 32).round(1),
}


@pytest.mark.parametrize("words", ARITHMETIC)
def test_arithmetic_is_computed(words):
    rule = ARITHMETIC[words]
    encoding, samples = drawn(BASE.assign(c=rule, other=RNG.normal(size=N)))
    assert [*map(str, encoding.formulas)] == [words] and encoding.domain.size == 3
    wrong = ~np.isclose(samples.c, rule(samples), 1e-12)
    assert wrong.mean() <= 0.02 * ("1.8" in words)  # a tie may be rounded either way
    np.testing.assert_allclose(samples.c, rule(samples), atol=0.1001)


def test_a_formula_that_one_row_breaks_is_learnt_and_so_is_any_on_request():
    frame = BASE.assign(c=BASE.a + BASE.b)
    assert not fit_encoding(frame, derive=False).formulas
    frame.loc[7, "c"] += 3
    assert not fit_encoding(frame).formulas


def test_formulas_build_on_each_other():
    def priced(t):
        net = (t.room.map({"x": 80.5, "y": 99.0, "z": 120.25}) * t.b).round(2)
        return t.assign(rate=net / t.b, net=net, gross=(net + t.a).round(2))

    _, samples = drawn(priced(BASE.assign(room=RNG.choice([*"xyz"], N))).round(2))
    pd.testing.assert_frame_equal(samples, priced(samples))


@pytest.mark.parametrize("case", ["missing", "zero", "known anyway", "gaps of its own"])
def test_missing_inputs_behave_as_in_the_training_rows(case):
    frame = BASE.assign(a=BASE.a.mask(GAPS & (case != "gaps of its own")))
    total = {
        "missing": frame.a + frame.b,
        "zero": frame.a.fillna(0) + frame.b,
        "known anyway": BASE.a + BASE.b,
        "gaps of its own": (frame.a + frame.b).mask(GAPS),
    }[case]
    _, t = drawn(frame.assign(c=total.round(2)))
    lacks = t.a.isna()
    assert (t.c - t.a - t.b).abs().max() < 1e-9
    assert t.c[~lacks].isna().any() == (case == "gaps of its own")
    assert t.c[lacks].isna().sum() == lacks.sum() * (case == "missing")
    assert case != "zero" or (t.c == t.b)[lacks].all()


@pytest.mark.parametrize("zone", [None, "Europe/Oslo"])
def test_an_end_is_its_start_and_its_nights(zone):
    end = DAYS + pd.to_timedelta(BASE.b, "D")
    dates = {"start": DAYS.dt.tz_localize(zone), "end": end.dt.tz_localize(zone)}
    encoding, t = drawn(pd.DataFrame(dates | {"nights": BASE.b}))
    assert str(encoding.formulas[0]) == "end = start + 86400 × nights"
    assert ((t.end.dt.tz_localize(None) - t.start.dt.tz_localize(None)).dt.days == t.nights).all()


def test_parts_of_a_date_follow_it_on_the_clocks_that_they_were_read_from():
    def with_parts(t):
        local = t["at"].dt.tz_convert("America/New_York").dt
        return t.assign(
            hour=local.hour, day=local.day, month=local.month_name(), on=local.day_name()
        )

    hours = DAYS + pd.to_timedelta(RNG.integers(6, 22, N), "h")
    at = hours.dt.tz_localize("America/New_York").dt.tz_convert("UTC")
    _, samples = drawn(with_parts(pd.DataFrame({"at": at})))
    pd.testing.assert_frame_equal(samples, with_parts(samples))
    assert samples.hour.between(6, 21).all() and len(samples) > 1400


def test_a_look_up_of_two_keys_has_only_common_entries_and_bears_a_slip():
    count = 3000
    frame = pd.DataFrame({"from": RNG.choice([*"ab"], count), "to": RNG.choice([*"stuvwx"], count)})
    frame.loc[frame["from"] + frame.to == "ax", "to"] = "w"
    frame.loc[:2, ["from", "to"]] = "a", "x"
    miles = {a + b: int(RNG.integers(100, 5000)) for a in "ab" for b in "stuvwx"}
    frame["miles"] = (frame["from"] + frame.to).map(miles)
    frame.loc[99, "miles"] += 1
    encoding, samples = drawn(frame)
    assert samples.miles.equals((samples["from"] + samples.to).map(miles))
    assert str(miles["ax"]) + ".0" not in json.dumps(encoding.to_dict())
    assert set(samples.miles) == set(miles.values()) - {miles["ax"]}


def test_a_note_counts_the_rows_that_a_look_up_overrules():
    frame = pd.DataFrame({"city": [*"abcd"] * 1000, "country": [*"xxyy"] * 1000})
    frame.loc[0, "country"] = "y"
    assert fit_encoding(frame).notes == (
        "computed, not learnt: country is looked up from city, though 1 training row had another "
        "value",
    )


def test_orders_and_impossible_pairs_are_kept_and_independent_columns_are_free():
    sex, low = RNG.choice(["f", "m"], N), RNG.normal(size=N)
    ward = np.where(sex == "f", RNG.choice([*"abc"], N), RNG.choice([*"bcd"], N))
    frame = pd.DataFrame({"sex": sex, "ward": ward, "low": low, "high": low + RNG.random(N)})
    _, t = drawn(frame)
    assert (t.low < t.high).all() and set(t.sex + t.ward) == set(frame.sex + frame.ward)
    free = frame.apply(RNG.permutation).assign(town=RNG.choice([*"abcdefghijklmnopqrstuvwxyz"], N))
    assert not fit_encoding(free).has_rules


def test_calibration_gives_zeros_gaps_and_categories_their_fractions():
    count, rng = 4000, np.random.default_rng(2)
    frame = pd.DataFrame(
        {
            "gain": np.where(rng.random(count) < 0.95, 0, rng.lognormal(8, 1, count).round()),
            "size": np.where(rng.random(count) < 0.1, np.nan, rng.normal(size=count)),
            "kind": rng.choice([*"abc"], count, p=[0.6, 0.37, 0.03]),
            "town": rng.choice([f"t{n}" for n in range(20)], count),
        }
    )
    encoding = fit_encoding(frame)
    pilot, later = 0.6 * rng.normal(size=(2, 20_000, encoding.domain.size)) + 0.3  # a poor model
    calibrated = encoding.calibrated(pilot, encoding.encode(frame, rng))

    def fractions(t):
        masks = t.gain > 0, t["size"].isna(), t["size"] > 1, t.kind == "c", t.town == "t3"
        return np.mean(masks, axis=1)

    error = 4 * np.sqrt(2 * fractions(frame) / 20_000)
    assert (abs(fractions(calibrated.decode(later)) - fractions(frame)) < error).all()
    assert (abs(fractions(encoding.decode(later)) - fractions(frame)) > error)[:4].all()


def test_few_categories_follow_the_many_that_restrict_them_with_no_second_draw():
    count, rng = 4000, np.random.default_rng(3)
    town = rng.integers(24, size=count)
    line = (town + (rng.random(count) < 0.25)) % 8
    frame = pd.DataFrame({"town": [f"t{n}" for n in town], "line": [f"l{n}" for n in line]})
    encoding = fit_encoding(frame)
    pilot, later = rng.normal(size=(2, 10_000, encoding.domain.size))
    encoding = encoding.calibrated(pilot, encoding.encode(frame, rng))
    assert not np.any([*encoding.broken(later).values()])
    t = encoding.decode(later)
    second = t.line.str[1:].astype(int) != t.town.str[1:].astype(int) % 8
    assert second.mean() == pytest.approx(
        np.mean(line != town % 8), abs=4 * np.sqrt(0.375 / 10_000)
    )


def test_equal_columns_that_are_learnt_get_no_orders():
    assert not fit_encoding(BASE.assign(c=BASE.a), derive=False).orders


def test_few_values_are_not_taken_for_a_rounded_formula():
    frame = pd.DataFrame({"n": BASE.b % 3 + 1, "rate": RNG.choice([50, 80, 90, 120], N)})
    assert [*map(str, fit_encoding(frame.assign(total=frame.n * frame.rate)).formulas)] == [
        "total = n × rate"
    ]
