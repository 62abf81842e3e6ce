import os
import runpy
import sys
import tomllib
import venv

import pytest
from packaging.requirements import Requirement


@pytest.fixture
def working_python(pytestconfig, monkeypatch):
    """The script's function, with a stand-in for pip, which is slow to install."""
    create = venv.create

    def quickly(folder, symlinks, with_pip):
        create(folder, symlinks=symlinks)
        cli = next(folder.rglob("site-packages")) / "pip/_internal/cli"
        cli.mkdir(parents=True)
        (cli / "main.py").touch()

    monkeypatch.setattr(venv, "create", quickly)
    return runpy.run_path(str(pytestconfig.rootpath / "scripts/run.py"))["working_python"]


@pytest.mark.skipif(os.name == "nt", reason="the interpreter is a link")
@pytest.mark.parametrize("damage", ["none", "no pip", "no interpreter"])
def test_only_a_broken_environment_is_rebuilt(damage, working_python, tmp_path):
    python = working_python(tmp_path)
    packages = next(tmp_path.rglob("site-packages"))
    (packages / "installed.py").touch(), (tmp_path / "notes.txt").touch()
    if damage == "no pip":
        (packages / "pip/_internal/cli/main.py").unlink()
    if damage == "no interpreter":
        python.unlink(), python.symlink_to(tmp_path / "uninstalled")
    assert working_python(tmp_path).exists()
    assert (packages / "pip/_internal/cli/main.py").exists()
    assert (packages / "installed.py").exists() == (damage == "none")
    assert (tmp_path / "notes.txt").exists()


def test_every_dependency_has_a_floor_that_the_script_pins(pytestconfig):
    project = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())["project"]
    floors = runpy.run_path(str(pytestconfig.rootpath / "scripts/run.py"))["floors"]()
    pins = {pin.name: str(pin.specifier) for pin in map(Requirement, floors)}
    assert len(pins) == len(floors), "a package has two floors"
    for need in map(Requirement, project["dependencies"]):
        (floor,) = need.specifier
        assert pins[need.name] == f"=={floor.version}"


def test_other_folders_are_left_alone(working_python, tmp_path, monkeypatch):
    (tmp_path / "lib").mkdir()
    with pytest.raises(ValueError, match="not a virtual environment"):
        working_python(tmp_path)
    (tmp_path / "pyvenv.cfg").touch()
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    with pytest.raises(ValueError, match="runs from it"):
        working_python(tmp_path)
    assert (tmp_path / "lib").is_dir()
