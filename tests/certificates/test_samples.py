import json

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import jaxbound as jb
from jaxbound.distances.wasserstein import fit_witnesses
from jaxbound.stats.deviation import deviation
from jaxbound.transport.plan import duals
from tests.models import SQUARE, exact_cost, uniform

X, Y = uniform(0, 5000), uniform(1, 5000)


def certify(x, y, domain=SQUARE, **options):
    return jb.certify_samples(x, y, domain, 0.05, **options)


def ends(result):
    return np.array([result.lower, result.upper, result.estimate])


def test_a_perfect_sampler():
    result = certify(X, Y)
    assert (result.lower, result.witness) == (0, None)
    assert result.upper <= 0.10
    assert result.verdict.startswith("Close")
    assert result.baselines.half_sizes == (2500, 2500)
    assert result.estimate < result.baselines.real_vs_real < 2 * result.estimate
    assert result.baselines.best_constant == pytest.approx(0.7651957, abs=4 * 0.29 / 5000**0.5)
    assert result.transport_gap == result.estimate
    assert result.sampling_error == pytest.approx(0.0504519, abs=5e-4)  # at variances of 2/3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spoil", "truth", "width"),
    [(lambda y: (y + np.array([0.2, 0])).clip(-1, 1), 0.19, 0.11), (np.zeros_like, 0.7652, 0.08)],
    ids=["shifted", "collapsed"],
)
def test_bad_samplers_are_bracketed_tightly(spoil, truth, width):
    """The width is itself random, by about 0.006, so its median is what is held to account."""
    results = [certify(uniform(2 * i, 5000), spoil(uniform(2 * i + 1, 5000))) for i in range(7)]
    assert all(result.lower <= truth <= result.upper for result in results)
    assert np.median([result.upper - result.lower for result in results]) <= width
    assert f"witness: {results[0].witness}" in str(results[0])


@pytest.mark.parametrize("radius", [0.01, 0.3, 5])
def test_witnesses_skip_only_anchors_that_cannot_matter(radius):
    x, y, z = X[:200], Y[:150] / 2, 0.3 + radius * uniform(3, 500)
    (u, v), witnesses = duals(x, y), fit_witnesses(x, y)
    np.testing.assert_array_equal(witnesses["distance to samples"](z), (cdist(z, y) - v).min(1))
    np.testing.assert_array_equal(witnesses["distance to data"](z), -(cdist(z, x) - u).min(1))
    for witness in witnesses.values():
        assert (np.abs(witness(z)[:, None] - witness(z)) <= cdist(z, z) + 1e-12).all()


def test_a_grid_is_caught_although_its_moments_agree():
    result = certify(X, (np.floor(2 * Y) + 0.5) / 2)
    assert 0.15 <= result.lower <= 0.7651957 / 4 <= result.upper
    assert result.witness == "distance to samples"


def test_the_upper_end_is_the_exact_cost_plus_the_deviation_at_half_delta():
    x, y = X[:300], Y[:500] / 2
    spreads = (8**0.5, x.var(0, ddof=1).sum(), y.var(0, ddof=1).sum())
    assert certify(x, y).upper == pytest.approx(
        exact_cost(x, y) + deviation(300, 500, *spreads, 0.025)
    )


def test_the_lower_end_spends_an_eighth_of_delta_on_the_rows_it_did_not_fit():
    result = certify(np.ones((400, 2)), np.zeros((8000, 2)))
    assert result.lower == pytest.approx(2**0.5 - deviation(300, 7000, 2**0.5, 0, 0, 0.05 / 8))


@pytest.mark.slow
@given(
    st.integers(0, 10**6),
    st.integers(1, 150),
    st.integers(1, 150),
    st.sampled_from([1, 2, 6]),
    st.sampled_from([1e-6, 0.3, 1.0, 1e7]),
    st.floats(-1e3, 1e3),
    st.sampled_from([None, 20]),
)
def test_order_and_equivariance(seed, n, m, dimension, factor, offset, block_size):
    x, y = uniform(seed, n, dimension), 0.7 + 0.3 * uniform(seed + 1, m, dimension)
    domain, solver = jb.Box(-1, 1, shape=(dimension,)), jb.Solver(block_size)
    result = certify(x, y, domain, solver=solver)
    assert 0 <= result.lower <= result.upper <= domain.diameter
    moved = jb.Box(factor * (offset - 1), factor * (offset + 1), shape=(dimension,))
    changed = certify(factor * (x + offset), factor * (y + offset), moved, solver=solver)
    np.testing.assert_allclose(ends(changed) / factor, ends(result), atol=1e-6)


@pytest.mark.parametrize("dimension", [2, 64])
def test_float32_far_from_the_origin(dimension):
    x = (10_000 + uniform(0, 200, dimension)).astype(np.float32)
    y = x[::-1] + np.eye(1, dimension, dtype=np.float32)
    assert certify(x, y, jb.Box(9990, 10010, shape=(dimension,))).estimate == pytest.approx(1)


def test_uint8_does_not_wrap():
    x, y = np.uint8([[0, 0]]), np.uint8([[255, 0]])
    result = certify(x, y, jb.Box(0, 255, shape=(2,)))
    assert (result.lower, result.estimate, result.baselines.real_vs_real) == (0, 255, None)
    assert "none" in str(result)


