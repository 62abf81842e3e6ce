"""FILE.py:NAME and MODULE:NAME as generators."""

import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import jaxbound as jb
from jaxbound.cli.main import main
from tests.cli.conftest import X
from tests.models import SQUARE

CODE = """import sys, jax, numpy as np, pandas as pd

def square(key, n):
    return np.random.default_rng(np.asarray(jax.random.key_data(key))).uniform(-1, 1, (n, 2))

def flat(key, n=10):
    return square(key, n) * [1, 0.05]

def loaded():
    return square

def frame(key, n):
    return pd.DataFrame(square(key, n), columns=["lon", "lat"]).assign(code="007")

def labelled(key, n, condition):
    return square(key, n) / 4 + condition[:, None]

def stuck(key, n):
    return np.random.default_rng(0).uniform(size=(n, 2))

def broken(key, n):
    return {}["weights"]

def leaving(key, n):
    sys.exit(0)

def nothing():
    return 3

class Object:
    def __call__(self, key, n):
        raise GeneratorExit("closed")

callable_object = Object()

def model_of(network):
    import jaxbound as jb
    return jb.Model(network, None, jb.Box(-1, 1, shape=(2,))), jb.linear_schedule(2)

def bad_network():
    return model_of(lambda w, x, t: w["kernel"] @ x)

def leaving_network():
    return model_of(lambda w, x, t: sys.exit(0))

def foreign_network():
    return model_of(jax.numpy.matmul)

def late_network():
    return model_of(lambda w, x, t: jax.pure_callback(divide, x, x, vmap_method="sequential"))

def divide(x):
    return 1 / 0

def huge(key, n):
    return np.zeros((n, 2**15), np.uint8)

def worded(key, n):
    assert n <= 32, "the first batch shows that no array can hold these"
    return frame(key, n).assign(word="a")
"""


@pytest.fixture(autouse=True)
def code(run, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("own_generators.py").write_text(CODE)
    Path("own.py").write_text(CODE)
    yield
    sys.modules.pop("own_generators", None)


def square(key, n):
    return np.random.default_rng(np.asarray(jax.random.key_data(key))).uniform(-1, 1, (n, 2))


@pytest.mark.parametrize("name", ["own.py:square", "own_generators:square", "own.py:loaded"])
def test_a_function_is_certified_as_in_python(run, name):
    record = run(f"certify data.csv {name} --bounds=-1:1 -n 500 --seed 2 --json")
    expected = jb.certify_samples(X, square, SQUARE, 0.05, num_samples=500, key=2)
    assert (record["estimate"], record["upper"]) == (expected.estimate, expected.upper)
    assert record["inputs"][1]["name"] == name


@pytest.mark.slow
def test_paired_functions_are_ranked_with_their_scores(run):
    models = "own.py:flat own.py:square"
    options = "--bounds=-1:1 -n 500 --distance energy --paired --scores --json"
    record = run(f"certify data.csv {models} {options}")
    entries = {"own.py:flat": lambda key, n: square(key, n) * [1, 0.05], "own.py:square": square}
    expected = jb.compare(
        pd.DataFrame(X, columns=["lon", "lat"]),
        entries,
        SQUARE,
        distance="energy",
        paired=True,
        scores=True,
        num_samples=500,
    ).to_dict()
    assert {name: record[name] for name in expected} == expected


@pytest.mark.slow
def test_a_report_draws_from_a_function_and_keeps_its_batches(run):
    record = run("report data.csv own.py:flat --resume kept --json")
    assert record["columns"]["lat"]["lower"] > 0 == record["columns"]["lon"]["lower"]
    assert [*Path("kept").rglob("part-*")]


def test_sample_writes_arrays_frames_and_labels(run):
    for name in ("a.npy", "b.npy"):
        run(f"sample own.py:square -n 100 --out {name} --resume kept")
    np.testing.assert_array_equal(np.load("a.npy"), np.load("b.npy"))
    assert len(np.unique(np.load("a.npy"), axis=0)) == 100
    assert not Path("kept").exists()
    run("sample own.py:frame -n 100 --out a.csv")
    cells = pd.read_csv("a.csv", dtype={"code": str})
    np.testing.assert_allclose(cells[["lon", "lat"]], np.load("a.npy"))
    assert set(cells["code"]) == {"007"}
    np.save("labels.npy", np.arange(100))
    for flag, expected in (("--label 7", 7), ("--condition labels.npy", np.arange(100))):
        run(f"sample own.py:labelled -n 100 {flag} --out c.npy --overwrite")
        np.testing.assert_array_equal(np.load("c.npy")[:, 0].round(), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("own.py:stuck", "ignores its key"),
        ("own.py:broken", "own.py:broken raised KeyError at line 22: 'weights'"),
        ("own.py:leaving", "raised SystemExit"),
        ("own.py:callable_object", "raised GeneratorExit at line 32: closed"),
        ("own.py:bad_network", "own.py:bad_network raised TypeError at line 41"),
        ("own.py:leaving_network", "raised SystemExit at line 44"),
        ("own.py:foreign_network", "own.py:foreign_network raised TypeError"),
        ("own.py:worded", "row 0, column 'word'"),
        ("own.py:nothing", "must take (key, n)"),
        ("own.py:absent", "own.py defines no function absent"),
        ("absent.py:square", "no such file"),
        ("absent.module:square", "No module named 'absent'"),
        ("own.py:labelled", "give --label or --condition"),
        ("own.py:labelled --condition good.npy", "500 rows for 100 samples"),
        ("own.py:square --label 3", "--label applies only with"),
        ("own.py:square --steps 3", "--steps applies only with"),
        ("own.py:square --precision tf32", "--precision applies only with"),
    ],
)
def test_a_mistake_gets_one_message_and_writes_nothing(run, arguments, message):
    assert message in run(f"sample {arguments} -n 100 --out s.npy", 2)
    assert not [*Path().glob("s.npy*")]


def test_a_file_that_does_not_parse_is_bad_input(run):
    Path("own.py").write_text("def square(:")
    assert "own.py:square raised SyntaxError" in run("sample own.py:square -n 4 --out s.npy", 2)


def test_a_network_that_fails_in_a_callback_is_bad_input(run, capsys):
    assert main(["sample", "own.py:late_network", "-n", "4", "--out", "s.npy"]) == 2
    assert "division by zero" in capsys.readouterr().err.splitlines()[-1]


def test_a_function_is_refused_too_many_values_after_one_batch(run):
    assert "2,147,516,416 values in all" in run("sample own.py:huge -n 65537 --out s.npy", 2)


def test_only_checked_batches_are_kept(run):
    faulty = CODE + "\ndef once(key, n):\n    return square(key, n) * (np.nan if n > 32 else 1)\n"
    Path("own.py").write_text(faulty)
    command = "sample own.py:once -n 100 --out s.npy --resume kept"
    assert "nan" in run(command, 2).lower()
    assert len([*Path("kept").glob("part-*")]) == 1
    Path("own.py").write_text(faulty.replace("np.nan", "1"))
    run(command)
    run("sample own.py:square -n 100 --out s.npy")  # which only the same rows can replace


def test_the_theorem_refuses_a_function(run):
    assert "use jaxbound certify" in run("bound own.py:square data.csv", 2)
