"""Transport between large samples: exact plans on spatial blocks, then refinement."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np
from scipy.spatial import KDTree

from jaxbound.runtime.chunks import lengths
from jaxbound.runtime.threads import core_count, thread_map
from jaxbound.transport.exact import Cloud, solve, solve_on_edges
from jaxbound.transport.plan import Plan, join

Task = TypeVar("Task")

_MAX_AXES = 16
_AXES_SAMPLE = 2048
_REGION, _NEIGHBOURS, _LONGEST = 6000, 8, 128


def random_axes(x: np.ndarray, y: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Orthonormal columns to cut along. In high dimension they span the main directions."""
    dimension = x.shape[1]
    axes = generator.standard_normal((dimension, min(dimension, _MAX_AXES)))
    if dimension > _MAX_AXES:
        picked = [rows[:: -(-len(rows) // _AXES_SAMPLE)] for rows in (x, y)]
        pooled = np.concatenate(picked) - picked[0].mean(axis=0)
        for _ in range(2):
            axes = np.linalg.qr(pooled.T @ (pooled @ axes))[0]
        axes = axes @ generator.standard_normal((_MAX_AXES, _MAX_AXES))
    return np.linalg.qr(axes)[0]


def _spreads(coordinates: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Roughly the variance along each axis. Coordinates are stored an axis at a time."""
    return coordinates.take(index[:: 1 + len(index) // 256], axis=1).var(axis=1)


def _cut(cloud: Cloud, keys: np.ndarray, mass: int) -> tuple[Cloud, Cloud]:
    """The lowest ``mass`` along ``keys``, and the rest. The point on the cut may be shared."""
    order = np.argsort(keys)
    index, masses = cloud.rows[order], cloud.mass[order]
    ends = masses.cumsum()
    last = ends.searchsorted(mass)
    below, above = masses[: last + 1].copy(), masses[last:]
    above[0] = ends[last] - mass
    below[-1] -= above[0]
    whole = int(above[0] == 0)
    return Cloud(index[: last + 1], below), Cloud(index[last + whole :], above[whole:])


def split(
    x: np.ndarray, y: np.ndarray, sources: Cloud, targets: Cloud, block_size: int, grain: int
) -> Iterator[tuple[Cloud, Cloud]]:
    """Pairs of small clouds with equal masses, which stay multiples of ``grain``.

    Each sample is cut at its own quantile. One threshold for both would leave unequal masses, and
    hide the cost of moving the difference.
    """
    small, large = sorted((len(sources.mass), len(targets.mass)))
    if large <= block_size or small == 1:
        yield sources, targets
        return
    axis = (_spreads(x, sources.rows) + _spreads(y, targets.rows)).argmax()
    half = _first_share(int(sources.mass.sum()) // grain, large, block_size) * grain
    halves = _cut(sources, x[axis][sources.rows], half), _cut(targets, y[axis][targets.rows], half)
    for pair in zip(*halves, strict=True):
        yield from split(x, y, *pair, block_size, grain)


def _first_share(total: int, count: int, block_size: int) -> int:
    """About half of ``total``, so that ``count`` items end in as few blocks as will hold them."""
    blocks = -(-count // block_size)
    return max(1, total * (blocks // 2) // blocks)


def _groups(points: np.ndarray, index: np.ndarray, block_size: int) -> Iterator[np.ndarray]:
    if len(index) <= block_size:
        yield index
        return
    half = _first_share(len(index), len(index), block_size)
    order = index[np.argpartition(points[_spreads(points, index).argmax()][index], half)]
    for part in (order[:half], order[half:]):
        yield from _groups(points, np.sort(part), block_size)


def _merged(index: np.ndarray, mass: np.ndarray) -> Cloud:
    unique, inverse = np.unique(index, return_inverse=True)
    merged = np.zeros(len(unique), np.int64)
    np.add.at(merged, inverse, mass)
    return Cloud(unique, merged)


def _solve_all(solve_one: Callable[[Task], Plan], tasks: Iterable[Task]) -> Plan:
    return join(thread_map(solve_one, tasks, core_count()))


def first_plan(
    x: np.ndarray,
    y: np.ndarray,
    clouds: tuple[Cloud, Cloud],
    axes: np.ndarray,
    block_size: int,
    max_iterations: int,
) -> Plan:
    solve_pair = functools.partial(solve, x, y, max_iterations=max_iterations)
    grain = int(np.gcd.reduce(np.concatenate([cloud.mass for cloud in clouds])))
    pairs = split(axes.T @ x.T, axes.T @ y.T, *clouds, block_size, grain)
    return _solve_all(lambda pair: solve_pair(*pair)[0], pairs)


def refine(
    x: np.ndarray,
    y: np.ndarray,
    plan: Plan,
    axes: np.ndarray,
    block_size: int,
    max_iterations: int,
) -> Plan:
    """Regroup the matched pairs by their midpoints and solve again, which never raises the cost."""

    def solve_block(_: Plan, sources: Cloud, targets: Cloud) -> tuple[Plan, bool]:
        return solve(x, y, sources, targets, max_iterations)

    return _regroup(x, y, plan, axes, block_size, solve_block)


def polish(x: np.ndarray, y: np.ndarray, plan: Plan, axes: np.ndarray, max_iterations: int) -> Plan:
    """Solve large regions at once, letting each source move only near itself or its target.

    The first cuts leave errors on a scale that small blocks need dozens of passes to undo.
    """

    def solve_region(old: Plan, sources: Cloud, targets: Cloud) -> tuple[Plan, bool]:
        tree, count = KDTree(y[targets.rows]), min(_NEIGHBOURS, len(targets.rows))
        near = [tree.query(points, count)[1] for points in (x[old.source], y[old.target])]
        rows, columns = sources.rows.searchsorted(old.source), targets.rows.searchsorted(old.target)
        local = np.column_stack([columns, *near])
        # Moves between clusters may swap their ends, however far apart those are.
        longest = lengths(x[old.source] - y[old.target]).argsort()[-_LONGEST:]
        edges = (
            np.r_[rows.repeat(local.shape[1]), rows[longest].repeat(len(longest))],
            np.r_[local.ravel(), np.tile(columns[longest], len(longest))],
        )
        return solve_on_edges(x, y, sources, targets, edges, max_iterations)

    return _regroup(x, y, plan, axes, _REGION, solve_region)


def _regroup(
    x: np.ndarray,
    y: np.ndarray,
    plan: Plan,
    axes: np.ndarray,
    block_size: int,
    solve_group: Callable[[Plan, Cloud, Cloud], tuple[Plan, bool]],
) -> Plan:
    def improve(edges: np.ndarray) -> Plan:
        old = plan.take(edges)
        clouds = _merged(old.source, old.mass), _merged(old.target, old.mass)
        new, finished = solve_group(old, *clouds)
        return new if finished else old

    if not len(plan.mass):
        return plan
    midpoints = (axes.T @ x.T).take(plan.source, axis=1) + (axes.T @ y.T).take(plan.target, axis=1)
    return _solve_all(improve, _groups(midpoints, np.arange(len(plan.mass)), block_size))