def test_constant_rows_and_columns():
    assert certify(np.ones((5, 2)), np.zeros((5, 2))).estimate == pytest.approx(2**0.5)
    x, y = (np.c_[uniform(seed, 50_000, 1).round(), np.zeros(50_000)] for seed in (0, 1))
    result = certify(x, y)  # discrete rows repeat by nature, so there is no warning
    assert result.transport == "exact"
    assert result.lower == 0 <= result.estimate < result.upper < 0.03


@pytest.mark.parametrize("n", [10, 50, 5000])
def test_a_sample_against_itself(n):
    for copy in (X[:n], np.random.default_rng(0).permutation(X[:n])):
        with pytest.warns(jb.CertificateWarning, match="memorisation"):
            result = certify(X[:n], copy)
        assert result.estimate == result.lower == 0
        assert "Warning" in str(result)


def test_a_few_copied_rows_warn():
    with pytest.warns(jb.CertificateWarning, match="25 of the 500 samples"):
        certify(X[:500], np.r_[X[:25], Y[:475]])


@pytest.mark.slow
def test_sorted_rows_do_as_well_as_shuffled_ones():
    y = (Y + np.array([0.2, 0])).clip(-1, 1)
    found = certify(X[X[:, 0].argsort()], y[y[:, 1].argsort()])
    np.testing.assert_allclose(ends(found), ends(certify(X, y)), atol=0.025)
    assert found.lower > 0.13


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": [[0, 0], [0, np.nan]]}, "data: 1 of 2 rows are NaN.*row 1"),
        ({"samples": np.zeros((0, 2))}, "samples is empty"),
        ({"samples": [[0, 0], [0, 0], [3, 0], [4, 0]]}, "2 of 4 rows are outside.*row 2"),
        ({"samples": np.ma.masked_equal([[0, 1]], 1)}, "masked"),
        ({"samples": np.zeros((2, 2), complex)}, "real numbers"),
        ({"samples": np.broadcast_to(0.0, (10**9, 2))}, "past the limit"),
        ({"domain": (-1, 1)}, "domain must be a Box"),
        *(({"delta": delta}, "delta must lie") for delta in (0, 1, np.nan)),
        (
            {
                "data": np.zeros((2, 4, 4, 3)),
                "samples": np.zeros((2, 3, 4, 4)),
                "domain": jb.Box(0, 1, shape=(4, 4, 3)),
            },
            r"\(3, 4, 4\).*\(4, 4, 3\)",
        ),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        jb.certify_samples(
            **{"data": X[:9], "samples": Y[:9], "domain": SQUARE, "delta": 0.1} | change
        )


def test_certificates_refuse_to_be_traced():
    with pytest.raises(ValueError, match="not under jit"):
        jax.jit(lambda x: certify(x, Y[:9]).upper)(X[:9])


def test_tables_are_matched_by_name():
    x, y = X[:200], Y[:200] * [1, 0.1]
    data, samples = (
        pd.DataFrame(x, columns=["a", "b"]),
        pd.DataFrame(y[:, ::-1], columns=[" B", "A"]),
    )
    np.testing.assert_array_equal(ends(certify(data, samples)), ends(certify(x, y)))
    np.testing.assert_allclose(
        ends(certify(x.tolist(), jax.numpy.array(y))), ends(certify(x, y)), 1e-5
    )
    with pytest.raises(ValueError, match="no column 'b'"):
        certify(data, samples.rename(columns={" B": "c"}))
    with pytest.raises(ValueError, match=r"extra columns \['c'\]"):
        certify(data, samples.assign(c=0))


def test_printed_ends_are_rounded_outward_and_json_is_strict():
    result = certify(X[:200], 0 * Y[:200]).replace(lower=0.12349, upper=0.45671)
    assert "[0.1234, 0.4568]" in str(result)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["upper"] == 0.45671


def test_a_reference_scales_and_clips_both_sides():
    generator = np.random.default_rng(0)
    training, x, y = generator.normal(size=(3, 300, 2)) * [1, 1000]
    y[:30, 0] += 50
    low, high, scales = training.min(0), training.max(0), training.std(0)
    result = certify(x, y, jb.Reference(training), clip=True)
    by_hand = [rows.clip(low, high) / scales for rows in (x, y)]
    np.testing.assert_allclose(
        ends(result), ends(certify(*by_hand, jb.Box(low / scales, high / scales)))
    )
    assert result.treatment.clipped_samples == pytest.approx(((y < low) | (y > high)).any(1).mean())
    assert "the clipped, scaled distributions" in str(result)
    with pytest.raises(ValueError, match="outside the domain"):
        certify(x, y, jb.Reference(training))
    for rows in (x[::-1], np.r_[training, x], y):
        with pytest.raises(ValueError, match="are in the reference"):
            certify(x, y, jb.Reference(rows), clip=True)


def test_unnamed_samples_are_refused_when_two_column_orders_are_in_play():
    data, reference = (pd.DataFrame(rows, columns=["a", "b"]) for rows in (X[:50], X[50:99]))
    assert certify(data, Y[:50], jb.Reference(reference), clip=True).lower == 0
    with pytest.raises(ValueError, match="samples has no column names"):
        certify(data, Y[:50], jb.Reference(reference[["b", "a"]]), clip=True)


@pytest.mark.filterwarnings("ignore::jaxbound.CertificateWarning")
def test_rounding_never_separates_equal_point_masses():
    for point in uniform(0, 20, 5):
        x, y = np.tile(point, (100, 1)), np.tile(point, (300, 1))
        assert certify(x, y, jb.Box(-1, 1, shape=(5,))).lower == 0
