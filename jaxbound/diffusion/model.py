"""A denoiser, or a user's module, with what makes it a distribution on the data's domain."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxbound.data.conditions import as_condition
from jaxbound.data.domain import Box, Domain, check_domain, compact, event_array
from jaxbound.data.rows import AnyData, as_table, fit_shape
from jaxbound.diffusion.mlp import MLPApply, architecture_of, as_mlp_apply
from jaxbound.diffusion.schedule import Schedule, SignalCurve, angles_of, by_row
from jaxbound.diffusion.torch_network import TorchNetwork, is_torch_module
from jaxbound.runtime.checks import check_choice, check_each, is_tracer
from jaxbound.runtime.devices import leave_room_for_torch, replicated

if TYPE_CHECKING:
    from flax import nnx

FlaxModule: TypeAlias = Union[nn.Module, "nnx.Module"]
ApplyFn = Callable[..., Any]  # (weights, x, t), and c if there is a condition

PREDICTIONS = ("epsilon", "sample", "v", "score", "mean")
_ARRAYS = ("weights", "scale", "shift")
_OF_A_MODEL = "of_a_model"  # an empty collection: a mark on weights that survives jit and grad
_FLOAT32_RESOLUTION = 1e-2  # the coarsest rounding allowed, as a fraction of the diameter
# The names under which modules ask for their mode, and the value that each has in training.
_MODES = {"train": True, "training": True, "is_training": True, "deterministic": False}
_BATCH_STATISTICS = (
    "network keeps batch statistics, so it would be trained on one function and sampled with "
    "another, or make a batch's samples depend on each other, which voids every guarantee; use "
    "GroupNorm or LayerNorm in place of BatchNorm"
)


@dataclasses.dataclass(frozen=True)
class _Static:
    """Everything but the weights, in a form that ``jit`` can hash."""

    fields: tuple[tuple[str, Hashable], ...]
    scale: bytes = dataclasses.field(repr=False)
    shift: bytes = dataclasses.field(repr=False)


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Wrap a denoising network as a diffusion model: a pytree whose only leaves are its weights.

    Each argument but ``null_condition`` is also a read-only attribute.

    Args:
        apply_fn: ``apply_fn(weights, x, t)`` maps a batch of shape ``(B, *domain.shape)`` and
            int32 steps of shape ``(B,)``, counted from 0, to an array of the batch's shape. What
            it closes over is compiled in, so a change there costs a compilation. A Linen, NNX,
            Equinox or PyTorch module that is called as ``module(x, t)`` may stand here.
        weights: any pytree of arrays; a Linen module's variables; or ``None`` for the other
            modules, which hold their own.
        domain: where the data lie, in their own units. Samples are projected on it at the end.
        prediction: what the network predicts: ``"epsilon"``, ``"sample"`` (x₀), ``"v"``,
            ``"score"`` (the gradient of log q(x_t)), or ``"mean"`` (the paper's g_θ^t itself).
        scale, shift: the chain runs at unit scale, and ``data = shift + scale·x``.
        columns: names by which the columns of a table are matched.
        training_digests: digests of data that must never be used to certify this model.
        condition: makes the network ``apply_fn(weights, x, t, c)``. For labels, their number or a
            list of them: ``c`` holds each label's position, in int32. For vectors, the Box or
            Ball they lie in, or a ``jax.ShapeDtypeStruct`` if they have no bounds.
        null_condition: what the network takes for "no condition", which guidance needs: a label,
            a vector, or True for the code after the last label's, or for the zero vector.
        training, encoding: set by :func:`train`: its record of the training rows, and the map
            between typed rows and the model's numbers.
        trained_with: the schedule of training, which :func:`train` sets. A schedule with other
            betas is then refused.

    Raises:
        ValueError: if ``apply_fn`` is not callable, an option does not fit the domain's shape, or
            float32 cannot resolve the domain.

    >>> model = Model(lambda w, x, t: w * x, 0.5, Box(0, 255, shape=(3,)), scale=127.5, shift=127.5)
    >>> jax.tree.leaves(model)
    [0.5]
    """

    apply_fn: Any
    weights: Any
    domain: Domain
    _: dataclasses.KW_ONLY
    prediction: str = "epsilon"
    scale: Any = 1.0
    shift: Any = 0.0
    columns: Any = None
    training_digests: Sequence[str] = ()
    condition: Any = None
    null_condition: dataclasses.InitVar[ArrayLike | None] = None
    training: Any = None
    encoding: Any = None
    trained_with: Any = None

    def __post_init__(self, null_condition: ArrayLike | None) -> None:
        domain = check_domain(self.domain)
        coarse = domain.float32_spacing > _FLOAT32_RESOLUTION * domain.diameter
        if coarse or not domain.contains(origin(self)[None]).all():
            raise ValueError(
                f"domain {domain} is too narrow for its distance from 0, in some column: samples "
                "are float32, which cannot resolve it; subtract an offset from the data"
            )
        check_choice("prediction", self.prediction, PREDICTIONS)
        shape, columns = domain.shape, self.columns
        scale = event_array("scale", self.scale, shape)
        check_each("scale", scale, scale.astype(np.float32) > 0, "positive")
        if columns is not None and (len(columns),) != shape:
            raise ValueError(f"columns has {len(columns)} names for the shape {shape}")
        apply_fn, weights = _split_module(self.apply_fn, self.weights)
        if not callable(apply_fn):
            raise ValueError(f"apply_fn must be callable as f(weights, x, t), got {apply_fn!r}")
        if not _can_hash(apply_fn):
            apply_fn = functools.partial(apply_fn)  # hashed by its identity, so it can be static
        if isinstance(curve := self.trained_with, Schedule):
            curve = SignalCurve(angles_of(curve).tobytes())
        vars(self).update(
            apply_fn=as_mlp_apply(apply_fn) or apply_fn,
            weights=weights,
            trained_with=curve,
            scale=scale,
            shift=event_array("shift", self.shift, shape),
            columns=None if columns is None else tuple(map(str, columns)),
            training_digests=tuple(self.training_digests),
            condition=as_condition(self.condition, null_condition),
        )
        if _would_be_misread(self):
            vars(self).update(weights=weights | {_OF_A_MODEL: {}})

    def replace(self, **changes: Any) -> Model:
        """Copy the model with some of the constructor's arguments changed.

        Args:
            changes: the constructor's arguments, by name.

        Returns:
            The new model. This one is left as it is.

        Raises:
            TypeError: for a name that the constructor lacks.
            ValueError: for a value that it refuses.
        """
        return dataclasses.replace(self, **changes)

    @functools.cached_property
    def _static(self) -> _Static:
        fields = (item for item in vars(self).items() if item[0] not in _ARRAYS)
        return _Static(tuple(fields), self.scale.tobytes(), self.shift.tobytes())

    def tree_flatten(self) -> tuple[tuple[Any], _Static]:
        return (self.weights,), self._static

    @classmethod
    def tree_unflatten(cls, static: _Static, children: Sequence[Any]) -> Model:
        model = object.__new__(cls)
        vars(model).update(static.fields, weights=children[0], _static=static)
        for name in ("scale", "shift"):
            vars(model)[name] = np.frombuffer(getattr(static, name)).reshape(model.domain.shape)
        return model

    def __repr__(self) -> str:
        name = getattr(self.apply_fn, "__name__", self.apply_fn)
        given = f", condition={self.condition}" if self.condition else ""
        return f"Model({name}, {self.domain}, prediction={self.prediction!r}{given})"


