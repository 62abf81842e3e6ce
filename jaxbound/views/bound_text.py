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
    "the last two terms",
    "sampled": "sampled Jacobian norms: lower estimates, so the last two terms may be too small",
    "spectral": "spectral norms of the weights: proved upper bounds",
    "supplied": "supplied by the caller, and not checked against the network",
}


def sampler_text(record: SamplerRecord) -> str:
    facts = record.to_dict()
    words = [f"{facts.pop('kind').upper()}, {facts.pop('num_steps')} steps"]
    shown = {k: v for k, v in facts.items() if v is not None and v is not False}
    return ", ".join(words + [f"{name} {value}" for name, value in shown.items()])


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
    deltas = ", ".join(f"{delta:.6g}" for delta in np.unique(bound.delta))
    notes = [
        f"guarantee: W1 is at most this with probability 1 − δ, δ = {deltas}; it needs no "
        "Lipschitz constant.",
        f"Lipschitz constants: {_LIPSCHITZ_NOTES[bound.lipschitz_source]}.",
        f"Expected norms: {bound.noise_distance.method.replace('_', ' ')}. "
        f"Chains a data point: {bound.num_chains:,}. Sampler: {bound.sampler}.",
    ]
    if np.any(bound.value > bound.diameter):
        notes.append("A value above exceeds the diameter, which W1 never does: it is vacuous.")
    if np.any(bound.guarantee >= np.float32(bound.diameter)):
        notes.append("A guarantee above would exceed the diameter, and is capped there.")
    return [*notes, "This bound cannot rank models; certify can."]


def _from_logs(logs: jax.Array) -> list[str]:
    return [text.from_log(float(value)) for value in np.ravel(logs)]
