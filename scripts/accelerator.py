"""Check jaxbound on this machine's accelerator: the device tests, the table and the benchmarks.

Each stage is a process of its own, since a TPU serves one at a time. All results go to one JSON
file, which is written again after each stage.
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parent.parent
_BACKEND = "import jax; print(jax.default_backend())"
_SECTIONS = {"chains": 150, "kernels": 120, "precisions": 60, "estimates": 45, "training": 60}
_KEPT_OUTPUT = 4000  # characters


class Stage(NamedTuple):
    name: str
    arguments: list[str]
    most_seconds: float  # so that one stage cannot use up the others' time
    needs: str = "jax"


def stages(result: Path, small: bool) -> list[Stage]:
    """In order of importance. Those that have figures write them to ``result``."""
    table = ["scripts/reproduce_table.py", "--json", str(result)]
    benchmark = ["-m", "benchmarks", "--json", str(result), "--repeats", "2"]
    if small:
        table, benchmark = [*table, "--train-steps=100", "-n=100"], [*benchmark, "--small"]
    return [
        Stage("device tests", ["-m", "pytest", "-q", "-m", "gpu", "tests"], 180, "pytest"),
        Stage("table", table, 120),
        *(Stage(name, [*benchmark, "--only", name], most) for name, most in _SECTIONS.items()),
    ]


def run_stage(stage: Stage, seconds_left: float, result: Path) -> dict[str, Any]:
    if importlib.util.find_spec(stage.needs) is None:
        return {"status": f"skipped: {stage.needs} is not installed"}
    if seconds_left < 1:
        return {"status": "skipped: no time was left"}
    result.unlink(missing_ok=True)
    start = time.monotonic()
    try:
        finished = subprocess.run(
            [sys.executable, *stage.arguments],
            cwd=ROOT,
            env=os.environ | {"JAX_DISABLE_MOST_OPTIMIZATIONS": "false"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=min(stage.most_seconds, seconds_left),
        )
        status, output = "failed" if finished.returncode else "passed", finished.stdout
    except subprocess.TimeoutExpired as late:
        status, output = "stopped at its time limit", late.output or b""
    return {
        "status": status,
        "seconds": round(time.monotonic() - start, 1),
        "output": output.decode(errors="replace")[-_KEPT_OUTPUT:],
        "figures": json.loads(result.read_text(encoding="utf-8")) if result.exists() else None,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, default=Path("accelerator.json"), metavar="FILE")
    parser.add_argument("--minutes", type=float, default=9.5, help="in all (default: 9.5)")
    parser.add_argument("--small", action="store_true", help="check that it runs, on a CPU too")
    arguments = parser.parse_args()
    deadline = time.monotonic() + 60 * arguments.minutes

    backend = subprocess.check_output([sys.executable, "-c", _BACKEND], text=True).strip()
    if backend == "cpu" and not arguments.small:
        parser.error("JAX finds no accelerator; install it with the extra cuda, cuda12 or tpu")
    results: dict[str, dict[str, Any]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        result = Path(scratch, "result.json")
        for stage in stages(result, arguments.small):
            results[stage.name] = run_stage(stage, deadline - time.monotonic(), result)
            print(f"{stage.name}: {results[stage.name]['status']}", flush=True)
            record = {"backend": backend, "stages": results}
            arguments.json.write_text(json.dumps(record, indent=1), encoding="utf-8")
    print(f"Wrote {arguments.json}")
    return int(any(entry["status"] == "failed" for entry in results.values()))


if __name__ == "__main__":
    sys.exit(main())
