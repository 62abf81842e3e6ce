"""What the names on a command line stand for: data, samples or models."""

import argparse
import re
import runpy
import sys
from pathlib import Path
from typing import Any, NamedTuple

from jaxbound.cli.bounds import parse_range
from jaxbound.cli.reading import DataSource, open_data
from jaxbound.diffusion.diffusers_schedule import schedule_from_diffusers
from jaxbound.diffusion.model import Model, as_model
from jaxbound.diffusion.schedule import Schedule, check_schedule
from jaxbound.io.data_files import is_data
from jaxbound.pretrained.checkpoint import load
from jaxbound.pretrained.pipeline_files import pipeline_folder
from jaxbound.pretrained.pipelines import load_pipeline

_FUNCTION = re.compile(r"(?P<file>.+\.py):(?P<name>\w+)")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_PIPELINE_OPTIONS = ("sampler", "pixel_range", "channels_first", "variant", "null_label")
_MODEL_OPTIONS = (
    *("precision", "block_size", "guidance", "scheduler_config", "steps", "eta"),
    *_PIPELINE_OPTIONS,
    *("num_samples", "resume"),
)


class ModelSource(NamedTuple):
    name: str
    path: Path
    notes: tuple[str, ...]
    model: Model
    schedule: Schedule


Source = DataSource | ModelSource


def open_samples_or_model(name: str, arguments: argparse.Namespace) -> Source:
    return open_data(name, arguments) if is_data(name) else open_model(name, arguments)


def open_model(name: str, arguments: argparse.Namespace) -> ModelSource:
    path, function = Path(name), _FUNCTION.fullmatch(name)
    if is_data(name) and not path.is_dir():
        raise ValueError(f"{name} is a data file, and a model is needed here")
    remote = (
        _HUB_NAME.fullmatch(name) and not path.parent.exists() and path.suffix != ".safetensors"
    )
    if path.is_dir() or remote:
        return _open_pipeline(name, arguments)
    if function:
        path = Path(function["file"])
    if not path.is_file():
        raise ValueError(f"{path}: no such file or folder")
    model, schedule = _call_function(path, function["name"]) if function else load(path)
    refuse_options(arguments, "a diffusers pipeline", *_PIPELINE_OPTIONS)
    if arguments.scheduler_config:
        schedule = _configured(arguments)
    else:
        refuse_options(arguments, "a diffusers pipeline or --scheduler-config", "steps", "eta")
    return ModelSource(name, path, (), model, schedule)


def refuse_options(arguments: argparse.Namespace, needed: str, *names: str) -> None:
    """An option that would change nothing is an error: the result would not be what was asked."""
    for name in names:
        value = getattr(arguments, name)
        # --eta 0 is what a sampler without the option does anyway.
        if value is not None and value is not False and (name, value) != ("eta", 0):
            raise ValueError(f"--{name.replace('_', '-')} applies only with {needed}")


def refuse_model_options(arguments: argparse.Namespace) -> None:
    """For a command that names no model."""
    refuse_options(arguments, "a model", *(name for name in _MODEL_OPTIONS if name in arguments))


def sampler_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keywords that every call which draws samples takes."""
    return {
        "precision": arguments.precision or "highest",
        "block_size": arguments.block_size,
        "guidance": arguments.guidance,
    }


def _configured(arguments: argparse.Namespace) -> Schedule:
    return schedule_from_diffusers(
        arguments.scheduler_config, arguments.steps, arguments.eta or 0.0
    )


def _open_pipeline(name: str, arguments: argparse.Namespace) -> ModelSource:
    configured = _configured(arguments) if arguments.scheduler_config else None
    if configured:
        refuse_options(arguments, "the pipeline's own scheduler", "sampler")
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
    return ModelSource(name, pipeline_folder(name), (), model, configured or schedule)


def _call_function(path: Path, name: str) -> tuple[Model, Schedule]:
    sys.path.insert(0, str(path.resolve().parent))  # as when the file is run as a script
    try:
        names: dict[str, Any] = runpy.run_path(str(path))
        if not callable(names.get(name)):
            raise ValueError(f"it defines no function {name}")
        model, schedule = names[name]()
        return as_model(model), check_schedule(schedule)
    except Exception as error:  # the user's own code
        raise ValueError(
            f"{path}:{name} must return (model, schedule), but {type(error).__name__}: {error}"
        ) from None
