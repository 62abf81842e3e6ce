"""Run by test_devices.py: the same work on however many devices and hosts it is given."""

import json
import sys

import jax
import numpy as np

import jaxbound as jb
from tests.models import SQUARE, uniform


def results(**spread):
    network, schedule, data = jb.MLP(8, 1), jb.linear_schedule(6, 0.01, 0.3), uniform(0, 53)
    model = jb.Model(network.apply, network.init(jax.random.key(0), data, np.zeros(53)), SQUARE)
    options = {"expectations": "monte_carlo", "num_mc_samples": 9001, "num_chains": 3}
    bound = jb.theorem_3_1(
        model,
        schedule,
        data,
        5.0,
        0.05,
        lipschitz="sampled",
        num_trajectories=7,
        **options,
        **spread,
    )
    numbers = [
        jb.sample(0, model, schedule, 101, **spread),
        *jax.tree.leaves(bound.terms),
        bound.guarantee,
        jb.certify(model, schedule, data, 0.05, **spread).upper,
    ]
    if jax.process_count() == 1:
        numbers.append(jax.jit(lambda model: jb.sample(0, model, schedule, 101, **spread))(model))
    else:
        numbers.append(numbers[0])
    return np.concatenate([np.ravel(number) for number in numbers]).tolist()


def mesh_of(*shape):
    devices = np.array(jax.devices()[: np.prod(shape)]).reshape(shape)
    return jax.sharding.Mesh(devices, ("a", "b")[: len(shape)])


if __name__ == "__main__":
    if sys.argv[1:]:
        address = f"127.0.0.1:{sys.argv[1]}"
        jax.distributed.initialize(
            address,
            num_processes=2,
            process_id=int(sys.argv[2]),
            coordinator_bind_address=address,
            cluster_detection_method="deactivate",
        )
        runs = [results(mesh=mesh_of(2))]
    else:
        seen = set()

        def spy(weights, x, t):
            if not jax.sharding.get_abstract_mesh().empty:
                jax.debug.callback(lambda i: seen.add(int(i)), jax.lax.axis_index("samples"))
            return x

        jb.sample(0, jb.Model(spy, None, SQUARE), jb.linear_schedule(1), 50)
        assert seen == {0, 1, 2, 3}, "the default must use every device"
        runs = [results(), results(mesh=mesh_of(2), block_size=5), results(mesh=mesh_of(2, 2))]
    print(json.dumps(runs))
