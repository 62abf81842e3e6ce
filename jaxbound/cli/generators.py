"""What a name on the command line stands for: samples, a generator or an encoder."""

import argparse
import re
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import Any

from jaxbound.assess.function_calls import Generator
from jaxbound.assess.source import Samples
from jaxbound.cli.bounds import parse_range
from jaxbound.cli.flags import ignore_flags, refuse_flags
from jaxbound.cli.outcome import NamedInput
from jaxbound.cli.reading import Reader
from jaxbound.cli.user_code import load_code, names_code
from jaxbound.data.features import Features
from jaxbound.data.rows import AnyData
from jaxbound.diffusion.diffusers_schedule import schedule_from_diffusers
from jaxbound.diffusion.model import Model
from jaxbound.diffusion.schedule import Schedule
from jaxbound.io.data_files import is_data

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FOR_DDPMS = ("sampler", "channels_first", "null_label")
_FOR_PIPELINES = (*_FOR_DDPMS, "variant", "prompt", "class_labels")
_FOR_SAMPLERS = ("guidance", "scheduler_config", "steps", "eta")
_IGNORED_WITHOUT_MODEL = ("precision", "block_size", "channels_first")


def open_generators(reader: Reader, read: Callable[[str], AnyData]) -> dict[Hashable, Samples]:
    """Open each SAMPLES_OR_MODEL as the library takes it. ``read`` opens the files of samples."""
    arguments, names = reader.arguments, reader.arguments.models
    if len(set(names)) < len(names):
        raise ValueError("a model is named twice; name each once")
    if all(map(is_data, names)):
        ignore_flags(arguments, "a model", *_IGNORED_WITHOUT_MODEL, *_pixel_flags(arguments))
        refuse_flags(arguments, "a model or a function", "num_samples", "resume", "stop_early")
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
        from jaxbound.pretrained.checkpoint import load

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
    from jaxbound.pretrained.encoders import image_features

    pixels = arguments.pixel_range and parse_range("--pixel-range", arguments.pixel_range)
    return image_features(
        arguments.features, arguments.image_size, pixel_range=pixels, revision=arguments.revision
    )


def _configured(arguments: argparse.Namespace) -> Schedule | None:
    config = arguments.scheduler_config
    return schedule_from_diffusers(config, arguments.steps, arguments.eta or 0) if config else None


def _open_pipeline(name: str, reader: Reader) -> Generator | tuple[Model, Schedule]:
    """jaxbound runs a plain DDPM step by step. Any other pipeline runs itself."""
    from jaxbound.pretrained.pipeline_files import pipeline_folder
    from jaxbound.pretrained.pipelines import is_plain_ddpm

    arguments = reader.arguments
    stepwise = arguments.command == "bound" or arguments.sampler or arguments.scheduler_config
    opened = (_open_ddpm if stepwise or is_plain_ddpm(name) else _open_whole)(name, arguments)
    reader.inputs.append(NamedInput(name, pipeline_folder(name)))
    return opened


def _open_whole(name: str, arguments: argparse.Namespace) -> Generator:
    from jaxbound.pretrained.pipeline_generator import pipeline_generator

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
    from jaxbound.pretrained.pipelines import load_pipeline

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
