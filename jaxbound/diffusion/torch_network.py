"""PyTorch networks as denoisers. They run eagerly, on whichever device holds their weights."""

import contextlib
import dataclasses
import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np


def is_torch_module(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module)


@dataclasses.dataclass(frozen=True, repr=False)
class TorchNetwork:
    """Calls ``module(x, t)`` in evaluation mode, and leaves the module as it found it."""

    module: Any

    def __call__(self, weights: None, x: Any, t: Any, precision: str = "highest") -> np.ndarray:
        import torch

        with self._settings(precision), torch.no_grad():
            return _to_numpy(self._forward(self._to_torch(x), t))

    def pullback(self, x: Any, t: Any, precision: str) -> Callable[[Any], np.ndarray]:
        """The function that multiplies each row of its argument by the transposed Jacobian."""
        import torch

        with self._settings(precision), torch.enable_grad():
            inputs = self._to_torch(x).requires_grad_()
            outputs = self._forward(inputs, t) + 0 * inputs  # a network may ignore its input

        def pull(cotangent: Any) -> np.ndarray:
            seed = self._to_torch(cotangent).to(outputs.dtype)
            return _to_numpy(torch.autograd.grad(outputs, inputs, seed, retain_graph=True)[0])

        return pull

    def arrays(self) -> Iterator[np.ndarray]:
        return map(_to_numpy, self._tensors())

    @property
    def placement(self) -> tuple[Any, Any]:
        """The device and the floating-point type of the weights."""
        import torch

        weight = next((w for w in self._tensors() if w.is_floating_point()), torch.zeros(()))
        return weight.device, weight.dtype

    def _tensors(self) -> Iterator[Any]:
        return itertools.chain(self.module.parameters(), self.module.buffers())

    def _to_torch(self, array: Any) -> Any:
        import torch

        return torch.from_numpy(np.array(array)).to(*self.placement)

    def _forward(self, x: Any, t: Any) -> Any:
        import torch

        outputs = self.module(x, torch.from_numpy(np.array(t, np.int64)).to(x.device))
        outputs = getattr(outputs, "sample", outputs)  # diffusers wraps its outputs
        if not torch.is_tensor(outputs):
            raise ValueError(f"the network must return one tensor, got {type(outputs).__name__}")
        return outputs

    @contextlib.contextmanager
    def _settings(self, precision: str) -> Iterator[None]:
        import torch

        # In training mode, dropout is unseeded and batch statistics tie the chains together.
        training = [part for part in self.module.modules() if part.training]
        backends = (torch.backends.cuda.matmul, torch.backends.cudnn.conv)
        before = [backend.fp32_precision for backend in backends]
        try:
            for part in training:
                part.training = False
            for backend in backends:
                backend.fp32_precision = "tf32" if precision == "tf32" else "ieee"
            device = self.placement[0].type
            with torch.autocast(device, torch.bfloat16, enabled=precision == "bfloat16"):
                yield
        finally:
            for part in training:
                part.training = True
            for backend, setting in zip(backends, before, strict=True):
                backend.fp32_precision = setting

    def __repr__(self) -> str:
        return f"TorchNetwork({type(self.module).__name__})"


def _to_numpy(tensor: Any) -> np.ndarray:
    return tensor.detach().float().cpu().numpy()
