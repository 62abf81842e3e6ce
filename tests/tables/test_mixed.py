import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import pdist

from jaxbound.tables.mixed import as_points, as_vectors, mid_ranks

NUMBERS, CODES = np.array([-np.inf, 0, 0, 3, np.nan, np.inf]), np.array([0, 1, 1, -1, 2, 9])


def test_mid_ranks_are_scipys():
    values = np.random.default_rng(0).integers(9, size=50) * 1.0
    np.testing.assert_allclose(mid_ranks(values, values), (stats.rankdata(values) - 0.5) / 50)


@pytest.mark.parametrize("column", [NUMBERS, CODES])
def test_a_column_adds_at_most_one_and_can_add_one(column):
    squared = pdist(as_vectors([column], [column[1:4]]), "sqeuclidean")
    assert 1 - 1e-6 < squared.max() <= 1


def test_points_and_vectors_agree_on_distances():
    table = [NUMBERS, CODES, np.full(6, np.nan)]
    (points,) = as_points([table], table)
    squared = pdist(points.coordinates, "sqeuclidean") + pdist(points.codes, "hamming")
    np.testing.assert_allclose(squared, pdist(as_vectors(table, table), "sqeuclidean"), rtol=1e-6)
