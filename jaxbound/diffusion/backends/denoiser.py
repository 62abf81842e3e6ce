"""A JAX or a PyTorch network behind one call, so that no other file asks which it is."""

import abc
import dataclasses
from collections.abc import Callable, Iterator
from typing import TypeVar

import chex
import jax
import jax.numpy as jnp

from jaxbound.runtime.job import ForeignDevice, Tree

Carry = TypeVar("Carry")
Advance = Callable[[jax.Array, Tree], tuple[jax.Array, Tree]]  # one step, as in a scan
LinearMap = Callable[[jax.Array], jax.Array]
Combine = Callable[[jax.Array, jax.Array], jax.Array]  # of x and the network's output

# Each is JAX's name for the precision of a float32 product.
PRECISIONS = {"highest": "highest", "tf32": "tensorfloat32", "bfloat16": "BF16_BF16_F32"}


@dataclasses.dataclass(frozen=True)
class Denoiser(abc.ABC):
    """A network at one precision, with the loops and derivatives that can run it. It is static."""

    precision: str

    @abc.abstractmethod
    def __call__(
        self, weights: chex.ArrayTree, x: jax.Array, t: chex.Array, c: chex.Array | None = None
    ) -> jax.Array:
        """The float32 output for a batch. ``t`` is one for all or one a row; ``c`` one a row."""

    @abc.abstractmethod
    def linearised(
        self, combine: Combine, weights: chex.ArrayTree, x: jax.Array, t: chex.Array
    ) -> tuple[LinearMap, LinearMap]:
        """For the Jacobian J of ``combine(x, output)``, row by row: Jᵀ, and J or a stand-in.

        The second only chooses directions to search, so no result needs it to be exact.
        """

    @abc.abstractmethod
    def walk_back(self, advance: Advance, x: jax.Array, table: Tree) -> tuple[jax.Array, Tree]:
        """The chain's loop: ``jax.lax.scan`` from the table's last entry to its first."""

    @abc.abstractmethod
    def repeat(
        self, count: int, body: Callable[[chex.Numeric, Carry], Carry], state: Carry
    ) -> Carry:
        """``jax.lax.fori_loop`` from 0, for a body that uses the network."""

    @abc.abstractmethod
    def map(self, function: LinearMap, stack: jax.Array) -> jax.Array:
        """``jax.vmap``, for a function that uses the network."""

    @abc.abstractmethod
    def identity(self) -> Iterator[bytes]:
        """What, besides the model's weights, tells this network from another."""

    def check_devices(self, devices: list[jax.Device]) -> None:
        """Refuse JAX devices that cannot run the network at this precision."""
        return None

    def foreign_device(self) -> ForeignDevice | None:
        """Where the network runs, if JAX does not run it."""
        return None

    def backend(self, jax_platform: str) -> str:
        """What runs the network, as results record it."""
        return jax_platform

    def reporting(self, on_step: Callable[[int], None]) -> "Denoiser":
        """A copy that passes on its number of rows after each step, if its loop can do so."""
        return self


def checked_output(output: chex.Array, x: chex.Array) -> jax.Array:
    shape = getattr(output, "shape", None)
    if shape != x.shape:
        got = type(output).__name__ if shape is None else f"shape {tuple(shape)}"
        raise ValueError(
            f"the denoiser apply_fn returned {got} for x of shape {x.shape}; it must return one "
            "array of the shape of x, for a batch of any size, 1 included"
        )
    return jnp.asarray(output, jnp.float32)
