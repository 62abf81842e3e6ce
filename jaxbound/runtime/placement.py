"""Which devices run a job, on how many threads, and in blocks of what size."""

import dataclasses

import jax
import numpy as np
from jax.sharding import AbstractMesh, Mesh, PartitionSpec

from jaxbound.runtime.devices import explicit_mesh, free_bytes, local, spans_hosts
from jaxbound.runtime.execution import Execution, devices_of
from jaxbound.runtime.job import BlockFunction, Job
from jaxbound.runtime.threads import core_count
from jaxbound.runtime.tracing import under_trace

SAMPLE_AXIS = "samples"
_CPU_BLOCK, _CPU_BLOCK_VALUES = 512, 2**16  # a block's activations then stay in a core's cache
_CPU_TRACED_FACTOR = 16  # one stream: XLA needs a large block to share it between cores
_CPU_GRADIENT_VALUES = 2**27
_ACCELERATOR_BLOCK = 2**18
# A guess at what a network holds for each input value, and for each sample whatever its size.
_BYTES_A_VALUE, _BYTES_A_SAMPLE = 2**11, 2**14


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
    return (_traced_placement if under_trace() else _eager_placement)(job, execution)


def _eager_placement(job: Job, execution: Execution) -> Placement:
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
    return Placement(devices, mesh, threads, execution.block_size or _fitting_block(each, largest))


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
    return Mesh(np.array(devices), (SAMPLE_AXIS,))


def _largest_block(job: Job, platform: str, room: int, traced: bool = False) -> int:
    stored = job.gradient_values if traced else 0
    if platform != "cpu":
        per_sample = _BYTES_A_VALUE * job.event_size + _BYTES_A_SAMPLE + 4 * stored
        return _power_of_two(min(_ACCELERATOR_BLOCK, room // 2 // per_sample))
    largest = _power_of_two(min(_CPU_BLOCK, _CPU_BLOCK_VALUES // job.event_size))
    if not traced:
        return largest
    return _power_of_two(min(_CPU_TRACED_FACTOR * largest, _CPU_GRADIENT_VALUES // max(stored, 1)))


def _power_of_two(most: int) -> int:
    return 1 << (max(most, 1).bit_length() - 1)


def _fitting_block(each: int, largest: int) -> int:
    """The largest of three sizes that pads little, so that all counts share three compilations."""
    for size in (largest, largest // 4):
        if size and -each % size <= each // 4:
            return size
    return max(largest // 16, 1)


def sharded(function: BlockFunction, mesh: Mesh | AbstractMesh | None) -> BlockFunction:
    """The function with its samples divided among all the mesh's devices."""
    if mesh is None:
        return function
    split = PartitionSpec(mesh.axis_names)
    specs = (PartitionSpec(), split, split)
    return jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False)
