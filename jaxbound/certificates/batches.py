"""Calling a user's generator in batches, each with a key of its own, and checking its answers."""

import hashlib
import inspect
import io
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxbound.data.duplicates import chance_of_same, log_arrangements
from jaxbound.data.rows import AnyData
from jaxbound.diffusion.resume import ResumeFolder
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
_FALSE_REFUSAL = 1e-9  # the chance that two honest batches are taken for a repeated one


class FunctionCalls:
    """The calls of one function. Batch boundaries depend on the rows' size and on nothing else."""

    def __init__(
        self, function: Generator, source: Stream, execution: Execution, resume: PathLike | None
    ) -> None:
        self.function, self._source, self._execution = function, source, execution
        self.title = getattr(function, "__name__", type(function).__name__)
        self.needs_condition, self.takes_condition = _use_of_conditions(function, self.title)
        self._resume = resume
        self._folder: ResumeFolder | None = None
        self._batch_size = execution.block_size
        self._digests: set[bytes] = set()

    def batches(self, start: int, stop: int, condition: np.ndarray | None) -> Iterator[AnyData]:
        """Yield the samples from ``start`` up to ``stop``. ``condition`` has one for each."""
        trial = min(_TRIAL_ROWS, self._batch_size or _TRIAL_ROWS, max(stop // 2, 1))
        first = start
        self._execution.report("Sampling", 0, stop - start)
        while first < stop:
            size = trial if first < 2 * trial else self._batch_size or trial
            last = min(first + size, stop)
            # A function of (key, n) ignores the condition, and is certified as doing so.
            given = condition is not None and self.takes_condition
            own = (condition[first - start : last - start],) if given else ()  # type: ignore[index]
            batch = self._batch(first, last - first, own)
            self._batch_size = self._batch_size or _rows_a_batch(batch)
            yield batch
            self._execution.report("Sampling", last - start, stop - start)
            first = last

    def _batch(self, first: int, count: int, condition: tuple[np.ndarray, ...]) -> AnyData:
        name = f"{first:010d}-{fingerprint(repr((count, [c.tolist() for c in condition])))[:8]}"
        if self._folder and (kept := self._folder.read(name)):
            return _unpacked(*kept)
        key = keys_at(self._source, np.array([first]))[0]
        batch = self._checked(self.function(key, count, *condition), count)
        digest = self._refuse_repeats(batch, condition)
        if self._folder:
            self._folder.write(name, *_packed(batch))
        elif self._resume is not None:
            # The first batch is always drawn: it shows whether this function filled the folder.
            self._folder = ResumeFolder(Path(self._resume), fingerprint("", [digest, self._source]))
            self._folder.claim("function or key, or the function is not determined by its key")
        return batch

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
        if is_frame(output):
            return as_raw_table("samples", output)
        if hasattr(output, "detach"):
            output = real_array("samples", output)
        # Copied, since a function may write each batch into one buffer.
        return output.copy() if isinstance(output, np.ndarray) else output

    def _refuse_repeats(self, batch: AnyData, condition: tuple[np.ndarray, ...]) -> bytes:
        """Refuse a batch that equals an earlier one, unless chance explains it. Return its hash."""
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
        return digest


def _packed(batch: AnyData) -> tuple[str, bytes]:
    """Return a batch as the ending and the bytes of a file."""
    content = io.BytesIO()
    if is_frame(batch):
        optional_module("pyarrow.parquet", "parquet")
        cells = batch.cells if batch.named else batch.cells.rename(columns=int)
        return ".parquet", cells.to_parquet(index=False)
    if isinstance(batch, list | tuple):  # texts, or images of several sizes
        np.savez(content, *(row if isinstance(row, str) else _numbers(row) for row in batch))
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


def _numbers(row: AnyData) -> np.ndarray:
    if getattr(row, "mode", None) in ("P", "CMYK", "YCbCr", "1"):  # its array is not its colours
        row = row.convert("RGB")
    return real_array("samples", row)


def _use_of_conditions(function: Generator, title: str) -> tuple[bool, bool]:
    """Tell whether the function needs a condition, and whether it takes one."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # a built-in, whose signature is unknown
        return False, False

    def bound(count: int) -> list[str]:
        try:
            return [*signature.bind(*range(count)).arguments]
        except TypeError:
            return []

    plain, conditional = bound(2), bound(3)
    if not (plain or conditional):
        raise ValueError(
            f"the generator {title} must take (key, n), or (key, n, condition), and return n rows"
        )
    if not conditional:
        return False, False
    # A third parameter with a value of its own is a setting, such as steps=8.
    default = signature.parameters[conditional[-1]].default
    return not plain, default is None or default is inspect.Parameter.empty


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
