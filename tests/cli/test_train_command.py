import argparse
import os
import re
import shlex
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import jaxbound as jb
from jaxbound.cli import flags
from jaxbound.cli.training import FOR_NUMBERS, FOR_TABLES
from tests.models import SQUARE, uniform

X = uniform(10, 600)  # the rows of data.csv
TINY = "--train-steps 3 --hidden 4 --depth 1 --batch-size 8 --timesteps 20 --schedule cosine"
HOLD = "--out m --holdout 100 --holdout-out held.csv"


def next_command(output):
    return shlex.join(shlex.split(output.partition("Next: ")[2])[1:])


def test_train_sets_rows_aside_and_only_those_certify(run):
    output = run(f"train data.csv --bounds=-1:1 {HOLD} {TINY}")
    assert "not about new groups" in output
    training, held_out = jb.split_rows(X, 100)
    assert jb.read_data("held.csv").columns == ("lon", "lat")
    np.testing.assert_array_equal(jb.read_data("held.csv"), held_out)
    options = {"num_steps": 3, "hidden": 4, "depth": 1, "batch_size": 8}
    expected = jb.train(0, jb.cosine_schedule(20), training, domain=SQUARE, **options)
    jax.tree.map(np.testing.assert_array_equal, jb.load("m")[0].weights, expected.weights)
    assert run(f"{next_command(output)} --json")["num_data"] == 100
    assert "trained on" in run("certify data.csv m", 2)


def test_a_second_train_never_replaces_another_held_out_file(run):
    command = f"train data.csv --bounds=-1:1 {HOLD} {TINY}"
    run(command)
    before = {name: Path(name).read_bytes() for name in ("m", "held.csv")}
    run(command)
    assert "holds another model" in run(f"{command} --train-steps 1000000000", 2)
    assert "holds other rows" in run(f"{command} --seed 1", 2)
    assert {name: Path(name).read_bytes() for name in before} == before
    run("split data.csv --seed 1 --training-out a.csv --holdout-out b.parquet")
    assert "trained on" in run("certify b.parquet m", 2)


def test_a_model_of_changed_rows_goes_beside_the_old_one(run):
    command = f"train data.csv --bounds=-1:1 --out m {TINY}"
    Path("data.csv").chmod(0o600)
    run(command)
    before = Path("m").read_bytes()
    pd.DataFrame(X / 2, columns=["lon", "lat"]).to_csv("data.csv", index=False)
    assert "The result is in m.new;" in run(command, 2)
    assert Path("m").read_bytes() == before
    run(f"{command} --overwrite")
    jax.tree.map(np.testing.assert_array_equal, *(jb.load(n)[0].weights for n in ("m", "m.new")))
    if os.name == "posix":
        assert {Path(name).stat().st_mode & 0o777 for name in ("m", "m.new")} == {0o600}


def test_bounds_come_from_the_training_rows_and_the_next_command_works(run):
    output = run(f"train data.csv --bounds-from data.csv {HOLD} --holdout 500 {TINY}")
    training, _ = jb.split_rows(X, 500)
    model, _ = jb.load("m")
    assert model.domain == SQUARE  # the training rows' range, rounded outward
    np.testing.assert_allclose(model.training.scales, training.std(axis=0))
    assert next_command(output) == "certify held.csv m --clip"
    run(next_command(output))


def test_bounds_from_another_file_follow_its_column_names(run):
    pd.DataFrame({"LAT": [-3, 3], "lon": [-2, 2]}).to_csv("wide.csv", index=False)
    record = run(f"train data.csv --bounds-from wide.csv --out m {TINY} --json")
    assert (record["domain"]["high"], record["columns"]) == ([2, 3], ["lon", "lat"])


def test_the_released_defaults_progress_and_notes(run):
    brief = "--train-steps 3 --hidden 4 --depth 1 --batch-size 8 --timesteps 20"
    used = run(f"train data.csv --bounds=-1:1 --out m {brief} --json")["arguments"]
    assert [used[n] for n in ("learning_rate", "schedule", "prediction")] == [
        3e-3,
        "linear",
        "epsilon",
    ]
    assert run.notes.startswith("These 20 diffusion steps do not end in pure noise")
    assert "Training: done" in run.notes
    shown = " ".join(run("train --help").split())
    defaults = {"--train-steps": 24_000, "--batch-size": 512, "--hidden": 128, "--depth": 3}
    for flag, value in defaults.items():
        assert re.search(rf"{flag} N [\w (]*default: {value}\b", shown)


