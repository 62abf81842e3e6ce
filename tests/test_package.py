"""The package as people install it, its benchmarks, and the paper's table."""

import ast
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import jaxbound as jb
from tests.models import ROOT, run_python, uniform


def test_type_checkers_see_exactly_the_exports():
    imports = ast.walk(ast.parse(Path(jb.__file__).with_suffix(".pyi").read_text()))
    assert sorted(node.asname for node in imports if getattr(node, "asname", None)) == jb.__all__


def test_import_changes_no_setting_and_makes_no_array():
    script = (
        "import os, sys, jax; before = dict(jax.config.values), dict(os.environ)\n"
        "import flax; flags = dict(jax.config.values)\n"
        "from jaxbound import *\n"
        "assert (flags, before[1]) == (jax.config.values, dict(os.environ))\n"
        "assert not jax.live_arrays() and 'torch' not in sys.modules; print('clean')"
    )
    assert run_python("-c", script) == "clean\n"


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_command_works_when_installed_elsewhere(tmp_path, source):
    project, site = tmp_path / "project", tmp_path / "site"
    shutil.copytree(ROOT / "jaxbound", project / "jaxbound", ignore=shutil.ignore_patterns("*.pyc"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, project)
    if source == "wheel":
        run_python("-m", "pip", "wheel", "--no-deps", project, cwd=tmp_path)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        for command in ("init", "add .", "-c user.name=test -c user.email=test commit -m test"):
            subprocess.run(["git", *command.split()], cwd=project, check=True, capture_output=True)
        requirement = f"git+{project.as_uri()}"
    run_python("-m", "pip", "install", "--no-deps", "--target", site, requirement, cwd=tmp_path)
    shutil.rmtree(project)
    for name in ("py.typed", "__init__.pyi", "reports/templates/figures.html"):
        assert (site / "jaxbound" / name).exists()
    np.save(tmp_path / "x.npy", uniform(0, 9))
    np.save(tmp_path / "y.npy", uniform(1, 9))
    place = {"cwd": tmp_path, "PYTHONPATH": str(site)}
    assert str(site) in run_python("-c", "import jaxbound; print(jaxbound.__file__)", **place)
    command = (site / "bin" / "jaxbound", "certify", "x.npy", "y.npy", "--bounds=-1:1")
    assert "W1 is in" in run_python(*command, **place)


@pytest.mark.slow
def test_the_benchmarks_run_and_their_peers_agree(tmp_path):
    options = ("--small", "--repeats", 1, "--only", "estimates", "transport")
    run_python("-m", "benchmarks", *options, "--json", tmp_path / "out.json")
    reports = json.loads((tmp_path / "out.json").read_text())["reports"]
    assert len(reports) >= 5
    assert all(report["agree"] for report in reports)


@pytest.mark.slow
def test_the_papers_table_at_full_size(tmp_path):
    arguments = ("--json", "table.json", "--figures", "figures")
    shipped = {"XLA_FLAGS": "", "JAX_DISABLE_MOST_OPTIMIZATIONS": "false"}
    output = run_python(
        ROOT / "scripts" / "reproduce_table.py", *arguments, cwd=tmp_path, **shipped
    )
    record = json.loads((tmp_path / "table.json").read_text())
    assert [row["lam"] for row in record["rows"]] == [500, 1000, 2500, 5000, 10_000, 50_000]
    assert all(abs(row["value"] - row["paper"]) <= 0.05 for row in record["rows"])
    assert record["certificate"]["upper"] <= 0.11
    assert record["certificate"]["estimate"] <= 0.06
    for norm in record["expected_norms"].values():
        assert abs(norm["monte_carlo"] - norm["exact"]) < 4 * norm["standard_error"]
    assert "spectral" in output
