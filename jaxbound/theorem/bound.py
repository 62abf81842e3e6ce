"""Theorem 3.1 for a model and its held-out data, and its result."""

from __future__ import annotations

import dataclasses
from fractions import Fraction
from typing import TYPE_CHECKING, Any, NamedTuple

import chex
import jax
import numpy as np
from flax import struct
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from jaxbound.diffusion.model import Model, Params, unit_scale
from jaxbound.diffusion.sampling import Sampler, SamplerRecord
from jaxbound.diffusion.schedule import Schedule
from jaxbound.runtime import text
from jaxbound.runtime.checks import MAX_DRAWS, check_choice, check_count, is_tracer
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.files import PathLike
from jaxbound.runtime.progress import Progress
from jaxbound.runtime.streams import Seed
from jaxbound.runtime.text import fields_dict, jsonable
from jaxbound.stats.budget import Budget, Share
from jaxbound.theorem.expectations import (
    METHODS,
    Expectation,
    as_result,
    expected_initial_distance,
    expected_noise_distance,
    formula,
    kl_at,
)
from jaxbound.theorem.lipschitz import chosen_constants
from jaxbound.theorem.reconstruction import (
    chain_count,
    covered_model,
    held_out_rows,
    mean_loss,
)
from jaxbound.theorem.terms import (
    Terms,
    checked_delta,
    checked_lam,
    diameter_term,
    exp,
    initial_gap_term,
    lemma_3_2,
    log_constants,
    log_inverse_delta,
    log_sum,
    prior_matching_term,
    reconstruction_term,
    safe_log,
    step_noise_term,
)

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_CHAIN_SHARE = Fraction(1, 10)
_STAND_IN = 0.5  # a power of two, so that scaling its shares adds no rounding

_LIPSCHITZ_NOTES = {
    "posterior": "posterior, the paper's K′_t: no property of the network, and K′_1 = 0 erases "
    "every product of them",
    "sampled": "sampled Jacobian norms: estimates, so the last two terms may be too small",
    "spectral": "spectral norms of the weights: proved upper bounds, in exact arithmetic",
    "supplied": "supplied by the caller, and not checked against the network",
}


