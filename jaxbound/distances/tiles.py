"""A pass over all pairs of rows, a tile at a time, on every device or core.

A *block* of rows is gathered, in the type that it came in, only when it is needed. A *panel* of a
few blocks stays ready on each device while the other side's blocks stream past it, so that getting
a block ready costs little beside its tiles. Memory does not grow with the number of rows.

A tile comes from ‖a‖² + ‖b‖² − 2a·b, which is exact for 8-bit integers. For anything else its error
grows with the norms, so rows are centred first, and the pairs that are close beside their norms are
computed again from differences. docs/proofs/kernel.md derives the threshold.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxbound.runtime.devices import (
    free_bytes,
    is_accelerator,
    leave_room_for_torch,
    local,
    on_host,
    place_on,
)
from jaxbound.runtime.execution import ONE_CORE_OPTIONS, Execution, devices_of
from jaxbound.runtime.host import core_count, thread_map
from jaxbound.stats.interval import ROUNDOFF, Real, namespace, summing_error, total
from jaxbound.transport.plan import shrunk

Reduce = Callable[..., chex.ArrayTree]  # of a tile and its mask, at least
Beside = tuple[np.ndarray, ...]
Copies = dict[jax.Device, chex.Array]  # of one side's rows

MAX_EXACT_DIMENSION = 2**15  # 255² times this still fits in an int32
_MAX_DIRECT_DIMENSION = 8  # up to here, differences cost no more than a matmul
_TOLERANCE = 2e-4  # of each squared distance, where roundings do not all lean one way
_RUN, _MOST_RUNS = 512, 8  # columns in one matmul, whose length bounds its rounding
_ROUNDS_A_MATMUL = 8  # of repair by differences, which take about as long

# Few sizes, so that all counts of rows share a few compilations.
_CPU_TILES, _ACCELERATOR_TILES = (64, 512), (64, 512, 4096)
_CPU_TRACED_TILE = 1024
_CPU_PANEL_VALUES, _ACCELERATOR_PANEL_VALUES = 2**23, 2**26
_MAX_PANEL_BLOCKS = 16
_CENTRE_ROWS = 15
_FLOAT32_UNITS = 2.0**-60, 2.0**60  # whose squares float32 holds


def lost_below(dimension: int) -> float:
    """Return the fraction of ‖a‖² + ‖b‖² below which a matmul's ‖a − b‖² may miss the tolerance.

    >>> round(lost_below(784), 4)
    0.0169
    """
    return 2 * math.sqrt(dimension + 16) * 2.0**-24 / _TOLERANCE


def _run_length(dimension: int) -> int:
    return math.ceil(dimension / min(math.ceil(dimension / _RUN), _MOST_RUNS))


def matmul_error(dimension: int) -> float:
    """Bound the error of a matmul's ‖a − b‖² in the worst case, as a fraction of ‖a‖² + ‖b‖²."""
    run = _run_length(dimension)
    return (run + math.ceil(dimension / run) + 16) * ROUNDOFF + summing_error(dimension)


class Block(NamedTuple):
    """Rows made ready for the matmul. Both blocks of a tile have one centre and one scale."""

    rows: chex.Array  # as given, for differences
    runs: list[chex.Array]  # of its columns, centred and scaled; transposed for a tile's columns
    norms: chex.Array  # the squared lengths, centred and scaled


def float_block(rows: chex.Array, centre: chex.Array, scale: chex.Array, dtype: DTypeLike) -> Block:
    """Centre rows at the precision of ``centre``, and only then round them to ``dtype``."""
    offsets = _offsets(rows, jnp.atleast_2d(centre), scale, dtype)
    run = _run_length(rows.shape[1])
    runs = [offsets[:, at : at + run] for at in range(0, rows.shape[1], run)]
    return Block(rows, runs, total(offsets * offsets, axis=1))


