"""How much room the devices have, and how arrays reach them and return."""

import functools
import os
import sys

import chex
import jax
import jax.extend.core
import numpy as np
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec
from numpy.typing import ArrayLike

UNKNOWN_CAPACITY = 2**32  # assumed of a device that does not report its memory
_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"


def under_trace() -> bool:
    """Whether any JAX transformation is active, even one whose tracers are only closed over."""
    state = jax.extend.core.get_opaque_trace_state()
    with jax.core.eval_context():
        return bool(state != jax.extend.core.get_opaque_trace_state())


def is_accelerator(platform: str) -> bool:
    return platform != "cpu"


def local(devices: list[jax.Device]) -> list[jax.Device]:
    return [device for device in devices if device.process_index == jax.process_index()]


def free_bytes(devices: list[jax.Device]) -> int:
    """The room on the fullest of the devices."""
    stats = [device.memory_stats() or {} for device in local(devices)]
    # Hosts must agree on the block size, so across hosts only the capacity counts.
    alone = len(stats) == len(devices)
    return min(
        s.get("bytes_limit", UNKNOWN_CAPACITY) - alone * s.get("bytes_in_use", 0) for s in stats
    )


def spans_hosts(value: object) -> bool:
    concrete = isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer)
    return concrete and not value.sharding.is_fully_addressable  # type: ignore[attr-defined]


def is_key(value: object) -> bool:
    return isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def key_like(original: chex.Array, values: jax.Array) -> jax.Array:
    """Undo :func:`on_host` for a key: its words become a key of the original's kind again."""
    if not is_key(original):
        return values
    return jax.random.wrap_key_data(values, impl=jax.random.key_impl(original))


def _on_one_device(array: jax.Array) -> jax.Array:
    # Not device_put to that device, which would leave Explicit axes in the array's type.
    assert isinstance(array.sharding, NamedSharding)
    everywhere = NamedSharding(array.sharding.mesh, PartitionSpec())
    return jax.device_put(array, everywhere).addressable_data(0)


def on_host(array: ArrayLike) -> np.ndarray:
    """All of an array, or a key's words, in NumPy. Every host that it spans must call this."""
    if isinstance(array, jax.Array):
        array = jax.random.key_data(array) if is_key(array) else array
        return np.asarray(_on_one_device(array) if spans_hosts(array) else array)
    return np.asarray(array)


def indexable(array: jax.Array) -> chex.Array:
    """A known array in a form that plain eager code can index: on its device, where JAX allows."""
    # Under a trace, operations on it would give tracers; under a mesh, they must fill the mesh.
    if under_trace() or not jax.sharding.get_abstract_mesh().empty:
        return on_host(array)
    return _without_mesh(array)


def _without_mesh(array: chex.Array) -> chex.Array:
    bound = spans_hosts(array) or explicit_mesh(array) is not None
    return _on_one_device(array) if bound else array


def place_on(tree: chex.ArrayTree, device: jax.Device) -> chex.ArrayTree:
    return jax.device_put(jax.tree.map(_without_mesh, tree), device)


def place(tree: chex.ArrayTree, mesh: Mesh, *axes: str) -> chex.ArrayTree:
    """Arrays on the mesh, split along ``axes``. Across hosts, each must pass the same values."""
    sharding = NamedSharding(mesh, PartitionSpec(*axes))

    def place_leaf(leaf: chex.Array) -> jax.Array:
        if not (mesh.is_multi_process or spans_hosts(leaf)):
            return jax.device_put(leaf, sharding)
        if type(leaf) in (int, float):  # as an array, it would lose its weak type
            return leaf
        values = on_host(leaf)
        placed = jax.make_array_from_callback(values.shape, sharding, values.__getitem__)
        return key_like(leaf, placed)

    return jax.tree.map(place_leaf, tree)


def explicit_mesh(tree: chex.ArrayTree) -> AbstractMesh | None:
    """The mesh with Explicit axes, as ``jax.make_mesh`` gives, that is in the arrays' types."""
    arrays = (leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array))
    meshes = (jax.typeof(array).sharding.mesh for array in arrays)
    return next((mesh for mesh in meshes if mesh.explicit_axes), None)


def replicated(tree: chex.ArrayTree) -> chex.ArrayTree:
    """Without splits along Explicit axes, under which JAX refuses gathers and most products."""

    def replicate(leaf: chex.Array) -> chex.Array:
        if explicit_mesh(leaf) is None or not any(jax.typeof(leaf).sharding.spec):
            return leaf
        # A concrete array names its devices, which its type does not.
        owner = jax.typeof(leaf) if isinstance(leaf, jax.core.Tracer) else leaf
        return jax.sharding.reshard(leaf, NamedSharding(owner.sharding.mesh, PartitionSpec()))

    return jax.tree.map(replicate, tree)


def leave_room_for_torch(expected: bool = False) -> None:
    """Call before JAX's first array: beside PyTorch, it must not take 75% of the GPU at once.

    ``expected`` says that PyTorch may yet be imported.
    """
    if (expected or "torch" in sys.modules) and _PREALLOCATE not in os.environ:
        _start_without_preallocation()


@functools.cache
def _start_without_preallocation() -> None:
    # JAX reads the variable once, as its backends start, so nothing is left changed.
    os.environ[_PREALLOCATE] = "false"
    try:
        jax.devices()
    finally:
        os.environ.pop(_PREALLOCATE, None)
