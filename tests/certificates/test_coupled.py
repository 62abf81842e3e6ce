"""``certify_coupled`` for each kind of sampler: its figures, its gate, resuming and bad input."""

import json

import jax
import numpy as np
import pandas as pd
import pytest

import jaxbound as jb
from jaxbound.diffusion.training_record import TrainingRecord
from tests.models import SQUARE, linear_model, uniform

STEPS = jb.linear_schedule(5, 0.1, 0.5)


def function(change=lambda rows: rows, shape=(2,), calls=None):
    """A sampler on [−0.5, 0.5], whose row i has the same noise for every change."""

    def draw(key, n):
        if calls is not None:
            calls.append(n)
        generator = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        return change(generator.uniform(-0.5, 0.5, (n, *shape)))

    return draw


def shifted(by, **options):
    return function(lambda rows: rows + np.array([by, 0]), **options)


def test_two_models_give_the_interval_of_their_samples():
    a, b, seen = linear_model(0.9), linear_model(1.0), []
    found = jb.certify_coupled((a, STEPS), (b, STEPS), key=3, progress=lambda *at: seen.append(at))
    x, y = (np.asarray(jb.sample(3, model, STEPS, 1000)) for model in (a, b))
    expected = jb.coupled_interval(x, y, SQUARE.diameter, 0.05)
    ends = [found.lower, found.estimate, found.upper]
    np.testing.assert_allclose(ends, jax.tree.leaves(expected), rtol=1e-5)
    np.testing.assert_allclose(found.moves, np.linalg.norm(x - y, axis=1), atol=1e-6)
    assert found.most_moved == tuple(np.argsort(-found.moves)[:10])
    assert found.lower > 0 and found.decision is None and "A: DDPM, 5 steps" in str(found)
    assert seen == sorted(seen) and seen[-1] == ("Sampling", 2000, 2000)
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["num_samples"] == 1000
    assert found.to_frame()["upper"].item() == found.upper


def guided(weights, x, t, c):
    return 0 * x + 0.1 * (c == 1).astype(x.dtype)[:, None]


@pytest.mark.slow
def test_guidance_scales_at_conditions_that_are_drawn_at_random():
    model = jb.Model(guided, None, SQUARE, prediction="sample", condition=2, null_condition=True)
    a, b = (model, STEPS), (model, STEPS, {"guidance": 3})
    move = 0.2 * 2**0.5  # at label 1, and none at label 0
    one = jb.certify_coupled(a, b, condition=1)
    assert one.estimate == pytest.approx(move) and one.lower < move < one.upper
    # In this order, the first pairs alone would pass.
    listed = jb.certify_coupled(a, b, condition=[0] * 500 + [1] * 500, max_distance=0.1)
    assert listed.decision == "fail" and listed.lower < move / 2 < listed.upper
    assert "guidance 3" in str(listed) and "condition is drawn" in str(listed)
    with pytest.raises(ValueError, match="A is conditional"):
        jb.certify_coupled(a, b)


@pytest.mark.parametrize(
    ("b", "decision", "most", "words"),
    [
        (shifted(0.01), "pass", 128, "Passed: W1 is at most 0.15"),
        (shifted(0.5), "fail", 160, "Failed: W1 is above 0.15"),
        (shifted(0.149), "undecided", 1000, "pairs or more"),
        (function(np.negative), "undecided", 1000, "does not prove that W1 is above"),
    ],
)
def test_drawing_stops_once_decided_and_a_large_move_alone_never_fails(b, decision, most, words):
    calls = []
    found = jb.certify_coupled(function(calls=calls), b, SQUARE, max_distance=0.15)
    assert found.decision == decision and sum(calls) == found.num_samples <= most
    assert words in str(found)


def test_stored_pairs_are_shuffled_together_and_matched_by_column_name():
    a = 0.5 * uniform(0, 2000)
    b = a + np.where(np.arange(2000)[:, None] < 100, [-0.4, 0], [0.4, 0])  # sorted by their move
    b[1234, 1] += 0.3
    frames = pd.DataFrame(a, columns=["x", "y"]), pd.DataFrame(b[:, ::-1], columns=["y", "x"])
    found = jb.certify_coupled(*frames, SQUARE)
    assert jb.coupled_interval(a, b, SQUARE.diameter, 0.05).lower < 0.3 < found.lower
    assert found.plot().get_ylabel() == "y"
    assert found.most_moved[0] == 1234 == found.moves.argmax() and found.num_samples == 2000
    assert jb.certify_coupled(a, b, SQUARE, num_samples=50).num_samples == 50
    assert "do they share noise?" in str(jb.certify_coupled(a, a[::-1], SQUARE))


def test_a_batch_that_was_saved_many_times_cannot_pass():
    a = np.tile(uniform(0, 64), (16, 1))[:1000]
    with pytest.warns(jb.CertificateWarning, match="each of 64 samples repeats"):
        assert jb.certify_coupled(a, a, SQUARE, max_distance=0.05).decision == "undecided"
    discrete = np.random.default_rng(0).choice(uniform(0, 64), 1000)
    assert jb.certify_coupled(discrete, discrete, SQUARE, max_distance=0.05).decision == "pass"


