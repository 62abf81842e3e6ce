"""Training the built-in MLP with the simple objective of Ho et al. (2020)."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxbound.data.domain import Domain, check_domain
from jaxbound.data.names import column_names
from jaxbound.data.rows import rows_digest, rows_in_domain
from jaxbound.diffusion.chain import check_prediction
from jaxbound.diffusion.mlp import MLP, MLPApply
from jaxbound.diffusion.model import Model
from jaxbound.diffusion.schedule import Schedule, check_schedule
from jaxbound.runtime.batching import top_level_jit
from jaxbound.runtime.checks import check_count, real_number
from jaxbound.runtime.limits import MAX_DRAWS, check_size
from jaxbound.runtime.progress import Progress
from jaxbound.runtime.streams import Stream, host_generator, keys_at, stream

_STEPS_A_CALL, _VALUES_A_CALL = 100, 2**22


def train(
    key: Any,
    schedule: Schedule,
    train_data: Any,
    *,
    domain: Domain,
    num_steps: int = 8000,
    batch_size: int = 512,
    learning_rate: float = 3e-3,
    hidden: int = 128,
    depth: int = 3,
    prediction: str = "epsilon",
    progress: Progress | None = None,
) -> Model:
    """Fit an :class:`MLP` by Adam with cosine decay, and return it as a :class:`Model`.

    The data are in their own units; the model maps the domain to [−1, 1] along each axis. It
    keeps a table's column names, and a digest of these rows so that they cannot certify it.

    >>> import jaxbound as jb
    >>> rows, domain = [[10], [20], [30]], jb.Box(0, 40, shape=(1,))
    >>> model = train(0, jb.linear_schedule(10), rows, domain=domain, num_steps=2, hidden=4)
    >>> model.shift.item(), model.scale.item()
    (20.0, 20.0)
    """
    rows = rows_in_domain("train_data", train_data, check_domain(domain))
    check_count("num_steps", num_steps, MAX_DRAWS)
    check_size("a batch", (check_count("batch_size", batch_size, 2**20), *domain.shape))
    if not 0 < real_number("learning_rate", learning_rate) < np.inf:
        raise ValueError(f"learning_rate must be positive and finite, got {learning_rate}")
    widths = domain.half_widths
    model = Model(
        MLP(hidden, depth).apply,
        None,
        domain,
        prediction=prediction,
        # A constant column takes the smallest scale, which leaves K_1 alone.
        scale=np.where(widths > 0, widths, widths[widths > 0].min()),
        shift=domain.center,
        columns=column_names(train_data) if domain.shape else None,
        training_digests=[rows_digest(rows)],
    )
    check_prediction(prediction, check_schedule(schedule))
    check_size("the MLP's weights", (hidden, 2 * domain.size + depth * hidden))

    network, source = MLPApply(hidden, depth), stream(key, "training noise")
    state = _initial_state(network, domain.shape, stream(key, "initial weights"))
    unit_rows = ((rows - model.shift) / model.scale).astype(np.float32)
    picker = host_generator(key, "training batches")
    stride = max(1, min(_STEPS_A_CALL, _VALUES_A_CALL // (batch_size * domain.size)))
    update = top_level_jit(_updates, static_argnums=(0, 1))
    for first in range(0, num_steps, stride):
        steps = np.arange(first, min(first + stride, num_steps), dtype=np.int32)
        batches = unit_rows[picker.integers(len(rows), size=(len(steps), batch_size))]
        rates = (learning_rate * (1 + np.cos(np.pi * steps / num_steps)) / 2).astype(np.float32)
        state, finite = update(network, prediction, state, schedule, source, steps, batches, rates)
        if not finite:
            raise ValueError(
                f"training became NaN or infinite by step {steps[-1] + 1}; lower "
                f"learning_rate={learning_rate}"
            )
        if progress is not None:
            progress("Training", int(steps[-1]) + 1, num_steps)
    return model.replace(weights=state[0])


@partial(jax.jit, static_argnums=(0, 1))
def _initial_state(network: MLPApply, shape: tuple[int, ...], source: Stream) -> tuple[Any, Any]:
    weights = network.init(keys_at(source, jnp.arange(1))[0], shape)
    return weights, optax.scale_by_adam().init(weights)


def _loss(
    weights: Any, network: MLPApply, prediction: str, step: Schedule, x_0: Any, noise: jax.Array
) -> jax.Array:
    signal, spread = (jnp.sqrt(v)[:, None] for v in (step.alpha_bar, step.one_minus_alpha_bar))
    target = {"epsilon": noise, "sample": x_0, "v": signal * noise - spread * x_0}[prediction]
    return jnp.mean((network(weights, signal * x_0 + spread * noise, step.timesteps) - target) ** 2)


def _updates(
    network: MLPApply,
    prediction: str,
    state: tuple[Any, Any],
    schedule: Schedule,
    source: Stream,
    steps: jax.Array,
    batches: jax.Array,
    rates: jax.Array,
) -> tuple[tuple[Any, Any], jax.Array]:
    batches = batches.reshape(*batches.shape[:2], -1)

    def draw(key: jax.Array) -> tuple[jax.Array, jax.Array]:
        step_key, noise_key = jax.random.split(key)
        index = jax.random.randint(step_key, batches.shape[1:2], 0, schedule.num_steps)
        return index, jax.random.normal(noise_key, batches.shape[1:], jnp.float32)

    def update(state: tuple[Any, Any], inputs: Any) -> tuple[tuple[Any, Any], None]:
        (weights, moments), (x_0, (index, noise), rate) = state, inputs
        gradient = jax.grad(_loss)(weights, network, prediction, schedule.at(index), x_0, noise)
        direction, moments = optax.scale_by_adam().update(gradient, moments)
        return (jax.tree.map(lambda w, d: w - rate * d, weights, direction), moments), None

    with jax.default_matmul_precision("highest"):
        draws = jax.vmap(draw)(keys_at(source, steps))
        state, _ = jax.lax.scan(update, state, (batches, draws, rates))
    return state, jnp.stack([jnp.isfinite(a).all() for a in jax.tree.leaves(state)]).all()
