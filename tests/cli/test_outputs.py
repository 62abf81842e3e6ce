"""A file is replaced only with the same rows, if it is our own result, or with --overwrite."""

from pathlib import Path

import numpy as np
import pytest

import jaxbound as jb
from jaxbound.diffusion.resume import locked
from jaxbound.runtime.plots import figure_file, is_own_plot

CERTIFY = "certify data.csv good.npy --distance gaussian --bandwidth 1"
SAMPLE = "sample model.safetensors"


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
