"""The built-in denoiser: a fully connected network shared by all steps."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxbound.runtime.checks import MAX_ROWS, check_count

# The coefficients of p, and k, with p(a)ᵏ ≈ eᵃ. They are fitted for the least largest error in
# a / (1 + pᵏ), relative to min(a, 1). None is negative, so p grows without end and needs no clamp.
_ROOT_OF_EXP = (3.9006594e-07, 9.14541e-06, 3.287335e-04, 7.8083966e-03, 0.12500161, 1.0), 8
_ROOT_OF_EXP_FOR_BFLOAT16 = (0.00461238, 0.02588771, 0.25358291, 1.0), 4  # within 6.1e-4
THIN_UP_TO = 4  # inputs, up to which a library's matrix product costs more than it saves

SILU_MAX_SLOPE = 1.09984
BFLOAT16 = "BF16_BF16_F32"  # JAX's name for bfloat16 products that are summed in float32
_TIME_FREQUENCIES = 16
MAX_HIDDEN, MAX_DEPTH = 2**14, 64
CONDITION_UNITS = "condition_units"  # fixed variables that bring vectors to unit scale


def _in_bfloat16() -> bool:
    return bool(jax.default_matmul_precision.value == BFLOAT16)


def silu(x: jax.Array) -> jax.Array:
    """``x·sigmoid(x)``, written with tanh, which XLA computes faster."""
    half = 0.5 * x
    return half + half * jnp.tanh(half)


def _on_cpu(quick: Callable[..., jax.Array], plain: Callable[..., jax.Array]) -> Callable[..., Any]:
    """Return ``plain``, but for ``quick`` on a CPU. Derivatives always come from ``plain``."""
    function = jax.custom_jvp(lambda *xs: jax.lax.platform_dependent(*xs, cpu=quick, default=plain))
    function.defjvp(lambda primals, tangents: jax.jvp(plain, primals, tangents))
    return function


def _polynomial_silu(x: jax.Array) -> jax.Array:
    """``max(x, 0) − |x| / (1 + e^|x|)``, with a polynomial that is as exact as the products."""
    coefficients, power = _ROOT_OF_EXP_FOR_BFLOAT16 if _in_bfloat16() else _ROOT_OF_EXP
    size = jnp.abs(x)
    root = coefficients[0] * size + coefficients[1]
    for coefficient in coefficients[2:]:
        root = root * size + coefficient
    # Not maximum, whose care for NaN is slow; the second term passes NaN on.
    return jnp.where(x > 0, x, 0) - size / (1 + root**power)


def _upper_half(x: jax.Array) -> jax.Array:
    """Round float32 to bfloat16, ties away from zero. XLA's own cast is slow on a CPU."""
    cast = jax.lax.bitcast_convert_type
    binade = cast(cast(x, jnp.uint32) & np.uint32(0xFF800000), jnp.float32)
    # Half a unit is added as a float, so that no NaN can wrap round to a number.
    return cast((cast(x + binade / 256, jnp.uint32) >> 16).astype(jnp.uint16), jnp.bfloat16)


def _sum_of_rows(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """``x @ kernel`` for few inputs, which a CPU works out inside the activation's loop."""
    first, *others = (x[:, i : i + 1] * kernel[i : i + 1] for i in range(len(kernel)))
    return sum(others, first)


quick_silu = _on_cpu(_polynomial_silu, silu)
quick_bfloat16 = _on_cpu(_upper_half, lambda x: x.astype(jnp.bfloat16))


def time_features(t: jax.Array) -> jax.Array:
    frequencies = 1e-4 ** (np.arange(_TIME_FREQUENCIES) / _TIME_FREQUENCIES)
    angles = t.astype(jnp.float32)[:, None] * frequencies.astype(np.float32)[None]
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=1)


def _product(
    x: jax.Array, kernel: jax.Array, axes: jax.lax.DotDimensionNumbers, **options: Any
) -> jax.Array:
    """XLA's CPU backend uses bfloat16 instructions only if the operands are cast as well."""
    if _in_bfloat16():
        x, kernel = x.astype(jnp.bfloat16), kernel.astype(jnp.bfloat16)
        options["preferred_element_type"] = jnp.float32
    return jax.lax.dot_general(x, kernel, axes, **options)


def _quick_product(
    x: jax.Array, kernel: jax.Array, axes: jax.lax.DotDimensionNumbers, **options: Any
) -> jax.Array:
    if len(kernel) > THIN_UP_TO:
        rounds = _in_bfloat16() and x.dtype == jnp.float32
        return _product(quick_bfloat16(x) if rounds else x, kernel, axes, **options)
    if _in_bfloat16():
        x, kernel = (jax.lax.reduce_precision(operand, 8, 7) for operand in (x, kernel))
    return jax.lax.platform_dependent(x, kernel, cpu=_sum_of_rows, default=jnp.matmul)


