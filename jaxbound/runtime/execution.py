"""The caller's choices about where work runs."""

import dataclasses
from typing import Any

import jax
from jax.sharding import Mesh

from jaxbound.runtime.checks import check_count
from jaxbound.runtime.limits import MAX_ROWS
from jaxbound.runtime.progress import Progress, silent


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


def devices_of(execution: Execution) -> list[Any]:
    """The mesh's devices, else the one that the caller made JAX's default, else all local ones."""
    if execution.mesh is not None:
        return list(execution.mesh.devices.flat)
    default = jax.default_device.value
    if default is None or isinstance(default, str):
        return list(jax.local_devices(backend=default))
    return [default]
