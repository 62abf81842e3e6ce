"""What a name on the command line stands for: samples, a generator or an encoder."""

import argparse
import re
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from jaxbound.certificates.batches import Generator
from jaxbound.certificates.source import (
    Drawing,
    FunctionSource,
    Samples,
    Source,
    as_source,
    collect,
)
from jaxbound.cli.bounds import parse_range
from jaxbound.cli.flags import refuse_flags
from jaxbound.cli.outcome import NamedInput
from jaxbound.cli.reading import Reader
from jaxbound.cli.user_code import load_code, names_code
from jaxbound.data.rows import AnyData, Table
from jaxbound.diffusion.diffusers_schedule import schedule_from_diffusers
from jaxbound.diffusion.model import Model
from jaxbound.diffusion.sampling import sample
from jaxbound.diffusion.schedule import Schedule, respaced
from jaxbound.images.features import Features
from jaxbound.io.reading import is_data
from jaxbound.io.writers import check_destination
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.progress import Progress
from jaxbound.tables.raw_table import RawTable, numeric_table

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FOR_DDPMS = ("channels_first", "null_label")
_FOR_PIPELINES = (*_FOR_DDPMS, "variant", "prompt", "class_labels")
_FOR_SAMPLERS = ("guidance", "scheduler_config", "steps", "eta", "sampler")


def draw_rows(
    arguments: argparse.Namespace,
    generator: Generator | tuple[Model, Schedule],
    condition: np.ndarray | None,
    resume: Path | None,
    progress: Progress | None,
) -> tuple[AnyData, dict[str, Any]]:
    """Draw the rows of ``sample``, and return them with a record of how they were drawn."""
    key, count, block_size = arguments.seed, arguments.num_samples, arguments.block_size
    options = {"precision": arguments.precision or "highest", "guidance": arguments.guidance}
    options |= {"resume": resume}
    execution = Execution(block_size, None, progress)
    drawing = Drawing(key, count, execution=execution, purpose="sample", **options)
    source = as_source(arguments.model, generator, drawing)
    condition = _condition(arguments, source, condition, source.size(count))
    if isinstance(generator, tuple):
        model, typed = generator[0], generator[0].encoding is not None
        check_destination(arguments.out, model.domain.shape, mixed=typed)
        options |= {"condition": condition, "block_size": block_size, "progress": progress}
        rows = sample(key, *generator, count, **options)
        record = {"sampler": source.record, "domain": model.domain}
        return rows if typed else Table(np.asarray(rows), model.columns), record

    def read(drawn: AnyData, first: int) -> AnyData:
        batch = drawn if isinstance(drawn, RawTable) else numeric_table(source.name, drawn)
        if not first:
            check_destination(arguments.out, batch.shape[1:])
        return batch

    return collect(source, count, condition, read), {"sampler": source.record, "domain": None}


def _condition(
    arguments: argparse.Namespace, source: Source, given: np.ndarray | None, count: int
) -> np.ndarray | None:
    """Return each sample's condition, from --label or --condition."""
    label, known = arguments.label, source.model.condition if source.model else None
    takes = needs = known is not None
    if isinstance(source, FunctionSource):
        takes, needs = source.calls.takes_condition, source.calls.needs_condition
    if not takes:
        needed = "a conditional model, or a function of (key, n, condition)"
        refuse_flags(arguments, needed, "label", "condition")
    if label is not None and known is not None:
        labels = {str(value): value for value in getattr(known, "values", ())}
        if label not in labels:
            raise ValueError(f"--label {label}: the model never saw it; it takes {known}")
        return np.full(count, labels[label])
    if label is not None:
        return np.full(count, int(label) if label.removeprefix("-").isdecimal() else label)
    if given is None and needs:
        raise ValueError(f"{source.name} is conditional; give --label or --condition")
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
    model, own = opened
    changes = arguments.steps, arguments.sampler, arguments.eta
    return model, _configured(arguments) or respaced(own, *changes)


def _is_pipeline(name: str) -> bool:
    path = Path(name)
    remote = _HUB_NAME.fullmatch(name) and not path.parent.exists()
    return path.is_dir() or bool(remote and path.suffix != ".safetensors")


def _pixel_flags(arguments: argparse.Namespace) -> tuple[str, ...]:
    """List --pixel-range as a pipeline's flag, unless an encoder takes it."""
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
    if not (config := arguments.scheduler_config):
        return None
    refuse_flags(arguments, "the model's own scheduler", "sampler")
    return schedule_from_diffusers(config, arguments.steps, arguments.eta or 0)


def _open_pipeline(name: str, reader: Reader) -> Generator | tuple[Model, Schedule]:
    """Open a plain DDPM as a model, to run step by step, and any other pipeline as a function."""
    from jaxbound.images.pipelines import is_plain_ddpm, pipeline_files

    arguments = reader.arguments
    stepwise = arguments.command == "bound" or arguments.sampler or arguments.scheduler_config
    opened = (_open_ddpm if stepwise or is_plain_ddpm(name) else _open_whole)(name, arguments)
    reader.inputs.append(NamedInput(name, pipeline_files(name).folder))
    return opened


def _open_whole(name: str, arguments: argparse.Namespace) -> Generator:
    from jaxbound.images.pipeline_generator import pipeline_generator

    refuse_flags(arguments, f"a plain DDPM, and {name} is none", "sampler", *_FOR_DDPMS)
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
    configured = _configured(arguments)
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
