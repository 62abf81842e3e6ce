import dataclasses
import json

import numpy as np
import pandas as pd
import pytest

import jaxbound as jb
from tests.models import SQUARE, uniform

X, Y = uniform(0, 300), uniform(1, 300)


@pytest.mark.parametrize(
    ("lower", "upper", "verdict", "words"),
    [
        (0, 0.25, "Close: no difference shows; the upper bound is 25%", "up to about 25% of the"),
        (0.125, 0.25, "Different: W1 is at least 0.125; the", "differ from the data"),
        (0, 0.26, "Undecided: no difference shows", "to narrow the interval, add rows"),
        (0, 1, "Uninformative: no difference shows", "a constant output could score that too"),
        (0.25, 0.5, "Different: W1 is at least 0.25; the", "about 25% to 50% of the way"),
        (0.25, 1, "Different: W1 is at least 0.25, and may be no better", "jaxbound report"),
        (1, 1.5, "Far: W1 is at least 1", "no better than a constant output: W1 is proved"),
    ],
)
def test_each_verdict_and_its_plain_sentence(lower, upper, verdict, words):
    result = jb.certify_samples(X[:9], Y[:9], SQUARE, 0.05)
    baselines = dataclasses.replace(result.baselines, best_constant=1.0)
    result = result.replace(lower=lower, upper=upper, baselines=baselines)
    assert result.verdict.startswith(verdict)
    assert verdict.lower().startswith(result.grade)
    assert words in result.summary
    assert str(result).startswith(result.summary)
    assert "transport gap" in str(result)


def test_a_column_that_decides_everything_is_named_in_every_output(tmp_path):
    units = [1, 1, 1, 5000, 1]
    data, noise = (pd.DataFrame(uniform(s, 1000, 5) * units, columns=[*"abcde"]) for s in (0, 1))
    data["b"], box = data["a"], jb.Box(-np.array(units), units)
    result = jb.certify_samples(data, noise, box, 0.05)
    assert result.grade == "close"
    assert result.column_weights.of_spread[3] > 0.999
    assert result.column_weights.of_diameter[3] == pytest.approx(25e6 / (25e6 + 4))
    comparison = jb.compare(data, {"noise": noise, "half": noise / 2}, box)
    result.plot(tmp_path / "plot.svg")
    outputs = (result, comparison, json.dumps(result.to_dict()), json.dumps(comparison.to_dict()))
    for output in (*outputs, (tmp_path / "plot.svg").read_text()):
        assert "decided by the values of d, with 99.9%" in str(output)
    assert "a, b, c and e could be noise" in str(result).splitlines()[1]
    scaled = jb.certify_samples(data, noise, box, 0.05, scale="range")
    assert not scaled.column_weights.deciding
    assert scaled.lower > 0


def test_w1_in_high_dimension_warns_of_blur_and_names_the_option():
    x, y, cube = uniform(0, 200, 64), uniform(1, 200, 64), jb.Box(-1, 1, shape=(64,))
    result = jb.compare(x, {"blurred": y / 2, "real": y}, cube)
    assert result["blurred"].estimate < result["real"].estimate
    assert result.ranking == ["real", "blurred"]
    assert str(result).startswith("By W1, no order is proved")
    assert "prefers blurred samples" in str(result)
    assert 'distance="energy"' in result["real"].summary
    assert not jb.certify_samples(x, y, cube, 0.05, distance="energy").cautions
    assert not jb.certify_samples(X[:9], Y[:9], SQUARE, 0.05).cautions


def test_a_comparison_goes_by_estimate_with_one_line_on_what_is_settled():
    models = {"point": 0 * Y + 0.9, "real": Y, "wide": 1.2 * uniform(2, 300), "zero": 0 * Y - 1}
    result = jb.compare(X, models, SQUARE, clip=True, per_column=True)
    lines = str(result).splitlines()
    assert lines[0].startswith(
        "By W1 between the clipped distributions, it is proved that real and wide are closer "
        "than point and zero. The rest of the order is not proved."
    )
    assert [line.split()[0] for line in lines[4:8]] == ["real", "wide", "point", "zero"]
    clipped = (np.abs(models["wide"]) > 1).any(1).mean()
    assert (lines[3].split()[-1], lines[5].split()[-1]) == ("clipped", f"{100 * clipped:.2g}%")
    explained = "It is 98.75% so that the intervals of all 4 models hold at once"
    assert str(result).count("probability 98.75%") == str(result).count(explained) == 4
    assert explained in str(result["real"])
