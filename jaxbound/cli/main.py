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
from collections.abc import Iterator, Sequence

from jaxbound.cli.parser import COMMANDS, parse_arguments
from jaxbound.cli.program import INTERRUPTED, INTERRUPTED_MESSAGE

BAD_INPUT, INTERNAL_ERROR = 2, 70

_ESCAPE = "backslashreplace"  # a stream may lack λ
# JAX has no class for it, and PyTorch has one only on CUDA.
_OUT_OF_MEMORY = re.compile(
    r"RESOURCE_EXHAUSTED: |(?:CUDA|HIP|XPU|MPS backend|error:) out of memory"
    r"|Out of memory (?:allocating|while)|DefaultCPUAllocator: "
)


def _text_streams() -> list[io.TextIOWrapper]:
    return [stream for stream in (sys.stdout, sys.stderr) if isinstance(stream, io.TextIOWrapper)]


def prepare_process() -> None:
    """Make the settings that only a program of our own may. Call it first, before JAX starts."""
    for stream in _text_streams():
        stream.reconfigure(errors=_ESCAPE)
    for library in ("PYTORCH", "JAX", "CUPY", "TENSORFLOW"):  # ``import ot`` would import each
        os.environ.setdefault(f"POT_BACKEND_DISABLE_{library}", "1")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch may share the GPU


@contextlib.contextmanager
def _escaping() -> Iterator[None]:
    with contextlib.ExitStack() as restore:
        for stream in _text_streams():
            if stream.errors != _ESCAPE:
                restore.callback(stream.reconfigure, errors=stream.errors)
                stream.reconfigure(errors=_ESCAPE)
        yield


def _run(arguments: argparse.Namespace) -> int:
    from jaxbound.runtime.checks import CertificateWarning
    from jaxbound.views.progress import progress_display

    # Standard output holds the result alone, whatever a user's network prints.
    with (
        contextlib.redirect_stdout(sys.stderr),
        warnings.catch_warnings(action="ignore", category=CertificateWarning),  # results say it
        progress_display(arguments.quiet) as progress,
    ):
        outcome = COMMANDS[arguments.command].run(arguments, progress)
    shown = json.dumps(outcome.record, allow_nan=False) if arguments.json is True else outcome.text
    print(shown, flush=True)
    return int(outcome.exit_code)


def _complaint(error: Exception, arguments: argparse.Namespace) -> str | None:
    """Word an error that the user can mend in one line. Return ``None`` for a fault of ours."""
    message = " ".join(str(error).split("\n")) or type(error).__name__
    if type(error).__name__ == "OutOfMemoryError" or _OUT_OF_MEMORY.search(message):
        options = [f"--{size}-size" for size in ("block", "batch") if f"{size}_size" in arguments]
        advice = f"pass a smaller {' or '.join(options)}" if options else "use fewer rows"
        return f"the device ran out of memory; {advice} ({message[:200]})"
    return message if isinstance(error, ValueError | OSError | ImportError | MemoryError) else None


@_escaping()
def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code. It leaves the process's settings as they were."""
    arguments = parse_arguments(sys.argv[1:] if argv is None else argv)
    try:
        return _run(arguments)
    except KeyboardInterrupt:
        print(INTERRUPTED_MESSAGE, file=sys.stderr, flush=True)
        return INTERRUPTED
    except Exception as error:
        if (complaint := _complaint(error, arguments)) is None:
            traceback.print_exc()
            return INTERNAL_ERROR  # Python's own exit code, 1, would read as a verdict
        from jaxbound.views.text import plain

        print(f"jaxbound: error: {plain(complaint)}", file=sys.stderr)
        return BAD_INPUT
