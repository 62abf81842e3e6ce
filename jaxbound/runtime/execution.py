"""Per-sample work, the caller's choices about where it runs, and the devices and blocks it gets."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import chex
import jax
import numpy as np
from jax.extend.core import Jaxpr, jaxprs_in_params
from jax.sharding import AbstractMesh, Mesh

from jaxbound.runtime.checks import MAX_ROWS, check_count
from jaxbound.runtime.devices import explicit_mesh, free_bytes, local, spans_hosts, under_trace
from jaxbound.runtime.host import core_count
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
