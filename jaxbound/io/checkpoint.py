"""A trained MLP and its schedule in one safetensors file. docs/files.md gives the format."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy
from flax import traverse_util

from jaxbound.data.domain import Ball, Box
from jaxbound.diffusion.chain import check_prediction
from jaxbound.diffusion.mlp import MLP, MLPApply
from jaxbound.diffusion.model import Model, as_model
from jaxbound.diffusion.schedule import SamplerSettings, Schedule, check_schedule
from jaxbound.runtime.atomic import PathLike, atomic_path

FORMAT_VERSION = 1
_FORMAT = "jaxbound"
_DOMAINS: dict[str, Any] = {"box": Box, "ball": Ball}
_TABLE = [field.name for field in dataclasses.fields(Schedule) if field.name != "settings"]


def save(path: PathLike, params: Any, schedule: Schedule) -> None:
    """Write a model of :class:`MLP` and its schedule. The file appears whole or not at all."""
    model = as_model(params)
    if not isinstance(model.apply_fn, MLPApply):
        raise ValueError(
            f"save takes models of the built-in MLP only, got {model}; save another network with "
            "its own library, and wrap it in Model again"
        )
    check_prediction(model.prediction, check_schedule(schedule))
    _check_weights(model)
    arrays = {f"weights/{k}": v for k, v in _flat(model.weights).items()}
    arrays |= {f"schedule/{name}": getattr(schedule, name) for name in _TABLE}
    arrays |= {"scale": model.scale, "shift": model.shift}
    # A copy in C order: safetensors writes the memory of any other array scrambled.
    tensors = {name: np.array(array, order="C") for name, array in arrays.items()}
    description = {
        "architecture": dataclasses.asdict(model.apply_fn),
        "prediction": model.prediction,
        "domain": model.domain.to_dict(),
        "columns": model.columns,
        "training_digests": model.training_digests,
        "sampler": dataclasses.asdict(schedule.settings),
    }
    metadata = {"format": _FORMAT, "format_version": str(FORMAT_VERSION)}
    metadata["model"] = json.dumps(description)
    metadata["sha256"] = _checksum(metadata["model"], tensors)
    with atomic_path(path) as temporary:
        temporary.write_bytes(safetensors.numpy.save(tensors, metadata))


def load(path: PathLike) -> tuple[Model, Schedule]:
    """Read what :func:`save` wrote. A truncated, damaged, foreign or newer file is refused."""
    if not Path(path).is_file():
        raise ValueError(f"{path}: no such checkpoint file; for diffusers, use load_pipeline")
    try:
        with safetensors.safe_open(Path(path), framework="numpy") as file:
            metadata = file.metadata() or {}
            _check_format(path, metadata)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, TypeError) as error:
        raise ValueError(
            f"{path} is truncated, or is not a jaxbound checkpoint (safetensors: {error})"
        ) from None
    try:
        if metadata["sha256"] != _checksum(metadata["model"], tensors):
            raise ValueError("its checksum does not match")
        return _restore(json.loads(metadata["model"]), tensors)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is a damaged checkpoint: {error}") from None


def _check_format(path: PathLike, metadata: dict[str, str]) -> None:
    version = metadata.get("format_version", "")
    if metadata.get("format") != _FORMAT or not version.isdecimal():
        raise ValueError(f"{path} is a safetensors file, but not a jaxbound checkpoint")
    if int(version) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, newer than the {FORMAT_VERSION} that this "
            "jaxbound reads; upgrade jaxbound"
        )


def _restore(description: dict[str, Any], tensors: dict[str, np.ndarray]) -> tuple[Model, Schedule]:
    domain = dict(description["domain"])
    arrays = {name: jnp.asarray(v) for name, v in tensors.items() if name.startswith("weights/")}
    model = Model(
        MLP(**description["architecture"]).apply,
        traverse_util.unflatten_dict(arrays, sep="/")["weights"],
        _DOMAINS[domain.pop("kind")](**domain),
        scale=tensors["scale"],
        shift=tensors["shift"],
        **{name: description[name] for name in ("prediction", "columns", "training_digests")},
    )
    _check_weights(model)
    sampler = description["sampler"]
    sampler["threshold"] = sampler["threshold"] and tuple(sampler["threshold"])
    table = {name: jnp.asarray(tensors[f"schedule/{name}"]) for name in _TABLE}
    return model, Schedule(**table, settings=SamplerSettings(**sampler))


def _flat(variables: Any) -> dict[str, Any]:
    return traverse_util.flatten_dict(variables, sep="/")


def _check_weights(model: Model) -> None:
    network = model.apply_fn
    assert isinstance(network, MLPApply)
    expected = _flat(jax.eval_shape(lambda: network.init(jax.random.key(0), model.domain.shape)))
    found = {name: np.shape(array) for name, array in _flat(model.weights).items()}
    if found != {name: array.shape for name, array in expected.items()}:
        raise ValueError(f"the weights do not have the shapes of one {network} on {model.domain}")


def _checksum(description: str, tensors: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(description.encode())
    for name in sorted(tensors):
        digest.update(name.encode() + tensors[name].tobytes())
    return digest.hexdigest()
