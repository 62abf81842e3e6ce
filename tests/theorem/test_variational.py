import json

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest

import jaxbound as jb
from jaxbound.theorem.variational import _log_mass, strata_starts
from tests.models import linear_model, posterior_sigmas, shared_noise, slow, uniform

BETAS = np.linspace(0.01, 0.4, 20)
ALPHA_BAR = np.cumprod(1 - BETAS)
SNR = ALPHA_BAR / (1 - ALPHA_BAR)
SCHEDULE = jb.schedule_from_betas(BETAS)
SPREAD, D = 0.5, 3
GAUSSIAN = np.random.default_rng(0).normal(0, SPREAD, (2000, D))
IDEAL = SPREAD**2 * ALPHA_BAR**0.5 / (SPREAD**2 * ALPHA_BAR + 1 - ALPHA_BAR)  # E[x | x_t] / x_t


def by_step(slopes, x, t):
    return slopes[t][:, None] * x


def gaussian_model(slopes=IDEAL, prediction="sample"):
    return jb.Model(by_step, np.float32(slopes), jb.Box(-5, 5, shape=(D,)), prediction=prediction)


def errors(terms):
    return np.std(terms, axis=0, ddof=1) / len(terms) ** 0.5


def within_errors(terms, expected):
    return np.all(np.abs(np.mean(terms, axis=0) - expected) < 4 * errors(terms))


@pytest.fixture(scope="module")
def exact():
    return jb.variational_bound(0, gaussian_model(), SCHEDULE, GAUSSIAN)


CLOSED_FORM = -np.diff(SNR) / 2 * D / (SPREAD**-2 + SNR[1:])


def test_a_gaussian_with_its_exact_denoiser_has_the_closed_form(exact):
    assert exact.steps.shape == (2000, 19)
    assert within_errors(exact.steps, CLOSED_FORM)
    assert not within_errors(exact.steps, 1.1 * CLOSED_FORM)
    variance = posterior_sigmas(BETAS)[1] ** 2
    decoder = D / 2 * (np.log(2 * np.pi * variance) + 1 / (SPREAD**-2 + SNR[0]) / variance)
    assert within_errors(exact.decoder, decoder)
    total = np.column_stack([exact.prior, exact.steps, exact.decoder]).sum(1, np.float64)
    assert exact.bits_per_dim == pytest.approx(total.mean() / (D * np.log(2)), rel=1e-5)
    assert exact.standard_error == pytest.approx(errors(total) / (D * np.log(2)), rel=1e-4)


@pytest.mark.slow
def test_it_is_above_the_entropy_and_tight_with_many_steps():
    betas = np.geomspace(1e-5, 0.05, 2000)
    signal = np.cumprod(1 - betas)
    model = gaussian_model(SPREAD**2 * signal**0.5 / (SPREAD**2 * signal + 1 - signal))
    bound = jb.variational_bound(0, model, jb.schedule_from_betas(betas, "beta"), GAUSSIAN)
    entropy = np.log2(2 * np.pi * np.e * SPREAD**2) / 2
    # The decoder's variance is half the best one, which costs (1 − ln 2)/2 nats.
    slack = bound.bits_per_dim - entropy - (1 - np.log(2)) / np.log(4)
    assert -4 * bound.standard_error < slack < 0.03 + 4 * bound.standard_error


@pytest.mark.slow
def test_on_a_segment_three_steps_score_better_than_thirty():
    """Even with the exact denoiser: the posterior's variance is too small for the early steps."""
    grid, seen = np.linspace(-1, 1, 801)[1::2], np.linspace(-6, 6, 3001)[:, None]

    def exact(snr, x, t):
        logits = jnp.sqrt(snr * (1 + snr))[t, None] * x * grid[None]
        return jax.nn.softmax(logits - snr[t, None] * grid[None] ** 2 / 2) @ grid[:, None]

    def least_error(snr):
        joint = np.exp(-(((1 + snr) ** 0.5 * seen - snr**0.5 * grid) ** 2) / 2) + 1e-300
        means = (joint @ grid / joint.sum(axis=1))[:, None]
        return (joint * (grid - means) ** 2).sum() / joint.sum()

    expected, x = {}, uniform(0, 4000)[:, :1]
    for length in (3, 30):
        schedule = jb.cosine_schedule(length)
        snr = np.float64(schedule.alpha_bar) / np.float64(schedule.one_minus_alpha_bar)
        least, variance = (
            np.array([*map(least_error, snr)]),
            1 / (1 + snr[0]) * (1 - snr[1] / snr[0]),
        )
        decoder = least[0] / variance + np.log(2 * np.pi * variance)
        nats = (decoder - np.diff(snr) @ least[1:] + snr[-1] / 3) / 2
        expected[length] = nats / np.log(2)
        model = jb.Model(exact, np.float32(snr), jb.Box(-1, 1, shape=(1,)), prediction="sample")
        assert within_errors(np.asarray(jb.variational_bound(0, model, schedule, x).total), nats)
    assert 1 < expected[3] < expected[30]  # the entropy is 1 bit
    assert expected == pytest.approx({3: 1.42, 30: 2.26}, abs=0.005)  # as docs/theorem.md says


