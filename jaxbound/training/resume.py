"""The file from which an interrupted training run goes on."""

import hashlib
from pathlib import Path
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxbound.runtime.atomic import PathLike, check_writable
from jaxbound.runtime.tensor_files import TensorFormat
from jaxbound.training.data import TrainingSet
from jaxbound.training.flax_network import NNXNetwork
from jaxbound.training.step import Recipe, State, steps

RESUME_FILE = TensorFormat("jaxbound training", 1, "resume file")


class ResumeFile:
    """One run's arrays and notes. A file that holds anything else is refused, and left alone."""

    def __init__(self, path: PathLike, run: str) -> None:
        check_writable(path)
        self.path, self.run = Path(path), run

    def write(self, arrays: chex.ArrayTree, notes: dict[str, Any]) -> None:
        leaves = {str(place): _raw(leaf) for place, leaf in enumerate(jax.tree.leaves(arrays))}
        RESUME_FILE.write(self.path, notes | {"run": self.run}, leaves)

    def read(self, like: chex.ArrayTree) -> tuple[Any, dict[str, Any]]:
        notes, tensors = RESUME_FILE.read(self.path)
        if notes["run"] != self.run:
            raise ValueError(
                f"{self.path} belongs to another training run: the key, rows, network, optimiser, "
                "settings or JAX version differ; repeat that run's call, or name another file"
            )
        leaves, structure = jax.tree.flatten(like)
        restored = [_like(leaf, tensors[str(place)]) for place, leaf in enumerate(leaves)]
        return jax.tree.unflatten(structure, restored), notes


def run_fingerprint(recipe: Recipe, state: State, examples: TrainingSet, *settings: Any) -> str:
    """Equal for two runs only if they would reach the same weights from the initial ``state``."""
    # A network and an optimiser are closures; the program that they trace to is what they do.
    traced = jax.jit(steps).trace(recipe, state, examples.at(np.zeros((1, 2), int)), 1)
    program = traced.lower(lowering_platforms=("cpu",)).as_text()
    digest = hashlib.sha256(repr((program, settings, examples.rows.shape)).encode())
    # Linen's initial weights follow from the key, to a rounding that differs between devices.
    start = state.params if isinstance(recipe.network, NNXNetwork) else None
    hyperparameters = [leaf for leaf in jax.tree.leaves(state.optimizer) if not leaf.ndim]
    for leaf in jax.tree.leaves((recipe, start, hyperparameters, examples.rows, examples.codes)):
        digest.update(np.ascontiguousarray(_raw(leaf)).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _raw(leaf: Any) -> np.ndarray:
    return np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)


def _like(leaf: jax.Array, raw: np.ndarray) -> jax.Array:
    if _is_key(leaf):
        return jax.random.wrap_key_data(jnp.asarray(raw), impl=jax.random.key_impl(leaf))
    return jnp.asarray(raw)
