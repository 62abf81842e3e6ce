"""A JAX or a PyTorch network behind one call, so that no other file asks which it is."""

import dataclasses
import re
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, jaxpr_as_fun
from numpy.typing import ArrayLike

from jaxbound.diffusion.mlp import MLPApply
from jaxbound.diffusion.model import ApplyFn, Model
from jaxbound.diffusion.schedule import Schedule
from jaxbound.diffusion.torch_network import TorchNetwork
from jaxbound.runtime.checks import check_choice, is_tracer
from jaxbound.runtime.devices import under_trace
from jaxbound.runtime.execution import ForeignDevice, Tree
from jaxbound.runtime.storage import fingerprint

Advance = Callable[[Tree, Tree], tuple[Tree, Tree]]  # one step, as in a scan
LinearMap = Callable[[jax.Array], jax.Array]
Combine = Callable[[jax.Array, jax.Array], jax.Array]  # of x and the network's output

# Each is JAX's name for the precision of a float32 product.
PRECISIONS = {"highest": "highest", "tf32": "tensorfloat32", "bfloat16": "BF16_BF16_F32"}

_ASKED = jax.lax.DotAlgorithmPreset.BF16_BF16_F32
_PRODUCTS = (jax.lax.dot_general_p, jax.lax.conv_general_dilated_p)


def _checked_output(output: chex.Array, x: chex.Array) -> jax.Array:
    shape = getattr(output, "shape", None)
    if shape != x.shape:
        got = type(output).__name__ if shape is None else f"shape {tuple(shape)}"
        raise ValueError(
            f"the denoiser apply_fn returned {got} for x of shape {x.shape}; it must return one "
            "array of the shape of x, for a batch of any size, 1 included"
        )
    return jnp.asarray(output, jnp.float32)


