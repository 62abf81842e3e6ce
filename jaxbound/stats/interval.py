"""The result of a pure interval function, and helpers that serve NumPy and JAX arrays alike."""

import math
from types import ModuleType
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

ROUNDOFF = 1.01 * 2.0**-24  # of float32; the 1% covers the compounding of up to 10⁵ roundings
_FAN_IN = 16
Real: TypeAlias = Any  # a float, or an array of NumPy or of JAX


@struct.dataclass
class Interval:
    """Bounds on a distance that hold together with probability 1 − δ, and an estimate of it.

    It is a pytree of three arrays of one shape, so it passes through ``jit``, ``vmap`` and
    ``scan``. The estimate has no guarantee.
    """

    lower: Real
    estimate: Real
    upper: Real

    def where(self, valid: Any) -> "Interval":
        """Return the interval where ``valid`` holds, and NaN elsewhere."""
        return jax.tree.map(lambda value: jnp.where(valid, value, jnp.nan), self)

    def on_device(self) -> "Interval":
        """Return float64 bounds from the host as JAX arrays, rounded outward."""
        return jax.tree.map(jnp.asarray, self.rounded(jnp.result_type(float)))

    @np.errstate(over="ignore")
    def rounded(self, dtype: np.dtype) -> "Interval":
        """Return float64 bounds as NumPy arrays of a narrower type, rounded outward."""
        exact = np.array([self.lower, self.estimate, self.upper], np.float64)
        lower, estimate, upper = exact.astype(dtype)
        lower = np.where(lower > exact[0], np.nextafter(lower, dtype.type(-np.inf)), lower)
        upper = np.where(upper < exact[2], np.nextafter(upper, dtype.type(np.inf)), upper)
        return Interval(lower, estimate, upper)


def namespace(*values: object) -> ModuleType:
    """Return ``jax.numpy`` if any value is a JAX array, and otherwise ``numpy``."""
    return jnp if any(isinstance(value, jax.Array) for value in values) else np


def root(squared: Real) -> Real:
    """Return the square root, or 0 below 0. Its slope at 0 is taken as 0, and NaN stays NaN."""
    if not isinstance(squared, jax.Array):
        return np.sqrt(np.maximum(squared, 0))
    zero = squared <= 0
    return jnp.where(zero, 0, jnp.sqrt(jnp.where(zero, 1, squared)))


def total(values: Real, axis: int = 0) -> Real:
    """Sum along an axis. A device may add in any order, so it gets sums of 16 terms at a time."""
    while isinstance(values, jax.Array) and (count := values.shape[axis]) > _FAN_IN:
        padding = [(0, -count % _FAN_IN if k == axis else 0) for k in range(values.ndim)]
        shape = *values.shape[:axis], -1, _FAN_IN, *values.shape[axis + 1 :]
        groups = jnp.pad(values, padding).reshape(shape)
        # Without the barrier, XLA would join the sums into one again.
        values = jax.lax.optimization_barrier(groups.sum(axis + 1))
    return values.sum(axis)


def mean(values: Real) -> Real:
    """Average along the first axis, by :func:`total`."""
    return total(values) / len(values)


def summing_error(count: int) -> float:
    """Bound the error of a float32 :func:`total` of ``count`` terms, as a fraction of Σ|terms|.

    It holds in the worst case, and leaves 16 roundings for the terms themselves.
    """
    if count <= _FAN_IN:
        return (count + 16) * ROUNDOFF
    return (_FAN_IN - 1) * ROUNDOFF + summing_error(math.ceil(count / _FAN_IN))
