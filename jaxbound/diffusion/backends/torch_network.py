"""Calling a PyTorch module with NumPy arrays, on whichever device holds its weights."""

import contextlib
import dataclasses
import itertools
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from jaxbound.runtime.devices import UNKNOWN_CAPACITY

if TYPE_CHECKING:
    import torch


def is_torch_module(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module)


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
            with _evaluating(self.module), _float32_mode(precision == "tf32"):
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
            _evaluating(self.module),
            _float32_mode(precision == "tf32"),
            torch.autocast(device, torch.bfloat16, enabled=reduced),
        ):
            yield

    def __repr__(self) -> str:
        return f"TorchNetwork({type(self.module).__name__})"


@contextlib.contextmanager
def _evaluating(module: "torch.nn.Module") -> Iterator[None]:
    """In training mode, dropout is unseeded and batch statistics tie the chains together."""
    training = [part for part in module.modules() if part.training]
    try:
        for part in training:
            part.training = False
        yield
    finally:
        for part in training:
            part.training = True


@contextlib.contextmanager
def _float32_mode(tf32: bool) -> Iterator[None]:
    """Float32 products in TF32 or in full, whatever the caller has set.

    PyTorch has an older and a newer set of flags. Reading the older, as ``cudnn.flags()`` does,
    fails while the two disagree, so both are set, unless the caller left them disagreeing.
    """
    import torch

    cudnn, cpu = torch.backends.cudnn, torch.backends.mkldnn
    switches = (torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn, cpu.matmul, cpu.conv, cpu.rnn)
    with contextlib.ExitStack() as restore:
        for switch in switches:
            restore.callback(_restore, switch, switch.fp32_precision)
        with contextlib.suppress(RuntimeError):
            restore.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
            cudnn.allow_tf32 = tf32
        with contextlib.suppress(RuntimeError):
            set_products = torch.set_float32_matmul_precision
            restore.callback(set_products, torch.get_float32_matmul_precision())
            set_products("high" if tf32 else "highest")
        for switch in switches:
            switch.fp32_precision = "tf32" if tf32 else "ieee"
        yield


def _restore(switch: "torch.backends._FP32Precision", setting: str) -> None:
    switch.fp32_precision = "none"  # it then inherits, and may well have done so before
    if switch.fp32_precision != setting:
        switch.fp32_precision = setting


def _to_numpy(tensor: "torch.Tensor") -> np.ndarray:
    return tensor.detach().float().cpu().numpy()
