"""Training as ``init`` and ``steps`` over an explicit state, and what that needs of a network."""

import contextlib
import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import chex
import flax.errors
import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax.experimental import checkify

from jaxbound.data.conditions import Condition, Labels
from jaxbound.diffusion.mlp import MLPApply
from jaxbound.diffusion.schedule import Schedule, by_row
from jaxbound.diffusion.steps import squared_errors
from jaxbound.runtime.streams import Stream, keys_at


class Network(Protocol):
    """What training needs. ``inputs`` are ``x, t`` or ``x, t, c``; only "params" are trained."""

    def init(self, key: chex.PRNGKey, *inputs: jax.Array) -> dict[str, Any]: ...

    def __call__(self, variables: Any, *inputs: jax.Array) -> Any: ...

    def in_training(self, timesteps: jax.Array) -> Callable[..., Any]:
        """A function of ``variables, key, x, index, *c``, at the steps ``timesteps[index]``."""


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
    codes: chex.Array | None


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
        alone = len(numbers) == 1
        state, losses = (
            body(jnp.int32(0), start) if alone else jax.lax.fori_loop(0, count, body, start)
        )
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
    def objective(params: chex.ArrayTree) -> jax.Array:
        return _loss(recipe, partial(network, state.fixed | {"params": params}), batch, draw)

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


def _loss(recipe: Recipe, network: Callable[..., Any], batch: Batch, draw: _Draw) -> jax.Array:
    (x_0, codes), noise, level = batch, draw.noise, recipe.schedule.at(draw.level)
    network_key, condition_key = jax.random.split(draw.key)
    if codes is not None and recipe.null_code is not None:
        dropped = jax.random.bernoulli(condition_key, recipe.condition_dropout, codes.shape[:1])
        codes = jnp.where(by_row(dropped, codes), recipe.null_code[None], codes)
    given = () if codes is None else (codes,)

    def predict(x_t: jax.Array) -> jax.Array:
        return network(network_key, x_t, draw.level, *given)

    return jnp.mean(squared_errors(predict, recipe.prediction, level, x_0, noise))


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
