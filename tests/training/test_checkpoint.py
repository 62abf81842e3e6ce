import datetime
from decimal import Decimal
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import jaxbound as jb
from jaxbound.diffusion.training_record import refuse_trained_groups
from tests.models import chain_in_numpy, linear_model, mlp_in_numpy, shared_noise

# Written by jaxbound 0.1.0. Never regenerate it: every later version must open it whole.
VERSION_1 = Path(__file__).parents[1] / "stored" / "version_1.safetensors"
# Trained on TYPED, at the labels a and b. Never regenerate it either.
VERSION_2 = Path(__file__).parents[1] / "stored" / "version_2.safetensors"
TYPED = pd.DataFrame({"size": [0.25 * n for n in range(11)] + [None], "cut": ["x", "y", "007"] * 4})


def test_the_version_1_file_opens_whole():
    model, schedule = jb.load(VERSION_1)
    assert model.domain == jb.Box([-180, -90], [180, 90])
    assert (model.columns, model.prediction) == (("lon", "lat"), "v")
    betas, noise = np.linspace(0.1, 0.5, 5), shared_noise(0, 6, (2,))
    unit = chain_in_numpy(partial(mlp_in_numpy, model.weights), betas, noise(0), noise, "v", "beta")
    found = jb.sample(0, model, schedule, 6)
    np.testing.assert_allclose(found, unit.clip(-1, 1) * [180, 90], atol=1e-3)
    with pytest.raises(ValueError, match="trained on"):
        jb.certify(model, schedule, [[10, 60], [12, 42], [-74, 41]], 0.05)


def test_the_version_2_file_opens_whole():
    model, schedule = jb.load(VERSION_2)
    assert (model.condition.values, model.condition.null) == (("a", "b"), 2)
    found = jb.sample(0, model, schedule, 4, condition="b")
    expected = pd.DataFrame({"size": [0.77, 1.62, np.nan, np.nan], "cut": ["y", "007", "y", "x"]})
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, atol=0.011)
    assert model.training.recognised(model.encoding.identify(TYPED[["cut", "size"]][3:6])) == 3


def test_version_2_keeps_its_own_reading_of_dates_and_durations():
    """Written by commit 67a649c, to which durations and 20240105 were no quantities."""
    model, schedule = jb.load(VERSION_1.with_name("version_2_dates.safetensors"))
    at = pd.to_datetime(["2024-07-01 00:00", "2024-01-01 10:30"] * 2).tz_localize("Europe/Paris")
    assert jb.sample(0, model, schedule, 4).to_dict("list") == {
        "on": [datetime.date(2024, 1, day) for day in (3, 3, 2, 3)],
        "at": list(at),
        "took": list(pd.to_timedelta([1, 48, 1, 1], "h")),
        "basic": [20240105] * 4,
    }
    assert model.encoding.stated_types == {"on": "category", "at": "category"}
    assert model.encoding.excluded == ("clerk",)


def test_the_version_3_file_opens_whole():
    """It has spellings, a calendar, and the groups a to d. Never regenerate it."""
    model, schedule = jb.load(VERSION_1.with_name("version_3.safetensors"))
    assert jb.sample(0, model, schedule, 4).to_dict("list") == {
        "on": [f"{day} Jul 2020" for day in (5, 1, 2, 10)],
        "night": [pd.Timestamp(f"2024-04-0{day}", tz="Europe/Oslo") for day in (4, 5, 5, 1)],
        "paid": ["$2,250.00", "$0.00", "$1,750.00", "$2,750.00"],
        "took": list(pd.to_timedelta([7, 11, 10, 3], "min")),
        "rate": list(map(Decimal, ["1.25", "0.50", "1.25", "1.25"])),
        "tags": [["a"], [], ["a"], ["a"]],
    }
    with pytest.raises(ValueError, match="trained on 1 of the data's groups, so"):
        refuse_trained_groups(model.training, np.array(["d", "e"]))


def test_the_version_4_file_opens_whole():
    """It has formulas, an order, pairs, partners, a rule and corrections. Never regenerate it."""
    model, schedule = jb.load(VERSION_1.with_name("version_4.safetensors"))
    assert model.training.num_rows == 0  # its hashes stayed with whoever saved it
    assert jb.sample(0, model, schedule, 4).to_dict("list") == {
        "town": ["t9", "t0", "t7", "t13"],
        "line": ["a", "a", "c", "b"],
        "zone": [False, True, False, False],
        "start": list(pd.to_datetime(["2024-01-07", "2024-01-03", "2024-01-06", "2024-01-04"])),
        "nights": [3, 2, 2, 2],
        "end": list(pd.to_datetime(["2024-01-10", "2024-01-05", "2024-01-08", "2024-01-06"])),
        "rate": [90, 120, 50, 50],
        "total": [270, 240, 100, 100],
    }


@pytest.mark.parametrize("domain", [jb.Box([-1, 0], [1, 5]), jb.Ball([0.1, 0.2], 3)], ids=repr)
def test_round_trip(model, tmp_path, domain):
    config = {"_class_name": "DDIMScheduler", "thresholding": True}
    schedule = jb.schedule_from_diffusers(config, 4, eta=0.5)
    weights = jax.tree.map(np.asfortranarray, model.weights)
    model = model.replace(weights=weights, domain=domain, columns=["é", "$x$"], scale=[1, 2.5])
    jb.save(tmp_path / "model", model, schedule)
    loaded = jb.load(tmp_path / "model")
    assert jax.tree.structure(loaded) == jax.tree.structure((model, schedule))
    jax.tree.map(np.testing.assert_array_equal, loaded, (model, schedule))


def rewritten(**changes):
    with safetensors.safe_open(VERSION_1, "numpy") as file:
        metadata = file.metadata()
    return safetensors.numpy.save(safetensors.numpy.load_file(VERSION_1), metadata | changes)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda content: b"", "truncated"),
        (lambda content: content[:-1], "truncated"),
        (lambda content: b"\xff" * 8 + content[8:], "truncated"),
        (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "checksum"),
        (lambda _: safetensors.numpy.save({"w": np.ones(2)}), "not a jaxbound checkpoint"),
        (lambda _: rewritten(format_version="5"), "version 5, newer.*upgrade"),
    ],
)
def test_bad_files(tmp_path, spoil, message):
    (tmp_path / "model").write_bytes(spoil(VERSION_1.read_bytes()))
    with pytest.raises(ValueError, match=message):
        jb.load(tmp_path / "model")


def test_a_plain_function_is_not_saved(schedule, tmp_path):
    with pytest.raises(ValueError, match="built-in MLP only"):
        jb.save(tmp_path / "model", linear_model(), schedule)
    assert not list(tmp_path.iterdir())
