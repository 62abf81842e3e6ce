"""A model trained on samples, beside one trained on real rows."""

import json

import numpy as np
import pandas as pd
import pytest

import jaxbound as jb

pytestmark = pytest.mark.slow


def claims(seed, count=600, threshold=1.0):
    rng = np.random.default_rng(seed)
    x, noise = rng.normal(size=(2, count))
    return pd.DataFrame({"x": x, "y": x + 0.5 * noise}).assign(
        fraud=lambda frame: (frame.y > threshold).astype(int),
        grade=lambda frame: np.array(["low", "mid", "high"])[np.digitize(frame.y, [-0.5, 0.5])],
    )


def tables(target, **options):
    return [claims(seed, **options)[["x", target]] for seed in range(3)]


@pytest.mark.parametrize(
    ("target", "metric", "best"),  # the scores of the true regression function
    [("fraud", "AUC", 0.955), ("grade", "accuracy", 0.735), ("y", "R²", 0.8)],
)
def test_real_rows_are_as_useful_and_a_shuffled_target_is_not(target, metric, best):
    data, other, training = tables(target)
    shuffled = other.assign(**{target: other[target].to_numpy()[::-1]})
    samples = {"real": other, "shuffled": shuffled}
    reports = jb.report(data, samples, training=training, target=target.upper())
    good, bad = reports["real"].utility, reports["shuffled"].utility
    assert (good.target, good.metric, good.num_scored) == (target, metric, 600)
    assert good.real == bad.real == pytest.approx(best, abs=0.07)
    assert abs(good.synthetic - good.real) < 4 * good.standard_error < 0.1
    assert bad.real - bad.synthetic > 4 * bad.standard_error
    assert [reports[name].gate(min_utility=0.9) for name in samples] == ["pass", "fail"]
    assert "estimates" in good.summary


def test_samples_whose_target_is_constant_or_missing_score_as_a_constant():
    data, other, _ = tables("fraud")
    samples = {"constant": other.assign(fraud=0), "missing": other.assign(fraud=np.nan)}
    for report in jb.report(data, samples, target="fraud", seen=True).values():
        assert (report.utility.synthetic, report.utility.num_scored) == (0.5, 240)
        notes = " ".join(report.utility.notes)
        assert all(words in notes for words in ("no training rows", "may have seen", "a constant"))
        json.dumps(report.utility.to_dict(), allow_nan=False)


def never_drawn(key, n):
    raise AssertionError("the target was not checked first")


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("fraught", "no column 'fraught'"),
        ("one", "only one value"),
        ("sparse", "only one value"),
        ("id", "set aside"),
    ],
)
def test_a_bad_target_is_refused_before_any_work(target, message):
    data = claims(0, 100).assign(one="a", sparse=["1", "NA", "1.0", ""] * 25, id=np.arange(100))
    with pytest.raises(ValueError, match=message):
        jb.report(data, never_drawn, target=target)
