"""Theorem 3.1 for a model and its held-out data, and its result."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import chex
import jax
import numpy as np
from flax import struct
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from jaxbound.data.rows import as_table
from jaxbound.diffusion.model import Model, Params, centered, unit_scale
from jaxbound.diffusion.sampling import SamplerRecord
from jaxbound.diffusion.schedule import Schedule
from jaxbound.diffusion.training_record import refuse_training_data
from jaxbound.runtime import text
from jaxbound.runtime.checks import MAX_DRAWS, check_choice, check_count, is_tracer
from jaxbound.runtime.files import PathLike
from jaxbound.runtime.progress import Progress
from jaxbound.runtime.streams import Seed
from jaxbound.stats.budget import Share
from jaxbound.theorem import chains, terms
from jaxbound.theorem.expectations import (
    METHODS,
    Expectation,
    as_result,
    expected_initial_distance,
    expected_noise_distance,
    formula,
    kl_at,
)
from jaxbound.theorem.terms import Terms, log_inverse_delta, safe_log

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# The fraction of δ for each claim behind the guarantee. docs/theorem.md has the proof.
_FRACTIONS = {"reconstruction loss": 0.1, "Lemma 3.2": 0.9}
_HELD_OUT = (
    "Theorem 3.1 holds for held-out rows only, so pass those, or use certify with seen=True, "
    "which allows training rows"
)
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
        count, parts = self.num_lambdas, _FRACTIONS.items()
        return tuple(Share(claim, part * self.delta, count) for claim, part in parts)

    def __float__(self) -> float:
        if np.ndim(self.value):
            raise TypeError(f"this bound holds values of shape {self.value.shape}; use .value")
        return float(self.value)

    def to_dict(self) -> dict[str, Any]:
        """Return strict JSON values: a figure that overflows is ``None``, beside its logarithm."""
        shares = text.jsonable(self.shares)
        return text.fields_dict(self, without=["lipschitz"]) | {"shares": shares}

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
        rows += [[name, *_from_logs(logs)] for name, logs in vars(self.log_terms).items()]
        rows.append(["value (equation 8)", *_from_logs(self.log_value)])
        rows.append(["guarantee", *map(text.round_up, np.ravel(self.guarantee))])
        heading = f"Theorem 3.1: n = {self.num_data:,}, diameter {text.nearest(self.diameter)}"
        return "\n".join([heading, text.table(rows), *_notes(self)])


def _notes(bound: Bound) -> list[str]:
    deltas, several = ", ".join(f"{delta:.6g}" for delta in np.unique(bound.delta)), ""
    if np.size(bound.guarantee) > bound.num_lambdas:  # stacked by vmap
        several = " Each mapped call spends all its δ, so the smallest is no guarantee."
    elif bound.num_lambdas > 1:
        several = f" All {bound.num_lambdas} hold together, so the smallest may be taken."
    notes = [
        "guarantee: W1 between the data's distribution and the model's is at most this, with "
        f"probability at least 1 − δ, δ = {deltas}; it needs no Lipschitz constant.{several}",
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
    sampler = chains.covered_sampler(params, schedule, precision, block_size, mesh, progress)
    model, (lam, delta) = sampler.model, _checked(lam, delta)
    check_choice("expectations", expectations, METHODS)
    check_count("num_mc_samples", num_mc_samples, MAX_DRAWS, minimum=2)
    num_lambdas = 1 if lam is None else np.size(lam)
    chain_delta, lemma_delta = divide_delta(delta, num_lambdas)
    if not is_tracer(data):
        data = as_table("data", data).arranged(model.columns).inside(model.domain)
        refuse_training_data(model, np.asarray(data), _HELD_OUT)
    rows = centered(model, data)
    n, dimension, diameter = len(rows), model.domain.size, model.domain.diameter

    # What the theorem is stated in: K_t, σ_t, q(x_T | x_0), the loss and two expected norms.
    source, constants = "supplied", lipschitz
    if constants is None or isinstance(constants, str):
        default = "posterior" if schedule.settings.kind == "ddpm" else "sampled"
        source = default if constants is None else constants
        options: Any = {"num_trajectories": num_trajectories, "precision": precision}
        options |= vars(sampler.execution)
        sources = {
            "posterior": lambda: chains.posterior_lipschitz(schedule),
            "sampled": lambda: chains.sampled_lipschitz(key, model, schedule, **options),
            "spectral": lambda: chains.spectral_lipschitz(model, schedule),
        }
        check_choice("lipschitz", source, sources)
        constants = sources[source]()
    log_lipschitz = terms.log_constants(constants, schedule.num_steps)
    q: tuple[Any, Any] = _last_marginal(schedule.alpha_bar, schedule.one_minus_alpha_bar)
    x, sigmas = unit_scale(model, rows), _with_first_scaled(schedule.sigmas, model.scale.max())
    loss = chains.mean_loss(key, sampler, rows, num_chains)
    draws: Any = {"key": key, "num_samples": num_mc_samples, "mesh": mesh}
    initial = expected_initial_distance(x, *q, expectations, **draws)
    noise = expected_noise_distance(dimension, expectations, **draws)
    lam = data_free_lambda(model, q, n, lemma_delta) if lam is None else lam

    # Equation 8. The products of the K_t overflow easily, so their terms come as logarithms.
    summed = _summed(
        terms.reconstruction_term(loss),
        terms.prior_matching_term(x, *q, lam, delta),
        terms.diameter_term(diameter, n, lam),
        terms.initial_gap_term(constants, x, *q, initial, log=True),
        terms.step_noise_term(constants, sigmas, dimension, noise, log=True),
    )
    lemma = terms.lemma_3_2(loss, x, *q, diameter, lam, lemma_delta)
    error = chain_error(diameter, n * num_chains, chain_delta)
    if is_tracer(data):  # the rows arrive in float32, which has moved each by up to half a step
        error += model.domain.float32_spacing / 2
    return Bound(
        **jax.tree.map(as_result, summed),
        guarantee=as_result(_capped_sum(lemma, error, diameter)),
        lam=as_result(lam),
        delta=delta,
        lipschitz=as_result(terms.exp(log_lipschitz)),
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


def divide_delta(delta: chex.Numeric, num_lambdas: int) -> list[chex.Numeric]:
    """Return the δ of each claim behind the guarantee, for one λ."""
    if not is_tracer(delta) and delta < 1e-290:
        raise ValueError(f"delta is too small to divide among the claims, got {delta:g}")
    return [part * delta / num_lambdas for part in _FRACTIONS.values()]


def chain_error(diameter: float, num_chains_in_all: int, delta: chex.Numeric) -> chex.Numeric:
    """Bound how far a mean of that many distances falls below its expectation (Hoeffding)."""
    return diameter * (log_inverse_delta(delta) / (2.0 * num_chains_in_all)) ** 0.5


def data_free_lambda(model: Model, marginal: tuple, n: int, delta: chex.Numeric) -> jax.Array:
    """Return a good λ, from the least and the most that the KL sum can be in the domain."""
    domain = model.domain
    squared_norms = np.square(domain.norm_range(model.shift, model.scale))
    kl = kl_at(squared_norms, float(domain.size), *marginal)
    low, high = n * kl + log_inverse_delta(delta)
    return as_result((8.0 * n * low**0.5 * high**0.5) ** 0.5 / domain.diameter)


def _checked(lam: ArrayLike | None, delta: chex.Numeric) -> tuple[chex.Array | None, chex.Numeric]:
    lams, delta = None if lam is None else terms.checked_lam(lam), terms.checked_delta(delta)
    if lams is not None and (lams.ndim > 1 or lams.size == 0):
        raise ValueError(f"lam must be a number, None or a 1-D array, got shape {lams.shape}")
    if np.ndim(delta):
        raise ValueError(f"delta must be one number, got shape {np.shape(delta)}")
    return lams, delta if is_tracer(delta) else np.float64(delta)


_last_marginal = formula(lambda xp, signal, noise: (xp.sqrt(signal[-1]), noise[-1]))
_with_first_scaled = formula(lambda xp, values, scale: xp.append(scale * values[:1], values[1:]))
_capped_sum = formula(lambda xp, first, second, cap: xp.minimum(first + second, cap))


@formula
def _summed(xp: Any, *five: Any) -> dict[str, Any]:
    """Return the sum and the terms, each also as logarithms, from three terms and two logs."""
    plain, logged = five[:3], five[3:]
    values = xp.stack(xp.broadcast_arrays(*plain, *map(xp.exp, logged)))
    logs = xp.stack(xp.broadcast_arrays(*map(safe_log, plain), *logged))
    sums = {"value": values.sum(axis=0), "log_value": terms.log_sum(logs)}
    return sums | {"terms": Terms(*values), "log_terms": Terms(*logs)}
