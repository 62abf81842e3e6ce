import errno
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import jaxbound as jb


def test_the_file_holds_the_librarys_samples(run, model, schedule):
    jb.save("named", model.replace(columns=["lon", "lat"]), schedule)
    record = run("sample named -n 7 --seed 2 --out samples.parquet --json")
    samples = jb.read_data("samples.parquet")
    assert samples.columns == ("lon", "lat")
    np.testing.assert_array_equal(samples, jb.sample(2, model, schedule, 7))
    assert (record["num_samples"], record["sampler"]["num_steps"]) == (7, 20)
    assert not Path("samples.parquet.parts").exists()


def test_a_conditional_model_is_given_its_label(run):
    Path("own.py").write_text(
        "import jaxbound as jb\n"
        "def make():\n"
        "    network = lambda w, x, t, c: 0 * x + c[:, None].astype(x.dtype)\n"
        "    domain = jb.Box(0, 9, shape=(1,))\n"
        "    model = jb.Model(network, None, domain, prediction='sample', condition=[5, 7])\n"
        "    return model, jb.linear_schedule(1)\n"
    )
    run("sample own.py:make -n 3 --label 7 --out s.npy")
    np.testing.assert_allclose(np.load("s.npy"), 1)  # the code of the second label
    Path("labels.csv").write_text("label\n7\n5\n7\n")
    Path("bare.csv").write_text("7\n5\n7\n")
    run("sample own.py:make -n 3 --condition bare.csv --header no --out bare.npy")
    np.testing.assert_allclose(np.load("bare.npy"), [[1], [0], [1]], atol=1e-6)
    run("sample own.py:make -n 3 --condition labels.csv --out s.npy --overwrite")
    np.testing.assert_allclose(np.load("s.npy")[:, 0], [1, 0, 1])
    for option, message in [("", "--condition"), ("--label cat", "never saw")]:
        assert message in run(f"sample own.py:make -n 3 {option} --out s.npy", 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-n 10000000000 --out s.npy", "limit"),
        ("-n 1100000 --out s.xlsx", "a sheet holds at most"),
        ("-n 1 --out absent/s.npy", "does not exist"),
        ("-n 1 --out s.pkl", "must end in"),
        ("-n 1 --out model.safetensors", "overwrite"),
        ("-n 1 --out other.npy", "holds something other"),
        ("-n 1 --out s.npy --label 3", "only with a conditional model"),
    ],
)
def test_a_mistake_gets_one_message_and_writes_nothing(run, arguments, message):
    shutil.copy("model.safetensors", "other.npy")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in run(f"sample model.safetensors {arguments}", 2)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_full_disk_names_the_file_and_keeps_the_samples(run, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("jaxbound.io.writers._write_array", full)
    assert "cannot write s.npz: No space" in run("sample model.safetensors -n 7 --out s.npz", 2)
    assert [path.name for path in Path().glob("*.npz*")] == ["s.npz.parts"]


@pytest.mark.slow
def test_ctrl_c_then_the_same_command_gives_the_uninterrupted_result(run):
    Path("slow.py").write_text(
        "import os, signal, time, jax, jaxbound as jb\n"
        "if 'SLOW' in os.environ:  # a background job starts with SIGINT ignored\n"
        "    signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "def network(weights, x, t):\n"
        "    jax.debug.callback(lambda: time.sleep(0.05 * ('SLOW' in os.environ)))\n"
        "    return 0.9 * x\n"
        "def make():\n"
        "    return jb.Model(network, None, jb.Box(-9, 9, shape=(2,))), jb.linear_schedule(4)\n"
    )
    command = "sample slow.py:make -n 2000 --block-size 8 --out"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLOW", "1")
        child = subprocess.Popen(
            [sys.executable, "-m", "jaxbound", *command.split(), "resumed.npy"],
            stderr=subprocess.PIPE,
            text=True,
        )
    while child.poll() is None and not list(Path().glob("resumed.npy.parts/part-*")):
        time.sleep(0.05)
    child.send_signal(signal.SIGINT)
    message = child.communicate()[1]
    assert child.returncode == 130, message
    assert "run the same command" in message
    assert not [*Path().glob("resumed.npy"), *Path().rglob(".*.tmp*")]
    for name in ("resumed.npy", "straight.npy"):
        run(f"{command} {name}")
    np.testing.assert_array_equal(np.load("resumed.npy"), np.load("straight.npy"))
