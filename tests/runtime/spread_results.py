"""Run by test_devices.py: the same work on however many devices and hosts it is given."""

import json
import sys
from functools import partial
from unittest import mock

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

import jaxbound as jb
from jaxbound.runtime import execution
from tests.models import SQUARE, small_mlp, uniform

DATA = uniform(0, 52).astype(np.float32)


def keyed_network(weights, x, t):
    variables, key = weights
    return jb.MLP(8, 1).apply(variables, x, t) + 0.1 * jax.random.key_data(key)[1].astype(x.dtype)


def model_of(variables=None):
    return jb.Model(keyed_network, (variables or small_mlp().weights, jax.random.key(1)), SQUARE)


def schedule():
    return jb.linear_schedule(6, 0.01, 0.3)


def as_lists(numbers):
    return {name: np.ravel(value).tolist() for name, value in numbers.items()}


def samples(model=None, **spread):
    return as_lists({"samples": jb.sample(0, model or model_of(), schedule(), 101, **spread)})


def results(model=None, data=DATA, **spread):
    model = model or model_of()
    options = {"expectations": "monte_carlo", "num_mc_samples": 9001, "num_chains": 3}
    options |= {"lipschitz": "sampled", "num_trajectories": 7}
    bound = jb.theorem_3_1(model, schedule(), data, 5.0, 0.05, **options, **spread)
    numbers = {
        "bound": [*map(float, jax.tree.leaves(bound.terms)), float(bound.guarantee)],
        "certificate": jb.certify(model, schedule(), data, 0.05, **spread).upper,
    }
    return samples(model, **spread) | as_lists(numbers)


def traced_results(model=None, data=DATA, **spread):
    def work(model, data):
        drawn = jb.sample(0, model, schedule(), 101, **spread)
        bound = jb.theorem_3_1(model, schedule(), data, 5.0, 0.05, **spread)
        return {"samples": drawn, "traced bound": bound.value}

    return as_lists(jax.jit(work)(model or model_of(), data))


def mesh_of(*shape):
    devices = np.array(jax.devices()[: np.prod(shape)]).reshape(shape)
    return jax.sharding.Mesh(devices, ("a", "b")[: len(shape)])


def split_over(mesh):
    """The model and the data, with every first axis divided along the mesh's first."""
    sharding = NamedSharding(mesh, PartitionSpec("a"))

    def split(array):
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    return model_of(jax.tree.map(split, small_mlp().weights)), split(DATA)


def on_two_hosts(port, host):
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address,
        num_processes=2,
        process_id=int(host),
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
    )
    model, data = split_over(mesh_of(2))
    runs = {"global arrays": results(model, data, mesh=mesh_of(2)), "no mesh": samples(model)}
    with mock.patch.object(execution, "is_accelerator", return_value=True):
        return runs | {"kept on the device": samples(mesh=mesh_of(2))}


def on_four_devices():
    seen = set()

    def spy(weights, x, t):
        if not jax.sharding.get_abstract_mesh().empty:
            jax.debug.callback(lambda i: seen.add(int(i)), jax.lax.axis_index("samples"))
        return x

    jb.sample(0, jb.Model(spy, None, SQUARE), jb.linear_schedule(1), 50)
    assert seen == {0, 1, 2, 3}, "the default must use every device"
    explicit = jax.make_mesh((2, 2), ("a", "b"))
    split = partial(split_over, explicit)
    runs = {
        "default": results(),
        "two devices": samples(mesh=mesh_of(2), block_size=5),
        "two axes": results(mesh=mesh_of(2, 2)) | traced_results(mesh=mesh_of(2, 2)),
        "explicit axes": results(*split()),
        "explicit axes under jit": traced_results(*split()),
    }
    with jax.default_device(jax.devices()[1]):
        runs["explicit axes, one device"] = samples(split()[0])
    with jax.set_mesh(explicit):
        runs["set_mesh"] = results(*split(), mesh=explicit)
        runs["set_mesh under jit"] = traced_results(*split(), mesh=explicit)
        runs["set_mesh and another mesh"] = samples(mesh=mesh_of(2), block_size=5)
        with mock.patch.object(execution, "is_accelerator", return_value=True):
            runs["set_mesh, kept on the device"] = samples()
    return runs


if __name__ == "__main__":
    print(json.dumps(on_two_hosts(*sys.argv[1:]) if sys.argv[1:] else on_four_devices()))
