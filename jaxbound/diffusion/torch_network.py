"""Calling a PyTorch module with NumPy arrays, on whichever device holds its weights."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from jaxbound.runtime.devices import UNKNOWN_CAPACITY
from jaxbound.runtime.torch_settings import evaluating, float32_mode

if TYPE_CHECKING:
    import torch


@dataclasses.dataclass(frozen=True, repr=False)
class TorchNetwork:
    """Calls ``module(x, t)`` or ``module(x, t, c)`` in evaluation mode, and leaves it as found."""

    module: "torch.nn.Module"

    def __call__(
        self,
        weights: None,
        x: ArrayLike,
        t: ArrayLike,
        c: ArrayLike | None = None,
        *,
        precision: str = "highest",
    ) -> np.ndarray:
        import torch

        given = [] if c is None else [c]
        with self._settings(precision), torch.no_grad():
            return _to_numpy(self._forward(*map(self._to_torch, (x, t, *given))))

    def pullback(
        self, x: ArrayLike, t: ArrayLike, precision: str
    ) -> Callable[[ArrayLike], np.ndarray]:
        """The function that multiplies each row of its argument by the transposed Jacobian."""
        import torch

        with self._settings(precision), torch.enable_grad():
            inputs = self._to_torch(x).requires_grad_()
            # A network may ignore its input.
            outputs = self._forward(inputs, self._to_torch(t)) + 0 * inputs

        def pull(cotangent: ArrayLike) -> np.ndarray:
            seed = self._to_torch(cotangent).to(outputs.dtype)
            # The backward pass reads the flags anew, and checkpointed layers run again in it.
            with evaluating(self.module), float32_mode(precision == "tf32"):
                return _to_numpy(torch.autograd.grad(outputs, inputs, seed, retain_graph=True)[0])

        return pull

    def arrays(self) -> Iterator[np.ndarray]:
        return map(_to_numpy, self._tensors())

    @property
    def placement(self) -> tuple["torch.device", "torch.dtype"]:
        """The device and the floating-point type of the weights."""
        import torch

        weight = next((w for w in self._tensors() if w.is_floating_point()), torch.zeros(()))
        return weight.device, weight.dtype

    def free_bytes(self) -> int:
        """The room on the weights' device, with what PyTorch has reserved and is not using."""
        import torch

        device, cuda = self.placement[0], torch.cuda
        if device.type != "cuda":
            return UNKNOWN_CAPACITY
        unused = cuda.memory_reserved(device) - cuda.memory_allocated(device)
        return cuda.mem_get_info(device)[0] + unused

    def _tensors(self) -> Iterator["torch.Tensor"]:
        return itertools.chain(self.module.parameters(), self.module.buffers())

    def _to_torch(self, array: ArrayLike) -> "torch.Tensor":
        import torch

        tensor, (device, dtype) = torch.from_numpy(np.array(array)), self.placement
        return tensor.to(device, dtype if tensor.is_floating_point() else torch.int64)

    def _forward(self, *inputs: "torch.Tensor") -> "torch.Tensor":
        import torch

        outputs = self.module(*inputs)
        outputs = getattr(outputs, "sample", outputs)  # diffusers wraps its outputs
        if not torch.is_tensor(outputs):
            raise ValueError(f"the network must return one tensor, got {type(outputs).__name__}")
        return outputs

    @contextlib.contextmanager
    def _settings(self, precision: str) -> Iterator[None]:
        import torch

        device, reduced = self.placement[0].type, precision == "bfloat16"
        with (
            evaluating(self.module),
            float32_mode(precision == "tf32"),
            torch.autocast(device, torch.bfloat16, enabled=reduced),
        ):
            yield

    def __repr__(self) -> str:
        return f"TorchNetwork({type(self.module).__name__})"


def _to_numpy(tensor: "torch.Tensor") -> np.ndarray:
    return tensor.detach().float().cpu().numpy()
