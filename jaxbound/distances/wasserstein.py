"""The two-sided certificate on W1. docs/proofs/wasserstein.md has the proof."""

import functools
from concurrent.futures import ThreadPoolExecutor

import chex
import numpy as np

from jaxbound.data.pairing import Extent
from jaxbound.distances.baselines import baselines_of, shrinking_rate
from jaxbound.distances.distance import Baselines, Distance, ExactTest, Measurement, seen_budgets
from jaxbound.distances.exact_test import permutation_test
from jaxbound.distances.lipschitz_witnesses import NUM_WITNESSES, best_witness
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.streams import Seed, host_generator
from jaxbound.stats.budget import Budget
from jaxbound.stats.deviation import deviation, mean_deviation
from jaxbound.stats.radius import transport_radius
from jaxbound.transport.blas import serial_blas
from jaxbound.transport.geometry import cached_chunks
from jaxbound.transport.solver import Solver, transport_cost

_ROUNDING = 1e-12  # of the diameter: without it, two equal point masses could differ by 1e-33
# At these sizes the plan keeps one core busy, and no other part is long enough to need a
# progress bar or to hold up Ctrl-C. Above them, each part uses all cores in turn.
_SIDE_BY_SIDE = range(500, 6001)


@serial_blas()
def total_variance(rows: np.ndarray) -> float:
    """Sum the columns' unbiased variances, without a copy of the rows."""
    mean = rows.mean(axis=0)
    offsets = ((rows[part] - mean).ravel() for part in cached_chunks(rows))
    return sum(float(part @ part) for part in offsets) / max(1, len(rows) - 1)


class Wasserstein(Distance):
    """W1 under the Euclidean distance: any transport plan from above, a witness from below."""

    title = "W1"
    basis = "Kantorovich duality, with Hoeffding's and Bernstein's inequalities"
    options = ("solver",)
    stays_informative = False

    def __init__(
        self,
        data: chex.Array,
        domain: Extent,
        key: Seed,
        execution: Execution,
        solver: Solver | None = None,
    ) -> None:
        super().__init__(data, domain, key, execution)
        self._x, self._diameter = np.ascontiguousarray(data, np.float64), domain.diameter
        self._solver = solver or Solver()
        # Here, since other threads lack JAX's settings.
        self._halving, self._thinning = (host_generator(key, u) for u in ("halves", "noise floor"))

    @property
    def largest(self) -> float:
        return self._diameter

    def measure(
        self, samples: chex.Array, budget: Budget, earlier: Measurement | None = None
    ) -> Measurement:
        for_lower, for_upper = budget.split(["lower", "upper"])
        return self._measure(samples, for_lower, for_upper, None)

    def measure_seen(
        self, samples: chex.Array, budget: Budget, earlier: Measurement | None = None
    ) -> Measurement:
        for_data, for_lower, for_upper = seen_budgets(budget)
        halves_cost = self._baselines.real_vs_real
        radius = transport_radius(len(self._x), self._diameter, halves_cost, for_data.spend())
        return self._measure(samples, for_lower, for_upper, radius)

    def _measure(
        self, samples: chex.Array, for_lower: Budget, for_upper: Budget, radius: float | None
    ) -> Measurement:
        x, y, diameter = self._x, np.ascontiguousarray(samples, np.float64), self._diameter
        axes, split = (host_generator(self.key, use) for use in ("transport axes", "witness split"))
        progress, delta = self.execution.progress, for_lower.spend(NUM_WITNESSES)
        plan = functools.partial(transport_cost, x, y, diameter, axes, self._solver)
        witness = functools.partial(best_witness, x, y, delta, split, radius)
        if max(len(x), len(y)) not in _SIDE_BY_SIDE:
            (cost, method), (name, score) = plan(progress=progress), witness()
            spreads = self._variance, total_variance(y)
        else:
            with ThreadPoolExecutor(2) as pool:
                found, _ = pool.submit(witness), pool.submit(lambda: self._rate)
                summed = pool.submit(lambda: (self._variance, total_variance(y)))
                cost, method = plan(progress=progress)
                (name, score), spreads = found.result(), summed.result()
        if radius is None:
            margin = deviation(len(x), len(y), diameter, *spreads, for_upper.spend())
        else:
            margin = radius + mean_deviation(len(y), diameter, spreads[1], for_upper.spend())
        lower = 0.0 if score is None else max(0.0, score.lower - _ROUNDING * diameter)
        upper = min(diameter, cost + margin)
        return Measurement(lower, upper, cost, spreads, name, score, method, radius=radius)

    @functools.cached_property
    def _variance(self) -> float:
        return total_variance(self._x)

    def exact_test(self, samples: chex.Array, delta: float) -> ExactTest | None:
        generator = host_generator(self.key, "exact test")  # of the energy distance
        return permutation_test(self._x, samples, np.sqrt, self._diameter, delta, generator)

    def baselines(self) -> Baselines:
        return self._baselines

    @functools.cached_property
    def _baselines(self) -> Baselines:
        progress = self.execution.progress if len(self._x) >= _SIDE_BY_SIDE.stop else None
        return baselines_of(self._x, self._diameter, self._halving, self._solver, progress)

    def noise_floor(self, n: int, m: int) -> float:
        halves = self._baselines
        fewer_rows = halves.half_sizes[1] * (1 / n + 1 / m) / 2
        return min(self._diameter, (halves.real_vs_real or 0.0) * fewer_rows**self._rate)

    @functools.cached_property
    def _rate(self) -> float:
        return shrinking_rate(self._x, self._baselines, self._diameter, self._thinning)
