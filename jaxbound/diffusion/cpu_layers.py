"""The built-in MLP's activation and first product, in fewer instructions for a CPU.

Both equal the plain forms to float32's rounding. Other devices, and derivatives, keep those.
"""

import jax
import jax.numpy as jnp

# p(a)⁸ ≈ eᵃ, fitted for the least largest error in a / (1 + p⁸), relative to min(a, 1). No
# coefficient is negative, so p grows without end and a needs no clamp.
_ROOT_OF_EXP = (3.9006594e-07, 9.14541e-06, 3.287335e-04, 7.8083966e-03, 0.12500161, 1.0)
THIN_UP_TO = 4  # inputs, up to which a library's matrix product costs more than it saves


def silu(x: jax.Array) -> jax.Array:
    """``x·sigmoid(x)``, written with tanh, which XLA computes faster."""
    half = 0.5 * x
    return half + half * jnp.tanh(half)


@jax.custom_jvp
def quick_silu(x: jax.Array) -> jax.Array:
    """:func:`silu`, on a CPU as ``max(x, 0) − |x| / (1 + e^|x|)`` with a polynomial for e^|x|."""
    return jax.lax.platform_dependent(x, cpu=_polynomial_silu, default=silu)


quick_silu.defjvp(lambda primals, tangents: jax.jvp(silu, primals, tangents))


def _polynomial_silu(x: jax.Array) -> jax.Array:
    size = jnp.abs(x)
    root = _ROOT_OF_EXP[0] * size + _ROOT_OF_EXP[1]
    for coefficient in _ROOT_OF_EXP[2:]:
        root = root * size + coefficient
    # Not maximum, whose care for NaN is slow; the second term passes NaN on.
    return jnp.where(x > 0, x, 0) - size / (1 + root**8)


def thin_product(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """``x @ kernel`` for few inputs. A CPU then works it out inside the activation's loop."""
    return jax.lax.platform_dependent(x, kernel, cpu=_sum_of_rows, default=jnp.matmul)


def _sum_of_rows(x: jax.Array, kernel: jax.Array) -> jax.Array:
    first, *others = (x[:, i : i + 1] * kernel[i : i + 1] for i in range(len(kernel)))
    return sum(others, first)
