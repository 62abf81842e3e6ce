"""The pure functions, plain and jitted, against sums worked by hand."""

from functools import partial

import chex
import numpy as np
import pytest

import jaxbound as jb

X, CONSTANTS = np.array([[0.0, 2.0], [0.0, 0.0]]), np.array([0.5, 4.0, 3.0])


class TestTerms(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_lemma_3_2(self):
        found = self.variant(jb.lemma_3_2)(np.array([1.0, 2.0]), X, 1.0, 1.0, 4.0, 10.0, np.exp(-1))
        assert found == pytest.approx(1.5 + (2 + 1) / 10 + 10 * 16 / 16)

    @chex.variants(with_jit=True, without_jit=True)
    def test_lemma_3_5(self):
        lemma = self.variant(partial(jb.lemma_3_5, method="jensen"))
        found = lemma(CONSTANTS, np.array([0.0, 1.0, 2.0]), X, 1.0, 1.0)
        assert found == pytest.approx(6 * (8**0.5 + 2) / 2 + (0.5 * 1 + 2 * 2) * 2)

    def test_lemma_3_5_as_a_logarithm_is_that_of_the_sum(self):
        lemma = partial(jb.lemma_3_5, CONSTANTS, [0.0, 1.0, 2.0], X, 1.0, 1.0, "jensen")
        assert lemma(log=True) == pytest.approx(np.log(lemma()))
        with pytest.raises(TypeError, match="num_sample"):
            lemma(num_sample=5)

    @chex.variants(with_jit=True, without_jit=True)
    def test_a_logarithm_outlasts_float32(self):
        term = self.variant(partial(jb.initial_gap_term, method="jensen", log=True))
        found = term(np.full(3, 1e30), X[1:], 1.0, 1.0)
        assert found == pytest.approx(90 * np.log(10) + np.log(2))

    @chex.variants(with_jit=True, without_jit=True)
    def test_the_forward_posterior(self):
        schedule = jb.schedule_from_betas([0.5, 0.5])
        mean, variance = self.variant(jb.forward_posterior)(schedule, X, 2 * X, 2)
        np.testing.assert_allclose(mean, 2**0.5 * X, rtol=1e-6)
        assert variance == pytest.approx(1 / 3)