Params = Model | Mapping[str, chex.ArrayTree]  # a model, or the Flax variables of the built-in MLP


def _would_be_misread(model: Model) -> bool:
    """Whether these are a trained MLP's variables, from which ``as_model`` makes another model."""
    trained = model.training is not None or model.training_digests
    if not (trained and isinstance(model.apply_fn, MLPApply) and isinstance(model.weights, dict)):
        return False
    units = np.all(model.scale == 1) and np.all(model.shift == 0) and model.encoding is None
    cube = Box(-1.0, 1.0, shape=(model.domain.size,))
    return not (units and model.prediction == "epsilon" and model.domain == cube)


def as_model(params: Params) -> Model:
    """A model, or plain variables of :class:`MLP` read as ε-prediction on [−1, 1]^D."""
    if isinstance(params, Model):
        return params
    if isinstance(params, Mapping) and _OF_A_MODEL in params:
        raise ValueError(
            "params holds only the weights of a trained model, without its domain, scale and "
            "prediction; pass the model itself, or model.replace(weights=...)"
        )
    architecture = architecture_of(params)
    if architecture is None:
        raise ValueError(
            f"params must be a Model or the Flax variables of MLP, got {type(params).__name__}; "
            "wrap a network as Model(apply_fn, weights, domain), or read one with load or "
            "load_pipeline"
        )
    return Model(architecture[0], params, Box(-1.0, 1.0, shape=(architecture[1],)))


