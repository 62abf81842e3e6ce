"""diffusers pipelines, from a folder or the Hub. No pickle is read, and no code of theirs runs."""

from __future__ import annotations

import difflib
import inspect
import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxbound.data.conditions import as_condition
from jaxbound.data.domain import Box
from jaxbound.data.rows import AnyData
from jaxbound.diffusion.diffusers_schedule import read_config, schedule_from_diffusers
from jaxbound.diffusion.model import Model
from jaxbound.diffusion.schedule import Schedule
from jaxbound.diffusion.torch_network import TorchDevice, best_device
from jaxbound.images.model_files import DIFFUSERS_STEM, INDEXES, TRANSFORMERS_STEM, ModelFiles
from jaxbound.runtime.checks import check_choice, optional_module
from jaxbound.runtime.files import PathLike

if TYPE_CHECKING:
    import diffusers
    import torch

_SET_HERE = ("generator", "latents", "num_images_per_prompt", "return_dict")

_CONFIGS = [
    "model_index.json",
    *(f"{folder}{name}" for folder in ("", "unet/") for name in ("config.json", INDEXES)),
    *(f"{folder}scheduler_config.json" for folder in ("", "scheduler/")),
]
_SMALL_FILES = ("*.json", "*.txt", "*.model", "*.jinja")  # configs and tokenizers
_LOADING = {"use_safetensors": True, "trust_remote_code": False, "low_cpu_mem_usage": False}
_PASS_OBJECT = "if you trust it, load it with diffusers and pass the pipeline itself"

_DEFAULT_STEPS = {"DDPMPipeline": 1000, "DDIMPipeline": 50}  # what calling the pipeline uses
_USE_SAMPLES = "use pipeline_generator, whose function goes to certify_samples"

_Config = dict[str, AnyData]  # as read from JSON


def call_parameters(pipeline_class: type) -> dict[str, inspect.Parameter]:
    """Return the named parameters of the call, looking through subclasses that only forward."""
    for kind in pipeline_class.__mro__:
        if "__call__" in vars(kind):
            _, *parameters = inspect.signature(kind.__call__).parameters.values()
            named = {p.name: p for p in parameters if not str(p).startswith("*")}
            if "generator" in named:
                return named
    raise ValueError(f"{pipeline_class.__name__} takes no generator, so it cannot be seeded")


def check_keywords(pipeline_class: type, keywords: Mapping[str, object]) -> None:
    """Refuse keywords that would tie the samples together, or that the call might ignore."""
    known = [name for name in call_parameters(pipeline_class) if name not in _SET_HERE]
    for name in keywords:
        if name in _SET_HERE:
            raise ValueError(f"{name} cannot be passed: each sample has a seed of its own")
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1, cutoff=0.8)
            hint = f"did you mean {close[0]}?" if close else f"it takes {', '.join(known)}"
            raise ValueError(f"{pipeline_class.__name__} takes no {name}; {hint}")


def size_fault(config: _Config) -> str | None:
    """Say why a ``UNet2DModel`` cannot draw images of its own ``sample_size``, if it cannot."""
    size = config.get("sample_size")
    sides = size if isinstance(size, list | tuple) else (size, size)
    if len(sides) != 2 or not all(isinstance(side, int) and side > 0 for side in sides):
        return f"its sample_size is {size}; set it to the images' side, or their height and width"
    levels = len(config.get("block_out_channels") or range(4))  # diffusers' default has four
    if any(side % 2 ** (levels - 1) for side in sides):
        return f"its sample_size is {size}, and its UNet needs multiples of {2 ** (levels - 1)}"
    return None


def pipeline_files(source: PathLike, revision: str | None = None) -> ModelFiles:
    """Find a pipeline's files, with at least the configs of its UNet and its scheduler."""
    return ModelFiles(source, revision, _CONFIGS, "torch")


def _load_network(kind: Any, folder: Path, variant: str | None) -> torch.nn.Module:
    """Load a network of diffusers or transformers, unless it would be filled in at random."""
    try:
        options = _LOADING | {"variant": variant, "output_loading_info": True}
        network, report = kind.from_pretrained(folder, **options)
    except (OSError, RuntimeError) as error:
        raise ValueError(f"cannot read the network in {folder}: {error}") from None
    if report["missing_keys"]:
        raise ValueError(f"the weights in {folder} lack {sorted(report['missing_keys'])[:3]}")
    return network


