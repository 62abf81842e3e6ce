import hashlib
import json
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxbound as jb
from jaxbound.cli.main import main
from tests.models import SQUARE, run_python, uniform

X, GOOD, BAD = uniform(10, 600), uniform(11, 500), uniform(12, 500) * [1, 0.05]
TINY = "--train-steps 3 --hidden 4 --depth 1 --batch-size 8 --timesteps 5 --schedule cosine"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, model, schedule):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path.parent))
    pd.DataFrame(X, columns=["lon", "lat"]).to_csv("data.csv", index=False)
    pd.DataFrame(BAD[:, ::-1], columns=["LAT ", "Lon"]).to_csv("bad.csv", index=False, sep=";")
    np.save("good.npy", GOOD)
    jb.save("model.safetensors", model, schedule)

    def run(command, code=0):
        try:
            found = main(shlex.split(command))
        except SystemExit as stop:
            found = stop.code
        output = capsys.readouterr()
        assert found == code, output.err
        assert "Traceback" not in output.err
        if code == 2:
            assert not output.out
            return output.err
        return (
            json.loads(output.out, parse_constant=pytest.fail)
            if "--json" in command
            else output.out
        )

    return run


def test_help_imports_nothing_heavy():
    script = (
        "import contextlib, sys; from jaxbound.cli.main import main\n"
        "with contextlib.suppress(SystemExit): main(['certify', '--help'])\n"
        "assert not {'jax', 'numpy'} & set(sys.modules)"
    )
    assert "--max-w1" in run_python("-c", script)


def test_json_holds_the_librarys_result_and_enough_to_repeat_it(run):
    record = run("certify data.csv bad.csv --bounds lat=-1:1,LON=-2:2 --seed 3 --delta 0.1 --json")
    expected = jb.certify_samples(X, BAD, jb.Box([-2, -1], [2, 1]), 0.1, key=3)
    assert [record[name] for name in ("lower", "upper")] == [expected.lower, expected.upper]
    assert [record[name] for name in ("num_data", "num_samples", "delta", "seed")] == [
        600,
        500,
        0.1,
        3,
    ]
    assert record["domain"]["high"] == [2, 1]
    assert record["inputs"][1]["sha256"] == hashlib.sha256(Path("bad.csv").read_bytes()).hexdigest()
    assert record["versions"]["numpy"] == np.__version__


def test_a_saved_model_brings_its_domain(run, model, schedule):
    record = run("certify data.csv model.safetensors -n 300 --json")
    assert record["upper"] == jb.certify(model, schedule, X, 0.05, num_samples=300).upper
    assert record["sampler"]["num_steps"] == 20
    record = run("bound model.safetensors data.csv --lam 10,100 --lipschitz spectral --json")
    expected = jb.theorem_3_1(model, schedule, X, [10, 100], 0.05).guarantee
    np.testing.assert_allclose(record["guarantee"], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("models", "limit", "code"),
    [("good.npy", 0.5, 0), ("good.npy", 0.1, 3), ("bad.csv", 0.1, 1), ("good.npy bad.csv", 0.1, 1)],
)
def test_the_gate(run, models, limit, code):
    word = {0: "Passed", 1: "Failed", 3: "Undecided"}[code]
    assert word in run(f"certify data.csv {models} --bounds -1:1 --max-w1 {limit}", code)


def test_several_models_with_every_kind_of_certificate(run):
    record = run("certify data.csv good.npy bad.csv --bounds=-1:1 --sliced --per-column --json")
    assert record["relations"][0]["relation"] == "closer"
    bad = record["models"][1]
    assert bad["per_column"]["lower"] == jb.certify_columns(X, BAD, SQUARE, 0.025).lower.tolist()
    assert bad["sliced"]["upper"] == jb.certify_sliced(X, BAD, SQUARE, 0.025).upper


def test_column_names_stay_plain_text(run):
    names = ["[bold red]a[/]", "$\\frac{$ \x1b[31m"]
    pd.DataFrame(X, columns=names).to_csv("odd.csv", index=False)
    output = run("certify odd.csv good.npy --bounds=-1:1 --per-column --plot figure.svg")
    assert names[0] in output
    assert "\x1b" not in output
    assert names[0] in Path("figure.svg").read_text()


