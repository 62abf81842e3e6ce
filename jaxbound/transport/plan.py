"""Sparse transport plans, and the one checker that turns any plan into a valid cost."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jaxbound.transport.geometry import pair_distances


class Cloud(NamedTuple):
    """Some rows of a sample, with whole-number masses, which add up without rounding."""

    rows: np.ndarray
    mass: np.ndarray

    @classmethod
    def merged(cls, rows: np.ndarray, mass: np.ndarray) -> "Cloud":
        """List each of these rows once, in order, with all of its mass."""
        unique, inverse = np.unique(rows, return_inverse=True)
        return cls(unique, np.bincount(inverse, mass).astype(np.int64))


class Plan(NamedTuple):
    """Move ``mass[k]`` from ``x[source[k]]`` to ``y[target[k]]``."""

    source: np.ndarray
    target: np.ndarray
    mass: np.ndarray

    @property
    def total(self) -> int:
        return int(self.mass.sum())

    def take(self, edges: np.ndarray) -> "Plan":
        return Plan(*(column[edges] for column in self))

    def between(self, sources: Cloud, targets: Cloud) -> "Plan":
        """Turn positions in these clouds into rows of the samples."""
        return Plan(sources.rows[self.source], targets.rows[self.target], self.mass)

    def cost(self, x: np.ndarray, y: np.ndarray) -> float:
        return float(self.mass @ pair_distances(x, self.source, y, self.target))


def join(plans: Iterable[Plan]) -> Plan:
    return Plan(*map(np.concatenate, zip(*plans, strict=True)))


def checked_cost(
    plan: Plan,
    x: np.ndarray,
    y: np.ndarray,
    diameter: float,
    weights: tuple[np.ndarray, np.ndarray] | None = None,
) -> float:
    """Bound the exact transport cost between two samples from above, by any plan P ≥ 0:

        c = ⟨P, C⟩ + (Δ/2)·(‖P1 − a‖₁ + ‖Pᵀ1 − b‖₁)

    The weights a and b are uniform unless given. Mass that the plan misses or invents is charged
    for, so validity never rests on a solver.

    >>> x, y = np.array([[0.0]]), np.array([[1.0]])
    >>> checked_cost(Plan(np.array([0]), np.array([0]), np.array([0.5])), x, y, diameter=2.0)
    1.5
    """
    if not np.all((plan.mass >= 0) & np.isfinite(plan.mass)):
        raise ValueError("a transport plan must have finite, non-negative masses")
    x_weights, y_weights = weights or (1 / len(x), 1 / len(y))
    misplaced = np.abs(np.bincount(plan.source, plan.mass, len(x)) - x_weights).sum()
    misplaced += np.abs(np.bincount(plan.target, plan.mass, len(y)) - y_weights).sum()
    return float(plan.cost(x, y) + diameter / 2 * misplaced)


def monotone_plan(x_mass: np.ndarray, y_mass: np.ndarray) -> Plan:
    """Match two lists of whole masses in order: on a sorted line, the optimal plan."""
    x_ends, y_ends = np.cumsum(x_mass), np.cumsum(y_mass)
    ends = np.union1d(x_ends, y_ends)
    return Plan(x_ends.searchsorted(ends), y_ends.searchsorted(ends), np.diff(ends, prepend=0))


def in_order(sources: Cloud, targets: Cloud) -> Plan:
    """Match two clouds in the order that they are listed."""
    return monotone_plan(sources.mass, targets.mass).between(sources, targets)


def cancel(
    x_rows: np.ndarray, x_mass: np.ndarray, y_rows: np.ndarray, y_mass: np.ndarray
) -> tuple[Plan, Cloud, Cloud]:
    """Match the mass that rows at the same places share. Return that plan, and what is left.

    Under a metric, mass that both samples hold at one point is best left there.
    """
    common = np.minimum(x_mass, y_mass)
    sources, targets = (
        Cloud(rows[mass > common], (mass - common)[mass > common])
        for rows, mass in ((x_rows, x_mass), (y_rows, y_mass))
    )
    return Plan(x_rows, y_rows, common).take(common > 0), sources, targets
