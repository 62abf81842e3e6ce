"""Calling a user's generator in batches, each with a key of its own, and checking its answers."""

import contextlib
import dataclasses
import hashlib
import inspect
import io
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxbound.data.duplicates import chance_of_same, log_arrangements
from jaxbound.data.rows import AnyData, Table
from jaxbound.diffusion.resume import ResumeFolder, equal_but_for_rounding, locked
from jaxbound.runtime.checks import optional_module, real_array
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.files import PathLike
from jaxbound.runtime.storage import fingerprint
from jaxbound.runtime.streams import Stream, keys_at
from jaxbound.tables.raw_table import as_raw_table, is_frame

Generator = Callable[..., AnyData]  # (key, n), or (key, n, condition)

_TRIAL_ROWS = 32  # two small batches come first, so that a faulty function is refused at once
_MOST_ROWS, _VALUES_A_BATCH = 4096, 2**23
_ROWS_COMPARED = 256
_CODED_MODES = ("P", "CMYK", "YCbCr", "1")  # such an image's array is not its colours
_PIXEL_TOLERANCE = 0.1  # in levels of 255, on average
_FALSE_REFUSAL = 1e-9  # the chance that two honest batches are taken for a repeated one


class FunctionCalls:
    """The calls of one function. Batch boundaries depend on the rows' size and on nothing else."""

    def __init__(
        self, function: Generator, source: Stream, execution: Execution, resume: PathLike | None
    ) -> None:
        self.function, self._source, self._execution = function, source, execution
        self.title = getattr(function, "__name__", type(function).__name__)
        self.needs_condition, self.takes_condition = _use_of_conditions(function, self.title)
        differences = "function or key, or the function is not determined by its key"
        run = fingerprint("", [source])
        self._folder = None if resume is None else ResumeFolder(Path(resume), run, differences)
        self.resumes, self._claimed = resume is not None, False
        self._batch_size = execution.block_size
        self._digests: set[bytes] = set()

    def batches(self, start: int, stop: int, condition: np.ndarray | None) -> Iterator[AnyData]:
        """Yield the samples from ``start`` up to ``stop``. ``condition`` has one for each."""
        trial = min(_TRIAL_ROWS, self._batch_size or _TRIAL_ROWS, max(stop // 2, 1))
        first = start
        self._execution.report("Sampling", 0, stop - start)
        with locked(self._folder.path) if self._folder else contextlib.nullcontext():
            while first < stop:
                size = trial if first < 2 * trial else self._batch_size or trial
                last = min(first + size, stop)
                # A function of (key, n) ignores the condition, and is certified as doing so.
                given = condition is not None and self.takes_condition
                own = (condition[first - start : last - start],) if given else ()  # type: ignore[index]
                batch, keep = self._batch(first, last - first, own)
                self._refuse_repeats(batch, own)
                self._batch_size = self._batch_size or _rows_a_batch(batch)
                yield batch
                keep()  # only now has the caller checked it
                self._execution.report("Sampling", last - start, stop - start)
                first = last

    def _batch(
        self, first: int, count: int, condition: tuple[np.ndarray, ...]
    ) -> tuple[AnyData, Callable[[], None]]:
        """Return a kept batch or a new one, and a function that keeps it."""
        asked = fingerprint(repr((count, [c.tolist() for c in condition])))
        folder, name = self._folder, f"part-{first:010d}-{asked[:8]}"
        if folder and self._claimed and (kept := folder.read(name)):
            return _unpacked(*kept), lambda: None
        key = keys_at(self._source, np.array([first]))[0]
        batch = self._checked(self.function(key, count, *condition), count)
        if folder is None:
            return batch, lambda: None
        ending, content = _packed(batch)
        if self._claimed:
            return batch, lambda: folder.write(name, ending, content)
        self._claimed = True
        if folder.is_new():
            return batch, lambda: folder.begin((ending, content))
        # The first batch is always drawn: it shows whether this function filled the folder.
        earlier = _unpacked(*folder.reopen()[0])
        if not _is_same(earlier, _unpacked(ending, io.BytesIO(content))):
            raise folder.another_run()
        return earlier, lambda: None

    def _checked(self, output: Any, count: int) -> AnyData:
        is_sequence = hasattr(output, "__len__") and getattr(output, "ndim", 1) > 0
        if not is_sequence or isinstance(output, str | bytes | dict):
            raise ValueError(
                f"the generator {self.title} returned {type(output).__name__}; it must return an "
                "array, a data frame or a list of images"
            )
        if len(output) != count:
            raise ValueError(
                f"the generator {self.title} was asked for {count:,} rows and returned "
                f"{len(output):,}; it must return n rows, with the rows along the first axis"
            )
        return _copied(output)

    def _refuse_repeats(self, batch: AnyData, condition: tuple[np.ndarray, ...]) -> None:
        """Refuse a batch that equals an earlier one, unless chance explains it."""
        hashes = _row_hashes(batch)
        digest = hashlib.sha256(hashes.tobytes()).digest()
        # Equal conditions may give equal rows, so only the rows within a condition count.
        given = _row_hashes(condition[0]) if condition else np.zeros(len(hashes))
        counts = (np.unique_counts(hashes[given == value]).counts for value in np.unique(given))
        chance = math.prod(chance_of_same(own, log_arrangements(own)) for own in counts)
        if digest in self._digests and chance < _FALSE_REFUSAL:
            raise ValueError(
                f"the generator {self.title} ignores its key: it returned the same rows for two "
                "keys, so its samples are not independent; draw from the key, or seed NumPy with "
                "np.random.default_rng(np.asarray(jax.random.key_data(key)))"
            )
        self._digests.add(digest)


def _copied(output: Any) -> AnyData:
    """Copy a batch, since a function may write each of its batches into one buffer."""
    if is_frame(output):
        table = as_raw_table("samples", output)
        # Reversed twice, since a plain copy shares the columns that Arrow holds.
        backwards = np.arange(len(table))[::-1]
        cells = table.cells.take(backwards).take(backwards).copy()
        return dataclasses.replace(table, cells=cells.reset_index(drop=True))
    if isinstance(output, list | tuple):
        return [_copied(row) for row in output]
    if isinstance(output, Table):
        return output.derived(values=_copied(output.values))
    if hasattr(output, "detach"):
        output = real_array("samples", output)
    return jax.block_until_ready(output.copy()) if hasattr(output, "copy") else output


def _is_same(kept: AnyData, drawn: AnyData) -> bool:
    """Compare two unpacked batches, allowing for the last bits that a GPU need not repeat."""
    if type(kept) is not type(drawn) or len(kept) != len(drawn):
        return False
    if is_frame(kept):
        floats = kept.cells.columns[[kind.kind == "f" for kind in kept.cells.dtypes]]
        if not kept.cells.dtypes.equals(drawn.cells.dtypes):
            return False
        numbers = (table.cells[floats].to_numpy(float, na_value=np.nan) for table in (kept, drawn))
        others = kept.cells.drop(columns=floats).equals(drawn.cells.drop(columns=floats))
        return others and _is_same(*numbers)
    if isinstance(kept, list):
        return all(_is_same(np.array([a]), np.array([b])) for a, b in zip(kept, drawn, strict=True))
    if (kept.shape, kept.dtype) != (drawn.shape, drawn.dtype):
        return False
    if kept.dtype == np.uint8 and kept.ndim > 2:  # a pixel now and then rounds the other way
        return bool(np.abs(kept.astype(np.int16) - drawn).mean() <= _PIXEL_TOLERANCE)
    same = equal_but_for_rounding if kept.dtype.kind == "f" else np.array_equal
    # Each column has its own scale.
    return all(map(same, kept.T, drawn.T)) if kept.ndim == 2 else same(kept, drawn)


def _packed(batch: AnyData) -> tuple[str, bytes]:
    """Return a batch as the ending and the bytes of a file."""
    content = io.BytesIO()
    if is_frame(batch):
        optional_module("pyarrow.parquet", "parquet")
        cells = batch.cells if batch.named else batch.cells.rename(columns=int)
        try:
            return ".parquet", cells.to_parquet(index=False)
        except (ValueError, TypeError, NotImplementedError) as error:
            raise ValueError(
                f"resume keeps frames as Parquet, so each column must be of one type ({error})"
            ) from None
    if isinstance(batch, list | tuple):  # texts, or images of several sizes
        rows = (r.convert("RGB") if getattr(r, "mode", "") in _CODED_MODES else r for r in batch)
        np.savez(content, *(r if isinstance(r, str) else real_array("samples", r) for r in rows))
    else:
        np.savez(content, rows=real_array("samples", batch))
    return ".npz", content.getvalue()


def _unpacked(ending: str, content: io.BytesIO) -> AnyData:
    if ending == ".parquet":
        table = optional_module("pyarrow.parquet", "parquet").read_table(content)
        return as_raw_table("samples", table.to_pandas())
    with np.load(content) as arrays:
        if "rows" in arrays:
            return arrays["rows"]
        return [row if row.ndim else row.item() for row in arrays.values()]


def _use_of_conditions(function: Generator, title: str) -> tuple[bool, bool]:
    """Tell whether the function needs a condition, and whether it takes one."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # a built-in, whose signature is unknown
        return False, False
    last = {}  # the parameter that the last of 2 or of 3 arguments would fill
    for count in (2, 3):
        with contextlib.suppress(TypeError):
            last[count] = signature.parameters[[*signature.bind(*range(count)).arguments][-1]]
    if not last:
        raise ValueError(f"the generator {title} must take (key, n), or (key, n, condition)")
    # A third parameter with a value of its own is a setting, such as steps=8.
    takes = 3 in last and (last[3].default is None or last[3].default is signature.empty)
    return 2 not in last, takes


def _rows_a_batch(batch: AnyData) -> int:
    """Choose a batch size: a power of two, so that a jitted function compiles few shapes."""
    values = batch.shape[1] if is_frame(batch) else _as_array(batch[0]).size
    rows = max(_VALUES_A_BATCH // max(values, 1), 1)
    return min(_MOST_ROWS, 1 << (rows.bit_length() - 1))


def _as_array(row: Any) -> np.ndarray:
    return real_array("samples", row) if hasattr(row, "detach") else np.asarray(row)


def _row_hashes(batch: AnyData) -> np.ndarray:
    """Hash the first rows, whatever their type."""
    if is_frame(batch):
        rows = batch.cells.iloc[:_ROWS_COMPARED].to_numpy(object)
    else:
        rows = batch[:_ROWS_COMPARED] if hasattr(batch, "ndim") else [*batch][:_ROWS_COMPARED]
    arrays = map(_as_array, np.asarray(rows) if hasattr(rows, "ndim") else rows)
    contents = (repr(a.tolist()).encode() if a.dtype == object else a.tobytes() for a in arrays)
    return np.frombuffer(b"".join(hashlib.sha256(c).digest()[:8] for c in contents), np.uint64)
