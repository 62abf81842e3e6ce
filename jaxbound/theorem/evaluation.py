"""Theorem 3.1 for a model and its held-out data."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jaxbound.diffusion.chain import make_chain, record_of
from jaxbound.diffusion.forward import forward_marginal
from jaxbound.diffusion.model import Model, as_model, held_out_rows
from jaxbound.diffusion.schedule import Schedule
from jaxbound.runtime.checks import check_choice, check_count, is_tracer
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.limits import MAX_DRAWS
from jaxbound.runtime.progress import Progress
from jaxbound.theorem.bound import Bound
from jaxbound.theorem.expectations import (
    METHODS,
    expected_initial_distance,
    expected_noise_distance,
)
from jaxbound.theorem.gaussian import kl_at
from jaxbound.theorem.lipschitz import posterior_lipschitz, sampled_lipschitz, spectral_lipschitz
from jaxbound.theorem.reconstruction import (
    Means,
    centered,
    chain_count,
    reconstruction_means,
    unit_scale,
)
from jaxbound.theorem.terms import (
    Terms,
    checked_lam,
    diameter_term,
    log_constants,
    log_inverse_delta,
    log_noise_weight,
    log_sum,
    safe_log,
)

_CHAIN_SHARE = 0.1  # of δ, for estimating the reconstruction term from finitely many chains


def theorem_3_1(
    params: Any,
    schedule: Schedule,
    data: Any,
    lam: Any,
    delta: Any,
    *,
    key: Any = None,
    lipschitz: Any = None,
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

    The result's ``value`` is equation 8. Its ``guarantee`` holds with probability 1 − δ for any
    network, if the rows are i.i.d. and independent of the model, the domain, λ and the key.

    Args:
        params: a :class:`Model`, or the Flax variables of :class:`MLP`.
        data: held-out rows, in their own units.
        lam: λ > 0; ``None`` for a good choice that needs no data; or a 1-D array of G values, in
            which case each guarantee uses δ/G so that the smallest may be taken. Under ``vmap``
            each λ spends the whole δ, so the smallest of those is no guarantee.
        key: ``jax.random.key(0)`` by default.
        lipschitz: ``"posterior"``, ``"sampled"``, ``"spectral"`` or an array K_1..K_T. The default
            is ``"posterior"``; DDIM has no such constants, and its default is ``"sampled"``.
        expectations: ``"exact"``, ``"monte_carlo"`` or ``"jensen"`` (the paper's §3.3).
        num_chains: reconstructions of each data point.
        num_trajectories: how many are searched for sampled constants.
        precision, block_size, mesh, progress: as for :func:`sample`.

    >>> import jaxbound as jb
    >>> collapsed = jb.Model(lambda w, x, t: 0 * x, None, jb.Box(-1, 1, shape=(1,)),
    ...                      prediction="sample")
    >>> bound = theorem_3_1(collapsed, jb.linear_schedule(), [[-1], [1]] * 500, 100.0, 0.05)
    >>> float(bound.terms.reconstruction), round(float(bound), 2)
    (1.0, 1.08)
    """
    model, chain = as_model(params), make_chain(params, schedule, precision)
    execution = Execution(block_size, mesh, progress)
    lam, log_inverse = (None if lam is None else checked_lam(lam)), log_inverse_delta(delta)
    if np.ndim(lam) > 1 or np.size(lam) == 0:
        raise ValueError(f"lam must be a number, None or a 1-D array, got shape {np.shape(lam)}")
    if np.ndim(log_inverse):
        raise ValueError(f"delta must be one number, got shape {np.shape(log_inverse)}")
    check_choice("expectations", expectations, METHODS)
    check_count("num_mc_samples", num_mc_samples, MAX_DRAWS, minimum=2)
    rows = centered(model, data if is_tracer(data) else held_out_rows(model, data))
    count = chain_count(len(rows), num_chains)

    spread: dict[str, Any] = {"mesh": mesh, "block_size": block_size}
    if lipschitz is None:
        lipschitz = "posterior" if schedule.settings.kind == "ddpm" else "sampled"
    source = lipschitz if isinstance(lipschitz, str) else "supplied"
    if isinstance(lipschitz, str):
        check_choice("lipschitz", source, ("posterior", "sampled", "spectral"))
    if source == "posterior":
        lipschitz = posterior_lipschitz(schedule)
    elif source == "spectral":
        lipschitz = spectral_lipschitz(model, schedule)
    elif source == "sampled":
        lipschitz = sampled_lipschitz(
            key, model, schedule, num_trajectories, precision=precision, progress=progress, **spread
        )
    log_lipschitz = log_constants(lipschitz, schedule.num_steps)

    means = reconstruction_means(key, chain, rows, num_chains, execution)
    marginal = forward_marginal(schedule)
    sampling = {"key": key, "num_samples": num_mc_samples, "mesh": mesh}
    initial = expected_initial_distance(
        unit_scale(model, rows), *marginal, expectations, **sampling
    )
    noise = expected_noise_distance(model.domain.size, expectations, **sampling)
    sizes = _problem_sizes(model, len(rows), count)
    # Traced rows arrive in float32, which has moved each by up to half a step of its grid.
    sizes["rounding"] = model.domain.float32_spacing / 2 if is_tracer(data) else 0.0
    norms = (initial.value, noise.value)
    return Bound(
        **_assemble(schedule, sizes, means, log_lipschitz, norms, lam, log_inverse),
        delta=jnp.asarray(delta) if is_tracer(delta) else np.float64(delta),
        lipschitz=jnp.exp(log_lipschitz),
        initial_distance=initial,
        noise_distance=noise,
        lipschitz_source=source,
        diameter=model.domain.diameter,
        num_data=len(rows),
        num_chains=num_chains,
        sampler=record_of(chain, execution),
    )


