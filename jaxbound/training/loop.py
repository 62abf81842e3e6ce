"""Training as ``init`` and ``steps`` over an explicit state, and the host's loop around them."""

import contextlib
import dataclasses
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import chex
import flax.errors
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jax.experimental import checkify

from jaxbound.data.conditions import Condition, Labels
from jaxbound.diffusion.mlp import MLPApply
from jaxbound.diffusion.model import LinenNetwork, Model, NNXNetwork
from jaxbound.diffusion.schedule import Schedule, by_row
from jaxbound.diffusion.steps import squared_errors
from jaxbound.runtime.checks import MAX_DRAWS, check_count, refuse_unused
from jaxbound.runtime.devices import key_like, on_host
from jaxbound.runtime.execution import top_level_jit
from jaxbound.runtime.files import PathLike, check_writable
from jaxbound.runtime.progress import Progress
from jaxbound.runtime.storage import TensorFormat, fingerprint
from jaxbound.runtime.streams import Seed, Stream, host_generator, keys_at

Network = MLPApply | LinenNetwork | NNXNetwork
RESUME_FILE = TensorFormat("jaxbound training", 1, "resume file")

_CHECKS, _MOST_STEPS_BETWEEN_CHECKS, _STEPS_A_CALL = 10, 1000, 100
# A call draws noise for all the steps that it has room for, even if it then takes fewer.
_CPU_VALUES_A_CALL, _DEVICE_VALUES_A_CALL = 2**17, 2**22
_SECONDS_A_CALL = 0.3  # Ctrl-C waits for the call that is running


@struct.dataclass
class Recipe:
    """The settings of a run. Its numbers are traced, so other values cost no compilation."""

    network: Network = struct.field(pytree_node=False)
    prediction: str = struct.field(pytree_node=False)
    own_optimizer: optax.GradientTransformation | None = struct.field(pytree_node=False)
    schedule: Schedule
    num_steps: int
    learning_rate: float
    averaging_rate: float | None  # 1 − the EMA's decay
    condition_dropout: float
    null_code: chex.Array | None
    noise: Stream
    dropout: Stream

    @property
    def optimizer(self) -> optax.GradientTransformationExtraArgs:
        if self.own_optimizer is not None:
            return optax.with_extra_args_support(self.own_optimizer)
        decay = optax.cosine_decay_schedule(self.learning_rate, 1)
        return optax.adam(lambda count: decay(count / self.num_steps))


@struct.dataclass
class State:
    step: jax.Array
    params: chex.ArrayTree
    fixed: dict[str, Any]  # the network's other variables
    optimizer: optax.OptState
    average: chex.ArrayTree | None

    @property
    def weights(self) -> dict[str, Any]:
        """The variables that the model samples with."""
        return self.fixed | {"params": self.params if self.average is None else self.average}


class Batch(NamedTuple):
    rows: chex.Array  # at unit scale
    codes: chex.Array | None  # their conditions

    def at(self, index: np.ndarray) -> "Batch":
        """Return some rows. Where several encodings of a table follow each other, codes repeat."""
        codes = None if self.codes is None else self.codes[index % len(self.codes)]
        return Batch(self.rows[index], codes)


class _Draw(NamedTuple):
    level: jax.Array  # a place in the schedule
    noise: jax.Array
    key: chex.PRNGKey


@partial(jax.jit, static_argnums=2)
def init(recipe: Recipe, source: Stream, inputs: tuple[jax.ShapeDtypeStruct, ...]) -> State:
    zeros = [jnp.zeros(item.shape, item.dtype) for item in inputs]
    fixed = recipe.network.init(keys_at(source, jnp.arange(1))[0], *zeros)
    params = fixed.pop("params")
    average = None if recipe.averaging_rate is None else params
    return State(jnp.int32(0), params, fixed, recipe.optimizer.init(params), average)


def steps(
    recipe: Recipe, state: State, batches: Batch, count: int
) -> tuple[State, jax.Array, jax.Array]:
    """Take ``count`` steps. Return the state, the losses, and whether the state is finite.

    One compilation serves every count, so the weights do not depend on where a run pauses.
    """
    numbers = state.step + jnp.arange(len(batches.rows), dtype=jnp.int32)
    keys = keys_at(recipe.noise, numbers), keys_at(recipe.dropout, numbers)
    draws = jax.vmap(partial(_draw, recipe.schedule, batches.rows.shape[1:]))(*keys)
    network = recipe.network.in_training(recipe.schedule.timesteps)

    def body(place: jax.Array, carry: tuple[State, jax.Array]) -> tuple[State, jax.Array]:
        batch, draw = jax.tree.map(lambda stack: stack[place], (batches, draws))
        state, loss = _step(recipe, network, carry[0], batch, draw)
        return state, carry[1].at[place].set(loss.astype(jnp.float32))

    built_in = isinstance(recipe.network, MLPApply)
    with jax.default_matmul_precision("highest") if built_in else contextlib.nullcontext():
        start = state, jnp.zeros(len(numbers), jnp.float32)
        if len(numbers) == 1:
            state, losses = body(jnp.int32(0), start)
        else:
            state, losses = jax.lax.fori_loop(0, count, body, start)
    # Another optimiser may keep an infinity on purpose, as its best loss so far.
    watched = (state.params, state.optimizer if recipe.own_optimizer is None else None)
    return state, losses, jnp.stack([jnp.isfinite(a).all() for a in jax.tree.leaves(watched)]).all()


