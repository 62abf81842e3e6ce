import dataclasses
import json
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxbound as jb
from jaxbound.theorem import bound as evaluation
from jaxbound.theorem import terms
from jaxbound.theorem.bound import chain_error, divide_delta
from jaxbound.theorem.terms import Terms
from tests.models import (
    SQUARE,
    chain_in_numpy,
    linear_model,
    linear_slopes,
    posterior_sigmas,
    shared_noise,
    slow,
    small_mlp,
    uniform,
)

BETAS = np.array([0.1, 0.2, 0.3, 0.2])
SHORT = jb.schedule_from_betas(BETAS)
COLLAPSED = linear_model(0.0, prediction="sample")
SMALL = small_mlp()
FEW = {"num_mc_samples": 3000, "num_trajectories": 8}  # one size, so that tests share compilations


def test_every_term_for_a_linear_denoiser_in_the_datas_units():
    n, chains, lam, delta, scale, shift = 50, 400, 30.0, 0.1, 4.0, 1000.0
    x, domain = uniform(0, n), jb.Ball([shift, shift], 50.0)
    model = linear_model(0.7, domain, scale=scale, shift=shift)
    bound = jb.theorem_3_1(
        model, SHORT, shift + scale * x, lam, delta, lipschitz="sampled", num_chains=chains
    )

    slopes, sigmas, alpha_bar = (
        linear_slopes(BETAS, 0.7),
        posterior_sigmas(BETAS),
        (1 - BETAS).prod(),
    )
    products, norms = np.cumprod(slopes), np.linalg.norm(x, axis=1)
    # x̂ − x is Gaussian, so its norm has Rice's law; so has that of x_T − y_T.
    spread = np.sqrt(
        products[-1] ** 2 * (1 - alpha_bar) + ((products[:-1] * sigmas[1:]) ** 2).sum()
    )
    loss = stats.rice(abs(products[-1] * alpha_bar**0.5 - 1) * norms / spread, scale=scale * spread)
    gap = stats.rice((alpha_bar / (2 - alpha_bar)) ** 0.5 * norms, scale=(2 - alpha_bar) ** 0.5)
    kl = (-2 * np.log(1 - alpha_bar) - 2 * alpha_bar + alpha_bar * norms**2).sum() / 2
    error = 4 * (loss.var().mean() / (n * chains)) ** 0.5
    assert bound.terms.reconstruction == pytest.approx(loss.mean().mean(), abs=error)
    expected = [
        (kl + np.log(1 / delta)) / lam,
        lam * 100**2 / (8 * n),
        scale * products[-1] * gap.mean().mean(),
        scale * (products[:-1] * sigmas[1:]).sum() * np.pi**0.5,
    ]
    np.testing.assert_allclose(jax.tree.leaves(bound.terms)[1:], expected, rtol=1e-5)
    assert float(bound) == pytest.approx(
        float(bound.terms.reconstruction) + sum(expected), rel=1e-5
    )

    marginal = (alpha_bar**0.5, 1 - alpha_bar)
    first = jb.lemma_3_2([bound.terms.reconstruction], x, *marginal, 100.0, lam, delta)
    second = jb.lemma_3_5(bound.lipschitz, sigmas, x, *marginal)
    assert second == pytest.approx(sum(expected[2:]), rel=1e-5)
    assert first + second == pytest.approx(float(bound), rel=1e-5)


