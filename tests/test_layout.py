"""Imports point down the layout, and a new distance is one class and one line."""

import ast
import graphlib
import inspect
import math
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxbound as jb
from jaxbound.distances import intervals
from jaxbound.distances.distance import Baselines, Distance, Measurement
from jaxbound.stats.deviation import deviation
from tests.models import ROOT, uniform

PACKAGE = Path(jb.__file__).parent
LAYERS = ["cli", "reports", "certificates", "io images", "training", "tables"]
CORE = ["theorem distances", "diffusion transport", "data", "stats", "runtime"]
DEPTH = {folder: depth for depth, line in enumerate(LAYERS + CORE) for folder in line.split()}
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): path
    for path in PACKAGE.glob("*/**/*.py")
}


def imported_modules(path):
    """Every import of ours counts: at the top, in a function, or for type checking alone."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for name in names:
            package, _, rest = name.partition(".")
            if package == "jaxbound" and rest != "__version__":
                yield rest if rest in MODULES else rest.rpartition(".")[0]


IMPORTS = {module: set(imported_modules(path)) for module, path in MODULES.items()}


def folder_of(module):
    return module.partition(".")[0]


def test_imports_point_down():
    assert set(map(folder_of, MODULES)) == set(DEPTH)
    upward = [
        (module, other)
        for module, others in IMPORTS.items()
        for other in others
        if folder_of(other) != folder_of(module)
        and DEPTH.get(folder_of(other), -1) <= DEPTH[folder_of(module)]
    ]
    assert not upward


@pytest.mark.parametrize("folder", DEPTH)
def test_no_import_goes_in_a_circle(folder):
    graph = {module: others for module, others in IMPORTS.items() if folder_of(module) == folder}
    order = list(graphlib.TopologicalSorter(graph).static_order())  # raises on a circle
    assert set(graph) <= set(order)


@pytest.mark.parametrize("folder", " ".join(CORE).split())
def test_the_core_names_no_flag(folder):
    sources = {path.name: path.read_text("utf-8") for path in (PACKAGE / folder).glob("*.py")}
    assert not {name for name, source in sources.items() if re.search(r"\W--[a-z]", source)}


def test_the_theorem_loads_few_modules_and_no_table_library():
    program = """
import sys
sys.modules.update(dict.fromkeys(["pandas", "sklearn", "ot"]))  # importing them now fails
import numpy as np
import jaxbound as jb
model = jb.Model(lambda w, x, t: w * x, 0.5, jb.Box(-1, 1, shape=(2,)))
print(jb.theorem_3_1(model, jb.linear_schedule(3), np.zeros((5, 2)), 5.0, 0.05), file=sys.stderr)
print(sum(name.partition(".")[0] == "jaxbound" for name in sys.modules))
"""
    run = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert int(run.stdout) <= 40


def test_a_types_name_has_one_meaning():
    trees = (ast.parse(path.read_text(encoding="utf-8")) for path in PACKAGE.rglob("*.py"))
    names = [node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef)]
    assert not {name for name in names if names.count(name) > 1}


def test_every_public_function_documents_its_arguments_and_result():
    functions = [item for name in jb.__all__ if inspect.isroutine(item := getattr(jb, name))]
    lacking = {
        (function.__name__, part)
        for function in functions
        for part in ("Args:", "Returns:", "Raises:")
        if part not in function.__doc__
        and not (part == "Returns:" and function.__annotations__["return"] in (None, "None"))
    }
    assert lacking == {("prior_kl", "Raises:"), ("reconstruction_term", "Raises:")}  # they do not


def test_the_tests_mirror_the_package():
    assert all(any((ROOT / "tests" / folder).rglob("test_*.py")) for folder in DEPTH)


class MeanGap(Distance):
    """The gap between the means of the second column."""

    title, basis = "the gap of means", "Hoeffding's inequality"

    @property
    def largest(self):
        return self.domain.diameter

    def measure(self, samples, budget, earlier=None):
        gap = abs(self.data.mean(0) - samples.mean(0))[1]
        error = deviation(len(self.data), len(samples), self.largest, 1, 1, budget.spend(2))
        return Measurement(max(gap - error, 0), gap + error, gap, (1, 1), "mean", None, "means")

    def baselines(self):
        return Baselines(None, (0, 0), 1.0)

    def noise_floor(self, n, m):
        return math.sqrt(1 / n + 1 / m)


def test_a_new_distance_needs_one_class_and_one_line(monkeypatch, tmp_path):
    monkeypatch.setitem(intervals.DISTANCES, "means", MeanGap)
    x, y, box = uniform(0, 2000), uniform(1, 2000), jb.Box(-1, 2, shape=(2,))
    entries = {"moved": y + np.array([0, 1]), "real": y}
    result = jb.compare(x, entries, box, distance="means", max_distance=0.5)
    assert [result[name].decision for name in result.ranking] == ["pass", "fail"]
    assert "Failed: the gap of means is above 0.5" in str(result)
    assert result.to_dict()["distance"] == "means"
    with pytest.raises(ValueError, match="bandwidth is no option of distance='means'"):
        jb.compare(x, entries, box, distance="means", bandwidth=1)
