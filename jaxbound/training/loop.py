"""The host's side of training: batches, progress, checks, early stopping and resuming."""

import dataclasses
import functools
import hashlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxbound.diffusion.mlp import MLPApply
from jaxbound.diffusion.model import Model
from jaxbound.runtime.batching import top_level_jit
from jaxbound.runtime.checks import MAX_DRAWS, check_count, refuse_unused
from jaxbound.runtime.files import PathLike, check_writable
from jaxbound.runtime.progress import Progress
from jaxbound.runtime.storage import TensorFormat
from jaxbound.training.defaults import CHECKS, MOST_STEPS_BETWEEN_CHECKS
from jaxbound.training.flax_network import NNXNetwork
from jaxbound.training.step import Recipe, State, TrainingSet, steps

RESUME_FILE = TensorFormat("jaxbound training", 1, "resume file")

_STEPS_A_CALL = 100
# A call draws noise for all the steps that it has room for, even if it then takes fewer.
_CPU_VALUES_A_CALL, _DEVICE_VALUES_A_CALL = 2**17, 2**22
_SECONDS_A_CALL = 0.3  # Ctrl-C waits for the call that is running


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


@runtime_checkable
class TrainingMonitor(Protocol):
    """The part of ``jaxbound.Monitor`` that training uses."""

    @property
    def best(self) -> Any: ...

    @property
    def checks_since_best(self) -> int: ...

    @property
    def checks_left(self) -> int | None: ...

    def update(self, samples: Any, step: int, /) -> Any: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any], /) -> Any: ...


class Snapshot(NamedTuple):
    """The progress of training, as a callback receives it."""

    step: int
    loss: float  # the mean since the last check
    model: Model
    certificate: Any  # the monitor's, or None without one


