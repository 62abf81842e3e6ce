"""Many devices, many hosts and accelerators, as far as a CPU can check them."""

import functools
import json
import os
import re
import socket
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

import jaxbound as jb
from jaxbound.diffusion import sampling as sampler
from jaxbound.runtime import devices
from tests.models import exact_cost, run_python, slow, small_mlp, uniform
from tests.runtime.spread_results import results, traced_results


@functools.cache
def one_cpu_results():
    with jax.default_device(jax.devices("cpu")[0]):
        return results() | traced_results()


@pytest.fixture
def on_one_cpu():
    return one_cpu_results()


def spread_runs(*arguments, devices):
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    if arguments:  # only the first host writes the cache, and the hosts must stay in step
        settings["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    output = run_python("-m", "tests.runtime.spread_results", *arguments, **settings)
    return json.loads(output.splitlines()[-1])


def assert_agree(runs, expected, count, tolerance=1e-5):
    assert len(runs) == count
    for setting, run in runs.items():
        for name, found in run.items():
            options = {"rtol": tolerance, "atol": tolerance, "err_msg": f"{name}, {setting}"}
            np.testing.assert_allclose(found, expected[name], **options)


@pytest.mark.slow
def test_two_and_four_devices_agree_with_one(on_one_cpu):
    assert_agree(spread_runs(devices=4), on_one_cpu, count=10)


@pytest.mark.slow
def test_two_processes_agree_with_one(on_one_cpu):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(lambda host: spread_runs(port, host, devices=1), range(2)))
    for host in runs:
        assert_agree(host, on_one_cpu, count=3)


@pytest.mark.parametrize("own_choice", [None, "true"])
def test_beside_pytorch_jax_starts_without_taking_the_gpu(monkeypatch, own_choice):
    name, seen = "XLA_PYTHON_CLIENT_PREALLOCATE", []
    monkeypatch.setitem(sys.modules, "torch", sys.modules.get("torch"))
    monkeypatch.delenv(name, raising=False)
    if own_choice:
        monkeypatch.setenv(name, own_choice)
    monkeypatch.setattr(jax, "devices", lambda: seen.append(os.environ[name]))
    devices._start_without_preallocation.cache_clear()
    jb.linear_schedule(2)
    assert seen == ([] if own_choice else ["false"])
    assert os.environ.get(name) == own_choice


@pytest.mark.parametrize(
    ("capability", "refused"), [("7.0", True), ("7.5", True), ("8.0", False), ("12.0", False)]
)
def test_bfloat16_on_a_gpu_that_lacks_it_names_the_option(
    monkeypatch, schedule, data, capability, refused
):
    card = types.SimpleNamespace(device_kind="card", compute_capability=capability, platform="gpu")
    monkeypatch.setattr(sampler, "devices_of", lambda execution: [card])
    model, options = small_mlp(), {"precision": "bfloat16"}
    assert "on gpu" in str(sampler.Sampler(model, schedule, "tf32").record)
    if not refused:
        assert "bfloat16" in str(sampler.Sampler(model, schedule, **options).record)
        return
    for call in (
        lambda: jb.sample(0, model, schedule, 3, **options),
        lambda: jb.backward_mean(model, schedule, data, 1, **options),
        lambda: jb.theorem_3_1(model, schedule, data, None, 0.05, **options),
        lambda: jb.certify(model, schedule, data, 0.05, **options),
    ):
        with pytest.raises(ValueError, match=f"precision='bfloat16' .* card has {capability}"):
            call()


def test_the_record_says_what_tf32_is_on_a_tpu(monkeypatch, schedule):
    monkeypatch.setattr(sampler, "devices_of", lambda _: [types.SimpleNamespace(platform="tpu")])
    assert "three bfloat16 passes" in str(sampler.Sampler(small_mlp(), schedule, "tf32").record)
    assert "passes" not in str(sampler.Sampler(small_mlp(), schedule).record)


def lowered(function, platform, *arguments):
    module = jax.export.export(jax.jit(function), platforms=[platform])(*arguments).mlir_module()
    assert not re.search("callback|stablehlo.(infeed|outfeed|send|recv)", module)
    return module


@pytest.mark.parametrize("platform", ["cuda", slow("tpu")])
@pytest.mark.parametrize(
    ("precision", "request_text"),
    [
        ("highest", "precision = [HIGHEST, HIGHEST]"),
        ("tf32", "precision = [HIGH, HIGH]"),
        (
            "bfloat16",
            "lhs_precision_type = bf16, rhs_precision_type = bf16, accumulation_type = f32",
        ),
    ],
)
def test_the_chain_lowers_at_the_stated_precision(
    schedule, data, platform, precision, request_text
):
    model = small_mlp()

    def work(weights, data):
        changed, options = model.replace(weights=weights), {"precision": precision}
        bound = jb.theorem_3_1(changed, schedule, data, None, 0.05, **options)
        return jb.sample(0, changed, schedule, 1000, **options), bound.guarantee

    with jax.default_matmul_precision("bfloat16"):  # the caller's setting must not leak in
        module = lowered(work, platform, model.weights, data.astype(np.float32))
    products = [
        line for line in module.splitlines() if "dot_general" in line and "stablehlo" in line
    ]
    assert products
    assert all(request_text in line for line in products)


@pytest.mark.parametrize("platform", ["cuda", slow("tpu")])
@pytest.mark.parametrize("dimension", [2, 3072])
def test_the_estimates_lower_to_one_loop_on_the_device(platform, dimension):
    def work(x):
        initial = jb.expected_initial_distance(x, 0.5, 0.75, "monte_carlo")
        return initial.value, jb.expected_noise_distance(dimension, "monte_carlo").value

    module = lowered(work, platform, np.zeros((3, dimension), np.float32))
    assert "stablehlo.while" in module
    assert "dot_general" not in module


@pytest.mark.gpu
def test_a_gpu_agrees_with_a_cpu(on_one_cpu):
    assert_agree({"gpu": results() | traced_results()}, on_one_cpu, count=1, tolerance=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["tf32", "bfloat16"])
def test_reduced_precision_moves_gpu_samples_a_little(model, schedule, precision):
    exact, reduced = (
        jb.sample(0, model, schedule, 2000, precision=p) for p in ("highest", precision)
    )
    assert 0 < np.abs(exact - reduced).mean() < exact_cost(exact, uniform(0, 2000))
