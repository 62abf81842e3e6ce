"""Sparse transport plans, and the one checker that turns any plan into a valid cost."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jaxbound.runtime.chunks import chunks, lengths


class Plan(NamedTuple):
    """Move ``mass[k]`` from ``x[source[k]]`` to ``y[target[k]]``."""

    source: np.ndarray
    target: np.ndarray
    mass: np.ndarray

    def take(self, edges: np.ndarray) -> "Plan":
        return Plan(*(column[edges] for column in self))


def join(plans: Iterable[Plan]) -> Plan:
    return Plan(*map(np.concatenate, zip(*plans, strict=True)))


def checked_cost(
    plan: Plan,
    x: np.ndarray,
    y: np.ndarray,
    diameter: float,
    weights: tuple[np.ndarray, np.ndarray] | None = None,
) -> float:
    """An upper bound on the exact transport cost between two samples, from any plan P ≥ 0:

        c = ⟨P, C⟩ + (Δ/2)·(‖P1 − a‖₁ + ‖Pᵀ1 − b‖₁)

    The weights a and b are uniform unless given. Mass that the plan misses or invents is charged
    for, so validity never rests on a solver.

    >>> x, y = np.array([[0.0]]), np.array([[1.0]])
    >>> checked_cost(Plan(np.array([0]), np.array([0]), np.array([0.5])), x, y, diameter=2.0)
    1.5
    """
    if not np.all((plan.mass >= 0) & np.isfinite(plan.mass)):
        raise ValueError("a transport plan must have finite, non-negative masses")
    moved = sum(
        plan.mass[edges] @ lengths(x[plan.source[edges]] - y[plan.target[edges]])
        for edges in chunks(len(plan.mass), x.shape[1])
    )
    x_weights, y_weights = weights or (1 / len(x), 1 / len(y))
    misplaced = np.abs(np.bincount(plan.source, plan.mass, len(x)) - x_weights).sum()
    misplaced += np.abs(np.bincount(plan.target, plan.mass, len(y)) - y_weights).sum()
    return float(moved + diameter / 2 * misplaced)


def monotone_plan(x_mass: np.ndarray, y_mass: np.ndarray) -> Plan:
    """Match two lists of whole masses in order: on a sorted line, the optimal plan."""
    x_ends, y_ends = np.cumsum(x_mass), np.cumsum(y_mass)
    ends = np.union1d(x_ends, y_ends)
    return Plan(x_ends.searchsorted(ends), y_ends.searchsorted(ends), np.diff(ends, prepend=0))
