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
    times = _times(a), _times(b)
    if np.array_equal(*times):
        return None, None
    grid = np.union1d(*times)
    return _on_grid(times[0], grid), _on_grid(times[1], grid)


def _times(schedule: Schedule) -> np.ndarray:
    """Return τ = ᾱ/(1 − ᾱ) at the start of each step, t = 1 first."""
    times = np.asarray(schedule.alpha_bar, np.float64) / np.asarray(schedule.one_minus_alpha_bar)
    if not (np.isfinite(times).all() and (np.diff(times) <= 0).all()):
        raise ValueError(
            "two samplers share their noise only if each step lowers the noise level or keeps it, "
            f"and {schedule} has a step that does not; check its alpha_bar"
        )
    return times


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
