import jax
import pytest
from hypothesis import HealthCheck, settings

import jaxbound as jb
from tests.models import SQUARE, uniform

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The longest test goes first, so that no worker waits for it at the end."""
    items.sort(key=lambda item: "papers_table" not in item.name)
    for item in items:
        if item.get_closest_marker("gpu"):  # on a device, the optimised programs are the point
            item.fixturenames.append("optimised")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and jax.default_backend() == "cpu":
        pytest.skip("needs a GPU or a TPU")


@pytest.fixture(scope="session")
def schedule():
    return jb.linear_schedule(20, 0.01, 0.5)


@pytest.fixture(scope="session")
def model(schedule):
    """A small MLP, trained on the square."""
    rows = uniform(1, 4000)
    return jb.train(0, schedule, rows, domain=SQUARE, num_steps=400, batch_size=128, hidden=16)


@pytest.fixture(scope="session")
def data():
    return uniform(2, 100)


@pytest.fixture
def optimised():
    """For tests that spend their time running, or that look at what XLA makes."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