def test_bounds_from_other_rows(run):
    np.save("reference.npy", uniform(13, 50))
    output = run("certify data.csv good.npy --bounds-from reference.npy --clip --max-w1 1")
    assert "Passed: W1 between the clipped, scaled distributions" in output
    assert "no column names" in run("certify data.csv good.npy --bounds-from bad.csv --clip", 2)


def test_the_same_file_twice_cannot_pass_the_gate(run):
    assert "Warning" in run("certify data.csv data.csv --bounds=-1:1 --max-w1 1", 3)


def test_train_sets_rows_aside_and_only_those_certify(run):
    run(f"train data.csv --bounds=-1:1 --out m --holdout 100 --holdout-out held.csv {TINY}")
    held = jb.read_data("held.csv")
    assert held.columns == ("lon", "lat")
    assert len(set(map(tuple, held.values)) & set(map(tuple, X))) == 100
    assert "n = 100 data" in run("certify held.csv m")
    assert "trained on" in run("certify data.csv m", 2)
    run("sample m -n 7 --seed 2 --out samples.parquet")
    samples = jb.read_data("samples.parquet")
    assert samples.columns == ("lon", "lat")
    np.testing.assert_array_equal(samples, jb.sample(2, *jb.load("m"), 7))
    assert not Path("samples.parquet.parts").exists()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("certify data.csv good.npy", "--bounds is needed"),
        ("certify data.csv missing.npy --bounds=-1:1", "no such file"),
        ("certify data.csv missing.safetensors", "no such file"),
        ("certify data.csv good.npy --bounds=0:1", "outside the domain"),
        ("certify data.csv good.npy --bounds=1", "LOW:HIGH"),
        ("certify data.csv good.npy --bounds lon=-1:1", "no column 'lat'"),
        ("certify data.csv good.npy --bounds-from data.csv --clip", "void the guarantee"),
        ("certify data.csv good.npy --bounds=-1:1 --delta nan", "--delta"),
        ("certify data.csv good.npy --bounds=-1:1 --max-w1 nan", "--max-w1"),
        ("certify data.csv good.npy --bounds=-1:1 -n 5", "applies only with a model"),
        ("certify data.csv good.npy --bounds=-1:1 --plot no/figure.png", "does not exist"),
        ("certify data.csv model.safetensors --seed -1", "seed"),
        ("train data.csv --bounds=-1:1 --out data.csv", "overwrite"),
        ("train data.csv --bounds=-1:1 --out m --holdout 600 --holdout-out h.csv", "each side"),
        ("sample model.safetensors -n 10000000000 --out s.npy", "limit"),
        ("sample model.safetensors -n 1 --out s.pkl", "must end in"),
        ("bound data.csv model.safetensors", "a model is needed"),
    ],
)
def test_a_mistake_gets_one_message_and_writes_nothing(run, command, message):
    before = sorted(Path().iterdir())
    assert message in run(command, 2)
    assert sorted(Path().iterdir()) == before


def test_ctrl_c_then_the_same_command_gives_the_uninterrupted_result(run):
    Path("slow.py").write_text(
        "import os, signal, time, jax, jaxbound as jb\n"
        "if 'SLOW' in os.environ:  # a background job starts with SIGINT ignored\n"
        "    signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "def network(weights, x, t):\n"
        "    if 'SLOW' in os.environ:\n"
        "        jax.debug.callback(lambda: time.sleep(0.05))\n"
        "    return 0.9 * x\n"
        "def make():\n"
        "    return jb.Model(network, None, jb.Box(-9, 9, shape=(2,))), jb.linear_schedule(4)\n"
    )
    command = "sample slow.py:make -n 5000 --block-size 8 --out"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLOW", "1")
        child = subprocess.Popen(
            [sys.executable, "-m", "jaxbound", *command.split(), "resumed.npy"],
            stderr=subprocess.PIPE,
            text=True,
        )
    while child.poll() is None and not list(Path().glob("resumed.npy.parts/part-*")):
        time.sleep(0.05)
    child.send_signal(signal.SIGINT)
    message = child.communicate()[1]
    assert child.returncode == 130, message
    assert "run the same command" in message
    assert not [*Path().glob("resumed.npy"), *Path().rglob(".*.tmp*")]
    for name in ("resumed.npy", "straight.npy"):
        run(f"{command} {name}")
    np.testing.assert_array_equal(np.load("resumed.npy"), np.load("straight.npy"))
