"""The variational bound's result: its sums, its paired difference, its text and its figure."""

from __future__ import annotations

import dataclasses
import math
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxbound.diffusion.sampling import SamplerRecord
from jaxbound.runtime import text
from jaxbound.runtime.checks import is_tracer
from jaxbound.runtime.files import PathLike
from jaxbound.runtime.plots import plot_axes

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_PRINTED_BANDS, _PLOTTED_BANDS = 8, 100
_SAME = 1e-4  # above float32's rounding, and far below what another key or row changes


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
        rows = self._summaries(_PLOTTED_BANDS)[:-1]
        names = ("noise_level", "bits_per_dim", "standard_error")
        ends, bits, errors = (np.array([row[name] for row in rows]) for name in names)
        middles, decades = np.sqrt(ends[1:] * ends[:-1]), np.diff(np.log10(ends))
        heights, spread = bits[1:] / decades, 2 * errors[1:] / decades
        with plot_axes(path, ax, 6.5, 4) as ax:
            (line,) = ax.plot(middles, heights, ".-", label=f"{label} {self._headline()}".strip())
            style = {"color": line.get_color(), "alpha": 0.25, "linewidth": 0}
            ax.fill_between(middles, heights - spread, heights + spread, **style)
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
        return "\n".join([heading, text.table(rows), *self._notes()])

    def _notes(self) -> list[str]:
        notes = ["± is one standard error over rows, which should be held out. It is no guarantee."]
        if self.sampler is None:
            return [*notes, "Where a term is above 0, the first model is worse."]
        mass = f"the probability of each value's nearest of {self.levels} levels"
        target = mass if self.levels else "the density in the data's units"
        notes.append(
            f"It bounds −log₂ of {target}, with a Gaussian decoder. Lower is better, but need not "
            "mean better samples."
        )
        return [*notes, f"Network calls a row: {self.num_strata + 1:,}. Sampler: {self.sampler}."]


def _with_error(value: Any, error: Any) -> str:
    """Round a value to the second digit of its error, or to six decimals."""
    decimals = max(1 - math.floor(math.log10(error)), 0) if 1e-5 < error < math.inf else 6
    return f"{float(value):.{decimals}f} ± {float(error):.{decimals}f}"
