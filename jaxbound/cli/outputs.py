"""The one rule for what a command may write.

A file is replaced only with the same contents, or if it is jaxbound's own page, record, table or
plot, or with --overwrite. An input is never replaced.
"""

import argparse
import contextlib
import filecmp
import itertools
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from jaxbound.cli.flags import OUTPUTS, flag
from jaxbound.cli.reading import FILES, LABELS, given
from jaxbound.diffusion.resume import is_resume_file, locked
from jaxbound.io.data_files import load_rows, read_table
from jaxbound.io.images import files_under, is_image_name
from jaxbound.io.reading import Reading, is_data
from jaxbound.io.writers import RESULT_SUFFIXES, check_destination, is_result_table
from jaxbound.runtime.files import as_private_as, atomic_path, check_writable, has_content
from jaxbound.runtime.plots import check_plot, is_own_plot
from jaxbound.runtime.progress import note
from jaxbound.runtime.storage import fingerprint
from jaxbound.training.checkpoint import CHECKPOINT

Writer = Callable[[Path], object]

_INPUTS = (*FILES, *LABELS, "model", "scheduler_config")
_NO_SETTINGS = (*_INPUTS, *OUTPUTS, "resume", "quiet", "overwrite")
_MOST_BYTES = 2**27  # no result is larger, so a larger file need not be read
_PRIVATE = os.stat_result((0o600, *[0] * 9))


def _is_page(content: bytes, ending: str) -> bool:
    return b"<title>jaxbound report</title>" in content[:1024]


def _is_record(content: bytes, ending: str) -> bool:
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        record = json.loads(content)
        return bool(record["versions"]["jaxbound"]) and "seed" in record
    return False


# For each flag that takes a result: the check of its name, and how jaxbound's own is known.
_RESULTS = {
    "html": (check_writable, _is_page),
    "json": (check_writable, _is_record),
    "table": (lambda path: check_writable(path, RESULT_SUFFIXES), is_result_table),
    "plot": (check_plot, is_own_plot),
}


@contextlib.contextmanager
def guarding_outputs(arguments: argparse.Namespace) -> Iterator[None]:
    """Refuse the outputs that can be refused before the work, and protect the others during it."""
    refuse_inputs(arguments)
    for option, (check, is_own) in _RESULTS.items():
        for path in map(Path, given(arguments, option)):
            check(path)
            if _is_protected(arguments, path):
                small = path.stat().st_size < _MOST_BYTES
                if not (small and is_own(path.read_bytes(), path.suffix.lower())):
                    raise _refusal(path, f"is not a result of jaxbound's {flag(option)}")
    folder = resume_folder(arguments)
    with (
        locked(folder, "command") if folder else contextlib.nullcontext(),
        as_private_as(_real_sources(arguments)),
    ):
        yield


def resume_folder(arguments: argparse.Namespace) -> Path | None:
    """Return the folder that keeps a command's unfinished samples."""
    name = vars(arguments).get("resume")
    if arguments.command == "sample":
        return Path(name or f"{arguments.out}.parts")
    return Path(name) if name and arguments.command != "train" else None


def refuse_inputs(arguments: argparse.Namespace, further: Sequence[str] = ()) -> None:
    """Refuse an output that would replace an input or another output, or join an input folder."""
    folder, inputs = resume_folder(arguments), given(arguments, *_INPUTS)
    taken = [Path(re.sub(r"(?<=\.py):\w+$", "", name)).resolve() for name in inputs]
    for name in (*given(arguments, *OUTPUTS, "resume"), *further):
        target = Path(name).resolve()
        if name != vars(arguments).get("resume"):
            check_writable(name)
        if folder and folder.resolve() in target.parents and is_resume_file(target):
            raise ValueError(f"{folder} keeps a file of its own as {name}; name another")
        for path in taken:
            if target == path or (target.exists() and path.exists() and target.samefile(path)):
                raise ValueError(f"writing {name} would overwrite another file of this command")
            # A folder may link to files elsewhere.
            files = files_under(path) if path.is_dir() and target.exists() else ()
            if path in target.parents or any(target == (path / n).resolve() for n in files):
                raise ValueError(
                    f"writing {name} would overwrite or add to the files of {path}, which this "
                    "command reads; write outside that folder"
                )
        taken.append(target)


