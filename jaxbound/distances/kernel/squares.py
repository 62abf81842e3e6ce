"""One tile of squared distances, at the speed of a matmul and with the digits of differences.

‖a‖² + ‖b‖² − 2a·b is exact for 8-bit integers. For anything else its error grows with the norms,
so rows are centred first, and the pairs that are close beside their norms are computed again from
differences. docs/proofs/kernel.md derives the threshold. These are pure functions.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

Reduce = Callable[..., chex.ArrayTree]  # of a tile and its mask, at least

MAX_EXACT_DIMENSION = 2**15  # 255² times this still fits in an int32
_MAX_DIRECT_DIMENSION = 8  # up to here, differences cost no more than a matmul
_TOLERANCE = 2e-4  # of each squared distance
_ROUNDOFF = 2.0**-24  # of float32


def lost_below(dimension: int) -> float:
    """Return the fraction of ‖a‖² + ‖b‖² below which a matmul's ‖a − b‖² may miss the tolerance.

    A sum of k terms, in any order, errs by about √k roundings of its largest partial sum. The 16
    covers the operands' own rounding, and the sums around the matmul.

    >>> round(lost_below(784), 4)
    0.0169
    """
    return 2 * math.sqrt(dimension + 16) * _ROUNDOFF / _TOLERANCE


class Block(NamedTuple):
    """Rows made ready for the matmul. Both blocks of a tile have one centre and one scale."""

    rows: chex.Array  # as given, for differences
    operand: chex.Array  # centred and scaled; transposed if the block gives a tile's columns
    norms: chex.Array  # the operand's squared lengths


def float_block(rows: chex.Array, centre: chex.Array, scale: chex.Array, dtype: DTypeLike) -> Block:
    """Centre rows at the precision of ``centre``, and only then round them to ``dtype``."""
    chex.assert_shape(rows, (None, *centre.shape))
    operand = ((rows.astype(centre.dtype) - centre[None]) * scale).astype(dtype)
    return Block(rows, operand, jnp.sum(operand * operand, axis=1))


def integer_block(rows: chex.Array) -> Block:
    """Hold 8-bit rows as int8, the one integer type whose matmul is fast on every platform."""
    wide = rows.astype(jnp.int32) - (128 if rows.dtype == jnp.uint8 else 0)
    return Block(rows, wide.astype(jnp.int8), jnp.sum(wide * wide, axis=1, dtype=jnp.int32))


def as_columns(block: Block) -> Block:
    """Transpose ahead of the matmul: XLA's CPU backend has no fast int8 kernel for a·bᵀ."""
    return block._replace(operand=block.operand.T)


def reduced_tile(
    reduce: Reduce, left: Block, right: Block, scale: chex.Array, real: chex.Array
) -> chex.ArrayTree:
    """Apply ``reduce(squared, real)`` to ‖scale · (a − b)‖², for a in ``left`` and b in ``right``.

    ``right`` is ``as_columns``. Equal rows give exactly 0. Only the pairs that ``real`` marks are
    sure to be right.
    """
    chex.assert_shape(real, (len(left.rows), len(right.rows)))
    norms = left.norms[:, None] + right.norms[None, :]
    if left.operand.dtype == jnp.int8:
        products = jnp.matmul(left.operand, right.operand, preferred_element_type=jnp.int32)
        exact = (norms - 2 * products).astype(jnp.float32)
        return reduce(exact * jnp.square(scale).astype(jnp.float32), real)
    if left.rows.shape[1] <= _MAX_DIRECT_DIMENSION:
        columns = zip(left.rows.T, right.rows.T, strict=True)
        parts = [_squared_gaps(a[:, None], b[None, :], scale, norms.dtype) for a, b in columns]
        return reduce(sum(parts[1:], parts[0]), real)
    squared = norms - 2 * jnp.matmul(left.operand, right.operand, precision="highest")
    lost = lost_below(left.rows.shape[1])
    # One quick pass clears most tiles, which are then reduced without a copy. Overflow never does.
    return jax.lax.cond(
        jnp.all(squared.min(axis=1) > lost * (left.norms + right.norms.max())),
        lambda: reduce(squared, real),
        lambda: reduce(_repaired(squared, left, right, scale, real), real),
    )


def _squared_gaps(a: chex.Array, b: chex.Array, scale: chex.Array, dtype: DTypeLike) -> jax.Array:
    return jnp.square(((a.astype(scale.dtype) - b.astype(scale.dtype)) * scale).astype(dtype))


@jax.custom_jvp
def _repaired(
    squared: jax.Array, left: Block, right: Block, scale: chex.Array, real: chex.Array
) -> jax.Array:
    """Recompute lost pairs from differences: in each round, the last one of every row."""
    rows, columns = (jnp.arange(size, dtype=jnp.int32) for size in squared.shape)
    threshold = lost_below(left.rows.shape[1])

    def last_lost(squared: jax.Array, before: jax.Array) -> jax.Array:
        kept = squared >= threshold * (left.norms[:, None] + right.norms[None, :])  # NaN is not
        wanted = real & ~kept & (columns[None, :] < before[:, None])
        return jnp.max(jnp.where(wanted, columns[None, :], -1), axis=1)

    def repair(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        squared, lost = state
        exact = _squared_gaps(left.rows, jnp.asarray(right.rows)[lost], scale, squared.dtype)
        place = rows, jnp.where(lost >= 0, lost, len(columns))
        squared = squared.at[place].set(exact.sum(axis=1), mode="drop", unique_indices=True)
        return squared, last_lost(squared, lost)

    start = squared, last_lost(squared, jnp.full_like(rows, len(columns)))
    return jax.lax.while_loop(lambda state: jnp.any(state[1] >= 0), repair, start)[0]


@_repaired.defjvp
def _repair_keeps_the_derivative(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    return _repaired(*primals), tangents[0]
