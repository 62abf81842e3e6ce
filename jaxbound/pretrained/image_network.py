"""A pretrained image network from transformers, behind its own preprocessing."""

import importlib.util
import inspect
import itertools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jaxbound.pretrained.image_preprocessing import Preprocessing
from jaxbound.runtime.checks import optional_module
from jaxbound.runtime.torch_settings import TorchDevice, best_device, exact_inference

if TYPE_CHECKING:
    import torch
    import transformers

Tensors = Mapping[str, "torch.Tensor"]  # what the preprocessing makes of one image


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
        self._device = best_device(device)
        processor, self._model, missing = _load(name, folder, variant)
        # A classifier's checkpoint has no pooler, and transformers would fill one in at random.
        self._pools = not any("pooler" in key for key in missing)
        if lacking := sorted(k for k in missing if "pooler" not in k and "mask_token" not in k):
            raise ValueError(f"the weights of {name} lack {lacking[:3]}")
        self._model.to(self._device)
        self._forward = getattr(self._model, "get_image_features", self._model.forward)
        self.preprocessing = Preprocessing(name, processor, size, self._patch_size())
        interpolates = "interpolate_pos_encoding" in inspect.signature(self._forward).parameters
        self._options = {"interpolate_pos_encoding": True} if size and interpolates else {}
        self._probe(name, np.asarray(pillow.radial_gradient("L"))[..., None])

    def __call__(self, prepared: Iterable[Tensors]) -> np.ndarray:
        """Return for each image its features scaled to unit length, and last their raw length."""
        batches = itertools.groupby(prepared, lambda inputs: [v.shape for v in inputs.values()])
        return np.concatenate([self._run([*batch]) for _, batch in batches])

    def _run(self, batch: list[Tensors]) -> np.ndarray:
        torch = self._torch
        inputs = {key: torch.cat([one[key] for one in batch]).to(self._device) for key in batch[0]}
        with exact_inference(self._model, self._device), torch.inference_mode():
            self.pooling, pooled = self._pooled(self._forward(**inputs, **self._options))
            vectors = pooled.flatten(1)
            lengths = vectors.norm(dim=1, keepdim=True)
            return torch.cat([vectors / lengths, lengths], dim=1).cpu().numpy()

    def _pooled(self, output: "transformers.utils.ModelOutput") -> tuple[str, "torch.Tensor"]:
        if self._torch.is_tensor(output):
            return "the image embedding", output
        if self._pools and getattr(output, "pooler_output", None) is not None:
            return "the pooled output", output.pooler_output
        states = output.last_hidden_state
        if states.ndim == 4 or self._pools:
            return "the mean over positions", states.mean(dim=(2, 3) if states.ndim == 4 else 1)
        return "the class token", states[:, 0]  # what the pooler would read

    def _patch_size(self) -> int:
        """Return the side of the patches that the first layer cuts. It drops any remainder."""
        layers = (part for part in self._model.modules() if isinstance(part, self._torch.nn.Conv2d))
        first = next(layers, None)
        cuts = first is not None and first.kernel_size == first.stride and first.padding == (0, 0)
        return first.stride[0] if first is not None and cuts else 1

    def _probe(self, name: str, pixels: np.ndarray) -> None:
        try:
            features = self([self.preprocessing(pixels)] * 2)[:, :-1]
        except (RuntimeError, ValueError, TypeError, AttributeError) as error:
            raise ValueError(f"{name} cannot embed an image of this size: {error}") from None
        if not np.isfinite(features).all():
            raise ValueError(f"{name} returns NaN or infinite (non-finite) features, or all zeros")
        if np.linalg.norm(features - features[0]) > 1e-3:
            raise ValueError(f"{name} gives one image different features each time; use another")


def _load(
    name: str, folder: Path, variant: str | None
) -> tuple["transformers.BaseImageProcessor", "torch.nn.Module", set[str]]:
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
        if needed := [package for package in ("timm", "torchvision") if _asks_for(error, package)]:
            raise ImportError(
                f"the image encoder {name} needs more than the features extra; run: pip install "
                f"{' '.join(needed)}"
            ) from None
        raise ValueError(
            f"cannot load the image encoder {name}: it must be in transformers' format, with a "
            f"preprocessor_config.json ({type(error).__name__}: {reason})"
        ) from None
    return processor, model, set(loading["missing_keys"])


def _asks_for(error: Exception, package: str) -> bool:
    return package in str(error).lower() and importlib.util.find_spec(package) is None
