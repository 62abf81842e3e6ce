"""Options for reading one file, and its bytes: from a path, a pipe or a compressed file."""

import bz2
import contextlib
import dataclasses
import functools
import gzip
import hashlib
import lzma
import sys
import zipfile
from collections.abc import Callable, Iterable, Iterator
from io import BytesIO, TextIOWrapper
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from jaxbound.data.rows import Columns, column_positions, name_key
from jaxbound.io.images import ZIP_ERRORS, files_under, is_hidden, is_image_name, zip_members
from jaxbound.runtime.checks import MAX_DIMENSION, MAX_ROWS, check_choice, check_count, check_size
from jaxbound.runtime.files import PathLike

OPTIONS = {
    "columns": "a table",
    "skip_rows": "a text file or sheet with lines above its table",
    "decimal": "a text file or sheet",
    "thousands": "a text file or sheet",
    "header": "a text file or sheet",
    "array": "an .npz file that holds an array of that name",
    "sheet": "an .xlsx file that holds a sheet of that name",
    "allow_empty_rows": "a text file or sheet",
    "missing": "a table or an array",
}

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".data", ".dat", ".tab", ".psv", ".test")
FILE_SUFFIXES = (*TEXT_SUFFIXES, ".parquet", ".xlsx", ".npy", ".npz", ".zip")
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SIGNATURES = {b"\x93NUMPY": ".npy", b"PAR1\x15": ".parquet", b"PK\3\4": ".zip", b"\x1f\x8b": ".gz"}
_MAX_UNPACKED, _UNPACKED_AT_ONCE = 2**32, 2**27


@dataclasses.dataclass
class Reading:
    """The options for reading one file. ``fitted`` records which of them it had a use for."""

    columns: Any = None  # names or numbers, kept as a list of strings
    skip_rows: int = 0
    decimal: str | None = None
    thousands: str | None = None
    header: bool | None = None
    array: str | None = None
    sheet: str | None = None
    allow_empty_rows: bool = False
    missing: Any = None  # one mark or several, kept as a list of strings

    def __post_init__(self) -> None:
        self.fitted = set[str]()
        self.notes: tuple[str, ...] = ()  # on an array, which cannot hold them as a table does
        self.reordered = False  # names in `columns` changed the file's own order
        self.by_position = False  # it has no names for those in `columns` to match
        self.columns, self.missing = _listed(self.columns), _listed(self.missing) or None
        if self.columns == []:
            raise ValueError("columns is empty; name at least one, or leave it out")
        check_count("skip_rows", self.skip_rows, MAX_ROWS, minimum=0)
        check_choice("decimal", self.decimal or ".", (".", ","))
        check_choice("thousands", self.thousands or ".", (".", ",", "none"))
        if self.decimal and self.decimal == self.thousands:
            raise ValueError(f"decimal and thousands are both {self.decimal!r}; they must differ")
        if self.header not in (None, True, False):
            raise ValueError(f"header must be True, False or None, got {self.header!r}")

    def unused(self) -> list[str]:
        """List the options that were given, and did not fit."""
        asked = [name for name in OPTIONS if getattr(self, name) != getattr(Reading, name)]
        return [name for name in asked if name not in self.fitted]

    def select(self, names: Columns, width: int) -> list[int]:
        """Find the positions of the wanted columns, which are names or numbers from 1.

        A file without names is taken whole if it has just as many columns as were named.
        """
        wanted = self.columns
        if wanted is None:
            return list(range(width))
        self.fitted.add("columns")
        known = set(map(name_key, names or ()))
        if all(item.strip().isdecimal() and name_key(item) not in known for item in wanted):
            positions = [int(item) - 1 for item in wanted]
            if not all(0 <= p < width for p in positions) or len(set(positions)) < len(positions):
                raise ValueError(f"columns={','.join(wanted)} must be distinct, from 1 to {width}")
            return positions
        if names is not None:
            positions = column_positions("the file", names, wanted)
            self.reordered = positions != sorted(positions)
            return positions
        if len(wanted) != width:
            raise ValueError(
                f"its {width} columns have no names to match {wanted} with; give columns= as "
                "numbers, or header=True if its first line holds names"
            )
        self.by_position = True
        return list(range(width))


def _listed(given: object) -> list[str] | None:
    if isinstance(given, Iterable) and not isinstance(given, str):
        return list(map(str, given))
    return None if given is None else [str(given)]


class InputFile(NamedTuple):
    """Bytes that can be read more than once, and the ending that names their format."""

    suffix: str
    content: Path | bytes

    def open(self) -> IO[bytes]:
        return self.content.open("rb") if isinstance(self.content, Path) else BytesIO(self.content)

    def read(self) -> bytes:
        return self.content if isinstance(self.content, bytes) else self.content.read_bytes()

    @property
    def size(self) -> int:
        return len(self.content) if isinstance(self.content, bytes) else self.content.stat().st_size


