import functools
import json
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import jaxbound as jb
from jaxbound.distances import tiles as kernel_tiles
from jaxbound.distances.kernel_sums import gaussian_gap, root, tile_sums
from jaxbound.distances.tiles import (
    MAX_EXACT_DIMENSION,
    Block,
    RowGroups,
    as_columns,
    float_block,
    lost_below,
    reduced_tile,
    tiles,
)
from jaxbound.runtime.execution import Execution
from tests.kernel_reference import exact_distance, tight_clusters
from tests.models import run_python, uniform


def whole_tile(squared, real):
    return squared


def matrix(x, y=None, progress=None):
    """Every squared distance that the pass yields, and NaN elsewhere. None may come twice."""
    found = np.full((len(x), len(x if y is None else y)), np.nan)
    right = None if y is None else RowGroups.whole(y)
    for i, j, tile in tiles(
        whole_tile, RowGroups.whole(x), right, 1.0, Execution(progress=progress), "A"
    ):
        assert np.isnan(found[np.ix_(i, j)]).all()
        found[np.ix_(i, j)] = tile[: len(i), : len(j)]
    return found


def squares(x, y):
    return cdist(np.asarray(x, np.float64), np.asarray(y, np.float64), "sqeuclidean")


def test_the_triangle_is_covered_once_across_panels(monkeypatch):
    monkeypatch.setattr(kernel_tiles, "_MAX_PANEL_BLOCKS", 3)
    x, seen = tight_clusters(1, 250, 1.0, 1.0), []
    found, block = matrix(x, progress=lambda *step: seen.append(step)), np.arange(250) // 64
    upper = block[:, None] <= block[None, :]
    np.testing.assert_array_equal(~np.isnan(found), upper)
    np.testing.assert_allclose(found[upper], squares(x, x)[upper], rtol=1e-5)
    assert (seen[0], seen[-1]) == (("A", 0, 10), ("A", 10, 10))


@pytest.mark.parametrize("dimension", [2, 24])
@pytest.mark.parametrize(("dtype", "width"), [(np.float32, 1e-2), (np.float64, 1e-9)])
def test_close_pairs_keep_their_digits_and_equal_rows_give_zero(dtype, width, dimension):
    x = tight_clusters(1, 100, width, 1e3, dimension).astype(dtype)
    y = np.concatenate([tight_clusters(2, 70, width, 1e3, dimension).astype(dtype), x[::3]])
    np.testing.assert_allclose(matrix(x, y), squares(x, y), rtol=1e-4, atol=0)


@pytest.mark.parametrize("width", [0, 1e-4])
def test_collapsed_rows_are_repaired_without_a_round_for_each(width, monkeypatch):
    x, rounds, loop = uniform(0, 200, 24).astype(np.float32), [], jax.lax.while_loop
    x[::3] = x[0] + width * uniform(1, 67, 24)

    def counted(pending, step, state):
        return loop(pending, lambda state: rounds.append(step.__name__) or step(state), state)

    monkeypatch.setattr(jax.lax, "while_loop", counted)
    with jax.disable_jit():
        scale = np.float32(1)
        block = float_block(x, np.zeros(24, np.float32), scale, np.float32)
        found = reduced_tile(whole_tile, block, as_columns(block), scale, np.ones((200, 200), bool))
    np.testing.assert_allclose(found, squares(x, x), rtol=2e-4, atol=0)
    assert rounds.count("by_matmul") == (width > 0) and len(rounds) <= 2


def test_a_device_without_float64_gets_none_and_keeps_the_digits(monkeypatch):
    monkeypatch.setattr(kernel_tiles, "_has_float64", lambda device: False)
    x, y = 1e12 + uniform(0, 100, 24), 1e12 + uniform(1, 70, 24)
    sides = RowGroups.whole(x), RowGroups.whole(y)
    found = [sums for _, _, sums in tiles(tile_sums(root), *sides, 1.0, Execution(), "A")]
    assert {part.dtype.name for sums in found for part in sums} == {"float32"}
    assert sum(sums[0].sum() for sums in found) == pytest.approx(cdist(x, y).sum(), rel=1e-5)


def test_an_accelerator_gets_each_side_once(monkeypatch):
    x, y, sent, put = uniform(0, 200, 24), uniform(1, 150, 24), [], jax.device_put

    def counted(tree, *arguments):
        on_host = (z for z in jax.tree.leaves(tree) if type(z) is np.ndarray)
        sent.extend(len(z) for z in on_host if z.shape[1:] == (24,))
        return put(tree, *arguments)

    monkeypatch.setattr(kernel_tiles, "is_accelerator", lambda platform: True)
    monkeypatch.setattr(jax, "device_put", counted)
    found = jb.certify_samples(x, y, jb.Box(-1, 1, shape=(24,)), 0.05, distance="energy")
    assert sent == [200, 150]
    assert found.estimate == pytest.approx(exact_distance(x, y), rel=1e-5)


def ever_closer(dimension):
    """Pairs of rows whose distance runs from a thousandth of their length to all of it."""
    generator = np.random.default_rng(0)
    x = generator.normal(size=(128, dimension)).astype(np.float32)
    noise = np.logspace(-3, 0, 128)[:, None] * generator.normal(size=x.shape)
    return x, x + noise.astype(np.float32)


