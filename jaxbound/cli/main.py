"""The entry point: set-up, output and exit codes."""

import contextlib
import importlib
import io
import json
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path

from jaxbound.cli.parser import parse_arguments

BAD_INPUT, INTERNAL_ERROR, INTERRUPTED = 2, 70, 130


def prepare_process() -> None:
    """Start-up savings that only a program of our own may ask for. Call it before importing JAX."""
    for library in ("PYTORCH", "JAX", "CUPY", "TENSORFLOW"):  # POT would import each of them
        os.environ.setdefault(f"POT_BACKEND_DISABLE_{library}", "1")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch may share the GPU


def _cache_compilations() -> None:
    with contextlib.suppress(OSError, RuntimeError):  # without a cache it is only slower
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jaxbound")
        cache.mkdir(parents=True, exist_ok=True)
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def main(argv: Sequence[str] | None = None) -> int:
    for output in (sys.stdout, sys.stderr):
        if isinstance(output, io.TextIOWrapper):
            output.reconfigure(errors="backslashreplace")  # a terminal may lack λ
    arguments = parse_arguments(sys.argv[1:] if argv is None else argv)
    prepare_process()
    _cache_compilations()
    try:
        from jaxbound.runtime.checks import CertificateWarning
        from jaxbound.views.progress import progress_display

        command = importlib.import_module(f"jaxbound.cli.{arguments.command}_command")
        # Standard output holds the result alone, whatever a user's network prints.
        with (
            contextlib.redirect_stdout(sys.stderr),
            warnings.catch_warnings(action="ignore", category=CertificateWarning),  # results say it
            progress_display(arguments.quiet) as progress,
        ):
            outcome = command.run(arguments, progress)
        print(json.dumps(outcome.record, allow_nan=False) if arguments.json else outcome.text)
        return int(outcome.exit_code)
    except (ValueError, OSError, ImportError, MemoryError) as error:
        from jaxbound.views.text import plain

        message = " ".join(str(error).split("\n")) or type(error).__name__
        print(f"jaxbound: error: {plain(message)}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("jaxbound: interrupted; no file was left half-written", file=sys.stderr)
        return INTERRUPTED
    except Exception:  # Python's own exit code, 1, would read as a verdict
        traceback.print_exc()
        return INTERNAL_ERROR
