"""Set up a virtual environment, then run a job in it. Needs only Python 3.11 or later, and pip."""

import argparse
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TORCH = "torch==2.13.0"  # the release that the parity tests were written against
# For each job: its extras, whether it uses PyTorch, and its command.
JOBS = {
    "table": ("plot", False, [str(ROOT / "scripts" / "reproduce_table.py")]),
    "test": ("test", True, ["-m", "pytest", "-n", "2"]),
    "benchmark": ("benchmark", True, ["-m", "benchmarks"]),
}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other arguments go to the job.", allow_abbrev=False
    )
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("--venv", type=Path, default=ROOT / ".venv", help="default: .venv")
    parser.add_argument("--extra", action="append", default=[], help="such as cuda or tpu")
    parser.add_argument("--no-torch", action="store_true", help="skip all that needs PyTorch")
    arguments, rest = parser.parse_known_args()
    extra, uses_torch, command = JOBS[arguments.job]

    python = arguments.venv.absolute() / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        venv.create(arguments.venv, with_pip=True, symlinks=os.name != "nt")
    extras, pins = [extra, *arguments.extra], []
    if uses_torch and not arguments.no_torch:
        extras, pins = [*extras, "torch"], [TORCH]
    print(f"Installing jaxbound[{','.join(extras)}] in {arguments.venv}", file=sys.stderr)
    install = ["-m", "pip", "install", "--quiet", *pins, "-e", f"{ROOT}[{','.join(extras)}]"]
    folder = None if arguments.job == "table" else ROOT
    return subprocess.call([python, *install]) or subprocess.call(
        [python, *command, *rest], cwd=folder
    )


if __name__ == "__main__":
    sys.exit(main())
