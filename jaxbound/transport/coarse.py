"""A first plan that is right on the large scale: transport between cells, handed down to rows.

Within a cell, the two samples cancel. Only the excess travels, so tight clusters exchange exactly
the mass that they must, however far apart they are.
"""

from collections.abc import Callable

import numpy as np
from scipy.spatial import cKDTree

from jaxbound.transport.plan import Cloud, Plan, cancel, in_order, join

_CELL_ROWS = 24


def _cells(points: np.ndarray) -> np.ndarray:
    """Assign each point a cell. Cuts halve boxes, not counts, so most fall between clusters."""
    tree = cKDTree(points, leafsize=_CELL_ROWS, balanced_tree=False)
    starts, pending = np.zeros(len(points), np.int64), [tree.tree]
    while pending:
        node = pending.pop()
        starts[node.start_idx] = 1
        if node.lesser is not None:
            pending += [node.lesser, node.greater]
    cells = np.empty_like(starts)
    cells[tree.indices] = starts.cumsum() - 1
    return cells


def _riders(cloud: Cloud, cells: np.ndarray, ends: np.ndarray, mass: np.ndarray) -> Cloud:
    """List the rows that fill each coarse edge, edge by edge. A row may be split among edges."""
    rows, edges = cells.argsort(kind="stable"), ends.argsort(kind="stable")
    seats = in_order(Cloud(cloud.rows[rows], cloud.mass[rows]), Cloud(edges, mass[edges]))
    seats = seats.take(seats.target.argsort(kind="stable"))
    return Cloud(seats.source, seats.mass)


def coarse_plan(
    x: np.ndarray,
    y: np.ndarray,
    sources: Cloud,
    targets: Cloud,
    transport: Callable[[np.ndarray, Cloud, Cloud], Plan],
) -> Plan:
    """Build a complete plan. ``transport`` finds one between two clouds of the cells' centres."""
    points = np.concatenate([x[sources.rows], y[targets.rows]])
    cells = _cells(points)
    x_cells, y_cells = np.split(cells, [len(sources.rows)])
    sizes = np.bincount(cells)
    centers = np.column_stack([np.bincount(cells, column) / sizes for column in points.T])
    every = np.arange(len(sizes))
    x_mass, y_mass = (
        np.bincount(own, cloud.mass, len(sizes)).astype(np.int64)
        for own, cloud in ((x_cells, sources), (y_cells, targets))
    )
    plan, excess, lack = cancel(every, x_mass, every, y_mass)
    if len(excess.rows):
        plan = join([plan, transport(centers, excess, lack)])
    return in_order(
        _riders(sources, x_cells, plan.source, plan.mass),
        _riders(targets, y_cells, plan.target, plan.mass),
    )
