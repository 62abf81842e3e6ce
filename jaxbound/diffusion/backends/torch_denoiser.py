"""PyTorch networks as denoisers: the host runs the loops, around JAX's compiled arithmetic."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxbound.diffusion.backends.denoiser import (
    Advance,
    Carry,
    Combine,
    Denoiser,
    LinearMap,
    checked_output,
)
from jaxbound.diffusion.backends.torch_network import TorchNetwork
from jaxbound.diffusion.model import Model
from jaxbound.diffusion.schedule import Schedule
from jaxbound.runtime.job import ForeignDevice, Tree
from jaxbound.runtime.tracing import under_trace


@dataclasses.dataclass(frozen=True)
class TorchDenoiser(Denoiser):
    network: TorchNetwork
    on_step: Callable[[int], None] = lambda rows: None

    def __call__(
        self, weights: chex.ArrayTree, x: jax.Array, t: chex.Array, c: chex.Array | None = None
    ) -> jax.Array:
        output = self.network(None, x, np.broadcast_to(t, len(x)), c, precision=self.precision)
        return checked_output(output, x)

    def linearised(
        self, combine: Combine, weights: chex.ArrayTree, x: jax.Array, t: chex.Array
    ) -> tuple[LinearMap, LinearMap]:
        pull_network = self.network.pullback(x, np.broadcast_to(t, len(x)), self.precision)
        _, pull_combination = jax.vjp(combine, x, self(weights, x, t))

        def pull(v: jax.Array) -> jax.Array:
            direct, through_network = pull_combination(v)
            return direct + pull_network(through_network)

        # PyTorch's attention has no forward mode. A denoiser's Jacobian is nearly symmetric, so
        # Jᵀ alone spans a good subspace.
        return pull, lambda v: v

    def walk_back(self, advance: Advance, x: jax.Array, table: Tree) -> tuple[jax.Array, Tree]:
        table, observed = jax.device_get(table), []
        for index in reversed(range(len(jax.tree.leaves(table)[0]))):
            x, seen = advance(x, jax.tree.map(partial(np.take, indices=index), table))
            observed.append(seen)
            self.on_step(len(x))
        return x, jax.tree.map(lambda *values: jnp.stack(values), *reversed(observed))

    def repeat(
        self, count: int, body: Callable[[chex.Numeric, Carry], Carry], state: Carry
    ) -> Carry:
        for index in range(count):
            state = body(index, state)
        return state

    def map(self, function: LinearMap, stack: jax.Array) -> jax.Array:
        return jnp.stack([function(item) for item in stack])

    def identity(self) -> Iterator[bytes]:
        return (array.tobytes() for array in self.network.arrays())

    def foreign_device(self) -> ForeignDevice:
        return ForeignDevice(self.network.placement[0].type, self.network.free_bytes())

    def backend(self, jax_platform: str) -> str:
        return "torch {} {}".format(*self.network.placement)

    def reporting(self, on_step: Callable[[int], None]) -> "TorchDenoiser":
        return dataclasses.replace(self, on_step=on_step)

    def checked(self, model: Model, schedule: Schedule) -> "TorchDenoiser":
        """PyTorch sees whole batches, so nothing else keeps its chains independent."""
        if under_trace():
            raise ValueError("a PyTorch model cannot run under jit, vmap or grad; call it directly")
        x = np.random.default_rng(0).standard_normal((4, *model.domain.shape), np.float32)
        t = np.asarray(schedule.timesteps)[schedule.num_steps // 2]
        c = other_c = None if model.condition is None else model.condition.examples(4)
        if c is not None:
            other_c = c[[0, 1, 1, 1]]
        # Two rows stay, while the others move the batch's mean and spread.
        batches = (x, c), (np.concatenate([x[:2], 1 + 2 * x[2:]]), other_c)
        first, second = (np.asarray(self(None, jnp.asarray(b), t, c))[:2] for b, c in batches)
        with np.errstate(invalid="ignore"):  # the chain reports a network that is not finite
            differs = np.abs(first - second).max() > 1e-3 * np.abs(first).max()
        if differs:
            raise ValueError(
                "the PyTorch network's output for one row is random, or depends on the rest of its "
                "batch, even in evaluation mode; the guarantees need independent samples, so "
                "remove any batch statistics or dropout"
            )
        return self
