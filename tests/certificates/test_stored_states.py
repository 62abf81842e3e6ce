"""A Monitor's state of each released version opens whole, and the run goes on."""

import json
from pathlib import Path

import numpy as np
import pytest

import jaxbound as jb

X, Y = np.random.default_rng(0).uniform(-1, 1, (2, 300, 2))


def halved(rows):
    return rows / 2


OPTIONS = {"plain": {"num_checks": 3}, "features": {"features": halved, "key": 2}}


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize("name", OPTIONS)
def test_a_stored_monitor_goes_on(name, version):
    path = Path(__file__).parents[1] / "stored" / f"monitor_{version}.json"
    state = json.loads(path.read_text(encoding="utf-8"))[name]
    assert state["version"] == version
    watch = jb.Monitor(X, jb.Box(-1, 1, shape=(2,)), 0.05, **OPTIONS[name])
    watch.load_state_dict(state)
    assert [(c.step, c.upper) for c in watch.checks] == [
        (c["step"], c["upper"]) for c in state["checks"]
    ]
    fraction = 1 / 3 if name == "plain" else 1 / (3 * 4)
    assert watch.update(Y * [1, 0.1], 30).delta == pytest.approx(0.05 * fraction)
    assert watch.best.step == 20
