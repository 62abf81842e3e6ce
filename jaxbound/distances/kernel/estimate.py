"""A kernel distance between two sets of rows, as a pure function to train against."""

import functools
import math

import chex
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxbound.data.rows import AnyData, as_table
from jaxbound.distances.kernel.bandwidth import bandwidth_rows, check_bandwidth, median_bandwidth
from jaxbound.distances.kernel.distance import empirical_distance
from jaxbound.distances.kernel.squares import as_columns, float_block, reduced_tile
from jaxbound.distances.kernel.sums import Gap, KernelSummation, gaussian_gap, root
from jaxbound.runtime.checks import check_choice, is_tracer
from jaxbound.runtime.devices import replicated
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.tracing import under_trace

_GAPS = {"energy": root, "gaussian": gaussian_gap}
_PAIRS_A_STRIP = 2**22


def kernel_distance(
    x: ArrayLike, y: ArrayLike, distance: str = "energy", bandwidth: ArrayLike | None = None
) -> jax.Array:
    """Compute the kernel distance between two samples' empirical laws. It has no guarantee.

    For ``"energy"``, K² = 2 E‖x − y‖ − E‖x − x′‖ − E‖y − y′‖ over all pairs of rows: K is scipy's
    ``energy_distance`` and the root of dcor's (Székely and Rizzo, 2013). For ``"gaussian"`` it is
    the maximum mean discrepancy of exp(−‖x − y‖² / 2h²) (Gretton et al., 2012). It is a
    certificate's ``estimate``, and works under ``jit``, ``vmap`` and ``grad``. Where a distance is
    0, its slope is taken as 0. Under a transformation, a bad value gives NaN in place of an error.

    Args:
        x, y: rows of one shape, in any numbers.
        distance: ``"energy"`` or ``"gaussian"``.
        bandwidth: h. By default half the median distance among up to 512 rows of ``x``, through
            which no gradient flows.

    Returns:
        K, as a scalar array.

    Raises:
        ValueError: if the rows are empty, not finite or of two shapes, or an option is wrong.

    >>> round(float(kernel_distance([0.0, 1.0], [0.0, 3.0])), 4)
    1.0
    >>> x = jnp.array([[0.0, 0.0], [1.0, 1.0]])
    >>> jax.grad(lambda y: kernel_distance(x, y))(x).tolist()
    [[0.0, 0.0], [0.0, 0.0]]
    """
    check_choice("distance", distance, _GAPS)
    if bandwidth is not None and distance != "gaussian":
        raise ValueError(f'bandwidth belongs to distance="gaussian", and not to {distance!r}')
    if bandwidth is not None and not is_tracer(bandwidth):
        bandwidth = check_bandwidth(bandwidth)
    if not under_trace():
        return _eager(x, y, distance, bandwidth)
    if shape := getattr(bandwidth, "shape", ()):
        raise ValueError(f"bandwidth must be one number, got an array of shape {shape}")
    return _traced(
        *_flat(*replicated((_traceable("x", x), _traceable("y", y)))), distance, bandwidth
    )


def _traceable(name: str, rows: AnyData) -> chex.Array:
    if not is_tracer(rows):
        with jax.ensure_compile_time_eval():
            return as_table(name, rows).values
    rows = jnp.asarray(rows)
    if rows.ndim == 0 or rows.size == 0 or jnp.iscomplexobj(rows):
        raise ValueError(f"{name} must hold at least one row of real numbers, got {rows.aval}")
    return rows


def _flat(x: chex.Array, y: chex.Array) -> tuple[chex.Array, chex.Array]:
    if [size for size in x.shape[1:] if size > 1] != [size for size in y.shape[1:] if size > 1]:
        raise ValueError(f"x and y must have rows of one shape, got {x.shape} and {y.shape}")
    return x.reshape(len(x), -1), y.reshape(len(y), -1)


def _eager(x: AnyData, y: AnyData, distance: str, bandwidth: ArrayLike | None) -> jax.Array:
    """Run the certificate's own pass: on every core or device, with float64 rows kept whole."""
    first = as_table("x", x)
    x, y = _flat(first.values, as_table("y", y).matched(first).values)
    if distance == "gaussian":
        unit, size = median_bandwidth(x) if bandwidth is None else check_bandwidth(bandwidth), 1.0
    else:
        ends = [np.asarray(end(axis=0), np.float64) for v in (x, y) for end in (v.min, v.max)]
        unit = max(float(np.ptp(ends, axis=0).max()), 1e-300)
        size = math.sqrt(unit)
    return jnp.asarray(
        size * empirical_distance(KernelSummation(_GAPS[distance], unit, Execution()), x, y)
    )


@functools.partial(jax.jit, static_argnames="distance")
def _traced(x: jax.Array, y: jax.Array, distance: str, bandwidth: chex.Numeric | None) -> jax.Array:
    dtype = jnp.float64 if jnp.float64 in (x.dtype, y.dtype) else jnp.float32
    x, y = x.astype(dtype), y.astype(dtype)
    rows = jnp.concatenate([x, y])
    fixed = jax.lax.stop_gradient(rows)  # the result depends on neither the centre nor the unit
    centre = fixed[0] + (fixed - fixed[:1]).mean(axis=0)
    reach = jnp.abs(fixed - centre[None]).max()
    unit = jnp.where(reach == 0, 1, reach)
    size = jnp.sqrt(unit)
    if distance == "gaussian":
        if bandwidth is None:
            bandwidth = unit * _median_distance(fixed[bandwidth_rows(len(x))], centre, 1 / unit) / 2
        unit, size = jnp.where(bandwidth > 0, bandwidth, jnp.nan).astype(dtype), jnp.ones_like(size)
    signs = jnp.concatenate(
        [jnp.full(len(x), 1 / len(x), dtype), jnp.full(len(y), -1 / len(y), dtype)]
    )
    square = -_weighted_gaps(_GAPS[distance], rows, signs, centre, 1 / unit)
    return jnp.where(jnp.isfinite(reach) & jnp.isfinite(unit), size * root(square), jnp.nan)


def _median_distance(rows: jax.Array, centre: jax.Array, scale: jax.Array) -> jax.Array:
    block, pairs = float_block(rows, centre, scale, rows.dtype), np.tri(len(rows), k=-1, dtype=bool)
    squared = reduced_tile(
        lambda tile, _: tile, block, as_columns(block), scale, jnp.asarray(pairs)
    )
    return jnp.nanmedian(jnp.where(pairs & (squared > 0), jnp.sqrt(squared), jnp.nan))


def _weighted_gaps(
    gap: Gap, rows: jax.Array, weights: jax.Array, centre: jax.Array, scale: jax.Array
) -> jax.Array:
    """Sum w_i w_j ρ(z_i, z_j), in strips of rows. Each row's own sum has cancelled already."""
    count = len(rows)
    strips = -(-count // max(_PAIRS_A_STRIP // count, 1))
    height = -(-count // strips)
    columns = as_columns(float_block(rows, centre, scale, rows.dtype))

    @jax.checkpoint  # a gradient then keeps one strip at a time
    def strip(position: jax.Array) -> jax.Array:
        index, real = jnp.minimum(position, count - 1), position < count
        block = float_block(rows[index], centre, scale, rows.dtype)
        pairs = jnp.broadcast_to(real[:, None], (height, count))
        gaps = reduced_tile(lambda tile, _: gap(tile), block, columns, scale, pairs)
        return jnp.where(real, weights[index] * (gaps * weights[None, :]).sum(axis=1), 0)

    return jax.lax.map(strip, jnp.arange(strips * height).reshape(strips, height)).sum()
