"""The one place that spreads per-sample work over blocks, cores and devices.

A *kernel* is a module-level function ``kernel(shared, index, rows)``. ``index`` holds the global
numbers of the samples in one block and ``rows`` their own inputs; every output has one entry a
sample. An eager call runs blocks from the host, so it can use threads and report progress. Under
a JAX transformation the same kernel runs in a scan.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxbound.runtime.execution import Execution, devices_of
from jaxbound.runtime.threads import core_count, thread_map
from jaxbound.runtime.tracing import under_trace

Kernel = Callable[[Any, jax.Array, Any], Any]

_AXIS = "samples"
_CPU_BLOCK, _CPU_BLOCK_VALUES = 512, 2**16  # a block's activations then stay in a core's cache
_ACCELERATOR_BLOCK = 2**18
# A guess at what a network holds for each input value, and for each sample whatever its size.
_BYTES_A_VALUE, _BYTES_A_SAMPLE = 2**11, 2**14
# Each stream has a core to itself, so splitting a loop between cores only costs hand-overs.
_CPU_OPTIONS = {"xla_cpu_prefer_vector_width": 512}
_ONE_CORE_OPTIONS = _CPU_OPTIONS | {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}


@dataclasses.dataclass(frozen=True)
class Job:
    """``count`` samples of a kernel, numbered from ``first``."""

    label: str
    kernel: Kernel
    shared: Any
    count: int
    event_size: int
    rows: Any = None  # arrays with one row for every ``repeats`` samples
    repeats: int = 1
    first: int = 0
    on_host: bool = False  # the kernel cannot be traced, and brings its own threads

    def costlier(self, factor: int) -> "Job":
        """The same job, sized for a kernel that holds ``factor`` events for each sample."""
        return dataclasses.replace(self, event_size=self.event_size * factor)


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where a job runs: ``threads`` streams of calls, each ``block_size`` samples a device."""

    mesh: Mesh | None
    platform: str
    threads: int
    block_size: int

    @property
    def call_size(self) -> int:
        return self.block_size * (1 if self.mesh is None else self.mesh.size)


