"""A model and its schedule in one safetensors file. docs/checkpoints.md gives the format."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from jaxbound.data.conditions import condition_from_dict
from jaxbound.data.domain import domain_from_dict
from jaxbound.diffusion.chain import check_prediction
from jaxbound.diffusion.mlp import CONDITION_UNITS, MLPApply
from jaxbound.diffusion.model import Model, as_model
from jaxbound.diffusion.schedule import SamplerSettings, Schedule, check_schedule
from jaxbound.diffusion.training_record import GROUP_HASH, TrainingRecord
from jaxbound.runtime.files import PathLike
from jaxbound.runtime.storage import TensorFormat
from jaxbound.training.flax_network import (
    FlaxModule,
    LinenNetwork,
    Network,
    NNXNetwork,
    as_network,
    example_inputs,
    variable_shapes,
)

CHECKPOINT = TensorFormat("jaxbound", 3, "checkpoint")
_TABLE = [field.name for field in dataclasses.fields(Schedule) if field.name != "settings"]
_PROBE_TOLERANCE = 0.01  # of the output's norm: room for another device's rounding

Tensors = dict[str, np.ndarray]


def save(path: PathLike, params: Model, schedule: Schedule) -> None:
    """Write a model of a Flax module and its schedule. The file appears whole or not at all.

    It holds no code and no pickle, so ``load`` must be given any network but the built-in MLP.

    Args:
        path: the file to write, usually ending in ``.safetensors``.
        params: the :class:`Model`.
        schedule: the schedule to sample it with.

    Returns:
        Nothing. :func:`load` gives the model and the schedule back.

    Raises:
        OSError: if the write fails, as on a full disk. An older file is left as it was.
        ValueError: if the model's network is neither a Flax module nor the built-in MLP.
    """
    model = as_model(params)
    network = _network_of(model)
    check_prediction(model.prediction, check_schedule(schedule))
    weights = _flat(nn.unbox(model.weights))
    _restored_weights(network, model, weights)
    arrays = weights | {f"schedule/{name}": getattr(schedule, name) for name in _TABLE}
    arrays |= {"scale": model.scale, "shift": model.shift}
    description = {
        "prediction": model.prediction,
        "domain": model.domain.to_dict(),
        "columns": model.columns,
        "training_digests": model.training_digests,
        "sampler": dataclasses.asdict(schedule.settings),
        "condition": _described(model.condition),
        "encoding": _described(model.encoding),
    }
    if isinstance(network, MLPApply):
        description["architecture"] = dataclasses.asdict(network)
    else:
        description["network"], arrays["probe"] = repr(network), _probe(model, schedule)
    if (record := model.training) is not None:
        description["training"] = {
            "bounds_from_rows": record.bounds_from_rows,
            "condition_range": _described(record.condition_range),
        }
        arrays["training/hashes"] = record.hashes
        if record.scales is not None:
            arrays["training/scales"] = record.scales
        if record.group_bytes:
            arrays["training/groups"] = np.frombuffer(record.group_bytes, GROUP_HASH)
    CHECKPOINT.write(path, description, arrays)


def load(path: PathLike, network: FlaxModule | None = None) -> tuple[Model, Schedule]:
    """Read a checkpoint that :func:`save` wrote, in this or any earlier release.

    Args:
        path: the checkpoint.
        network: the Flax module that the model was saved with, unless that is the built-in MLP.

    Returns:
        ``(model, schedule)``.

    Raises:
        ValueError: if the file is truncated, damaged, foreign or newer, or if ``network``
            computes something else from the saved weights.
    """
    if not Path(path).is_file():
        raise ValueError(f"{path}: no such checkpoint file; for diffusers, use load_pipeline")
    description, tensors = CHECKPOINT.read(path)
    if "network" in description:
        return _load_own(path, description, tensors, network)
    try:
        mlp = MLPApply(**description["architecture"])
        model, schedule = _restore(mlp, description, tensors)
        model = model.replace(weights=_restored_weights(mlp, model, tensors))
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is a damaged checkpoint: {error}") from None
    if network is not None and as_network(network) not in (mlp, MLPApply(mlp.hidden, mlp.depth)):
        raise ValueError(f"{path} holds the built-in MLP; load it without network=")
    return model, schedule


def _load_own(
    path: PathLike, description: dict[str, Any], tensors: Tensors, module: FlaxModule | None
) -> tuple[Model, Schedule]:
    saved = f"{path} was saved with the network {description['network']}"
    if module is None:
        raise ValueError(
            f"{saved}, and holds no code; call load(path, network=...), and on the command line "
            "name a FILE.py:FUNCTION that returns that"
        )
    network = as_network(module)
    try:
        model, schedule = _restore(network, description, tensors)
        model = model.replace(weights=_restored_weights(network, model, tensors))
        gap = np.linalg.norm(_probe(model, schedule) - tensors["probe"])
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{saved}, and does not fit this one: {error}") from None
    if not gap <= _PROBE_TOLERANCE * np.linalg.norm(tensors["probe"]):
        raise ValueError(f"{saved}; this one fits its weights, but computes something else")
    return model, schedule


def _restore(
    network: Network, description: dict[str, Any], tensors: Tensors
) -> tuple[Model, Schedule]:
    """All but the weights. Version 1 has no condition, encoding or training record."""
    fields = {name: description[name] for name in ("prediction", "columns", "training_digests")}
    if condition := description.get("condition"):
        fields["condition"] = condition_from_dict(condition)
    if encoding := description.get("encoding"):
        from jaxbound.tables.encoding import Encoding  # it imports pandas

        fields["encoding"] = Encoding.from_dict(encoding)
    if record := description.get("training"):
        span = record["condition_range"] and domain_from_dict(record["condition_range"])
        hashes, scales = tensors["training/hashes"], tensors.get("training/scales")
        fields["training"] = dataclasses.replace(
            TrainingRecord.of(hashes, scales, record["bounds_from_rows"], span),
            group_bytes=tensors["training/groups"].tobytes()
            if "training/groups" in tensors
            else b"",
        )
    domain = domain_from_dict(description["domain"])
    model = Model(network, None, domain, scale=tensors["scale"], shift=tensors["shift"], **fields)
    sampler = description["sampler"]
    sampler["threshold"] = sampler["threshold"] and tuple(sampler["threshold"])
    table = {name: jnp.asarray(tensors[f"schedule/{name}"]) for name in _TABLE}
    return model, Schedule(**table, settings=SamplerSettings(**sampler))


def _described(part: Any) -> dict[str, Any] | None:
    return None if part is None else part.to_dict()


def _network_of(model: Model) -> Network:
    function = model.apply_fn
    if isinstance(function, MLPApply | LinenNetwork | NNXNetwork):
        return function
    module = getattr(function, "__self__", None)
    if isinstance(module, nn.Module) and function.__name__ == "apply":
        return as_network(module)
    raise ValueError(
        f"save takes models of a Flax module or the built-in MLP only, got {model}; save another "
        "network with its own library, and wrap it in Model again"
    )


def _name(path: tuple[Any, ...]) -> str:
    return "/".join(map(str, ("weights", *path)))


def _flat(variables: Any) -> dict[str, Any]:
    if not isinstance(variables, Mapping):
        raise ValueError(f"the weights must be Flax variables, got {type(variables).__name__}")
    return {_name(path): array for path, array in traverse_util.flatten_dict(variables).items()}


def _restored_weights(network: Network, model: Model, tensors: Mapping[str, Any]) -> Any:
    """The named arrays in the network's own tree, unless they do not have its shapes."""
    shapes = variable_shapes(network, example_inputs(model.domain.shape, model.condition))
    if model.condition is not None and _name((CONDITION_UNITS, "scale")) in tensors:
        units = np.empty(math.prod(model.condition.shape))
        shapes[CONDITION_UNITS] = {"shift": units, "scale": units}
    found = {name: np.shape(a) for name, a in tensors.items() if name.startswith("weights/")}
    if found != {name: array.shape for name, array in _flat(shapes).items()}:
        raise ValueError(f"the weights do not have the shapes of one {network} on {model.domain}")
    return traverse_util.path_aware_map(lambda path, _: jnp.asarray(tensors[_name(path)]), shapes)


def _probe(model: Model, schedule: Schedule) -> np.ndarray:
    """The network's output on fixed inputs, by which ``load`` knows it again."""
    x, _, *c = (
        np.cos(np.arange(item.size)).reshape(item.shape).astype(item.dtype)
        for item in example_inputs(model.domain.shape, model.condition)
    )
    t = np.asarray(schedule.timesteps)[[0, -1]]
    codes = [0 * given if given.dtype.kind == "i" else given for given in c]
    with jax.default_matmul_precision("highest"):
        output = jax.jit(lambda *inputs: model.apply_fn(*inputs))(model.weights, x, t, *codes)
    return np.asarray(output, np.float32).ravel()
