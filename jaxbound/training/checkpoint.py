"""A model and its schedule in one safetensors file. docs/checkpoints.md gives the format."""

from __future__ import annotations

import dataclasses
import json
import math
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import platformdirs
from flax import traverse_util

from jaxbound.data.conditions import condition_from_dict
from jaxbound.data.domain import domain_from_dict
from jaxbound.diffusion.chain import check_fit
from jaxbound.diffusion.mlp import CONDITION_UNITS, MLPApply
from jaxbound.diffusion.model import FlaxModule, Model, as_model, as_network
from jaxbound.diffusion.schedule import SamplerSettings, Schedule, SignalCurve
from jaxbound.diffusion.training_record import GROUP_HASH, TrainingRecord
from jaxbound.runtime.devices import leave_room_for_torch
from jaxbound.runtime.files import PathLike, has_content
from jaxbound.runtime.storage import TensorFormat, fingerprint
from jaxbound.training.loop import Network, example_inputs, variable_shapes

CHECKPOINT = TensorFormat("jaxbound", 4, "checkpoint")
HASHES = TensorFormat("jaxbound hashes", 1, "file of training rows' hashes")
_TABLE = [field.name for field in dataclasses.fields(Schedule) if field.name != "settings"]
_PROBE_TOLERANCE = 0.01  # of the output's norm: room for another device's rounding


def save(path: PathLike, params: Model, schedule: Schedule) -> None:
    """Write a model of a Flax module and its schedule. The file appears whole or not at all.

    It holds no code and no pickle, so ``load`` must be given any network but the built-in MLP.
    The hashes by which the model recognises its training rows go to a private file of this user's.

    Args:
        path: the file to write, usually ending in ``.safetensors``.
        params: the :class:`Model`.
        schedule: the schedule to sample it with.

    Raises:
        OSError: if the write fails, as on a full disk. An older file is left as it was.
        ValueError: if ``path`` is a file but no checkpoint, the model's network is neither a Flax
            module nor the built-in MLP, or one of its rules is a function.
    """
    if has_content(path) and not CHECKPOINT.header(path):
        raise ValueError(f"{path} is not a checkpoint, so it is not replaced; name another file")
    model = as_model(params)
    network = _network_of(model)
    check_fit(model.replace(trained_with=None), schedule)  # the file keeps the betas of training
    weights = _flat(nn.unbox(model.weights))
    _restored_weights(network, model, weights)
    arrays = weights | {f"schedule/{name}": getattr(schedule, name) for name in _TABLE}
    arrays |= {"scale": model.scale, "shift": model.shift}
    if model.trained_with is not None:
        arrays["trained_with"] = np.array(model.trained_with.points)
    description = {
        "prediction": model.prediction,
        "domain": model.domain.to_dict(),
        "columns": model.columns,
        "has_hashes": bool(model.training_digests or (model.training and model.training.num_rows)),
        "sampler": dataclasses.asdict(schedule.settings),
        "condition": None if model.condition is None else model.condition.to_dict(),
        "encoding": model.encoding and model.encoding.to_dict(),
    }
    if isinstance(network, MLPApply):
        description["architecture"] = dataclasses.asdict(network)
    else:
        description["network"], arrays["probe"] = repr(network), _probe(model, schedule)
    hashes = {}
    if (record := model.training) is not None:
        description["training"] = {
            "bounds_from_rows": record.bounds_from_rows,
            "condition_range": record.condition_range and record.condition_range.to_dict(),
        }
        if record.scales is not None:
            arrays["training/scales"] = record.scales
        hashes["training/hashes"] = record.hashes
        hashes["training/groups"] = np.frombuffer(record.group_bytes, GROUP_HASH)
    CHECKPOINT.write(path, description, arrays)
    if description["has_hashes"]:
        private = _private_path(description, arrays)
        digests = {"training_digests": model.training_digests}
        try:
            private.parent.mkdir(0o700, parents=True, exist_ok=True)
            HASHES.write(private, digests, hashes, private=True)
        except (OSError, ValueError) as error:  # a read-only home must not cost the model
            lost = f"{path} is saved, but once loaded it will not recognise its training rows"
            warnings.warn(f"{lost}: {error}", stacklevel=2)


def _private_path(description: dict[str, Any], arrays: Mapping[str, Any]) -> Path:
    """Name the file of hashes by the checkpoint's content, so that the checkpoint can be moved."""
    name = fingerprint(json.dumps(description), (arrays[key] for key in sorted(arrays)))
    folder = platformdirs.user_data_path("jaxbound", appauthor=False)
    return folder / "training-rows" / f"{name}.safetensors"


