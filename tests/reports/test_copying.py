"""Nearest rows against an exact search, and the alarms against random splits."""

import chex
import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from jaxbound.reports.copying import Pool, examine_copying
from jaxbound.stats.budget import Budget
from jaxbound.tables import mixed
from jaxbound.tables.mixed import DevicePoints, Points, as_points, bundle_minima, nearest_rows

RNG = np.random.default_rng(0)
NORMAL = RNG.normal(size=(900, 3))
CASES = {
    "plain": NORMAL,
    "far from the origin": NORMAL * 1e-4 + 1e8,
    "tight clusters, far apart": NORMAL * 1e-7 + np.sign(RNG.normal(size=(900, 3))),
    "huge": NORMAL * 2.0**400,
    "tiny": NORMAL * 2.0**-400,
    "wide": RNG.normal(size=(900, 300)),
    "bytes on a grid": RNG.permutation(np.indices((10, 10, 9)).reshape(3, -1).T * 28).astype("u1"),
}


def assert_exact(found, distances):
    tied = distances <= distances.min(axis=1, keepdims=True) * (1 + 1e-12)
    assert sorted(zip(found.sample, found.row, strict=True)) == [*map(tuple, np.argwhere(tied))]
    two = np.sort(distances, axis=1)[:, :2].T
    np.testing.assert_allclose([found.nearest, found.second], two, rtol=1e-12)


@pytest.mark.parametrize("case", CASES)
def test_nearest_rows_are_those_of_an_exact_search(case, monkeypatch):
    monkeypatch.setattr(mixed, "_ROWS_A_TILE", 256)
    rows, samples = CASES[case][:600], CASES[case][590:]
    assert_exact(nearest_rows(Points.of(samples), Points.of(rows)), cdist(samples, rows))


@pytest.mark.parametrize("numbers", [0, 3])
def test_codes_count_as_one_hot_vectors(numbers):
    codes = RNG.permutation(np.indices((5, 6, 7)).reshape(3, -1).T).astype(np.int32) - 1
    points = Points(RNG.integers(4, size=(210, numbers)) / 3, codes)
    vectors = np.hstack([points.coordinates, np.eye(7)[codes].reshape(210, -1) * 0.5**0.5])
    found = nearest_rows(points.take(slice(150, None)), points.take(slice(150)))
    assert_exact(found, cdist(vectors[150:], vectors[:150]))


class TestScreen(chex.TestCase):
    @staticmethod
    def arguments():
        values = NORMAL[:256].T.astype(np.float32)
        norms = np.where(np.arange(256) < 200, (values**2).sum(0), np.inf)
        tile = DevicePoints(values, np.zeros((1, 256), np.int32), norms)
        return tile, tile, np.float32(1), 2

    @chex.variants(with_jit=True, without_jit=True)
    def test_it_finds_each_bundles_nearest_row(self):
        minima = self.variant(bundle_minima.__wrapped__, static_argnums=3)(*self.arguments())
        squared = cdist(NORMAL[:200], NORMAL[:256], "sqeuclidean")
        squared[:, 200:] = np.inf
        np.testing.assert_allclose(minima[:200], squared.reshape(200, 2, -1).min(1), atol=1e-4)

    def test_it_lowers_for_accelerators_at_full_precision(self):
        for platform in ("cuda", "tpu"):
            exported = jax.export.export(bundle_minima, platforms=[platform])(*self.arguments())
            assert "HIGHEST" in exported.mlir_module()


def examine(samples, rows, is_training, delta=0.05):
    return examine_copying(Points.of(samples), Pool(Points.of(rows), is_training), Budget(delta))


def test_ties_and_identical_rows_share_the_weight():
    rows, is_training = np.array([0.0, 0, 0, 2, 10, 16]), np.array([1, 1, 0, 0, 1, 0], bool)
    found = examine(np.array([1.0, 0, 11.5, 12]), rows, is_training)
    weights = np.array([7 / 12, 7 / 12, 7 / 12, 1 / 4, 2, 0]) / 4
    log = np.log(2 / 0.05)
    limit = 0.5 + np.sqrt(2 * log * 0.25 * (weights**2).sum()) + log * weights.max() / 3
    assert (found.share, found.limit) == pytest.approx((weights @ is_training, limit))
    # 11.5 is exactly a third as far from 10 as from 16, and the three zeros count as one row.
    assert (found.num_near, found.near_share) == (2, pytest.approx(5 / 6))
    assert (found.detected, [(m.sample, m.training_row) for m in found.matches]) == (
        False,
        [(2, 4)],
    )


def test_ties_survive_the_rounding_of_ranks():
    column = np.arange(999.0)
    pool, samples = as_points([[column], [column[:-1] + 0.5]], [column])
    assert np.bincount(nearest_rows(samples, pool).sample).tolist() == [2] * 998


@pytest.mark.parametrize("distinct", [40, 200])
def test_false_alarms_are_rare_and_not_with_half_the_margin(distinct):
    """A few rows carry all the weight: there the bound is tight, and a limit in 1/√m fails."""
    rng, alarms, halved = np.random.default_rng(1), 0, 0
    points, row = Points.of(np.arange(2000.0)), rng.integers(distinct, size=2000)
    for _ in range(600):
        lean = Pool(points, rng.permutation(2000) < 1000).lean(row, np.ones(2000), 0.02)
        alarms += lean.alarm
        halved += lean.share > (0.5 + lean.limit) / 2
    assert alarms <= 0.02 * 600 < halved


def test_a_few_noisy_copies_are_found_and_named():
    rng = np.random.default_rng(2)
    rows, samples = rng.normal(size=(2000, 6)), rng.normal(size=(1000, 6))
    is_training = np.arange(2000) < 1000
    honest = examine(samples, rows, is_training)
    assert not honest.detected
    samples[:40] = rows[100:140] + 0.01 * rng.normal(size=(40, 6))
    found = examine(samples, rows, is_training)
    assert found.copied
    closest = sorted((match.sample, match.training_row) for match in found.matches[:40])
    assert closest == [(i, i + 100) for i in range(40)]
