"""Files that appear whole or not at all, and the folder for what can be made again."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

import platformdirs

PathLike = str | os.PathLike[str]

_unfinished: set[Path] = set()


def check_writable(path: PathLike) -> None:
    """Refuse a destination now, rather than after the work that fills it."""
    target = Path(path)
    if target.exists() and not target.is_file():
        raise ValueError(f"cannot write {target}: it is a folder or a device; name a file")
    if not target.parent.is_dir():
        raise ValueError(f"cannot write {target}: the folder {target.parent} does not exist")
    if not os.access(target.parent, os.W_OK):
        raise ValueError(f"cannot write {target}: no permission to write in {target.parent}")


@contextlib.contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path to write, which replaces ``path`` only if the block succeeds."""
    check_writable(path)
    target = Path(path).resolve()
    temporary = target.with_name(f".{secrets.token_hex(8)}.tmp{Path(path).suffix}")
    _unfinished.add(temporary)
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:  # a full disk names no file, and the temporary name helps nobody
        named = type(error)(f"cannot write {path}: {error.strerror or error}")
        named.errno = error.errno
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
