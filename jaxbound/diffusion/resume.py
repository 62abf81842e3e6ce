"""Sampling that survives an interruption: finished blocks are kept in a folder."""

import dataclasses
import hashlib
import json
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from jaxbound.diffusion.chain import Chain, record_of, require_finite
from jaxbound.diffusion.fingerprint import array_bytes
from jaxbound.diffusion.torch_network import TorchNetwork
from jaxbound.runtime.atomic import PathLike, atomic_path
from jaxbound.runtime.batching import Job, blocks, layout_of
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.streams import keys_at
from jaxbound.runtime.tracing import under_trace

_MANIFEST = "run.json"
_SECONDS_BETWEEN_SAVES = 2.0


def collect_resumably(job: Job, execution: Execution, folder: PathLike) -> np.ndarray:
    """Run a sampling job from where the folder's parts end, adding parts along the way."""
    if under_trace() or (execution.mesh is not None and execution.mesh.is_multi_process):
        raise ValueError("resume works in an eager call on one host; leave it out here")
    folder = Path(folder)
    # The block size can move a sample by rounding, so a resumed run keeps the one it began with.
    block_size = _claim(folder, _fingerprint(job, execution), layout_of(job, execution).block_size)
    samples = np.empty((job.count, *job.shared[0].model.domain.shape), np.float32)
    done = saved = _read_parts(folder, samples)
    if done == job.count:
        return samples
    rest = dataclasses.replace(job, first=done, count=job.count - done)
    last_save = time.monotonic()

    def save() -> None:
        nonlocal saved, last_save
        if done > saved:
            with atomic_path(_part(folder, saved)) as temporary:
                np.save(temporary, samples[saved:done])
        saved, last_save = done, time.monotonic()

    try:
        for block in blocks(rest, dataclasses.replace(execution, block_size=block_size)):
            require_finite(block)
            samples[done : done + len(block)] = block
            done += len(block)
            if time.monotonic() - last_save >= _SECONDS_BETWEEN_SAVES:
                save()
    finally:
        save()
        if not saved:  # an empty claim would only stand in the way of a corrected run
            discard_parts(folder)
    return samples


def has_parts(folder: PathLike) -> bool:
    return _part(Path(folder), 0).exists()


def discard_parts(folder: PathLike) -> None:
    """Remove what a run kept, and the folder if nothing else is in it."""
    folder = Path(folder)
    for path in (*folder.glob("part-*.npy"), folder / _MANIFEST):
        path.unlink(missing_ok=True)
    if folder.is_dir() and not any(folder.iterdir()):
        folder.rmdir()


def _part(folder: Path, first: int) -> Path:
    return folder / f"part-{first:010d}.npy"


def _claim(folder: Path, fingerprint: str, block_size: int) -> int:
    """Make the folder this run's, or check that it is. Returns the run's block size."""
    manifest = folder / _MANIFEST
    folder.mkdir(parents=True, exist_ok=True)
    if not any(folder.glob("[!.]*")):
        with atomic_path(manifest) as temporary:
            temporary.write_text(json.dumps({"run": fingerprint, "block_size": block_size}))
    try:
        stored = json.loads(manifest.read_text())
        stored_run, block_size = stored["run"], stored["block_size"]
    except (OSError, ValueError, KeyError, TypeError):
        raise ValueError(f"resume: {folder} holds other files; name a new folder") from None
    if stored_run != fingerprint:
        raise ValueError(
            f"resume: {folder} belongs to a run with another model, schedule, seed, size, "
            "precision or JAX version; repeat that run, or delete the folder"
        )
    return block_size


def _read_parts(folder: Path, samples: np.ndarray) -> int:
    done = 0
    while done < len(samples) and (path := _part(folder, done)).exists():
        try:
            part = np.load(path, mmap_mode="r")
            samples[done : done + len(part)] = part
        except (ValueError, EOFError) as error:
            raise ValueError(f"resume: {path} is damaged ({error}); delete it") from None
        done += len(part)
    return done


def _fingerprint(job: Job, execution: Execution) -> str:
    chain: Chain = job.shared[0]
    model, source = chain.model, job.shared[1]
    facts = (job.count, jax.__version__, record_of(chain, execution), model.domain.to_dict())
    digest = hashlib.sha256(repr(facts).encode())
    # A function has no digest, so its answers to a fixed question stand in for one.
    probe = chain.start(keys_at(source, jnp.arange(2)))
    answers = chain.denoise(probe, jnp.asarray(chain.schedule.timesteps)[np.array([0, -1])])
    for array in jax.tree.leaves((job.shared, model.scale, model.shift, answers)):
        digest.update(array_bytes(array))
    if isinstance(model.apply_fn, TorchNetwork):
        for array in model.apply_fn.arrays():
            digest.update(array.tobytes())
    return digest.hexdigest()