@struct.dataclass
class Bound:
    """The result of :func:`theorem_3_1`: equation 8 and its guarantee, in the data's units.

    With an array of λ, the values, the terms and the guarantee have one entry for each.

    Attributes:
        value: equation 8, as the paper computes it. It is no guarantee.
        terms: its five summands.
        log_value, log_terms: their logarithms, which stay finite where float32 overflows.
        guarantee: W1 between the data's distribution and the model's is at most this, with
            probability at least 1 − δ, for any network. It rests on Lemma 3.2.
        lam, delta: the λ and δ that were used.
        lipschitz: the K_1..K_T that were used, from ``lipschitz_source``.
        initial_distance, noise_distance: the two expected norms, at unit scale.
        diameter: the domain's.
        num_data, num_chains: the rows, and the reconstructions of each.
        sampler: the settings of the sampler that the bound is about.
        num_lambdas: how many values of λ divide δ among them.
    """

    value: jax.Array
    log_value: jax.Array
    terms: Terms
    log_terms: Terms
    guarantee: jax.Array
    lam: jax.Array
    delta: chex.Numeric
    lipschitz: jax.Array
    initial_distance: Expectation
    noise_distance: Expectation
    lipschitz_source: str = struct.field(pytree_node=False)
    diameter: float = struct.field(pytree_node=False)
    num_data: int = struct.field(pytree_node=False)
    num_chains: int = struct.field(pytree_node=False)
    sampler: SamplerRecord = struct.field(pytree_node=False)
    num_lambdas: int = struct.field(pytree_node=False, default=1)

    @property
    def shares(self) -> tuple[Share, ...]:
        """What the guarantee spent δ on."""
        return divide_delta(self.delta, self.num_lambdas).shares

    def __float__(self) -> float:
        if np.ndim(self.value):
            raise TypeError(f"this bound holds values of shape {self.value.shape}; use .value")
        return float(self.value)

    def to_dict(self) -> dict[str, Any]:
        """Return strict JSON values: a figure that overflows is ``None``, beside its logarithm."""
        return fields_dict(self, without=["lipschitz"]) | {"shares": jsonable(self.shares)}

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each λ, with the five terms, the value and the guarantee."""
        columns = {"lam": self.lam, **vars(self.terms), "value": self.value}
        columns |= {"log_value": self.log_value, "guarantee": self.guarantee}
        rows = zip(*map(np.ravel, columns.values()), strict=True)
        return text.frame_of([dict(zip(columns, map(float, row), strict=True)) for row in rows])

    def plot(self, path: PathLike | None = None, *, ax: Axes | None = None) -> Axes:
        """Draw a stack of the five terms for each λ, with its guarantee and the diameter.

        Args:
            path: a file to save the figure in.
            ax: matplotlib axes to draw on, in place of new ones.

        Returns:
            The axes. They end at four diameters, and each stack is labelled with its value.
        """
        from jaxbound.runtime.plots import plot_axes  # the theorem itself loads few modules

        places, top = np.arange(np.size(self.value)), 4 * self.diameter
        with plot_axes(path, ax, 7, 4) as ax:
            bottom = np.zeros(len(places))
            for name, term in vars(self.terms).items():
                height = np.minimum(np.ravel(term), top - bottom)
                bars = ax.bar(places, height, 0.6, bottom, label=name)
                bottom = bottom + height
            ax.bar_label(bars, _from_logs(self.log_value), padding=8)
            ax.plot(places, np.ravel(self.guarantee), "k_", markersize=20, label="guarantee")
            ax.axhline(self.diameter, color="grey", linestyle=":", label="the domain's diameter")
            ax.set_xticks(places, list(map(text.nearest, np.ravel(self.lam))))
            ax.set(xlabel="λ", ylabel="upper bound on W1", title="Theorem 3.1, equation 8")
            highest = np.nanmax([self.diameter, *bottom])
            ax.set(xlim=(-0.8, len(places) - 0.2), ylim=(0, 1.12 * highest))
            ax.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
        return ax

    def __repr__(self) -> str:
        if is_tracer(self) or not hasattr(self.value, "shape"):
            return f"Bound(value={self.value!r}, guarantee={self.guarantee!r})"
        rows = [["λ", *map(text.nearest, np.ravel(self.lam))]]
        for field in dataclasses.fields(self.log_terms):
            rows.append([field.name, *_from_logs(getattr(self.log_terms, field.name))])
        rows.append(["value (equation 8)", *_from_logs(self.log_value)])
        rows.append(["guarantee", *map(text.round_up, np.ravel(self.guarantee))])
        heading = f"Theorem 3.1: n = {self.num_data:,}, diameter {text.nearest(self.diameter)}"
        return "\n".join([heading, text.table(rows), *_notes(self)])


def _notes(bound: Bound) -> list[str]:
    notes = [
        _guarantee_sentence(bound),
        "This assumes that the rows are independent draws from a distribution within the domain, "
        "and that the model, the domain and λ were chosen without them.",
        "value: the paper's formula, which is no guarantee, since its first term is an estimate.",
        f"Lipschitz constants: {_LIPSCHITZ_NOTES[bound.lipschitz_source]}.",
        f"Expected norms: {bound.noise_distance.method.replace('_', ' ')}. "
        f"Chains per row: {bound.num_chains:,}. Sampler: {bound.sampler}.",
    ]
    if np.any(bound.value > bound.diameter):
        notes.append("A value above exceeds the diameter, which W1 never does: it is vacuous.")
    if np.any(bound.guarantee >= np.float32(bound.diameter)):
        notes.append("A guarantee above is capped at the diameter, which holds for any model.")
    return [*notes, "This bound cannot rank models; certify can."]


def _guarantee_sentence(bound: Bound) -> str:
    deltas = ", ".join(f"{delta:.6g}" for delta in np.unique(bound.delta))
    sentence = (
        "guarantee: W1 between the data's distribution and the model's is at most this, with "
        f"probability at least 1 − δ, δ = {deltas}; it needs no Lipschitz constant."
    )
    if np.size(bound.guarantee) > bound.num_lambdas:  # stacked by vmap
        return f"{sentence} Each mapped call spends all its δ, so the smallest is no guarantee."
    if bound.num_lambdas > 1:
        return f"{sentence} All {bound.num_lambdas} hold together, so the smallest may be taken."
    return sentence


def _from_logs(logs: jax.Array) -> list[str]:
    return [text.from_log(float(value)) for value in np.ravel(logs)]


def theorem_3_1(
    params: Params,
    schedule: Schedule,
    data: ArrayLike,
    lam: ArrayLike | None,
    delta: chex.Numeric,
    *,
    key: Seed = None,
    lipschitz: str | ArrayLike | None = None,
    expectations: str = "exact",
    num_mc_samples: int = 10**6,
    num_chains: int = 1,
    num_trajectories: int = 256,
    precision: str = "highest",
    block_size: int | None = None,
    mesh: Mesh | None = None,
    progress: Progress | None = None,
) -> Bound:
    """Bound W1 between the data and a model by Theorem 3.1 of Mbacke and Rivasplata (2024).

    The result's ``value`` is equation 8. Its ``guarantee`` holds with probability at least 1 − δ
    for any network, if the rows are i.i.d. from a distribution within the domain, and independent
    of the model, the domain, λ and the key.

    Args:
        params: a :class:`Model`, or the Flax variables of :class:`MLP`.
        schedule: the sampler's steps.
        data: held-out rows, in their own units.
        lam: λ > 0; ``None`` for a good choice that needs no data; or a 1-D array of G values, in
            which case each guarantee uses δ/G so that the smallest may be taken. Under ``vmap``
            each λ spends the whole δ, so the smallest of those is no guarantee.
        delta: the probability with which the guarantee may fail.
        key: a JAX key or an integer seed; 0 by default.
        lipschitz: ``"posterior"``, ``"sampled"``, ``"spectral"`` or an array K_1..K_T. The default
            is ``"posterior"``; DDIM has no such constants, and its default is ``"sampled"``.
        expectations: ``"exact"``, ``"monte_carlo"`` or ``"jensen"`` (the paper's §3.3).
        num_mc_samples: the draws for each Monte Carlo expectation.
        num_chains: reconstructions of each row.
        num_trajectories: how many are searched for sampled constants.
        precision, block_size, mesh, progress: as for :func:`sample`.

    Returns:
        The :class:`Bound`. Under a JAX transformation, a bad value makes it NaN.

    Raises:
        ValueError: for a conditional model or one of a typed table, for rows that are outside the
            domain or that the model is known to have been trained on, and for a bad option.

    >>> import jaxbound as jb
    >>> collapsed = jb.Model(lambda w, x, t: 0 * x, None, jb.Box(-1, 1, shape=(1,)),
    ...                      prediction="sample")
    >>> bound = theorem_3_1(collapsed, jb.linear_schedule(), [[-1], [1]] * 500, 100.0, 0.05)
    >>> float(bound.terms.reconstruction), round(float(bound), 2)
    (1.0, 1.08)
    """
    model = covered_model(params)
    sampler = Sampler(model, schedule, precision, Execution(block_size, mesh, progress))
    lam, delta = _checked(lam, delta, expectations, num_mc_samples)
    num_lambdas = 1 if lam is None else np.size(lam)
    spent = divide_delta(delta, num_lambdas)
    rows = held_out_rows(model, data)
    n, dimension, diameter = len(rows), model.domain.size, model.domain.diameter
    error = chain_error(diameter, chain_count(n, num_chains), spent.chains)

    # What the theorem is stated in: K_t, σ_t, q(x_T | x_0), the loss and two expected norms.
    source, constants = chosen_constants(lipschitz, key, sampler, num_trajectories)
    log_lipschitz = log_constants(constants, schedule.num_steps)
    x = unit_scale(model, rows)
    q, sigmas = last_marginal(schedule), _with_first_scaled(schedule.sigmas, model.scale.max())
    loss = mean_loss(key, sampler, rows, num_chains)
    initial = expected_initial_distance(
        x, *q, expectations, key=key, num_samples=num_mc_samples, mesh=mesh
    )
    noise = expected_noise_distance(
        dimension, expectations, key=key, num_samples=num_mc_samples, mesh=mesh
    )
    if lam is None:
        lam = data_free_lambda(model, schedule, n, spent.lemma)

    # Equation 8. The products of the K_t overflow easily, so their terms come as logarithms.
    summed = _summed(
        reconstruction_term(loss),
        prior_matching_term(x, *q, lam, delta),
        diameter_term(diameter, n, lam),
        initial_gap_term(constants, x, *q, initial, log=True),
        step_noise_term(constants, sigmas, dimension, noise, log=True),
    )
    value, log_value, terms, log_terms = jax.tree.map(as_result, summed)

    # Traced rows arrive in float32, which has moved each by up to half a step of its grid.
    rounding = model.domain.float32_spacing / 2 if is_tracer(data) else 0.0
    lemma = lemma_3_2(loss, x, *q, diameter, lam, spent.lemma)
    return Bound(
        value=value,
        log_value=log_value,
        terms=terms,
        log_terms=log_terms,
        guarantee=as_result(_capped_sum(lemma, error + rounding, diameter)),
        lam=as_result(lam),
        delta=delta,
        lipschitz=as_result(exp(log_lipschitz)),
        initial_distance=initial,
        noise_distance=noise,
        lipschitz_source=source,
        diameter=diameter,
        num_data=n,
        num_chains=num_chains,
        sampler=sampler.record,
        num_lambdas=num_lambdas,
    )


def special_case_bound(
    params: Params,
    schedule: Schedule,
    data: ArrayLike,
    lam: ArrayLike | None,
    delta: chex.Numeric,
    **options: Any,
) -> Bound:
    """Bound W1 by the special case that ends the paper's §3.3, which uses Jensen's inequality.

    Args:
        params, schedule, data, lam, delta: as for :func:`theorem_3_1`.
        options: its keyword options, except ``expectations``.

    Returns:
        The :class:`Bound` of :func:`theorem_3_1` with ``expectations="jensen"``.

    Raises:
        ValueError: as :func:`theorem_3_1` does.
    """
    return theorem_3_1(params, schedule, data, lam, delta, expectations="jensen", **options)


class DeltaParts(NamedTuple):
    """The δ of each claim behind the guarantee, for one λ. docs/theorem.md has the proof."""

    chains: chex.Numeric  # the reconstruction term is estimated from finitely many chains
    lemma: chex.Numeric  # Lemma 3.2
    shares: tuple[Share, ...]


def divide_delta(delta: chex.Numeric, num_lambdas: int) -> DeltaParts:
    """Divide δ between the two claims, and among the values of λ."""
    # A budget holds one known number, so a traced or stacked δ scales a stand-in's shares.
    known = isinstance(delta, float)
    budget = Budget(delta if known else _STAND_IN)
    factor = 1.0 if known else delta / _STAND_IN
    chains = budget.part("reconstruction loss", _CHAIN_SHARE).spend(num_lambdas)
    lemma = budget.part("Lemma 3.2", 1 - _CHAIN_SHARE).spend(num_lambdas)
    shares = (dataclasses.replace(share, delta=factor * share.delta) for share in budget.shares)
    return DeltaParts(factor * chains, factor * lemma, tuple(shares))


def chain_error(diameter: float, num_chains_in_all: int, delta: chex.Numeric) -> chex.Numeric:
    """Bound how far a mean of that many distances falls below its expectation (Hoeffding)."""
    return diameter * (log_inverse_delta(delta) / (2.0 * num_chains_in_all)) ** 0.5


def data_free_lambda(model: Model, schedule: Schedule, n: int, delta: chex.Numeric) -> jax.Array:
    """Return a good λ, from the least and the most that the KL sum can be in the domain."""
    domain = model.domain
    squared_norms = np.square(domain.norm_range(model.shift, model.scale))
    kl = kl_at(squared_norms, float(domain.size), *last_marginal(schedule))
    low, high = n * kl + log_inverse_delta(delta)
    return as_result((8.0 * n * low**0.5 * high**0.5) ** 0.5 / domain.diameter)


def _checked(
    lam: ArrayLike | None, delta: chex.Numeric, expectations: str, num_mc_samples: int
) -> tuple[chex.Array | None, chex.Numeric]:
    lams, delta = None if lam is None else checked_lam(lam), checked_delta(delta)
    if lams is not None and (lams.ndim > 1 or lams.size == 0):
        raise ValueError(f"lam must be a number, None or a 1-D array, got shape {lams.shape}")
    if np.ndim(delta):
        raise ValueError(f"delta must be one number, got shape {np.shape(delta)}")
    check_choice("expectations", expectations, METHODS)
    check_count("num_mc_samples", num_mc_samples, MAX_DRAWS, minimum=2)
    return lams, delta if is_tracer(delta) else np.float64(delta)


def last_marginal(schedule: Schedule) -> tuple[chex.Numeric, chex.Numeric]:
    """Return ``forward_marginal(schedule)``, in NumPy if the schedule is known."""
    return _last_marginal(schedule.alpha_bar, schedule.one_minus_alpha_bar)


_last_marginal = formula(lambda xp, signal, noise: (xp.sqrt(signal[-1]), noise[-1]))
_with_first_scaled = formula(lambda xp, values, scale: xp.append(scale * values[:1], values[1:]))
_capped_sum = formula(lambda xp, first, second, cap: xp.minimum(first + second, cap))


@formula
def _summed(xp: Any, *five: Any) -> tuple[Any, Any, Terms, Terms]:
    """Return the sum and the terms, each also as logarithms, from three terms and two logs."""
    plain, logged = five[:3], five[3:]
    terms = xp.stack(xp.broadcast_arrays(*plain, *map(xp.exp, logged)))
    logs = xp.stack(xp.broadcast_arrays(*map(safe_log, plain), *logged))
    return terms.sum(axis=0), log_sum(logs), Terms(*terms), Terms(*logs)