def integer_block(rows: chex.Array) -> Block:
    """Hold 8-bit rows as int8, the one integer type whose matmul is fast on every platform."""
    wide = rows.astype(jnp.int32) - (128 if rows.dtype == jnp.uint8 else 0)
    return Block(rows, [wide.astype(jnp.int8)], jnp.sum(wide * wide, axis=1, dtype=jnp.int32))


def as_columns(block: Block) -> Block:
    """Transpose ahead of the matmul: XLA's CPU backend has no fast int8 kernel for a·bᵀ."""
    return block._replace(runs=[run.T for run in block.runs])


def _products(left: Block, right: Block) -> jax.Array:
    pairs = zip(left.runs, right.runs, strict=True)
    return functools.reduce(jnp.add, (jnp.matmul(a, b, precision="highest") for a, b in pairs))


def reduced_tile(
    reduce: Reduce, left: Block, right: Block, scale: chex.Array, real: chex.Array
) -> chex.ArrayTree:
    """Apply ``reduce(squared, real)`` to ‖scale · (a − b)‖², for a in ``left`` and b in ``right``.

    ``right`` is ``as_columns``. Equal rows give exactly 0. Only the pairs that ``real`` marks are
    sure to be right.
    """
    chex.assert_shape(real, (len(left.rows), len(right.rows)))
    norms = left.norms[:, None] + right.norms[None, :]
    if left.runs[0].dtype == jnp.int8:
        # Without a precision of its own, it would follow a global preset for floats.
        options: dict[str, Any] = {"precision": "default", "preferred_element_type": jnp.int32}
        products = jnp.matmul(left.runs[0], right.runs[0], **options)
        exact = (norms - 2 * products).astype(jnp.float32)
        return reduce(exact * jnp.square(scale).astype(jnp.float32), real)
    if left.rows.shape[1] <= _MAX_DIRECT_DIMENSION:
        columns = zip(left.rows.T, right.rows.T, strict=True)
        parts = [_offsets(a[:, None], b[None, :], scale, norms.dtype) ** 2 for a, b in columns]
        return reduce(sum(parts[1:], parts[0]), real)
    squared = norms - 2 * _products(left, right)
    lost, least = lost_below(left.rows.shape[1]), jnp.where(real, squared, jnp.inf).min(axis=1)
    # One quick pass clears most tiles, which are then reduced without a copy. Overflow never does.
    return jax.lax.cond(
        jnp.all(least > lost * (left.norms + right.norms.max())),
        lambda: reduce(squared, real),
        lambda: reduce(_repaired(squared, left, right, scale, real), real),
    )


def _offsets(a: chex.Array, b: chex.Array, scale: chex.Array, dtype: DTypeLike) -> chex.Array:
    return ((a.astype(scale.dtype) - b.astype(scale.dtype)) * scale).astype(dtype)


