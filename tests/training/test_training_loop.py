import types

import jax
import numpy as np
import optax
import pytest

import jaxbound as jb
from tests.models import SQUARE, uniform
from tests.networks import Bias

ROWS, NETWORK = uniform(0, 20), Bias()
# Its state holds moments and a key, and both must survive.
NOISY_ADAM = optax.chain(optax.add_noise(0.01, 0.5, key=0), optax.adam(0.01))


class Scripted:
    """A monitor whose upper ends are written in advance."""

    def __init__(self, uppers):
        self.uppers, self.steps = uppers, []

    def update(self, pair, step):
        self.steps.append(step)
        return f"certificate {step}"

    @property
    def checks_left(self):
        return len(self.uppers) - len(self.steps)

    @property
    def checks_since_best(self):
        return self.steps and len(self.steps) - 1 - self.steps.index(self.best.step)

    @property
    def best(self):
        seen = self.uppers[: len(self.steps)]
        return types.SimpleNamespace(step=self.steps[np.argmin(seen)]) if seen else None

    def state_dict(self):
        return {"steps": self.steps}

    def load_state_dict(self, state):
        self.steps = state["steps"]


@pytest.fixture
def train(schedule):
    def train(key=0, rows=ROWS, **options):
        usual = {"network": NETWORK, "optimizer": NOISY_ADAM, "ema": 0.5, "num_steps": 12}
        return jb.train(key, schedule, rows, domain=SQUARE, batch_size=4, **usual | options)

    return train


def bias(model):
    return np.asarray(model.weights["params"]["bias"])


def kill_after(step):
    def progress(label, done, total):
        if done > step:
            raise KeyboardInterrupt

    return progress


def test_progress_and_callbacks_do_not_change_the_model(train):
    calls, seen = [], []
    model = train(check_every=5, callback=seen.append, progress=lambda *call: calls.append(call))
    assert [snapshot.step for snapshot in seen] == [5, 10, 12]
    assert all(0.3 < snapshot.loss < 3 for snapshot in seen)  # the noise has variance 1
    assert calls == sorted(set(calls)) and calls[-1] == ("Training", 12, 12)
    np.testing.assert_array_equal(bias(model), bias(train()))
    stopped = train(check_every=5, callback=lambda snapshot: np.int64(snapshot.step) >= 10)
    np.testing.assert_array_equal(bias(stopped), bias(seen[1].model))


def test_the_average_is_the_weighted_mean_of_the_iterates(train):
    seen = []
    train(ema=0, check_every=1, callback=seen.append)
    iterates = [bias(snapshot.model) for snapshot in seen]
    expected = np.average(iterates, axis=0, weights=0.8 ** np.arange(12)[::-1])
    np.testing.assert_allclose(bias(train(ema=0.8)), expected, atol=1e-7)


def test_a_monitor_stops_training_and_its_best_checkpoint_is_returned(train):
    monitor, seen = Scripted([3, 1, 2, 2, 0, 0]), []
    model = train(monitor=monitor, patience=2, callback=seen.append)
    assert monitor.steps == [2, 4, 6, 8]
    assert seen[1].certificate == "certificate 4"
    np.testing.assert_array_equal(bias(model), bias(seen[1].model))
    with pytest.raises(ValueError, match="already seen"):
        train(monitor=monitor)


def test_killed_and_resumed_gives_the_same_weights(train, tmp_path):
    options, calls = {"resume": tmp_path / "run", "check_every": 3}, []
    with pytest.raises(KeyboardInterrupt):
        train(progress=kill_after(7), **options)
    resumed = train(progress=lambda label, done, total: calls.append(done), **options)
    assert calls[0] == 7
    np.testing.assert_array_equal(bias(resumed), bias(train()))


@pytest.mark.parametrize("same_monitor", [False, True])
def test_resuming_restores_the_monitor_and_its_best(train, tmp_path, same_monitor):
    uppers = [3, 1, 2, 2]
    monitor = Scripted(uppers)
    with pytest.raises(KeyboardInterrupt):
        train(monitor=monitor, resume=tmp_path / "run", progress=kill_after(9))
    monitor = monitor if same_monitor else Scripted(uppers)
    resumed = train(monitor=monitor, resume=tmp_path / "run")
    assert monitor.steps == [3, 6, 9, 12]
    np.testing.assert_array_equal(bias(resumed), bias(train(monitor=Scripted(uppers))))


def test_the_real_monitor_survives_an_interruption(train, tmp_path):
    first, second = (jb.Monitor(uniform(1, 50), SQUARE, num_checks=2) for _ in range(2))
    with pytest.raises(KeyboardInterrupt):
        train(monitor=first, resume=tmp_path / "run", progress=kill_after(6))
    train(monitor=second, resume=tmp_path / "run")
    assert [check.step for check in second.checks] == [6, 12]
    assert second.checks[:1] == first.checks


def test_another_runs_file_is_refused_and_left_alone(train, model, schedule, tmp_path):
    path = tmp_path / "run"
    train(resume=path)
    content = path.read_bytes()
    for change in (
        {"key": 1},
        {"rows": ROWS[::-1]},
        {"num_steps": 13},
        {"ema": 0.6},
        {"monitor": Scripted([1])},
        {"optimizer": optax.chain(optax.add_noise(0.01, 0.5, key=0), optax.adam(0.02))},
    ):
        with pytest.raises(ValueError, match="another training run"):
            train(resume=path, **change)
    assert path.read_bytes() == content
    assert path.stat().st_mode & 0o077 == 0
    path.unlink()
    jb.save(path, model, schedule)
    with pytest.raises(ValueError, match="not a jaxbound resume file"):
        train(resume=path)
    jax.tree.map(np.testing.assert_array_equal, jb.load(path)[0], model)


@pytest.mark.parametrize("prediction", ["sample", "v"])
def test_a_constant_learns_the_mean_of_its_target(train, schedule, prediction):
    rows = np.full((5, 2), [0.9, -0.6])
    options = {"optimizer": None, "learning_rate": 0.05, "ema": 0, "num_steps": 500}
    model = train(rows=rows, prediction=prediction, **options)
    spread = np.sqrt(1 - np.asarray(schedule.alpha_bar)).mean()
    expected = rows[0] if prediction == "sample" else -spread * rows[0]
    np.testing.assert_allclose(bias(model), expected, atol=0.1)  # v's noise averages to 0.03


def test_an_optimiser_that_needs_the_loss_is_given_it(train):
    optimizer = optax.polyak_sgd(max_learning_rate=0.5)
    rows = np.full((5, 2), [0.5, -0.25])
    model = train(rows=rows, optimizer=optimizer, prediction="sample", ema=0, num_steps=50)
    np.testing.assert_allclose(bias(model), rows[0], atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden": 4}, "hidden applies only with the built-in"),
        ({"learning_rate": 0.1}, "learning_rate applies only with the default"),
        ({"condition_dropout": 0.1}, "applies only with condition="),
        ({"exclude": ["a"]}, "applies only with a table"),
        ({"patience": 2}, "applies only with monitor="),
        ({"check_every": 2}, "applies only with callback="),
        ({"monitor": Scripted([1, 2]), "check_every": 2}, "6 checks.*allows 2"),
        ({"monitor": "energy"}, "must be a Monitor"),
        ({"callback": 3}, "must be a function"),
        ({"optimizer": optax.adam}, "such as optax.adamw"),
        ({"ema": 1}, "below 1"),
        ({"resume": "no/such/folder"}, "does not exist"),
    ],
)
def test_every_option_is_honoured_or_refused(train, options, message):
    with pytest.raises(ValueError, match=message):
        train(**options)
