"""Looks: they stop early, hold at once, and resume."""

import math

import numpy as np
import pytest

import jaxbound as jb
from jaxbound.stats.deviation import deviation
from tests.certificates.known import LINE, ONE_STEP, host_noise, uniform_function, uniform_model
from tests.models import SQUARE, exact_cost, uniform

DATA = uniform(0, 1000)
GOOD, HALVED, COLLAPSED = map(uniform_model, (1.0, 0.5, 0.0))


@pytest.mark.parametrize("distance", ["w1", "energy", "gaussian"])
@pytest.mark.parametrize(("model", "decision"), [(GOOD, "pass"), (COLLAPSED, "fail")])
def test_a_clear_case_stops_at_the_first_look(distance, model, decision):
    options = {"distance": distance, "max_distance": 0.4, "num_samples": 50_000}
    result = jb.certify(model, ONE_STEP, DATA, 0.05, **options)
    assert (result.decision, result.num_samples) == (decision, 782)
    assert "interim check 1 of 7" in str(result)
    assert sum(share.delta for share in result.shares) == pytest.approx(0.05 / 7)
    assert result.forecast is None


def test_each_look_spends_its_share_on_the_first_samples_of_one_stream():
    drawn, x = [], DATA[:100]
    options = {"num_samples": 1000, "max_distance": 0.45}
    result = jb.certify_samples(x, uniform_function(0.5, drawn), SQUARE, 0.05, **options)
    y = np.concatenate(drawn)
    assert len(y) == result.num_samples == 1000

    def upper(m):
        spreads = (8**0.5, x.var(0, ddof=1).sum(), y[:m].var(0, ddof=1).sum())
        return exact_cost(x, y[:m]) + deviation(100, m, *spreads, 0.05 / 2 / 2)

    assert result.upper == pytest.approx(min(upper(500), upper(1000)))


@pytest.mark.slow
@pytest.mark.parametrize("distance", ["w1", "energy"])
def test_a_run_that_never_decides_is_little_wider_than_one_look(distance):
    options = {"distance": distance, "num_samples": 4000, "per_column": True}
    whole = jb.certify(HALVED, ONE_STEP, DATA, 0.05, **options)
    limit = (whole.lower + whole.upper) / 2
    result = jb.certify(HALVED, ONE_STEP, DATA, 0.05, max_distance=limit, **options)
    assert (result.decision, result.num_samples) == ("undecided", 4000)
    assert result.estimate == pytest.approx(whole.estimate, rel=1e-4)
    assert result.upper - result.lower <= 1.5 * (whole.upper - whole.lower)
    assert sum(share.delta for share in result.shares) == pytest.approx(0.05)
    # Where the looks stop depends on the samples, so the columns pay for all of them too.
    assert sum(share.delta for share in result.per_column.shares) == pytest.approx(0.05 / 4)
    assert "Forecast, not a guarantee" in str(result)
    same = jb.certify(HALVED, ONE_STEP, DATA, 0.05, max_distance=limit, stop_early=False, **options)
    assert (same.upper, same.decision) == (whole.upper, "undecided")


def wrong_decisions(runs=30, delta=0.2):
    """Two coins whose W1 is just the limit. Failing is wrong, and so is any upper end below it."""
    options, wrong = {"max_distance": 0.5, "num_samples": 2000}, 0

    def coin(key, n):
        return host_noise(key).integers(2, size=(n, 1))

    for key in range(runs):
        result = jb.certify_samples(np.zeros((40, 1)), coin, LINE, delta, key=key, **options)
        wrong += not result.lower <= 0.5 <= result.upper
    return wrong / runs


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The lower bound came out above")
def test_a_model_at_the_threshold_is_seldom_decided(monkeypatch):
    assert wrong_decisions() <= 0.2
    # The planted fault: margins that take no account of δ or of the looks.
    target = "jaxbound.distances.distance.deviation"
    monkeypatch.setattr(target, lambda n, m, *_: 0.5 / math.sqrt(m))
    assert wrong_decisions() > 0.2


def test_compare_stops_each_model_once_its_rank_is_settled():
    models = {"good": GOOD, "twin": uniform_model(0.99), "collapsed": COLLAPSED}
    entries = {name: (model, ONE_STEP) for name, model in models.items()}
    result = jb.compare(DATA, entries, distance="energy", num_samples=2000, stop_early=True)
    assert [result[name].num_samples for name in models] == [2000, 2000, 500]
    assert result.ranking[-1] == "collapsed"
    assert result.relation("twin", "collapsed") == "closer"
    assert sum(s.delta for name in models for s in result[name].shares) <= 0.05


def test_an_interrupted_run_resumes_to_the_same_result(tmp_path):
    entries = {"good": (GOOD, ONE_STEP), "twin": (uniform_model(0.99), ONE_STEP)}
    options = {"distance": "energy", "num_samples": 2000, "stop_early": True}
    started = []

    def interrupt(label, done, total):
        started.extend([total] * (label == "Sampling" and not done))
        if len(started) == 4 and not done:
            started.append("stop")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        jb.compare(DATA, entries, resume=tmp_path, progress=interrupt, **options)
    resumed = jb.compare(DATA, entries, resume=tmp_path, progress=interrupt, **options)
    assert started[5:] == [500, 1000, 1000]  # the first three batches were kept
    assert resumed.to_dict() == jb.compare(DATA, entries, **options).to_dict()
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    with pytest.raises(ValueError, match="good: resume: .* another"):
        jb.compare(DATA, entries, resume=tmp_path, key=1, **options)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*.*")}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_distance": -1}, "max_distance must be"),
        ({"max_distance": np.nan}, "max_distance must be"),
        ({"stop_early": True}, "stop_early applies only with a model"),
        ({"resume": "folder"}, "resume applies only with a model"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        jb.compare(DATA, [DATA / 2, DATA / 3], SQUARE, **options)
