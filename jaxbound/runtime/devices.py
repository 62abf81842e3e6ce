"""Which devices run the work, how much room they have, and how arrays reach them and return."""

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from numpy.typing import ArrayLike

from jaxbound.runtime.execution import devices_of

__all__ = ["devices_of", "free_bytes", "on_host"]


def free_bytes(devices: list[jax.Device]) -> int:
    """The room on the fullest of the devices."""
    local = [device for device in devices if device.process_index == jax.process_index()]
    stats = [device.memory_stats() or {} for device in local]
    # Hosts must agree on the block size, so across hosts only the capacity counts.
    alone = len(local) == len(devices)
    return min(s.get("bytes_limit", 2**32) - alone * s.get("bytes_in_use", 0) for s in stats)


def on_host(array: ArrayLike) -> np.ndarray:
    """All of an array in NumPy. If it spans hosts, each of them must make this call."""
    if isinstance(array, jax.Array) and not array.is_fully_addressable:
        array = jax.device_put(array, NamedSharding(array.sharding.mesh, PartitionSpec()))
    return np.asarray(array)
