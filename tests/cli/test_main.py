"""Errors, streams and Ctrl-C, with a stand-in for the command, so that JAX is not started."""

import io
import os
import signal
import subprocess
import sys

import jax
import pytest

from jaxbound.cli.main import _CALLERS, _PACKAGE, main, prepare_process
from tests.models import run_python

ARGUMENTS = ["certify", "data.csv", "samples.csv"]
PROGRAM = """
import gc, hashlib, os, signal, sys, threading, time, types
from jaxbound.cli import program
program._GRACE = 600 if sys.argv[1] == "python" else 0.05
from jaxbound.runtime.files import atomic_path

def press():
    os.kill(os.getpid(), int(sys.argv[2]))

def python():
    try:
        press(), time.sleep(600)
    finally:
        open("../unwound", "w").close()

def native():
    threading.Timer(0.05, press).start()
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)

def callback():
    gc.callbacks.append(lambda *_: (press(), time.sleep(600)))
    gc.collect(), time.sleep(600)

def caught():
    try:
        press(), time.sleep(600)
    except KeyboardInterrupt:
        time.sleep(600)

def importing():
    import slow_module

def worker():
    threading.Thread(target=time.sleep, args=[600]).start()
    press(), time.sleep(600)

def main():
    with atomic_path("result") as temporary:
        temporary.write_text("half")
        globals()[sys.argv[1]]()

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.path.append("..")
sys.modules["jaxbound.cli.main"] = types.SimpleNamespace(main=main, prepare_process=lambda: None)
program.run()
"""


@pytest.mark.skipif(os.name == "nt", reason="a process cannot send itself Ctrl-C")
@pytest.mark.parametrize(
    ("where", "number"),
    [
        *((where, signal.SIGINT) for where in ("callback", "caught", "importing", "worker")),
        *((where, n) for where in ("python", "native") for n in (signal.SIGINT, signal.SIGTERM)),
    ],
)
def test_a_signal_while_writing_leaves_nothing(where, number, tmp_path, pytestconfig):
    (tmp_path / "slow_module.py").write_text("import __main__\n__main__.python()")
    (folder := tmp_path / "work").mkdir()
    settings = {"PYTHONPATH": str(pytestconfig.rootpath), "XDG_CACHE_HOME": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, where, str(int(number))],
        cwd=folder,
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 128 + number
    assert done.stderr == "jaxbound: interrupted; no file was left half-written\n"
    assert not list(folder.iterdir())
    assert (tmp_path / "unwound").exists() == (where == "python")


def test_help_imports_nothing_heavy():
    script = (
        "import contextlib, sys; from jaxbound.cli.main import main\n"
        "with contextlib.suppress(SystemExit): main(['certify', '--help'])\n"
        "assert not {'jax', 'numpy', 'pandas'} & set(sys.modules)"
    )
    assert "--max-w1" in run_python("-c", script)


def fail_with(error, monkeypatch):
    def run(*_):
        raise error

    monkeypatch.setattr("jaxbound.cli.measuring.run_certify", run)


@pytest.mark.parametrize(
    "error",
    [
        jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying\nto allocate"),
        jax.errors.JaxRuntimeError("INTERNAL: Error dispatching: Out of memory allocating 8 bytes"),
        type("OutOfMemoryError", (RuntimeError,), {})("Tried to allocate 2.00 GiB"),
        RuntimeError("MPS backend out of memory"),
        RuntimeError("[enforce fail at alloc_cpu.cpp] DefaultCPUAllocator: can't allocate memory"),
    ],
)
def test_a_full_device_is_one_line(error, monkeypatch, capsys):
    fail_with(error, monkeypatch)
    assert main(ARGUMENTS) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "ran out of memory; pass a smaller --block-size" in line


def test_our_own_faults_are_no_verdict(monkeypatch, capsys):
    fail_with(RuntimeError("a bug"), monkeypatch)
    assert main(ARGUMENTS) == 70
    assert "Traceback" in capsys.readouterr().err


def test_the_modules_that_call_users_code_exist():
    assert [name for name in _CALLERS if not (_PACKAGE / f"{name}.py").exists()] == []


def test_main_leaves_its_host_as_it_was(monkeypatch):
    fail_with(KeyboardInterrupt(), monkeypatch)
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    before = dict(os.environ), signal.getsignal(signal.SIGINT), sys.unraisablehook
    assert main(ARGUMENTS) == 130
    assert (dict(os.environ), signal.getsignal(signal.SIGINT), sys.unraisablehook) == before


def test_a_stream_without_greek_letters(monkeypatch):
    stream = io.TextIOWrapper(io.BytesIO(), "cp1252")
    monkeypatch.setattr(sys, "stdout", stream)
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(os, "environ", {})
    prepare_process()
    fail_with(ValueError("λ must be positive"), monkeypatch)
    assert main(ARGUMENTS) == 2
    with pytest.raises(SystemExit, match="0"):
        main(["bound", "--help"])
    stream.flush()
    assert rb"\u03bb must be positive" in stream.buffer.getvalue()
    assert b"--lam" in stream.buffer.getvalue()
