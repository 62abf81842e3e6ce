"""Memory and compilation do not grow with the work."""

import contextlib
import logging
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbound as jb
from jaxbound.diffusion.sampling import Sampler, _sample_block
from jaxbound.runtime import execution
from jaxbound.runtime.execution import Execution, ForeignDevice, Job
from jaxbound.runtime.streams import stream
from tests.models import SQUARE, linear_model, slow, small_mlp, uniform


@contextlib.contextmanager
def compilations(caplog):
    names = []
    caplog.clear()
    jax.config.update("jax_log_compiles", True)  # not ``with``, which would miss the threads
    try:
        with caplog.at_level(logging.WARNING):
            yield names
    finally:
        jax.config.update("jax_log_compiles", False)
    names += [line.split()[1] for line in caplog.messages if line.startswith("Compiling")]


@pytest.mark.parametrize("lipschitz", ["sampled", slow("posterior"), slow("spectral")])
@pytest.mark.slow
def test_new_values_compile_nothing(caplog, lipschitz):
    model, schedule = small_mlp(), jb.linear_schedule(4)

    def work(model, seed, lam, delta):
        data, key = uniform(seed, 100), jax.random.key(seed)
        options = {"expectations": "monte_carlo", "num_mc_samples": 3000, "num_trajectories": 8}
        jb.theorem_3_1(model, schedule, data, lam, delta, key=key, lipschitz=lipschitz, **options)
        jb.certify(model, schedule, data, delta, key=key)

    work(model, 1, 10.0, 0.05)
    retrained = jax.tree.map(lambda w: 0.9 * w, model).replace(training_digests=["other"])
    with compilations(caplog) as names:
        work(retrained, 2, 33, 0.01)
    assert names == []


def test_a_users_network_compiles_once(schedule, caplog):
    offset = jnp.ones((1, 2))
    model = jb.Model(lambda w, x, t: w * jax.nn.relu(x + offset), np.float32(0.5), SQUARE)
    jb.sample(0, model, schedule, 5)
    with compilations(caplog) as names:
        jb.sample(1, model.replace(weights=np.float32(0.4)), schedule, 5)
    assert names == []


@pytest.mark.slow
def test_a_sweep_of_n_compiles_a_few_times(caplog):
    model, schedule = jb.Model(lambda _, x, t: 0.9 * x, None, SQUARE), jb.linear_schedule(2)
    jb.theorem_3_1(linear_model(), schedule, uniform(0, 1), 1.0, 0.05)
    with compilations(caplog) as names:
        for n in np.geomspace(1, 5000, 12).astype(int):
            jb.theorem_3_1(model, schedule, uniform(0, n), 1.0, 0.05)
    assert 1 <= sum("distance_block" in name for name in names) <= 3
    assert len(names) <= 6


def scratch_bytes(function, *arguments):
    return jax.jit(function).lower(*arguments).compile().memory_analysis().temp_size_in_bytes


@pytest.mark.slow
def test_traced_memory_is_flat_in_steps_chains_and_draws(data):
    model = small_mlp()

    def scratch(steps, chains, draws):
        options = {"num_chains": chains, "num_mc_samples": draws, "expectations": "monte_carlo"}
        schedule = jb.linear_schedule(steps)
        return scratch_bytes(
            lambda m: jb.theorem_3_1(m, schedule, data, 1, 0.5, **options).value, model
        )

    if jax.default_backend() != "cpu":
        pytest.skip("these sizes fill a CPU's blocks only")
    assert scratch(1000, 10**5, 10**9) < 1.2 * scratch(10, 1000, 10**8)


@pytest.mark.slow
def test_a_gradient_through_a_thousand_steps_keeps_states_and_not_activations(data):
    variables = jax.eval_shape(jb.MLP().init, jax.random.key(0), data, np.zeros(100))
    schedule = jb.linear_schedule()
    gradient = jax.grad(lambda v: jb.theorem_3_1(v, schedule, data, 1.0, 0.05).value)
    one_layer_of_activations = 1000 * 100 * 128 * 4
    assert scratch_bytes(gradient, variables) < one_layer_of_activations / 10


@pytest.mark.slow
def test_eager_memory_is_flat_in_the_chains(data):
    def peak(num_chains):
        tracemalloc.start()
        jb.theorem_3_1(
            linear_model(), jb.linear_schedule(2), data, 1.0, 0.05, num_chains=num_chains
        )
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    peak(100)  # compiles
    assert peak(5000) - peak(1000) < 100_000  # a quarter of a byte for each further chain