def layout_of(job: Job, execution: Execution) -> Layout:
    devices, traced = devices_of(execution), under_trace()
    # Under a transformation the caller's own placement rules, unless they name a mesh.
    sharded = not job.on_host and (execution.mesh is not None or (len(devices) > 1 and not traced))
    mesh = Mesh(np.array(devices), (_AXIS,)) if sharded else None
    platform = devices[0].platform
    lanes = len(devices) if sharded else 1
    threads = 1
    if platform == "cpu" and lanes == 1 and not (traced or job.on_host):
        lanes = threads = core_count()
    largest = _largest_block(devices, job.event_size)
    if traced and platform == "cpu":
        largest *= 16  # one stream: XLA needs a large block to share it between cores
    share = -(-job.count // lanes)
    if execution.block_size is not None:
        block_size = execution.block_size
    elif traced:
        block_size = -(-share // -(-share // largest))  # the shapes are this call's own anyway
    else:
        block_size = largest if job.on_host else _fitting_block(share, largest)
    return Layout(mesh, platform, threads, block_size)


def _largest_block(devices: list[Any], event_size: int) -> int:
    if devices[0].platform == "cpu":
        most = min(_CPU_BLOCK, _CPU_BLOCK_VALUES // event_size)
    else:
        per_sample = _BYTES_A_VALUE * event_size + _BYTES_A_SAMPLE
        most = min(_ACCELERATOR_BLOCK, _free_bytes(devices) // 2 // per_sample)
    return 1 << (max(most, 1).bit_length() - 1)


def _free_bytes(devices: list[Any]) -> int:
    local = [device for device in devices if device.process_index == jax.process_index()]
    stats = [device.memory_stats() or {} for device in local]
    # Hosts must agree on the block size, so across hosts only the capacity counts.
    alone = len(local) == len(devices)
    return min(s.get("bytes_limit", 2**32) - alone * s.get("bytes_in_use", 0) for s in stats)


def _fitting_block(share: int, largest: int) -> int:
    """The largest of three sizes that pads little, so that all counts share three compilations."""
    for size in (largest, largest // 4):
        if size and -share % size <= share // 4:
            return size
    return max(largest // 16, 1)


def _sharded(kernel: Kernel, mesh: Mesh | None) -> Kernel:
    if mesh is None:
        return kernel
    split = PartitionSpec(_AXIS)
    return jax.shard_map(
        kernel,
        mesh=mesh,
        in_specs=(PartitionSpec(), split, split),
        out_specs=split,
        check_vma=False,
    )


@functools.cache
def top_level_jit(function: Callable[..., Any], static_argnums: tuple[int, ...]) -> Any:
    """``jit`` with the CPU tuning, which JAX accepts only outside every other ``jit``."""
    options = _CPU_OPTIONS if jax.default_backend() == "cpu" else None
    return jax.jit(function, static_argnums=static_argnums, compiler_options=options)


@functools.cache
def _compiled(kernel: Kernel, mesh: Mesh | None, platform: str, one_core: bool) -> Kernel:
    options: dict[str, Any] = {}
    if platform == "cpu":
        options["compiler_options"] = _ONE_CORE_OPTIONS if one_core else _CPU_OPTIONS
    if mesh is not None and mesh.is_multi_process:
        options["out_shardings"] = NamedSharding(mesh, PartitionSpec())  # every host gets it all
    return jax.jit(_sharded(kernel, mesh), **options)


def _place(tree: Any, mesh: Mesh | None, *axes: str) -> Any:
    if mesh is None:
        return tree
    sharding = NamedSharding(mesh, PartitionSpec(*axes))

    def place(leaf: Any) -> jax.Array:
        if not mesh.is_multi_process or not getattr(leaf, "is_fully_addressable", True):
            return jax.device_put(leaf, sharding)
        host = np.asarray(leaf)
        return jax.make_array_from_callback(host.shape, sharding, host.__getitem__)

    return jax.tree.map(place, tree)


def blocks(job: Job, execution: Execution) -> Iterator[Any]:
    """The outputs of an eager job, a call at a time and in order, as NumPy arrays."""
    layout = layout_of(job, execution)
    size, mesh = layout.call_size, layout.mesh
    # Settings made with ``with`` do not reach other threads, so these two are passed on.
    device, x64 = devices_of(execution)[0] if mesh is None else None, jax.enable_x64.value
    kernel, shared = job.kernel, job.shared
    if not job.on_host:
        kernel = _compiled(kernel, mesh, layout.platform, job.count > size or mesh is not None)
        shared = jax.device_put(shared, device) if mesh is None else _place(shared, mesh)

    def call(start: int) -> Any:
        wanted = min(size, job.count - start)
        # Padding repeats the last sample: it costs no second compilation, and is cut off below.
        position = start + np.arange(wanted if job.on_host else size).clip(max=wanted - 1)
        rows = jax.tree.map(lambda array: array[position // job.repeats], job.rows)
        inputs = _place(((job.first + position).astype(np.int32), rows), mesh, _AXIS)
        with jax.default_device(device), jax.enable_x64(x64):
            outputs = kernel(shared, *inputs)
        return jax.tree.map(lambda array: np.asarray(array)[:wanted], outputs)

    report = execution.progress or (lambda *_: None)
    report(job.label, 0, job.count)
    starts = range(0, job.count, size)
    for start, outputs in zip(starts, thread_map(call, starts, layout.threads), strict=True):
        yield outputs
        report(job.label, min(start + size, job.count), job.count)


def collect(job: Job, execution: Execution) -> Any:
    """Every sample's outputs."""
    if under_trace():
        return _scan(job, execution, None)
    whole, done = None, 0
    for outputs in blocks(job, execution):
        if whole is None:
            whole = jax.tree.map(lambda a: np.empty((job.count, *a.shape[1:]), a.dtype), outputs)
        for target, part in zip(jax.tree.leaves(whole), jax.tree.leaves(outputs), strict=True):
            target[done : done + len(part)] = part
        done += len(part)
    return whole


def total(job: Job, execution: Execution) -> Any:
    """The sum of the outputs over all samples, in constant memory. Eager sums are in float64."""
    return _reduce(job, execution, "sum")


def maximum(job: Job, execution: Execution) -> Any:
    """The largest of the non-negative outputs over all samples, in constant memory."""
    return _reduce(job, execution, "max")


def _reduce(job: Job, execution: Execution, operation: str) -> Any:
    if under_trace():
        return _scan(job, execution, operation)
    ufunc = {"sum": np.add, "max": np.maximum}[operation]
    parts = (
        jax.tree.map(lambda array: ufunc.reduce(array, axis=0, dtype=np.float64), outputs)
        for outputs in blocks(job, execution)
    )
    return functools.reduce(functools.partial(jax.tree.map, ufunc), parts)


def _scan(job: Job, execution: Execution, operation: str | None) -> Any:
    layout = layout_of(job, execution)
    settings = (job.kernel, layout.mesh, layout.call_size, job.count, job.repeats, operation)
    return _scan_blocks(*settings, job.shared, job.rows, job.first)


@functools.partial(jax.jit, static_argnums=range(6))
def _scan_blocks(
    kernel: Kernel,
    mesh: Mesh | None,
    size: int,
    count: int,
    repeats: int,
    operation: str | None,
    shared: Any,
    rows: Any,
    first: int,
) -> Any:
    @jax.checkpoint  # a gradient then keeps one block's intermediates at a time
    def call(start: jax.Array) -> Any:
        offsets = jnp.arange(size, dtype=jnp.int32)
        position = start + jnp.minimum(offsets, count - 1 - start)
        own_rows = jax.tree.map(lambda array: array[position // repeats], rows)
        outputs = _sharded(kernel, mesh)(shared, (first + position).astype(jnp.int32), own_rows)
        if operation is None:
            return outputs
        wanted = offsets < count - start
        return jax.tree.map(
            lambda a: getattr(jnp, operation)(jax.vmap(jnp.where, (0, 0, None))(wanted, a, 0), 0),
            outputs,
        )

    calls = -(-count // size)
    if operation is None:
        stacked = jax.lax.map(call, size * jnp.arange(calls, dtype=jnp.int32))
        return jax.tree.map(lambda a: a.reshape(calls * size, *a.shape[2:])[:count], stacked)

    def merge(state: Any, _: None) -> Any:
        start, so_far, lost = state
        part = call(start)
        if operation == "max":
            return (start + size, jax.tree.map(jnp.maximum, so_far, part), lost), None
        # Compensated, so that thousands of blocks add up in float32 as they do in float64.
        part = jax.tree.map(jnp.add, part, lost)
        summed = jax.tree.map(jnp.add, so_far, part)
        lost = jax.tree.map(lambda new, old, added: added - (new - old), summed, so_far, part)
        return (start + size, summed, lost), None

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(call, jnp.int32(0)))
    return jax.lax.scan(merge, (jnp.int32(0), zeros, zeros), length=calls)[0][1]
