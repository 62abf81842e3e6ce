"""What a diffusers pipeline's call takes, where it runs, and what results record of it."""

import difflib
import inspect
from collections.abc import Mapping
from typing import TYPE_CHECKING

from jaxbound.diffusion.sampler import SamplerRecord
from jaxbound.runtime.torch_settings import TorchDevice, best_device, is_torch_module

if TYPE_CHECKING:
    import diffusers
    import torch

_SET_HERE = ("generator", "latents", "num_images_per_prompt", "return_dict")
_DEFAULTS_RECORDED = ("num_inference_steps", "guidance_scale", "eta")
_LONGEST_VALUE = 200


def call_parameters(pipeline_class: type) -> dict[str, inspect.Parameter]:
    """Return the named parameters of the call, looking through subclasses that only forward."""
    for kind in pipeline_class.__mro__:
        if "__call__" in vars(kind):
            _, *parameters = inspect.signature(kind.__call__).parameters.values()
            named = {
                p.name: p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
            }
            if "generator" in named:
                return named
    raise ValueError(f"{pipeline_class.__name__} takes no generator, so it cannot be seeded")


def check_keywords(pipeline_class: type, keywords: Mapping[str, object]) -> None:
    """Refuse keywords that would tie the samples together, or that the call might ignore."""
    known = [name for name in call_parameters(pipeline_class) if name not in _SET_HERE]
    for name in keywords:
        if name in _SET_HERE:
            raise ValueError(
                f"{name} cannot be passed: each sample is one image, drawn from a seed of its own"
            )
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1, cutoff=0.8)
            hint = f"did you mean {close[0]}?" if close else f"it takes {', '.join(known)}"
            raise ValueError(f"{pipeline_class.__name__} takes no {name}; {hint}")


def networks_of(pipeline: "diffusers.DiffusionPipeline") -> list["torch.nn.Module"]:
    """Return the pipeline's PyTorch modules."""
    return [part for part in vars(pipeline).values() if is_torch_module(part)]


def place_pipeline(pipeline: "diffusers.DiffusionPipeline", device: TorchDevice) -> "torch.device":
    """Move a pipeline to the best device, unless its owner has placed it. Return where it runs."""
    placed = pipeline._execution_device  # with offloading, not where the weights are
    if device is None and placed.type != "cpu":
        return placed
    if (best := best_device(device)) != placed:
        pipeline.to(best)
    return pipeline._execution_device


def pipeline_record(
    pipeline: "diffusers.DiffusionPipeline", keywords: Mapping[str, object], device: "torch.device"
) -> SamplerRecord:
    """Describe the sampler: its call, and what its scheduler's config changes."""
    parameters, scheduler = call_parameters(type(pipeline)), getattr(pipeline, "scheduler", None)
    call = {name: parameters[name].default for name in _DEFAULTS_RECORDED if name in parameters}
    call |= keywords
    steps = call.pop("num_inference_steps", None)
    if (listed := call.get("timesteps", call.get("sigmas"))) is not None:
        steps = len(listed)
    facts = {
        "kind": type(scheduler or pipeline).__name__.removesuffix("Scheduler"),
        "num_steps": steps,
        "pipeline": type(pipeline).__name__,
        **call,
        **_changed_settings(scheduler),
        "safety_checker": getattr(pipeline, "safety_checker", None) is not None,
        "precision": str(pipeline.dtype).removeprefix("torch."),
        "on": f"PyTorch ({device.type})",
    }
    return SamplerRecord(tuple((name, _plain(value)) for name, value in facts.items()))


def _changed_settings(scheduler: object) -> dict[str, object]:
    defaults = inspect.signature(type(scheduler).__init__).parameters
    config = getattr(scheduler, "config", {})
    settings = {name: value for name, value in config.items() if name in defaults}
    return {k: v for k, v in settings.items() if _plain(v) != _plain(defaults[k].default)}


def _plain(value: object) -> object:
    """Return a value that JSON and one line of text can hold."""
    value = value.item() if getattr(value, "shape", None) == () else value  # type: ignore[attr-defined]
    if value is None or isinstance(value, str | bool | int | float):
        return value
    if isinstance(value, list | tuple | range):
        return repr(value) if len(repr(value)) <= _LONGEST_VALUE else f"{len(value):,} values"
    return type(value).__name__
