"""The caller's choices about where work runs."""

import dataclasses

import jax
from jax.sharding import Mesh

from jaxbound.runtime.checks import check_count
from jaxbound.runtime.limits import MAX_ROWS
from jaxbound.runtime.progress import Progress, silent
from jaxbound.runtime.tracing import under_trace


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