def test_the_difference_lies_in_the_damaged_band(exact):
    t = np.arange(1, 21)
    band = (t >= 8) & (t <= 11)
    damaged = jb.variational_bound(0, gaussian_model(IDEAL + 0.2 * band), SCHEDULE, GAUSSIAN)
    difference = damaged - exact
    assert isinstance(difference, jb.VariationalBound)
    assert not np.any(difference.steps[:, ~band[1:]])
    assert not np.any(difference.prior) and not np.any(difference.decoder)
    expected = -np.diff(SNR) / 2 * D * 0.2**2 * (SPREAD**2 * ALPHA_BAR + 1 - ALPHA_BAR)[1:]
    assert within_errors(difference.steps[:, band[1:]], expected[band[1:]])
    assert difference.standard_error < exact.standard_error / 5
    assert "the first model is worse" in str(difference)
    frame = difference.to_frame()
    assert frame.first_step[frame.bits_per_dim != 0].tolist() == [8, 9, 10, 11]


def test_strata_are_unbiased_for_every_step():
    bound = jb.variational_bound(0, gaussian_model(), SCHEDULE, GAUSSIAN, num_steps=4)
    assert within_errors(bound.steps, CLOSED_FORM)
    drawn = np.add.reduceat(np.asarray(bound.steps) > 0, strata_starts(20, 4)[:-1] - 2, axis=1)
    assert drawn.shape == (2000, 4) and np.all(drawn == 1)
    assert bound.to_frame().last_step.tolist() == [1, 2, 6, 12, 20, 20]
    for last, count in ((2, 1), (20, 19), (20, 18), (100_000, 99_999), (1000, 1)):
        starts = strata_starts(last, count)
        assert (starts[0], starts[-1], np.diff(starts).min() > 0) == (2, last + 1, True)


def normal_mass(low, high):
    """In the lower tail, where mpmath's 15 digits are enough."""
    low, high = (low, high) if low + high < 0 else (-high, -low)
    return mpmath.ncdf(high) - mpmath.ncdf(low)


def bound_in_float64(weight, x, variance, clip, levels):
    """Equations 5, 7 and 13 of Ho et al., for pixels and a network that predicts ε = weight·x."""
    noise, x_0 = shared_noise(3, len(x), (2,), "variational bound"), x / 127.5 - 1
    posterior, before, terms = posterior_sigmas(BETAS) ** 2, np.r_[1, ALPHA_BAR], []
    for i, (beta, signal) in enumerate(zip(BETAS, ALPHA_BAR, strict=True)):
        x_t = signal**0.5 * x_0 + (1 - signal) ** 0.5 * noise(i + 1)
        guess = ((x_t - (1 - signal) ** 0.5 * weight * x_t) / signal**0.5).clip(-clip, clip)
        true, mean = (
            (before[i] ** 0.5 * beta * clean + (1 - beta) ** 0.5 * (1 - before[i]) * x_t)
            / (1 - signal)
            for clean in (x_0, guess)
        )
        if i:
            used = beta if variance == "beta" else posterior[i]
            terms.append(
                (np.log(used / posterior[i]) + (posterior[i] + (true - mean) ** 2) / used - 1) / 2
            )
        elif levels:
            ends = (
                np.where(x == 0, -np.inf, x_0 - 1 / 255),
                np.where(x == 255, np.inf, x_0 + 1 / 255),
            )
            log_mass = np.vectorize(lambda low, high: float(mpmath.log(normal_mass(low, high))))
            terms.append(-log_mass(*((end - mean) / posterior[1] ** 0.5 for end in ends)))
        else:
            squares = (x_0 - mean) ** 2 / posterior[1]
            terms.append((squares + np.log(2 * np.pi * posterior[1] * 127.5**2)) / 2)
    prior = (signal * x_0**2 - signal - np.log(1 - signal)) / 2
    return prior.sum(1), np.sum(terms[1:], axis=2).T, terms[0].sum(1)


