"""The result of Theorem 3.1, and how it prints."""

import dataclasses
from typing import Any

import jax
import numpy as np
from flax import struct

from jaxbound.diffusion.chain import SamplerRecord
from jaxbound.runtime.checks import is_tracer
from jaxbound.theorem.expectations import Expectation
from jaxbound.theorem.terms import Terms
from jaxbound.views import text
from jaxbound.views.records import fields_dict

_LIPSCHITZ_NOTES = {
    "posterior": "posterior, the paper's K′_t: no property of the network, and K′_1 = 0 erases "
    "the last two terms",
    "sampled": "sampled Jacobian norms: lower estimates, so the last two terms may be too small",
    "spectral": "spectral norms of the weights: proved upper bounds",
    "supplied": "supplied by the caller, and not checked against the network",
}


@struct.dataclass
class Bound:
    """Equation 8 and the guarantee behind it, in the data's units.

    With an array of λ, the values, the terms and the guarantee have one entry for each.

    Attributes:
        value: equation 8, as the paper computes it. It is inf where float32 overflows;
            ``log_value`` and ``log_terms`` are not.
        guarantee: W1(data, model) is at most this, with probability 1 − δ, for any network.
        lipschitz: the K_1..K_T that were used, from ``lipschitz_source``.
        initial_distance, noise_distance: the two expected norms, at unit scale.
    """

    value: jax.Array
    log_value: jax.Array
    terms: Terms
    log_terms: Terms
    guarantee: jax.Array
    lam: jax.Array
    delta: Any
    lipschitz: jax.Array
    initial_distance: Expectation
    noise_distance: Expectation
    lipschitz_source: str = struct.field(pytree_node=False)
    diameter: float = struct.field(pytree_node=False)
    num_data: int = struct.field(pytree_node=False)
    num_chains: int = struct.field(pytree_node=False)
    sampler: SamplerRecord = struct.field(pytree_node=False)

    @property
    def precision(self) -> str:
        return self.sampler.to_dict()["precision"]

    def __float__(self) -> float:
        if np.ndim(self.value):
            raise TypeError(f"this bound holds values of shape {self.value.shape}; use .value")
        return float(self.value)

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON values: a figure that overflows is ``None``, beside its logarithm."""
        return {k: v for k, v in fields_dict(self).items() if k != "lipschitz"}

    def __repr__(self) -> str:
        if is_tracer(self) or not hasattr(self.value, "shape"):
            return f"Bound(value={self.value!r}, guarantee={self.guarantee!r})"
        deltas = np.unique(self.delta)
        rows = [["λ", *map(text.nearest, np.ravel(self.lam))]]
        for field in dataclasses.fields(Terms):
            rows.append([field.name, *_from_logs(getattr(self.log_terms, field.name))])
        rows.append(["value (equation 8)", *_from_logs(self.log_value)])
        rows.append(["guarantee", *map(text.round_up, np.ravel(self.guarantee))])
        heading = f"Theorem 3.1: n = {self.num_data:,}, diameter {text.nearest(self.diameter)}"
        notes = [
            f"guarantee: W1 is at most this with probability 1 − δ, δ = "
            f"{', '.join(f'{d:.6g}' for d in deltas)}; it needs no Lipschitz constant.",
            f"Lipschitz constants: {_LIPSCHITZ_NOTES[self.lipschitz_source]}.",
            f"Expected norms: {self.noise_distance.method.replace('_', ' ')}. "
            f"Chains a data point: {self.num_chains:,}. Sampler: {self.sampler}.",
        ]
        if np.any(self.value > self.diameter):
            notes.append("A value above exceeds the diameter, which W1 never does: it is vacuous.")
        if np.any(self.guarantee >= np.float32(self.diameter)):
            notes.append("A guarantee above would exceed the diameter, and is capped there.")
        notes.append("This bound cannot rank models; certify can.")
        return "\n".join([heading, text.table(rows), *notes])


def _from_logs(logs: jax.Array) -> list[str]:
    return [text.from_log(float(value)) for value in np.ravel(logs)]
