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
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxbound.runtime.batching import ONE_CORE_OPTIONS
from jaxbound.runtime.devices import (
    free_bytes,
    is_accelerator,
    leave_room_for_torch,
    local,
    place_on,
)
from jaxbound.runtime.execution import Execution, devices_of
from jaxbound.runtime.host import core_count, thread_map
from jaxbound.stats.interval import summing_error

Reduce = Callable[..., chex.ArrayTree]  # of a tile and its mask, at least
Beside = tuple[np.ndarray, np.ndarray]

MAX_EXACT_DIMENSION = 2**15  # 255² times this still fits in an int32
_MAX_DIRECT_DIMENSION = 8  # up to here, differences cost no more than a matmul
TOLERANCE = 2e-4  # of each squared distance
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
    return 2 * summing_error(dimension) / TOLERANCE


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
        # Without a precision of its own, it would follow a global preset for floats.
        options: dict[str, Any] = {"precision": "default", "preferred_element_type": jnp.int32}
        products = jnp.matmul(left.operand, right.operand, **options)
        exact = (norms - 2 * products).astype(jnp.float32)
        return reduce(exact * jnp.square(scale).astype(jnp.float32), real)
    if left.rows.shape[1] <= _MAX_DIRECT_DIMENSION:
        columns = zip(left.rows.T, right.rows.T, strict=True)
        parts = [_offsets(a[:, None], b[None, :], scale, norms.dtype) ** 2 for a, b in columns]
        return reduce(sum(parts[1:], parts[0]), real)
    squared = norms - 2 * jnp.matmul(left.operand, right.operand, precision="highest")
    lost = lost_below(left.rows.shape[1])
    # One quick pass clears most tiles, which are then reduced without a copy. Overflow never does.
    return jax.lax.cond(
        jnp.all(squared.min(axis=1) > lost * (left.norms + right.norms.max())),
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

    def is_kept(squared: jax.Array, a_norms: chex.Array, b_norms: chex.Array) -> jax.Array:
        return squared >= threshold * (a_norms[:, None] + b_norms[None, :])  # NaN is not

    def last(lost: jax.Array) -> jax.Array:
        return jnp.max(jnp.where(lost, columns[None, :], -1), axis=1)

    def about(block: Block, anchors: jax.Array) -> tuple[chex.Array, jax.Array]:
        offsets = _offsets(block.rows, jnp.asarray(right.rows)[anchors], scale, dtype)
        return offsets, jnp.sum(offsets * offsets, axis=1)

    # The rows of a tight cluster agree on an anchor, and centred on it they keep their digits.
    lost = real & ~is_kept(squared, left.norms, right.norms)
    anchors = last(lost)
    column_anchors = jnp.max(jnp.where(lost, anchors[:, None], -1), axis=0)
    (a, a_norms), (b, b_norms) = about(left, anchors), about(right, column_anchors)
    shared = anchors[:, None] == column_anchors[None, :]
    # Where either row equals the anchor, as collapsed samples do, their product is 0.
    both_moved = (a_norms > 0)[:, None] & (b_norms > 0)[None, :]
    crowded = jnp.sum(lost & shared & both_moved, axis=1, dtype=dtype).max() > _ROUNDS_A_MATMUL

    def recentred(products: chex.Numeric, known: chex.Array) -> jax.Array:
        again = a_norms[:, None] + b_norms[None, :] - 2 * products
        mended = jnp.where(shared & known & is_kept(again, a_norms, b_norms), again, -1)
        return jnp.where(lost, mended, jnp.where(real, squared, 0))  # −1 marks what is still lost

    def by_matmul(_: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        return recentred(jnp.matmul(a, b.T, precision="highest"), np.True_), jnp.array(False)

    def by_differences(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        tile, pending = state
        place = rows, jnp.where(pending >= 0, pending, len(columns))
        tile = tile.at[place].set(about(left, pending)[1], mode="drop", unique_indices=True)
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


class _Panel(NamedTuple):
    """Blocks that are ready on one device, about one centre."""

    device: jax.Device
    centre: jax.Array
    scale: jax.Array
    blocks: list[Block]


def tiles(
    reduce: Reduce,
    left: RowGroups,
    right: RowGroups | None,
    unit: float,
    execution: Execution,
    label: str,
    beside: Beside | None = None,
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
    sweep = _Sweep(reduce, left, right, unit, execution, beside)
    done, count = 0, sweep.count
    execution.report(label, 0, count)
    for results in thread_map(lambda work: work(), sweep.strips(), sweep.threads):
        yield from results
        done += len(results)
        execution.report(label, done, count)


class _Sweep:
    """The plan of one pass. A *strip* is one block of the left side against one panel."""

    def __init__(
        self,
        reduce: Reduce,
        left: RowGroups,
        right: RowGroups | None,
        unit: float,
        execution: Execution,
        beside: Beside | None,
    ) -> None:
        self.reduce, self.unit, self.triangle = reduce, unit, right is None
        self.beside = beside
        right = right or left
        self.devices = local_devices(execution)
        on_cpu = not is_accelerator(self.devices[0].platform)
        # A second thread keeps an accelerator's queue full while the first collects its results.
        self.threads = max(core_count(), len(self.devices)) if on_cpu else 2 * len(self.devices)
        self.size, self.panel_blocks = _sizes(left, right, on_cpu)
        self.dtype = _arithmetic(left.values, right.values, unit)
        self.origin = None
        if self.dtype == np.float64 and not _has_float64(self.devices[0]):
            self.dtype, self.origin = np.float32, rows_at(left.values, np.zeros(1, int))
        self.left_blocks = left.blocks(self.size)
        self.right_blocks = self.left_blocks if self.triangle else right.blocks(self.size)
        self.left = _spread(left.values, execution)
        self.right = self.left if self.triangle else _spread(right.values, execution)

    @property
    def count(self) -> int:
        rows, columns = len(self.left_blocks), len(self.right_blocks)
        return rows * (rows + 1) // 2 if self.triangle else rows * columns

    def strips(self) -> Iterator[Callable[[], list]]:
        devices = itertools.cycle(self.devices)
        for first in range(0, len(self.right_blocks), self.panel_blocks):
            indices = self.right_blocks[first : first + self.panel_blocks]
            panel_on = functools.cache(functools.partial(self._panel, indices))
            rows = self.left_blocks[: first + len(indices)] if self.triangle else self.left_blocks
            for number, index in enumerate(rows):
                skipped = max(0, number - first) if self.triangle else 0
                panel = panel_on(next(devices))
                panel = panel._replace(blocks=panel.blocks[skipped:])
                yield functools.partial(self._strip, index, panel, indices[skipped:])

    def _panel(self, indices: list[np.ndarray], device: jax.Device) -> _Panel:
        values, held = self.right[device], np.concatenate(indices)
        real = np.float32 if self.dtype == np.int8 else self.dtype
        with working_on(device):
            # A median of a few rows: outliers do not move it, and it is exact where rows are equal.
            few = self._rows(values, held[np.linspace(0, len(held) - 1, _CENTRE_ROWS).astype(int)])
            middle = few.__array_namespace__().sort(few.astype(real), axis=0)[_CENTRE_ROWS // 2]
            factor = real(1 / self.unit if self.origin is None else 1)
            centre, scale = jax.device_put((middle, factor), device)
            panel = _Panel(device, centre, scale, [])
            blocks = [self._block(values, index, panel, columns=True) for index in indices]
        return panel._replace(blocks=blocks)

    def _block(self, values: chex.Array, index: np.ndarray, panel: _Panel, columns: bool) -> Block:
        rows = self._rows(values, self._padded(index))
        dtype = np.float64 if self.dtype == np.float64 else rows.dtype.newbyteorder("=")
        rows = jax.device_put(rows.astype(dtype, copy=False), panel.device)
        ready = _compiled(_ready, panel.device.platform)
        return Block(
            rows, *ready((self.dtype == np.int8, columns), rows, panel.centre, panel.scale)
        )

    def _rows(self, values: chex.Array, index: np.ndarray) -> chex.Array:
        """Gather rows. For a device without float64, the host centres and scales them first."""
        rows = _gathered(values, index)
        if self.origin is None:
            return rows
        return ((np.asarray(rows, np.float64) - self.origin) / self.unit).astype(np.float32)

    def _padded(self, index: np.ndarray) -> np.ndarray:
        return index[np.arange(self.size).clip(max=len(index) - 1)]

    def _beside(self, index: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, ...]:
        if self.beside is None:
            return ()
        return self.beside[0][self._padded(index)], self.beside[1][self._padded(other)]

    def _strip(self, index: np.ndarray, panel: _Panel, others: list[np.ndarray]) -> list:
        tile = _compiled(_tile, panel.device.platform)
        with working_on(panel.device):
            left = self._block(self.left[panel.device], index, panel, columns=False)
            counts = np.array([(len(index), len(other)) for other in others], np.int32)
            queued = [
                tile(self.reduce, left, right, panel.scale, count, *self._beside(index, other))
                for right, count, other in zip(panel.blocks, counts, others, strict=True)
            ]
            return [*zip(itertools.repeat(index), others, jax.device_get(queued))]


@contextlib.contextmanager
def working_on(device: jax.Device) -> Iterator[None]:
    """Apply the pass's own JAX settings. The caller's would not reach other threads anyway."""
    with jax.set_mesh(None), jax.default_device(device), jax.enable_x64(_has_float64(device)):
        yield


def _ready(
    kind: tuple[bool, bool], rows: jax.Array, centre: jax.Array, scale: jax.Array
) -> tuple[chex.Array, chex.Array]:
    exact, columns = kind
    block = integer_block(rows) if exact else float_block(rows, centre, scale, jnp.float32)
    return (as_columns(block) if columns else block)[1:]


def _tile(
    reduce: Reduce,
    left: Block,
    right: Block,
    scale: jax.Array,
    counts: jax.Array,
    *beside: jax.Array,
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


def on_device(values: chex.Array, device: jax.Device) -> chex.Array:
    """Put a device array whole on one device, however it was sharded. Host arrays stay."""
    if not isinstance(values, jax.Array):
        return values
    with working_on(device):
        return place_on(values, device)


def rows_at(values: chex.Array, index: np.ndarray) -> np.ndarray:
    """Fetch a few rows to the host, in float64."""
    device = local_devices(Execution())[0]
    with working_on(device):
        return np.asarray(jax.device_get(_gathered(on_device(values, device), index)), np.float64)


def _gathered(values: chex.Array, index: np.ndarray) -> chex.Array:
    if isinstance(values, jax.Array):
        return jnp.take(values, index, axis=0, mode="clip")  # one compiled call, unlike indexing
    return values[index]


def _spread(values: chex.Array, execution: Execution) -> dict[jax.Device, chex.Array]:
    devices = local_devices(execution)
    first = on_device(resident(values, execution), devices[0])
    return {device: on_device(first, device) for device in devices}