def test_progress_counts_up_to_the_total(schedule):
    reports = []
    jb.sample(0, linear_model(), schedule, 70, block_size=8, progress=lambda *r: reports.append(r))
    done = [report[1] for report in reports]
    assert done == sorted(set(done))
    assert (reports[0], reports[-1]) == (("Sampling", 0, 70), ("Sampling", 70, 70))


class Card:
    """What the placement reads of a GPU."""

    platform, process_index = "gpu", 0

    def __init__(self, used):
        self.memory_stats = lambda: {"bytes_limit": 80 * 2**30, "bytes_in_use": used * 2**30}


def block_on(monkeypatch, card, event_size, traced=False, **options):
    monkeypatch.setattr(execution, "devices_of", lambda _: [card])
    monkeypatch.setattr(execution, "under_trace", lambda: traced)
    job = Job("", lambda shared, index, rows: index, None, 2**22, event_size, **options)
    return execution.placement_of(job, Execution()).block_size


def test_accelerator_blocks_follow_the_event_and_the_free_memory(monkeypatch):
    cases = ((0, 2), (0, 3072), (78, 3072))
    sizes = [block_on(monkeypatch, Card(used), size) for used, size in cases]
    assert sizes[0] > sizes[1] > sizes[2] >= 1


def chains_on_a_card(monkeypatch, model, count):
    monkeypatch.setattr(execution, "devices_of", lambda _: [Card(0)])
    job = Sampler(model, jb.linear_schedule(3)).job("", _sample_block, stream(0, ""), count)
    return execution.placement_of(job, Execution()).block_size


@pytest.mark.parametrize(("hidden", "block"), [(128, 2**15), (512, 2**13), (2048, 2**18)])
def test_a_thin_networks_layers_fit_an_accelerators_cache(monkeypatch, hidden, block):
    def network(weights, x, t):
        return jnp.tanh(x @ weights) @ weights.T

    model = jb.Model(network, np.zeros((2, hidden), np.float32), SQUARE)
    assert chains_on_a_card(monkeypatch, model, 2**20) == block


def test_a_few_images_are_padded_to_less_than_twice_as_many(monkeypatch):
    model = linear_model(domain=jb.Box(-1, 1, shape=(32, 32, 3)))
    assert [chains_on_a_card(monkeypatch, model, n) for n in (1, 5, 64, 100)] == [1, 8, 64, 128]


def test_traced_blocks_leave_room_for_the_states_that_a_gradient_stores(monkeypatch):
    sampler = Sampler(linear_model(domain=jb.Box(-1, 1, shape=(3072,))), jb.linear_schedule(4000))
    stored = sampler.job("", None, None, 1).gradient_values
    for device, room in ((Card(0), 40 * 2**30), (jax.devices("cpu")[0], 2**29)):
        size = block_on(monkeypatch, device, 3072, traced=True, gradient_values=stored)
        assert room / 4 < size * 4000 * 3072 * 4 <= room


def test_a_foreign_network_is_sized_by_its_own_device(monkeypatch):
    image, cpu = 3 * 256 * 256, jax.devices("cpu")[0]
    assert block_on(monkeypatch, cpu, image, foreign=ForeignDevice("cuda", 80 * 2**30)) == 64
    assert block_on(monkeypatch, Card(0), image, foreign=ForeignDevice("cpu", 0)) == 1


def test_an_accelerator_has_calls_queued_and_keeps_its_samples(monkeypatch, schedule):
    sampler, source = Sampler(linear_model(), schedule, execution=Execution(8)), stream(0, "")
    expected, events, caller = sampler.draw(source, 70), [], execution._caller

    def watched(*arguments):
        call = caller(*arguments)
        return lambda start: events.append("start") or call(start)

    monkeypatch.setattr(execution, "is_accelerator", lambda platform: True)
    monkeypatch.setattr(execution, "_caller", watched)
    sampler.execution = Execution(8, progress=lambda label, done, total: events.append(done))
    found = sampler.draw(source, 70)
    assert events[:7] == [0, "start", "start", "start", 8, "start", 16]
    assert isinstance(found, jax.Array)
    np.testing.assert_array_equal(found, expected)
    monkeypatch.setattr(execution, "free_bytes", lambda devices: 100)
    assert isinstance(sampler.draw(source, 70), np.ndarray)


def test_traced_sums_of_many_blocks_keep_their_digits():
    job = Job("", lambda value, index, _: jnp.full(index.shape, value), 0.1, 10**5, 1)
    found = jax.jit(lambda: execution.aggregate(job, Execution(block_size=1), "sum"))()
    assert found == pytest.approx(1e4, rel=1e-6)
