"""Random streams, addressed by purpose, sample and step, and never by block or device."""

import numbers
import zlib
from functools import partial
from typing import TypeAlias

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxbound.runtime.checks import check_count
from jaxbound.runtime.devices import is_key, leave_room_for_torch

# A stream is a key's raw words, which travel to threads, devices and hosts like any other array.
Stream = jax.Array
Seed: TypeAlias = chex.PRNGKey | int | None  # what callers may pass as a key


def as_key(key: Seed) -> jax.Array:
    """One JAX key, from a key, an integer seed, or ``None`` for ``jax.random.key(0)``."""
    leave_room_for_torch()
    if key is None or isinstance(key, numbers.Integral):
        seed = 0 if key is None else check_count("seed", key, 2**32 - 1, minimum=0)
        return jax.random.key(np.uint32(seed))
    dtype, shape = getattr(key, "dtype", None), getattr(key, "shape", None)
    if shape == () and is_key(key):
        return jnp.asarray(key)
    if shape == (2,) and dtype == np.uint32:
        return _wrap(jnp.asarray(key))
    raise ValueError(
        f"key must be one JAX key or an integer seed, got {type(key).__name__} of shape {shape}; "
        "use jax.random.key(0)"
    )


def stream(key: Seed, purpose: str) -> Stream:
    """The stream for one purpose: independent of other purposes, and of the caller's splits."""
    return _derive(as_key(key), np.uint32(zlib.crc32(purpose.encode())))


@jax.jit
def _derive(key: jax.Array, purpose: jax.Array) -> Stream:
    return jax.random.bits(jax.random.fold_in(key, purpose), (2,), jnp.uint32)


def _wrap(words: Stream) -> jax.Array:
    # Always Threefry: JAX's RBG keys give other numbers under vmap, and so for other blocks.
    return jax.random.wrap_key_data(words, impl="threefry2x32")


@jax.jit
def keys_at(noise: Stream, index: jax.Array) -> jax.Array:
    """One key for each global sample index."""
    chex.assert_shape([noise, index], [(2,), (None,)])
    return jax.vmap(partial(jax.random.fold_in, _wrap(noise)))(index)


@partial(jax.jit, static_argnames="shape")
def normal_at(keys: jax.Array, step: chex.Numeric, shape: tuple[int, ...]) -> jax.Array:
    """Standard normal noise for each key at one step."""

    def draw(key: jax.Array) -> jax.Array:
        return jax.random.normal(jax.random.fold_in(key, step), shape, jnp.float32)

    return jax.vmap(draw)(keys)


def host_generator(key: Seed, purpose: str) -> np.random.Generator:
    """The same kind of stream, for work in NumPy."""
    return np.random.default_rng(np.asarray(stream(key, purpose)))