def test_a_resumed_run_draws_only_what_is_new(tmp_path):
    def run(count, calls):
        a, b = function(calls=calls), shifted(0.1)
        return jb.certify_coupled(a, b, SQUARE, num_samples=count, resume=tmp_path)

    run(256, [])
    found = run(512, calls := [])
    assert calls == [16, 256]  # the first batch shows that it is the same function
    whole = jb.certify_coupled(function(), shifted(0.1), SQUARE, num_samples=512)
    assert found.to_dict() == whole.to_dict()


def test_models_resume_with_more_pairs_and_refuse_another_path(tmp_path):
    a, b = (linear_model(0.9), STEPS), (linear_model(0.9), jb.linear_schedule(5, 0.1, 0.4))
    jb.certify_coupled(a, b, num_samples=40, max_distance=0.1, resume=tmp_path)
    kept = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.npy")}
    options = {"num_samples": 64, "max_distance": 0.1}
    found = jb.certify_coupled(a, b, resume=tmp_path, **options)
    assert found.to_dict() == jb.certify_coupled(a, b, **options).to_dict()
    assert kept and kept == {path: path.stat().st_mtime_ns for path in kept}
    with pytest.raises(ValueError, match="belongs to a run with another"):
        jb.certify_coupled(a, a, resume=tmp_path, **options)
    assert jb.certify_coupled(a, b, num_samples=64, resume=tmp_path).upper == found.upper


def images(change):
    return function(lambda rows: change(100 + 100 * rows).astype(np.uint8), (8, 8, 3))


def test_features_see_only_what_they_measure(tmp_path):
    def brightness(batch):
        return np.asarray(batch).mean(axis=(1, 2))

    a, flipped = images(np.rint), images(lambda rows: np.rint(rows[:, ::-1]))
    in_pixels = jb.certify_coupled(a, flipped, num_samples=200)
    assert in_pixels.domain == jb.Box(0, 255, shape=(8, 8, 3)) and in_pixels.estimate > 400
    found = jb.certify_coupled(a, flipped, jb.Box(0, 255, (3,)), 0.05, 200, features=brightness)
    assert found.estimate < 1e-9 and str(found).startswith("W1 between the features is in [0, ")
    drawn = [len(result.plot(tmp_path / "p.png").images) for result in (in_pixels, found)]
    assert drawn == [30, 20]


@pytest.mark.parametrize("dimension", [1, 3])
def test_the_plot_joins_the_pairs_that_moved_most(dimension):
    from matplotlib.figure import Figure

    a = 0.5 * uniform(0, 100, dimension)
    b = a.copy()
    b[7, -1] += 0.4
    ax = Figure().subplots()
    assert jb.certify_coupled(a, b, jb.Box(-1, 1, (dimension,))).plot(ax=ax) is ax
    ends = ax.lines[0].get_xydata()[:, min(dimension - 1, 1)]
    np.testing.assert_allclose(ends, [a[7, -1], b[7, -1]])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda rows: rows * np.nan, "batch of B from number 64: .* NaN"),
        (lambda rows: rows + 5, "outside the domain"),
        (lambda rows: rows[:, :1], r"each row has shape \(1,\)"),
    ],
)
def test_a_late_fault_is_named_and_loses_nothing(fault, message):
    b = function(lambda rows: fault(rows) if len(rows) == 64 else rows)
    with pytest.raises(ValueError, match=message) as raised:
        jb.certify_coupled(function(), b, SQUARE)
    of_a, of_b = raised.value.batches
    assert len(np.concatenate(of_a)) == 128
    np.testing.assert_array_equal(np.concatenate(of_a)[:64], np.concatenate(of_b[:3]))


def test_clipping_is_counted():
    found = jb.certify_coupled(function(), shifted(2), SQUARE, 0.05, 100, 0.01, clip=True)
    assert found.clipped == (0, found.num_samples)
    assert "Failed: W1 between the clipped" in str(found)


def test_images_on_two_scales_are_refused():
    pixels = images(np.rint)
    with pytest.raises(ValueError, match="put both on one scale"):
        jb.certify_coupled(pixels, lambda key, n: pixels(key, n) / 255)


def test_bounds_that_are_real_values_are_not_written_out():
    record = TrainingRecord.of(np.arange(9, dtype=np.uint64), np.ones(2), bounds_from_rows=True)
    side = linear_model().replace(training=record), STEPS
    assert jb.certify_coupled(side, side, num_samples=32).to_dict()["domain"] is None


def never(key, n):
    pytest.fail("it was drawn from")


@pytest.mark.parametrize(
    ("a", "b", "options", "message"),
    [
        (uniform(0, 5), uniform(0, 6), {}, r"paired row by row, but have \[5, 6\] rows"),
        (uniform(0, 5), uniform(0, 5), {}, "give domain="),
        (never, (linear_model(), STEPS, {"steps": 3}), {}, "an option of B must be one of"),
        (never, (linear_model(), STEPS, {"precision": "int8"}), {}, "B: precision must be"),
        (never, (linear_model(), STEPS), {"domain": jb.Box(0, 1, (3,))}, "shape"),
        ((linear_model(), STEPS), (linear_model(1, jb.Box(0, 1, (2,))), STEPS), {}, "one domain="),
        (never, never, {"condition": 1}, "condition applies only"),
        (never, never, {"num_samples": 0}, "num_samples must be"),
        (never, linear_model(), {}, "B is a model without its schedule"),
    ],
)
def test_bad_input_is_refused_before_drawing(a, b, options, message):
    with pytest.raises(ValueError, match=message):
        jb.certify_coupled(a, b, **options)