@dataclasses.dataclass(frozen=True)
class Hooks:
    """The callback, monitor and resume file, which are served every so many steps."""

    every: int | None
    callback: Callable[[Snapshot], Any] | None
    monitor: TrainingMonitor | None
    patience: int | None
    resume: PathLike | None

    def __post_init__(self) -> None:
        if self.callback is not None and not callable(self.callback):
            raise ValueError(f"callback must be a function of one snapshot, got {self.callback!r}")
        if self.monitor is not None and not isinstance(self.monitor, TrainingMonitor):
            raise ValueError(f"monitor must be a Monitor, got {type(self.monitor).__name__}")
        if self.patience is not None:
            check_count("patience", self.patience, MAX_DRAWS)
        if self.every is not None:
            check_count("check_every", self.every, MAX_DRAWS)
        if self.monitor is None:
            refuse_unused("monitor=", patience=self.patience)
            if self.callback is None and self.resume is None:
                refuse_unused("callback=, monitor= or resume=", check_every=self.every)

    def period(self, num_steps: int) -> int:
        """The steps between two checks, for a run that has made none."""
        if self.monitor is None:
            return self.every or min(-(-num_steps // CHECKS), MOST_STEPS_BETWEEN_CHECKS)
        if self.monitor.best is not None:
            raise ValueError("monitor has already seen another run's checkpoints; make a new one")
        allowed = self.monitor.checks_left
        period = self.every or -(-num_steps // (allowed or CHECKS))
        if allowed is not None and (needed := -(-num_steps // period)) > allowed:
            raise ValueError(
                f"check_every={period} makes {needed} checks in {num_steps:,} steps, but the "
                f"monitor allows {allowed}; raise its num_checks, or leave check_every out"
            )
        return period

    @property
    def out_of_patience(self) -> bool:
        if self.monitor is None or self.patience is None or self.monitor.best is None:
            return False
        return self.monitor.checks_since_best >= self.patience


@functools.cache
def _compiled_steps() -> Callable[..., Any]:
    return top_level_jit(steps, static_argnums=())


def _steps_a_call(recipe: Recipe, batch_values: int) -> int:
    on_cpu = jax.default_backend() == "cpu"
    if on_cpu and not isinstance(recipe.network, MLPApply):
        return 1  # inside a loop, XLA's CPU backend differentiates convolutions ten times slower
    values = _CPU_VALUES_A_CALL if on_cpu else _DEVICE_VALUES_A_CALL
    return max(1, min(_STEPS_A_CALL, values // batch_values))


class Trainer:
    """A state, the generator that picks its batches, and the best weights so far."""

    def __init__(
        self,
        recipe: Recipe,
        state: State,
        examples: TrainingSet,
        picker: np.random.Generator,
        batch_size: int,
    ) -> None:
        self.recipe, self.state, self.best = recipe, state, state.weights
        self.examples, self.picker, self.batch_size = examples, picker, batch_size
        self._room = _steps_a_call(recipe, batch_size * examples.rows[0].size)
        self._pace = 1

    @property
    def step(self) -> int:
        return int(self.state.step)

    def finish(self, model: Model, hooks: Hooks, progress: Progress) -> Model:
        """Train to the end, or until a check says to stop."""
        monitor, num_steps = hooks.monitor, self.recipe.num_steps
        file, period = self._begin(hooks)
        while self.step < num_steps and not hooks.out_of_patience:
            loss = self._advance(min((self.step // period + 1) * period, num_steps), progress)
            current, certificate = model.replace(weights=self.state.weights), None
            if monitor is not None:
                certificate = monitor.update((current, self.recipe.schedule), self.step)
            if monitor is None or monitor.best.step == self.step:
                self.best = current.weights
            if file is not None:
                notes = {"picker": self.picker.bit_generator.state, "period": period}
                watched = None if monitor is None else monitor.state_dict()
                file.write((self.state, self.best), notes | {"monitor": watched})
            snapshot = Snapshot(self.step, loss, current, certificate)
            if hooks.callback is not None and _is_true(hooks.callback(snapshot)):
                break
        return model.replace(weights=self.best)

    def _begin(self, hooks: Hooks) -> tuple[ResumeFile | None, int]:
        """Take up the run that the resume file holds, if there is one."""
        if hooks.resume is None:
            return None, hooks.period(self.recipe.num_steps)
        settings = self.batch_size, hooks.monitor is not None and ("monitored", hooks.every)
        run = run_fingerprint(self.recipe, self.state, self.examples, *settings)
        file = ResumeFile(hooks.resume, run)
        if not file.path.exists():
            return file, hooks.period(self.recipe.num_steps)
        (self.state, self.best), notes = file.read((self.state, self.best))
        self.picker.bit_generator.state = notes["picker"]
        if hooks.monitor is not None:
            hooks.monitor.load_state_dict(notes["monitor"])
        return file, hooks.every or notes["period"]

    def _advance(self, stop: int, progress: Progress) -> float:
        """Step until ``stop``, and return the mean loss."""
        losses: list[np.ndarray] = []
        while (count := min(self._pace, stop - self.step)) > 0:
            index = np.zeros((self._room, self.batch_size), np.int64)
            index[:count] = self.picker.integers(len(self.examples.rows), size=index[:count].shape)
            started, batches = time.perf_counter(), self.examples.at(index)
            self.state, recent, finite = _compiled_steps()(self.recipe, self.state, batches, count)
            if not finite:
                raise ValueError(
                    f"training became NaN or infinite by step {self.step}; {self._fix}"
                )
            pace = count * _SECONDS_A_CALL / (time.perf_counter() - started)
            self._pace = int(np.clip(pace, 1, self._room))
            losses.append(np.asarray(recent)[:count])
            progress("Training", self.step, self.recipe.num_steps)
        return float(np.concatenate(losses).mean(dtype=np.float64))

    @property
    def _fix(self) -> str:
        if self.recipe.own_optimizer is None:
            return f"lower learning_rate={self.recipe.learning_rate}"
        return "lower the optimizer's learning rate"


def _is_true(answer: object) -> bool:
    """True in Python, NumPy or JAX. What a logging call happens to return stops nothing."""
    return answer is True or (getattr(answer, "dtype", None) == np.bool_ and bool(answer))
