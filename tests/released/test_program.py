"""What version 0.1.0 offered is still there, and gives the same results."""

import json
from pathlib import Path

import pytest

from tests.released import program

RELEASED = json.loads(Path(__file__).with_name("results.json").read_text())


def assert_holds(new, old, path):
    if isinstance(old, dict):
        assert old.keys() <= new.keys(), path
        for key in old if path[-1] not in ("versions", "arguments") else ():
            assert_holds(new[key], old[key], (*path, key))
    elif isinstance(old, list):
        for index, pair in enumerate(zip(new, old, strict=True)):
            assert_holds(*pair, (*path, index))
    else:  # JAX's normal draws differ by 2e-5 between its versions
        assert new == (pytest.approx(old, rel=2e-4, abs=1e-6) if type(old) is float else old), path


def test_every_export_argument_attribute_and_flag_remains():
    surface = program.surface()
    assert sum(not name.startswith("jaxbound ") for name in RELEASED["surface"]) == 49
    for name, old in RELEASED["surface"].items():
        new = surface[name]
        assert new["positional"][: len(old["positional"])] == old["positional"], name
        assert set(old["keywords"]) <= set(new["keywords"]), name
        assert set(old["attributes"]) <= set(new["attributes"]), name


def test_the_results_are_the_same(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert_holds(program.results(), RELEASED["results"], ("results",))
