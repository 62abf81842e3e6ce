"""One command: its arguments, output and exit code. program.py runs it as a process."""

import argparse
import contextlib
import importlib
import io
import json
import os
import re
import sys
import traceback
import warnings
from collections.abc import Sequence

from jaxbound.cli import BAD_INPUT, INTERNAL_ERROR, INTERRUPTED, INTERRUPTED_MESSAGE
from jaxbound.cli.flags import parse_arguments, with_flags
from jaxbound.cli.user_code import blame_user_code
from jaxbound.runtime.progress import progress_display
from jaxbound.runtime.text import plain

# A command NAME is run_NAME in its module, which is slow to import.
_MODULES = {"sample": "generators", "split": "training", "train": "training"}
_EXIT_CODES = {None: 0, "pass": 0, "fail": 1, "undecided": 3}  # by the gate's decision

# JAX has no class for it, and PyTorch has one only on CUDA.
_OUT_OF_MEMORY = re.compile(
    r"RESOURCE_EXHAUSTED: |(?:CUDA|HIP|XPU|MPS backend|error:) out of memory"
    r"|Out of memory (?:allocating|while)|DefaultCPUAllocator: "
)


def prepare_process() -> None:
    """Make the settings that only a program of our own may. Call it first, before JAX starts."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # its encoding may lack λ
    for library in ("PYTORCH", "JAX", "CUPY", "TENSORFLOW"):  # ``import ot`` would import each
        os.environ.setdefault(f"POT_BACKEND_DISABLE_{library}", "1")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch may share the GPU


def _run(arguments: argparse.Namespace) -> int:
    from jaxbound.cli.outputs import guarding_outputs
    from jaxbound.cli.reading import Reader
    from jaxbound.runtime.checks import CertificateWarning

    module = importlib.import_module(f"jaxbound.cli.{_MODULES.get(arguments.command, 'measuring')}")
    run = getattr(module, f"run_{arguments.command}")
    # Standard output holds the result alone, whatever a user's network prints.
    with (
        contextlib.redirect_stdout(sys.stderr),
        warnings.catch_warnings(action="ignore", category=CertificateWarning),  # results say it
        guarding_outputs(arguments),
        progress_display(arguments.quiet) as progress,
    ):
        text, record, decision = run(arguments, Reader(arguments), progress)
    if arguments.json is True:
        print(json.dumps(record, allow_nan=False), flush=True)
    else:
        print(with_flags(text, arguments), flush=True)
    return _EXIT_CODES[decision]


def _complaint(error: BaseException, arguments: argparse.Namespace) -> str | None:
    """Word an error that the user can mend in one line. Return ``None`` for a fault of ours."""
    message = " ".join(str(error).split("\n")) or type(error).__name__
    if type(error).__name__ == "OutOfMemoryError" or _OUT_OF_MEMORY.search(message):
        options = [f"--{size}-size" for size in ("block", "batch") if f"{size}_size" in arguments]
        advice = f"pass a smaller {' or '.join(options)}" if options else "use fewer rows"
        return f"the device ran out of memory; {advice} ({message[:200]})"
    if blame := blame_user_code(error, arguments):
        return f"{blame}: {message}"
    return message if isinstance(error, ValueError | OSError | ImportError | MemoryError) else None


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code. It leaves the process's settings as they were."""
    arguments = parse_arguments(sys.argv[1:] if argv is None else argv)
    try:
        return _run(arguments)
    except KeyboardInterrupt:
        print(INTERRUPTED_MESSAGE, file=sys.stderr, flush=True)
        return INTERRUPTED
    except BaseException as error:  # a user's sys.exit must not read as a verdict
        if (complaint := _complaint(error, arguments)) is None:
            traceback.print_exc()
            return INTERNAL_ERROR  # Python's own exit code, 1, would read as a verdict
        print(f"jaxbound: error: {with_flags(plain(complaint), arguments)}", file=sys.stderr)
        return BAD_INPUT
