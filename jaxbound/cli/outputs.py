"""The one rule for what a command may write.

A file is replaced only with the same contents, or if it is jaxbound's own page, record, table or
plot, or with --overwrite. An input is never replaced.
"""

import contextlib
import filecmp
import itertools
import json
import os
import re
import shutil
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from jaxbound.cli.flags import OUTPUTS, flag, given
from jaxbound.cli.reading import FILES, LABELS
from jaxbound.diffusion.resume import is_resume_file, locked
from jaxbound.io.data_files import read_table
from jaxbound.io.images import files_under
from jaxbound.io.writers import RESULT_SUFFIXES, is_result_table
from jaxbound.runtime.files import as_private_as, atomic_path, check_writable, has_content
from jaxbound.runtime.plots import check_plot, is_own_plot

INPUTS = (*FILES, *LABELS, "model", "scheduler_config", "features")
_MOST_BYTES = 2**27  # no result is larger, so a larger file need not be read
_PRIVATE = os.stat_result((0o600, *[0] * 9))


def _is_page(content: bytes, ending: str) -> bool:
    return b"<title>jaxbound report</title>" in content[:1024]


def _is_record(content: bytes, ending: str) -> bool:
    """Tell whether a file is a report's record, and not that of another command."""
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        record = json.loads(content)
        return bool(record["versions"]["jaxbound"]) and record["arguments"]["command"] == "report"
    return False


# How jaxbound's own file is known, for each flag that takes a result.
_RESULTS = {"html": _is_page, "json": _is_record, "table": is_result_table, "plot": is_own_plot}


@contextlib.contextmanager
def guarding_outputs(arguments: Namespace) -> Iterator[None]:
    """Refuse the outputs that can be refused before the work, and protect the others during it."""
    refuse_inputs(arguments)
    for name in given(arguments, "plot"):
        check_plot(name)
    for option, is_own in _RESULTS.items():
        for path in map(Path, given(arguments, option)):
            check_writable(path, RESULT_SUFFIXES if option == "table" else ())
            if is_protected(arguments, path):
                small = path.stat().st_size < _MOST_BYTES
                if not (small and is_own(path.read_bytes(), path.suffix.lower())):
                    raise refusal(path, f"is not a result of jaxbound's {flag(option)}")
    folder = resume_folder(arguments)
    with (
        locked(folder, "command") if folder else contextlib.nullcontext(),
        as_private_as(_real_sources(arguments)),
    ):
        yield


def resume_folder(arguments: Namespace) -> Path | None:
    """Return the folder that keeps a command's unfinished samples."""
    name = vars(arguments).get("resume")
    if arguments.command == "sample":
        return Path(name or f"{Path(arguments.out)}.parts")
    return Path(name) if name and arguments.command != "train" else None


def refuse_inputs(arguments: Namespace, further: Sequence[str] = ()) -> None:
    """Refuse an output that would replace an input or another output, or join an input folder."""
    folder, inputs = resume_folder(arguments), given(arguments, *INPUTS)
    inputs += ["/dev/stdin"] if "-" in inputs else []  # the shell may have opened a file as that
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


def _real_sources(arguments: Namespace) -> Iterator[os.stat_result]:
    """Yield the files of real rows, if the command writes such rows or a model of them."""
    if arguments.command in ("split", "train") or vars(arguments).get("show_rows"):
        for path in map(Path, given(arguments, *FILES, *LABELS)):
            inside = [path / name for name in files_under(path)] if path.is_dir() else []
            yield from (file.stat() for file in (path, *inside) if file.exists())
            yield from [_PRIVATE] if str(path) == "-" else []


def is_protected(arguments: Namespace, name: str | Path) -> bool:
    return has_content(name) and not arguments.overwrite


def refusal(name: str | Path, fact: str) -> ValueError:
    return ValueError(f"{name} exists and {fact}; name another file, or pass --overwrite")


def same_rows(first: Path, second: Path) -> bool:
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
    arguments: Namespace, name: str, same: Callable[[Path, Path], bool] = same_rows
) -> Iterator[Path]:
    """Yield a temporary file that becomes ``name``, or goes beside it if that holds another's."""
    path = Path(name)
    with atomic_path(name) as temporary:
        yield temporary
        if not is_protected(arguments, path):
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
