"""FILE.py:NAME and MODULE:NAME, and telling a fault in the user's code from one of ours."""

import argparse
import importlib
import inspect
import re
import runpy
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

_NAME = re.compile(r"(?:(?P<file>.+\.py)|(?P<module>\w+(?:\.\w+)*)):(?P<function>\w+)")
_FORMS = "it must take (key, n) and return n rows, or take nothing and return (model, schedule)"

_PACKAGE = Path(__file__).parents[1]
# The modules that call a user's function or network, or that load a pipeline or an encoder.
_CALLERS = re.compile(
    "cli/user_code|certificates/batches|diffusion/(denoiser|modules|torch_network)"
    "|images/(network|pipelines|pipeline_generator)"
)
_IN_CALLBACK = re.compile(r"(?:Cpu|Gpu)Callback error|Error calling (?:host|python) callback", re.I)


def names_code(name: str) -> bool:
    return bool(_NAME.fullmatch(name)) and not Path(name).exists()


def load_code(name: str) -> tuple[Any, Path]:
    """Return the generator or ``(model, schedule)`` that a name stands for, and its file."""
    from jaxbound.diffusion.model import Model, as_model
    from jaxbound.diffusion.schedule import check_schedule

    parts = _NAME.fullmatch(name)
    assert parts is not None
    if (file := parts["file"]) and not Path(file).is_file():
        raise ValueError(f"{file}: no such file or folder")
    # As Python does for a script, or with -m.
    sys.path.insert(0, str(Path(file).resolve().parent if file else Path.cwd()))
    names = runpy.run_path(file) if file else vars(importlib.import_module(parts["module"]))
    function, path = names.get(parts["function"]), Path(str(names.get("__file__")))
    if not callable(function):
        raise ValueError(f"{name.rpartition(':')[0]} defines no function {parts['function']}")
    if not _takes_nothing(function):
        return function, path
    made = function()
    if callable(made) and not isinstance(made, Model):  # it loaded weights, and made a generator
        return made, path
    if not (isinstance(made, tuple | list) and len(made) == 2):
        raise ValueError(f"{name} returned {type(made).__name__}; {_FORMS}")
    return (as_model(made[0]), check_schedule(made[1])), path


def _takes_nothing(function: Callable[..., object]) -> bool:
    try:
        inspect.signature(function).bind()
    except (TypeError, ValueError):
        return False
    return True


def blame_user_code(error: BaseException, arguments: argparse.Namespace) -> str | None:
    """Say whose code raised an error, and where. Return ``None`` if it was jaxbound's."""
    given = (vars(arguments).get("model"), *vars(arguments).get("models", ()))
    names, kind = [name for name in given if name], type(error).__name__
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
    if (_CALLERS.fullmatch(_module(ours[-1])) and not refusal) or _IN_CALLBACK.search(str(error)):
        alone = len(names) == 1 and not vars(arguments).get("features")
        return f"{names[0] if alone else 'a model'} raised {kind}"
    return None


def _module(frame: traceback.FrameSummary) -> str:
    """Return the module of jaxbound that a frame is in, or "" for any other code."""
    path = Path(frame.filename).with_suffix("")
    return path.relative_to(_PACKAGE).as_posix() if path.is_relative_to(_PACKAGE) else ""
