"""PyTorch's modes and devices. Each setting is put back as it was found."""

import contextlib
import hashlib
import itertools
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    import torch

TorchDevice: TypeAlias = "str | int | torch.device | None"


def is_torch_module(value: object) -> bool:
    """Tell whether a value is a PyTorch module, without importing PyTorch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module)


def placement(module: "torch.nn.Module") -> tuple["torch.device", "torch.dtype"]:
    """Return the device and the floating-point type of a module's weights."""
    import torch

    tensors = itertools.chain(module.parameters(), module.buffers())
    weight = next((tensor for tensor in tensors if tensor.is_floating_point()), torch.zeros(()))
    return weight.device, weight.dtype


def state_digest(module: "torch.nn.Module") -> str:
    """Return a SHA-256 of the names, shapes and values in a module's ``state_dict``."""
    import torch

    digest = hashlib.sha256()
    for name, value in sorted(module.state_dict().items()):
        if torch.is_tensor(value):
            plain = value.dequantize() if value.is_quantized else value.to_dense()
            digest.update(f"{name} {tuple(plain.shape)}".encode())
            digest.update(plain.cpu().contiguous().reshape(-1).view(torch.uint8).numpy())
    return digest.hexdigest()


def best_device(device: TorchDevice = None) -> "torch.device":
    """Return the device that was asked for, or else an accelerator, or else the CPU."""
    import torch

    if device is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(f"PyTorch cannot use device={device!r} ({reason})") from None


def refuse_batch_statistics(name: str, *modules: "torch.nn.Module") -> None:
    """Refuse a layer that normalises by its batch even in evaluation mode."""
    from torch.nn.modules.batchnorm import _BatchNorm

    for place, layer in itertools.chain(*(module.named_modules() for module in modules)):
        if isinstance(layer, _BatchNorm) and layer.running_mean is None:
            raise ValueError(
                f"{name} has a {type(layer).__name__} with no running statistics ({place!r}), so "
                "its output for one row depends on the rest of its batch, which voids the "
                "guarantee; train it with track_running_stats=True"
            )


def generator_states(device: "torch.device") -> list[bytes]:
    """Return the states of the CPU's global generator and of one device's."""
    import torch

    states = [torch.get_rng_state()]
    if device.type != "cpu":
        states.append(torch.get_device_module(device).get_rng_state(device))
    return [state.numpy().tobytes() for state in states]


@contextlib.contextmanager
def seeded(seed: int, device: "torch.device") -> Iterator[None]:
    """Seed the CPU's generator and one device's. ``torch.manual_seed`` would seed every GPU."""
    import torch

    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        torch.default_generator.manual_seed(seed)
        if device.type != "cpu":
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        yield


@contextlib.contextmanager
def evaluating(*modules: "torch.nn.Module") -> Iterator[None]:
    """Leave training mode, where dropout is unseeded and batch statistics tie rows together."""
    training = [part for module in modules for part in module.modules() if part.training]
    try:
        for part in training:
            part.training = False
        yield
    finally:
        for part in training:
            part.training = True


@contextlib.contextmanager
def exact_inference(module: "torch.nn.Module", device: "torch.device") -> Iterator[None]:
    """Run a module in evaluation mode at its own precision: no gradients, autocast or TF32."""
    import torch

    with (
        evaluating(module),
        float32_mode(tf32=False),
        torch.autocast(device.type, enabled=False),
        torch.no_grad(),
    ):
        yield


@contextlib.contextmanager
def float32_mode(tf32: bool) -> Iterator[None]:
    """Run float32 products in TF32 or in full, whatever the caller has set.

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
