"""Running per-sample work: the one place that spreads it over blocks, cores and devices.

An eager call runs blocks from the host, so it can use threads and report progress. Under a JAX
transformation the same function runs in a scan.
"""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple, TypeAlias

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, jaxprs_in_params
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from jaxbound.runtime import devices
from jaxbound.runtime.checks import MAX_ROWS, check_count
from jaxbound.runtime.devices import (
    explicit_mesh,
    free_bytes,
    is_accelerator,
    local,
    place,
    replicated,
    spans_hosts,
    under_trace,
)
from jaxbound.runtime.host import core_count, thread_map
from jaxbound.runtime.progress import Progress, silent

# Each function has pytrees of its own for its inputs and outputs, which no static type covers.
Tree: TypeAlias = Any
BlockFunction = Callable[[Tree, jax.Array, Tree], Tree]

_CPU_BLOCK, _CPU_BLOCK_VALUES = 512, 2**16  # a block's activations then stay in a core's cache
_CPU_TRACED_FACTOR = 16  # one stream: XLA needs a large block to share it between cores
_CPU_GRADIENT_VALUES = 2**27
_ACCELERATOR_BLOCK = 2**18
_CACHED_BYTES = 2**25  # fits the L2 cache of an A100 (40 MB) or an H100 (50 MB)
_LEAST_CACHED_BLOCK = 2**13  # wider layers are limited by arithmetic, and gain from large blocks
_CHEAP_PADDING_VALUES = 2**16
_PRODUCTS = (jax.lax.dot_general_p, jax.lax.conv_general_dilated_p)
# A guess at what a network holds for each input value, and for each sample whatever its size.
_BYTES_A_VALUE, _BYTES_A_SAMPLE = 2**11, 2**14
Reduction = Literal["sum", "max"]

