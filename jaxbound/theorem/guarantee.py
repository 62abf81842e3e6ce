"""The part of Theorem 3.1 that holds for any network; docs/theorem.md has the proof."""

import dataclasses
from fractions import Fraction
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxbound.diffusion.forward import forward_marginal
from jaxbound.diffusion.model import Model
from jaxbound.diffusion.schedule import Schedule
from jaxbound.stats.budget import Budget, Share
from jaxbound.theorem.gaussian import kl_at
from jaxbound.theorem.terms import log_inverse_delta

_CHAIN_SHARE = Fraction(1, 10)
_STAND_IN = 0.5  # a power of two, so that scaling its shares adds no rounding


class DeltaParts(NamedTuple):
    """The δ of each claim, for one value of λ."""

    chains: chex.Numeric  # the reconstruction term is estimated from finitely many chains
    lemma: chex.Numeric  # Lemma 3.2
    shares: tuple[Share, ...]


def divide_delta(delta: chex.Numeric, num_lambdas: int) -> DeltaParts:
    """A budget holds one known number, so a traced or stacked δ scales a stand-in's shares."""
    known = isinstance(delta, float)
    budget = Budget(delta if known else _STAND_IN)
    factor = 1.0 if known else delta / _STAND_IN
    chains = budget.part("reconstruction loss", _CHAIN_SHARE).spend(num_lambdas)
    lemma = budget.part("Lemma 3.2", 1 - _CHAIN_SHARE).spend(num_lambdas)
    shares = (dataclasses.replace(share, delta=factor * share.delta) for share in budget.shares)
    return DeltaParts(factor * chains, factor * lemma, tuple(shares))


def chain_error(diameter: float, num_chains_in_all: int, delta: chex.Numeric) -> chex.Numeric:
    """Hoeffding: by how much the mean of that many distances may fall short of its expectation."""
    return diameter * (log_inverse_delta(delta) / (2.0 * num_chains_in_all)) ** 0.5


def data_free_lambda(model: Model, schedule: Schedule, n: int, delta: chex.Numeric) -> jax.Array:
    """The best λ depends on the KL sum, which lies between two values whatever the data."""
    domain = model.domain
    squared_norms = np.square(domain.norm_range(model.shift, model.scale)).astype(np.float32)
    sizes = float(n), float(domain.size), domain.diameter
    return _between(schedule, squared_norms, *sizes, log_inverse_delta(delta))


@jax.jit
def _between(
    schedule: Schedule,
    squared_norms: chex.Array,
    n: float,
    dimension: float,
    diameter: float,
    log_inverse: chex.Numeric,
) -> jax.Array:
    low, high = n * kl_at(squared_norms, dimension, *forward_marginal(schedule)) + log_inverse
    return jnp.sqrt(8 * n * jnp.sqrt(low) * jnp.sqrt(high)) / diameter
