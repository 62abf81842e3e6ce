"""Set up a virtual environment, then run a job in it. Needs only Python 3.11 or later, and pip."""

import argparse
import os
import shutil
import subprocess
import sys
import tomllib
import venv
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
TORCH = "torch==2.13.0"  # the release that the parity tests were written against
SOUND = "import sys, pip._internal.cli.main; assert sys.version_info >= (3, 11)"
OWNED = ("Scripts", "Lib") if os.name == "nt" else ("bin", "lib")
PYTEST = ["-m", "pytest", "-n", "2", "--dist", "worksteal"]


class Job(NamedTuple):
    command: list[str]
    extra: str
    torch_extras: tuple[str, ...] = ()


JOBS = {
    "table": Job([str(ROOT / "scripts" / "reproduce_table.py")], "plot"),
    "test": Job(PYTEST, "test"),
    "benchmark": Job(["-m", "benchmarks"], "benchmark", ("torch", "features")),
    "accelerator": Job([str(ROOT / "scripts" / "accelerator.py")], "test", ("torch",)),
}
ALL_TESTS = Job([*PYTEST, "--all"], "dev", ("torch", "features"))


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


def floors() -> list[str]:
    """The oldest release that pyproject.toml allows, of each package that it gives a floor."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    return sorted({need.replace(">=", "==") for group in groups for need in group if ">=" in need})


def pip_arguments(job: Job, arguments: argparse.Namespace) -> list[str]:
    """What pip installs for a job, and within which constraints."""
    extras, others = [job.extra, *arguments.extra], []
    if job.torch_extras and not arguments.no_torch:
        extras, others = [*extras, *job.torch_extras], ["torchmetrics"]
    constraints = arguments.venv / OWNED[1] / "constraints.txt"
    constraints.write_text("\n".join(floors() if arguments.floors else [TORCH]), encoding="utf-8")
    return ["-c", str(constraints), *others, "-e", f"{ROOT}[{','.join(extras)}]"]


def lazy_bytecode(folder: Path) -> dict[str, str]:
    """Settings under which Python compiles only what a job imports, once, and into ``folder``."""
    return os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder)}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other arguments go to the job.", allow_abbrev=False
    )
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("--venv", type=Path, default=ROOT / ".venv", help="default: .venv")
    parser.add_argument("--extra", action="append", default=[], help="such as cuda or tpu")
    parser.add_argument(
        "--all", action="store_true", help="test: add the slow tests, and those that need PyTorch"
    )
    parser.add_argument("--no-torch", action="store_true", help="skip all that needs PyTorch")
    parser.add_argument(
        "--floors", action="store_true", help="install the oldest releases that are allowed"
    )
    arguments, rest = parser.parse_known_args()
    if arguments.all and arguments.job != "test":
        parser.error("--all applies only with test")
    job, folder = ALL_TESTS if arguments.all else JOBS[arguments.job], arguments.venv.absolute()

    try:
        python = working_python(folder)
    except (ValueError, OSError, subprocess.CalledProcessError) as error:
        parser.error(f"cannot set up {arguments.venv}: {error}")
    wanted = pip_arguments(job, arguments)
    print(f"Installing {wanted[-1]} in {arguments.venv}", file=sys.stderr)
    install = [python, "-m", "pip", "install", "--quiet", "--no-compile", *wanted]
    return subprocess.call(install) or subprocess.call(
        [python, *job.command, *rest],
        cwd=None if arguments.job in ("table", "accelerator") else ROOT,
        env=lazy_bytecode(folder / OWNED[1] / "bytecode"),
    )


if __name__ == "__main__":
    sys.exit(main())
