"""A user's Flax module, Linen or NNX, as a network that can be trained, saved and sampled."""

import dataclasses
import inspect
import sys
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, Union

import chex
import flax.errors
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.experimental import checkify

from jaxbound.data.conditions import Condition, Labels
from jaxbound.diffusion.mlp import as_mlp_apply

if TYPE_CHECKING:
    from flax import nnx

FlaxModule: TypeAlias = Union[nn.Module, "nnx.Module"]

# The names under which modules ask for their mode, and the value that each has in training.
_MODES = {"train": True, "training": True, "is_training": True, "deterministic": False}
_BATCH_STATISTICS = (
    "network keeps batch statistics, so it would be trained on one function and sampled with "
    "another, or make a batch's samples depend on each other, which voids every guarantee; use "
    "GroupNorm or LayerNorm in place of BatchNorm"
)


class Network(Protocol):
    """What training needs. ``inputs`` are ``x, t`` or ``x, t, c``; only "params" are trained."""

    def init(self, key: chex.PRNGKey, *inputs: jax.Array) -> dict[str, Any]: ...

    def __call__(self, variables: Any, *inputs: jax.Array) -> Any: ...

    def in_training(self, timesteps: jax.Array) -> Callable[..., Any]:
        """A function of ``variables, key, x, index, *c``, at the steps ``timesteps[index]``."""


@dataclasses.dataclass(frozen=True, eq=False)
class _OwnNetwork:
    """Known by its module's identity, since a module with a list among its fields has no hash."""

    module: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _OwnNetwork) and self.module is other.module

    def __hash__(self) -> int:
        return id(self.module)

    def __repr__(self) -> str:
        return type(self.module).__name__

    def __call__(self, variables: Any, *inputs: jax.Array) -> Any:
        return self._apply(variables, None, *inputs)

    def in_training(self, timesteps: jax.Array) -> Callable[..., Any]:
        return lambda weights, key, x, index, *c: self._apply(weights, key, x, timesteps[index], *c)

    def _apply(self, variables: Any, key: chex.PRNGKey | None, *inputs: jax.Array) -> Any:
        """In training where there is a key."""
        raise NotImplementedError

    def _mode(self, names: Collection[str], training: bool) -> dict[str, bool]:
        return {name: value == training for name, value in _MODES.items() if name in names}

    def _mode_arguments(self, training: bool) -> dict[str, Any]:
        return self._mode(inspect.signature(self.module.__call__).parameters, training)


class LinenNetwork(_OwnNetwork):
    def _in_mode(self, training: bool) -> nn.Module:
        fields = {field.name for field in dataclasses.fields(self.module)}
        changes = self._mode(fields - set(self._mode_arguments(training)), training)
        return self.module.clone(**changes)

    def init(self, key: chex.PRNGKey, *inputs: jax.Array) -> dict[str, Any]:
        variables = self._in_mode(True).init(key, *inputs, **self._mode_arguments(True))
        if "batch_stats" in variables:
            raise ValueError(_BATCH_STATISTICS)
        return dict(nn.unbox(variables))

    def _apply(self, variables: Any, key: chex.PRNGKey | None, *inputs: jax.Array) -> Any:
        training = key is not None
        rngs = None if key is None else {"params": key}  # Flax derives every other stream from it
        mode = self._mode_arguments(training)
        return self._in_mode(training).apply(variables, *inputs, rngs=rngs, **mode)


class NNXNetwork(_OwnNetwork):
    """Training starts from the module's own parameters, and leaves the module as it was."""

    def init(self, key: chex.PRNGKey, *inputs: jax.Array) -> dict[str, Any]:
        from flax import nnx

        if jax.tree.leaves(nnx.state(self.module, nnx.BatchStat)):
            raise ValueError(_BATCH_STATISTICS)
        return {"params": nnx.to_pure_dict(nnx.state(self.module, nnx.Param))}

    def _apply(self, variables: Any, key: chex.PRNGKey | None, *inputs: jax.Array) -> Any:
        from flax import nnx

        graph, state = nnx.split(self.module)
        module: Any = nnx.merge(graph, jax.tree.map(lambda leaf: leaf, state))  # a copy
        nnx.update(module, variables["params"])
        if key is None:
            module.eval()
        else:
            module.train()
            keys, structure = jax.tree.flatten(nnx.state(module, nnx.RngKey))
            fresh = [
                jax.random.split(jax.random.fold_in(key, place), old.size).reshape(old.shape)
                for place, old in enumerate(keys)
            ]
            nnx.update(module, jax.tree.unflatten(structure, fresh))
        return module(*inputs, **self._mode_arguments(key is not None))


def as_network(module: FlaxModule) -> Network:
    """Wrap a Linen or NNX module."""
    if isinstance(module, nn.Module):
        return as_mlp_apply(module.apply) or LinenNetwork(module)
    loaded = sys.modules.get("flax.nnx")  # it does not import under every JAX, and need not
    if loaded is not None and isinstance(module, loaded.Module):
        return NNXNetwork(loaded.clone(module))  # its owner may change it later
    raise ValueError(
        "network must be an instance of a Flax module, called as network(x, t) or "
        f"network(x, t, c), got {module!r}"
    )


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
