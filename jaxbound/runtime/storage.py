"""Stored arrays, in safetensors files with no pickle, and the checksums that recognise them."""

import contextlib
import dataclasses
import hashlib
import itertools
import json
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import ArrayLike

from jaxbound.runtime.files import PathLike, atomic_path


def fingerprint(text: str, parts: Iterable[bytes | ArrayLike] = ()) -> str:
    """Hash a description, then bytes, arrays and JAX keys in order, to 64 hexadecimal digits.

    Saved files depend on the form of this hash.
    Only an array's values count, so shapes and types that matter belong in ``text``.

    >>> fingerprint("a", [b"b", np.uint8([99])]) == hashlib.sha256(b"abc").hexdigest()
    True
    """
    digest = hashlib.sha256(text.encode())
    for part in parts:
        digest.update(part if isinstance(part, bytes) else _memory(part))
    return digest.hexdigest()


def _memory(array: ArrayLike) -> memoryview:
    if "jax" in sys.modules:  # otherwise it is no JAX array, and the import would be wasted
        from jaxbound.runtime.devices import on_host

        array = on_host(array)
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


@dataclasses.dataclass(frozen=True)
class TensorFormat:
    name: str  # as the file's metadata has it
    version: int
    title: str  # as messages have it

    def write(
        self,
        path: PathLike,
        description: Any,
        arrays: Mapping[str, ArrayLike],
        private: bool = False,
    ) -> None:
        """Write the whole file or none of it. Only its owner can read a ``private`` one."""
        # A copy in C order: safetensors writes the memory of any other array scrambled.
        tensors = {name: np.array(array, order="C") for name, array in arrays.items()}
        metadata = {"format": self.name, "format_version": str(self.version)}
        metadata["model"] = json.dumps(description)
        metadata["sha256"] = _checksum(metadata["model"], tensors)
        with atomic_path(path, private) as temporary:
            temporary.write_bytes(safetensors.numpy.save(tensors, metadata))

    def read(self, path: PathLike) -> tuple[Any, dict[str, np.ndarray]]:
        """Return the description and the arrays. Refuse a damaged, foreign or newer file."""
        version = (metadata := self.header(path)).get("format_version", "")
        if not version.isdecimal():
            raise ValueError(f"{path} is truncated, or is not a jaxbound {self.title}")
        if int(version) > self.version:
            raise ValueError(
                f"{path} has format version {version}, newer than the {self.version} that this "
                "jaxbound reads; upgrade jaxbound"
            )
        tensors = {}
        with contextlib.suppress(safetensors.SafetensorError, TypeError):  # the checksum will tell
            tensors = safetensors.numpy.load_file(Path(path))
        if metadata.get("sha256") != _checksum(metadata.get("model", ""), tensors):
            raise ValueError(f"{path} is a damaged {self.title}: its checksum does not match")
        return json.loads(metadata["model"]), tensors

    def header(self, path: PathLike) -> dict[str, str]:
        """Return the metadata of a file of this format, in any version, and of any other none."""
        try:
            with safetensors.safe_open(Path(path), framework="numpy") as file:
                metadata = file.metadata() or {}
        except safetensors.SafetensorError:
            return {}
        return metadata if metadata.get("format") == self.name else {}

    def extend_header(self, path: Path, **entries: str) -> None:
        """Add entries to the metadata of a file that is not yet in its place."""
        path.write_bytes(safetensors.numpy.save(self.read(path)[1], self.header(path) | entries))

    def same(self, old: PathLike, new: PathLike) -> bool:
        """Tell whether two files hold the same. Their bytes differ, as metadata has no order."""
        with contextlib.suppress(ValueError):
            self.read(old)
            return self.header(old) == self.header(new)
        return False


def _checksum(description: str, tensors: dict[str, np.ndarray]) -> str:
    named = ((name.encode(), tensors[name]) for name in sorted(tensors))
    return fingerprint(description, itertools.chain.from_iterable(named))
