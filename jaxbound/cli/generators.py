"""What a name on the command line stands for: samples, a generator or an encoder."""

import argparse
import contextlib
import functools
import importlib
import inspect
import re
import runpy
import sys
import traceback
from collections.abc import Callable, Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxbound.certificates.batches import Generator
from jaxbound.certificates.source import Drawing, FunctionSource, Samples, collect
from jaxbound.cli.bounds import parse_range
from jaxbound.cli.flags import refuse_flags
from jaxbound.cli.outcome import NamedInput
from jaxbound.cli.reading import Reader
from jaxbound.data.rows import AnyData, Table
from jaxbound.diffusion.diffusers_schedule import schedule_from_diffusers
from jaxbound.diffusion.model import Model, as_model
from jaxbound.diffusion.sampling import SamplerRecord
from jaxbound.diffusion.schedule import Schedule, check_schedule
from jaxbound.images.features import Features
from jaxbound.io.data_files import check_destination, is_data
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.progress import Progress
from jaxbound.tables.raw_table import RawTable, numeric_table

_NAME = re.compile(r"(?:(?P<file>.+\.py)|(?P<module>\w+(?:\.\w+)*)):(?P<function>\w+)")
_FORMS = "it must take (key, n) and return n rows, or take nothing and return (model, schedule)"

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FOR_DDPMS = ("sampler", "channels_first", "null_label")
_FOR_PIPELINES = (*_FOR_DDPMS, "variant", "prompt", "class_labels")
_FOR_SAMPLERS = ("guidance", "scheduler_config", "steps", "eta")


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


def draw_rows(
    arguments: argparse.Namespace,
    function: Generator,
    condition: np.ndarray | None,
    resume: Path | None,
    progress: Progress | None,
) -> tuple[RawTable | Table, SamplerRecord | None]:
    """Return the rows, and the sampler's settings where they are known."""
    execution = Execution(arguments.block_size, None, progress)
    drawing = Drawing(
        arguments.seed, arguments.num_samples, execution=execution, resume=resume, purpose="sample"
    )
    source = FunctionSource(arguments.model, function, drawing)
    count = source.size(arguments.num_samples)

    def read(drawn: AnyData, first: int) -> AnyData:
        batch = drawn if isinstance(drawn, RawTable) else numeric_table(source.name, drawn)
        if not first:
            check_destination(arguments.out, batch.shape[1:])
        return batch

    rows = collect(source, count, _condition(arguments, source, condition, count), read)
    return rows if isinstance(rows, RawTable) else Table(np.asarray(rows)), source.record


def _condition(
    arguments: argparse.Namespace, source: FunctionSource, given: np.ndarray | None, count: int
) -> np.ndarray | None:
    label = arguments.label
    if not source.calls.takes_condition:
        refuse_flags(arguments, "a function of (key, n, condition)", "label", "condition")
    if label is not None:
        return np.full(count, int(label) if label.removeprefix("-").isdecimal() else label)
    if given is None and source.calls.needs_condition:
        raise ValueError(f"{source.name} takes a condition; give --label or --condition")
    if given is not None and len(given) != count:
        raise ValueError(f"--condition has {len(given):,} rows for {count:,} samples")
    return given


def open_generators(reader: Reader, read: Callable[[str], AnyData]) -> dict[Hashable, Samples]:
    """Open each SAMPLES_OR_MODEL as the library takes it. ``read`` opens the files of samples."""
    arguments, names = reader.arguments, reader.arguments.models
    if len(set(names)) < len(names):
        raise ValueError("a model is named twice; name each once")
    if all(map(is_data, names)):
        refuse_flags(arguments, "a model or a function", "num_samples", "block_size")
    opened = {name: read(name) if is_data(name) else _open(name, reader) for name in names}
    _refuse_idle_flags(arguments, opened)
    return opened


def open_generator(name: str, reader: Reader) -> Generator | tuple[Model, Schedule]:
    """Open a command's only MODEL."""
    opened = _open(name, reader)
    _refuse_idle_flags(reader.arguments, {name: opened})
    return opened


