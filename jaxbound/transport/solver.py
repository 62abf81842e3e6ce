"""The checked transport cost between two samples of any size."""

import dataclasses
import functools
import math

import numpy as np

from jaxbound.data.duplicates import distinct_rows
from jaxbound.runtime.checks import check_count
from jaxbound.runtime.progress import Progress, silent
from jaxbound.transport.blas import serial_blas
from jaxbound.transport.plan import cancel, checked_cost, join
from jaxbound.transport.search import LOW_DIMENSION, SearchLimits, find_plan
from jaxbound.transport.simplex import UNLIMITED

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


@serial_blas()
def transport_cost(
    x: np.ndarray,
    y: np.ndarray,
    diameter: float,
    generator: np.random.Generator,
    solver: Solver,
    *,
    progress: Progress | None = None,
    label: str = "Transport",
) -> tuple[float, str]:
    """Bound the empirical W1 of two float64 samples from above, and say how the plan was found."""
    distinct, whole = distinct_rows(x, y), math.lcm(len(x), len(y))
    x_mass, y_mass = distinct.x_count * (whole // len(x)), distinct.y_count * (whole // len(y))
    plan, sources, targets = cancel(distinct.x_index, x_mass, distinct.y_index, y_mass)
    method = "exact"
    if len(sources.rows):
        passes = solver.passes_for(max(len(sources.rows), len(targets.rows)), x.shape[1])
        limits = SearchLimits(solver.block_size, passes, solver.max_iterations or UNLIMITED)
        report = functools.partial(progress or silent, label)
        moved, method = find_plan(x, y, sources, targets, limits, generator, report)
        plan = join([plan, moved])

    def weights(rows: np.ndarray, index: np.ndarray, mass: np.ndarray) -> np.ndarray:
        return np.bincount(index[mass > 0], mass[mass > 0], len(rows))

    marginals = weights(x, distinct.x_index, x_mass), weights(y, distinct.y_index, y_mass)
    return checked_cost(plan, x, y, diameter, marginals) / whole, method