def without_records(model: Model) -> Model:
    """Drop what sampling ignores, so that a retrained model costs no compilation."""
    changes: dict[str, Any] = dict.fromkeys(("columns", "training", "encoding", "trained_with"))
    if isinstance(model.weights, dict) and _OF_A_MODEL in model.weights:
        changes["weights"] = {k: v for k, v in model.weights.items() if k != _OF_A_MODEL}
    return model.replace(training_digests=(), **changes)


def event_constant(array: np.ndarray) -> np.ndarray:
    """Return one row's numbers as a float32 constant that broadcasts against a batch."""
    return compact(array[None]).astype(np.float32)


def decode(model: Model, x: jax.Array) -> jax.Array:
    """Unit-scale rows in the data's units and domain. A row that is not finite becomes NaN."""
    rows = event_constant(model.shift) + event_constant(model.scale) * x
    finite = jnp.isfinite(rows).all(axis=tuple(range(1, rows.ndim)), keepdims=True)
    return jnp.where(finite, model.domain.project(rows), jnp.nan)


def origin(model: Model) -> np.ndarray:
    return model.domain.center.astype(np.float32)


def centered(model: Model, data: AnyData, name: str = "data") -> chex.Array:
    """Return checked rows less the domain's centre, so that float32 keeps the digits of far data.

    Traced rows cannot be checked, so those outside the domain become NaN.
    """
    if not is_tracer(data):
        rows = np.asarray(as_table(name, data).arranged(model.columns).inside(model.domain))
        return (rows - origin(model)[None]).astype(np.float32)
    traced = fit_shape(name, jnp.asarray(replicated(data), jnp.float32), model.domain.shape)
    if not len(traced):
        raise ValueError(
            f"{name} is empty: it has no rows (shape {traced.shape}); pass at least one"
        )
    inside = by_row(model.domain.contains(traced), traced)
    return jnp.where(inside, traced - origin(model)[None], jnp.nan)


def unit_scale(model: Model, centered_rows: chex.Array) -> chex.Array:
    offset = event_constant(origin(model) - model.shift)
    return (centered_rows + offset) / event_constant(model.scale)


@dataclasses.dataclass(frozen=True)
class _FlaxNetwork:
    """A Flax module as a function of its variables. Two with one ``key`` share compilations."""

    module: Any = dataclasses.field(compare=False)
    key: Hashable

    def __repr__(self) -> str:
        return type(self.module).__name__

    def __call__(self, variables: Any, *inputs: jax.Array) -> Any:
        return self._apply(variables, None, *inputs)

    def in_training(self, timesteps: jax.Array) -> Callable[..., Any]:
        return lambda weights, key, x, index, *c: self._apply(weights, key, x, timesteps[index], *c)

    def _apply(self, variables: Any, key: chex.PRNGKey | None, *inputs: jax.Array) -> Any:
        """In training where there is a key."""
        raise NotImplementedError

    def _mode_arguments(self, training: bool) -> dict[str, Any]:
        names = inspect.signature(self.module.__call__).parameters
        return {name: value == training for name, value in _MODES.items() if name in names}


class LinenNetwork(_FlaxNetwork):
    def _in_mode(self, training: bool) -> nn.Module:
        fields = {field.name for field in dataclasses.fields(self.module)}
        names = fields.intersection(_MODES).difference(self._mode_arguments(training))
        return self.module.clone(**{name: _MODES[name] == training for name in names})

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


class NNXNetwork(_FlaxNetwork):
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
        return as_mlp_apply(module.apply) or LinenNetwork(module, id(module))
    if _is_of("flax.nnx", module):
        copy = _split_nnx(module, None)[0].module
        return NNXNetwork(copy, id(copy))  # training starts from this module's weights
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


def _split_module(module: Any, weights: Any) -> tuple[Any, Any]:
    """Return a module as ``(apply_fn, weights)``, and anything else as it is."""
    if is_torch_module(module):
        leave_room_for_torch()
        return TorchNetwork(module), weights
    if isinstance(module, nn.Module):
        if not isinstance(weights, Mapping):
            raise ValueError("a Linen module holds no weights; pass the variables from its init")
        bare = weights and "params" not in weights and "batch_stats" not in weights
        network = LinenNetwork(module, module if _can_hash(module) else id(module))
        return as_mlp_apply(module.apply) or network, {"params": weights} if bare else weights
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
    key = graph if _can_hash(graph) and not jax.tree.leaves(others) else id(module)
    return NNXNetwork(module, key), {"params": nnx.to_pure_dict(params)}


def _is_of(library: str, value: object, kind: str = "Module") -> bool:
    """Imports nothing: the library may be absent, and NNX does not import under every JAX."""
    return isinstance(value, getattr(sys.modules.get(library), kind, ()))


def _can_hash(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True
