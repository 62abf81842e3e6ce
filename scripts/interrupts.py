"""Press Ctrl-C at random moments of certify and train, and check how each run ends.

A run passes if it ends with code 130 within 2 s, prints no traceback, and leaves no stray file.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from jaxbound.cli.main import prepare_process

DEADLINE = 2.0
INTERPRETER_START = 3  # times that of an empty program; before then, none of our code has run
COMMANDS = {
    "train": "train ../data.npy --bounds 0:1 --out model.safetensors --train-steps 3000",
    "certify": "certify ../data.npy ../model.safetensors --num-samples 20000 --plot plot.png",
}
WHOLE_FILES = {"model.safetensors", "plot.png"}


def start(command: str, folder: Path) -> subprocess.Popen[str]:
    """In an empty folder, and with an empty cache, so that compilation is interrupted too."""
    folder.mkdir()
    return subprocess.Popen(
        [sys.executable, "-m", "jaxbound", *command.split()],
        cwd=folder,
        env=os.environ | {"XDG_CACHE_HOME": f"{folder}-cache"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )


def duration(command: str, folder: Path) -> float:
    began, process = time.monotonic(), start(command, folder)
    errors = process.communicate()[1]
    if process.returncode:
        raise SystemExit(errors)
    return time.monotonic() - began


def interrupt(command: str, folder: Path, moment: float) -> tuple[float, list[str]] | None:
    """How long the run took to end, and what went wrong. ``None`` if it ended before the moment."""
    with start(command, folder) as process:
        time.sleep(moment)
        if process.poll() is not None:
            return None
        sent = time.monotonic()
        process.send_signal(signal.SIGINT)
        try:
            errors = process.communicate(timeout=10 * DEADLINE)[1]
        except subprocess.TimeoutExpired:
            process.kill()
            errors = process.communicate()[1]
        delay = time.monotonic() - sent
    stray = sorted({path.name for path in folder.iterdir()} - WHOLE_FILES)
    faults = {
        f"exit code {process.returncode}": process.returncode != 130,
        "slow": delay > DEADLINE,
        "traceback": "Traceback" in errors,
        f"stray files {stray}": bool(stray),
    }
    return delay, [fault for fault, found in faults.items() if found]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # or background jobs would ignore it
    generator, passed = np.random.default_rng(arguments.seed), 0
    began = time.monotonic()
    subprocess.run([sys.executable, "-c", ""], check=True)
    earliest = INTERPRETER_START * (time.monotonic() - began)
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        np.save(root / "data.npy", generator.uniform(size=(20_000, 2)))
        lengths = {"train": duration(COMMANDS["train"], root / "train")}
        (root / "train/model.safetensors").rename(root / "model.safetensors")
        np.save(root / "data.npy", generator.uniform(size=(20_000, 2)))  # held out from it
        lengths["certify"] = duration(COMMANDS["certify"], root / "certify")
        for number in range(arguments.count):
            name, found = list(COMMANDS)[number % 2], None
            while found is None:
                moment = generator.uniform(earliest, lengths[name])
                found = interrupt(COMMANDS[name], root / f"{number}-{moment}", moment)
            delay, faults = found
            passed += not faults
            verdict = ", ".join(faults) or "passed"
            print(f"{name} at {moment:.2f} s: ended in {delay:.2f} s, {verdict}", flush=True)
    print(f"{passed} of {arguments.count} passed")
    return int(passed < arguments.count)


if __name__ == "__main__":
    prepare_process()
    sys.exit(main())
