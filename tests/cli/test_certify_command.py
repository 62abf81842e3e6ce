import hashlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxbound as jb
from tests.cli.conftest import BAD, X
from tests.models import SQUARE, uniform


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
    record = run("certify data.csv model.safetensors -n 500 --json")
    assert record["upper"] == jb.certify(model, schedule, X, 0.05, num_samples=500).upper
    assert record["sampler"]["num_steps"] == 20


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


def test_a_table_has_a_row_for_each_model_and_can_be_written_again(run):
    for _ in range(2):
        record = run("certify data.csv bad.csv good.npy --bounds=-1:1 --table t.csv --json")
    table = pd.read_csv("t.csv")
    assert [*table["model"]] == ["good.npy", "bad.csv"]
    assert table["upper"][1] == pytest.approx(record["models"][0]["upper"])


@pytest.mark.slow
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
        ("certify data.csv good.npy --bounds=-1:1 --distance energy --max-w1 1", "is not W1"),
        ("certify data.csv good.npy --bounds=-1:1 --distance fid", "must be one of"),
        ("certify data.csv good.npy --bounds=-1:1 --bandwidth 1", "no option of"),
        ("certify data.csv good.npy --bounds=-1:1 --image-size 8", "only with --features"),
        ("certify data.csv good.npy --bounds=-1:1 --stop-early", "needs two models"),
        ("certify data.csv good.npy --bounds=-1:1 --scale std", "--bounds-from"),
        ("certify data.csv good.npy --bounds=0:1", "--clip"),
        ("bound data.csv good.npy", "a model is needed"),
    ],
)
def test_a_mistake_gets_one_message_and_writes_nothing(run, command, message):
    before = sorted(Path().iterdir())
    assert message in run(command, 2)
    assert sorted(Path().iterdir()) == before


def test_a_kernel_distance_is_named_gated_and_never_called_w1(run):
    command = "certify data.csv good.npy bad.csv --distance gaussian --bandwidth 0.3"
    record = run(f"{command} --max-distance 0.25 --json", 1)
    expected = jb.certify_samples(X, BAD, None, 0.025, distance="gaussian", bandwidth=0.3)
    assert record["models"][1]["upper"] == pytest.approx(expected.upper)
    assert [model["decision"] for model in record["models"]] == ["pass", "fail"]
    assert (record["distance"], record["decision"]) == ("gaussian", "fail")
    assert "W1" not in run(f"{command} --plot a.svg") + Path("a.svg").read_text()


def test_max_distance_stops_early_and_max_w1_draws_everything(run):
    command = "certify data.csv model.safetensors -n 1000 --json"
    early, whole = (run(f"{command} {option} 1") for option in ("--max-distance", "--max-w1"))
    assert (early["num_samples"], whole["num_samples"]) == (500, 1000)
    assert early["decision"] == whole["decision"] == "pass"


def test_resume_keeps_the_samples_and_gives_the_same_result(run):
    command = "certify data.csv model.safetensors -n 500 --resume kept --json"
    first = run(command)
    (part,) = Path("kept/model-0").glob("part-*")
    written = part.stat().st_mtime_ns
    assert run(command)["upper"] == first["upper"]
    assert part.stat().st_mtime_ns == written
    assert "another" in run(f"{command} --seed 1", 2)


def test_a_checkpoint_brings_its_scales_and_a_file_brings_conditions(run):
    scaled = run("certify data.csv model.safetensors -n 500 --scale std --json")
    assert scaled["treatment"]["scales"] == pytest.approx(uniform(1, 4000).std(0), rel=1e-5)
    pd.DataFrame({"side": np.where(X[:, 0] > 0, "east", "west")}).to_csv("side.csv", index=False)
    joint = run("certify data.csv model.safetensors --condition side.csv --json")
    assert (joint["num_data"], joint["lower"] > 0) == (300, True)  # it ignores its label


def test_a_plot_never_replaces_an_input_image(run):
    from PIL import Image

    for folder in ("real", "fake"):
        Path(folder).mkdir()
        Image.new("L", (4, 4), len(folder)).save(f"{folder}/0.png")
    Path("link.png").symlink_to("real/0.png")
    before = Path("real/0.png").read_bytes()
    for target in ("real/0.png", "fake/new.png", "link.png"):
        assert "would overwrite" in run(f"certify real fake --plot {target}", 2)
    assert Path("real/0.png").read_bytes() == before