def drawing_options(arguments: argparse.Namespace, generators: Iterable[Samples]) -> dict[str, Any]:
    """Return the keywords of drawing that were given. A whole pipeline has its guidance already."""
    names = ["num_samples", "precision", "block_size", "resume"]
    if any(isinstance(generator, tuple) for generator in generators):
        names.append("guidance")
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _open(name: str, reader: Reader) -> Generator | tuple[Model, Schedule]:
    arguments, path = reader.arguments, Path(name)
    if is_data(name) and not path.is_dir():
        raise ValueError(f"{name} is a data file, and a model is needed here")
    if _is_pipeline(name):
        return _open_pipeline(name, reader)
    if names_code(name):
        opened, path = load_code(name)
    elif path.is_file():
        from jaxbound.training.checkpoint import load

        opened = load(path)
    else:
        raise ValueError(f"{path}: no such file or folder")
    reader.inputs.append(NamedInput(name, path))
    if not isinstance(opened, tuple):
        return opened
    refuse_flags(arguments, "a diffusers pipeline", *_FOR_PIPELINES, *_pixel_flags(arguments))
    if not arguments.scheduler_config:
        refuse_flags(arguments, "a diffusers pipeline or --scheduler-config", "steps", "eta")
    return opened[0], _configured(arguments) or opened[1]


def _is_pipeline(name: str) -> bool:
    path = Path(name)
    remote = _HUB_NAME.fullmatch(name) and not path.parent.exists()
    return path.is_dir() or bool(remote and path.suffix != ".safetensors")


def _pixel_flags(arguments: argparse.Namespace) -> tuple[str, ...]:
    """--pixel-range is a pipeline's flag, unless an encoder takes it."""
    return () if getattr(arguments, "features", None) else ("pixel_range",)


def _refuse_idle_flags(arguments: argparse.Namespace, opened: dict[Hashable, Samples]) -> None:
    if any(isinstance(generator, tuple) for generator in opened.values()):
        return
    refuse_flags(arguments, "a model that jaxbound samples step by step", "precision")
    if not any(_is_pipeline(name) and not is_data(name) for name in map(str, opened)):
        flags = (*_FOR_SAMPLERS, *_FOR_PIPELINES, *_pixel_flags(arguments))
        refuse_flags(arguments, "a diffusion model", *flags)


def open_encoder(arguments: argparse.Namespace) -> Features | None:
    if not arguments.features:
        refuse_flags(arguments, "--features", "image_size", "revision")
        return None
    from jaxbound.images.encoders import image_features

    pixels = arguments.pixel_range and parse_range("--pixel-range", arguments.pixel_range)
    return image_features(
        arguments.features, arguments.image_size, pixel_range=pixels, revision=arguments.revision
    )


def _configured(arguments: argparse.Namespace) -> Schedule | None:
    config = arguments.scheduler_config
    return schedule_from_diffusers(config, arguments.steps, arguments.eta or 0) if config else None


def _open_pipeline(name: str, reader: Reader) -> Generator | tuple[Model, Schedule]:
    """jaxbound runs a plain DDPM step by step. Any other pipeline runs itself."""
    from jaxbound.images.pipelines import is_plain_ddpm, pipeline_folder

    arguments = reader.arguments
    stepwise = arguments.command == "bound" or arguments.sampler or arguments.scheduler_config
    opened = (_open_ddpm if stepwise or is_plain_ddpm(name) else _open_whole)(name, arguments)
    reader.inputs.append(NamedInput(name, pipeline_folder(name)))
    return opened


def _open_whole(name: str, arguments: argparse.Namespace) -> Generator:
    from jaxbound.images.pipeline_generator import pipeline_generator

    refuse_flags(arguments, f"a plain DDPM, and {name} is none", *_FOR_DDPMS)
    if parse_range("--pixel-range", arguments.pixel_range or "0:255") != (0, 255):
        raise ValueError(f"--pixel-range must be 0:255, since {name} gives 8-bit images")
    keywords = {
        "batch_size": arguments.block_size,
        "variant": arguments.variant,
        "num_inference_steps": arguments.steps,
        "guidance_scale": arguments.guidance,
        "eta": arguments.eta,
        "prompt": arguments.prompt,
        "class_labels": arguments.class_labels,
    }
    return pipeline_generator(name, **{k: v for k, v in keywords.items() if v is not None})


def _open_ddpm(name: str, arguments: argparse.Namespace) -> tuple[Model, Schedule]:
    from jaxbound.images.pipelines import load_pipeline

    needed = "a pipeline that runs itself; give a plain DDPM its labels with --condition"
    refuse_flags(arguments, needed, "prompt", "class_labels")
    if configured := _configured(arguments):
        refuse_flags(arguments, "the pipeline's own scheduler", "sampler")
    model, schedule = load_pipeline(
        name,
        None if configured else arguments.steps,
        0.0 if configured else arguments.eta or 0.0,
        sampler=arguments.sampler,
        pixel_range=parse_range("--pixel-range", arguments.pixel_range or "0:255"),
        channels_last=not arguments.channels_first,
        variant=arguments.variant,
        null_label=arguments.null_label,
    )
    return model, configured or schedule