def test_regeneration_and_the_loss_against_the_float64_loop(data):
    model, noise = linear_model(0.7), shared_noise(5, 100, (2,), "reconstruction")
    alpha_bar = (1 - BETAS).prod()
    x_T = alpha_bar**0.5 * data + (1 - alpha_bar) ** 0.5 * noise(0)
    expected = chain_in_numpy(lambda x, _: 0.7 * x, BETAS, x_T, noise).clip(-1, 1)
    losses = np.linalg.norm(expected - data, axis=1)
    np.testing.assert_allclose(jb.regenerate(5, model, SHORT, data), expected, atol=1e-5)
    np.testing.assert_allclose(
        jb.reconstruction_loss(5, model, SHORT, x_T, data), losses, atol=1e-5
    )
    assert jb.reconstruction_loss(5, model, SHORT, x_T[0], data[0]) == pytest.approx(
        losses[0], 1e-5
    )
    bound = jb.theorem_3_1(model, SHORT, data, 1.0, 0.05, key=5)
    assert bound.terms.reconstruction == pytest.approx(losses.mean(), rel=1e-5)


def check_the_guarantees_formula():
    x, lams = uniform(0, 4000), np.array([50.0, 150.0, 1e6])
    schedule = jb.schedule_from_betas([0.5, 0.9, 0.99, 0.9])
    bound = jb.theorem_3_1(COLLAPSED, schedule, x, lams, 0.05, num_chains=2)
    loss, alpha_bar, share = np.linalg.norm(x, axis=1).mean(), 0.5 * 0.1 * 0.01 * 0.1, 0.05 / 3
    kl = (-8000 * (np.log1p(-alpha_bar) + alpha_bar) + alpha_bar * (x**2).sum()) / 2
    expected = loss + (8 * np.log(10 / share) / 16_000) ** 0.5 + (kl - np.log(0.9 * share)) / lams
    np.testing.assert_allclose(
        bound.guarantee, (expected + lams / 4000).clip(max=8**0.5), rtol=1e-5
    )
    np.testing.assert_allclose(
        bound.value, loss + (kl + np.log(20)) / lams + lams / 4000, rtol=1e-5
    )
    return bound


def test_the_guarantee_counts_every_share_of_delta():
    bound = check_the_guarantees_formula()
    assert bound.to_dict()["shares"] == [
        {"claim": "reconstruction loss", "delta": pytest.approx(0.005), "count": 3},
        {"claim": "Lemma 3.2", "delta": pytest.approx(0.045), "count": 3},
    ]
    assert "exceeds the diameter" in str(bound)
    with pytest.raises(TypeError, match="use .value"):
        float(bound)


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("chain_error", lambda *arguments: chain_error(*arguments) / 2),
        ("divide_delta", lambda delta, count: divide_delta(delta, 1)),
        ("divide_delta", lambda d, count: (d / count, d / count)),
    ],
    ids=["half the width", "δ not divided among the λ", "δ not divided between the claims"],
)
def test_a_planted_fault_fails_that_check(monkeypatch, name, fault):
    monkeypatch.setattr(evaluation, name, fault)
    with pytest.raises(AssertionError):
        check_the_guarantees_formula()


@pytest.mark.parametrize("name", [field.name for field in dataclasses.fields(Terms)])
def test_each_term_comes_from_its_public_function(monkeypatch, data, name):
    public = getattr(jb, f"{name}_term")

    def doubled(*arguments, log=False):
        return public(*arguments, log=True) + np.log(2) if log else 2 * public(*arguments)

    arguments, options = (COLLAPSED, SHORT, data, 9.0, 0.05), {"lipschitz": np.ones(4)}
    before = jb.theorem_3_1(*arguments, **options)
    monkeypatch.setattr(terms, f"{name}_term", doubled)
    growth = jb.theorem_3_1(*arguments, **options).value - before.value
    assert growth == pytest.approx(float(getattr(before.terms, name)), rel=1e-4)


def test_the_guarantee_is_valid_and_nearly_tight_where_w1_is_known():
    """A model collapsed to one end of a segment, and data at either end: W1 = 1/2."""
    model = linear_model(0.0, jb.Box(0, 1, shape=(1,)), prediction="sample")
    schedule, generator = jb.schedule_from_betas([1.0]), np.random.default_rng(0)
    mapped = jax.vmap(lambda x: jb.theorem_3_1(model, schedule, x, None, 0.2).guarantee)
    found = jax.jit(mapped)(generator.integers(2, size=(500, 400, 1)))
    assert np.mean(found < 0.5) <= 0.2
    assert found.mean() < 0.63


