"""Imports point down the layout, and a new distance is one class and one line."""

import ast
import inspect
import math
from pathlib import Path

import numpy as np
import pytest

import jaxbound as jb
from jaxbound.distances import registry
from jaxbound.distances.distance import Baselines, Distance, Measurement
from jaxbound.stats.deviation import deviation
from tests.models import ROOT, uniform

PACKAGE = Path(jb.__file__).parent
LAYERS = ["cli", "views", "pretrained", "io", "assess", "distances theorem", "training"]
LAYERS += ["diffusion transport", "data", "tables", "stats", "runtime"]
DEPTH = {folder: depth for depth, line in enumerate(LAYERS) for folder in line.split()}


def imported_folders(path):
    """All but the views that a result imports inside a method, in order to show itself."""
    tree = ast.parse(path.read_text(encoding="utf-8"))
    classes = [node for node in tree.body if isinstance(node, ast.ClassDef)]
    in_methods = {node for owner in classes for node in ast.walk(owner)}
    for node in ast.walk(tree):
        if node in in_methods and getattr(node, "module", "").startswith("jaxbound.views"):
            continue
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for parts in (name.split(".") for name in names):
            if parts[0] == "jaxbound" and parts[1:] != ["__version__"]:
                yield parts[1] if parts[1:] else "the whole package"


def test_imports_point_down():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(DEPTH)
    upward = [
        (path.name, own, other)
        for own in DEPTH
        for path in (PACKAGE / own).rglob("*.py")
        for other in imported_folders(path)
        if other != own and DEPTH.get(other, -1) <= DEPTH[own]
    ]
    assert not upward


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
        and not (part == "Returns:" and function.__annotations__["return"] is None)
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
    monkeypatch.setitem(registry.DISTANCES, "means", "tests.test_layout:MeanGap")
    x, y, box = uniform(0, 2000), uniform(1, 2000), jb.Box(-1, 2, shape=(2,))
    entries = {"moved": y + np.array([0, 1]), "real": y}
    result = jb.compare(x, entries, box, distance="means", max_distance=0.5)
    assert [result[name].decision for name in result.ranking] == ["pass", "fail"]
    assert "Failed: the gap of means is above 0.5" in str(result)
    assert result.to_dict()["distance"] == "means"
    with pytest.raises(ValueError, match="bandwidth is no option of distance='means'"):
        jb.compare(x, entries, box, distance="means", bandwidth=1)
