"""A diffusers pipeline's files and networks. No pickle is read, and no code of its own runs."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from jaxbound.diffusion.diffusers_schedule import read_config
from jaxbound.pretrained.model_files import DIFFUSERS_STEM, INDEXES, TRANSFORMERS_STEM, ModelFiles
from jaxbound.pretrained.pipeline_settings import check_keywords
from jaxbound.runtime.atomic import PathLike
from jaxbound.runtime.checks import optional_module

if TYPE_CHECKING:
    import diffusers
    import torch

_CONFIGS = [
    "model_index.json",
    *(f"{folder}{name}" for folder in ("", "unet/") for name in ("config.json", INDEXES)),
    *(f"{folder}scheduler_config.json" for folder in ("", "scheduler/")),
]
_SMALL_FILES = ("*.json", "*.txt", "*.model", "*.jinja")  # configs and tokenizers
_PASS_OBJECT = "if you trust it, load it with diffusers and pass the pipeline itself"


def pipeline_files(source: PathLike, revision: str | None = None) -> ModelFiles:
    """Find a pipeline's files, with at least the configs of its UNet and its scheduler."""
    return ModelFiles(source, revision, _CONFIGS, "torch")


def pipeline_folder(source: PathLike) -> Path:
    """Return the folder itself, or the hub's copy of a name."""
    return pipeline_files(source).folder


def load_network(kind: type, folder: Path, variant: str | None) -> "torch.nn.Module":
    """Load a network of diffusers or transformers, unless it would be filled in at random."""
    try:
        network, report = kind.from_pretrained(  # type: ignore[attr-defined]
            folder,
            variant=variant,
            use_safetensors=True,
            low_cpu_mem_usage=False,
            output_loading_info=True,
        )
    except (OSError, RuntimeError) as error:
        raise ValueError(f"cannot read the network in {folder}: {error}") from None
    if report["missing_keys"]:
        raise ValueError(f"the weights in {folder} lack {sorted(report['missing_keys'])[:3]}")
    return network


def load_whole_pipeline(
    source: PathLike, variant: str | None, revision: str | None, call_keywords: Mapping[str, object]
) -> tuple["diffusers.DiffusionPipeline", str | None]:
    """Load any pipeline that is made of diffusers' and transformers' own classes, in float32.

    The keywords of its call are checked before any weights are fetched. The variant that was
    loaded is returned too.
    """
    torch, diffusers = optional_module("torch", "torch"), optional_module("diffusers", "torch")
    files = pipeline_files(source, revision)
    index = read_config(files.folder / "model_index.json")
    pipeline_class = _own_class(source, diffusers, index.get("_class_name"))
    if not issubclass(pipeline_class, diffusers.DiffusionPipeline):
        raise ValueError(f"{source} is a {pipeline_class.__name__}, and no DiffusionPipeline")
    check_keywords(pipeline_class, call_keywords)
    if getattr(pipeline_class, "_load_connected_pipes", False):
        raise ValueError(f"{source} loads further repositories; {_PASS_OBJECT}")
    parts = {k: v for k, v in index.items() if k[:1] != "_" and isinstance(v, list) and len(v) == 2}
    classes = {
        name: _own_class(source, _library(source, library), kind)
        for name, (library, kind) in parts.items()
        if library
    }
    files.fetch([*_CONFIGS, *(f"{name}/{pattern}" for name in classes for pattern in _SMALL_FILES)])
    networks = {name: kind for name, kind in classes.items() if issubclass(kind, torch.nn.Module)}
    variants = {
        name: files.weights(files.component(name), _stem(kind), variant, exact=False).variant
        for name, kind in networks.items()
    }
    if variant is not None and variant not in variants.values():
        raise ValueError(f"{source} has no variant {variant!r}")
    given = dict.fromkeys(parts.keys() - classes.keys()) | {
        name: load_network(kind, files.component(name), variants[name]).float()
        for name, kind in networks.items()
    }
    return _assembled(pipeline_class, files, given), next(filter(None, variants.values()), None)


def _assembled(
    pipeline_class: type, files: ModelFiles, given: Mapping[str, "torch.nn.Module | None"]
) -> "diffusers.DiffusionPipeline":
    """Let diffusers load the parts that have no weights, and put all the parts together."""
    # It would print the whole of any network that is passed in, if not of its two libraries.
    logger = logging.getLogger("diffusers.pipelines.pipeline_loading_utils")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        return pipeline_class.from_pretrained(  # type: ignore[attr-defined]
            files.folder,
            **given,
            use_safetensors=True,
            trust_remote_code=False,
            low_cpu_mem_usage=False,
        )
    except (OSError, TypeError, AttributeError) as error:
        raise ValueError(f"cannot load the pipeline {files.source}: {error}") from None
    finally:
        logger.setLevel(level)


def _library(source: PathLike, name: object) -> ModuleType:
    if name == "diffusers":
        return optional_module("diffusers", "torch")
    if name == "transformers":
        return optional_module("transformers", "features")
    pipelines = optional_module("diffusers.pipelines", "torch")
    for package in (pipelines, pipelines.deprecated):
        if isinstance(library := getattr(package, str(name), None), ModuleType):
            return library
    raise ValueError(f"{source} needs code of its own ({name!r}), which never runs; {_PASS_OBJECT}")


def _own_class(source: PathLike, library: ModuleType, name: object) -> type:
    # Old pipelines name image processors so, and diffusers renames them.
    current = str(name).replace("CLIPFeatureExtractor", "CLIPImageProcessor")
    found = getattr(library, current, None)
    # The Auto classes would look in the repository for code.
    if not isinstance(found, type) or re.match("Auto[A-Z]", current):
        raise ValueError(
            f"{source} needs {name!r}, which is no plain class of {library.__name__}, and a "
            f"repository's own code never runs; {_PASS_OBJECT}"
        )
    return found


def _stem(kind: type) -> str:
    is_own = issubclass(kind, optional_module("diffusers", "torch").ModelMixin)
    return DIFFUSERS_STEM if is_own else TRANSFORMERS_STEM
