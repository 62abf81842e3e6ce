"""What Theorem 3.1's result and a sampler's record say."""

import jax
import numpy as np
import pytest

import jaxbound as jb
from jaxbound.diffusion.sampling import SamplerRecord
from tests.models import linear_model, uniform

SHORT = jb.schedule_from_betas([0.1, 0.2, 0.3, 0.2])
COLLAPSED = linear_model(0.0, prediction="sample")


def test_the_guarantee_names_its_subject_and_assumptions_and_the_value_is_none(data):
    words = str(jb.theorem_3_1(COLLAPSED, SHORT, data, 9.0, 0.05))
    assert "W1 between the data's distribution and the model's is at most this" in words
    assert "independent draws from a distribution within the domain" in words
    assert "value: the paper's formula, which is no guarantee" in words
    assert "smallest" not in words


def test_the_smallest_guarantee_may_be_taken_only_where_delta_was_divided(data):
    lams = np.array([5.0, 50.0])
    assert "smallest may be taken" in str(jb.theorem_3_1(COLLAPSED, SHORT, data, lams, 0.05))
    alone = [jb.theorem_3_1(COLLAPSED, SHORT, data, lam, 0.05) for lam in lams]
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *alone)  # what vmap returns
    assert "the smallest is no guarantee" in str(stacked)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"num_steps": 4, "kind": "ddim", "eta": 0.0, "clip": None}, "DDIM, 4 steps, eta 0.0"),
        ({"kind": "EulerDiscrete", "num_steps": None}, "EulerDiscrete"),
        ({"num_steps": 1, "prompt": "\x1b[2Ja cat"}, r"1 step, prompt \x1b[2Ja cat"),
    ],
)
def test_a_record_shows_what_it_has_as_plain_text(settings, words):
    assert str(SamplerRecord(tuple(settings.items()))) == words


def test_the_frame_and_the_plot_hold_the_terms():
    model, lams = linear_model(0.0, prediction="sample"), [5.0, 50.0, 1e6]
    bound = jb.theorem_3_1(model, jb.schedule_from_betas([0.5, 0.9]), uniform(0, 100), lams, 0.05)
    frame = bound.to_frame()
    np.testing.assert_array_equal(frame[["lam", "guarantee"]].T, [lams, bound.guarantee])
    np.testing.assert_allclose(frame.iloc[:, 1:6].sum(axis=1), bound.value, rtol=1e-6)
    ax = pytest.importorskip("matplotlib.figure").Figure().subplots()
    assert bound.plot(ax=ax) is ax
    tops = [bar.get_y() + bar.get_height() for bar in ax.containers[-1]]
    np.testing.assert_allclose(tops, np.minimum(bound.value, 4 * bound.diameter), rtol=1e-6)
