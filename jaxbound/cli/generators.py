"""What a name on the command line stands for: samples, a model, a pipeline or an encoder."""

import argparse
import re
import runpy
import sys
from collections.abc import Callable
from pathlib import Path

from jaxbound.assess.source import Samples
from jaxbound.cli.bounds import parse_range
from jaxbound.cli.flags import ignore_flags, refuse_flags
from jaxbound.cli.outcome import NamedInput
from jaxbound.cli.reading import Reader
from jaxbound.data.features import Features
from jaxbound.data.rows import AnyData
from jaxbound.diffusion.diffusers_schedule import schedule_from_diffusers
from jaxbound.diffusion.model import Model, as_model
from jaxbound.diffusion.schedule import Schedule, check_schedule
from jaxbound.io.data_files import is_data

_FUNCTION = re.compile(r"(?P<file>.+\.py):(?P<name>\w+)")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FOR_PIPELINES = ("sampler", "pixel_range", "channels_first", "variant", "null_label")
_IGNORED_WITHOUT_MODEL = ("precision", "block_size", "pixel_range", "channels_first")
_REFUSED_WITHOUT_MODEL = ("guidance", "scheduler_config", "steps", "eta", *_FOR_PIPELINES)


def open_generators(reader: Reader, read: Callable[[str], AnyData]) -> dict[str, Samples]:
    """Open each SAMPLES_OR_MODEL as the library takes it. ``read`` opens the files of samples."""
    arguments = reader.arguments
    if len(set(arguments.models)) < len(arguments.models):
        raise ValueError("a model is named twice; name each once")
    if all(map(is_data, arguments.models)):
        ignore_flags(arguments, "a model", *_IGNORED_WITHOUT_MODEL)
        for_drawing = ("num_samples", "resume", "stop_early")
        refuse_flags(arguments, "a model", *_REFUSED_WITHOUT_MODEL, *for_drawing)
    return {
        name: read(name) if is_data(name) else open_model(name, reader) for name in arguments.models
    }


def open_model(name: str, reader: Reader) -> tuple[Model, Schedule]:
    arguments, path, function = reader.arguments, Path(name), _FUNCTION.fullmatch(name)
    if is_data(name) and not path.is_dir():
        raise ValueError(f"{name} is a data file, and a model is needed here")
    remote = _HUB_NAME.fullmatch(name) and not path.parent.exists()
    if path.is_dir() or (remote and path.suffix != ".safetensors"):
        return _open_pipeline(name, reader)
    if function:
        path = Path(function["file"])
    if not path.is_file():
        raise ValueError(f"{path}: no such file or folder")
    from jaxbound.pretrained.checkpoint import load

    model, schedule = _call_function(path, function["name"]) if function else load(path)
    reader.inputs.append(NamedInput(name, path))
    refuse_flags(arguments, "a diffusers pipeline", *_FOR_PIPELINES)
    if not arguments.scheduler_config:
        refuse_flags(arguments, "a diffusers pipeline or --scheduler-config", "steps", "eta")
    return model, _configured(arguments) or schedule


def open_encoder(arguments: argparse.Namespace) -> Features | None:
    if not arguments.features:
        refuse_flags(arguments, "--features", "image_size")
        return None
    from jaxbound.pretrained.encoders import image_features

    return image_features(arguments.features, arguments.image_size)


def _configured(arguments: argparse.Namespace) -> Schedule | None:
    config = arguments.scheduler_config
    return schedule_from_diffusers(config, arguments.steps, arguments.eta or 0) if config else None


def _open_pipeline(name: str, reader: Reader) -> tuple[Model, Schedule]:
    from jaxbound.pretrained.pipeline_files import pipeline_folder
    from jaxbound.pretrained.pipelines import load_pipeline

    arguments = reader.arguments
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
    reader.inputs.append(NamedInput(name, pipeline_folder(name)))
    return model, configured or schedule


def _call_function(path: Path, name: str) -> tuple[Model, Schedule]:
    sys.path.insert(0, str(path.resolve().parent))  # as when the file is run as a script
    try:
        names = runpy.run_path(str(path))
        if not callable(names.get(name)):
            raise ValueError(f"it defines no function {name}")
        model, schedule = names[name]()
        return as_model(model), check_schedule(schedule)
    except Exception as error:  # the user's own code
        raise ValueError(
            f"{path}:{name} must return (model, schedule), but {type(error).__name__}: {error}"
        ) from None
