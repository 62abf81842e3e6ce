"""Making a user's network multiply in bfloat16.

JAX's precision setting only asks. XLA ignores the request for convolutions everywhere, and for
matrix products on a CPU, unless the operands themselves are cast.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, JaxprEqn, jaxpr_as_fun

_ASKED = jax.lax.DotAlgorithmPreset.BF16_BF16_F32
_PRODUCTS = (jax.lax.dot_general_p, jax.lax.conv_general_dilated_p)


def with_bfloat16_products(function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """``function`` with the operands cast, in each product that was traced under that setting."""

    def rewritten(*arguments: Any) -> jax.Array:
        program: ClosedJaxpr = _cast_within(jax.make_jaxpr(function)(*arguments))
        return jaxpr_as_fun(program)(*jax.tree.leaves(arguments))[0]

    return rewritten


def _cast_within(value: Any) -> Any:
    """A program, or any parameter of an equation that may hold programs, rewritten."""
    if type(value) is tuple:
        return tuple(map(_cast_within, value))
    if not hasattr(value, "eqns"):
        return value
    if getattr(value, "jaxpr", value) is not value:  # closed programs wrap open ones, before 0.12
        return value.replace(jaxpr=_cast_within(value.jaxpr))
    return value.replace(eqns=list(map(_cast_equation, value.eqns)))


def _cast_equation(equation: JaxprEqn) -> JaxprEqn:
    if equation.primitive not in _PRODUCTS:
        return equation.replace(params={k: _cast_within(v) for k, v in equation.params.items()})
    types: list[Any] = [operand.aval for operand in equation.invars]
    output: Any = equation.outvars[0].aval
    if equation.params["precision"] != _ASKED or any(t.dtype != jnp.float32 for t in types):
        return equation

    @jax.jit
    def product(*operands: jax.Array) -> jax.Array:
        # Rounded first, or XLA may drop the casts as a needless loss.
        rounded = (jax.lax.reduce_precision(x, 8, 7).astype(jnp.bfloat16) for x in operands)
        # A convolution has no gradient unless its result has its operands' type.
        wide = equation.primitive is jax.lax.dot_general_p
        result = jnp.dtype(jnp.float32 if wide else jnp.bfloat16)
        options = equation.params | {"precision": None, "preferred_element_type": result}
        return equation.primitive.bind(*rounded, **options).astype(output.dtype)

    (call,) = jax.make_jaxpr(product)(*types).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)
