"""Running PyTorch modules on their own devices. Each setting is put back as it was found."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import itertools
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from jaxbound.runtime.devices import UNKNOWN_CAPACITY

if TYPE_CHECKING:
    import torch

TorchDevice: TypeAlias = "str | int | torch.device | None"


@dataclasses.dataclass(frozen=True, repr=False)
class TorchNetwork:
    """Calls ``module(x, t)`` or ``module(x, t, c)`` in evaluation mode, and leaves it as found."""

    module: torch.nn.Module

    def __call__(
        self,
        weights: None,
        x: ArrayLike,
        t: ArrayLike,
        c: ArrayLike | None = None,
        *,
        precision: str = "highest",
    ) -> np.ndarray:
        given = [] if c is None else [c]
        with running(self.module, self.placement[0], precision):
            return _to_numpy(self._forward(*map(self._to_torch, (x, t, *given))))

    def pullback(
        self, x: ArrayLike, t: ArrayLike, precision: str
    ) -> Callable[[ArrayLike], np.ndarray]:
        """The function that multiplies each row of its argument by the transposed Jacobian."""
        import torch

        with running(self.module, self.placement[0], precision), torch.enable_grad():
            inputs = self._to_torch(x).requires_grad_()
            # A network may ignore its input.
            outputs = self._forward(inputs, self._to_torch(t)) + 0 * inputs

        def pull(cotangent: ArrayLike) -> np.ndarray:
            seed = self._to_torch(cotangent).to(outputs.dtype)
            # The backward pass reads the flags anew, and checkpointed layers run again in it.
            with running(self.module, seed.device, "tf32" if precision == "tf32" else "highest"):
                return _to_numpy(torch.autograd.grad(outputs, inputs, seed, retain_graph=True)[0])

        return pull

    def arrays(self) -> Iterator[np.ndarray]:
        return map(_to_numpy, self._tensors())

    @property
    def placement(self) -> tuple[torch.device, torch.dtype]:
        """The device and the floating-point type of the weights."""
        import torch

        weight = next((w for w in self._tensors() if w.is_floating_point()), torch.zeros(()))
        return weight.device, weight.dtype

    def _tensors(self) -> Iterator[torch.Tensor]:
        return itertools.chain(self.module.parameters(), self.module.buffers())

    def free_bytes(self) -> int:
        """The room on the weights' device, with what PyTorch has reserved and is not using."""
        import torch

        device, cuda = self.placement[0], torch.cuda
        if device.type != "cuda":
            return UNKNOWN_CAPACITY
        unused = cuda.memory_reserved(device) - cuda.memory_allocated(device)
        return cuda.mem_get_info(device)[0] + unused

    def _to_torch(self, array: ArrayLike) -> torch.Tensor:
        import torch

        tensor, (device, dtype) = torch.from_numpy(np.array(array)), self.placement
        return tensor.to(device, dtype if tensor.is_floating_point() else torch.int64)

    def _forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        import torch

        outputs = self.module(*inputs)
        outputs = getattr(outputs, "sample", outputs)  # diffusers wraps its outputs
        if not torch.is_tensor(outputs):
            raise ValueError(f"the network must return one tensor, got {type(outputs).__name__}")
        return outputs

    def __repr__(self) -> str:
        return f"TorchNetwork({type(self.module).__name__})"


def _to_numpy(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().float().cpu().numpy()


def is_torch_module(value: object) -> bool:
    """Tell whether a value is a PyTorch module, without importing PyTorch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module)


def state_digest(module: torch.nn.Module) -> str:
    """Return a SHA-256 of the names, shapes and values in a module's ``state_dict``."""
    import torch

    digest = hashlib.sha256()
    for name, value in sorted(module.state_dict().items()):
        if torch.is_tensor(value):
            plain = value.dequantize() if value.is_quantized else value.to_dense()
            digest.update(f"{name} {tuple(plain.shape)}".encode())
            digest.update(plain.cpu().contiguous().reshape(-1).view(torch.uint8).numpy())
    return digest.hexdigest()


def best_device(device: TorchDevice = None) -> torch.device:
    """Return the device that was asked for, or else an accelerator, or else the CPU."""
    import torch

    if device is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(f"PyTorch cannot use device={device!r} ({reason})") from None


def refuse_batch_statistics(name: str, module: torch.nn.Module) -> None:
    """Refuse a layer that normalises by its batch even in evaluation mode."""
    from torch.nn.modules.batchnorm import _BatchNorm

    for place, layer in module.named_modules():
        if isinstance(layer, _BatchNorm) and layer.running_mean is None:
            raise ValueError(
                f"{name} has a {type(layer).__name__} with no running statistics ({place!r}), so "
                "its output for one row depends on the rest of its batch, which voids the "
                "guarantee; train it with track_running_stats=True"
            )


@contextlib.contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[Callable[[], bool]]:
    """Seed the CPU's generator and one device's, and yield a test of whether either has drawn."""
    import torch

    others = [] if device.type == "cpu" else [device]
    backend = torch.get_device_module(device)

    def states() -> torch.Tensor:
        return torch.cat([torch.get_rng_state(), *(backend.get_rng_state(d) for d in others)])

    with torch.random.fork_rng(others, device_type=device.type):
        torch.default_generator.manual_seed(seed)  # torch.manual_seed would seed every GPU
        if others:
            backend.set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)
        before = states()
        yield lambda: not torch.equal(states(), before)


@contextlib.contextmanager
def running(
    module: torch.nn.Module, device: torch.device, precision: str = "highest"
) -> Iterator[None]:
    """Run a module in evaluation mode without gradients, by default with no TF32 or autocast."""
    import torch

    with contextlib.ExitStack() as restore:
        for part in module.modules():
            if part.training:  # dropout is then unseeded, and batch statistics tie rows together
                restore.callback(setattr, part, "training", True)
                part.training = False
        _set_tf32(precision == "tf32", restore)
        reduced = precision == "bfloat16"
        with torch.autocast(device.type, torch.bfloat16, enabled=reduced), torch.no_grad():
            yield


def _set_tf32(tf32: bool, restore: contextlib.ExitStack) -> None:
    """Run float32 products in TF32 or in full, whatever the caller has set.

    PyTorch has an older and a newer set of flags. Reading the older, as ``cudnn.flags()`` does,
    fails while the two disagree, so both are set, unless the caller left them disagreeing.
    """
    import torch

    cudnn, cpu = torch.backends.cudnn, torch.backends.mkldnn
    switches = (torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn, cpu.matmul, cpu.conv, cpu.rnn)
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


def _restore(switch: torch.backends._FP32Precision, setting: str) -> None:
    switch.fp32_precision = "none"  # it then inherits, and may well have done so before
    if switch.fp32_precision != setting:
        switch.fp32_precision = setting
