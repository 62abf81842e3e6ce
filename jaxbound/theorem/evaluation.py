"""Theorem 3.1 for a model and its held-out data."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from jaxbound.diffusion.forward import forward_marginal
from jaxbound.diffusion.model import Params
from jaxbound.diffusion.sampler import Sampler
from jaxbound.diffusion.schedule import Schedule
from jaxbound.runtime.checks import check_choice, check_count, is_tracer
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.limits import MAX_DRAWS
from jaxbound.runtime.progress import Progress
from jaxbound.runtime.streams import Seed
from jaxbound.theorem.bound import Bound
from jaxbound.theorem.expectations import (
    METHODS,
    expected_initial_distance,
    expected_noise_distance,
)
from jaxbound.theorem.guarantee import chain_error, data_free_lambda, divide_delta
from jaxbound.theorem.lipschitz import chosen_constants
from jaxbound.theorem.reconstruction import centered, chain_count, mean_loss, unit_scale
from jaxbound.theorem.scope import covered_model, held_out_rows
from jaxbound.theorem.terms import (
    Terms,
    checked_delta,
    checked_lam,
    diameter_term,
    initial_gap_term,
    lemma_3_2,
    log_constants,
    log_sum,
    prior_matching_term,
    reconstruction_term,
    safe_log,
    step_noise_term,
)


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
    """Bound W1(data's law, model's law) by Theorem 3.1 of Mbacke and Rivasplata (2024).

    The result's ``value`` is equation 8. Its ``guarantee`` holds with probability at least 1 − δ
    for any network, if the rows are i.i.d. from a law within the domain, and independent of the
    model, the domain, λ and the key.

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
        num_chains: reconstructions of each data point.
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
    rows = centered(model, held_out_rows(model, data))
    n, dimension, diameter = len(rows), model.domain.size, model.domain.diameter
    error = chain_error(diameter, chain_count(n, num_chains), spent.chains)

    # What the theorem is stated in: K_t, σ_t, q(x_T | x_0), the loss and two expected norms.
    source, constants = chosen_constants(lipschitz, key, sampler, num_trajectories)
    log_lipschitz = log_constants(constants, schedule.num_steps)
    x = unit_scale(model, rows)
    q: tuple[jax.Array, jax.Array]
    q, sigmas = _noise_of(schedule, float(model.scale.max()))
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
    value, log_value, terms, log_terms = _summed(
        reconstruction_term(loss),
        prior_matching_term(x, *q, lam, delta),
        diameter_term(diameter, n, lam),
        initial_gap_term(constants, x, *q, initial, log=True),
        step_noise_term(constants, sigmas, dimension, noise, log=True),
    )

    # Traced rows arrive in float32, which has moved each by up to half a step of its grid.
    rounding = model.domain.float32_spacing / 2 if is_tracer(data) else 0.0
    uncapped = lemma_3_2(loss, x, *q, diameter, lam, spent.lemma) + (error + rounding)
    return Bound(
        value=value,
        log_value=log_value,
        terms=terms,
        log_terms=log_terms,
        guarantee=jnp.minimum(np.float32(diameter), uncapped),
        lam=jnp.asarray(lam),
        delta=delta,
        lipschitz=jnp.exp(log_lipschitz),
        initial_distance=initial,
        noise_distance=noise,
        lipschitz_source=source,
        diameter=diameter,
        num_data=n,
        num_chains=num_chains,
        sampler=sampler.record,
        num_lambdas=num_lambdas,
    )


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


@jax.jit
def _noise_of(schedule: Schedule, scale: float) -> tuple[tuple[jax.Array, jax.Array], jax.Array]:
    """The mean scale and variance of q(x_T | x_0), and the σ_t, with σ_1 in the data's units."""
    return forward_marginal(schedule), schedule.sigmas.at[0].multiply(scale)


@jax.jit
def _summed(*five: jax.Array) -> tuple[jax.Array, jax.Array, Terms, Terms]:
    """The sum and the terms, each also as logarithms, from three terms and two logarithms."""
    plain, logged = five[:3], five[3:]
    terms = jnp.stack(jnp.broadcast_arrays(*plain, *map(jnp.exp, logged)))
    logs = jnp.stack(jnp.broadcast_arrays(*map(safe_log, plain), *logged))
    return terms.sum(axis=0), log_sum(logs), Terms(*terms), Terms(*logs)


def special_case_bound(
    params: Params,
    schedule: Schedule,
    data: ArrayLike,
    lam: ArrayLike | None,
    delta: chex.Numeric,
    *,
    key: Seed = None,
    lipschitz: str | ArrayLike | None = None,
    num_mc_samples: int = 10**6,
    num_chains: int = 1,
    num_trajectories: int = 256,
    precision: str = "highest",
    block_size: int | None = None,
    mesh: Mesh | None = None,
    progress: Progress | None = None,
) -> Bound:
    """Bound W1 by the special case that ends the paper's §3.3, which uses Jensen's inequality.

    Args:
        params, schedule, data, lam, delta, key, lipschitz, num_chains, num_trajectories,
            precision, block_size, mesh, progress: as for :func:`theorem_3_1`.
        num_mc_samples: has no effect, since no expectation is sampled.

    Returns:
        The :class:`Bound` of :func:`theorem_3_1` with ``expectations="jensen"``.

    Raises:
        ValueError: as :func:`theorem_3_1` does.
    """
    return theorem_3_1(
        params,
        schedule,
        data,
        lam,
        delta,
        key=key,
        lipschitz=lipschitz,
        expectations="jensen",
        num_mc_samples=num_mc_samples,
        num_chains=num_chains,
        num_trajectories=num_trajectories,
        precision=precision,
        block_size=block_size,
        mesh=mesh,
        progress=progress,
    )