@pytest.mark.parametrize(
    ("dimension", "expected"),
    [(2, 126.4990629042), (64, 29.1669674974), (3072, 10.07612217746), (196_608, 3.661401636564)],
)
def test_the_data_free_lambda(dimension, expected):
    model = linear_model(domain=jb.Box(-1, 1, shape=(dimension,)))
    marginal = jb.forward_marginal(jb.linear_schedule())
    lam = evaluation.data_free_lambda(model, marginal, 5000, 0.9 * 0.05)
    assert lam == pytest.approx(expected, rel=1e-5)


def test_it_prefers_a_collapsed_model_to_a_trained_one(model, schedule):
    x = uniform(3, 3000)
    good, bad = (jb.theorem_3_1(m, schedule, x, None, 0.05) for m in (model, COLLAPSED))
    assert bad.terms.reconstruction == pytest.approx(0.7651957164642, abs=4 * 0.29 / 3000**0.5)
    lam = evaluation.data_free_lambda(COLLAPSED, jb.forward_marginal(schedule), 3000, 0.9 * 0.05)
    assert bad.lam == pytest.approx(float(lam), rel=1e-6)
    assert bad.guarantee < good.guarantee
    assert good.terms.initial_gap == good.terms.step_noise == 0
    assert "posterior" in str(good)
    assert "cannot rank" in str(good)


def test_products_beyond_float32_print_and_serialise(data):
    bound = jb.theorem_3_1(COLLAPSED, SHORT, data, 1.0, 0.05, lipschitz=np.full(4, 1e100))
    assert bound.value == np.inf
    expected = 400 * np.log(10) + np.log(float(bound.initial_distance))
    assert bound.log_value == pytest.approx(expected)
    assert "e+400" in str(bound)
    assert "supplied" in str(bound)
    assert json.loads(json.dumps(bound.to_dict(), allow_nan=False))["value"] is None
    erased = jb.theorem_3_1(COLLAPSED, SHORT, data, 1.0, 0.05, lipschitz=[0, 1e300, 1e300, 0])
    assert erased.terms.initial_gap == erased.terms.step_noise == 0


def test_the_three_kinds_of_expectation(data):
    arguments, options = (COLLAPSED, SHORT, data, 9.0, 0.05), {"lipschitz": np.ones(4)}
    exact = jb.theorem_3_1(*arguments, **options)
    sampled = jb.theorem_3_1(*arguments, expectations="monte_carlo", **FEW, **options)
    special = jb.special_case_bound(*arguments, **options)
    error = 4 * sampled.initial_distance.standard_error
    assert 0 < abs(sampled.terms.initial_gap - exact.terms.initial_gap) < error
    assert special.terms.step_noise == pytest.approx(2 * posterior_sigmas(BETAS).sum(), rel=1e-5)
    assert exact.guarantee == sampled.guarantee == special.guarantee


def test_a_noisy_last_step_is_charged_in_the_datas_units(data):
    config = {"_class_name": "DDPMScheduler", "steps_offset": 1, "variance_type": "fixed_large"}
    schedule = jb.schedule_from_diffusers(config, 4)
    bound = jb.theorem_3_1(linear_model(scale=3.0), schedule, data, 1.0, 0.05)
    assert schedule.sigmas[0] > 0
    assert bound.terms.step_noise == pytest.approx(
        3 * float(schedule.sigmas[0]) * np.pi**0.5, rel=1e-5
    )