@pytest.mark.parametrize("dimension", [24, 784])
def test_pairs_on_either_side_of_the_threshold_keep_four_digits(dimension):
    x, y = ever_closer(dimension)
    np.testing.assert_allclose(matrix(x, y), squares(x, y), rtol=2e-4, atol=0)


@pytest.mark.parametrize("dimension", [24, 784, 12_288])
def test_the_threshold_allows_for_a_matmul_that_adds_one_term_at_a_time(dimension):
    """That is the order with the most rounding, whatever this CPU does."""
    x, y = ever_closer(dimension)
    xx, yy, xy = (np.cumsum(a * b, axis=1)[:, -1] for a, b in ((x, x), (y, y), (x, y)))
    exact = np.square(x.astype(np.float64) - y).sum(axis=1)
    worst = np.max(np.abs(xx + yy - 2 * xy - exact) / (xx + yy))
    assert 0.1 < worst / (2e-4 * lost_below(dimension)) < 1


def sum_of_beside(squared, real, left, right):
    return left + right.T


def test_numbers_beside_the_rows_follow_them_into_the_tiles():
    x, found = tight_clusters(1, 100, 1.0, 1.0), np.zeros((100, 70))
    a, b = np.arange(100, dtype=np.float32)[:, None], np.arange(70, dtype=np.float32)[:, None] / 128
    sides = RowGroups(x, [np.arange(100)[::-1]]), RowGroups.whole(x[:70])
    for i, j, tile in tiles(sum_of_beside, *sides, 1.0, Execution(), "A", beside=(a, b)):
        found[np.ix_(i, j)] = tile[: len(i), : len(j)]
    np.testing.assert_array_equal(found, a + b.T)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("dimension", [24, MAX_EXACT_DIMENSION])
def test_eight_bits_are_exact(dtype, dimension):
    limits = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(limits.min, limits.max + 1, (9, dimension), dtype)
    x[0], x[1], x[2], x[2, 0] = limits.min, limits.max, limits.min, limits.min + 1
    np.testing.assert_array_equal(matrix(x, x), squares(x, x).astype(np.float32))


def test_rows_too_wide_for_int32_do_not_wrap():
    x = np.repeat(np.uint8([[0], [255]]), 2 * MAX_EXACT_DIMENSION + 600, axis=1)
    np.testing.assert_allclose(matrix(x, x), squares(x, x), rtol=1e-4)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float16, ">f4", np.int64, np.longdouble])
def test_any_real_type_meets_float32(dtype):
    x = np.asfortranarray(np.random.default_rng(0).uniform(0, 2, (30, 24)).round(1).astype(dtype))
    y = tight_clusters(1, 20, 1.0, 1.0).astype(np.float32)
    np.testing.assert_allclose(matrix(x, y), squares(x, y), rtol=1e-5)


def test_sizes_share_compilations():
    x = tight_clusters(1, 250, 1.0, 1.0)
    matrix(x[:9], x[:7])
    compiled = [kernel_tiles._compiled(f, "cpu") for f in (kernel_tiles._tile, kernel_tiles._ready)]
    before = [function._cache_size() for function in compiled]
    matrix(x, x[:131]), matrix(x[:77])
    assert [function._cache_size() for function in compiled] == before


def test_the_rows_are_not_copied():
    x = np.zeros((20_000, 256), np.uint8)
    arguments = tile_sums(root), RowGroups.whole(x), RowGroups.whole(x[:5]), 1.0, Execution(), "A"
    next(tiles(*arguments))
    tracemalloc.start()
    assert sum(len(i) for i, _, _ in tiles(*arguments)) == len(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize(("dtype", "gap"), [(np.uint8, root), (np.float32, gaussian_gap)])
def test_the_tile_lowers_for_accelerators(platform, dtype, gap):
    exact = dtype == np.uint8

    def tile(rows, centre, scale, counts):
        ready = functools.partial(kernel_tiles._ready, rows=rows, centre=centre, scale=scale)
        left, right = (Block(rows, *ready((exact, columns))) for columns in (False, True))
        return kernel_tiles._tile(tile_sums(gap), left, right, scale, counts)

    shapes = ((4096, 3072), dtype), ((3072,), np.float32), ((), np.float32), ((2,), np.int32)
    with jax.enable_x64(platform != "tpu"), jax.default_matmul_precision("BF16_BF16_F32"):
        traced = jax.jit(tile).trace(*(jax.ShapeDtypeStruct(*shape) for shape in shapes))
        text = traced.lower(lowering_platforms=(platform,)).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    wanted = "xi8>) -> tensor<4096x4096xi32>" if exact else "HIGHEST"
    assert products and all(wanted in line and "algorithm" not in line for line in products)
    assert "callback" not in text
    assert ("f64" if platform == "tpu" else "x3072xf64") not in text


@pytest.mark.slow
def test_sharded_rows_on_three_devices():
    output = run_python(
        "-m", "tests.distances.spread_kernel", JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="3"
    )
    found = json.loads(output.splitlines()[-1])
    assert found["devices"] == [0, 1, 2]
    np.testing.assert_allclose(found["estimates"], found["exact"], rtol=1e-5)


@pytest.mark.gpu
def test_eight_bits_are_exact_on_a_gpu():
    x = np.random.default_rng(0).integers(0, 256, (2100, 785), np.uint8)
    expected = squares(x, x[:50]).astype(np.float32)
    np.testing.assert_array_equal(matrix(jnp.asarray(x), x[:50]), expected)
