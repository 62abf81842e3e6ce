"""Imports point down the layout, and a new distance is one class and one line."""

import ast
import math
import pkgutil
import re
from pathlib import Path

import numpy as np
import pytest

import jaxbound as jb
from jaxbound.distances import registry
from jaxbound.distances.distance import Baselines, Distance, Measurement
from jaxbound.stats.deviation import deviation
from tests.models import ROOT, uniform

PACKAGE = Path(jb.__file__).parent
LAYERS = ["cli", "io views", "assess", "certificates theorem", "transport diffusion"]
LAYERS += ["data", "stats", "runtime"]
DEPTH = {folder: depth for depth, line in enumerate(LAYERS) for folder in line.split()}


def imported_folders(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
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


def test_every_view_that_a_result_names_exists():
    source = "".join(path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py"))
    views = set(re.findall(r'show\(\s*"([\w.]+:\w+)"', source))
    assert len(views) > 10
    assert all(callable(pkgutil.resolve_name(f"jaxbound.views.{view}")) for view in views)


def test_the_tests_mirror_the_package():
    assert all(any((ROOT / "tests" / folder).glob("test_*.py")) for folder in DEPTH)


class MeanGap(Distance):
    """The gap between the means of one column."""

    title, basis, options = "the gap of means", "Hoeffding's inequality", ("column",)

    def __init__(self, data, domain, key, execution, column=0):
        super().__init__(data, domain, key, execution)
        self.column = column

    @property
    def largest(self):
        return self.domain.diameter

    def measure(self, samples, budget, earlier=None):
        gap = abs(self.data.mean(0) - samples.mean(0))[self.column]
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
    result = jb.compare(x, entries, box, distance="means", column=1, max_distance=0.5)
    assert [result[name].decision for name in result.ranking] == ["pass", "fail"]
    assert "Failed: the gap of means is above 0.5" in str(result)
    assert result.to_dict()["distance"] == "means"
    with pytest.raises(ValueError, match="column is no option of distance='w1'"):
        jb.compare(x, entries, box, column=1)
