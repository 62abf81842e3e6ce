"""Every option for running a model is honoured or refused."""

import argparse
import json

import numpy as np
import pytest

import jaxbound as jb
from jaxbound.cli.main import main
from jaxbound.cli.options.sampler import add_sampler
from jaxbound.cli.sources import refuse_model_options
from tests.models import small_mlp, uniform

FOR_PIPELINES = ["--sampler=ddim", "--pixel-range=0:1", "--channels-first", "--variant=fp16"]
FOR_PIPELINES += ["--null-label=0", "--steps=2", "--eta=0.5"]
FOR_ANY = ["--precision=highest", "--block-size=8", "--guidance=0", "--scheduler-config=a.json"]


def parse(*options):
    parser = argparse.ArgumentParser()
    add_sampler(parser)
    return parser.parse_args(options)


def test_without_a_model_each_option_is_refused():
    assert len(vars(parse())) == len(FOR_ANY + FOR_PIPELINES)
    refuse_model_options(parse())
    for option in FOR_ANY + FOR_PIPELINES:
        with pytest.raises(ValueError, match=f"{option.split('=')[0]} applies only with a model"):
            refuse_model_options(parse(option))


@pytest.fixture
def bound(tmp_path):
    jb.save(tmp_path / "m.safetensors", small_mlp(), jb.linear_schedule(4))
    np.save(tmp_path / "x.npy", uniform(0, 100))
    return ["bound", str(tmp_path / "m.safetensors"), str(tmp_path / "x.npy")]


def test_bound_refuses_what_does_not_apply_to_a_checkpoint(bound, capsys):
    for option in [*FOR_PIPELINES, "--guidance=2", "--array=test"]:
        assert main([*bound, option]) == 2
        assert option.split("=")[0] in capsys.readouterr().err


def test_bound_is_the_librarys(bound, capsys):
    assert main([*bound, "--lam=5,50", "--seed=3", "--json"]) == 0
    record = json.loads(capsys.readouterr().out)
    expected = jb.theorem_3_1(*jb.load(bound[1]), uniform(0, 100), [5, 50], 0.05, key=3).to_dict()
    assert {name: record[name] for name in expected} == expected