@pytest.mark.parametrize(
    ("variance", "clip", "levels"),
    [("posterior", np.inf, 256), slow("beta", 1.0, None)],
)
def test_every_term_against_a_float64_loop(variance, clip, levels):
    x = np.r_[[[0, 255], [1, 254]], np.random.default_rng(0).integers(256, size=(30, 2))]
    model = linear_model(0.7, jb.Box(0, 255, shape=(2,)), scale=127.5, shift=127.5)
    schedule = jb.schedule_from_betas(BETAS, variance)
    if clip == 1:
        config = {"_class_name": "DDPMScheduler", "variance_type": "fixed_large"}
        config |= {"trained_betas": BETAS, "num_train_timesteps": 20}
        schedule = jb.schedule_from_diffusers(config)
    bound = jb.variational_bound(3, model, schedule, x.astype(np.uint8), levels=levels)
    expected = bound_in_float64(0.7, x, variance, clip, levels)
    for found, wanted in zip((bound.prior, bound.steps, bound.decoder), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-6)


def test_a_bins_mass_keeps_its_digits_in_both_tails():
    middle, half = np.meshgrid([0, 0.3, 4, 9, 11, 80, 1e5], [0.002, 0.5, 30])
    middle, half = np.r_[middle, -middle].ravel(), np.r_[half, half].ravel()
    for first, last in ((False, False), (True, False), (False, True)):
        ends = middle - (np.inf if first else half), middle + (np.inf if last else half)
        with mpmath.workdps(40):
            expected = [float(mpmath.log(normal_mass(*bin))) for bin in zip(*ends, strict=True)]
        found = _log_mass(np.float32(middle), np.float32(half), first, last)
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("prediction", ["mean", slow("score")])
def test_one_denoiser_in_any_form_has_one_bound_and_one_sample(exact, prediction):
    signal, spread = ALPHA_BAR**0.5, (1 - ALPHA_BAR) ** 0.5
    epsilon = (1 - signal * IDEAL) / spread
    slopes = {
        "score": -1 / (SPREAD**2 * ALPHA_BAR + 1 - ALPHA_BAR),
        "mean": (1 - BETAS / spread * epsilon) / (1 - BETAS) ** 0.5,
    }
    model = gaussian_model(slopes[prediction], prediction)
    np.testing.assert_allclose(
        jb.variational_bound(0, model, SCHEDULE, GAUSSIAN).steps, exact.steps, rtol=1e-3, atol=1e-5
    )
    samples = (jb.sample(0, each, SCHEDULE, 8) for each in (model, gaussian_model()))
    np.testing.assert_allclose(*samples, atol=1e-5)


def test_conditions_blocks_and_progress():
    centres, labels = np.float32([[-0.5, 0], [0.5, 0]]), np.array([0, 1, 1, 0, 1])
    model = linear_model(prediction="sample", condition=["cat", "dog"])
    model, calls = model.replace(apply_fn=lambda w, x, t, c: w[c], weights=centres), []
    options = {"block_size": 2, "progress": lambda *call: calls.append(call)}
    right, wrong = (
        jb.variational_bound(0, model, SCHEDULE, centres[labels], condition=names, **options)
        for names in (np.array(["cat", "dog"])[labels], "cat")
    )
    assert right.steps.max() < 1e-12  # β̃/σ² is 1 to float32's rounding
    np.testing.assert_allclose(
        (wrong - right).steps, np.outer(labels, -np.diff(SNR) / 2), rtol=1e-4
    )
    assert calls[:4] == [("Variational bound", done, 5) for done in (0, 2, 4, 5)]


@pytest.mark.slow
def test_jit_vmap_and_grad_under_strict_promotion():
    x = GAUSSIAN[:50]

    def bound(model, x=x, key=0):
        return jb.variational_bound(key, model, SCHEDULE, x, levels=256, num_steps=5)

    models = [gaussian_model(), gaussian_model(1.01 * IDEAL), gaussian_model(0.99 * IDEAL)]
    stacked = jax.tree.map(lambda *weights: np.stack(weights), *models)
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        eager, jitted = [bound(model) for model in models], jax.jit(bound)
        assert abs((jitted(models[0], x) - eager[0]).bits_per_dim) < 1e-5
        assert np.isnan(jitted(models[0], 10 * x).bits_per_dim)
        mapped = jax.vmap(bound)(stacked)
        slopes = jax.grad(lambda model: bound(model).bits_per_dim)(gaussian_model(1.1 * IDEAL))
        unpaired = jax.jit(lambda key: bound(models[0], key=key) - eager[0])(jax.random.key(1))
        assert np.isnan(unpaired.bits_per_dim) and str(eager[0]) and str(mapped)
    np.testing.assert_allclose(mapped.bits_per_dim, [b.bits_per_dim for b in eager], rtol=1e-5)
    higher, lower = (bound(gaussian_model(f * IDEAL)).bits_per_dim for f in (1.11, 1.09))
    assert slopes.weights @ IDEAL == pytest.approx(float(higher - lower) / 0.02, rel=0.01)


