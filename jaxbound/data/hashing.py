"""A 64-bit hash of each row's values: the same for any dtype, on the host and on a device."""

import chex
import jax
import numpy as np

from jaxbound.runtime.chunks import chunks

_NEGATIVE_ZERO = np.uint32(2**31)
_EXACT_INTEGERS = 2**24  # in float32
_CACHE_FRACTION = 16  # of a chunk, so that the temporary arrays stay in the CPU's cache


def host_view(rows: chex.Array) -> chex.Array:
    """A NumPy view of a JAX array that is in the host's memory anyway; other arrays as they are."""
    if isinstance(rows, jax.Array) and [device.platform for device in rows.devices()] == ["cpu"]:
        return np.asarray(rows)
    return rows


def row_hashes(rows: chex.Array) -> np.ndarray:
    """Equal rows get equal hashes. A device sends only the hashes, if float32 holds its values."""
    odd = np.random.default_rng(0).integers(2**64, size=(3, rows.shape[1]), dtype=np.uint64) | 1
    if isinstance(rows, jax.Array) and _fits_float32(rows):
        return _joined(np.asarray(_device_lanes(rows, odd.astype(np.uint32))))
    fraction = 1 if isinstance(rows, jax.Array) else _CACHE_FRACTION
    parts, narrow = chunks(len(rows), fraction * rows.shape[1]), odd.astype(np.uint32)
    return np.concatenate([_host_hashes(np.asarray(rows[part]), narrow, odd) for part in parts])


def _fits_float32(rows: jax.Array) -> bool:
    if rows.dtype.itemsize < 4 or rows.dtype == np.float32:
        return True
    return rows.dtype.kind in "iu" and max(-int(rows.min()), int(rows.max())) <= _EXACT_INTEGERS


def _lanes(rows: chex.Array, odd: chex.Array) -> tuple[chex.Array, chex.Array]:
    """Two 32-bit sums over the values rounded to float32. It runs in NumPy and in JAX alike."""
    bits = rows.astype(np.float32).view(np.uint32)
    bits = bits * (bits != _NEGATIVE_ZERO).astype(np.uint32)
    bits = (bits ^ (bits >> 16)) * odd[0][None]
    first, second = (bits ^ (bits >> 15)) * odd[1][None], (bits ^ (bits >> 11)) * odd[2][None]
    return first.sum(axis=1, dtype=np.uint32), second.sum(axis=1, dtype=np.uint32)


_device_lanes = jax.jit(_lanes)


def _joined(lanes: np.ndarray) -> np.ndarray:
    return (lanes[0].astype(np.uint64) << 32) | lanes[1]


def _host_hashes(rows: np.ndarray, narrow: np.ndarray, odd: np.ndarray) -> np.ndarray:
    """Rows that float32 cannot hold are hashed in float64. No row of a narrow type equals them."""
    with np.errstate(over="ignore"):
        rounded = rows.astype(np.float32, copy=False)
    wide = np.zeros(len(rows), bool) if rounded is rows else (rounded != rows).any(axis=1)
    hashes = np.empty(len(rows), np.uint64)
    hashes[~wide] = _joined(np.stack(_lanes(rounded[~wide], narrow)))
    bits = (rows[wide].astype(np.float64, copy=False) + 0.0).view(np.uint64)  # −0.0 becomes 0.0
    bits = (bits ^ (bits >> 32)) * odd[0]
    hashes[wide] = (bits ^ (bits >> 32)) @ odd[1]
    return hashes
