"""Tables whose columns and pairs look fine, and that nobody should sign off."""

import numpy as np
import pandas as pd
import pytest

import jaxbound as jb
from tests.reports.bookings import DATA, OTHER, TRAINING, bookings, changed, check_of

pytestmark = pytest.mark.slow
DAY = pd.Timedelta(days=1)


def test_every_sample_ends_before_it_starts():
    samples = OTHER.assign(end=OTHER.start - DAY)
    report = jb.report(DATA[["start", "end"]], samples[["start", "end"]])
    assert check_of(report, "order", "start", "end").lower > 0.95
    assert report.gate(max_share=0.5) != "pass"


def test_200_cities_with_their_states_shuffled():
    def places(seed, count):
        city = np.random.default_rng(seed).integers(200, size=count)
        return pd.DataFrame(
            {"city": [f"c{i}" for i in city], "state": [f"s{i % 50}" for i in city]}
        )

    samples = places(2, 600).assign(state=places(3, 600).state)
    report = jb.report(places(1, 600), samples, training=places(0, 1000))
    assert check_of(report, "category", "city", "state").lower > 0.85
    assert report.gate(max_share=0.5) != "pass"


def test_a_few_copies_negative_prices_and_reversed_dates():
    other = bookings(2, 1600)
    samples = changed(other, range(48, 96), price=-other.price)
    samples = changed(samples, range(96, 336), end=other.start - DAY)
    samples = pd.concat([TRAINING[:48], samples[48:]], ignore_index=True)
    report = jb.report(bookings(1, 1600), samples, training=TRAINING)
    assert check_of(report, "repeat", variant="exact").copying
    assert check_of(report, "range", "price").proved
    assert check_of(report, "order", "start", "end").proved
    assert report.gate() == "fail"


@pytest.mark.parametrize(
    ("kind", "column", "values"),
    [("repeat", "email", TRAINING.email[:600]), ("form", "price", OTHER.price + 0.5)],
)
def test_borrowed_addresses_and_half_prices(kind, column, values):
    kept = ["email", "price", "age"]
    samples = OTHER[kept].assign(**{column: values})
    report = jb.report(DATA[kept], samples, training=TRAINING[kept])
    assert any(c.kind == kind and c.columns == (column,) and c.lower > 0.9 for c in report.checks)
    assert report.gate(strict=True) == "fail"


def test_a_rare_label_that_is_shuffled():
    def labelled(seed):
        x = np.random.default_rng(seed).normal(size=(3, 1600))
        return pd.DataFrame({"a": x[0], "b": x[1], "fraud": x[0] + x[2] > 2.66})  # 3% of rows

    samples = labelled(2).assign(fraud=labelled(3).fraud)
    report = jb.report(labelled(1), samples, training=labelled(0), target="fraud")
    assert report.utility.real - report.utility.synthetic > 3 * report.utility.standard_error
    assert report.gate(min_utility=0.9) == "fail"


def test_durations_that_are_all_zero():
    def timed(seed):
        seconds = np.random.default_rng(seed).integers(1, 10**6, 600)
        return pd.DataFrame({"wait": pd.to_timedelta(seconds, "s"), "age": bookings(seed).age})

    samples = timed(2).assign(wait=pd.Timedelta(0))
    report = jb.report(timed(1), samples, rules=["wait > '0s'"])
    assert check_of(report, "range", "wait").lower > 0.85
    assert check_of(report, "rule", "wait").sample_count == 600
    assert report.gate(max_share=0.5) == "fail"
