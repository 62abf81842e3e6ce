"""What training needs of a network, and the checks that a user's module can serve."""

from collections.abc import Callable
from typing import Any, Protocol

import chex
import flax.errors
import jax
import jax.numpy as jnp
from jax.experimental import checkify

from jaxbound.data.conditions import Condition, Labels


class Network(Protocol):
    """What training needs. ``inputs`` are ``x, t`` or ``x, t, c``; only "params" are trained."""

    def init(self, key: chex.PRNGKey, *inputs: jax.Array) -> dict[str, Any]: ...

    def __call__(self, variables: Any, *inputs: jax.Array) -> Any: ...

    def in_training(self, timesteps: jax.Array) -> Callable[..., Any]:
        """A function of ``variables, key, x, index, *c``, at the steps ``timesteps[index]``."""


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
