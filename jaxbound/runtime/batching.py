"""Running a job: the one place that spreads per-sample work over blocks, cores and devices.

An eager call runs blocks from the host, so it can use threads and report progress. Under a JAX
transformation the same function runs in a scan.
"""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, Literal

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from jaxbound.runtime import devices
from jaxbound.runtime.devices import free_bytes, is_accelerator, place, replicated, under_trace
from jaxbound.runtime.execution import BlockFunction, Execution, Job, Placement, Tree, placement_of
from jaxbound.runtime.host import thread_map

Reduction = Literal["sum", "max"]

# Each stream has a core to itself, so splitting a loop between cores only costs hand-overs.
_CPU_OPTIONS = {"xla_cpu_prefer_vector_width": 512}
ONE_CORE_OPTIONS = _CPU_OPTIONS | {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
_CALLS_AHEAD = 2  # enough to keep an accelerator busy; each more would delay Ctrl-C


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
        return replicated(_sharded(self.function, self.mesh)(shared, *own))


def _sharded(function: BlockFunction, mesh: Mesh | AbstractMesh | None) -> BlockFunction:
    """The function with its samples divided among all the mesh's devices."""
    if mesh is None:
        return function
    split = PartitionSpec(mesh.axis_names)
    specs = (PartitionSpec(), split, split)
    return jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False)


def _scanned(job: Job, execution: Execution, reduction: Reduction | None = None) -> Tree:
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


def collect(job: Job, execution: Execution) -> Tree:
    """Every sample's outputs: in NumPy, unless an accelerator made them and has room for them."""
    if under_trace():
        return _scanned(job, execution)
    placement = placement_of(job, execution)
    # The blocks and the whole exist together for a moment, in float32; half of the room stays free.
    fits = 16 * job.count * job.event_size <= free_bytes(placement.devices)
    if is_accelerator(placement.platform) and fits:
        return _joined_on_device(job, execution, placement)
    joined, done = None, 0
    for outputs in blocks(job, execution):
        if joined is None:
            joined = jax.tree.map(lambda a: np.empty((job.count, *a.shape[1:]), a.dtype), outputs)
        for target, part in zip(jax.tree.leaves(joined), jax.tree.leaves(outputs), strict=True):
            target[done : done + len(part)] = part
        done += len(part)
    return joined


def blocks(job: Job, execution: Execution) -> Iterator[Tree]:
    """The outputs of an eager job, a call at a time and in order, as NumPy arrays."""
    for wanted, outputs in _finished_calls(job, execution, placement_of(job, execution)):
        yield jax.tree.map(lambda array: np.asarray(array)[:wanted], outputs)  # noqa: B023


def aggregate(job: Job, execution: Execution, reduction: Reduction) -> Tree:
    """The outputs' sum, or largest if none is negative, in constant memory. Eagerly, in float64."""
    if under_trace():
        return _scanned(job, execution, reduction)
    ufunc = {"sum": np.add, "max": np.maximum}[reduction]
    parts = (
        jax.tree.map(lambda array: ufunc.reduce(array, axis=0, dtype=np.float64), outputs)
        for outputs in blocks(job, execution)
    )
    return functools.reduce(functools.partial(jax.tree.map, ufunc), parts)


def _joined_on_device(job: Job, execution: Execution, placement: Placement) -> chex.ArrayTree:
    device, callers = devices.local(placement.devices)[0], jax.sharding.get_mesh()

    def join(*parts: jax.Array) -> jax.Array:
        *full, last = (devices.place_on(part, device) for part in parts)
        return jnp.concatenate([*full, last[: job.count - len(full) * placement.call_size]])

    calls = [outputs for _, outputs in _finished_calls(job, execution, placement)]
    with jax.set_mesh(None):
        joined = jax.tree.map(join, *calls)
    return joined if callers.empty else place(joined, callers)  # JAX takes no other array there


def _finished_calls(
    job: Job, execution: Execution, placement: Placement
) -> Iterator[tuple[int, Tree]]:
    """For each call in order, how many of its outputs are not padding, and those outputs."""
    call, starts = _caller(job, placement), range(0, job.count, placement.call_size)
    execution.report(job.label, 0, job.count)
    if is_accelerator(placement.platform) and job.foreign is None:
        results = _queued(call, starts)
    else:
        results = thread_map(lambda at: jax.block_until_ready(call(at)), starts, placement.threads)
    for start, outputs in zip(starts, results, strict=True):
        stop = min(start + placement.call_size, job.count)
        yield stop - start, outputs
        execution.report(job.label, stop, job.count)


def _queued(call: Callable[[int], Tree], starts: range) -> Iterator[Tree]:
    """A device works on while the host waits for one call, since the next are already queued."""
    queue: collections.deque[Tree] = collections.deque()
    for start in starts:
        queue.append(call(start))
        if len(queue) > _CALLS_AHEAD:
            yield jax.block_until_ready(queue.popleft())
    yield from map(jax.block_until_ready, queue)


def _caller(job: Job, placement: Placement) -> Callable[[int], Tree]:
    """The function that starts the call for the samples from a position on."""
    size, mesh, function = placement.call_size, placement.mesh, job.function
    assert mesh is None or isinstance(mesh, Mesh)
    # Settings made with ``with`` do not reach other threads, so these two are passed on.
    device, x64 = placement.devices[0] if mesh is None else None, jax.enable_x64.value
    if job.foreign is None:
        one_core = job.count > size or mesh is not None
        function = _compiled(function, mesh, placement.platform, one_core)
    with jax.set_mesh(None):  # JAX would demand that the caller's mesh be ours
        shared = devices.place_on(job.shared, device) if mesh is None else place(job.shared, mesh)

    def call(start: int) -> Tree:
        wanted = min(size, job.count - start)
        # Padding repeats the last sample, so that a short call costs no second compilation.
        position = start + np.arange(wanted if job.foreign else size).clip(max=wanted - 1)
        rows = jax.tree.map(lambda array: array[position // job.repeats], job.rows)
        inputs: Tree = ((job.first + position).astype(np.int32), rows)
        with jax.set_mesh(None), jax.default_device(device), jax.enable_x64(x64):
            inputs = inputs if mesh is None else place(inputs, mesh, *mesh.axis_names)
            return function(shared, *inputs)

    return call


@functools.cache
def _compiled(
    function: BlockFunction, mesh: Mesh | None, platform: str, one_core: bool
) -> BlockFunction:
    options: dict[str, Any] = {}
    if platform == "cpu":
        options["compiler_options"] = ONE_CORE_OPTIONS if one_core else _CPU_OPTIONS
    if mesh is not None and mesh.is_multi_process:
        options["out_shardings"] = NamedSharding(mesh, PartitionSpec())  # every host gets it all
    return jax.jit(_sharded(function, mesh), **options)


@functools.cache
def top_level_jit(function: Callable[..., Tree]) -> jax.stages.Wrapped:
    """``jit`` with the CPU tuning, which JAX accepts only outside every other ``jit``."""
    options = _CPU_OPTIONS if jax.default_backend() == "cpu" else None
    return jax.jit(function, compiler_options=options)
