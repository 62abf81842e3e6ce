"""A function's batches, kept in a folder so that an interrupted run can go on."""

import zipfile
from pathlib import Path

import numpy as np

from jaxbound.data.rows import AnyData
from jaxbound.runtime.atomic import PathLike, atomic_path
from jaxbound.runtime.checks import optional_module, real_array
from jaxbound.runtime.digest import fingerprint
from jaxbound.tables.raw_table import as_raw_table, is_frame


class KeptBatches:
    """Each batch is ``batch-RUN-FIRST-CALL``, as ``.npz`` for arrays or ``.parquet`` for frames."""

    def __init__(self, folder: PathLike) -> None:
        self._folder, self._run = Path(folder), ""

    def claim(self, identity: bytes) -> None:
        """Make the folder this run's, or check that it is."""
        self._run = fingerprint("", [identity])[:16]
        if self._folder.is_file():
            raise ValueError(f"resume: {self._folder} is a file; name a folder")
        self._folder.mkdir(parents=True, exist_ok=True)
        if any(not path.match(f"batch-{self._run}-*") for path in self._folder.glob("[!.]*")):
            raise ValueError(
                f"resume: {self._folder} holds other files, or belongs to a run whose first "
                "samples differ: another function or key, or a function that is not determined by "
                "its key; repeat that run, or name a new folder"
            )

    def read(self, first: int, count: int, condition: tuple[np.ndarray, ...]) -> AnyData | None:
        """Return the batch of this call, if it was kept."""
        path = self._path(first, count, condition)
        try:
            if (frame := path.with_suffix(".parquet")).exists():
                parquet = optional_module("pyarrow.parquet", "parquet")
                table = parquet.read_table(frame, page_checksum_verification=True)
                return as_raw_table("samples", table.to_pandas())
            if not path.exists():
                return None
            with np.load(path) as arrays:
                if "rows" in arrays:
                    return arrays["rows"]
                rows = (arrays[f"arr_{row}"] for row in range(count))
                return [row if row.ndim else row.item() for row in rows]
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise ValueError(
                f"resume: {path.with_suffix('.*')} is damaged ({error}); delete it"
            ) from None

    def write(self, first: int, condition: tuple[np.ndarray, ...], batch: AnyData) -> None:
        """Keep one batch, whole or not at all."""
        path = self._path(first, len(batch), condition)
        if is_frame(batch):
            optional_module("pyarrow.parquet", "parquet")
            cells = batch.cells if batch.named else batch.cells.rename(columns=int)
            with atomic_path(path.with_suffix(".parquet")) as temporary:
                cells.to_parquet(temporary, index=False, write_page_checksum=True)
            return
        with atomic_path(path) as temporary:
            if isinstance(batch, list | tuple):  # texts, or images of several sizes
                np.savez(temporary, *(r if isinstance(r, str) else _numbers(r) for r in batch))
            else:
                np.savez(temporary, rows=real_array("samples", batch))

    def _path(self, first: int, count: int, condition: tuple[np.ndarray, ...]) -> Path:
        call = fingerprint(repr((count, [c.tolist() for c in condition])))
        return self._folder / f"batch-{self._run}-{first:010d}-{call[:8]}.npz"


def _numbers(row: AnyData) -> np.ndarray:
    if getattr(row, "mode", None) in ("P", "CMYK", "YCbCr", "1"):  # its array is not its colours
        row = row.convert("RGB")
    return real_array("samples", row)
