"""What a name stands for (samples, a generator or an encoder), and `sample`, which draws."""

import contextlib
import importlib
import inspect
import re
import runpy
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from jaxbound.certificates.batches import Generator
from jaxbound.certificates.source import Drawing, Source, as_source, collect
from jaxbound.cli.flags import CODE_NAME, keywords, names_code, refuse_flags
from jaxbound.cli.outputs import WrittenBeside, is_protected, refusal, resume_folder, writing
from jaxbound.cli.reading import Outcome, Reader, parse_range
from jaxbound.data.rows import AnyData, Table
from jaxbound.diffusion.diffusers_schedule import schedule_from_diffusers
from jaxbound.diffusion.model import Model, as_model
from jaxbound.diffusion.resume import discard_parts
from jaxbound.diffusion.sampling import sample
from jaxbound.diffusion.schedule import Schedule, check_schedule, respaced
from jaxbound.images.features import Features
from jaxbound.io.data_files import load_rows
from jaxbound.io.reading import Reading, is_data
from jaxbound.io.writers import TABLE_SUFFIXES, check_destination, write_data
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.progress import Progress, note
from jaxbound.runtime.text import plain
from jaxbound.tables.raw_table import RawTable, numeric_table

Opened = Generator | tuple[Model, Schedule]

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FORMS = "it must take (key, n) and return n rows, or take nothing and return (model, schedule)"
_FOR_DDPMS = ("channels_first", "null_label")
_FOR_WHOLE_PIPELINES = ("variant", "prompt", "class_labels")
_FOR_SAMPLERS = ("guidance", "scheduler_config", "steps", "eta", "sampler")
_IN_DIFFUSERS = {"steps": "num_inference_steps", "guidance": "guidance_scale"}
_IN_DIFFUSERS |= {"block_size": "batch_size"}


def run_sample(arguments: Namespace, reader: Reader, progress: Progress | None) -> Outcome:
    name, count = arguments.out, arguments.num_samples
    check_destination(name, (), num_rows=count)
    if is_protected(arguments, name):
        if not _has_rows(name, count):
            raise refusal(name, "holds something other than these samples")
        note(f"{name} exists; if the samples differ from it, they go beside it.")
    generator = open_generators(reader, [arguments.model])[arguments.model]
    # Only a function that is determined by its key can resume, and only its author knows that.
    resumes = arguments.resume or isinstance(generator, tuple) or not names_code(arguments.model)
    parts = resume_folder(arguments) if resumes else None
    try:
        rows, record = _draw(reader, generator, parts, progress)
        with writing(arguments, name) as path:
            write_data(path, rows)
    except KeyboardInterrupt:
        if parts and any(parts.glob("part-*")):
            note(f"Finished samples are kept in {parts}; run the same command to go on.")
        raise
    except WrittenBeside:
        discard_parts(parts)
        raise
    discard_parts(parts)
    text = plain(f"Wrote {count:,} samples to {name}")
    return reader.outcome(text, {"num_samples": count} | record)


def _has_rows(name: str, count: int) -> bool:
    with contextlib.suppress(ValueError):
        return len(load_rows(name, Reading())) == count
    return False


def _draw(
    reader: Reader, generator: Opened, resume: Path | None, progress: Progress | None
) -> tuple[AnyData, dict[str, Any]]:
    """Draw the rows of ``sample``, and return them with a record of how they were drawn."""
    arguments = reader.arguments
    key, count, block_size = arguments.seed, arguments.num_samples, arguments.block_size
    options: dict[str, Any] = {"resume": resume} | keywords(arguments, "precision", "guidance")
    execution = Execution(block_size, None, progress)
    drawing = Drawing(key, count, execution=execution, purpose="sample", **options)
    source = as_source(arguments.model, generator, drawing)
    condition = _condition(reader, source, source.size(count))
    if isinstance(generator, tuple):
        model, typed = generator[0], generator[0].encoding is not None
        check_destination(arguments.out, model.domain.shape, mixed=typed)
        options |= {"condition": condition, "block_size": block_size, "progress": progress}
        rows = sample(key, *generator, count, **options)
        record = {"sampler": source.record, "domain": model.domain}
        return rows if typed else Table(np.asarray(rows), model.columns), record

    def read(drawn: AnyData, first: int) -> AnyData:
        # What the file cannot hold is refused by its batch, and not after all are drawn.
        as_cells = isinstance(drawn, RawTable) and arguments.out.lower().endswith(TABLE_SUFFIXES)
        batch = drawn if as_cells else numeric_table(source.name, drawn)
        check_destination(arguments.out, batch.shape[1:])
        return batch

    return collect(source, count, condition, read), {"sampler": source.record, "domain": None}


