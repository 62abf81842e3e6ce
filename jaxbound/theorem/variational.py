"""The variational bound of Ho et al. (2020), as docs/proofs/variational.md derives it."""

from __future__ import annotations

import math
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.scipy.special import log_ndtr
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from jaxbound.data.domain import Box
from jaxbound.diffusion.chain import Chain, chain_job, predicted_data, require_finite
from jaxbound.diffusion.forward import by_row, forward_marginal, marginal_scales
from jaxbound.diffusion.loss import Rows, rows_to_denoise, step_below
from jaxbound.diffusion.model import Model, Params, event_constant, unit_scale
from jaxbound.diffusion.sampling import Sampler
from jaxbound.diffusion.schedule import Schedule
from jaxbound.runtime.batching import collect
from jaxbound.runtime.checks import check_count, check_size, is_tracer
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.progress import Progress
from jaxbound.runtime.streams import Seed, Stream, keys_at, normal_at, stream
from jaxbound.theorem.expectations import as_result, formula, prior_kl
from jaxbound.theorem.variational_result import VariationalBound, strata_starts

_MAX_LEVELS = 2**16  # float32 cannot tell the ends of a narrower bin apart

_noise_levels = formula(lambda xp, noise, signal: xp.sqrt(noise / signal))


@struct.dataclass
class _Terms:
    """Which terms are drawn, and from what noise."""

    noise: Stream
    num_strata: int = struct.field(pytree_node=False)
    levels: int | None = struct.field(pytree_node=False)


def variational_bound(
    key: Seed,
    model: Params,
    schedule: Schedule,
    x: ArrayLike,
    *,
    levels: int | None = None,
    num_steps: int | None = None,
    condition: ArrayLike | None = None,
    precision: str = "highest",
    block_size: int | None = None,
    mesh: Mesh | None = None,
    progress: Progress | None = None,
) -> VariationalBound:
    """Estimate each row's variational bound on ``−log p(x)``: equation 5 of Ho et al. (2020).

    It is the sum of the prior's KL, one KL for each step from 2 to T, and the loss of a Gaussian
    decoder with variance β̃_2. Each term takes one draw of x_t. With the same key and rows, two
    models get the same draws, so subtracting their results shows where one is worse.

    Args:
        key: a JAX key or an integer seed.
        model: a :class:`Model`, or the Flax variables of :class:`MLP`.
        schedule: a DDPM schedule of at least two steps.
        x: held-out rows in the model's domain, in their own units.
        levels: how many evenly spaced values span the Box, such as 256 for 8-bit images. The
            decoder then gives the probability of the nearest one, and otherwise a density in the
            data's units.
        num_steps: cut the steps into this many strata, and draw one step from each for every row.
            The estimate stays unbiased, and a row takes ``num_steps + 1`` network calls, not T.
        condition: for a conditional model, one label or vector for all rows, or one for each.
        precision, block_size, mesh, progress: as for :func:`sample`.

    Returns:
        The :class:`VariationalBound`. Under a JAX transformation, a bad value makes it NaN.

    Raises:
        ValueError: for a DDIM schedule, rows that do not fit the domain, ``levels`` without a Box,
            a model of a typed table, or a term that is not finite.

    >>> import jaxbound as jb
    >>> domain = jb.Box(-1, 1, shape=(2,))
    >>> model = jb.Model(lambda w, x, t: 0 * x, None, domain, prediction="sample")
    >>> bound = variational_bound(0, model, jb.linear_schedule(), np.zeros((5, 2)), levels=3)
    >>> bound.steps.shape, round(float(bound.bits_per_dim), 4)
    ((5, 999), 0.0)
    """
    execution = Execution(block_size, mesh, progress)
    sampler = Sampler(model, schedule, precision, execution)
    model, last = sampler.model, _last_step(schedule)
    num_strata = last - 1 if num_steps is None else check_count("num_steps", num_steps, last - 1)
    terms = _Terms(stream(key, "variational bound"), num_strata, _checked_levels(levels, model))
    rows = rows_to_denoise(model, x, condition)
    count = len(rows[0])
    check_size("the table of terms", (count, last))
    label, calls = "Variational bound", num_strata + 1
    job = chain_job(label, _block, sampler.chain, terms, count, execution, rows=rows, steps=calls)
    outputs = collect(job, execution)
    for values in outputs:
        require_finite(values, "a term of the variational bound")
    prior, steps, decoder, pairing = map(jnp.asarray, outputs)
    noise = as_result(_noise_levels(schedule.one_minus_alpha_bar, schedule.alpha_bar))
    settings = model.domain.size, terms.levels, num_strata, sampler.record
    return VariationalBound(prior, steps, decoder, pairing, noise, *settings)


def _last_step(schedule: Schedule) -> int:
    """Return T, or refuse a schedule for which the bound is infinite."""
    if schedule.settings.kind != "ddpm":
        raise ValueError(
            "the variational bound is not defined for a DDIM schedule; pass the DDPM schedule of "
            "the same betas"
        )
    if schedule.num_steps < 2:
        raise ValueError("the variational bound needs a schedule of at least 2 steps, got 1")
    if not is_tracer(schedule) and not (noisy := np.asarray(schedule.sigmas)[1:] > 0).all():
        raise ValueError(
            f"the variational bound is infinite, since step {noisy.argmin() + 2} of the schedule "
            "adds no noise (its sigma is 0)"
        )
    return schedule.num_steps


def _checked_levels(levels: int | None, model: Model) -> int | None:
    if levels is None:
        return None
    if not isinstance(model.domain, Box) or not model.domain.half_widths.all():
        raise ValueError(
            f"levels needs a Box with some width in every column, got {model.domain}; without "
            "levels, the bound is on a density"
        )
    return check_count("levels", levels, _MAX_LEVELS, minimum=2)


