"""Rows in groups, rows that the model has seen, and conditions, from command to command."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxbound as jb
from tests.cli.conftest import GOOD, X
from tests.models import SQUARE

PATIENTS = np.array([f"p{row // 6}" for row in range(600)])
VISITS = pd.DataFrame({"lon": X[:, 0], "patient": PATIENTS, "lat": X[:, 1]})
TINY = "--train-steps 3 --hidden 4 --depth 1 --batch-size 8 --timesteps 20 --schedule cosine"


@pytest.fixture(autouse=True)
def files(run):
    VISITS.to_csv("visits.csv", index=False)
    VISITS[["patient"]].to_csv("patients.csv", index=False)


def next_command(output):
    return shlex.join(shlex.split(output.partition("Next: ")[2])[1:])


@pytest.mark.parametrize("data", ["visits.csv --groups patient", "data.csv --groups patients.csv"])
def test_groups_are_a_column_or_a_file(run, data):
    file, flag = data.split(maxsplit=1)
    record = run(f"certify {file} good.npy {flag} --bounds lat=-1:1,lon=-1:1 --json")
    expected = jb.certify_samples(X, GOOD, SQUARE, 0.05, groups=PATIENTS)
    assert (record["num_data"], record["upper"]) == (100, expected.upper)


@pytest.mark.slow
def test_seen_rows_are_certified_only_when_that_is_said(run):
    run(f"train data.csv --bounds=-1:1 --out m {TINY}")
    assert "--seen" in run("certify data.csv m -n 500", 2)
    expected = jb.certify(*jb.load("m"), X, 0.05, seen=True, num_samples=500)
    assert run("certify data.csv m -n 500 --seen --json")["upper"] == expected.upper


def test_a_split_keeps_groups_whole_and_hands_on_their_labels(run):
    out = "--training-out a.csv --holdout-out b.csv"
    assert "120 rows of 20 groups" in run(f"split data.csv --groups patients.csv {out}")
    expected = jb.split_rows(VISITS, groups="patient")
    for name, side in zip("ab", expected, strict=True):
        assert [*pd.read_csv(f"{name}.groups.csv")["groups"]] == [*side["patient"]]
        np.testing.assert_allclose(pd.read_csv(f"{name}.csv"), side[["lon", "lat"]])
    options = "--groups b.groups.csv --training a.csv --training-groups a.groups.csv"
    assert run(f"report b.csv good.npy {options} --json")["num_data"] == 20


def test_subfolders_are_groups(run):
    from PIL import Image

    for index in range(12):
        Path(f"scans/{index // 3}").mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2), index).save(f"scans/{index // 3}/{index}.png")
    run("split scans --groups subfolders --holdout 1 --training-out a.npy --holdout-out b.npy")
    (group,) = set(pd.read_csv("b.groups.csv")["groups"])
    assert sorted(np.load("b.npy").reshape(3, -1)[:, 0]) == [3 * group + i for i in range(3)]


@pytest.mark.slow
@pytest.mark.parametrize("bounds", ["--bounds=-1:1", ""])
def test_training_leaves_the_groups_out_of_the_model_and_in_the_file(run, bounds):
    output = run(f"train visits.csv {bounds} --groups patient --out m --holdout-out h.csv {TINY}")
    held_out = jb.split_rows(VISITS, groups="patient")[1]
    assert [*pd.read_csv("h.csv")["patient"]] == [*held_out["patient"]]
    run("sample m -n 120 --out s.csv")
    assert [*pd.read_csv("s.csv")] == ["lon", "lat"]
    assert run(f"{next_command(output)} -n 120 --json")["num_data"] <= 20


@pytest.mark.slow
@pytest.mark.parametrize("labels", [[3, 5], ["east", "west"]])
def test_train_learns_a_condition_and_the_other_commands_take_it(run, labels):
    side = np.where(X[:, 0] > 0, *labels)
    VISITS.assign(patient=side).rename(columns={"patient": "side"}).to_csv("t.csv", index=False)
    pd.DataFrame({"side": side}).to_csv("side.csv", index=False)
    common = f"--bounds=-1:1 --holdout-out h.csv {TINY}"
    output = run(f"train t.csv --condition side --out m {common}")
    run(f"train data.csv --condition side.csv --out n {common}")
    model, schedule = jb.load("m")
    assert model.condition.values == tuple(labels)
    run(f"sample n -n 60 --label {labels[1]} --out s.npy")
    expected = jb.sample(0, model, schedule, 60, condition=labels[1])
    np.testing.assert_array_equal(np.load("s.npy"), expected)
    assert next_command(output) == "certify h.csv m --condition h.condition.csv"
    assert [*pd.read_csv("h.condition.csv")["condition"]] == [*jb.split_rows(side)[1]]
    assert "joint distribution" in run(next_command(output))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("certify data.csv good.npy --bounds=-1:1 --groups patient", "no column 'patient'"),
        ("certify good.npy data.csv --bounds=-1:1 --groups patients.csv", "one label a row"),
        ("report data.csv good.npy --seen --training bad.csv", "seen"),
        ("report data.csv good.npy --matched", "only with by"),
        ("train data.csv --bounds=-1:1 --out m --condition side", "no column 'side'"),
        ("train good.npy --bounds=-1:1 --out m --condition patients.csv", "600 rows"),
        (
            "split data.csv --groups patients.csv --training-out a.csv --holdout-out a.npy",
            "a.groups.csv",
        ),
        (
            "split data.csv --groups patients.csv --training-out a.csv --holdout-out patients.csv",
            "overwrite",
        ),
    ],
)
def test_a_mistake_gets_one_message_and_writes_nothing(run, command, message):
    before = sorted(Path().iterdir())
    assert message in run(command, 2)
    assert sorted(Path().iterdir()) == before


def test_a_file_of_labels_may_have_no_header_spaces_and_blank_lines(run):
    pd.DataFrame(X, columns=["x", "y"]).to_csv("named.csv", index=False)
    lines = [f"{('cat', 'dog')[i % 2]}{' ' * (i % 3)}" for i in range(len(X))]
    Path("pets.csv").write_text("\n".join([*lines, "", "", ""]))
    command = f"train named.csv --bounds=-1:1 --condition pets.csv {TINY} --out m"
    run(f"{command} --header no --allow-empty-rows")
    model = jb.load("m")[0]
    assert (model.condition.values, model.columns) == (("cat", "dog"), ("x", "y"))


@pytest.mark.parametrize("ids", [PATIENTS, np.arange(600) // 6])
def test_certify_finds_a_key_of_text_or_numbers_which_needs_no_bounds(run, ids):
    VISITS.assign(patient=ids).to_csv("visits.csv", index=False)
    record = run("certify visits.csv good.npy --bounds lat=-1:1,lon=-1:1 --json")
    assert (record["num_data"], record["columns"]) == (100, ["lon", "lat"])
    assert "grouped by 'patient'" in record["setting"][0]