def _condition(reader: Reader, source: Source, count: int) -> np.ndarray | None:
    """Return each sample's condition, from --label or --condition."""
    arguments, given = reader.arguments, reader.condition(reader.arguments.condition)
    if not source.takes_condition:
        needed = "a conditional model, or a function of (key, n, condition)"
        refuse_flags(arguments, needed, "label", "condition")
    if arguments.label is not None:
        return np.full(count, label_of(source.model, arguments.label))
    if given is None and source.needs_condition:
        raise ValueError(f"{source.name} is conditional; give --label or --condition")
    if given is not None and len(given) != count:
        raise ValueError(f"--condition has {len(given):,} rows for {count:,} samples")
    return given


def label_of(model: Model | None, text: str) -> Any:
    """Read --label as one of a model's own labels, or else as an integer or a word."""
    if model is None or model.condition is None:
        return int(text) if text.removeprefix("-").isdecimal() else text
    labels = {str(value): value for value in getattr(model.condition, "values", ())}
    if text not in labels:
        raise ValueError(f"--label {text}: the model never saw it; it takes {model.condition}")
    return labels[text]


def open_generators(
    reader: Reader, names: list[str], read: Callable[[str], AnyData] | None = None
) -> dict[Any, Any]:
    """Open each name as the library takes it. ``read`` opens samples, if they are allowed."""
    arguments = reader.arguments
    if len(set(names)) < len(names):
        raise ValueError("a model is named twice; name each once")
    if read and all(map(is_data, names)):
        refuse_flags(arguments, "a model or a function", "num_samples", "block_size")
    opened = {name: read(name) if read and is_data(name) else _open(name, reader) for name in names}
    if not any(isinstance(generator, tuple) for generator in opened.values()):
        refuse_flags(arguments, "a model that jaxbound samples step by step", "precision")
        if not any(_is_pipeline(name) and not is_data(name) for name in names):
            _refuse_pipeline_flags(arguments, "a diffusion model", *_FOR_SAMPLERS)
    return opened


def drawing_options(arguments: Namespace, generators: Iterable[Any]) -> dict[str, Any]:
    """Return the keywords of drawing that were given. A whole pipeline has its guidance already."""
    stepwise = ["guidance"] if any(isinstance(item, tuple) for item in generators) else []
    options = keywords(arguments, "num_samples", "precision", "block_size", "resume", *stepwise)
    return options | {"key": arguments.seed}


def _open(name: str, reader: Reader) -> Opened:
    arguments, path = reader.arguments, Path(name)
    if is_data(name) and not path.is_dir():
        raise ValueError(f"{name} is a data file, and a model is needed here")
    if _is_pipeline(name):
        from jaxbound.images.pipelines import is_plain_ddpm, pipeline_files

        # A plain DDPM is a model, to run step by step, and any other pipeline is a function.
        stepwise = arguments.command == "bound" or arguments.sampler or arguments.scheduler_config
        opened = (_open_ddpm if stepwise or is_plain_ddpm(name) else _open_whole)(name, arguments)
        reader.inputs.append((name, pipeline_files(name).folder, ()))
        return opened
    if names_code(name):
        opened, path = _load_code(name)
    elif path.is_file():
        from jaxbound.training.checkpoint import load

        opened = load(path)
    else:
        raise ValueError(f"{path}: no such file or folder")
    reader.inputs.append((name, path, ()))
    if not isinstance(opened, tuple):
        return opened
    _refuse_pipeline_flags(arguments, "a diffusers pipeline")
    model, own = opened
    changes = arguments.steps, arguments.sampler, arguments.eta
    return model, _configured(arguments) or respaced(own, *changes)


