"""What a user's function computes right now, closed-over values included.

``jit`` knows a function by its identity. One that closes over a network still in training would
keep its first compilation, and every later result would be about the old weights.
"""

import re
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import Literal
from numpy.typing import ArrayLike

from jaxbound.diffusion.model import Model
from jaxbound.runtime.checks import is_tracer
from jaxbound.runtime.digest import fingerprint


class NetworkFingerprint(NamedTuple):
    program: Hashable
    constants: bytes


def _constants(program: Any) -> Iterator[ArrayLike]:
    """Of an open or a closed jaxpr, whose classes differ between JAX's releases."""
    yield from getattr(program, "consts", ())
    operands = [operand for equation in program.eqns for operand in equation.invars]
    outputs = getattr(program, "jaxpr", program).outvars
    yield from (item.val for item in (*operands, *outputs) if isinstance(item, Literal))
    for equation in program.eqns:
        for value in equation.params.values():
            for inner in value if isinstance(value, tuple) else (value,):
                if hasattr(inner, "eqns"):
                    yield from _constants(inner)


def network_fingerprint(model: Model) -> NetworkFingerprint:
    """Equal for two calls only if ``apply_fn`` traces to the same program and constants."""
    x = jax.ShapeDtypeStruct((1, *model.domain.shape), jnp.float32)
    t = jax.ShapeDtypeStruct((1,), jnp.int32)
    given = model.condition
    c = [jax.ShapeDtypeStruct((1, *given.shape), given.dtype)] if given else []
    # A new lambda, since tracing is cached by identity too.
    program = jax.make_jaxpr(lambda *inputs: model.apply_fn(*inputs))(model.weights, x, t, *c)
    constants = list(_constants(program))
    if is_tracer(constants):
        return NetworkFingerprint(object(), b"")
    with jax.core.eval_context():
        values = bytes.fromhex(fingerprint("", constants))
    return NetworkFingerprint(fingerprint(re.sub(r" at 0x\w+", "", str(program))), values)
