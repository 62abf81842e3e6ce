"""The search for a cheap plan: exact for small samples, and coarse to fine for large ones."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from jaxbound.transport.coarse import coarse_plan
from jaxbound.transport.geometry import ReorderedRows, column_order, plan_costs
from jaxbound.transport.plan import Cloud, Plan, in_order
from jaxbound.transport.refinement import (
    Improver,
    on_all_edges,
    on_near_edges,
    on_priced_edges,
    regroup,
)
from jaxbound.transport.simplex import solve

EXACT_ROWS = 1024
LOW_DIMENSION = 3
_SMALL_BLOCK, _NEAR_REGION, _PRICED_REGION = 112, 2500, 6000
_MAX_AXES, _AXES_SAMPLE = 16, 1024


@dataclasses.dataclass(frozen=True)
class SearchLimits:
    """What a search may spend.

    Attributes:
        dense_rows: the most rows a side in one dense solve. If it is given, every pass is made
            of such solves; otherwise the passes solve larger regions on a few of their edges.
        passes: of refinement, after the first plan.
    """

    dense_rows: int | None
    passes: int
    max_iterations: int

    def is_exact(self, sources: Cloud, targets: Cloud) -> bool:
        small, large = sorted((len(sources.rows), len(targets.rows)))
        return small == 1 or large <= (self.dense_rows or EXACT_ROWS)

    def stages(self, rows: int, dimension: int) -> list[tuple[int, Improver]]:
        """List a group's size and its solver, for the first plan and for each pass."""
        if self.dense_rows:
            return [(self.dense_rows, on_all_edges)] * (1 + self.passes)
        if dimension <= LOW_DIMENSION:
            return [(_SMALL_BLOCK, on_all_edges)] + [(_NEAR_REGION, on_near_edges)] * self.passes
        if rows <= _PRICED_REGION:  # one region holds every edge, so a second pass finds nothing
            return [(3 * rows, on_priced_edges)]
        return [(_PRICED_REGION, on_priced_edges)] * (1 + self.passes)


def find_plan(
    x: np.ndarray,
    y: np.ndarray,
    sources: Cloud,
    targets: Cloud,
    limits: SearchLimits,
    generator: np.random.Generator,
    report: Callable[[int, int], None],
) -> tuple[Plan, str]:
    """Find a plan between two clouds of equal mass, and say how it was found."""
    if x.shape[1] == 1:
        return in_order(_sorted(x, sources), _sorted(y, targets)), "exact"
    if limits.is_exact(sources, targets):
        costs = plan_costs(_rows(x, sources), _rows(y, targets))
        plan, finished = solve(costs, sources, targets, limits.max_iterations)
        return plan, "exact" if finished else "stopped early"
    order = column_order(x, y)
    stages = limits.stages(max(len(sources.rows), len(targets.rows)), x.shape[1])
    report(0, len(stages))
    samples = ReorderedRows(x, order), ReorderedRows(y, order)
    axes = _main_axes(*samples, generator)
    x_seen, y_seen = (rows.along(axes) for rows in samples)
    between_cells = functools.partial(_between_cells, limits, generator)
    plan = coarse_plan(x_seen, y_seen, sources, targets, between_cells)
    for done, (size, improve) in enumerate(stages, 1):
        turn = np.linalg.qr(generator.standard_normal(2 * [axes.shape[1]]))[0]
        midpoints = (x_seen[plan.source] + y_seen[plan.target]) @ turn
        plan = regroup(*samples, plan, midpoints, size, improve, limits.max_iterations)
        report(done, len(stages))
    method = f"blocks of {limits.dense_rows}" if limits.dense_rows else "coarse to fine"
    return plan, f"{method}, refinement passes: {len(stages) - 1}"


def _sorted(line: np.ndarray, cloud: Cloud) -> Cloud:
    order = line[cloud.rows, 0].argsort()
    return Cloud(cloud.rows[order], cloud.mass[order])


def _rows(rows: np.ndarray, cloud: Cloud) -> np.ndarray:
    """Select a cloud's rows, without a copy if they are all of them."""
    return rows if np.array_equal(cloud.rows, np.arange(len(rows))) else rows[cloud.rows]


def _between_cells(
    limits: SearchLimits,
    generator: np.random.Generator,
    centers: np.ndarray,
    excess: Cloud,
    lack: Cloud,
) -> Plan:
    """Search one scale up. The plan must be complete, even if the solver is cut short."""
    plan, method = find_plan(centers, centers, excess, lack, limits, generator, lambda *_: None)
    return in_order(excess, lack) if method == "stopped early" else plan


def _main_axes(x: ReorderedRows, y: ReorderedRows, generator: np.random.Generator) -> np.ndarray:
    """Choose orthonormal axes for the rows. In many dimensions they span the main directions."""
    if x.dimension <= _MAX_AXES:
        return np.eye(x.dimension)
    pooled = np.concatenate([rows[:: 1 + len(rows) // _AXES_SAMPLE] for rows in (x, y)])
    pooled -= pooled.mean(axis=0)
    axes = generator.standard_normal((x.dimension, _MAX_AXES))
    for _ in range(2):
        axes = np.linalg.qr(pooled.T @ (pooled @ axes))[0]
    return axes