def load_whole(
    source: PathLike, variant: str | None, revision: str | None, call_keywords: Mapping[str, object]
) -> tuple[diffusers.DiffusionPipeline, str | None]:
    """Load any pipeline that is made of diffusers' and transformers' own classes, in float32.

    The keywords of its call are checked before any weights are fetched. The variant that was
    loaded is returned too.
    """
    torch, diffusers = optional_module("torch", "torch"), optional_module("diffusers", "torch")
    files = pipeline_files(source, revision)
    index = read_config(files.folder / "model_index.json")
    pipeline_class = _own_class(source, "diffusers", index.get("_class_name"))
    if not issubclass(pipeline_class, diffusers.DiffusionPipeline):
        raise ValueError(f"{source} is a {pipeline_class.__name__}, and no DiffusionPipeline")
    check_keywords(pipeline_class, call_keywords)
    if getattr(pipeline_class, "_load_connected_pipes", False):
        raise ValueError(f"{source} loads further repositories; {_PASS_OBJECT}")
    parts = {k: v for k, v in index.items() if k[:1] != "_" and isinstance(v, list) and len(v) == 2}
    classes = {name: _own_class(source, *entry) for name, entry in parts.items() if entry[0]}
    files.fetch([*_CONFIGS, *(f"{name}/{pattern}" for name in classes for pattern in _SMALL_FILES)])
    networks = {name: kind for name, kind in classes.items() if issubclass(kind, torch.nn.Module)}
    variants = {}
    for name, kind in networks.items():
        stem = DIFFUSERS_STEM if issubclass(kind, diffusers.ModelMixin) else TRANSFORMERS_STEM
        variants[name] = files.weights(files.component(name), stem, variant, exact=False)[0]
    if variant is not None and variant not in variants.values():
        raise ValueError(f"{source} has no variant {variant!r}")
    given = dict.fromkeys(parts.keys() - classes.keys()) | {
        name: _load_network(kind, files.component(name), variants[name]).float()
        for name, kind in networks.items()
    }
    # diffusers loads the other parts. It would print all of a network that it does not know.
    logger = logging.getLogger("diffusers.pipelines.pipeline_loading_utils")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        pipeline = pipeline_class.from_pretrained(files.folder, **given, **_LOADING)
    except (OSError, TypeError, AttributeError) as error:
        raise ValueError(f"cannot load the pipeline {source}: {error}") from None
    finally:
        logger.setLevel(level)
    return pipeline, next(filter(None, variants.values()), None)


def _own_class(source: PathLike, library: object, name: object) -> Any:
    """Return a class of diffusers, of one of its pipelines' packages, or of transformers."""
    if library in ("diffusers", "transformers"):
        extra = "torch" if library == "diffusers" else "features"
        module: Any = optional_module(str(library), extra)
    else:
        known = optional_module("diffusers.pipelines", "torch")
        module = getattr(known, str(library), getattr(known.deprecated, str(library), None))
    # Old pipelines name image processors so, and diffusers renames them.
    current = str(name).replace("CLIPFeatureExtractor", "CLIPImageProcessor")
    found = getattr(module, current, None) if inspect.ismodule(module) else None
    # The Auto classes would look in the repository for code.
    if not isinstance(found, type) or re.match("Auto[A-Z]", current):
        raise ValueError(
            f"{source} needs {library}.{name}, which is no plain class of diffusers or "
            f"transformers, and a repository's own code never runs; {_PASS_OBJECT}"
        )
    return found


