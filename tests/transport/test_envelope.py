import numpy as np
import pytest
from scipy.spatial.distance import cdist

from jaxbound.transport.plan import duals, envelope
from tests.models import uniform


def near_ties(dimension, unit, offset):
    """Rows whose best anchors differ in the ninth digit."""
    anchors, z = uniform(0, 40, dimension), 1e-9 * uniform(1, 60, dimension)
    potentials = unit * np.linalg.norm(anchors, axis=1)
    return unit * (anchors + offset), potentials, unit * (z + offset)


def error(anchors, potentials, z):
    """Of the envelope, as a share of the distances."""
    table = cdist(z, anchors)
    found = envelope(anchors, potentials, z)
    return (np.abs(found - (table - potentials).min(axis=1)) / table.max(axis=1)).max()


@pytest.mark.parametrize("dimension", [2, 5, 300, 5000])
@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1, 1e4), (1e-60, 0), (1e60, 3)])
def test_rounding_never_hides_the_least_term(dimension, unit, offset):
    assert error(*near_ties(dimension, unit, offset)) < 1e-13


@pytest.mark.parametrize("far", [1, 1e6, 1e17, 1e50])
def test_tight_clusters_and_far_rows(far):
    x, y = (uniform(0, 4, 50)[np.arange(80) % 4] + 1e-6 * uniform(seed, 80, 50) for seed in (1, 2))
    assert error(y, duals(x, y)[1], np.r_[x, y, far * uniform(3, 5, 50)]) < 1e-13
