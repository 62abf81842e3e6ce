import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxbound as jb
from tests.shops import COPIES, DATA, OTHER, TRAINING, shuffled


@pytest.fixture
def report(run):
    frames = {"held": DATA, "real": OTHER, "train": TRAINING, "copies": COPIES}
    for name, frame in (frames | {"apart": shuffled(OTHER)}).items():
        frame.to_csv(f"{name}.csv", index=False)
    return lambda arguments, code=0: run(f"report {arguments} --quiet", code)


def test_the_command_gives_what_python_gives_and_writes_every_file(report):
    inputs = "held.csv real.csv --training train.csv --rule 'price > weight' --target price"
    text = report(f"{inputs} --strict --html a.html --json a.json --table a.csv")
    expected = jb.report(DATA, OTHER, training=TRAINING, rules=["price > weight"], target="price")
    assert text.startswith(expected.summary) and expected.gate(strict=True).reasons[-1] in text
    record = json.loads(Path("a.json").read_text())
    for part in ("columns", "pairs", "detection", "copying", "checks", "utility"):
        assert record[part] == expected.to_dict()[part]
    names = ["held.csv", "real.csv", "train.csv"]
    assert [file["name"] for file in record["inputs"]] == names
    head = Path("a.html").read_text("utf-8").partition("</header>")[0]
    assert all(words in head for words in ("Gate passed", *names))
    assert pd.read_csv("a.csv")["upper"].item() == pytest.approx(expected.worst_share[1])


@pytest.mark.slow
def test_a_stated_rule_and_lost_utility_fail_the_gate(report):
    broken = OTHER.assign(price=np.random.default_rng(0).permutation(OTHER.price))
    broken.loc[0, "weight"] = -1
    broken.to_csv("broken.csv", index=False)
    limits = "--strict --min-utility 0.9 --max-share 1 --ignore-detection"
    rules = "--rule 'weight >= 0' --rule 'price == price'"
    record = report(f"held.csv broken.csv {rules} --target price {limits} --json", 1)
    decisions = {outcome["part"]: outcome["decision"] for outcome in record["outcomes"]}
    assert decisions == {"share": "pass", "strict": "fail", "utility": "fail"}
    assert sorted(c["sample_count"] for c in record["checks"] if c["kind"] == "rule") == [0, 1]


@pytest.mark.slow
def test_the_gate_sets_the_exit_code(report):
    assert "Passed" in report("held.csv real.csv --max-share 0.5 --exclude day,delay")
    assert "Undecided" in report("held.csv real.csv --max-share 0.01 --columns price", 3)
    record = report("held.csv apart.csv copies.csv --training train.csv --max-share 0.3 --json", 1)
    failed = [(c["model"], c["part"]) for c in record["outcomes"] if c["decision"] == "fail"]
    assert (record["gate"], failed) == (
        "failed",
        [("apart.csv", "share"), ("copies.csv", "copying")],
    )


def test_a_readers_warning_holds_the_gate(report):
    Path("gaps.csv").write_text(Path("real.csv").read_text().replace("\n", "\n,,,,\n", 300))
    assert "in doubt" in report("held.csv gaps.csv --max-share 1", 3)


def test_arrays_models_and_labels(report):
    assert "lat" in report("data.csv model.safetensors bad.csv -n 100")
    labels = np.random.default_rng(0).integers(2, size=300)
    noise = np.random.default_rng(1).integers(50, size=(2, 300, 3, 3))
    for name, rows in {
        "x": noise[0] + 200 * labels[:, None, None],
        "y": noise[1] + 200 * (1 - labels[:, None, None]),
    }.items():
        np.save(name, rows.astype(np.uint8))
    np.save("labels", labels)
    assert "in 2 of 2 classes" in report("x.npy y.npy --condition labels.npy")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--html real.csv", "overwrite"),
        ("--training train.csv --json train.csv", "overwrite"),
        ("--json apart.csv", "not a result of jaxbound's --json"),
        ("--html absent/a.html", "does not exist"),
        ("real.csv", "named twice"),
        ("--copying any", "needs the training rows"),
        ("--max-share 10", "0.1 for 10%"),
        ("--min-utility 0.9", "--target"),
        ("--rule 'price >'", "price >"),
        ("--table apart.csv", "not a result of jaxbound's --table"),
        ("--table a.txt", "must end in"),
        ("--revision main", "only with --features"),
        ("--steps 5", "only with"),
        ("--image-size 5", "only with --features"),
        ("--types price", "NAME=KIND"),
        ("--types shop=number", "held.csv"),
    ],
)
def test_bad_options_lose_nothing(report, options, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in report(f"held.csv real.csv {options}", 2)
    assert before == {path: path.read_bytes() for path in Path().iterdir()}