@contextlib.contextmanager
def reading_as(kind: str, *errors: type[Exception]) -> Iterator[None]:
    """Turn these errors of a format's library into one that says what the file is not."""
    try:
        yield
    except errors as error:
        raise ValueError(f"it is truncated, or is not {kind} ({error})") from None


def is_stream(path: Path) -> bool:
    return str(path) == "-" or path.is_fifo()


def is_data(name: PathLike) -> bool:
    """Tell whether a name stands for rows, and not for a model."""
    path = Path(name)
    if path.is_dir():
        return not (path / "model_index.json").exists()
    return path.suffix.lower() in (*FILE_SUFFIXES, *_OPENERS, ".xls") or is_stream(path)


def open_input(path: Path) -> InputFile:
    """Open a file, unpacked if it is compressed or is the only one in a zip."""
    if is_stream(path):
        return _unpacked("stream.txt", _drain(path))
    if not path.is_file():
        raise ValueError("no such file or folder")
    return _unpacked(path.name, path)


def _drain(path: Path) -> bytes:
    if (piped := str(path) == "-") and (sys.stdin is None or sys.stdin.isatty()):
        raise ValueError("nothing is piped to standard input")
    return _drain_once(path, sys.stdin.buffer if piped else path.stat().st_ino)


@functools.lru_cache(maxsize=8)
def _drain_once(path: Path, identity: object) -> bytes:
    """Read a stream and keep its bytes, since the record of a run needs their hash later."""
    return sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()


def _unpacked(name: str, content: Path | bytes, depth: int = 0) -> InputFile:
    stem, suffix = PurePosixPath(name).stem, PurePosixPath(name).suffix.lower()
    file = InputFile(suffix, content)
    if suffix in TEXT_SUFFIXES or (depth and not suffix):
        with file.open() as stream:
            start = stream.read(8)
        known = (ending for mark, ending in _SIGNATURES.items() if start.startswith(mark))
        file = file._replace(suffix=next(known, ".csv" if suffix in (".csv", ".tsv") else ".txt"))
    if file.suffix not in (*FILE_SUFFIXES, *_OPENERS) or depth > 2:
        raise ValueError(
            f"data must be {', '.join(FILE_SUFFIXES)}, perhaps compressed, or a folder of images "
            "or of Parquet files; save it as one of those"
        )
    with reading_as(f"a {file.suffix} file", OSError, lzma.LZMAError, *ZIP_ERRORS):
        if file.suffix in _OPENERS:
            return _unpacked(stem, _decompressed(file), depth + 1)
        if file.suffix in TEXT_SUFFIXES:
            _check_width(file)
        return _from_zip(file, depth) if file.suffix == ".zip" else file


def _from_zip(file: InputFile, depth: int) -> InputFile:
    with file.open() as packed, zipfile.ZipFile(packed) as archive:
        names = [name for name in zip_members(archive) if not is_hidden(name)]
        if any(map(is_image_name, names)) and "xl/workbook.xml" not in names:
            return file
        if names and all(name.endswith(".npy") for name in names):
            return file._replace(suffix=".npz")
        _check_unpacked(max((archive.getinfo(name).file_size for name in names), default=0))
        if "xl/workbook.xml" in names:
            return file._replace(suffix=".xlsx")
        if len(names) != 1:
            raise ValueError(f"a zip must hold images or one table, and it holds {names[:5]}")
        return _unpacked(names[0], archive.read(names[0]), depth + 1)


def _decompressed(file: InputFile) -> bytes:
    """Unpack a file. What is past the limit is refused without being held in memory."""
    with file.open() as packed, _OPENERS[file.suffix](packed) as stream:
        size = len(start := stream.read(_UNPACKED_AT_ONCE))
        while block := stream.read(2**20):
            size += len(block)
            # At the rate so far, which reading ahead makes seem a little lower than it is.
            _check_unpacked(1.01 * size * file.size / packed.tell())
        if size == len(start):
            return start
        stream.seek(0)
        return stream.read(size)


def _check_unpacked(size: float) -> None:
    if size > _MAX_UNPACKED:
        raise ValueError(f"it unpacks to more than the limit of {_MAX_UNPACKED:,} bytes; unpack it")


def _check_width(file: InputFile) -> None:
    """Refuse a line of too many cells, before it is split into them."""
    with TextIOWrapper(file.open(), "latin-1") as text:
        for _ in range(64):
            line = text.readline(32 * MAX_DIMENSION)
            if len(line) > MAX_DIMENSION:
                cells = max(*map(line.count, ",;|\t"), len(line.split(None, MAX_DIMENSION)) - 1)
                check_size("a line", (1, cells + 1))


def content_hash(path: Path) -> str:
    """Compute the SHA-256 of a file, or of the names and hashes of all files in a folder."""
    if is_stream(path):
        return hashlib.sha256(_drain(path)).hexdigest()
    if path.is_dir():
        listing = [(n, content_hash(path / n)) for n in files_under(path) if (path / n).is_file()]
        return hashlib.sha256(ascii(listing).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