def load_pipeline(
    source: PathLike,
    num_inference_steps: int | None = None,
    eta: float = 0.0,
    *,
    sampler: str | None = None,
    use_clipped_model_output: bool = False,
    pixel_range: tuple[float, float] = (0, 255),
    channels_last: bool = True,
    device: TorchDevice = None,
    variant: str | None = None,
    null_label: int | None = None,
    revision: str | None = None,
) -> tuple[Model, Schedule]:
    """Load a ``DDPMPipeline`` or ``DDIMPipeline`` as a model and its schedule.

    By default the model's samples are like a folder of images: (height, width, channels) from 0
    to 255, clamped as the pipeline clamps them and not rounded. A network with ``num_class_embeds``
    gives a conditional model, whose labels are the network's ``class_labels``. The configs are
    checked before any weights are downloaded.

    Args:
        source: a folder or a hub name. Only safetensors weights are read.
        num_inference_steps: the pipeline's own default if left out: 1,000 for DDPM, 50 for DDIM.
        sampler: ``"ddpm"`` or ``"ddim"``, in place of the pipeline's scheduler.
        eta: DDIM's noise, from 0 for none to 1.
        use_clipped_model_output: as in diffusers' DDIM.
        pixel_range: the values of black and white in the samples.
        channels_last: ``False`` for samples of shape (channels, height, width).
        device: where PyTorch runs the network; a CUDA device if there is one.
        variant: such as ``"fp16"``. If left out, the default weights, or else the only variant.
            The network runs in float32 either way, as in diffusers.
        null_label: the class label that stood for "no label" in training, which guidance needs.
        revision: a branch, tag or commit of a hub name.

    Returns:
        The model and the schedule, for :func:`sample`, :func:`certify` and :func:`theorem_3_1`.

    Raises:
        ValueError: if the files cannot be read, or hold a sampler that cannot be matched.
        ImportError: without the ``torch`` extra.
    """
    files = pipeline_files(source, revision)
    scheduler, default_steps, network = _ddpm_configs(files, sampler)
    size, channels = network["sample_size"], network.get("in_channels", 3)
    plane = size if isinstance(size, list) else (size, size)
    domain = Box(*pixel_range, shape=(*plane, channels) if channels_last else (channels, *plane))
    labels = network.get("num_class_embeds")
    if null_label is not None and labels is None:
        raise ValueError(f"null_label needs a class-conditional network, and {source} has none")
    condition = as_condition(labels, null_label)
    torch = optional_module("torch", "torch")  # before JAX's first array, to leave it GPU memory
    steps = default_steps if num_inference_steps is None else num_inference_steps
    schedule = schedule_from_diffusers(
        scheduler, steps, eta, use_clipped_model_output=use_clipped_model_output
    )
    variant = files.weights(folder := files.component("unet"), DIFFUSERS_STEM, variant)[0]
    unet = _load_network(optional_module("diffusers", "torch").UNet2DModel, folder, variant)
    unet.to("cpu" if device is None and not torch.cuda.is_available() else best_device(device))
    if channels_last:
        unet.register_forward_pre_hook(lambda _, x: (x[0].movedim(3, 1).contiguous(), *x[1:]))
        unet.register_forward_hook(lambda _, x, output: output.sample.movedim(1, 3))
    model = Model(
        unet,
        None,
        domain,
        prediction=str(schedule.settings.prediction),
        scale=domain.half_widths,
        shift=domain.center,
        condition=condition,
    )
    return model, schedule


def is_plain_ddpm(source: PathLike, sampler: str | None = None) -> bool:
    """Tell from its configs whether :func:`load_pipeline` takes a pipeline with this sampler."""
    files = pipeline_files(source)
    try:
        return bool(_ddpm_configs(files, sampler))
    except ValueError:
        return False


def _component_config(path: Path, entry: object) -> _Config:
    """Read a component's config as diffusers takes it: its class is the one in model_index.json."""
    config = read_config(path)
    for name in config.pop("_use_default_values", None) or ():
        config.pop(name, None)
    if isinstance(entry, list) and len(entry) == 2:
        library, name = entry
        config["_class_name"] = name if library == "diffusers" else f"{library}.{name}"
    return config


def _ddpm_configs(files: ModelFiles, sampler: str | None) -> tuple[_Config, int | None, _Config]:
    """Return the scheduler that the pipeline runs, its default number of steps, and its UNet."""
    index = read_config(files.folder / "model_index.json")
    if (kind := str(index.get("_class_name"))) not in _DEFAULT_STEPS:
        raise ValueError(f"{files.source} is a {kind}, no DDPM or DDIM pipeline; {_USE_SAMPLES}")
    path = files.component("scheduler") / "scheduler_config.json"
    scheduler = _component_config(path, index.get("scheduler"))
    unet = _component_config(files.component("unet") / "config.json", index.get("unet"))
    if sampler is None and kind == "DDIMPipeline":
        sampler = "ddim"  # that pipeline converts whichever scheduler it is given
    if sampler is not None:
        check_choice("sampler", sampler, ("ddpm", "ddim"))
        kind, scheduler["_class_name"] = f"{sampler.upper()}Pipeline", f"{sampler.upper()}Scheduler"
    name, variance = str(scheduler.get("_class_name")), str(scheduler.get("variance_type"))
    faults = {
        "it must hold a UNet2DModel": unet.get("_class_name") != "UNet2DModel",
        f"its scheduler is a {name}": not name.endswith(("DDPMScheduler", "DDIMScheduler")),
        "its variance is learned": variance.startswith("learned") and "DDPM" in name,
        "its network has a class_embed_type": unet.get("class_embed_type"),
        "its out_channels differ": unet.get("in_channels", 3) != unet.get("out_channels", 3),
    }
    if fault := next(filter(faults.get, faults), None):
        raise ValueError(f"{files.source} cannot run step by step: {fault}; {_USE_SAMPLES}")
    if fault := size_fault(unet):
        raise ValueError(f"the network of {files.source} cannot draw images: {fault}")
    total = scheduler.get("num_train_timesteps", 1000)
    return scheduler, min(total, _DEFAULT_STEPS[kind]) if isinstance(total, int) else None, unet
