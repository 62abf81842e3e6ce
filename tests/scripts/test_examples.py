"""The scripts and examples at a small size, judged by what they compute."""

import runpy
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from tests.models import OPTIMISED, ROOT

pytestmark = pytest.mark.slow


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in this process, and gives the script's variables and its output."""
    monkeypatch.chdir(tmp_path)

    def run(command):
        script, *arguments = command.split()
        monkeypatch.syspath_prepend((ROOT / script).parent)
        monkeypatch.setattr(sys, "argv", [script, *arguments])
        return runpy.run_path(str(ROOT / script), run_name="__main__"), capsys.readouterr().out

    return run


@pytest.fixture
def usual_promotion():
    """For the examples that call optax themselves, which strict promotion refuses."""
    usual = {"jax_numpy_dtype_promotion": "standard", "jax_numpy_rank_promotion": "allow"}
    before = {name: getattr(jax.config, name) for name in usual}
    for name, value in usual.items():
        jax.config.update(name, value)
    yield
    for name, value in before.items():
        jax.config.update(name, value)


def numbers(output, start):
    (line,) = [line for line in output.splitlines() if line.strip().startswith(start)]
    words = line.strip().removeprefix(start).translate(str.maketrans("[],|%", "     ")).split()
    return [float(word) for word in words if word[0].isdigit()]


@OPTIMISED
def test_the_certificate_beside_the_theorem(run):
    _, output = run("scripts/compare_bounds.py --train-steps 100 -n 64")
    lower, upper, guarantee = numbers(output, "collapsed")
    assert 0 < lower <= 0.7652 <= min(upper, guarantee)


@OPTIMISED
def test_the_papers_follow_up(run):
    _, output = run("scripts/follow_up.py --timesteps 100 --train-steps 15 -n 100")
    first, last = (numbers(output, f"{step}  ") for step in (1, 15))
    assert first[3] > last[3] > 1 and last[2] < last[0]  # the entropy is 1 bit
    assert Path("follow-up.png").exists()


def test_where_w1_is_informative(run):
    _, output = run("scripts/informative.py --dimensions 2 --sizes 200")
    n, perfect, share, lower, upper, halved, _ = numbers(output, "| 2 |")
    assert (n, share) == (200, pytest.approx(100 * perfect / 0.7652, rel=0.1))
    assert 0 < lower <= 0.7652 / 2 <= upper
    assert halved == pytest.approx(0.7652 / 2, rel=0.1)


def test_cities(run):
    _, output = run("examples/cities.py --small")
    assert "certify held-out.csv cities.safetensors gaussian.npy" in output
    assert np.load("gaussian.npy").shape == (300, 2)
    assert len(Path("held-out.csv").read_text().splitlines()) == 301


def test_digits(run):
    _, output = run("examples/digits.py")
    real, mean = (numbers(output, f"{name}  ") for name in ("other real digits", "the mean image"))
    assert real[0] == 0 < real[1] < mean[0]


@OPTIMISED
def test_an_exact_denoiser_shows_no_difference(run):
    _, output = run("examples/own_denoiser.py")
    assert numbers(output, "lower")[0] == 0
    assert numbers(output, "upper")[0] < numbers(output, "best constant")[0] / 4


def test_a_flax_nnx_denoiser(usual_promotion, run):
    pytest.importorskip("flax.nnx", exc_type=ImportError)  # Flax 0.12.12 under JAX 0.12.2
    _, output = run("examples/nnx_denoiser.py --small")
    exact, trained = (numbers(output, f"{name}  ") for name in ("plain function", "Flax NNX"))
    assert exact[0] == 0 < exact[2] < trained[2]


@OPTIMISED
def test_the_fewest_steps(usual_promotion, run):
    pytest.importorskip("diffrax")
    found, output = run("examples/fewest_steps.py --steps 2 32 48 --train-steps 200 --tolerance 1")
    assert [result.decision for result in found["results"].values()] == ["fail", "pass"]
    assert found["results"][2].num_samples < 1000
    assert output.endswith("within 1.0: 32\n")


@pytest.fixture
def garments(monkeypatch):
    """In place of Fashion-MNIST: a bright square whose size is its label."""
    monkeypatch.syspath_prepend(ROOT / "examples")
    generator = np.random.default_rng(0)
    labels = generator.integers(10, size=1600)
    inside = np.arange(28) < 10 + labels[:, None]
    images = 200 * (inside[:, :, None] & inside[:, None]) + generator.integers(
        9, size=(1600, 28, 28)
    )
    parts = {"train": slice(800), "test": slice(800, None)}

    def load(part, folder):
        return images[parts[part]].astype(np.uint8), labels[parts[part]]

    monkeypatch.setattr("fashion_mnist_data.load", load)


def test_fashion_mnist(run, garments):
    found, _ = run("examples/fashion_mnist.py --train-steps 2 -n 400")
    assert found["result"].relation("real images", "diffusion model") == "closer"


def test_bits_a_dimension_of_fashion_mnist(run, garments):
    found, _ = run("examples/fashion_mnist_bits.py --train-steps 2 -n 8")
    assert (found["earlier"] - found["last"]).bits_per_dim > 0


def test_flow_matching(usual_promotion, run, garments):
    found, _ = run("examples/flow_matching.py --train-steps 500 --steps 1 8 -n 700")
    one, many = (found["result"][f"{count}-step"] for count in (1, 8))
    # A single step gives the mean image, whatever the noise.
    assert one.lower > 0 and many.estimate < one.estimate
    assert found["result"].lead("1-step", "8-step") == 0


def test_watching_fashion_mnist(run, garments):
    found, _ = run("examples/fashion_mnist_watch.py --train-steps 2 --checks 2 -n 700")
    assert [(check.step, check.lower > 0) for check in found["watch"].checks] == [
        (1, True),
        (2, True),
    ]