def _problem_sizes(model: Model, n: int, num_chains_in_all: int) -> dict[str, Any]:
    """The constants of the problem, as data, so that none of them causes a compilation."""
    domain = model.domain
    nearest, farthest = domain.norm_range(model.shift, model.scale)
    return {
        "n": float(n),
        "chains": float(num_chains_in_all),
        "dimension": float(domain.size),
        "diameter": np.float32(domain.diameter),
        "scale": float(model.scale.max()),
        "squared_norm_range": np.square([nearest, farthest]).astype(np.float32),
    }


@jax.jit
def _assemble(
    schedule: Schedule,
    sizes: dict[str, Any],
    means: Means,
    log_lipschitz: jax.Array,
    norms: tuple[jax.Array, jax.Array],
    lam: jax.Array | None,
    log_inverse: jax.Array,
) -> dict[str, Any]:
    n, diameter = sizes["n"], sizes["diameter"]
    mean_scale, variance = forward_marginal(schedule)
    kl = partial(kl_at, dimension=sizes["dimension"], mean_scale=mean_scale, variance=variance)
    kl_sum = n * kl(means.squared_norm)  # KL is affine in ‖x‖²
    log_inverse_each = log_inverse + math.log(1 if lam is None else lam.size)
    pac_cost = log_inverse_each - math.log(1 - _CHAIN_SHARE)
    if lam is None:
        # The best λ depends on the KL sum, which lies between these two whatever the data.
        low, high = n * kl(sizes["squared_norm_range"]) + pac_cost
        lam = jnp.sqrt(8 * n * jnp.sqrt(low) * jnp.sqrt(high)) / diameter

    sigmas = schedule.sigmas.at[0].multiply(sizes["scale"])
    log_gap = jnp.sum(log_lipschitz) + jnp.log(norms[0])
    log_noise = log_noise_weight(log_lipschitz, sigmas) + jnp.log(norms[1])
    plain = (means.loss, (kl_sum + log_inverse) / lam, diameter_term(diameter, n, lam))
    terms = jnp.stack(jnp.broadcast_arrays(*plain, jnp.exp(log_gap), jnp.exp(log_noise)))
    logs = jnp.stack(jnp.broadcast_arrays(*map(safe_log, plain), log_gap, log_noise))

    chain_cost = log_inverse_each - math.log(_CHAIN_SHARE)
    chain_error = diameter * jnp.sqrt(chain_cost / (2 * sizes["chains"]))
    uncapped = means.loss + chain_error + (kl_sum + pac_cost) / lam + plain[2] + sizes["rounding"]
    return {
        "value": terms.sum(axis=0),
        "log_value": log_sum(logs),
        "terms": Terms(*terms),
        "log_terms": Terms(*logs),
        "guarantee": jnp.minimum(diameter, uncapped),
        "lam": lam,
    }


def special_case_bound(
    params: Any, schedule: Schedule, data: Any, lam: Any, delta: Any, **options: Any
) -> Bound:
    """The special case that ends the paper's §3.3: Theorem 3.1 with Jensen's two bounds."""
    return theorem_3_1(params, schedule, data, lam, delta, expectations="jensen", **options)