class MLP(nn.Module):
    """The built-in denoiser: a Flax multilayer perceptron with SiLU activations.

    ``apply(variables, x, t)`` flattens events of any shape and restores them. The step enters as a
    bias of each hidden layer, so it changes no Lipschitz constant. So does a condition ``c``.

    Args:
        hidden: the units in each hidden layer.
        depth: the number of hidden layers.
        num_labels: ``c`` is a code below this number, or a vector if it is 0.

    Raises:
        ValueError: if a size is not an integer within its limits.

    >>> x, t = jnp.zeros((5, 2)), jnp.zeros(5, jnp.int32)
    >>> MLP().apply(MLP().init(jax.random.key(0), x, t), x, t).shape
    (5, 2)
    """

    hidden: int = 128
    depth: int = 3
    num_labels: int = dataclasses.field(default=0, kw_only=True)

    def __post_init__(self) -> None:
        check_count("hidden", self.hidden, MAX_HIDDEN)
        check_count("depth", self.depth, MAX_DEPTH)
        check_count("num_labels", self.num_labels, MAX_ROWS, minimum=0)
        super().__post_init__()

    def __call__(self, x: jax.Array, t: jax.Array, c: jax.Array | None = None) -> jax.Array:
        return self.layers(x, time_features(t), c)

    @nn.compact
    def layers(
        self, x: jax.Array, time: jax.Array, c: jax.Array | None = None, quick: bool = False
    ) -> jax.Array:
        """Apply the network to time features; with ``quick``, in the forms that suit a CPU."""
        product, activation = (_quick_product, quick_silu) if quick else (_product, silu)
        h = x.reshape(len(x), -1)
        for layer in range(self.depth):
            bias = nn.Dense(self.hidden, name=f"time_{layer}")(time)
            if c is not None:
                bias += self._condition_bias(c, f"condition_{layer}")
            dense = nn.Dense(self.hidden, False, dot_general=product, name=f"hidden_{layer}")
            h = activation(dense(h) + bias)
        return nn.Dense(math.prod(x.shape[1:]), name="output")(h).reshape(x.shape)

    def _condition_bias(self, c: jax.Array, name: str) -> jax.Array:
        if self.num_labels:
            return nn.Embed(self.num_labels, self.hidden, name=name)(c)
        c = c.reshape(len(c), -1)
        if self.has_variable(CONDITION_UNITS, "scale"):
            units = self.variables[CONDITION_UNITS]
            c = (c - units["shift"][None]) / units["scale"][None]
        return nn.Dense(self.hidden, False, name=name)(c)


@dataclasses.dataclass(frozen=True)
class MLPApply:
    """``MLP(...).apply`` as a value, so that equal networks share compilations."""

    hidden: int
    depth: int
    num_labels: int = 0

    @property
    def module(self) -> MLP:
        return MLP(self.hidden, self.depth, num_labels=self.num_labels)

    def __call__(self, variables: chex.ArrayTree, *inputs: jax.Array) -> Any:
        return self.module.apply(variables, *inputs)

    def in_sampling(
        self, variables: chex.ArrayTree, x: jax.Array, t: jax.Array, *c: jax.Array
    ) -> Any:
        """The same network to rounding, at the speed that a chain needs."""
        return self.module.apply(variables, x, time_features(t), *c, quick=True, method="layers")

    def kernels(self, variables: Any) -> list[jax.Array]:
        """The matrices that the input passes through."""
        names = [*(f"hidden_{layer}" for layer in range(self.depth)), "output"]
        return [variables["params"][name]["kernel"] for name in names]

    def init(self, key: chex.PRNGKey, *inputs: jax.Array) -> dict[str, Any]:
        return dict(self.module.init(key, *inputs))

    def in_training(self, timesteps: jax.Array) -> Callable[..., Any]:
        """See ``Network``. Looking the time features up spares each step their sines."""
        features = time_features(timesteps)
        return lambda variables, key, x, index, *c: self.module.apply(
            variables, x, features[index], *c, method="layers"
        )


def as_mlp_apply(apply_fn: Callable[..., Any]) -> MLPApply | None:
    """Recognise ``MLP(...).apply``."""
    module = getattr(apply_fn, "__self__", None)
    if type(module) is MLP and apply_fn.__name__ == "apply":
        return MLPApply(module.hidden, module.depth, module.num_labels)
    return None


def architecture_of(variables: object) -> tuple[MLPApply, int] | None:
    """The network that plain, unconditional Flax variables belong to, and its dimension D."""
    layers = variables.get("params") if isinstance(variables, Mapping) else None
    if not isinstance(layers, Mapping) or not {"hidden_0", "time_0", "output"} <= set(layers):
        return None
    if "condition_0" in layers:
        return None
    dimension, hidden = layers["hidden_0"]["kernel"].shape[-2:]
    return MLPApply(hidden, sum(name.startswith("hidden_") for name in layers)), dimension
