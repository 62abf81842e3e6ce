"""A pretrained image network from transformers, behind its own preprocessing."""

from __future__ import annotations

import importlib.util
import inspect
import itertools
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxbound.diffusion import torch_network
from jaxbound.diffusion.torch_network import TorchDevice
from jaxbound.runtime.checks import optional_module

if TYPE_CHECKING:
    import torch
    import transformers

_CONVNEXT_WARPS_FROM = 384  # ConvNeXt's processor, which ResNets use, crops only below this size

Tensors = Mapping[str, "torch.Tensor"]  # what the preprocessing makes of one image


class Preprocessing:
    """Makes a network's tensors from 8-bit pixels. At any size it crops the same region.

    Attributes:
        size: the side that the network sees, if one was asked for: that, in whole patches.
    """

    def __init__(
        self, name: str, processor: transformers.BaseImageProcessor, size: int | None, patch: int
    ) -> None:
        self._processor, self._patch, self._asked = processor, patch, size
        self._pillow = optional_module("PIL.Image", "features")
        self.size = None if size is None else self._in_whole_patches(size)
        if type(processor).__name__.startswith("ConvNext") and processor.do_resize:
            # It crops or warps by the size. A plain processor keeps its own choice at any size.
            side = self.size or processor.size["shortest_edge"]
            crops = processor.size["shortest_edge"] < _CONVNEXT_WARPS_FROM
            outer = {"shortest_edge": int(side / processor.crop_pct)} if crops else _square(side)
            plain = {"size": outer, "crop_size": _square(side), "do_center_crop": crops}
            kind = optional_module("transformers", "features").BitImageProcessor
            self._processor = kind(**processor.to_dict() | plain)
        if self.size is not None:
            self._scale_to(name, self.size)

    def __call__(self, pixels: np.ndarray) -> Tensors:
        """Prepare one image alone: some processors pad to the batch, which ties its rows."""
        image = self._pillow.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        return self._processor(images=[image.convert("RGB")], return_tensors="pt")

    def __str__(self) -> str:
        processor, steps = self._processor, list[str]()
        resize, crop = self._geometry()
        if timm := getattr(processor, "data_config", None):
            method, mean, spread = timm["interpolation"], timm["mean"], timm["std"]
        else:
            resample = getattr(processor, "resample", None)
            method = getattr(resample, "name", None) or self._pillow.Resampling(resample or 0).name
            normalises = getattr(processor, "do_normalize", False)
            mean, spread = (processor.image_mean, processor.image_std) if normalises else (0, 1)
        if resize:
            steps.append(f"{method.lower()} resize to {_sides_text(resize)}")
        if crop:
            steps.append(f"centre crop to {_sides_text(crop)}")
        if self.size != self._asked:
            steps[-1] += f" (size={self._asked} in whole patches of {self._patch})"
        rescales = getattr(processor, "do_rescale", True)
        white = 255 * getattr(processor, "rescale_factor", 1 / 255) if rescales else 255
        mean, spread = ("/".join(f"{v:.4g}" for v in np.ravel(own)) for own in (mean, spread))
        return ", ".join([*steps, f"range 0..{white:.4g} less mean {mean} over std {spread}"])

    def _in_whole_patches(self, side: float) -> int:
        return self._patch * math.ceil(round(side) / self._patch)

    def _geometry(self) -> tuple[dict[str, int], dict[str, int]]:
        """Return the sides that an image is resized to, and those that it is then cropped to."""
        processor = self._processor
        if timm := getattr(processor, "data_config", None):
            side = timm["input_size"][-1]
            outer = int(side / timm["crop_pct"])
            squashes = timm.get("crop_mode") == "squash"
            return _square(outer) if squashes else {"shortest_edge": outer}, _square(side)
        resize = _sides(processor.size) if getattr(processor, "do_resize", False) else {}
        crop = _sides(processor.crop_size) if getattr(processor, "do_center_crop", False) else {}
        return resize, crop

    def _scale_to(self, name: str, size: int) -> None:
        """Scale the processor's resize and its crop alike."""
        processor, (resize, crop) = self._processor, self._geometry()
        if timm := getattr(processor, "data_config", None):
            self._processor = type(processor)(timm | {"input_size": (3, size, size)})
            return
        if not resize:
            raise ValueError(f"the preprocessing of {name} does not resize images; leave size out")
        settings = ("size", "crop_size") if crop else ("size",)
        factor = size / min(_sides(getattr(processor, settings[-1])).values())
        for key in settings:
            whole = self._in_whole_patches if key == settings[-1] else round
            sides = getattr(processor, key)
            scaled = {edge: whole(factor * length) for edge, length in _sides(sides).items()}
            setattr(processor, key, type(sides)(**scaled))


def _square(side: int) -> dict[str, int]:
    return {"height": side, "width": side}


def _sides(sides: Mapping[str, int | None] | None) -> dict[str, int]:
    return {edge: length for edge, length in dict(sides or {}).items() if length}


