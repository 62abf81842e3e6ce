"""A pretrained image network from transformers, behind its own preprocessing."""

import hashlib
import inspect
import itertools
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxbound.runtime.checks import optional_module
from jaxbound.runtime.devices import leave_room_for_torch

if TYPE_CHECKING:
    from PIL.Image import Image

Inputs = Mapping[str, Any]  # the tensors that the preprocessing makes of one image


class ImageNetwork:
    """RGB images in, vectors of unit length out. No pickle is read, and no hub code runs."""

    def __init__(self, name: str, size: int | None, device: Any) -> None:
        pillow, self._torch, transformers = (
            optional_module(module, "features") for module in ("PIL.Image", "torch", "transformers")
        )
        leave_room_for_torch()
        self._processor, model, missing = _load(name, transformers, self._torch)
        # A classifier's checkpoint has no pooler, and transformers would fill one in at random.
        self._pools = not any("pooler" in key for key in missing)
        if lacking := sorted(k for k in missing if "pooler" not in k and "mask_token" not in k):
            raise ValueError(f"the weights of {name} lack {lacking[:3]}")
        self._forward = getattr(model, "get_image_features", model.forward)
        self._options = {}
        if size is not None:
            _resize_to(name, self._processor, size)
            if "interpolate_pos_encoding" in inspect.signature(self._forward).parameters:
                self._options["interpolate_pos_encoding"] = True
        try:
            self.device = self._torch.device(device or _best_device(self._torch))
            model.eval().to(self.device)
        except (RuntimeError, AssertionError, TypeError) as error:
            raise ValueError(f"PyTorch cannot use device={device!r} ({error})") from None
        self._probe(name, pillow.radial_gradient("L").convert("RGB"))
        self.digest = self._digest(model, missing, transformers.__version__)

    def prepare(self, image: "Image") -> Inputs:
        """One at a time: some preprocessing pads to the batch, which ties its rows together."""
        return self._processor(images=[image], return_tensors="pt")

    def __call__(self, prepared: Iterable[Inputs]) -> np.ndarray:
        batches = itertools.groupby(prepared, lambda inputs: [v.shape for v in inputs.values()])
        return np.concatenate([self._run(list(batch)) for _, batch in batches])

    def _run(self, batch: list[Inputs]) -> np.ndarray:
        torch = self._torch
        inputs = {key: torch.cat([one[key] for one in batch]).to(self.device) for key in batch[0]}
        with torch.inference_mode(), torch.autocast(self.device.type, enabled=False):
            vectors = self._pooled(self._forward(**inputs, **self._options)).flatten(1)
            return (vectors / vectors.norm(dim=1, keepdim=True)).cpu().numpy()

    def _pooled(self, output: Any) -> Any:
        if self._torch.is_tensor(output):
            return output
        if self._pools and getattr(output, "pooler_output", None) is not None:
            return output.pooler_output
        states = output.last_hidden_state
        if states.ndim == 4:
            return states.mean(dim=(2, 3))
        return states.mean(dim=1) if self._pools else states[:, 0]  # what the pooler would read

    def _probe(self, name: str, image: "Image") -> None:
        try:
            vectors = self([self.prepare(image)] * 4)
        except (RuntimeError, ValueError, TypeError, AttributeError) as error:
            raise ValueError(f"{name} cannot embed an image of this size: {error}") from None
        if not np.isfinite(vectors).all():
            raise ValueError(f"{name} returns NaN or infinite (non-finite) features, or all zeros")
        if np.linalg.norm(vectors - vectors[0]) > 1e-3:
            raise ValueError(f"{name} gives one image different features each time; use another")

    def _digest(self, model: Any, missing: Iterable[str], version: str) -> str:
        """Of everything that decides a vector, and not of the name that it was loaded by."""
        settings = {k: v for k, v in model.config.to_dict().items() if k != "_name_or_path"}
        facts = settings, self._processor.to_json_string(), type(self._processor).__name__, version
        digest = hashlib.sha256(repr((facts, self.device.type)).encode())
        for key, weight in sorted(model.state_dict().items()):
            if key not in missing:
                digest.update(weight.cpu().contiguous().numpy())
        return digest.hexdigest()[:32]


def _load(name: str, transformers: Any, torch: Any) -> tuple[Any, Any, set[str]]:
    try:
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        model, loading = transformers.AutoModel.from_pretrained(
            name,
            trust_remote_code=False,
            use_safetensors=True,
            dtype=torch.float32,
            output_loading_info=True,
        )
    except ImportError:
        raise
    except Exception as error:  # the hub's and the loaders' errors share no narrower base
        reason = str(error).strip().partition("\n")[0][:200]
        raise ValueError(
            f"cannot load the image encoder {name}: it must be a folder, or a name on the Hugging "
            "Face Hub that can be reached, with safetensors weights and a "
            f"preprocessor_config.json ({type(error).__name__}: {reason})"
        ) from None
    return processor, model, set(loading["missing_keys"])


def _best_device(torch: Any) -> Any:
    return torch.accelerator.current_accelerator(check_available=True) or "cpu"


def _resize_to(name: str, processor: Any, size: int) -> None:
    """Scale the processor's resize and its crop alike, so that it keeps the same view."""
    cropped = getattr(processor, "do_center_crop", False) and getattr(processor, "crop_size", None)
    settings = ("size", "crop_size") if cropped else ("size",)
    sides = {
        key: {k: v for k, v in dict(getattr(processor, key) or {}).items() if v} for key in settings
    }
    if not (getattr(processor, "do_resize", False) and all(sides.values())):
        raise ValueError(f"the preprocessing of {name} does not resize images; leave size out")
    factor = size / min(sides[settings[-1]].values())
    for key, lengths in sides.items():
        scaled = {edge: round(factor * length) for edge, length in lengths.items()}
        setattr(processor, key, type(getattr(processor, key))(**scaled))
