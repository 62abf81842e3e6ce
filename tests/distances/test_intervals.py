"""The pure intervals: beside their certificates, against float64, and under transformations."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import binom

import jaxbound as jb
from jaxbound.distances import intervals, tiles
from jaxbound.distances.kernel_sums import gaussian_gap, traced_sums
from jaxbound.stats.interval import root, summing_error, total
from tests.kernel_reference import exact_distance, gram, tight_clusters
from tests.models import run_python, uniform

D, DELTA, KEY = 24, 0.05, 3
BOX = jb.Box(-1, 2, shape=(D,))
X, Y = (rows.astype(np.float32) for rows in (uniform(0, 230, D), uniform(1, 191, D) + 0.9))
PURE = {
    "energy": lambda k, x, y, d, size: jb.kernel_interval(k, x, y, d, diameter=size),
    "gaussian": lambda k, x, y, d, size: jb.kernel_interval(k, x, y, d, bandwidth=size),
    "w1": lambda k, x, y, d, size: jb.w1_interval(k, x, y, size, d),
    "columns": lambda k, x, y, d, size: jb.column_intervals(x, y, size, d),
}
SIZES = {"energy": BOX.diameter, "gaussian": 3.0, "w1": BOX.diameter, "columns": 3.0}
JITTED = {name: jax.jit(function) for name, function in PURE.items()}
SLOW = functools.partial(pytest.param, marks=pytest.mark.slow)
EACH = pytest.mark.parametrize("name", ["energy", SLOW("gaussian"), "w1", "columns"])


@pytest.fixture(autouse=True)
def strict_with_several_tiles(monkeypatch):
    monkeypatch.setattr(intervals, "traced_tile_size", lambda: 50)
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        yield


def figures(found):
    return np.array([found.lower, found.estimate, found.upper], np.float64)


def traced(name, x=X, y=Y, delta=DELTA, size=None):
    return figures(JITTED[name](jax.random.key(KEY), x, y, delta, size or SIZES[name]))


def assert_just_outside(found, exact, tolerance):
    outward = np.array([exact[0] - found[0], found[2] - exact[2]]) / (exact[2] - exact[0])
    assert (outward >= 0).all() and (outward < tolerance).all()
    np.testing.assert_allclose(found[1], exact[1], rtol=1e-4)


@EACH
def test_each_is_its_certificate_rounded_outward(name):
    if name == "columns":
        certificate = jb.certify_columns(X, Y, BOX, DELTA)
    else:
        options = {"bandwidth": 3.0} if name == "gaussian" else {}
        certificate = jb.certify_samples(X, Y, BOX, DELTA, distance=name, key=KEY, **options)
    exact = figures(certificate)
    assert (exact[0] > 0).all()
    assert_just_outside(figures(PURE[name](KEY, X, Y, DELTA, SIZES[name])), exact, 1e-5)
    assert_just_outside(traced(name), exact, 2e-3)


@EACH
@pytest.mark.parametrize(("shift", "scale"), [(1e6, 1), (0, 1e-25), (0, 1e25)])
def test_the_origin_and_the_scale_cost_no_digits(name, shift, scale):
    x, y = (np.float32(shift + scale * rows.astype(np.float64)) for rows in (X, Y))
    size = scale * SIZES[name]
    exact = figures(PURE[name](KEY, x.astype(np.float64), y.astype(np.float64), DELTA, size))
    assert_just_outside(traced(name, x, y, size=size), exact, 2e-3)


@EACH
def test_a_bad_traced_value_gives_nan(name):
    spoilt = [np.where(np.arange(D) == 5, np.float32(bad), Y) for bad in (np.nan, np.inf)]
    cases = [{"y": y} for y in spoilt] + [{"delta": d} for d in (0.0, 1.0, np.nan)]
    sizes = -1.0, np.inf, np.nan, *[2.0] * (name != "gaussian"), *[3e38] * (name != "columns")
    cases += [{"size": size} for size in sizes]
    assert all(np.isnan(traced(name, **case)).all() for case in cases)


@pytest.mark.parametrize("name", [SLOW("energy"), "w1", "columns"])
def test_mapping_over_an_ensemble_keeps_its_members_apart(name):
    members = np.stack([Y, Y / 2, Y * np.nan, np.repeat(Y[:1], len(Y), axis=0)])
    mapped = jax.vmap(lambda y: PURE[name](jax.random.key(KEY), X, y, DELTA, SIZES[name]))
    expected = np.stack([traced(name, y=y) for y in members], axis=1)
    np.testing.assert_allclose(figures(mapped(members)), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", [SLOW("energy"), SLOW("w1"), SLOW("columns")])
def test_gradients_agree_with_differences_and_are_finite_for_collapsed_samples(name):
    def totals(scale, y):
        found = PURE[name](KEY, X, scale * y, DELTA, SIZES[name])
        return jnp.stack([found.lower.sum(), found.estimate.sum(), found.upper.sum()])

    slopes = jax.jit(jax.jacrev(totals))
    expected = (totals(0.901, Y.astype(np.float64)) - totals(0.899, Y.astype(np.float64))) / 0.002
    expected = np.array(expected) * [name != "w1", 1, 1]
    np.testing.assert_allclose(slopes(0.9, Y), expected, rtol=5e-3)
    chex.assert_tree_all_finite(slopes(0.9, np.repeat(X[:1], len(Y), axis=0)))


def test_float64_rows_reach_the_host_whole_where_x64_is_on_in_one_thread():
    x, y = (1e9 + rows.astype(np.float64) for rows in (X, Y))
    with jax.enable_x64(True):
        np.testing.assert_allclose(
            traced("w1", x, y), figures(PURE["w1"](KEY, x, y, DELTA, SIZES["w1"]))
        )


def test_constant_rows_of_large_integers_do_not_wrap():
    x = np.full(50, 2**32)  # which is 0 in 32 bits
    found = jax.jit(lambda y: jb.column_intervals(x, y, 2.0**33, DELTA))(np.zeros(50))
    assert found.estimate == 2.0**32


def test_equal_samples_share_the_gradient_of_w1():
    estimate = jax.grad(lambda y: jb.w1_interval(0, np.ones(4), y, 2.0, DELTA).estimate)
    np.testing.assert_allclose(estimate(jnp.array([0.0, 0.0, 0.0, 2.0])), [-0.25] * 3 + [0.25])


@pytest.mark.parametrize("name", ["energy", SLOW("w1"), "columns"])
def test_coverage_in_float32_far_from_the_origin(name, runs=200):
    """Two coins, with sides 1 apart and chances 0.4 apart."""
    generator, truth = np.random.default_rng(0), 0.4 * (2**0.5 if name == "energy" else 1)
    x, y = (np.float32(1e7 + (generator.random((runs, 120, 1)) < p)) for p in (0.3, 0.7))
    keys = jax.random.split(jax.random.key(0), runs)
    lower, _, upper = figures(jax.vmap(lambda *a: PURE[name](*a, DELTA, 1.0))(keys, x, y))
    most = binom.ppf(0.999, runs, DELTA / 2)
    assert np.sum(lower > truth) <= most and np.sum(upper < truth) <= most
    assert np.median(lower) > 0.1 * truth and np.median(upper) < 1.5 * truth


@pytest.mark.slow
@pytest.mark.parametrize("bandwidth", [None, 0.05])
def test_the_allowance_covers_the_rounding_of_the_sums(bandwidth):
    gap, unit = (gaussian_gap, bandwidth) if bandwidth else (root, 1e4)

    @jax.jit
    def run(x, y):
        (_, _, cross), rounding = traced_sums(gap, x, y, jnp.float32(unit), True, 256)
        return cross.data, rounding.mean_gap

    clusters = [tight_clusters(seed, 400, 0.01, 1e2, 784) for seed in (1, 2)]
    constants = [np.full((400, 784), value) for value in (0.301, 0.303)]
    for x, y in np.float32([clusters, constants, [uniform(s, 400, 784) / 500 for s in (0, 1)]]):
        kernel = gram(x.astype(np.float64), y.astype(np.float64), bandwidth).mean()
        exact = 1 - kernel if bandwidth else -kernel / unit
        sums, allowed = run(x, y)
        assert abs(np.float64(sums).sum() / 400**2 - exact) < allowed < 1e-4 * exact


@pytest.mark.parametrize("dimension", [24, 784, 12_288])
def test_the_matmuls_bound_holds_where_all_roundings_lean_one_way(dimension):
    """Equal terms, added one at a time. Their error grows like their number, not like its root."""
    rows = np.repeat(np.linspace(1, 2, 200, dtype=np.float32)[:, None], dimension, axis=1)
    block = jax.jit(lambda z: tiles.float_block(z, 0 * z[0], np.float32(1), z.dtype))(rows)
    products = sum(np.cumsum(np.square(run), axis=1)[:, -1] for run in block.runs)
    worst = np.abs(1 - products / np.asarray(block.norms)).max()  # a row's distance from itself
    assert 0.04 < worst / tiles.matmul_error(dimension) < 1


def test_a_total_loses_little_of_small_terms_beside_a_large_one():
    terms = np.float32([1] + [2**-24] * 49_999)
    exact, allowed = terms.sum(dtype=np.float64), summing_error(len(terms))
    assert abs(float(jax.jit(total)(terms)) - exact) < allowed < 1e-5 < exact - terms.cumsum()[-1]


@pytest.mark.slow
def test_one_row_of_eight_bits():
    x, y = np.random.default_rng(0).integers(0, 256, (2, 1, 4, 3), np.uint8)
    for name, size in {"energy": 900.0, "w1": 900.0, "columns": np.full((4, 3), 255.0)}.items():
        found = figures(JITTED[name](jax.random.key(KEY), x, y, DELTA, size))
        assert_just_outside(found, figures(PURE[name](KEY, x, y, DELTA, size)), 2e-3)


@pytest.mark.parametrize("name", ["energy", "columns"])
def test_the_program_has_no_callback_no_float64_and_no_whole_matrix(name, monkeypatch):
    monkeypatch.setattr(intervals, "traced_tile_size", lambda: 4096)
    rows = jax.ShapeDtypeStruct((50_000, 784), np.float32)
    with jax.default_matmul_precision("bfloat16"):
        program = JITTED[name].trace(jax.random.key(0), rows, rows, DELTA, 1.0)
        text = program.lower(lowering_platforms=("cuda", "tpu")).as_text()
    assert not any(word in text for word in ("callback", "f64", "x50000x50000", "<50000x50000"))
    assert all("HIGHEST" in line for line in text.splitlines() if "dot_general" in line)


@EACH
def test_rows_that_are_constants_are_not_folded_by_the_compiler(name):
    assert "optimization_barrier" in str(jax.make_jaxpr(lambda y: PURE[name](0, X, y, 0.1, 20))(Y))


@pytest.mark.parametrize("bandwidth", [None, SLOW(3.0)])
def test_the_squared_distance_is_the_u_statistic(bandwidth):
    x, y = X[:9], Y[:7] - 0.9
    within = sum(gram(z, z, bandwidth)[~np.eye(len(z), dtype=bool)].mean() for z in (x, y))
    expected = within - 2 * gram(x, y, bandwidth).mean()
    options = {"distance": "gaussian", "bandwidth": bandwidth} if bandwidth else {}
    squared = functools.partial(jb.squared_kernel_distance, **options)
    assert [squared(x, y), jax.jit(squared)(x, y)] == pytest.approx([expected] * 2, abs=1e-5)
    assert expected < exact_distance(x, y, bandwidth) ** 2 / 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jb.kernel_interval(0, X, Y, DELTA), "either diameter="),
        (lambda: jb.kernel_interval(0, X, Y, DELTA, diameter=9, bandwidth=1), "either diameter="),
        (lambda: jb.kernel_interval(0, X, Y, 95, diameter=20), "delta must lie"),
        (lambda: jb.kernel_interval(0, X, Y, DELTA, diameter=3), "more than diameter=3 apart"),
        (lambda: jb.w1_interval(0, X, Y, 3, DELTA), "more than diameter=3 apart"),
        (lambda: jb.w1_interval(0, X, Y, -1, DELTA), "diameter must be positive"),
        (lambda: jb.w1_interval(0, X, Y * np.nan, 20, DELTA), "NaN"),
        (lambda: jb.column_intervals(X, Y, [3, 3], DELTA), "1 or 24 numbers"),
        (lambda: jb.column_intervals(X, Y, 2, DELTA), "at least each column's range, got 2"),
        (lambda: jb.squared_kernel_distance(X, Y[:1]), "at least two rows"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["kernel_distance", "scores"])
def test_beside_pytorch_jax_starts_without_taking_most_of_a_gpu(name):
    program = f"""
import os, sys, types
import numpy as np
from jax._src import xla_bridge
import jaxbound as jb
call, start, seen = jb.{name}, xla_bridge._init_backend, []
xla_bridge._init_backend = lambda platform: seen.append(os.environ.get(NAME)) or start(platform)
NAME, sys.modules["torch"] = "XLA_PYTHON_CLIENT_PREALLOCATE", types.ModuleType("torch")
sys.modules["torch"].Tensor = sys.modules["torch"].Module = type("Unused", (), {{}})
os.environ.pop(NAME, None)
call(*np.random.default_rng(0).normal(size=(2, 9, 2)))
print(set(seen))
"""
    assert run_python("-c", program).splitlines()[-1] == "{'false'}"
