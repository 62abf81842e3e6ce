"""One command: its arguments, output and exit code. program.py runs it as a process."""

import contextlib
import importlib
import io
import json
import os
import re
import sys
import traceback
import warnings
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from jaxbound.cli import BAD_INPUT, INTERNAL_ERROR, INTERRUPTED, INTERRUPTED_MESSAGE
from jaxbound.cli.flags import given, names_code, parse_arguments, with_flags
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
_PACKAGE = Path(__file__).parents[1]
# The modules that call a user's function or network, or that load a pipeline or an encoder.
_CALLERS = {"certificates/batches", "diffusion/denoiser", "diffusion/model", "images/encoders"}
_CALLERS |= {"diffusion/torch_network", "images/pipelines", "images/pipeline_generator"}
_IN_CALLBACK = re.compile(r"(?:Cpu|Gpu)Callback error|Error calling (?:host|python) callback", re.I)


def prepare_process() -> None:
    """Make the settings that only a program of our own may. Call it first, before JAX starts."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # its encoding may lack λ
    for library in ("PYTORCH", "JAX", "CUPY", "TENSORFLOW"):  # ``import ot`` would import each
        os.environ.setdefault(f"POT_BACKEND_DISABLE_{library}", "1")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch may share the GPU


def _run(arguments: Namespace) -> int:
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


def _complaint(error: BaseException, arguments: Namespace) -> str | None:
    """Word an error that the user can mend in one line. Return ``None`` for a fault of ours."""
    message = " ".join(str(error).split("\n")) or type(error).__name__
    if type(error).__name__ == "OutOfMemoryError" or _OUT_OF_MEMORY.search(message):
        options = [f"--{size}-size" for size in ("block", "batch") if f"{size}_size" in arguments]
        advice = f"pass a smaller {' or '.join(options)}" if options else "use fewer rows"
        return f"the device ran out of memory; {advice} ({message[:200]})"
    if blame := _blame(error, arguments):
        return f"{blame}: {message}"
    return message if isinstance(error, ValueError | OSError | ImportError | MemoryError) else None


def _blame(error: BaseException, arguments: Namespace) -> str | None:
    """Say whose code raised an error, and where. Return ``None`` if it was jaxbound's."""
    names, kind = given(arguments, "model", "models"), type(error).__name__
    frames = traceback.extract_tb(error.__traceback__)
    places = []
    for name in filter(names_code, names):
        source, _, function = name.rpartition(":")
        stem = Path(source).stem if source.endswith(".py") else source.rpartition(".")[2]
        own = [f for f in frames if Path(f.filename).stem == stem and not _module(f)]
        if own:
            places.append((all(f.name != function for f in own), name, own[-1].lineno))
    if places:
        _, name, line = min(places)
        return f"{name} raised {kind} at line {line}"
    ours = [frame for frame in frames if _module(frame)]
    refusal = ours[-1] is frames[-1] and isinstance(error, ValueError | OSError | ImportError)
    calling = _module(ours[-1]) in _CALLERS or ours[-1].name == "_load_code"
    if (calling and not refusal) or _IN_CALLBACK.search(str(error)):
        alone = len(names) == 1 and not vars(arguments).get("features")
        return f"{names[0] if alone else 'a model'} raised {kind}"
    return None


def _module(frame: traceback.FrameSummary) -> str:
    """Return the module of jaxbound that a frame is in, or "" for any other code."""
    path = Path(frame.filename).with_suffix("")
    return path.relative_to(_PACKAGE).as_posix() if path.is_relative_to(_PACKAGE) else ""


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
