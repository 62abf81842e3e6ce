"""The variational bound of Ho et al. (2020), as docs/proofs/variational.md derives it."""

from __future__ import annotations

import dataclasses
import math
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.scipy.special import log_ndtr
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from jaxbound.data.domain import Box
from jaxbound.diffusion.chain import Chain, predicted_data, require_finite
from jaxbound.diffusion.model import Model, Params, event_constant, unit_scale
from jaxbound.diffusion.sampling import Sampler, SamplerRecord
from jaxbound.diffusion.schedule import Schedule, by_row
from jaxbound.diffusion.steps import Rows, forward_marginal, rows_to_denoise, step_below
from jaxbound.runtime import text
from jaxbound.runtime.checks import check_count, check_size, is_tracer
from jaxbound.runtime.execution import Execution, collect
from jaxbound.runtime.files import PathLike
from jaxbound.runtime.plots import Axes, plot_axes
from jaxbound.runtime.progress import Progress
from jaxbound.runtime.streams import Seed, Stream, keys_at, normal_at, stream
from jaxbound.theorem.expectations import as_result, formula, prior_kl

if TYPE_CHECKING:
    import pandas as pd

_MAX_LEVELS = 2**16  # float32 cannot tell the ends of a narrower bin apart
_PRINTED_BANDS, _PLOTTED_BANDS = 8, 100
_SAME = 1e-4  # above float32's rounding, and far below what another key or row changes

_noise_levels = formula(lambda xp, noise, signal: xp.sqrt(noise / signal))


def strata_starts(last: int, count: int) -> np.ndarray:
    """Cut the steps 2..T into strata, and return where each starts, followed by T + 1.

    Early steps have the largest terms, so their strata are the shortest.

    >>> strata_starts(100, 4).tolist()
    [2, 8, 27, 58, 101]
    """
    index = np.arange(count + 1)
    return 2 + index + (last - 1 - count) * index**2 // count**2