def _real_sources(arguments: argparse.Namespace) -> Iterator[os.stat_result]:
    """Yield the files of real rows, if the command writes such rows or a model of them."""
    if arguments.command in ("split", "train") or vars(arguments).get("show_rows"):
        for path in map(Path, given(arguments, *FILES, *LABELS)):
            inside = [path / name for name in files_under(path)] if path.is_dir() else []
            yield from (file.stat() for file in (path, *inside) if file.exists())
            yield from [_PRIVATE] if str(path) == "-" else []


def _is_protected(arguments: argparse.Namespace, name: str | Path) -> bool:
    return has_content(name) and not arguments.overwrite


def _refusal(name: str | Path, fact: str) -> ValueError:
    return ValueError(f"{name} exists and {fact}; name another file, or pass --overwrite")


def expect_samples(arguments: argparse.Namespace) -> None:
    """Refuse --out before any sampling, unless these samples could be the same as its rows."""
    name, count = arguments.out, arguments.num_samples
    check_destination(name, (), num_rows=count)
    if _is_protected(arguments, name):
        with contextlib.suppress(ValueError):
            if len(load_rows(name, Reading())) == count:
                return note(f"{name} exists; if the samples differ from it, they go beside it.")
        raise _refusal(name, "holds something other than these samples")


def expect_part(arguments: argparse.Namespace, name: str, write: Writer) -> None:
    """Refuse a part of a split before anything is written, if its file holds other rows."""
    if _is_protected(arguments, name):
        with tempfile.TemporaryDirectory() as folder:
            write(fresh := Path(folder, Path(name).name))
            if not _same_rows(Path(name), fresh):
                raise _refusal(name, "holds other rows, which an earlier model may depend on")


def expect_checkpoint(arguments: argparse.Namespace, *facts: object) -> str:
    """Refuse --out before any training, unless it came from the same settings.

    Returns:
        A hash of the settings and of ``facts`` about the rows, for :func:`writing_checkpoint`.
    """
    if is_data(name := arguments.out) or is_image_name(name):
        raise ValueError(f"{name} is named like a data file; end its name in .safetensors")
    settings = {key: value for key, value in vars(arguments).items() if key not in _NO_SETTINGS}
    run = fingerprint(json.dumps([settings, facts], sort_keys=True, default=str))
    if _is_protected(arguments, name):
        if (header := CHECKPOINT.header(name)).get("settings") != run:
            raise _refusal(name, "holds another model" if header else "is not a checkpoint")
        note(f"{name} exists; if the new model differs from it, it goes beside it.")
    return run


@contextlib.contextmanager
def writing_checkpoint(arguments: argparse.Namespace, run: str) -> Iterator[Path]:
    """Yield a path to save to, and then mark the checkpoint with the hash of its settings."""
    with writing(arguments, arguments.out, CHECKPOINT.same) as temporary:
        yield temporary
        CHECKPOINT.extend_header(temporary, settings=run)


def _same_rows(first: Path, second: Path) -> bool:
    """Compare two files' rows as they are read, since a sheet holds the time when it was saved."""
    if filecmp.cmp(first, second, shallow=False):
        return True
    with contextlib.suppress(ValueError):
        return read_table(first).cells.equals(read_table(second).cells)
    return False


class WrittenBeside(ValueError):
    """The work is done and saved, but under another name than the one that was asked for."""


@contextlib.contextmanager
def writing(
    arguments: argparse.Namespace, name: str, same: Callable[[Path, Path], bool] = _same_rows
) -> Iterator[Path]:
    """Yield a temporary file that becomes ``name``, or goes beside it if that holds another's."""
    path = Path(name)
    with atomic_path(name) as temporary:
        yield temporary
        if not _is_protected(arguments, path):
            return
        if not same(path, temporary):
            marks = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
            others = (path.with_suffix(f".new{mark}{path.suffix}") for mark in marks)
            beside = next(o for o in others if not o.exists() or same(o, temporary))
            if not beside.exists():
                temporary.replace(beside)
            raise WrittenBeside(
                f"{name} exists and differs from the result, so it was left as it is. The result "
                f"is in {beside}; rename that, or pass --overwrite"
            )
        shutil.copyfile(path, temporary)  # the bytes stay, and the mode may narrow