# Each stream has a core to itself, so splitting a loop between cores only costs hand-overs.
_CPU_OPTIONS = {"xla_cpu_prefer_vector_width": 512}
ONE_CORE_OPTIONS = _CPU_OPTIONS | {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
_CALLS_AHEAD = 2  # enough to keep an accelerator busy; each more would delay Ctrl-C


class ForeignDevice(NamedTuple):
    """Where another library runs the heavy part of a function, with its own threads."""

    platform: str
    free_bytes: int


@dataclasses.dataclass(frozen=True)
class Job:
    """``count`` samples of a block function, numbered from ``first``.

    A block function is a module-level ``function(shared, index, rows)``. ``index`` holds the global
    numbers of a block's samples, and ``rows`` their own inputs. Each output has an entry a sample.
    """

    label: str
    function: BlockFunction
    shared: Tree
    count: int
    event_size: int
    rows: chex.ArrayTree | None = None  # arrays with one row for every ``repeats`` samples
    repeats: int = 1
    first: int = 0
    gradient_values: int = 0  # how many a gradient stores for each sample
    foreign: ForeignDevice | None = None  # set for a function that JAX cannot trace

    def costlier(self, factor: int) -> "Job":
        """The same job, sized for a function that holds ``factor`` events for each sample."""
        return dataclasses.replace(self, event_size=self.event_size * factor)

    def after(self, done: int) -> "Job":
        """What is left once ``done`` samples, each with its own row, are finished."""
        rows = jax.tree.map(lambda array: array[done:], self.rows)
        first, count = self.first + done, self.count - done
        return dataclasses.replace(self, first=first, count=count, rows=rows)


@dataclasses.dataclass(frozen=True)
class Execution:
    """How work is spread out. None of this changes the noise, or a result beyond rounding."""

    block_size: int | None = None
    mesh: Mesh | None = None
    progress: Progress | None = None

    def __post_init__(self) -> None:
        if self.block_size is not None:
            check_count("block_size", self.block_size, MAX_ROWS)
        if self.mesh is not None and not isinstance(self.mesh, Mesh):
            raise ValueError(f"mesh must be a jax.sharding.Mesh, got {self.mesh!r}")

    @property
    def report(self) -> Progress:
        return self.progress or silent


def devices_of(execution: Execution) -> list[jax.Device]:
    """The devices of ``mesh=``, else of ``jax.set_mesh``, else JAX's default, else all local."""
    if execution.mesh is not None:
        return list(execution.mesh.devices.flat)
    if not under_trace() and not (mesh := jax.sharding.get_mesh()).empty:
        return list(mesh.devices.flat)
    default = jax.default_device.value
    if default is None or isinstance(default, str):
        return list(jax.local_devices(backend=default))
    return [default]


@dataclasses.dataclass(frozen=True)
class Placement:
    """Where a job runs: ``threads`` streams of calls, each ``block_size`` samples a device."""

    devices: list[jax.Device]
    mesh: Mesh | AbstractMesh | None
    threads: int
    block_size: int

    @property
    def platform(self) -> str:
        return self.devices[0].platform

    @property
    def call_size(self) -> int:
        return self.block_size * (1 if self.mesh is None else self.mesh.size)


def placement_of(job: Job, execution: Execution) -> Placement:
    if under_trace():
        return _traced_placement(job, execution)
    devices = devices_of(execution)
    if job.foreign is not None:
        largest = _largest_block(job, *job.foreign)
        return Placement(local(devices)[:1], None, 1, execution.block_size or largest)
    spanning = next(filter(spans_hosts, jax.tree.leaves(job.shared)), None)
    if spanning is not None and execution.mesh is None:
        devices = list(spanning.sharding.mesh.devices.flat)
    mesh = _mesh_of(devices) if len(devices) > 1 or execution.mesh is not None else None
    platform = devices[0].platform
    threads = core_count() if platform == "cpu" and len(devices) == 1 else 1
    each = -(-job.count // (threads * len(devices)))
    largest = _largest_block(job, platform, free_bytes(devices))
    fitting = _fitting_block(each, largest, job.event_size)
    return Placement(devices, mesh, threads, execution.block_size or fitting)


def _traced_placement(job: Job, execution: Execution) -> Placement:
    devices, mesh = devices_of(execution), _traced_mesh(job, execution)
    # A gradient may yet be taken of any traced program, so its states always count.
    largest = _largest_block(job, devices[0].platform, free_bytes(devices), traced=True)
    each = -(-job.count // (1 if mesh is None else mesh.size))
    even = -(-each // -(-each // largest))  # the shapes are this call's own anyway
    return Placement(devices, mesh, 1, execution.block_size or even)


def _traced_mesh(job: Job, execution: Execution) -> Mesh | AbstractMesh | None:
    """A program has one mesh, so the caller's own comes first."""
    callers = jax.sharding.get_abstract_mesh()
    if callers.empty:
        callers = explicit_mesh((job.shared, job.rows)) or callers
    if callers.empty or callers.manual_axes:
        return None if execution.mesh is None else _mesh_of(devices_of(execution))
    if execution.mesh is not None and execution.mesh.size != callers.size:
        raise ValueError(
            f"mesh has {execution.mesh.size} devices, but the traced function runs on a mesh of "
            f"{callers.size}; pass that mesh, or none"
        )
    return callers


def _mesh_of(devices: list[jax.Device]) -> Mesh:
    return Mesh(np.array(devices), ("samples",))


def _largest_block(job: Job, platform: str, room: int, traced: bool = False) -> int:
    stored = job.gradient_values if traced else 0
    if platform != "cpu":
        per_sample = _BYTES_A_VALUE * job.event_size + _BYTES_A_SAMPLE + 4 * stored
        return _power_of_two(min(_cached_block(job), room // 2 // per_sample))
    largest = _power_of_two(min(_CPU_BLOCK, _CPU_BLOCK_VALUES // job.event_size))
    if not traced:
        return largest
    return _power_of_two(min(_CPU_TRACED_FACTOR * largest, _CPU_GRADIENT_VALUES // max(stored, 1)))


def _cached_block(job: Job) -> int:
    """The block whose widest layer, input and output together, stays in an accelerator's cache."""
    if job.foreign is not None:
        return _ACCELERATOR_BLOCK
    size = _ACCELERATOR_BLOCK  # so many that what all samples share counts for nothing

    def block_of(array: chex.Array) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((size, *array.shape[1:]), array.dtype)

    index, rows = jax.ShapeDtypeStruct((size,), np.int32), jax.tree.map(block_of, job.rows)
    program = jax.make_jaxpr(job.function)(job.shared, index, rows).jaxpr
    block = _CACHED_BYTES * size // (2 * 4 * max(_product_sizes(program), default=1))
    return min(block, size) if block >= _LEAST_CACHED_BLOCK else size


def _product_sizes(program: Jaxpr) -> Iterator[int]:
    for equation in program.eqns:
        if equation.primitive in _PRODUCTS:
            output: Any = equation.outvars[0].aval
            yield max(output.size, 1)
        for inner in jaxprs_in_params(equation.params):
            yield from _product_sizes(inner)


def _power_of_two(most: int) -> int:
    return 1 << (max(most, 1).bit_length() - 1)


def _fitting_block(each: int, largest: int, event_size: int) -> int:
    """The largest of three sizes that pads little, so that all counts share three compilations."""
    for size in (largest, largest // 4):
        if size and -each % size <= each // 4:
            return size
    smallest = max(largest // 16, 1)
    if smallest * event_size <= _CHEAP_PADDING_VALUES:
        return smallest
    return min(smallest, _power_of_two(2 * each - 1))  # one image is not worth 256 chains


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
