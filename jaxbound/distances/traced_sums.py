"""The kernel's pass as one JAX program: the same tiles and sums, in float32 on the device."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxbound.distances.kernel_sums import CrossSums, Gap, OwnSums, Rounding, bandwidth_rows
from jaxbound.distances.tiles import (
    TOLERANCE,
    as_columns,
    float_block,
    integer_block,
    is_exact,
    reduced_tile,
)
from jaxbound.stats.interval import summing_error


def traced_sums(
    gap: Gap, x: jax.Array, y: jax.Array, unit: jax.Array, valid: jax.Array, largest_tile: int
) -> tuple[OwnSums, OwnSums, CrossSums, Rounding]:
    """Sum the gaps of all pairs of flat rows, and bound their rounding. The first halves fit.

    Where ``valid`` is false the sums mean nothing.
    """
    n, m, dtype, exact = len(x), len(y), unit.dtype, is_exact(x, y)
    edges = np.array([0, n // 2, n, n + m // 2, n + m])  # of the four halves
    longest = int(np.diff(edges).max())
    size = math.ceil(longest / math.ceil(longest / largest_tile))
    blocks = np.array(
        [(at, edges[h + 1], h) for h in range(4) for at in range(edges[h], edges[h + 1], size)],
        np.int32,
    )
    pairs = blocks[np.transpose(np.triu_indices(len(blocks)))]
    rows = jnp.concatenate([x, y] if exact else [x.astype(dtype), y.astype(dtype)])
    rows = jnp.pad(jnp.where(valid, rows, jnp.zeros_like(rows)), ((0, size), (0, 0)))  # NaN is slow
    few = jax.lax.stop_gradient(rows[: n + m : 1 + (n + m) // 256]).astype(dtype)
    centre, scale = few[0] + (few - few[:1]).mean(axis=0), 1 / jnp.where(valid, unit, 1)
    of_matmul, of_sums = 2 * summing_error(x.shape[1]), summing_error(size + len(blocks))

    @jax.checkpoint  # a gradient then keeps one tile at a time
    def add_tile(sums: jax.Array, pair: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
        i, j = pair[:, :1] + jnp.arange(size, dtype=jnp.int32)[None]
        real = (i < pair[0, 1])[:, None] & (j < pair[1, 1])[None]
        parts = (jax.lax.dynamic_slice_in_dim(rows, start, size) for start in pair[:, 0])
        a, b = (integer_block(z) if exact else float_block(z, centre, scale, dtype) for z in parts)

        def reduce(squared: jax.Array, real: jax.Array) -> tuple[jax.Array, ...]:
            gaps = jnp.where(real, gap(squared), 0)
            norms = squared if exact else a.norms[:, None] + b.norms[None]
            off = jnp.minimum(of_matmul * jnp.maximum(norms, squared), TOLERANCE * squared)
            _, errors = jax.jvp(gap, *jax.lax.stop_gradient(((squared,), (off,))))
            by_row = (jnp.where(real, errors, 0), jnp.square(gaps), gaps)
            return *(values.sum(axis=1) for values in by_row), gaps.sum(axis=0)

        errors, squares, by_row, by_column = reduced_tile(reduce, a, as_columns(b), scale, real)
        by_column = jnp.where(pair[0, 0] == pair[1, 0], 0, by_column)
        sums = sums.at[i, pair[1, 2]].add(by_row).at[j, pair[0, 2]].add(by_column)
        count = jnp.minimum(pair[:, 1] - pair[:, 0], size).astype(dtype).prod()
        return sums, (squares.sum(), (errors + of_sums * by_row).sum() / count)

    sums, (squares, errors) = jax.lax.scan(add_tile, jnp.zeros((len(rows), 4), dtype), pairs)
    squares *= jnp.where(pairs[:, 0, 0] == pairs[:, 1, 0], 1.0, 2.0).astype(dtype)
    of_x, between, of_y = (squares[(pairs[:, :, 2] // 2).sum(axis=1) == k].sum() for k in range(3))
    halves, of_rows = np.repeat([0, 1, 0, 1], np.diff(edges)), summing_error(max(n, m))
    return (
        OwnSums(halves[:n], sums[:n, :2], of_x),
        OwnSums(halves[n:], sums[n : n + m, 2:], of_y),
        CrossSums(sums[:n, 2:], sums[n : n + m, :2], between / 2),
        Rounding(TOLERANCE + of_sums, jax.lax.stop_gradient(errors.max()), of_rows),
    )


def traced_bandwidth(rows: jax.Array, unit: jax.Array) -> jax.Array:
    """Return half the median of the positive distances among up to 512 rows, or NaN."""
    rows = rows[bandwidth_rows(len(rows))]
    block = float_block(rows, rows.mean(axis=0), 1 / unit, rows.dtype)
    pairs = jnp.tri(len(rows), k=-1, dtype=bool)
    squared = reduced_tile(lambda tile, _: tile, block, as_columns(block), 1 / unit, pairs)
    return unit * jnp.nanmedian(jnp.where(pairs & (squared > 0), jnp.sqrt(squared), jnp.nan)) / 2
