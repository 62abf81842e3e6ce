"""A flag that changes nothing is refused."""

import numpy as np
import pytest

import jaxbound as jb
from tests.cli.conftest import X

FOR_PIPELINES = ["--variant=fp16", "--null-label=0"]
FOR_MODELS = [
    "--sampler=ddim",
    "--steps=2",
    "--eta=0.5",
    "--guidance=0",
    "--scheduler-config=a.json",
]
FOR_PIXELS = ["--pixel-range=0:1", "--channels-first"]
FOR_FILES = ["--array=x", "--sheet=x", "--skip-rows=1", "--header=no", "--decimal=,"]
FOR_FILES += ["--thousands=.", "--allow-empty-rows"]


@pytest.mark.parametrize(
    "flag", ["--directions=3", "--precision=tf32", "--block-size=8", *FOR_PIXELS, *FOR_FILES]
)
def test_a_flag_that_fits_no_input_is_refused(run, flag):
    np.save("data.npy", X)
    message = run(f"certify data.npy good.npy --bounds=-1:1 {flag}", 2)
    assert f"{flag.split('=')[0]} applies only with" in message


@pytest.mark.parametrize("flag", [*FOR_PIPELINES, *FOR_MODELS])
def test_without_a_model_the_others_are_refused(run, flag):
    message = run(f"certify data.csv good.npy --bounds=-1:1 {flag}", 2)
    assert f"{flag.split('=')[0]} applies only with a" in message


def test_bound_refuses_what_does_not_apply_to_a_checkpoint(run):
    for flag in [*FOR_PIPELINES, *FOR_PIXELS, "--guidance=2", "--eta=0.5"]:
        assert flag.split("=")[0] in run(f"bound model.safetensors data.csv {flag}", 2)


def test_bound_is_the_librarys(run, model, schedule):
    record = run("bound model.safetensors data.csv --lam=5,50 --seed=3 --json")
    expected = jb.theorem_3_1(model, schedule, X, [5, 50], 0.05, key=3).to_dict()
    assert {name: record[name] for name in expected} == expected


def test_a_message_that_names_a_keyword_is_followed_by_its_flag(run):
    message, legend = run("certify data.csv good.npy --bounds=0:0.5", 2).splitlines()
    assert "clip=True" in message
    assert legend == "On the command line, clip= is --clip."