def load(path: PathLike, network: FlaxModule | None = None) -> tuple[Model, Schedule]:
    """Read a checkpoint that :func:`save` wrote, in this or any earlier release.

    The model refuses to be certified on its training rows only for the user who saved it. For
    anyone else, a certificate or report warns that it could not check.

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
    private = _private_path(description, tensors)
    if description.get("has_hashes") and os.path.exists(private):
        digests, hashes = HASHES.read(private)
        description, tensors = description | digests, tensors | hashes
    leave_room_for_torch()
    own = description.get("network")
    saved = f"{path} was saved with the network {own}"
    if own and network is None:
        raise ValueError(
            f"{saved}, and holds no code; call load(path, network=...), and on the command line "
            "name a FILE.py:FUNCTION that returns that"
        )
    given = None if network is None else as_network(network)
    try:
        denoiser = given if own and given else MLPApply(**description["architecture"])
        model, schedule = _restore(denoiser, description, tensors)
        gap = np.linalg.norm(_probe(model, schedule) - tensors["probe"]) if own else 0
    except (KeyError, TypeError, ValueError) as error:
        fault = f"{saved}, and does not fit this one" if own else f"{path} is a damaged checkpoint"
        raise ValueError(f"{fault}: {error}") from None
    if not isinstance(mlp := denoiser, MLPApply) or own:
        if not gap <= _PROBE_TOLERANCE * np.linalg.norm(tensors["probe"]):
            raise ValueError(f"{saved}; this one fits its weights, but computes something else")
    elif given not in (None, mlp, MLPApply(mlp.hidden, mlp.depth)):
        raise ValueError(f"{path} holds the built-in MLP; load it without network=")
    return model, schedule


def _restore(
    network: Network, description: dict[str, Any], tensors: dict[str, np.ndarray]
) -> tuple[Model, Schedule]:
    """Build the model and its schedule. Version 1 has no condition, encoding or training record."""
    fields = {name: description[name] for name in ("prediction", "columns")}
    fields["training_digests"] = description.get("training_digests", ())
    if condition := description.get("condition"):
        fields["condition"] = condition_from_dict(condition)
    if encoding := description.get("encoding"):
        from jaxbound.tables.encoding import Encoding  # it imports pandas

        fields["encoding"] = Encoding.from_dict(encoding)
    if record := description.get("training"):
        span = record["condition_range"] and domain_from_dict(record["condition_range"])
        hashes, groups = (tensors.get(f"training/{n}", np.empty(0)) for n in ("hashes", "groups"))
        scales = tensors.get("training/scales")
        known = TrainingRecord.of(hashes, scales, record["bounds_from_rows"], span)
        fields["training"] = dataclasses.replace(known, group_bytes=groups.tobytes())
    domain = domain_from_dict(description["domain"])
    model = Model(network, None, domain, scale=tensors["scale"], shift=tensors["shift"], **fields)
    model = model.replace(weights=_restored_weights(network, model, tensors))
    sampler = description["sampler"]
    sampler["threshold"] = sampler["threshold"] and tuple(sampler["threshold"])
    table = {name: jnp.asarray(tensors[f"schedule/{name}"]) for name in _TABLE}
    schedule = Schedule(**table, settings=SamplerSettings(**sampler))
    if "trained_with" in tensors:
        model = model.replace(trained_with=SignalCurve(tensors["trained_with"].tobytes()))
    elif model.training is not None or model.training_digests:
        model = model.replace(trained_with=schedule)
    return model, schedule


def _network_of(model: Model) -> Network:
    function = model.apply_fn
    if isinstance(function, Network):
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
    """Put the named arrays in the network's own tree. Refuse them if their shapes differ."""
    shapes = variable_shapes(network, example_inputs(model.domain.shape, model.condition))
    if model.condition is not None and _name((CONDITION_UNITS, "scale")) in tensors:
        units = np.empty(math.prod(model.condition.shape))
        shapes[CONDITION_UNITS] = {"shift": units, "scale": units}
    found = {name: np.shape(a) for name, a in tensors.items() if name.startswith("weights/")}
    if found != {name: array.shape for name, array in _flat(shapes).items()}:
        raise ValueError(f"the weights do not have the shapes of one {network} on {model.domain}")
    return traverse_util.path_aware_map(lambda path, _: jnp.asarray(tensors[_name(path)]), shapes)


def _probe(model: Model, schedule: Schedule) -> np.ndarray:
    """Return the network's output on fixed inputs, by which ``load`` recognises it."""
    x, _, *c = (
        np.cos(np.arange(item.size)).reshape(item.shape).astype(item.dtype)
        for item in example_inputs(model.domain.shape, model.condition)
    )
    t = np.asarray(schedule.timesteps)[[0, -1]]
    codes = [0 * given if given.dtype.kind == "i" else given for given in c]
    with jax.default_matmul_precision("highest"):
        output = jax.jit(lambda *inputs: model.apply_fn(*inputs))(model.weights, x, t, *codes)
    return np.asarray(output, np.float32).ravel()
