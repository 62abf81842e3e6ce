"""Conditional models, against the float64 loop."""

import jax
import numpy as np
import pandas as pd
import pytest

import jaxbound as jb
from jaxbound.diffusion.sampling import Sampler
from tests.models import SQUARE, chain_in_numpy, linear_model, shared_noise, uniform

BETAS = np.array([0.1, 0.2, 0.3, 0.2])
SHORT = jb.schedule_from_betas(BETAS)
WIDE = jb.Box(-100, 100, shape=(2,))
TABLE = np.float32([[1, 0], [0, -1], [-1, 1], [0.1, 0.2]])
LABELS, CODES = np.array([7, 3, 5, 5, 7] * 4), np.array([0, 1, 2, 2, 0] * 4)
LABELLED = jb.Model(
    lambda table, x, t, c: 0.5 * x + table[c], TABLE, WIDE, condition=[7, 3, 5], null_condition=True
)
STEERED = jb.Model(
    lambda _, x, t, c: 0.5 * x + c, None, WIDE, condition=SQUARE, null_condition=True
)


def in_numpy(offsets, null, guidance):
    noise, offsets = shared_noise(0, 20, (2,)), np.float64(offsets)
    guided = null + guidance * (offsets - null)
    return chain_in_numpy(lambda x, _: 0.5 * x + guided, BETAS, noise(0), noise)


@pytest.mark.parametrize("guidance", [None, 1, 0.0, 2.5])
@pytest.mark.slow
def test_labels_and_vectors_for_each_sample_or_for_all(guidance):
    scale, vectors = 1 if guidance is None else guidance, uniform(0, 20)
    for model, condition, offsets, null in (
        (LABELLED, LABELS, TABLE[CODES], TABLE[3]),
        (LABELLED, 3, TABLE[1], TABLE[3]),
        (STEERED, vectors, vectors, 0),
        (STEERED, vectors[0], vectors[0], 0),
    ):
        found = jb.sample(0, model, SHORT, 20, condition=condition, guidance=guidance, block_size=8)
        np.testing.assert_allclose(found, in_numpy(offsets, null, scale), atol=1e-5)


def test_traced_labels_and_guidance_and_a_traced_unknown_label():
    def draw(labels, guidance):
        return jb.sample(0, LABELLED, SHORT, 20, condition=labels, guidance=guidance, block_size=8)

    labels = np.stack([LABELS, np.r_[4, LABELS[1:]]])
    found = np.asarray(jax.jit(jax.vmap(draw))(labels, np.array([2.5, 2.0])))
    np.testing.assert_allclose(found[0], in_numpy(TABLE[CODES], TABLE[3], 2.5), atol=1e-5)
    assert np.isnan(found[1]).any(axis=1).tolist() == [True] + [False] * 19


def test_gradients_in_the_condition_and_the_guidance():
    def total(vector, guidance):
        return jb.sample(0, STEERED, SHORT, 20, condition=vector, guidance=guidance).sum()

    slope = (in_numpy([1, 0], 0, 1) - in_numpy([0, 0], 0, 1)).sum()
    function = jax.jit(jax.value_and_grad(total, (0, 1)))
    _, (by_vector, by_guidance) = function(np.float32([0.5, 0.25]), 2.0)
    np.testing.assert_allclose([*by_vector, by_guidance], slope * np.array([2, 2, 0.75]), rtol=1e-4)
    assert np.isnan(function(np.float32([0.5, 1.25]), 2.0)[0])


def test_backward_mean():
    x = uniform(0, 20)
    found = jb.backward_mean(LABELLED, SHORT, x, 2, condition=LABELS, guidance=2.0)
    noise = 0.5 * x + 2 * TABLE[CODES] - TABLE[3]
    np.testing.assert_allclose(found, (x - 0.2 / 0.28**0.5 * noise) / 0.8**0.5, atol=1e-5)


def test_resuming_keeps_each_samples_condition_and_refuses_others(tmp_path):
    def draw(**changes):
        options = {"condition": LABELS, "guidance": 2.5, "block_size": 8, "resume": tmp_path}
        return jb.sample(0, LABELLED, SHORT, 20, **options | changes)

    def stop(label, done, total):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        draw(progress=stop)
    for change in ({"condition": LABELS[::-1]}, {"guidance": 2.0}, {"guidance": None}):
        with pytest.raises(ValueError, match="belongs to a run with another"):
            draw(**change)
    np.testing.assert_array_equal(draw(), draw(resume=None))


def test_the_record_names_guidance_only_where_there_is_some():
    assert "guidance 2.5" in str(Sampler(LABELLED, SHORT, guidance=2.5).record)
    assert "guidance" not in Sampler(LABELLED, SHORT, guidance=1).record.to_dict()


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (LABELLED, {}, r"conditional, on Labels\(7, 3, 5\), and no condition was given"),
        (LABELLED, {"condition": [7, 3]}, "one label for all, or 3 of them"),
        (LABELLED, {"condition": 4}, "never saw: 4"),
        (LABELLED, {"condition": 7, "guidance": np.nan}, "guidance must be finite"),
        (LABELLED, {"condition": 7, "guidance": [1, 2]}, "guidance must be one number"),
        (LABELLED.replace(condition=3), {"condition": 0, "guidance": 2}, "null_condition"),
        (linear_model(), {"condition": 0}, "the model is unconditional"),
        (linear_model(), {"guidance": 1}, "guidance needs a conditional model"),
    ],
)
def test_bad_calls_leave_no_folder(tmp_path, model, options, message):
    with pytest.raises(ValueError, match=message):
        jb.sample(0, model, SHORT, 3, resume=tmp_path / "parts", **options)
    assert not any(tmp_path.iterdir())


def test_a_model_with_an_encoding_gives_a_frame_in_eager_calls_only():
    class Encoding:
        def decode(self, rows):
            return pd.DataFrame(rows, columns=["a", "b"])

    plain, options = LABELLED, {"condition": 3, "block_size": 8}
    frame = jb.sample(0, plain.replace(encoding=Encoding()), SHORT, 20, **options)
    np.testing.assert_array_equal(frame[["a", "b"]], jb.sample(0, plain, SHORT, 20, **options))
    with pytest.raises(ValueError, match="samples are a DataFrame"):
        jax.jit(lambda: jb.sample(0, plain.replace(encoding=Encoding()), SHORT, 20, **options))()
