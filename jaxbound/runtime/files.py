"""Files that appear whole or not at all, who may read them, locks on folders, and the cache."""

import contextlib
import contextvars
import os
import secrets
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import platformdirs

PathLike = str | os.PathLike[str]

_GROUP, _OTHERS = stat.S_IRWXG, stat.S_IRWXO
_unfinished: set[Path] = set()
_sources = contextvars.ContextVar[tuple[os.stat_result, ...]]("sources", default=())


def has_content(path: PathLike) -> bool:
    """Tell whether there is a file that holds anything."""
    return Path(path).is_file() and Path(path).stat().st_size > 0


def check_writable(path: PathLike, endings: Sequence[str] = ()) -> None:
    """Refuse a destination now, rather than after the work that fills it."""
    target = Path(path)
    if endings and target.suffix.lower() not in endings:
        raise ValueError(f"cannot write {target}: it must end in {', '.join(endings)}")
    if target.exists() and not target.is_file():
        raise ValueError(f"cannot write {target}: it is a folder or a device; name a file")
    if not target.parent.is_dir():
        raise ValueError(f"cannot write {target}: the folder {target.parent} does not exist")
    if not os.access(target.parent, os.W_OK):
        raise ValueError(f"cannot write {target}: no permission to write in {target.parent}")


@contextlib.contextmanager
def as_private_as(sources: Iterable[os.stat_result]) -> Iterator[None]:
    """Make the files that are written in this block no more readable than any of these."""
    token = _sources.set(tuple(sources))
    try:
        yield
    finally:
        _sources.reset(token)


def _mode(temporary: Path, target: Path, private: bool) -> int:
    """Choose a file's mode: that of the file that it replaces, less what a source withholds."""
    made, sources = temporary.stat(), _sources.get()
    replaced = [target.stat()] if target.exists() else []
    mode = stat.S_IMODE((*replaced, made)[0].st_mode)
    for source in (*replaced, *sources):
        others = source.st_mode & _OTHERS
        # To a source of another group, the members of this file's group are just others.
        group = source.st_mode & _GROUP if source.st_gid == made.st_gid else others << 3
        mode &= stat.S_IRWXU | group | others
    return mode & stat.S_IRWXU if private else mode


@contextlib.contextmanager
def atomic_path(path: PathLike, private: bool = False) -> Iterator[Path]:
    """Yield an empty temporary file to fill, which replaces ``path`` only if the block succeeds.

    Only its owner can read a ``private`` file.
    """
    if Path(path) in _unfinished:  # an outer block puts it in place
        yield Path(path)
        return
    check_writable(path)
    target = Path(path).resolve()
    temporary = target.with_name(f".{secrets.token_hex(8)}.tmp{Path(path).suffix}")
    _unfinished.add(temporary)
    try:
        # The first file shows the usual mode and group. Nobody else can ever open the second.
        temporary.touch(exist_ok=False)
        mode = _mode(temporary, target, private)
        temporary.unlink()
        temporary.touch(mode & 0o666 | 0o600, exist_ok=False)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        with contextlib.suppress(OSError):  # some file systems have no modes
            temporary.chmod(mode)
        temporary.replace(target)
    except OSError as error:  # a full disk names no file, and the temporary name helps nobody
        if hasattr(error, "destination"):  # an inner block's
            raise
        named = type(error)(f"cannot write {path}: {error.strerror or error}")
        named.errno, vars(named)["destination"] = error.errno, path
        raise named from None
    finally:
        temporary.unlink(missing_ok=True)
        _unfinished.discard(temporary)


def remove_unfinished() -> None:
    """Delete the temporary files of every thread, for a process that ends without unwinding."""
    for temporary in list(_unfinished):
        with contextlib.suppress(OSError):
            temporary.unlink()


def cache_folder() -> Path:
    """Return the user's cache for jaxbound, which may not exist yet.

    On Linux it is ``$XDG_CACHE_HOME/jaxbound``, or ``~/.cache/jaxbound``.
    """
    return platformdirs.user_cache_path("jaxbound", appauthor=False)
