"""A job under a JAX transformation: its blocks run in one scan, with the noise of an eager call."""

import dataclasses
import functools
from typing import Literal

import chex
import jax
import jax.numpy as jnp
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from jaxbound.runtime.devices import replicated
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.job import BlockFunction, Job, Tree
from jaxbound.runtime.placement import placement_of, sharded

Reduction = Literal["sum", "max"]


@dataclasses.dataclass(frozen=True)
class _Calls:
    """The static part of a job: ``count`` samples, ``size`` a call."""

    function: BlockFunction
    mesh: Mesh | AbstractMesh | None
    size: int
    count: int
    repeats: int

    def __len__(self) -> int:
        return -(-self.count // self.size)

    def outputs(self, inputs: tuple[Tree, Tree, int], start: jax.Array) -> Tree:
        shared, rows, first = inputs
        # Padding repeats the last sample.
        offsets = jnp.arange(self.size, dtype=jnp.int32)
        position = start + jnp.minimum(offsets, self.count - 1 - start)
        own_rows = jax.tree.map(lambda array: array[position // self.repeats], rows)
        own = ((first + position).astype(jnp.int32), own_rows)
        if self.mesh is not None and self.mesh.explicit_axes:
            split = NamedSharding(self.mesh, PartitionSpec(self.mesh.explicit_axes))
            own = jax.sharding.reshard(own, split)
        return replicated(sharded(self.function, self.mesh)(shared, *own))


def scanned(job: Job, execution: Execution, reduction: Reduction | None = None) -> Tree:
    """Every sample's outputs, or their reduction."""
    placement = placement_of(job, execution)
    calls = _Calls(job.function, placement.mesh, placement.call_size, job.count, job.repeats)
    inputs = replicated((job.shared, job.rows, job.first))
    return _stacked(calls, inputs) if reduction is None else _reduced(calls, reduction, inputs)


@functools.partial(jax.jit, static_argnums=0)
def _stacked(calls: _Calls, inputs: tuple[Tree, Tree, int]) -> chex.ArrayTree:
    # Rematerialised, so that a gradient keeps one block's intermediates at a time.
    call = jax.checkpoint(functools.partial(calls.outputs, inputs))
    stacked = jax.lax.map(call, calls.size * jnp.arange(len(calls), dtype=jnp.int32))
    return jax.tree.map(lambda array: jax.lax.collapse(array, 0, 2)[: calls.count], stacked)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _reduced(calls: _Calls, reduction: Reduction, inputs: tuple[Tree, Tree, int]) -> chex.ArrayTree:
    @jax.checkpoint
    def call(start: jax.Array) -> chex.ArrayTree:
        wanted = jnp.arange(calls.size, dtype=jnp.int32) < calls.count - start
        masked = functools.partial(jax.vmap(jnp.where, (0, 0, None)), wanted)
        reduce = getattr(jnp, reduction)
        return jax.tree.map(lambda array: reduce(masked(array, 0), 0), calls.outputs(inputs, start))

    def merge(state: Tree, _: None) -> Tree:
        start, so_far, lost = state
        part = call(start)
        if reduction == "max":
            return (start + calls.size, jax.tree.map(jnp.maximum, so_far, part), lost), None
        # Compensated, so that thousands of blocks add up in float32 as they do in float64.
        part = jax.tree.map(jnp.add, part, lost)
        summed = jax.tree.map(jnp.add, so_far, part)
        lost = jax.tree.map(lambda new, old, added: added - (new - old), summed, so_far, part)
        return (start + calls.size, summed, lost), None

    shapes = jax.eval_shape(call, jnp.int32(0))
    zeros = jax.tree.map(lambda array: jnp.zeros(array.shape, array.dtype), shapes)
    return jax.lax.scan(merge, (jnp.int32(0), zeros, zeros), length=len(calls))[0][1]
