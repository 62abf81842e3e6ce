"""Where a command may write, checked before the work so that nothing is lost."""

import argparse
import re
from pathlib import Path

from jaxbound.io.data_files import is_data
from jaxbound.io.images import files_under, is_image_name
from jaxbound.runtime.atomic import check_writable

_INPUTS = ("data", "model", "bounds_from", "training", "scheduler_config")
_INPUTS_OR_COLUMNS = ("condition", "groups", "training_groups")


def refuse_overwriting(arguments: argparse.Namespace, *outputs: str | None) -> None:
    """Refuse an output that would replace an input or another output, or join an input folder."""
    given = map(vars(arguments).get, (*_INPUTS, *_INPUTS_OR_COLUMNS))
    inputs = filter(None, [*given, *getattr(arguments, "models", ())])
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


def has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def check_table_out(name: str | None) -> None:
    """Refuse a wrong ending. "--table b.csv" may have been meant as a flag and a second model."""
    if name is None:
        return
    from jaxbound.views.frames import check_table

    check_table(name)
    if is_data(name) and has_content(Path(name)):
        with Path(name).open("rb") as file:
            if not file.readline(2**16).startswith(b"model,"):
                raise ValueError(f"{name} exists and is no table of results; write somewhere else")


def check_checkpoint_out(name: str) -> None:
    check_writable(name)
    if is_data(name) or is_image_name(name):
        raise ValueError(
            f"{name} is named like a data file, and a checkpoint must not overwrite or pass for "
            "one; end its name in .safetensors"
        )
    if has_content(Path(name)) and not _is_checkpoint(name):
        raise ValueError(
            f"writing {name} would overwrite a file that is not a checkpoint; name another"
        )


def check_rows_out(arguments: argparse.Namespace, *outputs: str | None) -> None:
    """Refuse to write rows over an input or a checkpoint."""
    refuse_overwriting(arguments, *outputs)
    for name in filter(None, outputs):
        if has_content(Path(name)) and _is_checkpoint(name):
            raise ValueError(f"writing {name} would overwrite a checkpoint; name another file")