def with_bfloat16_products(function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """Return ``function`` with the operands cast in each product that asks for bfloat16.

    XLA ignores the request for convolutions, and for matrix products on a CPU, unless they are.
    """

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


def _constants(program: Any) -> Iterator[ArrayLike]:
    """Yield the constants of an open or a closed jaxpr, whose classes vary by release."""
    yield from getattr(program, "consts", ())
    operands = [operand for equation in program.eqns for operand in equation.invars]
    outputs = getattr(program, "jaxpr", program).outvars
    yield from (item.val for item in (*operands, *outputs) if isinstance(item, Literal))
    for equation in program.eqns:
        for value in equation.params.values():
            for inner in value if isinstance(value, tuple) else (value,):
                if hasattr(inner, "eqns"):
                    yield from _constants(inner)


def _fingerprint(model: Model) -> tuple[Hashable, bytes]:
    """Hash the program that ``apply_fn`` traces to now, and the values that it closes over.

    ``jit`` knows a function by its identity, so without this, one that closes over a network in
    training would keep its first compilation, and its old weights.
    """
    x = jax.ShapeDtypeStruct((1, *model.domain.shape), jnp.float32)
    t = jax.ShapeDtypeStruct((1,), jnp.int32)
    given = model.condition
    c = [jax.ShapeDtypeStruct((1, *given.shape), given.dtype)] if given else []
    # A new lambda, since tracing is cached by identity too.
    program = jax.make_jaxpr(lambda *inputs: model.apply_fn(*inputs))(model.weights, x, t, *c)
    constants = list(_constants(program))
    if is_tracer(constants):
        return object(), b""
    with jax.core.eval_context():
        values = bytes.fromhex(fingerprint("", constants))
    return fingerprint(re.sub(r" at 0x\w+", "", str(program))), values


@dataclasses.dataclass(frozen=True)
class Denoiser:
    """A network at one precision, with the loops and derivatives that can run it. It is static."""

    precision: str
    apply_fn: ApplyFn
    fingerprint: tuple[Hashable, bytes] | None = None  # in jit's key; the MLP needs none

    def __call__(
        self, weights: chex.ArrayTree, x: jax.Array, t: chex.Array, c: chex.Array | None = None
    ) -> jax.Array:
        """Return the float32 output for a batch. ``t`` is one for all rows, or one for each."""
        # Outside jit too: a NumPy table cannot be indexed by a traced label or step.
        weights = jax.tree.map(lambda w: jnp.asarray(w) if type(w) is np.ndarray else w, weights)
        apply_fn = self.apply_fn
        # Resume folders are named by the exact bits of a call with a step for each row, so only a
        # chain's call, with one step for all, takes the quicker form.
        if isinstance(apply_fn, MLPApply) and not jnp.ndim(t):
            apply_fn = apply_fn.in_sampling

        def one_row(row: jax.Array, step: jax.Array, code: jax.Array | None) -> jax.Array:
            given = () if code is None else (code[None],)
            output = apply_fn(weights, row[None], step[None], *given)
            return _checked_output(output, row[None])[0]

        # The built-in MLP casts for itself.
        casts = self.precision == "bfloat16" and not isinstance(self.apply_fn, MLPApply)
        network = with_bfloat16_products(one_row) if casts else one_row
        # Mapping over rows keeps the chains independent whatever the network does with its batch,
        # and computes what depends on the step alone only once.
        with jax.default_matmul_precision(PRECISIONS[self.precision]):
            return jax.vmap(network, (0, 0 if jnp.ndim(t) else None, 0))(x, t, c)

    def linearised(
        self, combine: Combine, weights: chex.ArrayTree, x: jax.Array, t: chex.Array
    ) -> tuple[LinearMap, LinearMap]:
        """Return Jᵀ and J for the Jacobian J of ``combine(x, output)``, row by row.

        The second only chooses directions to search, so no result needs it to be exact.
        """
        _, push = jax.linearize(lambda x: combine(x, self(weights, x, t)), x)
        transposed = jax.linear_transpose(push, x)
        return (lambda v: transposed(v)[0]), push

    def walk_back(self, advance: Advance, x: Tree, table: Tree) -> tuple[Tree, Tree]:
        """Run the chain's loop: a scan from the table's last entry to its first."""
        # Rematerialised: a gradient stores the states, not the network's activations.
        return jax.lax.scan(jax.checkpoint(advance, prevent_cse=False), x, table, reverse=True)

    def map(self, function: LinearMap, stack: jax.Array) -> jax.Array:
        return jax.vmap(function)(stack)

    def check_devices(self, devices: list[jax.Device]) -> None:
        """Refuse JAX devices that cannot run the network at this precision."""
        if self.precision != "bfloat16" or self.foreign_device():
            return
        for device in devices:
            # Only NVIDIA's have the form MAJOR.MINOR, and bfloat16 products begin at 8.0.
            capability = str(getattr(device, "compute_capability", ""))
            if re.fullmatch(r"[1-7]\.\d", capability):
                raise ValueError(
                    f"precision='bfloat16' needs a GPU of compute capability 8.0 or more, and the "
                    f"{device.device_kind} has {capability}; use precision='highest'"
                )

    def identity(self) -> Iterator[bytes]:
        """Yield what, besides the model's weights, tells this network from another."""
        # Not the program's text, which changes with so little as a debugging callback.
        if self.fingerprint is not None:
            yield self.fingerprint[1]

    def foreign_device(self) -> ForeignDevice | None:
        """Return where the network runs, if JAX does not run it."""
        return None

    def backend(self, jax_platform: str) -> str:
        """Return what runs the network, as results record it."""
        if (jax_platform, self.precision) == ("tpu", "tf32"):
            return "tpu, where tf32 means three bfloat16 passes"
        return jax_platform

    def reporting(self, on_step: Callable[[int], None]) -> "Denoiser":
        """Return a copy that reports its number of rows after each step, if its loop can."""
        return self


@dataclasses.dataclass(frozen=True)
class TorchDenoiser(Denoiser):
    """The same for a PyTorch network, whose loops run on the host."""

    apply_fn: TorchNetwork
    on_step: Callable[[int], None] = lambda rows: None

    def __call__(
        self, weights: chex.ArrayTree, x: jax.Array, t: chex.Array, c: chex.Array | None = None
    ) -> jax.Array:
        output = self.apply_fn(None, x, np.broadcast_to(t, len(x)), c, precision=self.precision)
        return _checked_output(output, x)

    def linearised(
        self, combine: Combine, weights: chex.ArrayTree, x: jax.Array, t: chex.Array
    ) -> tuple[LinearMap, LinearMap]:
        pull_network = self.apply_fn.pullback(x, np.broadcast_to(t, len(x)), self.precision)
        _, pull_combination = jax.vjp(combine, x, self(weights, x, t))

        def pull(v: jax.Array) -> jax.Array:
            direct, through_network = pull_combination(v)
            return direct + pull_network(through_network)

        # PyTorch's attention has no forward mode. A denoiser's Jacobian is nearly symmetric, so
        # Jᵀ alone spans a good subspace.
        return pull, lambda v: v

    def walk_back(self, advance: Advance, x: Tree, table: Tree) -> tuple[Tree, Tree]:
        table, observed = jax.device_get(table), []
        for index in reversed(range(len(jax.tree.leaves(table)[0]))):
            x, seen = advance(x, jax.tree.map(partial(np.take, indices=index), table))
            observed.append(seen)
            self.on_step(len(x))
        return x, jax.tree.map(lambda *values: jnp.stack(values), *reversed(observed))

    def map(self, function: LinearMap, stack: jax.Array) -> jax.Array:
        return jnp.stack([function(item) for item in stack])

    def identity(self) -> Iterator[bytes]:
        return (array.tobytes() for array in self.apply_fn.arrays())

    def foreign_device(self) -> ForeignDevice:
        return ForeignDevice(self.apply_fn.placement[0].type, self.apply_fn.free_bytes())

    def backend(self, jax_platform: str) -> str:
        return "torch {} {}".format(*self.apply_fn.placement)

    def reporting(self, on_step: Callable[[int], None]) -> "TorchDenoiser":
        return dataclasses.replace(self, on_step=on_step)

    def checked(self, model: Model, schedule: Schedule) -> "TorchDenoiser":
        """Refuse a traced call, or a network whose rows depend on the rest of their batch."""
        if under_trace():
            raise ValueError("a PyTorch model cannot run under jit, vmap or grad; call it directly")
        x = np.random.default_rng(0).standard_normal((4, *model.domain.shape), np.float32)
        t = np.asarray(schedule.timesteps)[schedule.num_steps // 2]
        c = other_c = None if model.condition is None else model.condition.examples(4)
        if c is not None:
            other_c = c[[0, 1, 1, 1]]
        # Two rows stay, while the others move the batch's mean and spread.
        batches = (x, c), (np.concatenate([x[:2], 1 + 2 * x[2:]]), other_c)
        first, second = (np.asarray(self(None, jnp.asarray(b), t, c))[:2] for b, c in batches)
        with np.errstate(invalid="ignore"):  # the chain reports a network that is not finite
            differs = np.abs(first - second).max() > 1e-3 * np.abs(first).max()
        if differs:
            raise ValueError(
                "the PyTorch network's output for one row is random, or depends on the rest of its "
                "batch, even in evaluation mode; the guarantees need independent samples, so "
                "remove any batch statistics or dropout"
            )
        return self


def denoiser_of(model: Model, schedule: Schedule, precision: str) -> Denoiser:
    check_choice("precision", precision, PRECISIONS)
    network = model.apply_fn
    if isinstance(network, TorchNetwork):
        return TorchDenoiser(precision, network).checked(model, schedule)
    built_in = isinstance(network, MLPApply)  # it closes over nothing
    return Denoiser(precision, network, None if built_in else _fingerprint(model))
