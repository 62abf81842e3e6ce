"""Sampling that survives an interruption: finished parts are kept in a folder.

``run.json`` names the run that owns the folder, and each part is ``part-NAME-CHECKSUM``. A model's
draw that starts at a later sample, as a certificate's interim checks do, has ``from-FIRST/``.
"""

import dataclasses
import io
import json
import time
from pathlib import Path

import numpy as np

from jaxbound.diffusion.chain import reporting_steps, require_finite
from jaxbound.runtime.batching import blocks
from jaxbound.runtime.devices import local, under_trace
from jaxbound.runtime.execution import Execution, Job, placement_of
from jaxbound.runtime.files import PathLike, atomic_path
from jaxbound.runtime.storage import fingerprint

_MANIFEST = "run.json"
_NUMBER, _CHECKSUM = "[0-9]" * 10, "[0-9a-f]" * 16
_PARTS, _LATER_DRAWS = f"part-{_NUMBER}*-{_CHECKSUM}.*", f"from-{_NUMBER}"
_SECONDS_BETWEEN_SAVES = 2.0


@dataclasses.dataclass(frozen=True)
class ResumeFolder:
    """The finished parts of one run, each under a checksum of its bytes and of the run."""

    path: Path
    run: str

    def claim(self, differences: str, block_size: int | None = None) -> int | None:
        """Make the folder this run's, or check that it is. Return the block size it began with."""
        manifest = self.path / _MANIFEST
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError):
            raise ValueError(
                f"resume: {self.path} is a file, or lies in one; name a folder"
            ) from None
        if all(path.match(_LATER_DRAWS) for path in self.path.glob("[!.]*")):
            with atomic_path(manifest) as temporary:
                temporary.write_text(json.dumps({"run": self.run, "block_size": block_size}))
        try:
            stored = json.loads(manifest.read_text())
            run, block_size = stored["run"], stored["block_size"]
        except (OSError, ValueError, KeyError, TypeError):
            raise ValueError(f"resume: {self.path} holds other files; name a new folder") from None
        if run != self.run:
            raise ValueError(
                f"resume: {self.path} belongs to a run with another {differences}; repeat that "
                "run, or delete the folder"
            )
        return block_size

    def read(self, name: str) -> tuple[str, io.BytesIO] | None:
        """Return the ending and the bytes of a part, if it was kept."""
        if (path := min(self.path.glob(f"part-{name}-{_CHECKSUM}.*"), default=None)) is None:
            return None
        content = path.read_bytes()
        if path != self._part(name, path.suffix, content):
            raise ValueError(
                f"resume: {path} is damaged: its bytes are not those that this run saved; delete it"
            )
        return path.suffix, io.BytesIO(content)

    def write(self, name: str, ending: str, content: bytes) -> None:
        """Keep a part, whole or not at all."""
        with atomic_path(self._part(name, ending, content)) as temporary:
            temporary.write_bytes(content)

    def _part(self, name: str, ending: str, content: bytes) -> Path:
        checksum = fingerprint(repr((self.run, name, ending)), [content])
        return self.path / f"part-{name}-{checksum[:16]}{ending}"


def discard_parts(folder: PathLike) -> None:
    """Remove what a run kept, and the folder if nothing else is in it."""
    for draw in (*Path(folder).glob(_LATER_DRAWS), Path(folder)):
        _discard(draw)


def _discard(folder: Path) -> None:
    for path in (*folder.glob(_PARTS), folder / _MANIFEST):
        path.unlink(missing_ok=True)
    if folder.is_dir() and not any(folder.iterdir()):
        folder.rmdir()


def check_resumable(job: Job, execution: Execution) -> None:
    """Refuse to resume where no single process sees the samples."""
    if under_trace() or local(devices := placement_of(job, execution).devices) != devices:
        raise ValueError("resume works in an eager call on one host; leave it out here")


def collect_resumably(job: Job, execution: Execution, path: PathLike, run: str) -> np.ndarray:
    """Run a sampling job from where the folder's parts end, adding parts along the way."""
    folder = ResumeFolder(Path(path, f"from-{job.first:010d}" if job.first else ""), run)
    # The block size can move a sample by rounding, so a resumed run keeps the one it began with.
    block_size = folder.claim(
        "model, schedule, seed, size, condition, guidance, precision or version",
        placement_of(job, execution).block_size,
    )
    chain, noise = job.shared
    samples, done = np.empty((job.count, *chain.model.domain.shape), np.float32), 0
    while done < job.count and (kept := folder.read(f"{done:010d}")):
        part = np.load(kept[1])
        samples[done : done + len(part)] = part
        done += len(part)
    if done == job.count:
        return samples
    chain = reporting_steps(chain, job.label, job.count - done, execution)
    rest = dataclasses.replace(job.after(done), shared=(chain, noise))
    saved, last_save = done, time.monotonic()
    try:
        for block in blocks(rest, dataclasses.replace(execution, block_size=block_size)):
            require_finite(block)
            samples[done : done + len(block)] = block
            done += len(block)
            if time.monotonic() - last_save >= _SECONDS_BETWEEN_SAVES:
                _keep(folder, saved, samples[saved:done])
                saved, last_save = done, time.monotonic()
    finally:
        if done > saved:
            _keep(folder, saved, samples[saved:done])
        if not done:  # an empty claim would only stand in the way of a corrected run
            _discard(folder.path)
    return samples


def _keep(folder: ResumeFolder, first: int, samples: np.ndarray) -> None:
    np.save(content := io.BytesIO(), samples)
    folder.write(f"{first:010d}", ".npy", content.getvalue())
