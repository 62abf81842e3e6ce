"""Passes that make a plan cheaper: group its edges by place, and solve each group again."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.sparse import coo_array
from scipy.spatial import KDTree

from jaxbound.runtime.chunks import chunks
from jaxbound.runtime.threads import core_count, thread_map
from jaxbound.transport.geometry import ReorderedRows, pair_distances, plan_costs, rough_distances
from jaxbound.transport.plan import Cloud, Plan, join
from jaxbound.transport.simplex import network_simplex, solve

# From the rows of a group, their plan and a cap on iterations, to another plan or to None.
Improver = Callable[[np.ndarray, np.ndarray, Plan, int], Plan | None]
Edges = tuple[np.ndarray, np.ndarray]

_TIE = 1 + 1e-13  # between plans of one cost, rounding must not choose: units would then matter
_NEIGHBOURS = 4
_CANDIDATES, _PRICING_ROUNDS, _GOOD_ENOUGH, _WORTH_A_ROUND = 8, 4, 0.02, 0.005
_PAIRS_IN_FLIGHT = 2**27
_SCRAMBLE = np.int64(2_654_435_761)  # odd, so one to one; near 2³² over the golden ratio


def regroup(
    x: ReorderedRows,
    y: ReorderedRows,
    plan: Plan,
    midpoints: np.ndarray,
    group_size: int,
    improve: Improver,
    max_iterations: int,
) -> Plan:
    """Solve groups of edges with near midpoints again, on all cores. The cost never rises."""

    def better(edges: np.ndarray) -> Plan:
        sources, source = _renumbered(plan.source[edges])
        targets, target = _renumbered(plan.target[edges])
        a, b, old = x[sources], y[targets], Plan(source, target, plan.mass[edges])
        new = improve(a, b, old, max_iterations)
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


def _clouds(plan: Plan) -> tuple[Cloud, Cloud]:
    return Cloud.merged(plan.source, plan.mass), Cloud.merged(plan.target, plan.mass)


def on_all_edges(x: np.ndarray, y: np.ndarray, plan: Plan, max_iterations: int) -> Plan | None:
    """Find the optimum of a small group."""
    new, finished = solve(plan_costs(x, y), *_clouds(plan), max_iterations)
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
    found = network_simplex(costs, *_clouds(plan), max_iterations)
    return found.plan if found.finished else None


def on_priced_edges(x: np.ndarray, y: np.ndarray, plan: Plan, max_iterations: int) -> Plan | None:
    """Generate columns: solve on a few edges, add those that the duals price lowest, repeat.

    Trees find no neighbours in many dimensions, and the nearest rows are a few hubs. Reduced
    costs have neither fault.
    """
    table, clouds = rough_distances(x, y), _clouds(plan)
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
