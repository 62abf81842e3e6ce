import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbound as jb
from jaxbound.diffusion.sampling import Sampler

WEIGHT = np.float32(1 + 2**-10)  # bfloat16 rounds it to 1


def convolve(weight, x, precision=None):
    kernel = weight * jnp.eye(2).reshape(2, 2, 1)
    return jax.lax.conv(x, kernel, (1,), "SAME", precision=precision)


def nested(weight, x):
    inner = jax.jit(jax.checkpoint(convolve))
    return jax.lax.scan(lambda x, _: (inner(weight, x), None), x, length=1)[0]


def denoise(layer, precision):
    model = jb.Model(lambda w, x, t: layer(w, x), WEIGHT, jb.Box(-1, 1, shape=(2, 3)))
    chain = Sampler(model, jb.linear_schedule(2), precision).chain
    return lambda x: chain.denoise(x, jnp.int32(0))


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (convolve, 1),
        (nested, 1),
        (lambda weight, x: x @ (weight * jnp.eye(3)), 1),
        (lambda weight, x: convolve(weight, x, "highest"), WEIGHT),
    ],
    ids=["convolution", "within jit and scan", "matrix product", "the network's own choice"],
)
def test_a_users_products_are_in_bfloat16_in_both_passes(layer, expected):
    def both_passes(precision, x):
        output, pull = jax.vjp(denoise(layer, precision), x)
        return output, *pull(x)

    run, x = jax.jit(both_passes, static_argnums=0), np.ones((4, 2, 3), np.float32)
    with jax.numpy_dtype_promotion("standard"):  # JAX's own transpose of the product mixes types
        np.testing.assert_array_equal(run("bfloat16", x), expected)
    np.testing.assert_array_equal(run("highest", x), WEIGHT)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_convolutions_lower_with_bfloat16_operands(platform):
    export = jax.export.export(jax.jit(denoise(nested, "bfloat16")), platforms=[platform])
    lines = export(np.ones((4, 2, 3), np.float32)).mlir_module().splitlines()
    (convolution,) = (line for line in lines if "stablehlo.convolution" in line)
    assert convolution.count("xbf16>") == 3