def _load_code(name: str) -> tuple[Any, Path]:
    """Return the generator or ``(model, schedule)`` that a name stands for, and its file."""
    parts = CODE_NAME.fullmatch(name)
    assert parts is not None
    if (file := parts["file"]) and not Path(file).is_file():
        raise ValueError(f"{file}: no such file or folder")
    # As Python does for a script, or with -m.
    sys.path.insert(0, str(Path(file).resolve().parent if file else Path.cwd()))
    names = runpy.run_path(file) if file else vars(importlib.import_module(parts["module"]))
    function, path = names.get(parts["function"]), Path(str(names.get("__file__")))
    if not callable(function):
        raise ValueError(f"{name.rpartition(':')[0]} defines no function {parts['function']}")
    try:
        inspect.signature(function).bind()
    except (TypeError, ValueError):  # it takes arguments, so it is the generator itself
        return function, path
    made = function()
    if callable(made) and not isinstance(made, Model):  # it loaded weights, and made a generator
        return made, path
    if not (isinstance(made, tuple | list) and len(made) == 2):
        raise ValueError(f"{name} returned {type(made).__name__}; {_FORMS}")
    return (as_model(made[0]), check_schedule(made[1])), path


def _is_pipeline(name: str) -> bool:
    path = Path(name)
    remote = _HUB_NAME.fullmatch(name) and not path.parent.exists()
    return path.is_dir() or bool(remote and path.suffix != ".safetensors")


def _refuse_pipeline_flags(arguments: Namespace, needed: str, *others: str) -> None:
    """Refuse ``others`` and a pipeline's flags. --pixel-range is one unless an encoder takes it."""
    pixels = () if getattr(arguments, "features", None) else ("pixel_range",)
    refuse_flags(arguments, needed, *others, *_FOR_DDPMS, *_FOR_WHOLE_PIPELINES, *pixels)


def open_encoder(arguments: Namespace) -> Features | None:
    if not arguments.features:
        refuse_flags(arguments, "--features", "image_size", "revision")
        return None
    from jaxbound.images.encoders import image_features

    pixels = arguments.pixel_range and parse_range("--pixel-range", arguments.pixel_range)
    return image_features(
        arguments.features, arguments.image_size, pixel_range=pixels, revision=arguments.revision
    )


def _configured(arguments: Namespace) -> Schedule | None:
    if not (config := arguments.scheduler_config):
        return None
    refuse_flags(arguments, "the model's own scheduler", "sampler")
    return schedule_from_diffusers(config, arguments.steps, arguments.eta or 0)


def _open_whole(name: str, arguments: Namespace) -> Generator:
    from jaxbound.images.pipeline_generator import pipeline_generator

    refuse_flags(arguments, f"a plain DDPM, and {name} is none", "sampler", *_FOR_DDPMS)
    if parse_range("--pixel-range", arguments.pixel_range or "0:255") != (0, 255):
        raise ValueError(f"--pixel-range must be 0:255, since {name} gives 8-bit images")
    options = keywords(arguments, "steps", "guidance", "block_size", "eta", *_FOR_WHOLE_PIPELINES)
    return pipeline_generator(name, **{_IN_DIFFUSERS.get(k, k): v for k, v in options.items()})


def _open_ddpm(name: str, arguments: Namespace) -> tuple[Model, Schedule]:
    from jaxbound.images.pipelines import load_pipeline

    needed = "a pipeline that runs itself; give a plain DDPM its labels with --condition"
    refuse_flags(arguments, needed, "prompt", "class_labels")
    configured = _configured(arguments)
    model, schedule = load_pipeline(
        name,
        None if configured else arguments.steps,
        0.0 if configured else arguments.eta or 0.0,
        pixel_range=parse_range("--pixel-range", arguments.pixel_range or "0:255"),
        channels_last=not arguments.channels_first,
        **keywords(arguments, "sampler", "variant", "null_label"),
    )
    return model, configured or schedule
