"""A user's Linen, NNX or Equinox module, as a function of its weights."""

import dataclasses
import inspect
import sys
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import chex
import flax.linen as nn
import jax

from jaxbound.diffusion.mlp import MLPApply, as_mlp_apply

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


@dataclasses.dataclass(frozen=True, eq=False)
class _OwnNetwork:
    """Equal to another with the same ``value``, or without one, with the very same module."""

    module: Any
    value: Hashable = None

    @property
    def _key(self) -> Hashable:
        return id(self.module) if self.value is None else self.value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _OwnNetwork) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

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


def as_network(module: FlaxModule) -> MLPApply | LinenNetwork | NNXNetwork:
    """Wrap a Linen or NNX module."""
    if isinstance(module, nn.Module):
        return as_mlp_apply(module.apply) or LinenNetwork(module)
    if _is_of("flax.nnx", module):
        return NNXNetwork(_split_nnx(module, None)[0].module)  # training starts from its weights
    raise ValueError(
        "network must be an instance of a Flax module, called as network(x, t) or "
        f"network(x, t, c), got {module!r}"
    )


@dataclasses.dataclass(frozen=True, repr=False)
class EquinoxNetwork:
    """Calls a module on each row, as Equinox does, or on the batch if it fails on one row."""

    static: Any  # the module without its arrays

    def __call__(self, arrays: Any, x: jax.Array, *others: jax.Array) -> Any:
        import equinox as eqx

        module = eqx.nn.inference_mode(eqx.combine(arrays, self.static))
        try:
            output = jax.vmap(lambda *row: module(*row))(x, *others)
        except (TypeError, ValueError, IndexError):
            return module(x, *others)
        return output if getattr(output, "shape", None) == x.shape else module(x, *others)

    def __repr__(self) -> str:
        return type(self.static).__name__


def split_module(module: Any, weights: Any) -> tuple[Any, Any]:
    """Return a module as ``(apply_fn, weights)``, and anything else as it is."""
    if isinstance(module, nn.Module):
        if not isinstance(weights, Mapping):
            raise ValueError("a Linen module holds no weights; pass the variables from its init")
        bare = weights and "params" not in weights and "batch_stats" not in weights
        network = as_mlp_apply(module.apply) or LinenNetwork(module, if_hashable(module))
        return network, {"params": weights} if bare else weights
    if isinstance(module, NNXNetwork) and _is_of("flax.nnx", weights, "State"):
        module = module.module
    if _is_of("flax.nnx", module):
        return _split_nnx(module, weights)
    if isinstance(module, EquinoxNetwork):
        module = module.static
    elif not _is_of("equinox", inspect.unwrap(module)) or _is_of("equinox", module, "Partial"):
        return module, weights  # filter_jit and Partial make modules of functions
    import equinox as eqx

    if weights is not None and type(weights) is not type(module):
        raise ValueError("an Equinox module holds its own weights; pass weights=None")
    whole = module if weights is None else eqx.combine(weights, module)
    arrays, static = eqx.partition(whole, eqx.is_array)
    return EquinoxNetwork(static), arrays


def _split_nnx(module: Any, weights: Any) -> tuple[NNXNetwork, Any]:
    from flax import nnx

    module = nnx.clone(module)  # its owner may change it later
    if weights is not None:
        nnx.update(module, weights["params"] if set(weights) == {"params"} else weights)
    graph, params, *others = nnx.split(module, nnx.Param, ...)
    # Other state is compiled in, so only modules without any can share their compilations.
    value = None if jax.tree.leaves(others) else if_hashable(graph)
    return NNXNetwork(module, value), {"params": nnx.to_pure_dict(params)}


def _is_of(library: str, value: object, kind: str = "Module") -> bool:
    """Imports nothing: the library may be absent, and NNX does not import under every JAX."""
    return isinstance(value, getattr(sys.modules.get(library), kind, ()))


def if_hashable(value: Any) -> Hashable:
    try:
        hash(value)
    except TypeError:
        return None
    return value
