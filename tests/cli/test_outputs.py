"""A file is replaced only with the same rows, if it is our own result, or with --overwrite."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxbound as jb
from jaxbound.diffusion.resume import locked
from jaxbound.runtime.plots import figure_file, is_own_plot

CERTIFY = "certify data.csv good.npy --distance gaussian --bandwidth 1"
MODEL = "model.safetensors"
SAMPLE = f"sample {MODEL}"
TRAIN_RECORD = {"seed": 0, "arguments": {"command": "train"}, "versions": {"jaxbound": "0.2.0"}}


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("command", "name", "content"),
    [
        (f"{CERTIFY} --table", "paper.tex", "\\documentclass{article}"),
        (f"{CERTIFY} --table", "cars.csv", "model,price\nT,850\n"),
        (f"{CERTIFY} --table", "README.md", "| model | price |\n"),
        (f"{CERTIFY} --plot", "logo.svg", "<svg/>"),
        ("report data.csv good.npy --json", "package.json", '{"versions": ["jaxbound"]}'),
        ("report data.csv good.npy --json", "train.json", json.dumps(TRAIN_RECORD)),
        ("report data.csv good.npy --html", "index.html", "<title>Home</title>"),
        (f"{SAMPLE} -n 7 --out", "real.csv", "lon,lat\n1,2\n"),
        ("split data.csv --training-out a.csv --holdout-out", "real.csv", "lon,lat\n1,2\n"),
    ],
)
def test_anothers_file_is_refused_before_the_work(run, command, name, content):
    Path(name).write_text(content)
    before = files()
    assert f"{name} exists" in run(f"{command} {name}", 2)
    assert files() == before
    assert ": done in" not in run.notes


@pytest.mark.parametrize("name", ["t.csv", "t.md", "t.tex"])
def test_our_own_table_is_replaced_until_it_is_part_of_a_text(run, name):
    run(f"{CERTIFY} --table {name}")
    first = Path(name).read_text()
    run(f"{CERTIFY} --delta 0.01 --table {name}")
    assert Path(name).read_text() != first
    Path(name).write_text(f"Results\n{first}" if name == "t.csv" else f"{first}\nWe conclude")
    assert "--overwrite" in run(f"{CERTIFY} --table {name}", 2)
    run(f"{CERTIFY} --table {name} --overwrite")
    assert Path(name).read_text() == first


@pytest.mark.slow
def test_our_own_page_and_record_are_replaced(run):
    for seed in (0, 1):
        run(f"report data.csv good.npy --html r.html --json r.json --table r.csv --seed {seed}")
    assert "--html" in run("report data.csv good.npy --html r.json", 2)


@pytest.mark.parametrize("ending", [".png", ".pdf", ".svg", ".jpg"])
def test_our_own_plot_is_known(tmp_path, ending):
    with figure_file(ours := tmp_path / f"ours{ending}", 1, 1) as figure:
        figure.savefig(theirs := tmp_path / f"theirs{ending}")
    assert is_own_plot(ours.read_bytes(), ending)
    assert not is_own_plot(theirs.read_bytes(), ending)
    assert not is_own_plot(b"%PDF-1.5" + bytes(2000) + ours.read_bytes(), ending)


@pytest.mark.parametrize("ending", [".csv", ".xlsx", ".npz"])
def test_other_samples_go_beside_the_file(run, model, schedule, ending):
    command = f"{SAMPLE} -n 7 --out s{ending}"
    run(command)
    before = files()
    run(command)
    for _ in range(2):
        assert f"is in s.new{ending};" in run(f"{command} --seed 1", 2)
    assert files() == before | {Path(f"s.new{ending}"): Path(f"s.new{ending}").read_bytes()}
    run(f"{command} --seed 1 --overwrite")
    for name in (f"s{ending}", f"s.new{ending}"):
        np.testing.assert_array_equal(jb.read_data(name), jb.sample(1, model, schedule, 7))


def test_no_option_replaces_an_input(run):
    assert "another file of this command" in run(f"{CERTIFY} --table data.csv --overwrite", 2)


def test_a_resume_folder_takes_no_output_with_it(run):
    Path("out").mkdir()
    run(f"{SAMPLE} -n 7 --out out/batch-1.csv --resume out")
    assert [path.name for path in Path("out").iterdir()] == ["batch-1.csv"]
    command = "report data.csv model.safetensors --resume out --json out/run.json"
    assert "keeps a file of its own" in run(command, 2)


@pytest.mark.parametrize("lock", ["draw", "command"])
def test_a_resume_folder_has_one_run_at_a_time(run, lock):
    with locked("s.npy.parts", lock):
        assert "in use by another run" in run(f"{SAMPLE} -n 7 --out s.npy", 2)
        assert Path("s.npy.parts", f".jaxbound-{lock}.lock").exists()
    run(f"{SAMPLE} -n 7 --out s.npy")
    assert not Path("s.npy.parts").exists()


def test_a_folder_that_is_refused_keeps_its_own_lock_file(run):
    Path(".lock").write_text("mine")
    assert "holds other files" in run(f"{SAMPLE} -n 7 --out s.npy --resume .", 2)
    assert Path(".lock").read_text() == "mine"


def test_a_part_that_cannot_be_written_is_refused_before_the_training(run, monkeypatch):
    monkeypatch.setattr("jaxbound.cli.training.train", pytest.fail)
    Path("t.csv").write_text("a,word\n" + "".join(f"{row},w{row % 2}\n" for row in range(40)))
    assert "not a number" in run("train t.csv --out m --holdout-out held.npy", 2)


def test_a_failed_save_leaves_the_old_split(run, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr("jaxbound.cli.training.train", lambda *_, **__: jb.load(MODEL)[0])
    monkeypatch.setattr("jaxbound.cli.training.save", full)
    Path("held.csv").write_text("lon,lat\n1,2\n")
    before, command = files(), f"train data.csv --bounds=-1:1 --out {MODEL} --holdout-out held.csv"
    assert "No space" in run(f"{command} --overwrite", 2)
    assert files() == before


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/stdin")
def test_the_file_on_standard_input_is_an_input_too(run):
    saved = os.dup(0)
    try:
        with Path("data.csv").open() as file:
            os.dup2(file.fileno(), 0)
        message = run("split - --training-out data.csv --holdout-out b.csv --overwrite", 2)
    finally:
        os.dup2(saved, 0)
        os.close(saved)
    assert "another file of this command" in message
