import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist
from scipy.stats import energy_distance

import jaxbound as jb
from benchmarks.kernels import dcor_distance
from benchmarks.timing import installed
from jaxbound.distances import intervals
from tests.kernel_reference import exact_distance, tight_clusters

GENERATOR = np.random.default_rng(0)
X, Y = (GENERATOR.normal(size=(count, 24)).astype(np.float32) for count in (90, 70))
GAUSSIAN = functools.partial(jb.kernel_distance, distance="gaussian")


class TestAgainstDefinitions(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_scipy(self):
        x, y = np.random.default_rng(1).normal(size=(2, 2500)).astype(np.float32)
        found = self.variant(jb.kernel_distance)(x, y[:1901])
        assert found == pytest.approx(energy_distance(x, y[:1901]), rel=1e-4)

    @chex.variants(with_jit=True, without_jit=True)
    def test_the_origin_the_scale_and_clusters(self):
        clusters = (tight_clusters(s, len(z), s / 100, 1e3) for s, z in ((1, X), (2, Y[:69])))
        for x, y in [(X + 1e6, Y + 1e6), (X * 1e-25, Y * 1e-25), (X * 1e25, Y * 1e25)]:
            found = self.variant(jb.kernel_distance)(x, y)
            assert found == pytest.approx(exact_distance(x, y), rel=1e-4, abs=0)
        x, y = (rows.astype(np.float32) for rows in clusters)
        found = self.variant(GAUSSIAN)(x, y, bandwidth=0.05)
        assert found == pytest.approx(exact_distance(x, y, 0.05), rel=1e-4)

    @chex.variants(with_jit=True, without_jit=True)
    def test_the_default_bandwidth(self):
        expected = exact_distance(X, Y, np.median(pdist(X)) / 2)
        assert self.variant(GAUSSIAN)(X, Y) == pytest.approx(expected, rel=1e-4)

    @chex.variants(with_jit=True, without_jit=True)
    def test_eight_bit_images(self):
        x, y = np.random.default_rng(1).integers(0, 256, (2, 20, 6, 4), np.uint8)
        assert self.variant(jb.kernel_distance)(x, y) == pytest.approx(exact_distance(x, y), 1e-5)


@pytest.mark.skipif(not installed("dcor"), reason="needs dcor")
def test_dcor():
    assert jb.kernel_distance(X, Y) == pytest.approx(dcor_distance(X, Y), rel=1e-5)


def test_an_eager_call_keeps_float64_and_matches_columns():
    x, y = X.astype(np.float64) + 1e12, Y.astype(np.float64) + 1e12
    frames = pd.DataFrame(x).add_prefix("c"), pd.DataFrame(y).add_prefix("c").iloc[:, ::-1]
    assert jb.kernel_distance(*frames) == pytest.approx(exact_distance(x, y), rel=1e-5)


@pytest.mark.parametrize("bandwidth", [None, 3.0])
def test_gradients_are_right_and_finite_at_equal_points(bandwidth, monkeypatch):
    monkeypatch.setattr(intervals, "traced_tile_size", lambda: 4)  # several tiles, some padded
    distance = functools.partial(GAUSSIAN, bandwidth=3.0) if bandwidth else jb.kernel_distance
    x, y, direction = X[:12], Y[:11].astype(np.float64), X[20:31]
    gradient = jax.jit(jax.grad(distance, argnums=(0, 1)))
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        slope = float(np.sum(gradient(x, y)[1] * direction))
        ahead, behind = (exact_distance(x, y + h * direction, bandwidth) for h in (1e-3, -1e-3))
        assert slope == pytest.approx((ahead - behind) / 2e-3, rel=1e-3)
        for a, b in [(x, x[:11]), (x, np.repeat(x[:1], 11, axis=0)), (0 * x, 0 * x[:11])]:
            chex.assert_tree_all_finite(gradient(a, b))


def test_vmap_and_bad_values_under_it():
    y = np.stack([Y, Y + 1, Y, Y, Y])
    y[2, 0, 0] = np.nan
    bandwidths = jnp.array([2.0, 3.0, 2.0, 0.0, -1.0])
    found = jax.vmap(lambda y, h: GAUSSIAN(X, y, bandwidth=h))(y, bandwidths)
    expected = [exact_distance(X, Y, 2), exact_distance(X, Y + 1, 3), *[np.nan] * 3]
    np.testing.assert_allclose(found, expected, rtol=1e-4)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_gradient_lowers_for_accelerators(platform):
    traced = jax.jit(jax.grad(jb.kernel_distance)).trace(X, Y)
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products and all("HIGHEST" in line for line in products)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, Y, "w1"), "distance must be one of 'energy', 'gaussian'"),
        ((X, Y, "energy", 1.0), "bandwidth belongs to"),
        ((X, Y, "gaussian", 0.0), "bandwidth must be positive"),
        ((X, Y[:, :5]), "rows of one shape"),
        ((X, Y[:0]), "y is empty"),
        ((X, Y * np.nan), "NaN"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        jb.kernel_distance(*arguments)
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(lambda x: jb.kernel_distance(x, *arguments[1:]), X)
