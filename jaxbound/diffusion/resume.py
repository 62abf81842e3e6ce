"""Sampling that survives an interruption: finished parts are kept in a folder.

``run.json`` names the run that owns the folder, and each part is ``part-NAME-CHECKSUM``. Code has
no hash, so ``probe-CHECKSUM`` holds its answer to a fixed question. A model's draw that starts at a
later sample, as a certificate's interim checks do, has ``from-FIRST/``.
"""

import contextlib
import dataclasses
import io
import itertools
import json
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np

from jaxbound.diffusion.chain import reporting_steps, require_finite
from jaxbound.runtime.devices import local, on_host, under_trace
from jaxbound.runtime.execution import Execution, Job, blocks, placement_of
from jaxbound.runtime.files import PathLike, atomic_path
from jaxbound.runtime.storage import fingerprint
from jaxbound.runtime.streams import keys_at

_PROBE, _MANIFEST = "probe", "run.json"
_NUMBER, _CHECKSUM = "[0-9]" * 10, "[0-9a-f]" * 16
_PARTS, _PROBES = f"part-{_NUMBER}*-{_CHECKSUM}.*", f"{_PROBE}-{_CHECKSUM}.*"
_FILES = (_PARTS, _PROBES, _MANIFEST)
_SECONDS_BETWEEN_SAVES = 2.0
# How far two runs of one network may differ on a GPU, in standard deviations of its output.
_TOLERANCES = {"highest": 1e-4, "tf32": 1e-2, "bfloat16": 5e-2}


@contextlib.contextmanager
def locked(path: PathLike, holder: str = "draw") -> Iterator[None]:
    """Keep other runs out of a folder, which is made if need be and removed if it ends up empty."""
    import filelock

    folder, name = Path(path), f".jaxbound-{holder}.lock"
    was_empty = folder.is_dir() and not any(folder.iterdir())
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (lock := filelock.FileLock(folder / name)).acquire(blocking=False)
    except (FileExistsError, NotADirectoryError):
        raise ValueError(f"resume: {folder} is a file, or lies in one; name a folder") from None
    except filelock.Timeout:
        raise ValueError(
            f"resume: {folder} is in use by another run; wait for that, or name another folder"
        ) from None
    try:
        yield
    finally:
        with contextlib.suppress(OSError):  # filelock allows for this while the lock is held
            (folder / name).unlink()
        lock.release()
        with contextlib.suppress(OSError):
            if not was_empty:
                folder.rmdir()


@dataclasses.dataclass(frozen=True)
class ResumeFolder:
    """The finished parts of one run, each under a checksum of its bytes and of the run."""

    path: Path
    run: str
    differences: str  # what sets another run apart, for the message that refuses its folder

    def is_new(self) -> bool:
        """Tell whether the folder is free. A run that finished no part gives up its claim."""
        if any(self.path.glob(_PROBES)) and not any(self.path.glob(_PARTS)):
            discard_parts(self.path)
        return all(path.match(f"from-{_NUMBER}") for path in self.path.glob("[!.]*"))

    def begin(self, probe: tuple[str, bytes], block_size: int | None = None) -> None:
        """Make a new folder this run's. ``probe`` is the ending and the bytes of a file."""
        self.path.mkdir(exist_ok=True)
        with atomic_path(self.path / _MANIFEST) as temporary:
            self.write(_PROBE, *probe)
            temporary.write_text(json.dumps(_manifest(self.run, block_size)))

    def reopen(self) -> tuple[tuple[str, io.BytesIO], int | None]:
        """Check that the folder is this run's. Return its probe and its first block size."""
        if not any(self.path.glob(_PROBES)) and not any(self.path.glob(_PARTS)):
            raise ValueError(f"resume: {self.path} holds other files; name a new folder")
        with contextlib.suppress(OSError, json.JSONDecodeError, UnicodeError, KeyError, TypeError):
            stored = json.loads((self.path / _MANIFEST).read_text())
            if stored == _manifest(stored["run"], stored["block_size"]):
                if stored["run"] != self.run:
                    raise self.another_run()
                if probe := self.read(_PROBE):
                    return probe, stored["block_size"]
        raise ValueError(f"resume: {self.path} is damaged, or is from an older jaxbound; delete it")

    def another_run(self) -> ValueError:
        return ValueError(
            f"resume: {self.path} belongs to a run with another {self.differences}; repeat that "
            "run, or delete the folder"
        )

    def read(self, name: str) -> tuple[str, io.BytesIO] | None:
        """Return the ending and the bytes of a file, if it was kept."""
        if (path := min(self.path.glob(f"{name}-{_CHECKSUM}.*"), default=None)) is None:
            return None
        content = path.read_bytes()
        if path != self._file(name, path.suffix, content):
            fix = "delete the folder" if name == _PROBE else "delete it"
            raise ValueError(f"resume: {path} is damaged: it is not what this run saved; {fix}")
        return path.suffix, io.BytesIO(content)

    def write(self, name: str, ending: str, content: bytes) -> None:
        """Keep a file, whole or not at all."""
        with atomic_path(self._file(name, ending, content)) as temporary:
            temporary.write_bytes(content)

    def _file(self, name: str, ending: str, content: bytes) -> Path:
        checksum = fingerprint(repr((self.run, name, ending)), [content])
        return self.path / f"{name}-{checksum[:16]}{ending}"