@pytest.mark.slow
def test_from_one_csv_to_rows_of_the_same_columns_and_types(run):
    generator = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "code": generator.choice(["007", "NA", "=1+1"], 200),
            "count": generator.integers(5, size=200),
            "price": np.where(generator.random(200) < 0.5, np.nan, generator.random(200).round(2)),
            "day": pd.to_datetime(generator.integers(90, size=200), unit="D"),
            "secret": 1,
        }
    )
    table.to_csv("mixed.csv", index=False)
    stated = "--exclude secret --types count=category"
    output = run(f"train mixed.csv {HOLD} --training-out rest.csv {stated} {TINY}")
    assert "code (category), count (category), price (number), day (date)" in output
    assert next_command(output) == "report held.csv m --training rest.csv"
    types = run("report held.csv m --json")["types"]  # the model's, without being told again
    assert types == {"code": "category", "count": "category", "price": "number", "day": "date"}
    run("sample m -n 100 --out new.csv")
    cells = pd.read_csv("new.csv", dtype=str, keep_default_na=False)
    assert list(cells) == ["code", "count", "price", "day"]
    assert set(cells["code"]) == {"007", "NA", "'=1+1"}
    assert set(cells["count"]) <= set("01234")
    assert cells["price"].str.fullmatch(r"(\d\.\d\d?)?").all()
    assert pd.to_datetime(cells["day"]).isin(pd.date_range("1970-01-01", periods=90)).all()
    assert "must end in" in run("sample m -n 1 --out new.npy", 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("data.csv --bounds=-1:1 --out data.csv", "overwrite"),
        ("data.csv --bounds=-1:1 --out bad.csv", "named like a data file"),
        ("data.csv --bounds=-1:1 --out notes", "not a checkpoint"),
        ("data.csv --bounds=-1:1 --out m --resume notes", "not a jaxbound resume file"),
        ("data.csv --bounds=-1:1 --out m --holdout-out bad.csv", "holds other rows"),
        ("data.csv --bounds=-1:1 --out m --holdout 600 --holdout-out h.csv", "each side"),
        ("data.csv --bounds=-1:1 --out m --holdout 10", "only with --holdout-out"),
        ("data.csv --bounds=-1:1 --out m --exclude lon", "applies only with a table"),
        ("data.csv --bounds=0:1 --out m", "outside the domain"),
        ("data.csv --bounds-from more.npy --out m --holdout-out h.csv", "void the guarantee"),
        ("good.npy --out m", "--bounds is needed"),
        ("images --out images/0.png", "overwrite"),
        ("images --out m --holdout-out images/held.npy", "outside that folder"),
    ],
)
def test_a_mistake_gets_one_message_and_writes_nothing(run, arguments, message):
    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    Path("notes").write_text("not to be lost")
    np.save("more.npy", np.concatenate([X, uniform(0, 5)]))
    Path("images").mkdir()
    Image.new("L", (2, 2)).save("images/0.png")
    before = files()
    assert message in run(f"train {arguments} {TINY}", 2)
    assert files() == before


@pytest.mark.slow
def test_formulas_and_rules_are_said_and_kept(run):
    a, b = np.random.default_rng(0).integers(1, 50, (2, 200))
    pd.DataFrame({"a": a, "b": b, "total": a * b}).to_csv("sums.csv", index=False)
    run(f"train sums.csv --out m --rule 'a != 7' {TINY}")
    assert "total = a × b" in run.notes and "fewer than 5 rows have are averaged" in run.notes
    run("sample m -n 60 --out new.csv")
    assert pd.read_csv("new.csv").eval("total == a * b and a != 7").all()
    assert "only with a table" in run(f"train data.csv --bounds=-1:1 --out n --no-derive {TINY}", 2)


def test_the_help_gives_the_defaults():
    """It spells them out, since importing them would load JAX."""
    flags._train(parser := argparse.ArgumentParser())
    helps = {action.dest: action.help for action in parser._actions}
    helps["num_steps"] = helps["train_steps"]
    for name, value in FOR_NUMBERS.items():
        assert re.search(rf"default: {value}\b", helps[name])
        assert (
            name == "num_steps"
            or FOR_TABLES[name] == value
            or f"; {FOR_TABLES[name]} " in helps[name]
        )
