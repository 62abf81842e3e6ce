"""The user's own function, named as FILE.py:NAME or MODULE:NAME."""

import contextlib
import functools
import importlib
import inspect
import re
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

from jaxbound.assess.function_calls import Generator
from jaxbound.data.rows import AnyData
from jaxbound.diffusion.model import Model, as_model
from jaxbound.diffusion.schedule import Schedule, check_schedule

_NAME = re.compile(r"(?:(?P<file>.+\.py)|(?P<module>\w+(?:\.\w+)*)):(?P<function>\w+)")
_FORMS = "it must take (key, n) and return n rows, or take nothing and return (model, schedule)"


def names_code(name: str) -> bool:
    return bool(_NAME.fullmatch(name)) and not Path(name).exists()


def load_code(name: str) -> tuple[Generator | tuple[Model, Schedule], Path]:
    """Return the generator or the model that a name stands for, and the file of its code."""
    parts = _NAME.fullmatch(name)
    assert parts is not None
    if parts["file"] and not Path(parts["file"]).is_file():
        raise ValueError(f"{parts['file']}: no such file or folder")
    with _blaming(name):
        names = _run_script(parts["file"]) if parts["file"] else _import(parts["module"])
    function, path = names.get(parts["function"]), Path(str(names.get("__file__")))
    if not callable(function):
        raise ValueError(f"{name.rpartition(':')[0]} defines no function {parts['function']}")
    if not _takes_nothing(function):
        return _blamed(name, function), path
    with _blaming(name):
        made = function()
    if callable(made) and not isinstance(made, Model):  # it loaded weights, and made a generator
        return _blamed(name, made), path
    if not (isinstance(made, tuple | list) and len(made) == 2):
        raise ValueError(f"{name} returned {type(made).__name__}; {_FORMS}")
    with _blaming(name):
        return (as_model(made[0]), check_schedule(made[1])), path


def _run_script(file: str) -> dict[str, object]:
    sys.path.insert(0, str(Path(file).resolve().parent))  # as Python does for a script
    return runpy.run_path(file)


def _import(module: str) -> dict[str, object]:
    sys.path.insert(0, str(Path.cwd()))  # as python -m does
    return vars(importlib.import_module(module))


def _takes_nothing(function: Callable[..., object]) -> bool:
    try:
        inspect.signature(function).bind()
    except (TypeError, ValueError):
        return False
    return True


def _blamed(name: str, function: Generator) -> Generator:
    if not inspect.isfunction(function):  # an object keeps its attributes, such as its settings
        return function

    @functools.wraps(function)
    def generate(*arguments: object) -> AnyData:
        with _blaming(name):
            return function(*arguments)

    return generate


@contextlib.contextmanager
def _blaming(name: str) -> Iterator[None]:
    """Turn a fault in the user's code into bad input. Its sys.exit must not read as a verdict."""
    try:
        yield
    except (Exception, SystemExit) as error:
        module = name.rpartition(":")[0].removesuffix(".py").replace(".", "/")
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if Path(frame.filename).stem == Path(module).stem]
        place = f" at line {lines[-1]}" if lines else ""
        raise ValueError(f"{name} raised {type(error).__name__}{place}: {error}") from None
