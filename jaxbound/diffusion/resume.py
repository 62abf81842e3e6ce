"""Sampling that survives an interruption: finished blocks are kept in a folder.

``run.json`` names the run that owns the folder. Each part is ``part-FIRST-CHECKSUM.npy``. A draw
that starts at a later sample, as each further look of a certificate does, has ``from-FIRST/``.
"""

import contextlib
import dataclasses
import json
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxbound.diffusion.chain import reporting_steps, require_finite
from jaxbound.runtime.batching import blocks
from jaxbound.runtime.devices import local, under_trace
from jaxbound.runtime.execution import Execution, Job, placement_of
from jaxbound.runtime.files import PathLike, atomic_path
from jaxbound.runtime.storage import fingerprint

_MANIFEST = "run.json"
_NUMBER = "[0-9]" * 10
_PARTS, _LATER_DRAWS = f"part-{_NUMBER}*.npy", f"from-{_NUMBER}"
_SECONDS_BETWEEN_SAVES = 2.0


class RunName(NamedTuple):
    """A run's name, and those that version 0.1.0, whose parts had no checksum, gave it."""

    name: str
    unchecked_names: list[str]


def check_resumable(job: Job, execution: Execution) -> None:
    if under_trace() or local(devices := placement_of(job, execution).devices) != devices:
        raise ValueError("resume works in an eager call on one host; leave it out here")


def collect_resumably(job: Job, execution: Execution, folder: PathLike, run: RunName) -> np.ndarray:
    """Run a sampling job from where the folder's parts end, adding parts along the way."""
    folder = Path(folder, f"from-{job.first:010d}" if job.first else "")
    # The block size can move a sample by rounding, so a resumed run keeps the one it began with.
    block_size = _claim(folder, run, placement_of(job, execution).block_size)
    chain, noise = job.shared
    parts = _Parts(folder, run.name, np.empty((job.count, *chain.model.domain.shape), np.float32))
    parts.read()
    if parts.done == job.count:
        return parts.samples
    chain = reporting_steps(chain, job.label, job.count - parts.done, execution)
    rest = dataclasses.replace(job.after(parts.done), shared=(chain, noise))
    try:
        for block in blocks(rest, dataclasses.replace(execution, block_size=block_size)):
            require_finite(block)
            parts.add(block)
    finally:
        parts.save()
        if not parts.saved:  # an empty claim would only stand in the way of a corrected run
            _discard(folder)
    return parts.samples


@dataclasses.dataclass
class _Parts:
    """A run's samples, of which ``done`` are drawn and ``saved`` are in the folder."""

    folder: Path
    run: str
    samples: np.ndarray
    done: int = 0
    saved: int = 0
    last_save: float = dataclasses.field(default_factory=time.monotonic)

    def read(self) -> None:
        while self.done < len(self.samples) and (path := self._next_part()):
            try:
                part = np.load(path, mmap_mode="r")
                if part.dtype != np.float32 or path != _part_path(
                    self.folder, self.run, self.done, part
                ):
                    raise ValueError("its values are not those that this run saved")
            except (ValueError, EOFError) as error:
                raise ValueError(f"resume: {path} is damaged ({error}); delete it") from None
            self.samples[self.done : self.done + len(part)] = part
            self.done = self.saved = self.done + len(part)

    def add(self, block: np.ndarray) -> None:
        self.samples[self.done : self.done + len(block)] = block
        self.done += len(block)
        if time.monotonic() - self.last_save >= _SECONDS_BETWEEN_SAVES:
            self.save()

    def save(self) -> None:
        if len(part := self.samples[self.saved : self.done]):
            with atomic_path(_part_path(self.folder, self.run, self.saved, part)) as temporary:
                np.save(temporary, part)
        self.saved, self.last_save = self.done, time.monotonic()

    def _next_part(self) -> Path | None:
        return min(self.folder.glob(f"part-{self.done:010d}*.npy"), default=None)


def _part_path(folder: Path, run: str, first: int, part: np.ndarray) -> Path:
    checksum = fingerprint(repr((run, first, part.shape)), [part])
    return folder / f"part-{first:010d}-{checksum[:16]}.npy"


def has_parts(folder: PathLike) -> bool:
    return any(Path(folder).glob(_PARTS))


def discard_parts(folder: PathLike) -> None:
    """Remove what a run kept, and the folder if nothing else is in it."""
    for draw in (*Path(folder).glob(_LATER_DRAWS), Path(folder)):
        _discard(draw)


def _discard(folder: Path) -> None:
    for path in (*folder.glob(_PARTS), folder / _MANIFEST):
        path.unlink(missing_ok=True)
    if folder.is_dir() and not any(folder.iterdir()):
        folder.rmdir()


def _claim(folder: Path, run: RunName, block_size: int) -> int:
    """Make the folder this run's, or check that it is. Returns the run's block size."""
    manifest = folder / _MANIFEST
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise ValueError(f"resume: {folder} is a file, or lies in one; name a folder") from None
    if all(path.match(_LATER_DRAWS) for path in folder.glob("[!.]*")):
        _write_manifest(folder, run, block_size)
    try:
        stored = json.loads(manifest.read_text())
        stored_run, block_size = stored["run"], stored["block_size"]
    except (OSError, ValueError, KeyError, TypeError):
        raise ValueError(f"resume: {folder} holds other files; name a new folder") from None
    if stored_run in run.unchecked_names:
        _add_checksums(folder, run)
        _write_manifest(folder, run, block_size)
    elif stored_run != run.name:
        raise ValueError(
            f"resume: {folder} belongs to a run with another model, schedule, seed, size, "
            "condition, guidance, precision or version; repeat that run, or delete the folder"
        )
    return block_size


def _write_manifest(folder: Path, run: RunName, block_size: int) -> None:
    with atomic_path(folder / _MANIFEST) as temporary:
        temporary.write_text(json.dumps({"run": run.name, "block_size": block_size}))


def _add_checksums(folder: Path, run: RunName) -> None:
    for path in sorted(folder.glob(f"part-{_NUMBER}.npy")):
        with contextlib.suppress(ValueError, EOFError):  # reading it will name a damaged part
            first = int(path.stem.removeprefix("part-"))
            path.rename(_part_path(folder, run.name, first, np.load(path)))
