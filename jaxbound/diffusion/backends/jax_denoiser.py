"""JAX networks as denoisers: everything is traced, so a whole chain is one compiled loop."""

import dataclasses
import re
from collections.abc import Callable, Iterator

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxbound.diffusion.backends.bfloat16 import with_bfloat16_products
from jaxbound.diffusion.backends.denoiser import (
    PRECISIONS,
    Advance,
    Carry,
    Combine,
    Denoiser,
    LinearMap,
    checked_output,
)
from jaxbound.diffusion.fingerprint import NetworkFingerprint, network_fingerprint
from jaxbound.diffusion.mlp import MLPApply
from jaxbound.diffusion.model import ApplyFn, Model
from jaxbound.runtime.job import Tree


@dataclasses.dataclass(frozen=True)
class JaxDenoiser(Denoiser):
    apply_fn: ApplyFn
    fingerprint: NetworkFingerprint | None  # in jit's key; the built-in MLP closes over nothing

    @classmethod
    def of(cls, model: Model, precision: str) -> "JaxDenoiser":
        built_in = isinstance(model.apply_fn, MLPApply)
        return cls(precision, model.apply_fn, None if built_in else network_fingerprint(model))

    def __call__(
        self, weights: chex.ArrayTree, x: jax.Array, t: chex.Array, c: chex.Array | None = None
    ) -> jax.Array:
        # Outside jit too: a NumPy table cannot be indexed by a traced label or step.
        weights = jax.tree.map(lambda w: jnp.asarray(w) if type(w) is np.ndarray else w, weights)
        apply_fn = self.apply_fn
        # Resume folders are named by the exact bits of a call with a step for each row, so only a
        # chain's call, with one step for all, takes the quicker form.
        if isinstance(apply_fn, MLPApply) and not jnp.ndim(t):
            apply_fn = apply_fn.in_sampling

        def one_row(row: jax.Array, step: jax.Array, code: jax.Array | None) -> jax.Array:
            given = () if code is None else (code[None],)
            output = apply_fn(weights, row[None], step[None], *given)
            return checked_output(output, row[None])[0]

        # The built-in MLP casts for itself.
        casts = self.precision == "bfloat16" and not isinstance(self.apply_fn, MLPApply)
        network = with_bfloat16_products(one_row) if casts else one_row
        # Mapping over rows keeps the chains independent whatever the network does with its batch,
        # and computes what depends on the step alone only once.
        with jax.default_matmul_precision(PRECISIONS[self.precision]):
            return jax.vmap(network, (0, 0 if jnp.ndim(t) else None, 0))(x, t, c)

    def linearised(
        self, combine: Combine, weights: chex.ArrayTree, x: jax.Array, t: chex.Array
    ) -> tuple[LinearMap, LinearMap]:
        _, push = jax.linearize(lambda x: combine(x, self(weights, x, t)), x)
        transposed = jax.linear_transpose(push, x)
        return (lambda v: transposed(v)[0]), push

    def walk_back(self, advance: Advance, x: jax.Array, table: Tree) -> tuple[jax.Array, Tree]:
        # Rematerialised: a gradient stores the states, not the network's activations.
        return jax.lax.scan(jax.checkpoint(advance, prevent_cse=False), x, table, reverse=True)

    def repeat(
        self, count: int, body: Callable[[chex.Numeric, Carry], Carry], state: Carry
    ) -> Carry:
        return jax.lax.fori_loop(0, count, body, state)

    def map(self, function: LinearMap, stack: jax.Array) -> jax.Array:
        return jax.vmap(function)(stack)

    def check_devices(self, devices: list[jax.Device]) -> None:
        if self.precision != "bfloat16":
            return
        for device in devices:
            # Only NVIDIA's have the form MAJOR.MINOR, and bfloat16 products begin at 8.0.
            capability = str(getattr(device, "compute_capability", ""))
            if re.fullmatch(r"[1-7]\.\d", capability):
                raise ValueError(
                    f"precision='bfloat16' needs a GPU of compute capability 8.0 or more, and the "
                    f"{device.device_kind} has {capability}; use precision='highest'"
                )

    def identity(self) -> Iterator[bytes]:
        # Not the program's text, which changes with so little as a debugging callback.
        if self.fingerprint is not None:
            yield self.fingerprint.constants