@pytest.mark.slow
def test_a_pytorch_network_gives_the_same_terms():
    torch = pytest.importorskip("torch")

    class Network(torch.nn.Module):
        def forward(self, x, t):
            return torch.tensor(IDEAL, dtype=torch.float32)[t][:, None] * x

    models = gaussian_model(), gaussian_model().replace(apply_fn=Network(), weights=None)
    for num_steps in (None, 3):
        done = []
        options = {"num_steps": num_steps, "progress": lambda *call: done.append(call[1])}  # noqa: B023
        ours, theirs = (
            jb.variational_bound(0, m, SCHEDULE, GAUSSIAN[:40], **options) for m in models
        )
        np.testing.assert_allclose(theirs.total, ours.total, rtol=1e-4, atol=1e-4)
        done = done[done.index(40) + 1 :]
        assert done == sorted(done) and 20 in done and done[-1] == 40
    losses = (jb.denoising_loss(0, model, SCHEDULE, GAUSSIAN[:40]) for model in models)
    assert next(losses) == pytest.approx(float(next(losses)), rel=1e-5)


def test_the_text_frame_json_and_plot_agree(exact):
    bits, frame = float(exact.bits_per_dim), exact.to_frame()
    assert f"(estimate): {bits:.3f} ± {exact.standard_error:.3f} " in str(exact)
    assert frame.term.tolist() == ["decoder", *["step"] * 19, "prior"]
    assert frame.bits_per_dim.sum() == pytest.approx(bits, rel=1e-5)
    record = json.loads(json.dumps(exact.to_dict(), allow_nan=False))
    assert record["estimate"] and record["terms"] == frame.to_dict("records")
    ax = pytest.importorskip("matplotlib.figure").Figure().subplots()
    assert exact.plot(ax=ax) is ax
    heights, edges, _ = ax.patches[0].get_data()
    np.testing.assert_allclose(edges, SNR**-0.5, rtol=1e-5)
    area = heights @ np.diff(np.log10(edges))
    assert f"these steps {area:.4f}" in ax.get_legend().get_texts()[0].get_text()
    assert area == pytest.approx(frame.bits_per_dim[1:-1].sum(), rel=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"key": 1}, "the key, rows, scale or shift differ"),
        ({"x": GAUSSIAN[::-1]}, "the key, rows, scale or shift differ"),
        ({"x": GAUSSIAN[:1990]}, r"\(2000, 19\).*\(1990, 19\)"),
        ({"schedule": jb.schedule_from_betas(0.9 * BETAS)}, "the betas differ"),
    ],
)
def test_only_paired_results_subtract(exact, change, message):
    good = {"key": 0, "model": gaussian_model(), "schedule": SCHEDULE, "x": GAUSSIAN}
    with pytest.raises(ValueError, match=message):
        exact - jb.variational_bound(**good | change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"schedule": jb.schedule_from_diffusers({"_class_name": "DDIMScheduler"}, 5, 1.0)},
            "DDIM",
        ),
        ({"schedule": jb.linear_schedule(1)}, "at least 2 steps"),
        ({"schedule": SCHEDULE.replace(sigmas=np.float32(np.arange(20) != 6))}, "each with noise"),
        ({"x": np.zeros((4, 3))}, r"x has shape \(4, 3\)"),
        ({"x": [[0, 0], [0, 2]]}, "outside the domain"),
        ({"x": [[0, np.nan]]}, "NaN"),
        ({"levels": 1}, "levels must be from 2"),
        ({"levels": 256, "model": linear_model(domain=jb.Ball([0, 0], 2))}, "needs a Box"),
        ({"num_steps": 20}, "num_steps must be from 1 to the limit of 19"),
        ({"condition": 1}, "unconditional"),
        ({"model": linear_model(encoding="typed")}, "typed tables"),
        ({"model": linear_model(jnp.inf)}, "variational bound became NaN or infinite"),
    ],
)
def test_bad_input(change, message):
    good = {"key": 0, "model": linear_model(), "schedule": SCHEDULE, "x": uniform(0, 4)}
    with pytest.raises(ValueError, match=message):
        jb.variational_bound(**good | change)
