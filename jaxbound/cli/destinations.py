"""Where a command may write, checked before the work so that nothing is lost."""

import argparse
import contextlib
import filecmp
import re
import tempfile
from pathlib import Path

import numpy as np

from jaxbound.data.rows import AnyData
from jaxbound.io.data_files import check_destination, is_data, write_data
from jaxbound.io.formats import load_cells, load_numbers
from jaxbound.io.images import files_under, is_image_name
from jaxbound.io.reading import Reading
from jaxbound.runtime.atomic import check_writable

_INPUTS = ("data", "model", "bounds_from", "training", "condition", "scheduler_config")


def refuse_overwriting(arguments: argparse.Namespace, *outputs: str | None) -> None:
    """Refuse an output that would replace an input or another output, or join an input folder."""
    inputs = filter(None, [*map(vars(arguments).get, _INPUTS), *getattr(arguments, "models", ())])
    taken = [Path(re.sub(r"(?<=\.py):\w+$", "", name)).resolve() for name in inputs]
    for name in filter(None, outputs):
        target = Path(name).resolve()
        for path in taken:
            if target == path or (target.exists() and path.exists() and target.samefile(path)):
                raise ValueError(f"writing {name} would overwrite another file of this command")
            # A folder may link to files elsewhere.
            linked = (
                path.is_dir() and target.exists() and target in map(Path.resolve, files_under(path))
            )
            if linked or path in target.parents:
                raise ValueError(
                    f"writing {name} would overwrite or add to the files of {path}, which this "
                    "command reads; write outside that folder"
                )
        taken.append(target)


def _is_checkpoint(name: str) -> bool:
    from jaxbound.pretrained.checkpoint import CHECKPOINT

    return CHECKPOINT.holds(name)


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def check_checkpoint_out(name: str) -> None:
    check_writable(name)
    if is_data(name) or is_image_name(name):
        raise ValueError(
            f"{name} is named like a data file, and a checkpoint must not overwrite or pass for "
            "one; end its name in .safetensors"
        )
    if _has_content(Path(name)) and not _is_checkpoint(name):
        raise ValueError(
            f"writing {name} would overwrite a file that is not a checkpoint; name another"
        )


def check_rows_out(arguments: argparse.Namespace, *outputs: str | None) -> None:
    """Refuse to write rows over an input or a checkpoint."""
    refuse_overwriting(arguments, *outputs)
    for name in filter(None, outputs):
        if _has_content(Path(name)) and _is_checkpoint(name):
            raise ValueError(f"writing {name} would overwrite a checkpoint; name another file")


def split_files(
    arguments: argparse.Namespace, training: AnyData, held_out: AnyData
) -> dict[str, AnyData]:
    """List the files of a split that are still to be written, with their rows.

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


def _holds(path: Path, rows: AnyData) -> bool:
    """Compare the rows as they are read, since libraries spell one table differently."""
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
