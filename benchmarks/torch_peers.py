"""The same work in PyTorch, written as a careful user would."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from diffusers import DDPMScheduler

from benchmarks.timing import Contestants

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def _tensor(array: Any) -> torch.Tensor:
    return torch.tensor(np.asarray(array), dtype=torch.float32, device=DEVICE)


def _network(variables: Any) -> Callable[[torch.Tensor, torch.Tensor], torch.Tensor]:
    layers = {
        name: {part: _tensor(array) for part, array in layer.items()}
        for name, layer in variables["params"].items()
    }
    frequencies = _tensor(1e-4 ** (np.arange(16) / 16))

    def network(x: torch.Tensor, t: torch.Tensor) -> torch.Tensor:
        time = torch.cat([torch.sin(t * frequencies), torch.cos(t * frequencies)])  # once a step
        for layer in range(len(layers) // 2):
            bias = time @ layers[f"time_{layer}"]["kernel"] + layers[f"time_{layer}"]["bias"]
            x = torch.nn.functional.silu(torch.addmm(bias, x, layers[f"hidden_{layer}"]["kernel"]))
        return torch.addmm(layers["output"]["bias"], x, layers["output"]["kernel"])

    return network


def chains(variables: Any, count: int, steps: int, precision: str) -> Contestants:
    scheduler, network = DDPMScheduler(steps, clip_sample=False), _network(variables)
    indices = _tensor(np.arange(steps))

    def sampler(network: Callable[..., torch.Tensor]) -> Callable[[], np.ndarray]:
        @torch.no_grad()
        def sample() -> np.ndarray:
            torch.backends.cuda.matmul.fp32_precision = "tf32" if precision == "tf32" else "ieee"
            torch.manual_seed(0)
            x = torch.randn(count, 2, device=DEVICE)
            for t in scheduler.timesteps:
                torch.compiler.cudagraph_mark_step_begin()
                x = scheduler.step(network(x, indices[int(t)]), t, x).prev_sample
            return x.clamp(-1, 1).cpu().numpy()

        return sample

    torch.compiler.reset()
    variants = {"eager": network, "compiled": torch.compile(network, dynamic=False)}
    if DEVICE.type == "cuda":
        variants["CUDA graphs"] = torch.compile(network, dynamic=False, mode="reduce-overhead")
    return {f"PyTorch, {name}": sampler(variant) for name, variant in variants.items()}


def variational_bound(variables: Any, rows: np.ndarray, steps: int) -> Callable[[], np.ndarray]:
    """Each row's nats. With the posterior's variance, a step is a weighted error in ε."""
    network, x, betas = _network(variables), _tensor(rows), np.linspace(1e-4, 0.02, steps)
    signal, indices = np.cumprod(1 - betas), _tensor(np.arange(steps))
    snr, variance = signal / (1 - signal), betas[1] * (1 - signal[0]) / (1 - signal[1])
    weights = np.r_[1 / variance, -np.diff(snr)] / (2 * snr)
    constant = np.log(2 * np.pi * variance) - np.log1p(-signal[-1]) - signal[-1]

    @torch.no_grad()
    def bound() -> np.ndarray:
        torch.backends.cuda.matmul.fp32_precision = "ieee"
        torch.manual_seed(0)
        total = (signal[-1] * x.square() + constant).sum(1) / 2
        for t in range(steps):
            noise = torch.randn_like(x)
            output = network(signal[t] ** 0.5 * x + (1 - signal[t]) ** 0.5 * noise, indices[t])
            total += weights[t] * (output - noise).square().sum(1)
        return total.cpu().numpy()

    return bound


def plain_estimate(
    rows: np.ndarray | None, mean_scale: float, variance: float, shape: tuple[int, int]
) -> Callable[[], float]:
    means = None if rows is None else mean_scale * _tensor(rows)

    def estimate() -> float:
        torch.manual_seed(0)
        gaps = torch.randn(shape, device=DEVICE).mul_(variance**0.5)
        gaps -= torch.randn(shape, device=DEVICE)
        if means is not None:
            gaps += means[torch.randint(len(means), shape[:1], device=DEVICE)]
        return gaps.norm(dim=1).mean().item()

    return estimate