@pytest.mark.parametrize(
    ("lipschitz", "expectations"),
    [("spectral", "exact"), slow("posterior", "monte_carlo"), slow("sampled", "jensen")],
)
def test_jit_gives_the_eager_result(data, lipschitz, expectations):
    def bound(model, data, lam, delta):
        options = FEW | {"lipschitz": lipschitz, "expectations": expectations}
        return jb.theorem_3_1(model, SHORT, data, lam, delta, **options)

    eager, jitted = bound(SMALL, data, 10.0, 0.05), jax.jit(bound)(SMALL, data, 10.0, 0.05)
    for expected, found in zip(jax.tree.leaves(eager), jax.tree.leaves(jitted), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4)
    assert lipschitz in str(jitted)
    np.testing.assert_allclose([share.delta for share in jitted.shares], [0.005, 0.045], rtol=1e-6)


def test_jit_may_close_over_data_that_are_a_jax_array(data):
    rows = jnp.asarray(data)
    shape = jax.eval_shape(lambda model: jb.theorem_3_1(model, SHORT, rows, 5.0, 0.05).value, SMALL)
    assert shape.shape == ()


@pytest.mark.slow
def test_vmap_over_lam_and_over_stacked_weights(data):
    lams, models = np.array([5.0, 50.0]), [SMALL, jax.tree.map(lambda w: 0.9 * w, SMALL)]
    mapped = jax.vmap(lambda lam: jb.theorem_3_1(SMALL, SHORT, data, lam, 0.05))(lams)
    expected = jb.theorem_3_1(SMALL, SHORT, data, lams, 0.05).value
    np.testing.assert_allclose(mapped.value, expected, rtol=1e-5)
    stacked = jax.tree.map(lambda *weights: np.stack(weights), *models)
    mapped = jax.vmap(lambda m: jb.theorem_3_1(m, SHORT, data, 5.0, 0.05))(stacked)
    expected = [float(jb.theorem_3_1(m, SHORT, data, 5.0, 0.05)) for m in models]
    np.testing.assert_allclose(mapped.value, expected, rtol=1e-5)
    assert "guarantee" in str(mapped)


@pytest.mark.parametrize("lipschitz", ["posterior", slow("sampled"), slow("spectral")])
@pytest.mark.slow
def test_grad_against_finite_differences(data, lipschitz):
    def value(model):
        return jb.theorem_3_1(model, SHORT, data, 3.0, 0.5, lipschitz=lipschitz, **FEW).value

    higher, lower = (value(jax.tree.map(partial(np.multiply, f), SMALL)) for f in (1.01, 0.99))
    slopes = jax.tree.map(np.vdot, jax.grad(value)(SMALL), SMALL)
    assert sum(jax.tree.leaves(slopes)) == pytest.approx(float(higher - lower) / 0.02, rel=0.02)


def test_traced_bad_values_never_give_a_small_number(data):
    @jax.jit
    def bound(weight, data, lam, delta, constants):
        model = jb.Model(lambda w, x, t: w * x, weight, SQUARE)
        return jb.theorem_3_1(model, SHORT, data, lam, delta, lipschitz=constants)

    good = {"weight": 0.5, "data": data, "lam": 1.0, "delta": 0.05, "constants": np.ones(4)}
    for change in (
        {"weight": np.inf},
        {"data": 2 * data},
        {"lam": -1.0},
        {"lam": 0.0},
        {"delta": 2.0},
        {"constants": -np.ones(4)},
    ):
        result = bound(**good | change)
        assert np.isnan(result.value)
        assert np.isnan(result.guarantee) or "constants" in change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        *(({"lam": lam}, "lam must be positive") for lam in (0, -1.0, np.nan, np.inf, [1, -1])),
        *(({"delta": delta}, "delta must be strictly between") for delta in (0, 1, 5, np.nan)),
        ({"delta": 5e-324}, "delta is too small"),
        ({"lam": [[1.0]]}, "1-D"),
        ({"data": np.zeros((0, 2))}, "data is empty"),
        ({"data": [[0, 0], [np.nan, 0], [0, np.inf]]}, "2 of 3 rows are NaN.*row 1"),
        ({"data": [[0, 0], [0, 0], [0, 1.5]]}, "1 of 3 rows are outside.*row 2"),
        ({"data": np.zeros((4, 3))}, r"\(3,\).*\(2,\)"),
        ({"data": [[0, 0], [0]]}, "regular array"),
        ({"data": [["a", "b"]]}, "real numbers"),
        ({"lipschitz": [1, 1, -1, 1]}, "lipschitz must be.*-1.0 at index 2"),
        ({"lipschitz": [1, 1]}, "expected length 4"),
        ({"lipschitz": "exact"}, "lipschitz must be one of"),
        ({"expectations": "mc"}, "expectations must be one of"),
        ({"num_chains": 0}, "num_chains"),
        ({"params": linear_model(np.nan)}, "NaN or infinite"),
    ],
)
def test_bad_input(data, change, message):
    good = {"params": COLLAPSED, "schedule": SHORT, "data": data, "lam": 1.0, "delta": 0.05}
    with pytest.raises(ValueError, match=message):
        jb.theorem_3_1(**good | change)


