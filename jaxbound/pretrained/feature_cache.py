"""Features kept on disk by content. Each batch is one transaction, so an interruption loses one."""

import contextlib
import json
import sqlite3
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from jaxbound.runtime.atomic import PathLike
from jaxbound.runtime.cache import cache_folder

_WAIT_SECONDS = 60  # for another process that is writing


class FeatureCache:
    """One encoder's vectors, by the digest of what was embedded. Threads may share it.

    Args:
        place: a folder, which must be writable; ``True`` for the user's cache folder; or ``False``
            to keep nothing. Any later trouble gives one warning, and the work goes on without it.
        encoder: the digest of everything but the image that decides a vector.
    """

    def __init__(self, place: bool | PathLike, encoder: str) -> None:
        self._usable = place is not False
        folder = cache_folder() / "features" if isinstance(place, bool) else Path(place)
        self._path = folder.expanduser().absolute() / f"{encoder}.sqlite"
        if self._usable:
            with self._giving_up(required=place is not True):
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with self._connection() as database:
                    for table in ("vectors", "facts"):
                        database.execute(
                            f"CREATE TABLE IF NOT EXISTS {table} (key BLOB PRIMARY KEY, value)"
                        )

    def read(self, keys: Sequence[bytes]) -> dict[bytes, np.ndarray]:
        """Return those of the vectors that are known."""
        return {key: np.frombuffer(value, "<f4") for key, value in self._select("vectors", keys)}

    def write(self, vectors: Mapping[bytes, np.ndarray]) -> None:
        """Keep the vectors that are finite."""
        finite = ((key, vector) for key, vector in vectors.items() if np.isfinite(vector).all())
        self._insert("vectors", [(key, vector.astype("<f4").tobytes()) for key, vector in finite])

    def read_facts(self) -> dict[str, str]:
        """Return what was learnt of the encoder when it was first loaded, if it ever was."""
        found = self._select("facts", [b"encoder"])
        return json.loads(found[0][1]) if found else {}

    def write_facts(self, facts: Mapping[str, str]) -> None:
        """Keep what would otherwise take a loaded network to tell."""
        self._insert("facts", [(b"encoder", json.dumps(facts).encode())])

    def _select(self, table: str, keys: Sequence[bytes]) -> list[tuple[bytes, bytes]]:
        if self._usable and keys:
            with self._giving_up(), self._connection() as database:
                query = f"SELECT key, value FROM {table} WHERE key=?"
                return [row for key in keys for row in database.execute(query, [key])]
        return []

    def _insert(self, table: str, rows: Sequence[tuple[bytes, bytes]]) -> None:
        if self._usable and rows:
            with self._giving_up(), self._connection() as database:
                database.executemany(f"INSERT OR REPLACE INTO {table} VALUES (?, ?)", rows)

    @contextlib.contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        with (
            contextlib.closing(sqlite3.connect(self._path, timeout=_WAIT_SECONDS)) as opened,
            opened,
        ):
            yield opened

    @contextlib.contextmanager
    def _giving_up(self, required: bool = False) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            problem = f"cannot keep features in {self._path} ({error})"
            if required:
                raise ValueError(
                    f"{problem}; delete it if it is damaged, or name another folder"
                ) from None
            if self._usable:
                self._usable = False
                warnings.warn(f"{problem}; going on without a cache", stacklevel=1)