def _manifest(run: str, block_size: int | None) -> dict[str, object]:
    return {"run": run, "block_size": block_size, "sha256": fingerprint(repr((run, block_size)))}


def equal_but_for_rounding(kept: np.ndarray, drawn: np.ndarray, precision: str = "highest") -> bool:
    """Tell whether two arrays of floats could be one computation's, run twice on a GPU."""
    if kept.shape != drawn.shape or not (finite := kept[np.isfinite(kept)]).size:
        return np.array_equal(kept, drawn, equal_nan=True)
    tolerance = _TOLERANCES[precision] * finite.std(dtype=np.float64)
    return np.allclose(drawn, kept, 4 * np.finfo(kept.dtype).eps, tolerance, equal_nan=True)


def is_resume_file(path: Path) -> bool:
    """Tell whether a name is one that a resume folder gives to a file of its own."""
    return any(map(path.match, (*_FILES, ".jaxbound-*.lock")))


def discard_parts(folder: Path | None) -> None:
    """Remove what one draw kept, and its folder if nothing else is in it."""
    if folder is not None:
        for path in [path for pattern in _FILES for path in folder.glob(pattern)]:
            path.unlink()
        with contextlib.suppress(OSError):
            folder.rmdir()


def collect_resumably(job: Job, execution: Execution, path: PathLike, record: object) -> np.ndarray:
    """Run a sampling job from where the folder's parts end, adding parts along the way."""
    if under_trace() or local(devices := placement_of(job, execution).devices) != devices:
        raise ValueError("resume works in an eager call on one host; leave it out here")
    # The run's name hashes all that decides the samples, but for the network's code.
    chain, noise = job.shared
    facts = repr((job.first, job.count, jax.__version__, record, chain.model.domain.to_dict()))
    arrays = jax.tree.leaves((chain, noise, job.rows, chain.model.scale, chain.model.shift))
    run = fingerprint(facts, itertools.chain(arrays, chain.denoiser.identity()))
    differences = "model, schedule, seed, size, condition, guidance, precision or version"
    own = Path(path, f"from-{job.first:010d}" if job.first else "")
    with locked(path):
        return _collect(job, execution, ResumeFolder(own, run, differences))


def _collect(job: Job, execution: Execution, folder: ResumeFolder) -> np.ndarray:
    chain, noise = job.shared
    probed = chain.given(chain.model.condition and chain.model.condition.examples(2))
    ends = np.asarray(chain.schedule.timesteps)[[0, -1]]
    answers = on_host(probed.denoise(chain.start(keys_at(noise, np.arange(2))), ends))
    if folder.is_new():
        folder.begin(_packed(answers), placement_of(job, execution).block_size)
    # The block size can move a sample by rounding, so a resumed run keeps the one it began with.
    (_, probe), block_size = folder.reopen()
    if not equal_but_for_rounding(np.load(probe), answers, chain.denoiser.precision):
        raise folder.another_run()
    samples, done = np.empty((job.count, *chain.model.domain.shape), np.float32), 0
    while done < job.count and (kept := folder.read(f"part-{done:010d}")):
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
                folder.write(f"part-{saved:010d}", *_packed(samples[saved:done]))
                saved, last_save = done, time.monotonic()
    finally:
        if done > saved:
            folder.write(f"part-{saved:010d}", *_packed(samples[saved:done]))
        if not done:
            discard_parts(folder.path)
    return samples


def _packed(values: np.ndarray) -> tuple[str, bytes]:
    np.save(content := io.BytesIO(), values)
    return ".npy", content.getvalue()
