"""The checked transport cost between two samples: exact for small ones, else coarse to fine."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy.sparse import coo_array
from scipy.spatial import KDTree, cKDTree

from jaxbound.data.duplicates import distinct_rows
from jaxbound.runtime.checks import check_count
from jaxbound.runtime.host import chunks, core_count, serial_blas, thread_map
from jaxbound.runtime.progress import Progress, silent
from jaxbound.transport.plan import (
    UNLIMITED,
    Cloud,
    Plan,
    cancel,
    checked_cost,
    column_order,
    in_order,
    join,
    network_simplex,
    pair_distances,
    plan_costs,
    rough_distances,
    solve,
)

# From the rows of a group, their plan and a cap on iterations, to another plan or to None.
Improver = Callable[[np.ndarray, np.ndarray, Plan, int], Plan | None]
Stage = tuple[int, Improver]  # the size of a group, and its solver
Finder = Callable[[np.ndarray, np.ndarray, Cloud, Cloud], tuple[Plan, str]]
Edges = tuple[np.ndarray, np.ndarray]

_TIE = 1 + 1e-13  # between plans of one cost, rounding must not choose: units would then matter
_CELL_ROWS, _NEIGHBOURS = 24, 4
_CANDIDATES, _PRICING_ROUNDS, _GOOD_ENOUGH, _WORTH_A_ROUND = 8, 4, 0.02, 0.005
_PAIRS_IN_FLIGHT = 2**27
_SCRAMBLE = np.int64(2_654_435_761)  # odd, so one to one; near 2³² over the golden ratio

EXACT_ROWS = 1024
LOW_DIMENSION = 3
_SMALL_BLOCK, _NEAR_REGION, _PRICED_REGION = 112, 2500, 6000
_MAX_AXES, _AXES_SAMPLE = 16, 1024

MAX_BLOCK = 20_000
_SPARSE_PASSES = 2
_PASS_BUDGET = 10**6  # rows times passes


@dataclasses.dataclass(frozen=True)
class Solver:
    """How hard to look for a plan. A poor plan widens the interval, and never makes it false.

    By default up to 1,024 distinct rows are solved exactly. Larger samples get a plan between
    cells, which is refined by sparse solves on regions of thousands of rows.

    Attributes:
        block_size: solve samples of up to this many rows exactly, and refine larger ones by
            dense solves on blocks of this size. It is unrelated to the ``block_size`` of sampling.
        passes: of refinement after the first plan. The default depends on the sizes.
        max_iterations: a cap on each run of the network simplex.
    """

    block_size: int | None = None
    passes: int | None = None
    max_iterations: int | None = None

    def __post_init__(self) -> None:
        if self.block_size is not None:
            check_count("block_size", self.block_size, MAX_BLOCK, minimum=2)
        if self.passes is not None:
            check_count("passes", self.passes, 1000, minimum=0)
        if self.max_iterations is not None:
            check_count("max_iterations", self.max_iterations, UNLIMITED)

    def passes_for(self, rows: int, dimension: int) -> int:
        if self.passes is not None:
            return self.passes
        dense_passes = 3 if dimension <= LOW_DIMENSION else 6
        most = _SPARSE_PASSES if self.block_size is None else dense_passes
        return min(most, max(1, _PASS_BUDGET // rows))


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


def _rows_by_edge(cloud: Cloud, cells: np.ndarray, ends: np.ndarray, mass: np.ndarray) -> Cloud:
    """List the rows that fill each coarse edge, edge by edge. A row may be split among edges."""
    rows, edges = cells.argsort(kind="stable"), ends.argsort(kind="stable")
    filled = in_order(Cloud(cloud.rows[rows], cloud.mass[rows]), Cloud(edges, mass[edges]))
    filled = filled.take(filled.target.argsort(kind="stable"))
    return Cloud(filled.source, filled.mass)


def regroup(
    x: np.ndarray, y: np.ndarray, plan: Plan, midpoints: np.ndarray, stage: Stage, iterations: int
) -> Plan:
    """Solve groups of edges with near midpoints again, on all cores. The cost never rises."""
    group_size, improve = stage

    def better(edges: np.ndarray) -> Plan:
        sources, source = _renumbered(plan.source[edges])
        targets, target = _renumbered(plan.target[edges])
        a, b, old = x[sources], y[targets], Plan(source, target, plan.mass[edges])
        new = improve(a, b, old, iterations)
        best = new if new is not None and new.cost(a, b) <= _TIE * old.cost(a, b) else old
        return Plan(sources[best.source], targets[best.target], best.mass)

    groups = _groups(np.ascontiguousarray(midpoints.T), np.arange(len(plan.mass)), group_size)
    count = -(-len(plan.mass) // group_size)
    threads = min(core_count(), count, 1 + _PAIRS_IN_FLIGHT // group_size**2)
    return join(thread_map(better, groups, threads))


def _renumbered(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows, and where each of ``rows`` is among them.

    They are scrambled, because candidates are picked from runs of rows, and files come sorted.
    """
    _, first, inverse = np.unique(rows * _SCRAMBLE % 2**32, return_index=True, return_inverse=True)
    return rows[first], inverse