@jax.custom_jvp
def _repaired(
    squared: jax.Array, left: Block, right: Block, scale: chex.Array, real: chex.Array
) -> jax.Array:
    """Recompute the lost pairs: whole clusters at once, and then one pair of every row a round."""
    rows, columns = (jnp.arange(size, dtype=jnp.int32) for size in squared.shape)
    threshold, dtype = lost_below(left.rows.shape[1]), squared.dtype

    def is_kept(squared: jax.Array, a: Block, b: Block) -> jax.Array:
        return squared >= threshold * (a.norms[:, None] + b.norms[None, :])  # NaN is not

    def last(lost: jax.Array) -> jax.Array:
        return jnp.max(jnp.where(lost, columns[None, :], -1), axis=1)

    def about(block: Block, anchors: jax.Array) -> Block:
        return float_block(block.rows, jnp.asarray(right.rows)[anchors], scale, dtype)

    # The rows of a tight cluster agree on an anchor, and centred on it they keep their digits.
    lost = real & ~is_kept(squared, left, right)
    anchors = last(lost)
    column_anchors = jnp.max(jnp.where(lost, anchors[:, None], -1), axis=0)
    a, b = about(left, anchors), as_columns(about(right, column_anchors))
    shared = anchors[:, None] == column_anchors[None, :]
    # Where either row equals the anchor, as collapsed samples do, their product is 0.
    both_moved = (a.norms > 0)[:, None] & (b.norms > 0)[None, :]
    crowded = jnp.sum(lost & shared & both_moved, axis=1, dtype=dtype).max() > _ROUNDS_A_MATMUL

    def recentred(products: chex.Numeric, known: chex.Array) -> jax.Array:
        again = a.norms[:, None] + b.norms[None, :] - 2 * products
        mended = jnp.where(shared & known & is_kept(again, a, b), again, -1)
        return jnp.where(lost, mended, jnp.where(real, squared, 0))  # −1 marks what is still lost

    def by_matmul(_: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        return recentred(_products(a, b), np.True_), jnp.array(False)

    def by_differences(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        tile, pending = state
        place = rows, jnp.where(pending >= 0, pending, len(columns))
        tile = tile.at[place].set(about(left, pending).norms, mode="drop", unique_indices=True)
        return tile, last(tile < 0)

    # A loop of at most one turn, since vmap would run both branches of a cond.
    tile, _ = jax.lax.while_loop(lambda s: s[1], by_matmul, (recentred(0, ~both_moved), crowded))
    start = tile, last(tile < 0)
    return jax.lax.while_loop(lambda state: jnp.any(state[1] >= 0), by_differences, start)[0]


@_repaired.defjvp
def _repair_keeps_the_derivative(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    return _repaired(*primals), tangents[0]


class RowGroups(NamedTuple):
    """Some flat rows of ``values``, by index. No block mixes two groups."""

    values: chex.Array
    groups: Sequence[np.ndarray]

    @classmethod
    def whole(cls, values: chex.Array) -> "RowGroups":
        return cls(values, [np.arange(len(values))])

    def blocks(self, size: int) -> list[np.ndarray]:
        return [group[at : at + size] for group in self.groups for at in range(0, len(group), size)]


def tiles(
    reduce: Reduce,
    left: RowGroups,
    right: RowGroups | None,
    unit: float,
    execution: Execution,
    label: str,
    beside: Beside = (),
) -> Iterator[tuple[np.ndarray, np.ndarray, Any]]:
    """Yield ``(left_index, right_index, reduce(squared, real))`` for each tile, in a fixed order.

    Args:
        reduce: a hashable JAX function of a square float32 tile of squared distances, in units of
            ``unit``², and the mask of its pairs that are not padding. ``float`` is the widest type.
        right: ``None`` for the upper triangle of ``left`` with itself. A tile on the diagonal
            then has ``left_index is right_index``.
        beside: some numbers for each row of ``left.values``, and of ``right.values``. The tile's
            rows of both, padded like the tile, are then two more arguments of ``reduce``.
    """
    triangle, right, devices = right is None, right or left, local_devices(execution)
    dtype = _arithmetic(left.values, right.values, unit)
    if dtype == np.float64 and not _has_float64(devices[0]):  # the host centres and scales them
        origin = rows_at(left.values, np.zeros(1, int))
        left, right = (
            side._replace(values=shrunk(on_host(side.values), origin, unit, np.float32))
            for side in (left, right)
        )
        dtype, unit = np.float32, 1.0
    on_cpu = not is_accelerator(devices[0].platform)
    size, panel_blocks = _sizes(left, right, on_cpu)
    rows, lefts = left.blocks(size), copies(resident(left.values, execution), devices)
    columns, rights = rows, lefts
    if not triangle:
        columns, rights = right.blocks(size), copies(resident(right.values, execution), devices)

    def strips() -> Iterator[Callable[[], list]]:
        turns = itertools.cycle(devices)
        for first in range(0, len(columns), panel_blocks):
            held = columns[first : first + panel_blocks]
            panel_on = functools.cache(functools.partial(_Panel, rights, held, size, dtype, unit))
            for number, index in enumerate(rows[: first + len(held)] if triangle else rows):
                skipped, panel = max(0, number - first) if triangle else 0, panel_on(next(turns))
                yield functools.partial(panel.strip, reduce, lefts, index, skipped, beside)

    done, count = 0, math.comb(len(rows) + 1, 2) if triangle else len(rows) * len(columns)
    execution.report(label, 0, count)
    # A second thread keeps an accelerator's queue full while the first collects its results.
    threads = max(core_count(), len(devices)) if on_cpu else 2 * len(devices)
    for results in thread_map(lambda work: work(), strips(), threads):
        yield from results
        done += len(results)
        execution.report(label, done, count)


class _Panel:
    """Blocks of the right side that are ready on one device, about one centre."""

    def __init__(
        self,
        side: Copies,
        indices: list[np.ndarray],
        size: int,
        dtype: type,
        unit: float,
        device: jax.Device,
    ) -> None:
        self.size, self.dtype, self.device = size, dtype, device
        held, real = np.concatenate(indices), np.float32 if dtype == np.int8 else dtype
        # A median of a few rows: outliers do not move it, and it is exact where rows are equal.
        picked = held[np.linspace(0, len(held) - 1, _CENTRE_ROWS).astype(int)]
        with working_on(device):
            few = _gathered(side[device], picked).astype(real)
            middle = namespace(few).sort(few, axis=0)[_CENTRE_ROWS // 2]
            self.centre, self.scale = jax.device_put((middle, real(1 / unit)), device)
            self.blocks = [(index, self._block(side, index, columns=True)) for index in indices]

    def strip(
        self, reduce: Reduce, side: Copies, index: np.ndarray, skipped: int, beside: Beside
    ) -> list:
        """Reduce the tiles of one block of the left side against all but the first blocks here."""
        tile, found = _compiled(_tile, self.device.platform), []
        with working_on(self.device):
            left = self._block(side, index, columns=False)
            for other, right in self.blocks[skipped:]:
                counts = np.array([len(index), len(other)], np.int32)
                more = (z[self._padded(i)] for z, i in zip(beside, (index, other), strict=False))
                found.append((index, other, tile(reduce, left, right, self.scale, counts, *more)))
            return [(i, j, jax.device_get(queued)) for i, j, queued in found]

    def _block(self, side: Copies, index: np.ndarray, columns: bool) -> Block:
        rows = _gathered(side[self.device], self._padded(index))
        dtype = np.float64 if self.dtype == np.float64 else rows.dtype.newbyteorder("=")
        rows = jax.device_put(rows.astype(dtype, copy=False), self.device)
        ready = _compiled(_ready, self.device.platform)
        return Block(rows, *ready((self.dtype == np.int8, columns), rows, self.centre, self.scale))

    def _padded(self, index: np.ndarray) -> np.ndarray:
        return index[np.arange(self.size).clip(max=len(index) - 1)]


@contextlib.contextmanager
def working_on(device: jax.Device) -> Iterator[None]:
    """Apply the pass's own JAX settings. The caller's would not reach other threads anyway."""
    with jax.set_mesh(None), jax.default_device(device), jax.enable_x64(_has_float64(device)):
        yield


def _ready(kind: tuple[bool, bool], rows: jax.Array, centre: Real, scale: Real) -> tuple:
    exact, columns = kind
    block = integer_block(rows) if exact else float_block(rows, centre, scale, jnp.float32)
    return (as_columns(block) if columns else block)[1:]


def _tile(
    reduce: Reduce, left: Block, right: Block, scale: Real, counts: jax.Array, *beside: jax.Array
) -> chex.ArrayTree:
    place = jnp.arange(len(left.rows), dtype=jnp.int32)
    real = (place[:, None] < counts[0]) & (place[None, :] < counts[1])
    return reduced_tile(lambda *tile: reduce(*tile, *beside), left, right, scale, real)


@functools.cache
def _compiled(function: Callable[..., Any], platform: str) -> Callable[..., Any]:
    options = ONE_CORE_OPTIONS if platform == "cpu" else None
    return jax.jit(function, static_argnums=0, compiler_options=options)


def local_devices(execution: Execution) -> list[jax.Device]:
    """List this host's devices. Each host makes the whole pass, so all get the same result."""
    leave_room_for_torch()
    return local(devices_of(execution)) or jax.local_devices()


def _has_float64(device: jax.Device) -> bool:
    return device.platform != "tpu"


def traced_tile_size() -> int:
    """Return the most rows a side in a tile of a traced pass, whose matmuls use every core."""
    on_cpu = not is_accelerator(local_devices(Execution())[0].platform)
    return _CPU_TRACED_TILE if on_cpu else _ACCELERATOR_TILES[-1]


def _sizes(left: RowGroups, right: RowGroups, on_cpu: bool) -> tuple[int, int]:
    """Choose the rows in a block, and the blocks in a panel."""
    sizes = _CPU_TILES if on_cpu else _ACCELERATOR_TILES
    room = (_CPU_PANEL_VALUES if on_cpu else _ACCELERATOR_PANEL_VALUES) // left.values.shape[1]
    most = max(sum(map(len, side.groups)) for side in (left, right))
    size = next((size for size in sizes if most <= 4 * size), sizes[-1])
    size = min(size, 1 << (max(room, 8).bit_length() - 1))
    return size, min(max(room // size, 1), _MAX_PANEL_BLOCKS)


def _arithmetic(left: chex.Array, right: chex.Array, unit: float) -> type:
    """Choose the type in which two rows are subtracted without loss."""
    # float32 has 24 bits, so it holds integers of two bytes.
    wide = any(a.dtype.itemsize > (2 if a.dtype.kind in "iu" else 4) for a in (left, right))
    if wide or not _FLOAT32_UNITS[0] <= unit <= _FLOAT32_UNITS[1]:
        return np.float64
    return np.int8 if is_exact(left, right) else np.float32


def is_exact(left: chex.Array, right: chex.Array) -> bool:
    """Return whether an int8 matmul gives these rows' squared distances exactly."""
    eight_bits = left.dtype == right.dtype and left.dtype in (np.uint8, np.int8)
    return eight_bits and left.shape[1] <= MAX_EXACT_DIMENSION


def resident(values: chex.Array, execution: Execution) -> chex.Array:
    """Put host rows on an accelerator if they fit with ease, so that blocks are gathered there."""
    device = local_devices(execution)[0]
    if not (isinstance(values, np.ndarray) and is_accelerator(device.platform)):
        return values
    held = values.dtype.isnative and values.itemsize <= (8 if _has_float64(device) else 4)
    if not held or values.nbytes > free_bytes([device]) // 4:
        return values
    with working_on(device):
        return jax.device_put(values, device)


def copies(values: chex.Array, devices: list[jax.Device]) -> Copies:
    """Put a device array whole on each of these devices, however it was sharded. Host rows stay."""
    with working_on(devices[0]):
        stays = not isinstance(values, jax.Array)
        return {device: values if stays else place_on(values, device) for device in devices}


def rows_at(values: chex.Array, index: np.ndarray) -> np.ndarray:
    """Fetch a few rows to the host, in float64."""
    device = local_devices(Execution())[0]
    with working_on(device):
        return np.asarray(_gathered(copies(values, [device])[device], index), np.float64)


def _gathered(values: chex.Array, index: np.ndarray) -> chex.Array:
    if isinstance(values, jax.Array):
        return jnp.take(values, index, axis=0, mode="clip")  # one compiled call, unlike indexing
    return values[index]