def _sides_text(sides: Mapping[str, int]) -> str:
    if sides.keys() == {"height", "width"}:
        return f"{sides['height']} × {sides['width']}"
    return " and ".join(f"{edge.replace('_', ' ')} {length}" for edge, length in sides.items())


class ImageNetwork:
    """Maps prepared images to features. No pickle is read, and no code of the model's own runs.

    Attributes:
        preprocessing: what prepares an image.
        pooling: which of the network's outputs is the feature vector, in words.
    """

    def __init__(
        self, name: str, folder: Path, variant: str | None, size: int | None, device: TorchDevice
    ) -> None:
        pillow = optional_module("PIL.Image", "features")
        self._torch = optional_module("torch", "features")
        self._device = torch_network.best_device(device)
        processor, self._model, missing = _load(name, folder, variant)
        # A classifier's checkpoint has no pooler, and transformers would fill one in at random.
        self._pools = not any("pooler" in key for key in missing)
        if lacking := sorted(k for k in missing if "pooler" not in k and "mask_token" not in k):
            raise ValueError(f"the weights of {name} lack {lacking[:3]}")
        torch_network.refuse_batch_statistics(name, self._model)
        self._model.to(self._device)
        self._forward = getattr(self._model, "get_image_features", self._model.forward)
        layers = (part for part in self._model.modules() if isinstance(part, self._torch.nn.Conv2d))
        first: Any = next(layers, None)  # if it cuts patches, it drops any remainder
        cuts = first is not None and first.kernel_size == first.stride and first.padding == (0, 0)
        self.preprocessing = Preprocessing(name, processor, size, first.stride[0] if cuts else 1)
        interpolates = "interpolate_pos_encoding" in inspect.signature(self._forward).parameters
        self._options = {"interpolate_pos_encoding": True} if size and interpolates else {}
        pixels = np.asarray(pillow.radial_gradient("L"))[..., None]
        try:
            features = self([self.preprocessing(pixels)] * 2)[:, :-1]
        except (RuntimeError, ValueError, TypeError, AttributeError) as error:
            raise ValueError(f"{name} cannot embed an image of this size: {error}") from None
        if not np.linalg.norm(features - features[0]) <= 1e-3:
            raise ValueError(f"{name} returns NaN, zeros or random features; use another encoder")

    def __call__(self, prepared: Iterable[Tensors]) -> np.ndarray:
        """Return for each image its features scaled to unit length, and last their raw length."""
        batches = itertools.groupby(prepared, lambda inputs: [v.shape for v in inputs.values()])
        return np.concatenate([self._run([*batch]) for _, batch in batches])

    def _run(self, batch: list[Tensors]) -> np.ndarray:
        torch = self._torch
        inputs = {key: torch.cat([one[key] for one in batch]).to(self._device) for key in batch[0]}
        with torch_network.running(self._model, self._device), torch.inference_mode():
            self.pooling, pooled = self._pooled(self._forward(**inputs, **self._options))
            vectors = pooled.flatten(1)
            lengths = vectors.norm(dim=1, keepdim=True)
            return torch.cat([vectors / lengths, lengths], dim=1).cpu().numpy()

    def _pooled(self, output: transformers.utils.ModelOutput) -> tuple[str, torch.Tensor]:
        if self._torch.is_tensor(output):
            return "the image embedding", output
        if self._pools and getattr(output, "pooler_output", None) is not None:
            return "the pooled output", output.pooler_output
        states = output.last_hidden_state
        if states.ndim == 4 or self._pools:
            return "the mean over positions", states.mean(dim=(2, 3) if states.ndim == 4 else 1)
        return "the class token", states[:, 0]  # what the pooler would read


def _load(
    name: str, folder: Path, variant: str | None
) -> tuple[transformers.BaseImageProcessor, torch.nn.Module, set[str]]:
    transformers = optional_module("transformers", "features")
    try:
        processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        model, loading = transformers.AutoModel.from_pretrained(
            folder,
            variant=variant,
            trust_remote_code=False,
            use_safetensors=True,
            dtype=optional_module("torch", "features").float32,
            output_loading_info=True,
        )
    except Exception as error:  # the loaders' errors share no narrower base
        reason = str(error).strip().partition("\n")[0][:200]
        # transformers says what it lacks in an ImportError or a ValueError, by version and model.
        asked = (package for package in ("timm", "torchvision") if package in str(error).lower())
        if needed := [package for package in asked if importlib.util.find_spec(package) is None]:
            raise ImportError(
                f"the image encoder {name} needs more than the features extra; run: pip install "
                f"{' '.join(needed)}"
            ) from None
        raise ValueError(
            f"cannot load the image encoder {name}: it must be in transformers' format, with a "
            f"preprocessor_config.json ({type(error).__name__}: {reason})"
        ) from None
    return processor, model, set(loading["missing_keys"])
