"""The checked transport cost between two samples of any size."""

import dataclasses
import math

import numpy as np

from jaxbound.data.duplicates import DistinctRows, distinct_rows
from jaxbound.runtime.checks import check_count
from jaxbound.runtime.progress import Progress
from jaxbound.transport.blocks import first_plan, polish, random_axes, refine
from jaxbound.transport.exact import UNLIMITED, Cloud, solve
from jaxbound.transport.plan import Plan, checked_cost, join, monotone_plan

MAX_BLOCK = 20_000
_EXACT_UP_TO = 1024
_SMALL_BLOCK, _LOW_DIMENSION = 112, 3
_MAX_PASSES, _POLISH_EVERY = 6, 3
_PASS_BUDGET = 10**6  # rows times passes


@dataclasses.dataclass(frozen=True)
class Solver:
    """How hard to look for a plan. A poor plan widens the interval, and never makes it false.

    Attributes:
        block_size: samples up to this size are solved exactly, and larger ones in such blocks.
            By default 1,024 rows are solved exactly, and blocks hold 112 rows in up to three
            dimensions and 1,024 above.
        passes: of refinement after the first blocks. By default 3 in up to three dimensions and
            6 above, and fewer for large samples.
        max_iterations: a cap on the network simplex in each block.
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
        most = _POLISH_EVERY if dimension <= _LOW_DIMENSION else _MAX_PASSES
        default = max(1, min(most, _PASS_BUDGET // rows))
        return default if self.passes is None else self.passes


def transport_cost(
    x: np.ndarray,
    y: np.ndarray,
    diameter: float,
    generator: np.random.Generator,
    solver: Solver,
    *,
    distinct: DistinctRows | None = None,
    progress: Progress | None = None,
    label: str = "Transport",
) -> tuple[float, str]:
    """At least the exact W1 between two float64 samples, and how its plan was found."""
    distinct = distinct or distinct_rows(x, y)
    whole = math.lcm(len(x), len(y))
    x_mass, y_mass = distinct.x_count * (whole // len(x)), distinct.y_count * (whole // len(y))
    # Under a metric, mass that both samples hold at one point is best left there.
    common = np.minimum(x_mass, y_mass)
    plan, method = Plan(distinct.x_index, distinct.y_index, common).take(common > 0), "exact"
    sources = Cloud(distinct.x_index[x_mass > common], (x_mass - common)[x_mass > common])
    targets = Cloud(distinct.y_index[y_mass > common], (y_mass - common)[y_mass > common])
    if len(sources.mass):
        report = progress or (lambda *_: None)
        moved, method = _find_plan(x, y, sources, targets, generator, solver, report, label)
        plan = join([plan, moved])

    def weights(rows: np.ndarray, index: np.ndarray, mass: np.ndarray) -> np.ndarray:
        return np.bincount(index[mass > 0], mass[mass > 0], len(rows))

    marginals = weights(x, distinct.x_index, x_mass), weights(y, distinct.y_index, y_mass)
    return checked_cost(plan, x, y, diameter, marginals) / whole, method


def _find_plan(
    x: np.ndarray,
    y: np.ndarray,
    sources: Cloud,
    targets: Cloud,
    generator: np.random.Generator,
    solver: Solver,
    report: Progress,
    label: str,
) -> tuple[Plan, str]:
    if x.shape[1] == 1:
        x_order, y_order = x[sources.rows, 0].argsort(), y[targets.rows, 0].argsort()
        plan = monotone_plan(sources.mass[x_order], targets.mass[y_order])
        source, target = sources.rows[x_order], targets.rows[y_order]
        return Plan(source[plan.source], target[plan.target], plan.mass), "exact"
    small, large = sorted((len(sources.mass), len(targets.mass)))
    iterations = solver.max_iterations or UNLIMITED
    if large <= (solver.block_size or _EXACT_UP_TO) or small == 1:
        plan, finished = solve(x, y, sources, targets, iterations)
        return plan, "exact" if finished else "stopped early"

    size = solver.block_size or (_SMALL_BLOCK if x.shape[1] <= _LOW_DIMENSION else _EXACT_UP_TO)
    passes = solver.passes_for(large, x.shape[1])
    polishing = x.shape[1] <= _LOW_DIMENSION and solver.block_size is None
    report(label, 0, passes + 1)
    plan = first_plan(x, y, (sources, targets), random_axes(x, y, generator), size, iterations)
    for done in range(1, passes + 1):
        report(label, done, passes + 1)
        axes = random_axes(x, y, generator)
        if polishing and done % _POLISH_EVERY == 0:
            plan = polish(x, y, plan, axes, iterations)
        else:
            plan = refine(x, y, plan, axes, size, iterations)
    report(label, passes + 1, passes + 1)
    return plan, f"blocks of {size}, refinement passes: {passes}"
