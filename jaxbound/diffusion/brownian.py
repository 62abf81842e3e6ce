"""One Brownian path for two samplers with different steps. docs/proofs/coupled.md has the proof."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxbound.diffusion.schedule import Schedule
from jaxbound.runtime.streams import normal_at


@struct.dataclass
class BrownianNoise:
    """One sampler's noise: each step sums the path's increments over its own intervals.

    Attributes:
        first, stop: for each step, the range of draws that it sums.
        weights: each draw's weight. Their squares sum to 1 within a step.
    """

    first: chex.Array
    stop: chex.Array
    weights: chex.Array

    @partial(jax.jit, static_argnames="shape")
    def normal(self, keys: jax.Array, t: chex.Numeric, shape: tuple[int, ...]) -> jax.Array:
        """Return the standard normal noise of step ``t`` for each key."""

        def add(draw: jax.Array, noise: jax.Array) -> jax.Array:
            return noise + self.weights[draw] * normal_at(keys, draw + 1, shape)  # draw 0 is x_T

        zeros = jnp.zeros((len(keys), *shape), jnp.float32)
        return jax.lax.fori_loop(self.first[t - 1], self.stop[t - 1], add, zeros)


def shared_path(a: Schedule, b: Schedule) -> tuple[BrownianNoise | None, BrownianNoise | None]:
    """Return each sampler's noise, or ``None`` where their own noise is shared already."""
    if 0 in (a.settings.eta, b.settings.eta):  # only x_T can be shared
        return None, None
    # τ = ᾱ/(1 − ᾱ) at the start of each step, t = 1 first.
    times = [np.divide(own.alpha_bar, own.one_minus_alpha_bar, dtype=np.float64) for own in (a, b)]
    if np.array_equal(times[0], times[1]):
        return None, None
    if not all(np.isfinite(own).all() and (np.diff(own) <= 0).all() for own in times):
        raise ValueError("to share a path, no step may raise the noise level; check alpha_bar")
    return _on_grid(times[0], np.union1d(*times)), _on_grid(times[1], np.union1d(*times))


def _on_grid(times: np.ndarray, grid: np.ndarray) -> BrownianNoise:
    first = np.searchsorted(grid, times)
    stop = np.r_[first[0], first[:-1]]  # the last step, t = 1, spans no finite interval
    weights = np.ones(len(grid) + len(times))
    for low, high in zip(first, stop, strict=True):
        lengths = np.diff(grid[low : high + 1])
        weights[low:high] = np.sqrt(lengths / lengths.sum())
    alone = first == stop  # such a step has a draw of its own, after the path's
    own = len(grid) + np.arange(len(times))
    ends = np.where(alone, [own, own + 1], [first, stop]).astype(np.int32)
    return BrownianNoise(ends[0], ends[1], weights.astype(np.float32))
