"""An encoder's own resizing, cropping and normalisation, at its own size or at another."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from jaxbound.runtime.checks import optional_module

if TYPE_CHECKING:
    import torch
    import transformers
    from PIL.Image import Image

_CONVNEXT_WARPS_FROM = 384  # ConvNeXt's processor, which ResNets use, crops only below this size


class Preprocessing:
    """Makes a network's tensors from 8-bit pixels. At any size it keeps the encoder's own view.

    Attributes:
        size: the side that the network sees, if one was asked for: that, in whole patches.
    """

    def __init__(
        self, name: str, processor: "transformers.BaseImageProcessor", size: int | None, patch: int
    ) -> None:
        self._processor, self._patch, self._asked = processor, patch, size
        self._pillow = optional_module("PIL.Image", "features")
        self._resize_first: dict[str, int] | None = None
        self.size = None if size is None else self._in_whole_patches(size)
        if size is not None and size < patch:
            raise ValueError(
                f"{name} cannot embed an image of this size: it cuts patches of {patch} pixels, so "
                f"the sizes that fit are {patch}, {2 * patch}, {3 * patch}, ..."
            )
        if self.size is not None:
            self._scale_to(name, self.size)

    def __call__(self, pixels: np.ndarray) -> Mapping[str, "torch.Tensor"]:
        """Prepare one image alone: some processors pad to the batch, which ties its rows."""
        image = self._pillow.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        image = self._resized(image) if self._resize_first else image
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
        steps.append(f"range 0..{white:.4g} less mean {_numbers(mean)} over std {_numbers(spread)}")
        return ", ".join(steps)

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
        if self._is_convnext() and (side := resize.get("shortest_edge")):
            if side >= _CONVNEXT_WARPS_FROM:
                return _square(side), crop
            return {"shortest_edge": int(side / processor.crop_pct)}, crop or _square(side)
        return self._resize_first or resize, crop

    def _is_convnext(self) -> bool:
        return type(self._processor).__name__.startswith("ConvNext")

    def _scale_to(self, name: str, size: int) -> None:
        """Scale the processor's resize and its crop alike."""
        processor, (resize, crop) = self._processor, self._geometry()
        if timm := getattr(processor, "data_config", None):
            self._processor = type(processor)(timm | {"input_size": (3, size, size)})
            return
        if not resize:
            raise ValueError(f"the preprocessing of {name} does not resize images; leave size out")
        own = _sides(processor.size).get("shortest_edge", size)
        if self._is_convnext() and min(own, size) < _CONVNEXT_WARPS_FROM <= max(own, size):
            outer = {"shortest_edge": int(size / processor.crop_pct)}
            self._resize_first = outer if crop else _square(size)
            processor.do_resize, processor.do_center_crop = False, bool(crop)
            processor.crop_size = type(processor.size)(**_square(size))
            return
        cropped = getattr(processor, "do_center_crop", False) and crop
        settings = ("size", "crop_size") if cropped else ("size",)
        factor = size / min(_sides(getattr(processor, settings[-1])).values())
        for key in settings:
            whole = self._in_whole_patches if key == settings[-1] else round
            sides = getattr(processor, key)
            scaled = {edge: whole(factor * length) for edge, length in _sides(sides).items()}
            setattr(processor, key, type(sides)(**scaled))

    def _resized(self, image: "Image") -> "Image":
        sides = self._resize_first or {}
        if short := sides.get("shortest_edge"):
            width, height = (short * side // min(image.size) for side in image.size)
        else:
            width, height = sides["width"], sides["height"]
        return image.resize((width, height), int(self._processor.resample))


def _square(side: int) -> dict[str, int]:
    return {"height": side, "width": side}


def _sides(sides: Mapping[str, int | None] | None) -> dict[str, int]:
    return {edge: length for edge, length in dict(sides or {}).items() if length}


def _sides_text(sides: Mapping[str, int]) -> str:
    if sides.keys() == {"height", "width"}:
        return f"{sides['height']} × {sides['width']}"
    return " and ".join(f"{edge.replace('_', ' ')} {length}" for edge, length in sides.items())


def _numbers(values: float | list[float]) -> str:
    return "/".join(f"{value:.4g}" for value in np.ravel(values))
