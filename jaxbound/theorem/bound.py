"""The result of Theorem 3.1."""

from typing import Any

import chex
import jax
import numpy as np
from flax import struct

from jaxbound.diffusion.sampler import SamplerRecord
from jaxbound.stats.budget import Share
from jaxbound.theorem.expectations import Expectation
from jaxbound.theorem.guarantee import divide_delta
from jaxbound.theorem.terms import Terms


@struct.dataclass
class Bound:
    """The result of :func:`theorem_3_1`: equation 8 and its guarantee, in the data's units.

    With an array of λ, the values, the terms and the guarantee have one entry for each.

    Attributes:
        value: equation 8, as the paper computes it. It is no guarantee.
        terms: its five summands.
        log_value, log_terms: their logarithms, which stay finite where float32 overflows.
        guarantee: W1 between the data's law and the model's is at most this, with probability at
            least 1 − δ, for any network. It rests on Lemma 3.2 and on Hoeffding's inequality.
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
    def precision(self) -> str:
        """The precision of the network's products."""
        return self.sampler.to_dict()["precision"]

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
        from jaxbound.views.bound_text import bound_dict

        return bound_dict(self)

    def __repr__(self) -> str:
        from jaxbound.views.bound_text import bound_text

        return bound_text(self)