def _draw(
    schedule: Schedule, shape: tuple[int, ...], key: chex.PRNGKey, dropout_key: chex.PRNGKey
) -> _Draw:
    step_key, noise_key = jax.random.split(key)
    index = jax.random.randint(step_key, shape[:1], 0, schedule.num_steps)
    return _Draw(index, jax.random.normal(noise_key, shape, jnp.float32), dropout_key)


def _step(
    recipe: Recipe, network: Callable[..., Any], state: State, batch: Batch, draw: _Draw
) -> tuple[State, jax.Array]:
    (x_0, codes), noise, level = batch, draw.noise, recipe.schedule.at(draw.level)
    network_key, condition_key = jax.random.split(draw.key)
    if codes is not None and recipe.null_code is not None:
        dropped = jax.random.bernoulli(condition_key, recipe.condition_dropout, codes.shape[:1])
        codes = jnp.where(by_row(dropped, codes), recipe.null_code[None], codes)
    given = () if codes is None else (codes,)

    def objective(params: chex.ArrayTree) -> jax.Array:
        def predict(x_t: jax.Array) -> jax.Array:
            return network(state.fixed | {"params": params}, network_key, x_t, draw.level, *given)

        return jnp.mean(squared_errors(predict, recipe.prediction, level, x_0, noise))

    loss, gradient = jax.value_and_grad(objective)(state.params)
    with jax.numpy_dtype_promotion("standard"):  # optax raises floats to the power of its count
        updates, optimizer = recipe.optimizer.update(
            gradient, state.optimizer, state.params, value=loss, grad=gradient, value_fn=objective
        )
    params, step, average = optax.apply_updates(state.params, updates), state.step + 1, None
    if (rate := recipe.averaging_rate) is not None:
        # Corrected as Adam's moments are, so that the random initial weights count for nothing.
        weight = rate / -jnp.expm1(step.astype(jnp.float32) * jnp.log1p(-rate))
        average = optax.tree.cast_like(
            optax.incremental_update(params, state.average, weight), params
        )
    changes = {"step": step, "params": params, "optimizer": optimizer, "average": average}
    return dataclasses.replace(state, **changes), loss


def example_inputs(
    shape: tuple[int, ...], condition: Condition | None
) -> tuple[jax.ShapeDtypeStruct, ...]:
    """Return the shapes of a batch of two, which shows a wrong broadcast that one row hides."""
    given = [] if condition is None else [(condition.shape, condition.dtype)]
    parts = [(shape, jnp.float32), ((), jnp.int32), *given]
    return tuple(jax.ShapeDtypeStruct((2, *event), dtype) for event, dtype in parts)


def variable_shapes(network: Network, inputs: tuple[jax.ShapeDtypeStruct, ...]) -> dict[str, Any]:
    """Return the shapes of the network's variables. Refuse one that is no denoiser."""
    call = "network(x, t, c)" if len(inputs) == 3 else "network(x, t)"
    try:
        variables = jax.eval_shape(lambda *a: network.init(jax.random.key(0), *a), *inputs)
        output = jax.eval_shape(lambda *a: network(*a), variables, *inputs)
    except flax.errors.InvalidRngError:
        raise ValueError(
            "network draws random numbers when sampling too; give its __call__ an argument "
            "train or deterministic that turns dropout off"
        ) from None
    except (TypeError, flax.errors.FlaxError) as error:
        shapes = ", ".join(str(item.shape) for item in inputs)
        raise ValueError(f"{call} fails on inputs of shapes {shapes}: {error}") from error
    if (found := getattr(output, "shape", type(output).__name__)) != inputs[0].shape:
        raise ValueError(f"{call} must return the shape of x, {inputs[0].shape}, got {found}")
    if not jax.tree.leaves(variables.get("params")):
        raise ValueError("network has no parameters to train")
    return variables


def check_room(network: Network, variables: Any, shape: tuple[int, ...], labels: Labels) -> None:
    """Refuse an embedding that is too small: JAX would clamp the index, and merge two labels."""
    x, t = jnp.zeros((1, *shape), jnp.float32), jnp.zeros(1, jnp.int32)
    checked = jax.jit(checkify.checkify(lambda *a: network(*a), checkify.index_checks))
    first, last = (
        checked(variables, x, t, t + code)[0].get() for code in (0, labels.num_codes - 1)
    )
    if last and not first:
        extra = "" if labels.null is None else ", and one for no label, as condition_dropout needs"
        raise ValueError(
            f"network must embed {labels.num_codes} codes, counted from 0: one for each of the "
            f"{len(labels.values)} labels{extra}"
        )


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
        if self.patience is None or self.monitor.best is None:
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
        self, recipe: Recipe, state: State, data: Batch, batch_size: int, key: Seed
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
        restored = [key_like(leaf, jnp.asarray(tensors[str(i)])) for i, leaf in enumerate(leaves)]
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
            started, take = time.perf_counter(), top_level_jit(steps)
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


def _is_true(answer: object) -> bool:
    """Tell whether it is True in Python, NumPy or JAX. A logging call's result stops nothing."""
    return answer is True or (getattr(answer, "dtype", None) == np.bool_ and bool(answer))
