"""Features kept on disk by content. Each batch is one transaction, so an interruption loses one."""

import contextlib
import sqlite3
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from jaxbound.runtime.atomic import PathLike
from jaxbound.runtime.cache import cache_folder

_WAIT_SECONDS = 60  # for another process that is writing


class FeatureCache:
    """One encoder's vectors, by the digest of what was embedded.

    Args:
        place: a folder, which must be writable; ``True`` for the user's cache folder; or ``False``
            to keep nothing. Any later trouble gives one warning, and the work goes on without it.
    """

    def __init__(self, place: bool | PathLike, encoder: str) -> None:
        self.path: Path | None = None
        if place is False:
            return
        folder = cache_folder() / "features" if place is True else Path(place).expanduser()
        self.path = folder.absolute() / f"{encoder}.sqlite"
        with self._giving_up(required=place is not True):
            folder.mkdir(parents=True, exist_ok=True)
            with self._connection() as database:
                database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, value)")

    def read(self, keys: Sequence[bytes]) -> dict[bytes, np.ndarray]:
        """The vectors that are known."""
        found = {}
        if self.path is not None:
            with self._giving_up(), self._connection() as database:
                for key in keys:
                    for (value,) in database.execute(
                        "SELECT value FROM vectors WHERE key=?", [key]
                    ):
                        found[key] = np.frombuffer(value, "<f4")
        return found

    def write(self, vectors: Mapping[bytes, np.ndarray]) -> None:
        rows = [(k, v.astype("<f4").tobytes()) for k, v in vectors.items() if np.isfinite(v).all()]
        if self.path is not None and rows:
            with self._giving_up(), self._connection() as database:
                database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows)

    @contextlib.contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        with (
            contextlib.closing(sqlite3.connect(str(self.path), timeout=_WAIT_SECONDS)) as opened,
            opened,
        ):
            yield opened

    @contextlib.contextmanager
    def _giving_up(self, required: bool = False) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            problem = f"cannot keep features in {self.path} ({error})"
            if required:
                raise ValueError(
                    f"{problem}; delete it if it is damaged, or name another folder"
                ) from None
            self.path = None
            warnings.warn(f"{problem}; going on without a cache", stacklevel=1)
