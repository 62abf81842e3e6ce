"""Training rows at unit scale, and training as ``init`` and ``step`` over an explicit state."""

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from numpy.typing import ArrayLike

from jaxbound.data.conditions import Condition, Vectors, as_condition, labels_in
from jaxbound.data.domain import Box, Domain, check_domain
from jaxbound.data.rows import AnyData, excluded_names, name_key, rows_digest
from jaxbound.data.space import Reference
from jaxbound.diffusion.forward import by_row
from jaxbound.diffusion.mlp import MLPApply
from jaxbound.diffusion.schedule import Schedule
from jaxbound.diffusion.training_record import TrainingRecord, column_scales, stored_hashes
from jaxbound.runtime.checks import real_array
from jaxbound.runtime.host import chunks
from jaxbound.runtime.streams import Seed, Stream, host_generator, keys_at
from jaxbound.tables.raw_table import is_frame, numeric_table
from jaxbound.training.flax_network import Network

# A table's ties are spread at random, so each encoding of it is a fresh set of examples.
_ENCODINGS, _ENCODED_VALUES = 8, 2**24


@struct.dataclass
class Recipe:
    """What no step changes. Its numbers are traced, so that other values cost no compilation."""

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
        """What the model samples with."""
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
    """A step on each of the first ``count`` batches: the state, the losses, and if all is finite.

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
    updates, optimizer = recipe.optimizer.update(
        gradient, state.optimizer, state.params, value=loss, grad=gradient, value_fn=objective
    )
    params, step, average = optax.apply_updates(state.params, updates), state.step + 1, None
    if (rate := recipe.averaging_rate) is not None:
        # Corrected as Adam's moments are, so that the random initial weights count for nothing.
        weight = rate / -jnp.expm1(step * jnp.log1p(-rate))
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
    signal, spread = (
        by_row(jnp.sqrt(share), x_0) for share in (level.alpha_bar, level.one_minus_alpha_bar)
    )
    targets = {"epsilon": noise, "sample": x_0, "v": signal * noise - spread * x_0}
    given = () if codes is None else (codes,)
    output = network(network_key, signal * x_0 + spread * noise, draw.level, *given)
    chex.assert_equal_shape([output, x_0])
    return jnp.mean((output - targets[recipe.prediction]) ** 2)


class TrainingSet(NamedTuple):
    rows: np.ndarray  # float32; several passes over a table follow each other
    codes: np.ndarray | None  # the condition of each row of one pass
    fields: dict[str, Any]  # the arguments of Model that the data decide

    def at(self, index: np.ndarray) -> Batch:
        codes = None if self.codes is None else self.codes[index % len(self.codes)]
        return Batch(self.rows[index], codes)


def numeric_examples(data: AnyData, domain: Domain | Reference) -> TrainingSet:
    """Scale rows of numbers, so that the domain becomes [−1, 1] along each axis."""
    reference = domain if isinstance(domain, Reference) else None
    domain = domain.domain if isinstance(domain, Reference) else check_domain(domain)
    order = None if reference is None else reference.columns
    table = numeric_table("train_data", data).arranged(order)
    columns = table.columns or order
    rows = np.asarray(table.inside(domain))
    scale, unit = positive_widths(domain), np.empty(rows.shape, np.float32)
    for part in chunks(len(rows), domain.size):
        unit[part] = (rows[part] - domain.center) / scale
    fields = {
        "domain": domain,
        "scale": scale,
        "shift": domain.center,
        "columns": columns if domain.shape else None,
        "training_digests": [rows_digest(rows)],
        "training": TrainingRecord.of(
            stored_hashes(rows), column_scales(rows), reference is not None
        ),
    }
    return TrainingSet(unit, None, fields)


def positive_widths(domain: Domain) -> np.ndarray:
    """Half-widths. A constant column takes the smallest of the others, which leaves K_1 alone."""
    widths = domain.half_widths
    return np.where(widths > 0, widths, widths[widths > 0].min())


def table_examples(
    key: Seed,
    data: AnyData,
    types: Mapping[str, str] | None,
    exclude: Collection[str],
    groups: str | None = None,
) -> TrainingSet:
    from jaxbound.tables.encoding import (
        fit_encoding,  # it imports pandas
        opened,  # it imports pandas
    )

    if not is_frame(data):
        raise ValueError(
            "domain is needed for an array: pass a Box, a Ball, or Reference(train_data) for the "
            "range of the rows; only a data frame needs none"
        )
    if groups is not None:  # that column is gone already
        exclude = [name for name in excluded_names(exclude) if name_key(name) != name_key(groups)]
    encoding = dataclasses.replace(fit_encoding(data, types=types, exclude=exclude), groups=groups)
    passes = np.clip(_ENCODED_VALUES // (len(data) * encoding.domain.size), 1, _ENCODINGS)
    generator = host_generator(key, "table encoding")
    table = opened(data)
    rows = np.concatenate([encoding.encode_cells(table, generator) for _ in range(passes)])
    identities = encoding.identify(data)
    fields = {
        "domain": encoding.domain,
        "encoding": encoding,
        "training_digests": [rows_digest(identities)],
        "training": TrainingRecord.of(stored_hashes(identities)),
    }
    return TrainingSet(rows, None, fields)


def with_condition(examples: TrainingSet, values: ArrayLike, needs_null: bool) -> TrainingSet:
    """Integers, booleans and strings in one column are labels. Anything else is a vector."""
    record, shape = examples.fields["training"], np.shape(values)
    if shape[:1] != (record.num_rows,):
        raise ValueError(
            f"condition has shape {shape}; pass one label or vector for each of the "
            f"{record.num_rows:,} rows of train_data"
        )
    condition: Condition | None
    if shape[1:] in ((), (1,)) and np.asarray(values).dtype.kind != "f":
        condition = as_condition(labels_in(values), needs_null)
    else:
        vectors = np.asarray(
            numeric_table("condition", real_array("condition", values)), np.float32
        )
        if np.all(vectors == vectors[0]):
            raise ValueError("condition is the same for every row, so there is nothing to learn")
        span = Box(vectors.min(axis=0), vectors.max(axis=0), shape[1:])
        # Zeros may be a real condition, so the vector that stands for none lies outside them all.
        null = span.center - 2 * positive_widths(span) if needs_null else None
        condition = as_condition(Vectors(shape[1:]), null)
        record = dataclasses.replace(record, condition_range=span)
    assert condition is not None
    codes = np.asarray(condition.encode(values, record.num_rows))
    return TrainingSet(
        examples.rows, codes, examples.fields | {"condition": condition, "training": record}
    )