@struct.dataclass
class VariationalBound:
    """The result of :func:`variational_bound`, or the difference of two. All of it is estimated.

    Attributes:
        prior, decoder: those terms, in nats for each row.
        steps: the KL of steps 2 to T, in nats, of shape ``(n, T − 1)``. With ``num_steps``, a
            drawn step is weighted by its stratum's size, and the others are 0.
        pairing: a number for each row that depends on the key and the row.
        noise_levels: ``√((1 − ᾱ_t)/ᾱ_t)`` for steps 1 to T.
        dimension: D, the number of values in a row.
        levels, num_strata: the decoder's levels, and how many of steps 2 to T each row drew.
        sampler: the settings of the model, or ``None`` for a difference.
    """

    prior: jax.Array
    steps: jax.Array
    decoder: jax.Array
    pairing: jax.Array
    noise_levels: jax.Array
    dimension: int = struct.field(pytree_node=False)
    levels: int | None = struct.field(pytree_node=False)
    num_strata: int = struct.field(pytree_node=False)
    sampler: SamplerRecord | None = struct.field(pytree_node=False)

    @property
    def total(self) -> jax.Array:
        """The sum of the terms, in nats for each row."""
        return self.prior + self.steps.sum(axis=-1) + self.decoder

    @property
    def bits_per_dim(self) -> jax.Array:
        """The mean of the totals, in bits a dimension."""
        return self.total.mean(axis=-1) / self._nats_a_bit

    @property
    def standard_error(self) -> jax.Array:
        """The error of that mean, over rows, in bits a dimension. One row gives NaN."""
        return self.total.std(axis=-1, ddof=1) / (self._nats_a_bit * self.prior.shape[-1] ** 0.5)

    @property
    def _nats_a_bit(self) -> float:
        return self.dimension * math.log(2)

    def __sub__(self, other: VariationalBound) -> VariationalBound:
        """Subtract row by row, so that the noise which both share cancels."""
        if not isinstance(other, VariationalBound):
            return NotImplemented
        needed = "a difference needs the same key, rows, scale, shift, betas, levels and num_steps"
        forms = [(b.steps.shape[-2:], b.dimension, b.levels, b.num_strata) for b in (self, other)]
        if forms[0] != forms[1]:
            raise ValueError(f"{needed}; (shape, D, levels, strata) are {forms[0]} and {forms[1]}")
        same_draws = jnp.allclose(self.pairing, other.pairing, _SAME, _SAME)
        same_betas = jnp.allclose(
            jnp.arctan(self.noise_levels), jnp.arctan(other.noise_levels), _SAME
        )
        if not is_tracer((same_draws, same_betas)) and not (same_draws and same_betas):
            fault = "the key, rows, scale or shift" if same_betas else "the betas"
            raise ValueError(f"{needed}, but {fault} differ")
        unpaired = jnp.where(same_draws & same_betas, 0.0, jnp.nan)
        names = ("prior", "steps", "decoder")
        terms = {name: getattr(self, name) - getattr(other, name) + unpaired for name in names}
        return dataclasses.replace(self, sampler=None, **terms)

    def _summaries(self, most: int) -> list[dict[str, Any]]:
        """Summarise the decoder, at most so many bands of whole strata, and the prior."""
        if self.prior.ndim != 1:
            raise ValueError("this result is stacked by vmap; take one with jax.tree.map")
        noise, steps = np.asarray(self.noise_levels, np.float64), np.asarray(self.steps)
        last = len(noise)
        strata, wanted = (strata_starts(last, min(k, self.num_strata)) for k in (last, most))
        bands = pairwise(np.unique(strata[strata.searchsorted(wanted)]).tolist())
        terms = [("step", a, b - 1, steps[:, a - 2 : b - 2].sum(1, np.float64)) for a, b in bands]
        terms = [("decoder", 1, 1, self.decoder), *terms, ("prior", last, last, self.prior)]
        summaries = []
        for term, first, end, nats in terms:
            bits = np.asarray(nats, np.float64) / self._nats_a_bit
            error = bits.std(ddof=1) / len(bits) ** 0.5 if len(bits) > 1 else math.nan
            where = {"term": term, "first_step": first, "last_step": end}
            amount = {"bits_per_dim": bits.mean(), "standard_error": error}
            summaries.append(where | {"noise_level": noise[end - 1]} | amount)
        return summaries

    def to_frame(self) -> pd.DataFrame:
        """Return the bits a dimension of the decoder, each step or stratum, and the prior."""
        return text.frame_of(self._summaries(self.num_strata))

    def to_dict(self) -> dict[str, Any]:
        """Return strict JSON values: the means over rows, and no row's own terms."""
        names = ("bits_per_dim", "standard_error", "dimension", "levels", "num_strata", "sampler")
        facts = {"estimate": True, "difference": self.sampler is None, "num_data": len(self.prior)}
        facts |= {name: getattr(self, name) for name in names}
        return text.jsonable(facts | {"terms": self._summaries(self.num_strata)})

    def plot(
        self, path: PathLike | None = None, *, ax: Axes | None = None, label: str = ""
    ) -> Axes:
        """Draw the steps' terms against the noise level, with a band of two standard errors.

        Each is divided by its width on the log axis, so the area under the curve is their sum.

        Args:
            path: a file to save the figure in.
            ax: matplotlib axes to draw on, in place of new ones.
            label: what the legend calls this curve.

        Returns:
            The axes.
        """
        bands = [b for b in self._summaries(_PLOTTED_BANDS)[:-1] if b["noise_level"] < math.inf]
        names = ("noise_level", "bits_per_dim", "standard_error")
        ends, bits, errors = (np.array([band[name] for band in bands]) for name in names)
        heights, spread = np.array([bits[1:], 2 * errors[1:]]) / np.diff(np.log10(ends))
        drawn = bits[1:].sum()
        parts = f"these steps {drawn:z.4f}, other terms {float(self.bits_per_dim) - drawn:z.4f}"
        label = f"{label} {self._headline()}:\n{parts}".strip()
        with plot_axes(path, ax, 6.5, 4) as ax:
            line = ax.stairs(heights, ends, baseline=None, linewidth=1.5, label=label)
            style = {"color": line.get_edgecolor(), "alpha": 0.25, "linewidth": 0}
            band = ax.stairs(heights + spread, ends, baseline=heights - spread, fill=True, **style)
            band.sticky_edges.y.clear()  # or the axes would end at the band's edge
            ax.axhline(0, color="grey", linewidth=0.8)
            ax.set(xscale="log", xlabel="noise level √((1 − ᾱ)/ᾱ)", title=self._title)
            ax.set_ylabel("bits a dimension, per decade of noise")
            ax.legend(fontsize="small")
        return ax

    @property
    def _title(self) -> str:
        name = "Variational bound" if self.sampler else "Difference of variational bounds"
        return f"{name} (estimate)"

    def _headline(self) -> str:
        return f"{_with_error(self.bits_per_dim, self.standard_error)} bits a dimension"

    def __repr__(self) -> str:
        if is_tracer(self) or np.ndim(self.prior) != 1:
            return f"VariationalBound(prior={self.prior!r}, decoder={self.decoder!r}, ...)"
        rows = [["term", "noise level up to", "bits a dimension"]]
        for row in self._summaries(_PRINTED_BANDS):
            term, first, last, noise, *amount = row.values()
            steps = f"step {first}" if first == last else f"steps {first} to {last}"
            rows.append([steps if term == "step" else term, f"{noise:.3g}", _with_error(*amount)])
        heading = f"{self._title}: {self._headline()}, n = {len(self.prior):,}"
        error = "± is one standard error over rows, which should be held out. It is no guarantee."
        mass = f"the probability of each value's nearest of {self.levels} levels"
        target = mass if self.levels else "the density in the data's units"
        meaning = (
            f"It bounds −log₂ of {target}, with a Gaussian decoder. Under one schedule lower is "
            "better, but need not mean better samples.\n"
            f"Network calls a row: {self.num_strata + 1:,}. Sampler: {self.sampler}."
        )
        worse = "Where a term is above 0, the first model is worse."
        return "\n".join([heading, text.table(rows), error, meaning if self.sampler else worse])


