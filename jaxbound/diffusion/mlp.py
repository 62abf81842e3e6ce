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

# p(a)⁸ ≈ eᵃ, fitted for the least largest error in a / (1 + p⁸), relative to min(a, 1). No
# coefficient is negative, so p grows without end and a needs no clamp.
_ROOT_OF_EXP = (3.9006594e-07, 9.14541e-06, 3.287335e-04, 7.8083966e-03, 0.12500161, 1.0)
THIN_UP_TO = 4  # inputs, up to which a library's matrix product costs more than it saves

SILU_MAX_SLOPE = 1.09984
BFLOAT16 = "BF16_BF16_F32"  # JAX's name for bfloat16 products that are summed in float32
_TIME_FREQUENCIES = 16
MAX_HIDDEN, MAX_DEPTH = 2**14, 64
CONDITION_UNITS = "condition_units"  # fixed variables that bring vectors to unit scale


# The built-in MLP's activation and first product, in fewer instructions for a CPU.
#
# Both equal the plain forms to float32's rounding. Other devices, and derivatives, keep those.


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


def time_features(t: jax.Array) -> jax.Array:
    frequencies = 1e-4 ** (np.arange(_TIME_FREQUENCIES) / _TIME_FREQUENCIES)
    angles = t.astype(jnp.float32)[:, None] * frequencies.astype(np.float32)[None]
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=1)


def _product(
    x: jax.Array, kernel: jax.Array, axes: jax.lax.DotDimensionNumbers, **options: Any
) -> jax.Array:
    """XLA's CPU backend uses bfloat16 instructions only if the operands are cast as well."""
    if jax.default_matmul_precision.value == BFLOAT16:
        x, kernel = x.astype(jnp.bfloat16), kernel.astype(jnp.bfloat16)
        options["preferred_element_type"] = jnp.float32
    return jax.lax.dot_general(x, kernel, axes, **options)


def _quick_product(
    x: jax.Array, kernel: jax.Array, axes: jax.lax.DotDimensionNumbers, **options: Any
) -> jax.Array:
    thin = len(kernel) <= THIN_UP_TO and jax.default_matmul_precision.value != BFLOAT16
    return thin_product(x, kernel) if thin else _product(x, kernel, axes, **options)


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
