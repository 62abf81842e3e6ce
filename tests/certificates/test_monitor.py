import json

import numpy as np
import pytest

import jaxbound as jb
from tests.certificates.known import LINE, ONE_STEP, uniform_model
from tests.models import SQUARE, uniform

DATA = uniform(0, 300)


def watched(**options):
    watch = jb.Monitor(DATA, SQUARE, 0.06, **options)
    for step, width in ((10, 0.2), (20, 1.0), (30, 0.5)):
        watch.update(width * uniform(step, 300), step)
    return watch


@pytest.fixture(scope="module")
def saved():
    return json.dumps(watched().state_dict())


@pytest.mark.parametrize(
    ("num_checks", "deltas"), [(None, [0.03, 0.01, 0.005]), (3, [0.02, 0.02, 0.02])]
)
def test_each_check_is_a_certificate_at_its_own_share(num_checks, deltas):
    watch = watched(num_checks=num_checks)
    assert [check.delta for check in watch.checks] == pytest.approx(deltas)
    assert sum(check.delta for check in watch.checks) == pytest.approx(sum(deltas))
    alone = jb.certify_samples(DATA, 0.5 * uniform(30, 300), SQUARE, deltas[-1])
    assert (watch.checks[-1].lower, watch.checks[-1].upper) == pytest.approx(
        (alone.lower, alone.upper)
    )
    assert (watch.best.step, watch.checks_since_best) == (20, 1)
    assert watch.metrics()["w1/upper"] == watch.checks[-1].upper
    assert {type(value) for value in watch.metrics().values()} == {int, float}


def test_a_check_past_the_last_is_refused_and_bad_samples_spend_nothing():
    watch = watched(num_checks=4)
    with pytest.raises(ValueError, match="NaN"):
        watch.update([[np.nan, 0]], 40)
    assert "all 4 checks hold at once with probability 94%" in str(watch.update(uniform(4, 9), 40))
    with pytest.raises(ValueError, match="all num_checks=4 checks are used"):
        watch.update(uniform(5, 9), 50)


@pytest.mark.slow
def test_fifty_checkpoints_hold_at_once():
    """Coins of known W1, since a perfect model tests only the lower end."""
    generator, misses = np.random.default_rng(0), 0
    for _ in range(3):
        watch = jb.Monitor(generator.uniform(size=(400, 1)) < 0.5, LINE, 0.2)
        for step in range(50):
            watch.update(generator.uniform(size=(200, 1)) < 0.9, step)
        misses += any(not check.lower <= 0.4 <= check.upper for check in watch.checks)
        assert sum(check.delta for check in watch.checks) == pytest.approx(0.2 * 50 / 51)
    assert misses == 0


def test_the_state_goes_through_json():
    watch, restored = (
        watched(distance="gaussian"),
        jb.Monitor(DATA, SQUARE, 0.06, distance="gaussian"),
    )
    state = json.loads(json.dumps(watch.state_dict(), allow_nan=False))
    restored.load_state_dict(state)
    pair = (uniform_model(0.9), ONE_STEP)
    assert restored.update(pair, 40).to_dict() == watch.update(pair, 40).to_dict()
    assert restored.checks == watch.checks
    for data, options in ((DATA[1:], {}), (DATA, {"num_checks": 9}), (DATA, {"key": 1})):
        with pytest.raises(ValueError, match="belongs to a Monitor with other data"):
            jb.Monitor(data, SQUARE, 0.06, distance="gaussian", **options).load_state_dict(state)
    with pytest.raises(ValueError, match="not the state of a Monitor"):
        watch.load_state_dict({})


def test_a_state_that_would_spend_delta_again_is_refused():
    watch = jb.Monitor(DATA, SQUARE, num_checks=2)
    empty = watch.state_dict()
    watch.update(uniform(1, 300), 1)
    with pytest.raises(ValueError, match="older than the monitor"):
        watch.load_state_dict(empty)
    watch.load_state_dict(watch.state_dict())
    assert watch.checks_left == 1


def test_a_state_of_other_features_or_options_is_refused():
    def monitor(data=DATA, features=np.sin, **options):
        return jb.Monitor(data, SQUARE, features=features, **options)

    state = monitor().state_dict()
    monitor(features=lambda rows: np.sin(rows) * (1 - 1e-4)).load_state_dict(state)  # other device
    for other in (monitor(uniform(1, 300)), monitor(features=np.tanh), monitor(clip=True)):
        with pytest.raises(ValueError, match="belongs to a Monitor with other"):
            other.load_state_dict(state)


def test_scores_reach_the_metrics_the_frame_and_the_state():
    watch, samples = watched(scores=True), 0.5 * uniform(30, 300)
    assert watch.metrics()["scores/recall"] == jb.scores(DATA, samples).recall < 0.5
    frame = watch.to_frame()
    assert frame["step"].tolist() == [10, 20, 30]
    assert frame["upper"].tolist() == [check.upper for check in watch.checks]
    assert frame["frechet"].idxmin() == 1
    restored = jb.Monitor(DATA, SQUARE, 0.06, scores=True)
    restored.load_state_dict(json.loads(json.dumps(watch.state_dict())))
    assert restored.metrics() == watch.metrics()


def test_it_takes_pytorchs_tensors():
    torch = pytest.importorskip("torch")
    watch = jb.Monitor(torch.tensor(DATA), SQUARE)
    result = watch.update(torch.tensor(uniform(1, 300), requires_grad=True), torch.tensor(5))
    assert result.upper == jb.certify_samples(DATA, uniform(1, 300), SQUARE, 0.025).upper


def test_the_band_and_the_text(tmp_path):
    watch = watched(clip=True)
    watch.plot(tmp_path / "band.svg")
    assert (
        "W1 between the clipped distributions at 3 checkpoints"
        in (tmp_path / "band.svg").read_text()
    )
    assert str(watch).splitlines()[3].endswith("best")


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda checks: checks.pop(0),
        lambda checks: checks[1].update(upper="x"),
        lambda checks: checks[1].update(upper=-1.0),
        lambda checks: checks[1].update(step=None),
        lambda checks: checks[1].pop("lower"),
    ],
)
def test_a_damaged_state_is_refused(saved, spoil, version):
    state = json.loads(saved)
    if version == 2:
        state["version"] = 2
        del state["checksum"]
    jb.Monitor(DATA, SQUARE, 0.06).load_state_dict(state)
    spoil(state["checks"])
    with pytest.raises(ValueError, match="is damaged"):
        jb.Monitor(DATA, SQUARE, 0.06).load_state_dict(state)


def test_the_checksum_notices_a_lost_last_check_and_forgives_whole_numbers(saved):
    state = json.loads(saved.replace('"lower": 0.0,', '"lower": 0,'))
    jb.Monitor(DATA, SQUARE, 0.06).load_state_dict(state)
    state["checks"].pop()
    with pytest.raises(ValueError, match="is damaged"):
        jb.Monitor(DATA, SQUARE, 0.06).load_state_dict(state)