def _block(shared: tuple[Chain, _Terms], index: jax.Array, rows: Rows) -> tuple[jax.Array, ...]:
    chain, terms = shared[0].given(rows[1]), shared[1]
    model, schedule = chain.model, chain.schedule
    keys, x_0 = keys_at(terms.noise, index), unit_scale(model, rows[0])
    # The decoder's step is a stratum of its own, so that the network is compiled once.
    starts = np.r_[1, strata_starts(schedule.num_steps, terms.num_strata)].astype(np.int32)
    drawn = terms.num_strata < schedule.num_steps - 1

    def advance(_: jax.Array, stratum: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, tuple]:
        t, step, x_t = _noised(schedule, keys, x_0, *stratum, drawn)
        gap, squared = _gap(step, model.prediction, x_0, x_t, chain.denoise(x_t, step.timesteps))
        return gap, (t, squared)

    sizes = np.diff(starts)
    gap, (t, squared) = chain.denoiser.walk_back(advance, x_0, (starts[:-1], sizes))
    steps = _step_terms(schedule, float(model.domain.size), t[1:], squared[1:], sizes[1:])
    decoder = _decoder(model, terms.levels, x_0, gap, schedule.posterior_variance[1])
    # A random projection of each row, by which a subtraction knows the same key and rows.
    flat, direction = x_0.reshape(len(x_0), -1), chain.start(keys).reshape(len(x_0), -1)
    pairing = jnp.sum((flat + 1) * direction, axis=1) / jnp.sqrt(jnp.sum(flat**2 + 1, axis=1))
    return prior_kl(x_0, *forward_marginal(schedule)), steps, decoder, pairing


@partial(jax.jit, static_argnames="drawn")
def _noised(
    schedule: Schedule,
    keys: jax.Array,
    x_0: jax.Array,
    start: jax.Array,
    size: jax.Array,
    drawn: bool,
) -> tuple[jax.Array, Schedule, jax.Array]:
    """Return a step of the stratum, its entries and x_t. One step for all rows is the quicker."""
    t = start + step_below(keys, schedule.num_steps + start, size) if drawn else start
    step = schedule.at(t - 1)
    signal, spread = marginal_scales(step, x_0)
    return t, step, signal * x_0 + spread * normal_at(keys, start, x_0.shape[1:])


@partial(jax.jit, static_argnames="prediction")
def _gap(
    step: Schedule, prediction: str, x_0: jax.Array, x_t: jax.Array, output: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Return the posterior's mean less the model's, and its squared norm."""
    weight = by_row(step.x0_weight, x_0)
    if prediction == "mean":
        gap = by_row(step.x_weight, x_t) * x_t - output + weight * x_0
    else:
        # Both means are nearly x_t, so it is cancelled by hand. Clipping must hide no infinity.
        gap = weight * (x_0 - predicted_data(step, prediction, x_t, output)) + 0 * output
    return gap, jnp.sum(gap.reshape(len(gap), -1) ** 2, axis=1)


@jax.jit
def _step_terms(
    schedule: Schedule, dimension: float, t: jax.Array, squared: jax.Array, sizes: jax.Array
) -> jax.Array:
    """Return each row's KL for t = 2..T: times its stratum's size if it was drawn, and else 0."""
    variance = schedule.sigmas[1:] ** 2
    excess = schedule.posterior_variance[1:] / variance - 1
    mismatch = dimension * (excess - jnp.log1p(excess))
    place = t.reshape(len(t), -1) - 2
    kl = (squared / variance[place] + mismatch[place]) / 2
    weighted = sizes.astype(jnp.float32)[:, None] * kl
    if t.ndim == 1:
        return weighted.T
    rows = jnp.arange(squared.shape[1], dtype=jnp.int32)[None]
    return jnp.zeros((rows.size, len(variance)), jnp.float32).at[rows, place].set(weighted)


def _decoder(
    model: Model, levels: int | None, x_0: chex.Array, gap: jax.Array, variance: jax.Array
) -> jax.Array:
    """Return ``−log p(x | x_1)`` for each row, where ``gap = x − g¹(x_1)``."""
    if levels is None:
        nats = (gap**2 / variance + jnp.log(2 * math.pi * variance)) / 2
        nats += event_constant(np.log(model.scale))
    else:
        domain, sigma = model.domain, jnp.sqrt(variance)
        low = event_constant((domain.center - domain.half_widths - model.shift) / model.scale)
        width = event_constant(2 * domain.half_widths / ((levels - 1) * model.scale))
        level = jnp.round((x_0 - low) / width).clip(0, levels - 1)
        middle = (low + level * width - x_0 + gap) / sigma
        nats = -_log_mass(middle, width / (2 * sigma), level == 0, level == levels - 1)
    return nats.reshape(len(nats), -1).sum(axis=1)


@jax.jit
def _log_mass(middle: jax.Array, half: jax.Array, first: jax.Array, last: jax.Array) -> jax.Array:
    """Return a bin's standard normal log probability. The first and last bins have no outer end."""
    # Reflected into the lower tail, where log Φ keeps its digits.
    reflected = jnp.where(first, middle, jnp.where(last, -middle, -jnp.abs(middle)))
    upper = log_ndtr(reflected + half)
    # The slope of log Φ(z) exceeds −z, which settles a far bin whose ends round to one number.
    ratio = jnp.minimum(log_ndtr(-jnp.abs(middle) - half) - upper, -2 * half * jnp.abs(middle))
    inner = jnp.log(-jnp.expm1(jnp.where(first | last, -1.0, ratio)))
    return upper + jnp.where(first | last, 0.0, inner)
