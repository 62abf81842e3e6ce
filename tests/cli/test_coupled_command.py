"""``jaxbound coupled``: each side's flags, the exit codes, and what is kept after an error."""

import json
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest

from tests.cli.conftest import GOOD

SAMPLERS = """
import jax, numpy as np
def plain(key, n):
    return np.random.default_rng(np.asarray(jax.random.key_data(key))).uniform(size=(n, 2))
def faulty(key, n):
    return plain(key, n) * (np.nan if n > 16 else 1)
"""


def test_paired_files_and_the_gate(run):
    np.save("half.npy", GOOD / 2)
    command = "coupled good.npy half.npy --bounds -1:1"
    found = run(f"{command} --json --max-distance 0.5 --plot moved.png")
    assert found["estimate"] == pytest.approx(np.linalg.norm(GOOD, axis=1).mean() / 2)
    assert found["decision"] == "pass" and Path("moved.png").exists()
    assert "Failed" in run(f"{command} --max-distance 0.1", 1)
    assert "Undecided" in run(f"{command} --max-distance 0.39", 3)
    assert "domain= is --bounds" in run("coupled good.npy half.npy", 2)
    assert "--steps applies only with a model" in run(f"{command} --steps 5", 2)
    assert "invalid one_or_two_values" in run(f"{command} --steps 1,2,3", 2)


@pytest.mark.slow
def test_each_side_has_its_own_flags(run):
    config = {"_class_name": "DDPMScheduler", "num_train_timesteps": 20}
    Path("c.json").write_text(json.dumps(config | {"beta_start": 0.01, "beta_end": 0.5}))
    both = "coupled model.safetensors model.safetensors -n 64 --json"
    assert run(both)["estimate"] == 0
    found = run(f"{both} --scheduler-config c.json --steps 20,10 --precision ,bfloat16")
    sides = [(own["num_steps"], own["precision"]) for own in found["samplers"]]
    assert sides == [(20, "highest"), (10, "bfloat16")]
    assert 0 < found["estimate"] < found["unrelated"] / 2
    own = run(f"{both} --steps ,5 --sampler ,ddim --eta ,1")["samplers"][1]
    assert (own["kind"], own["num_steps"], own["eta"]) == ("ddim", 5, 1)
    assert "steps must be from 1 to" in run(f"{both} --steps 5000", 2)


def test_functions_and_what_they_drew_before_an_error(run, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    Path("s.py").write_text(SAMPLERS)
    assert run("coupled s.py:plain s.py:plain --bounds 0:1 --json")["upper"] < 0.01
    error = run("coupled s.py:plain s.py:faulty --bounds 0:1", 2)
    with np.load(re.search(r"are in (\S+)", error)[1]) as kept:
        assert "NaN" in error and list(kept) == ["A0", "A1", "A2", "B0", "B1"]


def test_a_label_is_one_of_the_models_own(run):
    Path("own.py").write_text(
        "import jaxbound as jb\n"
        "def make():\n"
        "    network, domain = lambda w, x, t, c: 0 * x, jb.Box(-1, 1, shape=(1,))\n"
        "    return jb.Model(network, None, domain, condition=['3', 'x']), jb.linear_schedule(1)\n"
    )
    assert run("coupled own.py:make own.py:make -n 8 --label 3 --json")["estimate"] == 0
    assert "never saw" in run("coupled own.py:make own.py:make --label 4", 2)
