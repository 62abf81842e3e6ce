"""Theorem 3.1's result, and a sampler's settings, as text and as JSON values."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxbound.diffusion.sampler import SamplerRecord
from jaxbound.runtime.checks import is_tracer
from jaxbound.theorem.bound import Bound
from jaxbound.views import text
from jaxbound.views.records import fields_dict, jsonable

_LIPSCHITZ_NOTES = {
    "posterior": "posterior, the paper's K′_t: no property of the network, and K′_1 = 0 erases "
    "every product of them",
    "sampled": "sampled Jacobian norms: estimates, so the last two terms may be too small",
    "spectral": "spectral norms of the weights: proved upper bounds, in exact arithmetic",
    "supplied": "supplied by the caller, and not checked against the network",
}


def sampler_text(record: SamplerRecord) -> str:
    """List a sampler's settings. A pipeline's may lack a kind or steps, and hold users' text."""
    facts = {k: v for k, v in record.to_dict().items() if v is not None and v is not False}
    words = []
    if "kind" in facts:
        kind = str(facts.pop("kind"))
        words.append(kind.upper() if kind.islower() else kind)
    if "num_steps" in facts:
        steps = facts.pop("num_steps")
        words.append("1 step" if steps == 1 else f"{steps} steps")
    return text.plain(", ".join(words + [f"{name} {value}" for name, value in facts.items()]))


def bound_dict(bound: Bound) -> dict[str, Any]:
    fields = {name: value for name, value in fields_dict(bound).items() if name != "lipschitz"}
    return fields | {"shares": jsonable(bound.shares)}


def bound_text(bound: Bound) -> str:
    if is_tracer(bound) or not hasattr(bound.value, "shape"):
        return f"Bound(value={bound.value!r}, guarantee={bound.guarantee!r})"
    rows = [["λ", *map(text.nearest, np.ravel(bound.lam))]]
    for field in dataclasses.fields(bound.log_terms):
        rows.append([field.name, *_from_logs(getattr(bound.log_terms, field.name))])
    rows.append(["value (equation 8)", *_from_logs(bound.log_value)])
    rows.append(["guarantee", *map(text.round_up, np.ravel(bound.guarantee))])
    heading = f"Theorem 3.1: n = {bound.num_data:,}, diameter {text.nearest(bound.diameter)}"
    return "\n".join([heading, text.table(rows), *_notes(bound)])


def _notes(bound: Bound) -> list[str]:
    notes = [
        _guarantee_sentence(bound),
        "This assumes that the rows are independent draws from a law within the domain, and that "
        "the model, the domain and λ were chosen without them.",
        "value: the paper's formula, which is no guarantee, since its first term is an estimate.",
        f"Lipschitz constants: {_LIPSCHITZ_NOTES[bound.lipschitz_source]}.",
        f"Expected norms: {bound.noise_distance.method.replace('_', ' ')}. "
        f"Chains a data point: {bound.num_chains:,}. Sampler: {bound.sampler}.",
    ]
    if np.any(bound.value > bound.diameter):
        notes.append("A value above exceeds the diameter, which W1 never does: it is vacuous.")
    if np.any(bound.guarantee >= np.float32(bound.diameter)):
        notes.append("A guarantee above is capped at the diameter, which holds for any model.")
    return [*notes, "This bound cannot rank models; certify can."]


def _guarantee_sentence(bound: Bound) -> str:
    deltas = ", ".join(f"{delta:.6g}" for delta in np.unique(bound.delta))
    sentence = (
        "guarantee: W1 between the data's law and the model's is at most this, with probability "
        f"at least 1 − δ, δ = {deltas}; it needs no Lipschitz constant."
    )
    if np.size(bound.guarantee) > bound.num_lambdas:  # stacked by vmap
        return f"{sentence} Each mapped call spends all its δ, so the smallest is no guarantee."
    if bound.num_lambdas > 1:
        return f"{sentence} All {bound.num_lambdas} hold together, so the smallest may be taken."
    return sentence


def _from_logs(logs: jax.Array) -> list[str]:
    return [text.from_log(float(value)) for value in np.ravel(logs)]
