"""Run by test_kernel_tiles.py: rows that are sharded over every device, under their own mesh."""

import json

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

import jaxbound as jb
from jaxbound.distances import tiles as kernel_tiles
from jaxbound.distances.kernel import Energy
from jaxbound.runtime.execution import Execution
from jaxbound.stats.budget import Budget
from tests.kernel_reference import exact_distance

if __name__ == "__main__":
    used, working_on = set(), kernel_tiles.working_on
    kernel_tiles.working_on = lambda device: used.add(device.id) or working_on(device)
    x, y = np.random.default_rng(0).integers(0, 256, (2, 150, 12), np.uint8)
    mesh = jax.make_mesh((jax.device_count(),), ("rows",))
    sharded = jax.device_put(y, NamedSharding(mesh, PartitionSpec("rows")))
    with jax.set_mesh(mesh):
        distance = Energy(x, jb.Box(0, 255, shape=(12,)), 0, Execution(mesh=mesh))
        estimates = [
            distance.measure(sharded, Budget(0.05)).estimate,
            float(jax.jit(jb.kernel_distance)(x, sharded)),
        ]
    print(
        json.dumps({"devices": sorted(used), "estimates": estimates, "exact": exact_distance(x, y)})
    )
