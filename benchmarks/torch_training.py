"""The training loop in PyTorch, written as a careful user would."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

import jaxbound as jb
from benchmarks.timing import Contestants

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


class MLP(nn.Module):
    """The layers of ``jb.MLP``, with Flax's initialisation."""

    def __init__(self, size: int = 2, hidden: int = 128, depth: int = 3) -> None:
        super().__init__()
        inputs = [size, *[hidden] * (depth - 1)]
        self.hidden = nn.ModuleList(nn.Linear(width, hidden, bias=False) for width in inputs)
        self.time = nn.ModuleList(nn.Linear(32, hidden) for _ in inputs)
        self.output = nn.Linear(hidden, size)
        self.frequencies = nn.Buffer(1e-4 ** (torch.arange(16) / 16))
        for values in self.parameters():
            nn.init.normal_(values, std=values.shape[1] ** -0.5 if values.ndim == 2 else 0.0)

    def forward(self, x: torch.Tensor, t: torch.Tensor) -> torch.Tensor:
        angles = t[:, None] * self.frequencies
        features = torch.cat([angles.sin(), angles.cos()], dim=1)
        for hidden, time in zip(self.hidden, self.time, strict=True):
            x = nn.functional.silu(torch.addmm(time(features), x, hidden.weight.T))
        return self.output(x)

    def flax_variables(self) -> dict[str, Any]:
        layers: dict[str, Any] = {}
        for name, values in self.named_parameters():
            *layer, part = name.split(".")
            part = "kernel" if part == "weight" else part
            layers.setdefault("_".join(layer), {})[part] = values.detach().cpu().numpy().T
        return {"params": layers}


def trainers(rows: np.ndarray, schedule: jb.Schedule, steps: int, batch_size: int) -> Contestants:
    data = torch.tensor(rows, dtype=torch.float32, device=DEVICE)
    alpha_bar = torch.tensor(np.asarray(schedule.alpha_bar), device=DEVICE)[:, None]
    signal, spread = alpha_bar.sqrt(), (1 - alpha_bar).sqrt()

    def loss(network: MLP, x_0: torch.Tensor, t: torch.Tensor, noise: torch.Tensor) -> torch.Tensor:
        return nn.functional.mse_loss(network(signal[t] * x_0 + spread[t] * noise, t), noise)

    def trainer(loss: Callable[..., torch.Tensor]) -> Callable[[], dict[str, Any]]:
        def train() -> dict[str, Any]:
            torch.manual_seed(0)
            network = MLP().to(DEVICE)
            optimizer = torch.optim.Adam(network.parameters(), 3e-3, fused=True)
            decay = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
            for _ in range(steps):
                x_0 = data[torch.randint(len(data), (batch_size,), device=DEVICE)]
                t = torch.randint(schedule.num_steps, (batch_size,), device=DEVICE)
                optimizer.zero_grad()
                loss(network, x_0, t, torch.randn_like(x_0)).backward()
                optimizer.step()
                decay.step()
            return network.flax_variables()

        return train

    torch.compiler.reset()
    variants = {"eager": loss, "compiled": torch.compile(loss, dynamic=False)}
    return {f"PyTorch, {name}": trainer(variant) for name, variant in variants.items()}