def _groups(coordinates: np.ndarray, index: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """Cut ``index`` into as few compact groups as hold it. Coordinates come an axis at a time."""
    if len(index) <= size:
        yield index
        return
    count = -(-len(index) // size)
    first = len(index) * (count // 2) // count
    axis = coordinates.take(index[:: 1 + len(index) // 256], axis=1).var(axis=1).argmax()
    order = index[np.argpartition(coordinates[axis][index], first)]
    for part in (order[:first], order[first:]):
        yield from _groups(coordinates, np.sort(part), size)


def on_all_edges(x: np.ndarray, y: np.ndarray, plan: Plan, max_iterations: int) -> Plan | None:
    """Find the optimum of a small group."""
    new, finished = solve(plan_costs(x, y), *plan.clouds(), max_iterations)
    return new if finished else None


def _distinct(edges: list[Edges], width: int) -> Edges:
    """List each edge once, scrambled: the simplex prices runs of edges, and likes them varied."""
    codes = np.sort(np.concatenate([np.int64(width) * i + j for i, j in edges]))
    codes = codes[np.diff(codes, prepend=-1) > 0]
    return np.divmod(np.random.default_rng(0).permutation(codes), width)


def on_near_edges(x: np.ndarray, y: np.ndarray, plan: Plan, max_iterations: int) -> Plan | None:
    """Find the optimum if each row may move only near itself or its partner, in few dimensions."""

    def nearest(rows: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        tree, ranks = KDTree(rows), np.arange(min(_NEIGHBOURS, len(rows))) + 1
        return tree.query(rows, ranks)[1], tree.query(others, ranks)[1]

    (x_near_x, x_near_y), (y_near_y, y_near_x) = nearest(x, y), nearest(y, x)
    i, j = plan.source, plan.target
    targets = np.column_stack([j, y_near_x[i], y_near_y[j]])
    sources = np.column_stack([x_near_y[j], x_near_x[i]])
    forward = i.repeat(targets.shape[1]), targets.ravel()
    i, j = _distinct([forward, (sources.ravel(), j.repeat(sources.shape[1]))], len(y))
    costs = coo_array((pair_distances(x, i, y, j), (i, j)), (len(x), len(y)))
    found = network_simplex(costs, *plan.clouds(), max_iterations)
    return found.plan if found.finished else None


def on_priced_edges(x: np.ndarray, y: np.ndarray, plan: Plan, max_iterations: int) -> Plan | None:
    """Generate columns: solve on a few edges, add those that the duals price lowest, repeat.

    Trees find no neighbours in many dimensions, and the nearest rows are a few hubs. Reduced
    costs have neither fault.
    """
    table, clouds = rough_distances(x, y), plan.clouds()
    v = table.min(axis=0)
    u = np.concatenate([(table[part] - v).min(axis=1) for part in chunks(len(x), 8 * len(y))])
    edges, cost = (plan.source, plan.target), np.inf
    for _ in range(_PRICING_ROUNDS):
        i, j = _cheapest(table, v)
        least = (table[i, j] - v[j]).reshape(-1, len(x)).min(axis=0)
        floor = least @ clouds[0].mass + v @ clouds[1].mass  # no plan costs less, by duality
        if cost <= (1 + _GOOD_ENOUGH) * floor:
            break
        edges = _distinct([edges, (i, j), _cheapest(table.T, u)[::-1]], len(y))
        costs = coo_array((table[edges].astype(np.float64), edges), table.shape)
        found = network_simplex(costs, *clouds, max_iterations)
        if not found.finished:
            return None
        plan, u, v = found.plan, found.u - found.u.mean(), found.v + found.u.mean()
        cost, before = table[plan.source, plan.target] @ plan.mass, cost
        if cost > (1 - _WORTH_A_ROUND) * before:
            break
    return plan


def _cheapest(table: np.ndarray, potentials: np.ndarray) -> Edges:
    """Find each row's least reduced cost in each of a few runs of columns, without a sort."""
    (n, m), potentials = table.shape, potentials.astype(np.float32)
    run, best = -(-m // _CANDIDATES), []
    for start in range(0, m, run):
        columns = slice(start, start + run)
        for part in chunks(n, 8 * run):
            best.append(start + (table[part, columns] - potentials[columns]).argmin(axis=1))
    targets = np.concatenate(best)
    return np.arange(len(targets)) % n, targets


def find_plan(
    x: np.ndarray,
    y: np.ndarray,
    sources: Cloud,
    targets: Cloud,
    solver: Solver,
    generator: np.random.Generator,
    report: Callable[[int, int], None] = lambda done, total: None,
) -> tuple[Plan, str]:
    """Find a plan between two clouds of equal mass, and say how it was found."""
    if x.shape[1] == 1:
        return in_order(_sorted(x, sources), _sorted(y, targets)), "exact"
    fewer, rows = sorted((len(sources.rows), len(targets.rows)))
    max_iterations = solver.max_iterations or UNLIMITED
    if fewer == 1 or rows <= (solver.block_size or EXACT_ROWS):
        costs = plan_costs(_rows(x, sources), _rows(y, targets))
        plan, finished = solve(costs, sources, targets, max_iterations)
        return plan, "exact" if finished else "stopped early"
    stages, order = _stages(solver, rows, x.shape[1]), column_order(x, y)
    report(0, len(stages))
    x, y = x.take(order, axis=1, mode="clip"), y.take(order, axis=1, mode="clip")
    axes = _main_axes(x, y, generator)
    x_seen, y_seen = x @ axes, y @ axes
    find = functools.partial(find_plan, solver=solver, generator=generator)
    plan = _coarse_plan(x_seen, y_seen, sources, targets, find)
    for done, stage in enumerate(stages, 1):
        turn = np.linalg.qr(generator.standard_normal(2 * [axes.shape[1]]))[0]
        midpoints = (x_seen[plan.source] + y_seen[plan.target]) @ turn
        plan = regroup(x, y, plan, midpoints, stage, max_iterations)
        report(done, len(stages))
    method = f"blocks of {solver.block_size}" if solver.block_size else "coarse to fine"
    return plan, f"{method}, refinement passes: {len(stages) - 1}"


def _stages(solver: Solver, rows: int, dimension: int) -> list[Stage]:
    """List a group's size and its solver, for the first plan and for each pass."""
    passes = solver.passes_for(rows, dimension)
    if solver.block_size:
        return [(solver.block_size, on_all_edges)] * (1 + passes)
    if dimension <= LOW_DIMENSION:
        return [(_SMALL_BLOCK, on_all_edges)] + [(_NEAR_REGION, on_near_edges)] * passes
    if rows <= _PRICED_REGION:  # one region holds every edge, so a second pass finds nothing
        return [(3 * rows, on_priced_edges)]
    return [(_PRICED_REGION, on_priced_edges)] * (1 + passes)


def _sorted(line: np.ndarray, cloud: Cloud) -> Cloud:
    order = line[cloud.rows, 0].argsort()
    return Cloud(cloud.rows[order], cloud.mass[order])


def _rows(rows: np.ndarray, cloud: Cloud) -> np.ndarray:
    """Select a cloud's rows, without a copy if they are all of them."""
    return rows if np.array_equal(cloud.rows, np.arange(len(rows))) else rows[cloud.rows]


def _coarse_plan(
    x: np.ndarray, y: np.ndarray, sources: Cloud, targets: Cloud, find: Finder
) -> Plan:
    """Build a complete plan that is right on the large scale: between cells, then between rows.

    Within a cell, the two samples cancel. Only the excess travels, by the plan that is found
    between the cells' centres. So tight clusters exchange exactly the mass that they must.
    """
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
        moved, method = find(centers, centers, excess, lack)
        plan = join([plan, in_order(excess, lack) if method == "stopped early" else moved])
    return in_order(
        _rows_by_edge(sources, x_cells, plan.source, plan.mass),
        _rows_by_edge(targets, y_cells, plan.target, plan.mass),
    )


def _main_axes(x: np.ndarray, y: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Choose orthonormal axes for the rows. In many dimensions they span the main directions."""
    if x.shape[1] <= _MAX_AXES:
        return np.eye(x.shape[1])
    pooled = np.concatenate([rows[:: 1 + len(rows) // _AXES_SAMPLE] for rows in (x, y)])
    pooled -= pooled.mean(axis=0)
    axes = generator.standard_normal((x.shape[1], _MAX_AXES))
    for _ in range(2):
        axes = np.linalg.qr(pooled.T @ (pooled @ axes))[0]
    return axes


@serial_blas()
def transport_cost(
    x: np.ndarray,
    y: np.ndarray,
    diameter: float,
    generator: np.random.Generator,
    solver: Solver,
    progress: Progress | None = None,
    label: str = "Transport",
) -> tuple[float, str, Plan]:
    """Bound the empirical W1 of two float64 samples from above. Add the method and the plan."""
    distinct, whole = distinct_rows(x, y), math.lcm(len(x), len(y))
    x_mass, y_mass = distinct.x_count * (whole // len(x)), distinct.y_count * (whole // len(y))
    plan, sources, targets = cancel(distinct.x_index, x_mass, distinct.y_index, y_mass)
    method = "exact"
    if len(sources.rows):
        passes = solver.passes_for(max(len(sources.rows), len(targets.rows)), x.shape[1])
        solver = dataclasses.replace(solver, passes=passes)  # the same at every scale
        report = functools.partial(progress or silent, label)
        moved, method = find_plan(x, y, sources, targets, solver, generator, report)
        plan = join([plan, moved])

    def weights(rows: np.ndarray, index: np.ndarray, mass: np.ndarray) -> np.ndarray:
        return np.bincount(index[mass > 0], mass[mass > 0], len(rows))

    marginals = weights(x, distinct.x_index, x_mass), weights(y, distinct.y_index, y_mass)
    return checked_cost(plan, x, y, diameter, *marginals) / whole, method, plan
