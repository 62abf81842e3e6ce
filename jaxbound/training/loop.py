"""The host's side of training: batches, progress, checks, early stopping and resuming."""

import dataclasses
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxbound.diffusion.mlp import MLPApply
from jaxbound.diffusion.model import Model, NNXNetwork
from jaxbound.runtime.batching import top_level_jit
from jaxbound.runtime.checks import MAX_DRAWS, check_count, refuse_unused
from jaxbound.runtime.devices import is_key, on_host
from jaxbound.runtime.files import PathLike, check_writable
from jaxbound.runtime.progress import Progress
from jaxbound.runtime.storage import TensorFormat, fingerprint
from jaxbound.runtime.streams import Seed, host_generator
from jaxbound.training.examples import TrainingSet
from jaxbound.training.step import Recipe, State, steps

RESUME_FILE = TensorFormat("jaxbound training", 1, "resume file")

_CHECKS, _MOST_STEPS_BETWEEN_CHECKS, _STEPS_A_CALL = 10, 1000, 100
# A call draws noise for all the steps that it has room for, even if it then takes fewer.
_CPU_VALUES_A_CALL, _DEVICE_VALUES_A_CALL = 2**17, 2**22
_SECONDS_A_CALL = 0.3  # Ctrl-C waits for the call that is running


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
    monitor: Any  # a Monitor, which lies above this folder, or None
    patience: int | None
    resume: PathLike | None

    def __post_init__(self) -> None:
        if self.callback is not None and not callable(self.callback):
            raise ValueError(f"callback must be a function of one snapshot, got {self.callback!r}")
        if self.monitor is not None and not hasattr(self.monitor, "checks_since_best"):
            raise ValueError(f"monitor must be a Monitor, got {type(self.monitor).__name__}")
        if self.patience is not None:
            check_count("patience", self.patience, MAX_DRAWS)
        if self.every is not None:
            check_count("check_every", self.every, MAX_DRAWS)
        if self.resume is not None:
            check_writable(self.resume)
        if self.monitor is None:
            refuse_unused("monitor=", patience=self.patience)
            if self.callback is None and self.resume is None:
                refuse_unused("callback=, monitor= or resume=", check_every=self.every)

    def period(self, num_steps: int) -> int:
        """Return the number of steps between two checks, for a new run."""
        if self.monitor is None:
            return self.every or min(-(-num_steps // _CHECKS), _MOST_STEPS_BETWEEN_CHECKS)
        if self.monitor.best is not None:
            raise ValueError("monitor has already seen another run's checkpoints; make a new one")
        allowed = self.monitor.checks_left
        period = self.every or -(-num_steps // (allowed or _CHECKS))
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


def _steps_a_call(recipe: Recipe, batch_values: int) -> int:
    on_cpu = jax.default_backend() == "cpu"
    if on_cpu and not isinstance(recipe.network, MLPApply):
        return 1  # inside a loop, XLA's CPU backend differentiates convolutions ten times slower
    values = _CPU_VALUES_A_CALL if on_cpu else _DEVICE_VALUES_A_CALL
    return max(1, min(_STEPS_A_CALL, values // batch_values))


class Trainer:
    """A state, the generator that picks its batches, and the best weights so far."""

    def __init__(
        self, recipe: Recipe, state: State, data: TrainingSet, batch_size: int, key: Seed
    ) -> None:
        self.recipe, self.state, self.best = recipe, state, state.weights
        self.data, self.batch_size = data, batch_size
        self.picker = host_generator(key, "training batches")
        self._room, self._pace = _steps_a_call(recipe, batch_size * data.rows[0].size), 1

    @property
    def step(self) -> int:
        return int(self.state.step)

    def finish(self, model: Model, hooks: Hooks, progress: Progress) -> Model:
        """Train to the end, or until a check says to stop."""
        monitor, num_steps = hooks.monitor, self.recipe.num_steps
        run = None if hooks.resume is None else self._run_name(hooks)
        period = self._resume(hooks, run) or hooks.period(num_steps)
        while self.step < num_steps and not hooks.out_of_patience:
            loss = self._advance(min((self.step // period + 1) * period, num_steps), progress)
            current, certificate = model.replace(weights=self.state.weights), None
            if monitor is not None:
                certificate = monitor.update((current, self.recipe.schedule), self.step)
            if monitor is None or monitor.best.step == self.step:
                self.best = current.weights
            if hooks.resume is not None:
                notes = {"run": run, "picker": self.picker.bit_generator.state, "period": period}
                notes["monitor"] = None if monitor is None else monitor.state_dict()
                leaves = map(on_host, jax.tree.leaves((self.state, self.best)))
                arrays = {str(place): leaf for place, leaf in enumerate(leaves)}
                RESUME_FILE.write(hooks.resume, notes, arrays, private=True)
            snapshot = Snapshot(self.step, loss, current, certificate)
            if hooks.callback is not None and _is_true(hooks.callback(snapshot)):
                break
        return model.replace(weights=self.best)

    def _run_name(self, hooks: Hooks) -> str:
        """Return a hash that two runs share only if they would reach the same weights."""
        recipe, state, data = self.recipe, self.state, self.data
        # A network and an optimiser are closures; the program that they trace to is what they do.
        program = jax.jit(steps).lower(recipe, state, data.at(np.zeros((1, 2), int)), 1).as_text()
        settings = self.batch_size, hooks.monitor is not None and ("monitored", hooks.every)
        # Linen's initial weights follow from the key, to a rounding that a GPU need not repeat.
        start = state.params if isinstance(recipe.network, NNXNetwork) else None
        hyperparameters = [leaf for leaf in jax.tree.leaves(state.optimizer) if not leaf.ndim]
        arrays = jax.tree.leaves((recipe, start, hyperparameters, data.rows, data.codes))
        return fingerprint(repr((program, settings, data.rows.shape)), arrays)

    def _resume(self, hooks: Hooks, run: str | None) -> int | None:
        """Restore the state from the resume file, if there is one, and return its period."""
        if hooks.resume is None or not Path(hooks.resume).exists():
            return None
        notes, tensors = RESUME_FILE.read(hooks.resume)
        if notes["run"] != run:
            raise ValueError(
                f"{hooks.resume} belongs to another training run: the key, rows, network, "
                "optimiser, settings, kind of device or JAX version differ; repeat that run's "
                "call, or name another file"
            )
        leaves, structure = jax.tree.flatten((self.state, self.best))
        restored = [_like(leaf, jnp.asarray(tensors[str(i)])) for i, leaf in enumerate(leaves)]
        self.state, self.best = jax.tree.unflatten(structure, restored)
        self.picker.bit_generator.state = notes["picker"]
        if hooks.monitor is not None:
            hooks.monitor.load_state_dict(notes["monitor"])
        return hooks.every or notes["period"]

    def _advance(self, stop: int, progress: Progress) -> float:
        """Step until ``stop``, and return the mean loss."""
        recipe, losses = self.recipe, []
        while (count := min(self._pace, stop - self.step)) > 0:
            index = np.zeros((self._room, self.batch_size), np.int64)
            index[:count] = self.picker.integers(len(self.data.rows), size=index[:count].shape)
            started, take = time.perf_counter(), top_level_jit(steps, ())
            self.state, recent, finite = take(recipe, self.state, self.data.at(index), count)
            if not finite:
                own = recipe.own_optimizer is not None
                rate = "the optimizer's rate" if own else f"learning_rate={recipe.learning_rate}"
                raise ValueError(
                    f"training became NaN or infinite by step {self.step}; lower {rate}"
                )
            pace = count * _SECONDS_A_CALL / (time.perf_counter() - started)
            self._pace = int(np.clip(pace, 1, self._room))
            losses.append(np.asarray(recent)[:count])
            progress("Training", self.step, recipe.num_steps)
        return float(np.concatenate(losses).mean(dtype=np.float64))


def _like(leaf: jax.Array, raw: jax.Array) -> jax.Array:
    return jax.random.wrap_key_data(raw, impl=jax.random.key_impl(leaf)) if is_key(leaf) else raw


def _is_true(answer: object) -> bool:
    """Tell whether it is True in Python, NumPy or JAX. A logging call's result stops nothing."""
    return answer is True or (getattr(answer, "dtype", None) == np.bool_ and bool(answer))