def _with_error(value: Any, error: Any) -> str:
    """Round a value to the second digit of its error, or to six decimals."""
    decimals = max(1 - math.floor(math.log10(error)), 0) if 1e-5 < error < math.inf else 6
    return f"{float(value):.{decimals}f} ± {float(error):.{decimals}f}"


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
    sampler = Sampler(model, schedule, precision, Execution(block_size, mesh, progress))
    domain, last = sampler.model.domain, schedule.num_steps
    noiseless = not is_tracer(schedule) and not np.asarray(schedule.sigmas)[1:].all()
    if schedule.settings.kind != "ddpm" or last < 2 or noiseless:
        raise ValueError(
            "the variational bound needs a DDPM schedule of at least 2 steps, each with noise but "
            f"the last, got {schedule}; for DDIM, pass the DDPM schedule of the same betas"
        )
    if levels is not None:
        levels = check_count("levels", levels, _MAX_LEVELS, minimum=2)
        if not isinstance(domain, Box) or not domain.half_widths.all():
            raise ValueError(
                f"levels needs a Box with some width in every column, got {domain}; without "
                "levels, the bound is on a density"
            )
    num_strata = last - 1 if num_steps is None else check_count("num_steps", num_steps, last - 1)
    terms = _Terms(stream(key, "variational bound"), num_strata, levels)
    rows = rows_to_denoise(sampler.model, x, condition)
    check_size("the table of terms", (len(rows[0]), last))
    job = sampler.job("Variational bound", _block, terms, len(rows[0]), num_strata + 1, rows=rows)
    require_finite(outputs := collect(job, sampler.execution), "a term of the variational bound")
    prior, steps, decoder, pairing = map(jnp.asarray, outputs)
    noise = as_result(_noise_levels(schedule.one_minus_alpha_bar, schedule.alpha_bar))
    settings = domain.size, levels, num_strata, sampler.record
    return VariationalBound(prior, steps, decoder, pairing, noise, *settings)


def _block(shared: tuple[Chain, _Terms], index: jax.Array, rows: Rows) -> tuple[jax.Array, ...]:
    chain, terms = shared[0].given(rows[1]), shared[1]
    model, schedule = chain.model, chain.schedule
    keys, x_0 = keys_at(terms.noise, index), unit_scale(model, rows[0])
    # The decoder's step is a stratum of its own, so that the network is compiled once.
    starts = np.r_[1, strata_starts(schedule.num_steps, terms.num_strata)].astype(np.int32)
    drawn = terms.num_strata < schedule.num_steps - 1

    def advance(_: jax.Array, stratum: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, tuple]:
        t, step, x_t = _noised(schedule, keys, x_0, stratum, drawn)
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
    schedule: Schedule, keys: jax.Array, x_0: jax.Array, stratum: tuple, drawn: bool
) -> tuple[jax.Array, Schedule, jax.Array]:
    """Return a step of the stratum, its entries and x_t. One step for all rows is the quicker."""
    start, size = stratum
    t = start + step_below(keys, schedule.num_steps + start, size) if drawn else start
    step = schedule.at(t - 1)
    return t, step, step.noised(x_0, normal_at(keys, start, x_0.shape[1:]))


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
