"""Any diffusers image pipeline as a function from a key to independent images."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxbound.data.conditions import Labels, labels_in
from jaxbound.data.rows import AnyData
from jaxbound.diffusion import torch_network
from jaxbound.diffusion.sampling import SamplerRecord
from jaxbound.diffusion.torch_network import TorchDevice, best_device, running
from jaxbound.images import pipelines
from jaxbound.runtime import checks
from jaxbound.runtime.files import PathLike
from jaxbound.runtime.streams import Seed, keys_at, stream

if TYPE_CHECKING:
    import diffusers
    import torch

_PROMPTS = re.compile(r"(negative_)?prompt(_\d)?")
_SEED_SETTING = re.compile(r"(^|_)seed$")
_DEFAULTS_RECORDED = ("num_inference_steps", "guidance_scale", "eta")
_LONGEST_VALUE = 200
_ROUNDING = 0.25  # of the distance between two images; a chain in half precision drifts far


def pipeline_generator(
    pipeline: diffusers.DiffusionPipeline | PathLike,
    *,
    batch_size: int = 8,
    device: TorchDevice = None,
    variant: str | None = None,
    revision: str | None = None,
    **call_keywords: object,
) -> PipelineGenerator:
    """Turn a diffusers image pipeline into a function that goes wherever samples go.

    Each sample has a seed of its own, so it does not depend on ``batch_size`` beyond rounding.

    Args:
        pipeline: a pipeline, or a folder or hub name. Those are loaded in float32, from
            safetensors only, and no code of theirs runs.
        batch_size: images in one call of the pipeline.
        device: where it runs. By default an accelerator if there is one, unless the pipeline is
            on one already or offloads its weights.
        variant: which weights to load, such as ``"fp16"``; by default the plain or the only ones.
        revision: a branch, tag or commit of a hub name.
        **call_keywords: for the pipeline's call, such as ``num_inference_steps=20``. ``prompt`` or
            ``class_labels`` fixes the condition; of several values, each sample draws one.

    Returns:
        A function ``(key, n)``, or ``(key, n, condition)`` if the pipeline takes prompts or class
        labels that were not fixed. It gives uint8 images of shape (n, height, width, channels).
        Its ``seeds(key, n)`` are the samples' seeds, and its ``record`` holds the settings.

    Raises:
        ValueError: if the pipeline cannot be loaded safely or seeded, or lacks one of the keywords.
        ImportError: without the ``torch`` extra.
    """
    batch_size = checks.check_count("batch_size", batch_size, checks.MAX_ROWS)
    if isinstance(pipeline, str | os.PathLike):
        pipeline, variant = pipelines.load_whole(pipeline, variant, revision, call_keywords)
    elif isinstance(pipeline, checks.optional_module("diffusers", "torch").DiffusionPipeline):
        checks.refuse_unused("a folder or a hub name", variant=variant, revision=revision)
        pipelines.check_keywords(type(pipeline), call_keywords)
    else:
        raise ValueError(f"pipeline must be a diffusers pipeline or its name, got {pipeline!r:.60}")
    placed = pipeline._execution_device  # with offloading, not where the weights are
    if (device is not None or placed.type == "cpu") and (best := best_device(device)) != placed:
        pipeline.to(best)
    return PipelineGenerator(pipeline, batch_size, call_keywords, variant)


class PipelineGenerator:
    """What :func:`pipeline_generator` returns. Its ``pipeline`` is the diffusers pipeline."""

    def __init__(self, pipeline: Any, batch_size: int, keywords: dict, variant: str | None) -> None:
        self.pipeline, self._device = pipeline, pipeline._execution_device
        self._given = {**keywords, "variant": variant}
        self.__name__ = type(pipeline).__name__
        self._parameters = pipelines.call_parameters(type(pipeline))
        self._keywords = {name: value for name, value in keywords.items() if value is not None}
        names = [name for name in ("prompt", "class_labels") if name in self._parameters]
        self._condition = names[0] if names and "prompt_embeds" not in self._keywords else None
        fixed: AnyData = self._keywords.pop(self._condition or "", None)
        self._choices = None if fixed is None else self._conditions(fixed, np.size(fixed))
        self._refuse_shared_noise()
        annotation = self._parameters["generator"].annotation
        takes_list = annotation is inspect.Parameter.empty or "list" in str(annotation).lower()
        counts = self._condition or {"batch_size", "num_images_per_prompt"} & {*self._parameters}
        # A corrector's step size is a mean over the batch.
        corrects = hasattr(getattr(pipeline, "scheduler", None), "step_correct")
        self._batch_size = batch_size if takes_list and counts and not corrects else 1
        self._batches_checked = False
        self.__signature__ = self._signature()

    @property
    def record(self) -> SamplerRecord:
        """The pipeline, the keywords of its call, and what its scheduler's config changes."""
        scheduler, parameters = getattr(self.pipeline, "scheduler", None), self._parameters
        call = {name: parameters[name].default for name in _DEFAULTS_RECORDED if name in parameters}
        call |= self._given
        steps = call.pop("num_inference_steps", None)
        listed = call.get("timesteps", call.get("sigmas"))
        defaults = inspect.signature(type(scheduler)).parameters
        config = {k: v for k, v in getattr(scheduler, "config", {}).items() if k in defaults}
        facts = {
            "kind": type(scheduler or self.pipeline).__name__.removesuffix("Scheduler"),
            "num_steps": steps if listed is None else len(listed),
            "pipeline": self.__name__,
            **call,
            **{k: v for k, v in config.items() if _plain(v) != _plain(defaults[k].default)},
            "safety_checker": getattr(self.pipeline, "safety_checker", None) is not None,
            "precision": str(self.pipeline.dtype).removeprefix("torch."),
            "on": f"PyTorch ({self._device.type})",
        }
        return SamplerRecord(tuple((name, _plain(value)) for name, value in facts.items()))

    @property
    def _networks(self) -> torch.nn.ModuleList:
        networks = filter(torch_network.is_torch_module, vars(self.pipeline).values())
        return checks.optional_module("torch", "torch").nn.ModuleList(networks)

    def seeds(self, key: Seed, n: int) -> list[int]:
        """Return the seeds of the samples: sample i is drawn with a CPU ``torch.Generator`` of it.

        Each depends on the key and on i alone. They have 32 bits, which is all that PyTorch reads.
        """
        return _words(key, "pipeline seeds", n).tolist()

    def __call__(self, key: Seed, n: int, condition: ArrayLike | None = None) -> np.ndarray:
        """Draw n images. ``condition`` is one prompt or class label for all, or one for each."""
        seeds, conditions = self.seeds(key, n), self._conditions_of(key, n, condition)
        self._refuse_shared_noise()  # the scheduler may have been swapped
        drawn: list[np.ndarray] = []
        while len(drawn) < n:
            part = slice(len(drawn), len(drawn) + self._batch_size)
            own = seeds[part], conditions and conditions[part]
            images, unseeded = self._draw(*own)
            if len(images) > 1 and (unseeded or self._batch_matters(images, *own)):
                self._batch_size = 1  # a sample is then independent only if it is drawn alone
            else:
                drawn.extend(images)
        return np.stack(drawn)

    def __repr__(self) -> str:
        return f"PipelineGenerator({self.record})"

    def _signature(self) -> inspect.Signature:
        """Say whether a condition is needed, allowed or neither: callers go by the signature."""
        key, n, condition = inspect.signature(self.__call__).parameters.values()
        if self._condition is None or self._choices is not None:
            return inspect.Signature([key, n])
        # A network that has no classes may sit in a pipeline that takes labels.
        if self._condition == "prompt" or self._class_labels() is not None:
            condition = condition.replace(default=condition.empty)
        return inspect.Signature([key, n, condition])

    def _refuse_shared_noise(self) -> None:
        torch_network.refuse_batch_statistics(self.__name__, self._networks)
        parts = vars(self.pipeline).items()
        schedulers = [part for name, part in parts if name.endswith("scheduler") and part]
        configs = (getattr(part, "config", {}) for part in schedulers)
        for settings in (self._keywords, *configs, *map(vars, schedulers)):
            for name, value in settings.items():
                if _SEED_SETTING.search(name) and value is not None:
                    raise ValueError(
                        f"{self.__name__} has {name}={value!r}, so every call adds the same noise "
                        "and its samples are not independent; set it to None"
                    )

    def _batch_matters(
        self, images: np.ndarray, seeds: Sequence[int], conditions: list[object] | None
    ) -> bool:
        """Tell, once, whether a batch's last image comes out otherwise when it is drawn alone."""
        if self._batches_checked:
            return False
        self._batches_checked = True
        alone = self._draw(seeds[-1:], conditions and conditions[-1:])[0][0]
        gaps = [np.linalg.norm(image.astype(np.float64) - alone) for image in images]
        return bool(gaps[-1] > _ROUNDING * max(gaps))

    def _class_labels(self) -> Labels | None:
        configs = (getattr(network, "config", None) for network in self._networks)
        names = ("num_class_embeds", "num_embeds_ada_norm")
        counts = (getattr(config, name, None) for config in configs for name in names)
        count = next(filter(None, counts), None)
        return None if count is None else Labels(tuple(range(count)))

    def _conditions_of(self, key: Seed, n: int, condition: ArrayLike | None) -> list[object] | None:
        wanted = self.__signature__.parameters.get("condition")
        if condition is not None and wanted is None:
            reason = "takes none" if self._choices is None else f"has its {self._condition} fixed"
            raise ValueError(f"a condition was given, but this {self.__name__} {reason}")
        if self._choices is not None:
            picks = _words(key, "pipeline conditions", n) % len(self._choices)
            return [self._choices[pick] for pick in picks]
        if condition is None and wanted is not None and wanted.default is wanted.empty:
            raise ValueError(
                f"{self.__name__} needs a condition: call it as (key, n, condition), or fix one "
                f"with pipeline_generator(..., {self._condition}=...)"
            )
        return None if condition is None else self._conditions(condition, n)

    def _conditions(self, condition: ArrayLike, count: int) -> list[object]:
        """Return one prompt or one class label for each sample."""
        labels = self._class_labels() if self._condition == "class_labels" else None
        labels = labels or labels_in(condition)
        values: list[object] = [labels.values[code] for code in labels.encode(condition, count)]
        if self._condition == "prompt" and not isinstance(values[0], str):
            raise ValueError(f"{self.__name__} takes prompts, which are strings, got {values[0]!r}")
        return values

    def _draw(
        self, seeds: Sequence[int], conditions: list[object] | None
    ) -> tuple[np.ndarray, bool]:
        """Call the pipeline once. Also tell whether it drew noise beside the generators given."""
        import torch

        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        global_seed = (seeds[0] + 1) % 2**32  # another stream than the sample's generator
        device, networks = self._device, self._networks
        with torch_network.seeded(global_seed, device) as has_drawn, running(networks, device):
            output = self._output(generators, conditions)
            if torch.initial_seed() != global_seed:
                raise ValueError(
                    f"{self.__name__} sets PyTorch's seed itself, so every call adds the same "
                    "noise and its samples are not independent; remove its torch.manual_seed"
                )
            return self._images(output, len(seeds)), has_drawn()

    def _output(self, generators: list[torch.Generator], conditions: list[object] | None) -> object:
        keywords, count = dict(self._keywords), len(generators)
        if "output_type" in self._parameters and keywords.get("output_type", "pil") == "pil":
            keywords["output_type"] = "np"
        if conditions is not None:
            texts = (k for k, v in keywords.items() if _PROMPTS.fullmatch(k) and isinstance(v, str))
            keywords |= {name: [keywords[name]] * count for name in texts}
            keywords[str(self._condition)] = conditions
        if "batch_size" in self._parameters:
            keywords["batch_size"] = count
        elif conditions is None and "num_images_per_prompt" in self._parameters:
            keywords["num_images_per_prompt"] = count
        keywords["generator"] = generators if count > 1 else generators[0]
        bar = getattr(self.pipeline, "_progress_bar_config", {})
        self.pipeline.set_progress_bar_config(disable=True)
        try:
            return self.pipeline(**keywords)
        except Exception as error:  # the pipeline's own code, which may fail in any way
            if type(error).__name__ == "OutOfMemoryError":
                raise
            unet: Any = getattr(self.pipeline, "unet", None)
            fault = type(unet).__name__ == "UNet2DModel" and pipelines.size_fault(unet.config)
            cause = fault or f"{type(error).__name__}: {error}"
            raise ValueError(f"{self.__name__} cannot draw images: {cause}") from error
        finally:
            self.pipeline.set_progress_bar_config(**bar)

    def _images(self, output: object, count: int) -> np.ndarray:
        images = getattr(output, "images", None)
        if images is None or len(images) != count:
            got = type(output).__name__ if images is None else f"{len(images)} images"
            raise ValueError(f"{self.__name__} was asked for {count} images, and returned {got}")
        images = checks.real_array(f"the images of {self.__name__}", images)
        if not np.isfinite(images).all():
            raise ValueError(f"{self.__name__} returned NaN or infinite pixels; avoid float16")
        if images.dtype == np.uint8 or self._keywords.get("output_type", "pil") != "pil":
            return images
        return np.rint(255 * images.clip(0, 1)).astype(np.uint8)  # as diffusers makes its pictures


def _plain(value: object) -> object:
    """Return a value that JSON and one line of text can hold."""
    value = value.item() if getattr(value, "shape", None) == () else value  # type: ignore[attr-defined]
    if value is None or isinstance(value, str | bool | int | float):
        return value
    if isinstance(value, list | tuple | range):
        return repr(value) if len(repr(value)) <= _LONGEST_VALUE else f"{len(value):,} values"
    return type(value).__name__


def _words(key: Seed, purpose: str, count: int) -> np.ndarray:
    """Return one random 32-bit word for each sample's index."""
    keys = keys_at(stream(key, purpose), np.arange(checks.check_count("n", count, checks.MAX_ROWS)))
    return np.asarray(jax.random.key_data(keys))[:, 0]