@pytest.mark.parametrize("convert", [list, np.uint8, np.int64, np.float64, jnp.array])
def test_one_step_one_row_and_one_dimension_in_any_type(convert):
    model = linear_model(0.0, jb.Box(0, 255, shape=(1,)), prediction="sample", shift=250)
    bound = jb.theorem_3_1(model, jb.linear_schedule(1), convert([[3]]), 1, 0.05)
    assert bound.terms.reconstruction == pytest.approx(247)
    assert bound.guarantee == 255


@pytest.mark.slow
def test_strict_promotion_and_64_bit_mode(data):
    model, schedule = SMALL, SHORT
    options = FEW | {"lipschitz": "sampled", "expectations": "monte_carlo"}
    expected = float(jb.theorem_3_1(model, schedule, data, None, 0.05, **options))
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        assert float(jb.theorem_3_1(model, schedule, data, None, 0.05, **options)) == expected
    with jax.enable_x64(True):
        found = jb.theorem_3_1(model, schedule, data, None, 0.05, **options)
        assert float(found) == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
def test_the_traced_guarantee_allows_for_float32_moving_the_data():
    low = 2.0**24
    model = linear_model(0.0, jb.Box(low, low + 210, shape=(1,)), prediction="sample", shift=low)
    bound = jax.jit(lambda x: jb.theorem_3_1(model, jb.schedule_from_betas([1.0]), x, None, 0.05))
    assert bound(np.full((10**6, 1), low + 0.99)).guarantee >= 0.99


@pytest.mark.parametrize(
    ("options", "message"),
    [({"condition": 3}, "one for each condition"), ({"encoding": "typed"}, "use report")],
)
def test_the_theorem_and_its_parts_refuse_what_the_paper_is_not_about(data, options, message):
    model = SMALL.replace(**options)
    for call in (
        lambda: jb.theorem_3_1(model, SHORT, data, 1.0, 0.05),
        lambda: jb.special_case_bound(model, SHORT, data, 1.0, 0.05),
        lambda: jb.regenerate(0, model, SHORT, data),
        lambda: jb.reconstruction_loss(0, model, SHORT, data, data),
        lambda: jb.sampled_lipschitz(0, model, SHORT),
        lambda: jb.spectral_lipschitz(model, SHORT),
    ):
        with pytest.raises(ValueError, match=message):
            call()


def test_progress_names_each_stage_and_finishes_it(data):
    calls, options = [], FEW | {"lipschitz": "sampled"}
    jb.theorem_3_1(SMALL, SHORT, data, 1.0, 0.05, progress=lambda *c: calls.append(c), **options)
    ends = [call for call in calls if call[1] in (0, call[2])]
    assert ends == [
        ("Jacobians", 0, 8),
        ("Jacobians", 8, 8),
        ("Reconstructing", 0, 100),
        ("Reconstructing", 100, 100),
    ]
