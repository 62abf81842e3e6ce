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

from jaxbound.diffusion.cpu_layers import THIN_UP_TO, quick_silu, silu, thin_product
from jaxbound.runtime.checks import check_count
from jaxbound.runtime.limits import MAX_ROWS

SILU_MAX_SLOPE = 1.09984
BFLOAT16 = "BF16_BF16_F32"  # JAX's name for bfloat16 products that are summed in float32
_TIME_FREQUENCIES = 16
MAX_HIDDEN, MAX_DEPTH = 2**14, 64
CONDITION_UNITS = "condition_units"  # fixed variables that bring vectors to unit scale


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
