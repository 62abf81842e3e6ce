"""The quick forms of the built-in network, against float64 and against the plain ones."""

import jax
import numpy as np
import pytest
from scipy.special import expit

import jaxbound as jb
from jaxbound.diffusion.mlp import BFLOAT16, quick_bfloat16, quick_silu
from jaxbound.diffusion.sampling import Sampler
from tests.models import mlp_in_numpy, small_mlp, uniform

EPSILON = np.finfo(np.float32).eps
SIZES = np.r_[np.linspace(0, 40, 100_001), np.logspace(-30, 38, 999)]
X = np.r_[SIZES, -SIZES].astype(np.float32)


def test_the_activation_is_silu_to_rounding_from_tiny_to_huge():
    """The root's rounding, under ε, is raised to the 8th power and enters with weight ¼ or less.

    Three squarings add 1 ε, the division and the difference 1 ε, and the fit 3.1 ε·min(|x|, 1).
    """
    exact, size = X * expit(np.float64(X)), np.abs(np.float64(X))
    allowed = EPSILON * (4 * size + 3.1 * size.clip(max=1))
    assert np.all(np.abs(np.asarray(jax.jit(quick_silu)(X)) - exact) <= allowed)
    assert not np.isfinite(jax.jit(quick_silu)(np.float32([np.nan, np.inf, -np.inf]))).any()


def test_its_derivative_is_silus_at_zero_too():
    x = np.linspace(-20, 20, 81)
    found = jax.jit(jax.vmap(jax.grad(quick_silu)))(x)
    np.testing.assert_allclose(found, expit(x) * (1 + x * expit(-x)), atol=1e-5)


@pytest.mark.parametrize("dimension", [1, 4, 5])
def test_thin_and_wide_first_layers_against_float64(dimension):
    layers, generator = small_mlp().weights["params"], np.random.default_rng(0)
    layers["hidden_0"] = {"kernel": generator.normal(size=(dimension, 8))}
    layers["output"] = {"kernel": generator.normal(size=(8, dimension)), "bias": np.ones(dimension)}
    x, schedule = uniform(0, 9, dimension), jb.schedule_from_betas([0.5, 0.5])
    found = jax.jit(lambda: jb.backward_mean({"params": layers}, schedule, x, 2))()
    noise = mlp_in_numpy({"params": layers}, x, 1)
    np.testing.assert_allclose(found, (x - 0.5 / 0.75**0.5 * noise) / 0.5**0.5, atol=1e-5)


def test_the_call_that_names_a_resume_folder_keeps_flaxs_bits(schedule):
    model, x, t = small_mlp(), np.float32(uniform(0, 2)), np.int32([0, 19])
    with jax.default_matmul_precision("highest"):
        plain = jax.vmap(lambda x, t: jb.MLP(8, 1).apply(model.weights, x[None], t[None])[0])(x, t)
    np.testing.assert_array_equal(Sampler(model, schedule).chain.denoise(x, t), plain)


def test_in_bfloat16_the_activation_is_closer_to_silu_than_a_rounded_operand_is():
    with jax.default_matmul_precision(BFLOAT16):
        found = np.asarray(jax.jit(quick_silu)(X))
    size = np.abs(np.float64(X))
    allowed = 6.1e-4 * size.clip(max=1) + 4 * EPSILON * size
    assert np.all(np.abs(found - X * expit(np.float64(X))) <= allowed)


def test_the_quick_cast_is_the_plain_one_but_for_ties_and_keeps_every_nan():
    bits = np.random.default_rng(0).integers(2**32, size=10**5, dtype=np.uint32)
    bits = np.r_[bits, np.uint32([0x7FFFFFFF, 0xFFFFFFFF, 0x7F800001, 0x7F800000, 0xFF800000, 0])]
    x = bits.view(np.float32)
    with np.errstate(invalid="ignore"):
        # A CPU flushes half a unit of the tiniest numbers to zero.
        x = x[(np.abs((bits & 0xFFFF).astype(int) - 0x8000) > 1) & ~((x != 0) & (abs(x) < 1e-35))]
        plain = x.astype(jax.numpy.bfloat16).astype(np.float32)
    np.testing.assert_array_equal(jax.jit(quick_bfloat16)(x).astype(np.float32), plain)
    assert jax.grad(lambda x: quick_bfloat16(3 * x).astype(np.float32))(1.0) == 3
