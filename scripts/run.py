"""Set up a virtual environment, then run a job in it. Needs only Python 3.11 or later, and pip."""

import argparse
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TORCH = "torch==2.13.0"  # the release that the parity tests were written against
SOUND = "import sys, pip._internal.cli.main; assert sys.version_info >= (3, 11)"
OWNED = ("Scripts", "Lib") if os.name == "nt" else ("bin", "lib")
# For each job: its extra, those that it adds with PyTorch, and its command.
JOBS = {
    "table": ("plot", [], [str(ROOT / "scripts" / "reproduce_table.py")]),
    "test": ("test", ["torch", "features"], ["-m", "pytest", "-n", "2", "--dist", "worksteal"]),
    "benchmark": ("benchmark", ["torch"], ["-m", "benchmarks"]),
}


def succeeds(python: Path, program: str) -> bool:
    try:
        return subprocess.run([python, "-I", "-c", program], capture_output=True).returncode == 0
    except OSError:
        return False


def working_python(folder: Path) -> Path:
    """The interpreter of a sound environment in ``folder``, which is made or repaired if needed."""
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if succeeds(python, SOUND):
        return python
    if folder.exists() and any(folder.iterdir()) and not (folder / "pyvenv.cfg").is_file():
        raise ValueError("it is not a virtual environment; name another folder with --venv")
    if Path(sys.prefix).resolve() == folder.resolve():
        raise ValueError("it is broken, and this Python runs from it; deactivate it and try again")
    if (folder / "pyvenv.cfg").is_file():
        print(f"Rebuilding {folder}, which is broken", file=sys.stderr)
        for name in OWNED:  # not the whole folder, which may hold the user's files too
            if (folder / name).is_dir() and not (folder / name).is_symlink():
                shutil.rmtree(folder / name)
    venv.create(folder, with_pip=True, symlinks=os.name != "nt")
    return python


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other arguments go to the job.", allow_abbrev=False
    )
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("--venv", type=Path, default=ROOT / ".venv", help="default: .venv")
    parser.add_argument("--extra", action="append", default=[], help="such as cuda or tpu")
    parser.add_argument("--no-torch", action="store_true", help="skip all that needs PyTorch")
    arguments, rest = parser.parse_known_args()
    extra, torch_extras, command = JOBS[arguments.job]

    try:
        python = working_python(arguments.venv.absolute())
    except (ValueError, OSError, subprocess.CalledProcessError) as error:
        parser.error(f"cannot set up {arguments.venv}: {error}")
    extras, pins = [extra, *arguments.extra], []
    if torch_extras and not arguments.no_torch:
        extras, pins = [*extras, *torch_extras], [TORCH, "torchmetrics"]
    print(f"Installing jaxbound[{','.join(extras)}] in {arguments.venv}", file=sys.stderr)
    install = ["-m", "pip", "install", "--quiet", *pins, "-e", f"{ROOT}[{','.join(extras)}]"]
    folder = None if arguments.job == "table" else ROOT
    return subprocess.call([python, *install]) or subprocess.call(
        [python, *command, *rest], cwd=folder
    )


if __name__ == "__main__":
    sys.exit(main())
