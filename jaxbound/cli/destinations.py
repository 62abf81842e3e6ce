"""Where train, sample and split may write, checked before the work so that nothing is lost."""

import argparse
import contextlib
import filecmp
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxbound.cli.outcome import refuse_overwriting
from jaxbound.io.data_files import check_destination, is_data, write_data
from jaxbound.io.formats import load_cells, load_numbers
from jaxbound.io.images import is_image_name
from jaxbound.io.reading import Reading
from jaxbound.pretrained.checkpoint import CHECKPOINT
from jaxbound.runtime.atomic import check_writable


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def check_checkpoint_out(name: str) -> None:
    check_writable(name)
    if is_data(name) or is_image_name(name):
        raise ValueError(
            f"{name} is named like a data file, and a checkpoint must not overwrite or pass for "
            "one; end its name in .safetensors"
        )
    if _has_content(Path(name)) and not CHECKPOINT.holds(name):
        raise ValueError(
            f"writing {name} would overwrite a file that is not a checkpoint; name another"
        )


def check_rows_out(outputs: Sequence[str | None], inputs: Sequence[str | None]) -> None:
    """Rows may replace neither an input nor a checkpoint."""
    refuse_overwriting(outputs, inputs)
    for name in filter(None, outputs):
        if _has_content(Path(name)) and CHECKPOINT.holds(name):
            raise ValueError(f"writing {name} would overwrite a checkpoint; name another file")


def split_files(arguments: argparse.Namespace, training: Any, held_out: Any) -> dict[str, Any]:
    """The files of a split that are still to be written, with their rows.

    A file that holds other rows is never replaced: an earlier model may have been trained on
    these rows, and could be certified only on those.
    """
    files = {}
    for name, rows in ((arguments.training_out, training), (arguments.holdout_out, held_out)):
        if name is None:
            continue
        check_destination(name, rows.shape[1:])
        if not _has_content(Path(name)):
            files[name] = rows
        elif not _holds(Path(name), rows):
            raise ValueError(
                f"{name} holds other rows, which an earlier model may depend on, and writing it "
                "would overwrite them; name another file, or delete this one"
            )
    return files


def _holds(path: Path, rows: Any) -> bool:
    """Compared as they are read, since versions and libraries spell one table differently."""
    with tempfile.TemporaryDirectory() as folder:
        fresh = Path(folder, f"rows{path.suffix}")
        write_data(fresh, rows)
        if filecmp.cmp(path, fresh, shallow=False):
            return True
        with contextlib.suppress(ValueError):
            old, new = (load_numbers(file, Reading()) for file in (path, fresh))
            return old.columns == new.columns and np.array_equal(old, new)
        with contextlib.suppress(ValueError):
            return load_cells(path, Reading()).cells.equals(load_cells(fresh, Reading()).cells)
    return False
