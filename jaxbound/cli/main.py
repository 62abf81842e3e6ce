"""One command: its arguments, output and exit code. program.py runs it as a process."""

import argparse
import contextlib
import io
import json
import os
import re
import sys
import traceback
import warnings
from collections.abc import Sequence

from jaxbound import __version__
from jaxbound.cli import (
    bound_command,
    certify_command,
    coupled_command,
    report_command,
    sample_command,
    split_command,
    train_command,
)
from jaxbound.cli.flags import OUTPUTS, flag, with_flags
from jaxbound.cli.outcome import INTERRUPTED, INTERRUPTED_MESSAGE
from jaxbound.cli.user_code import blame_user_code
from jaxbound.runtime.progress import progress_display
from jaxbound.runtime.text import plain

# Each has define(parser), run(arguments, progress), and a docstring that --help shows.
COMMANDS = {
    "certify": certify_command,
    "coupled": coupled_command,
    "report": report_command,
    "split": split_command,
    "train": train_command,
    "sample": sample_command,
    "bound": bound_command,
}
_EXIT_CODES = "exit codes: 0 done or passed, 1 failed the gate, 2 bad input, 3 undecided"
_OVERWRITE = "replace an output that holds something else"
_RANGE_FLAGS = ("--bounds", "--pixel-range")

BAD_INPUT, INTERNAL_ERROR = 2, 70

# JAX has no class for it, and PyTorch has one only on CUDA.
_OUT_OF_MEMORY = re.compile(
    r"RESOURCE_EXHAUSTED: |(?:CUDA|HIP|XPU|MPS backend|error:) out of memory"
    r"|Out of memory (?:allocating|while)|DefaultCPUAllocator: "
)


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="jaxbound",
        description="How far is a generative model from its data, and is it fit to use?",
        epilog=_EXIT_CODES,
    )
    parser.add_argument("--version", action="version", version=f"jaxbound {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        summary = module.__doc__
        command = commands.add_parser(
            name, help=summary, description=summary, epilog=_EXIT_CODES, allow_abbrev=False
        )
        module.define(command)
        if any(flag(option) in command.format_usage() for option in OUTPUTS):
            command.add_argument("--overwrite", action="store_true", help=_OVERWRITE)
        command.add_argument("--seed", type=int, default=0, help="default: 0")
        if command.get_default("json") is None:  # report has its own, which takes a file
            command.add_argument("--json", action="store_true", help="print one JSON object")
        command.add_argument("--quiet", action="store_true", help="show no progress")
    # argparse would take the "-1:1" of "--bounds -1:1" for a flag.
    words: list[str] = []
    for word in argv:
        if words and words[-1] in _RANGE_FLAGS and ":" in word:
            words[-1] += f"={word}"
        else:
            words.append(word)
    return parser.parse_args(words)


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
    from jaxbound.runtime.checks import CertificateWarning

    # Standard output holds the result alone, whatever a user's network prints.
    with (
        contextlib.redirect_stdout(sys.stderr),
        warnings.catch_warnings(action="ignore", category=CertificateWarning),  # results say it
        guarding_outputs(arguments),
        progress_display(arguments.quiet) as progress,
    ):
        outcome = COMMANDS[arguments.command].run(arguments, progress)
    if arguments.json is True:
        print(json.dumps(outcome.record, allow_nan=False), flush=True)
    else:
        print(with_flags(outcome.text, arguments), flush=True)
    return int(outcome.exit_code)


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
