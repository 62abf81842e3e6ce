"""NumPy's .npy and .npz. Sizes are checked from the header first, and pickles are never loaded."""

import math
import zipfile
from typing import IO, NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.lib import format as npy

from jaxbound.io.images import ZIP_ERRORS
from jaxbound.io.input_files import InputFile
from jaxbound.io.reading import Reading
from jaxbound.runtime.limits import check_size
from jaxbound.tables.names import column_names
from jaxbound.tables.raw_table import RawTable, raw_table_of

_MAX_DEFLATE_RATIO = 1032
_MAX_HEADER_BYTES = 2**20  # NumPy's own limit stops at some 500 named columns


class StoredArray(NamedTuple):
    """Numbers of any shape, which may still hold NaN."""

    values: np.ndarray
    notes: tuple[str, ...]


def read_array(file: InputFile, reading: Reading) -> StoredArray | RawTable:
    with file.open() as stream:
        if file.suffix == ".npy":
            return _chosen(_load(stream, file.size), reading)
        try:
            with zipfile.ZipFile(stream) as archive:
                member = _member(archive, reading)
                with archive.open(member) as packed:
                    size = min(member.file_size, _MAX_DEFLATE_RATIO * file.size)
                    return _chosen(_load(packed, size), reading)
        except ZIP_ERRORS as error:
            raise ValueError(f"it is truncated, or is not an .npz file ({error})") from None


def _member(archive: zipfile.ZipFile, reading: Reading) -> zipfile.ZipInfo:
    members = {item.filename.removesuffix(".npy"): item for item in archive.infolist()}
    if reading.array in members:
        reading.fitted.add("array")
        return members[reading.array]
    # np.savez calls an array that was given no name arr_0: the option is then for another file.
    if len(members) == 1 and (reading.array is None or "arr_0" in members):
        return next(iter(members.values()))
    absent = f"no array {reading.array!r}, but " if reading.array else ""
    raise ValueError(f"it holds {absent}the arrays {list(members)}; choose one with --array")


def _load(file: IO[bytes], size: int) -> np.ndarray:
    try:
        first_version = npy.read_magic(file) == (1, 0)
        # Version 3 differs from 2 only in how names are spelled, which does not change a size.
        read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(file, max_header_size=_MAX_HEADER_BYTES)
    except Exception as error:  # NumPy's header parser raises many kinds
        raise ValueError(f"it is truncated, or is not a NumPy array ({error})") from None
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which are never loaded; save plain numbers")
    promised, held = math.prod(shape) * dtype.itemsize, size - file.tell()
    if promised > held:
        raise ValueError(
            f"it is truncated: its header promises shape {shape}, {promised:,} bytes, and the "
            f"file holds {held:,}"
        )
    if not shape:
        raise ValueError("it holds one number, not rows")
    check_size("the array", shape)
    file.seek(0)
    return npy.read_array(file, allow_pickle=False, max_header_size=_MAX_HEADER_BYTES)


def _chosen(values: np.ndarray, reading: Reading) -> StoredArray | RawTable:
    notes: tuple[str, ...] = ()
    if fields := values.dtype.names:
        names = [fields[p] for p in reading.select(column_names(values), len(fields))]
        return raw_table_of("the array", values[names])
    if values.dtype == "V2":  # NumPy has no name for bfloat16, the only such type that JAX has
        values = values.view(jnp.bfloat16).astype(np.float32)
        notes += ("its untyped 2-byte values were read as bfloat16, which NumPy saves so",)
    if reading.columns is not None:
        if values.ndim > 2 or (values.ndim == 1 and len(reading.columns) > 1):
            raise ValueError(f"--columns needs a table, and this array has shape {values.shape}")
        positions = reading.select(None, math.prod(values.shape[1:]))
        values = values[:, positions] if values.ndim == 2 else values
    if values.dtype.kind in "UM" and values.ndim <= 2:
        return raw_table_of("the array", values)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"it must hold real numbers, got {values.dtype}; convert it first")
    return StoredArray(values, notes)
